//! The code for a group of [`LANES`] consecutive threads, in 128-bit vectors.
//!
//! A value that is [certainly linear](Shape::Linear) is kept as lane 0's value alone, and computed by scalar code. Any
//! other is two vectors, or four if it has 64 bits. A predicate's lanes are then 32 ones or 32 zeros. The lanes that are
//! running are a mask in an ordinary register. The other lanes hold garbage, which no operation but an access minds.

mod arithmetic;
mod cells;
mod control;
mod indexed;
mod lanes;
mod memory;
mod slots;
mod transfer;
mod warp;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_entity::SecondaryMap;
use cuvee_ptx::Space;
use cuvee_ssa::analysis::{Lockstep, Shape};
use cuvee_ssa::{self as ssa, Arithmetic, Binary, Inst, InstData, Op, Unary};
use rustc_hash::FxHashMap;

pub use control::body;
pub use warp::warp_run;

use self::indexed::Leader;
use self::lanes::Lanes;
use self::transfer::Places;
use super::Emitter;
use super::batches::Batch;
use super::branches::block_arguments;
use super::callouts::task_for;
use super::values::{Values, integer_type};
use crate::arena::{FIRST_RESULT_ROW, Row};
use crate::lanes::LANES;
use crate::runtime::Task;

/// The state of building the code for a group.
struct Group<'g, 'a> {
    e: &'g mut Emitter<'a>,
    function: &'a ssa::Function,
    lockstep: &'a Lockstep,
    values: SecondaryMap<ssa::Value, Lanes>,
    /// The lanes that run the current block, as 32 bits. It is never 0.
    mask: Value,
    block: ssa::Block,
    /// The places of the accesses in windows that have been checked, and where. The key is the address, the space, the
    /// size and the offset.
    checked: FxHashMap<(ssa::Value, Space, u32, i64), (ssa::Block, Places)>,
    /// For each index that a block has used.
    leaders: FxHashMap<(ssa::Block, ssa::Value), Leader>,
}

impl<'g, 'a> Group<'g, 'a> {
    fn new(e: &'g mut Emitter<'a>, lockstep: &'a Lockstep, mask: Value) -> Self {
        let (values, checked, leaders) = Default::default();
        Self { function: e.function, e, lockstep, values, mask, block: ssa::Function::ENTRY, checked, leaders }
    }

    /// Any instruction but a load or a store.
    fn instruction(&mut self, id: Inst) {
        let inst = &self.function.insts[id];
        let shape = inst.results.first().map_or(Shape::Varying, |&result| self.lockstep.shape(result));
        let results = match inst.op {
            _ if shape.is_certain() => return self.once(inst),
            Op::Fence(..) | Op::CommitCopies | Op::AwaitCopies(_) => return self.once(inst),
            Op::Evaluate(arithmetic) => vec![self.evaluate(arithmetic, inst)],
            op if op.is_pure() => return self.pure(inst, shape),
            Op::Atomic(op, access, ty)
                if access.space == Space::Shared
                    && ty.bits() >= 32
                    && ty.bits() <= 64
                    && !ty.is_packed()
                    && let Some(batch) = Batch::of(id, inst).filter(|_| inst.results.len() == 1) =>
            {
                vec![self.shared_atomic(op, ty, inst, &batch)]
            }
            op if let Some(task) = task_for(op) => {
                let results = self.callout(task, inst, 0, self.mask);
                let faulted = self.e.has_faulted();
                self.e.return_if(faulted);
                results
            }
            _ => self.each_lane(inst, None),
        };
        self.define(&inst.results, results);
    }

    /// Scalar code, once for the whole group.
    fn once(&mut self, inst: &InstData) {
        let arguments: Values = inst.arguments.iter().map(|&argument| self.first(argument)).collect();
        for (&result, first) in inst.results.iter().zip(self.e.scalar(inst, &arguments)) {
            // The analysis may have settled for less than it could have known.
            self.values[result] = match self.lockstep.shape(result).is_certain() {
                true => Lanes::certain(first),
                false => Lanes::varying(self.linear(first, 0, self.function.width(result))),
            };
        }
    }

    /// Builds scalar code for the first lane that is running, which is then to blame for a fault.
    fn as_lowest_thread(&mut self, build: impl FnOnce(&mut Self)) {
        let group = self.e.thread;
        self.e.thread = self.lowest_thread(self.mask).0;
        build(self);
        self.e.thread = group;
    }

