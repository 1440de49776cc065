//! What shaders need of a device, to have image handles.

use ash::{khr, vk};
use cuvee_spirv::{
    Capabilities,
    images::{SAMPLER_SLOTS, VIEW_BITS},
};

use crate::driver::{Feature, VulkanDriver};

const ESSENTIAL: &[Feature] = &[
    Feature::CUBE_ARRAYS,
    Feature::GATHER_OFFSETS,
    Feature::INDEXED_TEXTURES,
    Feature::INDEXED_SURFACES,
    Feature::DIVERGENT_TEXTURES,
    Feature::DIVERGENT_SURFACES,
    Feature::LATE_TEXTURES,
    Feature::LATE_SURFACES,
    Feature::UPDATES_WHILE_PENDING,
    Feature::PARTLY_BOUND_SETS,
    Feature::VARIABLE_SETS,
    Feature::UNSIZED_DESCRIPTOR_ARRAYS,
];

/// Fewer slots than this would not serve a game.
const FEWEST_VIEWS: u32 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSupport {
    /// A device needs these, and `VK_KHR_format_feature_flags2`.
    pub features: Vec<Feature>,
    pub capabilities: Capabilities,
    /// The most descriptors in the array of textures, and in that of surfaces.
    pub most_views: u32,
}

impl ImageSupport {
    /// The error ends a sentence about why the device has no image handles.
    pub fn of(driver: &VulkanDriver) -> Result<Self, String> {
        let most_views = driver.descriptors.most_images(SAMPLER_SLOTS + 1).min(1 << VIEW_BITS);
        let mut lacks: Vec<_> = ESSENTIAL.iter().filter(|it| !driver.features.contains(it)).map(|it| it.name).collect();
        lacks.extend((!driver.lists(khr::format_feature_flags2::NAME)).then_some("VK_KHR_format_feature_flags2"));
        let has_room = most_views >= FEWEST_VIEWS && driver.descriptors.samplers >= SAMPLER_SLOTS;
        lacks.extend((!has_room).then_some("large arrays of descriptors"));
        if !lacks.is_empty() {
            return Err(format!("its Vulkan driver lacks {}", lacks.join(", ")));
        }
        let (mut features, mut capabilities) = (ESSENTIAL.to_vec(), Capabilities::IMAGE_HANDLES);
        if driver.features.contains(&Feature::MAINTENANCE_8) {
            features.push(Feature::MAINTENANCE_8);
            capabilities |= Capabilities::COMPUTED_TEXEL_OFFSETS;
        }
        // Workaround "untyped texels". Vulkan leaves a texel undefined if the shader has its kind of number wrong, which
        // PTX does not give. These GPUs' instructions have no such type, and a branch for each kind would keep samples
        // from overlapping.
        use vk::DriverId as Id;
        let untyped = [Id::NVIDIA_PROPRIETARY, Id::MESA_NVK, Id::MESA_RADV, Id::INTEL_OPEN_SOURCE_MESA];
        capabilities.set(Capabilities::UNTYPED_TEXELS, untyped.contains(&driver.id));
        Ok(Self { features, capabilities, most_views })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::DescriptorLimits;

    fn driver() -> VulkanDriver {
        let extensions =
            vec![vk::ExtensionProperties::default().extension_name(khr::format_feature_flags2::NAME).unwrap()];
        let descriptors = DescriptorLimits { samplers: 500_000, images_of_a_kind: 500_000, resources: 500_000 };
        VulkanDriver { features: Feature::ALL.into(), extensions, descriptors, ..VulkanDriver::default() }
    }

    #[test]
    fn both_arrays_fit_the_least_limits_of_descriptor_indexing() {
        let most_views = ImageSupport::of(&driver()).unwrap().most_views;
        assert!((240_000..=(500_000 - SAMPLER_SLOTS - 1) / 2).contains(&most_views), "{most_views}");
    }

    #[test]
    fn all_that_is_missing_is_named() {
        let mut driver = VulkanDriver { extensions: Vec::new(), ..driver() };
        driver.features.retain(|&it| it != Feature::PARTLY_BOUND_SETS && it != Feature::MAINTENANCE_8);
        assert_eq!(
            ImageSupport::of(&driver).unwrap_err(),
            "its Vulkan driver lacks descriptorBindingPartiallyBound, VK_KHR_format_feature_flags2"
        );
    }
}
