//! The accesses of a group of threads that are plainly in order, which are nearly all.
//!
//! Each function does what the general one of its kind would, and returns the lanes that it has left for that one.

use super::{Cell, IN_FLIGHT, Latest, SharedCells};
use crate::check::{Action, Clocks, Probe, Stamp, Taint, Transfer};
use crate::lanes::{ALL_LANES, LANES, bits};

pub type LaneWords = [u32; LANES];

/// One access by some lanes.
#[derive(Clone, Copy)]
pub struct GroupAccess<'g> {
    pub addresses: &'g LaneWords,
    pub offset: u32,
    pub bytes: u32,
    pub lanes: u32,
    /// That of lane 0.
    pub stamp: Stamp,
}

impl SharedCells {
    /// Gives `note` the first cell of each lane. It says whether it has dealt with the lane.
    #[inline(always)]
    fn each_lane(&mut self, group: &GroupAccess<'_>, mut note: impl FnMut(&mut Cell, usize) -> bool) -> u32 {
        let (cells, shift, mut rest) = (&mut self.cells[..], self.shift, 0);
        for lane in (0..LANES).filter(|lane| group.lanes >> lane & 1 != 0) {
            let cell = cells.get_mut((group.addresses[lane].wrapping_add(group.offset) >> shift) as usize);
            if !cell.is_some_and(|cell| note(cell, lane)) {
                rest |= 1 << lane;
            }
        }
        rest
    }

    /// Plain reads of defined values that no other thread has just written, by the group's probe and its followers.
    #[inline(never)]
    pub fn read_group(&mut self, group: &GroupAccess<'_>, probes: &[Probe], clocks: &Clocks) -> u32 {
        let GroupAccess { addresses, lanes, .. } = *group;
        let is_uniform = addresses.iter().fold(0, |any, address| any | address ^ addresses[0]) == 0;
        if lanes != ALL_LANES {
            let read =
                |lane: usize| self.read_lanes(&[addresses[lane % LANES]], group.stamp.of_lane(lane), probes, clocks);
            return if bits(lanes).all(read) { 0 } else { lanes };
        }
        let are_plain = match is_uniform {
            // The lanes are of one warp, so two that read one address stand for all.
            true => self.read_lanes(&[addresses[0]; 2], group.stamp, probes, clocks),
            false => self.read_lanes(addresses, group.stamp, probes, clocks),
        };
        if are_plain { 0 } else { lanes }
    }

    /// It may give up halfway, since noting a read twice does no harm.
    #[inline(always)]
    fn read_lanes<const N: usize>(
        &mut self,
        addresses: &[u32; N],
        mut stamp: Stamp,
        probes: &[Probe],
        clocks: &Clocks,
    ) -> bool {
        let (cells, shift, &Clocks { born, floor, .. }) = (&mut self.cells[..], self.shift, clocks);
        for probe in probes {
            let Action::Access(Transfer { offset, bytes, .. }) = probe.action else { return false };
            for granule in 0..(bytes >> shift) as usize {
                for (lane, address) in addresses.iter().enumerate() {
                    let (index, stamp) = ((address.wrapping_add(offset as u32) >> shift) as usize, stamp.of_lane(lane));
                    match cells.get_mut(index + granule) {
                        Some(Cell { writes, reads, taint: Taint::NONE, .. })
                            if writes.0[0] >= born && writes.is_private_to(stamp, floor) =>
                        {
                            reads.push(stamp, floor);
                        }
                        _ => return false,
                    }
                }
            }
            stamp = stamp.of_next_probe();
        }
        true
    }

    /// Plain writes of one cell each, which no other thread has just used.
    #[inline(never)]
    pub fn write_group(
        &mut self,
        group: &GroupAccess<'_>,
        words: &LaneWords,
        taints: &LaneWords,
        clocks: &Clocks,
    ) -> u32 {
        if group.bytes != 1 << self.shift {
            return group.lanes;
        }
        let (stamp, floor, mask) = (group.stamp, clocks.floor, u32::MAX >> (32 - 8 * group.bytes));
        self.each_lane(group, |cell, lane| {
            let stamp = stamp.of_lane(lane);
            let is_private = cell.writes.is_private_to(stamp, floor) && cell.reads.is_private_to(stamp, floor);
            let (writes, reads) = (Latest([stamp, Stamp::default()]), Latest::default());
            let written = Cell { writes, reads, taint: Taint(taints[lane]), value: words[lane] & mask };
            (is_private && cell.taint != IN_FLIGHT).then(|| *cell = written).is_some()
        })
    }

    /// Atomics with defined operands, on one defined cell each, which only atomics have just used.
    #[inline(never)]
    pub fn update_group(&mut self, group: &GroupAccess<'_>, taints: &LaneWords, clocks: &Clocks) -> u32 {
        if group.bytes != 1 << self.shift || *taints != [Taint::NONE.0; LANES] {
            return group.lanes;
        }
        let (stamp, &Clocks { born, floor, .. }) = (group.stamp, clocks);
        self.each_lane(group, |Cell { writes, reads, taint, .. }, lane| {
            let is_defined = *taint == Taint::NONE && writes.0[0] >= born;
            let is_apart = reads.0[0] < floor && writes.0.iter().all(|old| old.is_strong() || *old < floor);
            (is_defined && is_apart).then(|| writes.push(stamp.of_lane(lane), floor)).is_some()
        })
    }
}
