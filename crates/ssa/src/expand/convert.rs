//! `cvt` with a floating-point side, and the way to and from the half formats.

use cuvee_ptx::Type::{self, Bf16, F16, F32, F64};
use cuvee_ptx::ir::Comparison::{Eq, Lt};
use cuvee_ptx::ir::{FloatMode, Rounding};

use crate::evaluate::Format;
use crate::{Arithmetic, Builder, Float, Unary, Value, Width};

impl Builder<'_> {
    pub(super) fn convert(&self, mut value: Value, to: Type, mut from: Type, mode: FloatMode, integral: bool) -> Value {
        // In a conversion, `.ftz` is about single precision alone. A GPU ignores it on the way to `.f16`.
        if mode.ftz && from == F32 && to != F16 {
            value = self.flush(value, from);
        }
        if matches!(from, F16 | Bf16) {
            (value, from) = (self.widen(value, from, F32), F32);
        }
        if integral && (to.is_float() || mode.rounding != Rounding::Zero) {
            value = self.float(Float::Round(mode.rounding), &[value]);
        }
        if !to.is_float() {
            return self.float_to_integer(value, from, to);
        }
        let (nearest, width) = (mode.rounding == Rounding::NearestEven && !mode.finite, Width::of(to));
        let from_integer =
            |width| self.unary(Unary::IntegerToFloat { signed: from.is_signed() || from.bits() < 32 }, value, width);
        let mut result = match (from, to) {
            _ if from == to => value,
            (F32, F64) => self.unary(Unary::Promote, value, width),
            (F64, F32) if nearest && !mode.ftz => self.unary(Unary::Demote, value, width),
            (F32 | F64, F16 | Bf16) if nearest => self.narrow(value, from, to),
            (_, F32 | F64) if !from.is_float() && nearest => from_integer(width),
            // Single precision holds such an integer exactly.
            (_, F16 | Bf16) if !from.is_float() && from.bits() <= 16 && nearest => {
                self.narrow(from_integer(Width::B32), F32, to)
            }
            _ => {
                let operand = if from.bits() < 32 { self.field(value, 0, from.bits(), false) } else { value };
                self.evaluate(Arithmetic::Convert { to, from, mode, integral }, &[operand], width)
            }
        };
        if mode.ftz && to == F32 {
            result = self.flush(result, to);
        }
        self.clamp(result, to, mode)
    }

    fn float_to_integer(&self, value: Value, from: Type, to: Type) -> Value {
        let is_narrow = to.bits() < 32;
        let whole = self.unary(Unary::FloatToInteger { signed: to.is_signed() || is_narrow }, value, Width::of(to));
        let result = if is_narrow { self.convert_integer(whole, to, Type::S32, true) } else { whole };
        // A NaN gives 0, unless either side has 64 bits.
        if from == F64 || to.bits() == 64 {
            self.select(self.is_nan(value), 1 << (to.bits() - 1), result)
        } else {
            result
        }
    }

    /// From `.f16` or `.bf16` to `.f32` or `.f64`, which is exact.
    pub(crate) fn widen(&self, value: Value, from: Type, to: Type) -> Value {
        let mut single = self.shl(value, 16);
        if from == F16 {
            // With the sign and the digits in place, the value is 2^112 times too small, subnormal or not.
            let placed = self.and(self.shr(single, 3, true), 0x8fff_e000);
            let is_special = self.compare(self.and(value, 0x7c00), Eq, 0x7c00);
            let small = self.select(is_special, self.or(placed, 0x7f80_0000), placed);
            single = self.float(Float::Mul, &[small, self.number(Width::B32, 2f64.powi(112))]);
        }
        if to == F64 { self.unary(Unary::Promote, single, Width::B64) } else { single }
    }

    /// From `.f32` or `.f64` to the nearest `.f16` or `.bf16`.
    pub(super) fn narrow(&self, value: Value, from: Type, to: Type) -> Value {
        let (wide, half, size) = (Format::of(from), Format::of(to), self.abs(value));
        let dropped = u64::from(wide.digits - half.digits);
        let rebias = ((wide.bias() - half.bias()) as u64) << wide.digits;

        // Adding just under half a unit, and one more to an odd number, rounds ties to even.
        let odd = self.and(self.shr(size, dropped, false), 1);
        let nudged = self.add(self.add(size, ((1u64 << (dropped - 1)) - 1).wrapping_sub(rebias)), odd);
        let low = |value| self.resize(value, Width::B32, false);
        let normal = self.extreme(false, false, low(self.shr(nudged, dropped, false)), half.infinity());

        // A sum with this number has the half format's subnormal spacing, so the addition does the rounding.
        let anchor = self.number(Width::of(from), 2f64.powi(1 - half.bias() + dropped as i32));
        let subnormal = low(self.sub(self.float(Float::Add, &[size, anchor]), anchor));
        let is_small = self.float_compare(size, Lt, self.constant(Width::of(from), rebias + wide.smallest_normal()));

        let sign = self.and(low(self.shr(value, u64::from(from.bits() - 16), false)), 0x8000);
        self.select(self.is_nan(value), half.nan(), self.or(self.select(is_small, subnormal, normal), sign))
    }
}
