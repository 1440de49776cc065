//! Chooses which of a block's threads run next.
//!
//! While all are at one point, they go from region to region with no bookkeeping. Once they part, they are kept in
//! groups by point, and the group at the lowest point that need not wait runs first.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use cuvee_ptx::ir::BarrierOp;

use super::barrier::{self, Barriers, Request};
use super::caller::Caller;
use super::matrix::{Scratch, Words};
use super::threads::{Groups, Threads};
use super::{Program, Step, WarpRun, warp};
use crate::arena::{Arena, WORD_CELL_BYTES};
use crate::lanes::{LANES, WARP_SIZE, bits, lanes_where};
use crate::plan::{Point, Wait};
use crate::source::KernelSource;

/// How often a block's threads may poll memory before the worker looks at its other blocks.
const MAX_TURNS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// It has polled memory for a while, perhaps for a block that has not started. It can be run again.
    Polling,
    /// The launch's stop flag is set.
    Stopped,
}

/// Why a block cannot go on.
pub enum Halt {
    /// A callout has left the fault with the block's `Host`.
    Faulted,
    /// No thread can run.
    Stuck,
}

/// Threads that are at one place.
pub struct Whereabouts {
    pub line: u32,
    /// The lowest of them.
    pub thread: usize,
    pub text: String,
}

/// A compiled kernel and the arena of one block.
pub struct Machine<'a> {
    arena: *mut Arena,
    cell_bytes: usize,
    steps: &'a [Step],
    stop: &'a AtomicBool,
    has_probes: bool,
}

impl<'a> Machine<'a> {
    /// # Safety
    /// `arena` must be set up for `program`, and used by nothing else while this lives.
    pub unsafe fn new(arena: *mut Arena, program: &'a Program, stop: &'a AtomicBool) -> Self {
        let (steps, has_probes) = (&program.code.steps[..], program.probes.is_some());
        Self { arena, cell_bytes: program.cell_bytes as usize, steps, stop, has_probes }
    }

    /// Tells the checker something, if it is on.
    fn tell_checker(&mut self, tell: impl FnOnce(&mut Caller<'_, '_>)) {
        if self.has_probes {
            // SAFETY: the arena has its host while this lives, and no generated code runs while `self` is borrowed.
            tell(&mut unsafe { Caller::new(self.arena, 0) });
        }
    }

    fn arena(&mut self) -> &mut Arena {
        // SAFETY: `new` has the only access, and no generated code runs while `self` is borrowed.
        unsafe { &mut *self.arena }
    }

    /// The cells after the arena, of which the first are the words.
    fn words(&mut self) -> &mut Words {
        // SAFETY: an arena that is set up for the program has its cells after it, and `new` has the only access.
        unsafe { std::slice::from_raw_parts_mut(self.arena.add(1).cast(), self.cell_bytes / WORD_CELL_BYTES) }
    }

    /// Runs a region for a set of threads that is not empty.
    fn run(&mut self, step: &Step, threads: &Threads) -> Result<(), Halt> {
        let mut call = |Range { start, end }: Range<usize>| {
            // SAFETY: the arena suits this code, by the contract of `new`, and the scheduler runs a thread only at the
            // point that its last region sent it to.
            unsafe { (step.code)(self.arena, start as u64, end as u64, threads.all_lanes().as_ptr()) };
            if self.arena().has_faulted == 0 { Ok(()) } else { Err(Halt::Faulted) }
        };
        if step.in_vectors {
            let Range { start, end } = threads.extent();
            return call(start - start % LANES..end);
        }
        threads.stretches().try_for_each(call)
    }

    /// Takes threads that have met at the start of a run of warp instructions to its end.
    fn run_warps(&mut self, run: WarpRun, threads: &Threads) {
        let Range { start, end } = threads.extent();
        let first = start - start % WARP_SIZE;
        // SAFETY: the arena suits this code, by the contract of `new`, and the threads wait at the point that has it.
        unsafe { (run.code)(self.arena, first as u64, end as u64, threads.all_lanes().as_ptr()) };
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Code that is stopped leaves at once, and has not said where its threads go. With probes it faults instead.
    fn may_have_left_early(&self) -> bool {
        self.is_stopped() && !self.has_probes
    }
}

#[derive(Default)]
pub struct Scheduler {
    alive: Threads,
    /// When every living thread may run from one point, and they are the first so many: that point and their number.
    /// All groups are then empty.
    together: Option<(Point, usize)>,
    runnable: Groups,
    polling: Groups,
    at_warp_instruction: Groups,
    /// The warps in which a thread has come to a warp instruction, or has exited, since they were last looked at.
    changed_warps: u32,
    barriers: Barriers,
    /// Spare room for sorting threads by their next point.
    parting: Groups,
    turns: u32,
    matrices: Scratch,
}

impl Scheduler {
    pub fn start(&mut self, program: &Program, threads: usize) {
        let entry = program.entry;
        self.barriers.events = program.probes.as_ref().map(|_| Vec::new());
        self.alive = Threads::first(threads);
        self.together = Some((entry, threads));
        for groups in [&mut self.runnable, &mut self.polling, &mut self.at_warp_instruction] {
            groups.clear();
        }
        self.barriers.clear();
    }

