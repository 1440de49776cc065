//! Work on images that no kernel touches. The layer makes them exportable, which could cost them their compression.

use anyhow::Result;
use cuvee_client::{Device, Memory, Owned, Place, vk};

use super::common::Stopwatch;
use crate::rig::Subject;
use crate::trial::{Prepared, ready};

const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;
const COLOUR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;
const TURNS: usize = 8;

/// A cleared image compresses as well as any can, so this shows the most that could be lost.
pub fn prepare(subject: Subject<'_>) -> Prepared {
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    let side = if device.adapter().is_cpu() { 32 } else { 4096 };
    let extent = vk::Extent3D { width: side, height: side, depth: 1 };
    let images = [attachment(device, extent)?, attachment(device, extent)?];
    let whole = vk::ImageSubresourceRange::default().aspect_mask(COLOUR).level_count(1).layer_count(1);
    let level = vk::ImageSubresourceLayers::default().aspect_mask(COLOUR).layer_count(1);
    let region = vk::ImageCopy::default().src_subresource(level).dst_subresource(level).extent(extent);
    let (from, to) = (*images[0].0, *images[1].0);
    // SAFETY: both images are bound, have the transfer usages, and are in this layout once the first barrier has run.
    let commands = device.record(|commands| unsafe {
        let first = vk::ImageMemoryBarrier::default().new_layout(LAYOUT).subresource_range(whole);
        let first = first.dst_access_mask(vk::AccessFlags::TRANSFER_WRITE);
        let (handle, stage) = (commands.handle(), vk::PipelineStageFlags::ALL_COMMANDS);
        device.cmd_pipeline_barrier(
            handle,
            stage,
            stage,
            Default::default(),
            &[],
            &[],
            &[from, to].map(|it| first.image(it)),
        );
        for _ in 0..TURNS {
            device.cmd_clear_color_image(handle, from, LAYOUT, &vk::ClearColorValue { float32: [1.0; 4] }, &[whole]);
            commands.barrier();
            device.cmd_copy_image(handle, from, LAYOUT, to, LAYOUT, &[region]);
            commands.barrier();
        }
    })?;
    let stopwatch = Stopwatch::new(device)?;
    ready(move || {
        let _in_use = &images;
        Ok(stopwatch.time(&commands)? / TURNS as f64)
    })
}

/// Its memory has a device address, as most of an engine's has.
fn attachment(device: &Device, extent: vk::Extent3D) -> Result<(Owned<vk::Image>, Memory)> {
    use vk::ImageUsageFlags as Usage;
    let info = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(extent)
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(Usage::COLOR_ATTACHMENT | Usage::TRANSFER_SRC | Usage::TRANSFER_DST);
    // SAFETY: the create info is valid, and the memory suits the image.
    unsafe {
        let image = device.own("vkCreateImage", || device.create_image(&info, None))?;
        let needs = device.get_image_memory_requirements(*image);
        let memory = device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)?;
        device.call("vkBindImageMemory", || device.bind_image_memory(*image, memory.handle(), 0))?;
        Ok((image, memory))
    }
}
