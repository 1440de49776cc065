//! `vkGetInstanceProcAddr` and `vkGetDeviceProcAddr`: which commands the layer takes, and when.

use std::ffi::{CStr, c_char};

use ash::vk::{self, Handle};
use cuvee_ffi::commands::Command;

use super::{
    DEVICES, INSTANCES, addresses, barriers, commands, descriptors, device, generated, guard, heaps, image, instance,
    launch, layer, memory, objects, pools, queries, queue, slots, transfers, unknown, vendor, wait,
};
use crate::{device::Device, driver::Api, profile::Side};

pub type Hook = *const ();

pub unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    guard(|| {
        // SAFETY: the name is a C string, and the instance is null or live.
        let (name, instance) = unsafe { (CStr::from_ptr(name), INSTANCES.get(instance.as_raw())) };
        let text = name.to_str().ok()?;
        if let Some(hook) =
            always_present(text).or_else(|| launch_hook(text).map(|(_, hook)| hook)).or_else(|| handle_hook(text))
        {
            return function(hook);
        }
        let below = instance?.next.find(name)?;
        // The loader takes the device commands of `VK_EXT_debug_utils` from here, so these hooks serve every device.
        let debug_utils = || text.contains("DebugUtils").then(|| naming_hook(text).or_else(|| command_hook(text)));
        let for_vendor = vendor::instance_hook(&instance?.settings, text);
        instance_hook(text).or(for_vendor).or_else(|| debug_utils()?).map_or(Some(below), function)
    })
}

pub unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    guard(|| {
        // SAFETY: the name is a C string, and the device is live.
        let (name, entry) = unsafe { (CStr::from_ptr(name), DEVICES.get(device.as_raw())?) };
        match (name.to_str().ok()?, &entry.served) {
            ("vkGetDeviceProcAddr", _) => function(get_device_proc_addr as Hook),
            ("vkDestroyDevice", _) => function(device::destroy_device as Hook),
            (text, _) if entry.hidden.contains(text) => None,
            (text, _) if let Some(hook) = entry.vendor_swap.and_then(|_| vendor::device_hook(text)) => function(hook),
            (text, Some(device)) => served_command(device, name, text),
            (_, None) => entry.next.get_proc(name),
        }
    })
}

fn served_command(device: &Device, name: &CStr, text: &str) -> vk::PFN_vkVoidFunction {
    let (profile, makes_handles) = (device.profile(), image::makes_handles(device));
    if let Some((api, hook)) = launch_hook(text) {
        return function(hook).filter(|_| profile.apis.contains(&api));
    }
    if text == "vkGetBufferDeviceAddressEXT" && profile.translates_ext_addresses() {
        return function(match profile.sharing() {
            Some(_) => memory::get_buffer_device_address as Hook,
            None => addresses::get_buffer_device_address as Hook,
        });
    }
    if makes_handles && let Some(hook) = handle_hook(text) {
        return function(hook);
    }
    let below = device.next.get_proc(name)?;
    if text.starts_with("vkCmd") {
        // An unknown command is left out rather than allowed to land in the wrong piece.
        let for_checker = transfers::hook(text).filter(|_| device.sides.checking().is_some());
        return function(for_checker.or_else(|| command_hook(text)).or_else(|| unknown::hook(name))?);
    }
    // A command that became core has one hook under all its names.
    let core = text.strip_suffix("KHR").or_else(|| text.strip_suffix("EXT")).unwrap_or(text);
    let has_drivers_views = profile.image_handles == Some(Side::Native) && profile.sides.contains(Side::Cuda);
    let hook = naming_hook(text)
        .or_else(|| recording_hook(core))
        .or_else(|| submission_hook(core).filter(|_| profile.may_cut() || profile.times_launches()))
        .or_else(|| layout_hook(core).filter(|_| profile.may_cut()))
        .or_else(|| fence_hook(core).filter(|_| profile.may_cut() && device.next.get_fence_fd.is_some()))
        .or_else(|| memory_hook(core).filter(|_| profile.sharing().is_some()))
        .or_else(|| slot_hook(core).filter(|_| profile.shares_granules()))
        .or_else(|| heap_hook(core).filter(|_| profile.shader.as_ref().is_some_and(|shader| shader.has_heaps)))
        .or_else(|| address_hook(core).filter(|_| profile.translates_ext_addresses()))
        .or_else(|| {
            (core == "vkCreateCommandPool" && profile.shader.is_some()).then_some(pools::create_command_pool as Hook)
        })
        .or_else(|| image_creation_hook(core).filter(|_| device.images.is_some()))
        .or_else(|| shader_image_hook(core).filter(|_| device.shader_images().is_some()))
        .or_else(|| drivers_view_hook(core).filter(|_| has_drivers_views))
        .or_else(|| image_hook(core).filter(|_| makes_handles));
    hook.map_or(Some(below), function)
}

