//! A context with one stream, and its memory, kernels and graphs.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult};
use cuvee_client::{Args, Shape};

pub(super) fn check(call: &str, result: CUresult) -> Result<()> {
    ensure!(result == CUresult::CUDA_SUCCESS, "{call} returned {result:?}");
    Ok(())
}

/// The value that a call returns through a pointer. `T` is a handle or a number.
pub(super) fn output<T: Default>(call: &str, make: impl FnOnce(&mut T) -> CUresult) -> Result<T> {
    let mut value = T::default();
    check(call, make(&mut value))?;
    Ok(value)
}

/// Releases a CUDA handle on drop.
pub struct Owned<T: Copy> {
    pub handle: T,
    release: unsafe fn(T) -> CUresult,
}

impl<T: Copy + Default> Owned<T> {
    pub(super) fn new(
        call: &str,
        make: impl FnOnce(&mut T) -> CUresult,
        release: unsafe fn(T) -> CUresult,
    ) -> Result<Self> {
        Ok(Self { handle: output(call, make)?, release })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and `release` is the call for its type.
        unsafe { (self.release)(self.handle) };
    }
}

/// A device's primary context, current on this thread, and one stream. Clones share them.
#[derive(Clone)]
pub struct Cuda(Rc<Session>);

struct Session {
    stream: Owned<sys::CUstream>,
    _context: Owned<sys::CUdevice>,
}

pub struct Kernel {
    function: sys::CUfunction,
    _module: Owned<sys::CUmodule>,
}

impl Kernel {
    /// The local memory of each thread, spilled registers included.
    pub fn local_bytes(&self) -> Result<i32> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
        // SAFETY: the function is alive, and the call writes only to a local.
        output("cuFuncGetAttribute", |out| unsafe { sys::cuFuncGetAttribute(out, attribute, self.function) })
    }
}

pub type Memory = Owned<sys::CUdeviceptr>;
pub type Graph = Owned<sys::CUgraphExec>;

impl Cuda {
    pub fn open(uuid: [u8; 16]) -> Result<Self> {
        // SAFETY: the driver's initialisers have no preconditions, and each call writes only to a local.
        unsafe {
            ensure!(sys::is_culib_present(), "there is no CUDA driver");
            check("cuInit", sys::cuInit(0))?;
            let matches = |&device: &sys::CUdevice| {
                let mut id = sys::CUuuid { bytes: [0; 16] };
                sys::cuDeviceGetUuid_v2(&mut id, device) == CUresult::CUDA_SUCCESS
                    && id.bytes.map(|it| it as u8) == uuid
            };
            let count = output("cuDeviceGetCount", |count| sys::cuDeviceGetCount(count))?;
            let mut devices = (0..count).flat_map(|index| output("cuDeviceGet", |out| sys::cuDeviceGet(out, index)));
            let device = devices.find(matches).context("no CUDA device is this Vulkan device")?;
            let context = output("cuDevicePrimaryCtxRetain", |out| sys::cuDevicePrimaryCtxRetain(out, device))?;
            let _context = Owned { handle: device, release: sys::cuDevicePrimaryCtxRelease_v2 };
            check("cuCtxSetCurrent", sys::cuCtxSetCurrent(context))?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            let stream = Owned::new("cuStreamCreate", |out| sys::cuStreamCreate(out, flags), sys::cuStreamDestroy_v2)?;
            Ok(Self(Rc::new(Session { stream, _context })))
        }
    }

    pub(super) fn stream(&self) -> sys::CUstream {
        self.0.stream.handle
    }

    pub fn kernel(&self, ptx: &[u8], name: &CStr) -> Result<Kernel> {
        let ptx = CStr::from_bytes_with_nul(ptx)?;
        // SAFETY: both strings end in a NUL, and the kernel keeps its module.
        unsafe {
            let load = |out: &mut _| sys::cuModuleLoadData(out, ptx.as_ptr().cast());
            let module = Owned::new("cuModuleLoadData", load, sys::cuModuleUnload)?;
            let find = |out: &mut _| sys::cuModuleGetFunction(out, module.handle, name.as_ptr());
            Ok(Kernel { function: output("cuModuleGetFunction", find)?, _module: module })
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        // SAFETY: the call writes only to a local.
        Owned::new("cuMemAlloc", |out| unsafe { sys::cuMemAlloc_v2(out, bytes) }, sys::cuMemFree_v2)
    }

    pub fn filled(&self, words: usize, word: u32) -> Result<Memory> {
        let memory = self.allocate(words * 4)?;
        // SAFETY: the allocation has this many words.
        check("cuMemsetD32Async", unsafe { sys::cuMemsetD32Async(memory.handle, word, words, self.stream()) })?;
        self.wait()?;
        Ok(memory)
    }

    pub fn holding<T: Pod>(&self, values: &[T]) -> Result<Memory> {
        let memory = self.allocate(size_of_val(values))?;
        self.write(memory.handle, values).map(|()| memory)
    }

    pub fn write<T: Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        // SAFETY: the values outlast the wait, and the driver checks the destination.
        check("cuMemcpyHtoDAsync", unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), self.stream())
        })?;
        self.wait()
    }

    pub fn read<T: Pod>(&self, address: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        // SAFETY: `values` has room for the copy, and the driver checks the source.
        let result = unsafe { sys::cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, size_of_val(&*values)) };
        check("cuMemcpyDtoH", result)?;
        Ok(values)
    }

    /// `args` must be the kernel's.
    pub fn launch(&self, kernel: &Kernel, shape: Shape, args: &Args) -> Result<()> {
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared } = shape;
        let params = args.pointers().as_ptr().cast_mut().cast();
        // SAFETY: the driver only reads the arguments, which are alive.
        let result = unsafe {
            sys::cuLaunchKernel(kernel.function, gx, gy, gz, bx, by, bz, shared, self.stream(), params, null_mut())
        };
        check("cuLaunchKernel", result)
    }

    /// Makes a graph of the launches that `launches` makes.
    pub fn capture(&self, launches: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive, the capture is always ended, and the calls write only to locals.
        unsafe {
            check("cuStreamBeginCapture", sys::cuStreamBeginCapture_v2(self.stream(), mode))?;
            let captured = launches();
            let end = |out: &mut _| sys::cuStreamEndCapture(self.stream(), out);
            let graph = Owned::new("cuStreamEndCapture", end, sys::cuGraphDestroy);
            let graph = captured.and(graph)?;
            let instantiate = |out: &mut _| sys::cuGraphInstantiateWithFlags(out, graph.handle, 0);
            Owned::new("cuGraphInstantiate", instantiate, sys::cuGraphExecDestroy)
        }
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive.
        check("cuGraphLaunch", unsafe { sys::cuGraphLaunch(graph.handle, self.stream()) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        check("cuStreamSynchronize", unsafe { sys::cuStreamSynchronize(self.stream()) })
    }

    /// The bytes of GPU memory that no process holds.
    pub fn free_memory(&self) -> Result<usize> {
        // SAFETY: the call writes only to locals.
        output("cuMemGetInfo", |free| unsafe { sys::cuMemGetInfo_v2(free, &mut 0) })
    }
}
