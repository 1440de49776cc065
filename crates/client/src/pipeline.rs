//! Shaders and compute pipelines.

use anyhow::{Context, Result};
use ash::vk;

use crate::{Device, Owned};

/// A pipeline with its layout.
pub struct Pipeline {
    pub handle: Owned<vk::Pipeline>,
    pub layout: Owned<vk::PipelineLayout>,
    pub bind_point: vk::PipelineBindPoint,
}

impl Device {
    /// The one range of every [`Self::pipeline_layout`].
    pub const PUSH_CONSTANTS: vk::PushConstantRange =
        vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::ALL, offset: 0, size: 128 };

    pub fn shader(&self, spirv: &[u8]) -> Result<Owned<vk::ShaderModule>> {
        let code = ash::util::read_spv(&mut std::io::Cursor::new(spirv)).context("reading SPIR-V")?;
        let info = vk::ShaderModuleCreateInfo::default().code(&code);
        // SAFETY: `info` points at a live local.
        self.own("vkCreateShaderModule", || unsafe { self.create_shader_module(&info, None) })
    }

    /// A layout with the given sets, and 128 bytes of push constants for all stages.
    pub fn pipeline_layout(&self, sets: &[vk::DescriptorSetLayout]) -> Result<Owned<vk::PipelineLayout>> {
        let constants = [Self::PUSH_CONSTANTS];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(sets).push_constant_ranges(&constants);
        // SAFETY: `info` points at live slices.
        self.own("vkCreatePipelineLayout", || unsafe { self.create_pipeline_layout(&info, None) })
    }

    /// A compute pipeline for the shader's `main`. One that takes addresses in push constants needs no `sets`.
    pub fn compute_pipeline(&self, spirv: &[u8], sets: &[vk::DescriptorSetLayout]) -> Result<Pipeline> {
        self.compute_pipeline_with(spirv, sets, vk::PipelineCreateFlags::empty())
    }

    pub fn compute_pipeline_with(
        &self,
        spirv: &[u8],
        sets: &[vk::DescriptorSetLayout],
        flags: vk::PipelineCreateFlags,
    ) -> Result<Pipeline> {
        let (shader, layout) = (self.shader(spirv)?, self.pipeline_layout(sets)?);
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(*shader)
            .name(c"main");
        let info = vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(*layout);
        let handle = self.own("vkCreateComputePipelines", || {
            // SAFETY: the shader and the layout are alive.
            let made = unsafe { self.create_compute_pipelines(vk::PipelineCache::null(), &[info], None) };
            made.map(|pipelines| pipelines[0]).map_err(|(_, result)| result)
        })?;
        Ok(Pipeline { handle, layout, bind_point: vk::PipelineBindPoint::COMPUTE })
    }
}
