//! Submits cut command buffers piece by piece, with the work of each cut between two timeline semaphores.
//!
//! No thread of the layer touches a `VkQueue` or a command pool.

mod bridge;
mod drain;
mod order;
mod scheduler;
mod submission;
mod timeline;
mod worker;

use std::{ops::Range, sync::Arc};

use ash::vk;
use parking_lot::Mutex;

use self::bridge::Bridge;
pub use self::{
    order::Binary,
    scheduler::Scheduler,
    submission::{BatchPart, Operation, Submission},
};
use crate::{
    check,
    error::{Context, Error, Result},
    record::{Finished, Recorder, Work},
    trace,
};

pub struct Queue {
    handle: vk::Queue,
    pub scheduler: Arc<Scheduler>,
    recorder: Arc<Recorder>,
    /// Made at the first hop. The program's own locking keeps this one from being contended.
    bridge: Mutex<Option<Bridge>>,
}

impl Queue {
    pub fn new(handle: vk::Queue, scheduler: Arc<Scheduler>, recorder: Arc<Recorder>) -> Self {
        scheduler.drain.add_queue(handle);
        Self { handle, scheduler, recorder, bridge: Mutex::default() }
    }

    pub fn submit(&self, submission: &impl Submission, fence: vk::Fence) -> vk::Result {
        self.scheduler.poll_shaders();
        let mut first = 0;
        self.scheduler.tell_checker(|order| first = self.list_for_checker(order, submission, fence));
        match self.submit_batches(submission, fence) {
            Ok(()) => {
                self.scheduler.note_fence(self.handle, fence);
                vk::Result::SUCCESS
            }
            Err(error) if self.scheduler.is_lost() => self.scheduler.observe_loss(error.code()),
            Err(error) => {
                self.scheduler.tell_checker(|order| order.retract(first));
                self.scheduler
                    .retract_signals((0..submission.batch_count()).flat_map(|batch| submission.signals(batch)));
                self.recorder.messengers.fail(&error)
            }
        }
    }

    /// Comes before any of the launches can run. Returns the number of the submission's first command.
    fn list_for_checker(&self, order: &mut check::CommandOrder, submission: &impl Submission, fence: vk::Fence) -> u64 {
        let first = order.submitted();
        order.use_queue(self.handle);
        for batch in 0..submission.batch_count() {
            submission.waits(batch).for_each(|wait| order.wait(wait));
            for recording in submission.buffers(batch).filter_map(|(_, recording)| recording) {
                recording.for_each_step(|step| order.submit(step));
            }
            submission.signals(batch).for_each(|signal| order.signal(signal));
        }
        order.signal_fence(fence);
        first
    }

    /// Runs `call`, a present or a sparse bind, once the semaphores that it waits for allow it.
    pub fn forward(
        &self,
        waits: impl Iterator<Item = Operation>,
        signals: impl Iterator<Item = Operation>,
        fence: vk::Fence,
        call: impl FnOnce() -> vk::Result,
    ) -> vk::Result {
        let waits = waits.inspect(|&wait| self.scheduler.tell_checker(|order| order.wait(wait)));
        let relays = self.scheduler.note_waits(self.handle, waits);
        match relays.and_then(|relays| self.scheduler.wait_for_relays(&relays)) {
            Ok(()) => {
                self.scheduler.note_signals(self.handle, signals);
                self.scheduler.note_fence(self.handle, fence);
                let _using = self.scheduler.drain.use_queues();
                call()
            }
            Err(error) => self.scheduler.observe_loss(error.code()),
        }
    }

    /// Whether the host relay has work of this queue that has not ended.
    pub fn is_relaying(&self) -> bool {
        self.bridge.lock().as_ref().is_some_and(Bridge::is_relaying)
    }

    fn submit_batches(&self, submission: &impl Submission, fence: vk::Fence) -> Result<()> {
        // Batches with no cut go down as they are, together where possible. This many have gone.
        let (count, mut sent) = (submission.batch_count(), 0);
        // Vulkan lets a submission fail only if nothing of it has happened. Otherwise the device is lost.
        let fail = |error: Error, sent| if sent > 0 { self.scheduler.lose(error) } else { error };
        let forward = |batches: Range<usize>, fence| {
            let (sent, _using) = (batches.start, self.scheduler.drain.use_queues());
            submission.forward(batches, fence).context("vkQueueSubmit").map_err(|error| fail(error, sent))
        };

        for batch in 0..count {
            let relays = self.scheduler.note_waits(self.handle, submission.waits(batch))?;
            let mut has_cuts = false;
            for recording in submission.buffers(batch).filter_map(|(_, recording)| recording) {
                self.prepare(recording);
                has_cuts |= !recording.cuts.is_empty() || !recording.after_pass.is_empty();
            }
            if (has_cuts || !relays.is_empty()) && sent < batch {
                forward(sent..batch, vk::Fence::null())?;
                sent = batch;
            }
            self.scheduler.wait_for_relays(&relays)?;
            if has_cuts {
                let fence = if batch + 1 == count { fence } else { vk::Fence::null() };
                self.submit_in_parts(submission, batch, fence).map_err(|error| fail(error, sent))?;
                sent = batch + 1;
            }
            self.scheduler.note_signals(self.handle, submission.signals(batch));
        }
        if sent < count || count == 0 {
            self.scheduler.check()?;
            forward(sent..count, fence)?;
        }
        Ok(())
    }

