//! Makes a block's threads take turns, for a kernel in which they may wait for each other at different places.
//!
//! The kernel becomes one loop. In each *round*, every thread that can runs on to its next *stop*: a barrier, the end of
//! a turn of a waiting loop, or a warp operation whose members are not all there. Then all threads together work out
//! who may go on. So the only barriers that are left are those of the loop, which every thread reaches.

mod release;
mod saved;

use cuvee_ptx::ir::{BarrierOp, Comparison, Shuffle, WarpOp};
use cuvee_ssa::analysis::{Dominators, Loops, reachable_blocks, reachable_insts, waiting_loops};
use cuvee_ssa::{
    Block, Builder, Edge, End, Function, InstData, Op, Trap, Value, Values, Variable, Width, passes, rewrite,
};

use super::hazards::{self, is_aligned};
use super::{Analysis, Layout, Level};
use crate::context::Context;
use crate::graph::isolate;
use crate::intrinsic::Intrinsic;
use crate::report::fault::has_faulted;
use crate::{Refusal, Target};
use release::{State, Waits};
use saved::Saved;

/// Marks the end of each turn of a loop that may wait for another thread. It runs while the loops are the program's own.
pub fn mark_waits(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    passes::close_loops(function);
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree).expect("every loop has one entry");
    let faults = |inst: &InstData| matches!(inst.op, Op::Trap(_) | Op::Builtin(_) | Op::Image(..) | Op::Allocate(_));
    let may_fault = context.options.loop_limit.is_some() || reachable_insts(function).any(faults);
    for id in waiting_loops(function, &loops) {
        let header = loops.loops[id].header;
        for &latch in tree.predecessors[header].iter().filter(|&&from| tree.dominates(header, from)) {
            let jump = std::mem::take(&mut function.blocks[latch].end);
            let b = Builder::new(function, latch);
            Intrinsic::Yield.emit(&b, &[], &[]);
            // A fault does not stop the other threads, and this one may be waiting for the thread that had it.
            if may_fault {
                let (has_faulted, [leaves, stays]) = (has_faulted(&b), [(); 2].map(|()| b.add_block()));
                b.end(End::Branch(has_faulted, [leaves.into(), stays.into()]));
                b.block.set(stays);
            }
            b.end(jump);
        }
    }
    Ok(())
}

fn is_yield(inst: &InstData) -> bool {
    matches!(inst.op, Op::Intrinsic(number) if Intrinsic::of(number) == Intrinsic::Yield)
}

/// Leaves a kernel alone if its threads can run in lockstep.
pub fn schedule(function: &mut Function, block: [u32; 3], target: &Target) -> Result<(), Refusal> {
    let threads = block.iter().product::<u32>();
    if threads == 1 {
        rewrite(function, |_, inst| is_yield(inst).then(Values::new));
    }
    let has = |level| reachable_insts(function).any(|inst| Level::of(inst.op) == level);
    let (yields, layout) = (reachable_insts(function).any(is_yield), Layout::new(block, has(Level::Warp), target));
    if !yields && !has(Level::Block) && !layout.has_warps {
        return Ok(());
    }
    let is_for_all = |inst: &InstData| match inst.op {
        Op::Barrier { op, .. } => {
            let count = function.as_constant(inst.arguments[1]);
            op != BarrierOp::Arrive
                && count.is_some_and(|count| count == 0 || count == threads.next_multiple_of(32).into())
        }
        _ => true,
    };
    let is_for_some = !reachable_insts(function).all(is_for_all);
    let barriers = reachable_insts(function).filter(|inst| Level::of(inst.op) == Level::Block);
    let mut numbers = barriers.map(|inst| function.as_constant(inst.arguments[0]));
    let has_one_number = numbers.next().is_none_or(|first| first.is_some() && numbers.all(|number| number == first));
    drop(numbers);
    let analysis = Analysis::new(function, &layout)?;
    let hazards = hazards::find(function, &analysis);
    passes::simplify(function);
    if yields || is_for_some || hazards.at_barriers || hazards.in_warps {
        take_turns(function, yields || hazards.in_warps, is_for_some || !has_one_number);
    }
    Ok(())
}

/// Gives each stop a block of its own. `warps_part` says that a warp's lanes may be in different rounds.
fn find_stops(function: &mut Function, warps_part: bool) -> Vec<Block> {
    if warps_part {
        let mut gathered = None;
        rewrite(function, |b, inst| {
            let needs_warp = is_aligned(&b.function(), inst);
            if needs_warp && gathered.replace(b.block.get()) != Some(b.block.get()) {
                b.emit(Op::Warp(WarpOp::Sync), &[b.word(u64::MAX)], &[]);
            }
            None
        });
    }
    // Lanes that have met stay together to the end of the block, or to a barrier.
    let mut met = None;
    isolate(function, |function, block, inst| match inst.op {
        Op::Warp(_) if warps_part && !is_aligned(function, inst) => {
            let meeting = Some((block, inst.arguments.last().copied()));
            std::mem::replace(&mut met, meeting) != meeting
        }
        _ => is_yield(inst) || Level::of(inst.op) == Level::Block,
    })
}

