//! Runs the checker's probes on a block's shadow, and puts what they find into words.

use cuvee_check::{Access, Finding, Kind, Use};
use cuvee_ptx::Space;
use cuvee_ssa::Width;

use super::Run;
use super::caller::Caller;
use crate::arena::{FIRST_RESULT_ROW, Row};
use crate::check::{
    Action, Channel, GroupAccess, Hazard, LaneWords, Mode, Probe, Probes, Reach, Shadow, Taint, Touched, Transfer,
    Usage,
};
use crate::lanes::{LANES, WARP_SIZE, bits};

/// The rows of an access's probe, as [`Action::Access`] lists them.
const ADDRESS: usize = 0;
const USED: usize = 1;
const ORIGIN: usize = 2;
const DATA: usize = 3;

/// The checker, for one block.
pub(super) struct Checker<'c> {
    pub run: &'c Run<'c>,
    pub probes: &'c Probes,
    pub shadow: &'c mut Shadow,
    block: [u32; 3],
}

impl Caller<'_, '_> {
    /// Runs `work` with the checker, if that is on.
    #[inline]
    pub(super) fn with_checker(&mut self, work: impl FnOnce(&mut Checker<'_>, &mut Self)) {
        let run = self.host.run;
        if let (Some(probes), Some(shadow)) = (&run.program.probes, self.host.shadow.take()) {
            work(&mut Checker { run, probes, shadow, block: self.arena.block_id }, self);
            self.host.shadow = Some(shadow);
        }
    }

    #[inline(never)]
    pub(super) fn probe(&mut self, number: u32, lanes: u32) {
        self.with_checker(|checker, caller| {
            let (&Probe { line, ref action, followers }, first) =
                (&checker.probes.list[number as usize], caller.thread);
            let (shadow, rows) = (&mut *checker.shadow, &mut caller.arena.rows);
            let threads = bits(lanes).map(|lane| (lane % LANES, first + lane));
            match *action {
                Action::Access(ref transfer) => checker.access(caller, (number, followers), transfer, (first, lanes)),
                Action::Signal { .. } if !checker.probes.may_share => {}
                Action::Signal { space, offset, releases } => {
                    for (lane, thread) in threads {
                        let rows = &caller.arena.rows;
                        let (address, acquires) = (address_in(space, offset, &rows[0], lane), rows[1].0[lane] != 0);
                        let start = caller.window(space).map_or(0, |(start, _)| start);
                        let channel = Channel::flag(start.wrapping_add(address));
                        let (warp, own) = (thread / WARP_SIZE, 1 << (thread % WARP_SIZE));
                        shadow.clocks.acquire(channel, warp, if acquires { own } else { 0 });
                        if releases {
                            shadow.clocks.release(channel, warp, own);
                        }
                    }
                }
                Action::CommitCopies => threads.for_each(|(_, thread)| shadow.shared.commit_copies(thread)),
                Action::AwaitCopies(groups) => {
                    threads.for_each(|(_, thread)| shadow.shared.await_copies(thread, groups, &shadow.clocks));
                }
                Action::Use(usage) => checker.uses_each(&rows[0], usage, line, (first, lanes)),
                Action::Offer => {
                    threads.for_each(|(lane, thread)| shadow.offered[thread] = (number, Taint(rows[0].0[lane])))
                }
                Action::Receive => {
                    threads.for_each(|(lane, thread)| rows[FIRST_RESULT_ROW].0[lane] = shadow.received[thread].0)
                }
            }
        });
    }
}

#[inline]
fn address_in(space: Space, offset: i64, row: &Row, lane: usize) -> u64 {
    let width = Width::of_address(space);
    row.get(width, lane).wrapping_add_signed(offset) & width.ones()
}

/// The probe of an access.
#[derive(Clone, Copy)]
struct AccessProbe {
    number: u32,
    line: u32,
    transfer: Transfer,
    /// Where the taints of what it reads go.
    result_row: usize,
}

type Rows = [Row; 2 * FIRST_RESULT_ROW];

impl Checker<'_> {
    /// The usual accesses of a group are noted together, and only the others go through the general code one by one.
    #[inline(always)]
    fn access(
        &mut self,
        caller: &mut Caller<'_, '_>,
        (number, followers): (u32, u32),
        transfer: &Transfer,
        (first, lanes): (usize, u32),
    ) {
        let Transfer { space, offset, bytes, mode, is_strong, .. } = *transfer;
        let probes = &self.probes.list[number as usize..][..=followers as usize];
        let usage = if space == Space::Global && mode.writes() { Usage::Global } else { Usage::Address };
        let (operands, results) = caller.arena.rows.split_at_mut(FIRST_RESULT_ROW);
        self.uses_each(&operands[USED], usage, probes[0].line, (first, lanes));
        let Shadow { clocks, shared, touched, .. } = &mut *self.shadow;
        let words =
            |row: usize| -> &LaneWords { operands[row].0.first_chunk().expect("a row has a word for each lane") };
        let group = GroupAccess {
            addresses: words(ADDRESS),
            offset: offset as u32,
            bytes,
            lanes,
            stamp: clocks.stamp(number, is_strong, first),
        };
        if space == Space::Shared && mode != Mode::Write {
            let most = if followers == 0 && bytes <= 4 { &mut results[..1] } else { results };
            most.iter_mut().for_each(|row| row.0[..LANES].fill(Taint::NONE.0));
        }
        let rest = match (space, mode) {
            (Space::Global, Mode::Read | Mode::Write | Mode::Update { .. }) => {
                touched.add_group((number, probes), [&operands[ADDRESS], &operands[ORIGIN]], lanes, self.run.findings)
            }
            (Space::Shared, Mode::Read) if !is_strong => shared.read_group(&group, probes, clocks),
            (Space::Shared, Mode::Write) if !is_strong => {
                shared.write_group(&group, words(DATA), words(DATA + 1), clocks)
            }
            (Space::Shared, Mode::Update { .. }) => shared.update_group(&group, words(DATA), clocks),
            _ => lanes,
        };
        if rest != 0 {
            self.access_each(caller, (number, probes), (first, rest));
        }
    }

