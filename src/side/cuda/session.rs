//! A device's context, and the way its objects are released.
//!
//! Both drivers make a release wait for the kernels that are running, and a kernel may be waiting for the very thread
//! that frees something. So nothing is released on the program's threads while a kernel may be running.

use std::sync::Arc;

use parking_lot::Mutex;

use super::api::{Context, Device};
use crate::{
    error::{Context as _, Result},
    profile::Pairing,
    thread::{Janitor, on_large_stack},
};

pub struct Session {
    releases: Releases,
    pub context: Arc<Context>,
}

enum Releases {
    /// For NVIDIA's driver, where kernels also run while no thread of ours waits for them.
    InBackground(Janitor),
    /// For softcuda: at once if no kernel is running, and otherwise when the last one ends. So a launch that comes after
    /// a free is sure to find the memory gone, and to report its use as a fault.
    BetweenKernels(Mutex<Vec<Box<dyn Send>>>),
}

impl Session {
    pub fn start(device: &Device, pairing: Pairing) -> Result<Self> {
        let context = on_large_stack(|| Context::new(device).context("starting CUDA"))?;
        tracing::debug!("made a CUDA context on {}", device.name);
        let releases = match pairing {
            Pairing::SameGpu | Pairing::GpuBesideCpu => Releases::InBackground(Janitor::start()?),
            Pairing::Soft => Releases::BetweenKernels(Mutex::default()),
        };
        Ok(Self { releases, context: Arc::new(context) })
    }

    /// Drops something without waiting for any kernel.
    pub fn dispose(&self, thing: impl Send + 'static) {
        match &self.releases {
            Releases::InBackground(janitor) => janitor.dispose(thing),
            Releases::BetweenKernels(waiting) => {
                waiting.lock().push(Box::new(thing));
                self.release_if_idle();
            }
        }
    }

    /// Runs `work`, which starts kernels. On softcuda it must also wait for their end.
    pub fn running<T>(&self, work: impl FnOnce() -> T) -> T {
        let running = self.context.running_kernels.read();
        let result = work();
        drop(running);
        self.release_if_idle();
        result
    }

    /// Waits until all that was disposed of is gone, unless softcuda is running a kernel.
    pub fn finish_disposing(&self) {
        match &self.releases {
            Releases::InBackground(janitor) => janitor.finish(),
            Releases::BetweenKernels(_) => self.release_if_idle(),
        }
    }

    /// Whoever holds the lock looks at the list again after letting go, so nothing stays behind.
    fn release_if_idle(&self) {
        let Releases::BetweenKernels(waiting) = &self.releases else { return };
        while !waiting.lock().is_empty() {
            let Some(_idle) = self.context.running_kernels.try_write() else { return };
            let things = std::mem::take(&mut *waiting.lock());
            drop(things);
        }
    }
}
