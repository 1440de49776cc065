//! Double precision in the directed rounding modes, for which the host has no wider type to work in.

use cuvee_ptx::ir::{FloatOp, Rounding};
use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

fn round(rounding: Rounding) -> Round {
    match rounding {
        Rounding::NearestEven => Round::NearestTiesToEven,
        Rounding::NearestAway => Round::NearestTiesToAway,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    }
}

pub fn from_integer(integer: i128, rounding: Rounding) -> u64 {
    Double::from_i128_r(integer, round(rounding)).value.to_bits() as u64
}

pub fn arithmetic(op: FloatOp, rounding: Rounding, bits: [u64; 3]) -> u64 {
    let ([a, b, c], round) = (bits.map(|bits| Double::from_bits(bits.into())), round(rounding));
    let result = match op {
        FloatOp::Add => a.add_r(b, round),
        FloatOp::Sub => a.sub_r(b, round),
        FloatOp::Mul => a.mul_r(b, round),
        FloatOp::Fma => a.mul_add_r(b, c, round),
        FloatOp::Div => a.div_r(b, round),
        FloatOp::Rcp => Double::from_bits(1f64.to_bits().into()).div_r(a, round),
        _ => return square_root(f64::from_bits(bits[0]), rounding).to_bits(),
    };
    result.value.to_bits() as u64
}

fn square_root(value: f64, rounding: Rounding) -> f64 {
    let root = value.sqrt();
    // Scaling keeps the remainder of a tiny square from underflowing.
    let scale = if value < 1.0 { 2f64.powi(200) } else { 1.0 };
    let excess = (root * scale).mul_add(root * scale, -(value * scale * scale));
    match rounding {
        Rounding::Up if excess < 0.0 => root.next_up(),
        Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down(),
        _ => root,
    }
}
