//! Carries the work of one queue's cuts, between two timelines that count the hops.

use std::sync::Arc;

use ash::vk;

use super::{
    Operation, Scheduler,
    timeline::Timeline,
    worker::{Link, Worker},
};
use crate::{
    error::Result,
    record::Work,
    side::cuda::{CudaSide, Join, SemaphoreJoin},
};

pub struct Bridge {
    worker: Worker,
    /// CUDA's side of the two timelines, where they can be exported.
    semaphores: Option<SemaphoreJoin>,
    link: Arc<Link>,
    hops: u64,
}

impl Bridge {
    pub fn new(scheduler: &Arc<Scheduler>, cuda: Option<&CudaSide>) -> Result<Self> {
        let exports = cuda.is_some_and(|cuda| cuda.profile.exports_semaphores);
        let timeline = || Timeline::new(&scheduler.next, exports);
        let link = Link {
            scheduler: scheduler.clone(),
            join: cuda.map(Join::new).transpose()?,
            to_work: timeline()?,
            from_work: timeline()?,
        };
        let import = || SemaphoreJoin::import(link.join()?, link.to_work.export()?, link.from_work.export()?);
        let semaphores = exports.then(import).transpose().unwrap_or_else(|error| {
            tracing::info!("a queue uses the host relay, since its semaphores cannot be exported: {error}");
            None
        });
        let link = Arc::new(link);
        Ok(Self { worker: Worker::start(link.clone())?, semaphores, link, hops: 0 })
    }

    /// What the piece before the next cut signals, and what the piece after it waits for.
    pub fn next_hop(&self) -> (Operation, Operation) {
        ((self.link.to_work.handle, self.hops + 1), (self.link.from_work.handle, self.hops + 1))
    }

    /// Arranges for the work to run between those two. The first piece has been submitted, and the second has not.
    pub fn cross(&mut self, queue: vk::Queue, work: &Work) -> Result<()> {
        let (_, wait @ (_, hop)) = self.next_hop();
        let Link { scheduler, from_work, .. } = &*self.link;
        self.hops = hop;
        // CUDA must never wait for something that the host has yet to signal: loading a kernel or unmapping memory
        // could then block the very thread that would signal it.
        if let (Work::Kernels(run, _), Some(semaphores)) = (work, &mut self.semaphores)
            && semaphores.accepts(run, || from_work.value().unwrap_or(0))
            && scheduler.is_unblocked(queue)
        {
            tracing::trace!("hop {hop} goes by exported semaphores");
            let enqueued = semaphores.enqueue(self.link.join()?, hop, run);
            self.worker.watch(hop, run);
            return enqueued;
        }
        tracing::trace!("hop {hop} goes by the host relay");
        scheduler.note_relay(queue, wait);
        self.worker.relay(hop, work.clone());
        Ok(())
    }

    pub fn is_relaying(&self) -> bool {
        self.worker.is_relaying()
    }
}
