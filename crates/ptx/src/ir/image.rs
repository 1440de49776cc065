//! Texture and surface instructions.

use crate::Type;

/// What an instruction says of its image. A query says nothing, and has no axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageForm {
    pub geometry: Geometry,
    /// The type of each component or element.
    pub texel: Type,
    /// It names a level, where any other takes the base level.
    pub has_level: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// The coordinates, without the layer.
    pub axes: u8,
    pub layered: bool,
    pub cube: bool,
}

/// The first argument is the object's handle. In all but a query, a layer and three coordinates come next, which are
/// zero where the instruction has none. The object says how many of them count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageOp {
    /// `tex` at floating-point coordinates. Then come three texel offsets, and the level.
    Sample,
    /// `tex.grad`. Then come three texel offsets, and three derivatives each along x and y.
    SampleByGradient,
    /// `tex` at integer coordinates. Then come three texel offsets, and the level as an integer.
    Fetch,
    /// `tld4`, of this component. Then come three texel offsets.
    Gather(u8),
    /// `txq` and `suq`. The second argument is the level.
    Query(ImageQuery),
    /// `suld.b`. Here and below, the first coordinate counts bytes unless the access is formatted.
    Load(SurfaceAccess),
    /// `sust`. Then come the elements.
    Store(SurfaceAccess),
    /// `sured`. Then comes the operand.
    Reduce(SurfaceReduction, SurfaceAccess),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SurfaceAccess {
    pub element_bytes: u8,
    pub elements: u8,
    /// `.p`: the first coordinate counts texels, and the elements are components.
    pub formatted: bool,
    pub outside: Outside,
}

/// What an access beyond a surface's edge does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    Trap,
    Clamp,
    /// A load gives zeros, and a store is dropped.
    Zero,
}

/// In a formatted reduction the surface's format decides the sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurfaceReduction {
    Add,
    Min { signed: bool },
    Max { signed: bool },
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageQuery {
    /// The size along an axis.
    Extent(u8),
    Layers,
    Levels,
    NormalizedCoordinates,
    FilterMode,
    AddressMode(u8),
}
