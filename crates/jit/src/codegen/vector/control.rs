//! The blocks of a region, in the order that [`Lockstep`] gives, with masks in place of the branches that diverge.

use std::collections::BTreeMap;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_entity::SecondaryMap;
use cuvee_ssa::analysis::Lockstep;
use cuvee_ssa::{self as ssa, Edge, End, Op, Width};
use rustc_hash::FxHashSet;

use super::Group;
use super::lanes::{Lanes, integer_parts, part_count};
use super::slots::{Slot, Slots};
use crate::codegen::Emitter;
use crate::codegen::batches::batches;
use crate::codegen::values::{UNCHANGING, Values};
use crate::lanes::LANES;

/// See [`Group::compute_here`].
const MAX_LAZY_MERGES: usize = 3;

/// The lanes that wait at a block, and what they bring for those of its parameters that have no slot.
#[derive(Clone)]
struct Arrivals {
    mask: Value,
    scalars: Values,
}

/// What a group carries from one of the host's blocks to the next.
#[derive(Clone, Default)]
struct Waiting {
    /// By the block's place in the order.
    lanes: BTreeMap<usize, Arrivals>,
    slots: BTreeMap<Slot, Values>,
}

/// The state of joining a region's blocks.
struct Flow {
    /// The host's block for each of the region's, and the one for when no lane is left.
    blocks: Vec<Block>,
    finished: Block,
    slots: Slots,
    /// How many edges so far have merged lanes into each block's mask, and into each slot.
    mask_merges: SecondaryMap<ssa::Block, usize>,
    slot_merges: SecondaryMap<Slot, usize>,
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
    let blocks = lockstep.order.iter().map(|_| group.e.builder.create_block()).collect();
    let (slots, (mask_merges, slot_merges)) = (Slots::new(group.function, lockstep), Default::default());
    let mut flow = Flow { blocks, finished, slots, mask_merges, slot_merges };
    let entries: Vec<_> = (0..lockstep.order.len()).map(|place| group.declare(place, &flow)).collect();
    let lanes = BTreeMap::from([(0, Arrivals { mask: group.mask, scalars: Values::new() })]);
    group.go_on(&Waiting { lanes, ..Waiting::default() }, &flow);
    entries.into_iter().enumerate().for_each(|(place, waiting)| group.block(place, waiting, &mut flow));

    e.continue_in(finished);
    match left_out {
        Some(lanes) => _ = e.ins().brif(lanes, each_cohort, &[lanes.into()], next_group, &[]),
        None => e.jump(next_group, &[]),
    }
}

