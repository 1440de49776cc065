//! A physical device, and what can be asked of it before it is opened.

use std::ffi::CStr;
use std::fmt;

use anyhow::{Context, Result, bail};
use ash::{ext, vk};

use crate::{Api, Instance, LAYER_NAME};

/// A `VkPhysicalDevice` with its most used properties.
#[derive(Clone)]
pub struct Adapter {
    pub instance: Instance,
    pub handle: vk::PhysicalDevice,
    pub properties: vk::PhysicalDeviceProperties,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub families: Vec<vk::QueueFamilyProperties>,
    pub extensions: Vec<vk::ExtensionProperties>,
}

/// Where Cuvee runs a device's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Both `Cuda` and `Inband`, chosen for each run of launches.
    Auto,
    Cuda,
    Soft,
    Inband,
    Shader,
}

impl Route {
    const NAMES: [(Self, &str); 5] = [
        (Self::Auto, "auto"),
        (Self::Cuda, "cuda"),
        (Self::Soft, "soft"),
        (Self::Inband, "inband"),
        (Self::Shader, "shader"),
    ];
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(route, _)| route == self).map_or("", |(_, name)| name))
    }
}

/// What the layer says about a device, through `vkGetPhysicalDeviceToolProperties`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayerStatus {
    /// `None` when no route serves the device.
    pub route: Option<Route>,
    /// More about the route, or why there is none and what to do about it.
    pub detail: String,
}

impl LayerStatus {
    fn parse(description: &str) -> Self {
        let (head, detail) = description.split_once(';').unwrap_or((description, ""));
        let route = Route::NAMES.iter().find(|(_, name)| head.strip_prefix("route=") == Some(name));
        Self { route: route.map(|(route, _)| *route), detail: detail.trim().to_owned() }
    }
}

impl Instance {
    /// Every physical device, in the loader's order.
    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        // SAFETY: the instance is alive.
        let handles = unsafe { self.enumerate_physical_devices() }.context("vkEnumeratePhysicalDevices")?;
        handles.into_iter().map(|handle| Adapter::new(self, handle)).collect()
    }

    /// The physical device that `choice` names, by its index or by part of its name. With no choice: one that
    /// launches kernels if there is any, and a GPU before a CPU.
    pub fn adapter(&self, choice: Option<&str>) -> Result<Adapter> {
        let adapters = self.adapters()?;
        let found = match choice.map(|text| (text.parse::<usize>(), text.to_lowercase())) {
            Some((Ok(index), _)) if index < adapters.len() => adapters.get(index),
            Some((_, part)) => adapters.iter().find(|adapter| adapter.name().to_lowercase().contains(&part)),
            None => adapters.iter().min_by_key(|it| (!it.offers_api(Api::Nv) && !it.offers_api(Api::Nvx), it.is_cpu())),
        };
        if let Some(adapter) = found {
            return Ok(adapter.clone());
        }
        let names: Vec<_> = adapters.iter().enumerate().map(|(index, it)| format!("{index}: {}", it.name())).collect();
        match choice {
            Some(choice) if !names.is_empty() => bail!("no device matches `{choice}`; there is {}", names.join(", ")),
            _ => bail!("Vulkan has no device; install a driver, such as Mesa's lavapipe"),
        }
    }
}

impl Adapter {
    fn new(instance: &Instance, handle: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: plain queries of a handle that this instance enumerated.
        unsafe {
            Ok(Self {
                instance: instance.clone(),
                handle,
                properties: instance.get_physical_device_properties(handle),
                memory: instance.get_physical_device_memory_properties(handle),
                families: instance.get_physical_device_queue_family_properties(handle),
                extensions: instance.enumerate_device_extension_properties(handle).context("listing extensions")?,
            })
        }
    }

