//! Barriers and warp-wide instructions.

use cuvee_ptx::Type::{B32, Pred, U32};
use cuvee_ptx::ir::{BarrierOp, Comparison, Instruction, Shuffle, Special, WarpOp};

use super::Translator;
use crate::{Op, Values, Width};

impl Translator<'_, '_> {
    pub fn barrier(&mut self, op: BarrierOp, instruction: &Instruction) {
        let operands = instruction.arguments.iter().zip([U32, U32, Pred]);
        let arguments: Values = operands.map(|(&operand, ty)| self.read(operand, ty)).collect();
        let widths: &[Width] = match op {
            BarrierOp::Sync | BarrierOp::Arrive => &[],
            BarrierOp::Count => &[Width::B32],
            BarrierOp::All | BarrierOp::Any => &[Width::Pred],
        };
        let values = self.b.emit(Op::Barrier { op, aligned: instruction.converged }, &arguments, widths);
        instruction.results.iter().zip(values).for_each(|(&result, value)| self.write(result, value));
    }

    pub fn warp(&mut self, op: WarpOp, instruction: &Instruction) {
        let (first, widths): (_, &[Width]) = match op {
            WarpOp::Shuffle(mode) => return self.shuffle(mode, instruction),
            WarpOp::Sync => (B32, &[]),
            WarpOp::All | WarpOp::Any | WarpOp::Uniform => (Pred, &[Width::Pred]),
            WarpOp::Ballot => (Pred, &[Width::B32]),
            WarpOp::MatchAny(ty) => (ty, &[Width::B32]),
            WarpOp::MatchAll(ty) => (ty, &[Width::B32, Width::Pred]),
            WarpOp::Reduce(_) => (B32, &[Width::B32]),
            WarpOp::Elect => (B32, &[Width::B32, Width::Pred]),
        };
        let operands = instruction.arguments.iter().zip([first, B32]);
        let arguments: Values = operands.map(|(&operand, ty)| self.read(operand, ty)).collect();
        let values = self.b.emit(Op::Warp(op), &arguments, widths);
        instruction.results.iter().zip(values).for_each(|(&result, value)| self.write(result, value));
    }

    /// Works out which lane to read. The operands are mostly constants, so this folds to very little.
    fn shuffle(&mut self, mode: Shuffle, instruction: &Instruction) {
        let [value, operand, control, members] = [0, 1, 2, 3].map(|index| self.read(instruction.arguments[index], B32));
        let (b, lane) = (self.b, self.b.special(Special::LaneId));
        let (operand, segment) = (b.and(operand, 31), b.field(control, 8, 5, false));
        let bound = b.blend(segment, lane, b.and(control, 31));
        let (source, comparison) = match mode {
            Shuffle::Up => (b.sub(lane, operand), Comparison::Ge),
            Shuffle::Down => (b.add(lane, operand), Comparison::Le),
            Shuffle::Butterfly => (b.xor(lane, operand), Comparison::Le),
            Shuffle::Index => (b.blend(segment, lane, operand), Comparison::Le),
        };
        let in_range = b.compare_as(comparison, true, source, bound);
        let arguments = [value, b.select(in_range, source, lane), members];
        let value = b.emit(Op::Warp(WarpOp::Shuffle(mode)), &arguments, &[Width::B32])[0];
        self.write(instruction.results[0], value);
        self.write(instruction.results[1], in_range);
    }

    pub fn sync_warp(&self) {
        self.b.emit(Op::Warp(WarpOp::Sync), &[self.b.word(u64::MAX)], &[]);
    }
}
