//! The logical device.

use std::ffi::CStr;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ash::vk;
use parking_lot::Mutex;

use crate::launch::Launcher;
use crate::{Adapter, Api};

/// What to ask of a new device.
///
/// Buffer addresses and timeline semaphores are always enabled, and so are `synchronization2`, dynamic rendering,
/// private data, `maintenance4` and host query reset where the device has them.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// The extension that launches kernels, if any.
    pub api: Option<Api>,
    pub extensions: Vec<&'static CStr>,
    pub features: vk::PhysicalDeviceFeatures,
    /// Takes up to two queues from every family that can compute, instead of one queue in all.
    pub many_queues: bool,
}

impl DeviceOptions {
    pub fn new(api: Api) -> Self {
        Self { api: Some(api), ..Self::default() }
    }

    pub fn extension(mut self, name: &'static CStr) -> Self {
        self.extensions.push(name);
        self
    }
}

/// A `VkDevice`. Clones share it.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    raw: ash::Device,
    adapter: Adapter,
    launcher: Option<Launcher>,
    queues: Vec<QueueSlot>,
}

pub(crate) struct QueueSlot {
    pub family: u32,
    /// Vulkan wants the calls on one queue serialised.
    pub handle: Mutex<vk::Queue>,
}

impl Adapter {
    pub fn open(&self, options: &DeviceOptions) -> Result<Device> {
        self.open_with(options, &mut [])
    }

    /// Like `open`, with the feature structs of further extensions.
    pub fn open_with(
        &self,
        options: &DeviceOptions,
        more: &mut [&mut dyn vk::ExtendsDeviceCreateInfo],
    ) -> Result<Device> {
        ensure!(self.api_version() >= vk::API_VERSION_1_2, "{} lacks Vulkan 1.2", self.name());
        let names: Vec<_> = options.api.map(Api::extension).into_iter().chain(options.extensions.clone()).collect();
        for name in &names {
            ensure!(self.offers(name), "{} does not offer {}", self.name(), name.to_string_lossy());
        }
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let queues = self.queue_infos(options.many_queues)?;
        let offered: vk::PhysicalDeviceVulkan12Features<'_> = self.features();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .buffer_device_address(true)
            .timeline_semaphore(true)
            .host_query_reset(offered.host_query_reset == vk::TRUE);
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default()
            .synchronization2(true)
            .dynamic_rendering(true)
            .maintenance4(true)
            .private_data(true);
        let mut launch = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV::default().cuda_kernel_launch_features(true);
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&names)
            .enabled_features(&options.features)
            .push_next(&mut v12);
        if self.api_version() >= vk::API_VERSION_1_3 {
            info = info.push_next(&mut v13);
        }
        if options.api == Some(Api::Nv) {
            info = info.push_next(&mut launch);
        }
        for features in more {
            info = info.push_next(*features);
        }
        // SAFETY: `info` points at live locals and at the caller's borrowed structs.
        unsafe { self.open_raw(&info, options.api) }
    }

    /// Queue requests for `DeviceOptions::many_queues`. The first is of a family that also draws, if there is one.
    pub fn queue_infos(&self, many: bool) -> Result<Vec<vk::DeviceQueueCreateInfo<'static>>> {
        let mut families: Vec<_> = (0..).zip(&self.families).collect();
        families.retain(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
        ensure!(!families.is_empty(), "{} has no compute queue", self.name());
        families.sort_by_key(|(_, family)| !family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        families.truncate(if many { usize::MAX } else { 1 });
        let request = |(index, family): (u32, &vk::QueueFamilyProperties)| {
            let priorities: &[f32] = if many && family.queue_count > 1 { &[1.0, 1.0] } else { &[1.0] };
            vk::DeviceQueueCreateInfo::default().queue_family_index(index).queue_priorities(priorities)
        };
        Ok(families.into_iter().map(request).collect())
    }

    /// Creates a device from the caller's own description.
    ///
    /// # Safety
    /// `info` is valid for `vkCreateDevice`, and enables the extension of `api`.
    pub unsafe fn open_raw(&self, info: &vk::DeviceCreateInfo<'_>, api: Option<Api>) -> Result<Device> {
        let messages = self.instance.messages();
        let seen = messages.count();
        // SAFETY: the caller vouches for `info`.
        let raw = unsafe { self.instance.create_device(self.handle, info, None) }
            .map_err(|result| messages.explain(result, "vkCreateDevice", seen))?;
        // SAFETY: a valid `info` has this many queue requests, and at least one.
        let requests =
            unsafe { std::slice::from_raw_parts(info.p_queue_create_infos, info.queue_create_info_count as _) };
        let queues = requests
            .iter()
            .flat_map(|request| (0..request.queue_count).map(|index| (request.queue_family_index, index)))
            .map(|(family, index)| QueueSlot {
                family,
                // SAFETY: the device was created with this queue.
                handle: Mutex::new(unsafe { raw.get_device_queue(family, index) }),
            })
            .collect();
        let launcher = api.map(|api| Launcher::load(api, &self.instance, &raw));
        Ok(Device(Arc::new(Inner { raw, adapter: self.clone(), launcher, queues })))
    }
}

impl Device {
    pub fn adapter(&self) -> &Adapter {
        &self.0.adapter
    }

    /// The extension through which this device launches kernels.
    pub fn api(&self) -> Option<Api> {
        self.0.launcher.as_ref().map(Launcher::api)
    }

    pub fn wait_idle(&self) -> Result<()> {
        let _queues: Vec<_> = self.0.queues.iter().map(|queue| queue.handle.lock()).collect();
        // SAFETY: every queue is locked, as the call requires.
        self.call("vkDeviceWaitIdle", || unsafe { self.device_wait_idle() })
    }

    /// Makes a Vulkan call. If it fails, the error names it and quotes what the debug messenger heard meanwhile.
    pub fn call<T>(&self, name: &str, call: impl FnOnce() -> Result<T, vk::Result>) -> Result<T> {
        let messages = self.adapter().instance.messages();
        let seen = messages.count();
        call().map_err(|result| messages.explain(result, name, seen))
    }

    pub(crate) fn launcher(&self) -> Result<&Launcher> {
        self.0.launcher.as_ref().context("the device was opened without a kernel-launch extension")
    }

    pub(crate) fn queue_slots(&self) -> &[QueueSlot] {
        &self.0.queues
    }
}

impl Deref for Device {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.0.raw
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: every child holds a clone of the device, so none is left. A lost device can be destroyed too, so
        // the result of the wait does not matter.
        unsafe {
            let _ = self.raw.device_wait_idle();
            self.raw.destroy_device(None);
        }
    }
}
