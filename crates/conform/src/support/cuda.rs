//! The CUDA library that the layer has loaded, used as a program of its own would use it.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::process::loaded_library;
use super::require;
use crate::Target;

pub type CudaContext = *mut c_void;

pub struct Cuda(Library);

/// Calls a function of the driver API. Each argument is followed by its C type.
macro_rules! call {
    ($cuda:expr, $name:literal $(, $argument:expr => $kind:ty)*) => {{
        // SAFETY: the types are those of cuda.h, and every pointer leads to a live local.
        let result = unsafe { $cuda.0.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name)?($($argument),*) };
        result
    }};
}

fn check(name: &str, result: c_int) -> Result<()> {
    ensure!(result == 0, "{name} returned CUDA error {result}");
    Ok(())
}

impl Cuda {
    /// The layer must have enumerated its devices.
    pub fn open(target: Target) -> Result<Self> {
        require(target != Target::Shader, "the shader route loads no CUDA library")?;
        // `CUVEE_CUDA_LIBRARY` can put softcuda on the `cuda` route too.
        let nvidia = loaded_library("libcuda.")?.filter(|_| target != Target::Soft);
        let path = nvidia.or(loaded_library("softcuda")?).context("no CUDA library is loaded")?;
        // SAFETY: the library is loaded already, so no initialiser runs.
        let cuda = Self(unsafe { Library::new(path) }?);
        check("cuInit", call!(cuda, b"cuInit", 0 => c_uint))?;
        Ok(cuda)
    }

    pub fn current_context(&self) -> Result<CudaContext> {
        let mut context = null_mut();
        check("cuCtxGetCurrent", call!(self, b"cuCtxGetCurrent", &mut context => *mut CudaContext)).map(|()| context)
    }

    /// The flags of the first device's primary context, and whether it is active.
    pub fn primary_state(&self) -> Result<(c_uint, c_int)> {
        let (mut flags, mut active) = (0, 0);
        let result = call!(self, b"cuDevicePrimaryCtxGetState", 0 => c_int, &mut flags => *mut c_uint, &mut active => *mut c_int);
        check("cuDevicePrimaryCtxGetState", result).map(|()| (flags, active))
    }

    /// Makes the first device's primary context current, as CUDA's runtime library does.
    pub fn enter_primary(&self) -> Result<()> {
        let mut context = null_mut();
        let result = call!(self, b"cuDevicePrimaryCtxRetain", &mut context => *mut CudaContext, 0 => c_int);
        check("cuDevicePrimaryCtxRetain", result)?;
        check("cuCtxSetCurrent", call!(self, b"cuCtxSetCurrent", context => CudaContext))
    }

    pub fn synchronize(&self) -> Result<()> {
        check("cuCtxSynchronize", call!(self, b"cuCtxSynchronize"))
    }

    /// Whether CUDA has memory at `address`, in any context.
    pub fn knows(&self, address: u64) -> Result<bool> {
        const MEMORY_TYPE: c_int = 2;
        let mut kind: c_uint = 0;
        let result =
            call!(self, b"cuPointerGetAttribute", &mut kind => *mut c_uint, MEMORY_TYPE => c_int, address => u64);
        Ok(result == 0 && kind != 0)
    }
}
