//! The commands that name memory, on a device where small allocations share granules. A slot's handle never goes down.
//!
//! `cuvee_ffi::extensions` tells which extensions have such commands. With any that is not served here, nothing is shared.

use std::{borrow::Cow, ffi::c_void};

use ash::vk;

use super::with_device;
use crate::{chain::array, device::Device, side::cuda::Slot};

pub fn find(device: &Device, memory: vk::DeviceMemory) -> Option<Slot> {
    device.memories()?.slots.find(memory)
}

/// The driver's memory and offset for the program's.
pub fn place(device: &Device, memory: vk::DeviceMemory, offset: u64) -> (vk::DeviceMemory, u64) {
    find(device, memory).map_or((memory, offset), |slot| (slot.granule, slot.offset + offset))
}

/// The same for each of some structs.
pub fn place_all<'a, T: Copy>(
    device: &Device,
    structs: &'a [T],
    fields: impl Fn(&mut T) -> (&mut vk::DeviceMemory, &mut u64),
) -> Cow<'a, [T]> {
    let mut structs = Cow::Borrowed(structs);
    if structs.iter().any(|&(mut each)| find(device, *fields(&mut each).0).is_some()) {
        for (memory, offset) in structs.to_mut().iter_mut().map(&fields) {
            (*memory, *offset) = place(device, *memory, *offset);
        }
    }
    structs
}

/// Lends `call` a batch of sparse bindings as it is to go down.
///
/// # Safety
/// `info` must be valid.
pub unsafe fn with_sparse_binds<T>(
    device: &Device,
    info: &vk::BindSparseInfo,
    call: impl FnOnce(&vk::BindSparseInfo) -> T,
) -> T {
    // The three kinds of list differ only in their types.
    macro_rules! placed {
        ($name:ident, $lists:ident, $count:ident) => {
            // SAFETY: the caller vouches for the arrays, and for those that they point at.
            let mut $name = unsafe { array(info.$lists, info.$count) }.to_vec();
            let binds: Vec<_> = ($name.iter())
                // SAFETY: as above.
                .map(|list| unsafe { array(list.p_binds, list.bind_count) })
                .map(|binds| place_all(device, binds, |bind| (&mut bind.memory, &mut bind.memory_offset)))
                .collect();
            $name.iter_mut().zip(&binds).for_each(|(list, binds)| list.p_binds = binds.as_ptr());
        };
    }
    placed!(buffers, p_buffer_binds, buffer_bind_count);
    placed!(opaque, p_image_opaque_binds, image_opaque_bind_count);
    placed!(images, p_image_binds, image_bind_count);
    call(&info.buffer_binds(&buffers).image_opaque_binds(&opaque).image_binds(&images))
}

/// A slot's granule is mapped already.
unsafe fn map_slot(slot: Slot, offset: u64, out: *mut *mut c_void) -> vk::Result {
    let Some(host) = slot.host else { return vk::Result::ERROR_MEMORY_MAP_FAILED };
    // SAFETY: the caller's `ppData` is valid.
    unsafe { out.write((host + offset as usize) as *mut c_void) };
    vk::Result::SUCCESS
}

pub unsafe extern "system" fn map_memory(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: VUID-vkMapMemory-ppData-parameter, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| match find(device, memory) {
            Some(slot) => map_slot(slot, offset, out),
            None => (device.next.core.fp_v1_0().map_memory)(handle, memory, offset, size, flags, out),
        })
    }
}

pub unsafe extern "system" fn map_memory2(
    handle: vk::Device,
    info: *const vk::MemoryMapInfoKHR,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: VUID-vkMapMemory2-pMemoryMapInfo-parameter and -ppData-parameter, and both names have this type.
    unsafe {
        with_device(handle, |device| match find(device, (*info).memory) {
            Some(slot) => map_slot(slot, (*info).offset, out),
            None => (device.next.typed::<vk::PFN_vkMapMemory2KHR>(c"vkMapMemory2KHR"))
                .or_else(|| device.next.typed(c"vkMapMemory2"))
                .map_or(vk::Result::ERROR_MEMORY_MAP_FAILED, |map| map(handle, info, out)),
        })
    }
}

pub unsafe extern "system" fn unmap_memory(handle: vk::Device, memory: vk::DeviceMemory) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            if find(device, memory).is_none() {
                device.next.core.unmap_memory(memory);
            }
        });
    }
}

pub unsafe extern "system" fn unmap_memory2(handle: vk::Device, info: *const vk::MemoryUnmapInfoKHR) -> vk::Result {
    // SAFETY: VUID-vkUnmapMemory2-pMemoryUnmapInfo-parameter, and both names have this type.
    unsafe {
        with_device(handle, |device| match find(device, (*info).memory) {
            Some(_) => vk::Result::SUCCESS,
            None => (device.next.typed::<vk::PFN_vkUnmapMemory2KHR>(c"vkUnmapMemory2KHR"))
                .or_else(|| device.next.typed(c"vkUnmapMemory2"))
                .map_or(vk::Result::ERROR_MEMORY_MAP_FAILED, |unmap| unmap(handle, info)),
        })
    }
}

/// `vkFlushMappedMemoryRanges`, or else `vkInvalidateMappedMemoryRanges`.
pub unsafe extern "system" fn mapped_ranges<const FLUSHES: bool>(
    handle: vk::Device,
    count: u32,
    ranges: *const vk::MappedMemoryRange,
) -> vk::Result {
    let send = |device: &Device| {
        // SAFETY: VUID-vkFlushMappedMemoryRanges-pMemoryRanges-parameter, and its like.
        let mut ranges = unsafe { array(ranges, count) }.to_vec();
        for range in &mut ranges {
            let Some(slot) = find(device, range.memory) else { continue };
            // A range may end with its allocation at any byte, but that is no longer the end of the memory.
            let atom = device.driver.properties.limits.non_coherent_atom_size;
            range.size = range.size.min(slot.bytes.saturating_sub(range.offset)).next_multiple_of(atom);
            (range.memory, range.offset) = (slot.granule, slot.offset + range.offset);
        }
        let commands = device.next.core.fp_v1_0();
        let call = if FLUSHES { commands.flush_mapped_memory_ranges } else { commands.invalidate_mapped_memory_ranges };
        // SAFETY: each range is the program's own, or the same bytes of a granule that is mapped whole.
        unsafe { call(handle, count, ranges.as_ptr()) }
    };
    // SAFETY: the device is live.
    unsafe { with_device(handle, send) }
}

pub unsafe extern "system" fn get_opaque_capture_address(
    handle: vk::Device,
    info: *const vk::DeviceMemoryOpaqueCaptureAddressInfo,
) -> u64 {
    // SAFETY: VUID-vkGetDeviceMemoryOpaqueCaptureAddress-pInfo-parameter, and a granule has such an address.
    unsafe {
        with_device(handle, |device| {
            let (memory, offset) = place(device, (*info).memory, 0);
            device.next.core.get_device_memory_opaque_capture_address(&(*info).memory(memory)) + offset
        })
    }
}

/// A priority is a hint, which one slot does not get to give for its neighbours.
pub unsafe extern "system" fn set_priority(handle: vk::Device, memory: vk::DeviceMemory, priority: f32) {
    // SAFETY: the device is live, the type is the command's, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            if find(device, memory).is_none()
                && let Some(set) =
                    device.next.typed::<vk::PFN_vkSetDeviceMemoryPriorityEXT>(c"vkSetDeviceMemoryPriorityEXT")
            {
                set(handle, memory, priority);
            }
        });
    }
}
