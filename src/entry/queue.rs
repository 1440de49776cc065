//! The commands of queues.

use std::iter;

use ash::vk::{self, Handle};

use super::{
    DEVICES, Failure, QUEUES, guard, slots,
    submission::{Batch, Batches, operations, with_values},
    with_device,
};
use crate::{
    chain::{Valid, array},
    device::Device,
    exit,
    submit::Queue,
};

pub unsafe extern "system" fn get_device_queue(device: vk::Device, family: u32, index: u32, out: *mut vk::Queue) {
    // SAFETY: VUID-vkGetDeviceQueue-pQueue-parameter, and the driver gets the program's own indices.
    unsafe { with_device(device, |device| *out = register(device, device.next.core.get_device_queue(family, index))) }
}

pub unsafe extern "system" fn get_device_queue2(
    device: vk::Device,
    info: *const vk::DeviceQueueInfo2,
    out: *mut vk::Queue,
) {
    // SAFETY: VUID-vkGetDeviceQueue2-pQueueInfo-parameter and -pQueue-parameter.
    unsafe { with_device(device, |device| *out = register(device, device.next.core.get_device_queue2(&*info))) }
}

fn register(device: &Device, queue: vk::Queue) -> vk::Queue {
    let mut known = device.queues.lock();
    if !queue.is_null() && !known.contains(&queue) {
        known.push(queue);
        QUEUES.insert(queue.as_raw(), Queue::new(queue, device.scheduler.clone(), device.recorder.clone()));
    }
    queue
}

pub unsafe extern "system" fn submit<B: Batch>(
    handle: vk::Queue,
    count: u32,
    batches: *const B,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: VUID-vkQueueSubmit-pSubmits-parameter, and the program synchronises its use of the queue.
    unsafe {
        with_queue(handle, |queue| {
            queue.submit(&Batches::new(&queue.scheduler.next, handle, array(batches, count)), fence)
        })
    }
}

pub unsafe extern "system" fn present(handle: vk::Queue, info: *const vk::PresentInfoKHR) -> vk::Result {
    // SAFETY: VUID-vkQueuePresentKHR-pPresentInfo-parameter, which covers its semaphores.
    unsafe {
        with_queue(handle, |queue| {
            let waits = with_values(array((*info).p_wait_semaphores, (*info).wait_semaphore_count), &[]);
            let present = queue.scheduler.next.queue_present;
            queue.forward(waits, iter::empty(), vk::Fence::null(), || {
                present.map_or(vk::Result::FAILED, |present| present(handle, info))
            })
        })
    }
}

pub unsafe extern "system" fn bind_sparse(
    handle: vk::Queue,
    count: u32,
    infos: *const vk::BindSparseInfo,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: VUID-vkQueueBindSparse-pBindInfo-parameter, which makes each batch valid by itself.
    unsafe {
        with_queue(handle, |queue| {
            let bind = queue.scheduler.next.core.fp_v1_0().queue_bind_sparse;
            if count == 0 {
                return bind(handle, 0, infos, fence);
            }
            let device = DEVICES.get(queue.scheduler.next.handle().as_raw()).and_then(|entry| entry.served.as_ref());
            // A batch may wait for an earlier one's signal, so they go down one by one.
            let results = array(infos, count).iter().zip(1..).map(|(info, number)| {
                let waits = array(info.p_wait_semaphores, info.wait_semaphore_count);
                let signals = array(info.p_signal_semaphores, info.signal_semaphore_count);
                let [waits, signals] = operations(Valid::new(info), waits, signals);
                let fence = if number == count { fence } else { vk::Fence::null() };
                let send = |info: &vk::BindSparseInfo| bind(handle, 1, info, fence);
                let place = || device.map_or(vk::Result::FAILED, |device| slots::with_sparse_binds(device, info, send));
                queue.forward(waits, signals, fence, place).result()
            });
            results.collect::<Result<(), _>>().err().unwrap_or(vk::Result::SUCCESS)
        })
    }
}

pub unsafe extern "system" fn wait_idle(handle: vk::Queue) -> vk::Result {
    // SAFETY: the queue is valid. It drains even after a loss.
    unsafe {
        with_queue(handle, |queue| {
            queue.scheduler.wait_idle(|| (queue.scheduler.next.core.fp_v1_0().queue_wait_idle)(handle))
        })
    }
}

unsafe fn with_queue(queue: vk::Queue, body: impl FnOnce(&Queue) -> vk::Result) -> vk::Result {
    exit::resume();
    // SAFETY: the callers' queue belongs to a live device.
    guard(|| unsafe { QUEUES.get(queue.as_raw()) }.map_or(vk::Result::FAILED, body))
}
