//! Command pools and command buffers.

use std::rc::Rc;

use anyhow::Result;
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use bytemuck::Pod;

use crate::{Device, Extent, Owned, Pipeline};

/// A command pool. Like its buffers it stays on one thread, which is how Vulkan's locking rule is kept. To submit
/// from another thread, send it a `Batch`.
#[derive(Clone)]
pub struct Pool(Rc<Owned<vk::CommandPool>>);

/// A command buffer.
pub struct Commands {
    pool: Pool,
    handle: vk::CommandBuffer,
    level: vk::CommandBufferLevel,
    /// How many messages the instance had when recording began. Later ones may explain why it fails.
    seen: std::cell::Cell<usize>,
}

impl Pool {
    /// `family` is that of one of the device's queues.
    pub(crate) fn new(device: &Device, family: u32, flags: vk::CommandPoolCreateFlags) -> Result<Self> {
        let info = vk::CommandPoolCreateInfo::default().flags(flags).queue_family_index(family);
        // SAFETY: the device has a queue of this family.
        Ok(Self(Rc::new(device.own("vkCreateCommandPool", || unsafe { device.create_command_pool(&info, None) })?)))
    }

    pub fn handle(&self) -> vk::CommandPool {
        **self.0
    }

    pub fn primary(&self) -> Result<Commands> {
        self.allocate(vk::CommandBufferLevel::PRIMARY)
    }

    pub fn secondary(&self) -> Result<Commands> {
        self.allocate(vk::CommandBufferLevel::SECONDARY)
    }

    fn allocate(&self, level: vk::CommandBufferLevel) -> Result<Commands> {
        let device = self.0.device();
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(self.handle()).level(level).command_buffer_count(1);
        // SAFETY: the pool is alive and on this thread alone.
        let handles = device.call("vkAllocateCommandBuffers", || unsafe { device.allocate_command_buffers(&info) })?;
        Ok(Commands { pool: self.clone(), handle: handles[0], level, seen: 0.into() })
    }

    pub fn reset(&self, flags: vk::CommandPoolResetFlags) -> Result<()> {
        let device = self.0.device();
        // SAFETY: the pool is alive and on this thread alone.
        device.call("vkResetCommandPool", || unsafe { device.reset_command_pool(self.handle(), flags) })
    }
}

impl Commands {
    pub fn device(&self) -> &Device {
        self.pool.0.device()
    }

    pub fn handle(&self) -> vk::CommandBuffer {
        self.handle
    }

    /// Begins, calls `record` and ends. A primary buffer gets a full barrier at each end, so that it sees all earlier
    /// work and the host sees its results. Use `begin` and `end` to record nothing but your own commands.
    pub fn record(&self, flags: vk::CommandBufferUsageFlags, record: impl FnOnce(&Self)) -> Result<()> {
        let is_primary = self.level == vk::CommandBufferLevel::PRIMARY;
        self.begin(flags)?;
        if is_primary {
            self.barrier();
        }
        record(self);
        if is_primary {
            let after = Stage::ALL_COMMANDS | Stage::HOST;
            self.memory_barrier(
                (Stage::ALL_COMMANDS, Access::MEMORY_WRITE),
                (after, Access::MEMORY_READ | Access::HOST_READ),
            );
        }
        self.end()
    }

    pub fn begin(&self, flags: vk::CommandBufferUsageFlags) -> Result<()> {
        self.begin_inheriting(flags, &vk::CommandBufferInheritanceInfo::default())
    }

    /// Begins a buffer. A primary one ignores `inheritance`.
    pub fn begin_inheriting(
        &self,
        flags: vk::CommandBufferUsageFlags,
        inheritance: &vk::CommandBufferInheritanceInfo<'_>,
    ) -> Result<()> {
        let device = self.device();
        let mut info = vk::CommandBufferBeginInfo::default().flags(flags);
        if self.level == vk::CommandBufferLevel::SECONDARY {
            info = info.inheritance_info(inheritance);
        }
        self.seen.set(device.adapter().instance.messages().count());
        // SAFETY: the buffer is on this thread alone, and `info` points at a live borrow.
        device.call("vkBeginCommandBuffer", || unsafe { device.begin_command_buffer(self.handle, &info) })
    }

    /// Ends a buffer. An error quotes the messages since it began.
    pub fn end(&self) -> Result<()> {
        let messages = self.device().adapter().instance.messages();
        // SAFETY: the buffer is alive and on this thread alone.
        unsafe { self.device().end_command_buffer(self.handle) }
            .map_err(|result| messages.explain(result, "vkEndCommandBuffer", self.seen.get()))
    }

    pub fn reset(&self, flags: vk::CommandBufferResetFlags) -> Result<()> {
        // SAFETY: the buffer is alive and on this thread alone.
        self.device().call("vkResetCommandBuffer", || unsafe { self.device().reset_command_buffer(self.handle, flags) })
    }

    /// Gives up the buffer without freeing it, which is left to the destruction of its pool.
    pub fn leave_to_pool(mut self) {
        self.handle = vk::CommandBuffer::null();
    }

    /// Orders every earlier command and write before every later one.
    pub fn barrier(&self) {
        let all = Access::MEMORY_READ | Access::MEMORY_WRITE;
        self.memory_barrier((Stage::ALL_COMMANDS, Access::MEMORY_WRITE), (Stage::ALL_COMMANDS, all));
    }

    pub fn memory_barrier(&self, before: (Stage, Access), after: (Stage, Access)) {
        let barrier = [vk::MemoryBarrier::default().src_access_mask(before.1).dst_access_mask(after.1)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: the barrier names no object.
        unsafe { self.device().cmd_pipeline_barrier(self.handle, before.0, after.0, flags, &barrier, &[], &[]) }
    }

    pub fn bind(&self, pipeline: &Pipeline) {
        // SAFETY: the pipeline is alive.
        unsafe { self.device().cmd_bind_pipeline(self.handle, pipeline.bind_point, *pipeline.handle) }
    }

    /// Sets push constants, from byte `offset` on. A `u64` address arrives in a shader as a `uvec2`.
    pub fn push<T: Pod>(&self, pipeline: &Pipeline, offset: u32, constants: &T) {
        let (stages, bytes) = (vk::ShaderStageFlags::ALL, bytemuck::bytes_of(constants));
        // SAFETY: the layout is alive, and its range is for all stages.
        unsafe { self.device().cmd_push_constants(self.handle, *pipeline.layout, stages, offset, bytes) }
    }

    pub fn dispatch(&self, groups: impl Extent) {
        let [x, y, z] = groups.xyz();
        // SAFETY: the command names no object.
        unsafe { self.device().cmd_dispatch(self.handle, x, y, z) }
    }

    /// `vkCmdExecuteCommands`.
    pub fn execute(&self, secondaries: &[&Self]) {
        let handles: Vec<_> = secondaries.iter().map(|secondary| secondary.handle).collect();
        // SAFETY: the secondaries are alive.
        unsafe { self.device().cmd_execute_commands(self.handle, &handles) }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        if self.handle == vk::CommandBuffer::null() {
            return;
        }
        // SAFETY: the buffer came from this pool, and the crate's contract has the caller wait for the device first.
        unsafe { self.device().free_command_buffers(self.pool.handle(), &[self.handle]) }
    }
}
