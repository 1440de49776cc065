//! Groups a function's blocks into regions.
//!
//! A thread is fastest when it runs from one stop to the next in a single region, which means copying the blocks that
//! several stops lead to. That can grow as the square of the function, so past a budget the blocks where regions meet
//! head regions of their own. Long regions are cut too, as the code generator is not linear in a function's size.

use cuvee_ptx::graph::{predecessors, reverse_postorder};

use super::stops::{Node, Start};

/// As a sum of weights. A region may be twice as long rather than end inside a loop.
const REGION_LENGTH: usize = 1000;
/// A block this short, with nothing after it, is always copied.
const SHORT_BLOCK: usize = 16;
/// After so many rounds of finding heads, every loop gets one.
const ROUNDS: usize = 8;

/// Returns the blocks of each region, and the region that each block heads. In a region the head comes first, and each
/// block before those it leads to, except around a loop.
pub fn split(blocks: &[Node]) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
    let mut is_head: Vec<_> = blocks.iter().map(|block| block.start != Start::Plain).collect();
    if !copying_is_cheap(blocks, &is_head) {
        add_heads(blocks, &mut is_head);
    }
    let (mut regions, mut heads) = (Vec::new(), vec![None; blocks.len()]);
    for head in (0..blocks.len()).filter(|&block| is_head[block]) {
        heads[head] = Some(regions.len());
        regions.push(members(blocks, &is_head, head));
    }
    (regions, heads)
}

fn members(blocks: &[Node], is_head: &[bool], head: usize) -> Vec<usize> {
    reverse_postorder([head], |block| blocks[block].targets.iter().copied().filter(|&to| !is_head[to]).collect())
}

fn copying_is_cheap(blocks: &[Node], is_head: &[bool]) -> bool {
    let mut budget = blocks.iter().map(|block| block.weight).sum::<usize>() * 2 + 400;
    (0..blocks.len()).filter(|&block| is_head[block]).all(|head| {
        let size: usize = members(blocks, is_head, head).into_iter().map(|block| blocks[block].weight).sum();
        let fits = size <= budget.min(2 * REGION_LENGTH);
        budget = budget.saturating_sub(size);
        fits
    })
}

/// Adds heads until no block is in two regions and no region is long.
fn add_heads(blocks: &[Node], is_head: &mut [bool]) {
    let predecessors = predecessors(&blocks.iter().map(|block| block.targets.clone()).collect::<Vec<_>>());
    let is_tail = |block: &Node| {
        let leaves = block.targets.iter().all(|&to| matches!(blocks[to].start, Start::Turn | Start::InStep));
        leaves && block.weight <= SHORT_BLOCK
    };
    for round in 0.. {
        let (mut owners, mut sizes) = (vec![0; blocks.len()], vec![0; blocks.len()]);
        // The last block of the short loops that have begun. A cut inside one would be paid in every iteration.
        let mut loop_end = 0;
        for (id, block) in blocks.iter().enumerate() {
            let mut earlier = predecessors[id].iter().filter(|&&from| from < id).map(|&from| owners[from]);
            let owner = earlier.next().unwrap_or(id);
            let latch = predecessors[id].iter().copied().filter(|&from| from >= id).max();
            let limit = if id <= loop_end { 2 * REGION_LENGTH } else { REGION_LENGTH };
            let meets = earlier.any(|other| other != owner) || (round >= ROUNDS && latch.is_some());
            // A region for each short case of a large switch would cost far more than the cases do.
            let is_short_case =
                block.weight <= SHORT_BLOCK && matches!(predecessors[id][..], [from] if blocks[from].targets.len() > 2);
            is_head[id] |= (meets || (sizes[owner] > limit && !is_short_case)) && !is_tail(block);
            owners[id] = if is_head[id] { id } else { owner };
            sizes[owners[id]] += block.weight;
            loop_end = loop_end.max(latch.filter(|latch| latch - id < REGION_LENGTH / 8).unwrap_or(0));
        }
        let mut settled = true;
        for (id, from) in predecessors.iter().enumerate() {
            if !is_head[id] && from.iter().any(|&from| from >= id && owners[from] != owners[id]) {
                (is_head[id], settled) = (true, false);
            }
        }
        if settled {
            return;
        }
    }
}
