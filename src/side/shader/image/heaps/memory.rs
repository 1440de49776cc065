//! Reads a descriptor heap on the host. A command names a heap only by its device address, so this follows the buffers
//! that can be heaps, their memory, and where the program has mapped that.

use std::ptr;

use ash::vk;
use cuvee_ffi::heap::DeviceRange;
use rustc_hash::FxHashMap;

use crate::{
    error::{Context, Error, Result},
    next::Next,
};

/// Whoever maps or unmaps the program's memory has this to itself meanwhile, since memory has only one mapping.
#[derive(Default)]
pub struct HeapMemory {
    buffers: FxHashMap<vk::Buffer, HeapBuffer>,
    /// The allocations that are visible to the host, each with the program's mapping.
    allocations: FxHashMap<vk::DeviceMemory, Option<Mapping>>,
}

struct HeapBuffer {
    size: u64,
    /// Its device address, its memory and its offset there.
    placement: Option<(u64, vk::DeviceMemory, u64)>,
}

#[derive(Clone, Copy)]
struct Mapping {
    offset: u64,
    /// It may be `VK_WHOLE_SIZE`.
    size: u64,
    pointer: usize,
}

/// Copies of some descriptors.
#[derive(Default)]
pub struct Copies {
    length: usize,
    bytes: Vec<u8>,
    /// Where each is in `bytes`, if it lies inside its heap.
    starts: Vec<Option<usize>>,
}

impl Copies {
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        Some(&self.bytes[(*self.starts.get(index)?)?..][..self.length])
    }
}

impl HeapMemory {
    pub fn remove_memory(&mut self, memory: vk::DeviceMemory) {
        self.allocations.remove(&memory);
    }

    /// # Safety
    /// These bytes of the memory must be readable at `pointer` until it is noted as unmapped, or removed.
    pub unsafe fn note_mapped(&mut self, memory: vk::DeviceMemory, offset: u64, size: u64, pointer: *mut u8) {
        self.allocations.insert(memory, Some(Mapping { offset, size, pointer: pointer.expose_provenance() }));
    }

    /// For memory that the host can map, when it is allocated and when a mapping ends.
    pub fn note_unmapped(&mut self, memory: vk::DeviceMemory) {
        self.allocations.insert(memory, None);
    }

    /// For a buffer with the usages of a heap and of a device address.
    pub fn add_buffer(&mut self, buffer: vk::Buffer, size: u64) {
        self.buffers.insert(buffer, HeapBuffer { size, placement: None });
    }

    pub fn remove_buffer(&mut self, buffer: vk::Buffer) {
        self.buffers.remove(&buffer);
    }

    /// For any buffer that has been bound.
    pub fn note_binding(&mut self, next: &Next, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) {
        if let Some(known) = self.buffers.get_mut(&buffer) {
            let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
            // SAFETY: the buffer is bound, and has the usage for an address.
            known.placement = Some((unsafe { next.core.get_buffer_device_address(&info) }, memory, offset));
        }
    }

    /// Copies `length` bytes from each of these offsets in a heap.
    pub(super) fn read(
        &self,
        next: &Next,
        heap: DeviceRange,
        offsets: impl Iterator<Item = Option<u64>>,
        length: usize,
    ) -> Result<Copies> {
        let mut copies = Copies { length, ..Copies::default() };
        let Some(last) = heap.size.checked_sub(length as u64) else { return Ok(copies) };
        self.with_mapped(next, heap, |start| {
            for offset in offsets {
                let offset = offset.filter(|&offset| offset <= last);
                copies.starts.push(offset.map(|_| copies.bytes.len()));
                let Some(offset) = offset else { continue };
                copies.bytes.reserve(length);
                // SAFETY: the bytes are inside the mapped heap, and there is room for them. The program may be writing a
                // descriptor that no command uses. A torn copy of one matches no known descriptor, and nothing is lost.
                unsafe {
                    copies.bytes.as_mut_ptr_range().end.copy_from_nonoverlapping(start.add(offset as usize), length);
                    copies.bytes.set_len(copies.bytes.len() + length);
                }
            }
        })?;
        Ok(copies)
    }

    fn with_mapped(&self, next: &Next, heap: DeviceRange, read: impl FnOnce(*const u8)) -> Result<()> {
        let place = self.buffers.values().find_map(|buffer| {
            let (address, memory, offset) = buffer.placement?;
            Some((memory, offset + inside(heap.address, heap.size, address, buffer.size)?))
        });
        let (memory, offset) = place.ok_or_else(|| Error::refused("its buffer is sparse, or destroyed"))?;
        match self.allocations.get(&memory).ok_or_else(|| Error::refused("its memory is not visible to the host"))? {
            Some(mapping) => {
                let within = inside(offset, heap.size, mapping.offset, mapping.size);
                let within =
                    within.ok_or_else(|| Error::refused("the program's mapping of its memory leaves it out"))?;
                read(ptr::with_exposed_provenance(mapping.pointer + within as usize));
            }
            // SAFETY: the memory is visible to the host and holds the heap. It is not mapped, nor can be meanwhile.
            None => unsafe {
                let mapped = next.core.map_memory(memory, offset, heap.size, vk::MemoryMapFlags::empty());
                read(mapped.context("mapping its memory")?.cast());
                next.core.unmap_memory(memory);
            },
        }
        Ok(())
    }
}

/// How far into an outer range an inner one starts, if it lies wholly inside.
fn inside(start: u64, size: u64, outer_start: u64, outer_size: u64) -> Option<u64> {
    start.checked_sub(outer_start).filter(|&offset| outer_size.checked_sub(size).is_some_and(|last| offset <= last))
}