    /// The thread and the lane, as 64 bits, of the lowest bit of a mask.
    fn lowest_thread(&mut self, mask: Value) -> (Value, Value) {
        let lane = self.e.ins().ctz(mask);
        let (lane, group) = (self.e.ins().uextend(I64, lane), self.e.thread);
        (self.e.ins().iadd(group, lane), lane)
    }

    /// A value that is only likely to be linear gets both forms. The code generator drops what nothing uses, and moves
    /// the vectors to the slow path if only that uses them.
    fn pure(&mut self, inst: &InstData, shape: Shape) {
        let parts = self.in_vectors(inst).unwrap_or_else(|| self.lane_by_lane(inst));
        let mut lanes = Lanes::varying(parts);
        if shape != Shape::Varying {
            let firsts: Values = inst.arguments.iter().map(|&argument| self.first(argument)).collect();
            let mut conditions: Values = inst.arguments.iter().filter_map(|&it| self.values[it].is_linear).collect();
            conditions.extend(self.keeps_stride(inst, &firsts));
            let first = self.e.scalar(inst, &firsts)[0];
            if let Some((origin, parts)) = self.as_one_step(inst, first) {
                (lanes.origin, lanes.parts) = (Some(origin), parts);
            }
            lanes.first = Some(first);
            lanes.is_linear = conditions.into_iter().reduce(|a, b| self.e.ins().band(a, b));
        }
        self.values[inst.results[0]] = lanes;
    }

    /// An unrolled loop adds uniform steps to a pointer again and again, and each slow path would repeat them all. This
    /// gives the sum's vectors as one step from those of the first pointer, and names that.
    fn as_one_step(&mut self, inst: &InstData, first: Value) -> Option<(ssa::Value, Values)> {
        let (Op::Binary(Binary::Add), &[a, b]) = (inst.op, &inst.arguments[..]) else { return None };
        let (pointer, _) = [(a, b), (b, a)].into_iter().find(|&(_, step)| self.lockstep.shape(step).is_uniform())?;
        let origin = self.values[pointer].origin.unwrap_or(pointer);
        let (start, parts) = (self.first(origin), self.parts(origin));
        let step = self.e.binary(Binary::Sub, first, start, None);
        let step = self.splat(step);
        Some((origin, parts.into_iter().map(|part| self.e.binary(Binary::Add, part, step, None)).collect()))
    }

    /// For an extension or a clamp of a linear value: the conditions under which it changes no lane.
    fn keeps_stride(&mut self, inst: &InstData, firsts: &[Value]) -> Values {
        let (Op::Unary(Unary::Extend { signed }) | Op::Binary(Binary::Min { signed } | Binary::Max { signed })) =
            inst.op
        else {
            return Values::new();
        };
        let stride_of = |side: usize| self.lockstep.shape(inst.arguments[side]).stride().filter(|&stride| stride != 0);
        let Some((side, stride)) = (0..firsts.len()).find_map(|side| Some((side, stride_of(side)?))) else {
            return Values::new();
        };
        let (first, last) = (self.e.bits_of(firsts[side]), self.e.plus(firsts[side], stride * (LANES as i64 - 1)));
        let (low, high) = if stride > 0 { (first, last) } else { (last, first) };
        let mut ordered = vec![(low, high)];
        match inst.op {
            Op::Binary(Binary::Min { .. }) => ordered.push((high, self.e.bits_of(firsts[1 - side]))),
            Op::Binary(_) => ordered.push((self.e.bits_of(firsts[1 - side]), low)),
            _ => {}
        }
        let at_most = if signed { IntCC::SignedLessThanOrEqual } else { IntCC::UnsignedLessThanOrEqual };
        ordered.into_iter().map(|(a, b)| self.e.ins().icmp(at_most, a, b)).collect()
    }

    /// A pure operation that the host has no vector instruction for.
    fn lane_by_lane(&mut self, inst: &InstData) -> Values {
        let group = self.e.thread;
        let one = |lane: usize| {
            let arguments: Values = inst.arguments.iter().map(|&argument| self.lane(argument, lane)).collect();
            self.e.thread = self.e.plus(group, lane as i64);
            self.e.scalar(inst, &arguments)[0]
        };
        let results: Vec<_> = (0..LANES).map(one).collect();
        self.e.thread = group;
        self.assemble(&results, self.function.width(inst.results[0]))
    }

