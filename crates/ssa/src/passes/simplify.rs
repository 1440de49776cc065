//! Folds what is constant, and removes the blocks, parameters and instructions that make no difference.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::reachable_blocks;
use crate::builder::rewrite_insts;
use crate::{Binary, Block, Builder, End, Function, InstData, Op, Replacements, Value, Values};

/// Each round can open the way for another, but later ones gain little.
const MAX_ROUNDS: usize = 6;

pub fn simplify(function: &mut Function) {
    for _ in 0..MAX_ROUNDS {
        let mut replacements = Replacements::default();
        let mut has_changed = replace_single_valued_parameters(function, &mut replacements);
        rewrite_insts(function, &mut replacements, fold_inst);
        for block in reachable_blocks(function) {
            has_changed |= fold_branch(&Builder::new(function, block));
        }
        if !has_changed {
            break;
        }
    }
    remove_dead_code(function);
    join_chains(function);
}

fn fold_inst(b: &Builder<'_>, inst: &InstData) -> Option<Values> {
    if inst.op.is_pure() {
        return Some(Values::from_slice(&[b.fold(inst.op, &inst.arguments, b.width(inst.results[0]))?]));
    }
    // An access adds a constant itself, so neighbouring accesses come to share one address.
    let (mut op, mut arguments) = (inst.op, inst.arguments.clone());
    let access = op.access_mut()?;
    let (start, constant) = b.with_constant(arguments[0], Binary::Add)?;
    (access.offset, arguments[0]) = (b.width(start).signed(constant.wrapping_add_signed(access.offset)), start);
    Some(b.emit_like(inst, op, &arguments))
}

/// Returns whether an edge went away.
fn fold_branch(b: &Builder<'_>) -> bool {
    let end = b.function().blocks[b.block.get()].end.clone();
    let taken = match end {
        End::Branch(condition, [yes, no]) => {
            match (b.as_constant(condition), b.with_constant(condition, Binary::Xor)) {
                (Some(bits), _) => {
                    if bits == 0 {
                        no
                    } else {
                        yes
                    }
                }
                (_, Some((opposite, 1))) => {
                    b.end(End::Branch(opposite, [no, yes]));
                    return false;
                }
                _ if yes.to == no.to && yes.arguments == no.arguments => yes,
                _ => return false,
            }
        }
        End::Switch(index, mut edges) if let Some(index) = b.as_constant(index) => {
            edges.swap_remove((index as usize).min(edges.len() - 1))
        }
        _ => return false,
    };
    b.end(End::Jump(taken));
    true
}

/// For each parameter, the argument that each edge gives it.
fn incoming(function: &Function, blocks: &[Block]) -> SecondaryMap<Value, Values> {
    let mut incoming = SecondaryMap::<_, Values>::new();
    for edge in blocks.iter().flat_map(|&block| function.blocks[block].end.edges()) {
        let parameters = &function.blocks[edge.to].parameters;
        parameters.iter().zip(&edge.arguments).for_each(|(&parameter, &argument)| incoming[parameter].push(argument));
    }
    incoming
}

fn retain_parameters(function: &mut Function, blocks: &[Block], keep: impl Fn(Value) -> bool) {
    for &block in blocks {
        let mut end = std::mem::take(&mut function.blocks[block].end);
        for edge in end.edges_mut() {
            let mut parameters = function.blocks[edge.to].parameters.iter();
            edge.arguments.retain(|_| parameters.next().is_some_and(|&parameter| keep(parameter)));
        }
        function.blocks[block].end = end;
    }
    blocks[1..].iter().for_each(|&block| function.blocks[block].parameters.retain(|parameter| keep(*parameter)));
}

fn replace_single_valued_parameters(function: &mut Function, replacements: &mut Replacements) -> bool {
    let blocks = reachable_blocks(function);
    let (incoming, mut replaced) = (incoming(function, &blocks), EntitySet::new());
    for &parameter in blocks.iter().flat_map(|&block| &function.blocks[block].parameters) {
        let resolved = incoming[parameter].iter().map(|&argument| replacements.resolve(argument));
        let mut others = resolved.filter(|&argument| argument != parameter);
        if let Some(only) = others.next().filter(|&first| others.all(|other| other == first)) {
            replacements.insert(parameter, only);
            replaced.insert(parameter);
        }
    }
    retain_parameters(function, &blocks, |parameter| !replaced.contains(parameter));
    !replaced.is_empty()
}

/// A load stays even if nothing uses it, since it may fault.
pub fn remove_dead_code(function: &mut Function) {
    let blocks = reachable_blocks(function);
    let (incoming, mut live, mut pending) = (incoming(function, &blocks), EntitySet::new(), Vec::new());
    for &block in &blocks {
        pending.extend(function.insts_of(block).filter(|inst| !inst.op.is_pure()).flat_map(|inst| &inst.arguments));
        pending.extend(function.blocks[block].end.operands());
    }
    while let Some(&value) = pending.pop() {
        if live.insert(value) {
            pending.extend(function.producer(value).map_or(&incoming[value], |inst| &inst.arguments));
        }
    }
    retain_parameters(function, &blocks, |parameter| live.contains(parameter));
    for block in blocks {
        let is_needed = |inst: &InstData| !Op::is_pure(&inst.op) || live.contains(inst.results[0]);
        function.blocks[block].insts.retain(|&inst| is_needed(&function.insts[inst]));
    }
}

/// Appends a block to the one before it, if that jumps there and nothing else does.
fn join_chains(function: &mut Function) {
    let (blocks, mut edges) = (reachable_blocks(function), SecondaryMap::<Block, usize>::new());
    blocks.iter().flat_map(|&block| function.successors(block)).for_each(|to| edges[to] += 1);
    let mut replacements = Replacements::default();
    for block in blocks {
        while let End::Jump(edge) = function.blocks[block].end.clone()
            && edges[edge.to] == 1
        {
            let next = std::mem::take(&mut function.blocks[edge.to]);
            next.parameters.into_iter().zip(edge.arguments).for_each(|(old, new)| replacements.insert(old, new));
            function.blocks[block].insts.extend(next.insts);
            function.blocks[block].end = next.end;
        }
    }
    replacements.apply(function);
}
