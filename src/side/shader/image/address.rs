//! `vkGetImageViewAddressNVX`. Vulkan gives addresses only to buffers, so one is laid over the image's memory.

use std::sync::Arc;

use ash::vk;
use rustc_hash::FxHashMap;

use super::view::View;
use crate::{
    chain::Valid,
    error::{Error, Result},
    next::Next,
};

#[derive(Default)]
pub struct Addresses {
    /// The type of each allocation that a buffer with an address can be bound to, or why none can.
    memories: FxHashMap<vk::DeviceMemory, Result<u32, &'static str>>,
    images: FxHashMap<vk::Image, Placement>,
}

struct Placement {
    memory: vk::DeviceMemory,
    offset: u64,
    overlay: Option<Overlay>,
}

impl Addresses {
    /// `info` is what the driver was given.
    pub fn add_memory(&mut self, memory: vk::DeviceMemory, info: Valid<vk::MemoryAllocateInfo>) {
        let flags = info.find::<vk::MemoryAllocateFlagsInfo>().map(|it| it.flags).unwrap_or_default();
        let fitness = match info.find::<vk::MemoryDedicatedAllocateInfo>() {
            _ if is_external(info) => Err("its image's memory is exported or imported"),
            Some(dedicated) if dedicated.image != vk::Image::null() => {
                Err("its image has a dedicated allocation, which the Vulkan driver prefers")
            }
            _ if flags.contains(vk::MemoryAllocateFlags::DEVICE_ADDRESS) => Ok(info.memory_type_index),
            _ => Err("its image's memory lacks VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT"),
        };
        self.memories.insert(memory, fitness);
    }

    pub fn remove_memory(&mut self, memory: vk::DeviceMemory) {
        self.memories.remove(&memory);
    }

    pub fn note_binding(&mut self, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
        self.images.insert(image, Placement { memory, offset, overlay: None });
    }

    pub fn remove_image(&mut self, image: vk::Image) {
        self.images.remove(&image);
    }

    /// Where a view's bytes are, and how many. Only a linear image tells where its levels and layers lie, so the view of
    /// any other gets all of its image.
    pub fn span(&mut self, next: &Arc<Next>, view: &View) -> Result<(u64, u64)> {
        let unbound = || Error::refused("its image is sparse, or its memory has been freed");
        let (image, range) = (view.info.image, view.info.subresource_range);
        let placement = self.images.get_mut(&image).ok_or_else(unbound)?;
        let memory_type = self.memories.get(&placement.memory).ok_or_else(unbound)?.map_err(Error::refused)?;
        let &mut Overlay { address, size, .. } = match &mut placement.overlay {
            Some(overlay) => overlay,
            none => none.insert(Overlay::new(next, image, placement.memory, placement.offset, memory_type)?),
        };
        if view.image.tiling != vk::ImageTiling::LINEAR || range.aspect_mask != vk::ImageAspectFlags::COLOR {
            return Ok((address, size));
        }
        let layout = |mip_level, array_layer| {
            let part = vk::ImageSubresource { aspect_mask: range.aspect_mask, mip_level, array_layer };
            // SAFETY: the image is linear, has one plane, and has the view's levels and layers.
            unsafe { next.core.get_image_subresource_layout(image, part) }
        };
        let first = layout(range.base_mip_level, range.base_array_layer);
        let last = layout(range.base_mip_level + range.level_count - 1, range.base_array_layer + range.layer_count - 1);
        let (start, end) = (first.offset.min(last.offset), (first.offset + first.size).max(last.offset + last.size));
        Ok((address + start, end.min(size) - start))
    }
}

pub fn is_external(info: Valid<vk::MemoryAllocateInfo>) -> bool {
    info.find::<vk::ExportMemoryAllocateInfo>().is_some_and(|it| !it.handle_types.is_empty())
        || info.find::<vk::ImportMemoryFdInfoKHR>().is_some_and(|it| !it.handle_type.is_empty())
        || info.find::<vk::ImportMemoryHostPointerInfoEXT>().is_some_and(|it| !it.handle_type.is_empty())
}

/// Whether an allocation is dedicated to an image for which the driver says that this gains nothing. No buffer could be
/// laid over it, and vkd3d-proton dedicates one to each large texture.
pub fn has_needless_dedication(next: &Next, info: Valid<vk::MemoryAllocateInfo>) -> bool {
    let image = info.find::<vk::MemoryDedicatedAllocateInfo>().map(|it| it.image);
    image.filter(|&image| image != vk::Image::null()).is_some_and(|image| {
        let (about, mut wish) = (vk::ImageMemoryRequirementsInfo2::default().image(image), Default::default());
        let mut needs = vk::MemoryRequirements2::default().push_next::<vk::MemoryDedicatedRequirements>(&mut wish);
        // SAFETY: the image is live, and VUID-VkMemoryDedicatedAllocateInfo-image-01797 keeps it from being disjoint.
        unsafe { next.core.get_image_memory_requirements2(&about, &mut needs) };
        wish.prefers_dedicated_allocation == vk::FALSE && wish.requires_dedicated_allocation == vk::FALSE
    })
}

struct Overlay {
    next: Arc<Next>,
    buffer: vk::Buffer,
    address: u64,
    size: u64,
}

impl Overlay {
    fn new(
        next: &Arc<Next>,
        image: vk::Image,
        memory: vk::DeviceMemory,
        offset: u64,
        memory_type: u32,
    ) -> Result<Self> {
        let device = &next.core;
        // SAFETY: the image is live, and has one plane.
        let size = unsafe { device.get_image_memory_requirements(image) }.size;
        let info = vk::BufferCreateInfo::default().size(size).usage(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
        // SAFETY: the device has the feature for addresses.
        let buffer = unsafe { device.create_buffer(&info, None) }?;
        let mut overlay = Self { next: next.clone(), buffer, address: 0, size };
        // SAFETY: the buffer is live.
        let needs = unsafe { device.get_buffer_memory_requirements(buffer) };
        if needs.memory_type_bits >> memory_type & 1 == 0
            || !offset.is_multiple_of(needs.alignment)
            || needs.size > size
        {
            return Err(Error::refused("the Vulkan driver allows no buffer in its image's memory"));
        }
        // SAFETY: the image's place meets the buffer's requirements, in memory that has an address.
        overlay.address = unsafe {
            device.bind_buffer_memory(buffer, memory, offset)?;
            device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer))
        };
        Ok(overlay)
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        // SAFETY: it goes with its image, which no pending command may use.
        unsafe { self.next.core.destroy_buffer(self.buffer, None) };
    }
}
