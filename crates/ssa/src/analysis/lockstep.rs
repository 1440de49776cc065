//! How a group of threads runs a function as one, and so which of its values are the same in every lane.
//!
//! The blocks are put in [one order](Loops::structured_order), and the group always runs the earliest block that any of
//! its lanes waits at. A branch on a uniform value therefore stays a branch. One that is not leaves some lanes waiting,
//! and they join the rest when their block has its turn. This is Moll and Hack's partial linearisation.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::shape::Rules;
use super::{Dominators, Loops, Shape};
use crate::{Block, End, Function, Op, Value};

/// Both bound the work. A function beyond either gets no answer.
const MAX_WAITING: usize = 64;
const MAX_SWEEPS: usize = 24;

/// What may be true when a block's turn comes. Other blocks are named by their places in [`Lockstep::order`].
#[derive(Clone, Default)]
pub struct Turn {
    /// The later blocks at which lanes may be waiting. Sorted.
    pub waiting: SmallVec<[usize; 4]>,
    /// No lane may be at this block, so it has to be tested for.
    pub may_be_empty: bool,
    /// Its lanes may take different edges.
    pub diverges: bool,
}

pub struct Lockstep {
    pub order: Vec<Block>,
    pub position: SecondaryMap<Block, usize>,
    pub turns: Vec<Turn>,
    /// For each block, the end of the stretch of the order that it [precedes](Self::precedes).
    reaches: SecondaryMap<Block, usize>,
    shapes: SecondaryMap<Value, Option<Shape>>,
    has_changed: bool,
}

impl Lockstep {
    /// The function's loops are [closed](crate::passes::close_loops). `input` gives the shape of each [`Op::Input`].
    pub fn new(
        function: &Function,
        tree: &Dominators,
        loops: &Loops,
        lanes: u32,
        input: &dyn Fn(u64) -> Shape,
    ) -> Option<Self> {
        let (order, mut position, mut shapes) =
            (loops.structured_order(tree), SecondaryMap::new(), SecondaryMap::new());
        order.iter().enumerate().for_each(|(index, &block)| position[block] = index);
        function.values().for_each(|value| shapes[value] = function.as_constant(value).map(Shape::of_constant));
        let mut reaches = SecondaryMap::new();
        for (index, &block) in order.iter().enumerate().rev() {
            reaches[block] = usize::max(reaches[block], index + 1);
            let parent = tree.parent[block];
            let above =
                loops.left_between(parent, block).last().map_or(parent, |&id| tree.parent[loops.loops[id].header]);
            reaches[above] = reaches[above].max(reaches[block]);
        }
        let mut this =
            Self { turns: vec![Turn::default(); order.len()], order, position, reaches, shapes, has_changed: false };
        for _ in 0..MAX_SWEEPS {
            for index in 0..this.order.len() {
                for inst in function.insts_of(this.order[index]).filter(|inst| !inst.results.is_empty()) {
                    let shape = match inst.op {
                        Op::Input(cell) => input(cell),
                        _ => Rules { function, lanes, shape: &|value| this.shape(value) }.results(inst),
                    };
                    inst.results.iter().for_each(|&result| this.widen(result, shape));
                }
                this.follow_edges(function, index)?;
            }
            if !std::mem::take(&mut this.has_changed) || loops.loops.is_empty() {
                return Some(this);
            }
        }
        None
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes[value].unwrap_or(Shape::Varying)
    }

    /// Whether each lane that runs `later` has run `earlier`, and values of `earlier` can be used there.
    pub fn precedes(&self, earlier: Block, later: Block) -> bool {
        (self.position[earlier]..self.reaches[earlier]).contains(&self.position[later])
    }

    fn widen(&mut self, value: Value, shape: Shape) {
        let wider = Some(self.shapes[value].map_or(shape, |old| old.either(shape)));
        self.has_changed |= std::mem::replace(&mut self.shapes[value], wider) != wider;
    }

    fn follow_edges(&mut self, function: &Function, index: usize) -> Option<()> {
        let (end, Turn { waiting, may_be_empty, .. }) =
            (&function.blocks[self.order[index]].end, self.turns[index].clone());
        let diverges = matches!(end, End::Branch(value, _) | End::Switch(value, _) if !self.shape(*value).is_uniform());
        self.turns[index].diverges = diverges;
        if may_be_empty || end.edges().is_empty() {
            self.go_on(&waiting, None);
        }
        let mut all = waiting.clone();
        for edge in end.edges() {
            if !diverges {
                all.clone_from(&waiting);
            }
            let to = self.position[edge.to];
            let joins_others = all.binary_search(&to).inspect_err(|&place| all.insert(place, to)).is_ok();
            if all.len() > MAX_WAITING {
                return None;
            }
            for (&parameter, &argument) in function.blocks[edge.to].parameters.iter().zip(&edge.arguments) {
                self.widen(parameter, if joins_others { Shape::Varying } else { self.shape(argument) });
            }
            if !diverges {
                self.go_on(&all, Some(to));
            }
        }
        if diverges {
            self.go_on(&all, None);
        }
        Some(())
    }

    /// The group goes to the first of the blocks that lanes may be at. Some surely are at `taken`.
    fn go_on(&mut self, blocks: &[usize], taken: Option<usize>) {
        let Some((&next, rest)) = blocks.split_first() else { return };
        let turn = &mut self.turns[next];
        let before = (turn.waiting.len(), turn.may_be_empty);
        turn.may_be_empty |= taken != Some(next);
        turn.waiting.extend_from_slice(rest);
        turn.waiting.sort_unstable();
        turn.waiting.dedup();
        self.has_changed |= before != (turn.waiting.len(), turn.may_be_empty);
    }
}
