//! Reads `VkSubmitInfo` and `VkSubmitInfo2` in place, and sends them down whole or in parts.

use std::ops::Range;

use ash::vk::{self, Handle, StructureType as Tag, TaggedStructure};

use super::COMMAND_BUFFERS;
use crate::{
    chain::{Chain, Valid, array},
    error::Result,
    next::Next,
    record::Finished,
    submit::{BatchPart, Operation, Submission},
};

/// The arguments of one submit command.
pub struct Batches<'a, B> {
    next: &'a Next,
    queue: vk::Queue,
    list: &'a [B],
}

/// One of the two submit structs.
pub trait Batch: TaggedStructure + Sized {
    fn waits(batch: Valid<Self>) -> impl Iterator<Item = Operation>;
    fn buffers(batch: Valid<Self>) -> impl Iterator<Item = vk::CommandBuffer>;
    fn signals(batch: Valid<Self>) -> impl Iterator<Item = Operation>;
    fn command(next: &Next) -> unsafe extern "system" fn(vk::Queue, u32, *const Self, vk::Fence) -> vk::Result;
    /// Lends `send` a struct for a part of the batch, with this chain.
    fn with_part(
        batch: Valid<Self>,
        part: &BatchPart,
        chain: Chain,
        send: impl FnOnce(*const Self) -> vk::Result,
    ) -> vk::Result;
}

impl<'a, B: Batch> Batches<'a, B> {
    /// # Safety
    /// The batches must be valid for submitting to this queue, which no other thread may use while the result lives.
    pub unsafe fn new(next: &'a Next, queue: vk::Queue, list: &'a [B]) -> Self {
        Self { next, queue, list }
    }

    fn batch(&self, index: usize) -> Valid<'a, B> {
        // SAFETY: `new` requires valid batches.
        unsafe { Valid::new(&self.list[index]) }
    }

    /// # Safety
    /// There must be `count` batches that are valid for the queue.
    unsafe fn send(&self, count: usize, batches: *const B, fence: vk::Fence) -> vk::Result {
        let _apart = self.next.signals_apart.hold();
        // SAFETY: the caller vouches for the batches. The program has called this command, so the driver has it.
        unsafe { B::command(self.next)(self.queue, count as u32, batches, fence) }
    }
}

impl<B: Batch> Submission for Batches<'_, B> {
    fn batch_count(&self) -> usize {
        self.list.len()
    }

    fn waits(&self, batch: usize) -> impl Iterator<Item = Operation> {
        B::waits(self.batch(batch))
    }

    fn buffers(&self, batch: usize) -> impl Iterator<Item = (vk::CommandBuffer, Option<&Finished>)> {
        B::buffers(self.batch(batch)).map(|handle| {
            // SAFETY: VUID-vkQueueSubmit-pCommandBuffers-00070 makes the buffer executable, so nothing changes it.
            (handle, unsafe { COMMAND_BUFFERS.get(handle.as_raw()) }.and_then(|buffer| buffer.finished()))
        })
    }

    fn signals(&self, batch: usize) -> impl Iterator<Item = Operation> {
        B::signals(self.batch(batch))
    }

    fn forward(&self, batches: Range<usize>, fence: vk::Fence) -> Result<()> {
        let batches = &self.list[batches];
        // SAFETY: these are the program's own batches.
        Ok(unsafe { self.send(batches.len(), batches.as_ptr(), fence) }.result()?)
    }

    fn submit_part(&self, batch: usize, part: &BatchPart, fence: vk::Fence) -> Result<()> {
        let mut chain = self.batch(batch).chain()?;
        chain.retain(|tag| match tag {
            // A part has values of its own. With one physical device, the second struct says nothing.
            Tag::TIMELINE_SEMAPHORE_SUBMIT_INFO | Tag::DEVICE_GROUP_SUBMIT_INFO => false,
            Tag::PROTECTED_SUBMIT_INFO
            | Tag::PERFORMANCE_QUERY_SUBMIT_INFO_KHR
            | Tag::LATENCY_SUBMISSION_PRESENT_ID_NV => true,
            // A frame boundary, or anything unknown, must come only once.
            _ => part.is_last,
        });
        // SAFETY: a part has pieces and semaphores of the valid batch, and the bridge's timelines with fresh values.
        Ok(B::with_part(self.batch(batch), part, chain, |info| unsafe { self.send(1, info, fence) }).result()?)
    }
}

/// The waits and the signals of a struct whose values are in its chain.
pub fn operations<'a, T: TaggedStructure>(
    info: Valid<'a, T>,
    waits: &'a [vk::Semaphore],
    signals: &'a [vk::Semaphore],
) -> [impl Iterator<Item = Operation> + use<'a, T>; 2] {
    let values = info.find::<vk::TimelineSemaphoreSubmitInfo>().copied().unwrap_or_default();
    // SAFETY: the struct is in a valid chain, so each of its arrays is null or has its count.
    let (wait_values, signal_values) = unsafe {
        (
            array(values.p_wait_semaphore_values, values.wait_semaphore_value_count),
            array(values.p_signal_semaphore_values, values.signal_semaphore_value_count),
        )
    };
    [with_values(waits, wait_values), with_values(signals, signal_values)]
}

