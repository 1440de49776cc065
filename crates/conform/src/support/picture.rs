//! An image that is full of random texels, in the general layout.

use anyhow::Result;
use cuvee_client::vk::{self, ImageUsageFlags as Usage, ImageViewType as Kind};
use cuvee_client::{Buffer, Commands, Device, Memory, Owned, Place};

use super::texels::{Format, Level};
use super::{expect_same, is_wide_lavapipe, require};

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub format: Format,
    /// The type of a view of all of it.
    pub kind: Kind,
    /// Width, height, and planes or layers.
    pub size: [u32; 3],
    pub levels: u32,
    pub usage: Usage,
    pub flags: vk::ImageCreateFlags,
    pub samples: vk::SampleCountFlags,
    pub tiling: vk::ImageTiling,
}

impl Plan {
    /// One level, sampled only.
    pub fn new(format: Format, kind: Kind, size: [u32; 3]) -> Self {
        let is_cube = matches!(kind, Kind::CUBE | Kind::CUBE_ARRAY);
        let flags = if is_cube { vk::ImageCreateFlags::CUBE_COMPATIBLE } else { Default::default() };
        let usage = Usage::SAMPLED | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let (samples, tiling) = (vk::SampleCountFlags::TYPE_1, vk::ImageTiling::OPTIMAL);
        Self { format, kind, size, levels: 1, usage, flags, samples, tiling }
    }

    /// A 2D image whose size is no power of two.
    pub fn plane(format: Format) -> Self {
        Self::new(format, Kind::TYPE_2D, [37, 23, 1])
    }

    pub fn with(self, usage: Usage) -> Self {
        Self { usage: self.usage | usage, ..self }
    }

    pub fn mipmapped(self) -> Self {
        let longest = self.size[..self.axes()].iter().max().unwrap_or(&1);
        Self { levels: longest.ilog2() + 1, ..self }
    }

    pub fn axes(&self) -> usize {
        match self.kind {
            Kind::TYPE_1D | Kind::TYPE_1D_ARRAY => 1,
            Kind::TYPE_3D => 3,
            _ => 2,
        }
    }

    fn aspect(&self) -> vk::ImageAspectFlags {
        if self.format.is_depth() { vk::ImageAspectFlags::DEPTH } else { vk::ImageAspectFlags::COLOR }
    }

    /// The extent and the layers that a size stands for.
    fn split(&self, [width, height, slices]: [u32; 3]) -> (vk::Extent3D, u32) {
        let (depth, layers) = if self.axes() == 3 { (slices, 1) } else { (1, slices) };
        (vk::Extent3D { width, height, depth }, layers)
    }

    /// Skips the case if the driver cannot make it.
    pub fn unbound(&self, device: &Device) -> Result<Owned<vk::Image>> {
        let (extent, layers) = self.split(self.size);
        let info = vk::ImageCreateInfo::default()
            .flags(self.flags)
            .image_type(vk::ImageType::from_raw(self.axes() as i32 - 1))
            .format(self.format.vk)
            .extent(extent)
            .mip_levels(self.levels)
            .array_layers(layers)
            .samples(self.samples)
            .tiling(self.tiling)
            .usage(self.usage);
        let adapter = device.adapter();
        // SAFETY: a plain query.
        let support = unsafe {
            let vk::ImageCreateInfo { format, image_type, tiling, usage, flags, .. } = info;
            adapter.instance.get_physical_device_image_format_properties(
                adapter.handle,
                format,
                image_type,
                tiling,
                usage,
                flags,
            )
        };
        let fits =
            |it: vk::ImageFormatProperties| it.sample_counts.contains(self.samples) && layers <= it.max_array_layers;
        require(support.is_ok_and(fits), "the driver has no such image")?;
        // With LP_NATIVE_VECTOR_WIDTH=512, lavapipe 26 misreads these or crashes, in a shader that reads the others rightly.
        let is_bptc = (vk::Format::BC6H_UFLOAT_BLOCK..=vk::Format::BC7_SRGB_BLOCK).contains(&self.format.vk);
        require(!(is_bptc && is_wide_lavapipe(adapter)), "lavapipe cannot read BC6H or BC7 with vectors of 512 bits")?;
        // SAFETY: the driver supports the description.
        device.own("vkCreateImage", || unsafe { device.create_image(&info, None) })
    }
}

pub struct Picture {
    pub image: Owned<vk::Image>,
    pub plan: Plan,
    /// What it was filled with.
    pub levels: Vec<Level>,
    _memory: Memory,
}

/// The allocation that an image needs by itself.
pub fn needs(image: &Owned<vk::Image>) -> Result<(vk::MemoryAllocateInfo<'static>, u64)> {
    // SAFETY: a plain query.
    let needs = unsafe { image.device().get_image_memory_requirements(**image) };
    let memory_type = image.device().memory_type(needs.memory_type_bits, Place::Device)?;
    Ok((vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(memory_type), needs.alignment))
}

impl Picture {
    pub fn new(device: &Device, plan: Plan) -> Result<Self> {
        let picture = Self::empty(device, plan)?;
        picture.filled(1)
    }

