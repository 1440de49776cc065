//! A group's reads and writes of the cells in which values pass from one region to the next.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cuvee_ssa::{self as ssa, Op};

use super::Group;
use super::lanes::Lanes;
use crate::arena::SPARE_GROUP;
use crate::codegen::values::Values;
use crate::lanes::ALL_LANES;
use crate::runtime::Task;

/// For more cells than this, a group that lacks some lanes has the runtime copy the others.
const MAX_INLINE_COPIES: usize = 6;

impl Group<'_, '_> {
    pub fn elements(&mut self, value: ssa::Value) -> Value {
        self.e.element(self.function.width(value).bits() / 8)
    }

    /// Reads the region's inputs. Returns the lanes that have to run separately, if there can be any.
    ///
    /// A value that would be linear if the group had never parted nearly always is, and the region's code relies on
    /// that. But threads can meet at one point in different iterations of a loop. So only the lanes that agree with the
    /// lowest one run now, and the others get further rounds.
    pub fn read_cells(&mut self) -> Option<Value> {
        let (function, group, mut agreeing) = (self.function, self.e.thread, None::<Values>);
        for inst in function.insts_of(ssa::Function::ENTRY) {
            let Op::Input(cell) = inst.op else { continue };
            let (value, flags) = (inst.results[0], self.e.input_flags(cell));
            let (elements, shape) = (self.elements(value), self.lockstep.shape(value));
            let parts = self.load_parts(value, flags, elements, cell as i32);
            let Some(stride) = shape.stride().filter(|_| shape.is_certain()) else {
                self.values[value] = self.arrived(value, parts);
                continue;
            };
            let (thread, lane) = self.lowest_thread(self.mask);
            self.e.thread = thread;
            let mut first = self.e.load_own(self.e.preferred_type(value), MemFlagsData::trusted(), cell as usize);
            self.e.thread = group;
            if stride != 0 {
                let (lowest, distance) = (self.e.bits_of(first), self.e.ins().imul_imm_s(lane, stride));
                let distance = self.e.resize(distance, self.e.type_of(lowest));
                first = self.e.ins().isub(lowest, distance);
            }
            self.values[value] = Lanes::certain(first);
            let expected = self.parts(value);
            let mut equal = self.equal_lanes(&parts, &expected);
            equal
                .iter_mut()
                .zip(agreeing.into_iter().flatten())
                .for_each(|(new, old)| *new = self.e.ins().band(*new, old));
            agreeing = Some(equal);
        }
        let (agreeing, wanted) = (self.mask_of(&agreeing?), self.mask);
        self.mask = self.e.ins().band(agreeing, wanted);
        let running = self.mask;
        Some(self.e.ins().bxor(wanted, running))
    }

    /// The lanes that are not running may be at another point, with values of their own in the same cells. So a group
    /// that lacks some writes to the cells' spare elements, and then copies its own lanes from there. With other stores
    /// for such a group, the code generator would repeat all the arithmetic that leads to them.
    pub fn write_cells(&mut self, outputs: &[(u64, ssa::Value)]) {
        let (flags, own, spare) = (MemFlagsData::trusted(), self.e.thread, self.e.constant(I64, SPARE_GROUP as u64));
        let is_full = self.e.compare_with(IntCC::Equal, self.mask, ALL_LANES.into());
        self.e.thread = self.e.ins().select(is_full, own, spare);
        for &(cell, value) in outputs {
            let (parts, elements) = (self.parts(value), self.elements(value));
            self.store_parts(&parts, flags, elements, cell as i32);
        }
        self.e.thread = own;

        let [partial, next] = std::array::from_fn(|_| self.e.builder.create_block());
        self.e.ins().brif(is_full, next, &[], partial, &[]);
        self.e.continue_aside(partial);
        if outputs.len() > MAX_INLINE_COPIES {
            let cells = outputs.iter().map(|&(cell, value)| (cell as usize, self.function.width(value))).collect();
            let callout = self.e.callout(Task::CopyLanes(cells), Vec::new(), Vec::new());
            self.e.call_runtime(callout, self.mask);
        } else {
            for &(cell, value) in outputs {
                let offset = cell as usize + SPARE_GROUP * self.function.width(value).bits() as usize / 8;
                let (parts, elements) =
                    (self.load_parts(value, flags, self.e.arena, offset as i32), self.elements(value));
                self.store_running(&parts, flags, elements, cell as i32);
            }
        }
        self.e.jump(next, &[]);
        self.e.continue_in(next);
    }
}