fn take_turns(function: &mut Function, warps_part: bool, counts_arrivals: bool) {
    let start = function.add_block();
    function.blocks[start] = std::mem::take(&mut function.blocks[Function::ENTRY]);
    function.blocks[Function::ENTRY].end = End::Jump(start.into());
    let stops = find_stops(function, warps_part);
    let ends: Vec<_> =
        reachable_blocks(function).into_iter().filter(|&it| function.successors(it).next().is_none()).collect();
    let saved = Saved::new(function, &stops);

    let b = Builder::new(function, Function::ENTRY);
    let mut state = State::new(&b, counts_arrivals);
    let [top, choose, settle, finish] = [(); 4].map(|()| b.add_block());
    let (point, mut resumes) = (b.add_variable(Width::B32), vec![Edge::from(start)]);
    for block in ends {
        b.block.set(block);
        state.wait_for(&b, b.word(Waits::EXITED));
        b.end(End::Jump(settle.into()));
    }
    for (number, &block) in (1..).zip(&stops) {
        let stop = Stop::open(&b, block);
        let results = stop.wait(&b, &mut state);
        saved.save(&b, block);
        b.set(point, b.word(number));
        b.end(End::Jump(settle.into()));

        b.block.set(b.add_block());
        resumes.push(b.block.get().into());
        saved.restore(&b, block);
        stop.go_on(&b, &results(&b));
    }

    b.block.set(Function::ENTRY);
    state.start(&b);
    b.end(End::Jump(top.into()));
    b.block.set(top);
    b.end(End::Branch(state.is(&b, Waits::NOTHING), [choose.into(), settle.into()]));
    b.block.set(choose);
    b.end(End::Switch(b.get(point), resumes));
    b.block.set(settle);
    let goes_on = state.release(&b);
    b.end(End::Branch(goes_on, [top.into(), finish.into()]));
    b.block.set(finish);
    if state.may_be_stuck() {
        b.trap_if(b.not(state.is(&b, Waits::EXITED)), Trap::StuckBarrier, b.word(0));
    }
    saved::demote(function);
    passes::make_reducible(function);
    passes::promote_variables(function);
}

/// The instruction of a stop, taken out of its block.
struct Stop {
    inst: InstData,
    /// Where its results go.
    results: Vec<Option<Variable>>,
    next: Block,
}

impl Stop {
    /// Leaves the builder in the stop's block, after the reads of its arguments.
    fn open(b: &Builder<'_>, block: Block) -> Self {
        b.block.set(block);
        let mut function = b.function_mut();
        let at = function
            .insts_of(block)
            .position(|inst| !matches!(inst.op, Op::Get(_)))
            .expect("a stop has an instruction");
        let taken: Vec<_> =
            function.blocks[block].insts.split_off(at).iter().map(|&inst| function.insts[inst].clone()).collect();
        let variable = |result: &Value| {
            taken.iter().find_map(|inst| {
                if let Op::Set(it) = inst.op
                    && inst.arguments[0] == *result
                {
                    Some(it)
                } else {
                    None
                }
            })
        };
        let next = function.blocks[block].end.edges()[0].to;
        Self { results: taken[0].results.iter().map(variable).collect(), inst: taken[0].clone(), next }
    }

    fn go_on(&self, b: &Builder<'_>, results: &[Value]) {
        self.results
            .iter()
            .zip(results)
            .for_each(|(variable, &value)| variable.iter().for_each(|&it| b.set(it, value)));
        b.end(End::Jump(self.next.into()));
    }

    /// Says what the thread waits for, and returns a way to read the results afterwards.
    fn wait(&self, b: &Builder<'_>, state: &mut State) -> Box<dyn FnOnce(&Builder<'_>) -> Values> {
        b.line.set(self.inst.line);
        let (arguments, widths) =
            (&self.inst.arguments, self.inst.results.iter().map(|&it| b.width(it)).collect::<Vec<_>>());
        match self.inst.op {
            Op::Barrier { op, .. } => {
                let count = state.wait_at_barrier(b, op, arguments);
                Box::new(move |b| match op {
                    BarrierOp::Sync | BarrierOp::Arrive => Values::new(),
                    BarrierOp::Count => Values::from_slice(&[b.get(count)]),
                    BarrierOp::All => Values::from_slice(&[b.compare(b.get(count), Comparison::Eq, 0)]),
                    BarrierOp::Any => Values::from_slice(&[b.compare(b.get(count), Comparison::Ne, 0)]),
                })
            }
            Op::Warp(op) => {
                // Nearly always the members are there, and the thread need not stop.
                let present = b.emit(Op::ActiveMask, &[], &[Width::B32])[0];
                let (is_complete, [runs, stops]) =
                    (state.has_all(b, arguments, present), [(); 2].map(|()| b.add_block()));
                b.end(End::Branch(is_complete, [runs.into(), stops.into()]));
                b.block.set(runs);
                self.go_on(b, &b.emit(self.inst.op, arguments, &widths));
                b.block.set(stops);
                let op = if matches!(op, WarpOp::Shuffle(_)) { WarpOp::Shuffle(Shuffle::Index) } else { op };
                let results = state.wait_in_warp(b, op, arguments, &widths);
                Box::new(move |b| results.iter().map(|&result| b.get(result)).collect())
            }
            _ => {
                state.give_way();
                Box::new(|_| Values::new())
            }
        }
    }
}
