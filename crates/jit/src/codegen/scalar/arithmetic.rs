//! The primitive operations on one thread's values. Some serve for vectors as they are.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cuvee_ptx::ir::{Comparison, Rounding};
use cuvee_ssa::{Binary, Float, Precision, Unary, Width};

use crate::codegen::Emitter;
use crate::codegen::values::{Values, float_type, integer_type};

pub fn float_condition(comparison: Comparison, unordered: bool) -> FloatCC {
    // An unordered comparison is the opposite of the opposite ordered one.
    let (own, opposite) = match comparison {
        Comparison::Eq => (FloatCC::Equal, FloatCC::OrderedNotEqual),
        Comparison::Ne => (FloatCC::OrderedNotEqual, FloatCC::Equal),
        Comparison::Lt => (FloatCC::LessThan, FloatCC::GreaterThanOrEqual),
        Comparison::Le => (FloatCC::LessThanOrEqual, FloatCC::GreaterThan),
        Comparison::Gt => (FloatCC::GreaterThan, FloatCC::LessThanOrEqual),
        Comparison::Ge => (FloatCC::GreaterThanOrEqual, FloatCC::LessThan),
        Comparison::Always | Comparison::Never => (FloatCC::Ordered, FloatCC::Ordered),
    };
    if unordered { opposite.complement() } else { own }
}

pub fn integer_condition(comparison: Comparison, signed: bool) -> IntCC {
    let condition = match comparison {
        Comparison::Eq => IntCC::Equal,
        Comparison::Ne => IntCC::NotEqual,
        Comparison::Lt => IntCC::SignedLessThan,
        Comparison::Le => IntCC::SignedLessThanOrEqual,
        Comparison::Gt => IntCC::SignedGreaterThan,
        Comparison::Ge => IntCC::SignedGreaterThanOrEqual,
        Comparison::Always | Comparison::Never => unreachable!("only floats are tested for NaN"),
    };
    if signed { condition } else { condition.unsigned() }
}

