//! Allocations on a CPU Vulkan driver.

use ash::vk;

use super::{Allocated, AllocationRequest, Memories, Shared, Source};
use crate::{error::Result, profile::Pairing};

const PAGE: u64 = 4096;

impl Memories {
    pub(super) fn allocate_host(&self, request: &AllocationRequest) -> Result<Allocated> {
        let (mut draft, size) = (request.draft_with_address()?, request.info.allocation_size);
        if let Some(address) = request.imported_pointer {
            let shared = Shared { view: None, source: Source::ProgramsPages, address, size };
            return Ok((draft.allocate(&self.next)?, Ok(shared)));
        }

        // NVIDIA's driver registers whole pages, and no page twice. SwiftShader packs allocations closer than that.
        let pins_pages = self.profile.pairing != Pairing::Soft;
        if pins_pages && !request.imports_descriptor && request.exported_types.is_empty() {
            draft.chain.remove::<vk::MemoryDedicatedAllocateInfo>();
            draft.size = size.saturating_add(PAGE);
        }
        let memory = draft.allocate(&self.next)?;
        if !self.is_host_visible(request) {
            return Ok((memory, Err("is in a CPU driver's memory that cannot be mapped".into())));
        }
        // SAFETY: the memory is host-visible, and the program has not seen it yet.
        let mapped = unsafe { self.next.core.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
        let address = mapped.inspect_err(|_| request.undo(&self.next, memory))? as u64;
        // SAFETY: it has just been mapped. A CPU driver's memory stays where it is when it is unmapped.
        unsafe { self.next.core.unmap_memory(memory) };
        let source = if request.callbacks.is_some() { Source::ProgramsPages } else { Source::DriversPages };
        Ok((memory, Ok(Shared { view: None, source, address, size })))
    }
}
