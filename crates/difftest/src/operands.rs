//! Each form's operands. Recorded answers depend on every step here, so a change calls for a new recording.

use crate::cases::{CASES, MAX_INPUTS};
use crate::elements::Elements;
use crate::float::{self, Format, Type, mask};
use crate::random::Random;

/// The first cases pair each edge value of the first operand with each of the second.
const EDGES: usize = 24;

/// The values that one operand takes.
#[derive(Clone, Copy)]
pub enum Domain {
    Any(Type),
    /// A `u32` below this.
    Below(u64),
    /// A shift count: mostly near the width of a register, and sometimes any `u32`.
    Count,
    /// The addend of a multiply-add, which often nearly cancels the product.
    Addend(Type),
    /// 64 random bits, so that no two cases are alike.
    Bits,
    /// One register of a floating-point matrix.
    Elements(Elements),
}

impl Domain {
    pub fn ty(self) -> Type {
        match self {
            Self::Any(ty) | Self::Addend(ty) => ty,
            Self::Below(_) | Self::Count => "u32",
            Self::Bits | Self::Elements(_) => "b64",
        }
    }
}

pub fn generate(name: &str, seed: u32, domains: &[Domain]) -> Vec<[u64; MAX_INPUTS]> {
    let mut random = Random(u64::from(seed) << 32 | u64::from(crc32fast::hash(name.as_bytes())));
    let mut cases = vec![[0; MAX_INPUTS]; CASES];
    for (index, case) in cases.iter_mut().enumerate() {
        for (position, &domain) in domains.iter().enumerate() {
            let edge = match position {
                0 if index < EDGES => Some(index),
                _ if domains.len() == 1 || index >= EDGES * EDGES => None,
                0 => Some(index % EDGES),
                1 => Some(index / EDGES),
                _ => Some(random.below(EDGES as u64) as usize),
            };
            case[position] = operand(domain, index, edge, &case[..position], &mut random);
        }
    }
    cases
}

fn operand(domain: Domain, case: usize, edge: Option<usize>, earlier: &[u64], random: &mut Random) -> u64 {
    match domain {
        Domain::Bits => random.next(),
        Domain::Elements(elements) => elements.register(case, random),
        Domain::Below(limit) => random.below(limit),
        Domain::Count => match random.below(8) {
            0 => random.next() & mask(32),
            1 => random.pick(&[255, 256, 257, 1 << 16, 1 << 31, mask(32)]),
            2 | 3 => random.pick(&[0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65]),
            _ => random.below(70),
        },
        Domain::Addend(ty) if edge.is_none() && random.below(2) == 0 => {
            let format = Format::of(ty).expect("only floating-point forms have an addend");
            let mut factors = float::split(ty, earlier[0]).zip(float::split(ty, earlier[1]));
            join(ty, |_| {
                let (a, b) = factors.next().expect("the factors have the addend's lanes");
                random.nudge(truncate(format, -format.value(a) * format.value(b)))
            })
        }
        Domain::Any(ty) | Domain::Addend(ty) => {
            let width = float::lanes(ty).0;
            join(ty, |lane| {
                // The upper lane goes through the edges out of step with the lower.
                let edge = edge.map(|edge| (edge + 5 * lane as usize) % EDGES);
                let previous = earlier.last().map(|value| value >> (lane * width) & mask(width));
                match (Format::of(ty), edge) {
                    (Some(format), Some(edge)) => float_edge(format, edge),
                    (Some(format), None) => random_float(format, previous, random),
                    (None, _) if width == 1 => random.next(),
                    (None, Some(edge)) => integer_edge(width, edge),
                    (None, None) => random_integer(width, previous, random),
                }
            })
        }
    }
}

fn join(ty: Type, mut lane_value: impl FnMut(u32) -> u64) -> u64 {
    let (width, count) = float::lanes(ty);
    (0..count).fold(0, |value, lane| value | (lane_value(lane) & mask(width)) << (lane * width))
}

