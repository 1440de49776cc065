//! The code for one thread.

mod arithmetic;
mod atomic;
mod memory;
mod stack;

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_entity::SecondaryMap;
use cuvee_ptx::ir::{Scope, Special};
use cuvee_ssa::analysis::Dominators;
use cuvee_ssa::{self as ssa, Arithmetic, Edge, End, Float, InstData, Op, Symbol, function_address};
use smallvec::smallvec;

pub use arithmetic::{float_condition, integer_condition};

use super::Emitter;
use super::batches::batches;
use super::callouts::task_for;
use super::values::{UNCHANGING, Values, integer_type, sized_type};
use crate::arena::{Arena, FIRST_RESULT_ROW, WORD_CELL_BYTES};
use crate::runtime::Task;

impl Emitter<'_> {
    /// Builds the region's blocks, with ordinary branches.
    pub fn scalar_body(&mut self, next_thread: Block) {
        let (function, tree) = (self.function, Dominators::new(self.function));
        let mut values = SecondaryMap::<ssa::Value, Option<Value>>::new();
        let blocks: Vec<_> = tree.order.iter().map(|_| self.builder.create_block()).collect();
        for (&source, &block) in tree.order.iter().zip(&blocks) {
            for &parameter in &function.blocks[source].parameters {
                values[parameter] = Some(self.builder.append_block_param(block, self.preferred_type(parameter)));
            }
        }
        self.jump(blocks[0], &[]);
        for (position, &source) in tree.order.iter().enumerate() {
            self.continue_in(blocks[position]);
            if tree.predecessors[source].last().is_some_and(|&from| tree.position[from] >= position) {
                self.line = function.insts_of(source).next().map_or(self.line, |inst| inst.line);
                self.return_if_stopped();
            }
            let batches = batches(function, source, None);
            for (id, inst) in function.blocks[source].insts.iter().map(|&id| (id, &function.insts[id])) {
                let arguments: Values =
                    inst.arguments.iter().map(|&it| self.known_or_constant(values[it], it)).collect();
                if let Some(batch) = batches.get(&id).filter(|batch| batch.insts[0] == id) {
                    self.check_batch(batch, arguments[0]);
                }
                inst.results
                    .iter()
                    .zip(self.scalar(inst, &arguments))
                    .for_each(|(&it, value)| values[it] = Some(value));
            }
            let follow = |this: &mut Self, edge: &Edge| {
                let pass = |(&argument, &parameter): (&ssa::Value, &ssa::Value)| {
                    let value = this.known_or_constant(values[argument], argument);
                    this.cast(value, this.preferred_type(parameter))
                };
                let arguments: Values =
                    edge.arguments.iter().zip(&function.blocks[edge.to].parameters).map(pass).collect();
                this.jump(blocks[tree.position[edge.to]], &arguments);
            };
            match &function.blocks[source].end {
                End::Jump(edge) => follow(self, edge),
                end @ (End::Branch(value, _) | End::Switch(value, _)) => {
                    let value = self.known_or_constant(values[*value], *value);
                    for (block, edge) in self.branch(end, value).into_iter().zip(end.edges()) {
                        self.continue_in(block);
                        follow(self, edge);
                    }
                }
                End::Return(_) | End::Exit => self.jump(next_thread, &[]),
            }
        }
    }

    pub fn known_or_constant(&mut self, known: Option<Value>, value: ssa::Value) -> Value {
        known.unwrap_or_else(|| {
            let bits = self.function.as_constant(value).expect("a value is defined above its uses");
            self.constant(integer_type(self.function.width(value)), bits)
        })
    }

    /// Builds one instruction for the current thread, and returns its results. A load or a store is checked already.
    pub fn scalar(&mut self, inst: &InstData, arguments: &[Value]) -> Values {
        self.line = inst.line;
        if let Some(task) = task_for(inst.op) {
            let results = self.scalar_callout(task, inst, arguments, 0);
            let faulted = self.has_faulted();
            self.return_if(faulted);
            return results;
        }
        let result = || inst.results[0];
        smallvec![match inst.op {
            Op::Unary(op) => self.unary(op, arguments[0], self.function.width(result())),
            Op::Binary(op) => self.binary(op, arguments[0], arguments[1], self.function.as_constant(inst.arguments[1])),
            Op::Compare { comparison, signed } => {
                let [a, b] = [0, 1].map(|index| self.bits_of(arguments[index]));
                self.ins().icmp(integer_condition(comparison, signed), a, b)
            }
            Op::Select => {
                let [yes, no] = [1, 2].map(|index| self.cast(arguments[index], self.preferred_type(result())));
                self.ins().select(arguments[0], yes, no)
            }
            Op::Float(op @ (Float::Min | Float::Max), precision) =>
                self.float_extreme(op == Float::Max, precision, arguments),
            Op::Float(op, _) => self.float(op, arguments),
            Op::FloatCompare { comparison, unordered } => {
                let [a, b] = [0, 1].map(|index| self.as_float(arguments[index]));
                self.ins().fcmp(float_condition(comparison, unordered), a, b)
            }
            Op::Evaluate(arithmetic) => self.evaluate(arithmetic, inst, arguments),
            Op::Special(special) => self.special(special),
            Op::Argument(offset, ty) => {
                let wanted = self.preferred_type(result());
                let stored = if ty.bits() < 32 { sized_type(ty.bytes()) } else { wanted };
                let value = self.uniform(stored, offset_of!(Arena, arguments) + offset as usize);
                self.resize(value, wanted)
            }
            Op::Address(Symbol::Variable(id)) => self.constant(I64, self.unit.variables.address_in_space(id)),
            Op::Address(Symbol::Function(id)) => self.constant(I64, function_address(id)),
            Op::Address(Symbol::Frame) => self.frame(),
            Op::ToGeneric(space) => self.generic_address(space, arguments[0]),
            Op::FromGeneric(space) => {
                let offset = self.address_in(space, arguments[0]);
                self.resize(offset, integer_type(self.function.width(result())))
            }
            Op::IsSpace(space) => self.is_space(space, arguments[0]),
            Op::Input(cell) => self.load_own(self.preferred_type(result()), self.input_flags(cell), cell as usize),
            Op::MemoryBarrier(op, access) => self.memory_barrier(op, access, arguments),
            Op::Allocate(align) => self.allocate(arguments[0], align),
            Op::StackSave => self.stack_top(),
            Op::Load(access, ty) => return self.load(access, ty, inst, arguments[0]),
            Op::Atomic(op, access, ty) => return self.atomic(op, access, ty, inst, arguments),
            Op::Intrinsic(index) => return self.linkage(self.region.linkages[index as usize], inst, arguments),
            _ => {
                self.effect(inst, arguments);
                return Values::new();
            }
        }]
    }

    /// An instruction with no result.
    fn effect(&mut self, inst: &InstData, arguments: &[Value]) {
        match inst.op {
            Op::Output(cell) => self.store_own(cell as usize, arguments[0]),
            Op::Store(access, ty) => self.store(access, ty, arguments),
            Op::CopyAsync { to, from, bytes } => self.copy_async((to, from), bytes, arguments),
            Op::StackRestore => self.restore_stack(arguments[0]),
            // A copy is complete when it returns. And a block's threads share a host thread, which sees its own
            // accesses in order.
            Op::CommitCopies | Op::AwaitCopies(_) | Op::Fence(_, Scope::Block) => {}
            Op::Fence(..) => _ = self.ins().fence(),
            op => unreachable!("no region holds `{op}`"),
        }
    }

    /// Runs a task on the instruction's arguments from `first` on.
    fn scalar_callout(&mut self, task: Task, inst: &InstData, arguments: &[Value], first: usize) -> Values {
        arguments[first..].iter().enumerate().for_each(|(row, &value)| self.set_row(row, &[value]));
        let (callout, only_lane) = (self.callout_for(task, inst, first), self.constant(I64, 1));
        self.call_runtime(callout, only_lane);
        (FIRST_RESULT_ROW..).zip(&inst.results).map(|(row, &it)| self.row(row, self.preferred_type(it), 0)).collect()
    }

    fn evaluate(&mut self, arithmetic: Arithmetic, inst: &InstData, arguments: &[Value]) -> Value {
        if self.function.as_constant(inst.arguments[0]) == Some(1) {
            return self.scalar_callout(Task::Evaluate(arithmetic), inst, arguments, 2)[0];
        }
        let [aside, next] = std::array::from_fn(|_| self.builder.create_block());
        let ty = self.preferred_type(inst.results[0]);
        let (usual, result) = (self.cast(arguments[1], ty), self.builder.append_block_param(next, ty));
        self.ins().brif(arguments[0], aside, &[], next, &[usual.into()]);
        self.continue_aside(aside);
        let rare = self.scalar_callout(Task::Evaluate(arithmetic), inst, arguments, 2);
        self.jump(next, &rare);
        self.continue_in(next);
        result
    }

    fn special(&mut self, special: Special) -> Value {
        let axis = |field: usize, axis: u8| field + size_of::<u32>() * usize::from(axis);
        let field = match special {
            Special::BlockSize(index) => axis(offset_of!(Arena, block_size), index),
            Special::BlockId(index) => axis(offset_of!(Arena, block_id), index),
            Special::GridSize(index) => axis(offset_of!(Arena, grid_size), index),
            Special::ProcessorId => offset_of!(Arena, processor_id),
            Special::ProcessorCount => offset_of!(Arena, processor_count),
            Special::DynamicSharedBytes => offset_of!(Arena, dynamic_shared_bytes),
            Special::TotalSharedBytes => offset_of!(Arena, shared_bytes),
            Special::GridId => return self.uniform(I64, offset_of!(Arena, grid_id)),
            Special::GridWorkspace { high } => axis(offset_of!(Arena, grid_workspace), high.into()),
            Special::ThreadId(index) => {
                return self.load_own(
                    I32,
                    UNCHANGING,
                    offset_of!(Arena, thread_id) + WORD_CELL_BYTES * usize::from(index),
                );
            }
            Special::LaneId | Special::WarpId => {
                let thread = self.resize(self.thread, I32);
                return if special == Special::LaneId {
                    self.ins().band_imm_u(thread, 31)
                } else {
                    self.ins().ushr_imm_u(thread, 5)
                };
            }
            Special::WarpCount | Special::LaneMask(_) | Special::ReservedShared(_) | Special::Clock(_) => {
                unreachable!("{special:?} is worked out elsewhere")
            }
        };
        self.uniform(I32, field)
    }
}