/// A semaphore that has no value is a binary one.
pub fn with_values<'a>(semaphores: &'a [vk::Semaphore], values: &'a [u64]) -> impl Iterator<Item = Operation> {
    semaphores.iter().enumerate().map(|(index, &semaphore)| (semaphore, values.get(index).copied().unwrap_or(0)))
}

impl Batch for vk::SubmitInfo<'_> {
    fn waits(batch: Valid<Self>) -> impl Iterator<Item = Operation> {
        // SAFETY: VUID-VkSubmitInfo-pWaitSemaphores-parameter.
        let [waits, _] = operations(batch, unsafe { array(batch.p_wait_semaphores, batch.wait_semaphore_count) }, &[]);
        waits
    }

    fn buffers(batch: Valid<Self>) -> impl Iterator<Item = vk::CommandBuffer> {
        // SAFETY: VUID-VkSubmitInfo-pCommandBuffers-parameter.
        unsafe { array(batch.p_command_buffers, batch.command_buffer_count) }.iter().copied()
    }

    fn signals(batch: Valid<Self>) -> impl Iterator<Item = Operation> {
        // SAFETY: VUID-VkSubmitInfo-pSignalSemaphores-parameter.
        let [_, signals] =
            operations(batch, &[], unsafe { array(batch.p_signal_semaphores, batch.signal_semaphore_count) });
        signals
    }

    fn command(next: &Next) -> unsafe extern "system" fn(vk::Queue, u32, *const Self, vk::Fence) -> vk::Result {
        next.core.fp_v1_0().queue_submit
    }

    fn with_part(
        _: Valid<Self>,
        part: &BatchPart,
        mut chain: Chain,
        send: impl FnOnce(*const Self) -> vk::Result,
    ) -> vk::Result {
        let (waits, wait_values): (Vec<_>, Vec<_>) = part.waits.iter().copied().unzip();
        let (signals, signal_values): (Vec<_>, Vec<_>) = part.signals.iter().copied().unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; waits.len()];
        let values = vk::TimelineSemaphoreSubmitInfo { p_next: chain.head(), ..Default::default() }
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo { p_next: (&raw const values).cast(), ..Default::default() }
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(&part.buffers)
            .signal_semaphores(&signals);
        send((&raw const info).cast())
    }
}

impl Batch for vk::SubmitInfo2<'_> {
    fn waits(batch: Valid<Self>) -> impl Iterator<Item = Operation> {
        // SAFETY: VUID-VkSubmitInfo2-pWaitSemaphoreInfos-parameter.
        let waits = unsafe { array(batch.p_wait_semaphore_infos, batch.wait_semaphore_info_count) };
        waits.iter().map(|wait| (wait.semaphore, wait.value))
    }

    fn buffers(batch: Valid<Self>) -> impl Iterator<Item = vk::CommandBuffer> {
        // SAFETY: VUID-VkSubmitInfo2-pCommandBufferInfos-parameter.
        let buffers = unsafe { array(batch.p_command_buffer_infos, batch.command_buffer_info_count) };
        buffers.iter().map(|info| info.command_buffer)
    }

    fn signals(batch: Valid<Self>) -> impl Iterator<Item = Operation> {
        // SAFETY: VUID-VkSubmitInfo2-pSignalSemaphoreInfos-parameter.
        let signals = unsafe { array(batch.p_signal_semaphore_infos, batch.signal_semaphore_info_count) };
        signals.iter().map(|signal| (signal.semaphore, signal.value))
    }

    fn command(next: &Next) -> unsafe extern "system" fn(vk::Queue, u32, *const Self, vk::Fence) -> vk::Result {
        next.core.fp_v1_3().queue_submit2
    }

    fn with_part(
        batch: Valid<Self>,
        part: &BatchPart,
        mut chain: Chain,
        send: impl FnOnce(*const Self) -> vk::Result,
    ) -> vk::Result {
        let infos = |operations: &[Operation]| -> Vec<_> {
            let all = vk::SemaphoreSubmitInfo::default().stage_mask(vk::PipelineStageFlags2::ALL_COMMANDS);
            operations.iter().map(|&(semaphore, value)| all.semaphore(semaphore).value(value)).collect()
        };
        let (waits, signals) = (infos(&part.waits), infos(&part.signals));
        let buffers: Vec<_> =
            part.buffers.iter().map(|&buffer| vk::CommandBufferSubmitInfo::default().command_buffer(buffer)).collect();
        let info = vk::SubmitInfo2 { p_next: chain.head(), flags: batch.flags, ..Default::default() }
            .wait_semaphore_infos(&waits)
            .command_buffer_infos(&buffers)
            .signal_semaphore_infos(&signals);
        send((&raw const info).cast())
    }
}
