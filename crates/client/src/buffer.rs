//! Memory, buffers with device addresses, and the commands that fill and copy them.

use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Flags};
use bytemuck::Pod;

use crate::{Commands, Device, Owned};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Device-local. Reading and writing go through a staging buffer unless the memory is also host-visible.
    Device,
    /// Host-visible, coherent and mapped.
    Host,
}

/// One allocation, mapped if it is host-visible and coherent. Clones share it.
#[derive(Clone)]
pub struct Memory(Arc<Allocation>);

struct Allocation {
    handle: Owned<vk::DeviceMemory>,
    mapped: Option<NonNull<u8>>,
}

// SAFETY: a mapping belongs to the process, not to a thread, and lasts as long as the allocation.
unsafe impl Send for Allocation {}
// SAFETY: `Buffer` only copies to and from the mapping, and forms no reference into it.
unsafe impl Sync for Allocation {}

/// A buffer that is bound to memory and has a device address.
pub struct Buffer {
    handle: Owned<vk::Buffer>,
    memory: Memory,
    offset: u64,
    size: u64,
    address: u64,
}

const MAPPABLE: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

impl Device {
    /// A buffer of `size` bytes in an allocation of its own. Its contents are undefined.
    pub fn buffer(&self, size: u64, place: Place) -> Result<Buffer> {
        self.buffer_with(&Buffer::info(size), place)
    }

    /// Like `buffer`, from the caller's own description, which has the device-address usage.
    pub fn buffer_with(&self, info: &vk::BufferCreateInfo<'_>, place: Place) -> Result<Buffer> {
        let handle = self.unbound_buffer(info)?;
        let needs = self.buffer_needs(*handle);
        let memory = self.memory(needs.size, self.memory_type(needs.memory_type_bits, place)?)?;
        memory.bind(handle, 0, info.size)
    }

    pub fn buffer_from<T: Pod>(&self, contents: &[T], place: Place) -> Result<Buffer> {
        let buffer = self.buffer(size_of_val(contents) as u64, place)?;
        buffer.write(contents)?;
        Ok(buffer)
    }

    pub fn unbound_buffer(&self, info: &vk::BufferCreateInfo<'_>) -> Result<Owned<vk::Buffer>> {
        // SAFETY: the lifetime of `info` covers everything that it points at.
        self.own("vkCreateBuffer", || unsafe { self.create_buffer(info, None) })
    }

    pub fn buffer_needs(&self, buffer: vk::Buffer) -> vk::MemoryRequirements {
        // SAFETY: a plain query.
        unsafe { self.get_buffer_memory_requirements(buffer) }
    }

    /// The best memory type for `place` among `allowed`.
    pub fn memory_type(&self, allowed: u32, place: Place) -> Result<u32> {
        // Reading uncached memory from the host is very slow.
        let choices = match place {
            Place::Device => [Flags::DEVICE_LOCAL, Flags::empty()],
            Place::Host => [MAPPABLE | Flags::HOST_CACHED, MAPPABLE],
        };
        let found = choices.into_iter().find_map(|flags| self.adapter().memory_type(allowed, flags));
        found.with_context(|| format!("no memory type in {allowed:#b} suits {place:?}"))
    }

    /// An allocation whose buffers can have device addresses.
    pub fn memory(&self, size: u64, memory_type: u32) -> Result<Memory> {
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        self.memory_from(
            &vk::MemoryAllocateInfo::default()
                .allocation_size(size)
                .memory_type_index(memory_type)
                .push_next(&mut flags),
        )
    }

