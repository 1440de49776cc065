//! What several workloads need: their small kernels, their inputs and their clocks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuvee_client::{Batch, Commands, Device, Fence, Queue, vk};

/// NVIDIA's driver reads PTX up to a NUL, whatever size it is told.
pub const KERNELS: &[u8] = concat!(include_str!("../../gpu/kernels.ptx"), "\0").as_bytes();

pub const ONE_TIME: vk::CommandBufferUsageFlags = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
pub const REUSABLE: vk::CommandBufferUsageFlags = vk::CommandBufferUsageFlags::empty();

/// Kernel time is that of the last of a few launches, so that no column starts with cold caches.
pub const TIMED_LAUNCHES: u32 = 3;

/// From what a kernel has noted with `gpu/clock.h`.
pub fn kernel_seconds(span: &[u64]) -> Result<f64> {
    ensure!(span[0] < span[1], "the kernel's clock did not advance");
    Ok((span[1] - span[0]) as f64 * 1e-9)
}

/// The GPU may compress uniform data, and then moves far fewer bytes.
pub fn noise(index: u32) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(index)
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Times work on a device's queue, from submission to idle.
pub struct Stopwatch {
    queue: Queue,
    fence: Fence,
}

impl Stopwatch {
    /// Work that takes longer than this is stuck.
    pub const PATIENCE: Duration = Duration::from_secs(10);

    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { queue: device.queue(), fence: device.fence()? })
    }

    pub fn time(&self, commands: &Commands) -> Result<f64> {
        let batch = [Batch::of(commands)];
        self.time_with(|queue, fence| queue.submit(&batch, Some(fence)))
    }

    /// `submit` passes the fence to its last submission.
    pub fn time_with(&self, submit: impl FnOnce(&Queue, &Fence) -> Result<()>) -> Result<f64> {
        self.fence.reset()?;
        timed(|| {
            submit(&self.queue, &self.fence)?;
            self.fence.wait(Self::PATIENCE)
        })
    }
}
