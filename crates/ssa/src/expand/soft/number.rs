//! Taking a float apart, and rounding it back together.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt, Ne};
use cuvee_ptx::ir::{FloatMode, Rounding};

use super::super::Expander;
use crate::evaluate::Format;
use crate::{Unary, Value, Width};

/// Of the three classes, a NaN counts first and a zero last. With any of them, the digits mean nothing.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub is_negative: Value,
    /// The top bit of `digits` is set, and is worth 2 to this power, which is a signed word.
    pub exponent: Value,
    /// 32 or 64 bits. If digits were lost below these, one of the lowest is set.
    pub digits: Value,
    pub is_zero: Value,
    pub is_infinite: Value,
    pub is_nan: Value,
}

impl Expander<'_, '_> {
    pub(super) fn leading_zeros(&self, value: Value) -> Value {
        self.resize(self.unary(Unary::LeadingZeros, value, self.width(value)), Width::B32, false)
    }

    /// Moves the first digit to the top.
    pub(super) fn normalized(&self, number: Number) -> Number {
        let zeros = self.leading_zeros(number.digits);
        Number { digits: self.shl(number.digits, zeros), exponent: self.sub(number.exponent, zeros), ..number }
    }

    /// 1 if any bit is set, and otherwise 0.
    pub(super) fn sticky(&self, lost: Value) -> Value {
        self.umin(lost, 1)
    }

    pub(super) fn unpack(&self, bits: Value, ty: Type, ftz: bool) -> Number {
        let (format, top) = (Format::of(ty), Width::of(ty).bits() - 1);
        let size = self.and(bits, format.sign() - 1);
        let biased = self.resize(self.shr(size, u64::from(format.digits), false), Width::B32, false);
        let placed = self.shl(size, u64::from(top - format.digits));
        let is_tiny = self.compare(biased, Eq, 0);
        let normal = Number {
            is_negative: self.compare(bits, Ge, format.sign()),
            exponent: self.sub(biased, format.bias() as u64),
            digits: self.or(placed, 1 << top),
            is_zero: is_tiny,
            is_infinite: self.compare(size, Eq, format.infinity()),
            is_nan: self.compare(size, Gt, format.infinity()),
        };
        if ftz {
            return normal;
        }
        let exponent = self.smax(normal.exponent, (1 - format.bias()) as u64);
        let (digits, is_zero) = (self.select(is_tiny, placed, normal.digits), self.compare(size, Eq, 0));
        self.normalized(Number { exponent, digits, is_zero, ..normal })
    }

    pub(super) fn unpack_integer(&self, bits: Value, ty: Type) -> Number {
        let value = if ty.bits() < 32 { self.field(bits, 0, ty.bits(), ty.is_signed()) } else { bits };
        let is_negative = if ty.is_signed() { self.compare_as(Lt, true, value, 0) } else { self.truth(false) };
        self.normalized(Number {
            is_negative,
            exponent: self.word(u64::from(Width::of(ty).bits() - 1)),
            digits: self.select(is_negative, self.neg(value), value),
            is_zero: self.compare(value, Eq, 0),
            is_infinite: self.truth(false),
            is_nan: self.truth(false),
        })
    }

    /// Heeds the mode's rounding, `.ftz` and `.satfinite`.
    pub(super) fn round(&self, number: Number, ty: Type, mode: FloatMode) -> Value {
        let (format, width) = (Format::of(ty), Width::of(ty));
        let (constant, top) = (|bits| self.constant(width, bits), u64::from(width.bits() - 1));
        let mut digits = match (self.width(number.digits), width) {
            (Width::B32, Width::B64) => self.join(self.word(0), number.digits),
            (Width::B64, Width::B32) => {
                let [low, high] = self.halves(number.digits);
                self.or(high, self.sticky(low))
            }
            _ => number.digits,
        };
        // This is one less than the exponent's field, since the leading digit is added to it.
        let mut field = self.add(number.exponent, (format.bias() - 1) as u64);
        if !mode.ftz {
            let amount = self.smin(self.smax(self.neg(field), 0), top);
            let kept = self.shr(digits, amount, false);
            digits = self.or(kept, self.resize(self.compare(self.shl(kept, amount), Ne, digits), width, false));
            field = self.smax(field, 0);
        }

        let dropped = top - u64::from(format.digits);
        let (kept, all) = (self.shr(digits, dropped, false), (1 << dropped) - 1);
        let is_inward = match mode.rounding {
            Rounding::Down => self.not(number.is_negative),
            Rounding::Up => number.is_negative,
            rounding => self.truth(rounding == Rounding::Zero),
        };
        let nudge = match mode.rounding {
            Rounding::NearestEven => self.add(self.and(kept, 1), all / 2),
            Rounding::NearestAway => constant(all / 2 + 1),
            _ => self.select(is_inward, 0, constant(all)),
        };
        let rounded = self.add(kept, self.shr(self.add(self.and(digits, all), nudge), dropped, false));

        // Digits that overflow carry into the exponent.
        let bounded = self.resize(self.smin(field, (1 << format.exponent_bits) - 1), width, true);
        let infinity = format.infinity() - u64::from(mode.finite);
        let largest = self.select(is_inward, format.infinity() - 1, constant(infinity));
        let mut size = self.umin(self.add(self.shl(bounded, u64::from(format.digits)), rounded), largest);
        let mut is_zero = number.is_zero;
        if mode.ftz {
            let carry = self.resize(self.shr(rounded, u64::from(format.digits + 1), false), Width::B32, false);
            is_zero = self.or(is_zero, self.compare_as(Lt, true, self.add(field, carry), 0));
        }
        size = self.select(number.is_infinite, infinity, self.select(is_zero, 0, size));
        let signed = self.or(size, self.select(number.is_negative, format.sign(), constant(0)));
        let bits = self.select(number.is_nan, format.nan(), signed);
        if ty == Type::Tf32 { self.shl(bits, 13) } else { bits }
    }
}
