//! The CUDA error codes that softcuda returns.

use std::ffi::CStr;

use cuvee_jit::FaultKind;

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($variant:ident = $code:literal, $name:literal, $meaning:literal;)*) => {
        /// A `CUresult` other than success.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error {
            $($variant = $code,)*
        }

        /// The name and meaning of a `CUresult`.
        pub fn explain(code: u32) -> Option<(&'static CStr, &'static CStr)> {
            match code {
                0 => Some((c"CUDA_SUCCESS", c"no error")),
                $($code => Some(($name, $meaning)),)*
                _ => None,
            }
        }
    };
}

errors! {
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"an argument is out of range";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"cuInit has not been called";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"there is no device with that number";
    InvalidImage = 200, c"CUDA_ERROR_INVALID_IMAGE", c"the module is damaged, or is not a module";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"no context is current, or the context is the wrong one";
    NoBinaryForGpu = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"the module has no PTX, and a CPU cannot run machine code";
    UnsupportedLimit = 215, c"CUDA_ERROR_UNSUPPORTED_LIMIT", c"this device has no such limit";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"the PTX could not be compiled";
    FileNotFound = 301, c"CUDA_ERROR_FILE_NOT_FOUND", c"the file could not be read";
    OperatingSystem = 304, c"CUDA_ERROR_OPERATING_SYSTEM", c"a thread could not be started";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"a handle is destroyed, or of the wrong kind or context";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"nothing has that name or address";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"the work has not finished";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"a kernel used an address outside its memory";
    LaunchOutOfResources = 701, c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", c"the launch does not fit the kernel or the host";
    ContextIsDestroyed = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"the context has been destroyed";
    Assert = 710, c"CUDA_ERROR_ASSERT", c"an assertion failed in a kernel";
    HostMemoryAlreadyRegistered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"part of the range is registered";
    HostMemoryNotRegistered = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"no registered range starts there";
    StackOverflow = 714, c"CUDA_ERROR_HARDWARE_STACK_ERROR", c"a kernel overflowed its stack";
    MisalignedAddress = 716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"a kernel used a misaligned address";
    LaunchFailed = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"a kernel trapped, or waited for something that cannot happen";
    CooperativeLaunchTooLarge = 720, c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"the blocks cannot all run at once";
    NotPermitted = 800, c"CUDA_ERROR_NOT_PERMITTED", c"the module belongs to a library, and is unloaded with it";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"softcuda does not have this feature";
    Unknown = 999, c"CUDA_ERROR_UNKNOWN", c"softcuda has an internal error";
}

impl From<FaultKind> for Error {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::IllegalAddress | FaultKind::Freed => Self::IllegalAddress,
            FaultKind::Misaligned => Self::MisalignedAddress,
            FaultKind::Trap | FaultKind::StuckBarrier | FaultKind::Hang => Self::LaunchFailed,
            FaultKind::Assert => Self::Assert,
            FaultKind::StackOverflow => Self::StackOverflow,
            FaultKind::InvalidLaunch => Self::LaunchOutOfResources,
            FaultKind::Cancelled => Self::ContextIsDestroyed,
        }
    }
}

/// Fails with `InvalidValue` unless `condition` holds.
pub fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Error::InvalidValue) }
}
