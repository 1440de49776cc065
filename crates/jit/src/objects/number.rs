//! The kinds of number that a texel's channels hold.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Unsigned,
    Signed,
    /// From 0 to 1.
    Unorm,
    /// From -1 to 1.
    Snorm,
    /// Like `Unorm`, with the first three channels on the sRGB curve.
    Srgb,
    /// Of 32 or 16 bits, or with no sign of 11 or 10.
    Float,
}
