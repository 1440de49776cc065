//! A fake libcuda over softcuda, and a Vulkan layer below Cuvee that can make lavapipe pose as a GPU.
//!
//! Both keep a journal of calls and live objects, fail a call on demand, and note each rule of a real driver that is
//! broken. They live in the test's own program, and a generated library forwards to them.

mod arrays;
mod cuda;
mod gpu;
pub mod graphs;
pub mod journal;
mod libraries;
mod modest;
mod own_path;
mod pages;
mod stub;
mod tool;
pub mod vulkan;

use std::ffi::{CStr, OsStr};
use std::{env, fs};

use anyhow::{Context, Result};
use cuvee_client::{Api, vk};
use parking_lot::RwLock;
use tempfile::TempDir;

pub use self::cuda::{hold_streams, shut_down_cuda};
pub use self::modest::IS_MODEST;
pub use self::own_path::{Launch, in_band_launches, refuse_modules};
pub use self::tool::{Tool, load_library};
use crate::harness::Installation;

pub const LAYER: &CStr = c"VK_LAYER_CUVEE_fake";
/// The UUID of the Vulkan device, while it poses as a GPU.
pub const UUID: [u8; 16] = [0x42; 16];

/// A module, and what NVIDIA's compiler makes of it.
pub struct Fixture {
    pub ptx: &'static str,
    pub cubin: &'static [u8],
}

pub const COPIES: Fixture =
    Fixture { ptx: include_str!("../kernels/copies.ptx"), cubin: include_bytes!("../kernels/copies.sm_90.cubin") };
pub const COUNTED: Fixture =
    Fixture { ptx: include_str!("../kernels/counted.ptx"), cubin: include_bytes!("../kernels/counted.sm_90.cubin") };
pub const STACKED: Fixture =
    Fixture { ptx: include_str!("../kernels/stacked.ptx"), cubin: include_bytes!("../kernels/stacked.sm_90.cubin") };
pub const IMAGES: Fixture = Fixture {
    ptx: include_str!("../../../crates/conform/gpu/images.ptx"),
    cubin: include_bytes!("../../../crates/conform/gpu/images.sm_90.cubin"),
};

/// What the fakes pose as.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The vendor of the GPU, or `None` to leave lavapipe a CPU device.
    pub vendor: Option<u32>,
    pub driver: vk::DriverId,
    /// The Vulkan driver's own launch extensions.
    pub own_paths: &'static [Api],
    /// The Vulkan driver has `VK_NVX_image_view_handle` itself.
    pub own_handles: bool,
    /// The CUDA library admits that it is softcuda.
    pub is_soft: bool,
    pub cuda_version: i32,
    pub cuda_devices: &'static [[u8; 16]],
    /// The CUDA library lacks the functions whose names start with one of these.
    pub missing: &'static [&'static str],
    /// CUDA sees registered host memory at another address than the host does.
    pub moves_host_memory: bool,
    /// The GPU has no `shaderInt64`, so that kernels cannot run as shaders.
    pub lacks_int64: bool,
    pub software: Software,
    /// A capture tool between Cuvee and the Vulkan driver.
    pub tool: Option<Tool>,
}

/// The real Vulkan software around the fakes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Software {
    /// The loader and the lavapipe that the environment gives.
    Usual,
    /// Loader 1.4 and lavapipe 26, which has sparse binding and the newest commands.
    Newest,
    /// Those, and Khronos's validation layer between Cuvee and the fake.
    Validated,
}

