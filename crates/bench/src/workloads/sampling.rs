//! Kernels that sample a Vulkan image. On the `cuda` route they run rewritten, and these show what that costs.

use anyhow::{Result, ensure};
use cuvee_client::ash::nvx::image_view_handle;
use cuvee_client::{Buffer, Commands, Device, DeviceOptions, Function, Owned, Place, Route, Shape, args, vk};

use super::common::{Stopwatch, TIMED_LAUNCHES, kernel_seconds, noise};
use super::image::{Image, LAYOUT, LEVEL, WHOLE, discard};
use crate::rig::Subject;
use crate::trial::{Prepared, Trial, ready};

const KERNELS: &[u8] = concat!(include_str!("../../gpu/blur.ptx"), "\0").as_bytes();
const FORMAT: vk::Format = vk::Format::B8G8R8A8_UNORM;
const SIDE: u32 = 4096;
const SIDE_ON_A_CPU: u32 = 32;
/// The sums that are checked are the first of the second row, from its second texel on.
const CHECKED: u32 = 30;

/// A kernel, and its weights for blue, green, red and alpha.
pub type Blur = (&'static str, [f32; 4]);

pub const COLOUR: Blur = ("blur_colour", [3.0, 2.0, 1.0, 4.0]);
pub const RED: Blur = ("blur_red", [0.0, 0.0, 1.0, 0.0]);

pub fn prepare(subject: Subject<'_>, blur: Blur) -> Prepared {
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    let adapter = device.adapter();
    // Of the CPU drivers only lavapipe shares such an image, with softcuda or with shaders.
    let on_cpu = adapter.layer_status()?.is_some_and(|it| matches!(it.route, Some(Route::Soft | Route::Shader)));
    let can_share = !adapter.is_cpu() || (on_cpu && adapter.name().contains("llvmpipe"));
    match device.api().filter(|_| can_share && adapter.offers(image_view_handle::NAME)) {
        Some(api) => {
            ready(Sampling::new(&adapter.open(&DeviceOptions::new(api).extension(image_view_handle::NAME))?, blur)?)
        }
        None => Ok(None),
    }
}

struct Sampling {
    commands: Commands,
    stopwatch: Stopwatch,
    /// The kernel's span of time, and then the sums that are checked.
    readable: Buffer,
    expected: Vec<f32>,
    _in_use: (Function, Texture, Buffer, Buffer),
}

impl Sampling {
    fn new(device: &Device, (name, weights): Blur) -> Result<Self> {
        let side = if device.adapter().is_cpu() { SIDE_ON_A_CPU } else { SIDE };
        let texel = |index: u32| noise(index) as u32;
        let texture = Texture::new(device, side, &(0..side * side).map(texel).collect::<Vec<_>>())?;
        let weighed = |index| texel(index).to_le_bytes().into_iter().zip(weights).map(|(it, by)| f32::from(it) * by);
        let sum_from = |left| (0..9).flat_map(|tap| weighed(tap / 3 * side + left + tap % 3)).sum::<f32>() / 255.0;

        let kernel = device.module(KERNELS)?.function(name)?;
        let sums = device.buffer(4 * u64::from(side * side), Place::Device)?;
        let (span, readable) =
            (device.buffer(16, Place::Device)?, device.buffer(16 + 4 * u64::from(CHECKED), Place::Host)?);
        device.run(|commands| commands.fill(&span, 0))?;
        let commands = device.record(|commands| {
            for _ in 0..TIMED_LAUNCHES {
                let args = args![texture.handle, side, sums.address(), span.address()];
                commands.launch(&kernel, Shape::covering(side * side, 256), &args);
                commands.barrier();
            }
            commands.copy(&span, &readable);
            let (src_offset, size) = (4 * u64::from(side + 1), 4 * u64::from(CHECKED));
            commands.copy_range(&sums, &readable, vk::BufferCopy { src_offset, dst_offset: 16, size });
        })?;
        let (stopwatch, expected) = (Stopwatch::new(device)?, (0..CHECKED).map(sum_from).collect());
        Ok(Self { commands, stopwatch, readable, expected, _in_use: (kernel, texture, sums, span) })
    }
}

impl Trial for Sampling {
    fn sample(&mut self) -> Result<f64> {
        self.stopwatch.time(&self.commands)?;
        kernel_seconds(&self.readable.read()?)
    }

    fn verify(&self) -> Result<()> {
        for (found, expected) in self.readable.read::<f32>()?[4..].iter().zip(&self.expected) {
            ensure!((found - expected).abs() < 1e-3, "a sum of texels is {found}, not {expected}");
        }
        Ok(())
    }
}

/// A square image, with a handle that samples its nearest texel.
struct Texture {
    handle: u64,
    _in_use: (Owned<vk::Sampler>, Owned<vk::ImageView>, Image),
}

impl Texture {
    fn new(device: &Device, side: u32, texels: &[u32]) -> Result<Self> {
        let staging = device.buffer_from(texels, Place::Host)?;
        let image = Image::new(device, FORMAT, side, vk::ImageUsageFlags::SAMPLED | vk::ImageUsageFlags::TRANSFER_DST)?;
        let region = vk::BufferImageCopy::default().image_subresource(LEVEL).image_extent(image.extent);
        device.run(|commands| {
            discard(commands, &[&image]);
            let (from, to) = (staging.handle(), *image.handle);
            // SAFETY: the buffer has a word for each texel, and `discard` has left the image in this layout.
            unsafe { device.cmd_copy_buffer_to_image(commands.handle(), from, to, LAYOUT, &[region]) };
        })?;

        let info = vk::ImageViewCreateInfo::default().image(*image.handle).view_type(vk::ImageViewType::TYPE_2D);
        let info = info.format(FORMAT).subresource_range(WHOLE);
        // SAFETY: the image is bound and can be sampled, and the view has its format and dimensions.
        let view = device.own("vkCreateImageView", || unsafe { device.create_image_view(&info, None) })?;
        // SAFETY: a create info of zeros is that of a nearest, repeating sampler, which needs no feature.
        let sampler = device.own("vkCreateSampler", || unsafe { device.create_sampler(&Default::default(), None) })?;
        let info = vk::ImageViewHandleInfoNVX::default().image_view(*view).sampler(*sampler);
        let info = info.descriptor_type(vk::DescriptorType::COMBINED_IMAGE_SAMPLER);
        let get = image_view_handle::Device::new(&device.adapter().instance, device);
        // SAFETY: `prepare` has enabled the extension, and `info` has the view and sampler that its type calls for.
        let handle = unsafe { (get.fp().get_image_view_handle_nvx)(device.handle(), &info) };
        ensure!(handle != 0, "the image has no handle");
        Ok(Self { handle: handle.into(), _in_use: (sampler, view, image) })
    }
}