fn always_present(name: &str) -> Option<Hook> {
    Some(match name {
        "vkGetInstanceProcAddr" => get_instance_proc_addr as Hook,
        "vkGetDeviceProcAddr" => get_device_proc_addr as Hook,
        "vkCreateInstance" => layer::create_instance as Hook,
        "vkCreateDevice" => device::create_device as Hook,
        "vkGetPhysicalDeviceToolProperties" | "vkGetPhysicalDeviceToolPropertiesEXT" => {
            instance::get_tool_properties as Hook
        }
        _ => return None,
    })
}

fn instance_hook(name: &str) -> Option<Hook> {
    Some(match name.strip_suffix("KHR").unwrap_or(name) {
        "vkDestroyInstance" => instance::destroy_instance as Hook,
        "vkEnumeratePhysicalDevices" => instance::enumerate_physical_devices as Hook,
        "vkEnumeratePhysicalDeviceGroups" => instance::enumerate_physical_device_groups as Hook,
        "vkEnumerateDeviceExtensionProperties" => instance::enumerate_device_extension_properties as Hook,
        "vkGetPhysicalDeviceFeatures2" => instance::get_physical_device_features2 as Hook,
        "vkGetPhysicalDeviceProperties2" => instance::get_physical_device_properties2 as Hook,
        "vkCreateDebugUtilsMessengerEXT" => instance::create_messenger as Hook,
        "vkDestroyDebugUtilsMessengerEXT" => instance::destroy_messenger as Hook,
        _ => return None,
    })
}

fn launch_hook(name: &str) -> Option<(Api, Hook)> {
    Some(match name {
        "vkCreateCudaModuleNV" => (Api::Nv, objects::create_module::<false> as Hook),
        "vkGetCudaModuleCacheNV" => (Api::Nv, objects::get_module_cache as Hook),
        "vkCreateCudaFunctionNV" => (Api::Nv, objects::create_function::<false> as Hook),
        "vkDestroyCudaModuleNV" => (Api::Nv, objects::destroy_module::<false> as Hook),
        "vkDestroyCudaFunctionNV" => (Api::Nv, objects::destroy_function::<false> as Hook),
        "vkCmdCudaLaunchKernelNV" => (Api::Nv, launch::launch_kernel_nv as Hook),
        "vkCreateCuModuleNVX" => (Api::Nvx, objects::create_module::<true> as Hook),
        "vkCreateCuFunctionNVX" => (Api::Nvx, objects::create_function::<true> as Hook),
        "vkDestroyCuModuleNVX" => (Api::Nvx, objects::destroy_module::<true> as Hook),
        "vkDestroyCuFunctionNVX" => (Api::Nvx, objects::destroy_function::<true> as Hook),
        "vkCmdCuLaunchKernelNVX" => (Api::Nvx, launch::launch_kernel_nvx as Hook),
        _ => return None,
    })
}

/// The commands that take any object's handle, and so might pass one of the layer's down.
fn naming_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkSetDebugUtilsObjectNameEXT" => objects::set_debug_utils_name as Hook,
        "vkSetDebugUtilsObjectTagEXT" => objects::set_debug_utils_tag as Hook,
        "vkDebugMarkerSetObjectNameEXT" => objects::set_debug_marker_name as Hook,
        "vkDebugMarkerSetObjectTagEXT" => objects::set_debug_marker_tag as Hook,
        "vkSetPrivateData" | "vkSetPrivateDataEXT" => objects::set_private_data as Hook,
        "vkGetPrivateData" | "vkGetPrivateDataEXT" => objects::get_private_data as Hook,
        "vkDestroyPrivateDataSlot" | "vkDestroyPrivateDataSlotEXT" => objects::destroy_private_data_slot as Hook,
        _ => return None,
    })
}

