//! Makes an image shareable. That has to be settled when it is created, long before a handle is asked for.

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType, ImageCreateFlags as Flags, ImageUsageFlags as Usage};

use super::{Images, format, rows};
use crate::{
    chain::{Chain, Valid},
    error::Result,
    profile::Pairing,
    side::cuda::memory::can_add_export,
};

/// Why kernels cannot use an image.
type Obstacle = Option<&'static str>;

/// What an image was made fit for.
#[derive(Clone, Copy)]
pub struct Fitness {
    pub(super) obstacle: Obstacle,
    /// It may be bound to memory that the layer exports.
    pub(super) is_exportable: bool,
    /// Its rows lie where those of a linear image with this format would.
    pub(super) twin: Option<vk::Format>,
}

impl Fitness {
    fn unexportable(obstacle: Obstacle) -> Self {
        Self { obstacle, is_exportable: false, twin: None }
    }
}

impl Images {
    /// Lends `call` the create info that the driver should see.
    pub fn with_image_info<T>(
        &self,
        info: Valid<vk::ImageCreateInfo>,
        call: impl FnOnce(&vk::ImageCreateInfo, Fitness) -> T,
    ) -> Result<T> {
        let as_it_is = |obstacle| Fitness::unexportable(Some(obstacle));
        if info.find::<vk::ImageSwapchainCreateInfoKHR>().is_some_and(|it| it.swapchain != vk::SwapchainKHR::null()) {
            return Ok(call(&info, as_it_is(super::OF_A_SWAPCHAIN)));
        }
        if info.tiling == vk::ImageTiling::DRM_FORMAT_MODIFIER_EXT {
            return Ok(call(&info, as_it_is("it has a DRM format modifier")));
        }
        let unfit = match info.samples {
            _ if info.flags.intersects(Flags::SPARSE_BINDING | Flags::PROTECTED) => Some("it is sparse or protected"),
            _ if !info.usage.intersects(Usage::SAMPLED | Usage::STORAGE) => Some("it is neither sampled nor storage"),
            vk::SampleCountFlags::TYPE_1 => format::obstacle(info.format, self.side.profile.pairing),
            _ => Some("it is multisampled"),
        };
        let (mut changed, mut chain) = (*info, info.chain()?);
        let fitness = match self.side.profile.pairing {
            Pairing::SameGpu => {
                // Whether or not kernels can use it, it may be bound to memory that the layer exports.
                let unexportable = self.make_exportable(&mut changed, &mut chain);
                let is_linear = info.tiling == vk::ImageTiling::LINEAR;
                let obstacle = (unfit.or(is_linear.then_some("CUDA's arrays cannot have linear tiling")))
                    .or(unexportable)
                    .or((info.format == vk::Format::D16_UNORM).then_some("CUDA misreads the tiles of 16-bit depth"));
                Fitness { obstacle, is_exportable: unexportable.is_none(), twin: None }
            }
            Pairing::GpuBesideCpu => {
                as_it_is("a GPU cannot sample the images of a CPU Vulkan driver; set CUVEE_ROUTE=soft")
            }
            Pairing::Soft if unfit.is_some() => Fitness::unexportable(unfit),
            Pairing::Soft => match self.find_twin(&changed, &mut chain) {
                Some(twin) => Fitness { twin: Some(twin), ..Fitness::unexportable(None) },
                None => Fitness::unexportable(self.make_linear(&mut changed, &mut chain)),
            },
        };
        Ok(call(&vk::ImageCreateInfo { p_next: chain.head(), ..changed }, fitness))
    }

    fn make_exportable(&self, info: &mut vk::ImageCreateInfo, chain: &mut Chain) -> Obstacle {
        // Workaround "preinitialised as undefined". An external image cannot be preinitialised
        // (VUID-VkImageCreateInfo-pNext-01443), and no other may be bound to exported memory
        // (VUID-vkBindImageMemory-memory-02728). NVIDIA's driver keeps a linear image's bytes through a transition from
        // either layout, so the image and its barriers get the undefined one. Render passes and host transitions name
        // the layout too, and those are not translated.
        let is_transitioned_otherwise = info.usage.intersects(
            Usage::COLOR_ATTACHMENT
                | Usage::DEPTH_STENCIL_ATTACHMENT
                | Usage::INPUT_ATTACHMENT
                | Usage::HOST_TRANSFER_EXT,
        );
        let is_preinitialised = info.initial_layout == vk::ImageLayout::PREINITIALIZED;
        if is_preinitialised && is_transitioned_otherwise {
            return Some("it is a preinitialised attachment or host copy, which cannot be exported");
        }
        let own = chain.get::<vk::ExternalMemoryImageCreateInfo>().map(|it| it.handle_types).unwrap_or_default();
        let support = self.support(info, view_formats(chain), HandleType::OPAQUE_FD).unwrap_or_default();
        // For a 32-bit program Wine marks every image for host memory, where a GPU's tiled images do not go.
        let is_wines_mark = own == HandleType::HOST_ALLOCATION_EXT && info.tiling == vk::ImageTiling::OPTIMAL;
        let kept = if is_wines_mark { own & support.compatible_handle_types } else { own };
        if !can_add_export(&support, kept) {
            return Some("the Vulkan driver cannot export such an image");
        }
        chain.get_or_add::<vk::ExternalMemoryImageCreateInfo>().handle_types = kept | HandleType::OPAQUE_FD;
        if is_preinitialised {
            info.initial_layout = vk::ImageLayout::UNDEFINED;
        }
        None
    }

