//! Where a CPU driver keeps an image's rows. Vulkan tells that only of a linear image.

use ash::vk::{self, Format as F};

use crate::{
    error::{Context, Error, Result},
    next::Next,
};

/// Workaround "lavapipe's depth". It gives depth no linear tiling, but lays out every image in rows, by its extent and
/// the size of its texels alone. Depth has a texel's lowest bits, and the stencil follows it.
///
/// This is the colour format with texels of the same size.
pub fn colour_twin(driver: vk::DriverId, depth: vk::Format) -> Option<vk::Format> {
    match depth {
        _ if driver != vk::DriverId::MESA_LLVMPIPE => None,
        F::D16_UNORM => Some(F::R16_UINT),
        F::X8_D24_UNORM_PACK32 | F::D24_UNORM_S8_UINT | F::D32_SFLOAT => Some(F::R32_UINT),
        F::D32_SFLOAT_S8_UINT => Some(F::R32G32_UINT),
        _ => None,
    }
}

pub fn twin_info(
    format: vk::Format,
    kind: vk::ImageType,
    extent: vk::Extent3D,
    levels: u32,
    layers: u32,
) -> vk::ImageCreateInfo<'static> {
    vk::ImageCreateInfo::default()
        .image_type(kind)
        .format(format)
        .extent(extent)
        .mip_levels(levels)
        .array_layers(layers)
        .samples(vk::SampleCountFlags::TYPE_1)
        .tiling(vk::ImageTiling::LINEAR)
        .usage(vk::ImageUsageFlags::SAMPLED)
}

/// A linear image to ask: the program's own, or a twin that has no memory and goes with this value.
pub struct Rows<'a> {
    next: &'a Next,
    image: vk::Image,
    aspect: vk::ImageAspectFlags,
    is_twin: bool,
}

impl<'a> Rows<'a> {
    /// # Safety
    /// The image must be linear, have this aspect, and outlive the result.
    pub unsafe fn of_linear(next: &'a Next, image: vk::Image, aspect: vk::ImageAspectFlags) -> Self {
        Self { next, image, aspect, is_twin: false }
    }

    /// Stands in for an image of `size` bytes. A driver that has begun to lay depth out otherwise, such as in a plane
    /// apart from the stencil, shows that by another size.
    ///
    /// # Safety
    /// `info` must come from [`twin_info`], and the driver must support it.
    pub unsafe fn of_twin(next: &'a Next, info: &vk::ImageCreateInfo, size: u64) -> Result<Self> {
        // SAFETY: the caller vouches for the description.
        let image = unsafe { next.core.create_image(info, None) }.context("finding its image's rows")?;
        let twin = Self { next, image, aspect: vk::ImageAspectFlags::COLOR, is_twin: true };
        // SAFETY: the twin is live.
        let twin_size = unsafe { next.core.get_image_memory_requirements(image) }.size;
        if twin_size != size {
            return Err(Error::refused(format!(
                "its image cannot be shared: this lavapipe lays out depth in an unknown way, in {size} bytes where a \
                 colour image takes {twin_size}"
            )));
        }
        Ok(twin)
    }

    pub fn layout(&self, mip_level: u32, array_layer: u32) -> vk::SubresourceLayout {
        let part = vk::ImageSubresource { aspect_mask: self.aspect, mip_level, array_layer };
        // SAFETY: the image is live and linear, and a view's levels and layers are cut to those that it has.
        unsafe { self.next.core.get_image_subresource_layout(self.image, part) }
    }
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        if self.is_twin {
            // SAFETY: nothing else has seen the twin.
            unsafe { self.next.core.destroy_image(self.image, None) };
        }
    }
}
