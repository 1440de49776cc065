//! A physical device: whether a route serves it, and what the layer reports about it.

use std::{
    ffi::CString,
    sync::{Arc, OnceLock},
};

use ash::{ext, nvx, prelude::VkResult, vk};

use crate::{
    chain::Output,
    driver::{Api, VulkanDriver},
    error::{Error, Result},
    next::NextInstance,
    profile::{self, Offer, ShaderSupport, Side},
    settings::{ClientAbi, LAYER_NAME, Route, Settings, Subgroup, Vendor},
    side::cuda::{self, Fallback},
    vendor::{self, VendorSwap},
};

/// The revision of both launch extensions that the layer implements.
const LAUNCH_REVISION: u32 = 2;
/// Those of `VK_NVX_image_view_handle`. Revision 4 adds handles for places in descriptor heaps.
const CUDA_HANDLE_REVISION: u32 = 3;
const SHADER_HANDLE_REVISION: u32 = 4;

/// Who has made the instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// DXVK or vkd3d-proton. They enable NVX whenever it is listed, and most of their games never launch a kernel.
    Direct3D,
    Other,
}

pub struct Physical {
    pub handle: vk::PhysicalDevice,
    pub next: Arc<NextInstance>,
    pub settings: Arc<Settings>,
    engine: Engine,
    driver: OnceLock<Arc<VulkanDriver>>,
    service: OnceLock<Result<Service>>,
    vendor_swap: OnceLock<Option<VendorSwap>>,
}

/// What serves a physical device.
pub struct Service {
    pub offer: Offer,
    /// `None` where kernels run as shaders.
    pub cuda: Option<cuda::Device>,
    /// Why shaders stand in for CUDA, on NVIDIA's own driver.
    cuda_failure: Option<Error>,
}

impl Physical {
    /// # Safety
    /// `handle` must belong to the instance `next`, which must outlive all use of the result.
    pub unsafe fn new(
        handle: vk::PhysicalDevice,
        next: Arc<NextInstance>,
        settings: Arc<Settings>,
        engine: Engine,
    ) -> Self {
        let (driver, service, vendor_swap) = Default::default();
        Self { handle, next, settings, engine, driver, service, vendor_swap }
    }

    pub fn driver(&self) -> &Arc<VulkanDriver> {
        // SAFETY: `new` requires a valid handle.
        self.driver.get_or_init(|| Arc::new(unsafe { VulkanDriver::query(&self.next, self.handle) }))
    }

    /// What serves the device, or why nothing does. The first call may start the CUDA driver.
    pub fn service(&self) -> Result<&Service> {
        self.service_or(if self.engine == Engine::Direct3D { Fallback::Soft } else { Fallback::None })
    }

    /// The same, for a program that enables an extension which may have been listed on trust.
    pub fn service_for_device(&self) -> Result<&Service> {
        self.service_or(Fallback::Soft)
    }

    fn service_or(&self, fallback: Fallback) -> Result<&Service> {
        let service = self.service.get_or_init(|| {
            let name = &self.driver().name;
            let found = self.check_without_cuda().and_then(|()| self.find_service(fallback));
            found
                .map_err(|error| self.driver().suspect_tool(error))
                .inspect(|service| match (&service.cuda, &service.cuda_failure) {
                    (Some(cuda), _) => {
                        tracing::info!("{name} is paired with CUDA device {}, {}", cuda.ordinal, cuda.name)
                    }
                    (None, Some(error)) => tracing::info!("{name} runs kernels as shaders, since {error}"),
                    (None, None) => tracing::info!("{name} runs kernels as shaders"),
                })
                .inspect_err(|error| tracing::info!("{name} has no route: {error}"))
        });
        service.as_ref().map_err(Error::clone)
    }

    fn check_without_cuda(&self) -> Result<()> {
        let (driver, route) = (self.driver(), self.settings.route);
        let obstacle = match route {
            Route::InBand if driver.launch_apis.is_empty() => {
                Some("CUVEE_ROUTE is inband, but the Vulkan driver has no launch path of its own; unset it")
            }
            Route::Auto if self.engine == Engine::Direct3D && driver.launch_apis.contains(&Api::Nvx) => Some(
                "DXVK and vkd3d-proton gain nothing from Cuvee on a driver that has the NVX extensions itself; \
                 set CUVEE_ROUTE=cuda to serve them all the same",
            ),
            Route::Auto if self.engine == Engine::Direct3D && driver.takes_only_cubins() => Some(
                "DXVK and vkd3d-proton are left to a driver that has the NVX extensions itself; \
                 set CUVEE_ROUTE=shader to serve them all the same",
            ),
            _ => None,
        };
        driver.shortcoming.or(obstacle).map_or(Ok(()), |obstacle| Err(Error::refused(obstacle)))
    }

