//! A small buffer that both the device and the host use.

use std::{slice, sync::Arc};

use ash::vk;

use super::Queries;
use crate::{error::Result, next::Next};

pub struct HostBuffer {
    next: Arc<Next>,
    pub handle: vk::Buffer,
    memory: vk::DeviceMemory,
    mapped: usize,
    size: usize,
    is_captured: bool,
}

impl HostBuffer {
    /// `has_address` needs the `bufferDeviceAddress` feature.
    pub(super) fn new(Queries { next, driver, .. }: &Queries, size: usize, has_address: bool) -> Result<Self> {
        let (device, memory) = (&next.core, &driver.memory);
        let mut usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let mut flags = vk::MemoryAllocateFlagsInfo::default();
        if has_address {
            usage |= vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
            flags.flags = vk::MemoryAllocateFlags::DEVICE_ADDRESS;
        }
        let wanted = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let (handle, is_captured) = (vk::Buffer::null(), driver.is_captured());
        let mut buffer =
            Self { next: next.clone(), handle, memory: vk::DeviceMemory::null(), mapped: 0, size, is_captured };
        // SAFETY: this makes, binds and maps a buffer in the usual way, and `drop` releases what was made.
        unsafe {
            buffer.handle =
                device.create_buffer(&vk::BufferCreateInfo::default().size(size as u64).usage(usage), None)?;
            let needs = device.get_buffer_memory_requirements(buffer.handle);
            let fits = |&index: &u32| {
                needs.memory_type_bits >> index & 1 == 1
                    && memory.memory_types[index as usize].property_flags.contains(wanted)
            };
            let index = (0..memory.memory_type_count).find(fits).ok_or(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            buffer.memory = device.allocate_memory(&info.push_next(&mut flags), None)?;
            device.bind_buffer_memory(buffer.handle, buffer.memory, 0)?;
            buffer.mapped = device.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())? as usize;
            buffer.edit(|bytes| bytes.fill(0));
        }
        Ok(buffer)
    }

    /// It must have been made with one.
    pub(super) fn address(&self) -> u64 {
        // SAFETY: the buffer is live and bound.
        unsafe { self.next.core.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(self.handle)) }
    }

    /// # Safety
    /// Neither the device nor another thread may be using the contents.
    pub(super) unsafe fn edit<T>(&self, edit: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: the mapping has this size, and the caller vouches that nothing else uses it.
        let result = edit(unsafe { slice::from_raw_parts_mut(self.mapped as *mut u8, self.size) });
        self.end_access();
        result
    }

    /// # Safety
    /// The device must not be writing the contents.
    pub(super) unsafe fn words(&self) -> Vec<u64> {
        // SAFETY: the mapping has this size and is aligned, and the caller vouches that it does not change.
        let words = unsafe { slice::from_raw_parts(self.mapped as *const u64, self.size / 8) }.to_vec();
        self.end_access();
        words
    }

    /// The host's accesses come between the pieces of one submission, where a capture tool expects none.
    fn end_access(&self) {
        if self.is_captured {
            // SAFETY: `new` has mapped all of the memory.
            unsafe { self.next.flush(self.memory) };
        }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the command buffers that use these hold this value, so none is pending. Null handles are allowed.
        unsafe {
            self.next.core.destroy_buffer(self.handle, None);
            self.next.core.free_memory(self.memory, None);
        }
    }
}
