//! One worker's part of a launch's footprint in global memory, while it is gathered.

use std::ops::Range;

use cuvee_check::{Access, PIECE_BYTES, Run, Use};
use cuvee_ssa::Width;
use rustc_hash::FxHashMap;

use super::{Action, Findings, Probe, Transfer};
use crate::arena::Row;
use crate::lanes::{ALL_LANES, LANES, bits};

const PIECES: usize = 64;
/// A worker hands its pages over once it has this many, which take 1.5 MiB.
const MANY_PAGES: usize = 2048;

/// For each piece, the bytes that are used, and the line of the first access.
struct Page {
    bytes: [u64; PIECES],
    lines: [u32; PIECES],
}

/// The buffer or the allocation that a probe has last found an access to be in.
#[derive(Clone, Default)]
pub struct Reach {
    pub extent: Range<u64>,
    pub origin: u64,
    /// Not so for a block from `malloc`, whose address another launch may get next.
    pub is_recorded: bool,
}

#[derive(Clone, Default)]
struct Recent {
    reach: Reach,
    /// The number of a page, and its index.
    page: Option<(u64, usize)>,
}

pub struct Touched {
    /// For each probe.
    recent: Vec<Recent>,
    pages: Vec<Page>,
    indices: FxHashMap<(Use, u64), usize>,
    most_pages: usize,
}

impl Touched {
    pub fn new(probes: usize) -> Self {
        let recent = vec![Recent::default(); probes];
        Self { recent, pages: Vec::new(), indices: FxHashMap::default(), most_pages: MANY_PAGES }
    }

    pub fn set_reach(&mut self, probe: u32, reach: Reach) {
        self.recent[probe as usize] = Recent { reach, page: None };
    }

    /// Notes an access if it is as valid as the probe's last one, and says whether it is. A site is a probe and its line.
    #[inline(always)]
    pub fn add(&mut self, site: (u32, u32), how: Use, access: Access, findings: &Findings) -> bool {
        let Reach { extent, origin, .. } = &self.recent[site.0 as usize].reach;
        if !access.is_within(extent) || (access.origin != *origin && !extent.contains(&access.origin)) {
            return false;
        }
        let (mut address, end) = (access.address, access.address + access.bytes);
        while address < end {
            let (piece, skipped) = (address / PIECE_BYTES, address % PIECE_BYTES);
            let length = (end - address).min(PIECE_BYTES - skipped);
            self.mark(site, how, (piece, u64::MAX >> (PIECE_BYTES - length) << skipped), findings);
            address += length;
        }
        true
    }

    /// The same for the `lanes` of a group, by a probe and its followers. Returns the lanes that it may not have noted.
    #[inline(never)]
    pub fn add_group(
        &mut self,
        (first, probes): (u32, &[Probe]),
        [addresses, origins]: [&Row; 2],
        lanes: u32,
        findings: &Findings,
    ) -> u32 {
        let (address, origin) = (|lane| addresses.get(Width::B64, lane), |lane| origins.get(Width::B64, lane));
        let stride = address(1).wrapping_sub(address(0));
        let strays = |lane: usize| address(lane).wrapping_sub(address(lane - 1)) ^ stride | origin(lane) ^ origin(0);
        let is_even = lanes == ALL_LANES && (1..LANES).fold(0, |any, lane| any | strays(lane)) == 0;
        let mut rest = 0;
        for (number, probe) in (first..).zip(probes) {
            let Action::Access(Transfer { offset, bytes, mode, is_strong, .. }) = probe.action else { return lanes };
            // Lanes that use one address, or one stretch, make a single access.
            let (lanes_to_add, bytes) = match u64::from(bytes) {
                bytes if is_even && (stride == bytes || stride == 0) => (1, bytes + stride * (LANES as u64 - 1)),
                bytes => (lanes, bytes),
            };
            for lane in bits(lanes_to_add).map(|lane| lane % LANES) {
                let access = Access { address: address(lane).wrapping_add_signed(offset), bytes, origin: origin(lane) };
                if !self.add((number, probe.line), Use::new(mode.writes(), is_strong), access, findings) {
                    rest |= if lanes_to_add == lanes { 1 << lane } else { lanes };
                }
            }
        }
        rest
    }

    #[inline(always)]
    fn mark(&mut self, (probe, line): (u32, u32), how: Use, (piece, used): (u64, u64), findings: &Findings) {
        let (number, recent) = (piece / PIECES as u64, &self.recent[probe as usize]);
        let index = match recent.page {
            Some((known, index)) if known == number => index,
            _ if !recent.reach.is_recorded => return,
            _ => self.turn_to(probe, (how, number), findings),
        };
        let (page, piece) = (&mut self.pages[index], piece as usize % PIECES);
        if page.bytes[piece] == 0 {
            page.lines[piece] = line;
        }
        page.bytes[piece] |= used;
    }

    #[inline(never)]
    fn turn_to(&mut self, probe: u32, key: (Use, u64), findings: &Findings) -> usize {
        if self.pages.len() >= self.most_pages {
            self.hand_over(findings);
        }
        let index = *self.indices.entry(key).or_insert_with(|| {
            self.pages.push(Page { bytes: [0; PIECES], lines: [0; PIECES] });
            self.pages.len() - 1
        });
        self.recent[probe as usize].page = Some((key.1, index));
        index
    }

    /// Adds the pages to the launch's footprint, where a regular pattern takes no room.
    pub fn hand_over(&mut self, findings: &Findings) {
        let mut keys: Vec<_> = self.indices.drain().collect();
        keys.sort_unstable();
        let mut footprint = findings.footprint();
        for keys in keys.chunk_by(|a, b| a.0.0 == b.0.0) {
            let mut runs = Vec::<Run>::new();
            for &((_, number), index) in keys {
                let Page { bytes, lines } = &self.pages[index];
                for ((first, &bytes), &line) in (number * PIECES as u64..).zip(bytes).zip(lines) {
                    match runs.last_mut() {
                        Some(last) if (last.end, last.bytes, last.line) == (first, bytes, line) => last.end += 1,
                        _ => runs.extend((bytes != 0).then_some(Run { first, end: first + 1, bytes, line })),
                    }
                }
            }
            footprint.add_runs(keys[0].0.0, runs);
        }
        footprint.forget_lines_if_large();
        // That has cost as much as the footprint has runs, so a scattered one is added to less often.
        self.most_pages = MANY_PAGES.max(footprint.run_count() / 8);
        self.pages.clear();
        self.recent.iter_mut().for_each(|recent| recent.page = None);
    }
}
