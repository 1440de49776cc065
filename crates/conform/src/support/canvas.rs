//! A small image to draw on, in a render pass or with dynamic rendering.
//!
//! A draw paints the sum of a push constant and a bound word, on the half of the viewport that its indices choose,
//! within the scissor. So each piece of graphics state shows in the pixels.

use std::ops::Range;

use anyhow::Result;
use cuvee_client::{Buffer, Commands, Device, Memory, Owned, Pipeline, Place, vk};

use super::bindings::{Bindings, bind_sets, whole};
use super::{expect_same, gpu, is_wide_lavapipe, require};

pub const SIDE: u32 = 8;

/// The word that the canvas's descriptor set adds to every colour.
const BOUND: u32 = 1000;

const FORMAT: vk::Format = vk::Format::R32_UINT;
const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;
const AREA: vk::Rect2D = rows(0..SIDE);

pub const COLOUR_RANGE: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: vk::ImageAspectFlags::COLOR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};

const fn rows(rows: Range<u32>) -> vk::Rect2D {
    let extent = vk::Extent2D { width: SIDE, height: rows.end - rows.start };
    vk::Rect2D { offset: vk::Offset2D { x: 0, y: rows.start.cast_signed() }, extent }
}

/// The two ways to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// A `VkRenderPass` with this many subpasses.
    Classic(u32),
    Dynamic,
}

/// Changes an image's layout, with a full barrier.
pub fn transition(commands: &Commands, image: vk::Image, from: vk::ImageLayout, to: vk::ImageLayout) {
    let barriers = [vk::ImageMemoryBarrier::default()
        .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
        .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
        .old_layout(from)
        .new_layout(to)
        .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
        .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
        .image(image)
        .subresource_range(COLOUR_RANGE)];
    let (all, flags) = (vk::PipelineStageFlags::ALL_COMMANDS, vk::DependencyFlags::empty());
    // SAFETY: the caller's image is alive.
    unsafe { commands.device().cmd_pipeline_barrier(commands.handle(), all, all, flags, &[], &[], &barriers) }
}

/// A copy of a whole square image, tightly packed.
pub fn whole_image(side: u32) -> vk::BufferImageCopy {
    let layers = vk::ImageSubresourceLayers::default().aspect_mask(vk::ImageAspectFlags::COLOR).layer_count(1);
    vk::BufferImageCopy::default().image_subresource(layers).image_extent(vk::Extent3D {
        width: side,
        height: side,
        depth: 1,
    })
}

pub struct Canvas {
    /// One for each subpass.
    pub pipelines: Vec<Pipeline>,
    classic: Option<(Owned<vk::Framebuffer>, Owned<vk::RenderPass>)>,
    view: Owned<vk::ImageView>,
    pub image: Owned<vk::Image>,
    set: vk::DescriptorSet,
    vertices: Buffer,
    indices: Buffer,
    _kept: (Bindings, Buffer, Memory),
}

impl Canvas {
    pub const FIRST_INDEX: u32 = 2;

    /// A canvas of zeros, in the general layout.
    pub fn new(device: &Device, pass: Pass) -> Result<Self> {
        let adapter = device.adapter();
        let family = &adapter.families[device.queue().family() as usize];
        require(family.queue_flags.contains(vk::QueueFlags::GRAPHICS), "the device cannot draw")?;
        // With LP_NATIVE_VECTOR_WIDTH=512, lavapipe 26 crashes at any draw, even vkcube's.
        require(!is_wide_lavapipe(adapter), "lavapipe cannot draw with vectors of 512 bits")?;
        require(adapter.api_version() >= vk::API_VERSION_1_3, "the device lacks Vulkan 1.3")?;
        let (image, memory) = blank_image(device)?;
        let view =
            vk::ImageViewCreateInfo::default().image(*image).view_type(vk::ImageViewType::TYPE_2D).format(FORMAT);
        // SAFETY: the image is alive and bound.
        let view = device.own("vkCreateImageView", || unsafe {
            device.create_image_view(&view.subresource_range(COLOUR_RANGE), None)
        })?;
        let (classic, subpasses) = match pass {
            Pass::Classic(subpasses) => (Some(classic_pass(device, *view, subpasses)?), subpasses),
            Pass::Dynamic => (None, 1),
        };
        let (bindings, bound) =
            (Bindings::new(device, vk::DescriptorType::STORAGE_BUFFER)?, device.buffer_from(&[BOUND], Place::Host)?);
        let render_pass = classic.as_ref().map_or(vk::RenderPass::null(), |(_, pass)| **pass);
        let pipelines = (0..subpasses).map(|subpass| pipeline(device, *bindings.layout, render_pass, subpass));
        // The first vertex and the first two indices are decoys, which only a lost offset would use.
        let corners: [[f32; 2]; 7] = [[9., 9.], [-1., -1.], [0., -1.], [1., -1.], [-1., 1.], [0., 1.], [1., 1.]];
        Ok(Self {
            pipelines: pipelines.collect::<Result<_>>()?,
            set: bindings.set(whole(&bound))?,
            vertices: device.buffer_from(&corners, Place::Host)?,
            indices: device.buffer_from(&[0u16, 0, 0, 1, 3, 1, 4, 3, 1, 2, 4, 2, 5, 4], Place::Host)?,
            _kept: (bindings, bound, memory),
            classic,
            view,
            image,
        })
    }

