//! What an expansion may expect of a GPU.

/// What becomes of subnormal operands and results in single precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Subnormals {
    Kept,
    /// They count as zeros, so `.ftz` costs nothing.
    Flushed,
    /// Multiply-adds and the estimates flush them, except that a reciprocal reads them. All else may keep them.
    FlushedByFma,
    /// Either may happen.
    #[default]
    Unknown,
}

/// Which of the device's own [estimates](crate::Native::Estimate) lie within PTX's bounds. Vulkan's bounds are far
/// wider. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Accuracy {
    /// Reciprocals and their roots are within a few units in the last place, which is enough to start from.
    #[default]
    Vulkan,
    /// Reciprocals, roots and their reciprocals.
    Roots,
    /// Powers of two and logarithms.
    Powers,
    /// They are the very instructions that PTX names. One correction then makes a quotient or a root exact, and
    /// in double precision the device's own quotient is.
    Nvidia,
}

/// The default asks nothing beyond Vulkan's own rules, with signed zeros, infinities and NaNs preserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub subnormals: Subnormals,
    pub accuracy: Accuracy,
    /// A multiply-add in single or double precision rounds once.
    pub fuses: bool,
    /// It computes in and converts to `.f16`, rounding to nearest and keeping subnormals.
    pub halves: bool,
    /// A multiply-add in `.f16` rounds once.
    pub fuses_halves: bool,
    /// Its minimum and maximum count -0 as less than +0.
    pub orders_zeros: bool,
    /// It has `dp4a`.
    pub dot_products: bool,
}
