//! A fast way to sample the commonest textures: one plane that is not compressed, with no border.
//!
//! It works on a group's lanes together, with the format decided once. `sample` defines the results, and this gives the
//! same bits.

use cuvee_ssa::evaluate::Format as FloatFormat;

use super::texels::Texels;
use crate::arena::Row;
use crate::lanes::LANES;
use crate::objects::format::from_unsigned_float;
use crate::objects::{Image, Level, Number, Sampler, Shape, Source, Wrap};

/// Up to this many texels from the origin, a coordinate's 256ths are exact in single precision.
const REACH: f32 = 16384.0;
/// A sum with this is rounded to a whole number.
const ROUNDER: f32 = 12_582_912.0;

type Sample = fn(&Plane, &Texels, &[Axis; 2], u32) -> [[f32; 4]; LANES];

pub struct Plane {
    /// The instance of `filter` for its format.
    filter: Sample,
    size: [u32; 2],
    /// The texels in one unit of each coordinate.
    scale: [f32; 2],
    wrap: [Wrap; 2],
    /// The filter for magnifying.
    is_linear: bool,
    /// The sampler, if it has another filter for minifying.
    two_filters: Option<Sampler>,
    swizzle: [Source; 4],
}

/// For each lane, the two texels along one axis that it reads, and the weight of the second.
struct Axis {
    indices: [[u32; LANES]; 2],
    weights: [f32; LANES],
}

impl Plane {
    pub fn of(image: &Image) -> Option<Self> {
        let (sampler, [level]) = (image.sampler?, image.levels[..].try_into().ok()?);
        let Level { size: [width, height, _], .. } = level;
        let wrap = [sampler.wrap[0], sampler.wrap[1]];
        if image.shape != Shape::Plane || image.layered || wrap.contains(&Wrap::Border) || width.max(height) > 1 << 24 {
            return None;
        }
        macro_rules! by_texel {
            ($decode:expr) => {
                |plane, texels, axes, lanes| plane.filter(texels, axes, lanes, $decode)
            };
        }
        macro_rules! by_channels {
            ($bytes:literal, $decode:expr) => {
                match image.format.equal_channels()? {
                    1 => by_texel!(|texel| each_channel::<$bytes, $bytes>(texel, $decode)),
                    2 => by_texel!(|texel| each_channel::<$bytes, { 2 * $bytes }>(texel, $decode)),
                    _ => by_texel!(|texel| each_channel::<$bytes, { 4 * $bytes }>(texel, $decode)),
                }
            };
        }
        let filter: Sample = match (image.format.number, image.format.channel_bits()) {
            _ if image.format.compression().is_some() => return None,
            (Number::Float, _) if image.format.bits() == [11, 11, 10, 0] => by_texel!(packed_floats),
            (Number::Unorm, _) if image.format.bits() == [24, 8, 0, 0] => by_texel!(depth_and_stencil),
            (Number::Unorm, 8) => by_channels!(1, |[byte]| f32::from(byte) / 255.0),
            (Number::Unorm, 16) => by_channels!(2, |bytes| f32::from(u16::from_le_bytes(bytes)) / 65535.0),
            (Number::Float, 16) => by_channels!(2, |bytes| FloatFormat::half_to_single(u16::from_le_bytes(bytes))),
            (Number::Float, 32) => by_channels!(4, f32::from_le_bytes),
            _ => return None,
        };
        let scale = [width, height].map(|size| if sampler.normalized { size as f32 } else { 1.0 });
        Some(Self {
            filter,
            size: [width, height],
            scale,
            wrap,
            is_linear: sampler.linear,
            two_filters: (sampler.linear != sampler.linear_when_minifying).then_some(sampler),
            swizzle: image.format.swizzle(),
        })
    }

    /// The lanes that may go to [`sample`](Self::sample), by the levels that they ask for.
    pub fn lanes_with_its_filter(&self, levels: &Row) -> u32 {
        let Some(sampler) = &self.two_filters else { return u32::MAX };
        let is_linear = |lane: usize| sampler.is_linear_at(sampler.level_of_detail(f32::from_bits(levels.0[lane])));
        (0..LANES).fold(0, |lanes, lane| lanes | u32::from(is_linear(lane) == self.is_linear) << lane)
    }

