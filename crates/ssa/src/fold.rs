//! Constant folding and algebra, on one operation at a time.
//!
//! An expansion is written once for any operands. These rules shrink it to a few operations when some are constants.

use cuvee_ptx::ir::{Comparison, Special};
use cuvee_ptx::{Space, Type};

use crate::evaluate::primitive;
use crate::{Binary, Builder, Op, Unary, Value, Values, Width};

/// How many definitions deep a rule may look, which keeps the work for each operation bounded.
const DEPTH: u32 = 4;

impl Builder<'_> {
    fn producer(&self, value: Value) -> Option<(Op, Values)> {
        self.function().producer(value).map(|inst| (inst.op, inst.arguments.clone()))
    }

    /// `(x, c)`, if `value` is `x op c` for a constant `c`.
    pub(crate) fn with_constant(&self, value: Value, op: Binary) -> Option<(Value, u64)> {
        let function = self.function();
        let inst = function.producer(value).filter(|inst| inst.op == Op::Binary(op))?;
        Some((inst.arguments[0], function.as_constant(inst.arguments[1])?))
    }

    fn operand_of(&self, value: Value, op: Op) -> Option<Value> {
        self.function().producer(value).filter(|inst| inst.op == op).map(|inst| inst.arguments[0])
    }

    /// The bits of `value` that may be set.
    fn possible_bits(&self, value: Value, depth: u32) -> u64 {
        let function = self.function();
        let all = function.width(value).ones();
        let Some(inst) = function.producer(value).filter(|_| depth > 0) else {
            return function.as_constant(value).unwrap_or(all);
        };
        let of = |index: usize| self.possible_bits(inst.arguments[index], depth - 1);
        let amount = || function.as_constant(inst.arguments[1]).map(|bits| bits as u32 % all.count_ones());
        all & match inst.op {
            Op::Binary(Binary::And) => of(0) & of(1),
            Op::Binary(Binary::Or | Binary::Xor) => of(0) | of(1),
            Op::Binary(Binary::Shl) if let Some(amount) = amount() => of(0) << amount,
            Op::Binary(Binary::Shr { signed: false }) if let Some(amount) = amount() => of(0) >> amount,
            Op::Unary(Unary::Extend { signed: false } | Unary::Low) => of(0),
            Op::Select => of(1) | of(2),
            Op::Load(_, ty @ (Type::B8 | Type::B16)) => (1 << ty.bits()) - 1,
            Op::Special(Special::LaneId) => 31,
            Op::Special(Special::ThreadId(_)) => 1023,
            _ => all,
        }
    }

    pub(crate) fn fold(&self, op: Op, arguments: &[Value], width: Width) -> Option<Value> {
        let mut constants = [0; 3];
        let known = |(value, bits): (&Value, &mut u64)| self.as_constant(*value).map(|known| *bits = known).is_some();
        if let Some(&first) = arguments.first()
            && arguments.iter().zip(&mut constants).all(known)
            && let Some(bits) = primitive(op, constants, self.width(first), width)
        {
            return Some(self.constant(width, bits));
        }
        match (op, arguments) {
            (Op::Binary(op), &[a, b]) => self.fold_binary(op, a, b),
            (Op::Unary(Unary::Low), &[value]) => self.narrowed(value, DEPTH),
            (Op::Unary(Unary::High), &[value]) => match self.producer(value)? {
                (Op::Binary(Binary::Join), halves) => Some(halves[1]),
                (Op::Unary(Unary::Extend { signed: false }), _) => Some(self.word(0)),
                _ => None,
            },
            (Op::Select, &[_, yes, no]) if yes == no => Some(yes),
            (Op::Select | Op::Evaluate(_), &[condition, first, ..]) => match (op, self.as_constant(condition)?) {
                (Op::Select, 0) => Some(arguments[2]),
                (Op::Select, _) | (_, 0) => Some(first),
                _ => None,
            },
            (Op::Compare { comparison, signed }, &[a, b]) => {
                self.fold_comparison(comparison, signed, a, self.as_constant(b)?)
            }
            (Op::FromGeneric(space), &[address]) => self.address_in(space, address, DEPTH),
            _ => None,
        }
    }

    fn fold_binary(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        use Binary::{Add, And, Div, Join, Mul, Or, Rem, Shl, Shr, Sub, Xor};
        let width = self.width(a);
        let Some(constant) = self.as_constant(b) else {
            return match op {
                Add | Mul | And | Or | Xor if self.as_constant(a).is_some() => Some(self.binary(op, b, a)),
                Join => {
                    let whole = self.operand_of(a, Op::Unary(Unary::Low))?;
                    (self.operand_of(b, Op::Unary(Unary::High))? == whole).then_some(whole)
                }
                _ => None,
            };
        };
        let possible = || self.possible_bits(a, DEPTH);
        let shift = u64::from(constant.trailing_zeros());
        Some(match (op, constant) {
            (Add | Sub | Or | Xor | Shl | Shr { .. }, 0) | (Mul | Div { .. }, 1) => a,
            (Mul, 0) => b,
            (Join, 0) => self.resize(a, Width::B64, false),
            (Sub, _) => self.add(a, constant.wrapping_neg()),
            (Or, _) if constant == width.ones() => b,
            (And, _) if possible() & constant == 0 => self.constant(width, 0),
            (And, _) if possible() & !constant == 0 => a,
            (Mul, _) if constant.is_power_of_two() => self.shl(a, shift),
            (Div { signed: false }, _) if constant.is_power_of_two() => self.shr(a, shift, false),
            (Rem { signed: false }, _) if constant.is_power_of_two() => self.and(a, constant - 1),
            (Div { signed: true }, _) if constant.is_power_of_two() && width.signed(constant) > 0 => {
                // A shift rounds down, so a negative number is raised first.
                let sign = self.shr(a, u64::from(width.bits() - 1), true);
                self.shr(self.add(a, self.and(sign, constant - 1)), shift, true)
            }
            (Rem { signed: true }, _) if constant.is_power_of_two() && width.signed(constant) > 0 => {
                self.sub(a, self.shl(self.binary(Div { signed: true }, a, b), shift))
            }
            (Shr { signed: true }, _) if width.signed(possible()) >= 0 => self.shr(a, b, false),
            (Shr { signed: false }, _) if possible() >> (constant % u64::from(width.bits())) == 0 => {
                self.constant(width, 0)
            }
            (Add | Mul | And | Or | Xor, _) => {
                let (inner, first) = self.with_constant(a, op)?;
                self.binary(op, inner, primitive(Op::Binary(op), [first, constant, 0], width, width)?)
            }
            _ => return None,
        })
    }

    fn fold_comparison(&self, comparison: Comparison, signed: bool, value: Value, constant: u64) -> Option<Value> {
        let width = self.width(value);
        let most = self.possible_bits(value, DEPTH);
        let is_inclusive = matches!(comparison, Comparison::Le | Comparison::Gt);
        if (most < constant || (most == constant && is_inclusive)) && (!signed || width.signed(constant) > 0) {
            let holds = matches!(comparison, Comparison::Ne | Comparison::Lt | Comparison::Le);
            return Some(self.constant(Width::Pred, holds.into()));
        }
        // A predicate that was made a number, and is now made a predicate again.
        let (Op::Select, choices) = self.producer(value)? else { return None };
        let answer = |choice| {
            primitive(Op::Compare { comparison, signed }, [self.as_constant(choice)?, constant, 0], width, Width::Pred)
        };
        Some(match (answer(choices[1])?, answer(choices[2])?) {
            (1, 0) => choices[0],
            (0, 1) => self.not(choices[0]),
            (either, _) => self.constant(Width::Pred, either),
        })
    }

    /// The low half of `value`, if it can be had without the high one. Compilers work out shared addresses in 64 bits.
    fn narrowed(&self, value: Value, depth: u32) -> Option<Value> {
        if let Some(bits) = self.as_constant(value) {
            return Some(self.word(bits));
        }
        let (op, arguments) = self.producer(value)?;
        let low = |index: usize| self.narrowed(arguments[index], depth.checked_sub(1)?);
        match op {
            Op::Unary(Unary::Extend { .. }) | Op::Binary(Binary::Join) => Some(arguments[0]),
            Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)) => Some(self.binary(op, low(0)?, low(1)?)),
            Op::Binary(Binary::Shl) if self.as_constant(arguments[1])? < 32 => Some(self.shl(low(0)?, arguments[1])),
            _ => None,
        }
    }

    /// A generic address as one of `space`, if it was made from one.
    fn address_in(&self, space: Space, address: Value, depth: u32) -> Option<Value> {
        match self.producer(address)? {
            (op, arguments) if op == Op::ToGeneric(space) => Some(arguments[0]),
            (Op::Binary(Binary::Add), terms) => [0, 1].into_iter().find_map(|side| {
                let start = self.address_in(space, terms[side], depth.checked_sub(1)?)?;
                Some(self.add(start, self.resize(terms[1 - side], self.width(start), false)))
            }),
            _ => None,
        }
    }
}
