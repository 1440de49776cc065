//! The blocks of a region, in the order that [`Lockstep`] gives, with masks in place of the branches that diverge.

use std::collections::BTreeMap;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cuvee_ssa::analysis::Lockstep;
use cuvee_ssa::{self as ssa, Edge, End, Op, Width};

use super::Group;
use super::lanes::{Lanes, integer_parts, part_count};
use crate::codegen::Emitter;
use crate::codegen::batches::batches;
use crate::codegen::scalar::Values;
use crate::codegen::values::UNCHANGING;
use crate::runtime::LANES;

/// See [`Group::compute_here`].
const MAX_LAZY_MERGES: usize = 3;

/// The lanes that wait at a block, and what they bring for each of its parameters.
#[derive(Clone)]
struct Arrivals {
    mask: Value,
    arguments: Vec<Values>,
}

/// By the block's place in the order.
type Waiting = BTreeMap<usize, Arrivals>;

/// The host's block for each of the region's, and the one for when no lane is left.
struct Targets {
    blocks: Vec<Block>,
    finished: Block,
}

/// `masks` points to a byte for each group of the block, with a bit for each thread that is to run.
pub fn body<'a>(e: &mut Emitter<'a>, lockstep: &'a Lockstep, masks: Value, next_group: Block) {
    let [each_cohort, finished] = std::array::from_fn(|_| e.builder.create_block());
    let thread = e.thread;
    let number = e.ins().ushr_imm_u(thread, i64::from(LANES.ilog2()));
    let address = e.ins().iadd(masks, number);
    let wanted = e.ins().uload8(I32, UNCHANGING, address, 0);
    e.ins().brif(wanted, each_cohort, &[wanted.into()], next_group, &[]);
    let remaining = e.builder.append_block_param(each_cohort, I32);
    e.continue_in(each_cohort);

    let mut group = Group::new(e, lockstep, remaining);
    let left_out = group.read_cells();
    let targets = Targets { blocks: lockstep.order.iter().map(|_| group.e.builder.create_block()).collect(), finished };
    let entries: Vec<_> = (0..lockstep.order.len()).map(|place| group.declare(place, targets.blocks[place])).collect();
    group.go_on(&Waiting::from([(0, Arrivals { mask: group.mask, arguments: Vec::new() })]), &targets);
    entries.into_iter().enumerate().for_each(|(place, waiting)| group.block(place, waiting, &targets));

    e.continue_in(finished);
    match left_out {
        Some(lanes) => _ = e.ins().brif(lanes, each_cohort, &[lanes.into()], next_group, &[]),
        None => e.jump(next_group, &[]),
    }
}

