//! Gives loops the form that structured and vector code need.
//!
//! A header gets exactly two edges, one from before the loop and one from its *latch*, and both are plain jumps. A
//! value from inside a loop reaches the outside only through a parameter of an exit, since threads may leave in
//! different iterations.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::promote::promote;
use crate::analysis::{Dominators, Loops};
use crate::{Block, Edge, End, Function, Op, Value, Values, Variable};

/// It leaves a function alone that has a cycle with several entries.
pub fn close_loops(function: &mut Function) {
    let tree = Dominators::new(function);
    let Some(loops) = Loops::new(function, &tree).filter(|loops| !loops.loops.is_empty()) else { return };
    for header in loops.loops.iter().map(|it| it.header) {
        let (latches, entries): (Vec<_>, Vec<_>) =
            tree.predecessors[header].iter().partition(|&&from| tree.dominates(header, from));
        for sources in [latches, entries] {
            if !matches!(sources[..], [only] if matches!(function.blocks[only].end, End::Jump(_))) {
                funnel(function, &sources, header);
            }
        }
    }
    let tree = Dominators::new(function);
    if let Some(loops) = Loops::new(function, &tree) {
        read_escaping_values_from_variables(function, &tree, &loops);
        promote(function, &tree, Some(&loops));
    }
}

/// Sends the edges from `sources` to `target` through one new block. It has parameters only for what differs among them.
fn funnel(function: &mut Function, sources: &[Block], target: Block) {
    let edges = sources.iter().flat_map(|&from| function.blocks[from].end.edges()).filter(|edge| edge.to == target);
    let mut lists = edges.map(|edge| &edge.arguments);
    let mut common: Vec<_> = lists.next().into_iter().flatten().copied().map(Some).collect();
    lists.for_each(|list| common.iter_mut().zip(list).for_each(|(same, value)| *same = same.filter(|it| it == value)));

    let (block, parameters) = (function.add_block(), function.blocks[target].parameters.clone());
    let argument = |(same, parameter): (&Option<Value>, Value)| {
        same.unwrap_or_else(|| function.add_parameter(block, function.width(parameter)))
    };
    let arguments = common.iter().zip(parameters).map(argument).collect();
    function.blocks[block].end = End::Jump(Edge { to: target, arguments });
    for &from in sources {
        for edge in function.blocks[from].end.edges_mut().iter_mut().filter(|edge| edge.to == target) {
            let differing = edge.arguments.iter().zip(&common).filter(|(_, same)| same.is_none());
            *edge = Edge { to: block, arguments: differing.map(|(value, _)| *value).collect::<Values>() };
        }
    }
}

fn read_escaping_values_from_variables(function: &mut Function, tree: &Dominators, loops: &Loops) {
    let (mut homes, mut variables) = (SecondaryMap::new(), SecondaryMap::<Value, Option<Variable>>::new());
    for &block in tree.order.iter().filter(|&&block| loops.innermost[block].is_some()) {
        function.definitions_in(block).for_each(|value| homes[value] = Some(block));
    }
    for &block in &tree.order {
        let escapes = |value: &Value| {
            homes[*value].and_then(|home| loops.innermost[home]).is_some_and(|id| !loops.holds(id, block))
        };
        let (mut reads, mut insts) = (FxHashMap::default(), Vec::new());
        for value in function.uses_in(block).filter(escapes).collect::<Vec<_>>() {
            let (width, line) = (function.width(value), function.line);
            let variable = *variables[value].get_or_insert_with(|| {
                let variable = function.variables.push(width);
                let write = function.add_inst(Op::Set(variable), &[value], &[], line);
                homes[value].into_iter().for_each(|home| function.blocks[home].insts.push(write));
                variable
            });
            reads.entry(value).or_insert_with(|| {
                let read = function.add_inst(Op::Get(variable), &[], &[width], line);
                insts.push(read);
                function.insts[read].results[0]
            });
        }
        let replace = |value: Value| reads.get(&value).copied().unwrap_or(value);
        let data = &mut function.blocks[block];
        for &inst in &data.insts {
            function.insts[inst].arguments.iter_mut().for_each(|value| *value = replace(*value));
        }
        data.end.replace_uses(replace);
        data.insts.splice(..0, insts);
    }
}
