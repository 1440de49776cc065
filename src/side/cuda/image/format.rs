//! Vulkan's formats and component mappings, in CUDA's terms. It is pure.

use ash::vk::{self, ComponentSwizzle as Component, Format as F};
use cudarc::driver::sys::{
    CUarray_format::{self, *},
    CUresourceViewFormat::{self, *},
};
use cuvee_ptx::remap::Source;

use crate::{
    error::{Error, Result},
    profile::Pairing,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub code: CUarray_format,
    pub channels: u32,
    /// How many the Vulkan format has, where the code's channels may be more or fewer.
    pub components: u32,
    /// The bits of each channel, where no code divides a texel so. Only softcuda takes them.
    pub widths: Option<[u8; 4]>,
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
    pub fn new(format: vk::Format, components: vk::ComponentMapping, pairing: Pairing) -> Result<Self> {
        let (like, is_reversed) = match format {
            F::B8G8R8A8_UNORM => (F::R8G8B8A8_UNORM, true),
            F::B8G8R8A8_SNORM => (F::R8G8B8A8_SNORM, true),
            F::B8G8R8A8_UINT => (F::R8G8B8A8_UINT, true),
            F::B8G8R8A8_SINT => (F::R8G8B8A8_SINT, true),
            F::B8G8R8A8_SRGB => (F::R8G8B8A8_SRGB, true),
            F::A2R10G10B10_UNORM_PACK32 => (F::A2B10G10R10_UNORM_PACK32, true),
            _ => (format, false),
        };
        let base = describe_for(like, pairing)
            .ok_or_else(|| Error::refused(format!("CUDA has no format like VK_FORMAT_{format:?}")))?;
        let mut stored = base.swizzle;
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
        Ok(Self { is_reversed, swizzle, ..base })
    }

    fn in_order(code: CUarray_format, channels: u32, reading: Reading) -> Self {
        let swizzle = in_order(channels);
        Self { code, channels, components: channels, widths: None, reading, is_reversed: false, swizzle }
    }

    fn showing(self, components: u32) -> Self {
        Self { components, swizzle: in_order(components), ..self }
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
        self.swizzle == in_order(self.components)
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

fn describe_for(format: vk::Format, pairing: Pairing) -> Option<Format> {
    (describe(format).map(|(code, channels, reading)| Format::in_order(code, channels, reading)))
        .or_else(|| describe_compressed(format))
        .or_else(|| describe_for_softcuda(format).filter(|_| pairing == Pairing::Soft))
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

/// NVIDIA's two drivers lay blocks out alike, as `game_images::` checks.
fn describe_compressed(format: vk::Format) -> Option<Format> {
    use Reading::{Float, Srgb};
    let (code, channels, reading) = match format {
        F::BC1_RGB_UNORM_BLOCK => return Some(Format::in_order(CU_AD_FORMAT_BC1_UNORM, 4, Float).showing(3)),
        F::BC1_RGB_SRGB_BLOCK => return Some(Format::in_order(CU_AD_FORMAT_BC1_UNORM_SRGB, 4, Srgb).showing(3)),
        F::BC1_RGBA_UNORM_BLOCK => (CU_AD_FORMAT_BC1_UNORM, 4, Float),
        F::BC1_RGBA_SRGB_BLOCK => (CU_AD_FORMAT_BC1_UNORM_SRGB, 4, Srgb),
        F::BC2_UNORM_BLOCK => (CU_AD_FORMAT_BC2_UNORM, 4, Float),
        F::BC2_SRGB_BLOCK => (CU_AD_FORMAT_BC2_UNORM_SRGB, 4, Srgb),
        F::BC3_UNORM_BLOCK => (CU_AD_FORMAT_BC3_UNORM, 4, Float),
        F::BC3_SRGB_BLOCK => (CU_AD_FORMAT_BC3_UNORM_SRGB, 4, Srgb),
        F::BC4_UNORM_BLOCK => (CU_AD_FORMAT_BC4_UNORM, 1, Float),
        F::BC4_SNORM_BLOCK => (CU_AD_FORMAT_BC4_SNORM, 1, Float),
        F::BC5_UNORM_BLOCK => (CU_AD_FORMAT_BC5_UNORM, 2, Float),
        F::BC5_SNORM_BLOCK => (CU_AD_FORMAT_BC5_SNORM, 2, Float),
        F::BC6H_UFLOAT_BLOCK => (CU_AD_FORMAT_BC6H_UF16, 3, Float),
        F::BC6H_SFLOAT_BLOCK => (CU_AD_FORMAT_BC6H_SF16, 3, Float),
        F::BC7_UNORM_BLOCK => (CU_AD_FORMAT_BC7_UNORM, 4, Float),
        F::BC7_SRGB_BLOCK => (CU_AD_FORMAT_BC7_UNORM_SRGB, 4, Srgb),
        _ => return None,
    };
    Some(Format::in_order(code, channels, reading))
}

/// The formats that only softcuda is given. CUDA has no code for the first three, and misreads the tiles of the last.
fn describe_for_softcuda(format: vk::Format) -> Option<Format> {
    let pair =
        |code, widths, components| Format { widths, ..Format::in_order(code, 2, Reading::Float).showing(components) };
    Some(match format {
        F::B10G11R11_UFLOAT_PACK32 => pair(CU_AD_FORMAT_HALF, Some([11, 11, 10, 0]), 3),
        // Vulkan defines the first one's bits. Depth with a stencil is as `rows::colour_twin` says.
        F::X8_D24_UNORM_PACK32 | F::D24_UNORM_S8_UINT => pair(CU_AD_FORMAT_UNORM_INT16X2, Some([24, 8, 0, 0]), 1),
        F::D32_SFLOAT_S8_UINT => pair(CU_AD_FORMAT_FLOAT, None, 1),
        _ => return None,
    })
}

/// The one aspect of a format that can be shared.
pub fn aspect(format: vk::Format) -> vk::ImageAspectFlags {
    match format {
        F::D16_UNORM | F::X8_D24_UNORM_PACK32 | F::D32_SFLOAT => vk::ImageAspectFlags::DEPTH,
        _ if has_stencil(format) => vk::ImageAspectFlags::DEPTH,
        _ => vk::ImageAspectFlags::COLOR,
    }
}

pub fn has_stencil(format: vk::Format) -> bool {
    matches!(format, F::D16_UNORM_S8_UINT | F::D24_UNORM_S8_UINT | F::D32_SFLOAT_S8_UINT)
}

pub fn is_bc(format: vk::Format) -> bool {
    (F::BC1_RGB_UNORM_BLOCK..=F::BC7_SRGB_BLOCK).contains(&format)
}

/// Why an image of this format can have no view that this CUDA driver understands.
pub fn obstacle(format: vk::Format, pairing: Pairing) -> Option<&'static str> {
    let is_colour = (F::R4G4_UNORM_PACK8..=F::E5B9G9R9_UFLOAT_PACK32).contains(&format);
    match pairing {
        _ if is_colour || describe_for(format, pairing).is_some() => None,
        Pairing::Soft => Some("its format is planar, compressed but not BC, or another that softcuda lacks"),
        _ => Some("its format is planar or compressed but not BC, or has a stencil or 24 bits of depth"),
    }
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
        assert!(Format::new(F::R32_SFLOAT, spelled_out, Pairing::SameGpu).unwrap().is_in_order());
        assert!(!Format::new(F::R8G8B8A8_UNORM, spelled_out, Pairing::SameGpu).unwrap().is_in_order());
    }

    #[test]
    fn a_mapping_can_undo_a_reversed_format() {
        let reversed = Format::new(F::B8G8R8A8_UNORM, Default::default(), Pairing::SameGpu).unwrap();
        assert_eq!(reversed.swizzle, [2, 1, 0, 3].map(Source::Index));
        let undone = mapping([Component::B, Component::G, Component::R, Component::IDENTITY]);
        assert!(Format::new(F::B8G8R8A8_UNORM, undone, Pairing::SameGpu).unwrap().is_in_order());
    }

    #[test]
    fn nvidias_library_takes_each_bc_format_with_no_reordering() {
        for format in (F::BC1_RGB_UNORM_BLOCK.as_raw()..=F::BC7_SRGB_BLOCK.as_raw()).map(F::from_raw) {
            assert_eq!(obstacle(format, Pairing::SameGpu), None, "{format:?}");
            assert!(Format::new(format, Default::default(), Pairing::SameGpu).unwrap().is_in_order(), "{format:?}");
        }
        let opaque = Format::new(F::BC1_RGB_UNORM_BLOCK, Default::default(), Pairing::SameGpu).unwrap();
        assert_eq!((opaque.channels, opaque.swizzle[3]), (4, Source::One));
    }

    #[test]
    fn nvidias_library_is_given_no_format_that_is_for_softcuda() {
        let formats = (1..=F::ASTC_12X12_SRGB_BLOCK.as_raw()).map(F::from_raw);
        let only_soft: Vec<_> = formats.filter(|&format| describe_for_softcuda(format).is_some()).collect();
        assert_eq!(only_soft.len(), 4);
        for format in only_soft {
            assert!(obstacle(format, Pairing::Soft).is_none(), "{format:?}");
            let refusal = Format::new(format, Default::default(), Pairing::SameGpu).unwrap_err().to_string();
            assert!(refusal.contains(&format!("{format:?}")), "{refusal}");
        }
    }
}