    /// An allocation from the caller's own description.
    pub fn memory_from(&self, info: &vk::MemoryAllocateInfo<'_>) -> Result<Memory> {
        // SAFETY: the lifetime of `info` covers everything that it points at.
        let handle = self.own("vkAllocateMemory", || unsafe { self.allocate_memory(info, None) })?;
        let mut mapped = None;
        if self.adapter().memory.memory_types[info.memory_type_index as usize].property_flags.contains(MAPPABLE) {
            // SAFETY: the memory is host-visible and not yet mapped.
            let map = || unsafe { self.map_memory(*handle, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
            mapped = NonNull::new(self.call("vkMapMemory", map)?.cast());
        }
        Ok(Memory(Arc::new(Allocation { handle, mapped })))
    }
}

impl Memory {
    pub fn handle(&self) -> vk::DeviceMemory {
        *self.0.handle
    }

    /// A buffer of `size` bytes at `offset`, which is suitably aligned.
    pub fn buffer(&self, offset: u64, size: u64) -> Result<Buffer> {
        self.bind(self.0.handle.device().unbound_buffer(&Buffer::info(size))?, offset, size)
    }

    /// Binds a buffer that was created with `size` and the device-address usage.
    pub fn bind(&self, handle: Owned<vk::Buffer>, offset: u64, size: u64) -> Result<Buffer> {
        // SAFETY: the buffer is bound by the time of the call, and has the usage.
        self.bind_with(handle, offset, size, |info| unsafe { self.0.handle.device().get_buffer_device_address(info) })
    }

    /// Like `bind`, for a device whose addresses come from an extension's command.
    pub fn bind_with(
        &self,
        handle: Owned<vk::Buffer>,
        offset: u64,
        size: u64,
        address_of: impl FnOnce(&vk::BufferDeviceAddressInfo<'_>) -> u64,
    ) -> Result<Buffer> {
        let device = handle.device();
        // SAFETY: both handles are alive and the buffer is unbound.
        device.call("vkBindBufferMemory", || unsafe { device.bind_buffer_memory(*handle, self.handle(), offset) })?;
        let address = address_of(&vk::BufferDeviceAddressInfo::default().buffer(*handle));
        Ok(Buffer { handle, memory: self.clone(), offset, size, address })
    }
}

impl Buffer {
    /// Describes a buffer with all the usual uses.
    pub fn info<'a>(size: u64) -> vk::BufferCreateInfo<'a> {
        let transfer = Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let shaders = Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER | Usage::SHADER_DEVICE_ADDRESS;
        let draws = Usage::VERTEX_BUFFER | Usage::INDEX_BUFFER | Usage::INDIRECT_BUFFER;
        vk::BufferCreateInfo::default().size(size).usage(transfer | shaders | draws)
    }

    pub fn handle(&self) -> vk::Buffer {
        *self.handle
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The host's pointer to the first byte, if the memory is mapped.
    pub fn mapped(&self) -> Option<*mut u8> {
        self.memory.0.mapped.map(|base| base.as_ptr().wrapping_add(self.offset as usize))
    }

    /// Overwrites the start of the buffer.
    pub fn write<T: Pod>(&self, contents: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(contents);
        ensure!(bytes.len() as u64 <= self.size, "{} bytes do not fit a buffer of {}", bytes.len(), self.size);
        let Some(mapped) = self.mapped() else {
            let staging = self.handle.device().buffer_from(bytes, Place::Host)?;
            return self.handle.device().run(|commands| commands.copy(&staging, self));
        };
        // SAFETY: the mapping covers the buffer, and the bytes fit.
        unsafe { mapped.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// The whole buffer.
    pub fn read<T: Pod>(&self) -> Result<Vec<T>> {
        let Some(mapped) = self.mapped() else {
            let staging = self.handle.device().buffer(self.size, Place::Host)?;
            self.handle.device().run(|commands| commands.copy(self, &staging))?;
            return staging.read();
        };
        let mut contents = vec![T::zeroed(); self.size as usize / size_of::<T>()];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut contents);
        // SAFETY: the mapping covers the buffer, which is at least as long as `bytes`.
        unsafe { mapped.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(contents)
    }
}

impl Commands {
    pub fn fill(&self, buffer: &Buffer, word: u32) {
        self.fill_range(buffer, 0, vk::WHOLE_SIZE, word);
    }

    pub fn fill_range(&self, buffer: &Buffer, offset: u64, size: u64, word: u32) {
        // SAFETY: the buffer is alive and bound.
        unsafe { self.device().cmd_fill_buffer(self.handle(), buffer.handle(), offset, size, word) }
    }

    /// Copies as many bytes as the shorter buffer has.
    pub fn copy(&self, from: &Buffer, to: &Buffer) {
        self.copy_range(from, to, vk::BufferCopy::default().size(from.size().min(to.size())));
    }

    pub fn copy_range(&self, from: &Buffer, to: &Buffer, range: vk::BufferCopy) {
        // SAFETY: both buffers are alive and bound.
        unsafe { self.device().cmd_copy_buffer(self.handle(), from.handle(), to.handle(), &[range]) }
    }
}
