//! What a launch is made of, the same through `VK_NV_cuda_kernel_launch` and `VK_NVX_binary_import`: the extension, the
//! shape and the arguments.

mod args;
mod launcher;

use std::ffi::CStr;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use ash::{nv, nvx, vk};

pub use self::args::{Args, RawArgs};
pub(crate) use self::launcher::Launcher;

/// Which extension launches kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// `VK_NV_cuda_kernel_launch`.
    Nv,
    /// `VK_NVX_binary_import`.
    Nvx,
}

impl Api {
    pub fn extension(self) -> &'static CStr {
        match self {
            Self::Nv => nv::cuda_kernel_launch::NAME,
            Self::Nvx => nvx::binary_import::NAME,
        }
    }

    /// The object types of a module and of a function.
    pub fn object_types(self) -> [vk::ObjectType; 2] {
        match self {
            Self::Nv => [vk::ObjectType::CUDA_MODULE_NV, vk::ObjectType::CUDA_FUNCTION_NV],
            Self::Nvx => [vk::ObjectType::CU_MODULE_NVX, vk::ObjectType::CU_FUNCTION_NVX],
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Nv { "nv" } else { "nvx" })
    }
}

impl FromStr for Api {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "nv" => Ok(Self::Nv),
            "nvx" => Ok(Self::Nvx),
            _ => bail!("`{text}` is not an extension; use nv or nvx"),
        }
    }
}

/// One, two or three dimensions; those left out are 1.
pub trait Extent {
    fn xyz(self) -> [u32; 3];
}

impl Extent for u32 {
    fn xyz(self) -> [u32; 3] {
        [self, 1, 1]
    }
}

impl Extent for [u32; 2] {
    fn xyz(self) -> [u32; 3] {
        [self[0], self[1], 1]
    }
}

impl Extent for [u32; 3] {
    fn xyz(self) -> [u32; 3] {
        self
    }
}

/// The grid, the block and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Shape {
    pub fn new(grid: impl Extent, block: impl Extent) -> Self {
        Self { grid: grid.xyz(), block: block.xyz(), shared_bytes: 0 }
    }

    /// Enough one-dimensional blocks for `threads`.
    pub fn covering(threads: u32, block: u32) -> Self {
        Self::new(threads.div_ceil(block), block)
    }

    pub fn shared(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}
