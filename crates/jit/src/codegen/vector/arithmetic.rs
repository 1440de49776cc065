//! The primitive operations on vectors.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cuvee_ptx::Space;
use cuvee_ptx::ir::{Comparison, Rounding};
use cuvee_ssa::{self as ssa, Binary, Float, InstData, Op, Precision, Unary, Width};

use super::Group;
use super::lanes::{float_parts, integer_parts};
use crate::codegen::scalar::{float_condition, integer_condition};
use crate::codegen::values::Values;

/// A sum of this and a whole number below 2^32 has that number in its low half.
const TO_INTEGER: f64 = 6_755_399_441_055_744.0;

impl Group<'_, '_> {
    /// Applies `each` to the first vectors of some values, then to their second ones, and so on.
    fn by_parts(&mut self, values: &[ssa::Value], mut each: impl FnMut(&mut Self, &[Value]) -> Value) -> Values {
        let all: Vec<_> = values.iter().map(|&value| self.parts(value)).collect();
        (0..all[0].len()).map(|index| each(self, &all.iter().map(|parts| parts[index]).collect::<Values>())).collect()
    }

    /// A pure operation, unless the host has no vector instructions for it.
    pub fn in_vectors(&mut self, inst: &InstData) -> Option<Values> {
        let (arguments, width) = (&inst.arguments[..], self.function.width(inst.results[0]));
        Some(match inst.op {
            Op::Unary(op) => self.unary(op, arguments[0], width)?,
            Op::Binary(op) => self.binary(op, arguments, width)?,
            Op::Compare { comparison, signed } => {
                let answers = self.by_parts(arguments, |this, parts| {
                    let [a, b] = [0, 1].map(|side| this.e.bits_of(parts[side]));
                    this.e.ins().icmp(integer_condition(comparison, signed), a, b)
                });
                self.predicate_from(&answers)
            }
            Op::FloatCompare { comparison, unordered } => {
                let condition = float_condition(comparison, unordered);
                let answers =
                    self.by_parts(arguments, |this, parts| this.float_compare(condition, [parts[0], parts[1]]));
                self.predicate_from(&answers)
            }
            Op::Select => self.extreme(arguments).unwrap_or_else(|| {
                let [predicate, yes, no] = [0, 1, 2].map(|index| self.parts(arguments[index]));
                self.blend(&predicate, &yes, &no)
            }),
            Op::Float(Float::CopySign, _) => {
                let sign = self.vector_constant(integer_parts(width), |_| 1 << (width.bits() - 1));
                let is_zero = self.function.as_constant(arguments[0]) == Some(0);
                self.by_parts(arguments, |this, parts| {
                    let [size, signed] = [0, 1].map(|side| this.e.bits_of(parts[side]));
                    if is_zero { this.e.ins().band(signed, sign) } else { this.e.ins().bitselect(sign, signed, size) }
                })
            }
            Op::Float(op @ (Float::Min | Float::Max), Precision::Approximate) => {
                let usual = self.by_parts(arguments, |this, parts| {
                    this.first_if_beyond(op == Float::Max, [parts[0], parts[1]], float_parts(width))
                });
                let is_nan =
                    self.by_parts(&arguments[1..], |this, parts| this.float_compare(FloatCC::Unordered, [parts[0]; 2]));
                let (is_nan, first) = (self.predicate_from(&is_nan), self.parts(arguments[0]));
                self.blend(&is_nan, &first, &usual)
            }
            Op::Float(op @ (Float::Min | Float::Max), _) => self
                .by_parts(arguments, |this, parts| this.extreme_number(op == Float::Max, [parts[0], parts[1]], width)),
            Op::Float(op, _) => self.by_parts(arguments, |this, parts| this.e.float(op, parts)),
            Op::ToGeneric(Space::Global) | Op::FromGeneric(Space::Global) => self.parts(arguments[0]),
            _ => return None,
        })
    }

    fn float_compare(&mut self, condition: FloatCC, operands: [Value; 2]) -> Value {
        let [a, b] = operands.map(|part| self.e.as_float(part));
        // Cranelift has neither of these two for vectors.
        if !matches!(condition, FloatCC::OrderedNotEqual | FloatCC::UnorderedOrEqual) {
            return self.e.ins().fcmp(condition, a, b);
        }
        let [below, above] =
            [FloatCC::LessThan, FloatCC::GreaterThan].map(|condition| self.e.ins().fcmp(condition, a, b));
        let differs = self.e.ins().bor(below, above);
        if condition == FloatCC::OrderedNotEqual { differs } else { self.e.ins().bnot(differs) }
    }

