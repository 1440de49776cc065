//! Streams, and the launches and semaphore operations that go on them.

use std::{
    mem,
    os::fd::{AsRawFd, OwnedFd},
    ptr,
    sync::Arc,
};

use cudarc::driver::sys::{
    self, CUextSemaphore_st, CUexternalSemaphoreHandleType, CUresult, CUstream_flags, CUstream_st,
};

use super::{
    Context, Function,
    table::{Raw, output},
};
use crate::{
    error::Result,
    launch::{Geometry, with_extra},
};

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub function: &'a Function,
    pub geometry: Geometry,
    /// Laid out as the kernel takes them.
    pub arguments: &'a [u8],
    /// Whether it must wait for all the launches before it.
    pub after_barrier: bool,
}

pub struct Stream {
    pub context: Arc<Context>,
    pub(super) raw: Raw<CUstream_st>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let api = context.enter()?;
        // SAFETY: a context is current.
        let raw =
            output(|stream| unsafe { api.cuStreamCreate(stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) })?;
        Ok(Self { context: context.clone(), raw: Raw(raw) })
    }

    /// Enqueues launches to run one after the other.
    pub fn launch<'a>(&self, launches: impl Iterator<Item = Launch<'a>>) -> Result<()> {
        let api = self.context.enter()?;
        for launch in launches {
            let Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared } = launch.geometry;
            // SAFETY: the function and stream are live, and the driver copies the arguments during the call.
            with_extra(launch.arguments, |extra| unsafe {
                api.cuLaunchKernel(
                    launch.function.raw.0,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    self.raw.0,
                    ptr::null_mut(),
                    extra,
                )
            })?;
        }
        Ok(())
    }

    pub fn wait(&self, semaphore: &ExternalSemaphore, value: u64) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: zeroes are valid parameters, and the semaphore and stream are live.
        unsafe {
            let mut wait: sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS = mem::zeroed();
            wait.params.fence.value = value;
            Ok(api.cuWaitExternalSemaphoresAsync(&semaphore.raw.0, &wait, 1, self.raw.0)?)
        }
    }

    pub fn signal(&self, semaphore: &ExternalSemaphore, value: u64) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: zeroes are valid parameters, and the semaphore and stream are live.
        unsafe {
            let mut signal: sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS = mem::zeroed();
            signal.params.fence.value = value;
            Ok(api.cuSignalExternalSemaphoresAsync(&semaphore.raw.0, &signal, 1, self.raw.0)?)
        }
    }

    /// Copies bytes to the device, and waits until they are there.
    ///
    /// # Safety
    /// The range must be device memory of this context.
    pub(super) unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and the driver has read the bytes when the call returns.
        unsafe { self.context.enter()?.cuMemcpyHtoDAsync_v2(address, bytes.as_ptr(), bytes.len(), self.raw.0) }?;
        self.synchronize()
    }

    /// An error means that a kernel has faulted.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        match self.context.enter().and_then(|api| unsafe { api.cuStreamQuery(self.raw.0) }) {
            // The program is exiting with its device alive. That is no fault, and the Vulkan driver may be gone too.
            Err(error) if error.is(CUresult::CUDA_ERROR_DEINITIALIZED) => Ok(true),
            Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        Ok(unsafe { self.context.enter()?.cuStreamSynchronize(self.raw.0) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live, and the driver lets its work finish.
        self.context.release(|api| unsafe { api.cuStreamDestroy_v2(self.raw.0) });
    }
}

/// A Vulkan timeline semaphore.
pub struct ExternalSemaphore {
    context: Arc<Context>,
    raw: Raw<CUextSemaphore_st>,
}

impl ExternalSemaphore {
    pub fn import(context: &Arc<Context>, exported: OwnedFd) -> Result<Self> {
        let api = context.enter()?;
        let description = sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
            type_: CUexternalSemaphoreHandleType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD,
            handle: sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC_st__bindgen_ty_1 { fd: exported.as_raw_fd() },
            flags: 0,
            reserved: [0; 16],
        };
        // SAFETY: the descriptor is open.
        let raw = output(|semaphore| unsafe { api.cuImportExternalSemaphore(semaphore, &description) })?;
        // A successful import takes the descriptor.
        mem::forget(exported);
        Ok(Self { context: context.clone(), raw: Raw(raw) })
    }
}

impl Drop for ExternalSemaphore {
    fn drop(&mut self) {
        // SAFETY: the semaphore is live, and its queue has finished with it.
        self.context.release(|api| unsafe { api.cuDestroyExternalSemaphore(self.raw.0) });
    }
}
