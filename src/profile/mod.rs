//! How a device is served. It is decided once, by pure functions, and all other code reads the answer from here.
//!
//! An [`Offer`] is what a physical device can have. With the program's [`Wishes`], it gives a device's [`Profile`].

mod arithmetic;
mod images;
mod shader;
mod sides;

use ash::{ext, khr};
pub use shader::{ShaderProfile, ShaderSupport};
pub use sides::{Side, SideSet};

use crate::{
    driver::{Api, VulkanDriver},
    launch::Limits,
    settings::{ClientAbi, Join, Route, Settings},
};

/// What the CUDA device is to the Vulkan device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// The same NVIDIA GPU.
    SameGpu,
    /// An NVIDIA GPU, which works on the memory of a CPU Vulkan driver.
    GpuBesideCpu,
    /// softcuda, beside a CPU Vulkan driver.
    Soft,
}

#[derive(Clone, Debug)]
pub struct Offer {
    /// At least one.
    pub sides: SideSet,
    /// The compute capability: major, then minor.
    pub capability: (u32, u32),
    pub warp_size: u32,
    pub limits: Limits,
    /// `None` where there is no CUDA device.
    pub pairing: Option<Pairing>,
    /// There if the sides have shaders, which never go with CUDA.
    pub shader: Option<ShaderSupport>,
}

impl Offer {
    /// The value of `CUVEE_ROUTE` that names these sides.
    pub fn route_name(&self) -> &'static str {
        match (self.sides.contains(Side::Native), self.sides.contains(Side::Cuda)) {
            _ if self.shader.is_some() => "shader",
            (true, true) => "auto",
            (true, false) => "inband",
            (false, _) if self.pairing == Some(Pairing::Soft) => "soft",
            (false, _) => "cuda",
        }
    }
}

/// The sides that a route allows on this driver, provided that a CUDA device is found.
pub fn sides_for(driver: &VulkanDriver, route: Route) -> SideSet {
    let is_allowed = |side: &Side| match side {
        Side::Native => !driver.launch_apis.is_empty() && matches!(route, Route::Auto | Route::InBand),
        Side::Cuda => !matches!(route, Route::InBand | Route::Shader),
        Side::Shader => false,
    };
    Side::ALL.into_iter().filter(is_allowed).collect()
}

/// What a device's create info asks for.
#[derive(Clone, Default)]
pub struct Wishes {
    pub apis: Vec<Api>,
    /// `VK_NVX_image_view_handle`.
    pub image_handles: bool,
    /// `VK_EXT_descriptor_heap`.
    pub descriptor_heaps: bool,
    /// The `bufferDeviceAddress` feature of Vulkan 1.2 or of the KHR extension.
    pub core_addresses: bool,
    /// `VK_EXT_buffer_device_address`.
    pub ext_addresses: bool,
    pub placed_maps: bool,
    /// The layer knows every command by which the program could pass a memory handle down.
    pub has_known_memory_commands: bool,
}

#[derive(Clone, Debug)]
pub struct Profile {
    /// The launch extensions that the program has enabled.
    pub apis: Vec<Api>,
    /// Where launches may run.
    pub sides: SideSet,
    /// The compute capability as one number: 90 for 9.0.
    pub sm: u32,
    pub limits: Limits,
    pub client_abi: ClientAbi,
    /// The side that makes the program's image handles, which no other side can use.
    pub image_handles: Option<Side>,
    pub native: Option<NativeProfile>,
    /// It is there on the `inband` route too, where CUDA runs nothing, but compiles PTX to tell whether it is plain.
    pub cuda: Option<CudaProfile>,
    pub shader: Option<ShaderProfile>,
}

#[derive(Clone, Debug)]
pub struct NativeProfile {
    /// The driver's own launch extensions. There is at least one.
    driver_apis: Vec<Api>,
    /// The most shared memory that a block can have there.
    pub shared_limit: u32,
    /// Launches get timestamps, for the trace.
    pub is_timed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct CudaProfile {
    pub pairing: Pairing,
    /// `None` where no kernel runs on CUDA, or no buffer has an address.
    pub sharing: Option<Sharing>,
    /// Queues are joined to CUDA by exported semaphores where they can be, and not only by the host relay.
    pub exports_semaphores: bool,
    /// The program uses `VK_EXT_buffer_device_address`, which has no allocation flag, and gets the core feature below.
    pub translates_ext_addresses: bool,
    /// The program may choose where its memory is mapped.
    pub places_maps: bool,
    /// Small allocations are slots of larger ones, under handles of the layer's.
    pub shares_granules: bool,
}

/// How memory gets to CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Exported from the GPU's Vulkan driver, and mapped at an address that both sides agreed on.
    Exported,
    /// Registered as host memory. On a CPU driver a device address is a pointer.
    Host,
}