fn command_hook(name: &str) -> Option<Hook> {
    Some(match Command::named(name.as_bytes())? {
        Command::PipelineBarrier => barriers::pipeline_barrier as Hook,
        Command::PipelineBarrier2 => barriers::pipeline_barrier2 as Hook,
        Command::WaitEvents => barriers::wait_events as Hook,
        Command::WaitEvents2 => barriers::wait_events2 as Hook,
        Command::SetEvent2 => barriers::set_event2 as Hook,
        Command::PreprocessGeneratedCommandsEXT => commands::preprocess_generated_commands as Hook,
        Command::ExecuteCommands => commands::execute_commands as Hook,
        Command::BeginRendering => commands::begin_rendering as Hook,
        Command::BindShadersEXT => commands::bind_shaders as Hook,
        Command::BindResourceHeapEXT => heaps::bind_heap::<false> as Hook,
        Command::BindSamplerHeapEXT => heaps::bind_heap::<true> as Hook,
        Command::PushDescriptorSet => descriptors::push_descriptor_set as Hook,
        Command::PushDescriptorSet2 => descriptors::push_descriptor_set2 as Hook,
        Command::PushDescriptorSetWithTemplate => descriptors::push_descriptor_set_with_template as Hook,
        Command::PushDescriptorSetWithTemplate2 => descriptors::push_descriptor_set_with_template2 as Hook,
        Command::BeginQuery => queries::begin_query as Hook,
        Command::EndQuery => queries::end_query as Hook,
        Command::BeginQueryIndexedEXT => queries::begin_query_indexed as Hook,
        Command::EndQueryIndexedEXT => queries::end_query_indexed as Hook,
        Command::ResetQueryPool => queries::cmd_reset_query_pool as Hook,
        Command::CopyQueryPoolResults => queries::copy_query_pool_results as Hook,
        Command::CopyQueryPoolResultsToMemoryKHR => queries::copy_query_pool_results_to_memory as Hook,
        command => return generated::find(command),
    })
}

fn recording_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkAllocateCommandBuffers" => pools::allocate_command_buffers as Hook,
        "vkFreeCommandBuffers" => pools::free_command_buffers as Hook,
        "vkResetCommandPool" => pools::reset_command_pool as Hook,
        "vkDestroyCommandPool" => pools::destroy_command_pool as Hook,
        "vkBeginCommandBuffer" => pools::begin_command_buffer as Hook,
        "vkEndCommandBuffer" => pools::end_command_buffer as Hook,
        "vkResetCommandBuffer" => pools::reset_command_buffer as Hook,
        "vkCreateDescriptorUpdateTemplate" => descriptors::create_update_template as Hook,
        "vkDestroyDescriptorUpdateTemplate" => descriptors::destroy_update_template as Hook,
        _ => return None,
    })
}

fn layout_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkCreatePipelineLayout" => descriptors::create_pipeline_layout as Hook,
        "vkDestroyPipelineLayout" => descriptors::destroy_pipeline_layout as Hook,
        "vkCreateDescriptorSetLayout" => descriptors::create_set_layout as Hook,
        "vkDestroyDescriptorSetLayout" => descriptors::destroy_set_layout as Hook,
        _ => return None,
    })
}

fn fence_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkGetFenceFd" => wait::get_fence_fd as Hook,
        "vkDestroyFence" => wait::destroy_fence as Hook,
        _ => return None,
    })
}

fn submission_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkGetDeviceQueue" => queue::get_device_queue as Hook,
        "vkGetDeviceQueue2" => queue::get_device_queue2 as Hook,
        "vkQueueSubmit" => queue::submit::<vk::SubmitInfo> as Hook,
        "vkQueueSubmit2" => queue::submit::<vk::SubmitInfo2> as Hook,
        "vkQueueBindSparse" => queue::bind_sparse as Hook,
        "vkQueuePresent" => queue::present as Hook,
        "vkQueueWaitIdle" => queue::wait_idle as Hook,
        "vkCreateSemaphore" => wait::create_semaphore as Hook,
        "vkDestroySemaphore" => wait::destroy_semaphore as Hook,
        "vkSignalSemaphore" => wait::signal_semaphore as Hook,
        "vkGetSemaphoreFd" => wait::get_semaphore_fd as Hook,
        "vkGetSemaphoreCounterValue" => wait::get_semaphore_counter_value as Hook,
        "vkWaitSemaphores" => wait::wait_semaphores as Hook,
        "vkWaitForFences" => wait::wait_for_fences as Hook,
        "vkGetFenceStatus" => wait::get_fence_status as Hook,
        "vkGetEventStatus" => wait::get_event_status as Hook,
        "vkDeviceWaitIdle" => wait::device_wait_idle as Hook,
        "vkCreateQueryPool" => queries::create_query_pool as Hook,
        "vkDestroyQueryPool" => queries::destroy_query_pool as Hook,
        "vkResetQueryPool" => queries::reset_query_pool as Hook,
        "vkGetQueryPoolResults" => queries::get_query_pool_results as Hook,
        _ => return None,
    })
}

