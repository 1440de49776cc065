//! Which values and which turns of control are the same across a warp, or across the block.
//!
//! A value is judged among the threads that compute it together. A load counts as uniform if its address is, since it
//! could differ only by a data race.

use cranelift_entity::SecondaryMap;
use cuvee_ptx::Space;
use cuvee_ptx::ir::Special;
use cuvee_ssa::analysis::Shape;
use cuvee_ssa::{Block, Function, InstData, Op, Value};

use super::grid::WARP;
use super::{Layout, Level};
use crate::structure::{Node, Places, Sequence, Structure};

/// Of the threads in a sequence, those that agree on whether they come to some block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Agreement {
    pub all: Level,
    /// Not counting those that leave for the kernel's end.
    pub survivors: Level,
}

impl Agreement {
    const FULL: Self = Self { all: Level::Block, survivors: Level::Block };

    fn and(self, other: Self) -> Self {
        Self { all: self.all.min(other.all), survivors: self.survivors.min(other.survivors) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Variation {
    in_warp: Shape,
    is_same_in_block: bool,
}

impl Variation {
    const VARYING: Self = Self { in_warp: Shape::Varying, is_same_in_block: false };

    fn either(self, other: Self) -> Self {
        Self {
            in_warp: self.in_warp.either(other.in_warp),
            is_same_in_block: self.is_same_in_block && other.is_same_in_block,
        }
    }

    /// When only threads of this level are known to choose the same one of several such values.
    fn chosen_by(self, level: Level) -> Self {
        match level {
            Level::Thread => Self::VARYING,
            Level::Warp => Self { is_same_in_block: false, ..self },
            Level::Block => self,
        }
    }
}

pub struct Uniformity {
    values: SecondaryMap<Value, Option<Variation>>,
    /// For a loop's header, on whether they go round again.
    repeats: SecondaryMap<Block, Agreement>,
    /// On whether they come to a block, and by which edge. A loop's own back edge does not count.
    entries: SecondaryMap<Block, Agreement>,
}

impl Uniformity {
    pub fn new(function: &Function, structure: &Structure, layout: &Layout) -> Self {
        let mut values = SecondaryMap::new();
        for value in function.values() {
            let constant = |bits| Variation { in_warp: Shape::of_constant(bits), is_same_in_block: true };
            values[value] = function.as_constant(value).map(constant);
        }
        let full = || SecondaryMap::with_default(Agreement::FULL);
        let found = Self { values, repeats: full(), entries: full() };
        let mut sweep = Sweep { function, layout, found, has_changed: true, open: Vec::new() };
        while std::mem::take(&mut sweep.has_changed) {
            sweep.sequence(&structure.body);
        }
        sweep.found
    }

    fn variation(&self, value: Value) -> Variation {
        self.values[value].unwrap_or(Variation::VARYING)
    }

    pub fn level(&self, value: Value) -> Level {
        match self.variation(value) {
            Variation { is_same_in_block: true, .. } => Level::Block,
            Variation { in_warp, .. } if in_warp.is_uniform() => Level::Warp,
            _ => Level::Thread,
        }
    }

    /// On whether they run a guarded block.
    pub fn at_guard(&self, block: Block) -> Agreement {
        self.entries[block]
    }

    pub fn at_loop(&self, header: Block) -> Agreement {
        self.repeats[header]
    }
}

/// Whether some threads of a sequence come out of it to run more of the kernel.
pub fn has_survivors(sequence: &Sequence) -> bool {
    sequence.waiting.iter().chain(&sequence.broken).any(Option::is_some)
}

struct Sweep<'s> {
    function: &'s Function,
    layout: &'s Layout,
    found: Uniformity,
    has_changed: bool,
    /// The headers of the loops around the present node.
    open: Vec<Block>,
}

impl Sweep<'_> {
    fn sequence(&mut self, sequence: &Sequence) {
        for node in &sequence.nodes {
            match node {
                Node::Block(block) => self.block(*block),
                Node::Edge(edge) => {
                    // All threads that are in a loop come to its header by the same edge.
                    let goes_back = self.open.last() == Some(&edge.to);
                    let level = if goes_back { Level::Block } else { self.found.entries[edge.to].survivors };
                    for (&parameter, &argument) in self.function.blocks[edge.to].parameters.iter().zip(&edge.arguments)
                    {
                        self.widen(parameter, self.found.variation(argument).chosen_by(level));
                    }
                }
                Node::If(condition, sides) => {
                    sides.iter().for_each(|side| self.sequence(side));
                    let all = self.found.level(*condition);
                    let survivors = if sides.iter().all(has_survivors) { all } else { Level::Block };
                    sides.iter().for_each(|side| self.part(side, Agreement { all, survivors }));
                }
                Node::Guard(block, inner) => {
                    self.sequence(inner);
                    self.part(inner, self.found.entries[*block]);
                }
                Node::Loop(header, body) => {
                    self.open.push(*header);
                    self.sequence(body);
                    self.part(body, self.found.repeats[*header]);
                    self.open.pop();
                }
                Node::Expect(_) | Node::Break | Node::Return => {}
            }
        }
    }

    /// Only so many threads agree on running `inner`, so no more agree on the places that it leads to.
    fn part(&mut self, inner: &Sequence, agreement: Agreement) {
        let Some(&header) = self.open.last() else { return self.limit(&inner.waiting, agreement) };
        if inner.waiting.contains(&Some(header)) || !inner.broken.is_empty() {
            let lower = self.found.repeats[header].and(agreement);
            self.has_changed |= std::mem::replace(&mut self.found.repeats[header], lower) != lower;
        }
        self.limit(&inner.waiting, agreement);
        self.limit(&inner.broken, agreement);
    }

    fn limit(&mut self, places: &Places, agreement: Agreement) {
        for &block in places.iter().flatten().filter(|&block| self.open.last() != Some(block)) {
            let lower = self.found.entries[block].and(agreement);
            self.has_changed |= std::mem::replace(&mut self.found.entries[block], lower) != lower;
        }
    }

    fn widen(&mut self, value: Value, variation: Variation) {
        let old = self.found.values[value];
        let wider = old.map_or(variation, |old| old.either(variation));
        // A first value is new only to what comes later in this sweep.
        self.has_changed |= old.is_some_and(|old| old != wider);
        self.found.values[value] = Some(wider);
    }

    fn block(&mut self, block: Block) {
        for inst in self.function.insts_of(block).filter(|inst| !inst.results.is_empty()) {
            let variation = self.results(inst);
            inst.results.iter().for_each(|&result| self.widen(result, variation));
        }
    }

    fn results(&self, inst: &InstData) -> Variation {
        let [width, height, _] = self.layout.block;
        let in_rows = width % WARP == 0 || width == self.layout.threads();
        let by_arguments = inst.arguments.iter().all(|&value| self.found.variation(value).is_same_in_block);
        let uniform_in = |level| Variation { in_warp: Shape::UNIFORM, is_same_in_block: true }.chosen_by(level);
        let is_same_in_block = match inst.op {
            Op::Special(Special::ThreadId(2)) if width * height % WARP == 0 => return uniform_in(Level::Warp),
            Op::Special(Special::ThreadId(_)) if !in_rows => return Variation::VARYING,
            Op::Special(Special::WarpId) => return uniform_in(Level::Warp),
            Op::Special(Special::ThreadId(_) | Special::LaneId | Special::Clock(_)) => false,
            Op::Load(access, _) if access.is_strong() || access.space == Space::Local => return Variation::VARYING,
            Op::Load(..) => by_arguments,
            Op::Barrier { .. } => return uniform_in(Level::Block),
            Op::ActiveMask => return uniform_in(Level::Warp),
            op => op.is_pure() && by_arguments,
        };
        let in_warp = Shape::of_results(self.function, inst, WARP, &|value| self.found.variation(value).in_warp);
        Variation { in_warp, is_same_in_block }
    }
}
