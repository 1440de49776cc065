//! Calls from generated code into the runtime. Operands and results travel in the arena's rows.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Signature, Type, Value};
use cranelift_codegen::isa::CallConv;
use cuvee_ssa::{self as ssa, InstData, Op, Width};

use super::Emitter;
use crate::arena::{Arena, Row};

use crate::runtime::{Callout, Cause, Task, services};

/// The task that does all of an instruction, if the runtime has one.
pub fn task_for(op: Op) -> Option<Task> {
    Some(match op {
        Op::Image(op, _) => Task::Image(op),
        Op::Probe(number) => Task::Probe(number),
        Op::Sleep => Task::Service(services::sleep),
        Op::Builtin(builtin) => Task::Service(services::builtin(builtin)),
        Op::Special(cuvee_ptx::ir::Special::Clock(_)) => Task::Service(services::clock),
        Op::Trap(ssa::Trap::Requested) => Task::Raise(Cause::Trap),
        Op::Trap(ssa::Trap::BranchIndex) => Task::Raise(Cause::IndirectBranch),
        _ => return None,
    })
}

/// A function of so many 64-bit integers, which returns nothing.
pub fn signature(convention: CallConv, parameters: usize) -> Signature {
    Signature { params: vec![AbiParam::new(I64); parameters], returns: Vec::new(), call_conv: convention }
}

fn row_offset(row: usize) -> i32 {
    (offset_of!(Arena, rows) + row * size_of::<Row>()) as i32
}

impl Emitter<'_> {
    /// The address of a new callout for the current line.
    pub fn callout(&mut self, task: Task, arguments: Vec<Width>, results: Vec<Width>) -> Value {
        let callout = Box::new(Callout { line: self.line, task, arguments, results });
        let address = (&raw const *callout).expose_provenance();
        self.callouts.push(callout);
        self.constant(I64, address as u64)
    }

    /// A callout that takes the arguments of an instruction from `first` on, and gives its results.
    pub fn callout_for(&mut self, task: Task, inst: &InstData, first: usize) -> Value {
        let widths = |values: &[ssa::Value]| values.iter().map(|&value| self.function.width(value)).collect();
        self.callout(task, widths(&inst.arguments[first..]), widths(&inst.results))
    }

    /// Fills a row with one thread's value, or with the vectors of a group's.
    pub fn set_row(&mut self, row: usize, parts: &[Value]) {
        let arena = self.arena;
        for (&part, offset) in parts.iter().zip((row_offset(row)..).step_by(16)) {
            self.ins().store(MemFlagsData::trusted(), part, arena, offset);
        }
    }

    /// Reads one thread's value, or one of the vectors of a group's.
    pub fn row(&mut self, row: usize, ty: Type, part: usize) -> Value {
        let arena = self.arena;
        self.ins().load(ty, MemFlagsData::trusted(), arena, row_offset(row) + 16 * part as i32)
    }

    /// Runs a callout for the `lanes` from the current thread on. The call keeps every register, so one that seldom
    /// runs costs the code around it no spill.
    pub fn call_runtime(&mut self, callout: Value, lanes: Value) {
        let signature = self.builder.import_signature(signature(CallConv::PreserveAll, 4));
        let arguments = [self.arena, callout, self.thread, self.resize(lanes, I64)];
        let trampoline = self.uniform(I64, offset_of!(Arena, trampoline));
        self.ins().call_indirect(signature, trampoline, &arguments);
    }

    pub fn has_faulted(&mut self) -> Value {
        let arena = self.arena;
        self.ins().load(I32, MemFlagsData::trusted(), arena, offset_of!(Arena, has_faulted) as i32)
    }

    /// Faults unless `valid` holds.
    pub fn require(&mut self, valid: Value, cause: Cause, culprit: Value) {
        let [failed, next] = std::array::from_fn(|_| self.builder.create_block());
        self.ins().brif(valid, next, &[], failed, &[]);
        self.continue_aside(failed);
        let (callout, culprit) =
            (self.callout(Task::Raise(cause), vec![Width::B64], Vec::new()), self.resize(culprit, I64));
        self.jump(self.fault, &[callout, self.thread, culprit]);
        self.continue_in(next);
    }
}
