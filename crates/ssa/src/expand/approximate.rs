//! The approximate functions in single precision: a GPU's own where they are close enough, and otherwise series that
//! are well within the manual's error bounds.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI, TAU};

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};

use super::{Accuracy, Expander};
use crate::evaluate::Format;
use crate::{Arithmetic, Float, Unary, Value, Width};

/// A sum with this is rounded to a whole number, which is then in its lowest bits.
const ROUNDER: f64 = 12_582_912.0;
/// Beyond this, two floats do not hold enough digits of pi.
const MAX_ANGLE: f32 = 32768.0;

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

impl Expander<'_, '_> {
    /// The sum of `coefficient(n) * x^n` for each `n` up to `degree`.
    fn series(&self, x: Value, degree: i32, coefficient: impl Fn(i32) -> f64) -> Value {
        let step = |sum, n| self.float(Float::Fma, &[sum, x, self.single(coefficient(n))]);
        (0..degree).rev().fold(self.single(coefficient(degree)), step)
    }

    pub(super) fn approximate(&self, op: FloatOp, mode: FloatMode, x: Value) -> Value {
        let format = Format::of(Type::F32);
        let (usual, is_special) = match op {
            FloatOp::Ex2 | FloatOp::Lg2 if self.is_accurate(Accuracy::Powers) => {
                return self.own_power(op, mode.ftz, x);
            }
            FloatOp::Sin | FloatOp::Cos if self.is_accurate(Accuracy::Nvidia) => return self.estimate(op, x),
            FloatOp::Ex2 => return self.power_of_two(x),
            FloatOp::Tanh if self.is_accurate(Accuracy::Powers) => return self.own_tangent(x),
            FloatOp::Tanh => return self.hyperbolic_tangent(x),
            FloatOp::Lg2 => (self.logarithm(x), self.is_outside(x, format.smallest_normal()..format.infinity())),
            _ => (self.sine(x, op == FloatOp::Cos), self.compare(self.abs(x), Ge, u64::from(MAX_ANGLE.to_bits()))),
        };
        self.evaluate_if(is_special, Arithmetic::Float(op, Type::F32, mode), &[x], usual)
    }

    /// The operands that [`approximate`](Self::approximate) leaves out.
    pub(super) fn approximate_edge(&self, op: FloatOp, ftz: bool, x: Value) -> Value {
        let format = Format::of(Type::F32);
        if op != FloatOp::Lg2 {
            // PTX gives no bound this far out. Like a GPU, this keeps only the fraction of a turn.
            let turns = self.times(x, self.single(1.0 / TAU));
            let fraction = self.float(Float::Sub, &[turns, self.float(Float::Round(Rounding::NearestEven), &[turns])]);
            return self.sine(self.times(fraction, self.single(TAU)), op == FloatOp::Cos);
        }
        let whole = self.unary(Unary::IntegerToFloat { signed: true }, x, Width::B32);
        let subnormal = self.float(Float::Sub, &[self.logarithm(whole), self.single(149.0)]);
        let not_finite = self.select(self.compare(x, Eq, format.infinity()), x, self.word(format.nan()));
        let result = self.select(self.compare(x, Lt, format.smallest_normal()), subnormal, not_finite);
        let is_zero = self.compare(self.and(x, if ftz { format.infinity() } else { format.nan() }), Eq, 0);
        self.select(is_zero, self.single(f64::NEG_INFINITY), result)
    }

    /// The device's power of two or its logarithm. These know no subnormals, so an operand is moved past them.
    fn own_power(&self, op: FloatOp, ftz: bool, x: Value) -> Value {
        if ftz {
            return self.estimate(op, x);
        }
        let limit = if op == FloatOp::Ex2 { -126.0 } else { 2f64.powi(-126) };
        let is_tiny = self.float_compare(x, Lt, self.single(limit));
        if op == FloatOp::Ex2 {
            let power = self.estimate(op, self.select(is_tiny, self.times(x, self.single(0.5)), x));
            return self.select(is_tiny, self.times(power, power), power);
        }
        let logarithm = self.estimate(op, self.select(is_tiny, self.times(x, self.single(2f64.powi(24))), x));
        self.select(is_tiny, self.float(Float::Sub, &[logarithm, self.single(24.0)]), logarithm)
    }

