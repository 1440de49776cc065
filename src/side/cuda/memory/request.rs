//! A request for memory, as the program made it and as it goes down.

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};

use crate::{
    chain::{Chain, Valid},
    error::Result,
    next::{Next, created},
};

/// The arguments of `vkAllocateMemory`, with what the layer needs of their chain.
#[derive(Clone, Copy)]
pub struct AllocationRequest<'a> {
    pub info: Valid<'a, vk::MemoryAllocateInfo<'a>>,
    pub callbacks: Option<&'a vk::AllocationCallbacks<'a>>,
    pub flags: vk::MemoryAllocateFlags,
    pub dedicated_image: Option<vk::Image>,
    pub dedicated_buffer: Option<vk::Buffer>,
    pub imported_pointer: Option<u64>,
    pub imports_descriptor: bool,
    pub exported_types: HandleType,
}

/// A copy of a request, to be changed before it goes down.
pub(super) struct Draft<'a> {
    pub request: AllocationRequest<'a>,
    pub size: u64,
    pub chain: Chain<'a>,
}

impl<'a> AllocationRequest<'a> {
    /// Allocates just what the program asked for.
    pub(super) fn allocate(&self, next: &Next) -> Result<vk::DeviceMemory> {
        // SAFETY: this is the program's own call.
        Ok(unsafe { next.core.allocate_memory(&self.info, self.callbacks) }?)
    }

    /// Frees memory that was allocated for this request, and that the program has not seen.
    pub(super) fn undo(&self, next: &Next, memory: vk::DeviceMemory) {
        // SAFETY: nothing uses the memory, and these are the callbacks that it was allocated with.
        unsafe { next.core.free_memory(memory, self.callbacks) };
    }

    pub(super) fn draft(&self) -> Result<Draft<'a>> {
        Ok(Draft { request: *self, size: self.info.allocation_size, chain: self.info.chain()? })
    }

    pub(super) fn draft_with_address(&self) -> Result<Draft<'a>> {
        let mut draft = self.draft()?;
        draft.chain.get_or_add::<vk::MemoryAllocateFlagsInfo>().flags |= vk::MemoryAllocateFlags::DEVICE_ADDRESS;
        Ok(draft)
    }
}

impl Draft<'_> {
    pub fn allocate(&mut self, next: &Next) -> Result<vk::DeviceMemory> {
        let info =
            vk::MemoryAllocateInfo { p_next: self.chain.head(), allocation_size: self.size, ..*self.request.info };
        let callbacks = self.request.callbacks.map_or(std::ptr::null(), std::ptr::from_ref);
        let allocate = next.core.fp_v1_0().allocate_memory;
        // SAFETY: this is a valid request of the program's, with changes that the device was set up for.
        Ok(unsafe { created(|memory| allocate(next.handle(), &info, callbacks, memory)) }?)
    }
}
