//! Turns a generic access into one of a state space, where every way of making its address starts in that space.

use cranelift_entity::SecondaryMap;
use cuvee_ptx::Space;

use crate::analysis::reachable_blocks;
use crate::builder::rewrite_insts;
use crate::{Binary, Function, InstData, Op, Replacements, Value, Width};

/// A function whose loops pass pointers around for longer than this keeps its generic accesses.
const MAX_SWEEPS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// A number, or an address that came from memory or from an argument.
    Unknown,
    In(Space),
    Mixed,
}

impl Origin {
    fn either(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }
}

pub fn infer_spaces(function: &mut Function) {
    let Some(origins) = origins(function) else { return };
    rewrite_insts(function, &mut Replacements::default(), |b, inst| {
        let (mut op, mut arguments) = (inst.op, inst.arguments.clone());
        let access = op.access_mut().filter(|access| access.space == Space::Generic)?;
        let Origin::In(space) = origins[arguments[0]]? else { return None };
        // A write there is left to fault as a generic one.
        if matches!(space, Space::Const | Space::Param) && !matches!(inst.op, Op::Load(..)) {
            return None;
        }
        access.space = space;
        arguments[0] = b.value(Op::FromGeneric(space), &arguments[..1], Width::of_address(space));
        Some(b.emit_like(inst, op, &arguments))
    });
}

fn origins(function: &Function) -> Option<SecondaryMap<Value, Option<Origin>>> {
    let (blocks, mut origins) = (reachable_blocks(function), SecondaryMap::<Value, Option<Origin>>::new());
    for _ in 0..MAX_SWEEPS {
        let mut has_changed = false;
        for &block in &blocks {
            for inst in function.insts_of(block).filter(|inst| inst.op.is_pure()) {
                origins[inst.results[0]] = Some(origin(inst, |value| origins[value].unwrap_or(Origin::Unknown)));
            }
            for edge in function.blocks[block].end.edges() {
                for (&parameter, &argument) in function.blocks[edge.to].parameters.iter().zip(&edge.arguments) {
                    let given = origins[argument].unwrap_or(Origin::Unknown);
                    let merged = Some(origins[parameter].map_or(given, |old| old.either(given)));
                    has_changed |= std::mem::replace(&mut origins[parameter], merged) != merged;
                }
            }
        }
        if !has_changed {
            return Some(origins);
        }
    }
    None
}

fn origin(inst: &InstData, of: impl Fn(Value) -> Origin) -> Origin {
    let argument = |index: usize| of(inst.arguments[index]);
    match inst.op {
        Op::ToGeneric(space) => Origin::In(space),
        Op::Select => argument(1).either(argument(2)),
        Op::Binary(Binary::Add | Binary::Sub) if argument(1) == Origin::Unknown => argument(0),
        Op::Binary(Binary::Add) if argument(0) == Origin::Unknown => argument(1),
        // The distance between two addresses can carry one into another space.
        _ if inst.arguments.iter().any(|&value| of(value) != Origin::Unknown) => Origin::Mixed,
        _ => Origin::Unknown,
    }
}
