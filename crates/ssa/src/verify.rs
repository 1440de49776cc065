//! Checks the rules that every pass must keep.

use cranelift_entity::SecondaryMap;

use crate::analysis::Dominators;
use crate::{Binary, Block, End, Function, InstData, Op, Unary, Value, Width};

/// Each value is defined once, above all its uses, and has the width that they need. The error says what is not so.
pub fn verify(function: &Function) -> Result<(), String> {
    let tree = Dominators::new(function);
    if !tree.predecessors[Function::ENTRY].is_empty() {
        return Err("an edge leads to the entry".to_owned());
    }
    // A block comes after those that dominate it, so a definition that has not been seen is not above its use.
    let mut homes = SecondaryMap::<Value, Option<Block>>::new();
    for &block in &tree.order {
        let data = &function.blocks[block];
        let steps = function.insts_of(block).map(|inst| (inst.arguments.to_vec(), &inst.results[..]));
        let steps = [(Vec::new(), &data.parameters[..])].into_iter().chain(steps);
        for (uses, definitions) in steps.chain([(data.end.uses().collect(), &[][..])]) {
            let is_available = |&value: &Value| {
                function.as_constant(value).is_some() || homes[value].is_some_and(|home| tree.dominates(home, block))
            };
            if let Some(value) = uses.into_iter().find(|value| !is_available(value)) {
                return Err(format!("{block} uses {value}, which is not defined on every path to it"));
            }
            if let Some(value) = definitions.iter().find(|&&value| homes[value].replace(block).is_some()) {
                return Err(format!("{value} is defined twice"));
            }
        }
        if let Some(inst) = function.insts_of(block).find(|inst| !has_right_widths(function, inst)) {
            return Err(format!("the widths do not fit in {:?}, from line {}", inst.op, inst.line));
        }
        check_end(function, &data.end).map_err(|complaint| format!("{block} {complaint}"))?;
    }
    Ok(())
}

fn widths(function: &Function, values: &[Value]) -> Vec<Width> {
    values.iter().map(|&value| function.width(value)).collect()
}

fn check_end(function: &Function, end: &End) -> Result<(), String> {
    let wanted = if matches!(end, End::Branch(..)) { Width::Pred } else { Width::B32 };
    if end.operands().iter().any(|&value| function.width(value) != wanted) {
        return Err(format!("ends on a value that is not {wanted:?}"));
    }
    let fits = |edge: &&crate::Edge| {
        widths(function, &edge.arguments) == widths(function, &function.blocks[edge.to].parameters)
    };
    end.edges()
        .iter()
        .find(|edge| !fits(edge))
        .map_or(Ok(()), |edge| Err(format!("passes {} the wrong arguments", edge.to)))
}

fn has_right_widths(function: &Function, inst: &InstData) -> bool {
    use Width::{B32, B64, Pred};
    let (arguments, results) = (widths(function, &inst.arguments), widths(function, &inst.results));
    let all = |widths: &[Width], wanted: Width| widths.iter().all(|&width| width == wanted);
    match (inst.op, &arguments[..], &results[..]) {
        (Op::Unary(Unary::Extend { .. } | Unary::Promote), [B32], [B64]) => true,
        (Op::Unary(Unary::Low | Unary::High | Unary::Demote), [B64], [B32]) => true,
        (Op::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits), [a], [result]) => a == result,
        (Op::Unary(Unary::FloatToInteger { .. } | Unary::IntegerToFloat { .. }), [B32 | B64], [B32 | B64]) => true,
        (Op::Binary(Binary::Join), ..) => arguments == [B32, B32] && results == [B64],
        (Op::Binary(Binary::Shl | Binary::Shr { .. }), &[a, amount], &[result]) => a == result && amount == B32,
        (Op::Binary(op), [_, _], &[result]) => {
            all(&arguments, result) && (result != Pred || matches!(op, Binary::And | Binary::Or | Binary::Xor))
        }
        (Op::Compare { .. } | Op::FloatCompare { .. }, &[a, b], [Pred]) => a == b && a != Pred,
        (Op::Select, [Pred, choices @ ..], &[result]) => choices == [result; 2],
        (Op::Float(..), [_, ..], &[result]) => all(&arguments, result) && result != Pred,
        (Op::Evaluate(_), &[Pred, usual, ..], &[result]) => usual == result && arguments.len() <= 5,
        (Op::Load(access, ty), [address], values) | (Op::Store(access, ty), [address, values @ ..], []) => {
            *address == Width::of_address(access.space) && all(values, Width::of(ty))
        }
        (Op::Atomic(_, access, ty), [address, values @ ..], _) => {
            *address == Width::of_address(access.space) && all(values, Width::of(ty)) && all(&results, Width::of(ty))
        }
        (Op::ToGeneric(space), &[inner], [B64]) | (Op::FromGeneric(space), [B64], &[inner]) => {
            inner == Width::of_address(space)
        }
        (Op::Get(variable), [], [width]) | (Op::Set(variable), [width], []) => {
            function.variables.get(variable) == Some(width)
        }
        (Op::Matrix(_) | Op::Call(Some(_)), ..) => all(&arguments, B32) && all(&results, B32),
        (
            Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::FloatCompare { .. } | Op::Select | Op::Float(..),
            ..,
        )
        | (Op::Evaluate(_) | Op::Load(..) | Op::Store(..) | Op::Atomic(..) | Op::ToGeneric(_), ..)
        | (Op::FromGeneric(_) | Op::Get(_) | Op::Set(_), ..) => false,
        (op, ..) => !op.is_pure() || results.len() == 1,
    }
}
