//! The square colour images that `attachments` clears and `sampling` reads.

use anyhow::Result;
use cuvee_client::{Commands, Device, Memory, Owned, Place, vk};

pub const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;
const COLOUR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;

/// An image's only level and layer, as barriers, clears and views name it.
pub const WHOLE: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: COLOUR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};
/// The same, as copies name it.
pub const LEVEL: vk::ImageSubresourceLayers =
    vk::ImageSubresourceLayers { aspect_mask: COLOUR, mip_level: 0, base_array_layer: 0, layer_count: 1 };

/// It has memory of its own, with a device address, as most of an engine's memory has.
pub struct Image {
    pub handle: Owned<vk::Image>,
    pub extent: vk::Extent3D,
    _memory: Memory,
}

impl Image {
    /// Every device must support `usage` for `format`.
    pub fn new(device: &Device, format: vk::Format, side: u32, usage: vk::ImageUsageFlags) -> Result<Self> {
        let extent = vk::Extent3D { width: side, height: side, depth: 1 };
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(format)
            .extent(extent)
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(usage);
        // SAFETY: the create info points to nothing, and the memory has the size and type that the image asks for.
        unsafe {
            let handle = device.own("vkCreateImage", || device.create_image(&info, None))?;
            let needs = device.get_image_memory_requirements(*handle);
            let memory = device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)?;
            device.call("vkBindImageMemory", || device.bind_image_memory(*handle, memory.handle(), 0))?;
            Ok(Self { handle, extent, _memory: memory })
        }
    }
}

/// Records one barrier, which discards what the images hold and leaves them in [`LAYOUT`] for a transfer to write.
pub fn discard(commands: &Commands, images: &[&Image]) {
    let barrier = vk::ImageMemoryBarrier::default().new_layout(LAYOUT).subresource_range(WHOLE);
    let barrier = barrier.dst_access_mask(vk::AccessFlags::TRANSFER_WRITE);
    let barriers: Vec<_> = images.iter().map(|image| barrier.image(*image.handle)).collect();
    let (device, stage) = (commands.device(), vk::PipelineStageFlags::ALL_COMMANDS);
    // SAFETY: each image is bound, and the old layout is `UNDEFINED`, which is valid whatever the image's layout is.
    unsafe { device.cmd_pipeline_barrier(commands.handle(), stage, stage, Default::default(), &[], &[], &barriers) };
}
