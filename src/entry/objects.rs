//! Modules and functions, whose handles are the layer's own and must never go down.
//!
//! The NV and NVX structs are laid out alike, so one entry point serves both.

use std::{
    ffi::{CStr, c_void},
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ash::vk::{self, Handle};

use super::{DEVICES, Failure, KERNELS, guard, image::makes_handles, ours_or_drivers, results, slots, with_device};
use crate::{
    chain::Valid,
    device::{Device, Object},
    driver::Api,
    error::{Context, Error, Result},
    kernel::{Kernel, Module},
};

type Create<Info> = unsafe extern "system" fn(vk::Device, *const Info, *const c_void, *mut u64) -> vk::Result;
type Destroy = unsafe extern "system" fn(vk::Device, u64, *const c_void);

/// No handle is given out twice, so a stale one gets an error and not some other object.
fn new_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0xc0ee_0000_0001);
    NEXT.fetch_add(1, Relaxed)
}

fn module(device: &Device, handle: u64) -> Result<Arc<Module>> {
    let module = device.objects.lock().get(&handle).and_then(|object| object.module.clone());
    module.ok_or_else(|| Error::refused(format!("{handle:#x} is not a module of this device")))
}

/// Makes a module or a function, which `make` registers under the handle that it is given.
///
/// # Safety
/// The arguments must be valid for the command `name`, whose create info is laid out as `Info`.
unsafe fn create<Info>(
    (handle, name): (vk::Device, &CStr),
    (info, allocator, out): (*const Info, *const c_void, *mut u64),
    make: impl FnOnce(&Device, u64) -> Result<Object>,
) -> vk::Result {
    let ours = |device: &Device| {
        let handle = new_handle();
        let made = make(device, handle).map(|object| device.objects.lock().insert(handle, object));
        // SAFETY: the caller vouches for the place.
        unsafe { out.write(if made.is_ok() { handle } else { 0 }) };
        let Err(error) = made else { return vk::Result::SUCCESS };
        device.messengers.report(&error);
        results::CREATE_MODULE_OR_FUNCTION.for_error(&error)
    };
    // SAFETY: the caller vouches for the arguments, and all four commands have this signature.
    unsafe {
        ours_or_drivers((handle, name), |_| true, ours, |create: Create<Info>| create(handle, info, allocator, out))
    }
}

/// `IS_NVX` tells the two extensions' commands apart, here and below.
pub unsafe extern "system" fn create_module<const IS_NVX: bool>(
    device: vk::Device,
    info: *const vk::CudaModuleCreateInfoNV,
    allocator: *const c_void,
    out: *mut u64,
) -> vk::Result {
    let (api, name) = if IS_NVX { (Api::Nvx, c"vkCreateCuModuleNVX") } else { (Api::Nv, c"vkCreateCudaModuleNV") };
    let make = |device: &Device, _| {
        // SAFETY: VUID-vkCreateCudaModuleNV-pCreateInfo-parameter.
        let info = unsafe { Valid::new(info) };
        if info.p_data.is_null() || info.data_size == 0 {
            return Err(Error::refused("the module is empty: pData is null or dataSize is 0"));
        }
        // SAFETY: VUID-VkCudaModuleCreateInfoNV-pData-parameter gives the data its size.
        let data = unsafe { slice::from_raw_parts(info.p_data.cast(), info.data_size) };
        let module = Module::new(&device.sides, api, data, info.chain()?).context("the module was refused")?;
        Ok(Object { module: Some(Arc::new(module)), ..Object::default() })
    };
    // SAFETY: these are the program's arguments for that command.
    unsafe { create((device, name), (info, allocator, out), make) }
}

pub unsafe extern "system" fn create_function<const IS_NVX: bool>(
    device: vk::Device,
    info: *const vk::CudaFunctionCreateInfoNV,
    allocator: *const c_void,
    out: *mut u64,
) -> vk::Result {
    let make = |device: &Device, handle| {
        // SAFETY: VUID-vkCreateCudaFunctionNV-pCreateInfo-parameter. The name is null or a C string.
        let (parent, name) = unsafe { ((*info).module, (*info).name_as_c_str()) };
        let name = name.ok_or_else(|| Error::refused("the function's pName is null"))?;
        KERNELS.insert(handle, Arc::new(Kernel::new(module(device, parent.as_raw())?, name)?));
        Ok(Object::default())
    };
    let name = if IS_NVX { c"vkCreateCuFunctionNVX" } else { c"vkCreateCudaFunctionNV" };
    // SAFETY: these are the program's arguments for that command.
    unsafe { create((device, name), (info, allocator, out), make) }
}

