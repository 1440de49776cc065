//! The fake libcuda. It adds to softcuda what only NVIDIA's driver has: a linker, mappings and external semaphores.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use libloading::Library;
use parking_lot::Mutex;

use super::journal::{self, require};
use super::{
    COPIES, COUNTED, Fixture, IMAGES, STACKED, Words, arrays, at, call, give, gpu, graphs, libraries, machine, pages,
};

const GRANULE: usize = 2 << 20;
const LOCAL_SIZE: u32 = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES as u32;
const MAX_THREADS: u32 = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK as u32;
const DEINITIALIZED: usize = CUresult::CUDA_ERROR_DEINITIALIZED as usize;
/// How far from the host's address CUDA sees registered memory, on a machine that moves it.
const MOVED_BY: usize = 1 << 40;
pub(super) const INVALID_VALUE: usize = CUresult::CUDA_ERROR_INVALID_VALUE as usize;

/// Where the call that makes an object has its handle.
enum Handle {
    Behind(usize),
    First,
}

/// Each kind of object, by the functions that make and release it.
const OBJECTS: [(&str, Handle, &str); 20] = [
    ("cuLibraryLoadData", Handle::Behind(0), "cuLibraryUnload"),
    ("cuCtxCreate_v2", Handle::Behind(0), "cuCtxDestroy_v2"),
    ("cuLinkCreate_v2", Handle::Behind(3), "cuLinkDestroy"),
    ("cuModuleLoadDataEx", Handle::Behind(0), "cuModuleUnload"),
    ("cuStreamCreate", Handle::Behind(0), "cuStreamDestroy_v2"),
    ("cuEventCreate", Handle::Behind(0), "cuEventDestroy_v2"),
    ("cuGraphCreate", Handle::Behind(0), "cuGraphDestroy"),
    ("cuGraphInstantiateWithFlags", Handle::Behind(0), "cuGraphExecDestroy"),
    ("cuImportExternalSemaphore", Handle::Behind(0), "cuDestroyExternalSemaphore"),
    ("cuMemAddressReserve", Handle::Behind(0), "cuMemAddressFree"),
    ("cuMemImportFromShareableHandle", Handle::Behind(0), "cuMemRelease"),
    ("cuImportExternalMemory", Handle::Behind(0), "cuDestroyExternalMemory"),
    ("cuExternalMemoryGetMappedMipmappedArray", Handle::Behind(0), "cuMipmappedArrayDestroy"),
    ("cuveeSoftcudaMapArray_v2", Handle::Behind(0), "cuMipmappedArrayDestroy"),
    ("cuTexObjectCreate", Handle::Behind(0), "cuTexObjectDestroy"),
    ("cuSurfObjectCreate", Handle::Behind(0), "cuSurfObjectDestroy"),
    ("cuMemAlloc_v2", Handle::Behind(0), "cuMemFree_v2"),
    ("cuExternalMemoryGetMappedBuffer", Handle::Behind(0), "cuMemFree_v2"),
    ("cuMemMap", Handle::First, "cuMemUnmap"),
    ("cuMemHostRegister_v2", Handle::First, "cuMemHostUnregister"),
];

const NEEDS_NO_CONTEXT: [&str; 9] =
    ["cuLibrary", "cuKernel", "cuInit", "cuDriver", "cuDevice", "cuCtx", "cuGetError", "cuMemAddress", "cuvee"];

static SOFTCUDA: OnceLock<Library> = OnceLock::new();
static STREAMS_ARE_HELD: AtomicBool = AtomicBool::new(false);
static IS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1);
/// The sizes of the reserved ranges and of the mappings, by address.
static RESERVED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static MAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
/// Each function's module and name.
static KERNELS: Mutex<BTreeMap<usize, (usize, String)>> = Mutex::new(BTreeMap::new());
/// Whether each module is PTX that the layer has rewritten, and in which no kernel has a bound on its block.
static IS_UNBOUNDED: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
static LINKED: Mutex<BTreeMap<usize, &[u8]>> = Mutex::new(BTreeMap::new());
static SEMAPHORES: Mutex<BTreeMap<usize, Arc<Imported>>> = Mutex::new(BTreeMap::new());

thread_local!(static PUSHED_CONTEXTS: Cell<isize> = const { Cell::new(0) });

struct Imported {
    semaphore: gpu::Timeline,
    /// The descriptor that CUDA took. It must still be this file when the semaphore is destroyed.
    descriptor: ManuallyDrop<File>,
    inode: u64,
    /// The highest value that a stream has been told to wait for.
    awaited: AtomicU64,
    is_destroyed: AtomicBool,
}

