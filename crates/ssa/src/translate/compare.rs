//! Comparisons and tests.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Compare, Comparison, FloatClass, Instruction, Operand};

use super::Translator;
use crate::evaluate::Format;
use crate::{Arithmetic, Op, Value, Values, Width};

impl Translator<'_, '_> {
    pub fn compare(&mut self, compare: Compare, instruction: &Instruction) {
        let (b, Compare { ty, result, .. }) = (self.b, compare);
        let operands = [0, 1].map(|index| self.read(instruction.arguments[index], ty));
        let half = |shift| self.compare_lane(compare, operands.map(|value| b.field(value, shift, 16, false)));
        let mut answers: Values = match ty.is_packed() {
            true => [0, 16].into_iter().map(half).collect(),
            false => Values::from_slice(&[self.compare_lane(compare, operands)]),
        };
        if !ty.is_packed() && instruction.results.get(1).is_some_and(Option::is_some) {
            answers.push(b.not(answers[0]));
        }
        if let Some(op) = compare.combine {
            let other = self.read(instruction.arguments[2], Type::Pred);
            answers.iter_mut().for_each(|answer| *answer = b.integer(op, Type::Pred, &[*answer, other]));
        }
        if result == Type::Pred {
            return self.write_all(&instruction.results, &answers, Type::Pred);
        }
        let truth = if result.is_float() { Format::of(result.lane()).one() } else { u64::MAX };
        let lanes: Values = answers.into_iter().map(|answer| b.select(answer, truth, b.word(0))).collect();
        self.write(instruction.results[0], b.pack(&lanes, 32 / lanes.len() as u32));
    }

    fn compare_lane(&self, Compare { comparison, unordered, ty, ftz, .. }: Compare, operands: [Value; 2]) -> Value {
        let (b, ty) = (self.b, ty.lane());
        if !ty.is_float() {
            return b.compare_as(comparison, ty.is_signed(), operands[0], operands[1]);
        }
        if ftz || ty.bits() == 16 {
            let op = Arithmetic::Compare { comparison, unordered, ty, ftz };
            return b.value(Op::Arithmetic(op), &operands, Width::Pred);
        }
        b.value(Op::FloatCompare { comparison, unordered }, &operands, Width::Pred)
    }

    /// The test of `slct`.
    pub fn is_not_negative(&mut self, operand: Operand, ty: Type, ftz: bool) -> Value {
        let compare =
            Compare { comparison: Comparison::Ge, unordered: false, ty, ftz, combine: None, result: Type::Pred };
        let operands = [self.read(operand, ty), self.b.word(0)];
        self.compare_lane(compare, operands)
    }

    pub fn test(&mut self, class: FloatClass, ty: Type, instruction: &Instruction) {
        let (b, format) = (self.b, Format::of(ty));
        let size = b.and(self.read(instruction.arguments[0], ty), format.sign() - 1);
        let (infinity, smallest_normal) = (format.infinity(), format.smallest_normal());
        let range = match class {
            FloatClass::Finite => 0..infinity,
            FloatClass::Infinite => infinity..infinity + 1,
            FloatClass::Number => 0..infinity + 1,
            FloatClass::NotANumber => infinity + 1..format.sign(),
            FloatClass::Normal => smallest_normal..infinity,
            FloatClass::Subnormal => 1..smallest_normal,
        };
        let inside = b.compare(b.sub(size, range.start), Comparison::Lt, range.end - range.start);
        // PTX counts zero as normal.
        let answer =
            if class == FloatClass::Normal { b.or(inside, b.compare(size, Comparison::Eq, 0)) } else { inside };
        self.write(instruction.results[0], answer);
    }
}