    /// Sets all graphics state, to paint `colour` on the top six rows.
    pub fn prepare(&self, commands: &Commands, colour: u32) {
        let (device, handle, pipeline) = (commands.device(), commands.handle(), &self.pipelines[0]);
        commands.bind(pipeline);
        commands.push(pipeline, 0, &colour);
        bind_sets(commands, pipeline, 0, &[self.set], &[]);
        let viewport = vk::Viewport::default().width(SIDE as f32).height(SIDE as f32).max_depth(1.0);
        // SAFETY: both buffers are alive, and the device has Vulkan 1.3.
        unsafe {
            device.cmd_bind_vertex_buffers(handle, 0, &[self.vertices.handle()], &[8]);
            device.cmd_bind_index_buffer(handle, self.indices.handle(), 4, vk::IndexType::UINT16);
            device.cmd_set_viewport(handle, 0, &[viewport]);
            device.cmd_set_cull_mode(handle, vk::CullModeFlags::NONE);
            device.cmd_set_primitive_topology(handle, vk::PrimitiveTopology::TRIANGLE_LIST);
        }
        self.clip(commands, 0..6);
    }

    pub fn clip(&self, commands: &Commands, to: Range<u32>) {
        // SAFETY: the command names no object.
        unsafe { commands.device().cmd_set_scissor(commands.handle(), 0, &[rows(to)]) }
    }

    /// Paints the left half (0) or the right half (1).
    pub fn draw(&self, commands: &Commands, half: u32) {
        // SAFETY: the index buffer holds six indices for each half.
        unsafe { commands.device().cmd_draw_indexed(commands.handle(), 6, 1, half * 6, 0, 0) }
    }

    /// Draws by one command in a buffer. lavapipe 22 ignores the index buffer's offset then, so there is none, and the
    /// left half starts at [`Self::FIRST_INDEX`].
    pub fn draw_indirect(&self, commands: &Commands, draw: &Buffer) {
        let (device, handle) = (commands.device(), commands.handle());
        // SAFETY: the caller's command stays within the indices.
        unsafe {
            device.cmd_bind_index_buffer(handle, self.indices.handle(), 0, vk::IndexType::UINT16);
            device.cmd_draw_indexed_indirect(handle, draw.handle(), 0, 1, 20);
        }
    }

    pub fn begin(&self, commands: &Commands) {
        self.begin_with(commands, vk::RenderingFlags::empty());
    }

    /// Of the flags, a classic pass takes only the one for secondary command buffers.
    pub fn begin_with(&self, commands: &Commands, flags: vk::RenderingFlags) {
        let (device, handle) = (commands.device(), commands.handle());
        if let Some((framebuffer, pass)) = &self.classic {
            let info =
                vk::RenderPassBeginInfo::default().render_pass(**pass).framebuffer(**framebuffer).render_area(AREA);
            let contents = match flags.contains(vk::RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS) {
                true => vk::SubpassContents::SECONDARY_COMMAND_BUFFERS,
                false => vk::SubpassContents::INLINE,
            };
            // SAFETY: the pass and the framebuffer are alive.
            unsafe { device.cmd_begin_render_pass(handle, &info, contents) };
        } else {
            let attachments = [vk::RenderingAttachmentInfo::default().image_view(*self.view).image_layout(LAYOUT)];
            let info = vk::RenderingInfo::default()
                .flags(flags)
                .render_area(AREA)
                .layer_count(1)
                .color_attachments(&attachments);
            // SAFETY: the view is alive.
            unsafe { device.cmd_begin_rendering(handle, &info) };
        }
    }

