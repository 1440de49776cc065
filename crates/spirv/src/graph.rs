//! Small questions about a function's graph, and edits of it, that several passes share.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::ir::Comparison;
use cuvee_ssa::analysis::reachable_blocks;
use cuvee_ssa::{Block, Builder, Edge, End, Function, InstData, Value};

/// The values that are used in another block than their own.
pub fn values_used_elsewhere(function: &Function) -> EntitySet<Value> {
    let (mut homes, mut values) = (SecondaryMap::<Value, Option<Block>>::new(), EntitySet::new());
    for block in reachable_blocks(function) {
        function.definitions_in(block).for_each(|value| homes[value] = Some(block));
        values.extend(function.uses_in(block).filter(|&value| homes[value].is_some_and(|home| home != block)));
    }
    values
}

/// Gives each chosen instruction a block of its own, which has no parameters and ends with a jump to a block that
/// nothing else leads to. Returns those blocks.
pub fn isolate(function: &mut Function, mut is_chosen: impl FnMut(&Function, Block, &InstData) -> bool) -> Vec<Block> {
    let mut isolated = Vec::new();
    for first in reachable_blocks(function) {
        let (mut block, data) = (first, &mut function.blocks[first]);
        let (insts, end) = (std::mem::take(&mut data.insts), std::mem::take(&mut data.end));
        for inst in insts {
            if !is_chosen(function, first, &function.insts[inst]) {
                function.blocks[block].insts.push(inst);
                continue;
            }
            let [own, after] = [(); 2].map(|()| function.add_block());
            (function.blocks[block].end, function.blocks[own].end) = (End::Jump(own.into()), End::Jump(after.into()));
            function.blocks[own].insts.push(inst);
            isolated.push(own);
            block = after;
        }
        function.blocks[block].end = end;
    }
    isolated
}

/// Replaces each switch with a binary search.
pub fn expand_switches(function: &mut Function) {
    for block in reachable_blocks(function) {
        if let End::Switch(index, edges) = function.blocks[block].end.clone() {
            let b = Builder::new(function, block);
            let edge = search(&b, index, 0, &edges);
            b.block.set(block);
            b.end(End::Jump(edge));
        }
    }
}

fn search(b: &Builder<'_>, index: Value, first: usize, edges: &[Edge]) -> Edge {
    if let [only] = edges {
        return only.clone();
    }
    let (lower, upper) = edges.split_at(edges.len() / 2);
    let sides = [search(b, index, first, lower), search(b, index, first + lower.len(), upper)];
    b.block.set(b.add_block());
    b.end(End::Branch(b.compare(index, Comparison::Lt, (first + lower.len()) as u64), sides));
    b.block.get().into()
}