    pub fn name(&self) -> String {
        self.properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The driver's name and version, where the device has Vulkan 1.2.
    pub fn driver(&self) -> Option<String> {
        (self.api_version() >= vk::API_VERSION_1_2).then(|| {
            let driver: vk::PhysicalDeviceDriverProperties<'_> = self.query();
            let parts = [driver.driver_name_as_c_str(), driver.driver_info_as_c_str()];
            parts.map(|part| part.unwrap_or_default().to_string_lossy()).join(" ").trim().to_owned()
        })
    }

    pub fn is_cpu(&self) -> bool {
        self.properties.device_type == vk::PhysicalDeviceType::CPU
    }

    /// The newest Vulkan version that both the instance and the device have.
    pub fn api_version(&self) -> u32 {
        self.properties.api_version.min(self.instance.api_version())
    }

    /// The revision of a device extension, if it is offered.
    pub fn revision(&self, extension: &CStr) -> Option<u32> {
        let offer = self.extensions.iter().find(|offer| offer.extension_name_as_c_str() == Ok(extension));
        offer.map(|offer| offer.spec_version)
    }

    pub fn offers(&self, extension: &CStr) -> bool {
        self.revision(extension).is_some()
    }

    pub fn offers_api(&self, api: Api) -> bool {
        self.offers(api.extension())
    }

    /// The Vulkan 1.0 features.
    pub fn core_features(&self) -> vk::PhysicalDeviceFeatures {
        // SAFETY: a plain query of a live handle.
        unsafe { self.instance.get_physical_device_features(self.handle) }
    }

    /// Queries one struct that extends `VkPhysicalDeviceFeatures2`. Needs Vulkan 1.1.
    pub fn features<T: vk::ExtendsPhysicalDeviceFeatures2 + Default>(&self) -> T {
        let mut features = T::default();
        let mut head = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
        // SAFETY: the chain is two initialised locals.
        unsafe { self.instance.get_physical_device_features2(self.handle, &mut head) };
        features
    }

    /// Queries one struct that extends `VkPhysicalDeviceProperties2`. Needs Vulkan 1.1.
    pub fn query<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(&self) -> T {
        let mut properties = T::default();
        let mut head = vk::PhysicalDeviceProperties2::default().push_next(&mut properties);
        // SAFETY: the chain is two initialised locals.
        unsafe { self.instance.get_physical_device_properties2(self.handle, &mut head) };
        properties
    }

    /// The compute capability as (major, minor), where `VK_NV_cuda_kernel_launch` is offered.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        self.offers_api(Api::Nv).then(|| {
            let properties: vk::PhysicalDeviceCudaKernelLaunchPropertiesNV<'_> = self.query();
            (properties.compute_capability_major, properties.compute_capability_minor)
        })
    }

    /// The tools that are active on this device.
    pub fn tools(&self) -> Result<Vec<vk::PhysicalDeviceToolProperties<'static>>> {
        let get = if self.api_version() >= vk::API_VERSION_1_3 {
            self.instance.fp_v1_3().get_physical_device_tool_properties
        } else if self.offers(ext::tooling_info::NAME) {
            let extension = ext::tooling_info::Instance::new(self.instance.entry(), &self.instance);
            extension.fp().get_physical_device_tool_properties_ext
        } else {
            return Ok(Vec::new());
        };
        let mut count = 0;
        // SAFETY: a null array asks for the count.
        unsafe { get(self.handle, &mut count, std::ptr::null_mut()) }.result().context("counting tools")?;
        let mut tools = vec![vk::PhysicalDeviceToolProperties::default(); count as usize];
        // SAFETY: `tools` has `count` initialised elements.
        unsafe { get(self.handle, &mut count, tools.as_mut_ptr()) }.result().context("listing tools")?;
        tools.truncate(count as usize);
        Ok(tools)
    }

    /// What Cuvee's layer says about this device, or `None` if the layer is not loaded.
    pub fn layer_status(&self) -> Result<Option<LayerStatus>> {
        let tools = self.tools()?;
        let tool = tools.iter().find(|tool| tool.layer_as_c_str() == Ok(LAYER_NAME));
        Ok(tool.map(|tool| LayerStatus::parse(&tool.description_as_c_str().unwrap_or_default().to_string_lossy())))
    }

    /// The first memory type among `allowed` that has all of `flags`.
    pub fn memory_type(&self, allowed: u32, flags: vk::MemoryPropertyFlags) -> Option<u32> {
        let types = (0..).zip(self.memory.memory_types_as_slice());
        types
            .filter(|(index, kind)| allowed & (1 << index) != 0 && kind.property_flags.contains(flags))
            .map(|it| it.0)
            .next()
    }
}
