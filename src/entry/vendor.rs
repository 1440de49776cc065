//! The commands that are hooked only for `CUVEE_VENDOR`: the Vulkan 1.0 properties, and pipeline caches.

use std::{ffi::c_void, slice};

use ash::vk::{self, Handle};

use super::{DEVICES, Failure, guard, instance::with_physical, lookup::Hook};
use crate::{
    next::Next,
    settings::{Settings, Vendor},
    vendor::VendorSwap,
};

pub fn instance_hook(settings: &Settings, name: &str) -> Option<Hook> {
    (settings.vendor != Vendor::Driver && name == "vkGetPhysicalDeviceProperties").then_some(get_properties as Hook)
}

/// For every device of a physical device that has a swap, whether or not it enables a launch extension.
pub fn device_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkCreatePipelineCache" => create_pipeline_cache as Hook,
        "vkGetPipelineCacheData" => get_pipeline_cache_data as Hook,
        _ => return None,
    })
}

unsafe extern "system" fn get_properties(handle: vk::PhysicalDevice, out: *mut vk::PhysicalDeviceProperties) {
    // SAFETY: VUID-vkGetPhysicalDeviceProperties-pProperties-parameter, and the driver has filled the struct.
    unsafe {
        with_physical(handle, |physical| {
            (physical.next.core.fp_v1_0().get_physical_device_properties)(handle, out);
            physical.amend_vendor(&mut *out);
        });
    }
}

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn with_swap(device: vk::Device, body: impl FnOnce(&Next, VendorSwap) -> vk::Result) -> vk::Result {
    // SAFETY: the caller vouches for the device.
    let entry = unsafe { DEVICES.get(device.as_raw()) };
    guard(|| entry.and_then(|entry| Some(body(&entry.next, entry.vendor_swap?))).unwrap_or(vk::Result::FAILED))
}

unsafe extern "system" fn create_pipeline_cache(
    device: vk::Device,
    info: *const vk::PipelineCacheCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::PipelineCache,
) -> vk::Result {
    // SAFETY: VUID-vkCreatePipelineCache-pCreateInfo-parameter.
    let info = unsafe { *info };
    let given: &[u8] = match info.initial_data_size {
        0 => &[],
        // SAFETY: VUID-VkPipelineCacheCreateInfo-pInitialData-parameter gives the data this size.
        size => unsafe { slice::from_raw_parts(info.p_initial_data.cast(), size) },
    };
    let create = |next: &Next, swap: VendorSwap| {
        // The program's data may be read-only, and can run to gigabytes.
        let mut data = Vec::new();
        if data.try_reserve_exact(given.len()).is_err() {
            return vk::Result::ERROR_OUT_OF_HOST_MEMORY;
        }
        data.extend_from_slice(given);
        swap.cache_for_driver(&mut data);
        let info = if data.is_empty() { info } else { info.initial_data(&data) };
        // SAFETY: this is the program's own call, with the data as the driver wrote it.
        unsafe { (next.core.fp_v1_0().create_pipeline_cache)(device, &info, allocator, out) }
    };
    // SAFETY: VUID-vkCreatePipelineCache-device-parameter.
    unsafe { with_swap(device, create) }
}

unsafe extern "system" fn get_pipeline_cache_data(
    device: vk::Device,
    cache: vk::PipelineCache,
    size: *mut usize,
    out: *mut c_void,
) -> vk::Result {
    let get = |next: &Next, swap: VendorSwap| {
        // SAFETY: this is the program's own call.
        let result = unsafe { (next.core.fp_v1_0().get_pipeline_cache_data)(device, cache, size, out) };
        if !out.is_null() && matches!(result, vk::Result::SUCCESS | vk::Result::INCOMPLETE) {
            // SAFETY: with either result, the driver has set `size` to the number of bytes that it wrote there.
            swap.cache_for_program(unsafe { slice::from_raw_parts_mut(out.cast(), *size) });
        }
        result
    };
    // SAFETY: VUID-vkGetPipelineCacheData-device-parameter.
    unsafe { with_swap(device, get) }
}
