//! Atomics, and the barriers that live in shared memory.
//!
//! Only one host thread ever touches a block's shared memory, so there a plain read and write is atomic.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, Value};
use cuvee_ptx::ir::{Access, AtomicOp, MemoryBarrierOp};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::evaluate::Format;
use cuvee_ssa::{Arithmetic, Binary, Float, InstData, Width};

use crate::arena::FIRST_RESULT_ROW;
use crate::codegen::Emitter;
use crate::codegen::values::{ALLOWED, Values, integer_type, sized_type};
use crate::runtime::Task;

fn host_operation(op: AtomicOp, ty: Type) -> Option<AtomicRmwOp> {
    Some(match op {
        _ if ty.is_float() || ty == Type::B128 => return None,
        AtomicOp::Add => AtomicRmwOp::Add,
        AtomicOp::And => AtomicRmwOp::And,
        AtomicOp::Or => AtomicRmwOp::Or,
        AtomicOp::Xor => AtomicRmwOp::Xor,
        AtomicOp::Exchange => AtomicRmwOp::Xchg,
        _ => return None,
    })
}

impl Emitter<'_> {
    pub fn atomic(&mut self, op: AtomicOp, access: Access, ty: Type, inst: &InstData, arguments: &[Value]) -> Values {
        let (word, halves) = (sized_type(ty.bytes()), if ty == Type::B128 { 2 } else { 1 });
        let lanes = inst.results.len() / halves;
        let place = self.checked_place(arguments[0], access, ty.bytes() * lanes as u32, true);
        let operand = |parts: &[Value]| match *parts {
            [low, high] => {
                let [low, high] = [low, high].map(|half| self.bits_of(half));
                self.ins().iconcat(low, high)
            }
            _ => self.resize(parts[0], word),
        };
        let (operands, mut results): (Values, _) =
            (arguments[1..].chunks(halves).map(operand).collect(), Values::new());
        for (lane, operands) in (0..).zip(operands.chunks(operands.len() / lanes)) {
            let pointer = self.plus(place.base, i64::from(place.offset) + lane * i64::from(ty.bytes()));
            let old = if matches!(access.space, Space::Shared | Space::Local) {
                self.update_privately(op, ty, pointer, operands)
            } else if op == AtomicOp::CompareExchange {
                self.ins().atomic_cas(ALLOWED, pointer, operands[0], operands[1])
            } else if let Some(operation) = host_operation(op, ty) {
                self.ins().atomic_rmw(word, ALLOWED, operation, pointer, operands[0])
            } else {
                self.update_in_a_loop((op, access.space, ty), pointer, operands)
            };
            match halves {
                1 => results.push(self.resize(old, integer_type(Width::of(ty)))),
                _ => results.extend(<[_; 2]>::from(self.ins().isplit(old))),
            }
        }
        results
    }

    /// Returns the old bits.
    pub fn update_privately(&mut self, op: AtomicOp, ty: Type, pointer: Value, operands: &[Value]) -> Value {
        let old = self.ins().load(sized_type(ty.bytes()), ALLOWED, pointer, 0);
        let new = self.updated(op, ty, old, operands);
        self.ins().store(ALLOWED, new, pointer, 0);
        old
    }

    fn update_in_a_loop(
        &mut self,
        (op, space, ty): (AtomicOp, Space, Type),
        pointer: Value,
        operands: &[Value],
    ) -> Value {
        let ([attempt, next], word) = (std::array::from_fn(|_| self.builder.create_block()), sized_type(ty.bytes()));
        let first = self.ins().load(word, ALLOWED, pointer, 0);
        self.jump(attempt, &[first]);
        let old = self.builder.append_block_param(attempt, word);
        self.continue_in(attempt);
        let mut new = self.updated(op, ty, old, operands);
        // The GPU's adder for global memory has no single-precision subnormals.
        if ty == Type::F32 {
            let [flushed_old, flushed_operand] = [old, operands[0]].map(|value| self.flush_single(value));
            let sum = self.updated(op, ty, flushed_old, &[flushed_operand]);
            let flushed = self.flush_single(sum);
            let is_shared = (space == Space::Generic).then(|| self.is_space(Space::Shared, pointer));
            new = is_shared.map_or(flushed, |is_shared| self.ins().select(is_shared, new, flushed));
        }
        let found = self.ins().atomic_cas(ALLOWED, pointer, old, new);
        let won = self.ins().icmp(IntCC::Equal, found, old);
        self.ins().brif(won, next, &[], attempt, &[found.into()]);
        self.continue_in(next);
        old
    }

    fn flush_single(&mut self, bits: Value) -> Value {
        let format = Format::of(Type::F32);
        let [exponent, sign] = [format.infinity(), format.sign()].map(|mask| self.ins().band_imm_u(bits, mask as i64));
        self.ins().select(exponent, bits, sign)
    }

    /// The bits that an atomic leaves in memory.
    fn updated(&mut self, op: AtomicOp, ty: Type, old: Value, operands: &[Value]) -> Value {
        let (operand, signed) = (operands[0], ty.is_signed());
        match op {
            _ if ty.lane().bits() == 16 && ty.is_float() => {
                let new = self.evaluated(Arithmetic::HalfAtomic(op, ty), [old, operand]);
                self.resize(new, self.type_of(old))
            }
            AtomicOp::Add if ty.is_float() => {
                let sum = self.float(Float::Add, &[old, operand]);
                self.bits_of(sum)
            }
            AtomicOp::Add => self.ins().iadd(old, operand),
            AtomicOp::Min => self.binary(Binary::Min { signed }, old, operand, None),
            AtomicOp::Max => self.binary(Binary::Max { signed }, old, operand, None),
            AtomicOp::And => self.ins().band(old, operand),
            AtomicOp::Or => self.ins().bor(old, operand),
            AtomicOp::Xor => self.ins().bxor(old, operand),
            AtomicOp::Exchange => operand,
            AtomicOp::CompareExchange => {
                let matches = self.ins().icmp(IntCC::Equal, old, operand);
                self.ins().select(matches, operands[1], old)
            }
            AtomicOp::Inc => {
                let (wraps, more) =
                    (self.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, old, operand), self.plus(old, 1));
                self.replace_if(wraps, 0, more)
            }
            // Zero wraps to the top, so the minimum covers both ways of starting again.
            AtomicOp::Dec => {
                let less = self.plus(old, -1);
                self.ins().umin(less, operand)
            }
        }
    }

    fn evaluated(&mut self, arithmetic: Arithmetic, operands: [Value; 2]) -> Value {
        for (row, operand) in operands.into_iter().enumerate() {
            let wide = self.resize(operand, I64);
            self.set_row(row, &[wide]);
        }
        let callout = self.callout(Task::Evaluate(arithmetic), vec![Width::B64; 2], vec![Width::B64]);
        let only_lane = self.constant(I64, 1);
        self.call_runtime(callout, only_lane);
        self.row(FIRST_RESULT_ROW, I64, 0)
    }

    pub fn memory_barrier(&mut self, op: MemoryBarrierOp, access: Access, arguments: &[Value]) -> Value {
        let tests = matches!(op, MemoryBarrierOp::TestState | MemoryBarrierOp::TestParity);
        let place = self.checked_place(arguments[0], access, 8, !tests);
        let old = self.ins().load(I64, ALLOWED, place.base, place.offset);
        let outcome = self.evaluated(Arithmetic::MemoryBarrier(op), [old, arguments[1]]);
        if tests {
            return outcome;
        }
        self.ins().store(ALLOWED, outcome, place.base, place.offset);
        old
    }
}
