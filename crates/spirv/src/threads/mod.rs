//! From the function of a thread to that of an invocation.
//!
//! A kernel whose threads never meet needs almost nothing. In any other, `uniformity` finds which threads go the same way,
//! and `lockstep` has all invocations reach each barrier and warp operation together, with masks for the threads that
//! are not there. If threads could be waiting at different ones, `schedule` first makes them take turns.

mod grid;
mod hazards;
mod lockstep;
mod meetings;
mod schedule;
mod uniformity;
mod votes;
mod warp;
mod warp_forms;

use cranelift_entity::EntitySet;
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Block, Function, Op, Values, passes, rewrite};

pub use grid::{Layout, fix_block_size};
pub use schedule::{mark_waits, schedule};

use crate::graph::{expand_switches, isolate};
use crate::structure::Structure;
use crate::{Refusal, Target};
use uniformity::Uniformity;

/// The threads that do something together, or agree on something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Thread,
    Warp,
    Block,
}

impl Level {
    pub fn of(op: Op) -> Self {
        match op {
            Op::Barrier { .. } => Self::Block,
            Op::Warp(_) | Op::ActiveMask | Op::CooperativeProduct(_) => Self::Warp,
            _ => Self::Thread,
        }
    }
}

pub struct Invocation {
    pub function: Function,
    pub layout: Layout,
    /// The kernel's own, and what votes need.
    pub shared_bytes: u32,
}

pub fn lay_out(
    mut function: Function,
    threads: [u32; 3],
    shared_bytes: u32,
    target: &Target,
) -> Result<Invocation, Refusal> {
    let has = |function: &Function, level| reachable_insts(function).any(|inst| Level::of(inst.op) == level);
    let layout = Layout::new(threads, has(&function, Level::Warp), target);
    if layout.parts == 1 && !layout.has_warps && !has(&function, Level::Block) {
        rewrite(&mut function, |b, inst| {
            let Op::Special(special) = inst.op else { return None };
            Some(Values::from_slice(&[layout.special(b, special, || layout.thread_indices(b)[0])?]))
        });
        return Ok(Invocation { function, layout, shared_bytes });
    }
    warp_forms::reduce_warp_forms(&mut function, &layout, target);
    let analysis = Analysis::new(&mut function, &layout)?;
    Ok(lockstep::run(&function, &analysis, layout, shared_bytes))
}

/// A function that has each joint instruction in a block of its own.
struct Analysis {
    joint: EntitySet<Block>,
    structure: Structure,
    uniformity: Uniformity,
}

impl Analysis {
    fn new(function: &mut Function, layout: &Layout) -> Result<Self, Refusal> {
        expand_switches(function);
        passes::simplify(function);
        passes::close_loops(function);
        let mut joint = EntitySet::new();
        joint.extend(isolate(function, |_, _, inst| Level::of(inst.op) != Level::Thread));
        let structure = Structure::new(function, Some(&joint))?;
        Ok(Self { uniformity: Uniformity::new(function, &structure, layout), joint, structure })
    }
}
