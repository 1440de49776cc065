//! What translated shaders may use on a device, or what essential thing it lacks.

use ash::vk;
use cuvee_spirv::{Capabilities, MAX_PUSH_BYTES, MAX_SHARED_BYTES, Target};

use super::{Offer, Side, images::ImageSupport};
use crate::{
    driver::{Feature, VulkanDriver},
    launch::Limits,
    settings::Route,
};

const WARP: u32 = 32;
const CAPABILITY: (u32, u32) = (8, 9);
/// CUDA's limits at that compute capability.
const LIMITS: Limits = Limits {
    grid: [i32::MAX as u32, 65_535, 65_535],
    block: [1024, 1024, 64],
    threads: 1024,
    shared: MAX_SHARED_BYTES,
};

const ESSENTIAL: &[Feature] = &[
    Feature::ADDRESSES,
    Feature::TIMELINES,
    Feature::INT64,
    Feature::MEMORY_MODEL,
    Feature::DEVICE_SCOPE,
    Feature::STORAGE_8_BIT,
    Feature::STORAGE_16_BIT,
    Feature::FULL_SUBGROUPS,
];

const ESSENTIAL_OPERATIONS: [(vk::SubgroupFeatureFlags, &str); 4] = [
    (vk::SubgroupFeatureFlags::BASIC, "basic subgroup operations"),
    (vk::SubgroupFeatureFlags::VOTE, "subgroup votes"),
    (vk::SubgroupFeatureFlags::BALLOT, "subgroup ballots"),
    (vk::SubgroupFeatureFlags::SHUFFLE, "subgroup shuffles"),
];

/// Each capability, with the features that it needs.
const OPTIONAL: &[(Capabilities, &[Feature])] = &[
    (Capabilities::FLOAT64, &[Feature::FLOAT64]),
    (
        Capabilities::EXPLICIT_SHARED_LAYOUT,
        &[
            Feature::EXPLICIT_LAYOUT,
            Feature::EXPLICIT_LAYOUT_8_BIT,
            Feature::EXPLICIT_LAYOUT_16_BIT,
            Feature::INT8,
            Feature::INT16,
        ],
    ),
    (Capabilities::BUFFER_INT64_ATOMICS, &[Feature::BUFFER_INT64_ATOMICS]),
    (Capabilities::SHARED_INT64_ATOMICS, &[Feature::SHARED_INT64_ATOMICS]),
    (Capabilities::BUFFER_FLOAT32_ATOMIC_ADD, &[Feature::BUFFER_FLOAT32_ADD]),
    (Capabilities::SHARED_FLOAT32_ATOMIC_ADD, &[Feature::SHARED_FLOAT32_ADD]),
    (Capabilities::BUFFER_FLOAT64_ATOMIC_ADD, &[Feature::BUFFER_FLOAT64_ADD, Feature::FLOAT64]),
    (Capabilities::SUBGROUP_CLOCK, &[Feature::SUBGROUP_CLOCK]),
    (Capabilities::DEVICE_CLOCK, &[Feature::DEVICE_CLOCK]),
    (Capabilities::COOPERATIVE_MATRICES, &[Feature::COOPERATIVE_MATRICES, Feature::FLOAT16, Feature::INT8]),
    (Capabilities::BFLOAT16_MATRICES, &[Feature::COOPERATIVE_MATRICES, Feature::BFLOAT16, Feature::BFLOAT16_MATRICES]),
    (Capabilities::MAXIMAL_RECONVERGENCE, &[Feature::MAXIMAL_RECONVERGENCE]),
];

/// What a physical device has for shaders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShaderSupport {
    pub target: Target,
    /// Those that a device must enable, for the target to be true of it.
    pub features: Vec<Feature>,
    /// A pipeline has to ask for the target's width, since the device has others too.
    pub requires_width: bool,
    /// The target and the features have these only [once they are asked for](Self::with_images).
    pub images: Result<ImageSupport, String>,
}

#[derive(Clone, Debug)]
pub struct ShaderProfile {
    pub support: ShaderSupport,
    pub loop_limit: Option<u32>,
    /// The image handles are the layer's, and the program may ask for them by places in descriptor heaps.
    pub has_heaps: bool,
    /// Launches get timestamps, for the trace.
    pub is_timed: bool,
    /// The program uses `VK_EXT_buffer_device_address`, which has no allocation flag, and gets the core feature below.
    pub translates_ext_addresses: bool,
}

