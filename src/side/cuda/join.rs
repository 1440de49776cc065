//! CUDA's end of a queue: a stream, and the two ways of putting a run on it between two pieces.

use std::{collections::VecDeque, os::fd::OwnedFd, sync::Arc};

use super::{
    CudaSide,
    api::{ExternalSemaphore, Stream},
    run::Run,
    session::Session,
};
use crate::{
    error::{Context, Error, Result},
    exit, trace,
};

/// A stream's queue holds about 1,000 operations, and a call blocks while it is full.
const MOST_QUEUE_SLOTS: usize = 768;

pub struct Join {
    stream: Stream,
    session: Arc<Session>,
}

impl Join {
    pub fn new(side: &CudaSide) -> Result<Self> {
        let session = side.session()?;
        Ok(Self { stream: Stream::new(&session.context)?, session })
    }

    /// The host relay's way: runs the kernels, and waits for their end. The labels are for the trace.
    pub fn run(&self, run: &Run, labels: &[Arc<str>]) -> Result<()> {
        let _span = trace::span("hop", "hop to CUDA");
        self.session.running(|| {
            let enqueued =
                if trace::is_on() { run.run_traced(&self.stream, labels) } else { run.enqueue(&self.stream) };
            // Even a run that failed halfway must be over before the program hears of it, and frees its memory.
            let ended = exit::long_wait(|| self.stream.synchronize());
            enqueued.and(ended).map_err(|error| self.explain(error, Some(run)))
        })
    }

    /// An error means that a kernel has faulted, in `last_run` or before it.
    pub fn is_idle(&self, last_run: impl FnOnce() -> Option<Arc<Run>>) -> Result<bool> {
        self.stream.is_idle().map_err(|error| self.explain(error, last_run().as_deref()))
    }

    /// Says all that is known of a failure on the stream.
    fn explain(&self, error: Error, run: Option<&Run>) -> Error {
        match (self.stream.context.last_fault(), run) {
            (Some(fault), _) => Error::refused(fault),
            (None, Some(run)) => Error::refused(format_args!("{error}, in or before the launch of {}", run.names())),
            (None, None) => error,
        }
    }
}

/// The way of exported semaphores, in which CUDA itself waits for one timeline and signals the other.
pub struct SemaphoreJoin {
    to_cuda: ExternalSemaphore,
    from_cuda: ExternalSemaphore,
    /// The hops that may still be on the stream, each with the number of slots enqueued before it.
    backlog: VecDeque<(u64, usize)>,
    slots: usize,
}

impl SemaphoreJoin {
    /// A run comes with a wait and a signal.
    const SLOTS_PER_HOP: usize = 2;

    pub fn import(join: &Join, to_cuda: OwnedFd, from_cuda: OwnedFd) -> Result<Self> {
        let import = |exported| ExternalSemaphore::import(&join.stream.context, exported);
        Ok(Self { to_cuda: import(to_cuda)?, from_cuda: import(from_cuda)?, backlog: VecDeque::new(), slots: 0 })
    }

    /// Whether the run can go this way without blocking. `printf` shows only when the host waits for the stream.
    pub fn accepts(&mut self, run: &Run, hops_done: impl FnOnce() -> u64) -> bool {
        let wanted = run.queue_slots() + Self::SLOTS_PER_HOP;
        let fits = |join: &Self| {
            join.backlog.front().map_or(0, |&(_, before)| join.slots - before) + wanted <= MOST_QUEUE_SLOTS
        };
        if !run.may_print && !fits(self) {
            let done = hops_done();
            self.backlog.retain(|&(hop, _)| hop > done);
        }
        !run.may_print && fits(self)
    }

    pub fn enqueue(&mut self, join: &Join, hop: u64, run: &Run) -> Result<()> {
        self.backlog.push_back((hop, self.slots));
        self.slots += run.queue_slots() + Self::SLOTS_PER_HOP;
        let enqueued = join.session.running(|| {
            join.stream.wait(&self.to_cuda, hop)?;
            run.enqueue(&join.stream)?;
            join.stream.signal(&self.from_cuda, hop)
        });
        enqueued.map_err(|error| join.explain(error, Some(run))).context("launching on CUDA")
    }
}
