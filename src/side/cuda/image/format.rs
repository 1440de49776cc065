//! Vulkan's formats and component mappings, in CUDA's terms. It is pure.

use ash::vk::{self, ComponentSwizzle as Component, Format as F};
use cudarc::driver::sys::{
    CUarray_format::{self, *},
    CUresourceViewFormat::{self, *},
};
use cuvee_ptx::remap::Source;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub code: CUarray_format,
    pub channels: u32,
    pub reading: Reading,
    /// Blue comes first in memory, and red third.
    is_reversed: bool,
    /// For each component that a kernel reads.
    pub swizzle: [Source; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Float,
    Integer,
    Srgb,
}

impl Format {
    pub fn new(format: vk::Format, components: vk::ComponentMapping) -> Result<Self> {
        let (like, is_reversed) = match format {
            F::B8G8R8A8_UNORM => (F::R8G8B8A8_UNORM, true),
            F::B8G8R8A8_SNORM => (F::R8G8B8A8_SNORM, true),
            F::B8G8R8A8_UINT => (F::R8G8B8A8_UINT, true),
            F::B8G8R8A8_SINT => (F::R8G8B8A8_SINT, true),
            F::B8G8R8A8_SRGB => (F::R8G8B8A8_SRGB, true),
            F::A2R10G10B10_UNORM_PACK32 => (F::A2B10G10R10_UNORM_PACK32, true),
            _ => (format, false),
        };
        let (code, channels, reading) =
            describe(like).ok_or_else(|| Error::refused(format!("CUDA has no format like VK_FORMAT_{format:?}")))?;
        let mut stored = in_order(channels);
        if is_reversed {
            stored.swap(0, 2);
        }
        let vk::ComponentMapping { r, g, b, a } = components;
        let swizzle = std::array::from_fn(|index| match [r, g, b, a][index] {
            Component::ZERO => Source::Zero,
            Component::ONE => Source::One,
            Component::R => stored[0],
            Component::G => stored[1],
            Component::B => stored[2],
            Component::A => stored[3],
            _ => stored[index],
        });
        Ok(Self { code, channels, reading, is_reversed, swizzle })
    }

    /// The same texels under the code that a resource view can be made of, and that view's format. A texture reads
    /// such integers as fractions by itself.
    pub fn for_resource_view(self) -> Option<(Self, CUresourceViewFormat)> {
        let (code, views) = match self.code {
            CU_AD_FORMAT_UNSIGNED_INT8
            | CU_AD_FORMAT_UNORM_INT8X1
            | CU_AD_FORMAT_UNORM_INT8X2
            | CU_AD_FORMAT_UNORM_INT8X4 => (
                CU_AD_FORMAT_UNSIGNED_INT8,
                [CU_RES_VIEW_FORMAT_UINT_1X8, CU_RES_VIEW_FORMAT_UINT_2X8, CU_RES_VIEW_FORMAT_UINT_4X8],
            ),
            CU_AD_FORMAT_SIGNED_INT8
            | CU_AD_FORMAT_SNORM_INT8X1
            | CU_AD_FORMAT_SNORM_INT8X2
            | CU_AD_FORMAT_SNORM_INT8X4 => (
                CU_AD_FORMAT_SIGNED_INT8,
                [CU_RES_VIEW_FORMAT_SINT_1X8, CU_RES_VIEW_FORMAT_SINT_2X8, CU_RES_VIEW_FORMAT_SINT_4X8],
            ),
            CU_AD_FORMAT_UNSIGNED_INT16
            | CU_AD_FORMAT_UNORM_INT16X1
            | CU_AD_FORMAT_UNORM_INT16X2
            | CU_AD_FORMAT_UNORM_INT16X4 => (
                CU_AD_FORMAT_UNSIGNED_INT16,
                [CU_RES_VIEW_FORMAT_UINT_1X16, CU_RES_VIEW_FORMAT_UINT_2X16, CU_RES_VIEW_FORMAT_UINT_4X16],
            ),
            CU_AD_FORMAT_SIGNED_INT16
            | CU_AD_FORMAT_SNORM_INT16X1
            | CU_AD_FORMAT_SNORM_INT16X2
            | CU_AD_FORMAT_SNORM_INT16X4 => (
                CU_AD_FORMAT_SIGNED_INT16,
                [CU_RES_VIEW_FORMAT_SINT_1X16, CU_RES_VIEW_FORMAT_SINT_2X16, CU_RES_VIEW_FORMAT_SINT_4X16],
            ),
            CU_AD_FORMAT_UNSIGNED_INT32 => {
                (self.code, [CU_RES_VIEW_FORMAT_UINT_1X32, CU_RES_VIEW_FORMAT_UINT_2X32, CU_RES_VIEW_FORMAT_UINT_4X32])
            }
            CU_AD_FORMAT_SIGNED_INT32 => {
                (self.code, [CU_RES_VIEW_FORMAT_SINT_1X32, CU_RES_VIEW_FORMAT_SINT_2X32, CU_RES_VIEW_FORMAT_SINT_4X32])
            }
            CU_AD_FORMAT_HALF => (
                self.code,
                [CU_RES_VIEW_FORMAT_FLOAT_1X16, CU_RES_VIEW_FORMAT_FLOAT_2X16, CU_RES_VIEW_FORMAT_FLOAT_4X16],
            ),
            CU_AD_FORMAT_FLOAT => (
                self.code,
                [CU_RES_VIEW_FORMAT_FLOAT_1X32, CU_RES_VIEW_FORMAT_FLOAT_2X32, CU_RES_VIEW_FORMAT_FLOAT_4X32],
            ),
            _ => return None,
        };
        Some((Self { code, ..self }, views[self.channels.ilog2() as usize]))
    }

