//! The addresses of a group's loads and stores, and their checks.
//!
//! One test covers all lanes of a whole [`Batch`]. If it fails, the runtime goes through the running lanes one by one,
//! and finds the thread that is to blame, if any is. So the test may fail for any reason, such as an address in a lane
//! that is not running.
//!
//! In a window, the code then goes on as if the test had passed, since the other lanes' places are harmless too.
//! Elsewhere they may not exist, so the runtime also moves the data.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cuvee_ptx::ir::AtomicOp;
use cuvee_ptx::{Space, Type};
use cuvee_ssa::analysis::Shape;
use cuvee_ssa::{self as ssa, Binary, Inst, InstData, Op, Unary, Width};

use super::Group;
use super::lanes::{Lanes, integer_parts};
use super::transfer::Places;
use crate::codegen::batches::Batch;
use crate::codegen::values::{Values, is_window};
use crate::lanes::LANES;
use crate::runtime::{Site, Task};

/// Around shared memory the arena has room for a group's worth of this.
const MAX_SHARED_STRIDE: i64 = 256;

impl Group<'_, '_> {
    pub fn access(&mut self, id: Inst, batch: &Batch) {
        let inst = &self.function.insts[id];
        let (Op::Load(access, ty) | Op::Store(access, ty)) = inst.op else { unreachable!("a batch is of accesses") };
        let (is_first, is_load) = (batch.insts[0] == id, !inst.results.is_empty());
        let is_uniform =
            access.space != Space::Local && inst.arguments.iter().all(|&it| self.lockstep.shape(it).is_uniform());
        match is_window(access.space) {
            true => {
                if is_first {
                    self.check_window(batch);
                }
                if is_uniform {
                    return self.once(inst);
                }
                let places = self.checked[&(batch.address, batch.space, batch.bytes, access.offset)].1.clone();
                if !is_load {
                    return self.write(&places, ty, &inst.arguments[1..], true);
                }
                let values = self.read(&places, ty, &inst.results);
                self.define(&inst.results, values);
            }
            false if is_uniform => {
                if is_first {
                    self.as_lowest_thread(|this| {
                        let address = this.first(batch.address);
                        this.e.check_batch(batch, address);
                    });
                }
                self.once(inst);
            }
            // Other host threads watch a strong access, so it keeps its scalar code.
            false if access.is_strong() => {
                let values = self.each_lane(inst, Some(batch));
                self.define(&inst.results, values);
            }
            false if !is_load => self.store(batch, ty, inst),
            false if is_first => self.load(batch),
            false => {}
        }
    }

    pub fn define(&mut self, results: &[ssa::Value], values: Vec<Values>) {
        results.iter().zip(values).for_each(|(&result, parts)| self.values[result] = Lanes::varying(parts));
    }

    /// Finds and checks the places of a batch's members, unless a block that all running lanes have come through has.
    fn check_window(&mut self, batch: &Batch) {
        let keys = || batch.members.iter().map(|member| (batch.address, batch.space, batch.bytes, member.offset));
        if keys().all(|key| self.checked.get(&key).is_some_and(|(block, _)| self.lockstep.precedes(*block, self.block)))
        {
            return;
        }
        let shape = self.lockstep.shape(batch.address);
        let reach = if batch.space == Space::Shared { MAX_SHARED_STRIDE } else { 0 };
        let stride =
            shape.stride().filter(|it| shape.is_certain() && it.abs() <= reach && it % i64::from(batch.bytes) == 0);
        let site = self.e.site(batch.space, batch.bytes);
        let (places, is_allowed) = self.places(batch, site, stride);
        if self.e.unit.bounds_checks && !self.e.is_known_valid(batch) {
            let [slow, next] = std::array::from_fn(|_| self.e.builder.create_block());
            self.e.ins().brif(is_allowed, next, &[], slow, &[]);
            self.leave_to_runtime(slow, batch, site);
            self.e.jump(next, &[]);
            self.e.continue_in(next);
        }
        keys().for_each(|key| {
            _ = self.checked.insert(key, (self.block, places.moved(key.3.wrapping_sub(batch.span.start))))
        });
    }

