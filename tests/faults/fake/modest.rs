//! Makes lavapipe a device with the least that the shader route accepts, so that each of the translator's fallbacks runs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ash::vk;

use super::gpu::find;
use super::{Words, at};

pub static IS_MODEST: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The words must be those of a call of `name` that has just returned.
pub(super) unsafe fn reduce(name: &str, [_, answer, ..]: Words) {
    let shrink = |limits: &mut vk::PhysicalDeviceLimits| {
        (limits.max_compute_work_group_invocations, limits.max_push_constants_size) = (128, 128);
        limits.max_compute_shared_memory_size = 16 << 10;
    };
    // SAFETY: each arm reads the answer as Vulkan declares it for that command.
    unsafe {
        match name {
            _ if !IS_MODEST.load(SeqCst) => {}
            "vkGetPhysicalDeviceProperties" => shrink(&mut at::<vk::PhysicalDeviceProperties>(answer).limits),
            "vkGetPhysicalDeviceProperties2" => {
                let all = at::<vk::PhysicalDeviceProperties2>(answer);
                shrink(&mut all.properties.limits);
                if let Some(subgroups) = find::<vk::PhysicalDeviceSubgroupProperties>(all.p_next) {
                    subgroups.supported_operations &= !vk::SubgroupFeatureFlags::ARITHMETIC;
                }
            }
            "vkGetPhysicalDeviceFeatures2" => {
                let head = at::<vk::PhysicalDeviceFeatures2>(answer).p_next;
                if let Some(layout) = find::<vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR>(head) {
                    layout.workgroup_memory_explicit_layout = vk::FALSE;
                }
                if let Some(floats) = find::<vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT>(head) {
                    *floats =
                        vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT { p_next: floats.p_next, ..Default::default() };
                }
            }
            _ => {}
        }
    }
}