    pub fn end(&self, commands: &Commands) {
        // SAFETY: neither command names an object.
        unsafe {
            match self.classic {
                Some(_) => commands.device().cmd_end_render_pass(commands.handle()),
                None => commands.device().cmd_end_rendering(commands.handle()),
            }
        }
    }

    /// A whole pass that paints one half, then a barrier.
    pub fn paint(&self, commands: &Commands, half: u32) {
        self.begin(commands);
        self.draw(commands, half);
        self.end(commands);
        commands.barrier();
    }

    /// Records a secondary command buffer that continues a pass.
    pub fn record_inside(&self, secondary: &Commands, record: impl FnOnce(&Commands)) -> Result<()> {
        let mut rendering = vk::CommandBufferInheritanceRenderingInfo::default()
            .color_attachment_formats(&[FORMAT])
            .rasterization_samples(vk::SampleCountFlags::TYPE_1);
        let inheritance = match &self.classic {
            Some((_, pass)) => vk::CommandBufferInheritanceInfo::default().render_pass(**pass),
            None => vk::CommandBufferInheritanceInfo::default().push_next(&mut rendering),
        };
        secondary.begin_inheriting(vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE, &inheritance)?;
        record(secondary);
        secondary.end()
    }

    /// Checks that the image shows these strokes, each a half, its rows and its colour, and zeros elsewhere.
    pub fn expect(&self, strokes: &[(u32, Range<u32>, u32)]) -> Result<()> {
        let mut expected = [0; (SIDE * SIDE) as usize];
        for (half, rows, colour) in strokes.iter().cloned() {
            rows.for_each(|row| {
                expected[(row * SIDE + half * SIDE / 2) as usize..][..SIDE as usize / 2].fill(colour + BOUND)
            });
        }
        let device = self.image.device();
        let pixels = device.buffer(size_of_val(&expected) as u64, Place::Host)?;
        // SAFETY: the image and the buffer are alive, and of one size.
        device.run(|commands| unsafe {
            device.cmd_copy_image_to_buffer(
                commands.handle(),
                *self.image,
                LAYOUT,
                pixels.handle(),
                &[whole_image(SIDE)],
            );
        })?;
        expect_same("pixels", &pixels.read()?, &expected)
    }
}

fn blank_image(device: &Device) -> Result<(Owned<vk::Image>, Memory)> {
    use vk::ImageUsageFlags as Usage;
    let info = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(FORMAT)
        .extent(AREA.extent.into())
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(Usage::COLOR_ATTACHMENT | Usage::TRANSFER_SRC | Usage::TRANSFER_DST);
    // SAFETY: `info` has no pointers.
    let image = device.own("vkCreateImage", || unsafe { device.create_image(&info, None) })?;
    // SAFETY: the image is alive.
    let needs = unsafe { device.get_image_memory_requirements(*image) };
    let memory = device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)?;
    // SAFETY: the memory meets the image's needs.
    device.call("vkBindImageMemory", || unsafe { device.bind_image_memory(*image, memory.handle(), 0) })?;
    device.run(|commands| {
        transition(commands, *image, vk::ImageLayout::UNDEFINED, LAYOUT);
        // SAFETY: the image is bound, and in this layout.
        unsafe {
            device.cmd_clear_color_image(commands.handle(), *image, LAYOUT, &Default::default(), &[COLOUR_RANGE])
        };
    })?;
    Ok((image, memory))
}

