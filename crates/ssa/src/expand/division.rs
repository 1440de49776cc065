//! Quotients and square roots. A CPU has them exact. A GPU has estimates, which multiply-adds refine.

use cuvee_ptx::Type::{self, F32, F64};
use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Le, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp};

use super::{Accuracy, Expander, Subnormals};
use crate::evaluate::Format;
use crate::{Arithmetic, Float, Native, Op, Precision, Unary, Value, Width};

impl Expander<'_, '_> {
    pub(super) fn is_accurate(&self, level: Accuracy) -> bool {
        self.gpu_has(|gpu| gpu.accuracy >= level)
    }

    /// A double-precision operand must lie within the range of single precision.
    pub(super) fn estimate(&self, op: FloatOp, value: Value) -> Value {
        if self.width(value) == Width::B32 {
            return self.native(Native::Estimate(op), &[value]);
        }
        self.unary(Unary::Promote, self.estimate(op, self.unary(Unary::Demote, value, Width::B32)), Width::B64)
    }

    /// In single precision, to within a few units in the last place, for a divisor that is neither tiny nor huge.
    pub(super) fn rough_quotient(&self, a: Value, b: Value) -> Value {
        match self.gpu {
            Some(_) => self.times(a, self.estimate(FloatOp::Rcp, b)),
            None => self.float(Float::Div, &[a, b]),
        }
    }

    /// Rounds to nearest, or keeps within the bounds of an approximate form.
    pub(super) fn division_or_root(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let (width, last) = (Width::of(ty), values[values.len() - 1]);
        let (one, precision) =
            (self.number(width, 1.0), if mode.approximate { Precision::Approximate } else { Precision::Exact });
        let primitive = |op, values: &[Value]| self.value(Op::Float(op, precision), values, width);
        let dividend = if values.len() == 2 { values[0] } else { one };
        if mode.approximate && ty == F32 && self.is_accurate(Accuracy::Roots) {
            return self.by_estimate(op, mode.ftz, dividend, last);
        }
        let refines = self.gpu.is_some() && !(ty == F64 && self.is_accurate(Accuracy::Nvidia));
        let quotient = || match refines {
            true => self.quotient(ty, mode, dividend, last),
            false => primitive(Float::Div, &[dividend, last]),
        };
        match op {
            FloatOp::Sqrt | FloatOp::Rsqrt if self.gpu.is_some() => self.root(op, ty, mode, last),
            FloatOp::Sqrt => primitive(Float::Sqrt, values),
            FloatOp::Rsqrt => primitive(Float::Div, &[one, primitive(Float::Sqrt, values)]),
            // A GPU multiplies by the reciprocal, which is 0 for a huge divisor.
            FloatOp::DivApproximate => {
                let is_huge = self.float_compare(self.abs(last), Gt, self.single(2f64.powi(126)));
                self.select(is_huge, self.times(dividend, self.and(last, Format::of(F32).sign())), quotient())
            }
            _ => quotient(),
        }
    }

    fn root(&self, op: FloatOp, ty: Type, mode: FloatMode, x: Value) -> Value {
        // Further out, a remainder could be subnormal, or a double would not fit in a single.
        let [low, high] =
            [if ty == F32 { -77 } else { -125 }, 127].map(|exponent| self.power_in_top_word(ty, exponent));
        let usual = if op == FloatOp::Sqrt { self.refined_root(x) } else { self.refined_rsqrt(x) };
        self.evaluate_if(self.is_outside(self.top_word(x), low..high), Arithmetic::Float(op, ty, mode), &[x], usual)
    }

    /// The word with the sign and the exponent.
    fn top_word(&self, value: Value) -> Value {
        if self.width(value) == Width::B32 { value } else { self.unary(Unary::High, value, Width::B32) }
    }

    fn power_in_top_word(&self, ty: Type, exponent: i32) -> u64 {
        let format = Format::of(ty);
        ((format.bias() + exponent) as u64) << (format.digits % 32)
    }

