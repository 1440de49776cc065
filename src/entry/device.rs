//! Creating and destroying devices.

use std::{ffi::CStr, sync::Arc};

use ash::vk::{self, Handle};
use cuvee_ffi::loader::PFN_vkSetDeviceLoaderData;

use super::{
    ALL_DEVICES, COMMAND_BUFFERS, DEVICES, DeviceEntry, KERNELS, PHYSICALS, QUEUES, guard, hidden::HiddenCommands,
    layer,
};
use crate::{
    chain::{Valid, array},
    device::{Device, DeviceRequest, not_available},
    error::{Error, Result},
    exit, hidden_offer,
    messenger::Messengers,
    next::{Below, Next, NextInstance, cast},
    physical::Physical,
    workaround::{NvxCall, NvxTurn},
};

/// How to reach the device's functions below the layer.
pub struct DeviceLink {
    pub get_proc: vk::PFN_vkGetDeviceProcAddr,
    pub set_loader_data: PFN_vkSetDeviceLoaderData,
}

impl DeviceLink {
    unsafe fn take(instance: &NextInstance, info: &vk::DeviceCreateInfo) -> Option<Self> {
        // SAFETY: the caller's `info` comes from the loader, and the type is the command's.
        unsafe {
            match instance.below {
                Below::Chain => layer::take_device_link(info),
                Below::Driver => {
                    Some(Self { get_proc: cast(instance.find(c"vkGetDeviceProcAddr"))?, set_loader_data: None })
                }
            }
        }
    }
}

pub unsafe extern "system" fn create_device(
    handle: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Device,
) -> vk::Result {
    guard(|| {
        // SAFETY: the physical device belongs to a live instance.
        let Some((physical, messengers)) = (unsafe { PHYSICALS.get(handle.as_raw()) }) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        hidden_offer::note_device();
        // SAFETY: these are the loader's arguments for this command.
        match unsafe { create(physical, messengers, Valid::new(info), allocator, out) } {
            Ok(()) => vk::Result::SUCCESS,
            Err(error) if error.is_bare() => error.code(),
            Err(error) => messengers.fail(&error),
        }
    })
}

/// # Safety
/// The last three arguments must be those that the loader passed to this layer's `vkCreateDevice`.
unsafe fn create(
    physical: &Physical,
    messengers: &Arc<Messengers>,
    info: Valid<vk::DeviceCreateInfo>,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Device,
) -> Result<()> {
    // SAFETY: the caller vouches that the create info is the loader's.
    let link = unsafe { DeviceLink::take(&physical.next, &info) }.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?;
    // SAFETY: VUID-VkDeviceCreateInfo-ppEnabledExtensionNames-parameter makes this an array of C strings.
    let extensions = unsafe {
        let names = array(info.pp_enabled_extension_names, info.enabled_extension_count);
        names.iter().map(|&name| CStr::from_ptr(name)).collect()
    };
    let (driver, request) = (physical.driver(), DeviceRequest { info, extensions });
    let profile = request.profile(physical)?;
    let mut amended = request.amend(driver, profile.as_ref().map(|(profile, _)| profile))?;
    let create = physical.next.core.fp_v1_0().create_device;
    let made = amended.with_info(|info| {
        let _turn = driver.is_nvidias.then(|| NvxTurn::take(NvxCall::Device));
        // SAFETY: the create info is the program's, with extensions and features that the driver has.
        unsafe { create(physical.handle, info, allocator, out) }.result()
    });
    made.map_err(|code| match code {
        vk::Result::ERROR_EXTENSION_NOT_PRESENT | vk::Result::ERROR_FEATURE_NOT_PRESENT
            if !request.wishes(driver).apis.is_empty() =>
        {
            driver.suspect_tool(code.into())
        }
        _ => code.into(),
    })?;

    let is_validated = driver.is_behind(c"VK_LAYER_KHRONOS_validation");
    // SAFETY: the device has just been made, and the link is the one that came with it.
    let next = Arc::new(unsafe {
        Next::load(physical.next.clone(), physical.handle, *out, link.get_proc, link.set_loader_data, is_validated)
    });
    // The loader lists the extensions of implicit layers as the driver's, and keeps them from a driver that lacks them.
    if profile.is_none()
        && let Some(api) =
            request.wishes(physical.driver()).apis.iter().find(|api| next.get_proc(api.launch_command()).is_none())
    {
        // SAFETY: the program has not seen the device.
        unsafe { next.core.destroy_device(allocator.as_ref()) };
        let reason = physical.service().err().unwrap_or_else(|| Error::refused("its driver does not have it"));
        return Err(not_available(api.extension(), driver, reason));
    }

    let is_added = |name: &CStr| amended.extensions.contains(&name) && !request.extensions.contains(&name);
    let hidden = HiddenCommands::new(&next, driver, is_added);
    let served = profile.map(|(profile, service)| {
        Device::new(
            next.clone(),
            driver,
            messengers.clone(),
            profile,
            service.cuda.as_ref(),
            request.compute_family(driver),
            physical.settings.hang_limit(),
        )
    });
    ALL_DEVICES.write().push(next.clone());
    let (is_nvidias, vendor_swap) = (driver.is_nvidias, physical.vendor_swap());
    DEVICES.insert(next.handle().as_raw(), DeviceEntry { served, next, hidden, is_nvidias, vendor_swap });
    Ok(())
}

pub unsafe extern "system" fn destroy_device(handle: vk::Device, allocator: *const vk::AllocationCallbacks) {
    exit::resume();
    guard(|| {
        // SAFETY: the program synchronises this call with every other use of the device.
        let Some(entry) = (unsafe { DEVICES.remove(handle.as_raw()) }) else { return };
        ALL_DEVICES.write().retain(|next| next.handle() != handle);
        // SAFETY: as above.
        entry.served.into_iter().for_each(|device| unsafe { release(device) });
        let _turn = entry.is_nvidias.then(|| NvxTurn::take(NvxCall::Device));
        // SAFETY: this is the program's own call, and the layer's objects are gone.
        unsafe { entry.next.core.destroy_device(allocator.as_ref()) };
    });
}

/// Drops a device, with whatever the program has left of it.
///
/// # Safety
/// No other thread may use the device or any of its objects.
unsafe fn release(mut device: Device) {
    let queues = std::mem::take(device.queues.get_mut());
    // SAFETY: the caller vouches that nothing else uses the queues.
    let queues: Vec<_> = queues.iter().filter_map(|queue| unsafe { QUEUES.remove(queue.as_raw()) }).collect();
    // A program should have waited for its work. One that gives up on a kernel must not hang here.
    if queues.iter().any(|queue| queue.is_relaying()) {
        device.scheduler.lose(Error::refused("it is being destroyed before its launches have ended"));
        device.sides.cuda.iter().for_each(|cuda| cuda.cancel_kernels());
    }
    // A program that has seen the loss need not wait, but the driver may still be draining its queues.
    if device.scheduler.is_lost() {
        // SAFETY: the caller vouches that nothing else uses the queues.
        let _ = unsafe { device.next.core.device_wait_idle() };
    }
    drop(queues);
    // What shaders have printed since the last wait would be lost.
    let _ = device.scheduler.observe_loss(vk::Result::SUCCESS);
    // SAFETY: the caller vouches that nothing else uses the command buffers and the functions.
    unsafe {
        device.pools.get_mut().values().flatten().for_each(|buffer| drop(COMMAND_BUFFERS.remove(buffer.as_raw())));
        device.objects.get_mut().keys().for_each(|&object| drop(KERNELS.remove(object)));
    }
}
