//! Subgroup properties, which four structs report and which must agree.

use std::ops::RangeInclusive;

use ash::vk;

use super::VulkanDriver;
use crate::{chain::Output, next::NextInstance};

/// The values of Vulkan 1.1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Basic {
    size: u32,
    stages: vk::ShaderStageFlags,
    operations: vk::SubgroupFeatureFlags,
    quad_operations_in_all_stages: vk::Bool32,
}

/// The values of Vulkan 1.3 and `VK_EXT_subgroup_size_control`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Control {
    min: u32,
    max: u32,
    max_per_workgroup: u32,
    required_stages: vk::ShaderStageFlags,
}

/// What the driver's version and extensions cover.
#[derive(Default)]
pub struct Reported {
    basic: Option<Basic>,
    control: Option<Control>,
    max_invocations: u32,
}

/// What compute shaders have.
pub struct InCompute {
    pub size: u32,
    pub sizes: RangeInclusive<u32>,
    pub can_require_size: bool,
    pub most_per_workgroup: u32,
    pub operations: vk::SubgroupFeatureFlags,
}

#[derive(Debug, PartialEq)]
pub struct Subgroups {
    basic: Basic,
    control: Control,
}

impl Reported {
    /// # Safety
    /// `handle` must belong to the live instance `next`.
    pub(super) unsafe fn query(next: &NextInstance, handle: vk::PhysicalDevice, driver: &VulkanDriver) -> Self {
        let version = driver.properties.api_version;
        let has_basic = version >= vk::API_VERSION_1_1;
        let has_control = version >= vk::API_VERSION_1_3 || driver.lists(ash::ext::subgroup_size_control::NAME);
        let mut basic = vk::PhysicalDeviceSubgroupProperties::default();
        let mut control = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        if has_basic {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut basic);
            if has_control {
                all = all.push_next(&mut control);
            }
            // SAFETY: the caller vouches for the handle, and the driver covers these structs.
            unsafe { next.core.get_physical_device_properties2(handle, &mut all) };
        }
        Self {
            basic: (basic.subgroup_size != 0).then_some(Basic {
                size: basic.subgroup_size,
                stages: basic.supported_stages,
                operations: basic.supported_operations,
                quad_operations_in_all_stages: basic.quad_operations_in_all_stages,
            }),
            control: (control.max_subgroup_size != 0).then_some(Control {
                min: control.min_subgroup_size,
                max: control.max_subgroup_size,
                max_per_workgroup: control.max_compute_workgroup_subgroups,
                required_stages: control.required_subgroup_size_stages,
            }),
            max_invocations: driver.properties.limits.max_compute_work_group_invocations,
        }
    }

    /// Those of a driver whose compute stage has every operation, and may require any of these sizes.
    #[cfg(test)]
    pub fn of_compute(size: u32, (min, max): (u32, u32), max_per_workgroup: u32) -> Self {
        let (stages, operations) = (vk::ShaderStageFlags::COMPUTE, vk::SubgroupFeatureFlags::from_raw(u32::MAX));
        Self {
            basic: Some(Basic { size, stages, operations, ..Basic::default() }),
            control: Some(Control { min, max, max_per_workgroup, required_stages: stages }),
            max_invocations: 1024,
        }
    }

    pub fn in_compute(&self) -> InCompute {
        let (basic, compute) = (self.basic.unwrap_or_default(), vk::ShaderStageFlags::COMPUTE);
        InCompute {
            size: basic.size,
            sizes: self.control.map_or(basic.size..=basic.size, |control| control.min..=control.max),
            can_require_size: self.control.is_some_and(|control| control.required_stages.contains(compute)),
            most_per_workgroup: self.control.map_or(u32::MAX, |control| control.max_per_workgroup),
            operations: if basic.stages.contains(compute) { basic.operations } else { Default::default() },
        }
    }

    /// The values to report. `warp` is asked only if they depend on it, since it starts CUDA.
    pub fn resolve(&self, as_warp: bool, warp: impl FnOnce() -> Option<u32>) -> Option<Subgroups> {
        let warp = (as_warp || self.basic.is_none()).then(warp).flatten();
        let size = warp.or(self.basic.map(|basic| basic.size))?;
        let mut control = self.control.unwrap_or(Control {
            min: size,
            max: size,
            max_per_workgroup: self.max_invocations / size.max(1),
            required_stages: vk::ShaderStageFlags::empty(),
        });
        if warp.is_some() {
            if !(control.min..=control.max).contains(&size) {
                control.required_stages = vk::ShaderStageFlags::empty();
            }
            (control.min, control.max) = (size, size);
        }
        Some(Subgroups { basic: Basic { size, ..self.basic.unwrap_or_default() }, control })
    }
}

