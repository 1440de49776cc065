//! The two commands that copy the results of queries, behind one face.

use std::{ffi::c_void, ops::Range, ptr};

use ash::vk::{self, Handle, QueryResultFlags as Flags};

use super::host_buffer::HostBuffer;
use crate::next::Piece;

#[derive(Clone)]
pub struct ResultCopy {
    pub pool: vk::QueryPool,
    pub queries: Range<u32>,
    pub destination: Destination,
    pub stride: u64,
    pub flags: Flags,
}

#[derive(Clone, Copy)]
pub enum Destination {
    /// For `vkCmdCopyQueryPoolResults`.
    Buffer { buffer: vk::Buffer, offset: u64 },
    /// For `vkCmdCopyQueryPoolResultsToMemoryKHR`, with its `VkAddressCommandFlagsKHR`.
    Memory { address: u64, size: u64, flags: u32 },
}

/// `VkDeviceMemoryCopyKHR`, which is newer than ash. A range is an address and a size.
#[repr(C)]
struct MemoryCopy {
    s_type: i32,
    p_next: *const c_void,
    source: [u64; 2],
    source_flags: u32,
    destination: [u64; 2],
    destination_flags: u32,
}

/// `VkCopyDeviceMemoryInfoKHR`.
#[repr(C)]
struct MemoryCopies {
    s_type: i32,
    p_next: *const c_void,
    count: u32,
    regions: *const MemoryCopy,
}

const DEVICE_MEMORY_COPY: i32 = 1_000_318_000;
const COPY_DEVICE_MEMORY_INFO: i32 = 1_000_318_001;

impl ResultCopy {
    pub fn record(&self, piece: Piece) {
        let (commands, pool, flags) = (&piece.next.commands, self.pool.as_raw(), self.flags.as_raw());
        let (piece, first, count) = (piece.handle(), self.queries.start, self.queries.len() as u32);
        match self.destination {
            Destination::Buffer { buffer, offset } => commands.copy_query_pool_results.map(|call| {
                // SAFETY: this is the program's own command, or one like it for a buffer of ours that has the room.
                unsafe { call(piece, pool, first, count, buffer.as_raw(), offset, self.stride, flags) }
            }),
            Destination::Memory { address, size, flags: usage } => {
                let range = [address, size, self.stride];
                commands.copy_query_pool_results_to_memory_khr.map(|call| {
                    // SAFETY: this is the program's own command, and `range` is laid out as its strided range.
                    unsafe { call(piece, pool, first, count, range.as_ptr().cast(), usage, flags) }
                })
            }
        };
    }

    /// Copies results of `size` bytes each, which lie side by side in `source`, to where this command writes them.
    pub(super) fn record_from(&self, source: &HostBuffer, size: u64, piece: Piece) {
        let offsets = (0..self.queries.len() as u64).map(|index| (index * size, index * self.stride));
        match self.destination {
            Destination::Buffer { buffer, offset } => {
                let region = |(src_offset, to)| vk::BufferCopy { src_offset, dst_offset: offset + to, size };
                let regions: Vec<_> = offsets.map(region).collect();
                // SAFETY: these are the ranges that the program's command writes, as a transfer too.
                unsafe { piece.next.core.cmd_copy_buffer(piece.handle(), source.handle, buffer, &regions) };
            }
            Destination::Memory { address, flags, .. } => {
                let base = source.address();
                let region = |(from, to)| MemoryCopy {
                    s_type: DEVICE_MEMORY_COPY,
                    p_next: ptr::null(),
                    source: [base + from, size],
                    source_flags: 0,
                    destination: [address + to, size],
                    destination_flags: flags,
                };
                let regions: Vec<_> = offsets.map(region).collect();
                let (count, regions) = (regions.len() as u32, regions.as_ptr());
                let info = MemoryCopies { s_type: COPY_DEVICE_MEMORY_INFO, p_next: ptr::null(), count, regions };
                if let Some(copy) = piece.next.commands.copy_memory_khr {
                    // SAFETY: as above. The command comes with the same extension as the program's.
                    unsafe { copy(piece.handle(), (&raw const info).cast()) };
                }
            }
        }
    }
}