    /// Fills the four result rows for `lanes`. Returns those that it has done, which are all but the far-off ones.
    pub fn sample(&self, texels: &Texels, coordinates: [&Row; 2], results: &mut [Row], mut lanes: u32) -> u32 {
        let axes = [0, 1].map(|axis| self.axis(axis, coordinates[axis], &mut lanes));
        let channels = (self.filter)(self, texels, &axes, lanes);
        for (row, source) in results.iter_mut().zip(self.swizzle) {
            let component: [f32; LANES] = match source {
                Source::Channel(channel) => std::array::from_fn(|lane| channels[lane][usize::from(channel) % 4]),
                Source::Zero => [0.0; LANES],
                Source::One => [1.0; LANES],
            };
            row.0[..LANES].copy_from_slice(&component.map(f32::to_bits));
        }
        lanes
    }

    /// It takes the lanes that are out of reach from `lanes`.
    #[inline]
    fn axis(&self, axis: usize, coordinates: &Row, lanes: &mut u32) -> Axis {
        let (mut first, mut weights, mut is_far) = ([0; LANES], [0.0; LANES], [0; LANES]);
        let rounded = |value: f32| (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        for lane in 0..LANES {
            let at = f32::from_bits(coordinates.0[lane]) * self.scale[axis];
            is_far[lane] = if at.abs() < REACH - 1.0 { 0 } else { 1 << lane };
            if self.is_linear {
                // The sum rounds a tie to even, where the definition rounds it away from zero.
                let fixed = (at - 0.5) * 256.0;
                let is_short_tie = (fixed - rounded(fixed) as f32) == 0.5f32.copysign(fixed);
                let fixed = rounded(fixed).wrapping_add(i32::from(is_short_tie) * if fixed < 0.0 { -1 } else { 1 });
                (first[lane], weights[lane]) = (fixed >> 8, (fixed & 255) as f32 / 256.0);
            } else {
                first[lane] = rounded(at).wrapping_sub(i32::from(rounded(at) as f32 > at));
            }
        }
        *lanes &= !is_far.into_iter().fold(0, |all, lane| all | lane);
        let (size, both) = (self.size[axis] as i32, [first, first.map(|index| index.wrapping_add(1))]);
        let indices = match self.wrap[axis] {
            // The reader stops at the far edge by itself.
            Wrap::Clamp => both.map(|indices| indices.map(|index| index.max(0) as u32)),
            mode => both.map(|indices| {
                let wrapped = |index: i32| super::sample::wrap(mode, index.into(), size.into()).unwrap_or(0) as u32;
                indices.map(wrapped)
            }),
        };
        Axis { indices, weights }
    }

    /// A texel has `N` bytes.
    fn filter<const N: usize>(
        &self,
        texels: &Texels,
        [across, down]: &[Axis; 2],
        lanes: u32,
        decode: impl Fn([u8; N]) -> [f32; 4],
    ) -> [[f32; 4]; LANES] {
        let (read, mut results) = (texels.reader::<N>(), [[0.0; 4]; LANES]);
        let mix = |weight: f32, a: [f32; 4], b: [f32; 4]| {
            if weight == 0.0 {
                a
            } else {
                std::array::from_fn(|channel| a[channel] * (1.0 - weight) + b[channel] * weight)
            }
        };
        for (lane, result) in results.iter_mut().enumerate().filter(|(lane, _)| lanes >> lane & 1 == 1) {
            let texel = |i: usize, j: usize| decode(read(across.indices[i][lane], down.indices[j][lane]));
            let row = |j| mix(across.weights[lane], texel(0, j), texel(1, j));
            *result = if self.is_linear { mix(down.weights[lane], row(0), row(1)) } else { texel(0, 0) };
        }
        results
    }
}

/// Decodes a texel of `N` bytes whose channels each have `C`.
#[inline]
fn each_channel<const C: usize, const N: usize>(texel: [u8; N], decode: impl Fn([u8; C]) -> f32) -> [f32; 4] {
    let channels = texel.as_chunks::<C>().0;
    std::array::from_fn(|channel| if channel < N / C { decode(channels[channel]) } else { 0.0 })
}

#[inline]
fn packed_floats(texel: [u8; 4]) -> [f32; 4] {
    let bits = u32::from_le_bytes(texel);
    [from_unsigned_float(bits, 11), from_unsigned_float(bits >> 11, 11), from_unsigned_float(bits >> 22, 10), 0.0]
}

#[inline]
fn depth_and_stencil(texel: [u8; 4]) -> [f32; 4] {
    [(u32::from_le_bytes(texel) & 0xff_ffff) as f32 / 16_777_215.0, f32::from(texel[3]) / 255.0, 0.0, 0.0]
}

#[cfg(test)]
mod tests {
    use cuvee_ptx::ir::ImageOp;

