//! The loader's interface to a driver. With it the library stands in for the real driver, where layers are off.

use std::{
    cell::Cell,
    ffi::{CStr, c_char},
};

use ash::vk::{self, Handle};
use cuvee_ffi::loader::CURRENT_LOADER_ICD_INTERFACE_VERSION;
use parking_lot::{Mutex, ReentrantMutex};

use super::{
    INSTANCES, guard, instance,
    lookup::{self, Hook, function},
};
use crate::{
    icd::RealDriver,
    log,
    next::{Below, cast},
    settings::Settings,
};

static REAL: Mutex<Option<RealDriver>> = Mutex::new(None);

thread_local! {
    /// This library's layer is making an instance further up this thread's stack.
    static BELOW_LAYER: Cell<bool> = const { Cell::new(false) };
}

/// Runs the layer's `vkCreateInstance`. The shim leaves that instance alone, since the two share their tables.
pub fn standing_aside<T>(create: impl FnOnce() -> T) -> T {
    let before = BELOW_LAYER.replace(true);
    let created = create();
    BELOW_LAYER.set(before);
    created
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> vk::Result {
    /// Whether the search is under way, and what it last said. The loader asks several times for each instance.
    static SEARCH: ReentrantMutex<(Cell<bool>, Cell<Option<String>>)> =
        ReentrantMutex::new((Cell::new(false), Cell::new(None)));
    guard(|| {
        // SAFETY: the loader passes its own variable.
        let version = unsafe { &mut *version };
        let search = SEARCH.lock();
        let (is_searching, last_error) = &*search;
        // The search has come upon this library under another name.
        if is_searching.replace(true) {
            return vk::Result::ERROR_INCOMPATIBLE_DRIVER;
        }
        log::set_level(Settings::read(Vec::new()).0.log);
        let known = REAL.lock().filter(|real| real.version <= *version);
        let found = known.map_or_else(|| RealDriver::find((*version).min(CURRENT_LOADER_ICD_INTERFACE_VERSION)), Ok);
        is_searching.set(false);
        match found {
            Ok(real) => {
                (*version, *REAL.lock()) = (real.version, Some(real));
                vk::Result::SUCCESS
            }
            Err(error) => {
                if last_error.replace(Some(error.to_string())) != Some(error.to_string()) {
                    tracing::error!("{error}");
                }
                vk::Result::ERROR_INCOMPATIBLE_DRIVER
            }
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdGetInstanceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is a C string, and the instance is null or the real driver's.
    guard(|| unsafe {
        let real = *REAL.lock();
        match CStr::from_ptr(name).to_bytes() {
            b"vk_icdNegotiateLoaderICDInterfaceVersion" => function(vk_icdNegotiateLoaderICDInterfaceVersion as Hook),
            b"vk_icdGetPhysicalDeviceProcAddr" => function(vk_icdGetPhysicalDeviceProcAddr as Hook),
            b"vkGetInstanceProcAddr" => function(vk_icdGetInstanceProcAddr as Hook),
            b"vkCreateInstance" => real.and(function(create_instance as Hook)),
            _ if INSTANCES.get(instance.as_raw()).is_some() => lookup::get_instance_proc_addr(instance, name),
            _ => (real?.get_proc)(instance, name),
        }
    })
}

/// The loader comes here only for commands that it does not know, and the layer hooks none of those.
#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdGetPhysicalDeviceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    let find = (*REAL.lock())?.get_physical_proc?;
    // SAFETY: these are the loader's arguments for the real driver's instance.
    unsafe { find(instance, name) }
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: these are the loader's arguments for the real driver's `vkCreateInstance`.
    guard(|| unsafe {
        let Some(RealDriver { get_proc, .. }) = *REAL.lock() else { return vk::Result::ERROR_INCOMPATIBLE_DRIVER };
        if !BELOW_LAYER.get() {
            return instance::create(get_proc, None, Below::Driver, &*info, allocator, out);
        }
        let create = cast::<vk::PFN_vkCreateInstance>(get_proc(vk::Instance::null(), c"vkCreateInstance".as_ptr()));
        create.map_or(vk::Result::ERROR_INCOMPATIBLE_DRIVER, |create| create(info, allocator, out))
    })
}
