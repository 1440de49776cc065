//! Floating-point arithmetic, and comparison and selection at every type.

use super::{BITS, Decoder, FLOATS, HALVES, INTEGERS, WORDS};
use crate::Type::{self, F32, F64, Pred};
use crate::error::Result;
use crate::ir::{Compare, Comparison, FloatClass, FloatMode, FloatOp, IntegerOp, Op, Rounding};

pub const ROUNDINGS: &[(&str, Rounding)] =
    &[("rn", Rounding::NearestEven), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

pub const COMPARISONS: &[(&str, Comparison)] = &[
    ("eq", Comparison::Eq),
    ("ne", Comparison::Ne),
    ("lt", Comparison::Lt),
    ("le", Comparison::Le),
    ("gt", Comparison::Gt),
    ("ge", Comparison::Ge),
];

impl Decoder<'_, '_, '_> {
    pub fn float(&mut self) -> Result<()> {
        let opcode = self.source.opcode;
        let ty = match opcode {
            "div" | "rcp" | "sqrt" | "rsqrt" | "copysign" => self.ty(&[FLOATS])?,
            "sin" | "cos" | "lg2" => self.ty(&[&[F32]])?,
            "ex2" | "tanh" => self.ty(&[&[F32], HALVES])?,
            _ => self.ty(&[FLOATS, HALVES])?,
        };
        // Before sm_20, single precision has no subnormals.
        let ftz = self.flag("ftz") || (ty == F32 && self.body.module.architecture < 20);
        let mut mode = FloatMode { ftz, ..FloatMode::default() };
        let exact = matches!(opcode, "add" | "sub" | "mul" | "mad" | "fma");
        let approximate = !exact && self.flag("approx");
        mode.approximate = approximate || (opcode == "div" && self.flag("full"));
        let (op, count) = match opcode {
            "add" => (FloatOp::Add, 2),
            "sub" => (FloatOp::Sub, 2),
            "mul" => (FloatOp::Mul, 2),
            "mad" | "fma" => (FloatOp::Fma, 3),
            "div" if approximate && ty == F32 => (FloatOp::DivApproximate, 2),
            "div" => (FloatOp::Div, 2),
            "rcp" if approximate && mode.ftz && ty == F64 => (FloatOp::RcpUpper, 1),
            "rsqrt" if mode.ftz && ty == F64 => (FloatOp::RsqrtUpper, 1),
            "rcp" => (FloatOp::Rcp, 1),
            "rsqrt" => (FloatOp::Rsqrt, 1),
            "sqrt" => (FloatOp::Sqrt, 1),
            "abs" => (FloatOp::Abs, 1),
            "neg" => (FloatOp::Neg, 1),
            "min" => (FloatOp::Min, 2),
            "max" => (FloatOp::Max, 2),
            "copysign" => (FloatOp::Copysign, 2),
            "sin" => (FloatOp::Sin, 1),
            "cos" => (FloatOp::Cos, 1),
            "lg2" => (FloatOp::Lg2, 1),
            "ex2" => (FloatOp::Ex2, 1),
            _ => (FloatOp::Tanh, 1),
        };
        if exact || matches!(op, FloatOp::Div | FloatOp::Rcp | FloatOp::Sqrt) {
            let named = self.choice(ROUNDINGS);
            mode.may_contract = named.is_none() && matches!(op, FloatOp::Add | FloatOp::Sub | FloatOp::Mul);
            // The manual lets only these leave the rounding out, and makes it `.rn` for them.
            if named.is_none() && !(mode.may_contract || mode.approximate || opcode == "mad") {
                return Err(self.refuse("lack of a rounding mode in"));
            }
            mode.rounding = named.unwrap_or(Rounding::NearestEven);
        }
        mode.saturate = exact && self.flag("sat");
        mode.relu = op == FloatOp::Fma && HALVES.contains(&ty) && self.flag("relu");
        if matches!(op, FloatOp::Min | FloatOp::Max) {
            mode.keep_nan = self.flag("NaN");
            mode.xor_sign = self.flag("xorsign");
            if mode.xor_sign {
                self.required(&[("abs", ())])?;
            }
            if self.source.operands.len() == 4 {
                return Err(self.refuse("form with three inputs of"));
            }
        }
        self.plain(Op::Float(op, ty, mode), ty, &[ty; 3][..count])
    }

    pub fn compare(&mut self) -> Result<()> {
        let result =
            if self.source.opcode == "set" { self.ty(&[WORDS, &[Type::U16, Type::S16, F32], HALVES])? } else { Pred };
        let ty = self.ty(&[BITS, INTEGERS, FLOATS, HALVES])?;
        let known = |name: &str| COMPARISONS.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        let comparison = self.take(|name| match (name, ty.is_float(), ty.is_signed()) {
            ("num", true, _) => Some((Comparison::Always, false)),
            ("nan", true, _) => Some((Comparison::Never, true)),
            ("lo", false, false) => Some((Comparison::Lt, false)),
            ("ls", false, false) => Some((Comparison::Le, false)),
            ("hi", false, false) => Some((Comparison::Gt, false)),
            ("hs", false, false) => Some((Comparison::Ge, false)),
            (_, true, _) if let Some(ordered) = name.strip_suffix('u') => Some((known(ordered)?, true)),
            _ => Some((known(name)?, false)),
        });
        let (comparison, unordered) = comparison.ok_or_else(|| self.invalid("needs a comparison such as `.lt`"))?;
        let combine = self.choice(&[("and", IntegerOp::And), ("or", IntegerOp::Or), ("xor", IntegerOp::Xor)]);
        let op = Op::Compare(Compare { comparison, unordered, ty, ftz: self.flag("ftz"), combine, result });
        let types = &[ty, ty, Pred][..2 + usize::from(combine.is_some())];
        if result != Pred {
            if (ty.is_packed() && result.bits() != 32) || (result.is_packed() && !ty.is_packed()) {
                return Err(self.invalid("mixes a packed type with a scalar one"));
            }
            return self.plain(op, result, types);
        }
        let operands = self.operands(types.len() + 1, types.len() + 1)?;
        let (results, arguments) = (self.result_pair(&operands[0], Pred)?, self.values(&operands[1..], types)?);
        self.emit(op, results, arguments)
    }

    pub fn select(&mut self) -> Result<()> {
        let ty = self.ty(&[BITS, INTEGERS, FLOATS])?;
        if self.source.opcode == "selp" {
            return self.plain(Op::Select(ty), ty, &[ty, ty, Pred]);
        }
        let by = self.ty(&[&[Type::S32, F32]])?;
        let ftz = self.flag("ftz");
        self.plain(Op::SelectBySign { ty, by, ftz }, ty, &[ty, ty, by])
    }

    pub fn test(&mut self) -> Result<()> {
        let class = self.required(&[
            ("finite", FloatClass::Finite),
            ("infinite", FloatClass::Infinite),
            ("number", FloatClass::Number),
            ("notanumber", FloatClass::NotANumber),
            ("normal", FloatClass::Normal),
            ("subnormal", FloatClass::Subnormal),
        ])?;
        let ty = self.ty(&[FLOATS])?;
        self.plain(Op::Test(class, ty), Pred, &[ty])
    }
}
