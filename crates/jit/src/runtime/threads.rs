//! Sets of a block's threads.

use std::ops::Range;

use crate::MAX_BLOCK_THREADS;
use crate::lanes::{WARP_SIZE, bits, low_bits};
use crate::plan::Point;

pub const MAX_WARPS: usize = MAX_BLOCK_THREADS as usize / WARP_SIZE;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Threads {
    /// A bit for each warp that has a thread in the set.
    warps: u32,
    lanes: [u32; MAX_WARPS],
}

impl Threads {
    pub fn first(count: usize) -> Self {
        let (whole, mut lanes) = (count / WARP_SIZE, [0; MAX_WARPS]);
        lanes[..whole].fill(u32::MAX);
        if let Some(last) = lanes.get_mut(whole) {
            *last = low_bits(count % WARP_SIZE);
        }
        Self { warps: low_bits(count.div_ceil(WARP_SIZE)), lanes }
    }

    pub fn is_empty(&self) -> bool {
        self.warps == 0
    }

    pub fn warps(&self) -> u32 {
        self.warps
    }

    pub fn lanes(&self, warp: usize) -> u32 {
        self.lanes[warp]
    }

    /// A bit for each thread of the block, in order.
    pub fn all_lanes(&self) -> &[u32; MAX_WARPS] {
        &self.lanes
    }

    /// From the lowest thread to the highest. The set is not empty.
    pub fn extent(&self) -> Range<usize> {
        let last = self.warps.ilog2() as usize;
        self.lowest().unwrap_or(0)..last * WARP_SIZE + self.lanes[last].ilog2() as usize + 1
    }

    pub fn lowest(&self) -> Option<usize> {
        bits(self.warps).next().map(|warp| warp * WARP_SIZE + self.lanes[warp].trailing_zeros() as usize)
    }

    pub fn add(&mut self, warp: usize, lanes: u32) {
        self.lanes[warp] |= lanes;
        self.warps |= u32::from(lanes != 0) << warp;
    }

    pub fn remove(&mut self, warp: usize, lanes: u32) {
        self.lanes[warp] &= !lanes;
        self.warps &= !(u32::from(self.lanes[warp] == 0) << warp);
    }

    /// The set as stretches of consecutive threads, each as long as it can be.
    pub fn stretches(mut self) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = self.lowest()?;
            let mut end = start;
            loop {
                let (warp, lane) = (end / WARP_SIZE, end % WARP_SIZE);
                let length = (self.lanes[warp] >> lane).trailing_ones() as usize;
                self.remove(warp, low_bits(length) << lane);
                end += length;
                if lane + length < WARP_SIZE || warp + 1 == MAX_WARPS {
                    return Some(start..end);
                }
            }
        })
    }
}

/// Threads, grouped by the point they are at. No group is empty.
#[derive(Default)]
pub struct Groups {
    /// The lowest point is last.
    groups: Vec<(Point, Threads)>,
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn clear(&mut self) {
        self.groups.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Point, Threads)> {
        self.groups.iter().rev()
    }

    pub fn pop_lowest(&mut self) -> Option<(Point, Threads)> {
        self.groups.pop()
    }

    fn at(&mut self, point: Point) -> &mut Threads {
        let index = self.groups.partition_point(|(other, _)| *other > point);
        if self.groups.get(index).is_none_or(|(other, _)| *other != point) {
            self.groups.insert(index, (point, Threads::default()));
        }
        &mut self.groups[index].1
    }

    /// `lanes` is not 0.
    pub fn add_lanes(&mut self, point: Point, warp: usize, lanes: u32) {
        self.at(point).add(warp, lanes);
    }

    /// `threads` is not empty.
    pub fn add(&mut self, point: Point, threads: &Threads) {
        let group = self.at(point);
        bits(threads.warps).for_each(|warp| group.add(warp, threads.lanes[warp]));
    }

    /// The lanes of `warp` that are at a point that `wanted` accepts.
    pub fn lanes(&self, warp: usize, wanted: impl Fn(Point) -> bool) -> u32 {
        let present = self.groups.iter().filter(|(point, threads)| threads.lanes[warp] != 0 && wanted(*point));
        present.fold(0, |lanes, (_, threads)| lanes | threads.lanes[warp])
    }

    /// A point that one of these lanes is at.
    pub fn point_of_any(&self, warp: usize, lanes: u32) -> Option<Point> {
        self.iter().find(|(_, threads)| threads.lanes[warp] & lanes != 0).map(|(point, _)| *point)
    }

    /// Moves lanes to `other`, all to one point or else each to the one that it is at here.
    pub fn move_lanes(&mut self, warp: usize, lanes: u32, other: &mut Self, to: Option<Point>) {
        self.groups.retain_mut(|(point, threads)| {
            let moved = threads.lanes[warp] & lanes;
            if moved != 0 {
                threads.remove(warp, moved);
                other.add_lanes(to.unwrap_or(*point), warp, moved);
            }
            !threads.is_empty()
        });
    }
}
