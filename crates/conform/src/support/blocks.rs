//! Random blocks of the BC formats, and their colours by the Khronos Data Format Specification.
//!
//! Nothing here reads a block. Each is put together from end points and indices, from which its colours follow.

use cuvee_client::vk::Format as F;
use fastrand::Rng;

use super::texels::{Colour, Format, Level, Number, blend, from_srgb};

pub const FORMATS: [Format; 16] = {
    const fn bc(vk: F, number: Number) -> Format {
        Format::new(vk, number, &[])
    }
    [
        bc(F::BC1_RGB_UNORM_BLOCK, Number::Unorm),
        bc(F::BC1_RGB_SRGB_BLOCK, Number::Srgb),
        bc(F::BC1_RGBA_UNORM_BLOCK, Number::Unorm),
        bc(F::BC1_RGBA_SRGB_BLOCK, Number::Srgb),
        bc(F::BC2_UNORM_BLOCK, Number::Unorm),
        bc(F::BC2_SRGB_BLOCK, Number::Srgb),
        bc(F::BC3_UNORM_BLOCK, Number::Unorm),
        bc(F::BC3_SRGB_BLOCK, Number::Srgb),
        bc(F::BC4_UNORM_BLOCK, Number::Unorm),
        bc(F::BC4_SNORM_BLOCK, Number::Snorm),
        bc(F::BC5_UNORM_BLOCK, Number::Unorm),
        bc(F::BC5_SNORM_BLOCK, Number::Snorm),
        bc(F::BC6H_UFLOAT_BLOCK, Number::Float),
        bc(F::BC6H_SFLOAT_BLOCK, Number::Float),
        bc(F::BC7_UNORM_BLOCK, Number::Unorm),
        bc(F::BC7_SRGB_BLOCK, Number::Srgb),
    ]
};

/// The colours of a block's palette that its texels take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Palette {
    /// None that a decoder may round in its own way.
    Ends,
    Whole,
}

/// How far a decoder may be from the colours of [`level`]. Vulkan gives no bound, so these are Direct3D 11's: BC6H and
/// BC7 are exact, and the others may be off by a step of 8 bits, and between their end points by 3% of the distance.
pub fn tolerance(format: &Format, palette: Palette) -> f64 {
    let range = if format.number == Number::Snorm { 2.0 } else { 1.0 };
    let stored = match palette {
        _ if format.vk >= F::BC6H_UFLOAT_BLOCK => 1e-6,
        Palette::Ends => range / 255.0,
        Palette::Whole => range * (1.0 / 255.0 + 0.03),
    };
    // The sRGB curve's slope reaches 2.3, and hardware takes it from a table.
    if format.number == Number::Srgb { 2.3 * stored + 1.0 / 256.0 } else { stored }
}

pub fn level(format: &Format, size: [u32; 3], palette: Palette, rng: &mut Rng) -> Level {
    let [across, down] = [size[0], size[1]].map(|texels| texels.div_ceil(4));
    let block = |_| {
        let mut writer = Writer { bits: 0, length: 0, palette, rng: rng.fork() };
        let colours = writer.block(format);
        (writer.bits.to_le_bytes()[..writer.length as usize / 8].to_vec(), colours)
    };
    let (blocks, colours): (Vec<_>, Vec<_>) = (0..across * down * size[2]).map(block).unzip();
    Level::new(size, blocks.concat(), |[x, y, z]| {
        let mut colour = colours[((z * down + y / 4) * across + x / 4) as usize][(y % 4 * 4 + x % 4) as usize];
        if format.number == Number::Srgb {
            colour[..3].iter_mut().for_each(|component| *component = from_srgb(*component));
        }
        colour
    })
}

/// Writes one block's fields, from its lowest bits up. Each part returns the values of the 16 texels, row by row.
struct Writer {
    bits: u128,
    length: u32,
    palette: Palette,
    rng: Rng,
}

impl Writer {
    /// A negative value goes in as two's complement.
    fn put(&mut self, width: u32, value: i32) -> i32 {
        self.bits |= u128::from(value as u32 & ((1 << width) - 1)) << self.length;
        self.length += width;
        value
    }

    fn put_any(&mut self, width: u32) -> i32 {
        let value = self.rng.i32(0..1 << width);
        self.put(width, value)
    }

    fn put_within(&mut self, width: u32, values: std::ops::RangeInclusive<i32>) -> i32 {
        let value = self.rng.i32(values);
        self.put(width, value)
    }

    fn block(&mut self, format: &Format) -> [Colour; 16] {
        let is_signed = format.number == Number::Snorm;
        let with_alpha = |alphas: [f64; 16], colours: [Colour; 16]| {
            std::array::from_fn(|texel| [colours[texel][0], colours[texel][1], colours[texel][2], alphas[texel]])
        };
        match format.vk {
            F::BC1_RGB_UNORM_BLOCK | F::BC1_RGB_SRGB_BLOCK => with_alpha([1.0; 16], self.colours(true)),
            F::BC1_RGBA_UNORM_BLOCK | F::BC1_RGBA_SRGB_BLOCK => self.colours(true),
            F::BC2_UNORM_BLOCK | F::BC2_SRGB_BLOCK => {
                with_alpha([(); 16].map(|()| f64::from(self.put_any(4)) / 15.0), self.colours(false))
            }
            F::BC3_UNORM_BLOCK | F::BC3_SRGB_BLOCK => with_alpha(self.channel(false), self.colours(false)),
            F::BC4_UNORM_BLOCK | F::BC4_SNORM_BLOCK => self.channel(is_signed).map(|red| [red, 0.0, 0.0, 1.0]),
            F::BC5_UNORM_BLOCK | F::BC5_SNORM_BLOCK => {
                let [red, green] = [(); 2].map(|()| self.channel(is_signed));
                std::array::from_fn(|texel| [red[texel], green[texel], 0.0, 1.0])
            }
            F::BC6H_UFLOAT_BLOCK | F::BC6H_SFLOAT_BLOCK => self.bc6h(format.vk == F::BC6H_SFLOAT_BLOCK),
            _ if self.rng.bool() => self.bc7_mode_5(),
            _ => self.bc7_mode_6(),
        }
    }

