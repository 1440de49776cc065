//! The layer's own timeline semaphores, and host operations on any timeline.

use std::{
    os::fd::{FromRawFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use ash::{
    prelude::VkResult,
    vk::{self, ExternalSemaphoreHandleTypeFlags as HandleType},
};

use super::Operation;
use crate::{
    error::{Context, Result},
    next::{Next, created},
};

pub struct Timeline {
    next: Arc<Next>,
    pub handle: vk::Semaphore,
}

impl Timeline {
    pub fn new(next: &Arc<Next>, exportable: bool) -> Result<Self> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let mut export = vk::ExportSemaphoreCreateInfo::default().handle_types(HandleType::OPAQUE_FD);
        let mut info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        if exportable {
            info = info.push_next(&mut export);
        }
        // SAFETY: the device was made with timeline semaphores, and with their export where that is asked for.
        let handle = unsafe { next.core.create_semaphore(&info, None) }.context("vkCreateSemaphore")?;
        Ok(Self { next: next.clone(), handle })
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let info = vk::SemaphoreGetFdInfoKHR::default().semaphore(self.handle).handle_type(HandleType::OPAQUE_FD);
        // SAFETY: the semaphore is exportable, and the new descriptor is ours.
        unsafe {
            let export = self.next.get_semaphore_fd.ok_or(vk::Result::ERROR_EXTENSION_NOT_PRESENT)?;
            Ok(OwnedFd::from_raw_fd(
                created(|fd| export(self.next.handle(), &info, fd)).context("vkGetSemaphoreFdKHR")?,
            ))
        }
    }

    pub fn value(&self) -> VkResult<u64> {
        // SAFETY: the semaphore is a live timeline.
        unsafe { self.next.core.get_semaphore_counter_value(self.handle) }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: the device is being destroyed, or the semaphore was never used.
        unsafe { self.next.core.destroy_semaphore(self.handle, None) };
    }
}

/// Whether the value was reached in time.
pub fn wait(next: &Next, (semaphore, value): Operation, timeout: Duration) -> VkResult<bool> {
    let (semaphores, values) = ([semaphore], [value]);
    let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
    // SAFETY: the callers wait on the layer's own timelines, which last as long as the device.
    match unsafe { next.core.wait_semaphores(&info, timeout.as_nanos() as u64) } {
        Err(vk::Result::TIMEOUT) => Ok(false),
        result => result.map(|()| true),
    }
}

pub fn signal(next: &Next, (semaphore, value): Operation) -> VkResult<()> {
    let _apart = next.signals_apart.hold();
    // SAFETY: the callers name a live timeline, and a value that nothing else is going to signal.
    unsafe { next.core.signal_semaphore(&vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(value)) }
}

/// Releases whatever waits for a value, after a loss. It is tried twice, as a failure would leave a queue stuck.
pub fn signal_anyway(next: &Next, operation @ (semaphore, value): Operation) {
    // SAFETY: the callers name a live timeline.
    if !unsafe { next.core.get_semaphore_counter_value(semaphore) }.is_ok_and(|reached| reached >= value) {
        let _ = signal(next, operation).or_else(|_| signal(next, operation));
    }
}
