//! The commands of instances and physical devices.

use std::{ffi::c_char, sync::Arc};

use ash::{
    prelude::VkResult,
    vk::{self, Handle},
};

use super::{Failure, INSTANCES, PHYSICALS, count_or_fill, guard, settings};
use crate::{
    chain::{Output, array, links},
    error::Error,
    hidden_offer,
    instance::{Instance, InstanceRequest},
    messenger::Messenger,
    next::{Below, NextInstance, cast},
    physical::{Engine, Physical},
};

/// # Safety
/// The arguments must be valid for the `vkCreateInstance` that `get_proc` gives.
pub unsafe fn create(
    get_proc: vk::PFN_vkGetInstanceProcAddr,
    get_physical_proc: Option<vk::PFN_vkGetInstanceProcAddr>,
    below: Below,
    info: &vk::InstanceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: VUID-VkInstanceCreateInfo-pApplicationInfo-parameter makes the pointer null or valid, with its names.
    let (application, engine) = unsafe {
        let application = info.p_application_info.as_ref();
        (application.copied().unwrap_or_default(), application.and_then(|it| it.engine_name_as_c_str()))
    };
    let request = InstanceRequest {
        api_version: application.api_version,
        engine: if engine.is_some_and(|name| [c"DXVK", c"vkd3d"].contains(&name)) {
            Engine::Direct3D
        } else {
            Engine::Other
        },
        // SAFETY: the caller vouches for the create info.
        settings: unsafe { settings::read(info) },
        // SAFETY: the chain is valid, and its messengers may be called during `vkCreateInstance`.
        messengers: unsafe {
            let infos =
                links(info.p_next).filter(|link| link.0 == vk::StructureType::DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
            infos.map(|link| Messenger::new(link.1.cast().as_ref())).collect()
        },
    };
    let create_below = |api_version| {
        let raised = vk::ApplicationInfo { api_version, ..application };
        let info = vk::InstanceCreateInfo { p_application_info: &raised, ..*info };
        // SAFETY: the caller vouches for the arguments. The loader keeps its own instance in `out` during the call.
        unsafe {
            let create = cast::<vk::PFN_vkCreateInstance>(get_proc(vk::Instance::null(), c"vkCreateInstance".as_ptr()));
            create.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?(&info, allocator, out).result()?;
            Ok(NextInstance::load(*out, get_proc, get_physical_proc, below, application.api_version))
        }
    };
    match Instance::create(request, create_below) {
        Ok(instance) => {
            INSTANCES.insert(instance.next.core.handle().as_raw(), instance);
            vk::Result::SUCCESS
        }
        Err(error) => error.code(),
    }
}

pub unsafe extern "system" fn destroy_instance(instance: vk::Instance, allocator: *const vk::AllocationCallbacks) {
    // SAFETY: nothing else uses the instance or its physical devices any more.
    guard(|| unsafe {
        if let Some(instance) = INSTANCES.remove(instance.as_raw()) {
            instance.physicals.lock().iter().for_each(|physical| drop(PHYSICALS.remove(physical.as_raw())));
            instance.next.core.destroy_instance(allocator.as_ref());
        }
    });
}

pub unsafe extern "system" fn enumerate_physical_devices(
    handle: vk::Instance,
    count: *mut u32,
    out: *mut vk::PhysicalDevice,
) -> vk::Result {
    // SAFETY: the driver gets the program's own call, and on success has written `count` handles.
    unsafe {
        with_instance(handle, |instance| {
            let result = match instance.settings.check {
                true => devices_for_checker(instance)
                    .map_or_else(|code| code, |cpus| count_or_fill(&cpus, count, out, |&cpu, out| out.write(cpu))),
                false => (instance.next.core.fp_v1_0().enumerate_physical_devices)(handle, count, out),
            };
            if result.as_raw() >= 0 {
                register(instance, array(out, *count));
            }
            result
        })
    }
}

pub unsafe extern "system" fn enumerate_physical_device_groups(
    handle: vk::Instance,
    count: *mut u32,
    out: *mut vk::PhysicalDeviceGroupProperties,
) -> vk::Result {
    // SAFETY: the driver gets the program's own call, and on success has written `count` groups.
    unsafe {
        with_instance(handle, |instance| {
            let alone = |&cpu: &vk::PhysicalDevice, out: *mut vk::PhysicalDeviceGroupProperties| {
                ((*out).physical_device_count, (*out).physical_devices[0], (*out).subset_allocation) =
                    (1, cpu, vk::FALSE);
            };
            let result = match instance.settings.check {
                true => devices_for_checker(instance)
                    .map_or_else(|code| code, |cpus| count_or_fill(&cpus, count, out, alone)),
                false => (instance.next.core.fp_v1_1().enumerate_physical_device_groups)(handle, count, out),
            };
            if result.as_raw() >= 0 {
                array(out, *count).iter().for_each(|group| register(instance, group.physical_devices_as_slice()));
            }
            result
        })
    }
}

/// Only CPU devices are listed while launches are checked, so that the program cannot choose one where they are not.
fn devices_for_checker(instance: &Instance) -> VkResult<Vec<vk::PhysicalDevice>> {
    let core = &instance.next.core;
    // SAFETY: these are plain queries of a live instance, and of the handles that it gives.
    let cpus = unsafe {
        let mut all = core.enumerate_physical_devices()?;
        all.retain(|&it| core.get_physical_device_properties(it).device_type == vk::PhysicalDeviceType::CPU);
        all
    };
    if cpus.is_empty() {
        let message = "the checker needs a CPU Vulkan device, and there is none; install Mesa's lavapipe";
        return Err(instance.messengers.fail(&Error::refused(message)));
    }
    Ok(cpus)
}

unsafe fn register(instance: &Instance, handles: &[vk::PhysicalDevice]) {
    let mut known = instance.physicals.lock();
    for &handle in handles {
        if !known.contains(&handle) {
            known.push(handle);
            // SAFETY: the instance has just given the handle, and `destroy_instance` removes the result.
            let physical =
                unsafe { Physical::new(handle, instance.next.clone(), instance.settings.clone(), instance.engine) };
            PHYSICALS.insert(handle.as_raw(), (Arc::new(physical), instance.messengers.clone()));
        }
    }
}

pub unsafe extern "system" fn enumerate_device_extension_properties(
    handle: vk::PhysicalDevice,
    layer: *const c_char,
    count: *mut u32,
    out: *mut vk::ExtensionProperties,
) -> vk::Result {
    // SAFETY: the name is null or a C string, and `out` is null or has room for `count` elements.
    unsafe {
        with_physical(handle, |physical| match layer.as_ref() {
            None | Some(0) => match physical.extensions() {
                Ok(extensions) => {
                    hidden_offer::note_listing(physical);
                    count_or_fill(&extensions, count, out, |&extension, out| out.write(extension))
                }
                Err(code) => code,
            },
            Some(_) => (physical.next.core.fp_v1_0().enumerate_device_extension_properties)(handle, layer, count, out),
        })
    }
}

pub unsafe extern "system" fn get_physical_device_features2(
    handle: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceFeatures2,
) {
    // SAFETY: VUID-vkGetPhysicalDeviceFeatures2-pFeatures-parameter. Drivers pass over structs that they do not know.
    unsafe {
        with_physical(handle, |physical| {
            physical.next.core.get_physical_device_features2(handle, &mut *out);
            physical.amend_features(&mut Output::new((*out).p_next));
        });
    }
}

pub unsafe extern "system" fn get_physical_device_properties2(
    handle: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties2,
) {
    // SAFETY: VUID-vkGetPhysicalDeviceProperties2-pProperties-parameter. Drivers pass over unknown structs.
    unsafe {
        with_physical(handle, |physical| {
            physical.next.core.get_physical_device_properties2(handle, &mut *out);
            physical.amend_vendor(&mut (*out).properties);
            physical.amend_properties(&mut Output::new((*out).p_next));
        });
    }
}

pub unsafe extern "system" fn get_tool_properties(
    handle: vk::PhysicalDevice,
    count: *mut u32,
    out: *mut vk::PhysicalDeviceToolProperties<'static>,
) -> vk::Result {
    // SAFETY: `out` is null or has room for `count` elements, and each one's chain is left as it was.
    unsafe {
        with_physical(handle, |physical| {
            count_or_fill(&physical.tools(), count, out, |&tool, out| {
                *out = vk::PhysicalDeviceToolProperties { p_next: (*out).p_next, ..tool }
            })
        })
    }
}

pub unsafe extern "system" fn create_messenger(
    handle: vk::Instance,
    info: *const vk::DebugUtilsMessengerCreateInfoEXT,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::DebugUtilsMessengerEXT,
) -> vk::Result {
    // SAFETY: VUID-vkCreateDebugUtilsMessengerEXT-pCreateInfo-parameter. The callback lasts as long as the messenger.
    unsafe {
        with_instance(handle, |instance| {
            let create = instance.next.create_messenger;
            let result = create.map_or(vk::Result::FAILED, |create| create(handle, info, allocator, out));
            if result == vk::Result::SUCCESS {
                instance.messengers.add(*out, Messenger::new(&*info));
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_messenger(
    handle: vk::Instance,
    messenger: vk::DebugUtilsMessengerEXT,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the instance is live, and the next layer gets the program's own call.
    unsafe {
        with_instance(handle, |instance| {
            instance.messengers.remove(messenger);
            instance.next.destroy_messenger.inspect(|destroy| destroy(handle, messenger, allocator));
        });
    }
}

unsafe fn with_instance<T: Failure>(handle: vk::Instance, body: impl FnOnce(&Instance) -> T) -> T {
    // SAFETY: the callers' instance is live.
    guard(|| unsafe { INSTANCES.get(handle.as_raw()) }.map_or(T::FAILED, body))
}

/// # Safety
/// The physical device must belong to an instance that is not destroyed during the call.
pub unsafe fn with_physical<T: Failure>(handle: vk::PhysicalDevice, body: impl FnOnce(&Physical) -> T) -> T {
    // SAFETY: the callers' physical device belongs to a live instance.
    guard(|| unsafe { PHYSICALS.get(handle.as_raw()) }.map_or(T::FAILED, |(physical, _)| body(physical)))
}
