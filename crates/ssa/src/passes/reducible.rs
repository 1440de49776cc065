//! Gives every cycle one entry, and copies no block.
//!
//! An edge into a cycle that has several entries sets a variable to the entry's number, and goes to one new block that
//! branches on it. This runs before SSA is built, while no value is used outside its block.

use cuvee_ptx::graph::Components;
use rustc_hash::FxHashMap;

use crate::analysis::{Dominators, Loops};
use crate::{Block, Builder, Edge, End, Function, Width};

/// This many cycles deep, every block of a cycle counts as an entry, which leaves no cycle inside it.
const MAX_DEPTH: u32 = 32;

pub fn make_reducible(function: &mut Function) {
    let tree = Dominators::new(function);
    if Loops::new(function, &tree).is_some() {
        return;
    }
    // Each is a set of blocks whose only entry is its first.
    let mut pending = vec![(tree.order, 0)];
    while let Some((blocks, depth)) = pending.pop() {
        let places: FxHashMap<_, _> = blocks.iter().copied().zip(0..).skip(1).collect();
        let inside = |&block: &Block| function.successors(block).filter_map(|to| places.get(&to).copied()).collect();
        let edges: Vec<Vec<usize>> = blocks.iter().map(inside).collect();
        let components = Components::new([0], &edges);
        let mut sources = vec![Vec::new(); blocks.len()];
        edges.iter().enumerate().for_each(|(from, targets)| targets.iter().for_each(|&to| sources[to].push(from)));

        for cycle in components.groups().filter(|group| components.cyclic[group[0]]) {
            let is_outside = |place: usize| components.of[place] != components.of[cycle[0]];
            let is_entry = |place: &usize| depth == MAX_DEPTH || sources[*place].iter().any(|&from| is_outside(from));
            let entries: Vec<_> = cycle.iter().copied().filter(is_entry).collect();
            let mut members: Vec<_> = cycle.iter().map(|&place| blocks[place]).collect();
            if entries.len() > 1 {
                let ways_in =
                    |&place: &usize| sources[place].iter().map(|&from| (blocks[from], is_outside(from))).collect();
                let entries: Vec<_> = entries.iter().map(|place| (blocks[*place], ways_in(place))).collect();
                members.insert(0, add_dispatcher(function, &entries));
            }
            pending.push((members, depth + 1));
        }
    }
}

/// Each entry comes with the blocks that lead to it, and whether those are outside the cycle.
fn add_dispatcher(function: &mut Function, entries: &[(Block, Vec<(Block, bool)>)]) -> Block {
    let (chosen, dispatcher) = (function.variables.push(Width::B32), function.add_block());
    let b = Builder::new(function, dispatcher);
    let number = b.get(chosen);
    b.end(End::Switch(number, entries.iter().map(|(entry, _)| Edge::from(*entry)).collect()));
    for (number, (entry, sources)) in (0..).zip(entries) {
        // One block for both kinds of edge would be a second entry.
        let setters = [(); 2].map(|()| {
            b.block.set(b.add_block());
            b.set(chosen, b.word(number));
            b.end(End::Jump(dispatcher.into()));
            b.block.get()
        });
        for &(source, is_outside) in sources {
            let mut function = b.function_mut();
            let edges = function.blocks[source].end.edges_mut().iter_mut();
            edges.filter(|edge| edge.to == *entry).for_each(|edge| edge.to = setters[usize::from(is_outside)]);
        }
    }
    dispatcher
}
