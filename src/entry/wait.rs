//! Semaphores and fences, and the commands by which a program waits and so learns that the device is lost.

use ash::vk;

use super::{Failure, submission::with_values, with_device};
use crate::{
    chain::{self, array},
    check::CommandOrder,
    exit,
    submit::Binary,
};

pub unsafe extern "system" fn create_semaphore(
    handle: vk::Device,
    info: *const vk::SemaphoreCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Semaphore,
) -> vk::Result {
    // SAFETY: VUID-vkCreateSemaphore-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_device(handle, |device| {
            let result = (device.next.core.fp_v1_0().create_semaphore)(handle, info, allocator, out);
            let kind = chain::find::<vk::SemaphoreTypeCreateInfo>((*info).p_next).map(|kind| kind.semaphore_type);
            if result == vk::Result::SUCCESS && kind == Some(vk::SemaphoreType::TIMELINE) {
                device.scheduler.add_timeline(*out);
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_semaphore(
    device: vk::Device,
    semaphore: vk::Semaphore,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(device, |device| {
            device.scheduler.remove_semaphore(semaphore);
            device.next.core.destroy_semaphore(semaphore, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn signal_semaphore(handle: vk::Device, info: *const vk::SemaphoreSignalInfo) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            // At a loss, the layer has sent every signal that a queue waited for.
            if device.scheduler.is_lost() {
                return vk::Result::SUCCESS;
            }
            // The program may have written descriptors since it submitted the commands that wait for this.
            device.recorder.read_heaps(None);
            (device.next.core.fp_v1_2().signal_semaphore)(handle, info)
        })
    }
}

pub unsafe extern "system" fn get_semaphore_fd(
    handle: vk::Device,
    info: *const vk::SemaphoreGetFdInfoKHR,
    out: *mut i32,
) -> vk::Result {
    // SAFETY: VUID-vkGetSemaphoreFdKHR-pGetFdInfo-parameter, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            if (*info).handle_type == vk::ExternalSemaphoreHandleTypeFlags::SYNC_FD {
                device.scheduler.settle(Binary::Semaphore((*info).semaphore));
            }
            device.next.get_semaphore_fd.map_or(vk::Result::FAILED, |export| export(handle, info, out))
        })
    }
}

pub unsafe extern "system" fn get_fence_fd(
    handle: vk::Device,
    info: *const vk::FenceGetFdInfoKHR,
    out: *mut i32,
) -> vk::Result {
    // SAFETY: VUID-vkGetFenceFdKHR-pGetFdInfo-parameter, and the driver gets the program's own arguments.
    unsafe {
        with_device(handle, |device| {
            if (*info).handle_type == vk::ExternalFenceHandleTypeFlags::SYNC_FD {
                device.scheduler.settle(Binary::Fence((*info).fence));
            }
            device.next.get_fence_fd.map_or(vk::Result::FAILED, |export| export(handle, info, out))
        })
    }
}

pub unsafe extern "system" fn destroy_fence(
    device: vk::Device,
    fence: vk::Fence,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the driver gets the program's own arguments.
    unsafe {
        with_device(device, |device| {
            device.scheduler.remove_fence(fence);
            device.next.core.destroy_fence(fence, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn get_semaphore_counter_value(
    handle: vk::Device,
    semaphore: vk::Semaphore,
    out: *mut u64,
) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        let get = |next: &ash::Device| (next.fp_v1_2().get_semaphore_counter_value)(handle, semaphore, out);
        observed(handle, get, |order| order.wait((semaphore, *out)))
    }
}

pub unsafe extern "system" fn get_fence_status(handle: vk::Device, fence: vk::Fence) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        observed(handle, |next| (next.fp_v1_0().get_fence_status)(handle, fence), |order| order.wait_for_fence(fence))
    }
}

pub unsafe extern "system" fn get_event_status(handle: vk::Device, event: vk::Event) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe { observed(handle, |next| (next.fp_v1_0().get_event_status)(handle, event), CommandOrder::order_all) }
}

pub unsafe extern "system" fn device_wait_idle(handle: vk::Device) -> vk::Result {
    // SAFETY: the device is valid. Its queues drain even after a loss.
    unsafe {
        with_device(handle, |device| {
            device.scheduler.wait_idle(|| (device.next.core.fp_v1_0().device_wait_idle)(handle))
        })
    }
}

pub unsafe extern "system" fn wait_semaphores(
    handle: vk::Device,
    info: *const vk::SemaphoreWaitInfo,
    timeout: u64,
) -> vk::Result {
    // SAFETY: the driver gets the program's own call, with a shorter timeout.
    unsafe {
        with_device(handle, |device| {
            let wait = |slice| (device.next.core.fp_v1_2().wait_semaphores)(handle, info, slice);
            device.scheduler.after_wait(device.scheduler.wait(timeout, wait), |order| {
                let vk::SemaphoreWaitInfo { p_semaphores, p_values, semaphore_count: count, .. } = *info;
                with_values(array(p_semaphores, count), array(p_values, count)).for_each(|wait| order.wait(wait));
            })
        })
    }
}

pub unsafe extern "system" fn wait_for_fences(
    handle: vk::Device,
    count: u32,
    fences: *const vk::Fence,
    all: vk::Bool32,
    timeout: u64,
) -> vk::Result {
    // SAFETY: the driver gets the program's own call, with a shorter timeout.
    unsafe {
        with_device(handle, |device| {
            let wait = |slice| (device.next.core.fp_v1_0().wait_for_fences)(handle, count, fences, all, slice);
            device.scheduler.after_wait(device.scheduler.wait(timeout, wait), |order| {
                array(fences, count).iter().for_each(|&fence| order.wait_for_fence(fence));
            })
        })
    }
}

/// Gives the driver's answer, unless the device is lost by the time it comes. `learnt` says what a success orders.
unsafe fn observed(
    device: vk::Device,
    call: impl FnOnce(&ash::Device) -> vk::Result,
    learnt: impl FnOnce(&mut CommandOrder),
) -> vk::Result {
    exit::resume();
    // SAFETY: the callers' device is live.
    unsafe {
        with_device(device, |device| {
            device.scheduler.after_wait(device.scheduler.observe_loss(call(&device.next.core)), learnt)
        })
    }
}
