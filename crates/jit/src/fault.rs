//! What a kernel did wrong, and where.

use std::fmt;

use cuvee_check::Place;

use crate::source::KernelSource;

/// The class of a [`Fault`]. It decides the CUDA error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access outside every allocation, or an indirect call or branch with no valid target.
    IllegalAddress,
    /// A use of an image or a buffer that has been destroyed.
    Freed,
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
    /// The checker has ended a launch that outlasted its limit.
    Hang,
    /// The launch never started, because its shape or arguments do not fit the kernel or the host's memory, or
    /// because the kernel's code could not be made.
    InvalidLaunch,
    /// [`Workers::cancel`](crate::Workers::cancel) stopped the launch.
    Cancelled,
}

/// A fault's kind and detail, from code that does not know which thread it runs for.
pub type Failure = (FaultKind, String);

/// The first fault of a launch. It ends the whole launch.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// Demangled.
    pub kernel: String,
    /// `None` when no instruction is to blame.
    pub place: Option<Box<Place>>,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// What happened. For a bad address it names the allocation or the buffer that is near, if one is.
    pub detail: String,
}

impl Fault {
    /// A fault that no instruction is to blame for.
    pub(crate) fn of_launch(kernel: KernelSource<'_>, kind: FaultKind, detail: String) -> Self {
        Self { kind, kernel: kernel.readable_name(), place: None, block: [0; 3], thread: [0; 3], detail }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}`", self.kernel)?;
        if let Some(place) = &self.place {
            let ([bx, by, bz], [tx, ty, tz]) = (self.block, self.thread);
            write!(f, ", {place}, block ({bx}, {by}, {bz}), thread ({tx}, {ty}, {tz})")?;
        }
        write!(f, ": {}", self.detail)
    }
}

impl std::error::Error for Fault {}
