//! The scalar and SIMD video instructions.
//!
//! Current GPUs have no scalar video unit. NVIDIA's assembler builds those instructions from ordinary ones, and the
//! outcome differs from the manual's pseudo-code at many edges. A kernel should give here what it gives there, so
//! this file follows the answers of an H200, and notes each difference.

use cuvee_ptx::ir::Comparison::{Ge, Lt};
use cuvee_ptx::ir::{Field, Video, VideoOp, VideoSelection};

use super::Expander;
use crate::Value;
use crate::Width::{B32, B64};

impl Expander<'_, '_> {
    pub(super) fn video(&self, video: Video, words: [Value; 3]) -> Value {
        match video.selection {
            VideoSelection::Scalar(fields) => self.scalar_video(video, fields, words),
            VideoSelection::Simd { lanes, a, b, mask } => self.simd_video(video, lanes, [a, b], mask, words),
        }
    }

    /// The operands are signed, and wide enough for the exact result.
    fn apply(&self, op: VideoOp, a: Value, b: Value) -> Value {
        let width = self.width(a);
        let amount = |clamp: bool| {
            let amount = if clamp { self.smin(self.smax(b, 0), 32) } else { self.and(b, 31) };
            self.resize(amount, B32, false)
        };
        match op {
            VideoOp::Add => self.add(a, b),
            VideoOp::Sub => self.sub(a, b),
            VideoOp::Average => {
                let sum = self.add(a, b);
                self.shr(self.add(sum, self.resize(self.compare_as(Ge, true, sum, 0), width, false)), 1, true)
            }
            VideoOp::AbsDiff => self.sub(self.smax(a, b), self.smin(a, b)),
            VideoOp::Min | VideoOp::Max => self.extreme(op == VideoOp::Max, true, a, b),
            VideoOp::Shl { clamp } => self.shl(a, amount(clamp)),
            VideoOp::Shr { clamp } => self.shr(a, amount(clamp), true),
            VideoOp::Set(comparison) => self.resize(self.compare_as(comparison, true, a, b), width, false),
            VideoOp::Mad { .. } => self.mul(a, b),
        }
    }

    fn merge(&self, into: Value, value: Value, Field { shift, bits }: Field) -> Value {
        self.blend(self.word(((1 << bits) - 1) << shift), self.shl(value, u64::from(shift)), into)
    }

    fn scalar_video(&self, video: Video, fields: [Field; 3], [a, b, c]: [Value; 3]) -> Value {
        let [signed, a_signed, b_signed] = video.signed;
        let read = |word, field: Field, signed| self.field(word, field.shift.into(), field.bits.into(), signed);
        let (a, b) = (read(a, fields[1], a_signed), read(b, fields[2], b_signed));
        let (wide, low) = (|word, signed| self.resize(word, B64, signed), |value| self.resize(value, B32, false));
        if let VideoOp::Mad { negate_product, negate_c, plus_one, shift } = video.op {
            // All three operands count as signed 32-bit numbers, whatever their types.
            let [a, b, c] = [a, b, c].map(|word| wide(word, true));
            let term = |value, negates: bool| if negates { self.neg(value) } else { value };
            let sum = self.add(self.add(term(self.mul(a, b), negate_product), term(c, negate_c)), u64::from(plus_one));
            let signed = a_signed || b_signed || negate_product || negate_c;
            let scaled = self.shr(sum, u64::from(shift), signed);
            return low(if video.saturate { self.saturate(scaled, 32, signed) } else { scaled });
        }
        let (shifts, bits) = (matches!(video.op, VideoOp::Shl { .. } | VideoOp::Shr { .. }), u32::from(fields[0].bits));
        let exact = self.apply(video.op, wide(a, a_signed), wide(b, b_signed));
        let result = match video.saturate {
            false => exact,
            // A shift keeps 34 bits, and saturates to a word even if the result is a field.
            true if shifts => self.saturate(self.shr(self.shl(exact, 30), 30, true), 32, signed),
            // In a field, a negative number counts as a large one.
            true if bits < 32 => self.umin(exact, (1 << (bits - u32::from(signed))) - 1),
            true if signed => self.saturate(exact, 32, true),
            // An unsigned word has no upper bound.
            true => self.smax(exact, 0),
        };
        let word = low(result);
        let Some(secondary) = video.secondary else {
            // The upper half comes from the result's upper half, where every other field comes from its low bits.
            let is_upper = fields[0] == Field { shift: 16, bits: 16 };
            return self.merge(c, if is_upper { self.shr(word, 16, false) } else { word }, fields[0]);
        };
        if secondary == VideoOp::Add {
            return self.add(word, c);
        }
        // The second operation works on 64 bits, but sees a sum or a saturated result as a signed word.
        let is_word = video.saturate || matches!(video.op, VideoOp::Add | VideoOp::Sub);
        let signed = if matches!(video.op, VideoOp::Set(_)) { a_signed } else { signed };
        let is_less = self.compare_as(Lt, signed, if is_word { wide(word, true) } else { result }, wide(c, signed));
        if secondary == VideoOp::Min { self.select(is_less, word, c) } else { self.select(is_less, c, word) }
    }

    fn simd_video(&self, video: Video, lanes: u8, elements: [[u8; 4]; 2], mask: u8, words: [Value; 3]) -> Value {
        let bits = 32 / lanes;
        (0..lanes).filter(|lane| mask >> lane & 1 == 1).fold(words[2], |word, lane| {
            let [a, b] = [0, 1].map(|side| {
                let element = elements[side][usize::from(lane)];
                let (source, shift) = (words[usize::from(element / lanes)], element % lanes * bits);
                self.field(source, shift.into(), bits.into(), video.signed[side + 1])
            });
            let mut result = self.apply(video.op, a, b);
            if video.saturate {
                result = self.saturate(result, bits.into(), video.signed[0]);
            }
            match video.secondary {
                Some(_) => self.add(word, result),
                None => self.merge(word, result, Field { shift: lane * bits, bits }),
            }
        })
    }
}
