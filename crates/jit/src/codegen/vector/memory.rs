//! The addresses of a group's loads and stores, and their checks.
//!
//! One test covers all lanes. If it fails, the runtime goes through the running lanes one by one: it moves their data,
//! or finds the thread that is to blame. So the test may fail for any reason, such as an address in a lane that is not
//! running, and it guards the host even when the kernel's accesses are not checked.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I64};
use cranelift_codegen::ir::{Block, InstBuilder};
use cuvee_ptx::ir::Access;
use cuvee_ptx::{Space, Type};
use cuvee_ssa::{self as ssa, Binary, InstData, Width};

use super::Group;
use super::lanes::integer_parts;
use super::transfer::Places;
use crate::codegen::scalar::{Values, is_window};
use crate::runtime::{LANES, Site, Task, Transfer};

/// Other host threads watch a strong access outside the block's own memory, so it keeps its scalar code.
pub fn suits_vectors(access: Access) -> bool {
    !access.is_strong() || is_window(access.space)
}

impl Group<'_, '_> {
    pub fn load(&mut self, access: Access, ty: Type, inst: &InstData) -> Vec<Values> {
        let site = self.e.site(access.space, ty.bytes() * inst.results.len() as u32, false);
        let [slow, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let results = inst.results.iter().map(|&result| self.add_part_parameters(next, result)).collect();
        let places = self.places(inst.arguments[0], access, site, slow);
        let values = self.read(&places, ty, &inst.results);
        self.jump_with_parts(next, &values.concat());
        self.leave_to_runtime(slow, access, site, ty, inst);
        let values = self.result_rows(inst);
        self.jump_with_parts(next, &values.concat());
        self.e.continue_in(next);
        results
    }

    pub fn store(&mut self, access: Access, ty: Type, inst: &InstData) {
        let site = self.e.site(access.space, ty.bytes() * (inst.arguments.len() as u32 - 1), true);
        let [slow, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let places = self.places(inst.arguments[0], access, site, slow);
        self.write(&places, ty, &inst.arguments[1..], is_window(access.space));
        self.e.jump(next, &[]);
        self.leave_to_runtime(slow, access, site, ty, inst);
        self.e.jump(next, &[]);
        self.e.continue_in(next);
    }

    fn leave_to_runtime(&mut self, slow: Block, access: Access, site: Site, ty: Type, inst: &InstData) {
        self.e.continue_aside(slow);
        let shape = self.lockstep.shape(inst.arguments[0]);
        let stride = shape.stride().filter(|_| shape.is_certain());
        for (row, &argument) in inst.arguments.iter().enumerate() {
            let parts = if row == 0 && stride.is_some() {
                Values::from_elem(self.first(argument), 1)
            } else {
                self.parts(argument)
            };
            self.e.set_row(row, &parts);
        }
        let is_checked = self.e.unit.bounds_checks;
        let transfer = Transfer { site, offset: access.offset, stride, element_bytes: ty.bytes(), is_checked };
        let callout = self.e.callout_for(Task::Transfer(transfer), inst, 0);
        self.e.call_runtime(callout, self.mask);
        let faulted = self.e.has_faulted();
        self.e.return_if(faulted);
    }

    /// The bytes between the windows of two neighbouring threads.
    fn window_stride(&self, space: Space) -> i32 {
        if space == Space::Local { self.e.unit.plan.stack_stride() as i32 } else { 0 }
    }

    /// Goes to `slow` unless every lane may use its place.
    fn places(&mut self, address: ssa::Value, access: Access, site: Site, slow: Block) -> Places {
        let bytes = i64::from(site.bytes);
        let Some(stride) = self.lockstep.shape(address).stride().filter(|stride| stride % bytes == 0) else {
            return self.scattered_places(address, access, site, slow);
        };
        self.values[address].is_linear.into_iter().for_each(|is_linear| self.e.proceed_if(is_linear, slow));
        let first = self.first(address);
        let first = self.e.plus(first, access.offset);
        if !self.e.is_known_valid(address, access, site.bytes) {
            let is_allowed = self.e.is_allowed(site, first, stride / bytes * (LANES as i64 - 1));
            self.e.proceed_if(is_allowed, slow);
        }
        let (place, step) = (self.e.host_place(site.space, first), stride as i32 + self.window_stride(site.space));
        let lanes = std::array::from_fn(|lane| (place.base, place.offset + lane as i32 * step));
        Places { lanes, is_contiguous: i64::from(step) == bytes }
    }

    /// A lane that is not running gets the start of the allowed range.
    fn scattered_places(&mut self, address: ssa::Value, access: Access, site: Site, slow: Block) -> Places {
        let (width, [start, count]) = (self.function.width(address), self.e.allowed_range(site));
        let (ty, bytes) = (integer_parts(width), i64::from(site.bytes));
        let (constant, room) =
            (self.e.constant(self.e.type_of(start), access.offset as u64), self.e.ins().imul_imm_u(count, bytes));
        let (shift, last) = (self.e.ins().isub(constant, start), self.e.plus(room, -bytes));
        let (shift, last) = (self.splat(shift), self.splat(last));
        let running = self.predicate_of_mask(self.mask);
        let (parts, running) = (self.parts(address), self.widened(&running, width));
        let offset = |(part, running)| {
            let offset = self.e.binary(Binary::Add, part, shift, None);
            self.e.ins().band(offset, running)
        };
        let offsets: Values = parts.into_iter().zip(running).map(offset).collect();

        // An offset is good if neither it nor its distance from the last good one is negative, and it is aligned.
        let distances: Values = offsets.iter().map(|&offset| self.e.ins().isub(last, offset)).collect();
        let [any_offset, any_distance] = [&offsets, &distances]
            .map(|parts| parts[1..].iter().fold(parts[0], |all, &part| self.e.ins().bor(all, part)));
        let bad_bits = self.vector_constant(ty, |_| 1 << (width.bits() - 1) | (bytes as u64 - 1));
        let any = self.e.ins().bor(any_offset, any_distance);
        let bad = self.e.ins().band(any, bad_bits);
        let bad = self.e.cast(bad, I8X16);
        let is_bad = self.e.ins().vany_true(bad);
        let is_good = self.e.compare_with(IntCC::Equal, is_bad, 0);
        self.e.proceed_if(is_good, slow);

        let (base, fixed) = if width == Width::B64 { (start, 0) } else { self.e.window(site.space) };
        let step = self.window_stride(site.space);
        let lanes = std::array::from_fn(|lane| {
            let offset = self.extract(&offsets, lane);
            let offset = self.e.resize(offset, I64);
            (self.e.ins().iadd(base, offset), fixed + lane as i32 * step)
        });
        Places { lanes, is_contiguous: false }
    }
}
