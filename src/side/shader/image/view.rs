//! A program's images and views, and the descriptor that each use of a view gets.

use std::{ptr, sync::Arc};

use ash::vk::{
    self, ComponentSwizzle as Component, ImageAspectFlags as Aspect, ImageCreateFlags as Flags,
    ImageUsageFlags as Usage, ImageViewType as Kind,
};
use cuvee_spirv::images::{Traits, ViewEntry};

use super::format::{self, Format};
use crate::{
    chain::Valid,
    error::{Context, Error, Result},
    next::Next,
};

#[derive(Clone, Copy)]
pub struct Image {
    kind: vk::ImageType,
    format: vk::Format,
    extent: vk::Extent3D,
    levels: u32,
    layers: u32,
    pub tiling: vk::ImageTiling,
    usage: Usage,
    stencil_usage: Usage,
    /// Why no view of it has a handle.
    obstacle: Option<&'static str>,
}

impl Image {
    pub fn new(info: Valid<vk::ImageCreateInfo>) -> Self {
        let obstacle = match info.samples {
            _ if info.flags.contains(Flags::PROTECTED) => Some("is protected"),
            _ if info.flags.contains(Flags::SPARSE_RESIDENCY) => Some("is sparse, and may lack some of its memory"),
            _ if info.flags.contains(Flags::SUBSAMPLED_EXT) => Some("is subsampled"),
            _ if info.tiling == vk::ImageTiling::DRM_FORMAT_MODIFIER_EXT => Some("has a DRM format modifier"),
            vk::SampleCountFlags::TYPE_1 => None,
            _ => Some("is multisampled"),
        };
        Self {
            kind: info.image_type,
            format: info.format,
            extent: info.extent,
            levels: info.mip_levels,
            layers: info.array_layers,
            tiling: info.tiling,
            usage: info.usage,
            stencil_usage: info.find::<vk::ImageStencilUsageCreateInfo>().map_or(info.usage, |it| it.stencil_usage),
            obstacle,
        }
    }
}

/// What a view is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Texture,
    Surface,
}

pub struct View {
    pub image: Image,
    /// With no chain, and with counts in place of "all that remain".
    pub info: vk::ImageViewCreateInfo<'static>,
    usage: Usage,
    obstacle: Option<&'static str>,
    /// For each [`Use`], once it has a handle.
    pub slots: [Option<u32>; 2],
}

/// What a view's slot holds.
pub struct Descriptor {
    pub view: vk::ImageView,
    pub entry: ViewEntry,
    _own: Option<OwnView>,
}

impl View {
    pub fn new(image: Image, info: Valid<vk::ImageViewCreateInfo>) -> Self {
        let mut range = info.subresource_range;
        range.level_count = range.level_count.min(image.levels.saturating_sub(range.base_mip_level));
        range.layer_count = range.layer_count.min(image.layers.saturating_sub(range.base_array_layer));
        let min_level = info.find::<vk::ImageViewMinLodCreateInfoEXT>().map_or(0.0, |it| it.min_lod);
        let slices = info.find::<vk::ImageViewSlicedCreateInfoEXT>();
        let is_sliced = slices.is_some_and(|it| it.slice_offset != 0 || it.slice_count != vk::REMAINING_3D_SLICES_EXT);
        let conversion = info.find::<vk::SamplerYcbcrConversionInfo>().map(|it| it.conversion).unwrap_or_default();
        let obstacle = if is_sliced || (image.kind == vk::ImageType::TYPE_3D && info.view_type != Kind::TYPE_3D) {
            Some("it shows some planes of a 3D image")
        } else if conversion != vk::SamplerYcbcrConversion::null() {
            Some("it converts from YCbCr")
        } else {
            (min_level > range.base_mip_level as f32).then_some("it has a minimum level of detail")
        };
        let inherited = if range.aspect_mask == Aspect::STENCIL { image.stencil_usage } else { image.usage };
        let plain = vk::ImageViewCreateInfo { p_next: ptr::null(), _marker: Default::default(), ..*info };
        Self {
            image,
            info: plain.subresource_range(range).flags(vk::ImageViewCreateFlags::empty()),
            usage: info.find::<vk::ImageViewUsageCreateInfo>().map_or(inherited, |it| it.usage),
            obstacle,
            slots: [None; 2],
        }
    }

