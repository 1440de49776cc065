//! Arithmetic in single and double precision, with `.ftz` and `.sat`.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Gt, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Accuracy, Expander, Subnormals};
use crate::evaluate::Format;
use crate::{Arithmetic, Binary, Float, Native, Op, Precision, Value, Values, Width};

/// What is known about single-precision values. Code built with `--use_fast_math` flushes every operand, but most are
/// results that were just flushed.
#[derive(Default)]
pub(super) struct Flushes {
    never_subnormal: FxHashSet<Value>,
    /// For a value that was flushed by hand, the value before. A device that flushes its operands can take that.
    before: FxHashMap<Value, Value>,
    /// Sums and products that flush only once they are written as multiply-adds.
    pub by_fma: FxHashSet<Value>,
}

impl Expander<'_, '_> {
    pub(super) fn abs(&self, value: Value) -> Value {
        self.float(Float::Abs, &[value])
    }

    pub(super) fn negated(&self, value: Value) -> Value {
        self.float(Float::Neg, &[value])
    }

    pub(super) fn fma(&self, a: Value, b: Value, c: Value) -> Value {
        self.float(Float::Fma, &[a, b, c])
    }

    pub(super) fn times(&self, a: Value, b: Value) -> Value {
        self.float(Float::Mul, &[a, b])
    }

    pub(super) fn single(&self, value: f64) -> Value {
        self.number(Width::B32, value)
    }

    /// Whether `bits`, as an unsigned number, lies outside a range.
    pub(super) fn is_outside(&self, bits: Value, range: std::ops::Range<u64>) -> Value {
        self.compare(self.sub(bits, range.start), Ge, range.end - range.start)
    }

    fn signed_zero(&self, like: Value) -> Value {
        self.float(Float::CopySign, &[self.constant(self.width(like), 0), like])
    }

    /// Whether the device's own arithmetic on this type does what `.ftz` asks.
    pub(super) fn flushes_anyway(&self, ty: Type) -> bool {
        ty == Type::F32 && self.subnormals() == Subnormals::Flushed
    }

    /// `.ftz`: a subnormal becomes a zero of the same sign.
    pub(super) fn flush(&self, value: Value, ty: Type) -> Value {
        let format = Format::of(ty);
        if ty.bits() == 16 {
            let is_tiny = self.compare(self.and(value, format.infinity()), Eq, 0);
            return self.select(is_tiny, self.and(value, format.sign()), value);
        }
        if self.flushes.borrow().never_subnormal.contains(&value) {
            return value;
        }
        let is_tiny = self.float_compare(self.abs(value), Lt, self.constant(Width::of(ty), format.smallest_normal()));
        let flushed = self.select(is_tiny, self.signed_zero(value), value);
        if ty == Type::F32 {
            self.flushes.borrow_mut().before.insert(flushed, value);
        }
        self.never_subnormal(flushed)
    }

    pub(super) fn never_subnormal(&self, value: Value) -> Value {
        self.flushes.borrow_mut().never_subnormal.extend((self.width(value) == Width::B32).then_some(value));
        value
    }

    /// What to give the device's arithmetic for an operand of an instruction.
    pub(super) fn operand(&self, value: Value, ty: Type, ftz: bool) -> Value {
        match ftz {
            // A driver's compiler works on constants with all their digits.
            _ if self.as_constant(value).is_some() && (ftz || self.flushes_anyway(ty)) => self.flush(value, ty),
            _ if self.flushes_anyway(ty) => self.flushes.borrow().before.get(&value).copied().unwrap_or(value),
            true => self.flush(value, ty),
            false => value,
        }
    }

    /// `a` if it is less than `b`, and otherwise `b`, even if that is a NaN. Processors have this as one instruction.
    pub(super) fn lesser(&self, a: Value, b: Value) -> Value {
        self.select(self.float_compare(a, Lt, b), a, b)
    }

    pub(super) fn greater(&self, a: Value, b: Value) -> Value {
        self.select(self.float_compare(b, Lt, a), a, b)
    }

    /// `.sat` clamps to the range from +0 to 1, and makes a NaN +0. `.relu` clamps at +0, and keeps a NaN.
    pub(super) fn clamp(&self, mut value: Value, ty: Type, mode: FloatMode) -> Value {
        let (format, width) = (Format::of(ty), Width::of(ty));
        if mode.saturate {
            value = match ty {
                Type::F32 if self.gpu_has(|gpu| gpu.orders_zeros) => self.native(Native::Saturate, &[value]),
                Type::F32 | Type::F64 => {
                    self.lesser(self.greater(value, self.number(width, 0.0)), self.number(width, 1.0))
                }
                _ => {
                    let at_most_one = self.umin(value, format.one());
                    self.select(self.compare(value, Gt, format.infinity()), 0, at_most_one)
                }
            };
        }
        if !mode.relu {
            return value;
        }
        // Every expansion gives the positive NaN that PTX promises here, but a device's own may be any.
        if ty == Type::F16 && self.gpu_has(|gpu| gpu.halves) {
            value = self.select(self.is_nan_half(value, ty), format.nan(), value);
        }
        self.select(self.compare(value, Gt, (1 << (ty.bits() - 1)) - 1), 0, value)
    }

