//! Vulkan's samplers, in CUDA's terms.

use ash::vk::{self, BorderColor, SamplerAddressMode as Mode};
use cudarc::driver::sys::{CUaddress_mode::*, CUfilter_mode::*, *};

use super::format::{Format, Reading};
use crate::{
    chain::Valid,
    error::{Error, Result},
    profile::Pairing,
};

/// softcuda's own flag: a level of detail above 0 takes the filter that the description does not name.
const MINIFIES_OTHERWISE: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Sampling(CUDA_TEXTURE_DESC);

impl Sampling {
    /// For a sampled image that comes with no sampler, and is meant to be read at integer coordinates.
    pub const NEAREST: Self = Self(CUDA_TEXTURE_DESC {
        addressMode: [CU_TR_ADDRESS_MODE_CLAMP; 3],
        filterMode: CU_TR_FILTER_MODE_POINT,
        flags: CU_TRSF_NORMALIZED_COORDINATES,
        maxAnisotropy: 1,
        mipmapFilterMode: CU_TR_FILTER_MODE_POINT,
        mipmapLevelBias: 0.0,
        minMipmapLevelClamp: 0.0,
        maxMipmapLevelClamp: vk::LOD_CLAMP_NONE,
        borderColor: [0.0; 4],
        reserved: [0; 12],
    });

    /// An error says what the sampler does that CUDA cannot.
    pub fn new(info: Valid<vk::SamplerCreateInfo>, pairing: Pairing) -> Result<Self> {
        let reduction = info.find::<vk::SamplerReductionModeCreateInfo>().map(|it| it.reduction_mode);
        let converts = info.find::<vk::SamplerYcbcrConversionInfo>().is_some();
        let custom_border = info.find::<vk::SamplerCustomBorderColorCreateInfoEXT>();
        // SAFETY: any bits of a colour make floats.
        let custom_border = custom_border.map(|it| unsafe { it.custom_border_color.float32 });
        let lacks = |what: &str| Error::refused(format!("its sampler {what}, which CUDA's textures cannot"));
        // The level's clamps may leave only one of the two filters in use.
        let [magnifying, minifying] = match (info.mag_filter, info.min_filter) {
            _ if info.compare_enable == vk::TRUE => Err(lacks("compares depths")),
            _ if converts => Err(lacks("converts from YCbCr")),
            _ if reduction.unwrap_or_default() != vk::SamplerReductionMode::WEIGHTED_AVERAGE => {
                Err(lacks("takes a minimum or a maximum"))
            }
            (magnifying, minifying) if magnifying == minifying || info.max_lod <= 0.0 => Ok([magnifying; 2]),
            (_, minifying) if info.min_lod > 0.0 => Ok([minifying; 2]),
            (magnifying, minifying) if pairing == Pairing::Soft => Ok([magnifying, minifying]),
            _ => Err(lacks("has different filters for magnifying and minifying")),
        }?;
        let mode = |mode| match mode {
            Mode::REPEAT => Ok(CU_TR_ADDRESS_MODE_WRAP),
            Mode::MIRRORED_REPEAT => Ok(CU_TR_ADDRESS_MODE_MIRROR),
            Mode::CLAMP_TO_EDGE => Ok(CU_TR_ADDRESS_MODE_CLAMP),
            Mode::CLAMP_TO_BORDER => Ok(CU_TR_ADDRESS_MODE_BORDER),
            _ => Err(lacks("mirrors once and then clamps")),
        };
        let filter = |filter| match filter {
            vk::Filter::NEAREST => Ok(CU_TR_FILTER_MODE_POINT),
            vk::Filter::LINEAR => Ok(CU_TR_FILTER_MODE_LINEAR),
            _ => Err(lacks("filters cubically")),
        };
        let mut flags = CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION;
        if filter(magnifying)? != filter(minifying)? {
            flags |= MINIFIES_OTHERWISE;
        }
        if info.unnormalized_coordinates == vk::FALSE {
            flags |= CU_TRSF_NORMALIZED_COORDINATES;
        }
        if !info.flags.contains(vk::SamplerCreateFlags::NON_SEAMLESS_CUBE_MAP_EXT) {
            flags |= CU_TRSF_SEAMLESS_CUBEMAP;
        }
        Ok(Self(CUDA_TEXTURE_DESC {
            addressMode: [mode(info.address_mode_u)?, mode(info.address_mode_v)?, mode(info.address_mode_w)?],
            filterMode: filter(magnifying)?,
            flags,
            maxAnisotropy: if info.anisotropy_enable == vk::TRUE { info.max_anisotropy as u32 } else { 1 },
            mipmapFilterMode: match info.mipmap_mode {
                vk::SamplerMipmapMode::LINEAR => CU_TR_FILTER_MODE_LINEAR,
                _ => CU_TR_FILTER_MODE_POINT,
            },
            mipmapLevelBias: info.mip_lod_bias,
            minMipmapLevelClamp: info.min_lod.max(0.0),
            maxMipmapLevelClamp: info.max_lod.max(0.0),
            borderColor: border(info.border_color, custom_border),
            reserved: [0; 12],
        }))
    }

