//! Descriptor heaps: the handles that stand for places in them, and the commands that tell what they hold.
//!
//! Binding a heap and asking for a handle are hooked on every served device. The rest are hooked only where
//! [`ShaderProfile::has_heaps`](crate::profile::ShaderProfile).

use std::{ffi::c_void, slice};

use ash::vk;
use cuvee_ffi::{
    commands::{Command, Commands},
    heap::{self, BindHeapInfo, HostRange, ResourceDescriptorInfo},
    shapes,
};

use super::{Failure, addresses, hook, image::makes_handles, on_success, ours_or_drivers, slots, with_device};
use crate::{
    chain::{Valid, array},
    device::Device,
    error::{Context, Error},
    record::Key,
    side::shader::{HeapMemory, Images},
};

type GetCombinedIndex = unsafe extern "system" fn(vk::Device, u64, u64) -> u64;

/// It is there on every route that makes handles, even at revision 3: vkd3d-proton calls it without looking.
pub unsafe extern "system" fn get_combined_index(handle: vk::Device, image: u64, sampler: u64) -> u64 {
    let ours = |device: &Device| {
        let no_shaders = "CUDA's textures are made from views, so only CUVEE_ROUTE=shader and a driver's own handles can \
                          stand for places in descriptor heaps";
        let images = device.shader_images().ok_or_else(|| Error::refused(no_shaders));
        let made = images.and_then(|images| images.heap_handle([image, sampler]));
        let made = made.context(format_args!("image {image} and sampler {sampler} of the heaps can have no handle"));
        made.inspect_err(|error| device.messengers.report(error)).unwrap_or(0).into()
    };
    // SAFETY: the device is live, the type is the command's, and the driver gets the program's own call.
    unsafe {
        let drivers = |get: GetCombinedIndex| get(handle, image, sampler);
        ours_or_drivers((handle, c"vkGetDeviceCombinedImageSamplerIndexNVX"), makes_handles, ours, drivers)
    }
}

/// `vkCmdBindSamplerHeapEXT`, or else `vkCmdBindResourceHeapEXT`.
pub unsafe extern "system" fn bind_heap<const OF_SAMPLERS: bool>(buffer: vk::CommandBuffer, info: *const c_void) {
    let command = if OF_SAMPLERS { Command::BindSamplerHeapEXT } else { Command::BindResourceHeapEXT };
    let call = |info: *const c_void| {
        move |next: &Commands, piece| {
            let bind = if OF_SAMPLERS { next.bind_sampler_heap_ext } else { next.bind_resource_heap_ext };
            // SAFETY: the struct is the program's, or a copy that lasts as long as this closure is kept.
            bind.map(|bind| unsafe { bind(piece, info) })
        }
    };
    // SAFETY: VUID-vkCmdBindResourceHeapEXT-pBindInfo-parameter and its twin, and the program synchronises its use of
    // the buffer.
    unsafe {
        let (keys, range) = ([Key::new(command, [0; 3])], (*info.cast::<BindHeapInfo>()).heap_range);
        hook::state(buffer, keys, call(info), |copier| call(copier.array(info, 1, &shapes::BIND_HEAP_INFO_EXT)));
        hook::with_recording(buffer, |recording| {
            recording
                .note_heaps(|bound| *(if OF_SAMPLERS { &mut bound.samplers } else { &mut bound.resources }) = range)
        });
    }
}

pub unsafe extern "system" fn write_resource_descriptors(
    handle: vk::Device,
    count: u32,
    infos: *const ResourceDescriptorInfo,
    places: *const HostRange,
) -> vk::Result {
    let note = |images: &Images, info: &ResourceDescriptorInfo, room: &[u8]| {
        if matches!(info.kind, vk::DescriptorType::SAMPLED_IMAGE | vk::DescriptorType::STORAGE_IMAGE)
            // SAFETY: VUID-VkResourceDescriptorInfoEXT-pImage-parameter, for these types.
            && let Some(image) = unsafe { info.image.as_ref() }
        {
            // SAFETY: VUID-VkImageDescriptorInfoEXT-pView-parameter.
            images.add_heap_view(room, info.kind, unsafe { Valid::new(image.view) });
        }
    };
    // SAFETY: VUID-vkWriteResourceDescriptorsEXT-pResources-parameter and -pDescriptors-parameter.
    unsafe { write((handle, count, infos, places), |device| device.next.write_resource_descriptors, note) }
}

pub unsafe extern "system" fn write_sampler_descriptors(
    handle: vk::Device,
    count: u32,
    infos: *const vk::SamplerCreateInfo<'static>,
    places: *const HostRange,
) -> vk::Result {
    // SAFETY: VUID-vkWriteSamplerDescriptorsEXT-pSamplers-parameter and -pDescriptors-parameter.
    unsafe {
        let note = |images: &Images, info: &_, room: &[u8]| images.add_heap_sampler(room, Valid::new(info));
        write((handle, count, infos, places), |device| device.next.write_sampler_descriptors, note)
    }
}

