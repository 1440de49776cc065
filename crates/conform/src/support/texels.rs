//! Random texels, and Vulkan's rules for sampling them, on the CPU and in double precision.

use std::fmt;

use cuvee_client::vk::{self, Format as F, SamplerAddressMode as Mode};

use super::blocks::{self, Palette};

pub type Colour = [f64; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Unorm,
    Snorm,
    Srgb,
    Uint,
    Sint,
    Float,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub vk: vk::Format,
    pub number: Number,
    /// Of each channel, from the lowest bits up.
    pub bits: &'static [u32],
}

/// Vulkan's name for it, which names a case's form.
impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.vk.fmt(f)
    }
}

impl Format {
    pub const RGBA8: Self = Self::new(F::R8G8B8A8_UNORM, Number::Unorm, &[8; 4]);
    pub const WORD: Self = Self::new(F::R32_UINT, Number::Uint, &[32]);

    pub const fn new(vk: vk::Format, number: Number, bits: &'static [u32]) -> Self {
        Self { vk, number, bits }
    }

    /// The usual formats of 8, 16 and 32 bits.
    pub fn usual() -> Vec<Self> {
        use Number::*;
        let families: [(_, &'static [u32], _); 12] = [
            (Unorm, &[8; 4], [F::R8_UNORM, F::R8G8_UNORM, F::R8G8B8A8_UNORM]),
            (Snorm, &[8; 4], [F::R8_SNORM, F::R8G8_SNORM, F::R8G8B8A8_SNORM]),
            (Uint, &[8; 4], [F::R8_UINT, F::R8G8_UINT, F::R8G8B8A8_UINT]),
            (Sint, &[8; 4], [F::R8_SINT, F::R8G8_SINT, F::R8G8B8A8_SINT]),
            (Unorm, &[16; 4], [F::R16_UNORM, F::R16G16_UNORM, F::R16G16B16A16_UNORM]),
            (Snorm, &[16; 4], [F::R16_SNORM, F::R16G16_SNORM, F::R16G16B16A16_SNORM]),
            (Uint, &[16; 4], [F::R16_UINT, F::R16G16_UINT, F::R16G16B16A16_UINT]),
            (Sint, &[16; 4], [F::R16_SINT, F::R16G16_SINT, F::R16G16B16A16_SINT]),
            (Float, &[16; 4], [F::R16_SFLOAT, F::R16G16_SFLOAT, F::R16G16B16A16_SFLOAT]),
            (Uint, &[32; 4], [F::R32_UINT, F::R32G32_UINT, F::R32G32B32A32_UINT]),
            (Sint, &[32; 4], [F::R32_SINT, F::R32G32_SINT, F::R32G32B32A32_SINT]),
            (Float, &[32; 4], [F::R32_SFLOAT, F::R32G32_SFLOAT, F::R32G32B32A32_SFLOAT]),
        ];
        let members = |(number, bits, formats): (_, &'static [u32], [F; 3])| {
            formats.into_iter().zip([1, 2, 4]).map(move |(vk, channels)| Self::new(vk, number, &bits[..channels]))
        };
        let others = [
            Self::new(F::R8G8B8A8_SRGB, Srgb, &[8; 4]),
            Self::new(F::A2B10G10R10_UNORM_PACK32, Unorm, &[10, 10, 10, 2]),
        ];
        families.into_iter().flat_map(members).chain(others).collect()
    }

    pub fn is_depth(&self) -> bool {
        matches!(self.vk, F::D16_UNORM | F::X8_D24_UNORM_PACK32 | F::D32_SFLOAT) || self.has_stencil()
    }

    pub fn has_stencil(&self) -> bool {
        matches!(self.vk, F::D24_UNORM_S8_UINT | F::D32_SFLOAT_S8_UINT)
    }

    pub fn is_compressed(&self) -> bool {
        blocks::FORMATS.iter().any(|format| format.vk == self.vk)
    }

    /// As a copy lays it out, which pads 24 bits of depth.
    pub fn bytes(&self) -> usize {
        (self.bits.iter().sum::<u32>() as usize / 8).next_power_of_two()
    }

    /// What a register means.
    pub fn value(&self, word: u32) -> f64 {
        match self.number {
            Number::Uint => word.into(),
            Number::Sint => (word as i32).into(),
            _ => f32::from_bits(word).into(),
        }
    }

    pub fn word(&self, value: f64) -> u32 {
        if matches!(self.number, Number::Uint | Number::Sint) { value as i64 as u32 } else { (value as f32).to_bits() }
    }

    /// A texel's bits, and its colour.
    fn random(&self, rng: &mut fastrand::Rng) -> (u128, Colour) {
        let (mut texel, mut colour, mut shift) = (0, [0.0, 0.0, 0.0, 1.0], 0);
        for (channel, &width) in self.bits.iter().enumerate() {
            let most = (1i64 << width) - 1;
            let (unsigned, signed) = (rng.i64(0..=most), rng.i64(-most / 2..=most / 2));
            let fraction = unsigned as f64 / most as f64;
            let (bits, value) = match self.number {
                Number::Uint => (unsigned, unsigned as f64),
                Number::Sint => (signed, signed as f64),
                Number::Snorm => (signed, signed as f64 / (most / 2) as f64),
                Number::Srgb if channel < 3 => (unsigned, from_srgb(fraction)),
                Number::Unorm | Number::Srgb => (unsigned, fraction),
                Number::Float if width == 32 => ((fraction as f32).to_bits().into(), (fraction as f32).into()),
                // A small float from 1/16 up to 1: its exponent field is from 11 to 14. Only a half has a sign.
                Number::Float => {
                    let places = (width - 5).min(10);
                    let (exponent, digits) = (11 + unsigned % 4, unsigned >> (width - places));
                    let significand = 1.0 + digits as f64 / f64::from(1 << places);
                    (exponent << places | digits, significand * 2f64.powi(exponent as i32 - 15))
                }
            };
            texel |= ((bits & most) as u128) << shift;
            (colour[channel], shift) = (value, shift + width);
        }
        (texel, colour)
    }
}

/// One mip level.
#[derive(Clone)]
pub struct Level {
    /// Width, height, and planes or layers.
    pub size: [u32; 3],
    /// Tightly packed.
    pub bytes: Vec<u8>,
    colours: Vec<Colour>,
}

impl Level {
    pub fn new(size: [u32; 3], bytes: Vec<u8>, colour: impl Fn([u32; 3]) -> Colour) -> Self {
        let blank = Self { size, bytes, colours: Vec::new() };
        Self { colours: blank.places().map(colour).collect(), ..blank }
    }

