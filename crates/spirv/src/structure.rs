//! A function's blocks as a tree of conditionals and loops. No block is copied.
//!
//! A block with one edge to it is nested where that edge is. Any other follows its immediate dominator, and threads
//! wait for it there. It runs under a flag only if some threads may be waiting for another block.

use std::collections::BTreeSet;

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ssa::analysis::{Dominators, LoopId, Loops};
use cuvee_ssa::{Block, Edge, End, Function, Value};

use crate::Refusal;

/// SPIR-V allows 1,023 levels. A tree that would be deeper than this is made flat, but for its loops.
const MAX_DEPTH: u32 = 400;
const MAX_LOOP_DEPTH: u32 = 128;

pub enum Node {
    /// Its parameters and instructions, without its end.
    Block(Block),
    /// Comes before every edge to a block that threads will wait for, and clears its flag.
    Expect(Block),
    /// Passes the arguments, and sets the target's flag if it has one.
    Edge(Edge),
    If(Value, [Sequence; 2]),
    /// Runs in the threads that wait for this block.
    Guard(Block, Sequence),
    /// Goes round again in the threads that wait for its header.
    Loop(Block, Sequence),
    /// Leaves the innermost loop.
    Break,
    Return,
}

impl Node {
    pub fn sequences(&self) -> &[Sequence] {
        match self {
            Self::If(_, sides) => sides,
            Self::Guard(_, inner) | Self::Loop(_, inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }
}

/// Where threads may be. `None` is the kernel's end.
pub type Places = BTreeSet<Option<Block>>;

#[derive(Default)]
pub struct Sequence {
    /// Counts from 0 to [`Structure::sequences`].
    pub id: usize,
    pub nodes: Vec<Node>,
    /// What the threads that come to its end wait for.
    pub waiting: Places,
    /// What those that break out of it wait for.
    pub broken: Places,
}

pub struct Structure {
    pub body: Sequence,
    pub sequences: usize,
    /// The blocks that have a flag.
    pub flagged: EntitySet<Block>,
    /// If so, a value can be used outside the sequence that defines it.
    pub is_flat: bool,
}

impl Structure {
    /// The function's loops are closed, and it has no switch.
    ///
    /// `joint` has the blocks that threads run together, if there are any. No thread then returns, and none breaks out
    /// of a loop that has such a block.
    pub fn new(function: &Function, joint: Option<&EntitySet<Block>>) -> Result<Self, Refusal> {
        let tree = Dominators::new(function);
        let loops = Loops::new(function, &tree).expect("every loop has one entry");
        let attempt = |is_flat| {
            let mut builder = Builder::new(function, &tree, &loops, joint, is_flat);
            let mut body = builder.new_sequence();
            builder.fill(&mut body, Step::Run(Function::ENTRY), None, 0)?;
            Some(Self { body, sequences: builder.sequences, flagged: builder.flagged, is_flat })
        };
        attempt(false).or_else(|| attempt(true)).ok_or_else(too_deep)
    }
}

/// Refuses at once what would have no structure, with room for the loops that later passes add.
pub fn check_nesting(function: &Function) -> Result<(), Refusal> {
    let loops = Loops::new(function, &Dominators::new(function)).expect("every loop has one entry");
    if loops.loops.iter().any(|it| it.depth > MAX_LOOP_DEPTH) { Err(too_deep()) } else { Ok(()) }
}

fn too_deep() -> Refusal {
    Refusal::BeyondLimit(format!("its loops are nested more than {MAX_LOOP_DEPTH} deep"))
}

#[derive(Clone, Copy)]
enum Step {
    /// Threads wait for the block, and others may wait elsewhere.
    Gather(Block),
    /// All threads of the sequence are at the block, which may start a loop.
    Enter(Block),
    /// Likewise, but its loop is open already.
    Run(Block),
}

struct Builder<'b> {
    function: &'b Function,
    loops: &'b Loops,
    may_return: bool,
    is_flat: bool,
    /// The blocks that are nested at their only forward edge.
    nested: EntitySet<Block>,
    /// The size of each part of the dominator tree that no edge leaves.
    closed: SecondaryMap<Block, Option<usize>>,
    /// The other blocks, in order, by the block that they follow, or by the header of the loop that they follow.
    after_block: SecondaryMap<Block, Vec<Block>>,
    after_loop: SecondaryMap<Block, Vec<Block>>,
    joint_loops: Vec<bool>,
    flagged: EntitySet<Block>,
    sequences: usize,
}

impl<'b> Builder<'b> {
    fn new(
        function: &'b Function,
        tree: &Dominators,
        loops: &'b Loops,
        joint: Option<&EntitySet<Block>>,
        is_flat: bool,
    ) -> Self {
        let mut this = Self {
            function,
            loops,
            may_return: joint.is_none(),
            is_flat,
            nested: EntitySet::new(),
            closed: SecondaryMap::new(),
            after_block: SecondaryMap::new(),
            after_loop: SecondaryMap::new(),
            joint_loops: vec![false; loops.loops.len()],
            flagged: EntitySet::new(),
            sequences: 0,
        };
        // Of each part of the dominator tree: its size, whether it has a joint block, and the earliest block that
        // immediately dominates a target of its edges.
        let mut parts = SecondaryMap::with_default((0, false, usize::MAX));
        let mut forward_edges = SecondaryMap::<Block, u32>::new();
        for &block in tree.order.iter().rev() {
            let is_joint = joint.is_some_and(|joint| joint.contains(block));
            let (size, has_joint, mut earliest) = parts[block];
            for to in function.successors(block).filter(|&to| !this.only_exits(to)) {
                forward_edges[to] += u32::from(tree.position[to] > tree.position[block]);
                earliest = earliest.min(tree.position[tree.parent[to]]);
            }
            let part = (size + 1 + function.blocks[block].insts.len(), has_joint || is_joint, earliest);
            let above = parts[tree.parent[block]];
            parts[tree.parent[block]] = (above.0 + part.0, above.1 || part.1, above.2.min(part.2));
            parts[block] = part;
            this.closed[block] = (earliest >= tree.position[block]).then_some(part.0);
            loops.innermost[block].into_iter().for_each(|id| this.joint_loops[id] |= is_joint);
        }
        for (id, inner) in loops.loops.iter().enumerate() {
            inner.parent.into_iter().for_each(|parent| this.joint_loops[parent] |= this.joint_loops[id]);
        }
        for &block in tree.order[1..].iter().filter(|&&block| forward_edges[block] > 0) {
            let parent = tree.parent[block];
            let left = loops.left_between(parent, block).last().map(|&id| loops.loops[id].header);
            // A thread that only runs on to its end does so at once, and is not waited for.
            let is_tail = joint.is_some() && this.closed[block].is_some() && !parts[block].1;
            match left {
                _ if !is_flat && forward_edges[block] == 1 && (left.is_none() || is_tail) => {
                    _ = this.nested.insert(block)
                }
                Some(header) => this.after_loop[header].push(block),
                None => this.after_block[parent].push(block),
            }
        }
        this
    }

