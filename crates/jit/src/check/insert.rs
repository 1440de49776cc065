//! The pass that puts probes into a kernel.

use std::time::Duration;

use cranelift_entity::EntitySet;
use cuvee_ptx::ir::{self, Access, AtomicOp, MemoryBarrierOp, Ordering, WarpOp};
use cuvee_ptx::{Space, Type, demangle};
use cuvee_ssa::analysis::{reachable_blocks, sources_of};
use cuvee_ssa::{Block, Builder, End, Function, Inst, InstData, Op, Program, Value, Values, Width, passes};
use rustc_hash::FxHashMap;

use super::companions::{Companions, is_shadowed};
use super::{Action, Mode, Probe, Probes, Stamp, Transfer, Usage};
use crate::CompileError;
use crate::arena::FIRST_RESULT_ROW;

/// The widest access that the manual allows outside global memory.
const MOST_SHADOWED_BYTES: u32 = 16;

impl Probes {
    pub fn insert(module: &ir::Module, program: &mut Program, hang_limit: Duration) -> Result<Self, CompileError> {
        let variables = program.shared.offsets.iter().map(|(&id, &start)| {
            let ir::Variable { name, size, dynamic, .. } = &module.variables[id];
            // A kernel's own variable has the kernel's whole signature in its name.
            let name = demangle(name).rsplit("::").next().unwrap_or_default().to_owned();
            (start..if *dynamic { u64::MAX } else { start + size }, name)
        });
        let mut variables: Vec<_> = variables.collect();
        variables.sort_by(|a, b| a.1.cmp(&b.1));
        let insts = || program.functions.values().flat_map(|function| function.insts.values());
        let is_aligned = |inst: &&InstData| matches!(inst.op, Op::Barrier { aligned: true, .. });
        let aligned_barriers = insts().filter(is_aligned).map(|inst| inst.line).collect();

        let acquiring: Vec<_> = program.functions.values().map(acquiring_values).collect();
        let has_acquirer = insts().any(|inst| matches!(inst.op, Op::MemoryBarrier(..)))
            || acquiring.iter().any(|values| !values.is_empty());
        let mut list = Vec::new();
        for (function, acquiring) in program.functions.values_mut().zip(acquiring) {
            let blocks = reachable_blocks(function);
            let companions = Companions::new(function, &blocks);
            let mut inserter = Inserter { list: &mut list, companions, acquiring, has_acquirer };
            blocks.into_iter().for_each(|block| inserter.block(function, block));
            if function.folds {
                passes::simplify(function)
            } else {
                passes::remove_dead_code(function)
            }
            passes::close_loops(function);
        }
        if list.len() > Stamp::MOST_PROBES {
            let message = format!("the checker would need more than {} probes for it", Stamp::MOST_PROBES);
            return Err(CompileError::Unsupported(message));
        }
        let smallest = |space: Space| {
            let bytes = |probe: &Probe| match probe.action {
                Action::Access(it) if it.space == space || it.space == Space::Generic => Some(it.bytes.min(4)),
                _ => None,
            };
            list.iter().filter_map(bytes).min()
        };
        let [shared, local] = [Space::Shared, Space::Local].map(smallest);
        let (shared_granule, local_granule, may_share) = (shared.unwrap_or(4), local.unwrap_or(4), shared.is_some());
        Ok(Self { list, hang_limit, shared_granule, local_granule, may_share, aligned_barriers, variables })
    }
}

/// The first results of the strong reads by which a thread may learn that another has done something: those that say
/// so, and those that decide a branch, as a flag or a lock does. The steps of a counter or a histogram order nothing.
fn acquiring_values(function: &Function) -> EntitySet<Value> {
    let blocks = reachable_blocks(function);
    let tests = blocks.iter().flat_map(|&block| function.blocks[block].end.operands());
    let (deciding, mut acquiring) = (sources_of(function, tests.copied().collect()), EntitySet::new());
    for inst in blocks.iter().flat_map(|&block| function.insts_of(block)) {
        if let Op::Load(access, _) | Op::Atomic(_, access, _) = inst.op
            && (access.is_strong() || matches!(inst.op, Op::Atomic(..)))
            && (matches!(access.ordering, Ordering::Acquire | Ordering::AcquireRelease)
                || inst.results.iter().any(|&result| deciding.contains(result)))
        {
            acquiring.insert(inst.results[0]);
        }
    }
    acquiring
}