    /// The integer atomics of a histogram, lane after lane with no branch.
    pub fn shared_atomic(&mut self, op: AtomicOp, ty: Type, inst: &InstData, batch: &Batch) -> Values {
        self.check_window(batch);
        let places = self.checked[&(batch.address, batch.space, batch.bytes, batch.span.start)].1.clone();
        let pointers = self.only_running(&places);
        let update = |(lane, (pointer, _))| {
            let operands: Values = inst.arguments[1..].iter().map(|&operand| self.lane(operand, lane)).collect();
            let operands: Values = operands.into_iter().map(|operand| self.e.bits_of(operand)).collect();
            self.e.update_privately(op, ty, pointer, &operands)
        };
        let olds: Vec<_> = pointers.into_iter().enumerate().map(update).collect();
        self.assemble(&olds, Width::of(ty))
    }

    fn load(&mut self, batch: &Batch) {
        let (function, site) = (self.function, self.e.site(batch.space, batch.bytes));
        let results: Vec<_> = batch.insts.iter().flat_map(|&it| function.insts[it].results.iter().copied()).collect();
        let [slow, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let merged = results.iter().map(|&result| self.add_part_parameters(next, result)).collect();
        if self.lockstep.shape(batch.address) == Shape::Varying
            && let Some(address) = self.indexed(batch)
        {
            let scattered = self.e.builder.create_block();
            let values = self.read_shared(batch, site, address, [scattered, slow]);
            self.jump_with_parts(next, &values.concat());
            self.e.continue_in(scattered);
        }
        let places = self.global_places(batch, site, slow);
        let values = self.read_batch(&places, batch);
        self.jump_with_parts(next, &values.concat());
        self.leave_to_runtime(slow, batch, site);
        let values = self.result_rows(&results);
        self.jump_with_parts(next, &values.concat());
        self.e.continue_in(next);
        self.define(&results, merged);
    }

    fn store(&mut self, batch: &Batch, ty: Type, inst: &InstData) {
        let site = self.e.site(batch.space, batch.bytes);
        let [slow, next] = std::array::from_fn(|_| self.e.builder.create_block());
        // Only the runtime reads these. But this way they are computed once, and not on each of the three paths.
        for (row, &value) in (1..).zip(&inst.arguments[1..]) {
            let parts = self.parts(value);
            self.e.set_row(row, &parts);
        }
        let places = self.global_places(batch, site, slow);
        self.write(&places, ty, &inst.arguments[1..], false);
        self.e.jump(next, &[]);
        self.leave_to_runtime(slow, batch, site);
        self.e.jump(next, &[]);
        self.e.continue_in(next);
    }

    /// What a store writes must be in the rows after the first.
    fn leave_to_runtime(&mut self, slow: Block, batch: &Batch, site: Site) {
        self.e.continue_aside(slow);
        let shape = self.lockstep.shape(batch.address);
        let stride = shape.stride().filter(|_| shape.is_certain());
        let addresses =
            if stride.is_some() { Values::from_elem(self.first(batch.address), 1) } else { self.parts(batch.address) };
        self.e.set_row(0, &addresses);
        let accesses = self.e.accesses(site, batch.members.clone(), stride, !is_window(batch.space));
        let callout = self.e.callout(Task::Access(accesses), Vec::new(), Vec::new());
        self.e.call_runtime(callout, self.mask);
        let faulted = self.e.has_faulted();
        self.e.return_if(faulted);
    }

    /// Goes to `slow` unless every lane may use its places. That guards the host even when the kernel is not checked.
    fn global_places(&mut self, batch: &Batch, site: Site, slow: Block) -> Places {
        let stride = self.lockstep.shape(batch.address).stride().filter(|stride| stride % i64::from(batch.bytes) == 0);
        if let (Some(_), Some(is_linear)) = (stride, self.values[batch.address].is_linear) {
            self.e.proceed_if(is_linear, slow);
        }
        let (places, is_allowed) = self.places(batch, site, stride);
        self.e.proceed_if(is_allowed, slow);
        places
    }

    /// Where each lane's span starts, and whether all of them are allowed.
    fn places(&mut self, batch: &Batch, site: Site, stride: Option<i64>) -> (Places, Value) {
        let Some(stride) = stride else {
            return match self.indexed(batch) {
                Some(address) => self.indexed_places(batch, site, address),
                None => self.scattered_places(batch, site),
            };
        };
        let (bytes, reach) = (i64::from(batch.bytes), stride * (LANES as i64 - 1));
        let first = self.first(batch.address);
        let lowest = self.e.plus(first, batch.span.start.wrapping_add(reach.min(0)));
        let is_allowed = self.e.is_allowed(site, lowest, reach.abs() / bytes + batch.further());
        let mut start = self.e.plus(first, batch.span.start);
        let (mut fixed, step) = (0, stride as i32 + self.window_stride(site.space));
        if is_window(site.space) {
            // Lane 0 may lie before the window, if it is not running.
            let (offset, (base, constant)) =
                (self.e.unary(Unary::Extend { signed: true }, start, Width::B64), self.e.window(site.space));
            (start, fixed) = (self.e.ins().iadd(base, offset), constant);
        }
        let lanes = std::array::from_fn(|lane| (start, fixed + lane as i32 * step));
        (Places { lanes, is_contiguous: i64::from(step) == bytes }, is_allowed)
    }

    /// The bytes between the windows of two neighbouring threads.
    fn window_stride(&self, space: Space) -> i32 {
        if space == Space::Local { self.e.unit.plan.stack_stride() as i32 } else { 0 }
    }

    /// A lane that is not running gets the start of the allowed range.
    fn scattered_places(&mut self, batch: &Batch, site: Site) -> (Places, Value) {
        let (width, [start, count]) = (self.function.width(batch.address), self.e.allowed_range(site));
        let (ty, bytes) = (integer_parts(width), i64::from(site.bytes));
        let lowest = self.e.constant(self.e.type_of(start), batch.span.start as u64);
        let (shift, room) = (self.e.ins().isub(lowest, start), self.e.ins().imul_imm_u(count, bytes));
        let last = self.e.plus(room, -bytes * (batch.further() + 1));
        let (shift, last) = (self.splat(shift), self.splat(last));
        let running = self.predicate_of_mask(self.mask);
        let (parts, running) = (self.parts(batch.address), self.widened(&running, width));
        let offset = |(part, running)| {
            let offset = self.e.binary(Binary::Add, part, shift, None);
            self.e.ins().band(offset, running)
        };
        let offsets: Values = parts.into_iter().zip(running).map(offset).collect();

        // An offset is good if neither it nor its distance from the last good one is negative, and it is aligned.
        let distances: Values = offsets.iter().map(|&offset| self.e.ins().isub(last, offset)).collect();
        let any = offsets[1..].iter().chain(&distances).fold(offsets[0], |any, &part| self.e.ins().bor(any, part));
        let bad_bits = self.vector_constant(ty, |_| 1 << (width.bits() - 1) | (bytes as u64 - 1));
        let bad = self.e.ins().band(any, bad_bits);
        let bad = self.e.cast(bad, I8X16);
        let is_bad = self.e.ins().vany_true(bad);

        let (base, fixed) = if width == Width::B64 { (start, 0) } else { self.e.window(site.space) };
        let step = self.window_stride(site.space);
        let lanes = std::array::from_fn(|lane| {
            let offset = self.extract(&offsets, lane);
            let offset = self.e.resize(offset, I64);
            (self.e.ins().iadd(base, offset), fixed + lane as i32 * step)
        });
        (Places { lanes, is_contiguous: false }, self.e.compare_with(IntCC::Equal, is_bad, 0))
    }
}