    /// Bound, but not filled.
    pub fn empty(device: &Device, plan: Plan) -> Result<Self> {
        let image = plan.unbound(device)?;
        let memory = device.memory_from(&needs(&image)?.0)?;
        Self::bind(plan, image, &memory, 0)
    }

    pub fn bind(plan: Plan, image: Owned<vk::Image>, memory: &Memory, offset: u64) -> Result<Self> {
        let device = image.device();
        let info = vk::BindImageMemoryInfo::default().image(*image).memory(memory.handle()).memory_offset(offset);
        // SAFETY: the image is unbound, and the caller has chosen a place that suits it.
        device.call("vkBindImageMemory", || unsafe {
            if offset == 0 {
                device.bind_image_memory(*image, memory.handle(), 0)
            } else {
                device.bind_image_memory2(&[info])
            }
        })?;
        Ok(Self { image, plan, levels: Vec::new(), _memory: memory.clone() })
    }

    pub fn filled(self, seed: u64) -> Result<Self> {
        let (plan, mut rng) = (self.plan, fastrand::Rng::with_seed(seed));
        let size = |level: u32| {
            std::array::from_fn(|axis| (plan.size[axis] >> if axis < plan.axes() { level } else { 0 }).max(1))
        };
        self.holding((0..plan.levels).map(|level| Level::random(&plan.format, size(level), &mut rng)).collect())
    }

    pub fn holding(mut self, levels: Vec<Level>) -> Result<Self> {
        self.levels = levels;
        let (mut range, has_stencil) = (self.whole().subresource_range, self.plan.format.has_stencil());
        // It has bits set, which would show in a depth that was read with them.
        let stencil = vk::ClearDepthStencilValue { depth: 0.0, stencil: 0xa5 };
        if has_stencil {
            range.aspect_mask |= vk::ImageAspectFlags::STENCIL;
        }
        let (device, layout) = (self.image.device(), vk::ImageLayout::GENERAL);
        let (bytes, regions) = self.packed(&self.levels);
        let staging = device.buffer_from(&bytes, Place::Host)?;
        let transition = vk::ImageMemoryBarrier::default()
            .image(*self.image)
            .new_layout(layout)
            .dst_access_mask(vk::AccessFlags::TRANSFER_WRITE)
            .subresource_range(range);
        let stage = vk::PipelineStageFlags::ALL_COMMANDS;
        // SAFETY: the regions fit the buffer and the image, which both outlive the run.
        device.run(|commands| unsafe {
            device.cmd_pipeline_barrier(commands.handle(), stage, stage, Default::default(), &[], &[], &[transition]);
            if has_stencil {
                device.cmd_clear_depth_stencil_image(commands.handle(), *self.image, layout, &stencil, &[range]);
                commands.barrier();
            }
            device.cmd_copy_buffer_to_image(commands.handle(), staging.handle(), *self.image, layout, &regions);
        })?;
        Ok(self)
    }

    /// The levels in one buffer, and where each is.
    fn packed(&self, levels: &[Level]) -> (Vec<u8>, Vec<vk::BufferImageCopy>) {
        let mut bytes = Vec::new();
        let region = |(index, level): (u32, &Level)| {
            let (start, (extent, layers)) = (bytes.len(), self.plan.split(level.size));
            bytes.extend(&level.bytes);
            bytes.resize(bytes.len().next_multiple_of(16), 0);
            let part = vk::ImageSubresourceLayers::default().aspect_mask(self.plan.aspect()).mip_level(index);
            vk::BufferImageCopy::default()
                .buffer_offset(start as u64)
                .image_subresource(part.layer_count(layers))
                .image_extent(extent)
        };
        let regions = (0..).zip(levels).map(region).collect();
        (bytes, regions)
    }

    /// Describes a view of all of it.
    pub fn whole(&self) -> vk::ImageViewCreateInfo<'static> {
        let range = vk::ImageSubresourceRange::default()
            .aspect_mask(self.plan.aspect())
            .level_count(vk::REMAINING_MIP_LEVELS)
            .layer_count(vk::REMAINING_ARRAY_LAYERS);
        vk::ImageViewCreateInfo::default()
            .image(*self.image)
            .view_type(self.plan.kind)
            .format(self.plan.format.vk)
            .subresource_range(range)
    }

    /// Runs `before` and reads the image back, in one command buffer. Then checks that it holds `levels`.
    pub fn expect_after(&self, levels: &[Level], before: impl FnOnce(&Commands)) -> Result<()> {
        let (device, (expected, regions)) = (self.image.device(), self.packed(levels));
        let staging: Buffer = device.buffer_from(&vec![0u8; expected.len()], Place::Host)?;
        device.run(|commands| {
            before(commands);
            commands.barrier();
            // SAFETY: the regions fit the buffer and the image, which both outlive the run.
            unsafe {
                device.cmd_copy_image_to_buffer(
                    commands.handle(),
                    *self.image,
                    vk::ImageLayout::GENERAL,
                    staging.handle(),
                    &regions,
                )
            }
        })?;
        expect_same("the image's bytes", &staging.read::<u8>()?, &expected)
    }

    pub fn expect(&self, levels: &[Level]) -> Result<()> {
        self.expect_after(levels, |_| ())
    }
}
