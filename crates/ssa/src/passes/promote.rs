//! Builds SSA: replaces each variable with values, and with block parameters where its writes meet.
//!
//! The places where they meet are Cytron's iterated dominance frontier, but only those that a read needs get a parameter.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Dominators, Loops};
use crate::{Block, Function, Op, Replacements, Value, Variable, Width};

#[derive(Clone, Default)]
struct Uses {
    /// The last value that each block writes.
    writes: Vec<(Block, Value)>,
    /// The reads that come before any write in their block.
    reads: Vec<(Block, Value)>,
}

pub fn promote_variables(function: &mut Function) {
    promote(function, &Dominators::new(function), None);
}

/// With `loops`, a value that is written inside a loop also passes through a parameter of each of its exits.
pub(super) fn promote(function: &mut Function, tree: &Dominators, loops: Option<&Loops>) {
    let (mut uses, mut replacements) = (SecondaryMap::<Variable, Uses>::new(), Replacements::default());
    for &block in &tree.order {
        function.blocks[block].insts.retain(|&inst| {
            let inst = &function.insts[inst];
            let (Op::Get(variable) | Op::Set(variable)) = inst.op else { return true };
            let Uses { writes, reads } = &mut uses[variable];
            match (inst.op, writes.last_mut().filter(|(writer, _)| *writer == block)) {
                (Op::Get(_), Some((_, value))) => replacements.insert(inst.results[0], *value),
                (Op::Get(_), None) => reads.push((block, inst.results[0])),
                (_, Some((_, value))) => *value = inst.arguments[0],
                (_, None) => writes.push((block, inst.arguments[0])),
            }
            false
        });
    }
    let frontiers = tree.frontiers();
    for (variable, uses) in uses.iter().filter(|(_, uses)| !uses.reads.is_empty()) {
        let mut search = Search::new(tree, function.variables[variable], uses, &frontiers, loops);
        for &(block, read) in &uses.reads {
            replacements.insert(read, search.on_entry(function, block));
        }
        while let Some(block) = search.unfilled.pop() {
            function.spend(tree.predecessors[block].len().div_ceil(4));
            if function.room == 0 {
                return;
            }
            for &from in &tree.predecessors[block] {
                let value = search.on_exit(function, from);
                let edges = function.blocks[from].end.edges_mut().iter_mut();
                edges.filter(|edge| edge.to == block).for_each(|edge| edge.arguments.push(value));
            }
        }
    }
    function.variables.clear();
    replacements.apply(function);
}

/// Finds what one variable holds where.
struct Search<'s> {
    tree: &'s Dominators,
    width: Width,
    writes: FxHashMap<Block, Value>,
    /// The blocks where writes meet, each with its parameter once that is needed.
    meetings: FxHashMap<Block, Option<Value>>,
    /// From each number in the preorder of the dominator tree on, the nearest writer or meeting that dominates.
    nearest: Vec<(usize, Option<Block>)>,
    /// The blocks whose new parameter has no arguments yet.
    unfilled: Vec<Block>,
}

impl<'s> Search<'s> {
    fn new(
        tree: &'s Dominators,
        width: Width,
        Uses { writes, reads }: &Uses,
        frontiers: &SecondaryMap<Block, Vec<Block>>,
        loops: Option<&Loops>,
    ) -> Self {
        let (mut meetings, mut left) = (FxHashMap::default(), FxHashSet::default());
        // Nothing matters above a write that every read comes through, or beyond a loop that holds it and them. Without
        // these two bounds, each variable of a nest of loops would be followed out through all of them.
        let starts = || reads.iter().map(|&(block, _)| tree.span(block).start);
        let (first, last) = (starts().min().unwrap_or(0), starts().max().unwrap_or(0));
        let writers = || writes.iter().map(|(block, _)| *block);
        let above_all = writers().filter(|&block| tree.span(block).start < first && last < tree.span(block).end);
        let root = above_all.max_by_key(|&block| tree.span(block).start);
        let matters = |block: Block| root.is_none_or(|root| block != root && tree.dominates(root, block));
        let is_left = |loops: &Loops, id| {
            root.is_none_or(|root| !loops.holds(id, root)) || reads.iter().any(|&(block, _)| !loops.holds(id, block))
        };
        let mut sites: Vec<_> = writers().filter(|&block| matters(block)).chain(root).collect();
        let mut done = 0;
        while let Some(&site) = sites.get(done) {
            let around = loops.and_then(|loops| {
                Some((loops, loops.innermost[site].filter(|&id| left.insert(id) && is_left(loops, id))?))
            });
            let exits = around.into_iter().flat_map(|(loops, id)| &loops.loops[id].exits);
            let further = frontiers[site].iter().chain(exits);
            sites.extend(further.filter(|&&block| matters(block) && meetings.insert(block, None).is_none()));
            done += 1;
        }
        sites.sort_unstable_by_key(|&site| tree.span(site).start);
        sites.dedup();
        let (mut nearest, mut open) = (vec![(0, None)], Vec::<Block>::new());
        for site in sites.into_iter().map(Some).chain([None]) {
            let start = site.map_or(usize::MAX, |site| tree.span(site).start);
            while let Some(closed) = open.pop_if(|block| tree.span(*block).end <= start) {
                nearest.push((tree.span(closed).end, open.last().copied()));
            }
            nearest.push((start, site));
            open.extend(site);
        }
        Self { tree, width, writes: writes.iter().copied().collect(), meetings, nearest, unfilled: Vec::new() }
    }

    fn on_entry(&mut self, function: &mut Function, block: Block) -> Value {
        match self.meetings.get_mut(&block) {
            Some(parameter) => *parameter.get_or_insert_with(|| {
                self.unfilled.push(block);
                function.add_parameter(block, self.width)
            }),
            None if block == Function::ENTRY => function.constant(self.width, 0),
            None => self.on_exit(function, self.tree.parent[block]),
        }
    }

    fn on_exit(&mut self, function: &mut Function, block: Block) -> Value {
        let number = self.tree.span(block).start;
        match self.nearest[self.nearest.partition_point(|(from, _)| *from <= number) - 1].1 {
            Some(site) => self.writes.get(&site).copied().unwrap_or_else(|| self.on_entry(function, site)),
            None => function.constant(self.width, 0),
        }
    }
}
