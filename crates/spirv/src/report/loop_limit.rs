//! `CUVEE_LOOP_LIMIT`: a thread has a fault when it has gone round a loop, and those inside it, that many times.

use cuvee_ptx::Features;
use cuvee_ptx::ir::Comparison;
use cuvee_ssa::analysis::{Dominators, Loops};
use cuvee_ssa::{Builder, End, Function, Trap, Value, Width, passes};

use super::fault::has_faulted;
use crate::Refusal;
use crate::context::Context;

/// Once in this many turns a thread looks whether another has faulted, and ends if so. Otherwise a runaway kernel would
/// take the whole limit for each of its blocks. It looks no more often, since the answer comes from the host's memory.
const TURNS_BETWEEN_LOOKS: u64 = 1024;

/// Bounds the kernel's own loops. Those that lowerings make end by themselves, or have a bound of their own.
pub(crate) fn limit_loops(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    let Some(limit) = context.options.loop_limit else { return Ok(()) };
    passes::close_loops(function);
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree).expect("every loop has one entry");
    // Threads may see a fault at different times, and a matrix instruction needs all of a warp.
    let may_look = !context.info.features.contains(Features::MATRICES);
    let turns = function.variables.push(Width::B32);
    for it in &loops.loops {
        let line = function.insts_of(it.header).map(|inst| inst.line).max().unwrap_or(function.line);
        for &from in &tree.predecessors[it.header] {
            let jump = std::mem::take(&mut function.blocks[from].end);
            debug_assert!(matches!(jump, End::Jump(_)), "only plain jumps lead to the header of a closed loop");
            let b = Builder::new(function, from);
            b.line.set(line);
            if tree.dominates(it.header, from) {
                let so_far = b.get(turns);
                b.set(turns, count_turn(&b, so_far, limit, may_look));
            } else if it.parent.is_none() {
                b.set(turns, b.word(0));
            }
            b.end(jump);
        }
    }
    passes::promote_variables(function);
    Ok(())
}

/// Gives one more than `so_far`, or has a fault at `limit`.
fn count_turn(b: &Builder<'_>, so_far: Value, limit: u32, may_look: bool) -> Value {
    let turns = b.add(so_far, 1);
    let mut must_end = b.compare(turns, Comparison::Ge, u64::from(limit));
    if may_look {
        let is_due = b.compare(b.and(turns, TURNS_BETWEEN_LOOKS - 1), Comparison::Eq, 0);
        let answer = |value: Value| smallvec::smallvec![value];
        must_end = b.branch(is_due, || answer(b.or(must_end, has_faulted(b))), || answer(must_end))[0];
    }
    // Only the first fault is kept, so a thread that ends for another's leaves no trace.
    b.trap_if(must_end, Trap::LoopLimit, b.word(limit.into()));
    turns
}