    /// The approximate forms. The estimates know no subnormals, so an operand that is or leads to one is scaled.
    fn by_estimate(&self, op: FloatOp, ftz: bool, dividend: Value, x: Value) -> Value {
        let power = |exponent| self.single(2f64.powi(exponent));
        let is_tiny = if ftz { self.truth(false) } else { self.float_compare(self.abs(x), Lt, power(-126)) };
        let is_huge = match op {
            FloatOp::Rcp if ftz => self.truth(false),
            FloatOp::Rcp | FloatOp::Div => self.float_compare(self.abs(x), Gt, power(126)),
            _ => self.truth(false),
        };
        let scaled_if = |condition, value, exponent| self.select(condition, self.times(value, power(exponent)), value);
        let scaled = |value| scaled_if(is_huge, scaled_if(is_tiny, value, 24), -2);
        match op {
            FloatOp::Sqrt => scaled_if(is_tiny, self.estimate(op, scaled(x)), -12),
            FloatOp::Rsqrt => scaled_if(is_tiny, self.estimate(op, scaled(x)), 12),
            FloatOp::Rcp => scaled(self.estimate(op, scaled(x))),
            _ => self.flushed_by_fma(self.times(scaled(dividend), self.estimate(FloatOp::Rcp, scaled(x))), ftz),
        }
    }

    fn quotient(&self, ty: Type, mode: FloatMode, a: Value, b: Value) -> Value {
        let (width, format) = (Width::of(ty), Format::of(ty));
        let power = |exponent| self.number(width, 2f64.powi(exponent));
        let is_below = |value, exponent| match self.as_constant(value) {
            Some(bits) => self.truth(format.decode(bits).abs() < 2f64.powi(exponent)),
            None => {
                let below = Op::FloatCompare { comparison: Lt, unordered: true };
                self.value(below, &[self.abs(value), power(exponent)], Width::Pred)
            }
        };
        let (usual, least) = (self.refined_quotient(a, b), 1 - format.bias());
        let is_outside = |value, low, high| {
            let [low, high] = [low, high].map(|exponent| self.power_in_top_word(ty, exponent));
            self.is_outside(self.and(self.top_word(value), 0x7fff_ffff), low..high)
        };
        // A step that overflows ends in a NaN, or in the infinity that is due, unless a second look undoes that.
        let is_extreme = match self.needs_no_second_look(a) {
            true => is_below(usual, least + 2),
            false => is_outside(usual, least + 2, format.bias()),
        };
        // With a dividend this small, a remainder could be subnormal.
        let mut is_rare = self.or(is_below(a, least + 2 * format.digits as i32 + 3), is_extreme);
        // A subnormal estimate, or the estimate for a subnormal, lacks digits. A device that flushes makes the
        // quotient 0 or a NaN, which the test above finds.
        is_rare = match self.subnormals() {
            Subnormals::Flushed => is_rare,
            Subnormals::FlushedByFma if ty == F32 => self.or(is_rare, is_below(b, -126)),
            _ => self.or(is_rare, is_outside(b, -126, 126)),
        };
        self.evaluate_if(is_rare, Arithmetic::Float(FloatOp::Div, ty, mode), &[a, b], usual)
    }

    /// Whether one correction is known to be enough. With any other estimate it can miss the last bit.
    fn needs_no_second_look(&self, value: Value) -> bool {
        self.width(value) == Width::B32 && self.is_accurate(Accuracy::Nvidia)
    }

