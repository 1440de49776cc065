//! Decides whether a device is served, and changes its create info to suit its profile.

use std::ffi::CStr;

use ash::{ext, khr, nv, nvx, vk};

use crate::{
    chain::{Chain, Valid, array},
    driver::{Api, Feature, VulkanDriver},
    error::{Error, Result},
    physical::{Physical, Service},
    profile::{CudaProfile, Profile, Sharing, Side, Wishes},
    settings::Route,
    trace,
};

type LaunchFeatures<'a> = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV<'a>;

/// The program's create info.
pub struct DeviceRequest<'a> {
    pub info: Valid<'a, vk::DeviceCreateInfo<'a>>,
    pub extensions: Vec<&'a CStr>,
}

/// The extensions and features that go down.
pub struct Amended<'a> {
    info: Valid<'a, vk::DeviceCreateInfo<'a>>,
    pub extensions: Vec<&'a CStr>,
    /// `None` while the program's own chain will do.
    chain: Option<Chain<'a>>,
    /// The same for `pEnabledFeatures`.
    core_features: Option<vk::PhysicalDeviceFeatures>,
}

impl<'a> DeviceRequest<'a> {
    pub fn wishes(&self, driver: &VulkanDriver) -> Wishes {
        let has = |name| self.extensions.contains(&name);
        let core = self.info.find::<vk::PhysicalDeviceVulkan12Features>().map(|it| it.buffer_device_address);
        let khr = self.info.find::<vk::PhysicalDeviceBufferDeviceAddressFeatures>().map(|it| it.buffer_device_address);
        let placed = self.info.find::<vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT>().map(|it| it.memory_map_placed);
        Wishes {
            apis: Api::ALL.into_iter().filter(|api| has(api.extension())).collect(),
            image_handles: has(nvx::image_view_handle::NAME),
            // Workaround "GFXReconstruct's wrappers": the layer's own query of descriptors' sizes would crash.
            descriptor_heaps: has(cuvee_ffi::heap::NAME) && !driver.is_behind_wrapping_gfxreconstruct(),
            core_addresses: core.or(khr) == Some(vk::TRUE),
            ext_addresses: has(ext::buffer_device_address::NAME),
            placed_maps: placed == Some(vk::TRUE),
            has_known_memory_commands: vk::api_version_minor(driver.properties.api_version) <= 4
                && self.extensions.iter().all(|&name| has_known_memory_commands(name)),
        }
    }

    /// A family in which the program asks for ordinary queues that compute. One that cannot draw is likely less busy.
    pub fn compute_family(&self, driver: &VulkanDriver) -> Option<u32> {
        // SAFETY: VUID-VkDeviceCreateInfo-pQueueCreateInfos-parameter makes this an array.
        let queues = unsafe { array(self.info.p_queue_create_infos, self.info.queue_create_info_count) };
        let can =
            |family: u32, work| driver.families.get(family as usize).is_some_and(|it| it.queue_flags.contains(work));
        let families = queues.iter().filter(|info| info.flags.is_empty()).map(|info| info.queue_family_index);
        families.filter(|&it| can(it, vk::QueueFlags::COMPUTE)).min_by_key(|&it| can(it, vk::QueueFlags::GRAPHICS))
    }

    /// `None` when the layer has no part in this device. Whatever the driver has by itself then keeps working.
    pub fn profile<'p>(&self, physical: &'p Physical) -> Result<Option<(Profile, &'p Service)>> {
        let driver = physical.driver();
        let wishes = self.wishes(driver);
        let has_own_handles = driver.launch_apis.contains(&Api::Nvx) || driver.takes_only_cubins();
        if wishes.apis.is_empty() && (!wishes.image_handles || has_own_handles) {
            return Ok(None);
        }
        let is_group =
            self.info.find::<vk::DeviceGroupDeviceCreateInfo>().is_some_and(|it| it.physical_device_count > 1);
        let service = match is_group {
            true => Err(Error::refused("a device made of several physical devices is not supported")),
            false => physical.service_for_device(),
        };
        let images = wishes.image_handles.then_some(nvx::image_view_handle::NAME);
        let mut wanted = wishes.apis.iter().map(|api| api.extension()).chain(images);
        match (service, wanted.find(|name| !driver.lists(name))) {
            // Where CUDA does not start, NVIDIA's driver still runs all that it would without the layer.
            (Ok(Service { cuda: None, .. }), None)
                if !driver.launch_apis.is_empty() && physical.settings.route == Route::Auto =>
            {
                Ok(None)
            }
            (Ok(_), _) if let Some((name, why)) = images.zip(physical.obstacle_to_image_handles()) => {
                Err(not_available(name, driver, Error::refused(why)))
            }
            (Ok(service), _) => {
                let settings = &physical.settings;
                let profile =
                    Profile::new(driver, &service.offer, &wishes, settings, settings.client_abi(), trace::is_on());
                Ok(Some((profile, service)))
            }
            (Err(_), None) => Ok(None),
            (Err(reason), Some(name)) => Err(not_available(name, driver, reason)),
        }
    }

    /// What goes down for a device with this profile, or with none.
    pub fn amend(&self, driver: &VulkanDriver, profile: Option<&Profile>) -> Result<Amended<'a>> {
        let mut amended =
            Amended { info: self.info, extensions: self.extensions.clone(), chain: None, core_features: None };
        if !driver.lists(ext::tooling_info::NAME) {
            amended.disable(ext::tooling_info::NAME);
        }
        match profile {
            Some(profile) => amended.prepare(profile)?,
            None if !driver.lists(Api::Nv.extension()) && self.info.find::<LaunchFeatures>().is_some() => {
                amended.chain()?.remove::<LaunchFeatures>();
            }
            None => {}
        }
        Ok(amended)
    }
}

