//! Libraries and their kernels.

use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering;

use super::device::check;
use super::function::{attribute_of, parameter_info, shared_limit_from};
use super::image::{JitOptions, delimit, read_file};
use super::module::{give_variable, list_handles};
use super::{Out, Status, c_str, call, produce, slice};
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::library::{Kernel, Library};
use crate::log;
use crate::module::LoadError;

/// The last `CUlibraryOption`. Neither changes anything: the image is always copied, and no function is unified.
const BINARY_IS_PRESERVED: u32 = 1;

fn load(
    image: std::result::Result<Vec<u8>, LoadError>,
    options: JitOptions,
    library_options: &[u32],
) -> Result<Handle> {
    require(library_options.iter().all(|&option| option <= BINARY_IS_PRESERVED))?;
    options.conclude(image.and_then(Library::load), "a library did not load")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryLoadData(
    library: Out<Handle>,
    image: *const u8,
    names: *const u32,
    values: *mut *mut c_char,
    count: u32,
    library_options: *const u32,
    _library_values: *const *const c_void,
    library_count: u32,
) -> Status {
    // SAFETY: the caller gives a whole module, and as many options of each kind as it says.
    produce(library, || unsafe {
        let options = JitOptions::read(count, names, values)?;
        load(Ok(delimit(image)?.to_vec()), options, slice(library_options, library_count as usize)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryLoadFromFile(
    library: Out<Handle>,
    path: *const c_char,
    names: *const u32,
    values: *mut *mut c_char,
    count: u32,
    library_options: *const u32,
    _library_values: *const *const c_void,
    library_count: u32,
) -> Status {
    // SAFETY: the caller gives a C string, and as many options of each kind as it says.
    produce(library, || unsafe {
        let options = JitOptions::read(count, names, values)?;
        load(read_file(c_str(path)?), options, slice(library_options, library_count as usize)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLibraryUnload(library: Handle) -> Status {
    call(|| Library::unload(library))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: *const c_char) -> Status {
    produce(kernel, || {
        // SAFETY: the caller gives a C string.
        let name = unsafe { c_str(name) }?.to_string_lossy();
        let handle = library.get::<Library>()?.kernel(&name).ok_or(Error::NotFound)?;
        let Some((error, message)) = &handle.get::<Kernel>()?.refusal else { return Ok(handle) };
        match Context::current() {
            Ok(context) => context.engine.refuse(message.clone()),
            Err(_) => log::error(message),
        }
        Err(*error)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLibraryGetKernelCount(count: Out<u32>, library: Handle) -> Status {
    produce(count, || Ok(library.get::<Library>()?.kernels.len() as u32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryEnumerateKernels(kernels: *mut Handle, capacity: u32, library: Handle) -> Status {
    // SAFETY: the caller gives room for `capacity` handles.
    call(|| unsafe { list_handles(&library.get::<Library>()?.kernels, kernels, capacity) })
}

fn current_module(library: Handle) -> Result<Handle> {
    library.get::<Library>()?.module(&*Context::current()?)
}

#[unsafe(no_mangle)]
extern "C" fn cuLibraryGetModule(module: Out<Handle>, library: Handle) -> Status {
    produce(module, || current_module(library))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryGetGlobal(
    address: Out<u64>,
    size: Out<usize>,
    library: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the caller gives a C string.
    call(|| give_variable(address, size, current_module(library)?, unsafe { c_str(name) }?))
}

/// The host can reach every variable. Like any other, a managed one has a copy in each context.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLibraryGetManaged(
    address: Out<u64>,
    size: Out<usize>,
    library: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the caller gives a C string.
    unsafe { cuLibraryGetGlobal(address, size, library, name) }
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) -> Status {
    produce(function, || kernel.get::<Kernel>()?.function(&*Context::current()?))
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) -> Status {
    produce(library, || Ok(kernel.get::<Kernel>()?.library))
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetName(name: Out<*const u8>, kernel: Handle) -> Status {
    produce(name, || Ok(kernel.get::<Kernel>()?.c_name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetParamInfo(kernel: Handle, index: usize, offset: Out<usize>, size: Out<usize>) -> Status {
    call(|| parameter_info(&kernel.get::<Kernel>()?.info, index, offset, size))
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetAttribute(value: Out<u32>, attribute: u32, kernel: Handle, device: i32) -> Status {
    produce(value, || {
        check(device)?;
        let kernel = kernel.get::<Kernel>()?;
        attribute_of(&kernel.info, kernel.target, kernel.max_dynamic_shared.load(Ordering::Relaxed), attribute)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelSetAttribute(attribute: u32, value: u32, kernel: Handle, device: i32) -> Status {
    call(|| {
        check(device)?;
        let kernel = kernel.get::<Kernel>()?;
        shared_limit_from(&kernel.info, attribute, value)?.map_or(Ok(()), |bytes| kernel.set_max_dynamic_shared(bytes))
    })
}

/// A hint about a cache that is not there.
#[unsafe(no_mangle)]
extern "C" fn cuKernelSetCacheConfig(kernel: Handle, _preference: u32, device: i32) -> Status {
    call(|| check(device).and_then(|()| kernel.get::<Kernel>().map(drop)))
}
