//! A program's sampler, as shaders use it.

use std::{ptr, sync::Arc};

use ash::vk::{self, Filter, SamplerAddressMode as Mode, SamplerReductionMode as Reduction};
use cuvee_spirv::images::{SamplerEntry, Traits};

use crate::{
    chain::Valid,
    error::{Context, Error, Result},
    next::Next,
};

/// A sampler's create info, with no pointers.
#[derive(Clone, Copy)]
pub struct Sampling {
    info: vk::SamplerCreateInfo<'static>,
    reduction: Reduction,
    custom_border: Option<(vk::ClearColorValue, vk::Format)>,
    border_mapping: Option<(vk::ComponentMapping, vk::Bool32)>,
    converts: bool,
}

impl Sampling {
    pub fn new(info: Valid<vk::SamplerCreateInfo>) -> Self {
        let custom_border = info.find::<vk::SamplerCustomBorderColorCreateInfoEXT>();
        let border_mapping = info.find::<vk::SamplerBorderColorComponentMappingCreateInfoEXT>();
        let conversion = info.find::<vk::SamplerYcbcrConversionInfo>();
        Self {
            info: vk::SamplerCreateInfo { p_next: ptr::null(), _marker: Default::default(), ..*info },
            reduction: info
                .find::<vk::SamplerReductionModeCreateInfo>()
                .map(|it| it.reduction_mode)
                .unwrap_or_default(),
            custom_border: custom_border.map(|it| (it.custom_border_color, it.format)),
            border_mapping: border_mapping.map(|it| (it.components, it.srgb)),
            converts: conversion.is_some_and(|it| it.conversion != vk::SamplerYcbcrConversion::null()),
        }
    }

    /// For a sampled image that comes with no sampler.
    pub fn nearest() -> Self {
        let edge = Mode::CLAMP_TO_EDGE;
        let info = vk::SamplerCreateInfo::default().address_mode_u(edge).address_mode_v(edge).address_mode_w(edge);
        let info = info.max_lod(vk::LOD_CLAMP_NONE);
        Self {
            info,
            reduction: Reduction::WEIGHTED_AVERAGE,
            custom_border: None,
            border_mapping: None,
            converts: false,
        }
    }

    /// An error says what the sampler does that `tex` cannot use.
    pub fn check(&self) -> Result<()> {
        let does = match self.info {
            info if info.compare_enable == vk::TRUE => "compares depths",
            _ if self.converts => "converts from YCbCr",
            info if [info.mag_filter, info.min_filter].contains(&Filter::CUBIC_EXT) => "filters cubically",
            info if info.flags.contains(vk::SamplerCreateFlags::SUBSAMPLED_EXT) => "is for subsampled images",
            info if info.flags.contains(vk::SamplerCreateFlags::IMAGE_PROCESSING_QCOM) => "is for image processing",
            _ => return Ok(()),
        };
        Err(Error::refused(format!("its sampler {does}, which a kernel's textures cannot")))
    }

    pub fn is_normalized(&self) -> bool {
        self.info.unnormalized_coordinates == vk::FALSE
    }

    pub fn normalized(&self) -> Self {
        Self { info: self.info.unnormalized_coordinates(false).flags(vk::SamplerCreateFlags::empty()), ..*self }
    }

    pub fn entry(&self, normalized_slot: u32) -> SamplerEntry {
        let info = &self.info;
        let filters = [info.mag_filter, info.min_filter].contains(&Filter::LINEAR)
            || info.mipmap_mode == vk::SamplerMipmapMode::LINEAR;
        let mut needs = Traits::empty();
        if filters {
            needs = if self.reduction == Reduction::WEIGHTED_AVERAGE { Traits::LINEAR } else { Traits::EXTREMES };
        }
        // PTX's numbers. It has none for mirroring once.
        let number = |mode| match mode {
            Mode::REPEAT => 0,
            Mode::CLAMP_TO_EDGE => 3,
            Mode::CLAMP_TO_BORDER => 4,
            _ => 1,
        };
        let address_modes = [info.address_mode_u, info.address_mode_v, info.address_mode_w].map(number);
        SamplerEntry {
            needs,
            normalized_slot,
            counts_texels: !self.is_normalized(),
            is_linear: info.mag_filter == Filter::LINEAR,
            address_modes,
        }
    }

    pub fn create(&self, next: &Arc<Next>) -> Result<OwnSampler> {
        let mut reduction = vk::SamplerReductionModeCreateInfo::default().reduction_mode(self.reduction);
        let mut border = self.custom_border.map(|(colour, format)| {
            vk::SamplerCustomBorderColorCreateInfoEXT::default().custom_border_color(colour).format(format)
        });
        let mut mapping = self.border_mapping.map(|(components, srgb)| {
            vk::SamplerBorderColorComponentMappingCreateInfoEXT { components, srgb, ..Default::default() }
        });
        let mut info = self.info;
        if self.reduction != Reduction::WEIGHTED_AVERAGE {
            info = info.push_next(&mut reduction);
        }
        let info = mapping
            .iter_mut()
            .fold(border.iter_mut().fold(info, |it, next| it.push_next(next)), |it, next| it.push_next(next));
        // SAFETY: it is a plain sampler, or a valid one of the program's with one restriction fewer.
        let handle = unsafe { next.core.create_sampler(&info, None) }.context("making a sampler")?;
        Ok(OwnSampler { next: next.clone(), handle })
    }
}

/// A sampler that the layer has made.
pub struct OwnSampler {
    next: Arc<Next>,
    pub handle: vk::Sampler,
}

impl Drop for OwnSampler {
    fn drop(&mut self) {
        // SAFETY: it goes with the device, or with a sampler of the program's, which no pending launch may use.
        unsafe { self.next.core.destroy_sampler(self.handle, None) };
    }
}
