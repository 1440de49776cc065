//! Which loops may be waiting for another thread, as far as the text can tell.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::ir::{AtomicOp, MemoryBarrierOp};

use super::{LoopId, Loops, reachable_blocks};
use crate::{Block, Function, InstData, Op, Value};

/// Each loop around a poll on which a branch in a loop depends. Sorted. The function's loops are
/// [closed](crate::passes::close_loops).
///
/// A poll is a strong load, a test of an `mbarrier`, or an atomic that may be a read or a lock. A counter's step is none,
/// and neither is a compare-and-swap that expects another value in each round, or the load of that value.
pub fn waiting_loops(function: &Function, loops: &Loops) -> Vec<LoopId> {
    let blocks = reachable_blocks(function);
    let repeating = || blocks.iter().copied().filter(|&block| loops.innermost[block].is_some());
    let tests = repeating().flat_map(|block| function.blocks[block].end.operands()).copied();
    let (deciding, depths) = (sources_of(function, tests.collect()), depths(function, &blocks, loops));
    let is_update = |block: Block, inst: &InstData| {
        matches!(inst.op, Op::Atomic(AtomicOp::CompareExchange, ..)) && depths[inst.arguments[1]] >= loops.depth(block)
    };
    let mut expected = EntitySet::new();
    for block in repeating() {
        function.insts_of(block).filter(|it| is_update(block, it)).for_each(|it| _ = expected.insert(it.arguments[1]));
    }
    let is_poll = |block: Block, inst: &InstData| match inst.op {
        Op::Load(access, _) => access.is_strong() && !expected.contains(inst.results[0]),
        Op::MemoryBarrier(op, _) => matches!(op, MemoryBarrierOp::TestState | MemoryBarrierOp::TestParity),
        Op::Atomic(AtomicOp::Add | AtomicOp::Inc | AtomicOp::Dec, ..) => {
            function.as_constant(inst.arguments[1]) == Some(0)
        }
        Op::Atomic(..) => !is_update(block, inst),
        _ => false,
    };
    let mut waits = vec![false; loops.loops.len()];
    for block in repeating() {
        let decides = |inst: &InstData| inst.results.iter().any(|&result| deciding.contains(result));
        let polls = function.insts_of(block).any(|inst| decides(inst) && is_poll(block, inst));
        loops.innermost[block].into_iter().for_each(|id| waits[id] |= polls);
    }
    for (id, parent) in loops.loops.iter().enumerate().filter_map(|(id, it)| Some((id, it.parent?))) {
        waits[parent] |= waits[id];
    }
    (0..waits.len()).filter(|&id| waits[id]).collect()
}

/// Some values, with all that they are computed from.
pub fn sources_of(function: &Function, mut values: Vec<Value>) -> EntitySet<Value> {
    let mut incoming = SecondaryMap::<Value, Vec<Value>>::new();
    for edge in reachable_blocks(function).into_iter().flat_map(|block| function.blocks[block].end.edges()) {
        let parameters = &function.blocks[edge.to].parameters;
        parameters.iter().zip(&edge.arguments).for_each(|(&parameter, &argument)| incoming[parameter].push(argument));
    }
    let mut sources = EntitySet::new();
    while let Some(value) = values.pop() {
        if sources.insert(value) {
            values.extend(function.producer(value).map_or(&incoming[value][..], |inst| &inst.arguments));
        }
    }
    sources
}

/// For each value, the depth of the innermost loop in whose rounds it can change.
fn depths(function: &Function, blocks: &[Block], loops: &Loops) -> SecondaryMap<Value, u32> {
    let mut depths = SecondaryMap::new();
    for &block in blocks {
        function.definitions_in(block).for_each(|value| depths[value] = loops.depth(block));
        for inst in function.insts_of(block).filter(|inst| inst.op.is_pure()) {
            depths[inst.results[0]] = inst.arguments.iter().map(|&argument| depths[argument]).max().unwrap_or(0);
        }
    }
    depths
}
