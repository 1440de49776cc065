//! Addresses on a device with shaders: those of images, and `VK_EXT_buffer_device_address`, which the core feature that
//! shaders need excludes.

use ash::vk;

use super::with_device;
use crate::{
    chain::Valid,
    device::Device,
    side::shader::{has_needless_dedication, is_external},
};

/// The core feature wants memory to be flagged. But the EXT extension gives every buffer an address, and
/// `vkGetImageViewAddressNVX` every image.
pub unsafe extern "system" fn allocate_memory(
    handle: vk::Device,
    info: *const vk::MemoryAllocateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: VUID-vkAllocateMemory-pAllocateInfo-parameter.
    let info = unsafe { Valid::new(info) };
    let allocate = |device: &Device, info: Valid<vk::MemoryAllocateInfo>| {
        // SAFETY: this is the program's own call, perhaps with a flag that the device's features allow.
        let result = unsafe { (device.next.core.fp_v1_0().allocate_memory)(handle, &*info, allocator, out) };
        if let Some(images) = device.shader_images().filter(|_| result == vk::Result::SUCCESS) {
            let properties = device.driver.memory_properties(&info);
            // SAFETY: the driver has written the handle.
            images.add_memory(unsafe { *out }, info, properties);
        }
        result
    };
    let translate = |device: &Device| {
        let for_buffers = device.profile().translates_ext_addresses();
        let for_images = device.shader_images().is_some() && !is_external(info);
        match (for_buffers || for_images).then(|| info.chain()) {
            Some(Ok(mut chain)) => {
                chain.get_or_add::<vk::MemoryAllocateFlagsInfo>().flags |= vk::MemoryAllocateFlags::DEVICE_ADDRESS;
                if for_images && has_needless_dedication(&device.next, info) {
                    chain.remove::<vk::MemoryDedicatedAllocateInfo>();
                }
                let flagged = vk::MemoryAllocateInfo { p_next: chain.head(), ..*info };
                // SAFETY: it is the program's valid struct, with a copy of its chain.
                allocate(device, unsafe { Valid::new(&flagged) })
            }
            Some(Err(error)) if for_buffers => device.messengers.fail(&error),
            _ => allocate(device, info),
        }
    };
    // SAFETY: the device is live.
    unsafe { with_device(handle, translate) }
}

pub unsafe extern "system" fn free_memory(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            device.shader_images().into_iter().for_each(|images| images.remove_memory(memory));
            device.next.core.free_memory(memory, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: VUID-vkCreateBuffer-pCreateInfo-parameter.
    let info = unsafe { Valid::new(info) };
    // SAFETY: this is the program's own call, perhaps less the struct of an extension that the driver does not have on.
    let send = |device: &Device, info: &vk::BufferCreateInfo| unsafe {
        (device.next.core.fp_v1_0().create_buffer)(handle, info, allocator, out)
    };
    let create = |device: &Device| match device.profile().translates_ext_addresses().then(|| info.chain()) {
        None => send(device, &info),
        Some(Ok(mut chain)) => {
            chain.remove::<vk::BufferDeviceAddressCreateInfoEXT>();
            send(device, &vk::BufferCreateInfo { p_next: chain.head(), ..*info })
        }
        Some(Err(error)) => device.messengers.fail(&error),
    };
    // SAFETY: the device is live.
    unsafe { with_device(handle, create) }
}

pub unsafe extern "system" fn get_buffer_device_address(
    handle: vk::Device,
    info: *const vk::BufferDeviceAddressInfo,
) -> u64 {
    // SAFETY: VUID-vkGetBufferDeviceAddress-pInfo-parameter, and the core command takes the same struct.
    unsafe { with_device(handle, |device| device.next.core.get_buffer_device_address(&*info)) }
}
