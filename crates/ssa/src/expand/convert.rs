//! `cvt` with a floating-point side, and the way to and from the narrow formats.

use cuvee_ptx::Type::{self, Bf16, E4m3, E5m2, F16, F32, F64, Tf32};
use cuvee_ptx::ir::Comparison::{Ge, Lt};
use cuvee_ptx::ir::{FloatMode, Rounding};

use super::{Expander, Subnormals};
use crate::evaluate::Format;
use crate::{Arithmetic, Binary, Float, Native, Unary, Value, Width};

impl Expander<'_, '_> {
    /// With two values, the first makes the upper half.
    pub(super) fn convert_lanes(
        &self,
        values: &[Value],
        to: Type,
        from: Type,
        mode: FloatMode,
        integral: bool,
    ) -> Value {
        let convert = |lane: &[Value]| self.convert(lane[0], to.lane(), from.lane(), mode, integral);
        match *values {
            [high, low] if self.narrows_natively(from, to.lane(), mode) && !mode.relu => {
                self.native(Native::NarrowHalves, &[low, high])
            }
            [high, low] => self.pack(&[convert(&[low]), convert(&[high])], to.lane().bits()),
            _ => self.by_lanes(from, to, values, convert),
        }
    }

    fn convert(&self, mut value: Value, to: Type, mut from: Type, mut mode: FloatMode, integral: bool) -> Value {
        // In a conversion, `.ftz` is about single precision alone. A GPU ignores it on the way to `.f16`.
        if mode.ftz && from == F32 && to != F16 {
            let is_arithmetic = integral || to == F64 || (to == F32 && mode.saturate);
            value = if is_arithmetic { self.operand(value, from, true) } else { self.flush(value, from) };
        }
        // The operand of a conversion to its own format needs no second rounding.
        let (original, whole) = (from, mode.rounding);
        if from == to {
            mode.rounding = Rounding::NearestEven;
        }
        let loses_subnormals = from == Bf16 && self.subnormals() != Subnormals::Kept;
        if loses_subnormals && integral {
            // Every tiny number rounds to a whole one alike, so a normal one can stand in for a subnormal one.
            let least = Format::of(Bf16).smallest_normal();
            let is_subnormal = self.compare(self.sub(self.and(value, 0x7fff), 1), Lt, least - 1);
            value = self.select(is_subnormal, self.or(value, least), value);
        }
        if from.is_float() && from.bits() < 32 {
            (value, from) = (self.widen(value, from), F32);
        }
        if integral && (to.is_float() || whole != Rounding::Zero) {
            value = self.whole_number(value, whole);
        }
        if !to.is_float() {
            return self.float_to_integer(value, from, to);
        }
        let (nearest, width) = (mode.rounding == Rounding::NearestEven, Width::of(to));
        let from_integer =
            |width| self.unary(Unary::IntegerToFloat { signed: from.is_signed() || from.bits() < 32 }, value, width);
        let is_exact = !from.is_float() && from.bits() <= Format::of(to).digits;
        let result = match (from, to) {
            (F32, F32) if mode.ftz && original == Bf16 => self.flush(value, to),
            _ if from == to => value,
            (F32, F64) if !loses_subnormals => self.unary(Unary::Promote, value, width),
            (F64, F32) if nearest && (!mode.ftz || self.flushes_anyway(to)) => self.unary(Unary::Demote, value, width),
            (F32 | F64, F16 | Bf16 | E4m3 | E5m2) | (F32, Tf32) if nearest => self.narrow(value, from, to, mode),
            (F32, Tf32) if mode.rounding == Rounding::NearestAway => self.narrow(value, from, to, mode),
            (_, F32 | F64) if !from.is_float() && (nearest || is_exact) => from_integer(width),
            // Single precision holds every integer that `.f16` does not overflow at, and any of 16 bits.
            (_, F16 | Bf16) if !from.is_float() && (from.bits() <= 16 || to == F16) && nearest => {
                self.narrow(from_integer(Width::B32), F32, to, mode)
            }
            _ => {
                let operand = if from.bits() < 32 { self.field(value, 0, from.bits(), false) } else { value };
                self.evaluate(Arithmetic::Convert { to, from, mode, integral }, &[operand], width)
            }
        };
        let result = self.clamp(result, to, mode);
        if mode.ftz && to == F32 { self.never_subnormal(result) } else { result }
    }