    fn only_exits(&self, block: Block) -> bool {
        let data = &self.function.blocks[block];
        data.insts.is_empty() && data.end.edges().is_empty()
    }

    fn new_sequence(&mut self) -> Sequence {
        self.sequences += 1;
        Sequence { id: self.sequences - 1, ..Sequence::default() }
    }

    /// Adds a block and all that it dominates to a sequence in the loop `open`.
    fn fill(&mut self, sequence: &mut Sequence, first: Step, open: Option<LoopId>, depth: u32) -> Option<()> {
        if depth > MAX_DEPTH {
            return None;
        }
        let mut steps = vec![first];
        while let Some(step) = steps.pop() {
            match step {
                Step::Gather(block) => {
                    sequence.waiting.remove(&Some(block));
                    if sequence.waiting.is_empty() {
                        steps.push(Step::Enter(block));
                        continue;
                    }
                    self.flagged.insert(block);
                    let mut inner = self.new_sequence();
                    if self.is_flat {
                        self.run_alone(&mut inner, block, &mut steps, sequence, open, depth)?;
                    } else {
                        self.fill(&mut inner, Step::Enter(block), open, depth + 1)?;
                    }
                    sequence.absorb(&inner);
                    sequence.nodes.push(Node::Guard(block, inner));
                }
                Step::Enter(header) if self.loops.is_header(header) => {
                    Self::expect(&self.after_loop[header], sequence, &mut steps);
                    self.add_loop(sequence, header, depth)?;
                }
                Step::Enter(block) | Step::Run(block) => {
                    Self::expect(&self.after_block[block], sequence, &mut steps);
                    steps.extend(self.add_block(sequence, block, open, depth)?);
                }
            }
        }
        Some(())
    }

