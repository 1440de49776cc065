//! Gives a cell to each value that outlives a region, and lets values share one where they never meet.
//!
//! A cell is named by its offset from the arena. The first after the arena are the *words*, in which the operands and
//! results of a call or a matrix instruction travel.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::SecondaryMap;
use cuvee_ssa::{Function, Op, Value, Width};

use super::stops::Flow;
use crate::arena::{Arena, WORD_CELL_BYTES};

pub fn word(index: usize) -> u64 {
    (size_of::<Arena>() + index * WORD_CELL_BYTES) as u64
}

/// The bytes of all the words that these functions need.
pub fn word_bytes<'f>(functions: impl Iterator<Item = &'f Function>) -> u64 {
    let most_words = |function: &Function| {
        let exchanges = function.insts.values().filter(|inst| matches!(inst.op, Op::Call(_) | Op::Matrix(_)));
        let returns = function.blocks.values().map(|block| block.end.operands().len());
        let parameters = function.blocks[Function::ENTRY].parameters.len();
        exchanges.map(|inst| inst.arguments.len().max(inst.results.len())).chain(returns).fold(parameters, usize::max)
    };
    (functions.map(most_words).max().unwrap_or(0) * WORD_CELL_BYTES) as u64
}

pub struct Cells(SecondaryMap<Value, u64>);

impl Cells {
    /// A linear scan over the regions. A value also holds its cell in the regions that write it, so no region reads one
    /// value from a cell and writes another to it. `used` counts the bytes after the arena.
    pub fn new(function: &Function, flow: &Flow, regions: &[Vec<usize>], live: &[Vec<Value>], used: &mut u64) -> Self {
        let mut spans = SecondaryMap::<Value, Option<(usize, usize)>>::new();
        for (index, values) in live.iter().enumerate() {
            values.iter().for_each(|&value| spans[value].get_or_insert((index, index)).1 = index);
        }
        for (index, &node) in
            regions.iter().enumerate().flat_map(|(index, nodes)| nodes.iter().map(move |it| (index, it)))
        {
            let passed =
                flow.nodes[node].targets.iter().flat_map(|&to| &function.blocks[flow.nodes[to].block].parameters);
            for value in flow.definitions(function, node).chain(passed.copied()) {
                spans[value] = spans[value].map(|(first, last)| (first.min(index), last.max(index)));
            }
        }
        let mut spans: Vec<_> = spans.iter().filter_map(|(value, span)| Some(((*span)?, value))).collect();
        spans.sort_unstable();

        // Threads in different places use one cell for different values at the same time, so its elements must not
        // change size. There is a pool for each size.
        let (mut cells, mut pools) = (SecondaryMap::new(), [BinaryHeap::new(), BinaryHeap::new()]);
        for ((first, last), value) in spans {
            let pool = usize::from(function.width(value) == Width::B64);
            cells[value] = match pools[pool].peek() {
                Some(&Reverse((until, cell))) if until < first => {
                    pools[pool].pop();
                    cell
                }
                _ => word(0) + std::mem::replace(used, *used + (WORD_CELL_BYTES << pool) as u64),
            };
            pools[pool].push(Reverse((last, cells[value])));
        }
        Self(cells)
    }

    pub fn of(&self, value: Value) -> u64 {
        self.0[value]
    }
}
