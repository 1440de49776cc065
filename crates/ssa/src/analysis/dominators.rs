//! Which blocks can run, in what order, and which lie on every path to which.

use cranelift_entity::{EntityRef, SecondaryMap};
use cuvee_ptx::graph::reverse_postorder;

use crate::{Block, Function};

/// The blocks that the entry reaches, each before those it leads to, except along a cycle.
pub fn reachable_blocks(function: &Function) -> Vec<Block> {
    let successors = |block| function.successors(Block::new(block)).map(Block::index).collect();
    reverse_postorder([Function::ENTRY.index()], successors).into_iter().map(Block::new).collect()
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
    /// By the method of Cooper, Harvey and Kennedy.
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
        let mut parents = vec![None; order.len()];
        parents[0] = Some(0);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, &block) in order.iter().enumerate().skip(1) {
                // From the last predecessor back, a ladder of exits to one block is climbed only once.
                let known =
                    predecessors[block].iter().rev().map(|&from| position[from]).filter(|&it| parents[it].is_some());
                let parent = known.reduce(|mut a, mut b| {
                    while a != b {
                        let deeper = if a > b { &mut a } else { &mut b };
                        *deeper = parents[*deeper].unwrap_or(0);
                    }
                    a
                });
                has_changed |= std::mem::replace(&mut parents[index], parent) != parent;
            }
        }

        let (mut parent, mut sizes) = (SecondaryMap::with_default(Function::ENTRY), vec![1; order.len()]);
        for index in (1..order.len()).rev() {
            let above = parents[index].unwrap_or(0);
            (parent[order[index]], sizes[above]) = (order[above], sizes[above] + sizes[index]);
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
    pub(crate) fn frontiers(&self) -> SecondaryMap<Block, Vec<Block>> {
        let mut frontiers = SecondaryMap::<_, Vec<_>>::new();
        for &block in &self.order {
            for mut runner in self.predecessors[block].iter().copied() {
                while runner != self.parent[block] && frontiers[runner].last() != Some(&block) {
                    frontiers[runner].push(block);
                    runner = self.parent[runner];
                }
            }
        }
        frontiers
    }
}
