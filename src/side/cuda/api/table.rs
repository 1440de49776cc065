//! The driver's functions. Results are taken as integers, since a newer driver may return a code that we do not know.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr,
};

use ash::vk;
use cudarc::driver::sys::*;

use crate::error::Error;

pub type Result<T = ()> = std::result::Result<T, CudaError>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{call} failed with {name}")]
pub struct CudaError {
    call: &'static str,
    code: c_int,
    name: String,
}

impl CudaError {
    pub fn is(&self, result: CUresult) -> bool {
        self.code == result as c_int
    }
}

impl From<CudaError> for Error {
    fn from(error: CudaError) -> Self {
        match error.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
            true => Self::new(vk::Result::ERROR_OUT_OF_HOST_MEMORY, error),
            false => Self::refused(error),
        }
    }
}

/// Declares `Table`, with one method for each function. A function that the library lacks fails when it is called.
macro_rules! api {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        pub struct Table {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        #[allow(clippy::too_many_arguments)]
        impl Table {
            /// # Safety
            /// The library must be a CUDA driver, and stay loaded.
            pub unsafe fn load(library: &libloading::Library) -> Self {
                // SAFETY: these are the signatures that `cuda.h` gives the versioned names.
                unsafe { Self { $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)* } }
            }

            $(
                #[allow(dead_code, reason = "`cuGetErrorName` is called through its pointer")]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result {
                    // SAFETY: the caller meets the function's own requirements.
                    let code = self.$name.map(|call| unsafe { call($($argument),*) });
                    if code == Some(0) { Ok(()) } else { Err(self.error(stringify!($name), code)) }
                }
            )*
        }
    };
}

