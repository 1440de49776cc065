//! Streams, each a queue with a thread that empties it, and the events that mark places in them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use crate::engine::{Engine, Job};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::lock;

/// A caller this far ahead of a stream waits, so that its queue cannot use up memory.
const MAX_QUEUED: u64 = 1 << 16;
/// The JIT needs 1 MiB. The rest is for the program's host functions.
const STACK_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    submitted: u64,
    finished: u64,
    /// The lowest `finished` that a caller waits for. Waking callers after every job would slow long chains.
    awaited: Option<u64>,
    idle: bool,
    closed: bool,
    thread: Option<JoinHandle<()>>,
}

/// A place in a stream: all that had been submitted at some time.
#[derive(Clone)]
pub struct Mark {
    queue: Arc<Queue>,
    count: u64,
}

impl Mark {
    pub fn is_reached(&self) -> bool {
        lock(&self.queue.state).finished >= self.count
    }

    pub fn wait(&self) {
        self.wait_until(None);
    }

    pub fn wait_until(&self, deadline: Option<Instant>) {
        let progressed = &self.queue.progressed;
        let mut state = lock(&self.queue.state);
        while state.finished < self.count {
            state.awaited = Some(state.awaited.map_or(self.count, |other| other.min(self.count)));
            state = match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => progressed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(Some(left)) => progressed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0,
                Some(None) => return,
            };
        }
    }
}

pub struct Stream {
    pub context: Handle,
    pub flags: u32,
    queue: Arc<Queue>,
}

impl Stream {
    /// The flag of a stream that is not ordered with the default one.
    pub const NON_BLOCKING: u32 = 1;

    pub fn new(context: Handle, flags: u32) -> Self {
        Self { context, flags, queue: Arc::default() }
    }

    pub fn mark(&self) -> Mark {
        Mark { queue: self.queue.clone(), count: lock(&self.queue.state).submitted }
    }

    /// Adds a job, and starts the stream's thread if this is its first. Returns the place after the job.
    pub fn push(&self, engine: &Arc<Engine>, job: Job) -> Result<Mark> {
        let mut state = lock(&self.queue.state);
        if state.closed {
            return Err(Error::InvalidHandle);
        }
        if state.thread.is_none() {
            let (queue, engine) = (self.queue.clone(), engine.clone());
            let builder = std::thread::Builder::new().name("softcuda-stream".into()).stack_size(STACK_BYTES);
            state.thread = Some(builder.spawn(move || queue.serve(&engine)).map_err(|_| Error::OperatingSystem)?);
        }
        state.jobs.push_back(job);
        state.submitted += 1;
        let (count, backlog) = (state.submitted, state.submitted - state.finished);
        self.queue.wake(state);
        if backlog > MAX_QUEUED {
            Mark { queue: self.queue.clone(), count: count - MAX_QUEUED / 2 }.wait();
        }
        Ok(Mark { queue: self.queue.clone(), count })
    }

    /// Takes no more jobs. The thread ends after those that it has.
    pub fn close(&self) {
        let mut state = lock(&self.queue.state);
        state.closed = true;
        self.queue.wake(state);
    }

    pub fn is_spent(&self) -> bool {
        let state = lock(&self.queue.state);
        state.closed && state.finished == state.submitted
    }

    /// Waits for the thread of a closed stream.
    pub fn join(&self) {
        let thread = lock(&self.queue.state).thread.take();
        if let Some(thread) = thread {
            // Jobs cannot unwind, so the thread has no error to give.
            let _ = thread.join();
        }
    }
}

impl Queue {
    fn wake(&self, mut state: MutexGuard<'_, State>) {
        let idle = std::mem::take(&mut state.idle);
        drop(state);
        if idle {
            self.has_work.notify_one();
        }
    }

    fn serve(&self, engine: &Engine) {
        let mut state = lock(&self.state);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                drop(state);
                engine.run_job(job);
                state = lock(&self.state);
                state.finished += 1;
                if state.awaited.is_some_and(|count| count <= state.finished) {
                    state.awaited = None;
                    self.progressed.notify_all();
                }
            } else if state.closed {
                return;
            } else {
                state.idle = true;
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

pub struct Event {
    pub context: Handle,
    pub timed: bool,
    pub last: Mutex<Option<Recording>>,
}

/// One `cuEventRecord`.
#[derive(Clone)]
pub struct Recording {
    pub mark: Mark,
    pub time: Arc<OnceLock<Instant>>,
}

impl Event {
    pub fn recording(&self) -> Option<Recording> {
        lock(&self.last).clone()
    }
}
