//! The shadow of a block's shared memory: who has last used each granule, and whether its value is defined.

mod groups;

use std::collections::VecDeque;
use std::ops::Range;

pub use groups::{GroupAccess, LaneWords};

use super::{Clocks, Stamp, Taint};

/// In place of a taint: a `cp.async` is on its way here.
const IN_FLIGHT: Taint = Taint(u32::MAX);

#[derive(Clone, Copy)]
struct Cell {
    writes: Latest,
    reads: Latest,
    taint: Taint,
    /// What the latest plain write has stored.
    value: u32,
}

/// The latest access, and the earlier one that is most likely to race with what does not race with that.
///
/// Two are enough among barriers of the block and of whole warps: if the accesses since the last barrier come from
/// several warps then so do these two, and otherwise from several threads if there are any.
#[derive(Clone, Copy, Default)]
struct Latest([Stamp; 2]);

impl Latest {
    #[inline(always)]
    fn push(&mut self, new: Stamp, floor: Stamp) {
        let [last, other] = self.0;
        if last < floor {
            self.0 = [new, Stamp::default()];
        } else if !(other.is_like(new)
            && last.is_like(new)
            && (last.shares_warp_with(new) || !last.shares_warp_with(other)))
        {
            // Otherwise the two stand for this one as well.
            self.displace(new, floor);
        }
    }

    #[inline(never)]
    fn displace(&mut self, new: Stamp, floor: Stamp) {
        let [last, other] = self.0;
        let is_same_thread = last.thread() == new.thread();
        let keeps_other =
            if last.is_strong() == new.is_strong() && (other < floor || other.is_strong() == new.is_strong()) {
                is_same_thread || (other >= floor && last.shares_warp_with(new) && !other.shares_warp_with(new))
            } else {
                // A plain access races with more than a strong one does.
                other >= floor && !other.is_strong() && (last.is_strong() || is_same_thread)
            };
        self.0 = [new, if keeps_other { other } else { last }];
    }

    /// Whether no other thread has made one of these accesses since the last barrier of the block.
    #[inline(always)]
    fn is_private_to(&self, new: Stamp, floor: Stamp) -> bool {
        self.0[0] < floor || (self.0[0].thread() == new.thread() && self.0[1] < floor)
    }

    #[inline]
    fn unordered(self, new: Stamp, clocks: &Clocks) -> Option<Stamp> {
        if self.0[0] < clocks.floor {
            return None;
        }
        self.0.into_iter().find(|&old| !(clocks.is_ordered(old, new.thread()) || old.is_strong() && new.is_strong()))
    }
}

/// An earlier access that the present one should have been ordered after.
#[derive(Clone, Copy)]
pub struct Hazard {
    pub earlier: Stamp,
    pub address: u32,
    /// The earlier one is a `cp.async` that its thread has not waited for.
    pub is_in_flight: bool,
}

#[derive(Clone, Default)]
struct Copies {
    /// How many groups the thread has committed.
    committed: u64,
    /// Each cell that it has a copy on the way to, after the number of groups before that copy's.
    cells: VecDeque<(u64, u32)>,
}

pub struct SharedCells {
    cells: Vec<Cell>,
    shift: u32,
    /// For each thread, if the kernel has any `cp.async`.
    copies: Vec<Copies>,
    /// The first that the latest accesses have met, until it is taken.
    pub hazard: Option<Hazard>,
}

impl SharedCells {
    pub fn new(bytes: u32, granule: u32, threads: usize) -> Self {
        let blank = Cell { writes: Latest::default(), reads: Latest::default(), taint: Taint::NONE, value: 0 };
        let (cells, copies) = (vec![blank; bytes.div_ceil(granule) as usize], vec![Copies::default(); threads]);
        Self { cells, shift: granule.ilog2(), copies, hazard: None }
    }

    /// The cells are not cleared, since their stamps tell that they are another block's.
    pub fn start_block(&mut self) {
        self.copies.iter_mut().for_each(|copies| copies.cells.clear());
    }

    /// None for an access outside the memory, which is about to fault.
    #[inline]
    fn span(&self, address: u32, bytes: u32) -> Range<usize> {
        let first = (address >> self.shift) as usize;
        let end = first + (bytes >> self.shift) as usize;
        if end <= self.cells.len() { first..end } else { 0..0 }
    }

    #[cold]
    fn note(&mut self, index: usize, earlier: Stamp, is_in_flight: bool) {
        self.hazard.get_or_insert(Hazard { earlier, address: (index as u32) << self.shift, is_in_flight });
    }

