//! A small client for any library that exports the CUDA driver API.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr;

use anyhow::Context as _;
use bytemuck::Pod;

/// Calls a driver function by its exported name, and gives `Result<(), Code>`. Use it inside `unsafe`: the types of
/// the arguments make up the function's signature.
#[macro_export]
macro_rules! cu {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::Code::check($driver
            .symbol::<unsafe extern "C" fn($($crate::cu!(@infer $argument)),*) -> u32>(stringify!($name))($($argument),*))
    };
    (@infer $argument:expr) => { _ };
}

/// A context, module, function, stream or the like.
pub type Handle = usize;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("CUDA error {0}")]
pub struct Code(pub u32);

impl Code {
    pub fn check(result: u32) -> Result<(), Self> {
        if result == 0 { Ok(()) } else { Err(Self(result)) }
    }
}

/// Why a module did not load, with the compiler's log.
#[derive(Debug, thiserror::Error)]
#[error("{code}: {log}")]
pub struct LoadError {
    pub code: Code,
    pub log: String,
}

/// An open driver library. It is never closed, since NVIDIA's keeps threads running.
#[derive(Clone, Copy)]
pub struct Driver(&'static libloading::Library);

impl Driver {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let failure = || format!("{} is not a working CUDA driver", path.display());
        // SAFETY: the user names a driver, whose initialisers are sound, and `cuInit` takes flags.
        unsafe {
            let library = libloading::Library::new(path).with_context(failure)?;
            library.get::<*const c_void>("cuInit").with_context(failure)?;
            let driver = Self(Box::leak(Box::new(library)));
            cu!(driver, cuInit(0_u32)).with_context(failure)?;
            Ok(driver)
        }
    }

    /// # Safety
    /// `T` is the function's type.
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> T {
        // SAFETY: `T` is the type of the symbol, and the library stays open for as long as the pointer can be used.
        *unsafe { self.0.get::<T>(name) }.unwrap_or_else(|error| panic!("the driver lacks {name}: {error}"))
    }

    /// Makes a context on the first device, current on this thread.
    pub fn context(self) -> Result<Context, Code> {
        let mut handle = 0;
        // SAFETY: the call writes one handle, to a live local.
        unsafe { cu!(self, cuCtxCreate_v2(&raw mut handle, 0_u32, 0_i32)) }?;
        Ok(Context { driver: self, handle })
    }
}

/// The text before the first NUL.
pub fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

/// A context. Dropping it frees all that was made in it.
pub struct Context {
    pub driver: Driver,
    pub handle: Handle,
}

/// The shape of a launch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
}

impl Shape {
    pub fn new(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0, stream: 0 }
    }
}

impl Context {
    pub fn make_current(&self) -> Result<(), Code> {
        // SAFETY: the handle is this context's, which lives until it is dropped.
        unsafe { cu!(self.driver, cuCtxSetCurrent(self.handle)) }
    }

    pub fn load(&self, image: impl AsRef<[u8]>) -> Result<Handle, LoadError> {
        const ERROR_LOG_AND_SIZE: [u32; 2] = [5, 6];
        let image = [image.as_ref(), &[0]].concat();
        let (mut module, mut log) = (0, [0_u8; 4096]);
        let mut values = [log.as_mut_ptr().cast::<c_char>(), ptr::without_provenance_mut(log.len() - 1)];
        let (names, values) = (ERROR_LOG_AND_SIZE.as_ptr(), values.as_mut_ptr());
        // SAFETY: the image ends with a NUL, and the log has the stated size.
        let result =
            unsafe { cu!(self.driver, cuModuleLoadDataEx(&raw mut module, image.as_ptr(), 2_u32, names, values)) };
        result.map(|()| module).map_err(|code| LoadError { code, log: text(&log).trim().into() })
    }

    pub fn unload(&self, module: Handle) -> Result<(), Code> {
        // SAFETY: the call takes only the handle of a module that `load` gave.
        unsafe { cu!(self.driver, cuModuleUnload(module)) }
    }

    pub fn function(&self, module: Handle, name: &str) -> Result<Handle, Code> {
        let (mut function, name) = (0, CString::new(name).expect("a name has no NUL"));
        // SAFETY: the call reads a C string that outlives it, and writes one handle to a live local.
        unsafe { cu!(self.driver, cuModuleGetFunction(&raw mut function, module, name.as_ptr())) }.map(|()| function)
    }

    /// Allocates device memory that holds `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<u64, Code> {
        let mut address = 0;
        // SAFETY: the call writes one address, to a live local.
        unsafe { cu!(self.driver, cuMemAlloc_v2(&raw mut address, size_of_val(data))) }?;
        self.write(address, data).map(|()| address)
    }

    pub fn write<T: Pod>(&self, address: u64, data: &[T]) -> Result<(), Code> {
        // SAFETY: the slice has the stated size.
        unsafe { cu!(self.driver, cuMemcpyHtoD_v2(address, data.as_ptr(), size_of_val(data))) }
    }

    pub fn read<T: Pod>(&self, address: u64, count: usize) -> Result<Vec<T>, Code> {
        let mut data = vec![T::zeroed(); count];
        // SAFETY: the vector has the stated size, and any bytes make a `T`.
        unsafe { cu!(self.driver, cuMemcpyDtoH_v2(data.as_mut_ptr(), address, count * size_of::<T>())) }.map(|()| data)
    }

    /// Starts a kernel. An argument of under eight bytes is the low part of its `u64`.
    ///
    /// # Safety
    /// There is an argument for each parameter, and none of those is over eight bytes.
    pub unsafe fn launch(&self, function: Handle, shape: Shape, arguments: &[u64]) -> Result<(), Code> {
        let pointers: Vec<_> = arguments.iter().map(ptr::from_ref).collect();
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream } = shape;
        let (params, extra) = (pointers.as_ptr(), ptr::null::<c_void>());
        // SAFETY: `params` has a pointer to eight live bytes for each parameter, and none is larger.
        unsafe {
            cu!(self.driver, cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, params, extra))
        }
    }

    pub fn synchronize(&self) -> Result<(), Code> {
        // SAFETY: it takes no arguments.
        unsafe { cu!(self.driver, cuCtxSynchronize()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { cu!(self.driver, cuCtxDestroy_v2(self.handle)) };
    }
}
