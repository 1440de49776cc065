//! The layer's own buffers. Each is mapped, so that filling it needs no queue, and shaders reach it by its address.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Release},
};

use ash::vk::{self, MemoryPropertyFlags as Property};

use crate::{driver::VulkanDriver, error::Result, next::Next};

/// What every buffer's address is a multiple of, at least.
pub const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy)]
pub enum HostUse {
    /// The host only fills it, so it is best in the device's own memory.
    Writes,
    /// The host reads what shaders write.
    Reads,
}

pub struct Allocator {
    next: Arc<Next>,
    driver: Arc<VulkanDriver>,
}

pub struct Buffer {
    next: Arc<Next>,
    handle: vk::Buffer,
    memory: vk::DeviceMemory,
    address: u64,
    /// Of that address, in the Vulkan buffer.
    offset: u64,
    mapped: usize,
    /// A capture tool may have mapped a copy, which the host sees shaders' writes in only after a flush.
    is_copy: bool,
    size: u64,
}

impl Allocator {
    pub fn new(next: Arc<Next>, driver: Arc<VulkanDriver>) -> Self {
        Self { next, driver }
    }

    /// A buffer of zeros.
    pub fn buffer(&self, size: u64, purpose: HostUse) -> Result<Buffer> {
        self.aligned_buffer(size, ALIGNMENT, purpose)
    }

    /// The same, at a multiple of `alignment`, which is a power of two.
    pub fn aligned_buffer(&self, size: u64, alignment: u64, purpose: HostUse) -> Result<Buffer> {
        let (device, alignment) = (&self.next.core, alignment.max(ALIGNMENT));
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
        let largest_heap = self.driver.memory.memory_heaps_as_slice().iter().map(|heap| heap.size).max();
        let padded = size.checked_add(alignment).filter(|&padded| Some(padded) <= largest_heap);
        let info = vk::BufferCreateInfo::default().size(padded.ok_or(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)?);
        // SAFETY: the device has the feature for addresses.
        let handle = unsafe { device.create_buffer(&info.usage(usage), None) }?;
        let mut buffer = Buffer {
            next: self.next.clone(),
            handle,
            memory: vk::DeviceMemory::null(),
            address: 0,
            offset: 0,
            mapped: 0,
            is_copy: false,
            size,
        };
        // SAFETY: the buffer is live.
        buffer.memory = self.allocate(unsafe { device.get_buffer_memory_requirements(handle) }, purpose)?;
        // SAFETY: the memory is new, meets the buffer's requirements, is visible to the host and has an address.
        let (mapped, address) = unsafe {
            device.bind_buffer_memory(handle, buffer.memory, 0)?;
            let mapped = device.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())?;
            (mapped, device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(handle)))
        };
        buffer.address = address.next_multiple_of(alignment);
        buffer.offset = buffer.address - address;
        // A flush of a copy can overwrite what a running shader has just written. On a CPU driver the address is a pointer
        // to the memory itself, so no copy is needed. What only the host writes goes through the tool, to be captured.
        let is_direct = matches!(purpose, HostUse::Reads) && self.driver.is_cpu();
        buffer.mapped = if is_direct { address as usize } else { mapped.expose_provenance() } + buffer.offset as usize;
        buffer.is_copy = !is_direct && self.driver.is_captured();
        // SAFETY: the padding leaves `size` mapped bytes from there.
        unsafe { buffer.mapped().write_bytes(0, size as usize) };
        Ok(buffer)
    }

    /// The part of the device's memory that the host can map is small on many machines, so other types follow it.
    fn allocate(&self, needs: vk::MemoryRequirements, purpose: HostUse) -> Result<vk::DeviceMemory> {
        let preferred = match purpose {
            HostUse::Writes => Property::DEVICE_LOCAL,
            HostUse::Reads => Property::HOST_CACHED,
        };
        let (required, usual) =
            (Property::HOST_VISIBLE | Property::HOST_COHERENT, Property::DEVICE_LOCAL | Property::HOST_CACHED);
        let memory = &self.driver.memory;
        let fits = |&(index, kind): &(u32, &vk::MemoryType)| {
            needs.memory_type_bits >> index & 1 == 1
                && kind.property_flags & !usual == required
                && needs.size <= memory.memory_heaps[kind.heap_index as usize].size
        };
        let mut types: Vec<_> = (0..).zip(memory.memory_types_as_slice()).filter(fits).collect();
        types.sort_by_key(|(_, kind)| !kind.property_flags.contains(preferred));
        let mut outcome = Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
        for (index, _) in types {
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            // SAFETY: the type needs no feature, and its heap is large enough.
            outcome = outcome.or_else(|_| unsafe { self.next.core.allocate_memory(&info.push_next(&mut flags), None) });
        }
        Ok(outcome?)
    }
}

impl Buffer {
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The same bytes, as a storage buffer.
    pub fn descriptor(&self) -> vk::DescriptorBufferInfo {
        vk::DescriptorBufferInfo { buffer: self.handle, offset: self.offset, range: self.size }
    }

    /// The host's pointer to the byte at [`Self::address`].
    #[inline]
    pub fn mapped(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.mapped)
    }

    /// Follows a read through [`Self::mapped`], so that the next one sees what shaders have written since.
    #[inline]
    pub fn end_read(&self) {
        if self.is_copy {
            // SAFETY: the allocator has mapped all of the memory.
            unsafe { self.next.flush(self.memory) };
        }
    }

    /// Whoever has the buffer to itself has given it to no pending command.
    #[inline]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        assert!(offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= self.size));
        // SAFETY: the range is inside the mapping, and no reference to it exists.
        unsafe { self.mapped().add(offset as usize).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// Stores one word whole, since shaders on a CPU driver may be reading it.
    pub fn store_word(&self, index: usize, word: u32) {
        assert!((index as u64) < self.size / 4);
        // SAFETY: the word is inside the mapping, which is aligned.
        unsafe { AtomicU32::from_ptr(self.mapped().cast::<u32>().add(index)) }.store(word, Release);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the command buffers that use it hold it, so none is pending. A null handle is allowed.
        unsafe {
            self.next.core.destroy_buffer(self.handle, None);
            self.next.core.free_memory(self.memory, None);
        }
    }
}
