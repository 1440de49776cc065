//! The binary floating-point formats, and rounding to the narrow ones.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Rounding;

#[derive(Clone, Copy)]
pub struct Format {
    pub exponent_bits: u32,
    /// The stored bits of the significand.
    pub digits: u32,
    /// Without one, the top exponent holds numbers, and only the pattern of all ones is NaN.
    pub has_infinity: bool,
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// `.tf32` is described without the 13 zeros that follow it in a register.
    pub fn of(ty: Type) -> Self {
        let (exponent_bits, digits) = match ty.lane() {
            Type::E4m3 => (4, 3),
            Type::E5m2 => (5, 2),
            Type::F16 => (5, 10),
            Type::Bf16 => (8, 7),
            Type::Tf32 => (8, 10),
            Type::F32 => (8, 23),
            _ => (11, 52),
        };
        Self { exponent_bits, digits, has_infinity: ty.lane() != Type::E4m3 }
    }

    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.digits)
    }

    pub fn smallest_normal(self) -> u64 {
        1 << self.digits
    }

    pub fn one(self) -> u64 {
        (self.bias() as u64) << self.digits
    }

    /// The bits just above the largest number.
    pub fn infinity(self) -> u64 {
        if self.has_infinity { self.sign() - self.smallest_normal() } else { self.nan() }
    }

    /// The NaN that a GPU makes.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The same as decoding an `.f16`, in a few instructions with no branch.
    #[inline]
    pub fn half_to_single(bits: u16) -> f32 {
        let placed = (i32::from(bits as i16) << 13) as u32 & 0x8fff_e000;
        let widest_exponent = if bits & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
        f32::from_bits(placed | widest_exponent) * power_of_two(112) as f32
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self.digits {
            52 => return f64::from_bits(bits),
            23 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let size = bits & (self.sign() - 1);
        let value = if size < self.infinity() {
            let exponent = (size >> self.digits).max(1);
            let significand = size - ((exponent - 1) << self.digits);
            significand as f64 * power_of_two(exponent as i32 - self.bias() - self.digits as i32)
        } else if size == self.infinity() && self.has_infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// Rounds to a format narrower than double precision. With `finite`, the largest number stands in for infinity.
    pub fn encode(self, value: f64, rounding: Rounding, finite: bool) -> u64 {
        if value.is_nan() {
            return self.nan();
        }
        let (size, negative, least) = (value.abs(), value.is_sign_negative(), 1 - self.bias());
        let exponent = ((size.to_bits() >> 52) as i32 - 1023).clamp(least, self.bias() + 2);
        let units = (size * power_of_two(self.digits as i32 - exponent)).min(power_of_two(40));
        let (whole, rest) = (units as u64, units - units as u64 as f64);
        let inward =
            matches!((rounding, negative), (Rounding::Zero, _) | (Rounding::Down, false) | (Rounding::Up, true));
        let step = match rounding {
            Rounding::NearestEven => rest > 0.5 || (rest == 0.5 && whole % 2 == 1),
            Rounding::NearestAway => rest >= 0.5,
            _ => !inward && rest > 0.0,
        };
        // A significand that overflows carries into the exponent.
        let bits = (((exponent - least) as u64) << self.digits) + whole + u64::from(step);
        let stays_finite = finite || (inward && size.is_finite());
        bits.min(self.infinity() - u64::from(stays_finite)) | if negative { self.sign() } else { 0 }
    }
}