impl Emitter<'_> {
    /// It takes a vector too.
    pub fn as_float(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        let floats = if ty.is_vector() { [F32X4, F64X2] } else { [F32, F64] };
        self.cast(value, floats[usize::from(ty.lane_bits() == 64)])
    }

    pub fn unary(&mut self, op: Unary, value: Value, to: Width) -> Value {
        let reads_float = matches!(op, Unary::Promote | Unary::Demote | Unary::FloatToInteger { .. });
        let value = if reads_float { self.as_float(value) } else { self.bits_of(value) };
        match op {
            Unary::Extend { signed: true } => self.ins().sextend(I64, value),
            Unary::Extend { signed: false } => self.ins().uextend(I64, value),
            Unary::Low => self.ins().ireduce(I32, value),
            Unary::High => {
                let high = self.ins().ushr_imm_u(value, 32);
                self.ins().ireduce(I32, high)
            }
            Unary::CountOnes => self.ins().popcnt(value),
            Unary::LeadingZeros => self.ins().clz(value),
            Unary::ReverseBits => self.ins().bitrev(value),
            Unary::Promote => self.ins().fpromote(F64, value),
            Unary::Demote => self.ins().fdemote(F32, value),
            Unary::FloatToInteger { signed: true } => self.ins().fcvt_to_sint_sat(integer_type(to), value),
            Unary::FloatToInteger { signed: false } => self.ins().fcvt_to_uint_sat(integer_type(to), value),
            Unary::IntegerToFloat { signed: true } => self.ins().fcvt_from_sint(float_type(to), value),
            Unary::IntegerToFloat { signed: false } => self.ins().fcvt_from_uint(float_type(to), value),
        }
    }

    /// `constant` is `b`, if that is known. All but the high product, the divisions and `Join` take vectors too.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value, constant: Option<u64>) -> Value {
        let is_logic = matches!(op, Binary::And | Binary::Or | Binary::Xor);
        let keeps_floats = is_logic && self.type_of(a) == self.type_of(b);
        let [a, b] = [a, b].map(|value| if keeps_floats { value } else { self.bits_of(value) });
        match op {
            Binary::Add => self.ins().iadd(a, b),
            Binary::Sub => self.ins().isub(a, b),
            Binary::Mul => self.ins().imul(a, b),
            Binary::MulHigh { signed } if self.type_of(a) == I32 => {
                let [a, b] = [a, b].map(|value| self.unary(Unary::Extend { signed }, value, Width::B64));
                let product = self.ins().imul(a, b);
                self.unary(Unary::High, product, Width::B32)
            }
            Binary::MulHigh { signed: true } => self.ins().smulhi(a, b),
            Binary::MulHigh { signed: false } => self.ins().umulhi(a, b),
            Binary::Div { .. } | Binary::Rem { .. } => self.divide(op, a, b, constant),
            Binary::Min { signed: true } => self.ins().smin(a, b),
            Binary::Min { signed: false } => self.ins().umin(a, b),
            Binary::Max { signed: true } => self.ins().smax(a, b),
            Binary::Max { signed: false } => self.ins().umax(a, b),
            Binary::And => self.ins().band(a, b),
            Binary::Or => self.ins().bor(a, b),
            Binary::Xor => self.ins().bxor(a, b),
            Binary::Shl => self.ins().ishl(a, b),
            Binary::Shr { signed: true } => self.ins().sshr(a, b),
            Binary::Shr { signed: false } => self.ins().ushr(a, b),
            Binary::Join => {
                let [low, high] = [a, b].map(|half| self.ins().uextend(I64, half));
                let high = self.ins().ishl_imm_u(high, 32);
                self.ins().bor(low, high)
            }
        }
    }

    /// The host traps where a GPU does not: on a zero divisor, and on the lowest number over -1.
    fn divide(&mut self, op: Binary, a: Value, b: Value, constant: Option<u64>) -> Value {
        let host = |this: &mut Self, a, b| match op {
            Binary::Div { signed: false } => this.ins().udiv(a, b),
            Binary::Div { signed: true } => this.ins().sdiv(a, b),
            Binary::Rem { signed: false } => this.ins().urem(a, b),
            _ => this.ins().srem(a, b),
        };
        if constant.is_some_and(|divisor| (1..1 << 31).contains(&divisor)) {
            return host(self, a, b);
        }
        let by_zero = self.compare_with(IntCC::Equal, b, 0);
        let (mut dividend, mut divisor) = (a, self.replace_if(by_zero, 1, b));
        if matches!(op, Binary::Div { signed: true } | Binary::Rem { signed: true }) {
            let (by_minus_one, negated) = (self.compare_with(IntCC::Equal, b, u64::MAX), self.ins().ineg(a));
            divisor = self.replace_if(by_minus_one, 1, divisor);
            dividend = self.ins().select(by_minus_one, negated, a);
        }
        let result = host(self, dividend, divisor);
        self.replace_if(by_zero, u64::MAX, result)
    }

    pub fn float_extreme(&mut self, largest: bool, precision: Precision, arguments: &[Value]) -> Value {
        let [a, b] = [0, 1].map(|side| self.as_float(arguments[side]));
        let ([aside, next], ty) = (std::array::from_fn(|_| self.builder.create_block()), self.type_of(a));
        // Each choice is one instruction. They differ only for zeros of both signs.
        let [one, other] = [(a, b), (b, a)].map(|(x, y)| {
            let takes_x = if largest {
                self.ins().fcmp(FloatCC::LessThan, y, x)
            } else {
                self.ins().fcmp(FloatCC::LessThan, x, y)
            };
            self.ins().select(takes_x, x, y)
        });
        let ordered = match precision {
            Precision::Approximate => one,
            _ if largest => self.ins().band(one, other),
            _ => self.ins().bor(one, other),
        };
        let (has_nan, result) = (self.ins().fcmp(FloatCC::Unordered, a, b), self.builder.append_block_param(next, ty));
        self.ins().brif(has_nan, aside, &[], next, &[ordered.into()]);
        self.continue_aside(aside);
        let a_is_nan = self.ins().fcmp(FloatCC::Unordered, a, a);
        let number = self.ins().select(a_is_nan, b, a);
        let both_are = self.ins().fcmp(FloatCC::Unordered, number, number);
        let number = self.replace_if(both_are, u64::MAX >> (65 - ty.bits()), number);
        self.jump(next, &[number]);
        self.continue_in(next);
        result
    }

    /// All but `CopySign` take vectors too.
    pub fn float(&mut self, op: Float, arguments: &[Value]) -> Value {
        let values: Values = arguments.iter().map(|&value| self.as_float(value)).collect();
        let [a, b, c] = std::array::from_fn(|index| values[index.min(values.len() - 1)]);
        match op {
            Float::Add => self.ins().fadd(a, b),
            Float::Sub => self.ins().fsub(a, b),
            Float::Mul => self.ins().fmul(a, b),
            Float::Div => self.ins().fdiv(a, b),
            Float::Fma => self.ins().fma(a, b, c),
            Float::Sqrt => self.ins().sqrt(a),
            Float::Neg => self.ins().fneg(a),
            Float::Abs => self.ins().fabs(a),
            Float::Min | Float::Max => unreachable!("`float_extreme` builds these"),
            Float::CopySign => self.ins().fcopysign(a, b),
            Float::Round(Rounding::Zero) => self.ins().trunc(a),
            Float::Round(Rounding::Down) => self.ins().floor(a),
            Float::Round(Rounding::Up) => self.ins().ceil(a),
            Float::Round(Rounding::NearestEven) => self.ins().nearest(a),
            Float::Round(Rounding::NearestAway) => unreachable!("PTX cannot round to a whole number so"),
        }
    }
}
