//! Builds the function of an invocation from the tree of a thread's.
//!
//! A node with a barrier in it is run by the whole workgroup, and one with a warp operation by the whole subgroup, with
//! a mask that says which threads are really there. Exited threads thus stay alive, which some devices need. Every
//! other run of nodes is ordinary code, under one test of the mask, and is written once for each part.

mod alone;
mod cells;

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::ir::{BarrierOp, Comparison};
use cuvee_ssa::{Block, Builder, End, Function, InstData, Op, Value, Values, Variable, Width, passes};
use rustc_hash::FxHashMap;

use super::meetings::Meetings;
use super::uniformity::has_survivors;
use super::votes::Votes;
use super::warp::Warps;
use super::{Analysis, Invocation, Layout, Level};
use crate::graph::values_used_elsewhere;
use crate::intrinsic::Intrinsic;
use crate::structure::{Node, Sequence};
use cells::Cell;

/// The threads that are at some place.
#[derive(Clone)]
struct Mask {
    /// A predicate for each part.
    parts: Values,
    /// Some thread is there in each subgroup (`Warp`), or only in the workgroup as a whole (`Block`).
    occupied: Level,
}

struct Lockstep<'l, 'f> {
    b: &'l Builder<'f>,
    source: &'l Function,
    analysis: &'l Analysis,
    meetings: Meetings<'l>,
    layout: Layout,
    threads: Values,
    used_elsewhere: EntitySet<Value>,
    /// For each part.
    values: Vec<SecondaryMap<Value, Option<Value>>>,
    cells: FxHashMap<(usize, Cell), Variable>,
    votes: Votes,
    has_voted: bool,
}

pub(super) fn run(source: &Function, analysis: &Analysis, layout: Layout, shared_bytes: u32) -> Invocation {
    let mut function = Function::new(source.name.clone(), source.line, true);
    function.frame_bytes = source.frame_bytes * layout.parts;
    let body = function.add_block();
    let b = Builder::new(&mut function, body);
    let threads = layout.thread_indices(&b);
    let exists =
        |&index: &Value| if layout.is_padded() { layout.exists(&b, index) } else { b.constant(Width::Pred, 1) };
    let mask = Mask { parts: threads.iter().map(exists).collect(), occupied: Level::Warp };
    let mut this = Lockstep {
        b: &b,
        source,
        analysis,
        meetings: Meetings::new(source, analysis, layout),
        layout,
        threads,
        used_elsewhere: used_elsewhere(source),
        values: vec![SecondaryMap::new(); layout.parts as usize],
        cells: FxHashMap::default(),
        votes: Votes::new(&b, shared_bytes),
        has_voted: false,
    };
    this.together(&analysis.structure.body.nodes, &mask, None);
    b.block.set(Function::ENTRY);
    if this.has_voted {
        this.votes.start(&b);
    }
    b.end(End::Jump(body.into()));
    let shared_bytes = if this.has_voted { this.votes.end() } else { shared_bytes };
    passes::promote_variables(&mut function);
    Invocation { function, layout, shared_bytes }
}

/// A block's end may be run under another test of the mask than its instructions, so it counts as elsewhere.
fn used_elsewhere(function: &Function) -> EntitySet<Value> {
    let mut values = values_used_elsewhere(function);
    values.extend(function.blocks.values().flat_map(|block| block.end.uses()));
    values
}

impl Lockstep<'_, '_> {
    /// `after_loop` is where a jump out of the innermost loop leads.
    fn together(&mut self, mut nodes: &[Node], mask: &Mask, after_loop: Option<Block>) {
        while let Some(first) = nodes.first() {
            let level = self.meetings.level(first);
            if level >= mask.occupied {
                self.joint_node(first, level, mask, after_loop);
                nodes = &nodes[1..];
                continue;
            }
            let (run, rest) =
                nodes.split_at(nodes.iter().take_while(|node| self.meetings.level(node) <= level).count());
            if level == Level::Thread {
                self.apart(run, mask);
            } else {
                // A subgroup with no thread here has nothing to steer its loops by.
                self.clear(run);
                self.if_any(mask.parts.clone(), level, |this, mask| this.together(run, mask, after_loop));
            }
            nodes = rest;
        }
    }

    fn joint_node(&mut self, node: &Node, level: Level, mask: &Mask, after_loop: Option<Block>) {
        match node {
            Node::Block(block) => self.source.insts_of(*block).for_each(|inst| self.joint(inst, mask)),
            Node::If(condition, sides) => self.conditional(*condition, sides, level, mask, after_loop),
            Node::Guard(block, inner) => {
                let flags = self.flags(*block);
                if self.meetings.suffices(self.analysis.uniformity.at_guard(*block).all, level) {
                    let is_taken = self.decide(&flags, level, mask);
                    self.choose(is_taken, |this, side| {
                        this.together(if side == 0 { &inner.nodes } else { &[] }, mask, after_loop)
                    });
                } else {
                    self.if_any(flags, level, |this, mask| this.together(&inner.nodes, mask, after_loop));
                }
            }
            Node::Loop(header, body) => self.repeat(*header, body, level, mask),
            _ => unreachable!("any other node is a thread's own"),
        }
    }