impl ShaderSupport {
    /// The error ends a sentence about why kernels cannot run as shaders.
    pub fn of(driver: &VulkanDriver) -> Result<Self, String> {
        // Workaround "lavapipe's loop budget": it leaves every loop after 65,535 iterations in all, and says nothing.
        if is_lavapipe_before(driver, 25) {
            return Err("lavapipe before Mesa 25 cuts long loops short".into());
        }
        let (limits, subgroups) = (&driver.properties.limits, driver.subgroups.in_compute());
        let has = |feature: &Feature| driver.features.contains(feature);
        let can_require = subgroups.can_require_size && has(&Feature::SUBGROUP_SIZE_CONTROL);
        let requires_width = can_require && subgroups.sizes.start() != subgroups.sizes.end();
        let width = match requires_width {
            true => WARP.max(*subgroups.sizes.start()).min(*subgroups.sizes.end()),
            false => subgroups.size,
        };
        let in_subgroups = if requires_width { subgroups.most_per_workgroup.saturating_mul(width) } else { u32::MAX };
        let invocations =
            limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]).min(in_subgroups);

        let mut lacks: Vec<_> = ESSENTIAL.iter().filter(|it| !has(it)).map(|it| it.name).collect();
        lacks.extend(ESSENTIAL_OPERATIONS.iter().filter(|it| !subgroups.operations.contains(it.0)).map(|it| it.1));
        lacks.extend((!(4..=64).contains(&width)).then_some("subgroups of 4 to 64 lanes"));
        lacks.extend((invocations < 128).then_some("workgroups of 128 invocations"));
        if !lacks.is_empty() {
            return Err(format!("its Vulkan driver lacks {}", lacks.join(", ")));
        }

        let (mut features, mut capabilities) = (ESSENTIAL.to_vec(), Capabilities::empty());
        features.extend(requires_width.then_some(Feature::SUBGROUP_SIZE_CONTROL));
        let broken = broken_capabilities(driver);
        for &(capability, needs) in OPTIONAL.iter().filter(|it| !broken.contains(it.0) && it.1.iter().all(has)) {
            capabilities |= capability;
            features.extend(needs);
        }
        let (arithmetic, needs) = super::arithmetic::of(driver);
        capabilities |= arithmetic;
        features.extend(needs);
        let has_arithmetic = subgroups.operations.contains(vk::SubgroupFeatureFlags::ARITHMETIC);
        capabilities.set(Capabilities::SUBGROUP_ARITHMETIC, has_arithmetic);
        // Workaround "lavapipe's subgroup barrier": it counts as a barrier of the whole workgroup.
        capabilities.set(Capabilities::SUBGROUP_BARRIERS, driver.id != vk::DriverId::MESA_LLVMPIPE);
        // Workaround "lavapipe's wide casts": with 16 lanes, its compiler overruns its stack on one.
        capabilities.set(Capabilities::WIDE_CASTS, driver.id != vk::DriverId::MESA_LLVMPIPE || width <= 8);
        capabilities.set(Capabilities::HOARDS_ARRAYS, driver.id == vk::DriverId::NVIDIA_PROPRIETARY);
        let target = Target {
            subgroup_width: width,
            invocations,
            shared_bytes: limits.max_compute_shared_memory_size,
            local_bytes: most_local_bytes(driver),
            push_bytes: limits.max_push_constants_size.min(MAX_PUSH_BYTES as u32),
            groups_in_x: limits.max_compute_work_group_count[0],
            capabilities,
            matrices: Vec::new(),
        };
        Ok(Self { target, features, requires_width, images: ImageSupport::of(driver) })
    }

    pub(super) fn with_images(mut self, are_wanted: bool) -> Self {
        if let Some(images) = self.images.as_ref().ok().filter(|_| are_wanted) {
            self.target.capabilities |= images.capabilities;
            self.features.extend(&images.features);
        }
        self
    }

    /// The longest array of images, if the target has image handles.
    pub fn most_views(&self) -> Option<u32> {
        Some(self.images.as_ref().ok()?.most_views).filter(|_| self.target.has(Capabilities::IMAGE_HANDLES))
    }

    /// Has pipelines keep their compiler's statistics for the log, if they are wanted and the device has them.
    pub fn with_statistics(mut self, driver: &VulkanDriver, are_wanted: bool) -> Self {
        self.features
            .extend(Some(Feature::COMPILER_STATISTICS).filter(|it| are_wanted && driver.features.contains(it)));
        self
    }

    pub fn has_statistics(&self) -> bool {
        self.features.contains(&Feature::COMPILER_STATISTICS)
    }

    /// Whether a grid may be wider than one dispatch.
    pub fn splits_grids(&self) -> bool {
        self.target.groups_in_x < LIMITS.grid[0]
    }

    /// Unless the user has asked for shaders alone, a driver that runs machine code itself goes on doing so.
    pub fn offer(self, driver: &VulkanDriver, route: Route) -> Offer {
        let native = (route == Route::Auto && driver.takes_only_cubins()).then_some(Side::Native);
        let sides = native.into_iter().chain([Side::Shader]).collect();
        Offer { sides, capability: CAPABILITY, warp_size: WARP, limits: LIMITS, pairing: None, shader: Some(self) }
    }
}

