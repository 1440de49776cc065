//! Where a group keeps what its lanes bring to the parameters of blocks.
//!
//! Each lane is at one place, so parameters that hand a value on to each other can share one set of vectors, a *slot*.
//! An edge that only hands it on then needs no code. A loop with many branches, of which few change anything, would
//! otherwise copy and blend all of its state on every edge.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ssa::analysis::Lockstep;
use cuvee_ssa::{Block, Function, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A slot is named by one of its parameters.
pub type Slot = Value;

pub struct Slots {
    /// For each parameter that is kept in vectors.
    slots: SecondaryMap<Value, Option<Slot>>,
    /// The slots that matter to the lanes at each block, by its place in the order. Sorted.
    needed: Vec<Vec<Slot>>,
    /// The parameters whose slot already holds the argument that a block gives them.
    handed_on: FxHashSet<(Block, Value, Value)>,
}

/// An edge that gives one parameter to another.
struct Handover {
    from: Block,
    argument: Value,
    parameter: Value,
}

impl Slots {
    pub fn new(function: &Function, lockstep: &Lockstep) -> Self {
        let (mut homes, mut slots) = (SecondaryMap::new(), SecondaryMap::new());
        let mut predecessors = SecondaryMap::<Block, Vec<Block>>::new();
        for &block in &lockstep.order {
            for &parameter in function.blocks[block].parameters.iter().filter(|&&it| !lockstep.shape(it).is_certain()) {
                (homes[parameter], slots[parameter]) = (Some(block), Some(parameter));
            }
            function.successors(block).for_each(|to| predecessors[to].push(block));
        }
        let handovers = handovers(function, lockstep, &homes);
        let mut members = FxHashMap::<Slot, Vec<Value>>::default();
        let mut occupied: FxHashSet<_> = homes.iter().filter_map(|(value, home)| Some((value, (*home)?))).collect();
        for &Handover { argument, parameter, .. } in &handovers {
            let mut pair = [argument, parameter].map(|value| slots[value].unwrap_or(value));
            pair.sort_by_key(|&slot| members.entry(slot).or_insert_with(|| vec![slot]).len());
            let [small, large] = pair;
            // Two parameters of one block cannot share a slot.
            if !members[&small].iter().filter_map(|&it| homes[it]).any(|home| occupied.contains(&(large, home))) {
                let moved = members.remove(&small).unwrap_or_default();
                moved.iter().for_each(|&value| slots[value] = Some(large));
                occupied.extend(moved.iter().filter_map(|&value| Some((large, homes[value]?))));
                members.entry(large).or_default().extend(moved);
            }
        }

        let mut needed = vec![Vec::new(); lockstep.order.len()];
        for (parameter, home) in homes.iter() {
            home.iter().for_each(|&home| needed[lockstep.position[home]].extend(slots[parameter]));
        }
        let (mut handed_on, mut kept) = (FxHashSet::default(), FxHashMap::default());
        for Handover { from, argument, parameter } in handovers {
            let Some(slot) = slots[parameter].filter(|&slot| slots[argument] == Some(slot)) else { continue };
            // The slot still holds the argument, unless one of its other parameters lies on the way here.
            let (mut way, mut pending, mut is_clear) = (FxHashSet::default(), vec![from], true);
            while let Some(block) = pending.pop().filter(|_| is_clear) {
                if homes[argument] != Some(block) && kept.get(&(slot, block)) != Some(&argument) && way.insert(block) {
                    is_clear = !occupied.contains(&(slot, block));
                    pending.extend(&predecessors[block]);
                }
            }
            if is_clear {
                handed_on.insert((from, argument, parameter));
                for block in way {
                    kept.insert((slot, block), argument);
                    needed[lockstep.position[block]].push(slot);
                }
            }
        }
        needed.iter_mut().for_each(|slots| slots.sort_unstable());
        Self { slots, needed, handed_on }
    }

    /// `None` for a parameter that is kept as one scalar.
    pub fn of(&self, parameter: Value) -> Option<Slot> {
        self.slots[parameter]
    }

    pub fn is_needed(&self, slot: Slot, place: usize) -> bool {
        self.needed[place].binary_search(&slot).is_ok()
    }

    /// The slots that matter at any of these places. Sorted.
    pub fn needed(&self, places: impl Iterator<Item = usize>) -> Vec<Slot> {
        let mut slots: Vec<_> = places.flat_map(|place| self.needed[place].iter().copied()).collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// The slots that an edge from a block must write, each with its new value.
    pub fn writes(&self, function: &Function, from: Block, edge: &cuvee_ssa::Edge) -> Vec<(Slot, Value)> {
        let pairs = edge.arguments.iter().zip(&function.blocks[edge.to].parameters);
        let changed = pairs.filter(|&(&argument, &parameter)| !self.handed_on.contains(&(from, argument, parameter)));
        changed.filter_map(|(&argument, &parameter)| Some((self.slots[parameter]?, argument))).collect()
    }
}

/// Leaves out a parameter that its loop computes anew in every round. In a shared slot, each round would have to wait
/// for the mask of the one before.
fn handovers(function: &Function, lockstep: &Lockstep, homes: &SecondaryMap<Value, Option<Block>>) -> Vec<Handover> {
    let (mut handovers, mut recomputed) = (Vec::new(), EntitySet::new());
    for &from in &lockstep.order {
        for edge in function.blocks[from].end.edges() {
            for (&argument, &parameter) in edge.arguments.iter().zip(&function.blocks[edge.to].parameters) {
                if homes[argument].is_some() && homes[parameter].is_some() {
                    handovers.push(Handover { from, argument, parameter });
                } else if lockstep.position[edge.to] <= lockstep.position[from] {
                    recomputed.insert(parameter);
                }
            }
        }
    }
    handovers.retain(|it| !recomputed.contains(it.argument) && !recomputed.contains(it.parameter));
    handovers
}
