//! Barriers and warp-wide instructions.

use super::{Decoder, WORDS};
use crate::Type::{self, B32, B64, Pred, U32};
use crate::error::Result;
use crate::ir::{BarrierOp, Op, Operand, Reduction, Shuffle, WarpOp};

impl Decoder<'_, '_, '_> {
    pub fn barrier(&mut self) -> Result<()> {
        self.flag("cta");
        self.promise("aligned");
        if self.flag("warp") {
            self.required(&[("sync", ())])?;
            return self.effect(Op::Warp(WarpOp::Sync), &[B32]);
        }
        // `bar` is short for `barrier.aligned`.
        self.body.converged |= self.source.opcode == "bar";
        let (op, result) = if self.flag("red") {
            let op = self.required(&[("popc", BarrierOp::Count), ("and", BarrierOp::All), ("or", BarrierOp::Any)])?;
            (op, Some(self.ty(&[&[if op == BarrierOp::Count { U32 } else { Pred }]])?))
        } else {
            (self.required(&[("sync", BarrierOp::Sync), ("arrive", BarrierOp::Arrive)])?, None)
        };
        let around = usize::from(result.is_some());
        let operands = self.operands(2 * around + 1 + usize::from(op == BarrierOp::Arrive), 2 * around + 2)?;
        let mut arguments = self.values(&operands[around..operands.len() - around], &[U32; 2])?;
        arguments.resize(2, Operand::Immediate(0));
        if matches!(arguments[..], [Operand::Immediate(16..), _]) {
            return Err(self.invalid("needs a barrier from 0 to 15"));
        }
        if matches!(arguments[1], Operand::Immediate(count) if count % 32 != 0) {
            return Err(self.invalid("needs a thread count that is a multiple of 32"));
        }
        let mut results = Vec::new();
        if let Some(ty) = result {
            results.push(self.result(&operands[0], ty)?);
            arguments.push(self.value(&operands[operands.len() - 1], Pred)?);
        }
        self.emit(Op::Barrier(op), results, arguments)
    }

    pub fn warp(&mut self) -> Result<()> {
        let has_mask = self.flag("sync");
        let (op, result, mut types) = match self.source.opcode {
            "shfl" => {
                let modes = [
                    ("up", Shuffle::Up),
                    ("down", Shuffle::Down),
                    ("bfly", Shuffle::Butterfly),
                    ("idx", Shuffle::Index),
                ];
                (WarpOp::Shuffle(self.required(&modes)?), self.ty(&[&[B32]])?, vec![B32; 3])
            }
            "vote" => {
                let modes =
                    [("all", WarpOp::All), ("any", WarpOp::Any), ("uni", WarpOp::Uniform), ("ballot", WarpOp::Ballot)];
                let op = self.required(&modes)?;
                (op, self.ty(&[&[if op == WarpOp::Ballot { B32 } else { Pred }]])?, vec![Pred])
            }
            "match" => {
                let ty = self.ty(&[&[B32, B64]])?;
                (self.required(&[("any", WarpOp::MatchAny(ty)), ("all", WarpOp::MatchAll(ty))])?, B32, vec![ty])
            }
            "redux" => (WarpOp::Reduce(self.reduction()?), B32, vec![B32]),
            _ => (WarpOp::Elect, B32, Vec::new()),
        };
        types.extend(has_mask.then_some(B32));
        let operands = self.operands(types.len() + 1, types.len() + 1)?;
        let results = self.result_pair(&operands[0], result)?;
        if results[1].is_some() && !matches!(op, WarpOp::Shuffle(_) | WarpOp::MatchAll(_) | WarpOp::Elect) {
            return Err(self.invalid("has only one result"));
        }
        let mut arguments = self.values(&operands[1..], &types)?;
        if !has_mask {
            // The forms from before sm_70 take whichever lanes are there.
            let mask = self.body.registers(B32, 1);
            self.emit(Op::ActiveMask, vec![Some(mask)], Vec::new())?;
            arguments.push(Operand::Register(mask));
        }
        self.emit(Op::Warp(op), results, arguments)
    }

    fn reduction(&mut self) -> Result<Reduction> {
        if self.modifiers.contains(&"f32") {
            return Err(self.refuse("instruction"));
        }
        let signed = self.ty(&[WORDS, &[B32]])? == Type::S32;
        self.required(&[
            ("add", Reduction::Add),
            ("min", Reduction::Min { signed }),
            ("max", Reduction::Max { signed }),
            ("and", Reduction::And),
            ("or", Reduction::Or),
            ("xor", Reduction::Xor),
        ])
    }
}