    /// A loop that runs an instruction's scalar code for each lane that is running, in order.
    fn each_lane(&mut self, inst: &InstData, batch: Option<&Batch>) -> Vec<Values> {
        let (function, flags, group) = (self.function, MemFlagsData::trusted(), self.e.thread);
        let size = (inst.arguments.len() + inst.results.len()) * size_of::<Row>();
        let slot =
            self.e.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, 4));
        let (start, row) = (self.e.ins().stack_addr(I64, slot, 0), |index: usize| (index * size_of::<Row>()) as i32);
        let is_uniform = |this: &Self, value| this.lockstep.shape(value).is_uniform();
        for (index, &argument) in inst.arguments.iter().enumerate() {
            if !is_uniform(self, argument) {
                let parts = self.parts(argument);
                self.store_parts(&parts, flags, start, row(index));
            }
        }
        let [each, next] = std::array::from_fn(|_| self.e.builder.create_block());
        self.e.jump(each, &[self.mask]);
        let remaining = self.e.builder.append_block_param(each, I32);
        self.e.continue_in(each);
        let (thread, lane) = self.lowest_thread(remaining);
        let element = |e: &mut Emitter<'_>, value: ssa::Value| {
            let offset = e.ins().imul_imm_u(lane, i64::from(function.width(value).bits() / 8));
            e.ins().iadd(start, offset)
        };
        let read = |(index, &argument): (usize, &ssa::Value)| {
            if is_uniform(self, argument) {
                return self.first(argument);
            }
            let address = element(self.e, argument);
            self.e.ins().load(integer_type(function.width(argument)), flags, address, row(index))
        };
        let arguments: Values = inst.arguments.iter().enumerate().map(read).collect();
        self.e.thread = thread;
        batch.into_iter().for_each(|batch| self.e.check_batch(batch, arguments[0]));
        let results = self.e.scalar(inst, &arguments);
        self.e.thread = group;
        for ((&result, value), index) in inst.results.iter().zip(results).zip(arguments.len()..) {
            let address = element(self.e, result);
            self.e.ins().store(flags, value, address, row(index));
        }
        let below = self.e.plus(remaining, -1);
        let remaining = self.e.ins().band(remaining, below);
        self.e.ins().brif(remaining, each, &[remaining.into()], next, &[]);
        self.e.continue_in(next);
        inst.results
            .iter()
            .zip(arguments.len()..)
            .map(|(&it, index)| self.load_parts(it, flags, start, row(index)))
            .collect()
    }

    /// Has the runtime do a task for some lanes, on the instruction's arguments from `first` on.
    fn callout(&mut self, task: Task, inst: &InstData, first: usize, lanes: Value) -> Vec<Values> {
        for (row, &argument) in inst.arguments[first..].iter().enumerate() {
            let parts = self.parts(argument);
            self.e.set_row(row, &parts);
        }
        let callout = self.e.callout_for(task, inst, first);
        self.e.call_runtime(callout, lanes);
        self.result_rows(&inst.results)
    }

    fn result_rows(&mut self, results: &[ssa::Value]) -> Vec<Values> {
        let read = |(row, &result): (usize, &ssa::Value)| {
            let (ty, count) = (self.part_type(result), lanes::part_count(self.function.width(result)));
            (0..count).map(|part| self.e.row(row, ty, part)).collect()
        };
        (FIRST_RESULT_ROW..).zip(results).map(read).collect()
    }

    fn evaluate(&mut self, arithmetic: Arithmetic, inst: &InstData) -> Values {
        if self.function.as_constant(inst.arguments[0]) == Some(1) {
            return self.callout(Task::Evaluate(arithmetic), inst, 2, self.mask).remove(0);
        }
        let (lanes, usual) = (self.running_where(inst.arguments[0]), self.parts(inst.arguments[1]));
        let [aside, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let result = self.add_part_parameters(next, inst.results[0]);
        let usual: Values = usual.into_iter().map(|part| self.e.cast(part, self.part_type(inst.results[0]))).collect();
        self.e.ins().brif(lanes, aside, &[], next, &block_arguments(&usual));
        self.e.continue_aside(aside);
        self.e.set_row(FIRST_RESULT_ROW, &usual);
        let rare = self.callout(Task::Evaluate(arithmetic), inst, 2, lanes).remove(0);
        self.jump_with_parts(next, &rare);
        self.e.continue_in(next);
        result
    }
}