pub unsafe extern "system" fn get_module_cache(
    handle: vk::Device,
    module_handle: vk::CudaModuleNV,
    size: *mut usize,
    out: *mut c_void,
) -> vk::Result {
    let ours = |device: &Device| {
        let blob = match module(device, module_handle.as_raw()) {
            Ok(module) => module.cache(),
            Err(error) => return device.messengers.fail(&error),
        };
        // SAFETY: VUID-vkGetCudaModuleCacheNV-pCacheSize-parameter.
        let size = unsafe { &mut *size };
        if !out.is_null() {
            if *size < blob.len() {
                *size = 0;
                return vk::Result::INCOMPLETE;
            }
            // SAFETY: VUID-vkGetCudaModuleCacheNV-pCacheData-parameter gives it room for `size` bytes.
            unsafe { out.cast::<u8>().copy_from_nonoverlapping(blob.as_ptr(), blob.len()) };
        }
        *size = blob.len();
        vk::Result::SUCCESS
    };
    // SAFETY: the device is live, the type is the command's, and the driver gets the program's own arguments.
    unsafe {
        let drivers = |get: vk::PFN_vkGetCudaModuleCacheNV| get(handle, module_handle, size, out);
        ours_or_drivers((handle, c"vkGetCudaModuleCacheNV"), |_| true, ours, drivers)
    }
}

pub unsafe extern "system" fn destroy_module<const IS_NVX: bool>(
    device: vk::Device,
    module: u64,
    allocator: *const c_void,
) {
    // SAFETY: these are the program's arguments for that command.
    unsafe {
        destroy((device, if IS_NVX { c"vkDestroyCuModuleNVX" } else { c"vkDestroyCudaModuleNV" }), module, allocator)
    }
}

pub unsafe extern "system" fn destroy_function<const IS_NVX: bool>(
    device: vk::Device,
    function: u64,
    allocator: *const c_void,
) {
    let name = if IS_NVX { c"vkDestroyCuFunctionNVX" } else { c"vkDestroyCudaFunctionNV" };
    // SAFETY: these are the program's arguments for that command.
    unsafe { destroy((device, name), function, allocator) }
}

/// Functions and recordings hold what they use, so a module or function may be destroyed before them.
///
/// # Safety
/// The arguments must be valid for the command `name`.
unsafe fn destroy((handle, name): (vk::Device, &CStr), object: u64, allocator: *const c_void) {
    let ours = |device: &Device| {
        let removed = device.objects.lock().remove(&object);
        // SAFETY: the program synchronises this call with every other use of the handle.
        drop(removed.and_then(|_| unsafe { KERNELS.remove(object) }));
    };
    // SAFETY: the caller vouches for the arguments, and all four commands have this signature.
    unsafe { ours_or_drivers((handle, name), |_| true, ours, |destroy: Destroy| destroy(handle, object, allocator)) }
}

fn is_ours(device: &Device, kind: vk::ObjectType, handle: u64) -> bool {
    use vk::ObjectType as Kind;
    matches!(kind, Kind::CUDA_MODULE_NV | Kind::CUDA_FUNCTION_NV | Kind::CU_MODULE_NVX | Kind::CU_FUNCTION_NVX)
        || (kind == Kind::DEVICE_MEMORY && slots::find(device, Handle::from_raw(handle)).is_some())
}

/// Accepts a name or tag for one of the layer's objects, and forwards any other.
unsafe fn name_or_tag<T>(
    device: vk::Device,
    command: &CStr,
    (kind, handle): (vk::ObjectType, u64),
    info: *const T,
) -> vk::Result {
    // SAFETY: the device is live, and all four commands have this signature.
    guard(|| unsafe {
        match DEVICES.get(device.as_raw()) {
            Some(entry) if entry.served.as_ref().is_some_and(|served| is_ours(served, kind, handle)) => {
                vk::Result::SUCCESS
            }
            Some(entry) => {
                match entry.next.typed::<unsafe extern "system" fn(vk::Device, *const T) -> vk::Result>(command) {
                    Some(forward) => forward(device, info),
                    None => vk::Result::SUCCESS,
                }
            }
            None => vk::Result::FAILED,
        }
    })
}

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn note_name(device: vk::Device, kind: vk::ObjectType, handle: u64, name: Option<&CStr>) {
    let name = || name.unwrap_or_default().to_string_lossy().into_owned();
    // SAFETY: the caller vouches for the device.
    unsafe {
        with_device(device, |device| {
            // The layer hears of an image's end only where it makes handles.
            if kind == vk::ObjectType::BUFFER || makes_handles(device) {
                device.note_resource(|known| known.set_name(kind, handle, name()));
            }
        });
    }
}

