//! Exact products, and their sums with a third number, in two words of the operands' width.

use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt};
use cuvee_ptx::ir::Rounding;

use super::super::Expander;
use super::Number;
use crate::{Binary, Value};

/// The exponent that puts a zero below every other term.
const FAR_BELOW: u64 = -100_000i64 as u64;

/// The high word, and the low one.
type Long = [Value; 2];

impl Expander<'_, '_> {
    fn choose(&self, condition: Value, yes: Long, no: Long) -> Long {
        [0, 1].map(|index| self.select(condition, yes[index], no[index]))
    }

    fn add_long(&self, a: Long, b: Long) -> Long {
        let low = self.add(a[1], b[1]);
        let carry = self.resize(self.compare(low, Lt, a[1]), self.width(low), false);
        [self.add(self.add(a[0], b[0]), carry), low]
    }

    fn negate_long(&self, [high, low]: Long) -> Long {
        [self.sub(self.neg(high), self.sticky(low)), self.neg(low)]
    }

    /// The lowest bit of the result is set if any set bit is lost.
    fn shift_long_down(&self, [high, low]: Long, amount: Value) -> Long {
        let (width, bits) = (self.width(high), u64::from(self.width(high).bits()));
        let (amount, zero) = (self.umin(amount, 2 * bits - 1), self.constant(width, 0));
        // Amounts count modulo the width, so this shifts by the width less the amount, even where that is all of it.
        let spilled = |word| self.shl(self.shl(word, 1), self.not(amount));
        let (upper, crossing) = (self.shr(high, amount, false), spilled(high));
        let near = self.or(self.or(self.shr(low, amount, false), crossing), self.sticky(spilled(low)));
        let far = self.or(upper, self.sticky(self.or(crossing, low)));
        self.choose(self.compare(amount, Ge, bits), [zero, far], [upper, near])
    }

    /// Gives `like` these digits. Its exponent is that of their top bit, set or not.
    fn with_digits(&self, like: Number, [high, low]: Long) -> Number {
        let (width, is_short) = (self.width(high), self.compare(high, Eq, 0));
        let [high, low] = self.choose(is_short, [low, self.constant(width, 0)], [high, low]);
        let zeros = self.leading_zeros(high);
        let crossing = self.shr(self.shr(low, 1, false), self.not(zeros), false);
        let digits = self.or(self.or(self.shl(high, zeros), crossing), self.sticky(self.shl(low, zeros)));
        let skipped = self.add(zeros, self.select(is_short, u64::from(width.bits()), self.word(0)));
        Number { digits, exponent: self.sub(like.exponent, skipped), ..like }
    }

    /// The digits leave two bits free at the top, for a carry and a sign.
    fn long_product(&self, [a, b]: [Number; 2]) -> (Number, Long) {
        let factor = self.shr(b.digits, 2, false);
        let is_undefined = self.or(self.and(a.is_zero, b.is_infinite), self.and(a.is_infinite, b.is_zero));
        let product = Number {
            is_negative: self.xor(a.is_negative, b.is_negative),
            exponent: self.add(self.add(a.exponent, b.exponent), 3),
            digits: a.digits,
            is_zero: self.or(a.is_zero, b.is_zero),
            is_infinite: self.or(a.is_infinite, b.is_infinite),
            is_nan: self.or(self.or(a.is_nan, b.is_nan), is_undefined),
        };
        (product, [self.binary(Binary::MulHigh { signed: false }, a.digits, factor), self.mul(a.digits, factor)])
    }

    pub(super) fn soft_product(&self, factors: [Number; 2]) -> Number {
        let (product, digits) = self.long_product(factors);
        self.with_digits(product, digits)
    }

    pub(super) fn soft_sum(&self, factors: [Number; 2], c: Number, rounding: Rounding) -> Number {
        let (p, product) = self.long_product(factors);
        let zero = self.constant(self.width(c.digits), 0);
        let p_digits = self.choose(p.is_zero, [zero; 2], product);
        let c_digits = [self.select(c.is_zero, zero, self.shr(c.digits, 2, false)), zero];
        let p_exponent = self.select(p.is_zero, FAR_BELOW, p.exponent);
        let c_exponent = self.select(c.is_zero, FAR_BELOW, self.add(c.exponent, 2));

        // The term with the lower exponent is shifted. It loses digits only if it is too small to cancel the other.
        let c_leads = self.compare_as(Gt, true, c_exponent, p_exponent);
        let [exponent, lower] = [true, false].map(|largest| self.extreme(largest, true, p_exponent, c_exponent));
        let trailing = self.shift_long_down(self.choose(c_leads, p_digits, c_digits), self.sub(exponent, lower));
        let are_opposed = self.xor(p.is_negative, c.is_negative);
        let trailing = self.choose(are_opposed, self.negate_long(trailing), trailing);
        let sum = self.add_long(self.choose(c_leads, c_digits, p_digits), trailing);
        let has_crossed = self.compare_as(Lt, true, sum[0], 0);
        let digits = self.choose(has_crossed, self.negate_long(sum), sum);

        let is_infinite = self.or(p.is_infinite, c.is_infinite);
        let is_zero = self.compare(self.or(sum[0], sum[1]), Eq, 0);
        // Opposites cancel to -0 when rounding down, and otherwise to +0.
        let of_zero = self.binary(
            if rounding == Rounding::Down { Binary::Or } else { Binary::And },
            p.is_negative,
            c.is_negative,
        );
        let of_number = self.xor(self.select(c_leads, c.is_negative, p.is_negative), has_crossed);
        let of_infinity = self.select(c.is_infinite, c.is_negative, p.is_negative);
        let is_negative = self.select(is_infinite, of_infinity, self.select(is_zero, of_zero, of_number));
        let is_nan =
            self.or(self.or(p.is_nan, c.is_nan), self.and(self.and(p.is_infinite, c.is_infinite), are_opposed));
        self.with_digits(Number { is_negative, exponent, digits: zero, is_zero, is_infinite, is_nan }, digits)
    }
}
