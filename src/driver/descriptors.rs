//! How many descriptors a compute shader can have, in sets that are updated after they are bound.

use ash::vk;

#[derive(Clone, Copy, Default)]
pub struct DescriptorLimits {
    pub samplers: u32,
    /// Sampled images, and likewise storage images.
    pub images_of_a_kind: u32,
    /// Of all kinds together.
    pub resources: u32,
}

impl DescriptorLimits {
    pub(super) fn new(limits: &vk::PhysicalDeviceDescriptorIndexingProperties) -> Self {
        Self {
            samplers: (limits.max_per_stage_descriptor_update_after_bind_samplers)
                .min(limits.max_descriptor_set_update_after_bind_samplers),
            images_of_a_kind: (limits.max_per_stage_descriptor_update_after_bind_sampled_images)
                .min(limits.max_per_stage_descriptor_update_after_bind_storage_images)
                .min(limits.max_descriptor_set_update_after_bind_sampled_images)
                .min(limits.max_descriptor_set_update_after_bind_storage_images),
            resources: limits.max_per_stage_update_after_bind_resources,
        }
    }

    /// Of each of the two kinds, beside so many other descriptors.
    pub fn most_images(&self, others: u32) -> u32 {
        self.images_of_a_kind.min(self.resources.saturating_sub(others) / 2)
    }
}
