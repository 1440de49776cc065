//! The five calls that the two extensions have in common. Handles are plain integers here.

use std::ffi::{CStr, c_void};
use std::ptr::null;

use ash::prelude::VkResult;
use ash::vk::{self, Handle};
use ash::{nv, nvx};

use super::{Api, RawArgs, Shape};

#[derive(Clone)]
pub enum Launcher {
    Nv(nv::cuda_kernel_launch::Device),
    Nvx(nvx::binary_import::Device),
}

/// The two launch structs have the same fields, but no common type.
macro_rules! launch_info {
    ($info:ident, $function:expr, $shape:expr, $args:expr) => {
        vk::$info {
            function: Handle::from_raw($function),
            grid_dim_x: $shape.grid[0],
            grid_dim_y: $shape.grid[1],
            grid_dim_z: $shape.grid[2],
            block_dim_x: $shape.block[0],
            block_dim_y: $shape.block[1],
            block_dim_z: $shape.block[2],
            shared_mem_bytes: $shape.shared_bytes,
            param_count: $args.params.len(),
            p_params: null_if_empty($args.params),
            extra_count: $args.extra_count,
            p_extras: null_if_empty($args.extras),
            ..Default::default()
        }
    };
}

fn null_if_empty(list: &[*const c_void]) -> *const *const c_void {
    if list.is_empty() { null() } else { list.as_ptr() }
}

fn created<T: Handle + Default>(create: impl FnOnce(&mut T) -> vk::Result) -> VkResult<u64> {
    let mut handle = T::default();
    create(&mut handle).result_with_success(handle.as_raw())
}

impl Launcher {
    pub fn load(api: Api, instance: &ash::Instance, device: &ash::Device) -> Self {
        match api {
            Api::Nv => Self::Nv(nv::cuda_kernel_launch::Device::new(instance, device)),
            Api::Nvx => Self::Nvx(nvx::binary_import::Device::new(instance, device)),
        }
    }

    pub fn api(&self) -> Api {
        match self {
            Self::Nv(_) => Api::Nv,
            Self::Nvx(_) => Api::Nvx,
        }
    }

    /// # Safety
    /// `p_next` is null or a valid chain.
    pub unsafe fn create_module(&self, data: &[u8], p_next: *const c_void) -> VkResult<u64> {
        match self {
            Self::Nv(nv) => {
                let info = vk::CudaModuleCreateInfoNV { p_next, ..Default::default() }.data(data);
                // SAFETY: `info` describes a live slice, and the caller vouches for its chain.
                created(|out| unsafe { (nv.fp().create_cuda_module_nv)(nv.device(), &info, null(), out) })
            }
            Self::Nvx(nvx) => {
                let info = vk::CuModuleCreateInfoNVX { p_next, ..Default::default() }.data(data);
                // SAFETY: `info` describes a live slice, and the caller vouches for its chain.
                created(|out| unsafe { (nvx.fp().create_cu_module_nvx)(nvx.device(), &info, null(), out) })
            }
        }
    }

    /// # Safety
    /// `module` is alive.
    pub unsafe fn create_function(&self, module: u64, name: &CStr) -> VkResult<u64> {
        match self {
            Self::Nv(nv) => {
                let info = vk::CudaFunctionCreateInfoNV::default().module(Handle::from_raw(module)).name(name);
                // SAFETY: `info` names a live module, and a C string that outlives the call.
                created(|out| unsafe { (nv.fp().create_cuda_function_nv)(nv.device(), &info, null(), out) })
            }
            Self::Nvx(nvx) => {
                let info = vk::CuFunctionCreateInfoNVX::default().module(Handle::from_raw(module)).name(name);
                // SAFETY: `info` names a live module, and a C string that outlives the call.
                created(|out| unsafe { (nvx.fp().create_cu_function_nvx)(nvx.device(), &info, null(), out) })
            }
        }
    }

    /// # Safety
    /// `module` is alive, and nothing uses it.
    pub unsafe fn destroy_module(&self, module: u64) {
        // SAFETY: the module is this device's, is alive and unused, and was made with no allocator.
        unsafe {
            match self {
                Self::Nv(nv) => (nv.fp().destroy_cuda_module_nv)(nv.device(), Handle::from_raw(module), null()),
                Self::Nvx(nvx) => (nvx.fp().destroy_cu_module_nvx)(nvx.device(), Handle::from_raw(module), null()),
            }
        }
    }

    /// # Safety
    /// `function` is alive, and nothing uses it.
    pub unsafe fn destroy_function(&self, function: u64) {
        // SAFETY: the function is this device's, is alive and unused, and was made with no allocator.
        unsafe {
            match self {
                Self::Nv(nv) => (nv.fp().destroy_cuda_function_nv)(nv.device(), Handle::from_raw(function), null()),
                Self::Nvx(nvx) => (nvx.fp().destroy_cu_function_nvx)(nvx.device(), Handle::from_raw(function), null()),
            }
        }
    }

    /// # Safety
    /// `commands` is recording, `function` is alive, and whatever is read through `args` is readable.
    pub unsafe fn launch(&self, commands: vk::CommandBuffer, function: u64, shape: Shape, args: RawArgs<'_>) {
        match self {
            Self::Nv(nv) => {
                let info = launch_info!(CudaLaunchInfoNV, function, shape, args);
                // SAFETY: the buffer is recording, and `info` names a live function and readable arguments.
                unsafe { (nv.fp().cmd_cuda_launch_kernel_nv)(commands, &info) }
            }
            Self::Nvx(nvx) => {
                let info = launch_info!(CuLaunchInfoNVX, function, shape, args);
                // SAFETY: the buffer is recording, and `info` names a live function and readable arguments.
                unsafe { (nvx.fp().cmd_cu_launch_kernel_nvx)(commands, &info) }
            }
        }
    }
}
