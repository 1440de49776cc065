//! Moves and conversions.

use super::float::ROUNDINGS;
use super::{BITS, Decoder, FLOATS, HALVES, INTEGERS};
use crate::Type::{self, B8, B16, B32, B64, B128, F32, Pred, S8, U8};
use crate::error::Result;
use crate::ir::{FloatMode, Op, Operand, Rounding};

const INTEGRAL_ROUNDINGS: &[(&str, Rounding)] =
    &[("rni", Rounding::NearestEven), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];
const BYTE_FLOATS: &[Type] = &[Type::E4m3x2, Type::E5m2x2];

impl Decoder<'_, '_, '_> {
    pub fn mov(&mut self) -> Result<()> {
        let lanes = self.lanes();
        let ty = self.ty(&[BITS, INTEGERS, FLOATS, HALVES, &[Pred, B128]])?;
        let operands = self.operands(2, 2)?;
        let (to, from) = (&operands[0], &operands[1]);
        if lanes > 1 {
            // The two sides may share registers, so every lane is read before any is written.
            let (results, values) = (self.vector_results(to, ty, lanes)?, self.vector_values(from, ty, lanes)?);
            let first = self.body.registers(ty, lanes);
            for (spare, value) in (first..).zip(values) {
                self.emit(Op::Move(ty), vec![Some(spare)], vec![value])?;
            }
            for (spare, result) in (first..).zip(results) {
                self.emit(Op::Move(ty), vec![result], vec![Operand::Register(spare)])?;
            }
            return Ok(());
        }
        let (to_lanes, from_lanes) = (self.lanes_of(to), self.lanes_of(from));
        let lanes = to_lanes.max(from_lanes);
        if lanes <= 1 {
            return self.plain(Op::Move(ty), ty, &[ty]);
        }
        let part = [B8, B16, B32, B64].into_iter().find(|part| lanes <= 4 && part.bits() * lanes == ty.bits());
        let part = part.ok_or_else(|| self.invalid(format_args!("cannot be split into {lanes} elements")))?;
        if to_lanes > 1 {
            let (results, value) = (self.vector_results(to, part, lanes)?, self.value(from, ty)?);
            self.emit(Op::Unpack(part), results, vec![value])
        } else {
            let (result, values) = (self.result(to, ty)?, self.vector_values(from, part, lanes)?);
            self.emit(Op::Pack(part), vec![result], values)
        }
    }

    pub fn convert(&mut self) -> Result<()> {
        let to = self.ty(&[INTEGERS, &[U8, S8], FLOATS, HALVES, &[Type::Tf32], BYTE_FLOATS])?;
        let from = match to {
            Type::Tf32 | Type::Bf16x2 => self.ty(&[&[F32]])?,
            Type::F16x2 => self.ty(&[&[F32], BYTE_FLOATS])?,
            _ if to.is_packed() => self.ty(&[&[F32, Type::F16x2]])?,
            _ => self.ty(&[INTEGERS, &[U8, S8, Type::F16, Type::Bf16], FLOATS])?,
        };
        let integral = if from.is_float() { self.choice(INTEGRAL_ROUNDINGS) } else { None };
        if from.is_float() && !to.is_float() && integral.is_none() {
            return Err(self.invalid("needs one of .rni .rzi .rmi .rpi"));
        }
        let rounding = match integral {
            Some(rounding) => rounding,
            None if to == Type::Tf32 && self.flag("rna") => Rounding::NearestAway,
            None if to.is_float()
                && let Some(rounding) = self.choice(ROUNDINGS) =>
            {
                rounding
            }
            None if to.is_float()
                && (!from.is_float() || to == Type::Tf32 || to.lane().bits() < from.lane().bits()) =>
            {
                return Err(self.refuse("lack of a known rounding mode in"));
            }
            None => Rounding::default(),
        };
        let narrow_float = to.is_float() && !FLOATS.contains(&to);
        let mode = FloatMode {
            rounding,
            ftz: self.flag("ftz"),
            saturate: self.flag("sat"),
            finite: narrow_float && self.flag("satfinite"),
            relu: narrow_float && self.flag("relu"),
            ..FloatMode::default()
        };
        let count = if to.is_packed() && !from.is_packed() { 2 } else { 1 };
        self.plain(Op::Convert { to, from, mode, integral: integral.is_some() }, to, &[from; 2][..count])
    }

    pub fn convert_pack(&mut self) -> Result<()> {
        self.ignore(|name| matches!(name, "pack" | "sat" | "s32" | "b32"));
        let (bits, signed) = self.required(&[
            ("u16", (16, false)),
            ("s16", (16, true)),
            ("u8", (8, false)),
            ("s8", (8, true)),
            ("u4", (4, false)),
            ("s4", (4, true)),
            ("u2", (2, false)),
            ("s2", (2, true)),
        ])?;
        self.plain(Op::ConvertPack { bits, signed }, B32, &[B32; 3][..if bits == 16 { 2 } else { 3 }])
    }
}