    fn conditional(
        &mut self,
        condition: Value,
        sides: &[Sequence; 2],
        level: Level,
        mask: &Mask,
        after_loop: Option<Block>,
    ) {
        let b = self.b;
        let holds: Values = (0..mask.parts.len()).map(|part| self.read(part, condition)).collect();
        let going = |side: usize| -> Values {
            let each = holds.iter().zip(&mask.parts);
            each.map(|(&holds, &active)| b.and(if side == 0 { holds } else { b.not(holds) }, active)).collect()
        };
        if self.meetings.suffices(self.analysis.uniformity.level(condition), level) {
            let is_taken = self.decide(&going(0), level, mask);
            return self.choose(is_taken, |this, side| {
                this.together(&sides[side].nodes, mask, after_loop);
                if let Some(after) = after_loop.filter(|_| this.meetings.jumps_out(&sides[side])) {
                    this.go_to(after);
                    b.block.set(b.add_block());
                }
            });
        }
        // Threads that only run on to their end go first, so that a barrier on the other side comes after them.
        let rank = |side: usize| (has_survivors(&sides[side]), self.meetings.level_of(&sides[side]));
        for side in if rank(1) < rank(0) { [1, 0] } else { [0, 1] } {
            match self.meetings.level_of(&sides[side]) {
                Level::Thread => self.apart(&sides[side].nodes, &Mask { parts: going(side), ..*mask }),
                level => {
                    self.if_any(going(side), level, |this, mask| this.together(&sides[side].nodes, mask, after_loop))
                }
            }
        }
    }

    fn repeat(&mut self, header: Block, body: &Sequence, level: Level, mask: &Mask) {
        let (b, [top, after]) = (self.b, [(); 2].map(|()| self.b.add_block()));
        let is_whole = self.meetings.suffices(self.analysis.uniformity.at_loop(header).all, level);
        if !is_whole {
            (0..).zip(&mask.parts).for_each(|(part, &active)| self.set(part, Cell::Flag(header), active));
        }
        self.go_to(top);
        let inner = if is_whole { mask.clone() } else { Mask { parts: self.flags(header), occupied: level } };
        (0..mask.parts.len()).for_each(|part| self.set_flag(part, header, false));
        self.together(&body.nodes, &inner, Some(after));
        let goes_on = match is_whole {
            true if self.meetings.always_repeats(body, header) => b.constant(Width::Pred, 1),
            true => {
                let flags = self.flags(header);
                self.decide(&flags, level, mask)
            }
            false => {
                let flags = self.flags(header);
                self.any(&flags, level)
            }
        };
        b.end(End::Branch(goes_on, [top.into(), after.into()]));
        b.block.set(after);
    }

    fn joint(&mut self, inst: &InstData, mask: &Mask) {
        let b = self.b;
        b.line.set(inst.line);
        let of_part = |part| inst.arguments.iter().map(|&value| self.read(part, value)).collect::<Values>();
        let arguments: Vec<_> = (0..mask.parts.len()).map(of_part).collect();
        let results = match inst.op {
            Op::Barrier { op, .. } => vec![self.barrier(op, &arguments, mask); arguments.len()],
            op => Warps { b, layout: self.layout, active: &mask.parts }.run(op, &arguments, inst.results.len()),
        };
        for (part, results) in results.into_iter().enumerate() {
            inst.results.iter().zip(results).for_each(|(&result, value)| self.define(part, result, value));
        }
    }

    /// One that all the block's threads come to, or have exited before.
    fn barrier(&mut self, op: BarrierOp, arguments: &[Values], mask: &Mask) -> Values {
        let b = self.b;
        if arguments[0].len() < 3 {
            return Intrinsic::WorkgroupBarrier.emit(b, &[], &[]);
        }
        let counts =
            |(part, &active): (&Values, _)| b.and(if op == BarrierOp::All { b.not(part[2]) } else { part[2] }, active);
        let count = self.count(&arguments.iter().zip(&mask.parts).map(counts).collect::<Values>());
        Values::from_slice(&[match op {
            BarrierOp::All => b.compare(count, Comparison::Eq, 0),
            BarrierOp::Any => b.compare(count, Comparison::Ne, 0),
            _ => count,
        }])
    }

    fn count(&mut self, predicates: &[Value]) -> Value {
        self.has_voted = true;
        self.votes.count(self.b, predicates)
    }

    fn any(&mut self, predicates: &[Value], level: Level) -> Value {
        let b = self.b;
        let here = predicates[1..].iter().fold(predicates[0], |any, &holds| b.or(any, holds));
        match level {
            Level::Block => b.compare(self.count(&[here]), Comparison::Ne, 0),
            _ => Intrinsic::AnyLane.predicate(b, &[here]),
        }
    }

    /// The answer of a mask's threads, which all agree. The others have none of their own, and must be told.
    fn decide(&mut self, predicates: &[Value], level: Level, mask: &Mask) -> Value {
        if self.b.as_constant(mask.parts[0]) == Some(1) { predicates[0] } else { self.any(predicates, level) }
    }

    fn if_any(&mut self, parts: Values, level: Level, then: impl FnOnce(&mut Self, &Mask)) {
        let (is_taken, mut then) = (self.any(&parts, level), Some(then));
        let mask = Mask { parts, occupied: level };
        self.choose(is_taken, |this, _| then.take().into_iter().for_each(|then| then(this, &mask)));
    }

    /// Builds side 0 for when the condition holds, and then side 1.
    fn choose(&mut self, condition: Value, mut side: impl FnMut(&mut Self, usize)) {
        let [yes, no, after] = [(); 3].map(|()| self.b.add_block());
        self.b.end(End::Branch(condition, [yes.into(), no.into()]));
        for (index, block) in [yes, no].into_iter().enumerate() {
            self.b.block.set(block);
            side(self, index);
            self.b.end(End::Jump(after.into()));
        }
        self.b.block.set(after);
    }

    fn go_to(&self, block: Block) {
        self.b.end(End::Jump(block.into()));
        self.b.block.set(block);
    }
}
