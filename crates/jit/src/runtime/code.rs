//! A kernel's machine code, which is freed on drop.

use cranelift_jit::JITModule;

use super::{Callout, Step};
use crate::plan::Point;

/// The code, with everything that it points to.
pub struct Code {
    pub memory: Option<JITModule>,
    /// One for each point.
    pub steps: Vec<Step>,
    /// The address of a function that calls [`callout::call`](super::callout::call) and keeps every register.
    pub trampoline: u64,
    #[expect(clippy::vec_box, reason = "the code holds their addresses")]
    pub callouts: Vec<Box<Callout>>,
    /// The code holds its address.
    pub _indirect_entries: Vec<Point>,
}

// SAFETY: once the code is linked, nothing touches `memory` until `drop`, which has it alone.
unsafe impl Sync for Code {}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            // SAFETY: the code is reached only through `steps`, and a launch borrows the kernel that owns them.
            unsafe { memory.free_memory() };
        }
    }
}