    use crate::MemoryMap;
    use crate::arena::{FIRST_RESULT_ROW, Row};
    use crate::image::InUse;
    use crate::lanes::LANES;
    use crate::objects::{Format, Image, Level, Number, Sampler, Shape, Source, Wrap};

    #[test]
    fn it_gives_the_same_bits_as_the_general_sampler() {
        let mut rng = fastrand::Rng::with_seed(1);
        let texels: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(1024).collect();
        let (memory, address, mut done) = (MemoryMap::default(), texels.as_ptr() as u64, 0);
        // SAFETY: the texels outlive the map, and sampling only reads them.
        assert!(unsafe { memory.insert(address, 1024, "texels", None) });
        for _ in 0..2000 {
            let kinds = [(Number::Unorm, 8), (Number::Unorm, 16), (Number::Float, 16), (Number::Float, 32)];
            let ((number, bits), channels) = (kinds[rng.usize(..4)], 1 << rng.u32(..3));
            let format = match rng.u32(..8) {
                0 => Format::new(Number::Float, [11, 11, 10, 0]),
                1 => Format::new(Number::Unorm, [24, 8, 0, 0]),
                _ => Format::new(number, std::array::from_fn(|index| if index < channels { bits } else { 0 })),
            };
            let sources = [&[0, 1, 2, 3].map(Source::Channel)[..], &[Source::Zero, Source::One]].concat();
            let sampler = Sampler {
                wrap: [(); 3].map(|()| [Wrap::Clamp, Wrap::Repeat, Wrap::Mirror][rng.usize(..3)]),
                linear: rng.bool(),
                linear_when_minifying: rng.bool(),
                linear_between_levels: rng.bool(),
                normalized: rng.bool(),
                seamless: false,
                clamps_fetches: false,
                level_bias: 0.0,
                min_level: 0.0,
                max_level: 4.0,
                border: [0; 4],
            };
            let level = Level { address, size: [rng.u32(1..8), rng.u32(1..8), 1], row_pitch: 128, slice_pitch: 1024 };
            let format = format.unwrap().swizzled([(); 4].map(|()| sources[rng.usize(..6)]));
            let image =
                Image { shape: Shape::Plane, layered: false, format, levels: vec![level], sampler: Some(sampler) };
            let (handle, mut rows) = (memory.images.insert(image), [Row([0; 2 * LANES]); 2 * FIRST_RESULT_ROW]);
            for lane in 0..LANES {
                // Multiples of 1/512 are the ties in rounding a weight.
                let mut coordinate = || match rng.u32(..8) {
                    0 => rng.u32(..),
                    1..4 => (rng.i32(-5000..5000) as f32 / 512.0).to_bits(),
                    _ => (rng.f32() * 20.0 - 8.0).to_bits(),
                };
                (rows[0].0[2 * lane], rows[2].0[lane], rows[3].0[lane]) = (handle, coordinate(), coordinate());
                rows[8].0[lane] = [0.0_f32, 0.0, -1.0, 0.25][rng.usize(..4)].to_bits();
            }
            let mut images = InUse::default();
            let left = images.run_together(&memory, ImageOp::Sample, &mut rows, 0xff);
            for lane in (0..LANES).filter(|lane| left >> lane & 1 == 0) {
                let mut words =
                    [handle, 0, rows[2].0[lane], rows[3].0[lane], 0, 0, 0, 0, rows[8].0[lane]].map(u64::from);
                images.run(&memory, ImageOp::Sample, &mut words).unwrap();
                // Which NaN a sum gives is the compiler's choice.
                let number = |bits: u32| Some(bits).filter(|&bits| !f32::from_bits(bits).is_nan());
                let together = [0, 1, 2, 3].map(|row| number(rows[FIRST_RESULT_ROW + row].0[lane]));
                assert_eq!(together, [0, 1, 2, 3].map(|index| number(words[index] as u32)), "{sampler:?}");
                done += 1;
            }
        }
        assert!(done > 11_000, "only {done} samples took the fast way");
    }
}