impl Subgroups {
    pub fn write(&self, chain: &mut Output) {
        let Basic { size, stages, operations, quad_operations_in_all_stages: quads } = self.basic;
        let Control { min, max, max_per_workgroup, required_stages } = self.control;
        if let Some(out) = chain.find::<vk::PhysicalDeviceSubgroupProperties>() {
            (out.subgroup_size, out.quad_operations_in_all_stages) = (size, quads);
            (out.supported_stages, out.supported_operations) = (stages, operations);
        }
        if let Some(out) = chain.find::<vk::PhysicalDeviceVulkan11Properties>() {
            (out.subgroup_size, out.subgroup_quad_operations_in_all_stages) = (size, quads);
            (out.subgroup_supported_stages, out.subgroup_supported_operations) = (stages, operations);
        }
        if let Some(out) = chain.find::<vk::PhysicalDeviceVulkan13Properties>() {
            (out.min_subgroup_size, out.max_subgroup_size) = (min, max);
            out.max_compute_workgroup_subgroups = max_per_workgroup;
            out.required_subgroup_size_stages = required_stages;
        }
        if let Some(out) = chain.find::<vk::PhysicalDeviceSubgroupSizeControlProperties>() {
            (out.min_subgroup_size, out.max_subgroup_size) = (min, max);
            out.max_compute_workgroup_subgroups = max_per_workgroup;
            out.required_subgroup_size_stages = required_stages;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;

    fn driver(size: Option<u32>, range: Option<(u32, u32)>) -> Reported {
        Reported {
            basic: size.map(|size| Basic { size, stages: COMPUTE, ..Basic::default() }),
            control: range.map(|(min, max)| Control { min, max, max_per_workgroup: 16, required_stages: COMPUTE }),
            max_invocations: 1024,
        }
    }

    #[test]
    fn the_drivers_values_stand_and_cuda_is_not_started() {
        let reported = driver(Some(8), Some((4, 16)));
        let values = reported.resolve(false, || unreachable!()).unwrap();
        assert_eq!((Some(values.basic), Some(values.control)), (reported.basic, reported.control));
    }

    #[test]
    fn missing_values_come_from_the_others_or_from_the_warp() {
        let control = driver(Some(4), None).resolve(false, || Some(32)).unwrap().control;
        assert_eq!((control.min, control.max, control.max_per_workgroup), (4, 4, 256));
        assert_eq!(driver(None, None).resolve(false, || Some(32)).unwrap().basic.size, 32);
        assert_eq!(driver(None, None).resolve(false, || None), None);
    }

    #[test]
    fn the_warp_can_be_required_only_where_the_driver_has_that_size() {
        let as_warp = |range| driver(Some(8), Some(range)).resolve(true, || Some(32)).unwrap();
        let narrow = as_warp((8, 8));
        assert_eq!((narrow.basic.size, narrow.control.min, narrow.control.max), (32, 32, 32));
        assert!(narrow.control.required_stages.is_empty());
        assert_eq!(as_warp((8, 64)).control.required_stages, COMPUTE);
    }
}