pub(super) fn forward_to(softcuda: &Path) -> Result<()> {
    // SAFETY: softcuda's initialisers have no preconditions.
    let library = unsafe { Library::new(softcuda) }?;
    SOFTCUDA.get_or_init(|| library);
    Ok(())
}

/// While this is on, no stream gets past a wait on a semaphore. It is as if a long kernel were running.
pub fn hold_streams(is_on: bool) {
    STREAMS_ARE_HELD.store(is_on, SeqCst);
}

/// Does what NVIDIA's library does while the process exits: every call fails from now on, even one that is waiting.
pub fn shut_down_cuda() {
    IS_SHUT_DOWN.store(true, SeqCst);
}

/// The module of a function.
pub(super) fn module_of(function: usize) -> usize {
    KERNELS.lock()[&function].0
}

pub(super) fn has_current_context() -> bool {
    PUSHED_CONTEXTS.get() != 0
}

/// Whether a range has been reserved, and has nothing mapped in it.
pub(super) fn is_vacant(address: usize, size: usize) -> bool {
    let end_of_last =
        |ranges: &Mutex<BTreeMap<_, _>>| ranges.lock().range(..address + size).next_back().map(|(a, b)| a + b);
    end_of_last(&RESERVED) >= Some(address + size) && end_of_last(&MAPPED) <= Some(address)
}

/// # Safety
/// The words must be valid arguments for the function `name`.
pub(super) unsafe fn enter(name: &'static str, words: Words) -> usize {
    let failure = journal::record(name, words);
    if IS_SHUT_DOWN.load(SeqCst) {
        return DEINITIALIZED;
    }
    let needs_context = !NEEDS_NO_CONTEXT.iter().any(|start| name.starts_with(start));
    require(!needs_context || has_current_context() || journal::has_failed(), format_args!("{name} had no context"));

    // A release that reports a failure has still released, or no caller could avoid a leak.
    let released = OBJECTS.iter().find(|object| object.2 == name);
    if let Some(code) = failure.filter(|_| released.is_none() && name != "cuCtxPopCurrent_v2") {
        return code;
    }
    // This comes first, since another thread may get the same handle as soon as it is released.
    if let Some(first) = released {
        let live = OBJECTS.iter().find(|object| object.2 == name && journal::is_live(object.0, words[0]));
        journal::remove(live.unwrap_or(first).0, words[0]);
    }
    graphs::note_release(name, words[0]);
    pages::note_release(name, words);
    // SAFETY: the caller vouches for the arguments.
    let result = unsafe { perform(name, words) };
    if IS_SHUT_DOWN.load(SeqCst) {
        return DEINITIALIZED;
    }
    if result as i32 == 0 {
        // SAFETY: the call has succeeded with these arguments.
        unsafe {
            graphs::note_growth(name, words);
            pages::note_success(name, words);
        }
        match OBJECTS.iter().find(|object| object.0 == name) {
            // SAFETY: the call has just written its handle there.
            Some((_, Handle::Behind(index), _)) => journal::add(name, unsafe { *at(words[*index]) }),
            Some((_, Handle::First, _)) => journal::add(name, words[0]),
            None => {}
        }
        match name {
            "cuCtxCreate_v2" | "cuCtxPushCurrent_v2" => PUSHED_CONTEXTS.set(PUSHED_CONTEXTS.get() + 1),
            "cuCtxPopCurrent_v2" => PUSHED_CONTEXTS.set(PUSHED_CONTEXTS.get() - 1),
            _ => {}
        }
    }
    failure.unwrap_or(result)
}

pub(super) unsafe fn softcuda(name: &str, arguments: &[usize]) -> usize {
    // SAFETY: the callers pass valid arguments for this function.
    unsafe {
        let function = SOFTCUDA.get().and_then(|library| library.get::<*const ()>(name).ok());
        function.map_or(CUresult::CUDA_ERROR_NOT_SUPPORTED as usize, |function| call(*function as usize, arguments))
    }
}

