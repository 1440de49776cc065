//! A group's reads and writes of the cells in which values pass from one region to the next.

use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cuvee_ssa::{self as ssa, Op};

use super::Group;
use super::lanes::Lanes;
use crate::codegen::scalar::Values;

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

    /// The lanes that are not running may be at another point, with values of their own in the same cells.
    pub fn write_cells(&mut self, outputs: &[(u64, ssa::Value)]) {
        self.by_fullness(|this, is_full| {
            for &(cell, value) in outputs {
                let (parts, elements) = (this.parts(value), this.elements(value));
                let store = if is_full { Self::store_parts } else { Self::store_running };
                store(this, &parts, MemFlagsData::trusted(), elements, cell as i32);
            }
        });
    }
}
