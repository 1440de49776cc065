//! Work on images that no kernel touches. The layer makes them exportable, which could cost them their compression.

use cuvee_client::vk;

use super::common::Stopwatch;
use super::image::{Image, LAYOUT, LEVEL, WHOLE, discard};
use crate::rig::Subject;
use crate::trial::{Prepared, ready};

const TURNS: usize = 8;

/// A cleared image compresses as well as any can, so this shows the most that could be lost.
pub fn prepare(subject: Subject<'_>) -> Prepared {
    use vk::ImageUsageFlags as Usage;
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    let side = if device.adapter().is_cpu() { 32 } else { 4096 };
    let usage = Usage::COLOR_ATTACHMENT | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
    let attachment = || Image::new(device, vk::Format::R8G8B8A8_UNORM, side, usage);
    let (source, target) = (attachment()?, attachment()?);
    let region = vk::ImageCopy::default().src_subresource(LEVEL).dst_subresource(LEVEL).extent(source.extent);
    let commands = device.record(|commands| {
        discard(commands, &[&source, &target]);
        let (handle, from, to) = (commands.handle(), *source.handle, *target.handle);
        // SAFETY: both images have one size and the transfer usages, and `discard` has left them in this layout.
        (0..TURNS).for_each(|_| unsafe {
            device.cmd_clear_color_image(handle, from, LAYOUT, &vk::ClearColorValue { float32: [1.0; 4] }, &[WHOLE]);
            commands.barrier();
            device.cmd_copy_image(handle, from, LAYOUT, to, LAYOUT, &[region]);
            commands.barrier();
        });
    })?;
    let stopwatch = Stopwatch::new(device)?;
    ready(move || {
        let _in_use = (&source, &target);
        Ok(stopwatch.time(&commands)? / TURNS as f64)
    })
}
