//! Decides whether a region runs one thread at a time, or a group of them in vectors.

use cuvee_ptx::Space;
use cuvee_ssa::analysis::{Dominators, Lockstep, Loops, Shape};
use cuvee_ssa::{Binary, Function, InstData, Op, Unary, Width};

use super::{Plan, Region};
use crate::Vectors;
use crate::lanes::LANES;

/// How many times a loop is taken to run.
const ITERATIONS: f64 = 8.0;
/// The share of a group's lanes that are taken to be busy inside a loop that they leave at different times, and on
/// one side of a branch on which they may disagree.
const BUSY_IN_LOOP: f64 = 0.7;
const BUSY_IN_BRANCH: f64 = 0.7;
/// The call of a probe, which a group makes once for all its lanes.
const PROBE_COST: u32 = 100;

/// How a group runs the region, if it is to run in vectors.
pub fn lockstep(plan: &Plan, region: &Region, vectors: Vectors) -> Option<Lockstep> {
    // Vector code knows only a frame that is the same for all threads.
    let has_plain_stack = region.linkages.is_empty() && !plan.calls.traits(Some(plan.kernel)).unbounded_stack;
    let is_warp_run = !region.warp_steps.is_empty();
    let is_barred = vectors == Vectors::Never || !region.is_kernel || !has_plain_stack;
    if !is_warp_run && (is_barred || plan.is_passed_over(region.point)) {
        return None;
    }
    let (function, tree) = (&region.function, Dominators::new(&region.function));
    let loops = Loops::new(function, &tree)?;
    let expected = |cell| region.expected.get(&cell).copied().unwrap_or(Shape::Varying);
    let lockstep = Lockstep::new(function, &tree, &loops, LANES as u32, &expected)?;
    (is_warp_run || vectors == Vectors::Always || pays(function, &loops, &lockstep)).then_some(lockstep)
}

/// Compares rough counts of host instructions.
fn pays(function: &Function, loops: &Loops, lockstep: &Lockstep) -> bool {
    let (mut scalar, mut vector) = (0.0, 0.0);
    for (&block, turn) in lockstep.order.iter().zip(&lockstep.turns) {
        let runs = ITERATIONS.powi(loops.depth(block).min(4) as i32);
        let is_in_loop = |&waiting: &usize| loops.left_between(block, lockstep.order[waiting]).is_empty();
        let (inside, outside): (Vec<usize>, Vec<usize>) = turn.waiting.iter().copied().partition(is_in_loop);
        let in_branches = if loops.depth(block) == 0 { 0 } else { inside.len().min(4) as i32 };
        let busy = BUSY_IN_BRANCH.powi(in_branches) * if outside.is_empty() { 1.0 } else { BUSY_IN_LOOP };
        let (mut one, mut group) = (2, if turn.diverges { 8 } else { 2 });
        for inst in function.insts_of(block) {
            one += scalar_cost(inst);
            group += vector_cost(function, lockstep, inst);
        }
        scalar += runs * busy * f64::from(one) * LANES as f64;
        vector += runs * f64::from(group);
    }
    vector < scalar
}

fn scalar_cost(inst: &InstData) -> u32 {
    match inst.op {
        Op::Probe(_) => PROBE_COST,
        Op::Load(..) | Op::Store(..) => 4 + (inst.results.len() + inst.arguments.len()) as u32,
        op if op.is_pure() || matches!(op, Op::Output(_)) => 1,
        _ => 10,
    }
}

fn vector_cost(function: &Function, lockstep: &Lockstep, inst: &InstData) -> u32 {
    let lanes = LANES as u32;
    let is_wide = inst.arguments.iter().chain(&inst.results).any(|&value| function.width(value) == Width::B64);
    let parts = if is_wide { 4 } else { 2 };
    let is_varying = |index: usize| lockstep.shape(inst.arguments[index]) == Shape::Varying;
    let elements = (inst.results.len() + inst.arguments.len()).saturating_sub(1) as u32;
    match inst.op {
        _ if inst.results.first().is_some_and(|&result| lockstep.shape(result) != Shape::Varying) => scalar_cost(inst),
        Op::Load(access, _) | Op::Store(access, _) if !access.is_strong() => match is_varying(0) {
            true => 12 * parts + lanes * elements.min(3),
            false if access.space == Space::Local || elements > 1 => 8 + lanes * elements.min(3),
            false => 8 + parts,
        },
        Op::Binary(Binary::Shl | Binary::Shr { .. }) if !lockstep.shape(inst.arguments[1]).is_uniform() => 4 * lanes,
        Op::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits) => 3 * lanes,
        Op::Binary(Binary::Mul | Binary::MulHigh { .. }) if is_wide => 3 * lanes,
        op if op.is_pure() || matches!(op, Op::Output(_)) => parts,
        Op::Probe(_) => PROBE_COST + 2 * lanes,
        Op::Image(..) => 2 * lanes,
        _ => lanes * (scalar_cost(inst) + 3),
    }
}
