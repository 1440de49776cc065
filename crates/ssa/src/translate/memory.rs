//! Loads, stores, atomics and address spaces.

use cuvee_ptx::ir::{Access, AtomicOp, Instruction, Operand};
use cuvee_ptx::{Space, Type};

use super::Translator;
use crate::{Op, Value, Values, Width};

/// The type and number of the values in which an access of `count` elements moves. Narrow elements move together.
fn units(ty: Type, count: usize) -> (Type, usize) {
    let bytes = ty.bytes() as usize * count;
    match (ty.bytes(), bytes) {
        (8.., _) => (Type::B64, bytes / 8),
        (_, 4..) => (Type::B32, bytes / 4),
        (_, 2) => (Type::B16, 1),
        _ => (Type::B8, 1),
    }
}

impl Translator<'_, '_> {
    pub fn address(&mut self, operand: Operand, space: Space) -> Value {
        self.read(operand, if Width::of_address(space) == Width::B64 { Type::B64 } else { Type::B32 })
    }

    /// The offset of an access, if it is a valid one of the kernel's arguments at a constant address.
    fn offset_in_arguments(&self, address: Operand, access: Access, bytes: u32) -> Option<u32> {
        let (Operand::Immediate(start), Space::Param) = (address, access.space) else { return None };
        let offset = u32::try_from(start.wrapping_add_signed(access.offset)).ok()?;
        (offset % bytes == 0 && bytes <= self.context.kernel.parameter_bytes.saturating_sub(offset)).then_some(offset)
    }

    pub fn load(&mut self, access: Access, ty: Type, instruction: &Instruction) {
        let (b, address, count) = (self.b, instruction.arguments[0], instruction.results.len());
        let ((unit, units), bytes) = (units(ty, count), ty.bytes() * count as u32);
        let offsets = |start: u32| (start..start + bytes).step_by(unit.bytes() as usize);
        let mut values: Values = if let Some(start) = self.offset_in_words(address, access, bytes) {
            offsets(start).map(|offset| self.read_frame(offset, unit)).collect()
        } else if let Some(start) = self.offset_in_arguments(address, access, bytes) {
            offsets(start).map(|offset| b.value(Op::Argument(offset, unit), &[], Width::of(unit))).collect()
        } else {
            b.emit(Op::Load(access, unit), &[self.address(address, access.space)], &[Width::of(unit); 8][..units])
        };
        if units < count {
            let element = |bit: u32| b.shr(values[bit as usize / 32], u64::from(bit % 32), false);
            values = (0..count as u32).map(|index| element(index * ty.bits())).collect();
        }
        self.write_all(&instruction.results, &values, ty);
    }

    pub fn store(&mut self, access: Access, ty: Type, instruction: &Instruction) {
        let (b, address, operands) = (self.b, instruction.arguments[0], &instruction.arguments[1..]);
        let ((unit, units), mut values) = (units(ty, operands.len()), self.read_wide(operands, ty));
        if units < operands.len() {
            values = values.chunks(operands.len() / units).map(|parts| b.pack(parts, ty.bits())).collect();
        }
        if let Some(start) = self.offset_in_words(address, access, ty.bytes() * operands.len() as u32) {
            let offsets = (start..).step_by(unit.bytes() as usize);
            return offsets.zip(values).for_each(|(offset, value)| self.write_frame(offset, unit, value));
        }
        values.insert(0, self.address(address, access.space));
        b.emit(Op::Store(access, unit), &values, &[]);
    }

    pub fn atomic(&mut self, op: AtomicOp, access: Access, ty: Type, instruction: &Instruction) {
        let mut arguments = self.read_wide(&instruction.arguments[1..], ty);
        arguments.insert(0, self.address(instruction.arguments[0], access.space));
        let count = instruction.results.len() * if ty == Type::B128 { 2 } else { 1 };
        let old = self.b.emit(Op::Atomic(op, access, ty), &arguments, &vec![Width::of(ty); count]);
        self.write_all(&instruction.results, &old, ty);
    }
}