    /// Whether the format and the mapping leave each channel in its place.
    pub fn is_in_order(&self) -> bool {
        self.swizzle == in_order(self.channels)
    }

    /// For each channel, the component that a formatted store puts there.
    pub fn store_swizzle(&self) -> [Source; 4] {
        [0, 1, 2, 3].map(|channel| {
            let component = self.swizzle.iter().position(|&source| source == Source::Index(channel));
            Source::Index(component.map_or(channel, |component| component as u8))
        })
    }

    /// A colour's components, in the order of the channels in memory.
    pub fn in_memory_order<T>(&self, mut colour: [T; 4]) -> [T; 4] {
        if self.is_reversed {
            colour.swap(0, 2);
        }
        colour
    }
}

fn in_order(channels: u32) -> [Source; 4] {
    [0, 1, 2, 3].map(|component| match component {
        _ if u32::from(component) < channels => Source::Index(component),
        3 => Source::One,
        _ => Source::Zero,
    })
}

fn describe(format: vk::Format) -> Option<(CUarray_format, u32, Reading)> {
    use Reading::{Float, Integer, Srgb};
    // The formats of 1, 2 and 4 channels that share a code.
    const FAMILIES: [([F; 3], CUarray_format, Reading); 9] = [
        ([F::R8_UINT, F::R8G8_UINT, F::R8G8B8A8_UINT], CU_AD_FORMAT_UNSIGNED_INT8, Integer),
        ([F::R8_SINT, F::R8G8_SINT, F::R8G8B8A8_SINT], CU_AD_FORMAT_SIGNED_INT8, Integer),
        ([F::R8_SRGB, F::UNDEFINED, F::R8G8B8A8_SRGB], CU_AD_FORMAT_UNSIGNED_INT8, Srgb),
        ([F::R16_UINT, F::R16G16_UINT, F::R16G16B16A16_UINT], CU_AD_FORMAT_UNSIGNED_INT16, Integer),
        ([F::R16_SINT, F::R16G16_SINT, F::R16G16B16A16_SINT], CU_AD_FORMAT_SIGNED_INT16, Integer),
        ([F::R16_SFLOAT, F::R16G16_SFLOAT, F::R16G16B16A16_SFLOAT], CU_AD_FORMAT_HALF, Float),
        ([F::R32_UINT, F::R32G32_UINT, F::R32G32B32A32_UINT], CU_AD_FORMAT_UNSIGNED_INT32, Integer),
        ([F::R32_SINT, F::R32G32_SINT, F::R32G32B32A32_SINT], CU_AD_FORMAT_SIGNED_INT32, Integer),
        ([F::R32_SFLOAT, F::R32G32_SFLOAT, F::R32G32B32A32_SFLOAT], CU_AD_FORMAT_FLOAT, Float),
    ];
    let (code, channels) = match format {
        F::UNDEFINED => return None,
        F::R8_UNORM => (CU_AD_FORMAT_UNORM_INT8X1, 1),
        F::R8G8_UNORM => (CU_AD_FORMAT_UNORM_INT8X2, 2),
        F::R8G8B8A8_UNORM | F::A8B8G8R8_UNORM_PACK32 => (CU_AD_FORMAT_UNORM_INT8X4, 4),
        F::R8_SNORM => (CU_AD_FORMAT_SNORM_INT8X1, 1),
        F::R8G8_SNORM => (CU_AD_FORMAT_SNORM_INT8X2, 2),
        F::R8G8B8A8_SNORM | F::A8B8G8R8_SNORM_PACK32 => (CU_AD_FORMAT_SNORM_INT8X4, 4),
        F::R16_UNORM | F::D16_UNORM => (CU_AD_FORMAT_UNORM_INT16X1, 1),
        F::R16G16_UNORM => (CU_AD_FORMAT_UNORM_INT16X2, 2),
        F::R16G16B16A16_UNORM => (CU_AD_FORMAT_UNORM_INT16X4, 4),
        F::R16_SNORM => (CU_AD_FORMAT_SNORM_INT16X1, 1),
        F::R16G16_SNORM => (CU_AD_FORMAT_SNORM_INT16X2, 2),
        F::R16G16B16A16_SNORM => (CU_AD_FORMAT_SNORM_INT16X4, 4),
        F::A2B10G10R10_UNORM_PACK32 => (CU_AD_FORMAT_UNORM_INT_101010_2, 4),
        F::D32_SFLOAT => (CU_AD_FORMAT_FLOAT, 1),
        F::A8B8G8R8_UINT_PACK32 => return describe(F::R8G8B8A8_UINT),
        F::A8B8G8R8_SINT_PACK32 => return describe(F::R8G8B8A8_SINT),
        F::A8B8G8R8_SRGB_PACK32 => return describe(F::R8G8B8A8_SRGB),
        _ => {
            return FAMILIES.iter().find_map(|(formats, code, reading)| {
                Some((*code, 1 << formats.iter().position(|&it| it == format)?, *reading))
            });
        }
    };
    Some((code, channels, Float))
}

