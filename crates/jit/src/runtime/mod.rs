//! Runs one block of a compiled kernel: its memory, the order of its threads, and the calls that its code makes.

mod access;
mod arena;
mod barrier;
mod block;
pub mod callout;
mod explain;
mod matrix;
mod meetings;
mod probe;
mod scheduler;
pub mod services;
mod threads;
mod warp;

use std::sync::Arc;

pub use access::{Accesses, Member, Site};
pub use arena::{Arena, CACHE_WAYS, CacheEntry, PADDED_THREADS, SPARE_GROUP, WORD_CELL_BYTES};
pub use block::{Block, Run};
pub use callout::{Callout, FIRST_RESULT_ROW, LANES, Row, Task};
pub use explain::Cause;
pub use matrix::Exchange;
pub use scheduler::Progress;
pub use threads::{WARP_SIZE, bits};

use crate::check::Probes;
use crate::codegen::Code;
use crate::plan::{Point, Wait};

/// The bytes that one call puts on the control stack, besides saved registers: the point to return to, and the
/// caller's frame and top of stack.
pub const CALL_RECORD_BYTES: u32 = 16;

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
    /// If the checker is on.
    pub probes: Option<Probes>,
}
