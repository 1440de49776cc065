//! What one device's queues share: the order between them, and the latch for the device's loss.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use ash::vk::{self, Handle, Result as Code};
use parking_lot::Mutex;

use super::{
    Operation,
    drain::Drain,
    order::{Binary, Counter, SignalOrder},
    timeline,
};
use crate::{
    check::{self, Checker},
    error::{Error, Result},
    exit,
    messenger::Messengers,
    next::Next,
    side::{Sides, shader::ShaderSide},
};

/// How long a wait goes on before it looks at the latch.
const SLICE: Duration = Duration::from_millis(200);

pub struct Scheduler {
    pub next: Arc<Next>,
    messengers: Arc<Messengers>,
    /// Shaders leave their faults and their output in memory, for the host to find.
    shaders: Option<Arc<ShaderSide>>,
    /// If launches are checked.
    checker: Option<Arc<Checker>>,
    pub drain: Drain,
    order: Mutex<SignalOrder>,
    lost: AtomicBool,
    /// Why the device was lost, until the program's messengers have been told.
    unreported_loss: Mutex<Option<Error>>,
}

impl Scheduler {
    pub fn new(next: Arc<Next>, messengers: Arc<Messengers>, sides: &Sides) -> Self {
        Self {
            drain: Drain::new(&next),
            next,
            messengers,
            shaders: sides.shader.clone(),
            checker: sides.checking().cloned(),
            order: Mutex::default(),
            lost: AtomicBool::new(false),
            unreported_loss: Mutex::default(),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_lost() { Err(Code::ERROR_DEVICE_LOST.into()) } else { Ok(()) }
    }

    /// Latches the loss. Signals that the program will now never send are sent for it, so that every queue drains.
    pub fn lose(&self, cause: Error) -> Error {
        let error = Error::new(Code::ERROR_DEVICE_LOST, format_args!("the device is lost: {cause}"));
        let mut unreported_loss = self.unreported_loss.lock();
        if !self.lost.swap(true, SeqCst) {
            tracing::error!("{error}");
            *unreported_loss = Some(error.clone());
            drop(unreported_loss);
            let order = self.order.lock();
            order
                .awaited_from_program(self.counter())
                .into_iter()
                .for_each(|signal| timeline::signal_anyway(&self.next, signal));
        }
        error
    }

    /// Prints what shaders have printed, and latches a fault of theirs.
    #[inline]
    pub(super) fn poll_shaders(&self) {
        if let Some(Err(fault)) = self.shaders.as_ref().map(|shaders| shaders.poll()) {
            self.lose(fault);
            self.drain.run(&self.next);
        }
    }

    /// Tells the checker of something that orders commands, if it is on.
    #[inline]
    pub fn tell_checker(&self, tell: impl FnOnce(&mut check::CommandOrder)) {
        if let Some(checker) = &self.checker {
            checker.note(tell);
            checker.deliver(&self.messengers);
        }
    }

    /// The same, if a wait of the host has given `result` because the work had ended.
    pub fn after_wait(&self, result: Code, tell: impl FnOnce(&mut check::CommandOrder)) -> Code {
        if matches!(result, Code::SUCCESS | Code::EVENT_SET) {
            self.tell_checker(tell);
        }
        result
    }

    /// What a call of the program's returns, given what the driver said.
    pub fn observe_loss(&self, result: Code) -> Code {
        self.poll_shaders();
        self.checker.iter().for_each(|checker| checker.deliver(&self.messengers));
        if !self.is_lost() {
            return result;
        }
        let unreported_loss = self.unreported_loss.lock().take();
        unreported_loss.inspect(|cause| self.messengers.deliver(cause));
        Code::ERROR_DEVICE_LOST
    }

    /// Waits in slices, since what the program waits for may never be submitted once the device is lost.
    pub fn wait(&self, timeout: u64, wait: impl Fn(u64) -> Code) -> Code {
        exit::resume();
        let mut left = timeout;
        loop {
            // The program takes a loss to mean that its work has ended, so the driver gets a whole slice to end it.
            let was_lost = self.is_lost();
            let slice = left.min(SLICE.as_nanos() as u64);
            let result = wait(slice);
            left -= slice;
            if result != Code::TIMEOUT || left == 0 || was_lost {
                return self.observe_loss(result);
            }
            self.poll_shaders();
        }
    }

    /// Makes the program's call that waits for one queue, or for all.
    pub fn wait_idle(&self, wait: impl FnOnce() -> Code) -> Code {
        exit::resume();
        let using = self.drain.use_queues();
        let result = wait();
        drop(using);
        self.after_wait(self.observe_loss(result), check::CommandOrder::order_all)
    }

    pub fn add_timeline(&self, semaphore: vk::Semaphore) {
        self.order.lock().add_timeline(semaphore);
        self.tell_checker(|order| order.add_timeline(semaphore));
    }

    /// Comes before the semaphore is destroyed.
    pub fn remove_semaphore(&self, semaphore: vk::Semaphore) {
        self.order.lock().remove(semaphore);
        self.tell_checker(|order| order.remove_semaphore(semaphore));
    }

    pub fn remove_fence(&self, fence: vk::Fence) {
        self.order.lock().remove_fence(fence);
    }

    /// Waits until a signal may be exported as a sync fd, which has the rules of a wait.
    pub fn settle(&self, binary: Binary) {
        exit::resume();
        // The checker will not see the wait for the descriptor.
        self.tell_checker(check::CommandOrder::order_all);
        let relays = self.order.lock().take_binary(binary, self.counter());
        // After a loss the export is as good as it can be.
        let _ = self.wait_for_relays(&relays);
    }

    /// Gives the relays that must signal before these waits are submitted.
    pub(super) fn note_waits(
        &self,
        queue: vk::Queue,
        waits: impl Iterator<Item = Operation>,
    ) -> Result<Vec<Operation>> {
        let mut relays = Vec::new();
        for wait in waits {
            relays.extend(self.order.lock().wait(queue, wait, self.counter()));
        }
        // This comes second: either `lose` sees the waits, or they are not submitted.
        self.check().map(|()| relays)
    }

    pub(super) fn note_signals(&self, queue: vk::Queue, signals: impl Iterator<Item = Operation>) {
        signals.for_each(|signal| self.order.lock().signal(queue, signal, self.counter()));
    }

    /// Only an export depends on when a fence's signal can come.
    pub(super) fn note_fence(&self, queue: vk::Queue, fence: vk::Fence) {
        if self.next.get_fence_fd.is_some() && !fence.is_null() {
            self.order.lock().signal_binary(queue, Binary::Fence(fence), self.counter());
        }
    }

    pub(super) fn retract_signals(&self, signals: impl Iterator<Item = Operation>) {
        signals.for_each(|signal| self.order.lock().retract(signal));
    }

    pub(super) fn note_relay(&self, queue: vk::Queue, wait: Operation) {
        self.order.lock().relay(queue, wait);
    }

    pub(super) fn is_unblocked(&self, queue: vk::Queue) -> bool {
        self.order.lock().is_unblocked(queue, self.counter())
    }

    pub(super) fn wait_for_relays(&self, relays: &[Operation]) -> Result<()> {
        for &relay in relays {
            while !timeline::wait(&self.next, relay, SLICE).map_err(|code| self.lose(code.into()))? {
                self.check()?;
            }
        }
        Ok(())
    }

    /// A value that cannot be read counts as reached: the driver has lost the device, and nothing waits any more.
    fn counter(&self) -> impl Counter {
        // SAFETY: the order names only live timelines, and its lock holds back their destruction.
        |semaphore| unsafe { self.next.core.get_semaphore_counter_value(semaphore) }.unwrap_or(u64::MAX)
    }
}
