//! What a thread keeps from one round to the next.
//!
//! All stops share one set of slots, so the loop carries as many values as the fullest stop has, and not those of all.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ssa::analysis::{Dominators, reachable_blocks};
use cuvee_ssa::{Block, Builder, End, Function, Op, Value, Variable, Width};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::values_used_elsewhere;

pub struct Saved {
    /// For each stop, the variables that are live across it, each with its slot.
    slots: SecondaryMap<Block, Vec<(Variable, Variable)>>,
}

impl Saved {
    /// It takes the function out of SSA form.
    pub fn new(function: &mut Function, stops: &[Block]) -> Self {
        demote(function);
        let (live, mut slots) = (live_across(function, stops), SecondaryMap::<_, Vec<_>>::new());
        let (mut pools, mut usual) = (FxHashMap::<Width, Vec<Variable>>::default(), FxHashMap::default());
        for &stop in stops {
            // A variable that keeps its slot from stop to stop needs no move.
            let mut taken = FxHashSet::default();
            let (kept, moved): (Vec<_>, Vec<_>) =
                live[stop].iter().partition(|&variable| usual.get(variable).is_some_and(|&slot| taken.insert(slot)));
            let mut tried = FxHashMap::<Width, usize>::default();
            for &variable in &moved {
                let width = function.variables[variable];
                let (pool, next) = (pools.entry(width).or_default(), tried.entry(width).or_default());
                *next += pool[*next..].iter().take_while(|slot| taken.contains(*slot)).count();
                if *next == pool.len() {
                    pool.push(function.variables.push(width));
                }
                usual.insert(variable, pool[*next]);
                *next += 1;
            }
            slots[stop] = kept.into_iter().chain(moved).map(|variable| (variable, usual[&variable])).collect();
        }
        Self { slots }
    }

    pub fn save(&self, b: &Builder<'_>, stop: Block) {
        self.slots[stop].iter().for_each(|&(variable, slot)| b.set(slot, b.get(variable)));
    }

    pub fn restore(&self, b: &Builder<'_>, stop: Block) {
        self.slots[stop].iter().for_each(|&(variable, slot)| b.set(variable, b.get(slot)));
    }
}

/// A block reads its variables before it writes any.
fn live_across(function: &Function, stops: &[Block]) -> SecondaryMap<Block, Vec<Variable>> {
    let (tree, mut live) = (Dominators::new(function), SecondaryMap::<_, Vec<_>>::new());
    let (mut readers, mut writers) = (SecondaryMap::<Variable, Vec<Block>>::new(), FxHashSet::default());
    for (block, inst) in tree.order.iter().flat_map(|&block| function.insts_of(block).map(move |inst| (block, inst))) {
        match inst.op {
            Op::Get(variable) => readers[variable].push(block),
            Op::Set(variable) => _ = writers.insert((variable, block)),
            _ => {}
        }
    }
    let (mut is_stop, mut seen) = (EntitySet::new(), SecondaryMap::<Block, Option<Variable>>::new());
    is_stop.extend(stops.iter().copied());
    for (variable, pending) in readers.iter_mut() {
        while let Some(block) = pending.pop() {
            for &from in tree.predecessors[block].iter().filter(|&&from| !writers.contains(&(variable, from))) {
                if seen[from].replace(variable) != Some(variable) {
                    pending.push(from);
                    live[from].extend(is_stop.contains(from).then_some(variable));
                }
            }
        }
    }
    live
}

/// Puts each parameter, and each value that another block uses, into a variable, so that edges can be rearranged freely.
pub fn demote(function: &mut Function) {
    let (blocks, mut kept) = (reachable_blocks(function), values_used_elsewhere(function));
    // An edge's arguments are read and written in a block of its own.
    for &block in &blocks {
        kept.extend(function.blocks[block].parameters.iter().copied());
        kept.extend(function.blocks[block].end.edges().iter().flat_map(|edge| &edge.arguments).copied());
    }
    let mut variables = SecondaryMap::<Value, Option<Variable>>::new();
    for value in kept.iter().filter(|&value| function.as_constant(value).is_none()).collect::<Vec<_>>() {
        variables[value] = Some(function.variables.push(function.width(value)));
    }
    let b = Builder::new(function, Function::ENTRY);
    let read = |value: Value| variables[value].map_or(value, |variable| b.get(variable));
    for &block in &blocks {
        let mut end = b.function().blocks[block].end.clone();
        for edge in end.edges_mut().iter_mut().filter(|edge| !edge.arguments.is_empty()) {
            b.block.set(b.add_block());
            let values: Vec<_> = edge.arguments.iter().map(|&argument| read(argument)).collect();
            let parameters = b.function().blocks[edge.to].parameters.clone();
            parameters
                .iter()
                .flat_map(|&it| variables[it])
                .zip(values)
                .for_each(|(variable, value)| b.set(variable, value));
            b.end(End::Jump(edge.to.into()));
            *edge = b.block.get().into();
        }
        b.function_mut().blocks[block].end = end;
    }
    for &block in &blocks {
        let mut data = std::mem::take(&mut b.function_mut().blocks[block]);
        let own: FxHashSet<_> = data.insts.iter().flat_map(|&inst| b.function().insts[inst].results.clone()).collect();
        let mut reads = FxHashMap::default();
        let mut replace =
            |value| if own.contains(&value) { value } else { *reads.entry(value).or_insert_with(|| read(value)) };
        b.block.set(block);
        for &inst in &data.insts {
            let arguments = b.function().insts[inst].arguments.clone();
            let arguments = arguments.into_iter().map(&mut replace).collect();
            b.function_mut().insts[inst].arguments = arguments;
        }
        data.end.replace_uses(replace);
        b.function_mut().blocks[block].insts.extend(&data.insts);
        for &inst in &data.insts {
            let results = b.function().insts[inst].results.clone();
            results.into_iter().for_each(|result| variables[result].iter().for_each(|&it| b.set(it, result)));
        }
        b.end(data.end);
    }
}
