//! A function's loops, and an order of its blocks that keeps each loop together.

use std::ops::Range;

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
    /// The blocks outside it that its edges lead to, each once.
    pub exits: Vec<Block>,
}

pub struct Loops {
    /// Each comes before the one around it.
    pub loops: Vec<Loop>,
    pub innermost: SecondaryMap<Block, Option<LoopId>>,
    /// The numbers of each loop and of those inside it, in a preorder of the nest.
    spans: Vec<Range<usize>>,
}

/// The most [`Loop::exits`] of all loops together, which can be the square of a function's length.
const MAX_EXITS: usize = 1 << 26;

impl Loops {
    /// `None` if a cycle has more than one entry, or the loops have more than 2^26 exits in all.
    pub fn new(function: &Function, tree: &Dominators) -> Option<Self> {
        let mut this = Self {
            loops: Vec::new(),
            innermost: SecondaryMap::with_capacity(function.blocks.len()),
            spans: Vec::new(),
        };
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
        this.number_nest();
        let mut room = MAX_EXITS;
        for &to in &tree.order {
            for &from in &tree.predecessors[to] {
                let mut around = this.innermost[from];
                while let Some(id) =
                    around.filter(|&id| !this.holds(id, to) && this.loops[id].exits.last() != Some(&to))
                {
                    this.loops[id].exits.push(to);
                    (around, room) = (this.loops[id].parent, room.checked_sub(1)?);
                }
            }
        }
        Some(this)
    }

    /// Gives each loop its depth and its span.
    fn number_nest(&mut self) {
        // One more entry stands for the whole function.
        let whole = self.loops.len();
        let (mut sizes, mut next_free) = (vec![1; whole + 1], vec![0; whole + 1]);
        self.loops.iter().enumerate().for_each(|(id, it)| sizes[it.parent.unwrap_or(whole)] += sizes[id]);
        self.spans = vec![0..0; whole];
        for id in (0..whole).rev() {
            let parent = self.loops[id].parent;
            self.loops[id].depth += parent.map_or(0, |parent| self.loops[parent].depth);
            let start = next_free[parent.unwrap_or(whole)];
            next_free[parent.unwrap_or(whole)] += sizes[id];
            (self.spans[id], next_free[id]) = (start..start + sizes[id], start + 1);
        }
    }

    /// Whether a block is in a loop, or in one inside it.
    pub fn holds(&self, id: LoopId, block: Block) -> bool {
        self.innermost[block].is_some_and(|inner| self.spans[id].contains(&self.spans[inner].start))
    }

    pub fn depth(&self, block: Block) -> u32 {
        self.innermost[block].map_or(0, |id| self.loops[id].depth)
    }

    pub fn is_header(&self, block: Block) -> bool {
        self.innermost[block].is_some_and(|id| self.loops[id].header == block)
    }

    /// The loops that hold `from` but not `to`, the innermost first.
    pub fn left_between(&self, from: Block, to: Block) -> Vec<LoopId> {
        let around = std::iter::successors(self.innermost[from], |&id| self.loops[id].parent);
        around.take_while(|&id| !self.holds(id, to)).collect()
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