fn integer_edge(width: u32, index: usize) -> u64 {
    let (top, half) = (1 << (width - 1), 1 << (width / 2));
    let edges: [u64; EDGES / 2] = [
        0,
        1,
        2,
        0x7f,
        0x80,
        top - 1,
        top - 2,
        half,
        half - 1,
        0x80_0000,
        0x5555_5555_5555_5555,
        0x7f80_ff01_807f_01ff,
    ];
    if index.is_multiple_of(2) { edges[index / 2] } else { !edges[index / 2] }
}

fn random_integer(width: u32, previous: Option<u64>, random: &mut Random) -> u64 {
    let mut place = || random.below(width.into());
    let (first, second) = (place(), place());
    let value = match (random.below(8), previous) {
        (0, Some(previous)) => return random.nudge(previous),
        (1, _) => random.nudge(1 << first),
        (2 | 3, _) => (random.next() & mask(width)) >> first,
        // Halfway between two floats, or next to that.
        (4, _) => {
            let precision = random.pick(&[8, 11, 24, 53]);
            let tie = (random.next() & mask(precision) | 1 << precision | 1) << (second % 40);
            random.nudge(tie)
        }
        _ => random.next(),
    };
    if random.below(3) == 0 { value.wrapping_neg() } else { value }
}

fn float_edge(format: Format, index: usize) -> u64 {
    let (one, normal, quiet) = (format.power(0), 1 << format.fraction_bits, 1 << (format.fraction_bits - 1));
    let infinity = format.infinity();
    let edges: [u64; EDGES / 2] = [
        0,
        1,
        normal - 1,
        normal,
        format.power(-1),
        one - 1,
        one,
        one + 1,
        one | quiet,
        infinity - 1,
        infinity,
        infinity | quiet,
    ];
    match index {
        _ if index == EDGES - 1 => format.sign() | infinity | 5,
        _ if index.is_multiple_of(2) => edges[index / 2],
        _ => format.sign() | edges[index / 2],
    }
}

fn random_float(format: Format, previous: Option<u64>, random: &mut Random) -> u64 {
    /// Where integer types end, and where narrower formats overflow, turn subnormal and vanish.
    const LIMITS: [i32; 20] =
        [7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 127, -6, -9, -14, -16, -24, -126, -133, -149, -1022];
    let mut fraction = random.next() & mask(format.fraction_bits);
    let cut = 1 + random.below(format.fraction_bits.into()) as u32;
    // Short fractions make exact results and ties. Long runs of ones make carries.
    match random.below(6) {
        0 => fraction &= !mask(cut),
        1 => fraction |= mask(cut),
        2 => fraction = mask(format.fraction_bits) & !mask(cut),
        3 => {
            let kept = random.pick(&[2, 3, 7, 10, 23]);
            let dropped = format.fraction_bits.saturating_sub(kept).max(1);
            fraction = random.nudge(fraction & !mask(dropped) | 1 << (dropped - 1)) & mask(format.fraction_bits);
        }
        _ => {}
    }
    let magnitude = match (random.below(8), previous) {
        (0, Some(previous)) => random.nudge(previous),
        (1 | 2, _) => format.power(random.pick(&LIMITS) - random.below(2) as i32) | fraction,
        (3, _) => random.next(),
        _ => format.power(random.below(14) as i32 - 5) | fraction,
    };
    magnitude & !format.sign() | if random.below(3) == 0 { format.sign() } else { 0 }
}

/// A value of this format near `value`. It is not exact outside the normal range, and need not be.
fn truncate(format: Format, value: f64) -> u64 {
    if value.is_nan() {
        return 0;
    }
    let bits = value.abs().to_bits();
    let magnitude = format.power((bits >> 52) as i32 - 1023) | (bits & mask(52)) >> (52 - format.fraction_bits);
    if value.is_sign_negative() { magnitude | format.sign() } else { magnitude }
}
