//! The run that is being gathered: launches, and the barriers between them. Its side depends on its length, which is
//! known only at the next command of another kind.

use ash::vk;

use super::call::{Call, KeptCalls};
use crate::{
    chain::Copier,
    error::Result,
    kernel::Kernel,
    launch::{Launch, Launches},
    next::Piece,
    profile::SideSet,
};

pub struct Barrier {
    /// It only orders memory accesses: no layout or ownership transfer, and nothing chained.
    pub is_plain: bool,
    pub reaches_host: bool,
    pub reach: Reach,
}

/// What a barrier orders by its global memory barriers, whichever resources the commands use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Less,
    /// Each dispatch after it against each before it.
    Dispatches,
    Everything,
}

impl Reach {
    /// Each pair is a mask of stages and one of accesses. The bits of the first generation are the same in the second.
    #[inline]
    pub fn of((from, writes): (u64, u64), (to, uses): (u64, u64)) -> Self {
        use vk::{AccessFlags2 as Access, PipelineStageFlags2 as Stage};
        let ([from, to], [writes, uses]) = ([from, to].map(Stage::from_raw), [writes, uses].map(Access::from_raw));
        let reads = |it: Access| it.intersects(Access::MEMORY_READ | Access::SHADER_READ);
        let stores =
            |it: Access| it.intersects(Access::MEMORY_WRITE | Access::SHADER_WRITE | Access::SHADER_STORAGE_WRITE);
        let computes = |it: Stage| it.intersects(Stage::ALL_COMMANDS | Stage::COMPUTE_SHADER);
        if (from & to).contains(Stage::ALL_COMMANDS)
            && writes.contains(Access::MEMORY_WRITE)
            && uses.contains(Access::MEMORY_READ | Access::MEMORY_WRITE)
        {
            Self::Everything
        } else if computes(from) && computes(to) && stores(writes) && reads(uses) && stores(uses) {
            Self::Dispatches
        } else {
            Self::Less
        }
    }
}

#[derive(Default)]
pub struct PendingRun {
    /// Those that every launch allows. It is empty only while there is no launch.
    sides: SideSet,
    launches: Launches<Kernel>,
    /// Each with the number of launches before it. A cut makes them unnecessary.
    barriers: KeptCalls<usize>,
    dependent_steps: usize,
    reaches_host: bool,
}

impl PendingRun {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sides.is_empty()
    }

    #[inline]
    pub fn sides(&self) -> SideSet {
        self.sides
    }

    pub fn launches(&self) -> &Launches<Kernel> {
        &self.launches
    }

    pub fn launches_mut(&mut self) -> &mut Launches<Kernel> {
        &mut self.launches
    }

    pub fn dependent_steps(&self) -> usize {
        self.dependent_steps
    }

    /// Whether one of its barriers makes writes visible to the host.
    pub fn reaches_host(&self) -> bool {
        self.reaches_host
    }

    /// Whether some side would be left for the run, with a launch in it that allows only these.
    pub fn accepts(&self, sides: SideSet) -> bool {
        self.is_empty() || !(self.sides & sides).is_empty()
    }

    pub fn add_launch(&mut self, launch: Launch<Kernel>, sides: SideSet) {
        let after_barrier = self.barriers.last_tag() == Some(self.launches.len());
        self.dependent_steps += usize::from(after_barrier);
        self.sides = if self.is_empty() { sides } else { self.sides & sides };
        self.launches.push(Launch { after_barrier, ..launch });
    }

    #[inline]
    pub fn add_barrier<F: Call + 'static>(&mut self, reaches_host: bool, keep: impl FnOnce(&Copier) -> F) {
        self.reaches_host |= reaches_host;
        self.barriers.push(self.launches.len(), keep);
    }

    /// Records the barriers, and has `record` record each launch in its place among them.
    pub fn record_inline(
        &self,
        piece: Piece,
        mut record: impl FnMut(usize, Launch<Kernel>) -> Result<()>,
    ) -> Result<()> {
        let mut barriers = self.barriers.iter().peekable();
        for (index, launch) in self.launches.iter().enumerate() {
            while let Some((_, barrier)) = barriers.next_if(|&(before, _)| before <= index) {
                barrier(piece);
            }
            record(index, launch)?;
        }
        barriers.for_each(|(_, barrier)| barrier(piece));
        Ok(())
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.barriers.clear();
        (self.sides, self.dependent_steps, self.reaches_host) = Default::default();
    }
}
