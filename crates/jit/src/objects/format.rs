//! How a texel's bits stand for its four components. A component is an `f32` or a 32-bit integer, as its bits.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Rounding;
use cuvee_ssa::evaluate::Format as FloatFormat;

use super::Number;
use super::blocks::{self, Compression};

/// Where a component comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Channel(u8),
    Zero,
    One,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub number: Number,
    /// The width of each channel, from the lowest bits up; 0 where there is none.
    bits: [u8; 4],
    swizzle: [Source; 4],
    /// With one, `number` and `bits` describe a texel once it is decoded.
    compression: Option<Compression>,
    /// It follows from the rest, but each access to a texel needs it.
    bytes: u8,
}

impl Format {
    /// `None` unless a channel has at most 32 bits, a float has one of its widths, and a texel has 1, 2, 4, 8 or 16 bytes.
    pub fn new(number: Number, bits: [u8; 4]) -> Option<Self> {
        let total: u32 = bits.into_iter().map(u32::from).sum();
        let fits =
            |&bits: &u8| if number == Number::Float { matches!(bits, 0 | 10 | 11 | 16 | 32) } else { bits <= 32 };
        let format = Self { number, bits, swizzle: [Source::Zero; 4], compression: None, bytes: (total / 8) as u8 };
        (total >= 8 && total.is_power_of_two() && bits.iter().all(fits))
            .then(|| format.swizzled([0, 1, 2, 3].map(Source::Channel)))
    }

    pub fn compressed(compression: Compression) -> Self {
        let (number, bits) = compression.channels();
        Self {
            number,
            bits,
            swizzle: [Source::Zero; 4],
            compression: Some(compression),
            bytes: compression.block_bytes(),
        }
        .swizzled([0, 1, 2, 3].map(Source::Channel))
    }

    /// A channel that the format lacks reads as 0, even the fourth.
    pub fn swizzled(self, swizzle: [Source; 4]) -> Self {
        let present = |source| match source {
            Source::Channel(channel) if self.bits.get(usize::from(channel)).is_none_or(|&bits| bits == 0) => {
                Source::Zero
            }
            _ => source,
        };
        Self { swizzle: swizzle.map(present), ..self }
    }

    pub fn swizzle(&self) -> [Source; 4] {
        self.swizzle
    }

    pub fn compression(&self) -> Option<Compression> {
        self.compression
    }

    /// Of a texel, or of a compressed block.
    pub fn bytes(&self) -> u64 {
        self.bytes.into()
    }

    /// What a level of this size takes in memory: the bytes in a row, the rows, and the slices.
    pub fn extent(&self, [width, height, slices]: [u32; 3]) -> [u64; 3] {
        let [across, down] = match self.compression {
            Some(_) => [width, height].map(|texels| texels.div_ceil(blocks::SIDE)),
            None => [width, height],
        };
        [u64::from(across) * self.bytes(), down.into(), slices.into()]
    }

    pub(crate) fn bits(&self) -> [u8; 4] {
        self.bits
    }

    /// How many channels it has, if they are the first ones and all as wide.
    pub(crate) fn equal_channels(&self) -> Option<usize> {
        let count = self.bits.iter().take_while(|&&bits| bits == self.bits[0]).count();
        self.bits[count..].iter().all(|&bits| bits == 0).then_some(count)
    }

