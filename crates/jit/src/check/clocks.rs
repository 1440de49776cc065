//! Which accesses of a block's threads are sure to come before which others, whatever order the threads run in.
//!
//! A block has one logical time, which steps whenever threads synchronise. Each access is stamped with it. A barrier of
//! the whole block orders all earlier stamps, which takes one comparison. Anything less, such as a warp's meeting, a
//! named barrier or a flag, gives threads a vector clock: for each other thread, the time before which it is ordered.

use rustc_hash::FxHashMap;

use crate::lanes::{WARP_SIZE, bits};

/// An access: from the top, its time, its probe, whether it is strong, and its thread. Zero is before all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

const THREAD_BITS: u32 = crate::MAX_BLOCK_THREADS.ilog2();
const PROBE_BITS: u32 = 20;
const STRONG: u64 = 1 << THREAD_BITS;
const TICK: u64 = STRONG << (1 + PROBE_BITS);

impl Stamp {
    pub const MOST_PROBES: usize = 1 << PROBE_BITS;

    /// The stamp of the thread so many after this one's.
    #[inline]
    pub fn of_lane(self, lane: usize) -> Self {
        Self(self.0 + lane as u64)
    }

    #[inline]
    pub fn of_next_probe(self) -> Self {
        Self(self.0 + 2 * STRONG)
    }

    #[inline]
    pub fn thread(self) -> usize {
        (self.0 % STRONG) as usize
    }

    #[inline]
    pub fn is_strong(self) -> bool {
        self.0 & STRONG != 0
    }

    pub fn probe(self) -> u32 {
        (self.0 % TICK / (2 * STRONG)) as u32
    }

    /// Whether both have the same time, and both are strong or neither is.
    #[inline]
    pub fn is_like(self, other: Self) -> bool {
        (self.0 ^ other.0) & (TICK.wrapping_neg() | STRONG) == 0
    }

    #[inline]
    pub fn shares_warp_with(self, other: Self) -> bool {
        (self.0 ^ other.0) % STRONG < WARP_SIZE as u64
    }
}

/// Something through which threads pass on what they are ordered after.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Barrier(usize),
    Flag(u64),
}

impl Channel {
    /// Flags beyond this many share channels. That bounds the memory, and can only hide a race.
    const FLAGS: u64 = 1021;

    pub fn flag(address: u64) -> Self {
        Self::Flag(address % Self::FLAGS)
    }
}

/// A time for each thread.
type Vector = Box<[u64]>;

pub struct Clocks {
    now: u64,
    /// Any earlier stamp is another block's.
    pub born: Stamp,
    /// Any earlier stamp is ordered before every thread.
    pub floor: Stamp,
    /// Each thread's vector, as an index. Threads that have just met share one, and the first is all zeros.
    known: Vec<usize>,
    /// With the number of threads that have each.
    vectors: Vec<(Vector, usize)>,
    unused: Vec<usize>,
    channels: FxHashMap<Channel, Vector>,
}

impl Clocks {
    pub fn new(threads: usize) -> Self {
        let (vectors, (born, floor, unused, channels)) = (vec![(vec![0; threads].into(), threads)], Default::default());
        Self { now: 0, born, floor, known: vec![0; threads], vectors, unused, channels }
    }

    /// A vector that is left from an earlier block holds only times before this, so it need not be cleared.
    pub fn start_block(&mut self) {
        self.order_all();
        self.born = Stamp(self.now);
    }

    #[inline]
    pub fn stamp(&self, probe: u32, is_strong: bool, thread: usize) -> Stamp {
        Stamp(self.now | ((u64::from(probe) * 2 + u64::from(is_strong)) * STRONG) | thread as u64)
    }

    #[inline]
    pub fn is_ordered(&self, earlier: Stamp, thread: usize) -> bool {
        earlier < self.floor
            || earlier.thread() == thread
            || earlier.0 < self.vectors[self.known[thread]].0[earlier.thread()]
    }

    /// If the time runs out, which takes 2^33 steps, everything counts as ordered.
    fn tick(&mut self) {
        match self.now.checked_add(TICK) {
            Some(next) => self.now = next,
            None => self.floor = Stamp(u64::MAX),
        }
    }

    /// For a barrier of the whole block.
    pub fn order_all(&mut self) {
        self.tick();
        self.floor = self.floor.max(Stamp(self.now));
    }

    /// Orders what these lanes have done before what any of them does next.
    pub fn meet(&mut self, warp: usize, lanes: u32) {
        self.tick();
        let (now, threads) = (self.now, self.threads(warp, lanes));
        let index = self.unite(warp, lanes);
        threads.for_each(|thread| self.vectors[index].0[thread] = now);
    }

    pub fn release(&mut self, channel: Channel, warp: usize, lanes: u32) {
        self.tick();
        let (threads, mut last) = (self.threads(warp, lanes), 0);
        let vector = self.channels.entry(channel).or_insert_with(|| self.vectors[0].0.clone());
        for thread in threads {
            if std::mem::replace(&mut last, self.known[thread]) != self.known[thread] {
                raise(vector, &self.vectors[last].0);
            }
            vector[thread] = self.now;
        }
    }

    /// Several lanes may acquire together only if each of them has released into the channel.
    pub fn acquire(&mut self, channel: Channel, warp: usize, lanes: u32) {
        if lanes != 0 && self.channels.contains_key(&channel) {
            let index = self.unite(warp, lanes);
            raise(&mut self.vectors[index].0, &self.channels[&channel]);
        }
    }

    /// The next use of a barrier may be by other warps, which get nothing from this one.
    pub fn close(&mut self, channel: Channel) {
        self.channels.entry(channel).and_modify(|vector| vector.fill(0));
    }

    fn threads(&self, warp: usize, lanes: u32) -> impl Iterator<Item = usize> + use<> {
        let count = self.known.len();
        bits(lanes).map(move |lane| warp * WARP_SIZE + lane).take_while(move |&thread| thread < count)
    }

    /// Gives the lanes one vector with all that they know, which no other thread has.
    fn unite(&mut self, warp: usize, lanes: u32) -> usize {
        let (first, count) = (self.known[warp * WARP_SIZE + lanes.trailing_zeros() as usize], lanes.count_ones());
        let is_theirs = first != 0 && self.vectors[first].1 == count as usize;
        if is_theirs && self.threads(warp, lanes).all(|thread| self.known[thread] == first) {
            return first;
        }
        let index = self.unused.pop().unwrap_or_else(|| {
            self.vectors.push((self.vectors[0].0.clone(), 0));
            self.vectors.len() - 1
        });
        let (mut united, mut last) = (std::mem::take(&mut self.vectors[index].0), first);
        united.copy_from_slice(&self.vectors[first].0);
        for thread in self.threads(warp, lanes) {
            let old = std::mem::replace(&mut self.known[thread], index);
            if std::mem::replace(&mut last, old) != old {
                raise(&mut united, &self.vectors[old].0);
            }
            self.vectors[index].1 += 1;
            self.vectors[old].1 -= 1;
            self.unused.extend((old != 0 && self.vectors[old].1 == 0).then_some(old));
        }
        self.vectors[index].0 = united;
        index
    }
}

fn raise(vector: &mut [u64], to: &[u64]) {
    vector.iter_mut().zip(to).for_each(|(time, other)| *time = (*time).max(*other));
}
