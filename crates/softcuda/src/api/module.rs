//! Loading modules, and finding their functions and variables.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::Ordering;

use super::function::explained;
use super::image::{JitOptions, delimit, read_file};
use super::{Out, Status, c_str, call, offer, produce};
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::module::{Function, Module};

const FAILURE: &str = "a module did not load";

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const u8,
    count: u32,
    names: *const u32,
    values: *mut *mut c_char,
) -> Status {
    produce(module, || {
        let context = Context::current()?;
        // SAFETY: the caller gives a whole module, and `count` names and values.
        let (data, options) = unsafe { (delimit(image)?, JitOptions::read(count, names, values)?) };
        options.conclude(Module::load(&context, data), FAILURE)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller gives a whole module.
    unsafe { cuModuleLoadDataEx(module, image, 0, ptr::null(), ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadFatBinary(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller gives a whole module.
    unsafe { cuModuleLoadData(module, image) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(module: Out<Handle>, path: *const c_char) -> Status {
    produce(module, || {
        let context = Context::current()?;
        // SAFETY: the caller gives a C string.
        let data = read_file(unsafe { c_str(path) }?);
        JitOptions::none().conclude(data.and_then(|data| Module::load(&context, &data)), FAILURE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    call(|| {
        let is_in_library = module.get::<Module>()?.is_in_library.load(Ordering::Relaxed);
        if is_in_library { Err(Error::NotPermitted) } else { Module::unload(module) }
    })
}

/// A kernel gets its machine code when it is first needed, which `CU_MODULE_LAZY_LOADING` stands for.
#[unsafe(no_mangle)]
extern "C" fn cuModuleGetLoadingMode(mode: Out<u32>) -> Status {
    produce(mode, || Ok(2))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> Status {
    produce(function, || {
        // SAFETY: the caller gives a C string.
        let name = unsafe { c_str(name) }?.to_string_lossy();
        let handle = module.get::<Module>()?.function(&name).ok_or(Error::NotFound)?;
        explained(&*handle.get::<Function>()?, Function::check).map(|()| handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> Status {
    produce(count, || Ok(module.get::<Module>()?.functions.len() as u32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleEnumerateFunctions(functions: *mut Handle, capacity: u32, module: Handle) -> Status {
    // SAFETY: the caller gives room for `capacity` handles.
    call(|| unsafe { list_handles(&module.get::<Module>()?.functions, functions, capacity) })
}

/// # Safety
/// `out` is null, or has room for `capacity` handles.
pub(super) unsafe fn list_handles(all: &[Handle], out: *mut Handle, capacity: u32) -> Result {
    require(!out.is_null())?;
    // SAFETY: `out` is not null, so it has room for `capacity` handles, and no more are written.
    unsafe { out.copy_from_nonoverlapping(all.as_ptr(), all.len().min(capacity as usize)) };
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    size: Out<usize>,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the caller gives a C string.
    call(|| give_variable(address, size, module, unsafe { c_str(name) }?))
}

pub(super) fn give_variable(address: Out<u64>, size: Out<usize>, module: Handle, name: &CStr) -> Result {
    let variable = module.get::<Module>()?.variable(&name.to_string_lossy()).ok_or(Error::NotFound)?;
    offer(address, variable.address);
    offer(size, variable.size as usize);
    Ok(())
}
