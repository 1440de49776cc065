//! The commands of queries.

use std::{ffi::c_void, slice};

use ash::vk;

use super::{hook::with_recording, with_device};
use crate::{
    exit,
    query::{Destination, Event, ResultCopy},
};

pub unsafe extern "system" fn begin_query(
    buffer: vk::CommandBuffer,
    pool: vk::QueryPool,
    query: u32,
    flags: vk::QueryControlFlags,
) {
    // SAFETY: the program synchronises its use of the command buffer.
    unsafe { with_recording(buffer, |recording| recording.begin_query(pool, query, flags, None)) };
}

pub unsafe extern "system" fn end_query(buffer: vk::CommandBuffer, pool: vk::QueryPool, query: u32) {
    // SAFETY: the program synchronises its use of the command buffer.
    unsafe { with_recording(buffer, |recording| recording.end_query(pool, query, None)) };
}

pub unsafe extern "system" fn begin_query_indexed(
    buffer: vk::CommandBuffer,
    pool: vk::QueryPool,
    query: u32,
    flags: vk::QueryControlFlags,
    index: u32,
) {
    // SAFETY: the program synchronises its use of the command buffer.
    unsafe { with_recording(buffer, |recording| recording.begin_query(pool, query, flags, Some(index))) };
}

pub unsafe extern "system" fn end_query_indexed(
    buffer: vk::CommandBuffer,
    pool: vk::QueryPool,
    query: u32,
    index: u32,
) {
    // SAFETY: the program synchronises its use of the command buffer.
    unsafe { with_recording(buffer, |recording| recording.end_query(pool, query, Some(index))) };
}

pub unsafe extern "system" fn cmd_reset_query_pool(
    buffer: vk::CommandBuffer,
    pool: vk::QueryPool,
    first: u32,
    count: u32,
) {
    // SAFETY: the program synchronises its use of the command buffer.
    unsafe { with_recording(buffer, |recording| recording.reset_queries(pool, first..first + count)) };
}

pub unsafe extern "system" fn copy_query_pool_results(
    commands: vk::CommandBuffer,
    pool: vk::QueryPool,
    first: u32,
    count: u32,
    buffer: vk::Buffer,
    offset: u64,
    stride: u64,
    flags: vk::QueryResultFlags,
) {
    let destination = Destination::Buffer { buffer, offset };
    let copy = ResultCopy { pool, queries: first..first + count, destination, stride, flags };
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_recording(commands, |recording| recording.copy_query_results(copy)) };
}

/// `range` is a `VkStridedDeviceAddressRangeKHR`, which is newer than ash.
pub unsafe extern "system" fn copy_query_pool_results_to_memory(
    commands: vk::CommandBuffer,
    pool: vk::QueryPool,
    first: u32,
    count: u32,
    range: *const [u64; 3],
    address_flags: u32,
    flags: vk::QueryResultFlags,
) {
    // SAFETY: VUID-vkCmdCopyQueryPoolResultsToMemoryKHR-pDstRange-parameter.
    let [address, size, stride] = unsafe { *range };
    let destination = Destination::Memory { address, size, flags: address_flags };
    let copy = ResultCopy { pool, queries: first..first + count, destination, stride, flags };
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_recording(commands, |recording| recording.copy_query_results(copy)) };
}

pub unsafe extern "system" fn create_query_pool(
    handle: vk::Device,
    info: *const vk::QueryPoolCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::QueryPool,
) -> vk::Result {
    // SAFETY: VUID-vkCreateQueryPool-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_device(handle, |device| {
            let result = (device.next.core.fp_v1_0().create_query_pool)(handle, info, allocator, out);
            if result == vk::Result::SUCCESS {
                device.recorder.queries.add_pool(*out, &*info);
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_query_pool(
    device: vk::Device,
    pool: vk::QueryPool,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(device, |device| {
            device.recorder.queries.remove_pool(pool);
            device.next.core.destroy_query_pool(pool, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn reset_query_pool(device: vk::Device, pool: vk::QueryPool, first: u32, count: u32) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(device, |device| {
            // Only a copy can fail to apply.
            let _ = device.recorder.queries.apply(&Event::Reset(pool, first..first + count));
            device.next.core.reset_query_pool(pool, first, count);
        });
    }
}

pub unsafe extern "system" fn get_query_pool_results(
    handle: vk::Device,
    pool: vk::QueryPool,
    first: u32,
    count: u32,
    size: usize,
    data: *mut c_void,
    stride: u64,
    flags: vk::QueryResultFlags,
) -> vk::Result {
    exit::resume();
    // SAFETY: VUID-vkGetQueryPoolResults-pData-parameter gives `data` room for `size` bytes.
    unsafe {
        with_device(handle, |device| {
            // After a loss, the query's commands may never have been submitted.
            if device.scheduler.is_lost() {
                return device.scheduler.observe_loss(vk::Result::NOT_READY);
            }
            let bytes = slice::from_raw_parts_mut(data.cast(), size);
            let summed = device.recorder.queries.results(pool, first..first + count, bytes, stride as usize, flags);
            let get = device.next.core.fp_v1_0().get_query_pool_results;
            let result = summed.unwrap_or_else(|| get(handle, pool, first, count, size, data, stride, flags));
            device.scheduler.after_wait(device.scheduler.observe_loss(result), crate::check::CommandOrder::order_all)
        })
    }
}