    /// `auto` takes shaders on a GPU that CUDA cannot serve, unless its driver has the NV extension itself.
    fn find_service(&self, fallback: Fallback) -> Result<Service> {
        let (driver, route) = (self.driver(), self.settings.route);
        let shaders = |cuda_failure: Option<Error>| match (ShaderSupport::of(driver), cuda_failure) {
            (Ok(support), cuda_failure) => {
                Ok(Service { offer: support.offer(driver, route), cuda: None, cuda_failure })
            }
            (Err(why), Some(error)) => Err(Error::refused(format!("{error}. Nor can kernels run as shaders: {why}"))),
            (Err(why), None) => Err(Error::refused(format!("kernels cannot run as shaders: {why}"))),
        };
        match route {
            Route::Shader => shaders(None),
            Route::Auto if !driver.is_cpu() && !driver.launch_apis.contains(&Api::Nv) => {
                self.pair(fallback).or_else(|error| shaders(driver.is_nvidias.then_some(error)))
            }
            _ => self.pair(fallback),
        }
    }

    fn pair(&self, fallback: Fallback) -> Result<Service> {
        let (cuda, pairing) = cuda::pair(self.driver(), &self.settings, fallback)?;
        let offer = Offer {
            sides: profile::sides_for(self.driver(), self.settings.route),
            capability: cuda.capability,
            warp_size: cuda.warp_size,
            limits: cuda.limits,
            pairing: Some(pairing),
            shader: None,
        };
        Ok(Service { offer, cuda: Some(cuda), cuda_failure: None })
    }

    /// Every Wine process lists extensions, and few launch a kernel. So where a route is all but sure to be found,
    /// NVIDIA's libcuda is not started to make sure: a driver with its own path comes with it, and a CPU driver has
    /// softcuda.
    pub fn is_served(&self) -> bool {
        let is_expected = || match self.driver().is_cpu() {
            true => self.settings.route == Route::Auto && cuda::has_softcuda(),
            false => profile::sides_for(self.driver(), self.settings.route).contains(Side::Native),
        };
        let is_open = self.service.get().is_none() && self.settings.cuda_library.is_none();
        (is_open && self.check_without_cuda().is_ok() && is_expected()) || self.service().is_ok()
    }

    fn has_native_side(&self) -> bool {
        let (driver, route) = (self.driver(), self.settings.route);
        profile::sides_for(driver, route).contains(Side::Native) || (route == Route::Auto && driver.takes_only_cubins())
    }

    /// Why the shaders that have been found to serve the device cannot make the image handles that they would have to.
    pub fn obstacle_to_image_handles(&self) -> Option<&str> {
        let offer = &self.service.get()?.as_ref().ok()?.offer;
        offer.shader.as_ref().filter(|_| !offer.sides.contains(Side::Native))?.images.as_ref().err().map(String::as_str)
    }

    /// The driver's extensions, and the layer's. The driver is asked each time, so that its failure reaches the program.
    pub fn extensions(&self) -> VkResult<Vec<vk::ExtensionProperties>> {
        // SAFETY: `new` requires a valid handle.
        let mut extensions = unsafe { self.next.core.enumerate_device_extension_properties(self.handle) }?;
        let mut added = vec![(ext::tooling_info::NAME, 1)];
        if self.is_served() {
            added.extend(Api::ALL.map(|api| (api.extension(), LAUNCH_REVISION)));
            if !self.has_native_side() {
                // The handles are the layer's, so the driver's revision does not count.
                extensions.retain(|listed| listed.extension_name_as_c_str() != Ok(nvx::image_view_handle::NAME));
                if self.obstacle_to_image_handles().is_none() {
                    let on_shaders = matches!(self.service.get(), Some(Ok(Service { cuda: None, .. })));
                    let revision = if on_shaders { SHADER_HANDLE_REVISION } else { CUDA_HANDLE_REVISION };
                    added.push((nvx::image_view_handle::NAME, revision));
                }
            }
        }
        for (name, revision) in added {
            match extensions.iter_mut().find(|listed| listed.extension_name_as_c_str() == Ok(name)) {
                Some(listed) => listed.spec_version = listed.spec_version.max(revision),
                None => {
                    extensions.extend(vk::ExtensionProperties::default().spec_version(revision).extension_name(name))
                }
            }
        }
        Ok(extensions)
    }

    /// Changes the features that the driver has filled in.
    pub fn amend_features(&self, chain: &mut Output) {
        if let Some(features) = chain.find::<vk::PhysicalDeviceCudaKernelLaunchFeaturesNV>() {
            let is_served = self.is_served();
            if is_served || !self.driver().lists(Api::Nv.extension()) {
                features.cuda_kernel_launch_features = is_served.into();
            }
        }
        if let Some(placed) = chain.find::<vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT>()
            && self.hides_placed_maps()
        {
            *placed = vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT { p_next: placed.p_next, ..Default::default() };
        }
    }