impl Profile {
    pub fn new(
        driver: &VulkanDriver,
        offer: &Offer,
        wishes: &Wishes,
        settings: &Settings,
        client_abi: ClientAbi,
        is_traced: bool,
    ) -> Self {
        // Handles from the first side serve the launches that are cheapest to run.
        let image_handles = offer.sides.iter().next().filter(|_| wishes.image_handles);
        let is_timed = is_traced && driver.lists(ext::calibrated_timestamps::NAME);
        let shader = offer.shader.clone().map(|support| ShaderProfile {
            support: support
                .with_images(image_handles == Some(Side::Shader))
                .with_statistics(driver, settings.log >= tracing::Level::DEBUG),
            loop_limit: settings.loop_limit,
            has_heaps: wishes.descriptor_heaps && image_handles == Some(Side::Shader),
            is_timed,
            translates_ext_addresses: wishes.ext_addresses,
        });
        let native = offer.sides.contains(Side::Native).then(|| NativeProfile {
            driver_apis: if driver.takes_only_cubins() { vec![Api::Nvx] } else { driver.launch_apis.clone() },
            shared_limit: driver.properties.limits.max_compute_shared_memory_size,
            is_timed,
        });
        let cuda = offer.pairing.map(|pairing| {
            let launches = offer.sides.contains(Side::Cuda);
            // Without addresses, no pointer can reach a kernel. Images are shared by the same means.
            let shares = wishes.core_addresses || wishes.ext_addresses || image_handles == Some(Side::Cuda);
            let sharing = if pairing == Pairing::SameGpu { Sharing::Exported } else { Sharing::Host };
            CudaProfile {
                pairing,
                sharing: (launches && shares).then_some(sharing),
                // Only the relay sees each kernel end, so a trace needs it.
                exports_semaphores: launches
                    && pairing == Pairing::SameGpu
                    && settings.join == Join::Auto
                    && !is_traced
                    && driver.lists(khr::external_semaphore_fd::NAME),
                translates_ext_addresses: launches && wishes.ext_addresses,
                places_maps: wishes.placed_maps,
                shares_granules: launches && shares && sharing == Sharing::Exported && wishes.has_known_memory_commands,
            }
        });
        let (sm, apis) = (offer.capability.0 * 10 + offer.capability.1, wishes.apis.clone());
        Self { apis, sides: offer.sides, sm, limits: offer.limits, client_abi, image_handles, native, cuda, shader }
    }

    pub fn sharing(&self) -> Option<Sharing> {
        self.cuda?.sharing
    }

    pub fn translates_ext_addresses(&self) -> bool {
        self.cuda.is_some_and(|cuda| cuda.translates_ext_addresses)
            || self.shader.as_ref().is_some_and(|shader| shader.translates_ext_addresses)
    }

    /// Whether a command buffer may be cut, so that submissions and waits are the layer's business. With shaders, it is
    /// only for the sake of queries and conditions that dispatches must not be part of.
    pub fn may_cut(&self) -> bool {
        self.sides.may_cut() || self.shader.is_some()
    }

    /// Whether launches in the program's own command buffers get timestamps.
    #[inline]
    pub fn times_launches(&self) -> bool {
        self.native.as_ref().is_some_and(|native| native.is_timed) || self.shader.as_ref().is_some_and(|it| it.is_timed)
    }

    pub fn shares_granules(&self) -> bool {
        self.cuda.is_some_and(|cuda| cuda.shares_granules)
    }

    /// Whether calls of this extension would work without the layer, and the user has left the route to the layer. What
    /// no side is fit for then still goes to the driver.
    pub fn falls_back_to_driver(&self, api: Api) -> bool {
        let is_drivers = self.native.as_ref().is_some_and(|native| native.driver_api(api) == api);
        is_drivers && self.sides != Side::Native.into()
    }
}

impl NativeProfile {
    /// The extension by which the program's calls go down: its own where the driver has that.
    pub fn driver_api(&self, programs: Api) -> Api {
        if self.driver_apis.contains(&programs) { programs } else { self.driver_apis[0] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(launch_apis: &[Api], pairing: Option<Pairing>, route: Route, wishes: &Wishes) -> Profile {
        let driver = VulkanDriver { launch_apis: launch_apis.into(), ..VulkanDriver::default() };
        let (sides, limits) = (sides_for(&driver, route), Limits::default());
        let offer = Offer { sides, capability: (8, 9), warp_size: 32, limits, pairing, shader: None };
        Profile::new(&driver, &offer, wishes, &Settings::read(Vec::new()).0, ClientAbi::Native, false)
    }

    #[test]
    fn calls_go_down_by_the_programs_extension_where_the_driver_has_it() {
        let on = |apis: &[Api]| profile(apis, Some(Pairing::SameGpu), Route::Auto, &Wishes::default());
        let by = |profile: &Profile| Api::ALL.map(|api| profile.native.as_ref().unwrap().driver_api(api));
        let (geforce, h200) = (on(&Api::ALL), on(&[Api::Nvx]));
        assert_eq!((by(&geforce), by(&h200)), (Api::ALL, [Api::Nvx; 2]));
        assert_eq!(Api::ALL.map(|api| h200.falls_back_to_driver(api)), [false, true]);
    }

    #[test]
    fn memory_is_shared_only_where_cuda_runs_kernels_that_can_reach_it() {
        let sharing = |pairing, route, wishes| profile(&[Api::Nvx], Some(pairing), route, wishes).sharing();
        let addresses = Wishes { core_addresses: true, ..Wishes::default() };
        let images = Wishes { image_handles: true, ..Wishes::default() };
        assert_eq!(sharing(Pairing::SameGpu, Route::Auto, &addresses), Some(Sharing::Exported));
        assert_eq!(sharing(Pairing::SameGpu, Route::InBand, &addresses), None);
        assert_eq!(sharing(Pairing::SameGpu, Route::Auto, &images), None);
        assert_eq!(sharing(Pairing::SameGpu, Route::Cuda, &images), Some(Sharing::Exported));
        assert_eq!(sharing(Pairing::Soft, Route::Soft, &images), Some(Sharing::Host));
    }

    #[test]
    fn a_profile_needs_no_cuda() {
        let profile = profile(&[Api::Nvx], None, Route::InBand, &Wishes { ext_addresses: true, ..Wishes::default() });
        assert!(profile.cuda.is_none() && !profile.translates_ext_addresses() && !profile.sides.may_cut());
        assert_eq!((profile.sides, profile.sm), (Side::Native.into(), 89));
    }
}
