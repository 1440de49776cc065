//! Lets submitted work end before the program hears of a shader's fault.
//!
//! The driver knows nothing of such a fault, and goes on with its queues. But a program takes the loss of its device to
//! mean that nothing runs any more, and frees its memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ash::vk;
use parking_lot::{Mutex, Once, RwLock, RwLockReadGuard};

use crate::next::Next;

/// A later kernel may wait for ever for what the faulting one was to write.
const LONGEST: Duration = Duration::from_secs(10);

pub struct Drain {
    queues: Mutex<Vec<vk::Queue>>,
    in_use: Arc<RwLock<()>>,
    once: Once,
}

impl Drain {
    pub fn new(next: &Next) -> Self {
        Self { queues: Mutex::default(), in_use: next.queues_in_use.clone(), once: Once::new() }
    }

    pub fn add_queue(&self, queue: vk::Queue) {
        self.queues.lock().push(queue);
    }

    /// Hold it around the driver's call, and no longer.
    #[inline]
    pub fn use_queues(&self) -> RwLockReadGuard<'_, ()> {
        self.in_use.read()
    }

    /// Every caller waits for the first. The device must be lost, so that nothing more is submitted.
    #[cold]
    pub fn run(&self, next: &Next) {
        self.once.call_once(|| {
            let (deadline, device) = (Instant::now() + LONGEST, &next.core);
            let Some(_alone) = self.in_use.try_write_until(deadline) else { return };
            for &queue in self.queues.lock().iter() {
                // SAFETY: the queue is live, and no other thread is using it. A fence that may be pending is left alone.
                unsafe {
                    let Ok(fence) = device.create_fence(&vk::FenceCreateInfo::default(), None) else { return };
                    let left = deadline.saturating_duration_since(Instant::now()).as_nanos() as u64;
                    let submitted = device.queue_submit(queue, &[], fence);
                    if submitted.and_then(|()| device.wait_for_fences(&[fence], true, left)) == Err(vk::Result::TIMEOUT)
                    {
                        return tracing::warn!("{LONGEST:?} after a kernel's fault, the device is still at work");
                    }
                    device.destroy_fence(fence, None);
                }
            }
        });
    }
}
