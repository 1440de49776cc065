//! What the Vulkan driver offers by itself, which is asked once for each physical device.

mod descriptors;
mod features;
mod subgroup;

use std::{borrow::Cow, ffi::CStr, ptr};

use ash::vk;
pub use descriptors::DescriptorLimits;

pub use self::{features::Feature, subgroup::Reported};
use crate::{error::Error, next::NextInstance, settings::LAYER_NAME};

/// One of the two launch extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Nv,
    Nvx,
}

impl Api {
    pub const ALL: [Self; 2] = [Self::Nv, Self::Nvx];

    pub const fn extension(self) -> &'static CStr {
        match self {
            Self::Nv => ash::nv::cuda_kernel_launch::NAME,
            Self::Nvx => ash::nvx::binary_import::NAME,
        }
    }

    pub const fn launch_command(self) -> &'static CStr {
        match self {
            Self::Nv => c"vkCmdCudaLaunchKernelNV",
            Self::Nvx => c"vkCmdCuLaunchKernelNVX",
        }
    }
}

#[derive(Default)]
pub struct VulkanDriver {
    pub name: String,
    pub properties: vk::PhysicalDeviceProperties,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub extensions: Vec<vk::ExtensionProperties>,
    pub families: Vec<vk::QueueFamilyProperties>,
    /// Those that it has, of the ones that the layer knows.
    pub features: Vec<Feature>,
    pub float_controls: vk::PhysicalDeviceFloatControlsProperties<'static>,
    pub uuid: [u8; 16],
    pub id: vk::DriverId,
    /// It is NVIDIA's own, and not NVK or another driver of the same GPUs.
    pub is_nvidias: bool,
    /// The launch extensions that in-band launches may use.
    pub launch_apis: Vec<Api>,
    pub can_choose_addresses: bool,
    /// What it lacks that every route needs.
    pub shortcoming: Option<&'static str>,
    pub subgroups: Reported,
    pub descriptors: DescriptorLimits,
    pub tools: Vec<vk::PhysicalDeviceToolProperties<'static>>,
}

// SAFETY: the only pointers in it are the `pNext` of the tools and the float controls, which are null.
unsafe impl Send for VulkanDriver {}
// SAFETY: as above.
unsafe impl Sync for VulkanDriver {}

impl VulkanDriver {
    /// # Safety
    /// `handle` must belong to the live instance `next`.
    pub unsafe fn query(next: &NextInstance, handle: vk::PhysicalDevice) -> Self {
        // SAFETY: the caller vouches for the handle, and these are Vulkan 1.0 queries.
        let mut driver = unsafe {
            Self {
                properties: next.core.get_physical_device_properties(handle),
                memory: next.core.get_physical_device_memory_properties(handle),
                families: next.core.get_physical_device_queue_family_properties(handle),
                extensions: next.core.enumerate_device_extension_properties(handle).unwrap_or_default(),
                shortcoming: Some("its Vulkan driver is older than Vulkan 1.2"),
                ..Self::default()
            }
        };
        driver.name = driver.properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned();
        // SAFETY: the caller vouches for the handle.
        unsafe {
            driver.subgroups = Reported::query(next, handle, &driver);
            driver.query_tools(next, handle);
            if driver.properties.api_version >= vk::API_VERSION_1_2 {
                driver.query_version_1_2(next, handle);
            }
        }
        driver
    }