    #[inline(never)]
    fn access_each(
        &mut self,
        caller: &mut Caller<'_, '_>,
        (number, probes): (u32, &[Probe]),
        (first, lanes): (usize, u32),
    ) {
        let mut result_row = FIRST_RESULT_ROW;
        for (number, &Probe { line, action, .. }) in (number..).zip(probes) {
            let Action::Access(transfer @ Transfer { space, offset, .. }) = action else { return };
            let site = AccessProbe { number, line, transfer, result_row };
            for lane in bits(lanes) {
                caller.thread = first + lane;
                let rows = &mut caller.arena.rows;
                let address = address_in(space, offset, &rows[ADDRESS], lane);
                match space {
                    Space::Global => self.global(site, address, rows, (first, lane)),
                    Space::Shared => self.shared(site, address, rows, (first, lane)),
                    _ => self.anywhere(caller, site, address, (first, lane)),
                }
            }
            result_row += (transfer.bytes >> transfer.element_bytes.trailing_zeros()) as usize;
        }
    }

    /// A local or a generic access.
    fn anywhere(
        &mut self,
        caller: &mut Caller<'_, '_>,
        site: AccessProbe,
        address: u64,
        (first, lane): (usize, usize),
    ) {
        let Transfer { space, bytes, mode, .. } = site.transfer;
        let offset_in = |window: Space| {
            let (start, size) = caller.window(window)?;
            let offset = if space == Space::Generic { address.wrapping_sub(start) } else { address };
            (offset < size && (space == Space::Generic || space == window)).then_some(offset)
        };
        let [local, shared, parameter] = [Space::Local, Space::Shared, Space::Param].map(offset_in);
        let rows = &mut caller.arena.rows;
        rows[FIRST_RESULT_ROW..][..4].iter_mut().for_each(|row| row.0[lane] = Taint::NONE.0);
        if let Some(offset) = local {
            self.local(site, offset as usize, rows, (first, lane));
        } else if let Some(offset) = shared {
            self.shared(site, offset, rows, (first, lane));
        } else if space == Space::Generic && parameter.is_none() {
            let words = bytes.div_ceil(4) as usize;
            let taints = if mode == Mode::Write { DATA + words..DATA + 2 * words } else { DATA..DATA + 1 };
            if let Some(least) = rows[taints].iter().map(|row| Taint(row.0[lane])).min().filter(|_| mode.writes()) {
                self.uses(least, Usage::Global, site.line, first + lane);
            }
            // An address just outside a window has a fault coming, which says so.
            let starts = [Space::Local, Space::Shared].map(|window| caller.window(window).unwrap_or_default());
            let arena = caller.arena.shared.0.len() as u64;
            let is_near = |(start, size): (u64, u64)| address.wrapping_sub(start) < size;
            if !is_near((starts[0].0, 2 * starts[0].1)) && !is_near((starts[1].0, arena)) {
                self.global(site, address, &caller.arena.rows, (first, lane));
            }
        }
    }

