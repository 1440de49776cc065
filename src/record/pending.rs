//! The run that is being gathered: launches, and the barriers between them. Its side depends on its length, which is
//! known only at the next command of another kind.

use super::{
    barriers::{Barrier, between_launches},
    call::{Call, KeptCalls},
};
use crate::{
    chain::Copier,
    error::Result,
    kernel::Kernel,
    launch::{Launch, Launches},
    next::Piece,
    profile::SideSet,
};

#[derive(Default)]
pub struct PendingRun {
    /// Those that every launch allows. It is empty only while there is no launch.
    sides: SideSet,
    launches: Launches<Kernel>,
    /// Each with the number of launches before it. A cut makes them unnecessary.
    barriers: KeptCalls<usize>,
    /// For each of those, whether it [is narrowed](Self::add_barrier) in band.
    are_narrowed: Vec<bool>,
    /// The latest barrier, and whether it repeats the one before.
    latest: Option<(Barrier, bool)>,
    dependent_steps: usize,
    wide_barriers: usize,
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

    /// How many barriers with stages beyond the compute stage it would have in band.
    pub fn wide_barriers(&self) -> usize {
        self.wide_barriers
    }

    /// Whether one of its barriers makes writes visible to the host.
    pub fn reaches_host(&self) -> bool {
        self.reaches_host
    }

    /// Whether some side would be left for the run, with a launch in it that allows only these.
    pub fn accepts(&self, sides: SideSet) -> bool {
        self.is_empty() || !(self.sides & sides).is_empty()
    }

    pub fn ends_with_barrier(&self) -> bool {
        self.barriers.last_tag() == Some(self.launches.len())
    }

    pub fn add_launch(&mut self, launch: Launch<Kernel>, sides: SideSet) {
        let after_barrier = self.ends_with_barrier();
        self.dependent_steps += usize::from(after_barrier);
        self.sides = if self.is_empty() { sides } else { self.sides & sides };
        self.launches.push(Launch { after_barrier, ..launch });
    }

    /// Where one wide barrier comes again and again, the first orders earlier commands against all that follows, and the
    /// last orders later commands and the host against all that precedes. So those between need only order the launches.
    #[inline]
    pub fn add_barrier<F: Call + 'static>(&mut self, barrier: Barrier, keep: impl FnOnce(&Copier) -> F) {
        let is_repeat = self.latest.is_some_and(|(latest, _)| barrier.repeats(&latest));
        match (self.latest.replace((barrier, is_repeat)), self.are_narrowed.last_mut()) {
            (Some((_, true)), Some(is_narrowed)) if is_repeat => *is_narrowed = true,
            _ => self.wide_barriers += usize::from(barrier.is_wide()),
        }
        self.reaches_host |= barrier.reaches_host();
        self.are_narrowed.push(false);
        self.barriers.push(self.launches.len(), keep);
    }

    /// Records the barriers, and has `record` record each launch in its place among them.
    pub fn record_inline(
        &self,
        piece: Piece,
        mut record: impl FnMut(usize, Launch<Kernel>) -> Result<()>,
    ) -> Result<()> {
        let barriers = self.barriers.iter().zip(&self.are_narrowed).map(|((before, own), &is_narrowed)| {
            (before, move || if is_narrowed { between_launches(piece) } else { own(piece) })
        });
        let mut barriers = barriers.peekable();
        for (index, launch) in self.launches.iter().enumerate() {
            while let Some((_, barrier)) = barriers.next_if(|&(before, _)| before <= index) {
                barrier();
            }
            record(index, launch)?;
        }
        barriers.for_each(|(_, barrier)| barrier());
        Ok(())
    }

    pub fn clear(&mut self) {
        self.launches.clear();
        self.barriers.clear();
        self.are_narrowed.clear();
        (self.sides, self.latest, self.dependent_steps, self.wide_barriers, self.reaches_host) = Default::default();
    }
}
