//! The life of command buffers.

use ash::vk::{self, Handle};

use super::{COMMAND_BUFFERS, Failure, hook::with_buffer, results, with_device};
use crate::{
    chain::{Valid, array},
    record::{CommandBuffer, Pieces},
};

pub unsafe extern "system" fn create_command_pool(
    handle: vk::Device,
    info: *const vk::CommandPoolCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::CommandPool,
) -> vk::Result {
    // SAFETY: VUID-vkCreateCommandPool-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_device(handle, |device| {
            let result = (device.next.core.fp_v1_0().create_command_pool)(handle, info, allocator, out);
            let family = device.driver.families.get((*info).queue_family_index as usize);
            let obstacle = if !family.is_some_and(|it| it.queue_flags.contains(vk::QueueFlags::COMPUTE)) {
                Some("its command pool's queue family cannot compute")
            } else {
                (*info).flags.contains(vk::CommandPoolCreateFlags::PROTECTED).then_some("its command pool is protected")
            };
            if let (vk::Result::SUCCESS, Some(obstacle)) = (result, obstacle) {
                device.pools_without_compute.lock().insert(*out, obstacle);
            }
            result
        })
    }
}

pub unsafe extern "system" fn allocate_command_buffers(
    handle: vk::Device,
    info: *const vk::CommandBufferAllocateInfo,
    out: *mut vk::CommandBuffer,
) -> vk::Result {
    // SAFETY: on success the driver has written the buffers. Each is removed when it is freed or its pool destroyed.
    unsafe {
        with_device(handle, |device| {
            let result = (device.next.core.fp_v1_0().allocate_command_buffers)(handle, info, out);
            if result == vk::Result::SUCCESS {
                let vk::CommandBufferAllocateInfo { command_pool: pool, level, command_buffer_count: count, .. } =
                    *info;
                let lacks_compute = device.pools_without_compute.lock().get(&pool).copied();
                for &buffer in array(out, count) {
                    let pieces = Pieces::new(device.next.clone(), buffer, pool, level, lacks_compute);
                    COMMAND_BUFFERS.insert(buffer.as_raw(), CommandBuffer::new(device.recorder.clone(), pieces));
                }
                device.pools.lock().entry(pool).or_default().extend(array(out, count));
            }
            result
        })
    }
}

pub unsafe extern "system" fn free_command_buffers(
    handle: vk::Device,
    pool: vk::CommandPool,
    count: u32,
    buffers: *const vk::CommandBuffer,
) {
    // SAFETY: VUID-vkFreeCommandBuffers-pCommandBuffers-00048, and the program synchronises the pool and its buffers.
    unsafe {
        with_device(handle, |device| {
            for buffer in array(buffers, count) {
                device.pools.lock().get_mut(&pool).map(|buffers| buffers.remove(buffer));
                COMMAND_BUFFERS.remove(buffer.as_raw());
            }
            (device.next.core.fp_v1_0().free_command_buffers)(handle, pool, count, buffers);
        });
    }
}

pub unsafe extern "system" fn reset_command_pool(
    handle: vk::Device,
    pool: vk::CommandPool,
    flags: vk::CommandPoolResetFlags,
) -> vk::Result {
    // SAFETY: the program synchronises its use of the pool, and so of all the pool's buffers.
    unsafe {
        with_device(handle, |device| {
            let buffers: Vec<_> = device.pools.lock().get(&pool).into_iter().flatten().copied().collect();
            buffers.iter().filter_map(|buffer| COMMAND_BUFFERS.get_mut(buffer.as_raw())).for_each(CommandBuffer::reset);
            (device.next.core.fp_v1_0().reset_command_pool)(handle, pool, flags)
        })
    }
}

pub unsafe extern "system" fn destroy_command_pool(
    device: vk::Device,
    pool: vk::CommandPool,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the program synchronises its use of the pool, and so of all the pool's buffers.
    unsafe {
        with_device(device, |device| {
            device.pools_without_compute.lock().remove(&pool);
            let buffers = device.pools.lock().remove(&pool);
            buffers.iter().flatten().for_each(|buffer| drop(COMMAND_BUFFERS.remove(buffer.as_raw())));
            device.next.core.destroy_command_pool(pool, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn begin_command_buffer(
    buffer: vk::CommandBuffer,
    info: *const vk::CommandBufferBeginInfo,
) -> vk::Result {
    // SAFETY: VUID-vkBeginCommandBuffer-pBeginInfo-parameter, and the program synchronises its use of the buffer.
    unsafe { with_buffer(buffer, |buffer| buffer.begin(Valid::new(info))) }.unwrap_or(vk::Result::FAILED)
}

pub unsafe extern "system" fn end_command_buffer(buffer: vk::CommandBuffer) -> vk::Result {
    let end = |buffer: &mut CommandBuffer| {
        buffer.end().map_or_else(|error| results::END_COMMAND_BUFFER.for_error(&error), |()| vk::Result::SUCCESS)
    };
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_buffer(buffer, end) }.unwrap_or(vk::Result::FAILED)
}

pub unsafe extern "system" fn reset_command_buffer(
    buffer: vk::CommandBuffer,
    flags: vk::CommandBufferResetFlags,
) -> vk::Result {
    // SAFETY: the program synchronises its use of the buffer, and the driver gets the program's own call.
    let result = unsafe {
        with_buffer(buffer, |ours| {
            ours.reset();
            (ours.recording.next().core.fp_v1_0().reset_command_buffer)(buffer, flags)
        })
    };
    result.unwrap_or(vk::Result::FAILED)
}