unsafe fn perform(name: &str, words @ [a, b, c, d, e, ..]: Words) -> usize {
    let machine = machine();
    let is = |attribute: Attribute| !machine.is_soft && b as u32 == attribute as u32;
    // SAFETY: each arm reads the words as `cuda.h` declares that function's arguments.
    unsafe {
        match name {
            "cuDriverGetVersion" => give(a, machine.cuda_version),
            "cuDeviceGetCount" => give(a, machine.cuda_devices.len() as i32),
            "cuDeviceGet" => give(a, b as i32),
            "cuDeviceGetUuid_v2" => give(a, machine.cuda_devices[b as u32 as usize]),
            "cuDeviceGetAttribute" if is(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) => give(a, 9i32),
            "cuDeviceGetAttribute" if is(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) => give(a, 0i32),
            "cuDeviceGetAttribute" if is(Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) => {
                give(a, i32::from(!machine.moves_host_memory))
            }
            "cuMemHostGetDevicePointer_v2" if machine.moves_host_memory => give(a, b + MOVED_BY),
            // Every device is softcuda's only one.
            "cuDeviceGetAttribute" | "cuDeviceGetName" | "cuCtxCreate_v2" => softcuda(name, &[a, b, 0]),

            "cuLinkCreate_v2" => give(d, NEXT_HANDLE.fetch_add(1, SeqCst)),
            "cuLinkAddData_v2" => {
                let text = CStr::from_ptr(c as _).to_string_lossy();
                let known = fixture(|fixture| fixture.ptx.trim() == text.trim());
                known.map(|fixture| LINKED.lock().insert(a, fixture.cubin)).map_or(INVALID_VALUE, |_| 0)
            }
            "cuLinkComplete" => {
                let cubin = LINKED.lock()[&a];
                give(b, cubin.as_ptr()) | give(c, cubin.len())
            }
            "cuLinkDestroy" => LINKED.lock().remove(&a).map_or(0, |_| 0),
            "cuModuleLoadDataEx" => {
                let is_image = |cubin: &[u8]| cubin.iter().zip(b..).all(|(byte, address)| at::<u8>(address) == byte);
                let ptx = fixture(|fixture| is_image(fixture.cubin)).map(|fixture| [fixture.ptx, "\0"].concat());
                let result = softcuda(name, &[a, ptx.as_ref().map_or(b, |ptx| ptx.as_ptr() as usize), c, d, e]);
                let text = CStr::from_ptr(b as _).to_string_lossy();
                IS_UNBOUNDED.lock().insert(*at(a), text.contains("__cuvee_remaps") && !text.contains(".maxntid"));
                result
            }

            "cuModuleGetFunction" => {
                let result = softcuda(name, &words);
                KERNELS.lock().insert(*at(a), (b, CStr::from_ptr(c as _).to_string_lossy().into_owned()));
                result
            }
            "cuLibraryLoadData"
            | "cuLibraryUnload"
            | "cuLibraryGetKernel"
            | "cuKernelGetAttribute"
            | "cuKernelGetParamInfo" => libraries::perform(name, words),
            // softcuda has no registers to run out of.
            "cuFuncGetAttribute" if b as u32 == LOCAL_SIZE && KERNELS.lock()[&c].1 == libraries::SPILLING => {
                give(a, 40i32)
            }
            "cuFuncGetAttribute" if b as u32 == MAX_THREADS && is_crowded(c) => give(a, 512i32),

            // softcuda runs the nodes in turn, which keeps any edge from an earlier node to a later one.
            "cuGraphAddDependencies_v2" if !machine.is_soft => 0,

            "cuMemAddressReserve" => {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
                if libc::mmap(d as _, b, libc::PROT_NONE, flags, -1, 0) as usize != d {
                    return CUresult::CUDA_ERROR_OUT_OF_MEMORY as usize;
                }
                RESERVED.lock().insert(d, b);
                give(a, d)
            }
            "cuMemAddressFree" => {
                require(is_vacant(a, b) && RESERVED.lock().remove(&a) == Some(b), "freed addresses that are in use");
                libc::munmap(a as _, b) as usize
            }
            // This import leaves the descriptor with its caller.
            "cuMemImportFromShareableHandle" => give(a, libc::dup(b as i32) as usize),
            "cuMemRelease" => libc::close(a as i32) as usize,
            "cuMemMap" => map(a, b, &ManuallyDrop::new(File::from_raw_fd(d as i32))),
            // The Vulkan side has put the pages there, but softcuda lets kernels touch only what is registered.
            "cuMemSetAccess" => softcuda("cuMemHostRegister_v2", &[a, b, 0]),
            "cuMemUnmap" => {
                softcuda("cuMemHostUnregister", &[a]);
                let size = MAPPED.lock().remove(&a);
                usize::from(!require(size == Some(b), "unmapped something other than one whole mapping"))
            }

            "cuImportExternalMemory" => arrays::import(a, at(b)),
            "cuDestroyExternalMemory" => arrays::destroy(a),
            "cuExternalMemoryGetMappedMipmappedArray" => arrays::map(a, b, at(c)),
            "cuExternalMemoryGetMappedBuffer" => give(a, arrays::address(b)),
            "cuMemFree_v2" if arrays::is_mapped(a) => 0,

            "cuImportExternalSemaphore" => give(a, import_semaphore(at(b))),
            "cuDestroyExternalSemaphore" => destroy_semaphore(a),
            "cuWaitExternalSemaphoresAsync" => {
                let value = at::<sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS>(b).params.fence.value;
                SEMAPHORES.lock()[at::<usize>(a)].awaited.fetch_max(value, SeqCst);
                enqueue(d, *at(a), move |imported| {
                    while !imported.is_destroyed.load(SeqCst)
                        && (STREAMS_ARE_HELD.load(SeqCst) || imported.semaphore.value() < value)
                    {
                        std::thread::sleep(Duration::from_micros(200));
                    }
                })
            }
            "cuSignalExternalSemaphoresAsync" => {
                let value = at::<sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS>(b).params.fence.value;
                enqueue(d, *at(a), move |imported| imported.semaphore.raise_to(value))
            }
            _ => softcuda(name, &words),
        }
    }
}