    fn shared(&mut self, site: AccessProbe, address: u64, rows: &mut Rows, (first, lane): (usize, usize)) {
        let (Transfer { bytes, element_bytes, mode, is_strong, .. }, address) = (site.transfer, address as u32);
        let Shadow { clocks, shared, .. } = &mut *self.shadow;
        let stamp = clocks.stamp(site.number, is_strong, first + lane);
        let (mut done, mut row) = (0, 0);
        while done < bytes {
            let at = address.wrapping_add(done);
            match mode {
                Mode::Read | Mode::CopyFrom => {
                    rows[site.result_row + row].0[lane] = shared.read(at, element_bytes, stamp, clocks).0;
                }
                Mode::Write => {
                    let data = (rows[DATA + row].0[lane], Taint(rows[DATA + bytes.div_ceil(4) as usize + row].0[lane]));
                    shared.write((at, bytes.min(4)), data, stamp, clocks);
                }
                Mode::Update { keeps_old } => {
                    let change = (keeps_old, Taint(rows[DATA].0[lane]));
                    rows[site.result_row + row].0[lane] = shared.update((at, element_bytes), change, stamp, clocks).0;
                }
                Mode::CopyTo => shared.start_copy((at, bytes), rows[DATA].0[lane], stamp, clocks),
            }
            (done, row) = (done + if mode == Mode::Write { 4 } else { element_bytes }, row + 1);
        }
        if shared.hazard.is_some()
            && let Some(hazard) = shared.hazard.take()
        {
            self.report_hazard(site, hazard, first + lane);
        }
    }

    fn local(&mut self, site: AccessProbe, address: usize, rows: &mut Rows, (first, lane): (usize, usize)) {
        let (Transfer { bytes, element_bytes, mode, .. }, shift) = (site.transfer, self.probes.local_granule.ilog2());
        let granules = &mut self.shadow.local[first + lane];
        let span = address >> shift..(address + bytes as usize) >> shift;
        granules.resize(granules.len().max(span.end), None);
        let granules = &mut granules[span];
        if mode == Mode::Write {
            let taints = &rows[DATA + bytes.div_ceil(4) as usize..];
            granules.chunks_mut(4 >> shift).zip(taints).for_each(|(word, row)| word.fill(Some(Taint(row.0[lane]))));
            return;
        }
        for (element, row) in granules.chunks(element_bytes as usize >> shift).zip(&mut rows[FIRST_RESULT_ROW..]) {
            row.0[lane] = element.iter().flatten().min().unwrap_or(&Taint::from_probe(site.number)).0;
        }
    }

    fn global(&mut self, site: AccessProbe, address: u64, rows: &Rows, (first, lane): (usize, usize)) {
        let Transfer { bytes, mode, is_strong, .. } = site.transfer;
        let bytes = if mode == Mode::CopyFrom { bytes.min(rows[DATA].0[lane]) } else { bytes };
        let access = Access { address, bytes: bytes.into(), origin: rows[ORIGIN].get(Width::B64, lane) };
        let (how, findings) = (Use::new(mode.writes(), is_strong), self.run.findings);
        let add = |touched: &mut Touched| touched.add((site.number, site.line), how, access, findings);
        if !add(&mut self.shadow.touched) && self.find_reach(site, access, first + lane) {
            add(&mut self.shadow.touched);
        }
    }