/// Has the driver write descriptors, and shows `note` each with its bytes.
///
/// # Safety
/// The arguments must be valid for the command that `pick` gives.
unsafe fn write<Info>(
    (handle, count, infos, places): (vk::Device, u32, *const Info, *const HostRange),
    pick: impl FnOnce(&Device) -> Option<heap::WriteDescriptors<Info>>,
    note: impl Fn(&Images, &Info, &[u8]),
) -> vk::Result {
    // SAFETY: the caller vouches for the arrays, and each range is the program's own memory for this call.
    unsafe {
        with_device(handle, |device| {
            let result = pick(device).map_or(vk::Result::FAILED, |write| write(handle, count, infos, places));
            if let Some(images) = device.shader_images().filter(|_| result == vk::Result::SUCCESS) {
                for (info, place) in array(infos, count).iter().zip(array(places, count)) {
                    note(images, info, slice::from_raw_parts(place.address, place.size));
                }
            }
            result
        })
    }
}

pub unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Buffer,
) -> vk::Result {
    const HEAP: u64 = heap::BUFFER_USAGE | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS.as_raw() as u64;
    // SAFETY: VUID-vkCreateBuffer-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        let (result, info) = (addresses::create_buffer(handle, info, allocator, out), Valid::new(info));
        let wide_usage = info.find::<vk::BufferUsageFlags2CreateInfoKHR>().map(|it| it.usage.as_raw());
        if result == vk::Result::SUCCESS && wide_usage.unwrap_or(info.usage.as_raw().into()) & HEAP == HEAP {
            with_heap_memory(handle, |_, heaps| heaps.add_buffer(*out, info.size));
        }
        result
    }
}

pub unsafe extern "system" fn destroy_buffer(
    handle: vk::Device,
    buffer: vk::Buffer,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_heap_memory(handle, |_, heaps| heaps.remove_buffer(buffer));
        with_device(handle, |device| device.next.core.destroy_buffer(buffer, allocator.as_ref()));
    }
}

pub unsafe extern "system" fn bind_buffer_memory(
    handle: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        let result =
            with_device(handle, |it| (it.next.core.fp_v1_0().bind_buffer_memory)(handle, buffer, memory, offset));
        on_success(result, || {
            with_heap_memory(handle, |device, heaps| heaps.note_binding(&device.next, buffer, memory, offset));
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
        let result = with_device(handle, |it| (it.next.core.fp_v1_1().bind_buffer_memory2)(handle, count, infos));
        on_success(result, || {
            with_heap_memory(handle, |device, heaps| {
                let bound = array(infos, count).iter();
                bound.for_each(|it| heaps.note_binding(&device.next, it.buffer, it.memory, it.memory_offset));
            });
        })
    }
}

pub unsafe extern "system" fn map_memory(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: VUID-vkMapMemory-ppData-parameter, and it is the program's own call.
    unsafe { map(handle, (memory, offset, size), out, || slots::map_memory(handle, memory, offset, size, flags, out)) }
}

pub unsafe extern "system" fn map_memory2(
    handle: vk::Device,
    info: *const vk::MemoryMapInfoKHR,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: VUID-vkMapMemory2-pMemoryMapInfo-parameter and -ppData-parameter, and it is the program's own call.
    unsafe {
        map(handle, ((*info).memory, (*info).offset, (*info).size), out, || slots::map_memory2(handle, info, out))
    }
}

/// # Safety
/// If `call` succeeds, it must have mapped this range of the memory, and written the pointer to `out`.
unsafe fn map(
    handle: vk::Device,
    (memory, offset, size): (vk::DeviceMemory, u64, u64),
    out: *mut *mut c_void,
    call: impl FnOnce() -> vk::Result,
) -> vk::Result {
    // SAFETY: the caller vouches for the mapping, which only the hooks that note it can end.
    unsafe {
        with_heap_memory(handle, |_, heaps| {
            on_success(call(), || heaps.note_mapped(memory, offset, size, (*out).cast()))
        })
    }
}

pub unsafe extern "system" fn unmap_memory(handle: vk::Device, memory: vk::DeviceMemory) {
    // SAFETY: the device is live, and it is the program's own call.
    unsafe {
        with_heap_memory(handle, |_, heaps| {
            heaps.note_unmapped(memory);
            slots::unmap_memory(handle, memory);
        });
    }
}

pub unsafe extern "system" fn unmap_memory2(handle: vk::Device, info: *const vk::MemoryUnmapInfoKHR) -> vk::Result {
    // SAFETY: VUID-vkUnmapMemory2-pMemoryUnmapInfo-parameter, and it is the program's own call.
    unsafe {
        with_heap_memory(handle, |_, heaps| {
            on_success(slots::unmap_memory2(handle, info), || heaps.note_unmapped((*info).memory))
        })
    }
}

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn with_heap_memory<T: Failure>(handle: vk::Device, body: impl FnOnce(&Device, &mut HeapMemory) -> T) -> T {
    let with_memory = |device: &Device| {
        let memory = device.shader_images().and_then(|images| images.heap_memory.as_ref());
        memory.map_or(T::FAILED, |memory| body(device, &mut memory.lock()))
    };
    // SAFETY: the caller vouches for the device.
    unsafe { with_device(handle, with_memory) }
}