    /// The nearest number to `a / b`, if no step leaves the normal range.
    pub(super) fn refined_quotient(&self, a: Value, b: Value) -> Value {
        let width = self.width(a);
        let (one, minus_b) = (self.number(width, 1.0), self.negated(b));
        let estimate = self.estimate(FloatOp::Rcp, b);
        let error = self.fma(minus_b, estimate, one);
        // A step of second order doubles the digits, and one of third order triples them.
        let step = if width == Width::B64 { self.fma(error, error, error) } else { error };
        let reciprocal = self.fma(step, estimate, estimate);
        let remainder = |quotient| self.fma(minus_b, quotient, a);
        let first = self.times(a, reciprocal);
        let close = if a == one { reciprocal } else { self.fma(remainder(first), reciprocal, first) };
        if self.needs_no_second_look(a) {
            return close;
        }
        // The answer is this or its neighbour on the side of the remainder, whichever leaves less.
        let rest = remainder(close);
        let neighbour = self.add(close, self.or(self.shr(self.xor(rest, a), u64::from(width.bits() - 1), true), 1));
        self.select(self.float_compare(self.abs(remainder(neighbour)), Lt, self.abs(rest)), neighbour, close)
    }

    /// Within one unit in the last place of `1 / sqrt(x)`.
    pub(super) fn refined_rsqrt(&self, x: Value) -> Value {
        let (number, estimate) = (|value| self.number(self.width(x), value), self.estimate(FloatOp::Rsqrt, x));
        let error = self.fma(self.negated(self.times(x, estimate)), estimate, number(1.0));
        self.fma(self.fma(error, number(0.375), number(0.5)), self.times(error, estimate), estimate)
    }

    /// The nearest number to the root of `x`, if no step leaves the normal range.
    pub(super) fn refined_root(&self, x: Value) -> Value {
        let width = self.width(x);
        let inverse = if width == Width::B32 { self.estimate(FloatOp::Rsqrt, x) } else { self.refined_rsqrt(x) };
        let excess = |a, b| self.fma(self.negated(a), b, x);
        let first = self.times(x, inverse);
        let close = self.fma(excess(first, first), self.times(inverse, self.number(width, 0.5)), first);
        if self.needs_no_second_look(x) {
            return close;
        }
        // Tuckerman's test: a root is the nearest if `x` lies between its products with its two neighbours.
        let (below, above, zero) = (self.sub(close, 1), self.add(close, 1), self.number(width, 0.0));
        let root = self.select(self.float_compare(excess(below, close), Le, zero), below, close);
        self.select(self.float_compare(excess(above, close), Gt, zero), above, root)
    }

    /// `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64`, which read and write only the upper word. Its 20 digits fit
    /// in single precision.
    pub(super) fn upper_word_estimate(&self, op: FloatOp, value: Value) -> Value {
        const DIGITS: u64 = 20;
        let (single, is_root) = (Format::of(F32), op == FloatOp::RsqrtUpper);
        let (one, infinity) = (self.power_in_top_word(F64, 0), self.power_in_top_word(F64, 1024));
        let word = self.top_word(value);
        let (size, sign) = (self.and(word, single.sign() - 1), self.and(word, single.sign()));
        // The operand is a power of 2, or for a root of 4, times a number from 1 up to that.
        let (unbiased, rest) = (self.sub(size, one), (1 << (DIGITS + u64::from(is_root))) - 1);
        let near_one = self.add(self.shl(self.and(unbiased, rest), 3), single.one());
        let inverse = match self.gpu {
            Some(_) => self.estimate(if is_root { FloatOp::Rsqrt } else { FloatOp::Rcp }, near_one),
            None if is_root => self.rough_quotient(self.single(1.0), self.float(Float::Sqrt, &[near_one])),
            None => self.rough_quotient(self.single(1.0), near_one),
        };
        let digits = self.add(self.shr(self.sub(inverse, single.one() - 4), 3, true), one);
        let mut result = self.sub(digits, self.shr(self.and(unbiased, !rest), u64::from(is_root), true));
        result = self.select(self.compare_as(Lt, true, result, 1 << DIGITS), 0, result);
        let is_zero = self.compare(size, Lt, 1 << DIGITS);
        result = self.select(is_zero, infinity, self.select(self.compare(size, Eq, infinity), 0, result));
        let mut is_nan = self.compare(size, Gt, infinity);
        if is_root {
            is_nan = self.or(is_nan, self.compare(word, Ge, single.sign() | 1 << DIGITS));
        }
        self.join(self.word(0), self.select(is_nan, single.nan(), self.or(result, sign)))
    }
}
