//! Floating-point arithmetic on one lane. A 16-bit value is in the low half of a word, with zeros above it.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Gt, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};

use crate::evaluate::Format;
use crate::{Arithmetic, Binary, Builder, Float, Op, Precision, Value, Values, Width};

impl Builder<'_> {
    pub(super) fn abs(&self, value: Value) -> Value {
        self.float(Float::Abs, &[value])
    }

    fn signed_zero(&self, like: Value) -> Value {
        self.float(Float::CopySign, &[self.constant(self.width(like), 0), like])
    }

    /// `.ftz`: a subnormal becomes a zero of the same sign.
    pub(crate) fn flush(&self, value: Value, ty: Type) -> Value {
        let format = Format::of(ty);
        if ty.bits() == 16 {
            return self.select(
                self.compare(self.and(value, format.infinity()), Eq, 0),
                self.and(value, format.sign()),
                value,
            );
        }
        let is_tiny = self.float_compare(self.abs(value), Lt, self.constant(Width::of(ty), format.smallest_normal()));
        self.select(is_tiny, self.signed_zero(value), value)
    }

    /// `a` if it is less than `b`, and otherwise `b`, even if that is a NaN. Processors have this as one instruction.
    pub(super) fn lesser(&self, a: Value, b: Value) -> Value {
        self.select(self.float_compare(a, Lt, b), a, b)
    }

    pub(super) fn greater(&self, a: Value, b: Value) -> Value {
        self.select(self.float_compare(b, Lt, a), a, b)
    }

    /// `.sat` clamps to the range from +0 to 1, and makes a NaN +0. For `.relu`, a NaN is already the positive one.
    pub(super) fn clamp(&self, mut value: Value, ty: Type, mode: FloatMode) -> Value {
        let (format, width) = (Format::of(ty), Width::of(ty));
        if mode.saturate && matches!(ty, Type::F32 | Type::F64) {
            value = self.lesser(self.greater(value, self.number(width, 0.0)), self.number(width, 1.0));
        } else if mode.saturate {
            value = self.select(
                self.compare(value, Gt, format.infinity()),
                0,
                self.extreme(false, false, value, format.one()),
            );
        }
        if mode.relu { self.select(self.compare(value, Gt, (1 << (ty.bits() - 1)) - 1), 0, value) } else { value }
    }

    /// The operands are already flushed.
    pub(super) fn arithmetic(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let result = match ty {
            Type::F32 if mode.rounding != Rounding::NearestEven => self.directed_single(op, mode, values),
            _ if mode.rounding != Rounding::NearestEven => None,
            Type::F32 | Type::F64 => self.nearest_flushed(op, ty, mode, values),
            _ => self.half(op, ty, mode, values),
        };
        let result = result.unwrap_or_else(|| self.evaluate(Arithmetic::Float(op, ty, mode), values, Width::of(ty)));
        self.clamp(result, ty, mode)
    }

    fn nearest_flushed(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Option<Value> {
        let result = self.nearest(op, ty, mode, values)?;
        Some(match op {
            _ if !mode.ftz => result,
            // These give no subnormal for operands that have none.
            FloatOp::Abs | FloatOp::Neg | FloatOp::Min | FloatOp::Max | FloatOp::Sqrt | FloatOp::Rsqrt => result,
            // A GPU flushes what would be subnormal if it were rounded with all its digits, even if it then rounds up to
            // a normal number. Twice the result has those digits.
            FloatOp::Mul | FloatOp::Fma | FloatOp::Div => {
                let mut doubled = Values::from_slice(values);
                doubled.iter_mut().step_by(2).for_each(|value| *value = self.float(Float::Add, &[*value, *value]));
                let limit = self.constant(Width::of(ty), 2 * Format::of(ty).smallest_normal());
                let is_tiny = self.float_compare(self.abs(self.nearest(op, ty, mode, &doubled)?), Lt, limit);
                self.select(is_tiny, self.signed_zero(result), result)
            }
            _ => self.flush(result, ty),
        })
    }

    /// Single precision has more than twice the digits of either half format, so rounding twice is harmless for one
    /// operation. A fused one needs double precision, and even that is too narrow for the range of `.bf16`.
    fn half(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Option<Value> {
        use FloatOp::{Abs, Add, Fma, Max, Min, Mul, Neg, Sub};
        let wide = match op {
            Add | Sub | Mul | Min | Max | Abs | Neg => Type::F32,
            Fma if ty == Type::F16 => Type::F64,
            _ => return None,
        };
        let widened: Values = values.iter().map(|&value| self.widen(value, ty, wide)).collect();
        let exact = FloatMode { may_contract: false, ..mode };
        let result = self.narrow(self.nearest(op, wide, exact, &widened)?, wide, ty);
        Some(match op {
            _ if !mode.ftz => result,
            // Whether the smallest normal number stays depends on digits that have been rounded away.
            Mul | Fma => {
                let format = Format::of(ty);
                let is_tiny =
                    self.compare(self.sub(self.and(result, format.sign() - 1), 1), Lt, format.smallest_normal());
                self.evaluate_if(is_tiny, Arithmetic::Float(op, ty, mode), values, result)
            }
            _ => self.flush(result, ty),
        })
    }

    fn nearest(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Option<Value> {
        let (width, a, b) = (Width::of(ty), values[0], values[1.min(values.len() - 1)]);
        let precision = match mode {
            FloatMode { approximate: true, .. } => Precision::Approximate,
            FloatMode { may_contract: true, ftz: false, saturate: false, .. } => Precision::MayContract,
            _ => Precision::Exact,
        };
        let primitive = |op, values: &[Value]| self.value(Op::Float(op, precision), values, width);
        Some(match op {
            FloatOp::Add => primitive(Float::Add, values),
            FloatOp::Sub => primitive(Float::Sub, values),
            FloatOp::Mul => primitive(Float::Mul, values),
            FloatOp::Fma => primitive(Float::Fma, values),
            FloatOp::Div => primitive(Float::Div, values),
            FloatOp::Sqrt => primitive(Float::Sqrt, values),
            FloatOp::Abs => self.abs(a),
            FloatOp::Neg => self.float(Float::Neg, values),
            FloatOp::Copysign => self.float(Float::CopySign, &[b, a]),
            FloatOp::Rcp => primitive(Float::Div, &[self.number(width, 1.0), a]),
            FloatOp::Rsqrt => primitive(Float::Div, &[self.number(width, 1.0), primitive(Float::Sqrt, values)]),
            // A GPU multiplies by the reciprocal, which is 0 for a huge divisor.
            FloatOp::DivApproximate => {
                let is_huge = self.float_compare(self.abs(b), Gt, self.number(width, 2f64.powi(126)));
                self.select(is_huge, self.float(Float::Mul, &[a, self.signed_zero(b)]), primitive(Float::Div, values))
            }
            FloatOp::Min | FloatOp::Max => self.float_extreme(op == FloatOp::Max, ty, mode, a, b),
            FloatOp::Sin | FloatOp::Cos | FloatOp::Lg2 | FloatOp::Ex2 | FloatOp::Tanh => self.approximate(op, mode, a),
            FloatOp::RcpUpper | FloatOp::RsqrtUpper => return None,
        })
    }

    fn float_extreme(&self, largest: bool, ty: Type, mode: FloatMode, a: Value, b: Value) -> Value {
        let [x, y] = [a, b].map(|value| if mode.xor_sign { self.abs(value) } else { value });
        let mut number = self.float(if largest { Float::Max } else { Float::Min }, &[x, y]);
        if !mode.xor_sign && !mode.keep_nan {
            return number;
        }
        let is_nan = self.binary(if mode.keep_nan { Binary::Or } else { Binary::And }, self.is_nan(x), self.is_nan(y));
        if mode.xor_sign {
            number = self.float(Float::CopySign, &[number, self.xor(a, b)]);
        }
        self.select(is_nan, Format::of(ty).nan(), number)
    }
}