    fn own_tangent(&self, x: Value) -> Value {
        let power = self.estimate(FloatOp::Ex2, self.times(x, self.single(2.0 * LOG2_E)));
        let inverse = self.estimate(FloatOp::Rcp, self.float(Float::Add, &[power, self.single(1.0)]));
        let far = self.fma(inverse, self.single(-2.0), self.single(1.0));
        // Near 0, that difference loses its digits, and `x` itself is close enough.
        self.select(self.float_compare(self.abs(x), Lt, self.single(1.0 / 128.0)), x, far)
    }

    fn power_of_two(&self, x: Value) -> Value {
        // In this order of operands, a NaN passes through.
        let x = self.lesser(self.single(129.0), self.greater(self.single(-160.0), x));
        let rounded = self.float(Float::Add, &[x, self.single(ROUNDER)]);
        let fraction = self.float(Float::Sub, &[x, self.float(Float::Sub, &[rounded, self.single(ROUNDER)])]);
        let power = self.series(fraction, 7, |n| LN_2.powi(n) / factorial(n));
        // Two factors reach the subnormals and infinity, which one cannot.
        let (whole, one) = (self.shl(rounded, 23), Format::of(Type::F32).one());
        let half = self.shl(self.shr(rounded, 1, false), 23);
        [half, self.sub(whole, half)]
            .into_iter()
            .fold(power, |product, part| self.float(Float::Mul, &[product, self.add(part, one)]))
    }

    /// For a positive, normal number.
    fn logarithm(&self, x: Value) -> Value {
        let exponent = self.shr(self.sub(x, self.single(FRAC_1_SQRT_2)), 23, true);
        let near_one = self.sub(x, self.shl(exponent, 23));
        let [below, above] = [Float::Sub, Float::Add].map(|op| self.float(op, &[near_one, self.single(1.0)]));
        let ratio = self.rough_quotient(below, above);
        let series = self.series(self.times(ratio, ratio), 4, |n| 2.0 * LOG2_E / f64::from(2 * n + 1));
        self.float(
            Float::Fma,
            &[series, ratio, self.unary(Unary::IntegerToFloat { signed: true }, exponent, Width::B32)],
        )
    }

    fn sine(&self, x: Value, is_cosine: bool) -> Value {
        let rounded = self.float(Float::Fma, &[x, self.single(FRAC_1_PI), self.single(ROUNDER)]);
        let half_turns = self.float(Float::Sub, &[rounded, self.single(ROUNDER)]);
        // Both parts of pi are positive, so that -0 keeps its sign.
        let most = f64::from((PI as f32).next_down());
        let subtract = |rest, part: f64| self.float(Float::Fma, &[half_turns, self.single(-part), rest]);
        let angle = [most, PI - most].into_iter().fold(x, subtract);
        let square = self.times(angle, angle);
        let series = self.series(square, 6, |n| (-1f64).powi(n) / factorial(2 * n + i32::from(!is_cosine)));
        let value = match is_cosine {
            true => series,
            false => self.lesser(self.single(1.0), self.greater(self.single(-1.0), self.times(series, angle))),
        };
        self.xor(value, self.shl(rounded, 31))
    }

    fn hyperbolic_tangent(&self, x: Value) -> Value {
        let size = self.abs(x);
        let power = self.power_of_two(self.float(Float::Mul, &[size, self.single(2.0 * LOG2_E)]));
        let rest = self.rough_quotient(self.single(2.0), self.float(Float::Add, &[power, self.single(1.0)]));
        let far = self.float(Float::CopySign, &[self.float(Float::Sub, &[self.single(1.0), rest]), x]);
        // Near 0, that difference loses its digits.
        let coefficients = [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0];
        let series = self.series(self.times(x, x), 3, |n| coefficients[n as usize]);
        self.select(self.float_compare(size, Lt, self.single(0.25)), self.times(series, x), far)
    }
}