/// What a driver claims, and gets wrong.
fn broken_capabilities(driver: &VulkanDriver) -> Capabilities {
    // Workaround "lavapipe's explicit layout": 25.0 does not let blocks of shared memory alias. 26 is known to.
    if is_lavapipe_before(driver, 26) { Capabilities::EXPLICIT_SHARED_LAYOUT } else { Capabilities::empty() }
}

/// Workaround "NVIDIA's private arrays": driver 580 compiles 12,000 bytes of them, and fails on 16,000 with no reason
/// given. The margin is for whatever else it counts.
fn most_local_bytes(driver: &VulkanDriver) -> u32 {
    if driver.is_nvidias { 8 << 10 } else { u32::MAX }
}

fn is_lavapipe_before(driver: &VulkanDriver, mesa: u32) -> bool {
    driver.id == vk::DriverId::MESA_LLVMPIPE && driver.properties.driver_version < vk::make_api_version(0, mesa, 0, 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Reported;

    /// It has every feature, and subgroups of this usual size and these others.
    fn driver(size: u32, sizes: (u32, u32)) -> VulkanDriver {
        let subgroups = Reported::of_compute(size, sizes, 64);
        let mut driver = VulkanDriver { features: Feature::ALL.into(), subgroups, ..VulkanDriver::default() };
        let limits = &mut driver.properties.limits;
        (limits.max_compute_work_group_invocations, limits.max_compute_work_group_size) = (1024, [1024; 3]);
        driver
    }

    #[test]
    fn the_width_is_the_nearest_to_a_warp_and_is_required_only_among_others() {
        let chosen = |size, sizes| {
            let ShaderSupport { target, requires_width, .. } = ShaderSupport::of(&driver(size, sizes)).unwrap();
            (target.subgroup_width, requires_width, target.invocations)
        };
        assert_eq!(chosen(64, (32, 64)), (32, true, 1024));
        assert_eq!(chosen(32, (8, 32)), (32, true, 1024));
        assert_eq!(chosen(32, (32, 32)), (32, false, 1024));
        assert_eq!(chosen(8, (4, 8)), (8, true, 512));
        assert_eq!(chosen(128, (64, 128)), (64, true, 1024));
    }

    #[test]
    fn all_that_is_essential_and_missing_is_named() {
        let mut driver = driver(128, (128, 128));
        driver.features.retain(|it| ![Feature::INT64, Feature::STORAGE_8_BIT, Feature::FLOAT64].contains(it));
        assert_eq!(
            ShaderSupport::of(&driver).unwrap_err(),
            "its Vulkan driver lacks shaderInt64, storageBuffer8BitAccess, subgroups of 4 to 64 lanes"
        );
    }

    #[test]
    fn a_capability_needs_all_its_features_and_enables_none_without_them() {
        let mut driver = driver(32, (32, 32));
        driver.features.retain(|&it| it != Feature::FLOAT64);
        let ShaderSupport { target, features, .. } = ShaderSupport::of(&driver).unwrap();
        assert!(!target.capabilities.intersects(Capabilities::FLOAT64 | Capabilities::BUFFER_FLOAT64_ATOMIC_ADD));
        assert!(target.has(Capabilities::BUFFER_FLOAT32_ATOMIC_ADD) && features.contains(&Feature::BUFFER_FLOAT32_ADD));
        assert!(!features.contains(&Feature::BUFFER_FLOAT64_ADD));
    }

    #[test]
    fn lavapipe_is_trusted_by_its_version() {
        let has_layout = |major| {
            let mut driver = VulkanDriver { id: vk::DriverId::MESA_LLVMPIPE, ..driver(8, (8, 8)) };
            driver.properties.driver_version = vk::make_api_version(0, major, 0, 1);
            ShaderSupport::of(&driver).ok().map(|support| support.target.has(Capabilities::EXPLICIT_SHARED_LAYOUT))
        };
        // Old releases report 0.0.1.
        assert_eq!([0, 24, 25, 26].map(has_layout), [None, None, Some(false), Some(true)]);
    }
}
