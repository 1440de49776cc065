//! The exact bytes that a command has read and written, in a form whose size does not grow with a regular pattern.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Memory is counted in aligned pieces of this size, with a bit for each byte.
pub const PIECE_BYTES: u64 = 64;

/// How bytes are used. A *strong* access is an atomic or a volatile one, through which launches may talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Use {
    Write,
    StrongWrite,
    Read,
    StrongRead,
}

impl Use {
    pub const ALL: [Self; 4] = [Self::Write, Self::StrongWrite, Self::Read, Self::StrongRead];

    #[inline]
    pub fn new(writes: bool, is_strong: bool) -> Self {
        Self::ALL[2 * usize::from(!writes) + usize::from(is_strong)]
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite)
    }

    pub fn is_strong(self) -> bool {
        matches!(self, Self::StrongWrite | Self::StrongRead)
    }

    fn conflicts_with(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }
}

/// The same bytes of each of the pieces `first..end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub first: u64,
    pub end: u64,
    pub bytes: u64,
    /// The PTX line of an access to each of the pieces, or 0 for a command that is no launch.
    pub line: u32,
}

/// For each [`Use`], runs that are sorted and do not overlap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint([Vec<Run>; 4]);

/// A byte that two commands use, with each one's use and line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub address: u64,
    pub sides: [(Use, u32); 2],
}

impl Footprint {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().flatten()
    }

    pub fn run_count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Adds ranges of addresses, in any order.
    pub fn add_ranges(&mut self, how: Use, ranges: impl IntoIterator<Item = Range<u64>>) {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let (mut runs, mut done) = (Vec::<Run>::new(), 0);
        for Range { start, end } in ranges {
            done = done.max(start);
            while done < end {
                let (first, skipped) = (done / PIECE_BYTES, done % PIECE_BYTES);
                let pieces = if skipped == 0 { ((end - done) / PIECE_BYTES).max(1) } else { 1 };
                let length = (end - done).min(PIECE_BYTES - skipped);
                let bytes = u64::MAX >> (PIECE_BYTES - length) << skipped;
                match runs.last_mut().filter(|last| last.end > first) {
                    Some(last) => last.bytes |= bytes,
                    None => runs.push(Run { first, end: first + pieces, bytes, line: 0 }),
                }
                done += pieces * length;
            }
        }
        self.add_runs(how, runs);
    }

    /// Adds runs that are sorted and do not overlap. A piece that has a line keeps it.
    pub fn add_runs(&mut self, how: Use, added: impl IntoIterator<Item = Run>) {
        let all = &mut self.0[how as usize];
        let (mut old, mut added) = (std::mem::take(all).into_iter().peekable(), added.into_iter().peekable());
        loop {
            let heads = [old.peek().copied(), added.peek().copied()];
            let heads = || heads.into_iter().flatten();
            let Some(first) = heads().map(|run| run.first).min() else { return };
            // The stretch from there on in which neither list changes.
            let end = heads().map(|run| if run.first == first { run.end } else { run.first }).fold(u64::MAX, u64::min);
            let here = heads().filter(|run| run.first == first);
            let (bytes, line) = here.rev().fold((0, 0), |(bytes, _), run| (bytes | run.bytes, run.line));
            match all.last_mut().filter(|last| (last.end, last.bytes, last.line) == (first, bytes, line)) {
                Some(last) => last.end = end,
                None => all.push(Run { first, end, bytes, line }),
            }
            for head in [old.peek_mut(), added.peek_mut()].into_iter().flatten() {
                head.first = head.first.max(end);
            }
            old.next_if(|run| run.first == run.end);
            added.next_if(|run| run.first == run.end);
        }
    }

    /// Bounds the size of a dense pattern that several lines make by turns. Beyond some thousands of runs, neighbours
    /// that differ only in their lines become one, with the first line.
    pub fn forget_lines_if_large(&mut self) {
        const MANY_RUNS: usize = 1 << 14;
        for runs in self.0.iter_mut().filter(|runs| runs.len() > MANY_RUNS) {
            runs.dedup_by(|next, kept| {
                let joins = (kept.end, kept.bytes) == (next.first, next.bytes);
                kept.end = if joins { next.end } else { kept.end };
                joins
            });
        }
    }

    /// A byte that one of the two writes and the other uses, unless both do so strongly.
    pub fn conflict(&self, other: &Self) -> Option<Conflict> {
        let pairs = Use::ALL.into_iter().flat_map(|ours| Use::ALL.map(|theirs| (ours, theirs)));
        pairs.filter(|&(ours, theirs)| ours.conflicts_with(theirs)).find_map(|(ours, theirs)| {
            let (address, lines) = common_byte(&self.0[ours as usize], &other.0[theirs as usize])?;
            Some(Conflict { address, sides: [(ours, lines[0]), (theirs, lines[1])] })
        })
    }
}

fn common_byte(mut ours: &[Run], mut theirs: &[Run]) -> Option<(u64, [u32; 2])> {
    loop {
        let (a, b) = (ours.first()?, theirs.first()?);
        if a.end <= b.first {
            ours = &ours[ours.partition_point(|run| run.end <= b.first)..];
        } else if b.end <= a.first {
            theirs = &theirs[theirs.partition_point(|run| run.end <= a.first)..];
        } else if a.bytes & b.bytes != 0 {
            let byte = u64::from((a.bytes & b.bytes).trailing_zeros());
            return Some((a.first.max(b.first) * PIECE_BYTES + byte, [a.line, b.line]));
        } else if a.end <= b.end {
            ours = &ours[1..];
        } else {
            theirs = &theirs[1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn two_footprints_conflict_at_the_first_byte_that_their_sets_share() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let longest = [4, 40, 400][random.usize(..3)];
            let [(ours, our_bytes), (theirs, their_bytes)] = [Use::Write, Use::Read].map(|how| {
                let (mut footprint, mut bytes) = (Footprint::default(), BTreeSet::new());
                for _ in 0..3 {
                    let range = |_| (random.u64(..2000), random.u64(..longest));
                    let ranges: Vec<_> = (0..3).map(range).map(|(start, size)| start..start + size).collect();
                    bytes.extend(ranges.iter().cloned().flatten());
                    footprint.add_ranges(how, ranges);
                }
                (footprint, bytes)
            });
            let expected = our_bytes.intersection(&their_bytes).next().copied();
            assert_eq!(ours.conflict(&theirs).map(|conflict| conflict.address), expected);
        }
    }

    #[test]
    fn reads_do_not_conflict_and_neither_do_atomics() {
        let of = |how| {
            let mut footprint = Footprint::default();
            footprint.add_ranges(how, Some(0..4));
            footprint
        };
        let conflicts = |ours| Use::ALL.map(|theirs| of(ours).conflict(&of(theirs)).is_some());
        assert_eq!(conflicts(Use::Write), [true; 4]);
        assert_eq!(conflicts(Use::StrongWrite), [true, false, true, false]);
        assert_eq!(conflicts(Use::Read), [true, true, false, false]);
    }

    #[test]
    fn a_regular_pattern_is_one_run_in_whatever_order_it_comes() {
        let mut footprint = Footprint::default();
        for part in [3, 0, 2, 1] {
            footprint.add_ranges(Use::Write, (0..1024).map(|index| 8 * (1024 * part + index)).map(|at| at..at + 4));
        }
        assert_eq!(footprint.run_count(), 1);
    }
}