/// The one aspect of a format that can be shared.
pub fn aspect(format: vk::Format) -> vk::ImageAspectFlags {
    match format {
        F::D16_UNORM | F::D32_SFLOAT => vk::ImageAspectFlags::DEPTH,
        _ => vk::ImageAspectFlags::COLOR,
    }
}

/// Whether an image of this format could have a view that CUDA understands: one texel in each block, and one aspect.
pub fn has_plain_texels(format: vk::Format) -> bool {
    let colours = F::R4G4_UNORM_PACK8.as_raw()..=F::E5B9G9R9_UFLOAT_PACK32.as_raw();
    colours.contains(&format.as_raw()) || aspect(format) == vk::ImageAspectFlags::DEPTH
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping([r, g, b, a]: [Component; 4]) -> vk::ComponentMapping {
        vk::ComponentMapping { r, g, b, a }
    }

    #[test]
    fn a_mapping_that_changes_nothing_is_in_order() {
        let spelled_out = mapping([Component::R, Component::B, Component::ZERO, Component::ONE]);
        assert!(Format::new(F::R32_SFLOAT, spelled_out).unwrap().is_in_order());
        assert!(!Format::new(F::R8G8B8A8_UNORM, spelled_out).unwrap().is_in_order());
    }

    #[test]
    fn a_mapping_can_undo_a_reversed_format() {
        let reversed = Format::new(F::B8G8R8A8_UNORM, Default::default()).unwrap();
        assert_eq!(reversed.swizzle, [2, 1, 0, 3].map(Source::Index));
        let undone = mapping([Component::B, Component::G, Component::R, Component::IDENTITY]);
        assert!(Format::new(F::B8G8R8A8_UNORM, undone).unwrap().is_in_order());
    }
}
