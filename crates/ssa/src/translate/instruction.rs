//! Sends each instruction that does not branch to the code for its kind.

use cuvee_ptx::Type::{self, B32, B64, Pred, U32};
use cuvee_ptx::ir::{self as ptx, Instruction, Operand};

use super::Translator;
use crate::{Arithmetic, Op, Values, Width};

impl Translator<'_, '_> {
    pub fn instruction(&mut self, instruction: &Instruction) {
        let (b, arguments, results) = (self.b, &instruction.arguments[..], &instruction.results[..]);
        let (op, values, width) = match instruction.op {
            ptx::Op::Move(ty) => {
                let values = self.read_wide(arguments, ty);
                return self.write_all(results, &values, ty);
            }
            ptx::Op::Pack(part) => return self.pack(part, instruction),
            ptx::Op::Unpack(part) => return self.unpack(part, instruction),
            ptx::Op::Select(ty) | ptx::Op::SelectBySign { ty, .. } => {
                let condition = match instruction.op {
                    ptx::Op::SelectBySign { by, ftz, .. } => self.is_not_negative(arguments[2], by, ftz),
                    _ => self.read(arguments[2], Pred),
                };
                let [yes, no] = [0, 1].map(|index| self.read_bits(arguments[index], ty));
                return self.write(results[0], b.select(condition, yes, no));
            }
            ptx::Op::Integer(op, ty) => return self.integer(op, ty, instruction),
            ptx::Op::Carry(op, ty) => return self.carry(op, ty, instruction),
            ptx::Op::Compare(compare) => return self.compare(compare, instruction),
            ptx::Op::Test(class, ty) => return self.test(class, ty, instruction),
            ptx::Op::Float(op, ty, mode) => {
                (Op::Arithmetic(Arithmetic::Float(op, ty, mode)), self.read_all(arguments, ty), Some(Width::of(ty)))
            }
            ptx::Op::Convert { to, from, mode, integral } => {
                let (op, values) = (Arithmetic::Convert { to, from, mode, integral }, self.read_all(arguments, from));
                let value = match to.is_float() || from.is_float() {
                    true => b.value(Op::Arithmetic(op), &values, Width::of(to)),
                    false => b.convert_integer(values[0], to, from, mode.saturate),
                };
                return self.write_all(results, &[value], to);
            }
            ptx::Op::Load(access, ty) => return self.load(access, ty, instruction),
            ptx::Op::Store(access, ty) => return self.store(access, ty, instruction),
            ptx::Op::Atomic(op, access, ty) => return self.atomic(op, access, ty, instruction),
            ptx::Op::Image(op, form) => return self.image(op, form, instruction),
            ptx::Op::Barrier(op) => return self.barrier(op, instruction),
            ptx::Op::Warp(op) => return self.warp(op, instruction),
            ptx::Op::Matrix(form, access) => return self.matrix(form, access, instruction),

            ptx::Op::ConvertPack { bits, signed } => (
                Op::Arithmetic(Arithmetic::ConvertPack { bits, signed }),
                self.read_all(arguments, B32),
                Some(Width::B32),
            ),
            ptx::Op::Video(video) => {
                (Op::Arithmetic(Arithmetic::Video(video)), self.read_all(arguments, B32), Some(Width::B32))
            }
            ptx::Op::PendingCount => {
                (Op::Arithmetic(Arithmetic::PendingCount), self.read_all(arguments, B64), Some(Width::B32))
            }
            ptx::Op::CopyAsync { to, from, bytes } => {
                let values = arguments.iter().zip([B32, B64, U32]).map(|(&operand, ty)| self.read(operand, ty));
                (Op::CopyAsync { to, from, bytes }, values.collect(), None)
            }
            ptx::Op::MemoryBarrier(op, access) => {
                let values = [self.address(arguments[0], access.space), self.read(arguments[1], B64)];
                (Op::MemoryBarrier(op, access), Values::from_slice(&values), Some(Width::B64))
            }
            ptx::Op::ToGeneric(space) => {
                (Op::ToGeneric(space), Values::from_slice(&[self.address(arguments[0], space)]), Some(Width::B64))
            }
            ptx::Op::FromGeneric(space) => {
                (Op::FromGeneric(space), self.read_all(arguments, B64), Some(Width::of_address(space)))
            }
            ptx::Op::IsSpace(space) => (Op::IsSpace(space), self.read_all(arguments, B64), Some(Width::Pred)),
            ptx::Op::CommitCopies => (Op::CommitCopies, Values::new(), None),
            ptx::Op::AwaitCopies(pending) => (Op::AwaitCopies(pending), Values::new(), None),
            ptx::Op::Fence(ordering, scope) => (Op::Fence(ordering, scope), Values::new(), None),
            ptx::Op::Allocate(align) => (Op::Allocate(align), self.read_all(arguments, B64), Some(Width::B32)),
            ptx::Op::StackSave => (Op::StackSave, Values::new(), Some(Width::B32)),
            ptx::Op::StackRestore => (Op::StackRestore, self.read_all(arguments, B64), None),
            ptx::Op::ActiveMask => (Op::ActiveMask, Values::new(), Some(Width::B32)),
            ptx::Op::Sleep => (Op::Sleep, self.read_all(arguments, U32), None),
            ptx::Op::Builtin(builtin) => (Op::Builtin(builtin), self.read_all(arguments, B64), Some(Width::B64)),
            ptx::Op::Branch(_)
            | ptx::Op::BranchTable(_)
            | ptx::Op::Call(_)
            | ptx::Op::Return
            | ptx::Op::Exit
            | ptx::Op::Trap => unreachable!("`unguarded` takes the instructions that branch"),
        };
        match width {
            Some(width) => self.write(results[0], b.value(op, &values, width)),
            None => _ = b.emit(op, &values, &[]),
        }
    }

