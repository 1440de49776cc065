//! Allocations on a CPU Vulkan driver, where a device address is a pointer to the memory itself.
//!
//! The pointer from `vkMapMemory` need not be: a capture tool below the layer maps a copy, which it keeps in step with
//! the memory at each submission. Kernels must work on the memory, as shaders do.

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

        let is_external = request.imports_descriptor || !request.exported_types.is_empty();
        if !is_external {
            // Only external memory can require dedication, and dedicated memory takes no buffer of the layer's.
            draft.chain.remove::<vk::MemoryDedicatedAllocateInfo>();
            // NVIDIA's driver registers whole pages, and no page twice. SwiftShader packs allocations closer than that.
            if self.profile.pairing != Pairing::Soft {
                draft.size = size.saturating_add(PAGE);
            }
        }
        let memory = draft.allocate(&self.next)?;
        if !self.is_host_visible(request) {
            return Ok((memory, Err("is in a CPU driver's memory that cannot be mapped".into())));
        }
        let is_dedicated = is_external && (request.dedicated_buffer.is_some() || request.dedicated_image.is_some());
        let address = if is_dedicated { Ok(None) } else { self.device_address(request, memory) };
        let address = match address {
            Ok(None) if self.driver.is_captured() => {
                return Ok((memory, Err("takes no other buffer, and a capture tool hides where it is".into())));
            }
            Ok(None) => self.mapped_address(memory),
            Ok(Some(address)) => Ok(address),
            Err(error) => Err(error),
        };
        let address = address.inspect_err(|_| request.undo(&self.next, memory))?;
        let source = if request.callbacks.is_some() { Source::ProgramsPages } else { Source::DriversPages };
        Ok((memory, Ok(Shared { view: None, source, address, size })))
    }

    /// Vulkan gives addresses only to buffers, so one is bound to the memory's first byte for a moment. `None` if the
    /// driver allows no buffer there.
    fn device_address(&self, request: &AllocationRequest, memory: vk::DeviceMemory) -> Result<Option<u64>> {
        let imported = request.info.find::<vk::ImportMemoryFdInfoKHR>().map(|it| it.handle_type).unwrap_or_default();
        // VUID-vkBindBufferMemory-memory-02726 and -02985 want the memory's handle types on the buffer.
        let mut external =
            vk::ExternalMemoryBufferCreateInfo::default().handle_types(request.exported_types | imported);
        let mut info = vk::BufferCreateInfo::default().size(1).usage(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
        if !external.handle_types.is_empty() {
            info = info.push_next(&mut external);
        }
        let device = &self.next.core;
        // SAFETY: a device that shares memory has the feature for addresses.
        let buffer = unsafe { device.create_buffer(&info, None) }?;
        // SAFETY: the buffer is live.
        let needs = unsafe { device.get_buffer_memory_requirements(buffer) };
        let fits = needs.memory_type_bits >> request.info.memory_type_index & 1 == 1
            && needs.size <= request.info.allocation_size;
        // SAFETY: the memory meets the buffer's requirements, has the flag for addresses, and is dedicated to nothing.
        let address = fits.then(|| unsafe {
            let bound = device.bind_buffer_memory(buffer, memory, 0);
            bound.map(|()| device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer)))
        });
        // SAFETY: no command has used the buffer.
        unsafe { device.destroy_buffer(buffer, None) };
        Ok(address.transpose()?)
    }

    fn mapped_address(&self, memory: vk::DeviceMemory) -> Result<u64> {
        // SAFETY: the memory is host-visible, and the program has not seen it yet.
        let mapped = unsafe { self.next.core.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) }?;
        // SAFETY: it has just been mapped. A CPU driver's memory stays where it is when it is unmapped.
        unsafe { self.next.core.unmap_memory(memory) };
        Ok(mapped as u64)
    }
}
