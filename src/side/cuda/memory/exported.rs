//! Allocations on an NVIDIA GPU. The layer picks each address from a range that CUDA has reserved, and gives it to
//! Vulkan as a capture address.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};

use super::{
    Allocated, AllocationRequest, Memories, Shared, Source,
    request::Draft,
    space::{GRANULE, Space},
};
use crate::{
    error::{Context, Error, Result},
    next::created,
    side::cuda::{api::Mapping, session::Session},
};

/// How often to try another address, when the Vulkan driver has used one for something else.
const ATTEMPTS: usize = 4;

impl Memories {
    /// Memory that cannot be shared is still allocated: most allocations never meet a kernel.
    pub(super) fn allocate_exported(&self, request: &AllocationRequest) -> Result<Allocated> {
        match self.retry_when_full(|| self.allocate_shared(request.draft_with_address()?)) {
            Ok((memory, shared)) => Ok((memory, Ok(shared))),
            Err(reason) => {
                tracing::debug!("an allocation of {} bytes {reason}", request.info.allocation_size);
                Ok((request.draft_with_address()?.allocate(&self.next)?, Err(reason.to_string())))
            }
        }
    }

    /// What the program has freed may still be mapped in CUDA.
    pub(super) fn retry_when_full<T>(&self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        allocate().or_else(|error| {
            let session = self.state.lock().session.clone();
            let is_full = error.code() == vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
            session.filter(|_| is_full).ok_or(error)?.finish_disposing();
            allocate()
        })
    }

    /// An error's message ends a sentence about the memory.
    pub(super) fn allocate_shared(&self, mut draft: Draft) -> Result<(vk::DeviceMemory, Shared)> {
        let capture = vk::MemoryAllocateFlags::DEVICE_ADDRESS_CAPTURE_REPLAY;
        if draft.request.flags.contains(capture) {
            return Err(Error::refused("has an address that the program captures and replays itself"));
        }
        draft.chain.get_or_add::<vk::MemoryAllocateFlagsInfo>().flags |= capture;

        if let Some(address) = draft.request.imported_pointer {
            // Workaround "capture address on imported memory", for NVIDIA's driver. It breaks
            // VUID-VkMemoryAllocateInfo-pNext-03332, but nothing else gives such memory the address that CUDA uses.
            let memory = self.allocate_at(&mut draft, address).context("is imported host memory")?;
            return Ok((memory, Shared { view: None, source: Source::ProgramsPages, address, size: draft.size }));
        }
        self.make_exportable(&mut draft)?;

        let space = self.state.lock().space.get_or_insert_with(|| Space::of(&self.library)).clone();
        let mut taken = Vec::new();
        loop {
            let lease = space.lease(draft.size).context("got no address from CUDA")?;
            let address = lease.address();
            match self.allocate_at(&mut draft, address) {
                Ok(memory) => {
                    let source = Source::Exported { _lease: lease };
                    return Ok((memory, Shared { view: None, source, address, size: draft.size }));
                }
                Err(error)
                    if error.code() == vk::Result::ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS && taken.len() < ATTEMPTS =>
                {
                    taken.push(lease);
                }
                Err(error) => return Err(error).context("could not be made exportable"),
            }
        }
    }

    fn make_exportable(&self, Draft { request, size, chain }: &mut Draft) -> Result<()> {
        // CUDA maps imported memory only in whole granules, and a dedicated allocation cannot be rounded.
        let rounded = size.checked_next_multiple_of(GRANULE).ok_or_else(|| Error::refused("is too large"))?;
        let (grows, exported) = (rounded != *size, request.exported_types);
        let obstacle = match request.dedicated_buffer {
            // NVIDIA's driver places only whole allocations, and the program makes room for the size that it asked for.
            _ if grows && self.profile.places_maps && self.is_host_visible(request) => Some(
                "may get a placed map, and its size is no multiple of 2 MiB (under WoW64, CUVEE_ROUTE=cuda avoids those)",
            ),
            _ if request.imports_descriptor => Some("is imported from a file descriptor"),
            _ if request.dedicated_image.is_some() => Some("is dedicated to an image"),
            Some(buffer) if self.requires_dedication(buffer) => Some("must be dedicated to its buffer"),
            // Whoever imports the program's export must be told the same size and dedication as the program asked for.
            buffer if !exported.is_empty() && (exported != HandleType::OPAQUE_FD || grows || buffer.is_some()) => {
                Some("is exported, but not as an undedicated opaque fd whose size is a multiple of 2 MiB")
            }
            _ => None,
        };
        obstacle.map_or(Ok(()), |obstacle| Err(Error::refused(obstacle)))?;
        chain.remove::<vk::MemoryDedicatedAllocateInfo>();
        chain.remove::<vk::DedicatedAllocationMemoryAllocateInfoNV>();
        chain.get_or_add::<vk::ExportMemoryAllocateInfo>().handle_types = HandleType::OPAQUE_FD;
        *size = rounded;
        Ok(())
    }

    pub(super) fn requires_dedication(&self, buffer: vk::Buffer) -> bool {
        let mut dedicated = vk::MemoryDedicatedRequirements::default();
        let info = vk::BufferMemoryRequirementsInfo2::default().buffer(buffer);
        let mut requirements = vk::MemoryRequirements2::default().push_next(&mut dedicated);
        // SAFETY: the buffer is the one that a valid request names.
        unsafe { self.next.core.get_buffer_memory_requirements2(&info, &mut requirements) };
        dedicated.requires_dedicated_allocation == vk::TRUE
    }

    fn allocate_at(&self, draft: &mut Draft, address: u64) -> Result<vk::DeviceMemory> {
        draft.chain.get_or_add::<vk::MemoryOpaqueCaptureAddressAllocateInfo>().opaque_capture_address = address;
        draft.allocate(&self.next)
    }

    pub(super) fn map(&self, session: &Session, memory: vk::DeviceMemory, address: u64, size: u64) -> Result<Mapping> {
        Mapping::new(&session.context, self.export(memory)?.as_fd(), address, size)
    }

    pub(super) fn export(&self, memory: vk::DeviceMemory) -> Result<OwnedFd> {
        let info = vk::MemoryGetFdInfoKHR::default().memory(memory).handle_type(HandleType::OPAQUE_FD);
        // SAFETY: the memory is live and exportable, and the new descriptor is ours.
        unsafe {
            let export = self.next.get_memory_fd.ok_or(vk::Result::ERROR_EXTENSION_NOT_PRESENT)?;
            Ok(OwnedFd::from_raw_fd(created(|fd| export(self.next.handle(), &info, fd)).context("vkGetMemoryFdKHR")?))
        }
    }
}