fn is_crowded(function: usize) -> bool {
    let (module, name) = &KERNELS.lock()[&function];
    name == "spread" && IS_UNBOUNDED.lock()[module]
}

fn fixture(is_it: impl Fn(&Fixture) -> bool) -> Option<Fixture> {
    [COPIES, COUNTED, STACKED, IMAGES].into_iter().find(is_it)
}

fn map(address: usize, size: usize, memory: &File) -> usize {
    let is_right = require(size.is_multiple_of(GRANULE) && address.is_multiple_of(GRANULE), "mapped part of a granule")
        && require(is_vacant(address, size), "mapped at addresses that are in use, or not reserved")
        && require(gpu::is_memory_at(memory, address, size), "mapped memory at another address than Vulkan's");
    if !is_right {
        return INVALID_VALUE;
    }
    MAPPED.lock().insert(address, size);
    0
}

unsafe fn import_semaphore(description: &sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC) -> usize {
    // SAFETY: a successful import takes the descriptor.
    let descriptor = ManuallyDrop::new(unsafe { File::from_raw_fd(description.handle.fd) });
    let mut handles = [[0; 8]; 2];
    descriptor.read_exact_at(handles.as_flattened_mut(), 0).expect("the descriptor is an exported semaphore");
    let semaphore = gpu::Timeline(handles.map(usize::from_ne_bytes));
    let (awaited, is_destroyed) = Default::default();
    let imported = Imported { semaphore, inode: inode(&descriptor), descriptor, awaited, is_destroyed };
    let handle = NEXT_HANDLE.fetch_add(1, SeqCst);
    SEMAPHORES.lock().insert(handle, Arc::new(imported));
    handle
}

fn destroy_semaphore(handle: usize) -> usize {
    let Some(imported) = SEMAPHORES.lock().remove(&handle) else { return INVALID_VALUE };
    imported.is_destroyed.store(true, SeqCst);
    if require(imported.semaphore.is_live(), "a semaphore was destroyed in Vulkan before it was in CUDA") {
        require(imported.semaphore.value() >= imported.awaited.load(SeqCst), "a stream was left waiting for good");
    }
    if require(inode(&imported.descriptor) == imported.inode, "a descriptor that CUDA had taken was closed") {
        // SAFETY: the descriptor is still ours, and is not used again.
        unsafe { libc::close(imported.descriptor.as_raw_fd()) };
    }
    0
}

pub(super) fn inode(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.ino())
}

/// Puts an operation on a stream. After a kernel's fault it never runs, just as on a GPU.
unsafe fn enqueue(stream: usize, semaphore: usize, operation: impl FnOnce(&Imported) + 'static) -> usize {
    type Job = Box<dyn FnOnce()>;
    extern "C" fn run(job: Box<Job>) {
        job();
    }
    let imported = SEMAPHORES.lock()[&semaphore].clone();
    let job: Job = Box::new(move || {
        if !imported.is_destroyed.load(SeqCst) {
            operation(&imported);
        }
    });
    // SAFETY: the stream is the caller's, and `run` takes the job that goes with it.
    unsafe { softcuda("cuLaunchHostFunc", &[stream, run as *const () as usize, Box::into_raw(Box::new(job)) as usize]) }
}