    pub fn run(&mut self, machine: &mut Machine<'_>) -> Result<Progress, Halt> {
        self.turns = 0;
        loop {
            if machine.is_stopped() {
                return Ok(Progress::Stopped);
            }
            if self.turns >= MAX_TURNS {
                return Ok(Progress::Polling);
            }
            if let Some((point, count)) = self.together.take() {
                self.run_together(machine, point, count)?;
                continue;
            }
            if self.alive.is_empty() {
                return Ok(Progress::Finished);
            }
            self.settle_warps(machine);
            if self.runnable.is_empty() && !self.barriers.groups.is_empty() {
                let steps = machine.steps;
                self.barriers.settle(machine.arena(), steps, &self.alive, &mut self.runnable);
                for event in self.barriers.events.iter_mut().flat_map(|events| events.drain(..)) {
                    machine.tell_checker(|checker| checker.note_barrier(event, &self.alive));
                }
            }
            if self.runnable.is_empty() {
                std::mem::swap(&mut self.runnable, &mut self.polling);
                self.turns += 1;
            }
            let Some((point, threads)) = self.runnable.pop_lowest() else { return Err(Halt::Stuck) };
            if machine.steps[point as usize].wait == Wait::ActiveMask {
                give_active_masks(machine.arena(), &threads);
            }
            match threads.stretches().next() {
                Some(Range { start: 0, end })
                    if threads == self.alive && threads == Threads::first(end) && self.barriers.is_idle() =>
                {
                    self.together = Some((point, end));
                }
                _ => self.run_group(machine, point, &threads)?,
            }
        }
    }

    /// Runs the first `count` threads, which are all that live, through one region.
    fn run_together(&mut self, machine: &mut Machine<'_>, point: Point, count: usize) -> Result<(), Halt> {
        let step = &machine.steps[point as usize];
        machine.run(step, &self.alive)?;
        if machine.may_have_left_early() {
            return Ok(());
        }
        let Some(mut next) = step.next.or_else(|| common(&machine.arena().next[..count])) else {
            self.part(machine, &self.alive.clone());
            return Ok(());
        };
        let step = &machine.steps[next as usize];
        machine.tell_checker(|checker| checker.note_meeting_of_all(step, &self.alive));
        match step.wait {
            Wait::Nothing => {}
            Wait::Turn => self.turns += 1,
            Wait::ActiveMask => give_active_masks(machine.arena(), &self.alive),
            Wait::Warp(_) if let Some(run) = machine.steps[next as usize].warp_run => {
                machine.run_warps(run, &self.alive);
                next = run.end;
            }
            Wait::Warp(op) => warp::execute_all(machine.arena(), op, count),
            Wait::Matrix(_) => {
                bits(self.alive.warps()).for_each(|warp| self.exchange(machine, next, warp, self.alive.lanes(warp)))
            }
            Wait::Barrier(BarrierOp::Sync, Some((_, 0))) => {}
            Wait::Barrier(op, Some((_, 0))) => barrier::reduce(machine.arena(), op, &self.alive, self.alive.warps()),
            Wait::Exited => {
                self.alive = Threads::default();
                return Ok(());
            }
            Wait::Barrier(..) => {
                self.barriers.groups.add(next, &self.alive);
                return Ok(());
            }
        }
        self.together = Some((next, count));
        Ok(())
    }

    fn run_group(&mut self, machine: &mut Machine<'_>, point: Point, threads: &Threads) -> Result<(), Halt> {
        let step = &machine.steps[point as usize];
        machine.run(step, threads)?;
        match step.next {
            _ if machine.may_have_left_early() => {}
            Some(next) => self.arrive(machine, next, threads),
            None => self.part(machine, threads),
        }
        Ok(())
    }

    /// Sends each thread to the point that its region chose.
    fn part(&mut self, machine: &mut Machine<'_>, threads: &Threads) {
        let next = &machine.arena().next;
        for warp in bits(threads.warps()) {
            let mut rest = threads.lanes(warp);
            while rest != 0 {
                let point = next[warp * WARP_SIZE + rest.trailing_zeros() as usize];
                let lanes = rest & lanes_where(next, warp, |other| other == point);
                self.parting.add_lanes(point, warp, lanes);
                rest &= !lanes;
            }
        }
        while let Some((point, threads)) = self.parting.pop_lowest() {
            self.arrive(machine, point, &threads);
        }
    }

