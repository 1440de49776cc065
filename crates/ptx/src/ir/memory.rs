//! How instructions use memory.

use crate::Space;

/// How an address operand is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// `Param` always means the kernel's arguments.
    pub space: Space,
    /// Bytes added to the operand.
    pub offset: i64,
    pub ordering: Ordering,
    pub scope: Scope,
    /// `.nc` or `ldu`: nothing writes these bytes while the kernel runs.
    pub read_only: bool,
}

impl Access {
    /// A weak access with no offset.
    pub const fn plain(space: Space) -> Self {
        Self { space, offset: 0, ordering: Ordering::Weak, scope: Scope::Device, read_only: false }
    }

    /// Whether threads may talk through it.
    pub fn is_strong(self) -> bool {
        self.ordering != Ordering::Weak
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Weak,
    /// Also `.cv`, which asks for a fresh read each time.
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    /// `fence.sc` and `membar`.
    Sequential,
}

/// The threads that an ordering is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    Inc,
    Dec,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryBarrierOp {
    Init,
    Invalidate,
    /// `cp.async.mbarrier.arrive` without `.noinc`: one more arrival is expected, and comes when the copies are done.
    TrackCopies,
    Arrive,
    ArriveDrop,
    TestState,
    TestParity,
}
