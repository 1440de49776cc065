//! A cut: ends the current piece, and begins the next one as if nothing had happened.

use super::{Cut, Recording, Work};
use crate::{
    error::{Error, Result},
    profile::Pairing,
    trace,
};

impl Recording {
    pub(super) fn cut(&mut self, mut work: Work) {
        let _span = trace::span("cut", "cut");
        if let Work::Kernels(_, labels) = &mut work {
            labels.splice(..0, self.scopes.labels());
        }
        let cut = self.try_cut(work);
        self.fail_if(cut, "cutting the command buffer at a launch");
    }

    fn try_cut(&mut self, work: Work) -> Result<()> {
        if let Some(cause) = self.state.unreplayable() {
            return Err(Error::refused(format!("it cannot be cut after {cause}")));
        }
        // All that can fail without harm comes first.
        let continuations = self.scopes.continuations(&self.recorder.queries)?;
        let after_work = match &work {
            Work::QueryResults(staged) if !self.pieces.is_secondary() => {
                Some(self.pieces.record_aside(|piece| staged.record_correction(piece))?)
            }
            _ => None,
        };
        let next_piece = self.pieces.begin_another()?;

        // The semaphores of a hop order all of the device's accesses, and on NVIDIA's driver a barrier beside them costs
        // a third as much again. They do not cover the host's, and a CPU driver's memory reaches CUDA through the host.
        let is_on_gpu = self.recorder.sides.profile.cuda.is_some_and(|cuda| cuda.pairing == Pairing::SameGpu);
        let (host_reads, host_writes) = match work {
            Work::Kernels(..) => (!is_on_gpu || self.pending.reaches_host(), !is_on_gpu),
            Work::QueryResults(_) => (true, false),
            Work::PassEnd | Work::Dispatch(_) => (false, false),
        };

        self.scopes.suspend(self.pieces.current(), &continuations);
        if host_reads {
            self.pieces.current().full_barrier();
        }
        let ended = self.pieces.switch_to(next_piece);
        let piece = self.pieces.current();
        if host_writes {
            piece.full_barrier();
        }
        self.scopes.resume(piece, continuations, &mut self.result.query_events);
        self.state.invalidate();

        self.result.cuts.push(Cut { work, after_work, next_piece: piece.handle() });
        Ok(ended?)
    }
}
