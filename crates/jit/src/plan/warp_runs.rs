//! Finds the warp instructions that vector code can do in registers.
//!
//! A reduction or a scan is a few warp instructions with a little arithmetic between them. Such a *run* gets one
//! function that holds a whole warp in vectors, and takes it from before the first instruction to after the last.
//! The regions that it passes over are still needed, for lanes that meet at different instructions.

use std::collections::BTreeMap;

use cuvee_ptx::ir::{Reduction, Special, WarpOp};
use cuvee_ssa::evaluate::primitive;
use cuvee_ssa::{Function, Op, Value};
use rustc_hash::FxHashMap;

use super::stops::{Flow, Start};
use crate::lanes::WARP_SIZE;

/// The most operations between two instructions of a run, and in all of it. Each is compiled for four groups.
const MAX_GAP: usize = 32;
const MAX_LENGTH: usize = 256;
/// How many definitions deep the lane that a shuffle reads is followed.
const MAX_DEPTH: u32 = 24;

/// One warp instruction of a run.
#[derive(Clone, Copy, Debug)]
pub enum WarpStep {
    Sync,
    /// Takes a value. Each lane gets that of the lane which is named here.
    Permute([u8; WARP_SIZE]),
    /// Takes a predicate and the member mask.
    Vote(WarpOp),
    /// Takes a value, and combines those of all the lanes that run.
    Reduce(Reduction),
}

/// The steps of each run, by the node that follows its first. The nodes that follow the others come next, in order.
pub fn find(function: &Function, flow: &Flow) -> BTreeMap<usize, Vec<WarpStep>> {
    let (mut runs, mut lanes) = (BTreeMap::<usize, Vec<WarpStep>>::new(), LaneValues::default());
    // The first node, the member mask and the length of the run that the next node may go on with.
    let mut open = None::<(usize, Value, usize)>;
    for (number, node) in flow.nodes.iter().enumerate() {
        let before = open.take();
        let Start::After(inst) = node.start else { continue };
        let (op, arguments) = (function.insts[inst].op, &function.insts[inst].arguments);
        let (Op::Warp(op), Some(&members)) = (op, arguments.last()) else { continue };
        let step = match op {
            WarpOp::Sync => WarpStep::Sync,
            WarpOp::Shuffle(_) if let Some(sources) = lanes.of(function, arguments[1], MAX_DEPTH) => {
                WarpStep::Permute(sources.map(|lane| (lane % WARP_SIZE as u64) as u8))
            }
            WarpOp::All | WarpOp::Any | WarpOp::Uniform | WarpOp::Ballot => WarpStep::Vote(op),
            WarpOp::Reduce(reduction) if function.as_constant(members).is_some() => WarpStep::Reduce(reduction),
            _ => continue,
        };
        // With one mask throughout, the lanes that have met for the first instruction need no others for the rest.
        let (first, _, length) = before.filter(|&(_, mask, _)| mask == members).unwrap_or((number, members, 0));
        runs.entry(first).or_default().push(step);
        let gap = function.blocks[node.block].insts.len();
        let only_computes = function.insts_of(node.block).all(|it| it.op.is_pure() || matches!(it.op, Op::Warp(_)));
        if only_computes && gap <= MAX_GAP && length + gap <= MAX_LENGTH {
            open = Some((first, members, length + gap));
        }
    }
    runs.retain(|_, steps| steps.iter().any(|step| !matches!(step, WarpStep::Sync)));
    runs
}

/// What values are in each lane, for those that follow from the lane's number alone.
#[derive(Default)]
struct LaneValues(FxHashMap<Value, Option<[u64; WARP_SIZE]>>);

impl LaneValues {
    fn of(&mut self, function: &Function, value: Value, depth: u32) -> Option<[u64; WARP_SIZE]> {
        if let Some(bits) = function.as_constant(value) {
            return Some([bits; WARP_SIZE]);
        }
        if let Some(&known) = self.0.get(&value) {
            return known;
        }
        let found = self.compute(function, value, depth.checked_sub(1)?);
        self.0.insert(value, found);
        found
    }

    fn compute(&mut self, function: &Function, value: Value, depth: u32) -> Option<[u64; WARP_SIZE]> {
        let inst = function.producer(value).filter(|inst| inst.op.is_pure())?;
        let mut operands = [[0; WARP_SIZE]; 3];
        for (operand, &argument) in operands.iter_mut().zip(&inst.arguments) {
            *operand = self.of(function, argument, depth)?;
        }
        let mut results = [0; WARP_SIZE];
        for (lane, result) in results.iter_mut().enumerate() {
            *result = match (inst.op, operands.each_ref().map(|operand| operand[lane])) {
                (Op::Special(Special::LaneId), _) => lane as u64,
                (Op::Select, [0, _, chosen] | [_, chosen, _]) => chosen,
                (op, bits) => primitive(op, bits, function.width(*inst.arguments.first()?), function.width(value))?,
            };
        }
        Some(results)
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::Plan;

    /// The number of steps in each run of a kernel.
    fn runs(body: &str) -> Vec<usize> {
        let text = format!(
            ".version 8.0\n.target sm_80\n.entry k() {{ .reg .b32 x, y; ld.u32 x, [0]; {body} st.u32 [0], x; }}"
        );
        let module = cuvee_ptx::lower(&cuvee_ptx::syntax::parse(&text).unwrap()).unwrap();
        let program = cuvee_ssa::Program::build(&module, &module.kernels[0], Default::default()).unwrap();
        let plan = Plan::new(program, true).unwrap();
        (1..=plan.points.len() as u32).filter_map(|point| Some(plan.warp_run(point)?.warp_steps.len())).collect()
    }

    #[test]
    fn a_run_ends_at_an_access_at_another_mask_and_at_a_computed_lane() {
        let step = |by: &str, mask| format!("shfl.sync.down.b32 y, x, {by}, 31, {mask}; add.f32 x, x, y;");
        let sum = ["16", "8", "4", "2", "1"].map(|by| step(by, -1)).concat();
        assert_eq!(runs(&sum), [5]);
        assert_eq!(runs(&format!("{sum} st.u32 [4], x; {sum}")), [5, 5]);
        assert_eq!(runs(&format!("{sum} {}", step("1", 255))), [5, 1]);
        assert_eq!(runs(&format!("{sum} {} {sum}", step("x", -1))), [5, 5]);
    }
}