    /// Puts one block or loop into `inner`, and leaves what it dominates to the sequence around that.
    fn run_alone(
        &mut self,
        inner: &mut Sequence,
        block: Block,
        steps: &mut Vec<Step>,
        outer: &mut Sequence,
        open: Option<LoopId>,
        depth: u32,
    ) -> Option<()> {
        if self.loops.is_header(block) {
            Self::expect(&self.after_loop[block], outer, steps);
            return self.add_loop(inner, block, depth + 1);
        }
        Self::expect(&self.after_block[block], outer, steps);
        self.add_block(inner, block, open, depth + 1).map(drop)
    }

    fn expect(blocks: &[Block], sequence: &mut Sequence, steps: &mut Vec<Step>) {
        sequence.nodes.extend(blocks.iter().copied().map(Node::Expect));
        steps.extend(blocks.iter().rev().copied().map(Step::Gather));
    }

    fn add_loop(&mut self, sequence: &mut Sequence, header: Block, depth: u32) -> Option<()> {
        let mut body = self.new_sequence();
        self.fill(&mut body, Step::Run(header), self.loops.innermost[header], depth + 1)?;
        if body.waiting.iter().any(|&place| place != Some(header)) {
            self.flagged.insert(header);
        }
        sequence.waiting.extend(body.waiting.iter().chain(&body.broken).filter(|&&place| place != Some(header)));
        sequence.nodes.push(Node::Loop(header, body));
        Some(())
    }

    /// Returns the step that goes on in the same sequence, if there is one.
    fn add_block(
        &mut self,
        sequence: &mut Sequence,
        block: Block,
        open: Option<LoopId>,
        depth: u32,
    ) -> Option<Option<Step>> {
        sequence.nodes.push(Node::Block(block));
        let (condition, edges) = match &self.function.blocks[block].end {
            End::Jump(edge) => return Some(self.add_edge(sequence, edge, open)),
            End::Branch(condition, edges) => (*condition, edges),
            End::Switch(..) => unreachable!("switches are expanded before blocks are structured"),
            End::Return(_) | End::Exit => {
                self.wait_for(sequence, None, open);
                return Some(None);
            }
        };
        // If one side never comes back, the other need not be nested. Of two such sides, the smaller is nested.
        let size_if_final = |edge: &Edge| match self.nested.contains(edge.to) {
            true => self.closed[edge.to],
            false => (self.only_exits(edge.to) || self.breaks_to(Some(edge.to), open)).then_some(0),
        };
        let finals = (0..2).filter_map(|side| Some((size_if_final(&edges[side])?, side)));
        let hoisted = finals.min().filter(|_| self.may_return).map(|(_, side)| 1 - side);
        let mut sides = [self.new_sequence(), self.new_sequence()];
        for side in (0..2).filter(|&side| hoisted != Some(side)) {
            if let Some(step) = self.add_edge(&mut sides[side], &edges[side], open) {
                self.fill(&mut sides[side], step, open, depth + 1)?;
            }
            sequence.absorb(&sides[side]);
        }
        sequence.nodes.push(Node::If(condition, sides));
        Some(hoisted.and_then(|side| self.add_edge(sequence, &edges[side], open)))
    }

    fn add_edge(&mut self, sequence: &mut Sequence, edge: &Edge, open: Option<LoopId>) -> Option<Step> {
        if self.only_exits(edge.to) {
            self.wait_for(sequence, None, open);
            return None;
        }
        sequence.nodes.push(Node::Edge(edge.clone()));
        let is_open = |id: LoopId| self.loops.loops[id].header == edge.to;
        if self.nested.contains(edge.to) && !open.is_some_and(is_open) {
            return Some(Step::Enter(edge.to));
        }
        self.wait_for(sequence, Some(edge.to), open);
        None
    }

    fn wait_for(&mut self, sequence: &mut Sequence, place: Option<Block>, open: Option<LoopId>) {
        if place.is_none() && self.may_return {
            sequence.nodes.push(Node::Return);
        } else if self.breaks_to(place, open) {
            sequence.nodes.push(Node::Break);
            sequence.broken.insert(place);
        } else {
            sequence.waiting.insert(place);
        }
    }

    fn breaks_to(&self, place: Option<Block>, open: Option<LoopId>) -> bool {
        let exits = open.filter(|&id| !self.joint_loops[id]).map(|id| &self.loops.loops[id].exits);
        exits.is_some_and(|exits| place.is_none_or(|to| exits.contains(&to)))
    }
}

impl Sequence {
    fn absorb(&mut self, inner: &Self) {
        self.waiting.extend(&inner.waiting);
        self.broken.extend(&inner.broken);
    }
}