    /// Whether the extension is listed below the layer. That proves little: the loader adds those of implicit layers.
    pub fn lists(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|listed| listed.extension_name_as_c_str() == Ok(extension))
    }

    /// Whether it has the NVX extensions for machine code alone, as NVK does.
    pub fn takes_only_cubins(&self) -> bool {
        self.id == vk::DriverId::MESA_NVK && self.lists(Api::Nvx.extension())
    }

    pub fn memory_properties(&self, info: &vk::MemoryAllocateInfo) -> vk::MemoryPropertyFlags {
        self.memory.memory_types[info.memory_type_index as usize].property_flags
    }

    pub fn is_cpu(&self) -> bool {
        self.properties.device_type == vk::PhysicalDeviceType::CPU
    }

    /// Whether another copy of Cuvee, such as the ICD shim, already serves the device.
    pub fn is_behind_cuvee(&self) -> bool {
        self.is_behind(LAYER_NAME)
    }

    /// Whether this layer is below, by its own report.
    pub fn is_behind(&self, layer: &CStr) -> bool {
        self.tools.iter().any(|tool| tool.layer_as_c_str() == Ok(layer))
    }

    /// Whether a capture tool is below, whose `vkMapMemory` may give a copy of the memory.
    pub fn is_captured(&self) -> bool {
        self.tools.iter().any(|tool| tool.purposes.contains(vk::ToolPurposeFlags::TRACING))
    }

    /// GFXReconstruct wraps handles before version 1.
    pub fn is_behind_wrapping_gfxreconstruct(&self) -> bool {
        self.tools.iter().any(|tool| {
            tool.name_as_c_str() == Ok(c"GFXReconstruct")
                && tool.version_as_c_str().is_ok_and(|version| version.to_bytes().starts_with(b"0."))
        })
    }

    /// The name of a tool below that says that it changes the driver's features.
    pub fn tool_that_hides(&self) -> Option<Cow<'_, str>> {
        let tool = self.tools.iter().find(|tool| tool.purposes.contains(vk::ToolPurposeFlags::MODIFYING_FEATURES))?;
        Some(tool.name_as_c_str().unwrap_or_default().to_string_lossy())
    }

    /// Adds such a tool to an error about what the driver lacks, which may then not be the driver's doing.
    pub fn suspect_tool(&self, error: Error) -> Error {
        let Some(tool) = self.tool_that_hides() else { return error };
        let hint = "is below Cuvee, and may hide what the driver has; run the program without it";
        Error::new(error.code(), format_args!("{error}. {tool} {hint}"))
    }

    unsafe fn query_version_1_2(&mut self, next: &NextInstance, handle: vk::PhysicalDevice) {
        let (mut id, mut maker) =
            (vk::PhysicalDeviceIDProperties::default(), vk::PhysicalDeviceDriverProperties::default());
        let mut features = vk::PhysicalDeviceVulkan12Features::default();
        let mut descriptors = vk::PhysicalDeviceDescriptorIndexingProperties::default();
        let mut launch = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV::default();
        // SAFETY: the handle is valid, and drivers pass over a struct that they do not know.
        unsafe {
            let mut properties = vk::PhysicalDeviceProperties2::default()
                .push_next(&mut id)
                .push_next(&mut maker)
                .push_next(&mut descriptors);
            next.core.get_physical_device_properties2(handle, &mut properties);
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut self.float_controls);
            next.core.get_physical_device_properties2(handle, &mut properties);
            let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut features).push_next(&mut launch);
            next.core.get_physical_device_features2(handle, &mut all);
            self.features = Feature::query(next, handle, self);
        }
        (self.uuid, self.id) = (id.device_uuid, maker.driver_id);
        self.descriptors = DescriptorLimits::new(&descriptors);
        self.can_choose_addresses = features.buffer_device_address_capture_replay == vk::TRUE;

        self.is_nvidias = maker.driver_id == vk::DriverId::NVIDIA_PROPRIETARY;

        let is_real = |api: Api| match api {
            Api::Nv => launch.cuda_kernel_launch_features == vk::TRUE,
            Api::Nvx => self.is_nvidias,
        };
        self.launch_apis = Api::ALL.into_iter().filter(|&api| self.lists(api.extension()) && is_real(api)).collect();
        self.shortcoming = if self.is_behind_cuvee() {
            Some("another copy of Cuvee serves it")
        } else if features.timeline_semaphore == vk::FALSE || features.buffer_device_address == vk::FALSE {
            Some("its Vulkan driver lacks timeline semaphores or buffer device addresses")
        } else {
            None
        };
    }

    unsafe fn query_tools(&mut self, next: &NextInstance, handle: vk::PhysicalDevice) {
        let Some(list) = next.tools else { return };
        // SAFETY: the handle is valid, and the array has room for the count.
        unsafe {
            let mut count = 0;
            if list(handle, &mut count, ptr::null_mut()) == vk::Result::SUCCESS {
                self.tools = vec![Default::default(); count as usize];
                let result = list(handle, &mut count, self.tools.as_mut_ptr());
                self.tools.truncate(if result.as_raw() < 0 { 0 } else { count as usize });
            }
        }
    }
}
