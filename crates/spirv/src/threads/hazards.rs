//! Finds whether running the tree in its order could take some threads past a meeting that others have yet to come to.
//!
//! That needs threads that have parted ways, and an operation on each way that they could pair up at. Threads whose way
//! has none are as good as exited.

use cranelift_entity::SecondaryMap;
use cuvee_ptx::Space;
use cuvee_ptx::ir::WarpOp;
use cuvee_ssa::analysis::Dominators;
use cuvee_ssa::{Block, Function, InstData, Op};

use super::uniformity::has_survivors;
use super::{Analysis, Level};
use crate::structure::{Node, Places, Sequence};

/// A bit for each set of operations that can pair up.
type Kinds = u16;
const BARRIER: Kinds = 1;
/// Those at a barrier may count on what a thread writes before it exits.
const SHARED_WRITE: Kinds = 2;
const IN_BLOCK: Kinds = BARRIER | SHARED_WRITE;

/// Whether the whole warp is at the operation, by PTX's own rules. A member mask of 0 says so.
pub fn is_aligned(function: &Function, inst: &InstData) -> bool {
    match inst.op {
        Op::Warp(_) => inst.arguments.last().is_some_and(|&members| function.as_constant(members) == Some(0)),
        op => op != Op::ActiveMask && Level::of(op) == Level::Warp,
    }
}

fn kind(function: &Function, inst: &InstData) -> Kinds {
    match inst.op {
        Op::Barrier { .. } => BARRIER,
        Op::Store(access, _) | Op::Atomic(_, access, _) if access.space == Space::Shared => SHARED_WRITE,
        Op::Warp(op) if !is_aligned(function, inst) => match op {
            WarpOp::Sync => 1 << 2,
            WarpOp::All | WarpOp::Any | WarpOp::Uniform => 1 << 3,
            WarpOp::Ballot => 1 << 4,
            WarpOp::MatchAny(_) | WarpOp::MatchAll(_) => 1 << 5,
            WarpOp::Reduce(_) => 1 << 6,
            WarpOp::Elect => 1 << 7,
            WarpOp::Shuffle(mode) => 1 << (8 + mode as u16),
        },
        _ => 0,
    }
}

#[derive(Default)]
pub struct Hazards {
    pub at_barriers: bool,
    pub in_warps: bool,
}

pub(super) fn find(function: &Function, analysis: &Analysis) -> Hazards {
    let (tree, mut ahead) = (Dominators::new(function), SecondaryMap::<Block, Kinds>::new());
    tree.order
        .iter()
        .for_each(|&block| ahead[block] = function.insts_of(block).fold(0, |all, it| all | kind(function, it)));
    let (own, mut pending) = (ahead.clone(), tree.order.clone());
    while let Some(block) = pending.pop() {
        for &from in &tree.predecessors[block] {
            if ahead[block] & !ahead[from] != 0 {
                ahead[from] |= ahead[block];
                pending.push(from);
            }
        }
    }
    let mut search = Search { analysis, own, ahead, found: Hazards::default() };
    search.sequence(&analysis.structure.body, 0);
    search.found
}

struct Search<'s> {
    analysis: &'s Analysis,
    own: SecondaryMap<Block, Kinds>,
    /// What a thread at the start of each block can still come to.
    ahead: SecondaryMap<Block, Kinds>,
    found: Hazards,
}

/// Of what the absent threads can come to, that which matters when only threads of one level stay together.
fn parted(level: Level, ahead: Kinds) -> Kinds {
    match level {
        Level::Thread => ahead,
        Level::Warp => ahead & IN_BLOCK,
        Level::Block => 0,
    }
}

impl Search<'_> {
    fn ahead_of(&self, places: &Places, except: Option<Block>) -> Kinds {
        places.iter().flatten().filter(|&&block| Some(block) != except).fold(0, |all, &block| all | self.ahead[block])
    }

    /// `absent` is what the threads that are not in the sequence can come to.
    fn sequence(&mut self, sequence: &Sequence, absent: Kinds) {
        let uniformity = &self.analysis.uniformity;
        let mut later = self.ahead_of(&sequence.waiting, None);
        for node in sequence.nodes.iter().rev() {
            match node {
                Node::Block(block) => {
                    self.found.at_barriers |= self.own[*block] & BARRIER != 0 && absent & IN_BLOCK != 0;
                    self.found.in_warps |= self.own[*block] & absent & !IN_BLOCK != 0;
                    later |= self.ahead[*block];
                }
                Node::If(condition, sides) => self.conditional(uniformity.level(*condition), sides, absent),
                Node::Guard(block, inner) => {
                    self.sequence(inner, absent | parted(uniformity.at_guard(*block).survivors, later));
                    later |= self.ahead[*block];
                }
                Node::Loop(header, body) => {
                    let outside = self.ahead_of(&body.waiting, Some(*header));
                    self.sequence(body, absent | parted(uniformity.at_loop(*header).survivors, outside));
                    later |= self.ahead[*header];
                }
                _ => {}
            }
        }
    }

    fn conditional(&mut self, level: Level, sides: &[Sequence; 2], absent: Kinds) {
        let ahead = |side: &Sequence| match side.nodes.first() {
            // A side that only runs on to the end goes first, and is over by the time of any barrier on the other.
            Some(Node::Edge(edge)) if !has_survivors(side) => self.ahead[edge.to] & !SHARED_WRITE,
            Some(Node::Edge(edge)) => self.ahead[edge.to],
            _ => 0,
        };
        let others = [1, 0].map(|other| parted(level, ahead(&sides[other])));
        sides.iter().zip(others).for_each(|(side, others)| self.sequence(side, absent | others));
    }
}
