//! Single-precision sums and fused multiply-adds in the directed rounding modes, which `expf` and its kin use.
//!
//! The result is rounded to nearest, and then moved one step if that was the wrong way.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};

use crate::evaluate::Format;
use crate::{Arithmetic, Builder, Float, Unary, Value, Width};

/// A result that is rounded to nearest.
struct Nearest {
    value: Value,
    /// Whether the exact result is above it, and whether below.
    is_low: Value,
    is_high: Value,
    /// Whether those two cannot be trusted.
    is_special: Value,
}

impl Builder<'_> {
    pub(super) fn directed_single(&self, op: FloatOp, mode: FloatMode, values: &[Value]) -> Option<Value> {
        let wide = |index: usize| self.unary(Unary::Promote, values[index], Width::B64);
        let is_large = |bits: u64| (8_388_608.0..1e30).contains(&f32::from_bits(bits as u32));
        let nearest = match op {
            FloatOp::Fma if self.as_constant(values[2]).is_some_and(is_large) => self.near_addend(values),
            FloatOp::Fma => self.by_double_sum(self.float(Float::Mul, &[wide(0), wide(1)]), wide(2)),
            FloatOp::Add => self.by_double_sum(wide(0), wide(1)),
            _ => return None,
        };
        let Nearest { value, is_low, is_high, is_special } = nearest;
        // This is 1 or -1: what to add to the bits in order to move up.
        let upward = self.or(self.shr(value, 31, true), 1);
        let (is_wrong, moved) = match mode.rounding {
            Rounding::Up => (is_low, self.add(value, upward)),
            Rounding::Down => (is_high, self.sub(value, upward)),
            _ => (self.select(self.compare_as(Lt, true, value, 0), is_low, is_high), self.sub(value, 1)),
        };
        let usual = self.select(is_wrong, moved, value);
        Some(self.evaluate_if(is_special, Arithmetic::Float(op, Type::F32, mode), values, usual))
    }

    fn nearest_lacking(&self, value: Value, lacking: Value, is_special: Value) -> Nearest {
        let zero = self.number(self.width(lacking), 0.0);
        let [is_low, is_high] = [Gt, Lt].map(|comparison| self.float_compare(lacking, comparison, zero));
        Nearest { value, is_low, is_high, is_special }
    }

    /// Adding a large constant is the usual way to round a product to a whole number. While the sum is within a factor
    /// of two of the constant, their difference is exact, and one more multiply-add gives the sign of the error.
    fn near_addend(&self, values: &[Value]) -> Nearest {
        let (sum, addend) = (self.float(Float::Fma, values), values[2]);
        let lacking = self.float(Float::Fma, &[values[0], values[1], self.float(Float::Sub, &[addend, sum])]);
        let octave = Format::of(Type::F32).smallest_normal();
        let is_far = self.compare(self.sub(sum, self.sub(addend, octave)), Ge, 2 * octave);
        // A product of two tiny numbers leaves no trace in the error.
        let [x, y] = [0, 1].map(|index| self.abs(values[index]));
        let is_zero = |value| self.float_compare(value, Eq, self.word(0));
        let vanishes = self.and(is_zero(self.float(Float::Mul, &[x, y])), self.not(is_zero(self.lesser(x, y))));
        self.nearest_lacking(sum, lacking, self.or(is_far, vanishes))
    }

    /// Knuth's two-sum gives the exact error of a sum in double precision.
    fn by_double_sum(&self, a: Value, b: Value) -> Nearest {
        let [add, sub] = [Float::Add, Float::Sub].map(|op| move |x, y| self.float(op, &[x, y]));
        let sum = add(a, b);
        let b_part = sub(sum, a);
        let error = add(sub(a, sub(sum, b_part)), sub(b, b_part));
        let value = self.unary(Unary::Demote, sum, Width::B32);
        let lacking = add(sub(sum, self.unary(Unary::Promote, value, Width::B64)), error);
        // Zeros, tiny numbers, infinities and NaNs each have rules of their own.
        let format = Format::of(Type::F32);
        let least = 2 * format.smallest_normal();
        let is_special =
            self.compare(self.sub(self.and(value, format.sign() - 1), least), Ge, format.infinity() - least);
        self.nearest_lacking(value, lacking, is_special)
    }
}