    /// Compressed texels keep to the colours on which decoders agree.
    pub fn random(format: &Format, size: [u32; 3], rng: &mut fastrand::Rng) -> Self {
        if format.is_compressed() {
            return blocks::level(format, size, Palette::Ends, rng);
        }
        let mut level = Self { size, bytes: Vec::new(), colours: Vec::new() };
        for _ in 0..size.iter().product() {
            let (texel, colour) = format.random(rng);
            level.bytes.extend(&texel.to_le_bytes()[..format.bytes()]);
            level.colours.push(colour);
        }
        level
    }

    pub fn index(&self, [x, y, z]: [u32; 3]) -> usize {
        ((z * self.size[1] + y) * self.size[0] + x) as usize
    }

    pub fn colour(&self, at: [u32; 3]) -> Colour {
        self.colours[self.index(at)]
    }

    pub fn places(&self) -> impl Iterator<Item = [u32; 3]> + use<> {
        let [width, height, slices] = self.size;
        (0..width * height * slices).map(move |index| [index % width, index / width % height, index / width / height])
    }

    /// The texel at indices that may be beyond the edge. A border is opaque white.
    pub fn wrapped(&self, mode: Mode, at: [i64; 3]) -> Colour {
        let mut inside = [0; 3];
        for axis in 0..3 {
            let (index, size) = (at[axis], i64::from(self.size[axis]));
            inside[axis] = match mode {
                Mode::REPEAT => index.rem_euclid(size),
                Mode::MIRRORED_REPEAT if index.div_euclid(size) % 2 == 0 => index.rem_euclid(size),
                Mode::MIRRORED_REPEAT => size - 1 - index.rem_euclid(size),
                Mode::CLAMP_TO_BORDER if !(0..size).contains(&index) => return [1.0; 4],
                _ => index.clamp(0, size - 1),
            } as u32;
        }
        self.colour(inside)
    }

    /// `at` counts texels. An axis that is not filtered takes the centre of a texel.
    pub fn filtered(&self, sampler: &vk::SamplerCreateInfo<'_>, at: [f64; 3]) -> Colour {
        if sampler.mag_filter == vk::Filter::NEAREST {
            return self.wrapped(sampler.address_mode_u, at.map(|it| it.floor() as i64));
        }
        let mut sum = [0.0; 4];
        for corner in 0..8 {
            let centre: [f64; 3] =
                std::array::from_fn(|axis| (at[axis] - 0.5).floor() + f64::from(corner >> axis & 1) + 0.5);
            let weight: f64 = (0..3).map(|axis| 1.0 - (at[axis] - centre[axis]).abs()).product();
            let colour = self.wrapped(sampler.address_mode_u, centre.map(|it| it.floor() as i64));
            sum = std::array::from_fn(|component| sum[component] + weight * colour[component]);
        }
        sum
    }
}

pub fn from_srgb(value: f64) -> f64 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

pub fn blend(from: Colour, to: Colour, weight: f64) -> Colour {
    std::array::from_fn(|component| from[component] + (to[component] - from[component]) * weight)
}
