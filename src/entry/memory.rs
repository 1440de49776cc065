//! The commands of memory and buffers.

use ash::vk::{self, Handle};

use super::{Failure, results, slots, with_device};
use crate::{
    chain::{Valid, array},
    device::Device,
    side::cuda::{AllocationRequest, Memories},
};

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn with_memories<T: Failure>(handle: vk::Device, body: impl FnOnce(&Device, &Memories) -> T) -> T {
    // SAFETY: the caller vouches for the device.
    unsafe { with_device(handle, |device| device.memories().map_or(T::FAILED, |memories| body(device, memories))) }
}

fn read_request<'a>(
    info: Valid<'a, vk::MemoryAllocateInfo<'a>>,
    callbacks: Option<&'a vk::AllocationCallbacks<'a>>,
) -> AllocationRequest<'a> {
    let dedicated = info.find::<vk::MemoryDedicatedAllocateInfo>();
    let pointer = info.find::<vk::ImportMemoryHostPointerInfoEXT>().filter(|it| !it.handle_type.is_empty());
    AllocationRequest {
        info,
        callbacks,
        flags: info.find::<vk::MemoryAllocateFlagsInfo>().map(|it| it.flags).unwrap_or_default(),
        dedicated_image: dedicated.map(|it| it.image).filter(|image| !image.is_null()),
        dedicated_buffer: dedicated.map(|it| it.buffer).filter(|buffer| !buffer.is_null()),
        imported_pointer: pointer.map(|it| it.p_host_pointer as u64),
        imports_descriptor: info.find::<vk::ImportMemoryFdInfoKHR>().is_some_and(|it| !it.handle_type.is_empty()),
        exported_types: info.find::<vk::ExportMemoryAllocateInfo>().map(|it| it.handle_types).unwrap_or_default(),
    }
}

pub unsafe extern "system" fn allocate_memory(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: VUID-vkAllocateMemory-pAllocateInfo-parameter and -pAllocator-parameter.
    let request = unsafe { read_request(Valid::new(info), allocator.as_ref()) };
    let allocate = |device: &Device, memories: &Memories| {
        let is_exportable = |image| device.images.as_ref().is_some_and(|images| images.is_exportable(image));
        match memories.allocate(&request, is_exportable) {
            Ok(memory) => {
                // SAFETY: VUID-vkAllocateMemory-pMemory-parameter.
                unsafe { out.write(memory) };
                vk::Result::SUCCESS
            }
            Err(error) => {
                // Programs try for more memory than there is, and the driver's refusal is no news.
                if !error.is_bare() {
                    device.messengers.report(&error);
                }
                results::ALLOCATE_MEMORY.for_error(&error)
            }
        }
    };
    // SAFETY: the device is live.
    unsafe { with_memories(device, allocate) }
}

pub unsafe extern "system" fn free_memory(
    device: vk::Device,
    memory: vk::DeviceMemory,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_memories(device, |device, memories| {
            if memories.slots.find(memory).is_some() {
                device.objects.lock().remove(&memory.as_raw());
            }
            device.note_resource(|known| {
                memories.addresses(memory).into_iter().for_each(|it| known.free_memory(memory, it))
            });
            memories.free(memory, || device.next.core.free_memory(memory, allocator.as_ref()))
        })
    }
}