impl<'a> Group<'_, 'a> {
    fn parameters(&self, place: usize) -> &'a [ssa::Value] {
        &self.function.blocks[self.lockstep.order[place]].parameters
    }

    /// A block's own place, then those of the blocks at which lanes may wait while it runs.
    fn places_known_to(&self, place: usize) -> impl Iterator<Item = usize> + use<'a> {
        std::iter::once(place).chain(self.lockstep.turns[place].waiting.iter().copied())
    }

    /// Gives the host's block a parameter for all that the group carries into it.
    fn declare(&mut self, place: usize, block: Block) -> Waiting {
        let mut waiting = Waiting::new();
        for place in self.places_known_to(place) {
            let (mask, parameters) = (self.e.builder.append_block_param(block, I32), self.parameters(place));
            let declare = |&parameter: &ssa::Value| match self.lockstep.shape(parameter).is_certain() {
                true => {
                    Values::from_elem(self.e.builder.append_block_param(block, self.e.preferred_type(parameter)), 1)
                }
                false => self.add_part_parameters(block, parameter),
            };
            waiting.insert(place, Arrivals { mask, arguments: parameters.iter().map(declare).collect() });
        }
        waiting
    }

    /// Jumps to the first block at which lanes may wait.
    fn go_on(&mut self, waiting: &Waiting, targets: &Targets) {
        let Some(&next) = waiting.keys().next() else { return self.e.jump(targets.finished, &[]) };
        let mut values = Vec::new();
        for place in self.places_known_to(next) {
            let arrivals = waiting.get(&place).cloned().unwrap_or_else(|| self.nobody(place));
            values.push(arrivals.mask);
            values.extend(arrivals.arguments.into_iter().flatten());
        }
        self.jump_with_parts(targets.blocks[next], &values);
    }

    fn nobody(&mut self, place: usize) -> Arrivals {
        let parameters = self.parameters(place);
        let zero = |&parameter: &ssa::Value| {
            let width = self.function.width(parameter);
            match self.lockstep.shape(parameter).is_certain() {
                true => Values::from_elem(self.e.constant(self.e.preferred_type(parameter), 0), 1),
                false => Values::from_elem(self.vector_constant(integer_parts(width), |_| 0), part_count(width)),
            }
        };
        Arrivals { arguments: parameters.iter().map(zero).collect(), mask: self.e.constant(I32, 0) }
    }

    fn block(&mut self, place: usize, mut waiting: Waiting, targets: &Targets) {
        let (function, source, turn) = (self.function, self.lockstep.order[place], &self.lockstep.turns[place]);
        self.e.continue_in(targets.blocks[place]);
        let own = waiting.remove(&place).expect("a block knows its own place");
        (self.mask, self.block) = (own.mask, source);
        if turn.may_be_empty {
            let [run, skip] = std::array::from_fn(|_| self.e.builder.create_block());
            self.e.ins().brif(own.mask, run, &[], skip, &[]);
            self.e.continue_in(skip);
            self.go_on(&waiting, targets);
            self.e.continue_in(run);
        }
        for (&parameter, values) in self.parameters(place).iter().zip(own.arguments) {
            let is_certain = self.lockstep.shape(parameter).is_certain();
            self.values[parameter] =
                if is_certain { Lanes::certain(values[0]) } else { self.arrived(parameter, values) };
        }
        let (batches, mut outputs) = (batches(function, source, Some(self.lockstep)), Vec::new());
        for &id in &function.blocks[source].insts {
            self.e.line = function.insts[id].line;
            match (function.insts[id].op, batches.get(&id)) {
                (Op::Input(_), _) => {}
                (Op::Output(cell), _) => outputs.push((cell, function.insts[id].arguments[0])),
                (_, Some(batch)) => self.access(id, batch),
                (_, None) => self.instruction(id),
            }
        }
        if !outputs.is_empty() {
            self.write_cells(&outputs);
        }

        match &function.blocks[source].end {
            End::Return(_) | End::Exit => {}
            End::Jump(edge) => {
                if self.lockstep.position[edge.to] <= place {
                    self.e.return_if_stopped();
                }
                self.send(edge, own.mask, &mut waiting);
            }
            end @ (End::Branch(value, _) | End::Switch(value, _)) if turn.diverges => {
                let masks = self.split(end, *value);
                end.edges().iter().zip(masks).for_each(|(edge, mask)| self.send(edge, mask, &mut waiting));
            }
            end @ (End::Branch(value, _) | End::Switch(value, _)) => {
                let value = self.first(*value);
                for (block, edge) in self.e.branch(end, value).into_iter().zip(end.edges()) {
                    let mut waiting = waiting.clone();
                    self.e.continue_in(block);
                    self.send(edge, own.mask, &mut waiting);
                    self.go_on(&waiting, targets);
                }
                return;
            }
        }
        self.go_on(&waiting, targets);
    }

    /// The lanes that take each edge of a branch that diverges.
    fn split(&mut self, end: &End, value: ssa::Value) -> Vec<Value> {
        let (mut masks, mut rest) = (Vec::new(), self.mask);
        for index in 0..end.edges().len() as u64 - 1 {
            let parts = self.parts(value);
            let takes = if self.function.width(value) == Width::Pred {
                parts
            } else {
                let index = self.vector_constant(integer_parts(Width::B32), |_| index);
                self.equal_lanes(&parts, &[index; 2])
            };
            let takes = self.mask_of(&takes);
            let taken = self.e.ins().band(takes, rest);
            rest = self.e.ins().bxor(rest, taken);
            masks.push(taken);
        }
        masks.push(rest);
        masks
    }

    /// The code generator puts off what is pure until it is used, and repeats it on each path that uses it. With many
    /// ways to one block, that would grow as their square. A store makes it compute the values at once.
    fn compute_here(&mut self, values: &[Value]) {
        let slot = self.e.builder.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            16 * values.len() as u32,
            4,
        ));
        let start = self.e.ins().stack_addr(I64, slot, 0);
        self.store_parts(values, MemFlagsData::trusted(), start, 0);
    }

    /// Has the lanes of `mask` wait at the end of an edge, with any that are there already.
    fn send(&mut self, edge: &Edge, mut mask: Value, waiting: &mut Waiting) {
        let place = self.lockstep.position[edge.to];
        let parameters = self.parameters(place);
        let argument =
            |(&argument, &parameter): (&ssa::Value, &ssa::Value)| match self.lockstep.shape(parameter).is_certain() {
                true => Values::from_elem(self.first(argument), 1),
                false => self.parts(argument),
            };
        let mut arguments: Vec<_> = edge.arguments.iter().zip(parameters).map(argument).collect();
        if let Some(earlier) = waiting.get(&place) {
            let arriving = self.predicate_of_mask(mask);
            arguments =
                arguments.iter().zip(&earlier.arguments).map(|(new, old)| self.blend(&arriving, new, old)).collect();
            mask = self.e.ins().bor(mask, earlier.mask);
            self.merges[edge.to] += 1;
            if self.merges[edge.to].is_multiple_of(MAX_LAZY_MERGES) {
                arguments.iter().for_each(|parts| self.compute_here(parts));
                self.compute_here(&[mask]);
            }
        }
        waiting.insert(place, Arrivals { mask, arguments });
    }
}
