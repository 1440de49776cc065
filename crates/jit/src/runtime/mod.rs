//! Runs one block of a compiled kernel: its memory, the order of its threads, and the calls that its code makes.
//!
//! A [`Block`] sets up the arena, and its `scheduler` calls the [`Code`] of one region after another. The code calls back
//! through `callout`, which hands the work to `access`, `services` or `probe`. Those see the launch through a `Caller`.

mod access;
mod barrier;
mod block;
mod caller;
pub mod callout;
mod code;
mod explain;
mod matrix;
mod meetings;
mod probe;
mod run;
mod scheduler;
pub mod services;
mod threads;
mod warp;

use std::sync::Arc;

pub use access::{Accesses, Member, Site};
pub use block::Block;
pub use callout::{Callout, Task};
pub use code::Code;
pub use explain::Cause;
pub use matrix::Exchange;
pub use run::Run;
pub use scheduler::Progress;

use crate::arena::Arena;
use crate::check::Probes;
use crate::plan::{Point, Wait};

/// Runs threads `first..end`, of which there is at least one, through a region.
///
/// For vector code, `first` starts a group, and only the threads that have a bit in `lanes` run.
pub type RegionCode = unsafe extern "C" fn(arena: *mut Arena, first: u64, end: u64, lanes: *const u32);

/// What the scheduler knows about a [`Point`].
pub struct Step {
    pub code: RegionCode,
    pub in_vectors: bool,
    pub wait: Wait,
    /// For a wait at a matrix instruction.
    pub exchange: Option<Arc<Exchange>>,
    /// For a wait at the first of a run of warp instructions.
    pub warp_run: Option<WarpRun>,
    pub line: u32,
    /// The next point, if there is only one. Otherwise the code leaves each thread's in [`Arena::next`].
    pub next: Option<Point>,
}

/// Code that does a run of warp instructions, and all between them, for the lanes that have met at the first.
#[derive(Clone, Copy)]
pub struct WarpRun {
    /// Its `first` starts a warp.
    pub code: RegionCode,
    /// The point after the last instruction. The lanes may run from there.
    pub end: Point,
}

/// What a block needs in order to run one kernel.
pub struct Program {
    pub code: Code,
    pub entry: Point,
    pub cell_bytes: u64,
    /// The kernel's own frame, and the alignment of every frame.
    pub frame_bytes: u32,
    pub frame_align: u32,
    /// Thread `t` has `stack_bytes` for its frames, which start `(t & stack_mask) * stack_stride` after the first's.
    pub stack_bytes: u32,
    pub stack_stride: u32,
    pub stack_mask: u32,
    /// Each thread's stack for returns and saved values, which the kernel cannot address.
    pub control_bytes: u32,
    /// It may wait for a write of another block.
    pub polls: bool,
    pub dynamic_shared_offset: u32,
    /// The host address and the size of the module's constants.
    pub constants: (u64, u64),
    /// If the checker is on.
    pub probes: Option<Probes>,
}
