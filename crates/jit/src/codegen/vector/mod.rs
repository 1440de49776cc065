//! The code for a group of [`LANES`] consecutive threads, in 128-bit vectors.
//!
//! A value that is [certainly linear](Shape::Linear) is kept as lane 0's value alone, and computed by scalar code. Any
//! other is two vectors, or four if it has 64 bits. A predicate's lanes are then 32 ones or 32 zeros. The lanes that are
//! running are a mask in an ordinary register. The other lanes hold garbage, which no operation but an access minds.

mod arithmetic;
mod cells;
mod control;
mod lanes;
mod memory;
mod transfer;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_entity::SecondaryMap;
use cuvee_ssa::analysis::{Lockstep, Shape};
use cuvee_ssa::{self as ssa, Arithmetic, Binary, InstData, Op, Unary};

pub use control::body;

use self::lanes::Lanes;
use super::Emitter;
use super::callouts::task_for;
use super::scalar::Values;
use super::values::integer_type;
use crate::runtime::{FIRST_RESULT_ROW, LANES, Row, Task};

/// The state of building the code for a group.
struct Group<'g, 'a> {
    e: &'g mut Emitter<'a>,
    function: &'a ssa::Function,
    lockstep: &'a Lockstep,
    values: SecondaryMap<ssa::Value, Lanes>,
    /// The lanes that run the current block, as 32 bits. It is never 0.
    mask: Value,
}

impl Group<'_, '_> {
    fn instruction(&mut self, inst: &InstData) {
        self.e.line = inst.line;
        let shape = inst.results.first().map_or(Shape::Varying, |&result| self.lockstep.shape(result));
        let is_uniform = |values: &[ssa::Value]| values.iter().all(|&value| self.lockstep.shape(value).is_uniform());
        let results: Vec<Values> = match inst.op {
            _ if shape.is_certain() => return self.once(inst),
            Op::Fence(..) | Op::CommitCopies | Op::AwaitCopies(_) => return self.once(inst),
            Op::Store(access, _) if access.space != cuvee_ptx::Space::Local && is_uniform(&inst.arguments) => {
                return self.once(inst);
            }
            Op::Load(access, ty) if memory::suits_vectors(access) => self.load(access, ty, inst),
            Op::Store(access, ty) if memory::suits_vectors(access) => return self.store(access, ty, inst),
            Op::Evaluate(arithmetic) => vec![self.evaluate(arithmetic, inst)],
            op if op.is_pure() => return self.pure(inst, shape),
            op if let Some(task) = task_for(op) => {
                let results = self.callout(task, inst, 0, self.mask);
                let faulted = self.e.has_faulted();
                self.e.return_if(faulted);
                results
            }
            _ => self.each_lane(inst),
        };
        inst.results.iter().zip(results).for_each(|(&result, parts)| self.values[result] = Lanes::varying(parts));
    }

    /// Scalar code, once for the whole group. If it faults, the first lane that is running is to blame.
    fn once(&mut self, inst: &InstData) {
        let (arguments, group): (Values, _) =
            (inst.arguments.iter().map(|&it| self.first(it)).collect(), self.e.thread);
        if !inst.op.is_pure() {
            self.e.thread = self.lowest_thread(self.mask).0;
        }
        let results = self.e.scalar(inst, &arguments);
        self.e.thread = group;
        inst.results.iter().zip(results).for_each(|(&result, first)| self.values[result] = Lanes::certain(first));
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
            lanes.first = Some(self.e.scalar(inst, &firsts)[0]);
            lanes.is_linear = conditions.into_iter().reduce(|a, b| self.e.ins().band(a, b));
        }
        self.values[inst.results[0]] = lanes;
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
    fn each_lane(&mut self, inst: &InstData) -> Vec<Values> {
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
        self.result_rows(inst)
    }

    fn result_rows(&mut self, inst: &InstData) -> Vec<Values> {
        let read = |(row, &result): (usize, &ssa::Value)| {
            let (ty, count) = (self.part_type(result), lanes::part_count(self.function.width(result)));
            (0..count).map(|part| self.e.row(row, ty, part)).collect()
        };
        (FIRST_RESULT_ROW..).zip(&inst.results).map(read).collect()
    }

    fn evaluate(&mut self, arithmetic: Arithmetic, inst: &InstData) -> Values {
        if self.function.as_constant(inst.arguments[0]) == Some(1) {
            return self.callout(Task::Evaluate(arithmetic), inst, 2, self.mask).remove(0);
        }
        let (lanes, usual) = (self.running_where(inst.arguments[0]), self.parts(inst.arguments[1]));
        let [aside, plain, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let result = self.add_part_parameters(next, inst.results[0]);
        self.e.ins().brif(lanes, aside, &[], plain, &[]);
        self.e.continue_in(plain);
        self.jump_with_parts(next, &usual);
        self.e.continue_aside(aside);
        self.e.set_row(FIRST_RESULT_ROW, &usual);
        let rare = self.callout(Task::Evaluate(arithmetic), inst, 2, lanes).remove(0);
        self.jump_with_parts(next, &rare);
        self.e.continue_in(next);
        result
    }
}
