//! What the checker makes of threads that meet at a barrier or a warp instruction: their order, and their mistakes.

use cuvee_check::Kind;
use cuvee_ptx::ir::{BarrierOp, WarpOp};

use super::Step;
use super::barrier::Event;
use super::caller::Caller;
use super::threads::Threads;
use crate::check::{Channel, Taint};
use crate::lanes::{WARP_SIZE, bits, lanes_where};
use crate::plan::Wait;

impl Caller<'_, '_> {
    pub(super) fn note_barrier(&mut self, event: Event, alive: &Threads) {
        self.with_checker(|checker, _| {
            let clocks = &mut checker.shadow.clocks;
            match event {
                // What a thread did before it exited is ordered by its warp's barriers too.
                Event::Arrived { number, warp } => clocks.release(Channel::Barrier(number), warp, u32::MAX),
                Event::Completed { number, warps } => {
                    if warps == alive.warps() {
                        clocks.order_all();
                    } else {
                        bits(warps).for_each(|warp| clocks.acquire(Channel::Barrier(number), warp, alive.lanes(warp)));
                    }
                    clocks.close(Channel::Barrier(number));
                }
                Event::Parted([(thread, line), (other, other_line)]) => {
                    if [line, other_line].iter().any(|line| checker.probes.aligned_barriers.contains(line)) {
                        let [x, y, z] = checker.run.thread_id(other);
                        let whole = if thread / WARP_SIZE == other / WARP_SIZE { "warp" } else { "block" };
                        checker.report(Kind::Barrier, (line, Some(other_line)), thread, |place| {
                            format!(
                                "a whole {whole} must come to the same barrier, but thread ({x}, {y}, {z}) of this one \
                                 is at the barrier at {place}"
                            )
                        });
                    }
                }
            }
        });
    }

    /// All living threads have come to a step together. The scheduler completes the simple cases with no event.
    pub(super) fn note_meeting_of_all(&mut self, step: &Step, alive: &Threads) {
        match step.wait {
            Wait::Barrier(op, Some((_, 0))) if op != BarrierOp::Arrive => {
                self.with_checker(|checker, _| checker.shadow.clocks.order_all());
            }
            Wait::Warp(_) | Wait::Matrix(_) => {
                for (warp, lanes) in bits(alive.warps()).map(|warp| (warp, alive.lanes(warp))) {
                    self.note_warp(step.wait, (warp, lanes), lanes, &|_| step.line);
                }
            }
            _ => {}
        }
    }

    /// Some lanes are about to complete a warp or matrix instruction. `line_of` takes a lane.
    pub(super) fn note_warp(
        &mut self,
        wait: Wait,
        (warp, lanes): (usize, u32),
        alive: u32,
        line_of: &dyn Fn(usize) -> u32,
    ) {
        self.with_checker(|checker, caller| {
            let (arena, base, mut rest) = (&*caller.arena, warp * WARP_SIZE, lanes);
            while let Some(first) = bits(rest).next() {
                let mask = arena.members[base + first];
                let team = rest & lanes_where(&arena.members, warp, |other| other == mask);
                rest &= !team;
                let mistake = if let Some(lane) = bits(team & !mask).next() {
                    Some((lane, format!("lane {lane} runs a warp instruction whose mask, {mask:#010x}, leaves it out")))
                } else if let Some(lane) = bits(mask & alive & !team).next() {
                    let theirs = arena.members[base + lane];
                    Some((first, format!("the mask {mask:#010x} names lane {lane}, which has the mask {theirs:#010x}")))
                } else if matches!(wait, Wait::Matrix(_)) && team != u32::MAX {
                    Some((first, format!("a matrix instruction needs a whole warp, but has the lanes {team:#010x}")))
                } else {
                    None
                };
                if let Wait::Warp(WarpOp::Shuffle(_)) = wait {
                    let shadow = &mut *checker.shadow;
                    for thread in bits(team).map(|lane| base + lane) {
                        let source = arena.second[thread] as usize % WARP_SIZE;
                        shadow.received[thread] = match team >> source & 1 {
                            _ if mistake.is_some() => Taint::NONE,
                            0 => Taint::from_probe(shadow.offered[thread].0),
                            _ => shadow.offered[base + source].1,
                        };
                    }
                }
                if let Some((lane, message)) = mistake {
                    checker.report(Kind::Barrier, (line_of(lane), None), base + lane, |_| message);
                }
                // Only `bar.warp.sync` promises this, but working code counts on it for `ldmatrix` and the like.
                if checker.probes.may_share {
                    checker.shadow.clocks.meet(warp, team);
                }
            }
        });
    }
}