    /// Indices into a palette that begins with its two end points.
    fn choose<T: Copy>(&mut self, palette: &[T]) -> [T; 16] {
        let last = if self.palette == Palette::Ends { 1 } else { palette.len() as i32 - 1 };
        [(); 16].map(|()| palette[self.put_within(palette.len().ilog2(), 0..=last) as usize])
    }

    /// The colours of BC1 to BC3. Only in BC1 does the order of the end points choose a palette with transparent black.
    fn colours(&mut self, is_bc1: bool) -> [Colour; 16] {
        let ends = [(); 2].map(|()| self.put_any(16));
        let [first, second] = ends
            .map(|end| [f64::from(end >> 11) / 31.0, f64::from(end >> 5 & 63) / 63.0, f64::from(end & 31) / 31.0, 1.0]);
        self.choose(&match is_bc1 && ends[0] <= ends[1] {
            true => [first, second, blend(first, second, 0.5), [0.0; 4]],
            false => [first, second, blend(first, second, 1.0 / 3.0), blend(first, second, 2.0 / 3.0)],
        })
    }

    /// BC3's alpha, or a channel of BC4 or BC5.
    fn channel(&mut self, is_signed: bool) -> [f64; 16] {
        let (least, most) = if is_signed { (-127, 127) } else { (0, 255) };
        let [first, second] = [(); 2].map(|()| f64::from(self.put_within(8, least..=most)) / f64::from(most));
        let steps = if first > second { 7 } else { 5 };
        let between = (1..steps).map(|step| first + (second - first) * f64::from(step) / f64::from(steps));
        let extremes = [f64::from(least) / f64::from(most), 1.0];
        self.choose(&[first, second].into_iter().chain(between).chain(extremes).take(8).collect::<Vec<_>>())
    }

    /// The indices of BC6H and BC7, as the second end point's weight in 64ths. The first index lacks its highest bit.
    fn weights(&mut self, width: u32) -> [i32; 16] {
        let last = (1 << width) - 1;
        std::array::from_fn(|texel| (128 * self.put_any(width - u32::from(texel == 0)) + last) / (2 * last))
    }

    /// The mode with one pair of 10-bit end points. They are chosen so that no colour is beyond 1, or subnormal.
    fn bc6h(&mut self, is_signed: bool) -> [Colour; 16] {
        self.put(5, 0b00011);
        let signs = [(); 3].map(|()| if is_signed && self.rng.bool() { -1 } else { 1 });
        // An end point is widened to the middle of its 64 values, and at last scaled to stay short of infinity.
        let (sizes, scale) = if is_signed { (180..=247, 32) } else { (360..=494, 64) };
        let mut end = |sign: i32| {
            let size = self.rng.i32(sizes.clone());
            self.put(10, sign * size) * 64 + sign * 32
        };
        let [first, second] = [(); 2].map(|()| signs.map(&mut end));
        self.weights(4).map(|weight| {
            let [red, green, blue] = [0, 1, 2].map(|channel| {
                let half = interpolate(first[channel], second[channel], weight).abs() * 31 / scale;
                f64::from(signs[channel] * (1024 + half % 1024)) * 2f64.powi(half / 1024 - 25)
            });
            [red, green, blue, 1.0]
        })
    }

    /// Colour and alpha have indices of their own, and alpha may change places with a colour.
    fn bc7_mode_5(&mut self) -> [Colour; 16] {
        self.put(6, 1 << 5);
        let rotation = self.put_any(2) as usize;
        let widened = |end: i32, width: u32| (end << 8 | end << (8 - width)) >> width;
        let ends = [7, 7, 7, 8].map(|width| [(); 2].map(|()| widened(self.put_any(width), width)));
        let weights = [(); 2].map(|()| self.weights(2));
        std::array::from_fn(|texel| {
            let mut colour = [0, 1, 2, 3].map(|channel| bc7_channel(ends[channel], weights[channel / 3][texel]));
            colour.swap(3, (rotation + 3) % 4);
            colour
        })
    }

    /// Seven bits for each end of each channel, and then a lowest bit for each end.
    fn bc7_mode_6(&mut self) -> [Colour; 16] {
        self.put(7, 1 << 6);
        let upper = [(); 4].map(|()| [(); 2].map(|()| self.put_any(7)));
        let lowest = [(); 2].map(|()| self.put_any(1));
        let ends = upper.map(|upper| [0, 1].map(|end| 2 * upper[end] + lowest[end]));
        self.weights(4).map(|weight| ends.map(|ends| bc7_channel(ends, weight)))
    }
}

fn interpolate(first: i32, second: i32, weight: i32) -> i32 {
    (first * (64 - weight) + second * weight + 32) >> 6
}

fn bc7_channel([first, second]: [i32; 2], weight: i32) -> f64 {
    f64::from(interpolate(first, second, weight)) / 255.0
}