/// The plain loads of a block that one call can probe, by the first of them. The others have an empty list.
///
/// They have one address, and nothing between them can change what the checker knows.
fn batches(function: &Function, insts: &[Inst]) -> FxHashMap<Inst, Vec<InstData>> {
    let (mut batches, mut open) = (FxHashMap::<Inst, Vec<InstData>>::default(), FxHashMap::default());
    for (id, inst) in insts.iter().map(|&id| (id, &function.insts[id])) {
        match inst.op {
            Op::Load(access, ty)
                if !access.is_strong()
                    && matches!(access.space, Space::Shared | Space::Global)
                    && ty.bytes() * inst.results.len() as u32 <= MOST_SHADOWED_BYTES =>
            {
                let (first, results) = open.entry((inst.arguments[0], access.space)).or_insert((id, 0));
                if *results + inst.results.len() > FIRST_RESULT_ROW {
                    (*first, *results) = (id, 0);
                }
                *results += inst.results.len();
                batches.entry(id).or_default();
                batches.entry(*first).or_default().push(inst.clone());
            }
            op if !op.is_pure() => open.clear(),
            _ => {}
        }
    }
    batches
}

struct Inserter<'i> {
    list: &'i mut Vec<Probe>,
    companions: Companions,
    acquiring: EntitySet<Value>,
    /// Otherwise no write needs to release.
    has_acquirer: bool,
}