fn classic_pass(
    device: &Device,
    view: vk::ImageView,
    subpasses: u32,
) -> Result<(Owned<vk::Framebuffer>, Owned<vk::RenderPass>)> {
    let attachments = [vk::AttachmentDescription::default()
        .format(FORMAT)
        .samples(vk::SampleCountFlags::TYPE_1)
        .initial_layout(LAYOUT)
        .final_layout(LAYOUT)];
    let colours = [vk::AttachmentReference { attachment: 0, layout: LAYOUT }];
    let descriptions = vec![vk::SubpassDescription::default().color_attachments(&colours); subpasses as usize];
    let after_previous = |subpass| {
        let access = vk::AccessFlags::COLOR_ATTACHMENT_READ | vk::AccessFlags::COLOR_ATTACHMENT_WRITE;
        let stage = vk::PipelineStageFlags::COLOR_ATTACHMENT_OUTPUT;
        let dependency = vk::SubpassDependency::default().src_subpass(subpass - 1).dst_subpass(subpass);
        dependency.src_stage_mask(stage).dst_stage_mask(stage).src_access_mask(access).dst_access_mask(access)
    };
    let dependencies: Vec<_> = (1..subpasses).map(after_previous).collect();
    let info = vk::RenderPassCreateInfo::default()
        .attachments(&attachments)
        .subpasses(&descriptions)
        .dependencies(&dependencies);
    // SAFETY: `info` points at live locals.
    let pass = device.own("vkCreateRenderPass", || unsafe { device.create_render_pass(&info, None) })?;
    let views = [view];
    let info =
        vk::FramebufferCreateInfo::default().render_pass(*pass).attachments(&views).width(SIDE).height(SIDE).layers(1);
    // SAFETY: the pass and the view are alive.
    Ok((device.own("vkCreateFramebuffer", || unsafe { device.create_framebuffer(&info, None) })?, pass))
}

/// A pipeline for a subpass, or for dynamic rendering if `pass` is null.
fn pipeline(device: &Device, set: vk::DescriptorSetLayout, pass: vk::RenderPass, subpass: u32) -> Result<Pipeline> {
    use vk::DynamicState as Dynamic;
    let (vertex, fragment) = (device.shader(gpu::PAINT_VERTEX)?, device.shader(gpu::PAINT_FRAGMENT)?);
    let stages = [(vk::ShaderStageFlags::VERTEX, *vertex), (vk::ShaderStageFlags::FRAGMENT, *fragment)]
        .map(|(stage, module)| vk::PipelineShaderStageCreateInfo::default().stage(stage).module(module).name(c"main"));
    let bindings = [vk::VertexInputBindingDescription::default().stride(8)];
    let attributes = [vk::VertexInputAttributeDescription::default().format(vk::Format::R32G32_SFLOAT)];
    let input = vk::PipelineVertexInputStateCreateInfo::default()
        .vertex_binding_descriptions(&bindings)
        .vertex_attribute_descriptions(&attributes);
    let assembly = vk::PipelineInputAssemblyStateCreateInfo::default().topology(vk::PrimitiveTopology::TRIANGLE_LIST);
    let viewport = vk::PipelineViewportStateCreateInfo::default().viewport_count(1).scissor_count(1);
    let raster = vk::PipelineRasterizationStateCreateInfo::default().line_width(1.0);
    let samples = vk::PipelineMultisampleStateCreateInfo::default().rasterization_samples(vk::SampleCountFlags::TYPE_1);
    let masks = [vk::PipelineColorBlendAttachmentState::default().color_write_mask(vk::ColorComponentFlags::R)];
    let blend = vk::PipelineColorBlendStateCreateInfo::default().attachments(&masks);
    let dynamic = vk::PipelineDynamicStateCreateInfo::default().dynamic_states(&[
        Dynamic::VIEWPORT,
        Dynamic::SCISSOR,
        Dynamic::CULL_MODE,
        Dynamic::PRIMITIVE_TOPOLOGY,
    ]);
    let mut rendering = vk::PipelineRenderingCreateInfo::default().color_attachment_formats(&[FORMAT]);
    let layout = device.pipeline_layout(&[set])?;
    let info = vk::GraphicsPipelineCreateInfo::default()
        .stages(&stages)
        .vertex_input_state(&input)
        .input_assembly_state(&assembly)
        .viewport_state(&viewport)
        .rasterization_state(&raster)
        .multisample_state(&samples)
        .color_blend_state(&blend)
        .dynamic_state(&dynamic)
        .layout(*layout)
        .render_pass(pass)
        .subpass(subpass)
        .push_next(&mut rendering);
    let handle = device.own("vkCreateGraphicsPipelines", || {
        // SAFETY: `info` points at live locals.
        let made = unsafe { device.create_graphics_pipelines(vk::PipelineCache::null(), &[info], None) };
        made.map(|pipelines| pipelines[0]).map_err(|(_, result)| result)
    })?;
    Ok(Pipeline { handle, layout, bind_point: vk::PipelineBindPoint::GRAPHICS })
}
