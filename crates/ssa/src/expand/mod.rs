//! Floating-point modes and formats, written out in primitive operations.
//!
//! What is too long to write out, and the rare edges of what is not, is left to [`Op::Evaluate`].

mod approximate;
mod convert;
mod directed;
mod float;

use cuvee_ptx::Type;
use rustc_hash::FxHashSet;

use crate::builder::rewrite_insts;
use crate::{Arithmetic, Builder, Function, Op, Replacements, Value, Values, Width};

/// Replaces each [`Op::Arithmetic`]. It runs once constants are known, since many expansions depend on them.
pub fn expand_arithmetic(function: &mut Function) {
    // Code built with `--use_fast_math` flushes every operand, but most are results that were just flushed.
    let mut flushed = FxHashSet::default();
    rewrite_insts(function, &mut Replacements::default(), |b, inst| {
        let (Op::Arithmetic(arithmetic), 1..) = (inst.op, b.function().room) else { return None };
        let result = match arithmetic {
            Arithmetic::Float(op, ty, mode) => {
                let operand =
                    |&value| if mode.ftz && !flushed.contains(&(value, ty)) { b.flush(value, ty) } else { value };
                let result = b.arithmetic(op, ty, mode, &inst.arguments.iter().map(operand).collect::<Values>());
                flushed.extend((mode.ftz && ty == Type::F32).then_some((result, ty)));
                result
            }
            Arithmetic::Convert { to, from, mode, integral } => b.convert(inst.arguments[0], to, from, mode, integral),
            _ => b.evaluate(arithmetic, &inst.arguments, b.width(inst.results[0])),
        };
        Some(Values::from_slice(&[result]))
    });
}

impl Builder<'_> {
    fn evaluate(&self, arithmetic: Arithmetic, operands: &[Value], width: Width) -> Value {
        self.evaluate_if(self.constant(Width::Pred, 1), arithmetic, operands, self.constant(width, 0))
    }

    fn evaluate_if(&self, condition: Value, arithmetic: Arithmetic, operands: &[Value], usual: Value) -> Value {
        let arguments: Values = [condition, usual].iter().chain(operands).copied().collect();
        self.value(Op::Evaluate(arithmetic), &arguments, self.width(usual))
    }
}