    /// The format of a linear image that the driver would lay out like this one.
    fn find_twin(&self, info: &vk::ImageCreateInfo, chain: &mut Chain) -> Option<vk::Format> {
        let twin = rows::colour_twin(self.side.driver.id, info.format).filter(|_| !is_external(chain))?;
        let twin_info = rows::twin_info(twin, info.image_type, info.extent, info.mip_levels, info.array_layers);
        self.support(&twin_info, Default::default(), HandleType::empty()).map(|_| twin)
    }

    /// Only a linear image's layout can be asked for. The program must lose nothing by the change.
    fn make_linear(&self, info: &mut vk::ImageCreateInfo, chain: &mut Chain) -> Obstacle {
        let is_linear = info.tiling == vk::ImageTiling::LINEAR;
        // Whoever else opens an external image expects the tiling that the program chose.
        if !is_linear && is_external(chain) {
            return Some("it is external, and its tiling is not linear");
        }
        if format::has_stencil(info.format) {
            return Some("even with linear tiling, Vulkan does not say where its depth lies beside its stencil");
        }
        if is_linear {
            return None;
        }
        let linear = info.tiling(vk::ImageTiling::LINEAR);
        // SAFETY: the physical device is live.
        let features = unsafe {
            self.side.next.instance.core.get_physical_device_format_properties(self.side.next.physical, info.format)
        };
        if !features.linear_tiling_features.contains(features.optimal_tiling_features)
            || self.support(&linear, view_formats(chain), HandleType::empty()).is_none()
        {
            return Some("the Vulkan driver cannot give such an image linear tiling, which softcuda needs");
        }
        *info = linear;
        None
    }

    /// `None` unless the driver can make such an image.
    fn support(
        &self,
        info: &vk::ImageCreateInfo,
        mut formats: vk::ImageFormatListCreateInfo,
        handle_type: HandleType,
    ) -> Option<vk::ExternalMemoryProperties> {
        let mut external = vk::PhysicalDeviceExternalImageFormatInfo::default().handle_type(handle_type);
        let query = vk::PhysicalDeviceImageFormatInfo2::default()
            .format(info.format)
            .ty(info.image_type)
            .tiling(info.tiling)
            .usage(info.usage)
            .flags(info.flags)
            .push_next(&mut external)
            .push_next(&mut formats);
        let mut sharing = vk::ExternalImageFormatProperties::default();
        let mut answer = vk::ImageFormatProperties2::default().push_next(&mut sharing);
        let (instance, physical) = (&self.side.next.instance.core, self.side.next.physical);
        // SAFETY: the physical device is live, and has Vulkan 1.2.
        unsafe { instance.get_physical_device_image_format_properties2(physical, &query, &mut answer) }.ok()?;
        let (most, size) = (answer.image_format_properties, info.extent);
        let fits = size.width <= most.max_extent.width
            && size.height <= most.max_extent.height
            && size.depth <= most.max_extent.depth
            && info.mip_levels <= most.max_mip_levels
            && info.array_layers <= most.max_array_layers
            && most.sample_counts.contains(info.samples);
        fits.then_some(sharing.external_memory_properties)
    }
}

/// The image's list of the formats that its views may have, taken out of its chain.
fn view_formats<'a>(chain: &'a mut Chain) -> vk::ImageFormatListCreateInfo<'a> {
    let formats = chain.get::<vk::ImageFormatListCreateInfo>().copied().unwrap_or_default();
    vk::ImageFormatListCreateInfo { p_next: std::ptr::null(), ..formats }
}

/// Host memory does not count, since Wine marks every image for it under WoW64.
fn is_external(chain: &mut Chain) -> bool {
    let external = chain.get::<vk::ExternalMemoryImageCreateInfo>();
    external.is_some_and(|it| !HandleType::HOST_ALLOCATION_EXT.contains(it.handle_types))
}
