//! The Vulkan objects that run one shader.

use std::sync::Arc;

use ash::vk;
use cuvee_spirv::{Field, Interface, Shader, Target};

use super::{memory::Buffer, report::Reporter};
use crate::{
    error::{Context, Result},
    next::Next,
    profile::ShaderSupport,
};

pub struct Layout {
    next: Arc<Next>,
    pub handle: vk::PipelineLayout,
}

impl Layout {
    pub fn new(next: &Arc<Next>, target: &Target, sets: &[vk::DescriptorSetLayout]) -> Result<Self> {
        let range =
            [vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE).size(target.push_bytes)];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(sets).push_constant_ranges(&range);
        // SAFETY: the target's push constants are within the device's limit.
        let handle = unsafe { next.core.create_pipeline_layout(&info, None) }.context("vkCreatePipelineLayout")?;
        Ok(Self { next: next.clone(), handle })
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // SAFETY: the pipelines that use it hold it, and command buffers hold those.
        unsafe { self.next.core.destroy_pipeline_layout(self.handle, None) };
    }
}

/// What is behind the fields of a shader that are the same at every launch, as far as it uses them.
#[derive(Default)]
pub struct Resources {
    pub variables: Option<Arc<Buffer>>,
    pub scratch: Option<Arc<Buffer>>,
    pub reporter: Option<Reporter>,
}

pub struct Pipeline {
    pub handle: vk::Pipeline,
    pub layout: Arc<Layout>,
    pub interface: Interface,
    pub resources: Resources,
    /// Whether it has [`Field::Arguments`], which each launch asks.
    pub takes_arguments_by_address: bool,
}

impl Pipeline {
    /// The shader must be for the target of `support`, on the layout's device.
    pub fn new(layout: Arc<Layout>, support: &ShaderSupport, shader: Shader, resources: Resources) -> Result<Self> {
        let (device, Shader { words, interface }) = (&layout.next.core, shader);
        // SAFETY: the translator writes valid SPIR-V, which uses only what the device has enabled.
        let module = unsafe { device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None) }
            .context("vkCreateShaderModule")?;
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let mut width = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(support.target.subgroup_width);
        if interface.needs_subgroups {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            // A device with one width need not accept the struct, and NVK does not.
            if support.requires_width {
                stage = stage.push_next(&mut width);
            }
        }
        let mut info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout.handle);
        if support.splits_grids() {
            info = info.flags(vk::PipelineCreateFlags::DISPATCH_BASE);
        }
        if support.has_statistics() {
            info.flags |= vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR;
        }
        // SAFETY: the layout covers the shader's interface, and a pipeline does not need its module.
        let created = unsafe {
            let created = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.destroy_shader_module(module, None);
            created
        };
        let handle = created.map_err(|(_, code)| code).context("the Vulkan driver did not compile its shader")?[0];
        let takes_arguments_by_address = interface.uses(Field::Arguments);
        Ok(Self { handle, layout, interface, resources, takes_arguments_by_address })
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: the command buffers that use it hold it, so none is pending.
        unsafe { self.layout.next.core.destroy_pipeline(self.handle, None) };
    }
}
