//! The ways of running a kernel, and sets of them.

use std::ops::BitAnd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The Vulkan driver's own launch path, in band: in the program's own command buffer.
    Native,
    /// A CUDA driver, between two pieces of a command buffer.
    Cuda,
    /// A compute shader that is translated from PTX, in the program's own command buffer.
    Shader,
}

impl Side {
    pub const ALL: [Self; 3] = [Self::Native, Self::Cuda, Self::Shader];

    /// It ends a sentence such as "the launch runs".
    pub fn place(self) -> &'static str {
        match self {
            Self::Native => "in band",
            Self::Cuda => "on CUDA",
            Self::Shader => "as a shader",
        }
    }

    /// It ends a sentence such as "the run goes".
    pub fn direction(self) -> &'static str {
        match self {
            Self::Native => "in band",
            Self::Cuda => "to CUDA",
            Self::Shader => "to shaders",
        }
    }

    /// Whether a command buffer has to be cut for a launch there.
    pub fn needs_cut(self) -> bool {
        match self {
            Self::Native | Self::Shader => false,
            Self::Cuda => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SideSet(u8);

impl SideSet {
    #[inline]
    pub fn contains(self, side: Side) -> bool {
        !(self & side.into()).is_empty()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Side> {
        Side::ALL.into_iter().filter(move |&side| self.contains(side))
    }

    pub fn without(self, side: Side) -> Self {
        self.iter().filter(|&other| other != side).collect()
    }

    /// Whether a launch on one of these sides could need a cut.
    #[inline]
    pub fn may_cut(self) -> bool {
        self.iter().any(Side::needs_cut)
    }

    /// Whether a launch on one of these sides is sure to need a cut.
    #[inline]
    pub fn must_cut(self) -> bool {
        !self.is_empty() && self.iter().all(Side::needs_cut)
    }
}

impl From<Side> for SideSet {
    #[inline]
    fn from(side: Side) -> Self {
        Self(1 << side as u8)
    }
}

impl FromIterator<Side> for SideSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Side>>(sides: I) -> Self {
        Self(sides.into_iter().fold(0, |bits, side| bits | Self::from(side).0))
    }
}

impl BitAnd for SideSet {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