impl Machine {
    /// A container with NVIDIA's libcuda and only lavapipe.
    pub const CONTAINER: Self = Self {
        vendor: None,
        driver: vk::DriverId::NVIDIA_PROPRIETARY,
        own_paths: &[],
        own_handles: false,
        is_soft: false,
        cuda_version: 13_000,
        cuda_devices: &[UUID],
        missing: &[],
        moves_host_memory: false,
        lacks_int64: false,
        software: Software::Usual,
        tool: None,
    };
    pub const SOFT: Self = Self { is_soft: true, ..Self::CONTAINER };
    /// An NVIDIA GPU on which every launch goes to CUDA.
    pub const GPU: Self = Self { vendor: Some(0x10de), ..Self::CONTAINER };
    pub const GPU_NVX: Self = Self { own_paths: &[Api::Nvx], ..Self::GPU };
    pub const GPU_NV: Self = Self { own_paths: &[Api::Nv], ..Self::GPU };
    /// NVIDIA's driver on a gamer's GPU, which has all three extensions itself.
    pub const GEFORCE: Self = Self { own_paths: &[Api::Nv, Api::Nvx], own_handles: true, ..Self::GPU };
    /// Mesa's driver for NVIDIA's GPUs. It has the NVX pair itself, and comes with no CUDA.
    pub const NVK: Self = Self { driver: vk::DriverId::MESA_NVK, own_handles: true, missing: &["cu"], ..Self::GPU_NVX };
    /// A GPU of another vendor's. NVIDIA's libcuda is there all the same, for a test to see that it is left alone.
    pub const RADEON: Self = Self { vendor: Some(0x1002), driver: vk::DriverId::MESA_RADV, ..Self::CONTAINER };
    /// Linux under Windows, where NVIDIA's libcuda is the only driver for the GPU.
    pub const WSL2: Self = Self { moves_host_memory: true, ..Self::CONTAINER };

    pub const fn without_shaders(self) -> Self {
        Self { lacks_int64: true, ..self }
    }

    pub const fn with(self, tool: Tool) -> Self {
        Self { tool: Some(tool), ..self }
    }

    pub const fn newest(self) -> Self {
        Self { software: Software::Newest, ..self }
    }

    pub const fn validated(self) -> Self {
        Self { software: Software::Validated, ..self }
    }
}

static MACHINE: RwLock<Machine> = RwLock::new(Machine::SOFT);

pub fn machine() -> Machine {
    *MACHINE.read()
}

/// The files of the layer and of the fakes. A process has one of these.
pub struct Fakes {
    _folder: TempDir,
    pub installation: Installation,
}

impl Fakes {
    /// Makes the layers findable, and loads the fake as this process's `libcuda.so.1`.
    pub fn install(machine: Machine) -> Result<Self> {
        *MACHINE.write() = machine;
        let (installation, folder) = (Installation::new()?, tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
        let (variable, path) = installation.environment(false).remove(0);
        let installed = env::split_paths(&path).next().context("the layer has no folder")?;
        cuda::forward_to(&installed.join("libcuvee_softcuda.so"))?;

        let library = folder.path().join("libcuda.so.1");
        stub::load(&library, machine)?;
        let manifest = format!(
            r#"{{"file_format_version": "1.2.0", "layer": {{"name": {LAYER:?}, "type": "GLOBAL", "library_path": {library:?},
                "api_version": "1.4.341", "implementation_version": "1", "description": "A fake driver"}}}}"#
        );
        fs::write(folder.path().join("VkLayer_fake.json"), manifest)?;
        // This folder comes first, since a process that a test starts inherits the folder of its parent's fake.
        set(variable, env::join_paths([folder.path().into()].into_iter().chain(env::split_paths(&path)))?);
        Ok(Self { _folder: folder, installation })
    }
}

/// Sets a variable for the instances that are made after this.
pub fn set(variable: &str, value: impl AsRef<OsStr>) {
    // SAFETY: the tests call this while they have no instance, so no other thread is reading the environment.
    unsafe { env::set_var(variable, value) };
}

/// A call's arguments. Every function that the fakes take has at most this many, and all are integers or pointers.
pub type Words = [usize; 11];

/// Any such function. The C calling conventions let a caller pass more arguments than its callee reads.
type Generic =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// # Safety
/// `function` must be such a function, and these its valid first arguments.
unsafe fn call(function: usize, arguments: &[usize]) -> usize {
    let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller vouches for both.
    unsafe { std::mem::transmute::<usize, Generic>(function)(a, b, c, d, e, f, g, h, i, j, k) }
}

/// What a pointer argument points at.
///
/// # Safety
/// It must point at a `T` that nothing else uses during the call that brought it.
pub unsafe fn at<'a, T>(word: usize) -> &'a mut T {
    // SAFETY: the caller vouches for the pointer.
    unsafe { &mut *(word as *mut T) }
}

/// Gives a result through a pointer argument, and returns success.
///
/// # Safety
/// As for [`at`].
unsafe fn give<T>(word: usize, value: T) -> usize {
    // SAFETY: the caller vouches for the pointer.
    unsafe { (word as *mut T).write(value) };
    0
}
