//! Sums, products and multiply-adds in the directed rounding modes, which `expf`, `roundf` and their kin use.
//!
//! The result is rounded to nearest, and then moved one step if that was the wrong way.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};

use super::Expander;
use crate::evaluate::Format;
use crate::{Arithmetic, Float, Native, Op, Unary, Value, Width};

/// A result that is rounded to nearest.
struct Nearest {
    value: Value,
    /// It has the sign of the exact result minus `value`.
    lacking: Value,
    /// Whether that cannot be trusted.
    is_special: Value,
}

impl Expander<'_, '_> {
    pub(super) fn directed(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let (arithmetic, width) = (Arithmetic::Float(op, ty, mode), Width::of(ty));
        let is_large = |bits: u64| (8_388_608.0..1e30).contains(&f32::from_bits(bits as u32));
        let rounds_to_whole =
            op == FloatOp::Fma && ty == Type::F32 && self.as_constant(values[2]).is_some_and(is_large);
        let Nearest { value, lacking, is_special } = match op {
            FloatOp::Add => self.by_two_sum(ty, values[0], values[1]),
            FloatOp::Sub => self.by_two_sum(ty, values[0], self.negated(values[1])),
            FloatOp::Mul => {
                let value = self.times(values[0], values[1]);
                let lacking = self.fma(values[0], values[1], self.negated(value));
                let is_special = self.or(self.is_near_the_ends(value, ty), self.has_tiny(ty, [values[0], values[1]]));
                Nearest { value, lacking, is_special }
            }
            FloatOp::Fma if rounds_to_whole => self.near_addend(values),
            FloatOp::Fma if ty == Type::F32 && self.gpu.is_none() => self.by_double_sum(values),
            _ => return self.evaluate(arithmetic, values, width),
        };
        let usual = if rounds_to_whole && mode.rounding != Rounding::Up {
            // The sum is positive, and an error of nothing is +0.
            self.add(value, self.shr(lacking, 31, true))
        } else {
            let zero = self.number(self.width(lacking), 0.0);
            let [is_low, is_high] = [Gt, Lt].map(|comparison| self.float_compare(lacking, comparison, zero));
            // This is 1 or -1: what to add to the bits in order to move up.
            let upward = self.or(self.shr(value, u64::from(width.bits() - 1), true), 1);
            let (is_wrong, moved) = match mode.rounding {
                Rounding::Up => (is_low, self.add(value, upward)),
                Rounding::Down => (is_high, self.sub(value, upward)),
                _ => (self.select(self.compare_as(Lt, true, value, 0), is_low, is_high), self.sub(value, 1)),
            };
            self.select(is_wrong, moved, value)
        };
        self.evaluate_if(is_special, arithmetic, values, usual)
    }

    /// Zeros, infinities and NaNs have rules of their own. The error of a tiny product is subnormal, and a step on
    /// the way to that of a huge sum can overflow.
    fn is_near_the_ends(&self, value: Value, ty: Type) -> Value {
        let format = Format::of(ty);
        let least = u64::from(format.digits * 2 + 4) * format.smallest_normal();
        self.is_outside(self.and(value, format.sign() - 1), least..format.infinity() - 2 * format.smallest_normal())
    }

    /// The rounded sum and its exact error, by Knuth's method.
    pub(super) fn two_sum(&self, a: Value, b: Value) -> (Value, Value) {
        let [add, sub] = [Float::Add, Float::Sub].map(|op| move |x, y| self.float(op, &[x, y]));
        let sum = add(a, b);
        let b_part = sub(sum, a);
        (sum, add(sub(a, sub(sum, b_part)), sub(b, b_part)))
    }

    fn by_two_sum(&self, ty: Type, a: Value, b: Value) -> Nearest {
        let (value, lacking) = self.two_sum(a, b);
        Nearest { value, lacking, is_special: self.or(self.is_near_the_ends(value, ty), self.has_tiny(ty, [a, b])) }
    }

    /// Whether a GPU might flush either operand, or the error of their sum, which is a multiple of their last digits.
    fn has_tiny(&self, ty: Type, operands: [Value; 2]) -> Value {
        if self.gpu.is_none() {
            return self.truth(false);
        }
        let format = Format::of(ty);
        let [a, b] = operands.map(|operand| self.sub(self.and(operand, format.sign() - 1), 1));
        self.compare(self.umin(a, b), Lt, u64::from(format.digits + 2) * format.smallest_normal())
    }

    /// Adding a large constant is the usual way to round a product to a whole number. While the sum is within a factor
    /// of two of the constant, their difference is exact, and one more multiply-add gives the sign of the error.
    fn near_addend(&self, values: &[Value]) -> Nearest {
        let (value, addend) = (self.float(Float::Fma, values), values[2]);
        let lacking = self.fma(values[0], values[1], self.float(Float::Sub, &[addend, value]));
        let factor = self.as_constant(values[1]).map(|bits| f32::from_bits(bits as u32).abs());
        let is_fraction = self.function().producer(values[0]).is_some_and(|it| it.op == Op::Native(Native::Saturate));
        // This is how `expf` uses it.
        if is_fraction && factor.is_some_and(|factor| (1.0..1e6).contains(&factor)) {
            return Nearest { value, lacking, is_special: self.truth(false) };
        }
        let octave = Format::of(Type::F32).smallest_normal();
        let is_far = self.compare(self.sub(value, self.sub(addend, octave)), Ge, 2 * octave);
        // A product of two tiny numbers leaves no trace in the error.
        let [x, y] = [0, 1].map(|index| self.abs(values[index]));
        let is_zero = |value| self.float_compare(value, Eq, self.word(0));
        let vanishes = self.and(is_zero(self.times(x, y)), self.not(is_zero(self.lesser(x, y))));
        Nearest { value, lacking, is_special: self.or(is_far, vanishes) }
    }

    /// In double precision, the product is exact.
    fn by_double_sum(&self, values: &[Value]) -> Nearest {
        let wide = |value| self.unary(Unary::Promote, value, Width::B64);
        let (sum, error) = self.two_sum(self.times(wide(values[0]), wide(values[1])), wide(values[2]));
        let value = self.unary(Unary::Demote, sum, Width::B32);
        let lacking = self.float(Float::Add, &[self.float(Float::Sub, &[sum, wide(value)]), error]);
        Nearest { value, lacking, is_special: self.is_near_the_ends(value, Type::F32) }
    }
}