    /// Does on the host what must be done before a recording runs.
    fn prepare(&self, recording: &Finished) {
        recording.timestamps.iter().for_each(|(timestamps, labels)| timestamps.begin_submission(labels));
        recording.heap_tables.iter().for_each(|table| self.recorder.read_heaps(Some(table)));
        if self.recorder.queries.any_split() {
            for error in recording.query_events.iter().filter_map(|event| self.recorder.queries.apply(event).err()) {
                self.recorder.messengers.report(&error);
            }
        }
    }

    /// The program's waits go on the first part, and its signals and fence on the last.
    fn submit_in_parts(&self, submission: &impl Submission, batch: usize, fence: vk::Fence) -> Result<()> {
        let _span = trace::span("submit", "submit pieces");
        check_suspended_passes(submission.buffers(batch).filter_map(|(_, recording)| recording))?;
        let (mut bridge, mut has_started) = (self.bridge.lock(), false);
        let mut submit = |part: &BatchPart, fence| {
            let _using = self.scheduler.drain.use_queues();
            let submitted =
                submission.submit_part(batch, part, fence).context("submitting a piece of a command buffer");
            let is_first = !std::mem::replace(&mut has_started, true);
            submitted.map_err(|error| if is_first { error } else { self.scheduler.lose(error) })
        };

        let mut part = BatchPart { waits: submission.waits(batch).collect(), ..BatchPart::default() };
        let mut after_pass = Vec::new();
        for (buffer, recording) in submission.buffers(batch) {
            part.buffers.push(buffer);
            for cut in recording.into_iter().flat_map(|recording| &recording.cuts) {
                if cut.work.needs_hop() {
                    let bridge = match &mut *bridge {
                        Some(bridge) => bridge,
                        empty => empty.insert(self.new_bridge()?),
                    };
                    let (signal, wait) = bridge.next_hop();
                    part.signals.push(signal);
                    submit(&part, vk::Fence::null())?;
                    bridge.cross(self.handle, &cut.work).map_err(|error| self.scheduler.lose(error))?;
                    part = BatchPart {
                        waits: vec![wait],
                        buffers: Vec::from_iter(cut.after_work),
                        ..BatchPart::default()
                    };
                }
                if matches!(cut.work, Work::PassEnd) {
                    part.buffers.append(&mut after_pass);
                }
                part.buffers.push(cut.next_piece);
            }
            after_pass.extend(recording.into_iter().flat_map(|recording| &recording.after_pass));
        }
        submit(&BatchPart { signals: submission.signals(batch).collect(), is_last: true, ..part }, fence)
    }

    /// A lack of host memory is the one error that `vkQueueSubmit` may give for this without losing the device.
    fn new_bridge(&self) -> Result<Bridge> {
        let bridge = Bridge::new(&self.scheduler, self.recorder.sides.cuda.as_deref());
        bridge
            .context(if self.recorder.sides.cuda.is_some() {
                "joining a queue to CUDA"
            } else {
                "starting a queue's relay"
            })
            .map_err(|error| error.with_code(vk::Result::ERROR_OUT_OF_HOST_MEMORY))
    }
}

/// Checks that the dispatches which a batch's buffers leave for the end of a pass all find a cut there.
fn check_suspended_passes<'a>(recordings: impl Iterator<Item = &'a Finished>) -> Result<()> {
    let mut are_waiting = false;
    for recording in recordings {
        if are_waiting && recording.ends_pass_without_cut() {
            break;
        }
        are_waiting &= !recording.cuts.iter().any(|cut| matches!(cut.work, Work::PassEnd));
        are_waiting |= !recording.after_pass.is_empty();
    }
    let message = "a launch waits for the end of its suspended render pass, but no command buffer of the batch can be cut \
                   there; begin recording the one that ends the pass after the function is made";
    if are_waiting { Err(Error::new(vk::Result::ERROR_UNKNOWN, message)) } else { Ok(()) }
}
