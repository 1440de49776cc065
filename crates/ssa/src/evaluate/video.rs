//! The scalar and SIMD video instructions.
//!
//! Current GPUs have no scalar video unit. NVIDIA's assembler builds those instructions from ordinary ones, and the
//! outcome differs from the manual's pseudo-code at many edges. A kernel should give here what it gives there, so
//! this file follows the answers of an H200, and notes each difference.

use cuvee_ptx::ir::{Comparison, Field, Video, VideoOp, VideoSelection};

use super::integer::{extend, saturate};

pub fn video(video: Video, words: [u32; 3]) -> u32 {
    match video.selection {
        VideoSelection::Scalar(fields) => scalar(video, fields, words),
        VideoSelection::Simd { lanes, a, b, mask } => simd(video, lanes, [a, b], mask, words),
    }
}

fn apply(op: VideoOp, a: i64, b: i64) -> i64 {
    let amount = |clamp: bool| if clamp { b.clamp(0, 32) } else { b & 31 };
    match op {
        VideoOp::Add => a + b,
        VideoOp::Sub => a - b,
        VideoOp::Average => (a + b + i64::from(a + b >= 0)) >> 1,
        VideoOp::AbsDiff => (a - b).abs(),
        VideoOp::Min => a.min(b),
        VideoOp::Max => a.max(b),
        VideoOp::Shl { clamp } => a << amount(clamp),
        VideoOp::Shr { clamp } => a >> amount(clamp),
        VideoOp::Set(comparison) => i64::from(match comparison {
            Comparison::Eq => a == b,
            Comparison::Ne => a != b,
            Comparison::Lt => a < b,
            Comparison::Le => a <= b,
            Comparison::Gt => a > b,
            _ => a >= b,
        }),
        VideoOp::Mad { .. } => a.wrapping_mul(b),
    }
}

fn merge(into: u32, value: i64, Field { shift, bits }: Field) -> u32 {
    let mask = u32::MAX >> (32 - bits) << shift;
    into & !mask | (value as u32) << shift & mask
}

fn scalar(video: Video, fields: [Field; 3], [a, b, c]: [u32; 3]) -> u32 {
    let [signed, a_signed, b_signed] = video.signed;
    let read = |word: u32, field: Field, signed| extend(word >> field.shift, field.bits.into(), signed);
    let (a, b) = (read(a, fields[1], a_signed), read(b, fields[2], b_signed));
    if let VideoOp::Mad { negate_product, negate_c, plus_one, shift } = video.op {
        // All three operands count as signed 32-bit numbers, whatever their types.
        let [a, b, c] = [a as u32, b as u32, c].map(|word| extend(word, 32, true));
        let sum = if negate_product { -a * b } else { a * b } + if negate_c { -c } else { c } + i64::from(plus_one);
        let signed = a_signed || b_signed || negate_product || negate_c;
        let scaled = if signed { sum >> shift } else { (sum as u64 >> shift) as i64 };
        return if video.saturate { saturate(scaled, 32, signed) as u32 } else { scaled as u32 };
    }
    let (shifts, bits) = (matches!(video.op, VideoOp::Shl { .. } | VideoOp::Shr { .. }), u32::from(fields[0].bits));
    let exact = apply(video.op, a, b);
    let result = match video.saturate {
        false => exact,
        // A shift keeps 34 bits, and saturates to a word even if the result is a field.
        true if shifts => saturate(exact << 30 >> 30, 32, signed),
        // In a field, a negative number counts as a large one.
        true if bits < 32 => (exact as u64).min(saturate(i64::MAX, bits, signed) as u64) as i64,
        true if signed => saturate(exact, 32, true),
        // An unsigned word has no upper bound.
        true => exact.max(0),
    };
    let Some(secondary) = video.secondary else {
        // The upper half comes from the result's upper half, where every other field comes from its low bits.
        return merge(c, if fields[0] == (Field { shift: 16, bits: 16 }) { result >> 16 } else { result }, fields[0]);
    };
    // The second operation works on 64 bits, but sees a sum or a saturated result as a signed word.
    let is_word = video.saturate || matches!(video.op, VideoOp::Add | VideoOp::Sub);
    let result = if is_word { extend(result as u32, 32, true) } else { result };
    let signed = if matches!(video.op, VideoOp::Set(_)) { a_signed } else { signed };
    let c = extend(c, 32, signed);
    let is_less = if signed { result < c } else { (result as u64) < c as u64 };
    match secondary {
        VideoOp::Add => result.wrapping_add(c) as u32,
        _ if is_less == (secondary == VideoOp::Min) => result as u32,
        _ => c as u32,
    }
}

fn simd(video: Video, lanes: u8, elements: [[u8; 4]; 2], mask: u8, [a, b, c]: [u32; 3]) -> u32 {
    let (bits, pair) = (32 / lanes, u64::from(b) << 32 | u64::from(a));
    (0..lanes).filter(|lane| mask >> lane & 1 == 1).fold(c, |word, lane| {
        let [a, b] = [0, 1].map(|side| {
            let element = pair >> (elements[side][usize::from(lane)] * bits);
            extend(element as u32, bits.into(), video.signed[side + 1])
        });
        let mut result = apply(video.op, a, b);
        if video.saturate {
            result = saturate(result, bits.into(), video.signed[0]);
        }
        match video.secondary {
            Some(_) => word.wrapping_add(result as u32),
            None => merge(word, result, Field { shift: lane * bits, bits }),
        }
    })
}
