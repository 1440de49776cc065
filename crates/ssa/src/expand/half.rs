//! Arithmetic in `.f16` and `.bf16`. One such value is in the low half of a word, with zeros above it.

use cuvee_ptx::Type::{self, Bf16, F16, F32};
use cuvee_ptx::ir::Comparison::{self, Eq, Gt, Lt, Ne};
use cuvee_ptx::ir::{FloatMode, FloatOp};

use super::{Expander, Subnormals};
use crate::evaluate::Format;
use crate::{Arithmetic, Binary, Float, Native, Op, Precision, Value, Values, Width};

const SIGN: u64 = 0x8000;

impl Expander<'_, '_> {
    /// The type may be packed.
    pub(super) fn halves_arithmetic(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let lane = ty.lane();
        if !mode.ftz {
            let signs = if ty.is_packed() { SIGN << 16 | SIGN } else { SIGN };
            let whole = match op {
                FloatOp::Abs => Some(self.and(values[0], !signs)),
                FloatOp::Neg => Some(self.xor(values[0], signs)),
                _ => self.native_half(op, ty, mode, values),
            };
            match whole {
                Some(whole) if !mode.saturate && !mode.relu => return whole,
                Some(whole) => return self.by_lanes(ty, ty, &[whole], |result| self.clamp(result[0], lane, mode)),
                None => {}
            }
        }
        self.by_lanes(ty, ty, values, |values| {
            let operands: Values = values.iter().map(|&value| self.operand(value, lane, mode.ftz)).collect();
            self.clamp(self.half_arithmetic(op, lane, mode, &operands), lane, mode)
        })
    }

