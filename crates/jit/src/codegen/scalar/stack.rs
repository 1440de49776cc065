//! Calls, returns and frames.
//!
//! A call leaves its region for the callee's first one, so a callee can wait at a barrier like any other code. Frames
//! are on the thread's stack. What a return needs is on a second stack, out of reach of a kernel's stray writes.
//! Both stacks are checked for overflow whatever the options.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cuvee_ssa::{self as ssa, FIRST_FUNCTION_ADDRESS, FUNCTION_SPACING, InstData};
use smallvec::smallvec;

use crate::arena::{Arena, CALL_RECORD_BYTES};
use crate::codegen::Emitter;
use crate::codegen::values::{ALLOWED, Values};
use crate::plan::{Linkage, Point};
use crate::runtime::Cause;

const FRAME: usize = offset_of!(Arena, frame);
const STACK_TOP: usize = offset_of!(Arena, stack_top);
const CONTROL_TOP: usize = offset_of!(Arena, control_top);

impl Emitter<'_> {
    fn own_word(&mut self, cell: usize) -> Value {
        self.load_own(I32, MemFlagsData::trusted(), cell)
    }

    /// The start of this function's frame, as a `.local` address.
    pub fn frame(&mut self) -> Value {
        if self.region.is_kernel { self.constant(I32, 0) } else { self.own_word(FRAME) }
    }

    pub fn stack_top(&mut self) -> Value {
        let plan = self.unit.plan;
        if self.region.is_kernel && !plan.calls.traits(Some(plan.kernel)).unbounded_stack {
            return self.constant(I32, self.function.frame_bytes.into());
        }
        self.own_word(STACK_TOP)
    }

    fn align_up(&mut self, offset: Value, align: u32) -> Value {
        let raised = self.plus(offset, i64::from(align - 1));
        self.ins().band_imm_s(raised, -i64::from(align))
    }

    /// Faults if `end` is beyond the size of a stack, which is in the arena's field `limit`.
    fn require_room(&mut self, end: Value, limit: usize) {
        let limit = self.uniform(I32, limit);
        let limit = self.resize(limit, self.type_of(end));
        let fits = self.ins().icmp(IntCC::UnsignedLessThanOrEqual, end, limit);
        self.require(fits, Cause::StackOverflow, end);
    }

    fn control_address(&mut self, offset: Value) -> Value {
        let controls = self.uniform(I64, offset_of!(Arena, controls));
        let (stride, thread) = (self.uniform(I64, offset_of!(Arena, control_stride)), self.thread);
        let (own, offset) = (self.ins().imul(thread, stride), self.ins().uextend(I64, offset));
        let own = self.ins().iadd(controls, own);
        self.ins().iadd(own, offset)
    }

    /// Returns the host address of the bytes taken off.
    fn pop_control(&mut self, bytes: u32) -> Value {
        let top = self.own_word(CONTROL_TOP);
        let top = self.plus(top, -i64::from(bytes));
        self.store_own(CONTROL_TOP, top);
        self.control_address(top)
    }

    /// The offset of each saved value in a call's record, and their total size.
    fn saved_offsets(&self, values: &[ssa::Value]) -> (Vec<i32>, u32) {
        let mut bytes = 0;
        let mut place = |&value: &ssa::Value| {
            let end = bytes + self.preferred_type(value).bytes().max(4);
            std::mem::replace(&mut bytes, end) as i32
        };
        (values.iter().map(&mut place).collect(), bytes)
    }

    pub fn linkage(&mut self, linkage: Linkage, inst: &InstData, arguments: &[Value]) -> Values {
        match linkage {
            Linkage::Resolve => return smallvec![self.indirect_entry(arguments[0])],
            Linkage::Push { back } => self.push(back, inst, arguments),
            Linkage::Enter => {
                let below = self.own_word(STACK_TOP);
                let frame = self.align_up(below, self.unit.plan.frame_align);
                let top = self.plus(frame, self.function.frame_bytes.into());
                self.require_room(top, offset_of!(Arena, stack_bytes));
                self.store_own(FRAME, frame);
                self.store_own(STACK_TOP, top);
            }
            Linkage::Return => {
                let record = self.pop_control(CALL_RECORD_BYTES);
                let [point, frame, top] = [0, 4, 8].map(|offset| self.ins().load(I32, ALLOWED, record, offset));
                self.store_own(FRAME, frame);
                self.store_own(STACK_TOP, top);
                return smallvec![point];
            }
            Linkage::Restore => {
                let (offsets, bytes) = self.saved_offsets(&inst.results);
                let record = self.pop_control(bytes);
                let restore = |(&value, offset)| {
                    let ty = self.preferred_type(value);
                    self.ins().load(ty, ALLOWED, record, offset)
                };
                return inst.results.iter().zip::<Vec<i32>>(offsets).map(restore).collect();
            }
        }
        Values::new()
    }

    fn push(&mut self, back: Point, inst: &InstData, saved: &[Value]) {
        let (offsets, bytes) = self.saved_offsets(&inst.arguments);
        let below = self.own_word(CONTROL_TOP);
        let above = self.plus(below, i64::from(bytes + CALL_RECORD_BYTES));
        self.require_room(above, offset_of!(Arena, control_bytes));
        self.store_own(CONTROL_TOP, above);
        let (record, way_back) =
            (self.control_address(below), [self.constant(I32, back.into()), self.frame(), self.stack_top()]);
        let way_back = way_back.into_iter().zip((bytes as i32..).step_by(4));
        for (value, offset) in saved.iter().copied().zip(offsets).chain(way_back) {
            self.ins().store(ALLOWED, value, record, offset);
        }
    }

    fn indirect_entry(&mut self, address: Value) -> Value {
        let offset = self.plus(address, -(FIRST_FUNCTION_ADDRESS as i64));
        let index = self.ins().rotr_imm_u(offset, i64::from(FUNCTION_SPACING.ilog2()));
        let is_listed = self.compare_with(IntCC::UnsignedLessThan, index, self.indirect_entries.len() as u64);
        self.require(is_listed, Cause::IndirectCall, address);
        let offset = self.ins().imul_imm_u(index, size_of::<Point>() as i64);
        let entry = self.plus(offset, self.indirect_entries.as_ptr() as i64);
        let point = self.ins().load(I32, MemFlagsData::trusted(), entry, 0);
        self.require(point, Cause::IndirectCall, address);
        point
    }

    fn set_stack_top(&mut self, top: Value) {
        let top = self.ins().ireduce(I32, top);
        self.store_own(STACK_TOP, top);
    }

    /// `alloca`.
    pub fn allocate(&mut self, size: Value, align: u32) -> Value {
        let (size, top) = (self.bits_of(size), self.stack_top());
        self.require_room(size, offset_of!(Arena, stack_bytes));
        let start = self.align_up(top, align);
        let wide_start = self.ins().uextend(I64, start);
        let end = self.ins().iadd(wide_start, size);
        self.require_room(end, offset_of!(Arena, stack_bytes));
        self.set_stack_top(end);
        start
    }

    pub fn restore_stack(&mut self, top: Value) {
        let (top, frame) = (self.bits_of(top), self.frame());
        let (least, most) = (self.plus(frame, self.function.frame_bytes.into()), self.stack_top());
        for (condition, bound) in [(IntCC::UnsignedGreaterThanOrEqual, least), (IntCC::UnsignedLessThanOrEqual, most)] {
            let bound = self.ins().uextend(I64, bound);
            let valid = self.ins().icmp(condition, top, bound);
            self.require(valid, Cause::StackRestore, top);
        }
        self.set_stack_top(top);
    }
}