    pub fn channel_bits(&self) -> u8 {
        self.bits[0]
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.number, Number::Unsigned | Number::Signed)
    }

    /// The components, with `channel` giving those that are not constant.
    fn components(&self, channel: impl Fn(usize) -> u32) -> [u32; 4] {
        // A loop, since `map` leaves a call for each component.
        let mut components = [0; 4];
        for (component, source) in components.iter_mut().zip(self.swizzle) {
            *component = match source {
                Source::Channel(index) => channel(index.into()),
                Source::Zero => 0,
                Source::One if self.is_integer() => 1,
                Source::One => 1f32.to_bits(),
            };
        }
        components
    }

    /// What a texel beyond the edge reads as. The colour gives its channels.
    pub(crate) fn border(&self, colour: [u32; 4]) -> [u32; 4] {
        self.components(|channel| colour[channel])
    }

    fn shift(&self, channel: usize) -> u32 {
        self.bits[..channel].iter().map(|&bits| u32::from(bits)).sum()
    }

    pub(crate) fn decode(&self, texel: u128) -> [u32; 4] {
        self.components(|channel| {
            let unused = 32 - u32::from(self.bits[channel]);
            let high = ((texel >> self.shift(channel)) as u32) << unused;
            let (unsigned, signed, most) = (high >> unused, high as i32 >> unused, u32::MAX >> unused);
            match self.number {
                Number::Signed => signed as u32,
                Number::Srgb if channel < 3 => from_srgb(unsigned as f32 / most as f32).to_bits(),
                Number::Unorm | Number::Srgb => (unsigned as f32 / most as f32).to_bits(),
                Number::Snorm => (signed as f32 / (most >> 1) as f32).max(-1.0).to_bits(),
                Number::Float if unused == 16 => FloatFormat::half_to_single(unsigned as u16).to_bits(),
                Number::Float if unused > 16 => from_unsigned_float(unsigned, self.bits[channel]).to_bits(),
                Number::Unsigned | Number::Float => unsigned,
            }
        })
    }

    /// A value that a channel cannot hold becomes the nearest that it can.
    pub(crate) fn encode(&self, components: [u32; 4]) -> u128 {
        let channels = self.swizzle.into_iter().zip(components).filter_map(|(source, value)| match source {
            Source::Channel(channel) => Some((usize::from(channel), value)),
            _ => None,
        });
        channels.fold(0, |texel, (channel, value)| {
            let most = u32::MAX >> (32 - self.bits[channel]);
            let (float, half) = (f64::from(f32::from_bits(value)), (most >> 1) as i32);
            let bits = match self.number {
                Number::Unsigned => value.min(most),
                Number::Signed => (value as i32).clamp(-half - 1, half) as u32,
                // A NaN becomes 0 in the cast.
                Number::Unorm | Number::Srgb => (float.clamp(0.0, 1.0) * f64::from(most)).round_ties_even() as u32,
                Number::Snorm => (float.clamp(-1.0, 1.0) * f64::from(half)).round_ties_even() as i32 as u32,
                Number::Float if self.bits[channel] == 32 => value,
                Number::Float if self.bits[channel] < 16 => to_unsigned_float(float, self.bits[channel]),
                Number::Float => FloatFormat::of(Type::F16).encode(float, Rounding::NearestEven, false) as u32,
            };
            texel | u128::from(bits & most) << self.shift(channel)
        })
    }
}

/// Such a float is a half without its sign and its last digits. Any bits above its `width` are ignored.
#[inline]
pub(crate) fn from_unsigned_float(bits: u32, width: u8) -> f32 {
    FloatFormat::half_to_single((bits << (15 - width)) as u16 & 0x7fff)
}

/// A negative number becomes 0, and no finite one becomes infinite.
fn to_unsigned_float(value: f64, width: u8) -> u32 {
    let format = FloatFormat { exponent_bits: 5, digits: u32::from(width) - 5, has_infinity: true };
    if value <= 0.0 { 0 } else { format.encode(value, Rounding::NearestEven, value.is_finite()) as u32 }
}

fn from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed_floats() -> Format {
        Format::new(Number::Float, [11, 11, 10, 0]).unwrap()
    }

    #[test]
    fn every_unsigned_float_has_the_value_of_its_fields_and_is_stored_back() {
        for (channel, shift, digits) in [(0, 0, 6), (1, 11, 6), (2, 22, 5)] {
            for bits in 0..32_u32 << digits {
                let fraction = f64::from(bits % (1 << digits)) / f64::from(1 << digits);
                let expected = match bits >> digits {
                    0 => fraction * 2f64.powi(-14),
                    31 if fraction == 0.0 => f64::INFINITY,
                    31 => f64::NAN,
                    exponent => (1.0 + fraction) * 2f64.powi(exponent as i32 - 15),
                };
                let texel = u128::from(bits) << shift;
                let components = packed_floats().decode(texel);
                let (found, stored) =
                    (f64::from(f32::from_bits(components[channel])), packed_floats().encode(components));
                if expected.is_nan() {
                    assert!(found.is_nan() && f32::from_bits(packed_floats().decode(stored)[channel]).is_nan());
                } else {
                    assert_eq!((found, stored), (expected, texel));
                }
            }
        }
    }

    #[test]
    fn an_unsigned_float_takes_the_nearest_value_that_it_can_hold() {
        let stored =
            |value: f32| f32::from_bits(packed_floats().decode(packed_floats().encode([value.to_bits(); 4]))[0]);
        let values = [-0.0, -3.0, f32::NEG_INFINITY, 64.4, 64.5, 64.6, 65.5, 1e9];
        assert_eq!(values.map(stored), [0.0, 0.0, 0.0, 64.0, 64.0, 65.0, 66.0, 65024.0]);
    }
}
