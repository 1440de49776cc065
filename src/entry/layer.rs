//! The loader's interface to a layer: negotiation, and the links to the next layer.

use std::ffi::c_void;

use ash::vk;
use cuvee_ffi::loader::{
    CURRENT_LOADER_LAYER_INTERFACE_VERSION, LAYER_NEGOTIATE_INTERFACE_STRUCT, VK_LAYER_LINK_INFO,
    VK_LOADER_DATA_CALLBACK, VkLayerDeviceCreateInfo, VkLayerInstanceCreateInfo, VkNegotiateLayerInterface,
};

use super::{device::DeviceLink, guard, icd, instance, lookup};
use crate::{chain, next::Below};

#[unsafe(no_mangle)]
unsafe extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(
    interface: *mut VkNegotiateLayerInterface,
) -> vk::Result {
    // SAFETY: the loader passes its own struct.
    match unsafe { interface.as_mut() } {
        Some(interface)
            if interface.sType == LAYER_NEGOTIATE_INTERFACE_STRUCT && interface.loaderLayerInterfaceVersion >= 2 =>
        {
            interface.loaderLayerInterfaceVersion = CURRENT_LOADER_LAYER_INTERFACE_VERSION;
            interface.pfnGetInstanceProcAddr = Some(lookup::get_instance_proc_addr);
            interface.pfnGetDeviceProcAddr = Some(lookup::get_device_proc_addr);
            interface.pfnGetPhysicalDeviceProcAddr = None;
            vk::Result::SUCCESS
        }
        _ => vk::Result::ERROR_INITIALIZATION_FAILED,
    }
}

pub unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: VUID-vkCreateInstance-pCreateInfo-parameter. The loader owns the link, which each layer is meant to advance.
    guard(|| unsafe {
        let mut structs =
            loader_structs::<VkLayerInstanceCreateInfo>((*info).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO);
        let Some(links) = structs.find(|found| found.function == VK_LAYER_LINK_INFO) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        skip_second_turn(links.u.pLayerInfo, |link| (link.pNext, link.pfnNextGetInstanceProcAddr));
        let Some(get_proc) = (*links.u.pLayerInfo).pfnNextGetInstanceProcAddr else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let get_physical_proc = (*links.u.pLayerInfo).pfnNextGetPhysicalDeviceProcAddr;
        links.u.pLayerInfo = (*links.u.pLayerInfo).pNext;
        icd::standing_aside(|| instance::create(get_proc, get_physical_proc, Below::Chain, &*info, allocator, out))
    })
}

/// Takes this layer's link from a device's create info.
///
/// # Safety
/// `info` must be what the loader passed to this layer's `vkCreateDevice`.
pub unsafe fn take_device_link(info: &vk::DeviceCreateInfo) -> Option<DeviceLink> {
    // SAFETY: the loader owns these structs, each union is read as its `function` says, and each layer advances the link.
    unsafe {
        let find = |function| {
            loader_structs::<VkLayerDeviceCreateInfo>(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)
                .find(|found| found.function == function)
        };
        let set_loader_data = find(VK_LOADER_DATA_CALLBACK).and_then(|found| found.u.pfnSetDeviceLoaderData);
        let links = find(VK_LAYER_LINK_INFO)?;
        skip_second_turn(links.u.pLayerInfo, |link| (link.pNext, link.pfnNextGetInstanceProcAddr));
        let link = links.u.pLayerInfo.as_ref()?;
        links.u.pLayerInfo = link.pNext;
        Some(DeviceLink { get_proc: link.pfnNextGetDeviceProcAddr?, set_loader_data })
    }
}

/// The implicit and the explicit manifest name one library, so with both enabled it is in the chain twice, with one
/// set of tables. This makes the link that leads to its second place lead past that instead.
///
/// # Safety
/// `link` must be null or a list of the loader's links, of which `read` gives the successor and the target.
unsafe fn skip_second_turn<Link: Copy>(
    mut link: *mut Link,
    read: impl Fn(&Link) -> (*mut Link, Option<vk::PFN_vkGetInstanceProcAddr>),
) {
    // SAFETY: the caller vouches for the list, which the loader builds afresh for each call.
    unsafe {
        while let Some((next, target)) = link.as_ref().map(&read) {
            let is_ours =
                target.is_some_and(|target| target as *const () == lookup::get_instance_proc_addr as *const ());
            if is_ours && !next.is_null() { *link = *next } else { link = next }
        }
    }
}

unsafe fn loader_structs<'a, T: 'a>(head: *const c_void, s_type: vk::StructureType) -> impl Iterator<Item = &'a mut T> {
    // SAFETY: the callers pass a valid chain, and the tag of `T`.
    unsafe { chain::links(head).filter(move |link| link.0 == s_type).map(|link| link.1.cast().as_mut()) }
}