pub unsafe extern "system" fn set_debug_utils_name(
    device: vk::Device,
    info: *const vk::DebugUtilsObjectNameInfoEXT,
) -> vk::Result {
    // SAFETY: VUID-vkSetDebugUtilsObjectNameEXT-pNameInfo-parameter.
    unsafe {
        note_name(device, (*info).object_type, (*info).object_handle, (*info).object_name_as_c_str());
        name_or_tag(device, c"vkSetDebugUtilsObjectNameEXT", ((*info).object_type, (*info).object_handle), info)
    }
}

pub unsafe extern "system" fn set_debug_utils_tag(
    device: vk::Device,
    info: *const vk::DebugUtilsObjectTagInfoEXT,
) -> vk::Result {
    // SAFETY: VUID-vkSetDebugUtilsObjectTagEXT-pTagInfo-parameter.
    unsafe { name_or_tag(device, c"vkSetDebugUtilsObjectTagEXT", ((*info).object_type, (*info).object_handle), info) }
}

pub unsafe extern "system" fn set_debug_marker_name(
    device: vk::Device,
    info: *const vk::DebugMarkerObjectNameInfoEXT,
) -> vk::Result {
    // SAFETY: VUID-vkDebugMarkerSetObjectNameEXT-pNameInfo-parameter. The two enums number the layer's objects alike.
    unsafe {
        let kind = vk::ObjectType::from_raw((*info).object_type.as_raw());
        note_name(device, kind, (*info).object, (*info).object_name_as_c_str());
        name_or_tag(device, c"vkDebugMarkerSetObjectNameEXT", (kind, (*info).object), info)
    }
}

pub unsafe extern "system" fn set_debug_marker_tag(
    device: vk::Device,
    info: *const vk::DebugMarkerObjectTagInfoEXT,
) -> vk::Result {
    // SAFETY: VUID-vkDebugMarkerSetObjectTagEXT-pTagInfo-parameter. The two enums number the layer's objects alike.
    unsafe {
        name_or_tag(
            device,
            c"vkDebugMarkerSetObjectTagEXT",
            (vk::ObjectType::from_raw((*info).object_type.as_raw()), (*info).object),
            info,
        )
    }
}

pub unsafe extern "system" fn set_private_data(
    handle: vk::Device,
    kind: vk::ObjectType,
    object: u64,
    slot: vk::PrivateDataSlot,
    data: u64,
) -> vk::Result {
    // SAFETY: the driver gets the program's own call, unless it names an object that the driver does not know.
    unsafe {
        with_device(handle, |device| {
            if !is_ours(device, kind, object) {
                return (device.next.core.fp_v1_3().set_private_data)(handle, kind, object, slot, data);
            }
            device.objects.lock().entry(object).or_default().private_data.insert(slot, data);
            vk::Result::SUCCESS
        })
    }
}

pub unsafe extern "system" fn get_private_data(
    handle: vk::Device,
    kind: vk::ObjectType,
    object: u64,
    slot: vk::PrivateDataSlot,
    out: *mut u64,
) {
    // SAFETY: VUID-vkGetPrivateData-pData-parameter, and the driver is asked only about its own objects.
    unsafe {
        with_device(handle, |device| {
            if !is_ours(device, kind, object) {
                return (device.next.core.fp_v1_3().get_private_data)(handle, kind, object, slot, out);
            }
            *out = device
                .objects
                .lock()
                .get(&object)
                .and_then(|object| object.private_data.get(&slot).copied())
                .unwrap_or(0);
        });
    }
}

pub unsafe extern "system" fn destroy_private_data_slot(
    device: vk::Device,
    slot: vk::PrivateDataSlot,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(device, |device| {
            device.objects.lock().values_mut().for_each(|object| object.private_data.retain(|&other, _| other != slot));
            device.next.core.destroy_private_data_slot(slot, allocator.as_ref());
        });
    }
}
