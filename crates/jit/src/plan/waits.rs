//! Which operations make a thread wait for others, or may.

use cranelift_entity::EntitySet;
use cuvee_ptx::ir::MemoryBarrierOp;
use cuvee_ssa::analysis::{Dominators, sources_of};
use cuvee_ssa::{Block, Function, Op, Value};

/// Whether it ends its region, so that the scheduler or a callee completes it.
pub fn suspends(op: &Op) -> bool {
    matches!(op, Op::Barrier { .. } | Op::Warp(_) | Op::Matrix(_) | Op::ActiveMask | Op::Call(_))
}

/// Whether it can be the test of a loop that waits for another thread.
pub fn may_poll(op: &Op) -> bool {
    match op {
        Op::Load(access, _) => access.is_strong(),
        Op::MemoryBarrier(op, _) => matches!(op, MemoryBarrierOp::TestState | MemoryBarrierOp::TestParity),
        Op::Atomic(..) | Op::Fence(..) | Op::Sleep => true,
        _ => false,
    }
}

/// The values on which it can depend whether a loop goes on: those that a branch in one is computed from, and those
/// that a loop hands to other threads. An atomic whose result is not among them is no wait.
pub fn deciding_values(function: &Function, tree: &Dominators, repeats: impl Fn(Block) -> bool) -> EntitySet<Value> {
    let mut used = Vec::new();
    for block in tree.order.iter().copied().filter(|&block| repeats(block)) {
        used.extend(function.blocks[block].end.operands());
        for inst in function.insts_of(block) {
            match inst.op {
                Op::Store(..) | Op::Atomic(..) => used.extend(&inst.arguments[1..]),
                op if suspends(&op) => used.extend(&inst.arguments),
                _ => {}
            }
        }
    }
    sources_of(function, used)
}