    fn native_half(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Option<Value> {
        let gpu = self.gpu.filter(|gpu| gpu.halves && ty.lane() == F16)?;
        let is_plain_extreme = gpu.orders_zeros && !mode.keep_nan && !mode.xor_sign;
        let op = match op {
            FloatOp::Add => Float::Add,
            FloatOp::Sub => Float::Sub,
            FloatOp::Mul => Float::Mul,
            FloatOp::Fma if gpu.fuses_halves => Float::Fma,
            FloatOp::Min if is_plain_extreme => Float::Min,
            FloatOp::Max if is_plain_extreme => Float::Max,
            _ => return None,
        };
        let precision = if mode.may_contract && !mode.ftz { Precision::MayContract } else { Precision::Exact };
        Some(self.native(Native::Half { op, packed: ty.is_packed(), precision }, values))
    }

    /// The operands are already flushed.
    fn half_arithmetic(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let result = self.native_half(op, ty, mode, values).unwrap_or_else(|| match op {
            FloatOp::Abs => self.and(values[0], SIGN - 1),
            FloatOp::Neg => self.xor(values[0], SIGN),
            FloatOp::Min | FloatOp::Max => self.half_extreme(op == FloatOp::Max, ty, mode, [values[0], values[1]]),
            _ => self.through_single(op, ty, mode, values),
        });
        match op {
            _ if !mode.ftz => result,
            FloatOp::Abs | FloatOp::Neg | FloatOp::Min | FloatOp::Max => result,
            // Whether the smallest normal number stays depends on digits that have been rounded away.
            FloatOp::Mul | FloatOp::Fma => {
                let is_tiny =
                    self.compare(self.sub(self.and(result, SIGN - 1), 1), Lt, Format::of(ty).smallest_normal());
                self.evaluate_if(is_tiny, Arithmetic::Float(op, ty, mode), values, result)
            }
            _ => self.flush(result, ty),
        }
    }

    /// Single precision has more than twice the digits of either half format, so rounding twice is harmless for one
    /// operation. A product is even exact, while it stays in range.
    fn through_single(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let wide: Values = values.iter().map(|&value| self.widen(value, ty)).collect();
        let result = match op {
            FloatOp::Fma => self.sum_rounded_to_odd(self.times(wide[0], wide[1]), wide[2]),
            _ => self.nearest(
                op,
                F32,
                FloatMode { may_contract: false, ftz: mode.ftz && mode.approximate, ..mode },
                &wide,
            ),
        };
        let result = self.narrow(result, F32, ty, FloatMode::default());
        let is_safe = op != FloatOp::Fma && self.subnormals() == Subnormals::Kept;
        if ty != Bf16 || mode.approximate || is_safe {
            return result;
        }
        // `.bf16` has the whole range of single precision. Between 2^-50 and 2^50, no step comes near its ends.
        let is_extreme = |&value: &Value| {
            let (size, power) = (self.and(value, SIGN - 1), |exponent: u64| exponent << Format::of(Bf16).digits);
            match op {
                FloatOp::Fma => {
                    self.and(self.is_outside(size, power(127 - 50)..power(127 + 50)), self.compare(size, Ne, 0))
                }
                _ => self.compare(self.sub(size, 1), Lt, power(127 - 50)),
            }
        };
        let is_rare = values.iter().map(is_extreme).fold(self.truth(false), |any, one| self.or(any, one));
        self.evaluate_if(is_rare, Arithmetic::Float(op, ty, mode), values, result)
    }

    /// An inexact sum gets an odd last bit. That stands for all that was lost, so a second rounding is right.
    fn sum_rounded_to_odd(&self, a: Value, b: Value) -> Value {
        let (sum, error) = self.two_sum(a, b);
        let inward = self.add(sum, self.shr(self.xor(sum, error), 31, true));
        self.select(self.float_compare(self.abs(error), Gt, self.word(0)), self.or(inward, 1), sum)
    }

    pub(super) fn is_nan_half(&self, value: Value, ty: Type) -> Value {
        self.compare(self.and(value, SIGN - 1), Gt, Format::of(ty).infinity())
    }

    fn half_extreme(&self, largest: bool, ty: Type, mode: FloatMode, operands: [Value; 2]) -> Value {
        let [a, b] = operands.map(|value| if mode.xor_sign { self.and(value, SIGN - 1) } else { value });
        // With the magnitude of a negative number flipped, the bits are in order as signed integers.
        let [a_rank, b_rank] = [a, b].map(|value| {
            let extended = self.field(value, 0, 16, true);
            self.xor(extended, self.shr(extended, 17, false))
        });
        let [a_is_nan, b_is_nan] = [a, b].map(|value| self.is_nan_half(value, ty));
        let a_wins = self.compare_as(if largest { Gt } else { Lt }, true, a_rank, b_rank);
        let mut number = self.select(self.or(b_is_nan, self.and(a_wins, self.not(a_is_nan))), a, b);
        if mode.xor_sign {
            number = self.or(number, self.and(self.xor(operands[0], operands[1]), SIGN));
        }
        let is_nan = self.binary(if mode.keep_nan { Binary::Or } else { Binary::And }, a_is_nan, b_is_nan);
        self.select(is_nan, Format::of(ty).nan(), number)
    }

    pub(super) fn compare_halves(&self, comparison: Comparison, unordered: bool, ty: Type, pair: [Value; 2]) -> Value {
        if ty == F16 || self.subnormals() == Subnormals::Kept {
            let wide = pair.map(|value| self.widen(value, ty));
            return self.value(Op::FloatCompare { comparison, unordered }, &wide, Width::Pred);
        }
        // The device would take a subnormal `.bf16` for zero.
        let [a, b] = pair.map(|value| {
            let size = self.and(value, SIGN - 1);
            self.select(self.compare(size, Eq, value), size, self.neg(size))
        });
        let ordered = match comparison {
            Comparison::Always | Comparison::Never => self.truth(comparison == Comparison::Always),
            _ => self.compare_as(comparison, true, a, b),
        };
        let has_nan = self.or(self.is_nan_half(pair[0], ty), self.is_nan_half(pair[1], ty));
        if unordered { self.or(ordered, has_nan) } else { self.and(ordered, self.not(has_nan)) }
    }
}