pub unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: VUID-vkCreateBuffer-pCreateInfo-parameter. The changes to it are ones that the driver supports.
    unsafe {
        with_memories(handle, |device, memories| {
            let create = device.next.core.fp_v1_0().create_buffer;
            let result = memories.with_buffer_info(Valid::new(info), |info| create(handle, info, allocator, out));
            let result = result.unwrap_or_else(|error| device.messengers.fail(&error));
            if result == vk::Result::SUCCESS && (*info).flags.contains(vk::BufferCreateFlags::SPARSE_BINDING) {
                memories.unreachable.add_sparse_buffer(*out);
            }
            if result == vk::Result::SUCCESS {
                device.note_resource(|known| known.add_buffer(*out, (*info).size));
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_buffer(
    device: vk::Device,
    buffer: vk::Buffer,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_memories(device, |device, memories| {
            memories.unreachable.remove_buffer(buffer);
            device.note_resource(|known| known.remove(buffer));
            device.next.core.destroy_buffer(buffer, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn get_device_buffer_memory_requirements(
    device: vk::Device,
    info: *const vk::DeviceBufferMemoryRequirements,
    out: *mut vk::MemoryRequirements2,
) {
    // SAFETY: VUID-vkGetDeviceBufferMemoryRequirements-pInfo-parameter and -pMemoryRequirements-parameter.
    unsafe {
        with_memories(device, |device, memories| {
            let ask = |buffer: &vk::BufferCreateInfo| {
                let info = vk::DeviceBufferMemoryRequirements { p_create_info: buffer, ..*info };
                device.next.core.get_device_buffer_memory_requirements(&info, &mut *out);
            };
            // The command cannot fail. Making such a buffer will, for the same reason.
            let buffer = Valid::new((*info).p_create_info);
            memories.with_buffer_info(buffer, ask).unwrap_or_else(|_| ask(&buffer));
        });
    }
}

fn note_binding(device: &Device, memories: &Memories, (buffer, memory, offset): (vk::Buffer, vk::DeviceMemory, u64)) {
    memories.unreachable.note_binding(buffer, memory);
    device.note_resource(|known| {
        if let Some(addresses) = memories.addresses(memory) {
            known.bind_buffer(buffer, memory, addresses.start.saturating_add(offset));
        }
    });
}

pub unsafe extern "system" fn bind_buffer_memory(
    handle: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_memories(handle, |device, memories| {
            let (memory, offset) = slots::place(device, memory, offset);
            note_binding(device, memories, (buffer, memory, offset));
            (device.next.core.fp_v1_0().bind_buffer_memory)(handle, buffer, memory, offset)
        })
    }
}

pub unsafe extern "system" fn bind_buffer_memory2(
    handle: vk::Device,
    count: u32,
    infos: *const vk::BindBufferMemoryInfo,
) -> vk::Result {
    // SAFETY: VUID-vkBindBufferMemory2-pBindInfos-parameter, and the driver gets the program's own call.
    unsafe {
        with_memories(handle, |device, memories| {
            let infos = slots::place_all(device, array(infos, count), |it| (&mut it.memory, &mut it.memory_offset));
            infos.iter().for_each(|it| note_binding(device, memories, (it.buffer, it.memory, it.memory_offset)));
            (device.next.core.fp_v1_1().bind_buffer_memory2)(handle, count, infos.as_ptr())
        })
    }
}

pub unsafe extern "system" fn get_buffer_device_address(
    device: vk::Device,
    info: *const vk::BufferDeviceAddressInfo,
) -> u64 {
    // SAFETY: VUID-vkGetBufferDeviceAddress-pInfo-parameter, and the driver gets the program's own call.
    unsafe {
        with_memories(device, |device, memories| {
            let address = device.next.core.get_buffer_device_address(&*info);
            memories.note_address((*info).buffer, address);
            address
        })
    }
}

/// The driver's own answer, which only in-band launches can use.
pub unsafe extern "system" fn get_drivers_view_address(
    handle: vk::Device,
    view: vk::ImageView,
    out: *mut vk::ImageViewAddressPropertiesNVX,
) -> vk::Result {
    // SAFETY: VUID-vkGetImageViewAddressNVX-pProperties-parameter, and the type is the command's.
    unsafe {
        with_memories(handle, |device, memories| {
            let get = device.next.typed::<vk::PFN_vkGetImageViewAddressNVX>(c"vkGetImageViewAddressNVX");
            let result = get.map_or(vk::Result::ERROR_UNKNOWN, |get| get(handle, view, out));
            if result == vk::Result::SUCCESS {
                let vk::ImageViewAddressPropertiesNVX { device_address, size, .. } = *out;
                memories.unreachable.add_view(view, device_address..device_address.saturating_add(size));
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_drivers_view(
    device: vk::Device,
    view: vk::ImageView,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_memories(device, |device, memories| {
            memories.unreachable.remove_view(view);
            device.next.core.destroy_image_view(view, allocator.as_ref());
        });
    }
}
