//! The Vulkan driver's own launch path. Its two extensions differ in names and tags alone.

use std::{
    ffi::{CStr, c_void},
    ptr,
    sync::Arc,
};

use ash::vk::{self, Handle};
use cuvee_binary::{Image as ModuleBinary, Param};

use crate::{
    chain::Chain,
    driver::Api,
    error::{Error, Result},
    launch::{Geometry, with_extra},
    next::{Next, Piece, created},
    profile::NativeProfile,
    workaround::{NvxCall, NvxTurn},
};

pub struct NativeSide {
    pub next: Arc<Next>,
    pub profile: NativeProfile,
}

pub struct Module {
    api: Api,
    object: Object,
}

pub struct Kernel {
    object: Object,
    /// After the object, so that it outlives it.
    module: Arc<Module>,
}

impl NativeSide {
    /// `chain` is that of the program's create info, for its extension `programs_api`.
    pub fn load(&self, programs_api: Api, binary: &ModuleBinary, chain: &mut Chain) -> Result<Module> {
        let api = self.profile.driver_api(programs_api);
        // One extension's structs, such as NVX's texturing mode, mean nothing to the other.
        let p_next = if api == programs_api { chain.head() } else { ptr::null() };
        // NVIDIA's driver reads PTX up to a NUL, whatever the size says.
        let data = &[binary.bytes(), if matches!(binary, ModuleBinary::Ptx(_)) { &[0] } else { &[] }].concat();
        let object = match api {
            Api::Nv => {
                let info = vk::CudaModuleCreateInfoNV { p_next, ..Default::default() }.data(data);
                // SAFETY: the data is a whole module, and the chain was valid for this command.
                unsafe { Object::new(&self.next, [c"vkCreateCudaModuleNV", c"vkDestroyCudaModuleNV"], &info) }
            }
            Api::Nvx => {
                let info = vk::CuModuleCreateInfoNVX { p_next, ..Default::default() }.data(data);
                // SAFETY: the data is a whole module, and the chain was valid for this command.
                unsafe { Object::new(&self.next, [c"vkCreateCuModuleNVX", c"vkDestroyCuModuleNVX"], &info) }
            }
        };
        Ok(Module { api, object: object? })
    }
}

impl Module {
    pub fn kernel(self: &Arc<Self>, name: &CStr) -> Result<Kernel> {
        let Object { next, handle, .. } = &self.object;
        let object = match self.api {
            Api::Nv => {
                let info = vk::CudaFunctionCreateInfoNV::default().module(Handle::from_raw(*handle)).name(name);
                // SAFETY: the module is live, and this extension made it.
                unsafe { Object::new(next, [c"vkCreateCudaFunctionNV", c"vkDestroyCudaFunctionNV"], &info) }
            }
            Api::Nvx => {
                let info = vk::CuFunctionCreateInfoNVX::default().module(Handle::from_raw(*handle)).name(name);
                // SAFETY: the module is live, and this extension made it.
                unsafe { Object::new(next, [c"vkCreateCuFunctionNVX", c"vkDestroyCuFunctionNVX"], &info) }
            }
        };
        Ok(Kernel { object: object?, module: self.clone() })
    }
}

impl Kernel {
    /// `params` is the kernel's signature, by which the arguments are laid out.
    pub fn launch(&self, piece: Piece, geometry: Geometry, params: &[Param], arguments: &[u8]) {
        let (commands, function) = (&piece.next.commands, Handle::from_raw(self.object.handle));
        let mut info = vk::CuLaunchInfoNVX::default().function(function).shared_mem_bytes(geometry.shared);
        [info.grid_dim_x, info.grid_dim_y, info.grid_dim_z] = geometry.grid;
        [info.block_dim_x, info.block_dim_y, info.block_dim_z] = geometry.block;
        match self.module.api {
            // This extension's specification allows no `pExtras`.
            Api::Nv => {
                let value = |param: &Param| arguments[param.offset as usize..][..param.size as usize].as_ptr().cast();
                let values: Vec<_> = params.iter().map(value).collect();
                let info =
                    vk::CuLaunchInfoNVX { s_type: vk::StructureType::CUDA_LAUNCH_INFO_NV, ..info.params(&values) };
                // SAFETY: the two launch structs are laid out alike, and each pointer leads to a whole argument.
                commands.cuda_launch_kernel_nv.map(|call| unsafe { call(piece.handle(), (&raw const info).cast()) })
            }
            Api::Nvx => with_extra(arguments, |extra| {
                (info.extra_count, info.p_extras) = (usize::from(!extra.is_null()), extra.cast_const().cast());
                // SAFETY: the list lasts for the call, and states the size of its bytes.
                commands.cu_launch_kernel_nvx.map(|call| unsafe { call(piece.handle(), (&raw const info).cast()) })
            }),
        };
    }
}

type Create = unsafe extern "system" fn(vk::Device, *const c_void, *const c_void, *mut u64) -> vk::Result;
type Destroy = unsafe extern "system" fn(vk::Device, u64, *const c_void);

/// A module or function of the driver's.
struct Object {
    next: Arc<Next>,
    handle: u64,
    destroy: Destroy,
}

impl Object {
    /// # Safety
    /// `info` must be a valid create info for the commands that make and destroy the object.
    unsafe fn new<T>(next: &Arc<Next>, [create, destroy]: [&CStr; 2], info: &T) -> Result<Self> {
        let _turn = NvxTurn::take(NvxCall::ModuleOrFunction);
        // SAFETY: all four pairs of commands have these signatures, and the caller vouches for `info`.
        unsafe {
            let commands = next.typed::<Create>(create).zip(next.typed::<Destroy>(destroy));
            let (create, destroy) = commands.ok_or_else(|| Error::refused(format!("the driver has no {create:?}")))?;
            let handle = created(|handle| create(next.handle(), ptr::from_ref(info).cast(), ptr::null(), handle))?;
            Ok(Self { next: next.clone(), handle, destroy })
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let _turn = NvxTurn::take(NvxCall::ModuleOrFunction);
        // SAFETY: the program has destroyed its own object, so no pending command uses this one.
        unsafe { (self.destroy)(self.next.handle(), self.handle, ptr::null()) };
    }
}