/// Whether each of an extension's commands and structs that name memory has a hook, or cannot be given a slot.
fn has_known_memory_commands(extension: &CStr) -> bool {
    const HOOKED: [&CStr; 4] = [
        khr::bind_memory2::NAME,
        khr::map_memory2::NAME,
        khr::buffer_device_address::NAME,
        ext::pageable_device_local_memory::NAME,
    ];
    const ONLY_FOR_EXPORTS: [&CStr; 2] = [khr::external_memory_fd::NAME, nv::external_memory_rdma::NAME];
    HOOKED.contains(&extension)
        || ONLY_FOR_EXPORTS.contains(&extension)
        || extension.to_str().is_ok_and(|name| cuvee_ffi::extensions::WITHOUT_MEMORY.binary_search(&name).is_ok())
}

pub fn not_available(extension: &CStr, driver: &VulkanDriver, reason: Error) -> Error {
    let message = format!("{extension:?} is not available on {}: {reason}", driver.name);
    Error::new(vk::Result::ERROR_EXTENSION_NOT_PRESENT, message)
}

impl<'a> Amended<'a> {
    /// Lends `call` the create info for the next layer.
    pub fn with_info<T>(&mut self, call: impl FnOnce(&vk::DeviceCreateInfo) -> T) -> T {
        let names: Vec<_> = self.extensions.iter().map(|name| name.as_ptr()).collect();
        let p_next = self.chain.as_mut().map_or(self.info.p_next, Chain::head);
        let p_enabled_features = self.core_features.as_ref().map_or(self.info.p_enabled_features, std::ptr::from_ref);
        call(&vk::DeviceCreateInfo { p_next, p_enabled_features, ..*self.info }.enabled_extension_names(&names))
    }

    fn prepare(&mut self, profile: &Profile) -> Result<()> {
        // Only the extensions by which launches go down in band are left.
        Api::ALL.into_iter().for_each(|api| self.disable(api.extension()));
        self.chain()?.remove::<LaunchFeatures>();
        for api in profile.native.iter().flat_map(|native| profile.apis.iter().map(|&api| native.driver_api(api))) {
            self.enable(api.extension());
            if api == Api::Nv {
                self.chain()?.get_or_add::<LaunchFeatures>().cuda_kernel_launch_features = vk::TRUE;
            }
        }
        if profile.image_handles.is_some_and(|side| side != Side::Native) {
            self.disable(nvx::image_view_handle::NAME);
        }
        if profile.may_cut() {
            self.enable_feature(Feature::TIMELINES)?;
        }
        if profile.times_launches() {
            self.enable(ext::calibrated_timestamps::NAME);
            self.enable_feature(Feature::HOST_QUERY_RESET)?;
        }
        if let Some(shader) = &profile.shader {
            self.use_core_addresses()?;
            shader.support.most_views().into_iter().for_each(|_| self.enable(khr::format_feature_flags2::NAME));
            shader.support.features.iter().try_for_each(|&feature| self.enable_feature(feature))?;
        }
        profile.cuda.map_or(Ok(()), |cuda| self.prepare_cuda(&cuda))
    }

    fn prepare_cuda(&mut self, cuda: &CudaProfile) -> Result<()> {
        if cuda.sharing.is_some() {
            self.use_core_addresses()?;
        }
        if cuda.sharing == Some(Sharing::Exported) {
            self.enable_feature(Feature::CHOSEN_ADDRESSES)?;
            self.enable(khr::external_memory_fd::NAME);
        }
        if cuda.exports_semaphores {
            self.enable(khr::external_semaphore_fd::NAME);
        }
        Ok(())
    }

    /// The EXT feature cannot be enabled beside the core one.
    fn use_core_addresses(&mut self) -> Result<()> {
        self.chain()?.remove::<vk::PhysicalDeviceBufferDeviceAddressFeaturesEXT>();
        self.disable(ext::buffer_device_address::NAME);
        self.enable_feature(Feature::ADDRESSES)
    }

    /// It goes into whichever struct the program has for it, since a create info may not have two.
    fn enable_feature(&mut self, feature: Feature) -> Result<()> {
        feature.extension.into_iter().for_each(|extension| self.enable(extension));
        let chain = self.chain()?;
        let flag = feature.in_version.filter(|flag| chain.has(flag.s_type)).unwrap_or(feature.own);
        if flag.s_type != vk::StructureType::PHYSICAL_DEVICE_FEATURES_2 || chain.has(flag.s_type) {
            *chain.flag(flag) = vk::TRUE;
            return Ok(());
        }
        // SAFETY: VUID-VkDeviceCreateInfo-pEnabledFeatures-parameter makes the pointer null or valid.
        let given = unsafe { self.info.p_enabled_features.as_ref() }.copied();
        let mut alone = Chain::default();
        alone.get_or_add::<vk::PhysicalDeviceFeatures2>().features = self.core_features.or(given).unwrap_or_default();
        *alone.flag(flag) = vk::TRUE;
        self.core_features = alone.get::<vk::PhysicalDeviceFeatures2>().map(|all| all.features);
        Ok(())
    }

    fn chain(&mut self) -> Result<&mut Chain<'a>> {
        match &mut self.chain {
            Some(chain) => Ok(chain),
            empty => Ok(empty.insert(self.info.chain()?)),
        }
    }

    fn enable(&mut self, extension: &'static CStr) {
        if !self.extensions.contains(&extension) {
            self.extensions.push(extension);
        }
    }

    fn disable(&mut self, extension: &CStr) {
        self.extensions.retain(|&name| name != extension);
    }
}
