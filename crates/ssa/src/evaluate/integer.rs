//! The rare integer instructions, all of 32 bits.

use cuvee_ptx::ir::IntegerOp;

/// The value of the low `bits` of `word`.
pub fn extend(word: u32, bits: u32, signed: bool) -> i64 {
    let top = u64::from(word) << (64 - bits);
    if signed { top as i64 >> (64 - bits) } else { (top >> (64 - bits)) as i64 }
}

/// The nearest value that `bits` can hold.
pub fn saturate(value: i64, bits: u32, signed: bool) -> i64 {
    if signed { value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { value.clamp(0, (1 << bits) - 1) }
}

fn low_mask(bits: u32) -> u32 {
    !u32::MAX.unbounded_shl(bits)
}

pub fn arithmetic(op: IntegerOp, signed: bool, [a, b, c]: [u32; 3]) -> u32 {
    let [x, y, z] = [a, b, c].map(|word| extend(word, 32, signed));
    let amount = |word: u32, clamp: bool| if clamp { word.min(32) } else { word % 32 };
    let result = match op {
        IntegerOp::AddSaturating => saturate(x + y, 32, true),
        IntegerOp::SubSaturating => saturate(x - y, 32, true),
        IntegerOp::MadSaturating => saturate(((x * y) >> 32) + z, 32, true),
        IntegerOp::Mul24 { high, saturate: saturates } => {
            let product = extend(a, 24, signed) * extend(b, 24, signed);
            let sum = if high { product >> 16 } else { product } + z;
            if saturates { saturate(sum, 32, true) } else { sum }
        }
        IntegerOp::Fns => nth_set_bit(a, b, c as i32).into(),
        IntegerOp::Bmsk { clamp } => low_mask(amount(b, clamp)).unbounded_shl(amount(a, clamp)).into(),
        IntegerOp::Szext { clamp } if amount(b, clamp) == 0 => 0,
        IntegerOp::Szext { clamp } => extend(a, amount(b, clamp), signed),
        _ => unreachable!("{op:?} is always translated into primitive operations"),
    };
    result as u32
}

/// `fns`: counts set bits from `base`, upwards for a positive `count` and downwards for a negative one.
fn nth_set_bit(mask: u32, base: u32, count: i32) -> u32 {
    let is_set = |bit: &u32| mask.unbounded_shr(*bit) & 1 == 1;
    let skipped = count.unsigned_abs().saturating_sub(1) as usize;
    let found = match count {
        _ if base > 31 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u32::MAX)
}

/// `cvt.pack.sat`.
pub fn pack(bits: u8, signed: bool, [a, b, c]: [u32; 3]) -> u32 {
    let bits = u32::from(bits);
    let [high, low] = [a, b].map(|word| saturate(extend(word, 32, true), bits, signed) as u32 & low_mask(bits));
    c.unbounded_shl(2 * bits) | high << bits | low
}