api! {
    cuGetErrorName(code: c_int, name: *mut *const c_char);
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);

    cuCtxCreate_v2(context: *mut CUcontext, flags: c_uint, device: CUdevice);
    cuCtxDestroy_v2(context: CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);

    cuLinkCreate_v2(count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void, state: *mut CUlinkState);
    cuLinkAddData_v2(
        state: CUlinkState, kind: CUjitInputType, data: *const c_void, size: usize, name: *const c_char,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuLinkComplete(state: CUlinkState, cubin: *mut *const u8, size: *mut usize);
    cuLinkDestroy(state: CUlinkState);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleGetGlobal_v2(address: *mut u64, size: *mut usize, module: CUmodule, name: *const c_char);
    cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);

    cuLibraryLoadData(
        library: *mut CUlibrary, code: *const c_void, jit_options: *mut CUjit_option, jit_values: *mut *mut c_void,
        jit_count: c_uint, options: *mut CUlibraryOption, values: *mut *mut c_void, count: c_uint
    );
    cuLibraryUnload(library: CUlibrary);
    cuLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char);
    cuKernelGetParamInfo(kernel: CUkernel, index: usize, offset: *mut usize, size: *mut usize);
    cuKernelGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, kernel: CUkernel, device: CUdevice);

    cuMemAlloc_v2(address: *mut u64, size: usize);
    cuMemFree_v2(address: u64);
    cuMemsetD8Async(address: u64, value: u8, count: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(address: u64, bytes: *const u8, size: usize, stream: CUstream);

    cuMemAddressReserve(address: *mut u64, size: u64, alignment: u64, hint: u64, flags: u64);
    cuMemAddressFree(address: u64, size: u64);
    cuMemImportFromShareableHandle(handle: *mut u64, fd: usize, kind: CUmemAllocationHandleType);
    cuMemRelease(handle: u64);
    cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64);
    cuMemUnmap(address: u64, size: u64);
    cuMemSetAccess(address: u64, size: u64, access: *const CUmemAccessDesc, count: usize);
    cuMemHostRegister_v2(address: u64, size: u64, flags: c_uint);
    cuMemHostUnregister(address: u64);
    cuMemHostGetDevicePointer_v2(device_address: *mut u64, address: u64, flags: c_uint);

    cuImportExternalMemory(memory: *mut CUexternalMemory, handle: *const CUDA_EXTERNAL_MEMORY_HANDLE_DESC);
    cuDestroyExternalMemory(memory: CUexternalMemory);
    cuExternalMemoryGetMappedBuffer(
        address: *mut u64, memory: CUexternalMemory, range: *const CUDA_EXTERNAL_MEMORY_BUFFER_DESC
    );
    cuExternalMemoryGetMappedMipmappedArray(
        array: *mut CUmipmappedArray, memory: CUexternalMemory, shape: *const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC
    );
    cuveeSoftcudaWatch(context: CUcontext, watcher: *const cuvee_check::RemoteWatcher, hang_seconds: u32);
    cuveeSoftcudaMapArray_v2(
        array: *mut CUmipmappedArray, shape: *const CUDA_ARRAY3D_DESCRIPTOR, levels: *const super::Placement,
        count: c_uint, swizzle: *const [u8; 4], widths: *const [u8; 4]
    );
    cuMipmappedArrayGetLevel(level: *mut CUarray, array: CUmipmappedArray, index: c_uint);
    cuMipmappedArrayDestroy(array: CUmipmappedArray);
    cuTexObjectCreate(
        texture: *mut u64, resource: *const CUDA_RESOURCE_DESC, sampling: *const CUDA_TEXTURE_DESC,
        view: *const CUDA_RESOURCE_VIEW_DESC
    );
    cuTexObjectDestroy(texture: u64);
    cuSurfObjectCreate(surface: *mut u64, resource: *const CUDA_RESOURCE_DESC);
    cuSurfObjectDestroy(surface: u64);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared: c_uint, stream: CUstream, params: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuImportExternalSemaphore(semaphore: *mut CUexternalSemaphore, handle: *const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC);
    cuDestroyExternalSemaphore(semaphore: CUexternalSemaphore);
    cuWaitExternalSemaphoresAsync(
        semaphores: *const CUexternalSemaphore, values: *const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, count: c_uint,
        stream: CUstream
    );
    cuSignalExternalSemaphoresAsync(
        semaphores: *const CUexternalSemaphore, values: *const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, count: c_uint,
        stream: CUstream
    );

    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        launch: *const CUDA_KERNEL_NODE_PARAMS_v2
    );
    cuGraphAddEmptyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize);
    cuGraphAddDependencies_v2(
        graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, kinds: *const CUgraphEdgeData, count: usize
    );
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphExecKernelNodeSetParams_v2(
        executable: CUgraphExec, node: CUgraphNode, launch: *const CUDA_KERNEL_NODE_PARAMS_v2
    );
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}

impl Table {
    #[cold]
    fn error(&self, call: &'static str, code: Option<c_int>) -> CudaError {
        let Some(code) = code else {
            let name = "a missing symbol: the library is too old, or is no CUDA driver".to_owned();
            return CudaError { call, code: CUresult::CUDA_ERROR_NOT_SUPPORTED as c_int, name };
        };
        let mut name = ptr::null();
        // SAFETY: on success the driver points `name` at a static C string.
        let name = unsafe {
            match self.cuGetErrorName.map(|get| get(code, &mut name)) {
                Some(0) if !name.is_null() => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => format!("CUDA error {code}"),
            }
        };
        CudaError { call, code, name }
    }
}

/// Calls a function that returns a value through a pointer.
pub fn output<T: Zero>(call: impl FnOnce(*mut T) -> Result) -> Result<T> {
    let mut value = T::ZERO;
    call(&raw mut value).map(|()| value)
}

pub trait Zero {
    const ZERO: Self;
}

impl<T> Zero for *mut T {
    const ZERO: Self = ptr::null_mut();
}

impl Zero for c_int {
    const ZERO: Self = 0;
}

impl Zero for u64 {
    const ZERO: Self = 0;
}

impl<const N: usize> Zero for [u8; N] {
    const ZERO: Self = [0; N];
}

/// A driver object's handle.
pub struct Raw<T>(pub *mut T);

// SAFETY: the driver API may be called from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above. The one exception, a graph, is only changed through `&mut`.
unsafe impl<T> Sync for Raw<T> {}
