//! What a shader must know of a Vulkan format. It is pure.
//!
//! A format's name spells out its layout, as in `A2B10G10R10_UNORM_PACK32`, so it is read from there.

use ash::vk::{self, FormatFeatureFlags2 as Features, ImageAspectFlags as Aspect};
use cuvee_spirv::images::{Channel, Traits};

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Format {
    /// Those that follow from its layout alone.
    pub traits: Traits,
    /// Red, green, blue and alpha, if the traits have `BYTES`.
    pub channels: [Option<Channel>; 4],
    pub is_compressed: bool,
}

impl Format {
    /// A view of both depth and stencil shows the depth.
    pub fn new(format: vk::Format, aspect: Aspect) -> Result<Self> {
        let name = format!("{format:?}");
        let words: Vec<_> = name.split('_').collect();
        let refuse = |why| Err(Error::refused(format!("its format, VK_FORMAT_{name}, {why}")));
        let numbers = || words.iter().filter_map(|word| number(word));
        let number = if aspect == Aspect::STENCIL { numbers().next_back() } else { numbers().next() };
        let Some(mut traits) = number else { return refuse("is newer than this Cuvee") };
        if words.iter().any(|word| word.ends_with("PLANE") || *word == "422") {
            return refuse("is planar or subsampled");
        }
        let mut layout = layout(words[0]);
        if layout.iter().any(|&(_, bits)| bits == 64) {
            return refuse("has 64-bit channels");
        }
        // A packed format names its highest bits first.
        if words.iter().any(|word| word.starts_with("PACK")) {
            layout.reverse();
        }
        let total: u32 = layout.iter().map(|&(_, bits)| u32::from(bits)).sum();
        let is_known = matches!(words[1], "UNORM" | "SNORM" | "UINT" | "SINT" | "SFLOAT" | "UFLOAT");
        let mut channels = [None; 4];
        if is_known && total >= 8 && total.is_power_of_two() {
            layout.iter().fold(0, |shift, &(component, bits)| {
                channels[component] = Some(Channel { shift, bits });
                shift + bits
            });
            traits |= Traits::BYTES;
            traits.extend([1, 2, 4, 8].into_iter().filter(|&bytes| total <= 8 * bytes).map(Traits::within));
            traits.set(Traits::SMALL_FLOAT, words[1].ends_with("FLOAT") && layout[0].1 < 32);
        }
        Ok(Self { traits, channels, is_compressed: words.contains(&"BLOCK") })
    }
}

fn number(word: &str) -> Option<Traits> {
    Some(match word {
        "UINT" => Traits::INTEGER,
        "SINT" => Traits::INTEGER | Traits::SIGNED,
        "UNORM" | "SRGB" => Traits::NORMALIZED,
        "SNORM" => Traits::NORMALIZED | Traits::SIGNED,
        "SFLOAT" | "UFLOAT" | "USCALED" | "SSCALED" => Traits::empty(),
        _ => return None,
    })
}

/// Each component's index and bits, from a word such as `B10G11R11`. Nothing for any other word.
fn layout(word: &str) -> Vec<(usize, u8)> {
    let components = word.chars().filter(|letter| !letter.is_ascii_digit()).map(|letter| "RGBA".find(letter));
    let widths = word.split(|letter: char| !letter.is_ascii_digit()).skip(1).map(|digits| digits.parse().ok());
    components.zip(widths).map(|(component, bits)| component.zip(bits)).collect::<Option<_>>().unwrap_or_default()
}

/// What the device can do with a texture whose format has these features.
pub fn texture_traits(features: Features) -> Traits {
    granted(
        features,
        [
            (Features::SAMPLED_IMAGE_FILTER_LINEAR, Traits::LINEAR),
            (Features::SAMPLED_IMAGE_FILTER_MINMAX, Traits::EXTREMES),
        ],
    )
}

pub fn surface_traits(format: vk::Format, features: Features) -> Traits {
    let is_word = matches!(format, vk::Format::R32_UINT | vk::Format::R32_SINT);
    granted(
        features,
        [
            (Features::STORAGE_READ_WITHOUT_FORMAT, Traits::READABLE),
            (Features::STORAGE_WRITE_WITHOUT_FORMAT, Traits::WRITABLE),
            (Features::STORAGE_IMAGE_ATOMIC, if is_word { Traits::ATOMIC } else { Traits::empty() }),
        ],
    )
}

fn granted<const N: usize>(features: Features, table: [(Features, Traits); N]) -> Traits {
    table.into_iter().filter(|&(feature, _)| features.contains(feature)).map(|(_, traits)| traits).collect()
}

#[cfg(test)]
mod tests {
    use vk::Format as F;

    use super::*;

    fn channels(format: F) -> Vec<Option<(u8, u8)>> {
        Format::new(format, Aspect::COLOR).unwrap().channels.map(|it| it.map(|it| (it.shift, it.bits))).into()
    }

    #[test]
    fn channels_are_where_the_specification_puts_them() {
        assert_eq!(channels(F::B8G8R8A8_UNORM), [(16, 8), (8, 8), (0, 8), (24, 8)].map(Some));
        assert_eq!(channels(F::A2R10G10B10_UINT_PACK32), [(20, 10), (10, 10), (0, 10), (30, 2)].map(Some));
        assert_eq!(channels(F::R32G32B32A32_SFLOAT), [(0, 32), (32, 32), (64, 32), (96, 32)].map(Some));
        assert_eq!(channels(F::B10G11R11_UFLOAT_PACK32), [Some((0, 11)), Some((11, 11)), Some((22, 10)), None]);
        assert_eq!(channels(F::A8_UNORM_KHR), [None, None, None, Some((0, 8))]);
    }

    #[test]
    fn bytes_are_not_claimed_where_a_conversion_cannot_be_undone() {
        let opaque = [F::R8G8B8A8_SRGB, F::E5B9G9R9_UFLOAT_PACK32, F::R8G8B8_UNORM, F::BC4_UNORM_BLOCK, F::D16_UNORM];
        for format in opaque {
            assert!(!Format::new(format, Aspect::COLOR).unwrap().traits.contains(Traits::BYTES), "{format:?}");
        }
    }

    #[test]
    fn only_the_stencil_of_a_depth_format_is_an_integer() {
        let is_integer = |aspect| Format::new(F::D24_UNORM_S8_UINT, aspect).unwrap().traits.contains(Traits::INTEGER);
        assert_eq!(
            [Aspect::DEPTH, Aspect::STENCIL, Aspect::DEPTH | Aspect::STENCIL].map(is_integer),
            [false, true, false]
        );
    }

    #[test]
    fn every_core_format_is_understood_but_those_of_64_bits() {
        for format in (1..=F::ASTC_12X12_SRGB_BLOCK.as_raw()).map(F::from_raw) {
            assert_eq!(Format::new(format, Aspect::COLOR).is_err(), format!("{format:?}").starts_with("R64"));
        }
        for format in [F::G8_B8R8_2PLANE_420_UNORM, F::G8B8G8R8_422_UNORM, F::from_raw(1_999_999_000)] {
            assert!(Format::new(format, Aspect::COLOR).is_err(), "{format:?}");
        }
    }
}
