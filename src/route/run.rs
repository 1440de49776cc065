//! The side for a run: launches that follow each other, with only barriers between them.

use crate::profile::{Side, SideSet};

// What a run costs on NVIDIA's driver, in nanoseconds, from the launch workloads of docs/performance.md.
const STEP_IN_A_GRAPH: usize = 1000;
const STEP_IN_BAND: usize = 2300;
/// What a barrier adds to a step in band if it has stages beyond the compute stage.
const WIDE_BARRIER: usize = 2700;
/// A hop to CUDA and back takes half of this. The margin covers slower ones.
const HOP: usize = 660_000;

#[derive(Clone, Copy)]
pub struct RunFacts {
    /// The sides that every launch of the run allows.
    pub sides: SideSet,
    /// How many times a launch waits for those before it.
    pub dependent_steps: usize,
    /// How many of its barriers would have stages beyond the compute stage in band.
    pub wide_barriers: usize,
    /// The command buffer may be submitted more than once.
    pub is_reusable: bool,
    /// Why a cut here would be costly or risky.
    pub reason_not_to_cut: Option<&'static str>,
}

/// The best of the run's sides, and why it is. `None` if it has no side.
pub fn choose(run: &RunFacts) -> Option<(Side, &'static str)> {
    let first = run.sides.iter().next()?;
    if run.sides == first.into() {
        return Some((first, "no other side can run it"));
    }
    let in_band = run.dependent_steps * STEP_IN_BAND + run.wide_barriers.min(run.dependent_steps) * WIDE_BARRIER;
    let as_graph = run.dependent_steps * STEP_IN_A_GRAPH + HOP;
    Some(match run.reason_not_to_cut {
        _ if in_band <= as_graph => (Side::Native, "a hop to CUDA would cost more than it saves"),
        _ if !run.is_reusable => (Side::Native, "the command buffer is submitted only once"),
        Some(reason) => (Side::Native, reason),
        None => (Side::Cuda, "a long dependent chain is faster as a graph"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_reusable_chain_that_is_safe_to_cut_leaves_the_band_by_choice() {
        let sides = [Side::Native, Side::Cuda].into_iter().collect();
        let chain =
            RunFacts { sides, dependent_steps: 999, wide_barriers: 2, is_reusable: true, reason_not_to_cut: None };
        let side = |run| choose(&run).map(|(side, _)| side);
        assert_eq!(side(chain), Some(Side::Cuda));
        assert_eq!(side(RunFacts { dependent_steps: 300, ..chain }), Some(Side::Native));
        assert_eq!(side(RunFacts { dependent_steps: 300, wide_barriers: 300, ..chain }), Some(Side::Cuda));
        assert_eq!(side(RunFacts { dependent_steps: 100, wide_barriers: 900, ..chain }), Some(Side::Native));
        assert_eq!(side(RunFacts { is_reusable: false, ..chain }), Some(Side::Native));
        assert_eq!(choose(&RunFacts { reason_not_to_cut: Some("a query"), ..chain }), Some((Side::Native, "a query")));
        assert_eq!(side(RunFacts { sides: Side::Native.into(), ..chain }), Some(Side::Native));
        assert_eq!(side(RunFacts { sides: Side::Cuda.into(), dependent_steps: 0, ..chain }), Some(Side::Cuda));
        assert_eq!(side(RunFacts { sides: SideSet::default(), ..chain }), None);
    }
}