impl Inserter<'_> {
    fn block(&mut self, function: &mut Function, block: Block) {
        let data = &mut function.blocks[block];
        let (insts, mut end) = (std::mem::take(&mut data.insts), std::mem::take(&mut data.end));
        let mut batches = batches(function, &insts);
        let b = &Builder::new(function, block);
        for id in insts {
            let inst = b.function().insts[id].clone();
            b.line.set(inst.line);
            match batches.remove(&id) {
                Some(loads) => self.loads(b, &loads),
                None => self.before(b, &inst),
            }
            b.function_mut().blocks[block].insts.push(id);
            self.after(b, &inst);
            self.companions.follow(b, &inst);
        }
        if let End::Branch(value, _) | End::Switch(value, _) = end {
            // A branch has no line, but its condition has.
            b.line.set(b.function().producer(value).map_or(b.line.get(), |inst| inst.line));
            self.uses(b, Usage::Branch, &[value]);
        }
        end.edges_mut().iter_mut().for_each(|edge| self.companions.extend_edge(b, edge));
        b.end(end);
    }

    fn probe(&mut self, b: &Builder<'_>, action: Action, arguments: &[Value], taints: usize) -> Values {
        self.list.push(Probe { line: b.line.get(), action, followers: 0 });
        b.emit(Op::Probe(self.list.len() as u32 - 1), arguments, &vec![Width::B32; taints])
    }

    fn uses(&mut self, b: &Builder<'_>, usage: Usage, values: &[Value]) {
        if self.companions.may_be_tainted(values) {
            self.probe(b, Action::Use(usage), &[self.companions.taint(b, values)], 0);
        }
    }

    fn loads(&mut self, b: &Builder<'_>, loads: &[InstData]) {
        let (number, mut results) = (self.list.len(), Vec::new());
        for (inst, followers) in loads.iter().zip((0..loads.len() as u32).rev()) {
            let Op::Load(Access { space, offset, .. }, ty) = inst.op else { unreachable!("a batch is of loads") };
            let (element_bytes, bytes) = (ty.bytes(), ty.bytes() * inst.results.len() as u32);
            let transfer = Transfer { space, offset, bytes, element_bytes, mode: Mode::Read, is_strong: false };
            self.list.push(Probe { line: inst.line, action: Action::Access(transfer), followers });
            results.extend(inst.results.iter().filter(|_| space == Space::Shared));
        }
        if let Some(address) = loads.first().map(|inst| inst.arguments[0]) {
            let arguments = [address, self.companions.taint(b, &[address]), self.companions.origin(b, address)];
            let taints = b.emit(Op::Probe(number as u32), &arguments, &vec![Width::B32; results.len()]);
            self.companions.set_taints(&results, &taints);
        }
    }

    fn before(&mut self, b: &Builder<'_>, inst: &InstData) {
        let arguments = &inst.arguments[..];
        match inst.op {
            Op::Load(access, _) if matches!(access.space, Space::Const | Space::Param) => {
                self.uses(b, Usage::Address, arguments);
            }
            Op::Load(access, ty) => self.access(b, inst, (access, ty), Mode::Read),
            Op::Store(access, ty) => self.access(b, inst, (access, ty), Mode::Write),
            Op::Atomic(op, access, ty) => {
                self.access(
                    b,
                    inst,
                    (access, ty),
                    Mode::Update { keeps_old: !matches!(op, AtomicOp::Exchange | AtomicOp::And) },
                );
            }
            Op::CopyAsync { to, from, bytes } => {
                let [source, _] = b.halves(b.add(arguments[1], from.offset as u64));
                for (access, mode, address, extra) in
                    [(from, Mode::CopyFrom, arguments[1], arguments[2]), (to, Mode::CopyTo, arguments[0], source)]
                {
                    let Access { space, offset, .. } = access;
                    let transfer = Transfer { space, offset, bytes, element_bytes: bytes, mode, is_strong: false };
                    let (taint, origin) = (self.companions.taint(b, &[address]), self.companions.origin(b, address));
                    self.probe(b, Action::Access(transfer), &[address, taint, origin, extra], 0);
                }
            }
            Op::CommitCopies => _ = self.probe(b, Action::CommitCopies, &[], 0),
            Op::AwaitCopies(groups) => _ = self.probe(b, Action::AwaitCopies(groups), &[], 0),
            // The copies then count as made before the arrival. Whoever does not wait for the phase races with them.
            Op::MemoryBarrier(MemoryBarrierOp::TrackCopies | MemoryBarrierOp::Arrive, _) => {
                self.probe(b, Action::AwaitCopies(None), &[], 0);
            }
            Op::Warp(WarpOp::Shuffle(_)) => {
                self.probe(b, Action::Offer, &[self.companions.taint(b, &arguments[..1])], 0);
            }
            Op::Image(..) | Op::Builtin(_) | Op::Allocate(_) => self.uses(b, Usage::Operand, arguments),
            _ => {}
        }
    }

    fn access(&mut self, b: &Builder<'_>, inst: &InstData, (access, ty): (Access, Type), mode: Mode) {
        let (address, operands) = (inst.arguments[0], &inst.arguments[1..]);
        let element_bytes = ty.bytes().min(8);
        let bytes = element_bytes * if mode == Mode::Write { operands.len() } else { inst.results.len() } as u32;
        let space =
            if is_shadowed(access.space) && bytes <= MOST_SHADOWED_BYTES { access.space } else { Space::Global };
        if b.width(address) != Width::of_address(space) {
            return;
        }
        let mut used = self.companions.taint(b, &[address]);
        if space == Space::Global {
            let is_store = mode == Mode::Write;
            let data =
                if is_store { self.companions.taint_of_parts(b, operands) } else { self.companions.taint(b, operands) };
            used = b.umax(used, data);
        }
        let mut arguments = vec![address, used, self.companions.origin(b, address)];
        if space != Space::Global && mode == Mode::Write {
            let words = |&value: &Value| match b.width(value) {
                Width::B64 => b.halves(value).map(|half| (half, value)).into(),
                _ => vec![(value, value)],
            };
            let words: Vec<_> = operands.iter().flat_map(words).collect();
            arguments.extend(words.iter().map(|&(word, _)| word));
            arguments.extend(words.iter().map(|&(_, whole)| self.companions.taint(b, &[whole])));
        } else if space != Space::Global && mode != Mode::Read {
            arguments.push(self.companions.taint(b, operands));
        }
        let is_strong = access.is_strong() || matches!(mode, Mode::Update { .. });
        let transfer = Transfer { space, offset: access.offset, bytes, element_bytes, mode, is_strong };
        let count = if space == Space::Global { 0 } else { inst.results.len() };
        let taints = self.probe(b, Action::Access(transfer), &arguments, count);
        self.companions.set_taints(&inst.results, &taints);
    }

    fn after(&mut self, b: &Builder<'_>, inst: &InstData) {
        use MemoryBarrierOp::{Arrive, ArriveDrop, TestParity, TestState, TrackCopies};
        let is_acquiring = inst.results.first().is_some_and(|&result| self.acquiring.contains(result));
        let (access, releases, acquires) = match inst.op {
            Op::Warp(WarpOp::Shuffle(_)) => {
                let taints = self.probe(b, Action::Receive, &[], 1);
                return self.companions.set_taints(&inst.results, &taints);
            }
            _ if !self.has_acquirer => return,
            Op::Load(access, _) if is_acquiring => (access, false, b.word(1)),
            Op::Store(access, _) if access.is_strong() => (access, true, b.word(0)),
            Op::Atomic(_, access, _) => (access, true, b.word(is_acquiring.into())),
            Op::MemoryBarrier(Arrive | ArriveDrop | TrackCopies, access) => (access, true, b.word(0)),
            Op::MemoryBarrier(TestState | TestParity, access) => (access, false, b.halves(inst.results[0])[0]),
            _ => return,
        };
        let action = Action::Signal { space: access.space, offset: access.offset, releases };
        self.probe(b, action, &[inst.arguments[0], acquires], 0);
    }
}
