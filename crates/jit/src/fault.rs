//! What a kernel did wrong, and where.

use std::fmt;

/// The class of a [`Fault`]. Each has a CUDA error code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access outside every allocation, or an indirect call or branch with no valid target.
    IllegalAddress,
    /// An access that is not aligned to its size.
    Misaligned,
    /// The `trap` instruction.
    Trap,
    /// A failed `assert`.
    Assert,
    /// Calls or `alloca` used up a thread's stack.
    StackOverflow,
    /// Every remaining thread of a block waits for something that cannot happen.
    StuckBarrier,
    /// The launch never started, because its shape or arguments do not fit the kernel or the host's memory, or
    /// because the kernel's code could not be made.
    InvalidLaunch,
    /// [`Workers::cancel`](crate::Workers::cancel) stopped the launch.
    Cancelled,
}

/// The first fault of a launch. It ends the whole launch.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub kernel: String,
    /// The line of the PTX text, counted from 1. It is 0 when no instruction is to blame.
    pub line: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// What happened. For a bad address it names the nearest allocation.
    pub detail: String,
}

impl Fault {
    /// A fault that no instruction is to blame for.
    pub(crate) fn of_launch(kernel: &crate::Kernel, kind: FaultKind, detail: String) -> Self {
        Self { kind, kernel: kernel.info().name.clone(), line: 0, block: [0; 3], thread: [0; 3], detail }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}`", self.kernel)?;
        if self.line != 0 {
            let ([bx, by, bz], [tx, ty, tz]) = (self.block, self.thread);
            write!(f, ", PTX line {}, block ({bx}, {by}, {bz}), thread ({tx}, {ty}, {tz})", self.line)?;
        }
        write!(f, ": {}", self.detail)
    }
}

impl std::error::Error for Fault {}