    /// A choice of the lesser or the greater of two floats, in the form that becomes one instruction.
    fn extreme(&mut self, arguments: &[ssa::Value]) -> Option<Values> {
        let (test, ty) = (self.function.producer(arguments[0])?, float_parts(self.function.width(arguments[1])));
        if test.op != (Op::FloatCompare { comparison: Comparison::Lt, unordered: false })
            || ![[arguments[1], arguments[2]], [arguments[2], arguments[1]]]
                .iter()
                .any(|pair| test.arguments[..] == *pair)
        {
            return None;
        }
        let largest = test.arguments[0] != arguments[1];
        Some(self.by_parts(&arguments[1..], |this, parts| this.first_if_beyond(largest, [parts[0], parts[1]], ty)))
    }

    /// The first operand if it is less than the second, or with `largest` greater, and otherwise the second.
    fn first_if_beyond(&mut self, largest: bool, operands: [Value; 2], ty: Type) -> Value {
        let [first, second] = operands.map(|part| self.e.cast(part, ty));
        let (a, b) = if largest { (second, first) } else { (first, second) };
        let is_less = self.e.ins().fcmp(FloatCC::LessThan, a, b);
        let is_less = self.e.cast(is_less, ty);
        self.e.ins().bitselect(is_less, first, second)
    }

    /// Each order of the operands gives the second one where there is a NaN, and for zeros of both signs. So each answer
    /// is made one that has no effect where its own second operand is a NaN, and then the two are combined bit by bit.
    fn extreme_number(&mut self, largest: bool, [a, b]: [Value; 2], width: Width) -> Value {
        let [(one, b_flag), (other, a_flag)] = [[a, b], [b, a]].map(|pair| {
            let answer = self.first_if_beyond(largest, pair, float_parts(width));
            let flag = self.float_compare(if largest { FloatCC::Unordered } else { FloatCC::Ordered }, [pair[1]; 2]);
            (self.e.binary(if largest { Binary::Or } else { Binary::And }, answer, flag, None), flag)
        });
        let combined = self.e.binary(if largest { Binary::And } else { Binary::Or }, one, other, None);
        // Two NaNs have made all ones for a maximum, and all zeros for a minimum.
        let sign = 1u64 << (width.bits() - 1);
        let flips = self.vector_constant(integer_parts(width), |_| if largest { sign } else { !sign });
        let flags = self.e.binary(if largest { Binary::And } else { Binary::Or }, a_flag, b_flag, None);
        let flips = if largest { self.e.ins().band(flips, flags) } else { self.e.ins().band_not(flips, flags) };
        self.e.ins().bxor(combined, flips)
    }

    /// Doubles the width of each lane.
    pub fn extend(&mut self, parts: &[Value], signed: bool) -> Values {
        let halves = |&part: &Value| {
            let part = self.e.bits_of(part);
            match signed {
                true => [self.e.ins().swiden_low(part), self.e.ins().swiden_high(part)],
                false => [self.e.ins().uwiden_low(part), self.e.ins().uwiden_high(part)],
            }
        };
        parts.iter().flat_map(halves).collect()
    }

    /// Applies `each` to the low two lanes of each 32-bit vector, and then to its high two.
    fn by_pairs(&mut self, parts: &[Value], mut each: impl FnMut(&mut Self, Value) -> Value) -> Values {
        let mut pair = |&part: &Value| [part, self.pick([part; 2], [2, 3, 2, 3], I32X4)].map(|low| each(self, low));
        parts.iter().flat_map(&mut pair).collect()
    }

    fn words_to_doubles(&mut self, parts: &[Value], signed: bool) -> Values {
        self.by_pairs(parts, |this, part| {
            let wide = this.extend(&[part], signed)[0];
            if signed { this.e.ins().fcvt_from_sint(F64X2, wide) } else { this.e.ins().fcvt_from_uint(F64X2, wide) }
        })
    }