impl<'a> Group<'_, 'a> {
    /// The parameters of a block that have no slot, each with its number.
    fn scalar_parameters(&self, place: usize) -> impl Iterator<Item = (usize, ssa::Value)> + use<'a> {
        let (lockstep, parameters) = (self.lockstep, &self.function.blocks[self.lockstep.order[place]].parameters);
        parameters.iter().copied().enumerate().filter(|&(_, parameter)| lockstep.shape(parameter).is_certain())
    }

    /// A block's own place, then those of the blocks at which lanes may wait while it runs.
    fn places_known_to(&self, place: usize) -> impl Iterator<Item = usize> + use<'a> {
        std::iter::once(place).chain(self.lockstep.turns[place].waiting.iter().copied())
    }

    /// Gives the host's block a parameter for all that the group carries into it.
    fn declare(&mut self, place: usize, flow: &Flow) -> Waiting {
        let (block, mut waiting) = (flow.blocks[place], Waiting::default());
        for place in self.places_known_to(place) {
            let (mask, parameters) = (self.e.builder.append_block_param(block, I32), self.scalar_parameters(place));
            let declare = |(_, parameter)| self.e.builder.append_block_param(block, self.e.preferred_type(parameter));
            waiting.lanes.insert(place, Arrivals { mask, scalars: parameters.map(declare).collect() });
        }
        for slot in flow.slots.needed(self.places_known_to(place)) {
            waiting.slots.insert(slot, self.add_part_parameters(block, slot));
        }
        waiting
    }

    /// Jumps to the first block at which lanes may wait. What no lane brings there is zero.
    fn go_on(&mut self, waiting: &Waiting, flow: &Flow) {
        let Some(&next) = waiting.lanes.keys().next() else { return self.e.jump(flow.finished, &[]) };
        let mut values = Vec::new();
        for place in self.places_known_to(next) {
            let Arrivals { mask, scalars } = waiting.lanes.get(&place).cloned().unwrap_or_else(|| {
                let parameters = self.scalar_parameters(place);
                let scalars = parameters.map(|(_, it)| self.e.constant(self.e.preferred_type(it), 0)).collect();
                Arrivals { scalars, mask: self.e.constant(I32, 0) }
            });
            values.extend([mask].into_iter().chain(scalars));
        }
        for slot in flow.slots.needed(self.places_known_to(next)) {
            values.extend(waiting.slots.get(&slot).cloned().unwrap_or_else(|| {
                let width = self.function.width(slot);
                Values::from_elem(self.vector_constant(integer_parts(width), |_| 0), part_count(width))
            }));
        }
        self.jump_with_parts(flow.blocks[next], &values);
    }

    fn block(&mut self, place: usize, mut waiting: Waiting, flow: &mut Flow) {
        let (function, source, turn) = (self.function, self.lockstep.order[place], &self.lockstep.turns[place]);
        self.e.continue_in(flow.blocks[place]);
        let own = waiting.lanes.remove(&place).expect("a block knows its own place");
        (self.mask, self.block) = (own.mask, source);
        if turn.may_be_empty {
            let [run, skip] = std::array::from_fn(|_| self.e.builder.create_block());
            self.e.ins().brif(own.mask, run, &[], skip, &[]);
            self.e.continue_in(skip);
            self.go_on(&waiting, flow);
            self.e.continue_in(run);
        }
        for ((_, parameter), scalar) in self.scalar_parameters(place).zip(own.scalars) {
            self.values[parameter] = Lanes::certain(scalar);
        }
        for &parameter in &function.blocks[source].parameters {
            if let Some(slot) = flow.slots.of(parameter) {
                self.values[parameter] = self.arrived(parameter, waiting.slots[&slot].clone());
            }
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
                    self.as_lowest_thread(|this| this.e.return_if_stopped());
                }
                self.send(std::slice::from_ref(edge), &[own.mask], &mut waiting, flow);
            }
            end @ (End::Branch(value, _) | End::Switch(value, _)) if turn.diverges => {
                let masks = self.split(end, *value);
                self.send(end.edges(), &masks, &mut waiting, flow);
            }
            end @ (End::Branch(value, _) | End::Switch(value, _)) => {
                let value = self.first(*value);
                for (block, edge) in self.e.branch(end, value).into_iter().zip(end.edges()) {
                    let mut waiting = waiting.clone();
                    self.e.continue_in(block);
                    self.send(std::slice::from_ref(edge), &[own.mask], &mut waiting, flow);
                    self.go_on(&waiting, flow);
                }
                return;
            }
        }
        self.go_on(&waiting, flow);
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
    /// Returns where they are.
    pub fn compute_here(&mut self, values: &[Value]) -> Value {
        let slot = self.e.builder.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            16 * values.len() as u32,
            4,
        ));
        let start = self.e.ins().stack_addr(I64, slot, 0);
        self.store_parts(values, MemFlagsData::trusted(), start, 0);
        start
    }

    /// Has the lanes of each mask wait at the end of its edge, with any that are there already.
    fn send(&mut self, edges: &[Edge], masks: &[Value], waiting: &mut Waiting, flow: &mut Flow) {
        let writes: Vec<_> = edges.iter().map(|edge| flow.slots.writes(self.function, self.block, edge)).collect();
        // The slots that some of these lanes take along as they are.
        let mut kept = FxHashSet::default();
        for (edge, writes) in edges.iter().zip(&writes) {
            let needed = flow.slots.needed([self.lockstep.position[edge.to]].into_iter());
            kept.extend(needed.into_iter().filter(|&slot| writes.iter().all(|&(written, _)| written != slot)));
        }
        for ((edge, &mask), writes) in edges.iter().zip(masks).zip(writes) {
            for (slot, argument) in writes {
                let mut parts = self.parts(argument);
                if kept.contains(&slot) || waiting.lanes.keys().any(|&place| flow.slots.is_needed(slot, place)) {
                    let arriving = self.predicate_of_mask(mask);
                    parts = self.blend(&arriving, &parts, &waiting.slots[&slot]);
                    self.count_merge(&mut flow.slot_merges[slot], &parts);
                }
                waiting.slots.insert(slot, parts);
            }
            let place = self.lockstep.position[edge.to];
            let scalars = self.scalar_parameters(place).map(|(index, _)| self.first(edge.arguments[index])).collect();
            let mask = waiting.lanes.get(&place).map_or(mask, |earlier| {
                let both = self.e.ins().bor(mask, earlier.mask);
                self.count_merge(&mut flow.mask_merges[edge.to], &[both]);
                both
            });
            waiting.lanes.insert(place, Arrivals { mask, scalars });
        }
    }

    fn count_merge(&mut self, merges: &mut usize, merged: &[Value]) {
        *merges += 1;
        if merges.is_multiple_of(MAX_LAZY_MERGES) {
            self.compute_here(merged);
        }
    }
}
