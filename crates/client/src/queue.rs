//! Queues and submission.

use std::time::Duration;

use anyhow::Result;
use ash::vk;

use crate::{Commands, Device, Fence, Pool, Semaphore};

/// One of a device's queues. Threads may share it.
#[derive(Clone)]
pub struct Queue {
    device: Device,
    index: usize,
}

/// One batch of a submission. The value beside a binary semaphore is ignored.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    waits: Vec<vk::Semaphore>,
    wait_values: Vec<u64>,
    wait_stages: Vec<vk::PipelineStageFlags>,
    commands: Vec<vk::CommandBuffer>,
    signals: Vec<vk::Semaphore>,
    signal_values: Vec<u64>,
}

impl Batch {
    pub fn of(commands: &Commands) -> Self {
        Self::default().then(commands)
    }

    /// Appends a command buffer.
    pub fn then(mut self, commands: &Commands) -> Self {
        self.commands.push(commands.handle());
        self
    }

    pub fn wait(self, semaphore: &Semaphore, value: u64) -> Self {
        self.wait_at(vk::PipelineStageFlags::ALL_COMMANDS, semaphore, value)
    }

    pub fn wait_at(mut self, stages: vk::PipelineStageFlags, semaphore: &Semaphore, value: u64) -> Self {
        self.waits.push(**semaphore);
        self.wait_values.push(value);
        self.wait_stages.push(stages);
        self
    }

    pub fn signal(mut self, semaphore: &Semaphore, value: u64) -> Self {
        self.signals.push(**semaphore);
        self.signal_values.push(value);
        self
    }

    fn values(&self) -> vk::TimelineSemaphoreSubmitInfo<'_> {
        vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&self.wait_values)
            .signal_semaphore_values(&self.signal_values)
    }

    fn info<'a>(&'a self, values: &'a mut vk::TimelineSemaphoreSubmitInfo<'_>) -> vk::SubmitInfo<'a> {
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&self.waits)
            .wait_dst_stage_mask(&self.wait_stages)
            .command_buffers(&self.commands)
            .signal_semaphores(&self.signals);
        if self.waits.is_empty() && self.signals.is_empty() { info } else { info.push_next(values) }
    }
}

/// A batch in the form that `vkQueueSubmit2` takes.
struct Batch2 {
    waits: Vec<vk::SemaphoreSubmitInfo<'static>>,
    commands: Vec<vk::CommandBufferSubmitInfo<'static>>,
    signals: Vec<vk::SemaphoreSubmitInfo<'static>>,
}

impl Batch2 {
    fn new(batch: &Batch) -> Self {
        let operation = |(&semaphore, &value), stages: vk::PipelineStageFlags| {
            let stages = vk::PipelineStageFlags2::from_raw(stages.as_raw().into());
            vk::SemaphoreSubmitInfo::default().semaphore(semaphore).value(value).stage_mask(stages)
        };
        let waits = batch.waits.iter().zip(&batch.wait_values).zip(&batch.wait_stages);
        let signals = batch.signals.iter().zip(&batch.signal_values);
        Self {
            waits: waits.map(|(wait, &stages)| operation(wait, stages)).collect(),
            commands: batch
                .commands
                .iter()
                .map(|&it| vk::CommandBufferSubmitInfo::default().command_buffer(it))
                .collect(),
            signals: signals.map(|signal| operation(signal, vk::PipelineStageFlags::ALL_COMMANDS)).collect(),
        }
    }

    fn info(&self) -> vk::SubmitInfo2<'_> {
        vk::SubmitInfo2::default()
            .wait_semaphore_infos(&self.waits)
            .command_buffer_infos(&self.commands)
            .signal_semaphore_infos(&self.signals)
    }
}

impl Device {
    /// The first queue.
    pub fn queue(&self) -> Queue {
        Queue { device: self.clone(), index: 0 }
    }

    pub fn queues(&self) -> Vec<Queue> {
        (0..self.queue_slots().len()).map(|index| Queue { device: self.clone(), index }).collect()
    }

    /// A primary command buffer for the first queue, in a pool of its own, not yet begun.
    pub fn commands(&self) -> Result<Commands> {
        self.queue().pool()?.primary()
    }

    /// Records a reusable command buffer for the first queue. See `Commands::record`.
    pub fn record(&self, record: impl FnOnce(&Commands)) -> Result<Commands> {
        let commands = self.commands()?;
        commands.record(vk::CommandBufferUsageFlags::empty(), record)?;
        Ok(commands)
    }

    /// Records commands, runs them on the first queue and waits.
    pub fn run(&self, record: impl FnOnce(&Commands)) -> Result<()> {
        let commands = self.commands()?;
        commands.record(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, record)?;
        self.queue().execute(&commands)
    }
}

impl Queue {
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn family(&self) -> u32 {
        self.device.queue_slots()[self.index].family
    }

    /// A pool for this queue's family, whose buffers can be reset one by one.
    pub fn pool(&self) -> Result<Pool> {
        self.pool_with(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
    }

    pub fn pool_with(&self, flags: vk::CommandPoolCreateFlags) -> Result<Pool> {
        Pool::new(&self.device, self.family(), flags)
    }

    /// Makes a Vulkan call with the queue locked. See `Device::call`.
    pub fn call<T>(&self, name: &str, call: impl FnOnce(vk::Queue) -> Result<T, vk::Result>) -> Result<T> {
        let handle = self.device.queue_slots()[self.index].handle.lock();
        self.device.call(name, || call(*handle))
    }

    /// `vkQueueSubmit`.
    pub fn submit(&self, batches: &[Batch], fence: Option<&Fence>) -> Result<()> {
        let mut values: Vec<_> = batches.iter().map(Batch::values).collect();
        let infos: Vec<_> = batches.iter().zip(&mut values).map(|(batch, values)| batch.info(values)).collect();
        let fence = fence.map_or(vk::Fence::null(), |fence| **fence);
        // SAFETY: the queue is locked and `infos` points at live vectors.
        self.call("vkQueueSubmit", |queue| unsafe { self.device.queue_submit(queue, &infos, fence) })
    }

    /// `vkQueueSubmit2`. Needs Vulkan 1.3.
    pub fn submit2(&self, batches: &[Batch], fence: Option<&Fence>) -> Result<()> {
        let batches: Vec<_> = batches.iter().map(Batch2::new).collect();
        let infos: Vec<_> = batches.iter().map(Batch2::info).collect();
        let fence = fence.map_or(vk::Fence::null(), |fence| **fence);
        // SAFETY: the queue is locked and `infos` points at live vectors.
        self.call("vkQueueSubmit2", |queue| unsafe { self.device.queue_submit2(queue, &infos, fence) })
    }

    pub fn wait_idle(&self) -> Result<()> {
        // SAFETY: the queue is locked.
        self.call("vkQueueWaitIdle", |queue| unsafe { self.device.queue_wait_idle(queue) })
    }

    /// Submits one command buffer and waits for it with a fence.
    pub fn execute(&self, commands: &Commands) -> Result<()> {
        let fence = self.device.fence()?;
        self.submit(&[Batch::of(commands)], Some(&fence))?;
        fence.wait(Duration::MAX)
    }
}