    /// The taint that a read of a cell gives. A value that is part of a hazard is not reported a second time.
    #[inline]
    fn taint(&mut self, index: usize, stamp: Stamp, clocks: &Clocks) -> Taint {
        let Cell { writes, taint, .. } = self.cells[index];
        if writes.0[0] < clocks.born {
            return Taint::from_probe(stamp.probe());
        }
        if taint == IN_FLIGHT {
            self.note(index, writes.0[0], true);
            return Taint::NONE;
        }
        writes.unordered(stamp, clocks).into_iter().for_each(|earlier| self.note(index, earlier, false));
        taint
    }

    /// Reads one element. It is defined if any of its bytes is, since compilers copy padding along with a field.
    #[inline]
    pub fn read(&mut self, address: u32, bytes: u32, stamp: Stamp, clocks: &Clocks) -> Taint {
        let mut least = None::<Taint>;
        for index in self.span(address, bytes) {
            let taint = self.taint(index, stamp, clocks);
            least = Some(least.map_or(taint, |least| least.min(taint)));
            self.cells[index].reads.push(stamp, clocks.floor);
        }
        least.unwrap_or(Taint::NONE)
    }

    /// Writes up to one word.
    #[inline]
    pub fn write(&mut self, (address, bytes): (u32, u32), (word, taint): (u32, Taint), stamp: Stamp, clocks: &Clocks) {
        let bits = 8 << self.shift;
        for (index, shift) in self.span(address, bytes).zip((0..).step_by(bits)) {
            self.put(index, Some(word >> shift & u32::MAX >> (32 - bits)), taint, stamp, clocks);
        }
    }

    /// An atomic on one element. Returns the taint of its old value.
    pub fn update(
        &mut self,
        (address, bytes): (u32, u32),
        (keeps_old, operands): (bool, Taint),
        stamp: Stamp,
        clocks: &Clocks,
    ) -> Taint {
        let olds = self.span(address, bytes).map(|index| {
            let old = self.taint(index, stamp, clocks);
            self.put(index, None, if keeps_old { old.max(operands) } else { operands }, stamp, clocks);
            old
        });
        olds.min().unwrap_or(Taint::NONE)
    }

    #[inline]
    fn put(&mut self, index: usize, value: Option<u32>, taint: Taint, stamp: Stamp, clocks: &Clocks) {
        let Cell { writes, reads, taint: old_taint, value: old_value } = self.cells[index];
        let was_in_flight = old_taint == IN_FLIGHT && writes.0[0] >= clocks.born;
        // Threads that all store the same value leave it whichever goes first. Compilers count on that.
        let is_same = value == Some(old_value) && !writes.0[0].is_strong() && was_in_flight == (taint == IN_FLIGHT);
        if was_in_flight && !is_same {
            self.note(index, writes.0[0], true);
        }
        let earlier = if is_same { None } else { writes.unordered(stamp, clocks) };
        earlier.or(reads.unordered(stamp, clocks)).into_iter().for_each(|earlier| self.note(index, earlier, false));
        let cell = &mut self.cells[index];
        (cell.taint, cell.value) = (taint, value.unwrap_or_default());
        if is_same || stamp.is_strong() {
            cell.writes.push(stamp, clocks.floor);
        } else {
            (cell.writes, cell.reads) = (Latest([stamp, Stamp::default()]), Latest::default());
        }
    }

    /// Starts a `cp.async`. `source` stands for its data.
    pub fn start_copy(&mut self, (address, bytes): (u32, u32), source: u32, stamp: Stamp, clocks: &Clocks) {
        let most = 2 * self.cells.len();
        for index in self.span(address, bytes) {
            self.put(index, Some(source), IN_FLIGHT, stamp, clocks);
            let Copies { committed, cells } = &mut self.copies[stamp.thread()];
            // A longer list repeats itself, since its thread copies and copies and never waits.
            if cells.len() < most {
                cells.push_back((*committed, index as u32));
            }
        }
    }

    pub fn commit_copies(&mut self, thread: usize) {
        self.copies.get_mut(thread).into_iter().for_each(|copies| copies.committed += 1);
    }

    /// Completes all of a thread's copies, or those before its latest `groups`. Each is then a write that is made now.
    pub fn await_copies(&mut self, thread: usize, groups: Option<u32>, clocks: &Clocks) {
        let Some(Copies { committed, cells }) = self.copies.get_mut(thread) else { return };
        let done = groups.map_or(u64::MAX, |groups| committed.saturating_sub(groups.into()));
        while let Some((_, index)) = cells.pop_front_if(|(group, _)| *group < done) {
            let cell = &mut self.cells[index as usize];
            if cell.taint == IN_FLIGHT {
                let stamp = clocks.stamp(cell.writes.0[0].probe(), false, thread);
                (cell.writes, cell.taint) = (Latest([stamp, Stamp::default()]), Taint::NONE);
            }
        }
    }
}