    pub(super) fn arithmetic(&self, op: FloatOp, ty: Type, mut mode: FloatMode, values: &[Value]) -> Value {
        match op {
            FloatOp::Copysign => return self.float(Float::CopySign, &[values[1], values[0]]),
            FloatOp::Abs | FloatOp::Neg => return self.change_sign(op, ty, mode.ftz, values[0]),
            FloatOp::RcpUpper | FloatOp::RsqrtUpper => return self.upper_word_estimate(op, values[0]),
            // Where a minimum is a choice between its operands, it flushes neither.
            FloatOp::Min | FloatOp::Max if mode.ftz && self.gpu_has(|gpu| !gpu.orders_zeros) => {
                let [a, b] = [0, 1].map(|index| self.flush(values[index], ty));
                return self.never_subnormal(self.nearest(op, ty, mode, &[a, b]));
            }
            FloatOp::Min | FloatOp::Max => {}
            _ => mode.ftz |= self.flushes_anyway(ty),
        }
        let [flushes_operands, flushes_result] = self.flushes_itself(op, ty, mode);
        let by_hand = mode.ftz && !flushes_operands;
        let operands: Values = values.iter().map(|&value| self.operand(value, ty, by_hand)).collect();
        let result = match mode.rounding {
            Rounding::NearestEven if mode.ftz && !flushes_result => self.flushed(op, ty, mode, &operands),
            Rounding::NearestEven => self.nearest(op, ty, mode, &operands),
            _ => self.directed(op, ty, mode, &operands),
        };
        let result = self.clamp(result, ty, mode);
        if mode.ftz { self.never_subnormal(result) } else { result }
    }

    /// Whether an instruction's `.ftz` needs no code for its operands, and none for its result.
    fn flushes_itself(&self, op: FloatOp, ty: Type, mode: FloatMode) -> [bool; 2] {
        use FloatOp::{Add, Cos, Div, DivApproximate, Ex2, Fma, Lg2, Mul, Rcp, Rsqrt, Sin, Sqrt, Sub};
        let by_fma = self.subnormals() == Subnormals::FlushedByFma && mode.rounding == Rounding::NearestEven;
        match op {
            _ if self.flushes_anyway(ty) => [true; 2],
            // Every subnormal takes the rare branch.
            Div | Rcp | Sqrt if self.gpu.is_some() && !mode.approximate => [true; 2],
            Add | Sub | Mul | Fma | Sqrt | Rsqrt | Lg2 | Sin | Cos if by_fma => [true; 2],
            Rcp | Div | DivApproximate => [false, by_fma],
            // The power is 1 for any tiny operand, and no estimate of it is subnormal.
            Ex2 => [true, self.is_accurate(Accuracy::Powers)],
            _ => [false; 2],
        }
    }

    /// Notes a sum or a product that has `.ftz`.
    pub(super) fn flushed_by_fma(&self, value: Value, ftz: bool) -> Value {
        self.flushes
            .borrow_mut()
            .by_fma
            .extend((ftz && self.subnormals() == Subnormals::FlushedByFma).then_some(value));
        value
    }

    /// These move bits, so even a device that flushes may let a subnormal through.
    fn change_sign(&self, op: FloatOp, ty: Type, ftz: bool, value: Value) -> Value {
        let is_normal = self.flushes.borrow().never_subnormal.contains(&value);
        let result = if op == FloatOp::Abs { self.abs(value) } else { self.negated(value) };
        match ftz {
            _ if is_normal => self.never_subnormal(result),
            true => self.flush(result, ty),
            false => result,
        }
    }

    /// `.ftz` by hand. The operands are already flushed.
    fn flushed(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let result = self.nearest(op, ty, mode, values);
        match op {
            // These give no subnormal for operands that have none.
            FloatOp::Min | FloatOp::Max | FloatOp::Sqrt | FloatOp::Rsqrt | FloatOp::Lg2 => result,
            // A GPU flushes what would be subnormal if it were rounded with all its digits, even if it then rounds up to
            // a normal number. Twice the result has those digits.
            FloatOp::Mul | FloatOp::Fma | FloatOp::Div if !mode.approximate => {
                let mut doubled = Values::from_slice(values);
                doubled.iter_mut().step_by(2).for_each(|value| *value = self.float(Float::Add, &[*value, *value]));
                let limit = self.constant(Width::of(ty), 2 * Format::of(ty).smallest_normal());
                let is_tiny = self.float_compare(self.abs(self.nearest(op, ty, mode, &doubled)), Lt, limit);
                self.select(is_tiny, self.signed_zero(result), result)
            }
            _ => self.flush(result, ty),
        }
    }

    /// Rounds to nearest, and leaves subnormals to the device.
    pub(super) fn nearest(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let is_plain = !mode.saturate && (!mode.ftz || self.flushes_itself(op, ty, mode) == [true; 2]);
        let precision = if mode.may_contract && is_plain { Precision::MayContract } else { Precision::Exact };
        let primitive = |op| {
            self.flushed_by_fma(
                self.value(Op::Float(op, precision), values, Width::of(ty)),
                mode.ftz && ty == Type::F32 && op != Float::Fma,
            )
        };
        match op {
            FloatOp::Add => primitive(Float::Add),
            FloatOp::Sub => primitive(Float::Sub),
            FloatOp::Mul => primitive(Float::Mul),
            FloatOp::Fma => primitive(Float::Fma),
            FloatOp::Div | FloatOp::DivApproximate | FloatOp::Rcp | FloatOp::Sqrt | FloatOp::Rsqrt => {
                self.division_or_root(op, ty, mode, values)
            }
            FloatOp::Min | FloatOp::Max => self.float_extreme(op == FloatOp::Max, ty, mode, values[0], values[1]),
            FloatOp::Sin | FloatOp::Cos | FloatOp::Lg2 | FloatOp::Ex2 | FloatOp::Tanh => {
                self.approximate(op, mode, values[0])
            }
            _ => unreachable!("{:?} does not round", Arithmetic::Float(op, ty, mode)),
        }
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