    pub fn is_normalized(&self) -> bool {
        self.0.flags & CU_TRSF_NORMALIZED_COORDINATES != 0
    }

    /// The description for one view.
    pub fn describe(&self, format: &Format, kind: vk::ImageViewType, levels: u32) -> CUDA_TEXTURE_DESC {
        let mut texture = CUDA_TEXTURE_DESC { borderColor: format.in_memory_order(self.0.borderColor), ..self.0 };
        if kind == vk::ImageViewType::TYPE_1D {
            // CUDA samples a line as a plane of height 1, at its upper edge, where a border would blend in.
            texture.addressMode[1] = CU_TR_ADDRESS_MODE_CLAMP;
        }
        if !matches!(kind, vk::ImageViewType::CUBE | vk::ImageViewType::CUBE_ARRAY) {
            texture.flags &= !CU_TRSF_SEAMLESS_CUBEMAP;
        }
        // A view of one level is minified too, which these clamps would hide. softcuda stops at the last level by itself.
        if texture.flags & MINIFIES_OTHERWISE == 0 {
            for clamp in [&mut texture.minMipmapLevelClamp, &mut texture.maxMipmapLevelClamp] {
                *clamp = clamp.min((levels - 1) as f32);
            }
        }
        match format.reading {
            Reading::Float => {}
            Reading::Srgb => texture.flags |= CU_TRSF_SRGB,
            // Vulkan lets such a pair be made, for fetches. CUDA refuses it unless the filters are the nearest.
            Reading::Integer => {
                texture.flags = texture.flags & !MINIFIES_OTHERWISE | CU_TRSF_READ_AS_INTEGER;
                (texture.filterMode, texture.mipmapFilterMode) = (CU_TR_FILTER_MODE_POINT, CU_TR_FILTER_MODE_POINT);
            }
        }
        texture
    }
}

/// CUDA takes an integer colour as its bits.
fn border(colour: BorderColor, custom: Option<[f32; 4]>) -> [f32; 4] {
    let integer_one = f32::from_bits(1);
    match colour {
        BorderColor::FLOAT_OPAQUE_BLACK => [0.0, 0.0, 0.0, 1.0],
        BorderColor::INT_OPAQUE_BLACK => [0.0, 0.0, 0.0, integer_one],
        BorderColor::FLOAT_OPAQUE_WHITE => [1.0; 4],
        BorderColor::INT_OPAQUE_WHITE => [integer_one; 4],
        BorderColor::FLOAT_CUSTOM_EXT | BorderColor::INT_CUSTOM_EXT => custom.unwrap_or_default(),
        _ => [0.0; 4],
    }
}
