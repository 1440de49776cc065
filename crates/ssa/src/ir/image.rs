//! Image operations as a graphics API has them, which the shader back end makes of [`Op::Image`](super::Op::Image).

use cuvee_ptx::ir::{Geometry, SurfaceReduction};

/// An access to the image in a slot of a descriptor array, which is known to be of this geometry.
///
/// The arguments are the slot, a sampler's slot if the access [samples](TexelAccess::samples), a coordinate for each
/// axis, and the layer if there is one. The coordinates and the layer are floats if it samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundImage {
    pub access: TexelAccess,
    pub geometry: Geometry,
    pub number: TexelNumber,
    /// Every thread of the launch gives the same slots.
    pub is_uniform: bool,
}

/// Those that read have four results. An offset is a further argument for each axis, at the end, and may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TexelAccess {
    /// Then come the level and the offset.
    Sample,
    /// Then come the derivatives along x, those along y, and the offset.
    SampleByGradient,
    /// Of this component. Then comes the offset.
    Gather(u8),
    /// Then comes the level.
    Fetch,
    Read,
    /// Then come four components.
    Write,
    /// On a texel that is one 32-bit integer. Then comes the operand.
    Reduce(SurfaceReduction),
}

impl TexelAccess {
    pub fn samples(self) -> bool {
        matches!(self, Self::Sample | Self::SampleByGradient | Self::Gather(_))
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Reduce(_))
    }

    pub fn is_of_surface(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Reduce(_))
    }
}

/// What a format's components are in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TexelNumber {
    Float,
    Unsigned,
    Signed,
}

/// The culprit has 64 bits, whose meaning is the back end's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFault {
    /// The handle is not alive, or does not suit the instruction.
    Handle,
    /// An access of this many bytes is at no multiple of that.
    Misaligned(u8),
    /// A `.trap` access is beyond a surface's edge. Its first coordinate counts texels if it is formatted.
    Outside { formatted: bool },
}

impl ImageFault {
    pub const ALL: [Self; 7] = [
        Self::Handle,
        Self::Misaligned(2),
        Self::Misaligned(4),
        Self::Misaligned(8),
        Self::Misaligned(16),
        Self::Outside { formatted: false },
        Self::Outside { formatted: true },
    ];
}
