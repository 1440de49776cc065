//! Which blocks can run, in what order, and which lie on every path to which.

use cranelift_entity::{EntityRef, SecondaryMap};
use cuvee_ptx::graph::reverse_postorder;

use crate::{Block, Function, InstData};

/// The blocks that the entry reaches, each before those it leads to, except along a cycle.
pub fn reachable_blocks(function: &Function) -> Vec<Block> {
    let successors = |block| function.successors(Block::new(block)).map(Block::index).collect();
    reverse_postorder([Function::ENTRY.index()], successors).into_iter().map(Block::new).collect()
}

/// The instructions of those blocks, in that order.
pub fn reachable_insts(function: &Function) -> impl Iterator<Item = &InstData> {
    reachable_blocks(function).into_iter().flat_map(|block| function.insts_of(block))
}

pub struct Dominators {
    /// As from [`reachable_blocks`].
    pub order: Vec<Block>,
    /// Each block's place in that order.
    pub position: SecondaryMap<Block, usize>,
    /// In that order too, and each once.
    pub predecessors: SecondaryMap<Block, Vec<Block>>,
    /// The immediate dominator. The entry is its own.
    pub parent: SecondaryMap<Block, Block>,
    /// The numbers of a block and of those it dominates, in a preorder of the tree.
    spans: SecondaryMap<Block, (usize, usize)>,
}

impl Dominators {
    pub fn new(function: &Function) -> Self {
        let order = reachable_blocks(function);
        let (mut position, mut predecessors) = (SecondaryMap::new(), SecondaryMap::<_, Vec<_>>::new());
        for (index, &block) in order.iter().enumerate() {
            position[block] = index;
            for to in function.successors(block) {
                if predecessors[to].last() != Some(&block) {
                    predecessors[to].push(block);
                }
            }
        }
        let (parent, mut sizes) = (immediate_dominators(function, &predecessors), vec![1; order.len()]);
        for index in (1..order.len()).rev() {
            sizes[position[parent[order[index]]]] += sizes[index];
        }
        let (mut spans, mut next_free) = (SecondaryMap::new(), SecondaryMap::new());
        for (&block, size) in order.iter().zip(sizes) {
            let start = next_free[parent[block]];
            next_free[parent[block]] = start + size;
            (spans[block], next_free[block]) = ((start, start + size), start + 1);
        }
        Self { order, position, predecessors, parent, spans }
    }

    /// A block dominates itself.
    pub fn dominates(&self, above: Block, below: Block) -> bool {
        self.span(above).contains(&self.span(below).start)
    }

    pub(crate) fn span(&self, block: Block) -> std::ops::Range<usize> {
        self.spans[block].0..self.spans[block].1
    }

    /// For each block, the first ones that it reaches and does not strictly dominate.
    ///
    /// In a nest of loops that would be every header around it, and so the square of the depth. Whatever is in the
    /// frontier of the nearest header is therefore left out, which changes no iterated frontier.
    pub(crate) fn frontiers(&self) -> SecondaryMap<Block, Vec<Block>> {
        let (mut frontiers, mut headers) = (SecondaryMap::<_, Vec<_>>::new(), SecondaryMap::<_, Option<Block>>::new());
        let is_header = |&block: &Block| self.predecessors[block].iter().any(|&from| self.dominates(block, from));
        let (inner_first, others): (Vec<_>, Vec<_>) = self.order.iter().copied().rev().partition(is_header);
        for block in inner_first.into_iter().chain(others) {
            let top = self.parent[block];
            for mut runner in self.predecessors[block].iter().copied() {
                while runner != top && frontiers[runner].last() != Some(&block) {
                    if let Some(header) = headers[runner].filter(|&header| !self.dominates(header, top)) {
                        runner = header;
                        continue;
                    }
                    frontiers[runner].push(block);
                    if runner != block && self.dominates(block, runner) {
                        headers[runner].get_or_insert(block);
                    }
                    runner = self.parent[runner];
                }
            }
        }
        frontiers
    }
}

/// By Georgiadis's Semi-NCA, whose time does not grow with the depth of loops. Blocks go by their depth-first numbers.
fn immediate_dominators(
    function: &Function,
    predecessors: &SecondaryMap<Block, Vec<Block>>,
) -> SecondaryMap<Block, Block> {
    let (mut blocks, mut parents, mut numbers) = (Vec::new(), Vec::new(), SecondaryMap::<_, Option<usize>>::new());
    let mut pending = vec![(Function::ENTRY, 0)];
    while let Some((block, parent)) = pending.pop() {
        if numbers[block].is_none() {
            pending.extend(function.successors(block).map(|to| (to, blocks.len())));
            numbers[block] = Some(blocks.len());
            blocks.push(block);
            parents.push(parent);
        }
    }
    // For a block that is done, `least` is the lowest semidominator on the way up to, but without, its `ancestors`.
    let (mut semidominators, mut least, mut ancestors) = (parents.clone(), parents.clone(), parents.clone());
    let mut path = Vec::new();
    for number in (1..blocks.len()).rev() {
        for mut top in predecessors[blocks[number]].iter().filter_map(|&from| numbers[from]) {
            while top > number {
                path.push(top);
                top = ancestors[top];
            }
            let mut lowest = if path.is_empty() { top } else { usize::MAX };
            while let Some(below) = path.pop() {
                lowest = lowest.min(least[below]);
                (least[below], ancestors[below]) = (lowest, top);
            }
            semidominators[number] = semidominators[number].min(lowest);
        }
        least[number] = semidominators[number];
    }
    let mut dominators = SecondaryMap::with_default(Function::ENTRY);
    for number in 1..blocks.len() {
        while parents[number] > semidominators[number] {
            parents[number] = parents[parents[number]];
        }
        dominators[blocks[number]] = blocks[parents[number]];
    }
    dominators
}