    /// Makes a view of the layer's own where the program has none, or one that cannot be in such a descriptor.
    pub fn descriptor(&self, next: &Arc<Next>, programs: Option<vk::ImageView>, used: Use) -> Result<Descriptor> {
        let usage = if used == Use::Surface { Usage::STORAGE } else { Usage::SAMPLED };
        let format = self.format()?;
        if !self.usage.contains(usage) {
            return Err(Error::refused(format!("such a handle needs a view with VK_IMAGE_USAGE_{usage:?}_BIT")));
        }
        let (info, differs) = self.info_for(used);
        let (range, features) = (info.subresource_range, format_features(next, info.format, self.image.tiling));
        let mut traits = format.traits | Traits::ALIVE | shape(info.view_type);
        traits |= match used {
            Use::Surface => Traits::SURFACE | format::surface_traits(info.format, features),
            Use::Texture => Traits::TEXTURE | format::texture_traits(features),
        };
        // Workaround "unnormalised on the first level". Vulkan allows such a sampler any one level, but lavapipe gives
        // only ones from a later level.
        traits.set(Traits::COUNTS_TEXELS, range.level_count == 1 && range.base_mip_level == 0);
        traits.set(Traits::GIVEN_OUT, programs.is_some());
        let vk::Extent3D { width, height, depth } = self.image.extent;
        let mut size = [width, height, depth].map(|size| size.unbounded_shr(range.base_mip_level).max(1));
        match info.view_type {
            Kind::TYPE_3D => {}
            Kind::CUBE | Kind::CUBE_ARRAY => size[2] = range.layer_count / 6,
            _ => size[2] = range.layer_count,
        }
        let levels = if used == Use::Surface { 1 } else { range.level_count };
        let (view, own) = match programs.filter(|_| !differs) {
            Some(view) => (view, None),
            None => OwnView::new(next, info, usage).map(|own| (own.handle, Some(own)))?,
        };
        let entry = ViewEntry { traits, size, levels, channels: format.channels };
        Ok(Descriptor { view, entry, _own: own })
    }

    /// An error says why no kernel can use the view.
    pub fn format(&self) -> Result<Format> {
        if let Some(obstacle) = self.image.obstacle {
            return Err(Error::refused(format!("its image {obstacle}")));
        }
        if let Some(obstacle) = self.obstacle {
            return Err(Error::refused(obstacle));
        }
        let aspect = self.info.subresource_range.aspect_mask;
        let format = Format::new(self.info.format, aspect)?;
        if self.image.format != self.info.format
            && Format::new(self.image.format, aspect)?.is_compressed != format.is_compressed
        {
            return Err(Error::refused("it shows the blocks of a compressed image as texels"));
        }
        Ok(format)
    }

    /// The view that a use needs, and whether that differs from the program's.
    fn info_for(&self, used: Use) -> (vk::ImageViewCreateInfo<'static>, bool) {
        let (mut info, mut differs) = (self.info, false);
        let range = &mut info.subresource_range;
        // A descriptor has one aspect (VUID-VkDescriptorImageInfo-imageView-01976).
        if range.aspect_mask == Aspect::DEPTH | Aspect::STENCIL {
            (range.aspect_mask, differs) = (Aspect::DEPTH, true);
        }
        if used == Use::Surface {
            // A storage image has no mapping (VUID-VkWriteDescriptorSet-descriptorType-00336).
            let vk::ComponentMapping { r, g, b, a } = std::mem::take(&mut info.components);
            let own = [Component::R, Component::G, Component::B, Component::A];
            differs |= [r, g, b, a].into_iter().zip(own).any(|(from, own)| from != own && from != Component::IDENTITY);
            // To a surface, a cube's faces are layers.
            if matches!(info.view_type, Kind::CUBE | Kind::CUBE_ARRAY) {
                (info.view_type, differs) = (Kind::TYPE_2D_ARRAY, true);
            }
        }
        (info, differs)
    }
}

fn shape(kind: Kind) -> Traits {
    match kind {
        Kind::TYPE_1D => Traits::LINE,
        Kind::TYPE_1D_ARRAY => Traits::LINES,
        Kind::TYPE_2D => Traits::PLANE,
        Kind::TYPE_2D_ARRAY => Traits::PLANES,
        Kind::TYPE_3D => Traits::VOLUME,
        Kind::CUBE => Traits::CUBE,
        Kind::CUBE_ARRAY => Traits::CUBES,
        _ => Traits::empty(),
    }
}

fn format_features(next: &Next, format: vk::Format, tiling: vk::ImageTiling) -> vk::FormatFeatureFlags2 {
    let mut features = vk::FormatProperties3::default();
    let mut properties = vk::FormatProperties2::default().push_next(&mut features);
    // SAFETY: the physical device is live, and the side has images only with `VK_KHR_format_feature_flags2`.
    unsafe { next.instance.core.get_physical_device_format_properties2(next.physical, format, &mut properties) };
    if tiling == vk::ImageTiling::LINEAR { features.linear_tiling_features } else { features.optimal_tiling_features }
}

struct OwnView {
    next: Arc<Next>,
    handle: vk::ImageView,
}

impl OwnView {
    fn new(next: &Arc<Next>, info: vk::ImageViewCreateInfo, usage: Usage) -> Result<Self> {
        let mut usage = vk::ImageViewUsageCreateInfo::default().usage(usage);
        let info = { info }.push_next(&mut usage);
        // SAFETY: it shows a part of what a view or a descriptor of the program's does, for one of its usages.
        let handle = unsafe { next.core.create_image_view(&info, None) }.context("making a view")?;
        Ok(Self { next: next.clone(), handle })
    }
}

impl Drop for OwnView {
    fn drop(&mut self) {
        // SAFETY: it goes with a view or an image of the program's, which no pending launch may use.
        unsafe { self.next.core.destroy_image_view(self.handle, None) };
    }
}
