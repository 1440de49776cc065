//! The elements of floating-point matrices. A product sums many of them, so edge values as common as those of the other
//! forms would make every result a NaN.

use cuvee_ptx::matrix::Element;

use crate::cases::BLOCK_THREADS;
use crate::float::{Format, mask};
use crate::random::Random;

/// The bits of a `tf32` that a product ignores.
const TF32_IGNORED: u64 = (1 << 13) - 1;

/// The block whose elements may be tiny.
const TINY_BLOCK: usize = 2;

#[derive(Clone, Copy)]
pub enum Elements {
    /// Whole numbers from -4 to 4. Their sums are exact in every format, whatever the order.
    Small(Element),
    /// Each block has its own range: near 1; far apart; near 1 or `tiny`; and near 1 with a few that are not finite.
    /// Tiny ones are subnormal, or nearly.
    Any { element: Element, tiny: bool },
}

impl Elements {
    pub fn register(self, case: usize, random: &mut Random) -> u64 {
        let (Self::Small(element) | Self::Any { element, .. }) = self;
        let draw = |place| self.draw(element, case / BLOCK_THREADS, random) << (place * element.bits());
        (0..element.per_register()).map(draw).sum()
    }

    /// Whether the matrices of this case's warp hold numbers that are subnormal in this format too.
    pub fn has_subnormals(self, wide: Format, case: usize) -> bool {
        let is_tiny =
            matches!(self, Self::Any { element, tiny: true } if format(element).exponent_bits == wide.exponent_bits);
        is_tiny && case / BLOCK_THREADS == TINY_BLOCK
    }

    fn draw(self, element: Element, block: usize, random: &mut Random) -> u64 {
        let format = format(element);
        let (sign, fraction) = (random.below(2) * format.sign(), random.next() & mask(format.fraction_bits));
        let Self::Any { tiny, .. } = self else {
            let three = format.power(1) | 1 << (format.fraction_bits - 1);
            let ignored = if element == Element::Tf32 { fraction & TF32_IGNORED } else { 0 };
            return match random.below(9) {
                0 => 0,
                choice => {
                    sign | [format.power(0), format.power(1), three, format.power(2)][choice as usize % 4] | ignored
                }
            };
        };
        sign | match block {
            1 => format.power(random.below(10) as i32 - 6) | fraction,
            TINY_BLOCK if tiny => random.below(2) << format.fraction_bits | fraction,
            // In `e4m3`, these bits are 256.
            3 if random.below(128) == 0 => format.infinity(),
            3 if random.below(512) == 0 => format.sign() - 1,
            3 if random.below(8) == 0 => 0,
            _ => format.power(random.below(4) as i32 - 2) | fraction,
        }
    }
}

fn format(element: Element) -> Format {
    match element {
        Element::E4m3 => Format { exponent_bits: 4, fraction_bits: 3 },
        Element::E5m2 => Format { exponent_bits: 5, fraction_bits: 2 },
        _ => element.scalar().and_then(|ty| Format::of(ty.name())).expect("the element is a float"),
    }
}

/// What a product takes an element to be.
pub fn value(element: Element, bits: u64) -> f64 {
    let format = format(element);
    match element {
        Element::Tf32 => format.value(bits & !TF32_IGNORED),
        // It has no infinity: its last exponent holds numbers, and one NaN.
        Element::E4m3 if (format.infinity()..format.sign() - 1).contains(&(bits & !format.sign())) => {
            2.0 * format.value(bits - (1 << format.fraction_bits))
        }
        _ => format.value(bits),
    }
}
