//! Modules, their functions, and the commands that launch them.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ash::vk::{self, Handle};

use crate::launch::Launcher;
use crate::{Args, Commands, Device, RawArgs, Shape};

/// A loaded module. Clones and functions share it.
#[derive(Clone)]
pub struct Module(Arc<LoadedModule>);

struct LoadedModule {
    device: Device,
    launcher: Launcher,
    handle: u64,
}

/// A kernel of a module.
pub struct Function {
    module: Module,
    handle: u64,
}

impl Device {
    /// Loads PTX, a cubin, a fatbin or a cache blob. The bytes are passed as they are.
    pub fn module(&self, data: &[u8]) -> Result<Module> {
        // SAFETY: the chain is empty.
        unsafe { self.module_with(data, std::ptr::null()) }
    }

    /// Like `module`, with further structs for the create info.
    ///
    /// # Safety
    /// `chain` is null or a valid `pNext` chain.
    pub unsafe fn module_with(&self, data: &[u8], chain: *const c_void) -> Result<Module> {
        let launcher = self.launcher()?.clone();
        // SAFETY: `chain` is null or valid, which is all that `create_module` asks.
        let handle = self.call("creating a module", || unsafe { launcher.create_module(data, chain) })?;
        Ok(Module(Arc::new(LoadedModule { device: self.clone(), launcher, handle })))
    }
}

impl Module {
    pub fn handle(&self) -> u64 {
        self.0.handle
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let LoadedModule { device, launcher, handle } = &*self.0;
        let c_name = CString::new(name).context("a kernel's name has a NUL in it")?;
        // SAFETY: the module is alive.
        let create = || unsafe { launcher.create_function(*handle, &c_name) };
        Ok(Function { module: self.clone(), handle: device.call("creating a function", create)? })
    }

    /// One call of `vkGetCudaModuleCacheNV`: its result, and the size that it reports.
    pub fn query_cache(&self, into: Option<&mut [u8]>) -> Result<(vk::Result, usize)> {
        let Launcher::Nv(nv) = &self.0.launcher else { bail!("only VK_NV_cuda_kernel_launch has a module cache") };
        let (mut size, data) = into.map_or((0, std::ptr::null_mut()), |bytes| (bytes.len(), bytes.as_mut_ptr()));
        let module = vk::CudaModuleNV::from_raw(self.0.handle);
        // SAFETY: the module is alive, and `data` is null or has `size` bytes.
        let result = unsafe { (nv.fp().get_cuda_module_cache_nv)(nv.device(), module, &mut size, data.cast()) };
        Ok((result, size))
    }

    /// The blob that `Device::module` loads without compiling.
    pub fn cache(&self) -> Result<Vec<u8>> {
        let (result, size) = self.query_cache(None)?;
        result.result().context("asking for the size of the module cache")?;
        let mut blob = vec![0; size];
        let (result, size) = self.query_cache(Some(&mut blob))?;
        result.result().context("reading the module cache")?;
        blob.truncate(size);
        Ok(blob)
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // SAFETY: every function holds a clone of its module, so none is left.
        unsafe { self.launcher.destroy_module(self.handle) }
    }
}

impl Function {
    pub fn handle(&self) -> u64 {
        self.handle
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and the crate's contract has the caller wait for the device first.
        unsafe { self.module.0.launcher.destroy_function(self.handle) }
    }
}

impl Commands {
    /// Launches a kernel, with its arguments in `pParams`. Adds no barrier and allocates nothing.
    pub fn launch(&self, function: &Function, shape: Shape, args: &Args) {
        // SAFETY: each pointer leads to a value inside `args`.
        unsafe { self.launch_raw(function, shape, RawArgs::params(args.pointers())) }
    }

    /// Launches a kernel, with its arguments packed into one buffer in `pExtras`, as DXVK does.
    pub fn launch_packed(&self, function: &Function, shape: Shape, packed: &[u8]) {
        let size = packed.len();
        let list = RawArgs::extras_list(packed, std::ptr::from_ref(&size).cast());
        // SAFETY: the list is complete, and leads to `packed` and its size.
        unsafe { self.launch_raw(function, shape, RawArgs::extras(&list, 1)) }
    }

    /// Launches a kernel, with the caller's own argument lists.
    ///
    /// # Safety
    /// Whatever the implementation reads through `args` is readable.
    pub unsafe fn launch_raw(&self, function: &Function, shape: Shape, args: RawArgs<'_>) {
        // SAFETY: both handles are alive, and the caller vouches for `args`.
        unsafe { function.module.0.launcher.launch(self.handle(), function.handle, shape, args) }
    }
}