    /// Whether the access lies in the buffer or the allocation that its origin is in, or with no origin in any.
    #[inline(never)]
    fn find_reach(&mut self, site: AccessProbe, access: Access, thread: usize) -> bool {
        let (memory, is_reported) =
            (self.run.launch.memory, |kind| self.shadow.reported.contains(&(kind, site.line, 0)));
        if access.bytes == 0 || is_reported(Kind::Bounds) || is_reported(Kind::Freed) {
            return false;
        }
        let reach = memory.hold(access.address).and_then(|held| {
            let extent = match (&held.owner, memory.watcher()) {
                (None, Some(watcher)) => watcher.extent(access)?,
                _ if memory.find(access.origin).is_some_and(|(start, _)| start != held.start) => return None,
                _ => held.start..held.start + held.size,
            };
            Some(Reach { extent, origin: access.origin, is_recorded: !held.is_from_malloc() })
        });
        if let Some(reach) = reach.filter(|reach| access.is_within(&reach.extent)) {
            self.shadow.touched.set_reach(site.number, reach);
            return true;
        }
        let ((kind, context), Access { address, bytes, .. }) = (memory.explain(access), access);
        let noun = site.transfer.mode.noun();
        self.report(kind, (site.line, None), thread, |_| {
            format!("{noun} of {bytes} bytes at address {address:#x}: {context}")
        });
        false
    }

    #[inline(always)]
    fn uses_each(&mut self, taints: &Row, usage: Usage, line: u32, (first, lanes): (usize, u32)) {
        if taints.0[..LANES].iter().fold(0, |any, taint| any | taint) != 0 {
            bits(lanes).for_each(|lane| self.uses(Taint(taints.0[lane]), usage, line, first + lane));
        }
    }

    #[inline]
    fn uses(&mut self, taint: Taint, usage: Usage, line: u32, thread: usize) {
        if let Some(probe) = taint.probe() {
            self.report_use(self.probes.list[probe as usize], usage, line, thread);
        }
    }

    #[cold]
    fn report_use(&mut self, source: Probe, usage: Usage, line: u32, thread: usize) {
        let (kind, what) = match source.action {
            Action::Access(Transfer { space, mode, .. }) => {
                let space = match space {
                    Space::Shared => "shared",
                    Space::Local => "local",
                    _ => "shared or local",
                };
                (Kind::Uninitialised, format!("{} of {space} memory that nothing has written", mode.noun()))
            }
            _ => (Kind::Barrier, "a shuffle reads a lane that has exited, or that is not in its mask".to_owned()),
        };
        self.report(kind, (source.line, Some(line)), thread, |place| {
            format!("{what}; its value {} at {place}", usage.phrase())
        });
    }

    #[cold]
    fn report_hazard(&mut self, site: AccessProbe, Hazard { earlier, address, is_in_flight }: Hazard, thread: usize) {
        let (probes, [x, y, z]) = (self.probes, self.run.thread_id(earlier.thread()));
        let Probe { line, action: Action::Access(Transfer { mode, .. }), .. } = probes.list[earlier.probe() as usize]
        else {
            return;
        };
        let (kind, relation) = match mode {
            _ if is_in_flight => (Kind::Async, "comes before the wait for"),
            // The wait has come first in this run, but need not.
            Mode::CopyTo => (Kind::Async, "may come before the wait for"),
            _ => (Kind::Race, "races with"),
        };
        self.report(kind, (site.line, Some(line)), thread, |place| {
            let (ours, byte) = (site.transfer.mode.noun(), probes.name_shared(address.into()));
            format!("{ours} of {byte} {relation} the {} by thread ({x}, {y}, {z}) at {place}", mode.noun())
        });
    }

    /// Adds a finding, unless this worker has had the like. `message` takes the place of the second line.
    pub fn report(
        &mut self,
        kind: Kind,
        lines: (u32, Option<u32>),
        thread: usize,
        message: impl FnOnce(String) -> String,
    ) {
        if !self.shadow.reported.insert((kind, lines.0, lines.1.unwrap_or(0))) {
            return;
        }
        let kernel = self.run.kernel;
        let other_place = lines.1.map(|line| kernel.place(line));
        self.run.findings.add(Finding {
            kind,
            kernel: kernel.readable_name(),
            place: kernel.place(lines.0),
            message: message(other_place.as_ref().map(ToString::to_string).unwrap_or_default()),
            other_place,
            other_command: None,
            block: Some(self.block),
            thread: Some(self.run.thread_id(thread)),
            labels: Vec::new(),
        });
    }
}