fn memory_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkAllocateMemory" => memory::allocate_memory as Hook,
        "vkFreeMemory" => memory::free_memory as Hook,
        "vkCreateBuffer" => memory::create_buffer as Hook,
        "vkDestroyBuffer" => memory::destroy_buffer as Hook,
        "vkGetDeviceBufferMemoryRequirements" => memory::get_device_buffer_memory_requirements as Hook,
        "vkBindBufferMemory" => memory::bind_buffer_memory as Hook,
        "vkBindBufferMemory2" => memory::bind_buffer_memory2 as Hook,
        "vkGetBufferDeviceAddress" => memory::get_buffer_device_address as Hook,
        _ => return None,
    })
}

fn slot_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkMapMemory" => slots::map_memory as Hook,
        "vkMapMemory2" => slots::map_memory2 as Hook,
        "vkUnmapMemory" => slots::unmap_memory as Hook,
        "vkUnmapMemory2" => slots::unmap_memory2 as Hook,
        "vkFlushMappedMemoryRanges" => slots::mapped_ranges::<true> as Hook,
        "vkInvalidateMappedMemoryRanges" => slots::mapped_ranges::<false> as Hook,
        "vkGetDeviceMemoryOpaqueCaptureAddress" => slots::get_opaque_capture_address as Hook,
        "vkSetDeviceMemoryPriority" => slots::set_priority as Hook,
        "vkBindImageMemory" => image::bind_image_memory as Hook,
        "vkBindImageMemory2" => image::bind_image_memory2 as Hook,
        _ => return None,
    })
}

fn heap_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkWriteResourceDescriptors" => heaps::write_resource_descriptors as Hook,
        "vkWriteSamplerDescriptors" => heaps::write_sampler_descriptors as Hook,
        "vkCreateBuffer" => heaps::create_buffer as Hook,
        "vkDestroyBuffer" => heaps::destroy_buffer as Hook,
        "vkBindBufferMemory" => heaps::bind_buffer_memory as Hook,
        "vkBindBufferMemory2" => heaps::bind_buffer_memory2 as Hook,
        "vkMapMemory" => heaps::map_memory as Hook,
        "vkMapMemory2" => heaps::map_memory2 as Hook,
        "vkUnmapMemory" => heaps::unmap_memory as Hook,
        "vkUnmapMemory2" => heaps::unmap_memory2 as Hook,
        _ => return None,
    })
}

fn address_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkAllocateMemory" => addresses::allocate_memory as Hook,
        "vkCreateBuffer" => addresses::create_buffer as Hook,
        _ => return None,
    })
}

fn image_creation_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkCreateImage" => image::create_image as Hook,
        "vkGetDeviceImageMemoryRequirements" => image::get_device_image_memory_requirements as Hook,
        _ => return None,
    })
}

fn shader_image_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkCreateImage" => image::create_unchanged_image as Hook,
        "vkAllocateMemory" => addresses::allocate_memory as Hook,
        "vkFreeMemory" => addresses::free_memory as Hook,
        _ => return None,
    })
}

fn image_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkDestroyImage" => image::destroy_image as Hook,
        "vkBindImageMemory" => image::bind_image_memory as Hook,
        "vkBindImageMemory2" => image::bind_image_memory2 as Hook,
        "vkCreateImageView" => image::create_image_view as Hook,
        "vkDestroyImageView" => image::destroy_image_view as Hook,
        "vkCreateSampler" => image::create_sampler as Hook,
        "vkDestroySampler" => image::destroy_sampler as Hook,
        _ => return None,
    })
}

fn drivers_view_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkGetImageViewAddressNVX" => memory::get_drivers_view_address as Hook,
        "vkDestroyImageView" => memory::destroy_drivers_view as Hook,
        _ => return None,
    })
}

fn handle_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "vkGetImageViewHandleNVX" => image::get_handle as Hook,
        "vkGetImageViewHandle64NVX" => image::get_handle64 as Hook,
        "vkGetImageViewAddressNVX" => image::get_address as Hook,
        "vkGetDeviceCombinedImageSamplerIndexNVX" => heaps::get_combined_index as Hook,
        _ => return None,
    })
}

pub fn function(hook: Hook) -> vk::PFN_vkVoidFunction {
    // SAFETY: every hook is a function, and the program casts it back to its command's type.
    unsafe { std::mem::transmute::<Hook, vk::PFN_vkVoidFunction>(hook) }
}
