//! The rare integer instructions, all of 32 bits, and the counts inside an `mbarrier`.

use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt, Ne};
use cuvee_ptx::ir::{IntegerOp, MemoryBarrierOp, Permute};

use super::Expander;
use crate::evaluate::{COUNT_MASK, PENDING_SHIFT, PHASE_SHIFT};
use crate::{Binary, Native, Unary, Value, Width};

impl Expander<'_, '_> {
    pub(super) fn rare_integer(&self, op: IntegerOp, signed: bool, values: &[Value]) -> Value {
        let [a, b, c] = std::array::from_fn(|index| values.get(index).copied().unwrap_or_else(|| self.word(0)));
        let amount = |word, clamp: bool| if clamp { self.umin(word, 32) } else { self.and(word, 31) };
        match op {
            IntegerOp::AddSaturating => self.add_saturating(a, b),
            IntegerOp::SubSaturating => {
                let difference = self.sub(a, b);
                self.unless_overflowed(self.and(self.xor(a, b), self.xor(a, difference)), a, difference)
            }
            IntegerOp::MadSaturating => self.add_saturating(self.binary(Binary::MulHigh { signed: true }, a, b), c),
            IntegerOp::Mul24 { high, saturate } => {
                let [a, b] = [a, b].map(|word| self.field(word, 0, 24, signed));
                // With both factors moved up a byte, the high word holds the product's bits 16 to 47.
                let product = match high {
                    true => self.binary(Binary::MulHigh { signed }, self.shl(a, 8), self.shl(b, 8)),
                    false => self.mul(a, b),
                };
                if saturate { self.add_saturating(product, c) } else { self.add(product, c) }
            }
            IntegerOp::Fns => self.nth_set_bit(a, b, c),
            IntegerOp::Bmsk { clamp } => self.shift_left(self.low_mask(Width::B32, amount(b, clamp)), amount(a, clamp)),
            IntegerOp::Szext { clamp } => {
                let spare = self.neg(amount(b, clamp));
                self.select(self.compare(spare, Eq, 0), 0, self.shr(self.shl(a, spare), spare, signed))
            }
            IntegerOp::Prmt(mode) => self.permute(mode, a, b, c),
            IntegerOp::Dp4a { b_signed } if self.gpu_has(|gpu| gpu.dot_products) => {
                self.native(Native::Dot { a_signed: signed, b_signed }, values)
            }
            IntegerOp::Dp4a { b_signed } => self.dot((a, 8, signed), (b, 0, b_signed), c),
            IntegerOp::Dp2a { b_signed, high } => self.dot((a, 16, signed), (b, 2 * u32::from(high), b_signed), c),
            _ => unreachable!("{op:?} is always translated into primitive operations"),
        }
    }

    fn add_saturating(&self, a: Value, b: Value) -> Value {
        let sum = self.add(a, b);
        self.unless_overflowed(self.and(self.xor(sum, a), self.xor(sum, b)), a, sum)
    }

    /// If `overflow` is negative, gives the limit on the side of `first`.
    fn unless_overflowed(&self, overflow: Value, first: Value, result: Value) -> Value {
        let limit = self.xor(self.shr(first, 31, true), i32::MAX as u64);
        self.select(self.compare_as(Lt, true, overflow, 0), limit, result)
    }

