//! What a shader may expect of a device's arithmetic: what the driver promises, and what is known of it beyond that.

use ash::khr::fragment_shading_rate;
use ash::vk::{self, DriverId, ShaderFloatControlsIndependence as Independence};
use cuvee_spirv::Capabilities as Can;

use crate::driver::{Feature, VulkanDriver};

/// The capabilities, and the features that a device must enable for them.
pub fn of(driver: &VulkanDriver) -> (Can, Vec<Feature>) {
    let (controls, has) = (&driver.float_controls, |feature| driver.features.contains(&feature));
    let all = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
    let (mut can, mut features) = (known(driver), Vec::new());

    let keeps = [
        controls.shader_denorm_preserve_float16,
        controls.shader_denorm_preserve_float32,
        controls.shader_denorm_preserve_float64,
    ];
    // Widths that share a mode keep their subnormals together or not at all.
    let [keeps_16, keeps_32, keeps_64] = match controls.denorm_behavior_independence {
        Independence::ALL => keeps.map(|flag| all(&[flag])),
        Independence::TYPE_32_ONLY => [all(&[keeps[0], keeps[2]]), all(&[keeps[1]]), all(&[keeps[0], keeps[2]])],
        _ => [all(&keeps); 3],
    };
    can.set(Can::KEEP_SUBNORMALS_16, keeps_16);
    can.set(Can::KEEP_SUBNORMALS_32, keeps_32);
    can.set(Can::KEEP_SUBNORMALS_64, keeps_64);
    let is_independent = controls.denorm_behavior_independence != Independence::NONE;
    can.set(Can::FLUSH_SUBNORMALS_32, is_independent && all(&[controls.shader_denorm_flush_to_zero_float32]));

    let ieee_16 = [controls.shader_signed_zero_inf_nan_preserve_float16, controls.shader_rounding_mode_rte_float16];
    let ieee_32 = [controls.shader_signed_zero_inf_nan_preserve_float32, controls.shader_rounding_mode_rte_float32];
    let ieee_64 = [controls.shader_signed_zero_inf_nan_preserve_float64, controls.shader_rounding_mode_rte_float64];
    can.set(Can::FLOAT32_CONTROLS, all(&ieee_32));
    can.set(Can::FLOAT64_CONTROLS, all(&ieee_64));
    // lavapipe promises nothing of half-precision subnormals, but the processor's conversions always keep them.
    if has(Feature::FLOAT16) && all(&ieee_16) && (keeps_16 || driver.id == DriverId::MESA_LLVMPIPE) {
        can |= Can::FLOAT16;
        features.push(Feature::FLOAT16);
    }

    let widths = [
        (Feature::FMA_16, can.contains(Can::FLOAT16)),
        (Feature::FMA_32, true),
        (Feature::FMA_64, has(Feature::FLOAT64)),
    ];
    let fused: Vec<_> = widths.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature)).collect();
    for (capability, needs) in [(Can::FMA, fused), (Can::DOT_PRODUCTS, vec![Feature::DOT_PRODUCTS])] {
        if needs.iter().copied().all(has) {
            can |= capability;
            features.extend(needs);
        }
    }
    (can, features)
}

/// Vulkan has no way to ask for these. Any other driver gets slower code that needs none of them.
fn known(driver: &VulkanDriver) -> Can {
    let fuses = Can::FUSES_GLSL_FMA | Can::FUSES_GLSL_FMA_16;
    let is_since = |mesa| driver.properties.driver_version >= vk::make_api_version(0, mesa, 0, 0);
    // Once Mesa has `OpFmaKHR` for a GPU, it feels free to split GLSL's `Fma`.
    let mesa_fuses = if driver.features.contains(&Feature::FMA_32) { Can::empty() } else { fuses };
    match driver.id {
        DriverId::NVIDIA_PROPRIETARY => fuses | Can::ORDERS_ZEROS | Can::NVIDIA_COMPILER,
        // RADV always splits it before RDNA2, which is the first with shading rates.
        DriverId::MESA_RADV if !driver.lists(fragment_shading_rate::NAME) => Can::ORDERS_ZEROS | Can::ACCURATE_POWERS,
        // NVK has NVIDIA's instructions, but may build its functions from them in other ways.
        DriverId::MESA_NVK | DriverId::MESA_RADV => mesa_fuses | Can::ORDERS_ZEROS | Can::ACCURATE_POWERS,
        DriverId::INTEL_OPEN_SOURCE_MESA => mesa_fuses,
        DriverId::MESA_LLVMPIPE if is_since(26) => Can::FUSES_GLSL_FMA | Can::FLUSHES_UNASKED | Can::ACCURATE_ROOTS,
        _ => Can::empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_that_share_a_mode_keep_subnormals_only_together() {
        let modes = |independence| {
            let float_controls = vk::PhysicalDeviceFloatControlsProperties::default()
                .denorm_behavior_independence(independence)
                .shader_denorm_preserve_float16(true)
                .shader_denorm_preserve_float32(true)
                .shader_denorm_flush_to_zero_float32(true);
            of(&VulkanDriver { float_controls, ..VulkanDriver::default() }).0
        };
        let single = Can::KEEP_SUBNORMALS_32 | Can::FLUSH_SUBNORMALS_32;
        assert_eq!(modes(Independence::ALL), single | Can::KEEP_SUBNORMALS_16);
        assert_eq!(modes(Independence::TYPE_32_ONLY), single);
        assert_eq!(modes(Independence::NONE), Can::empty());
    }

    #[test]
    fn a_fused_multiply_add_is_needed_in_every_width_that_the_device_has() {
        let with = |features: &[Feature]| of(&VulkanDriver { features: features.into(), ..VulkanDriver::default() });
        assert_eq!(with(&[Feature::FMA_32, Feature::FMA_16]), (Can::FMA, vec![Feature::FMA_32]));
        assert_eq!(with(&[Feature::FMA_32, Feature::FLOAT64]), (Can::empty(), Vec::new()));
    }
}
