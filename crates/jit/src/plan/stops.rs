//! Splits a function's blocks at each place where a thread must stop, so that the stop is an edge of its own.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::Space;
use cuvee_ptx::ir::{FunctionId, Special};
use cuvee_ssa::analysis::{Dominators, Loops};
use cuvee_ssa::{Binary, Block, End, Function, Inst, InstData, Op, Unary, Value};

use super::CallGraph;
use super::retries::Retries;
use super::waits::{deciding_values, may_poll, suspends};

/// A heavier run of instructions is split, so that regions can be kept small.
const MAX_BLOCK_WEIGHT: usize = 500;

/// How threads come to a block. A block that is not `Plain` always heads a region, and has one way in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Plain,
    Entry,
    /// From this barrier, warp instruction or call, which ends the block before, and whose results it takes.
    After(Inst),
    /// Once the other threads have had a turn.
    Turn,
    /// Once the threads that are behind have caught up.
    InStep,
}

pub struct Node {
    pub block: Block,
    pub start: Start,
    /// Roughly what it costs to compile.
    pub weight: usize,
    pub targets: Vec<usize>,
}

/// A function's blocks, numbered so that only a loop leads back, and so that a loop comes before whatever follows it.
pub struct Flow {
    pub nodes: Vec<Node>,
    pub numbers: SecondaryMap<Block, usize>,
}

impl Flow {
    /// The values that a node gives to those after it. The results of a stop belong to the node that takes them.
    pub fn definitions<'f>(&self, function: &'f Function, node: usize) -> impl Iterator<Item = Value> + use<'f> {
        let Node { block, start, .. } = self.nodes[node];
        let resumed = if let Start::After(inst) = start { Some(&function.insts[inst]) } else { None };
        let insts = resumed.into_iter().chain(function.insts_of(block).filter(|inst| !suspends(&inst.op)));
        function.blocks[block].parameters.iter().chain(insts.flat_map(|inst| &inst.results)).copied()
    }
}

/// The code generator's time grows with the branches in a function times the values that are live across them.
fn weight(inst: &InstData) -> usize {
    if inst.op.is_pure() && !matches!(inst.op, Op::Evaluate(_)) { 1 } else { 10 }
}

/// For a strong access that may be to shared memory, whether it writes.
fn volatile_write(op: &Op) -> Option<bool> {
    let (Op::Load(access, _) | Op::Store(access, _)) = op else { return None };
    (access.is_strong() && matches!(access.space, Space::Shared | Space::Generic))
        .then_some(matches!(op, Op::Store(..)))
}