    /// Wine places all of a 32-bit program's maps if it can, and CUDA cannot reach placed memory of most sizes. Without
    /// the feature Wine imports its own pages, which CUDA reaches, but newer Wines then drop shared resources. So it is
    /// hidden only where kernels have no side but CUDA, and never from the engines that share resources.
    fn hides_placed_maps(&self) -> bool {
        !self.driver().is_cpu()
            && !self.has_native_side()
            && self.engine != Engine::Direct3D
            && self.settings.client_abi() == ClientAbi::Wow64
            && self.service().is_ok_and(|service| service.cuda.is_some())
    }

    /// It is decided once, since a program must not see the vendor change when a route that was expected fails to start.
    pub fn vendor_swap(&self) -> Option<VendorSwap> {
        *self.vendor_swap.get_or_init(|| {
            let drivers = (self.settings.vendor == Vendor::Nvidia).then(|| self.driver().properties.vendor_id)?;
            (drivers != vendor::NVIDIA && self.is_served()).then_some(VendorSwap { drivers, reported: vendor::NVIDIA })
        })
    }

    pub fn amend_vendor(&self, properties: &mut vk::PhysicalDeviceProperties) {
        properties.vendor_id = self.vendor_swap().map_or(properties.vendor_id, |swap| swap.reported);
    }

    /// Changes the properties that the driver has filled in.
    pub fn amend_properties(&self, chain: &mut Output) {
        if let Some(properties) = chain.find::<vk::PhysicalDeviceCudaKernelLaunchPropertiesNV>()
            && let Ok(service) = self.service()
        {
            (properties.compute_capability_major, properties.compute_capability_minor) = service.offer.capability;
        }
        let as_warp = self.settings.subgroup == Subgroup::Warp;
        let warp = || self.service().ok().map(|service| service.offer.warp_size);
        if let Some(values) = self.driver().subgroups.resolve(as_warp, warp) {
            values.write(chain);
        }
    }

    /// The tools below the layer, and the layer itself, whose description gives the route.
    pub fn tools(&self) -> Vec<vk::PhysicalDeviceToolProperties<'static>> {
        let mut tools = self.driver().tools.clone();
        if !self.driver().is_behind_cuvee() {
            let mut status = self.status();
            status.extend(self.vendor_swap().map(|swap| format!("; CUVEE_VENDOR hides vendor {:#x}", swap.drivers)));
            status.truncate(status.floor_char_boundary(vk::MAX_DESCRIPTION_SIZE - 1));
            let version = CString::new(env!("CARGO_PKG_VERSION")).unwrap_or_default();
            let tool = vk::PhysicalDeviceToolProperties::default()
                .purposes(vk::ToolPurposeFlags::ADDITIONAL_FEATURES)
                .name(c"Cuvee")
                .and_then(|tool| tool.layer(LAYER_NAME)?.version(&version))
                .and_then(|tool| tool.description(&CString::new(status).unwrap_or_default()));
            tools.extend(tool);
        }
        tools
    }

    fn status(&self) -> String {
        let Service { offer, cuda, cuda_failure } = match self.service() {
            Ok(service) => service,
            Err(error) => return format!("route=none; {error}"),
        };
        let own = match self.driver().takes_only_cubins() {
            true => vec![format!("{} for machine code", Api::Nvx.extension().to_string_lossy()).into()],
            false => self.driver().launch_apis.iter().map(|api| api.extension().to_string_lossy()).collect::<Vec<_>>(),
        };
        let native = offer.sides.contains(Side::Native).then(|| format!(", and the driver's {}", own.join(" and ")));
        // Wine's vulkan-1.dll reads the compute capability from this text.
        let (route, (major, minor), native) = (offer.route_name(), offer.capability, native.unwrap_or_default());
        let width = offer.shader.as_ref().map_or(0, |support| support.target.subgroup_width);
        match cuda {
            Some(cuda::Device { ordinal, name, .. }) => {
                format!("route={route}; CUDA device {ordinal} (sm_{major}{minor}), {name}{native}")
            }
            None => {
                let cause = cuda_failure.as_ref().map(|error| format!(", since {error}")).unwrap_or_default();
                let images = self.obstacle_to_image_handles().map(|why| format!("; no image handles, since {why}"));
                let remarks = cause + &images.unwrap_or_default();
                format!("route={route}; PTX (sm_{major}{minor}) as shaders on subgroups of {width}{native}{remarks}")
            }
        }
    }
}
