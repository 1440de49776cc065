//! The primitive operations on constants.

use std::cmp::Ordering;

use cuvee_ptx::ir::Comparison;

use crate::{Binary, Float, Op, Unary, Width};

/// The result of `op`, whose first argument has the width `from`. It is `None` for an operation that is not primitive,
/// and for any that rounds, since the thread that compiles may have any floating-point settings.
pub fn primitive(op: Op, [a, b, _]: [u64; 3], from: Width, to: Width) -> Option<u64> {
    let number = |bits: u64, signed: bool| if signed { i128::from(from.signed(bits)) } else { i128::from(bits) };
    let (sign, amount) = (1 << (from.bits() - 1), b as u32 % from.bits());
    let bits = match op {
        Op::Binary(op) => match op {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::MulHigh { signed } => (number(a, signed).wrapping_mul(number(b, signed)) >> from.bits()) as u64,
            Binary::Div { signed } => number(a, signed).checked_div(number(b, signed)).unwrap_or(-1) as u64,
            Binary::Rem { signed } => number(a, signed).checked_rem(number(b, signed)).unwrap_or(-1) as u64,
            Binary::Min { signed } => number(a, signed).min(number(b, signed)) as u64,
            Binary::Max { signed } => number(a, signed).max(number(b, signed)) as u64,
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a << amount,
            Binary::Shr { signed } => (number(a, signed) >> amount) as u64,
            Binary::Join => a | b << 32,
        },
        Op::Unary(Unary::Extend { signed }) => number(a, signed) as u64,
        Op::Unary(Unary::Low) => a,
        Op::Unary(Unary::High) => a >> 32,
        Op::Unary(Unary::CountOnes) => a.count_ones().into(),
        Op::Unary(Unary::LeadingZeros) => (a.leading_zeros() - (64 - from.bits())).into(),
        Op::Unary(Unary::ReverseBits) => a.reverse_bits() >> (64 - from.bits()),
        Op::Compare { comparison, signed } => holds(comparison, number(a, signed).cmp(&number(b, signed))).into(),
        Op::Float(Float::Neg, _) => a ^ sign,
        Op::Float(Float::Abs, _) => a & !sign,
        Op::Float(Float::CopySign, _) => a & !sign | b & sign,
        Op::FloatCompare { comparison, unordered } => {
            let infinity = if from == Width::B32 { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() };
            // A float's bits are its sign and its magnitude.
            let rank = |bits: u64| if bits & sign == 0 { bits as i64 } else { -((bits & !sign) as i64) };
            let has_nan = a & !sign > infinity || b & !sign > infinity;
            (if has_nan { unordered } else { holds(comparison, rank(a).cmp(&rank(b))) }).into()
        }
        _ => return None,
    };
    Some(bits & to.ones())
}

fn holds(comparison: Comparison, order: Ordering) -> bool {
    match comparison {
        Comparison::Eq => order.is_eq(),
        Comparison::Ne => order.is_ne(),
        Comparison::Lt => order.is_lt(),
        Comparison::Le => order.is_le(),
        Comparison::Gt => order.is_gt(),
        Comparison::Ge => order.is_ge(),
        Comparison::Always => true,
        Comparison::Never => false,
    }
}