    fn unary(&mut self, op: Unary, value: ssa::Value, to: Width) -> Option<Values> {
        let (parts, from) = (self.parts(value), self.function.width(value));
        Some(match (op, from, to) {
            (Unary::Extend { signed }, ..) => self.extend(&parts, signed),
            (Unary::Low | Unary::High, ..) => self.halves(&parts, op == Unary::High),
            (Unary::Promote, ..) => self.by_pairs(&parts, |this, part| {
                let singles = this.e.cast(part, F32X4);
                this.e.ins().fvpromote_low(singles)
            }),
            (Unary::Demote, ..) => {
                let lows = self.by_parts(&[value], |this, parts| {
                    let doubles = this.e.as_float(parts[0]);
                    this.e.ins().fvdemote(doubles)
                });
                lows.chunks(2).map(|pair| self.pick([pair[0], pair[1]], [0, 1, 4, 5], F32X4)).collect()
            }
            (Unary::FloatToInteger { signed }, Width::B32, Width::B32) => self.by_parts(&[value], |this, parts| {
                let part = this.e.as_float(parts[0]);
                if signed {
                    this.e.ins().fcvt_to_sint_sat(I32X4, part)
                } else {
                    this.e.ins().fcvt_to_uint_sat(I32X4, part)
                }
            }),
            (Unary::IntegerToFloat { signed }, Width::B32, Width::B32) => self.by_parts(&[value], |this, parts| {
                let part = this.e.bits_of(parts[0]);
                if signed { this.e.ins().fcvt_from_sint(F32X4, part) } else { this.e.ins().fcvt_from_uint(F32X4, part) }
            }),
            (Unary::IntegerToFloat { signed }, Width::B32, Width::B64) => self.words_to_doubles(&parts, signed),
            _ => return None,
        })
    }

    fn binary(&mut self, op: Binary, arguments: &[ssa::Value], width: Width) -> Option<Values> {
        let [a, b] = [0, 1].map(|side| self.parts(arguments[side]));
        Some(match op {
            Binary::Join => self.join(&a, &b),
            Binary::Shl | Binary::Shr { .. } if self.lockstep.shape(arguments[1]).is_uniform() => {
                let amount = self.first(arguments[1]);
                a.iter().map(|&part| self.e.binary(op, part, amount, None)).collect()
            }
            Binary::MulHigh { signed } if width == Width::B32 => {
                let [a, b] = [a, b].map(|parts| self.extend(&parts, signed));
                let products: Values = a.into_iter().zip(b).map(|(a, b)| self.e.ins().imul(a, b)).collect();
                self.halves(&products, true)
            }
            Binary::Div { signed } | Binary::Rem { signed } if width == Width::B32 => {
                self.divide(&a, &b, signed, matches!(op, Binary::Rem { .. }))
            }
            Binary::Shl | Binary::Shr { .. } | Binary::MulHigh { .. } | Binary::Div { .. } | Binary::Rem { .. } => {
                return None;
            }
            _ => a.into_iter().zip(b).map(|(a, b)| self.e.binary(op, a, b, None)).collect(),
        })
    }

    /// A quotient of 32-bit integers in double precision is never rounded up to the next whole number.
    fn divide(&mut self, a: &[Value], b: &[Value], signed: bool, wants_remainder: bool) -> Values {
        let [dividends, divisors] = [a, b].map(|parts| self.words_to_doubles(parts, signed));
        let (shift, zero) = (self.vector_constant(I64X2, |_| TO_INTEGER.to_bits()), self.vector_constant(I32X4, |_| 0));
        let divide = |(dividend, divisor)| {
            let quotient = self.e.float(Float::Div, &[dividend, divisor]);
            let whole = self.e.float(Float::Round(Rounding::Zero), &[quotient]);
            self.e.float(Float::Add, &[whole, shift])
        };
        let shifted: Values = dividends.into_iter().zip(divisors).map(divide).collect();
        let (quotients, by_zero) = (self.halves(&shifted, false), self.equal_lanes(b, &[zero; 2]));
        let finish = |part: usize| {
            let mut result = quotients[part];
            if wants_remainder {
                let product = self.e.binary(Binary::Mul, result, b[part], None);
                result = self.e.binary(Binary::Sub, a[part], product, None);
            }
            self.e.ins().bor(result, by_zero[part])
        };
        (0..a.len()).map(finish).collect()
    }
}
