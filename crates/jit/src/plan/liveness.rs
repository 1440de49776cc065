//! Finds the values that each region takes over from earlier ones.
//!
//! Each value is followed backwards from its uses, so the work is the total length of the live ranges.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::graph::predecessors;
use cuvee_ssa::analysis::{Lockstep, Shape};
use cuvee_ssa::{Binary, Function, Op, Value};

use super::stops::Flow;

/// The most operations that a region repeats in order to do without a cell. Those for a linear value are done once for
/// a whole group of threads.
const MAX_LINEAR_COST: u32 = 48;
const MAX_VARYING_COST: u32 = 6;

/// The most values that a kernel's regions take over, summed over the regions. It can be the square of the kernel.
pub const MAX_LIVE: usize = 1 << 27;

pub struct Liveness {
    /// For each region, the values that must be in their cells when a thread enters. Sorted.
    pub live: Vec<Vec<Value>>,
    /// The values that follow cheaply from special registers and the kernel's arguments. They need no cell.
    pub recomputed: EntitySet<Value>,
}

impl Liveness {
    /// `room` is what is left of [`MAX_LIVE`].
    pub fn new(
        function: &Function,
        flow: &Flow,
        heads: &[Option<usize>],
        prediction: Option<&Lockstep>,
        room: &mut usize,
    ) -> Option<Self> {
        let recomputed = recomputed(function, flow, prediction);
        let (mut homes, mut readers) = (SecondaryMap::new(), SecondaryMap::<Value, Vec<usize>>::new());
        for node in 0..flow.nodes.len() {
            flow.definitions(function, node)
                .filter(|&it| !recomputed.contains(it))
                .for_each(|it| homes[it] = Some(node));
            for value in function.uses_in(flow.nodes[node].block) {
                if homes[value].is_some_and(|home| home != node) {
                    readers[value].push(node);
                }
            }
        }
        let mut live = vec![Vec::new(); heads.iter().flatten().count()];
        if live.len() > 1 {
            let predecessors = predecessors(&flow.nodes.iter().map(|node| node.targets.clone()).collect::<Vec<_>>());
            // The last value that each node was found to need.
            let mut needs = vec![None; flow.nodes.len()];
            for (value, pending) in readers.iter_mut() {
                while let Some(node) = pending.pop() {
                    if homes[value] != Some(node) && needs[node].replace(value) != Some(value) {
                        if let Some(region) = heads[node] {
                            *room = room.checked_sub(1)?;
                            live[region].push(value);
                        }
                        pending.extend(&predecessors[node]);
                    }
                }
            }
        }
        // The parameters of a head arrive in cells too, except those of the function itself.
        for (node, region) in flow.nodes.iter().zip(heads).skip(1).filter_map(|(node, head)| Some((node, (*head)?))) {
            live[region].extend(&function.blocks[node.block].parameters);
            live[region].sort_unstable();
        }
        Some(Self { live, recomputed })
    }
}

fn recomputed(function: &Function, flow: &Flow, prediction: Option<&Lockstep>) -> EntitySet<Value> {
    let (mut costs, mut recomputed) = (SecondaryMap::new(), EntitySet::new());
    for inst in flow.nodes.iter().flat_map(|node| function.insts_of(node.block)) {
        let is_slow =
            matches!(inst.op, Op::Evaluate(_) | Op::Float(..) | Op::Binary(Binary::Div { .. } | Binary::Rem { .. }));
        let cost_of = |&value: &Value| function.as_constant(value).map_or(costs[value], |_| Some(0));
        let Some(below) =
            inst.arguments.iter().map(cost_of).sum::<Option<u32>>().filter(|_| inst.op.is_pure() && !is_slow)
        else {
            continue;
        };
        let value = inst.results[0];
        let is_linear = prediction.is_some_and(|it| it.shape(value) != Shape::Varying);
        if below < if is_linear { MAX_LINEAR_COST } else { MAX_VARYING_COST } {
            costs[value] = Some(below + 1);
            recomputed.insert(value);
        }
    }
    recomputed
}
