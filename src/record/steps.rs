//! What a recording keeps for the checker: its barriers and transfers, in their places among its launches.

use std::{ops::Range, sync::Arc};

use ash::vk;
use cuvee_check::{Footprint, Use};

use super::{Finished, Recording, Work};
use crate::check::{Step, Transfer};

/// Some bytes of a buffer, by offset and size.
pub type BufferPart = (vk::Buffer, u64, u64);

impl Recording {
    /// Comes after the command itself, which has ended any run of launches before it.
    #[inline]
    pub fn note_barrier(&mut self) {
        if self.recorder.sides.checking().is_some() {
            self.result.steps.push((self.result.cuts.len(), Step::Barrier));
        }
    }

    /// Comes after the command itself, likewise.
    pub fn note_transfer(&mut self, command: &'static str, reads: &[BufferPart], writes: &[BufferPart]) {
        let Some(checker) = self.recorder.sides.checking() else { return };
        let (resources, mut footprint) = (checker.resources.read(), Footprint::default());
        let addresses =
            |&(buffer, offset, size): &BufferPart| -> Option<Range<u64>> { resources.part_of(buffer, offset, size) };
        footprint.add_ranges(Use::Read, reads.iter().filter_map(addresses));
        footprint.add_ranges(Use::Write, writes.iter().filter_map(addresses));
        let step = Step::Transfer(Arc::new(Transfer { command, footprint }), self.scopes.labels());
        self.result.steps.push((self.result.cuts.len(), step));
    }

    /// Takes over the steps of a secondary buffer that come after so many of its cuts.
    pub(super) fn adopt_steps(&mut self, secondary: &Finished, cuts: usize) {
        for mut step in secondary.steps_after(cuts) {
            if let Step::Transfer(_, labels) = &mut step {
                labels.splice(..0, self.scopes.labels());
            }
            self.result.steps.push((self.result.cuts.len(), step));
        }
    }
}

impl Finished {
    fn steps_after(&self, cuts: usize) -> impl Iterator<Item = Step> {
        let first = self.steps.partition_point(|(before, _)| *before < cuts);
        self.steps[first..].iter().take_while(move |(before, _)| *before == cuts).map(|(_, step)| step.clone())
    }

    /// Gives `visit` all steps in order, the launches too.
    pub fn for_each_step(&self, mut visit: impl FnMut(Step)) {
        for (index, cut) in self.cuts.iter().enumerate() {
            self.steps_after(index).for_each(&mut visit);
            let Work::Kernels(run, labels) = &cut.work else { continue };
            for is_after_barrier in run.barriers() {
                is_after_barrier.then_some(Step::Barrier).into_iter().for_each(&mut visit);
                visit(Step::Launch(labels.clone()));
            }
        }
        self.steps_after(self.cuts.len()).for_each(visit);
    }
}