    fn pack(&mut self, part: Type, instruction: &Instruction) {
        let (b, mut values) = (self.b, self.read_wide(&instruction.arguments, part));
        let bits = part.bits() * values.len() as u32;
        if part.bits() < 32 {
            values = values.chunks(32 / part.bits() as usize).map(|parts| b.pack(parts, part.bits())).collect();
        }
        if bits >= 64 && part != B64 {
            values = values.chunks(2).map(|halves| b.join(halves[0], halves[1])).collect();
        }
        match bits {
            128 => self.write_all(&instruction.results, &values, Type::B128),
            _ => self.write(instruction.results[0], values[0]),
        }
    }

    fn unpack(&mut self, part: Type, instruction: &Instruction) {
        let (b, bits) = (self.b, part.bits() * instruction.results.len() as u32);
        let whole = [B64, Type::B128].into_iter().find(|ty| ty.bits() == bits).unwrap_or(B32);
        let mut values = self.read_wide(&instruction.arguments, whole);
        if bits >= 64 && part != B64 {
            values = values.iter().flat_map(|&value| b.halves(value)).collect();
        }
        for (index, &result) in (0..).zip(&instruction.results) {
            let (bit, unit) = (index * part.bits(), part.bits().max(32));
            self.write(result, b.shr(values[(bit / unit) as usize], u64::from(bit % unit), false));
        }
    }

    fn image(&mut self, op: ptx::ImageOp, form: ptx::ImageForm, instruction: &Instruction) {
        // The handle comes first, then a layer and three coordinates, and then what a surface instruction stores.
        let ty = |index: usize| match index {
            0 => B64,
            5.. if form.texel.bits() == 64 => B64,
            _ => B32,
        };
        let read = |(index, operand): (usize, &Operand)| self.read(*operand, ty(index));
        let arguments: Values = instruction.arguments.iter().enumerate().map(read).collect();
        let widths = &[Width::of(form.texel); 4][..instruction.results.len()];
        let values = self.b.emit(Op::Image(op, form), &arguments, widths);
        self.write_all(&instruction.results, &values, form.texel);
    }
}
