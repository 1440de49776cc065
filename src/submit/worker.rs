//! A queue's thread. It is the host relay, and it watches for faults in work that went by exported semaphores.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Scheduler,
    timeline::{self, Timeline},
};
use crate::{
    error::{Context, Error, Result},
    exit,
    record::Work,
    side::cuda::{Join, Run},
    thread::Thread,
};

/// How often it looks for a fault. After one, CUDA never signals its semaphore.
const POLL: Duration = Duration::from_millis(50);
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

/// What the worker shares with its bridge.
pub struct Link {
    pub scheduler: Arc<Scheduler>,
    /// `None` on a device without CUDA, whose hops only add up queries.
    pub join: Option<Join>,
    pub to_work: Timeline,
    pub from_work: Timeline,
}

impl Link {
    pub fn join(&self) -> Result<&Join> {
        self.join.as_ref().ok_or_else(|| Error::refused("the device has no CUDA driver"))
    }
}

pub struct Worker {
    inbox: Arc<Inbox>,
    _thread: Thread,
}

#[derive(Default)]
struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    relays: VecDeque<(u64, Work)>,
    /// The number of those, and of the one that has been taken and whose work has not ended.
    unfinished: usize,
    /// The last hop that CUDA is to signal, while it may not have.
    watched: Option<(u64, Weak<Run>)>,
    stop: bool,
}

impl Worker {
    pub fn start(link: Arc<Link>) -> Result<Self> {
        let inbox = Arc::<Inbox>::default();
        let task = Task { link, inbox: inbox.clone() };
        Ok(Self { inbox, _thread: Thread::spawn("cuvee-queue", move || task.run())? })
    }

    pub fn relay(&self, hop: u64, work: Work) {
        let mut state = self.inbox.state.lock();
        state.relays.push_back((hop, work));
        state.unfinished += 1;
        drop(state);
        self.inbox.changed.notify_one();
    }

    pub fn is_relaying(&self) -> bool {
        self.inbox.state.lock().unfinished > 0
    }

    pub fn watch(&self, hop: u64, run: &Arc<Run>) {
        if self.inbox.state.lock().watched.replace((hop, Arc::downgrade(run))).is_none() {
            self.inbox.changed.notify_one();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.inbox.state.lock().stop = true;
        self.inbox.changed.notify_one();
    }
}

struct Task {
    link: Arc<Link>,
    inbox: Arc<Inbox>,
}

impl Task {
    fn run(&self) {
        let mut state = self.inbox.state.lock();
        while !state.stop {
            if let Some((hop, work)) = state.relays.pop_front() {
                MutexGuard::unlocked(&mut state, || exit::guarded(|| self.relay(hop, work)));
            } else if state.watched.is_none() {
                self.inbox.changed.wait(&mut state);
            } else if self.inbox.changed.wait_for(&mut state, POLL).timed_out() {
                MutexGuard::unlocked(&mut state, || exit::guarded(|| self.look_for_fault()));
            }
        }
        if let Some((hop, _)) = state.watched.take() {
            drop(state);
            self.drain(hop);
        }
    }

    /// A program may destroy a device that the Vulkan driver has lost before the next look for a fault. The stream would
    /// then wait for good, and so would every release in its context.
    fn drain(&self, hop: u64) {
        let Link { scheduler, join: Some(join), to_work, .. } = &*self.link else { return };
        timeline::signal_anyway(&scheduler.next, (to_work.handle, hop));
        // A lost driver may ignore the signal, so this wait has an end.
        let start = Instant::now();
        while matches!(join.is_idle(|| None), Ok(false)) && start.elapsed() < LONGEST_DRAIN {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn relay(&self, hop: u64, work: Work) {
        let Link { scheduler, to_work, from_work, .. } = &*self.link;
        let outcome = loop {
            let is_due = timeline::wait(&scheduler.next, (to_work.handle, hop), POLL);
            exit::checkpoint();
            match is_due.context("waiting for a piece") {
                Ok(true) if scheduler.is_lost() => break Ok(()),
                Ok(true) => {
                    let work = AssertUnwindSafe(|| self.perform(&work));
                    break catch_unwind(work).unwrap_or_else(|_| Err(Error::refused("an internal error in the relay")));
                }
                Ok(false) if self.inbox.state.lock().stop => return,
                Ok(false) => self.look_for_fault(),
                Err(error) => break Err(error),
            }
        };
        // Once the signal is out, the program may reset its command buffer, and the run's graph should then be free.
        drop(work);
        self.inbox.state.lock().unfinished -= 1;
        let signal = (from_work.handle, hop);
        if let Err(error) =
            outcome.and_then(|()| timeline::signal(&scheduler.next, signal).context("vkSignalSemaphore"))
        {
            scheduler.lose(error);
            timeline::signal_anyway(&scheduler.next, signal);
        }
    }

    fn perform(&self, work: &Work) -> Result<()> {
        match work {
            Work::Kernels(run, labels) => self.link.join()?.run(run, labels).map_err(|error| match labels.is_empty() {
                true => error,
                false => Error::new(error.code(), format_args!("{error}; inside `{}`", labels.join("` > `"))),
            }),
            Work::QueryResults(staged) => {
                // SAFETY: the piece before the cut has signalled, and the one after it waits for this relay.
                unsafe { staged.add_parts() };
                Ok(())
            }
            Work::PassEnd | Work::Dispatch(_) => Ok(()),
        }
    }

    fn look_for_fault(&self) {
        let Link { scheduler, join: Some(join), to_work, from_work } = &*self.link else { return };
        let Some((hop, run)) = self.inbox.state.lock().watched.clone() else { return };
        match join.is_idle(|| run.upgrade()) {
            Ok(true) => {}
            Ok(false) => {
                // If the Vulkan driver has lost the device, it is CUDA that waits in vain.
                if let Err(code) = to_work.value() {
                    scheduler.lose(code.into());
                    timeline::signal_anyway(&scheduler.next, (to_work.handle, hop));
                }
                return;
            }
            Err(error) => drop(scheduler.lose(error)),
        }
        if scheduler.is_lost() {
            timeline::signal_anyway(&scheduler.next, (from_work.handle, hop));
        }
        self.inbox.state.lock().watched.take_if(|watched| watched.0 == hop);
    }
}
