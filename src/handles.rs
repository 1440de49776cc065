//! What a side does to give out the handles of `VK_NVX_image_view_handle`.

use ash::vk;

use crate::{
    chain::Valid,
    error::{Error, Result},
};

/// What a handle is asked for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Surface,
    /// A texture with no sampler, for integer coordinates.
    Fetches,
    Sampling(vk::Sampler),
}

impl Purpose {
    pub fn of(info: &vk::ImageViewHandleInfoNVX) -> Result<Self> {
        match info.descriptor_type {
            vk::DescriptorType::STORAGE_IMAGE => Ok(Self::Surface),
            vk::DescriptorType::SAMPLED_IMAGE => Ok(Self::Fetches),
            vk::DescriptorType::COMBINED_IMAGE_SAMPLER => Ok(Self::Sampling(info.sampler)),
            other => Err(Error::refused(format!(
                "the descriptor type is {other:?}, not SAMPLED_IMAGE, STORAGE_IMAGE or COMBINED_IMAGE_SAMPLER"
            ))),
        }
    }
}

/// An object is added after the driver has made it, and removed before the driver destroys it.
pub trait Handles {
    fn note_binding(&self, image: vk::Image, memory: vk::DeviceMemory, offset: u64);
    fn remove_image(&self, handle: vk::Image);
    fn add_view(&self, handle: vk::ImageView, info: Valid<vk::ImageViewCreateInfo>);
    fn remove_view(&self, handle: vk::ImageView);
    fn add_sampler(&self, handle: vk::Sampler, info: Valid<vk::SamplerCreateInfo>);
    fn remove_sampler(&self, handle: vk::Sampler);
    /// The same for as long as the view and the sampler live, and never 0.
    fn handle(&self, view: vk::ImageView, purpose: Purpose) -> Result<u32>;
    /// Where kernels find a view's bytes, and how many there are.
    fn address(&self, view: vk::ImageView) -> Result<(u64, u64)>;
}
