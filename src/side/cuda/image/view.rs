//! An image view, and its texture and surface objects.

use std::{ops::Range, sync::Arc};

use ash::vk::{self, ImageUsageFlags as Usage, ImageViewType as ViewType};
use cudarc::driver::sys::CUDA_RESOURCE_VIEW_DESC;
use cuvee_ptx::remap::{Entry, Kind};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{
    format::{self, Format, Reading},
    layout::{Image, Part},
    sampler::Sampling,
};
use crate::{
    chain::Valid,
    error::{Error, Result},
    profile::Pairing,
    side::cuda::{
        CudaSide,
        api::{ImageObject, Levels},
        remap::{Fixup, Presence},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// The sampler may be null.
    Texture(vk::Sampler),
    Surface,
}

/// What a handle stands for.
pub struct Object {
    pub cuda: ImageObject,
    _needs_rewriting: Option<Presence>,
}

pub struct View {
    image: Arc<Image>,
    kind: ViewType,
    format: vk::Format,
    components: vk::ComponentMapping,
    levels: Range<u32>,
    layers: Range<u32>,
    /// It does something that an array cannot.
    obstacle: Option<&'static str>,
    pub objects: Mutex<FxHashMap<Use, Object>>,
}

impl View {
    pub fn new(image: Arc<Image>, info: Valid<vk::ImageViewCreateInfo>) -> Self {
        let min_level = info.find::<vk::ImageViewMinLodCreateInfoEXT>().map_or(0.0, |it| it.min_lod);
        let slices = info.find::<vk::ImageViewSlicedCreateInfoEXT>();
        let range = info.subresource_range;
        let is_sliced = slices.is_some_and(|it| it.slice_offset != 0 || it.slice_count != vk::REMAINING_3D_SLICES_EXT);
        let obstacle = if is_sliced || (image.kind == vk::ImageType::TYPE_3D && info.view_type != ViewType::TYPE_3D) {
            Some("it shows some planes of a 3D image")
        } else if range.aspect_mask == vk::ImageAspectFlags::STENCIL {
            Some("it shows a stencil")
        } else if format::is_bc(image.format) != format::is_bc(info.format) {
            Some("it shows the blocks of a compressed image as texels")
        } else {
            (min_level > range.base_mip_level as f32).then_some("it has a minimum level of detail")
        };
        // A count of "all that remain" is the largest number.
        let within = |first: u32, count: u32, total: u32| first..first.saturating_add(count).min(total);
        Self {
            kind: info.view_type,
            format: info.format,
            components: info.components,
            levels: within(range.base_mip_level, range.level_count, image.levels),
            layers: within(range.base_array_layer, range.layer_count, image.layers),
            obstacle,
            objects: Mutex::default(),
            image,
        }
    }

    fn check(&self) -> Result<()> {
        self.image.check()?;
        self.obstacle.map_or(Ok(()), |obstacle| Err(Error::refused(format!("{obstacle}, which CUDA cannot express"))))
    }

    pub fn make(&self, side: &CudaSide, used: Use, sampling: &Sampling) -> Result<Object> {
        self.check()?;
        let format = Format::new(self.format, self.components, side.profile.pairing)?;
        let Some(remaps) = &side.remaps else {
            return Ok(Object { cuda: self.make_on_cuda(side, format, used, sampling)?, _needs_rewriting: None });
        };
        let (kind, sources) = match used {
            Use::Texture(_) => (Kind::Texture, format.swizzle),
            Use::Surface => (Kind::Surface, format.store_swizzle()),
        };
        let is_texture = kind == Kind::Texture;
        let is_plane = is_texture && self.array_kind(used) == ViewType::TYPE_1D;
        let fixups = [
            (!format.is_in_order()).then_some(if is_texture { Fixup::ReadOrder } else { Fixup::StoreOrder }),
            (is_texture && format.components < 4).then_some(Fixup::Alpha),
            is_plane.then_some(Fixup::LineFetch),
        ];
        let presence = remaps.conflicts.add_handle(fixups.into_iter().flatten())?;
        let cuda = self.make_on_cuda(side, format, used, sampling)?;
        let entry =
            Entry { sources, channels: format.channels, is_integer: format.reading == Reading::Integer, is_plane };
        remaps.set(&side.session()?.context, kind, cuda.handle(), entry)?;
        Ok(Object { cuda, _needs_rewriting: Some(presence) })
    }

    fn array_kind(&self, used: Use) -> ViewType {
        match (self.kind, used) {
            // To a surface, a cube's faces are layers.
            (ViewType::CUBE | ViewType::CUBE_ARRAY, Use::Surface) => ViewType::TYPE_2D_ARRAY,
            // CUDA makes a plane of a line, which it can sample, but which a fetch at one coordinate reads as zeros.
            // Layers stay lines, and the reverse holds for them.
            (ViewType::TYPE_1D, Use::Texture(sampler)) if sampler == vk::Sampler::null() => ViewType::TYPE_1D_ARRAY,
            (kind, _) => kind,
        }
    }

    fn make_on_cuda(&self, side: &CudaSide, format: Format, used: Use, sampling: &Sampling) -> Result<ImageObject> {
        let mut part =
            Part { kind: self.array_kind(used), format, levels: 0..self.image.levels, layers: self.layers.clone() };
        if used == Use::Surface {
            if !self.image.usage.contains(Usage::STORAGE) {
                return Err(Error::refused("a storage handle needs an image with VK_IMAGE_USAGE_STORAGE_BIT"));
            }
            return ImageObject::surface(self.image.array(side, &part)?, self.levels.start);
        }
        let count = self.levels.len() as u32;
        // A mipmapped texture's coordinates are always normalised. A texture over one level's array takes that level
        // for all that lies between two layers, and would read wrong texels.
        let can_stand_alone = self.layers.len() == 1 || self.image.levels == 1;
        let levels = match count {
            _ if can_stand_alone && (count == 1 || !sampling.is_normalized()) => Levels::One(self.levels.start),
            _ if count == self.image.levels => Levels::All,
            // Resource views lack the packed and compressed formats, and softcuda's arrays can begin at any level.
            _ if side.profile.pairing == Pairing::Soft => {
                part.levels = self.levels.clone();
                Levels::All
            }
            _ => Levels::Some(self.level_range(&mut part)?),
        };
        ImageObject::texture(self.image.array(side, &part)?, &levels, &sampling.describe(&format, self.kind, count))
    }

    /// It also gives the part the format that such a view needs.
    fn level_range(&self, part: &mut Part) -> Result<CUDA_RESOURCE_VIEW_DESC> {
        let lacking = || Error::refused("in this format, CUDA cannot show only some of its image's levels");
        let format;
        (part.format, format) = part.format.for_resource_view().ok_or_else(lacking)?;
        let shape = self.image.shape(part);
        let is_layered = matches!(self.kind, ViewType::TYPE_1D_ARRAY | ViewType::TYPE_2D_ARRAY | ViewType::CUBE_ARRAY);
        Ok(CUDA_RESOURCE_VIEW_DESC {
            format,
            width: shape.Width,
            height: shape.Height,
            depth: shape.Depth,
            firstMipmapLevel: self.levels.start,
            lastMipmapLevel: self.levels.end - 1,
            firstLayer: 0,
            lastLayer: if is_layered { self.layers.len() as u32 - 1 } else { 0 },
            reserved: [0; 16],
        })
    }

    pub fn address(&self, side: &CudaSide) -> Result<(u64, u64)> {
        self.check()?;
        self.image.span(side, &self.levels, &self.layers)
    }
}