    /// The nearest value that `bits` can hold. `value` is signed, and wider than that.
    pub(super) fn saturate(&self, value: Value, bits: u32, signed: bool) -> Value {
        let (least, most) = if signed { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, (1i64 << bits) - 1) };
        self.smin(self.smax(value, least as u64), most as u64)
    }

    /// `cvt.pack.sat`.
    pub(super) fn convert_pack(&self, bits: u32, signed: bool, values: &[Value]) -> Value {
        let pair = self.pack(&[1, 0].map(|index| self.saturate(values[index], bits, signed)), bits);
        values.get(2).map_or(pair, |&rest| self.or(pair, self.shl(rest, u64::from(2 * bits))))
    }

    /// `fns`: counts set bits from `base`, upwards for a positive `count` and downwards for a negative one.
    fn nth_set_bit(&self, mask: Value, base: Value, count: Value) -> Value {
        let ones = |bits| self.unary(Unary::CountOnes, bits, Width::B32);
        // A search downwards is one upwards in the mirror image.
        let is_downwards = self.compare_as(Lt, true, count, 0);
        let mirror = self.select(is_downwards, 31, self.word(0));
        let mask = self.select(is_downwards, self.unary(Unary::ReverseBits, mask, Width::B32), mask);
        let reach = self.select(self.compare(count, Eq, 0), 1, self.word(u64::MAX));
        let candidates = self.and(mask, self.shl(reach, self.xor(base, mirror)));
        let wanted = self.umax(self.select(is_downwards, self.neg(count), count), 1);
        // Halving finds the last place that has too few candidates below it.
        let place = [16, 8, 4, 2, 1].into_iter().fold(self.word(0), |place, step| {
            let further = self.or(place, step);
            let below = ones(self.and(candidates, self.sub(self.shl(self.word(1), further), 1)));
            self.select(self.compare(below, Lt, wanted), further, place)
        });
        let is_missing = self.or(self.compare(base, Gt, 31), self.compare(ones(candidates), Lt, wanted));
        self.select(is_missing, u64::MAX, self.xor(place, mirror))
    }

    fn permute(&self, mode: Permute, a: Value, b: Value, selector: Value) -> Value {
        // Each named mode is four generic selectors, of which the low two bits choose one.
        let table = match mode {
            Permute::Generic => None,
            Permute::Forward4 => Some(0x6543_5432_4321_3210),
            Permute::Backward4 => Some(0x0123_7012_6701_5670),
            Permute::Replicate8 => Some(0x3333_2222_1111_0000),
            Permute::EdgeClampLeft => Some(0x3333_3222_3211_3210),
            Permute::EdgeClampRight => Some(0x3210_2210_1110_0000),
            Permute::Replicate16 => Some(0x3232_1010_3232_1010),
        };
        let chosen = |table| self.halves(self.shr(self.constant(Width::B64, table), self.shl(selector, 4), false))[0];
        let selector = table.map_or(selector, chosen);
        if let Some(selector) = self.as_constant(selector).filter(|selector| selector & 0x8888 == 0) {
            return self.move_bytes([a, b], selector);
        }
        let bytes = [0, 4, 8, 12].map(|shift| {
            let nibble = self.shr(selector, shift, false);
            let has_bit = |bit: u64| self.compare(self.and(nibble, bit), Ne, 0);
            let byte = match self.gpu {
                Some(_) => self.halves(self.shr(self.join(a, b), self.shl(nibble, 3), false))[0],
                None => self.shr(self.select(has_bit(4), b, a), self.shl(self.and(nibble, 3), 3), false),
            };
            self.select(has_bit(8), self.field(byte, 7, 1, true), byte)
        });
        self.pack(&bytes, 8)
    }

    /// Bytes that go the same distance from the same word share one shift and one mask.
    fn move_bytes(&self, words: [Value; 2], selector: u64) -> Value {
        let mut masks = std::collections::BTreeMap::<_, u64>::new();
        for place in 0..4 {
            let source = (selector >> (4 * place) & 7) as i64;
            *masks.entry((words[source as usize / 4], 8 * (place - source % 4))).or_default() |= 0xff << (8 * place);
        }
        masks.into_iter().fold(self.word(0), |result, ((word, distance), mask)| {
            let amount = distance.unsigned_abs();
            let moved = if distance < 0 { self.shr(word, amount, false) } else { self.shl(word, amount) };
            self.or(result, self.and(moved, mask))
        })
    }

    /// Adds the products of `a`'s elements with `b`'s bytes, from byte `first` on.
    fn dot(
        &self,
        (a, bits, a_signed): (Value, u32, bool),
        (b, first, b_signed): (Value, u32, bool),
        sum: Value,
    ) -> Value {
        let term = |index| {
            self.mul(self.field(a, index * bits, bits, a_signed), self.field(b, 8 * (first + index), 8, b_signed))
        };
        (0..32 / bits).fold(sum, |sum, index| self.add(sum, term(index)))
    }

    fn count_at(&self, bits: Value, shift: u32) -> Value {
        self.and(self.shr(bits, u64::from(shift), false), COUNT_MASK)
    }

    pub(super) fn pending_count(&self, barrier: Value) -> Value {
        self.resize(self.count_at(barrier, PENDING_SHIFT), Width::B32, false)
    }

    /// The barrier's new bits or, for a test, whether the phase is over.
    pub(super) fn memory_barrier(&self, op: MemoryBarrierOp, barrier: Value, operand: Value) -> Value {
        let phase = |bits| self.shr(bits, u64::from(PHASE_SHIFT), false);
        let counts = |pending, expected| self.or(self.shl(pending, u64::from(PENDING_SHIFT)), expected);
        let (count, expected) = (self.count_at(operand, 0), self.count_at(barrier, 0));
        let expected = match op {
            MemoryBarrierOp::TestState => return phase(self.xor(barrier, operand)),
            MemoryBarrierOp::TestParity => return self.xor(phase(barrier), self.and(operand, 1)),
            MemoryBarrierOp::Init => return counts(count, count),
            MemoryBarrierOp::Invalidate | MemoryBarrierOp::TrackCopies => return barrier,
            MemoryBarrierOp::Arrive => expected,
            MemoryBarrierOp::ArriveDrop => self.sub(self.umax(expected, count), count),
        };
        let (pending, parity) = (self.count_at(barrier, PENDING_SHIFT), self.and(barrier, 1 << PHASE_SHIFT));
        let next_phase = self.or(self.xor(parity, 1 << PHASE_SHIFT), counts(expected, expected));
        let same_phase = self.or(parity, counts(self.sub(pending, count), expected));
        self.select(self.compare(count, Ge, pending), next_phase, same_phase)
    }
}
