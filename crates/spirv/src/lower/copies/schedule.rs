//! Chooses where each copy's store goes: as late as the waits allow, and as the registers that hold its data allow.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::SecondaryMap;
use cuvee_ptx::ir::MemoryBarrierOp;
use cuvee_ssa::analysis::{Dominators, Loops};
use cuvee_ssa::{Block, Function, Inst, Op};
use rustc_hash::FxHashMap;

/// The most words that a thread holds for its copies.
const MAX_WORDS: u32 = 32;
/// A wait that leaves more groups than this in flight is taken to leave this many.
const MAX_GROUPS: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Start(Block),
    Before(Inst),
    End(Block),
}

/// The copies that may not have been stored yet, each with the most groups that have been committed since it was read.
type Pending = BTreeMap<Inst, u32>;

/// The copies to store at each place, in those threads that still hold them.
pub fn schedule(function: &Function) -> FxHashMap<Place, Vec<Inst>> {
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree).expect("every loop has one entry");
    let mut is_copying = vec![false; loops.loops.len()];
    for &block in tree.order.iter().filter(|&&block| function.insts_of(block).any(|inst| is_about_copies(inst.op))) {
        std::iter::successors(loops.innermost[block], |&id| loops.loops[id].parent)
            .for_each(|id| is_copying[id] = true);
    }
    // A loop that copies needs the registers for its own copies, so none is carried into or out of it.
    let leaves = |from, to| loops.left_between(from, to).into_iter().any(|id| is_copying[id]);

    let (mut on_entry, mut stores) = (SecondaryMap::<Block, Pending>::new(), FxHashMap::default());
    let mut unsettled: BTreeSet<_> = (0..tree.order.len()).collect();
    while let Some(position) = unsettled.pop_first() {
        let block = tree.order[position];
        let mut pending = on_entry[block].clone();
        let mut store = |place, pending: &mut Pending, is_due: &dyn Fn(Inst, u32) -> bool| {
            let due: Vec<_> =
                pending.extract_if(.., |&copy, &mut groups| is_due(copy, groups)).map(|it| it.0).collect();
            stores.insert(place, due);
        };
        if tree.predecessors[block].iter().any(|&from| leaves(from, block)) {
            store(Place::Start(block), &mut pending, &|_, _| true);
        }
        for (index, &inst) in function.blocks[block].insts.iter().enumerate() {
            let place = Place::Before(inst);
            match function.insts[inst].op {
                Op::CopyAsync { .. } => {
                    // The last turn's copies are all stored before the first load, so that no store waits for that.
                    let (is_again, rest) = (pending.contains_key(&inst), &function.blocks[block].insts[index..]);
                    let stays = |copy: &Inst| !is_again || !rest.contains(copy);
                    let words: u32 =
                        pending.keys().copied().filter(stays).chain([inst]).map(|it| words(function, it)).sum();
                    store(place, &mut pending, &|copy, _| words > MAX_WORDS || !stays(&copy));
                    pending.insert(inst, 0);
                }
                Op::CommitCopies => pending.values_mut().for_each(|groups| *groups = MAX_GROUPS.min(*groups) + 1),
                Op::AwaitCopies(Some(left)) => store(place, &mut pending, &|_, groups| groups > left.min(MAX_GROUPS)),
                op if is_about_copies(op) => store(place, &mut pending, &|_, _| true),
                _ => {}
            }
        }
        if function.successors(block).any(|to| leaves(to, block)) {
            store(Place::End(block), &mut pending, &|_, _| true);
        }
        for (to, (&copy, &groups)) in function.successors(block).flat_map(|to| pending.iter().map(move |it| (to, it))) {
            if on_entry[to].get(&copy).is_none_or(|&known| known < groups) {
                on_entry[to].insert(copy, groups);
                unsettled.insert(tree.position[to]);
            }
        }
    }
    stores
}

fn is_about_copies(op: Op) -> bool {
    matches!(
        op,
        Op::CopyAsync { .. }
            | Op::CommitCopies
            | Op::AwaitCopies(_)
            | Op::MemoryBarrier(MemoryBarrierOp::TrackCopies, _)
    )
}

pub fn words(function: &Function, copy: Inst) -> u32 {
    if let Op::CopyAsync { bytes, .. } = function.insts[copy].op { bytes / 4 } else { 0 }
}
