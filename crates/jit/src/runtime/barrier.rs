//! A block's sixteen barriers.
//!
//! As on a GPU they count warps: a warp arrives once all its threads that have not exited wait at the same barrier.

use cuvee_ptx::ir::BarrierOp;

use super::Step;
use super::threads::{Groups, Threads};
use crate::arena::Arena;
use crate::lanes::{WARP_SIZE, bits, lanes_where};
use crate::plan::Wait;

const BARRIERS: usize = 16;

/// What one thread asks of a barrier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub op: BarrierOp,
    pub number: usize,
    /// 0 stands for the whole block.
    pub threads: u32,
}

impl Request {
    pub fn of(arena: &Arena, step: &Step, thread: usize) -> Option<Self> {
        let Wait::Barrier(op, constants) = step.wait else { return None };
        let (number, threads) = constants.unwrap_or((arena.second[thread], arena.members[thread]));
        Some(Self { op, number: number as usize % BARRIERS, threads })
    }
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// The warps that have arrived, whether or not they wait.
    arrivals: u32,
    /// A bit for each warp that has arrived and waits.
    waiting: u32,
    request: Option<Request>,
}

/// What the checker needs to know of barriers.
#[derive(Clone, Copy)]
pub enum Event {
    Arrived {
        number: usize,
        warp: usize,
    },
    Completed {
        number: usize,
        warps: u32,
    },
    /// Two threads have come to a barrier by different instructions. They are of one warp, or the barrier is the whole
    /// block's. Each is given with its line.
    Parted([(usize, u32); 2]),
}

#[derive(Default)]
pub struct Barriers {
    /// Kept only if the checker is on, until it takes them.
    pub events: Option<Vec<Event>>,
    /// The threads at a barrier instruction.
    pub groups: Groups,
    barriers: [Barrier; BARRIERS],
}

impl Barriers {
    pub fn clear(&mut self) {
        self.groups.clear();
        self.barriers = Default::default();
    }

    /// Whether no thread waits and no barrier has counted an arrival.
    pub fn is_idle(&self) -> bool {
        self.groups.is_empty() && self.barriers.iter().all(|barrier| barrier.arrivals == 0)
    }

    /// Counts the warps that have newly arrived, and moves the threads that may go on to `runnable`.
    pub fn settle(&mut self, arena: &mut Arena, steps: &[Step], alive: &Threads, runnable: &mut Groups) {
        let counted = self.barriers.iter().fold(0, |warps, barrier| warps | barrier.waiting);
        for warp in bits(alive.warps() & !counted) {
            let Some(request) = self.request_of_warp(arena, steps, warp, alive.lanes(warp)) else { continue };
            if let Some(events) = &mut self.events {
                events.extend(parting(places(&self.groups, steps, warp)));
                events.push(Event::Arrived { number: request.number, warp });
            }
            let barrier = &mut self.barriers[request.number];
            barrier.arrivals += 1;
            barrier.request = Some(request);
            if request.op == BarrierOp::Arrive {
                self.groups.move_lanes(warp, u32::MAX, runnable, None);
            } else {
                barrier.waiting |= 1 << warp;
            }
            self.complete(request.number, arena, steps, alive, runnable);
        }
        // The last warp that a barrier waited for may have exited.
        (0..BARRIERS).for_each(|number| self.complete(number, arena, steps, alive, runnable));
    }

    fn request_of_warp(&self, arena: &Arena, steps: &[Step], warp: usize, alive: u32) -> Option<Request> {
        if self.groups.lanes(warp, |_| true) != alive {
            return None;
        }
        let mut requests = self.groups.iter().filter_map(|(point, threads)| {
            let lane = bits(threads.lanes(warp)).next()?;
            Request::of(arena, &steps[*point as usize], warp * WARP_SIZE + lane)
        });
        let first = requests.next()?;
        requests.all(|other| other.number == first.number).then_some(first)
    }

    fn complete(&mut self, number: usize, arena: &mut Arena, steps: &[Step], alive: &Threads, runnable: &mut Groups) {
        let Barrier { arrivals, waiting, request: Some(request) } = self.barriers[number] else { return };
        let full = match request.threads {
            0 => waiting == alive.warps(),
            threads => arrivals * WARP_SIZE as u32 >= threads,
        };
        if full {
            if let Some(events) = &mut self.events {
                if request.threads == 0 {
                    events.extend(parting(bits(waiting).filter_map(|warp| places(&self.groups, steps, warp).next())));
                }
                events.push(Event::Completed { number, warps: waiting });
            }
            reduce(arena, request.op, alive, waiting);
            bits(waiting).for_each(|warp| self.groups.move_lanes(warp, u32::MAX, runnable, None));
            self.barriers[number] = Barrier::default();
        }
    }
}

/// For each instruction at which threads of a warp wait, one of them and its line.
fn places(groups: &Groups, steps: &[Step], warp: usize) -> impl Iterator<Item = (usize, u32)> {
    groups.iter().filter_map(move |(point, threads)| {
        Some((warp * WARP_SIZE + bits(threads.lanes(warp)).next()?, steps[*point as usize].line))
    })
}

fn parting(mut places: impl Iterator<Item = (usize, u32)>) -> Option<Event> {
    let one = places.next()?;
    Some(Event::Parted([one, places.find(|other| other.1 != one.1)?]))
}

/// Gives the result of `bar.red` to the living threads of `warps`.
pub fn reduce(arena: &mut Arena, op: BarrierOp, alive: &Threads, warps: u32) {
    let count = |holds: fn(u32) -> bool| -> u32 {
        bits(warps).map(|warp| (lanes_where(&arena.value, warp, holds) & alive.lanes(warp)).count_ones()).sum()
    };
    let result = match op {
        BarrierOp::Sync | BarrierOp::Arrive => return,
        BarrierOp::Count => count(|value| value != 0),
        BarrierOp::Any => (count(|value| value != 0) != 0).into(),
        BarrierOp::All => (count(|value| value == 0) == 0).into(),
    };
    bits(warps).for_each(|warp| arena.result[warp * WARP_SIZE..][..WARP_SIZE].fill(result));
}