pub fn cut(function: &mut Function, id: FunctionId, calls: &CallGraph, retries: &Retries) -> Flow {
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree).expect("the middle end leaves no irreducible loop");
    let repeats = |block: Block| loops.innermost[block].is_some() || calls.is_recursive(id);
    let deciding = deciding_values(function, &tree, repeats);
    let striding = striding_latches(function, &tree, &loops);
    let insts = || tree.order.iter().flat_map(|&block| function.insts_of(block));
    let writes_volatile = insts().any(|inst| volatile_write(&inst.op) == Some(true));

    let mut pieces = vec![(Function::ENTRY, Start::Entry)];
    for whole in loops.structured_order(&tree) {
        if whole != Function::ENTRY {
            pieces.push((whole, if retries.turns.contains(whole) { Start::Turn } else { Start::Plain }));
        }
        let data = &mut function.blocks[whole];
        let (insts, end) = (std::mem::take(&mut data.insts), std::mem::take(&mut data.end));
        let (mut block, mut load, mut needs_turn, mut last_wrote) = (whole, 0, repeats(whole), true);
        let mut split = |function: &mut Function, block: &mut Block, start| {
            let next = function.add_block();
            function.blocks[std::mem::replace(block, next)].end = End::Jump(next.into());
            pieces.push((next, start));
        };
        for inst in insts {
            let InstData { op, results, .. } = &function.insts[inst];
            let callee = if let Op::Call(callee) = op { calls.traits(*callee) } else { Default::default() };
            let decides = results.iter().any(|&it| deciding.contains(it));
            let is_ignored = matches!(op, Op::Atomic(..)) && (!decides || retries.watched.contains(inst));
            let mut stop = (load >= MAX_BLOCK_WEIGHT).then_some(Start::Plain);
            // Older code counts on a warp moving in step through `volatile` shared memory.
            if let Some(writes) = volatile_write(op).filter(|_| writes_volatile) {
                stop = if writes || last_wrote { Some(Start::InStep) } else { stop };
                last_wrote = writes;
            }
            // Without this stop, lanes that call from different places would meet in the callee's `activemask`.
            if callee.reads_active_mask {
                stop = Some(Start::InStep);
            }
            if needs_turn && ((may_poll(op) && !is_ignored) || callee.polls) {
                (stop, needs_turn) = (Some(Start::Turn), false);
            }
            if let Some(start) = stop {
                split(function, &mut block, start);
                load = 0;
            }
            function.blocks[block].insts.push(inst);
            load += weight(&function.insts[inst]);
            if suspends(&function.insts[inst].op) {
                split(function, &mut block, Start::After(inst));
                load = 0;
            }
        }
        if striding.contains(whole) {
            split(function, &mut block, Start::InStep);
        }
        function.blocks[block].end = end;
    }

    let mut numbers = SecondaryMap::new();
    pieces.iter().enumerate().for_each(|(number, &(block, _))| numbers[block] = number);
    let node = |(block, start)| Node {
        block,
        start,
        weight: 1 + function.insts_of(block).map(weight).sum::<usize>(),
        targets: function.successors(block).map(|to| numbers[to]).collect(),
    };
    Flow { nodes: pieces.into_iter().map(node).collect(), numbers }
}

/// The latches of the loops that step by the size of the block or the grid, and have no stop of their own.
///
/// In such a loop, neighbouring threads touch neighbouring memory, while one thread's own accesses lie far apart.
/// A thread that ran the loop to its end would use little of each cache line, so the threads take each step together.
fn striding_latches(function: &Function, tree: &Dominators, loops: &Loops) -> EntitySet<Block> {
    let (mut multiples, mut has_stop) = (EntitySet::new(), vec![false; loops.loops.len()]);
    // For a value that is another plus such multiples, that other.
    let mut origins = SecondaryMap::<Value, Option<Value>>::new();
    for &block in &tree.order {
        for inst in function.insts_of(block) {
            let is_multiple = |index: usize| multiples.contains(inst.arguments[index]);
            let scales = match inst.op {
                Op::Special(special) => matches!(special, Special::BlockSize(0) | Special::GridSize(0)),
                Op::Unary(Unary::Extend { .. }) | Op::Binary(Binary::Shl) => is_multiple(0),
                Op::Binary(Binary::Mul) => is_multiple(0) || is_multiple(1),
                Op::Binary(Binary::Add) if let Some(side) = (0..2).find(|&side| is_multiple(side)) => {
                    let other = inst.arguments[1 - side];
                    origins[inst.results[0]] = origins[other].or(Some(other));
                    false
                }
                op => {
                    loops.innermost[block].into_iter().for_each(|id| has_stop[id] |= suspends(&op));
                    false
                }
            };
            if scales {
                multiples.insert(inst.results[0]);
            }
        }
    }
    let mut latches = EntitySet::new();
    for (header, _) in loops.loops.iter().map(|it| it.header).zip(has_stop).filter(|(_, has_stop)| !has_stop) {
        let Some(&latch) = tree.predecessors[header].last() else { continue };
        let next_values = function.blocks[latch].end.edges().iter().flat_map(|edge| &edge.arguments);
        if function.blocks[header].parameters.iter().zip(next_values).any(|(&own, &next)| origins[next] == Some(own)) {
            latches.insert(latch);
        }
    }
    latches
}