    fn arrive(&mut self, machine: &Machine<'_>, point: Point, threads: &Threads) {
        match machine.steps[point as usize].wait {
            Wait::Nothing | Wait::ActiveMask => self.runnable.add(point, threads),
            Wait::Turn => self.polling.add(point, threads),
            Wait::Barrier(..) => self.barriers.groups.add(point, threads),
            Wait::Warp(_) | Wait::Matrix(_) => {
                self.at_warp_instruction.add(point, threads);
                self.changed_warps |= threads.warps();
            }
            Wait::Exited => {
                bits(threads.warps()).for_each(|warp| self.alive.remove(warp, threads.lanes(warp)));
                self.changed_warps |= threads.warps();
            }
        }
    }

    /// Completes each warp instruction whose members are all there. They may be at different points, as long as the
    /// operation is the same.
    fn settle_warps(&mut self, machine: &mut Machine<'_>) {
        let steps = machine.steps;
        for warp in bits(std::mem::take(&mut self.changed_warps)) {
            let mut rest = self.at_warp_instruction.lanes(warp, |_| true);
            while let Some(point) = self.at_warp_instruction.point_of_any(warp, rest) {
                let wait = steps[point as usize].wait;
                let lanes = self.at_warp_instruction.lanes(warp, |other| steps[other as usize].wait == wait);
                let ready = warp::ready_lanes(machine.arena(), warp, lanes, self.alive.lanes(warp));
                let are_all_here = || ready & !self.at_warp_instruction.lanes(warp, |other| other == point) == 0;
                let run = steps[point as usize].warp_run.filter(|_| are_all_here());
                machine.tell_checker(|checker| {
                    let line_of = |lane: usize| {
                        steps[self.at_warp_instruction.point_of_any(warp, 1 << lane).unwrap_or(point) as usize].line
                    };
                    checker.note_warp(wait, (warp, ready), self.alive.lanes(warp), &line_of);
                });
                match wait {
                    _ if ready == 0 => {}
                    _ if let Some(run) = run => {
                        let mut threads = Threads::default();
                        threads.add(warp, ready);
                        machine.run_warps(run, &threads);
                    }
                    Wait::Warp(op) => warp::execute(machine.arena(), op, warp, ready),
                    _ => self.exchange(machine, point, warp, ready),
                }
                self.at_warp_instruction.move_lanes(warp, ready, &mut self.runnable, run.map(|run| run.end));
                rest &= !lanes;
            }
        }
    }

    /// Completes the matrix instruction before a point.
    fn exchange(&mut self, machine: &mut Machine<'_>, point: Point, warp: usize, lanes: u32) {
        if let Some(exchange) = &machine.steps[point as usize].exchange {
            exchange.run(machine.words(), warp, lanes, &mut self.matrices);
        }
    }

    /// Where the threads are, but for any in the middle of a region. Those that wait for others come last.
    pub fn whereabouts(&self, arena: &Arena, steps: &[Step], kernel: KernelSource<'_>) -> Vec<Whereabouts> {
        let together = self.together.map(|(point, _)| (point, self.alive));
        let unhindered = together.iter().chain(self.polling.iter()).chain(self.runnable.iter());
        let waiting = self.at_warp_instruction.iter().chain(self.barriers.groups.iter());
        let describe = |((point, threads), waits): (&(Point, Threads), bool)| {
            let (step, thread) = (&steps[*point as usize], threads.lowest().unwrap_or(0));
            let count: u32 = bits(threads.warps()).map(|warp| threads.lanes(warp).count_ones()).sum();
            let (who, ending) = if count == 1 { ("thread", "s") } else { ("threads", "") };
            let what = match Request::of(arena, step, thread) {
                _ if step.wait == Wait::Turn => format!("poll{ending} memory"),
                _ if !waits => format!("run{ending}"),
                Some(Request { number, threads: 0, .. }) => {
                    format!("wait{ending} at barrier {number} for the whole block")
                }
                Some(Request { number, threads, .. }) => {
                    format!("wait{ending} at barrier {number} for {threads} threads")
                }
                None => format!("wait{ending} for the lanes {:#010x} of their warp", arena.members[thread]),
            };
            Whereabouts {
                line: step.line,
                thread,
                text: format!("{count} {who} {what} at {}", kernel.place(step.line)),
            }
        };
        unhindered.map(|group| (group, false)).chain(waiting.map(|group| (group, true))).take(4).map(describe).collect()
    }
}

fn common(points: &[Point]) -> Option<Point> {
    let first = *points.first()?;
    // With no early exit, this compiles to vector instructions.
    (points.iter().fold(0, |differences, point| differences | (point ^ first)) == 0).then_some(first)
}

fn give_active_masks(arena: &mut Arena, threads: &Threads) {
    for warp in bits(threads.warps()) {
        let lanes = threads.lanes(warp);
        bits(lanes).for_each(|lane| arena.result[warp * WARP_SIZE + lane] = lanes);
    }
}
