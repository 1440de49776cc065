//! Opens a CUDA driver library, and lists its devices.

use std::{
    ffi::{CStr, OsStr, c_char},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute::*};
use parking_lot::Mutex;

use super::{
    host_ranges::HostRanges,
    table::{self, Table, output},
};
use crate::{
    error::{Context, Error, Result},
    launch::Limits,
};

const NVIDIA_LIBRARY: &str = "libcuda.so.1";
const SOFT_LIBRARY: &str = "libcuvee_softcuda.so";
/// CUDA 12.0, which has the graph calls that the layer makes.
const OLDEST_VERSION: i32 = 12_000;

/// Drivers that have started. They stay for good, because libcuda leaves threads running.
static STARTED: Mutex<Vec<(PathBuf, Arc<Library>)>> = Mutex::new(Vec::new());

pub struct Library {
    pub(super) api: Table,
    pub(super) soft: Option<SoftApi>,
    /// What is registered with NVIDIA's driver, which has one list for all contexts.
    pub(super) host_ranges: Arc<HostRanges>,
    /// 13000 for CUDA 13.0.
    pub version: u32,
}

/// Writes a message about a context, as a C string of at most the given capacity.
pub(super) type Account = unsafe extern "C" fn(CUcontext, *mut c_char, usize) -> usize;

/// What softcuda exports beside the driver API.
pub(super) struct SoftApi {
    pub last_fault: Account,
    /// The first release lacks it.
    pub last_refusal: Option<Account>,
    pub set_quiet: unsafe extern "C" fn(CUcontext),
}

impl Library {
    pub fn nvidia() -> Result<Arc<Self>> {
        Self::open(Path::new(NVIDIA_LIBRARY))
    }

    /// softcuda, from the layer's own folder if it is there.
    pub fn soft() -> Result<Arc<Self>> {
        // Steam's container loads the layer through a link, in a folder that has nothing else of ours.
        let places = own_path().into_iter().flat_map(|own| [Some(own.clone()), own.canonicalize().ok()]).flatten();
        let beside = places.map(|own| own.with_file_name(SOFT_LIBRARY)).find(|path| path.exists());
        Self::open(beside.as_deref().unwrap_or(Path::new(SOFT_LIBRARY)))
    }

    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let mut started = STARTED.lock();
        if let Some((_, driver)) = started.iter().find(|(known, _)| known == path) {
            return Ok(driver.clone());
        }
        // SAFETY: this is the system's CUDA driver, or the library that the user names as one.
        let library = unsafe { libloading::Library::new(path) }?;
        let library = &*std::mem::ManuallyDrop::new(library);
        let driver = Arc::new(Self::start(library).context(path.display())?);
        started.push((path.to_owned(), driver.clone()));
        Ok(driver)
    }

    fn start(library: &libloading::Library) -> Result<Self> {
        // SAFETY: the library is never unloaded, and softcuda gives its extra symbols these signatures.
        let (api, soft) = unsafe {
            let soft = library.get("cuveeSoftcudaLastFault").ok().zip(library.get("cuveeSoftcudaSetQuiet").ok());
            let last_refusal = library.get("cuveeSoftcudaLastRefusal").ok().map(|symbol| *symbol);
            (
                Table::load(library),
                soft.map(|(fault, quiet)| SoftApi { last_fault: *fault, last_refusal, set_quiet: *quiet }),
            )
        };
        // SAFETY: this call writes one integer, and needs no `cuInit`.
        let version = output(|version| unsafe { api.cuDriverGetVersion(version) })?;
        if version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(Error::refused(format!(
                "the driver is too old: it has CUDA {major}.{minor}, and 12.0 is needed"
            )));
        }
        // SAFETY: the flags must be 0.
        unsafe { api.cuInit(0) }?;
        Ok(Self { api, soft, host_ranges: Arc::default(), version: version as u32 })
    }

    pub fn is_soft(&self) -> bool {
        self.soft.is_some()
    }

    pub fn devices(self: &Arc<Self>) -> Result<Vec<Device>> {
        // SAFETY: this call writes one integer.
        let count = output(|count| unsafe { self.api.cuDeviceGetCount(count) })?;
        (0..count).map(|ordinal| Ok(Device::describe(self, ordinal)?)).collect()
    }
}

/// The file that this code was loaded from.
fn own_path() -> Option<PathBuf> {
    // SAFETY: `dladdr` fills in plain data, and on success the name is a C string that lasts as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_path as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

#[derive(Clone)]
pub struct Device {
    pub library: Arc<Library>,
    pub(super) handle: CUdevice,
    pub ordinal: u32,
    pub name: String,
    pub uuid: [u8; 16],
    /// Major, then minor.
    pub capability: (u32, u32),
    pub warp_size: u32,
    pub limits: Limits,
    /// Kernels reach registered host memory by the host's own pointers.
    pub keeps_host_addresses: bool,
}

impl Device {
    fn describe(library: &Arc<Library>, ordinal: i32) -> table::Result<Self> {
        let api = &library.api;
        // SAFETY: each call writes one value of the type that it is given, and the name keeps its final NUL.
        unsafe {
            let handle = output(|handle| api.cuDeviceGet(handle, ordinal))?;
            let name: [u8; 256] = output(|name: *mut [u8; 256]| api.cuDeviceGetName(name.cast(), 255, handle))?;
            let get = |attribute| output(|value| api.cuDeviceGetAttribute(value, attribute, handle)).map(|n| n as u32);
            Ok(Self {
                library: library.clone(),
                handle,
                ordinal: ordinal as u32,
                name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
                uuid: output(|uuid| api.cuDeviceGetUuid_v2(uuid, handle))?,
                capability: (
                    get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ),
                warp_size: get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
                keeps_host_addresses: get(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0,
                limits: Limits {
                    grid: [
                        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
                    ],
                    block: [
                        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
                    ],
                    threads: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                    shared: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
                },
            })
        }
    }
}
