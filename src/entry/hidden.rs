//! The device commands that the program would not have without the layer, and so is not given.
//!
//! The layer raises the instance to Vulkan 1.2 and enables extensions for itself. A program that takes a command's
//! presence to mean that it may use it would otherwise go another way than it does without the layer.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use crate::{driver::VulkanDriver, next::Next};

const OF_VERSIONS: [(u32, &[&str]); 2] = [
    (
        vk::API_VERSION_1_1,
        &[
            "vkBindBufferMemory2",
            "vkBindImageMemory2",
            "vkCmdDispatchBase",
            "vkCmdSetDeviceMask",
            "vkCreateDescriptorUpdateTemplate",
            "vkCreateSamplerYcbcrConversion",
            "vkDestroyDescriptorUpdateTemplate",
            "vkDestroySamplerYcbcrConversion",
            "vkGetBufferMemoryRequirements2",
            "vkGetDescriptorSetLayoutSupport",
            "vkGetDeviceGroupPeerMemoryFeatures",
            "vkGetDeviceQueue2",
            "vkGetImageMemoryRequirements2",
            "vkGetImageSparseMemoryRequirements2",
            "vkTrimCommandPool",
            "vkUpdateDescriptorSetWithTemplate",
        ],
    ),
    (
        vk::API_VERSION_1_2,
        &[
            "vkCmdBeginRenderPass2",
            "vkCmdDrawIndexedIndirectCount",
            "vkCmdDrawIndirectCount",
            "vkCmdEndRenderPass2",
            "vkCmdNextSubpass2",
            "vkCreateRenderPass2",
            "vkGetBufferDeviceAddress",
            "vkGetBufferOpaqueCaptureAddress",
            "vkGetDeviceMemoryOpaqueCaptureAddress",
            "vkGetSemaphoreCounterValue",
            "vkResetQueryPool",
            "vkSignalSemaphore",
            "vkWaitSemaphores",
        ],
    ),
];

/// The launch extensions are not here, since the layer answers for their commands itself.
const OF_EXTENSIONS: [(&CStr, &[&str]); 3] = [
    (khr::external_memory_fd::NAME, &["vkGetMemoryFdKHR", "vkGetMemoryFdPropertiesKHR"]),
    (khr::external_semaphore_fd::NAME, &["vkGetSemaphoreFdKHR", "vkImportSemaphoreFdKHR"]),
    (ext::calibrated_timestamps::NAME, &["vkGetCalibratedTimestampsEXT"]),
];

pub struct HiddenCommands(Vec<&'static str>);

impl HiddenCommands {
    /// `is_added` says whether the layer has enabled an extension that the program did not.
    pub fn new(next: &Next, driver: &VulkanDriver, is_added: impl Fn(&CStr) -> bool) -> Self {
        // Some drivers give out every core command, whatever version the program asked for, and some programs rely on
        // that. Such a driver gives a command of 1.3 to this instance of 1.2.
        let ignores_versions = || {
            driver.properties.api_version >= vk::API_VERSION_1_3 && next.get_proc(c"vkCmdPipelineBarrier2").is_some()
        };
        let newer =
            OF_VERSIONS.iter().filter(|&&(version, _)| next.instance.programs_version < version && !ignores_versions());
        let added = OF_EXTENSIONS.iter().filter(|(extension, _)| is_added(extension));
        Self(newer.flat_map(|it| it.1).chain(added.flat_map(|it| it.1)).copied().collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(&name)
    }
}
