//! CUDA arrays. Their texels lie in rows, in memory that the context knows.

use cuvee_jit::{Compression, Format, Level, Number, Shape};

use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::log;

/// The most texels along an axis, and the most layers.
pub const MAX_EXTENT: u32 = 32_768;

const LAYERED: u32 = 0x01;
const SURFACE: u32 = 0x02;
const CUBEMAP: u32 = 0x04;
/// Gather, depth texture and colour attachment, which make no difference to rows of texels.
const HINTS: u32 = 0x38;

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Descriptor {
    /// A height or a depth of 0 leaves that axis out.
    pub size: [usize; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// A `CUarray`, or all the levels of a `CUmipmappedArray`.
#[derive(Clone)]
pub struct Array {
    pub descriptor: Descriptor,
    pub shape: Shape,
    pub format: Format,
    pub levels: Vec<Level>,
    /// The allocation that goes with the array, if it has one of its own.
    pub allocation: Option<u64>,
}

/// A `CUmipmappedArray`.
pub struct Mipmapped {
    pub whole: Array,
    /// A `CUarray` for each level.
    pub levels: Vec<Handle>,
}

/// The meaning of a `CUarray_format`.
pub fn format(code: u32, channels: u32) -> Result<Format> {
    let (number, bits) = match code {
        0x01..=0x03 => (Number::Unsigned, 4 << code),
        0x08..=0x0a => (Number::Signed, 8 << (code - 0x08)),
        0x10 | 0x20 => (Number::Float, code as u8),
        0x50 => {
            return Format::new(Number::Unorm, [10, 10, 10, 2]).filter(|_| channels == 4).ok_or(Error::InvalidValue);
        }
        // Each of these names its channel count too: 1, 2 and 4 in turn.
        0xc0..=0xcb => {
            require(channels == 1 << (code % 3))?;
            (if code < 0xc6 { Number::Unorm } else { Number::Snorm }, 8 << (code / 3 % 2))
        }
        // Block-compressed and video formats.
        0x91..=0xb5 => return Err(log::unsupported(format_args!("the array format {code:#x}"))),
        _ => return Err(Error::InvalidValue),
    };
    require(matches!(channels, 1 | 2 | 4))?;
    Format::new(number, [0, 1, 2, 3].map(|channel| if channel < channels { bits } else { 0 }))
        .ok_or(Error::InvalidValue)
}

/// The same, for an array over a Vulkan image. That may be compressed, or have `widths` for its channels in place of
/// the descriptor's.
pub fn borrowed_format(descriptor: &Descriptor, widths: Option<[u8; 4]>) -> Result<Format> {
    // The codes come in pairs. The second is signed, or else sRGB, which a texture's flag says too.
    let is_signed = descriptor.format.is_multiple_of(2);
    let compression = match descriptor.format {
        0x91 | 0x92 => Compression::Bc1,
        0x93 | 0x94 => Compression::Bc2,
        0x95 | 0x96 => Compression::Bc3,
        0x97 | 0x98 => Compression::Bc4 { is_signed },
        0x99 | 0x9a => Compression::Bc5 { is_signed },
        0x9b | 0x9c => Compression::Bc6h { is_signed },
        0x9d | 0x9e => Compression::Bc7,
        code => {
            let described = format(code, descriptor.channels)?;
            return widths.map_or(Some(described), |it| Format::new(described.number, it)).ok_or(Error::InvalidValue);
        }
    };
    Ok(Format::compressed(compression))
}

impl Array {
    /// An array whose levels follow each other with no gap from address 0, and its size in bytes.
    pub fn packed(descriptor: Descriptor, format: Format, levels: u32) -> Result<(Self, u64)> {
        let (Descriptor { size: [width, height, depth], flags, .. }, is_layered) =
            (descriptor, descriptor.is_layered());
        if flags & !(LAYERED | SURFACE | CUBEMAP | HINTS) != 0 {
            return Err(log::unsupported(format_args!("an array with the flags {flags:#x}")));
        }
        require(width != 0 && descriptor.size.iter().all(|&size| size <= MAX_EXTENT as usize))?;
        let (shape, is_valid) = match (height, depth) {
            _ if flags & CUBEMAP != 0 => (Shape::Cube, width == height && depth % 6 == 0 && (is_layered || depth == 6)),
            (0, _) => (Shape::Line, is_layered || depth == 0),
            (_, 1..) if !is_layered => (Shape::Volume, true),
            _ => (Shape::Plane, true),
        };
        require(is_valid && (depth != 0 || !is_layered))?;

        let shrinks = [true, true, shape == Shape::Volume];
        let longest = width.max(height).max(if shrinks[2] { depth } else { 0 });
        let mut address = 0;
        let level = |index: u32| {
            let size =
                [0, 1, 2].map(|axis| (descriptor.size[axis] as u32 >> (index * u32::from(shrinks[axis]))).max(1));
            let [row_pitch, rows, slices] = format.extent(size);
            let level = Level { address, size, row_pitch, slice_pitch: row_pitch * rows };
            address += level.slice_pitch * slices;
            level
        };
        let levels = (0..levels.clamp(1, longest.ilog2() + 1)).map(level).collect();
        Ok((Self { descriptor, shape, format, levels, allocation: None }, address))
    }

    /// One level, as an array that owns nothing.
    pub fn level(&self, level: Level) -> Self {
        let size = std::array::from_fn(|axis| self.descriptor.size[axis].min(level.size[axis] as usize));
        Self { descriptor: Descriptor { size, ..self.descriptor }, levels: vec![level], allocation: None, ..*self }
    }
}

impl Descriptor {
    pub fn is_layered(&self) -> bool {
        self.flags & LAYERED != 0
    }

    pub fn allows_surfaces(&self) -> bool {
        self.flags & SURFACE != 0
    }
}
