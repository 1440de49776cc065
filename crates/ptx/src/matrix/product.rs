//! `mma` and `wmma.mma`.

use super::{Cell, Element, Fragment, Order, Role, Shape, Source, layouts};
use crate::types::Rounding;

/// `D = A * B + C`. Element `index` of D is its [`addend`](Self::addend), plus the product of its
/// [`factors`](Self::factors) for each `k` below `shape.k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub shape: Shape,
    pub arithmetic: Arithmetic,
    /// Of D, A, B and C.
    pub(super) elements: [Element; 4],
    pub(super) layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Layout {
    Mma,
    /// The orders of A and B only say how they were loaded. Their fragments are the same either way.
    Wmma,
    /// With the orders of A and B.
    FourProducts(Order, Order),
}

/// How the terms are made and summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// Floats of up to 32 bits. The manual leaves order and rounding open. A chain of `fma.rn.f32` that starts from C,
    /// rounded once more if D is `f16`, is within [`Product::error_bound`]. Subnormals are kept, in and out.
    ///
    /// An H100 multiplies exactly, cuts each term and C off 25 bits below the largest exponent among them, and adds
    /// them exactly. It rounds that sum towards zero for `f32`, and to nearest for `f16`. It emulates `mma.m8n8k4` and
    /// the 8-bit floats in several steps, each of which rounds.
    Float,
    /// A chain of `fma.f64` with this rounding, which starts from C and takes `k` upwards. An H100 gives the same bits.
    Double(Rounding),
    /// The exact sum, modulo 2^32.
    Wrapping,
    /// `.satfinite`: the exact sum with C, clamped once to the range of `s32`.
    Saturating,
    /// `.and.popc`. On single bits this is the same as `Wrapping`.
    AndCount,
    /// `.xor.popc`: as `Wrapping`, but each term is `a ^ b`.
    XorCount,
}

impl Product {
    pub fn d(&self) -> Fragment {
        self.fragment(Role::Accumulator, self.elements[0])
    }

    pub fn a(&self) -> Fragment {
        self.fragment(Role::A, self.elements[1])
    }

    pub fn b(&self) -> Fragment {
        self.fragment(Role::B, self.elements[2])
    }

    pub fn c(&self) -> Fragment {
        self.fragment(Role::Accumulator, self.elements[3])
    }

    fn fragment(&self, role: Role, element: Element) -> Fragment {
        match self.layout {
            Layout::Mma => layouts::one_product(self.shape, role, element),
            Layout::Wmma => layouts::wmma(self.shape, role, element),
            Layout::FourProducts(a, b) => layouts::four_products(role, if role == Role::A { a } else { b }, element),
        }
    }

    /// The element of C that goes into element `index` of D. It is the lane's own element `index`, except where
    /// `mma.m8n8k4` takes `f16` and gives `f32`.
    pub fn addend(&self, index: u32) -> Source {
        let d = self.d();
        self.c().source(|lane| d.cell(lane, index))
    }

    /// For each `k` in turn, the elements of A and of B whose product goes into element `index` of D.
    pub fn factors(&self, index: u32) -> impl Iterator<Item = [Source; 2]> + use<> {
        let (d, a, b) = (self.d(), self.a(), self.b());
        (0..self.shape.k).map(move |k| {
            [
                a.source(|lane| Cell { column: k, ..d.cell(lane, index) }),
                b.source(|lane| Cell { row: k, ..d.cell(lane, index) }),
            ]
        })
    }

    /// How far an element of D may be from its `exact` value, where `magnitude` is the sum of the absolute values of
    /// its terms and of C, and nothing overflows. Only [`Arithmetic::Float`] has such freedom.
    pub fn error_bound(&self, exact: f64, magnitude: f64) -> Option<f64> {
        // Each term, and C, may cost a unit in the last place of an `f32`.
        let summing = f64::from(self.shape.k + 1) * (magnitude * 2_f64.powi(-23) + 2_f64.powi(-149));
        let rounding_to_half = |value: f64| (value.abs() + summing) * 2_f64.powi(-11) + 2_f64.powi(-25);
        (self.arithmetic == Arithmetic::Float).then(|| match self.elements {
            // Partial sums are rounded to `f16` too.
            [Element::F16, Element::E4m3 | Element::E5m2, ..] => summing + 3.0 * rounding_to_half(magnitude),
            [Element::F16, ..] => summing + rounding_to_half(exact),
            _ => summing,
        })
    }
}