    fn whole_number(&self, value: Value, rounding: Rounding) -> Value {
        if self.gpu.is_none() || self.width(value) == Width::B32 || matches!(rounding, Rounding::Down | Rounding::Up) {
            return self.float(Float::Round(rounding), &[value]);
        }
        // Workaround "lavapipe's double rounding": in 26, `Trunc` and `RoundEven` are wrong for some doubles.
        let size = self.abs(value);
        let whole = if rounding == Rounding::Zero {
            self.float(Float::Round(Rounding::Down), &[size])
        } else {
            // From this number on, doubles are whole. So a sum with it does the rounding.
            let anchor = self.number(Width::B64, 2f64.powi(52));
            let rounded = self.float(Float::Sub, &[self.float(Float::Add, &[size, anchor]), anchor]);
            self.select(self.float_compare(size, Lt, anchor), rounded, size)
        };
        self.float(Float::CopySign, &[whole, value])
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

    /// From a format of 8 or 16 bits to single precision, which is exact. Bits above the format's are ignored.
    pub(super) fn widen(&self, value: Value, from: Type) -> Value {
        let format = Format::of(from);
        match from {
            Bf16 => return self.shl(value, 16),
            E5m2 => return self.widen(self.shl(value, 8), F16),
            F16 if self.gpu_has(|gpu| gpu.halves) => {
                let value =
                    self.with_constant(value, Binary::And).filter(|&(_, mask)| mask == 0xffff).map_or(value, |it| it.0);
                let pair = self.with_constant(value, Binary::Shr { signed: false }).filter(|&(_, amount)| amount == 16);
                let wide = self.native(Native::WidenHalf { high: pair.is_some() }, &[pair.map_or(value, |it| it.0)]);
                return self.never_subnormal(wide);
            }
            _ => {}
        }
        let (single, size) = (Format::of(F32), self.and(value, format.sign() - 1));
        let placed = self.shl(size, u64::from(single.digits - format.digits));
        let rebias = ((single.bias() - format.bias()) as u64) << single.digits;
        // A subnormal is read as a number of the lowest normal exponent, whose leading 1 is then taken away.
        let least = self.word(rebias + single.smallest_normal());
        let subnormal = self.float(Float::Sub, &[self.add(placed, least), least]);
        let is_special = self.compare(size, Ge, format.infinity());
        let normal = self.select(is_special, self.or(placed, single.infinity()), self.add(placed, rebias));
        let wide = self.select(self.compare(size, Lt, format.smallest_normal()), subnormal, normal);
        self.or(wide, self.and(self.shl(value, u64::from(32 - from.bits())), single.sign()))
    }

    fn narrows_natively(&self, from: Type, to: Type, mode: FloatMode) -> bool {
        let is_plain = mode.rounding == Rounding::NearestEven && !mode.finite;
        (from, to) == (F32, F16) && is_plain && self.gpu_has(|gpu| gpu.halves)
    }

    /// From `.f32` or `.f64` to the nearest number of a narrower format. Only `.tf32` may round ties away from zero.
    pub(super) fn narrow(&self, value: Value, from: Type, to: Type, mode: FloatMode) -> Value {
        if self.narrows_natively(from, to, mode) {
            return self.native(Native::NarrowHalves, &[value]);
        }
        let (wide, format) = (Format::of(from), Format::of(to));
        if (from, to) == (F32, Bf16) && !mode.finite {
            // Its sign and exponent are in place already.
            let nudged = self.add(self.add(value, self.field(value, 16, 1, false)), 0x7fff);
            return self.shr(self.select(self.is_nan(value), wide.nan(), nudged), 16, false);
        }
        let (size, dropped) = (self.and(value, wide.sign() - 1), u64::from(wide.digits - format.digits));
        let rebias = ((wide.bias() - format.bias()) as u64) << wide.digits;
        let low = |value| self.resize(value, Width::B32, false);

        // Adding just under half a unit, and one more to an odd number, rounds ties to even.
        let is_away = mode.rounding == Rounding::NearestAway;
        let odd = if is_away { self.word(1) } else { self.and(self.shr(size, dropped, false), 1) };
        let nudged = self.add(self.add(size, ((1u64 << (dropped - 1)) - 1).wrapping_sub(rebias)), odd);
        let mut rounded = low(self.shr(nudged, dropped, false));
        if rebias != 0 {
            // A sum with this number has the narrow format's subnormal spacing, so the addition does the rounding.
            let anchor = self.number(Width::of(from), 2f64.powi(1 - format.bias() + dropped as i32));
            let subnormal = low(self.sub(self.float(Float::Add, &[self.abs(value), anchor]), anchor));
            let least = self.constant(Width::of(from), rebias + wide.smallest_normal());
            rounded = self.select(self.float_compare(self.abs(value), Lt, least), subnormal, rounded);
        }
        if rebias != 0 || mode.finite || is_away {
            rounded = self.umin(rounded, format.infinity() - u64::from(mode.finite));
        }
        let distance = wide.sign().ilog2() - format.sign().ilog2();
        let sign = self.and(low(self.shr(value, u64::from(distance), false)), format.sign());
        // `.rna` drops a NaN's low bits like any others, which can leave an infinity.
        let is_nan = self.is_nan(if is_away { self.and(value, u64::MAX << dropped) } else { value });
        let bits = self.select(is_nan, format.nan(), self.or(rounded, sign));
        if to == Tf32 { self.shl(bits, dropped) } else { bits }
    }
}
