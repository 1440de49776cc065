//! Floating-point arithmetic in integers, for every operand and every rounding mode, with no branch.
//!
//! It gives a GPU what [`evaluate`](crate::evaluate::evaluate) gives a CPU. Only the digits of a quotient or a root
//! come from the device's floats, and those are worked out near 1.

mod number;
mod sum;

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Gt, Lt};
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};

use self::number::Number;
use super::Expander;
use crate::evaluate::Format;
use crate::{Arithmetic, Value, Width};

impl Expander<'_, '_> {
    pub(super) fn soft(&self, arithmetic: Arithmetic, values: &[Value]) -> Value {
        match arithmetic {
            Arithmetic::Float(op, ty, mode) => self.soft_arithmetic(op, ty, mode, values),
            Arithmetic::Convert { to, from, mode, .. } => {
                let number = match from.is_float() {
                    true => self.unpack(values[0], from, false),
                    false => self.unpack_integer(values[0], from),
                };
                self.round(number, to, FloatMode { ftz: mode.ftz && to == Type::F32, ..mode })
            }
            _ => unreachable!("{arithmetic:?} is always expanded"),
        }
    }

    fn soft_arithmetic(&self, op: FloatOp, ty: Type, mode: FloatMode, values: &[Value]) -> Value {
        let operand = |index: usize| self.unpack(values[index], ty, mode.ftz);
        let one = || self.unpack(self.constant(Width::of(ty), Format::of(ty).one()), ty, true);
        let exact = match op {
            FloatOp::Add => self.soft_sum([operand(0), one()], operand(1), mode.rounding),
            FloatOp::Sub => {
                let subtrahend = operand(1);
                let addend = Number { is_negative: self.not(subtrahend.is_negative), ..subtrahend };
                self.soft_sum([operand(0), one()], addend, mode.rounding)
            }
            FloatOp::Mul => self.soft_product([operand(0), operand(1)]),
            FloatOp::Fma => self.soft_sum([operand(0), operand(1)], operand(2), mode.rounding),
            FloatOp::Div => self.soft_quotient(operand(0), operand(1), ty, mode),
            FloatOp::Rcp => self.soft_quotient(one(), operand(0), ty, mode),
            FloatOp::Sqrt | FloatOp::Rsqrt => self.soft_root(operand(0), op == FloatOp::Rsqrt, ty, mode),
            _ => return self.approximate_edge(op, mode.ftz, values[0]),
        };
        self.round(exact, ty, mode)
    }

    /// A number's digits, as a float from 1 up to 2.
    fn near_one(&self, number: Number, ty: Type) -> Value {
        let format = Format::of(ty);
        let digits = self.shr(number.digits, u64::from(format.exponent_bits), false);
        self.add(digits, format.one() - format.smallest_normal())
    }

    /// `nearest` is a positive normal number, and `lacking` has the sign of what it lacks. One bit far below the
    /// last place then stands for the rest, and the number rounds as the exact one does.
    fn with_rest(&self, nearest: Value, lacking: Option<Value>, ty: Type) -> Number {
        let number = self.unpack(nearest, ty, true);
        let Some(lacking) = lacking else { return number };
        let zero = self.constant(Width::of(ty), 0);
        let [up, down] =
            [Gt, Lt].map(|side| self.resize(self.float_compare(lacking, side, zero), Width::of(ty), false));
        self.normalized(Number { digits: self.sub(self.add(number.digits, up), down), ..number })
    }

    fn soft_quotient(&self, a: Number, b: Number, ty: Type, mode: FloatMode) -> Number {
        let [x, y] = [a, b].map(|number| self.near_one(number, ty));
        let nearest = self.refined_quotient(x, y);
        let rounds_again = mode.rounding != Rounding::NearestEven || !mode.ftz;
        let number = self.with_rest(nearest, rounds_again.then(|| self.fma(self.negated(y), nearest, x)), ty);
        let is_undefined = self.or(self.and(a.is_zero, b.is_zero), self.and(a.is_infinite, b.is_infinite));
        Number {
            is_negative: self.xor(a.is_negative, b.is_negative),
            exponent: self.add(number.exponent, self.sub(a.exponent, b.exponent)),
            is_zero: self.or(a.is_zero, b.is_infinite),
            is_infinite: self.or(a.is_infinite, b.is_zero),
            is_nan: self.or(self.or(a.is_nan, b.is_nan), is_undefined),
            ..number
        }
    }

    /// The reciprocal of the root is approximate.
    fn soft_root(&self, a: Number, is_reciprocal: bool, ty: Type, mode: FloatMode) -> Number {
        let (near_one, half) = (self.near_one(a, ty), self.shr(a.exponent, 1, true));
        let doubled = self.add(near_one, Format::of(ty).smallest_normal());
        let x = self.select(self.compare(self.and(a.exponent, 1), Eq, 0), near_one, doubled);
        let is_nan = self.or(a.is_nan, self.and(a.is_negative, self.not(a.is_zero)));
        if is_reciprocal {
            let number = self.with_rest(self.refined_rsqrt(x), None, ty);
            let (exponent, is_zero, is_infinite) = (self.sub(number.exponent, half), a.is_infinite, a.is_zero);
            return Number { is_negative: a.is_negative, exponent, is_zero, is_infinite, is_nan, ..number };
        }
        let nearest = self.refined_root(x);
        let rounds_again = mode.rounding != Rounding::NearestEven;
        let number = self.with_rest(nearest, rounds_again.then(|| self.fma(self.negated(nearest), nearest, x)), ty);
        Number { exponent: self.add(number.exponent, half), digits: number.digits, is_nan, ..a }
    }
}
