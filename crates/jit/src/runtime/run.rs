//! One launch, as all of its blocks see it.

use std::sync::atomic::AtomicBool;

use super::Program;
use crate::check::Findings;
use crate::source::KernelSource;
use crate::{Fault, FaultKind, Launch};

/// The launch's shape has been checked against the kernel.
pub struct Run<'a> {
    pub kernel: KernelSource<'a>,
    pub program: &'a Program,
    pub launch: &'a Launch<'a>,
    pub grid_id: u64,
    pub processors: u32,
    pub stop: &'a AtomicBool,
    pub findings: &'a Findings,
}

impl Run<'_> {
    pub fn threads(&self) -> usize {
        self.launch.block.iter().product::<u32>() as usize
    }

    pub fn thread_id(&self, thread: usize) -> [u32; 3] {
        unravel(thread as u64, self.launch.block)
    }

    /// A fault that no instruction is to blame for.
    pub fn fault(&self, kind: FaultKind, detail: String) -> Fault {
        Fault::of_launch(self.kernel, kind, detail)
    }
}

/// The x, y and z of a linear index into a block or a grid.
pub fn unravel(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    if index < x { [index as u32, 0, 0] } else { [index % x, index / x % y, index / x / y].map(|part| part as u32) }
}
