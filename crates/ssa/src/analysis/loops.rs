//! A function's loops, and an order of its blocks that keeps each loop together.

use cranelift_entity::SecondaryMap;

use super::Dominators;
use crate::{Block, Function};

/// An index into [`Loops::loops`].
pub type LoopId = usize;

pub struct Loop {
    pub header: Block,
    pub parent: Option<LoopId>,
    /// 1 for a loop that is in no other.
    pub depth: u32,
    /// The blocks outside it that its edges lead to.
    pub exits: Vec<Block>,
}

pub struct Loops {
    /// Each comes before the one around it.
    pub loops: Vec<Loop>,
    pub innermost: SecondaryMap<Block, Option<LoopId>>,
}

impl Loops {
    /// `None` if a cycle has more than one entry.
    pub fn new(function: &Function, tree: &Dominators) -> Option<Self> {
        let mut this = Self { loops: Vec::new(), innermost: SecondaryMap::new() };
        // For each loop, one around it that is as far out as has been found.
        let mut outer: Vec<LoopId> = Vec::new();
        for &header in tree.order.iter().rev() {
            let leads_back = |from: &Block| tree.position[*from] >= tree.position[header];
            let mut pending: Vec<_> = tree.predecessors[header].iter().copied().filter(leads_back).collect();
            if pending.is_empty() {
                continue;
            }
            if !pending.iter().all(|&latch| tree.dominates(header, latch)) {
                return None;
            }
            let id = this.loops.len();
            this.loops.push(Loop { header, parent: None, depth: 1, exits: Vec::new() });
            outer.push(id);
            this.innermost[header] = Some(id);
            while let Some(mut block) = pending.pop() {
                if let Some(mut inner) = this.innermost[block] {
                    while outer[inner] != inner {
                        inner = std::mem::replace(&mut outer[inner], id);
                    }
                    if inner == id {
                        continue;
                    }
                    (outer[inner], this.loops[inner].parent, block) = (id, Some(id), this.loops[inner].header);
                } else {
                    this.innermost[block] = Some(id);
                }
                pending.extend(&tree.predecessors[block]);
            }
        }
        for id in (0..this.loops.len()).rev() {
            this.loops[id].depth += this.loops[id].parent.map_or(0, |parent| this.loops[parent].depth);
        }
        for &from in &tree.order {
            for to in function.successors(from) {
                for id in this.left_between(from, to) {
                    this.loops[id].exits.push(to);
                }
            }
        }
        Some(this)
    }

    pub fn depth(&self, block: Block) -> u32 {
        self.innermost[block].map_or(0, |id| self.loops[id].depth)
    }

    pub fn is_header(&self, block: Block) -> bool {
        self.innermost[block].is_some_and(|id| self.loops[id].header == block)
    }

    /// The loops that hold `from` but not `to`, the innermost first.
    pub fn left_between(&self, from: Block, to: Block) -> Vec<LoopId> {
        let (mut left, mut ours, mut theirs) = (Vec::new(), self.innermost[from], self.innermost[to]);
        while let Some(id) = ours.filter(|_| ours != theirs) {
            match theirs.filter(|&other| self.loops[other].depth > self.loops[id].depth) {
                Some(deeper) => theirs = self.loops[deeper].parent,
                None => {
                    left.push(id);
                    ours = self.loops[id].parent;
                }
            }
        }
        left
    }

    /// The blocks in an order in which only an edge to a loop's header leads back. Each loop is one stretch of it, and
    /// each block is followed by those that it dominates inside its loop.
    pub fn structured_order(&self, tree: &Dominators) -> Vec<Block> {
        // The blocks that a header leads to inside its loop come before those after the loop.
        let mut children = SecondaryMap::<_, [Vec<Block>; 2]>::new();
        for &block in &tree.order[1..] {
            match self.left_between(tree.parent[block], block).last() {
                Some(&outermost) => children[self.loops[outermost].header][1].push(block),
                None => children[tree.parent[block]][0].push(block),
            }
        }
        let (mut order, mut pending) = (Vec::new(), vec![Function::ENTRY]);
        while let Some(block) = pending.pop() {
            order.push(block);
            pending.extend(children[block].iter().flatten().rev());
        }
        order
    }
}
