//! Directed rounding, the narrow formats, and the approximate functions.
//!
//! A result is worked out in double precision and *rounded to odd*: if it is inexact, its last bit is set. That bit
//! stands for everything that was lost, so the second rounding, to the narrow format, is right in every mode.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{AtomicOp, FloatMode, FloatOp, Rounding};

use super::{Format, double};

/// `nearest` is the rounded result, and `error` has the sign of what it lacks.
fn round_to_odd(nearest: f64, error: f64) -> f64 {
    match error {
        _ if nearest.to_bits() % 2 == 1 => nearest,
        _ if error > 0.0 => nearest.next_up(),
        _ if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

fn sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    // Opposites cancel to -0 when rounding down.
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    // Knuth's two-sum gives the exact error.
    let b_part = sum - a;
    round_to_odd(sum, (a - (sum - b_part)) + (b - b_part))
}

pub fn arithmetic(op: FloatOp, ty: Type, mode: FloatMode, bits: [u64; 3]) -> u64 {
    let rounding = mode.rounding;
    if ty == Type::F64 {
        return double::arithmetic(op, rounding, bits);
    }
    let format = Format::of(ty);
    let [a, b, c] = bits.map(|bits| format.decode(bits));
    // A product of these formats is exact. A quotient or a root that is not lies far from every number of the format.
    let result = match op {
        FloatOp::Add => sum(a, b, rounding),
        FloatOp::Sub => sum(a, -b, rounding),
        FloatOp::Mul => a * b,
        FloatOp::Fma => sum(a * b, c, rounding),
        FloatOp::Div => a / b,
        FloatOp::Rcp => 1.0 / a,
        FloatOp::Sqrt => a.sqrt(),
        FloatOp::Sin => (a as f32).sin().into(),
        FloatOp::Cos => (a as f32).cos().into(),
        FloatOp::Lg2 => (a as f32).log2().into(),
        _ => unreachable!("{op:?} is always expanded"),
    };
    if mode.ftz { encode_flushing(format, result, rounding) } else { format.encode(result, rounding, false) }
}

/// `.ftz` flushes what would be subnormal if it were rounded with all its digits, even if it then rounds up.
fn encode_flushing(format: Format, value: f64, rounding: Rounding) -> u64 {
    let is_tiny = || format.encode(2.0 * value, rounding, false) & !format.sign() < 2 * format.smallest_normal();
    if value.abs() < 1.0 / 1024.0 && is_tiny() {
        return if value.is_sign_negative() { format.sign() } else { 0 };
    }
    format.encode(value, rounding, false)
}

pub fn half_atomic(op: AtomicOp, ty: Type, operands: [u64; 2]) -> u64 {
    let format = Format::of(ty);
    let lane = |shift: u32| {
        let [a, b] = operands.map(|bits| format.decode(bits >> shift & 0xffff));
        let numbers = [a, b].into_iter().filter(|value| !value.is_nan());
        let result = match op {
            AtomicOp::Min => numbers.min_by(f64::total_cmp),
            AtomicOp::Max => numbers.max_by(f64::total_cmp),
            _ => Some(sum(a, b, Rounding::NearestEven)),
        };
        format.encode(result.unwrap_or(f64::NAN), Rounding::NearestEven, false) << shift
    };
    lane(0) | if ty.is_packed() { lane(16) } else { 0 }
}

/// To a floating-point type.
pub fn convert(to: Type, from: Type, mode: FloatMode, bits: u64) -> u64 {
    let value = if from.is_float() {
        // `.rna` drops a NaN's low bits like any others, which can leave an infinity.
        let is_cut = mode.rounding == Rounding::NearestAway && f32::from_bits(bits as u32).is_nan();
        Format::of(from).decode(if is_cut { bits >> 13 << 13 } else { bits })
    } else {
        let spare = 128 - from.bits();
        let integer = if from.is_signed() { i128::from(bits) << spare >> spare } else { bits.into() };
        if to == Type::F64 {
            return double::from_integer(integer, mode.rounding);
        }
        let nearest = integer as f64;
        round_to_odd(nearest, (integer - nearest as i128) as f64)
    };
    if mode.ftz && to == Type::F32 {
        return encode_flushing(Format::of(to), value, mode.rounding);
    }
    let bits = Format::of(to).encode(value, mode.rounding, mode.finite);
    if to == Type::Tf32 { bits << 13 } else { bits }
}
