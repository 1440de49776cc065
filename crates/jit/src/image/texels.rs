//! The one place where an image's memory is touched.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::objects::blocks::{self, Decoder};
use crate::objects::{Image, Level};
use crate::{MemoryMap, Owner};

/// An image whose levels all lie in memory that stays valid while this value lives.
pub struct Texels {
    image: Arc<Image>,
    /// For a compressed format.
    decoder: Option<Decoder>,
    _owner: Option<Owner>,
}

/// Up to 16 bytes inside one row.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    start: *mut u8,
    count: usize,
    _texels: &'a Texels,
}

impl Texels {
    pub fn hold(image: Arc<Image>, memory: &MemoryMap) -> Option<Self> {
        let held = memory.hold(image.levels.first()?.address)?;
        for level in &image.levels {
            let [row_bytes, rows, slices] = image.format.extent(level.size);
            let last_row = level.row_pitch.checked_mul(rows.checked_sub(1)?)?;
            let last_slice = level.slice_pitch.checked_mul(slices.checked_sub(1)?)?;
            let first = level.address.checked_sub(held.start)?;
            let end = [last_row, last_slice, row_bytes].into_iter().try_fold(first, u64::checked_add)?;
            if row_bytes == 0 || end > held.size {
                return None;
            }
        }
        let decoder = image.format.compression().map(Decoder::new);
        Some(Self { decoder, image, _owner: held.owner })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Reads texels of `N` bytes from the first slice of the first level. An index beyond the edge gives the last texel.
    pub fn reader<const N: usize>(&self) -> impl Fn(u32, u32) -> [u8; N] {
        assert!(self.decoder.is_none() && self.image.format.bytes() == N as u64);
        let Level { address, size: [width, height, _], row_pitch, .. } = self.image.levels[0];
        move |x, y| {
            let address = address + u64::from(y.min(height - 1)) * row_pitch + u64::from(x.min(width - 1)) * N as u64;
            // SAFETY: `hold` has checked the whole level, the texel is inside it, and the reader borrows `self`.
            unsafe { with_exposed_provenance_mut::<[u8; N]>(address as usize).read() }
        }
    }

    /// `None` if any of the bytes is outside the level. `x` counts bytes, and `y` rows of texels or of blocks.
    pub fn bytes(&self, level: usize, [x, y, slice]: [i64; 3], count: u64) -> Option<Bytes<'_>> {
        let level = self.image.levels.get(level)?;
        let [row_bytes, rows, slices] = self.image.format.extent(level.size);
        // A negative coordinate becomes a very large one.
        let [x, y, slice] = [x, y, slice].map(|coordinate| coordinate as u64);
        let inside = count <= 16 && x.checked_add(count)? <= row_bytes && y < rows && slice < slices;
        inside.then(|| {
            let address = level.address + slice * level.slice_pitch + y * level.row_pitch + x;
            Bytes { start: with_exposed_provenance_mut(address as usize), count: count as usize, _texels: self }
        })
    }

    /// The components of one texel.
    pub fn texel(&self, level: usize, [x, y, slice]: [i64; 3]) -> Option<[u32; 4]> {
        let format = &self.image.format;
        if let Some(decoder) = &self.decoder {
            return self.compressed_texel(decoder, level, [x, y, slice]);
        }
        let bytes = self.bytes(level, [x.checked_mul(format.bytes() as i64)?, y, slice], format.bytes())?;
        Some(format.decode(bytes.read()))
    }

    /// Out of line, so that the other formats do not pay for it.
    #[inline(never)]
    fn compressed_texel(&self, decoder: &Decoder, level: usize, [x, y, slice]: [i64; 3]) -> Option<[u32; 4]> {
        // The last blocks may reach beyond the level's edge.
        let [width, height, _] = self.image.levels.get(level)?.size;
        let inside = |index: i64, size: u32| u32::try_from(index).ok().filter(|&index| index < size);
        let (at, bytes) = ([inside(x, width)?, inside(y, height)?], self.image.format.bytes());
        let [column, row] = at.map(|index| i64::from(index / blocks::SIDE));
        let block = self.bytes(level, [column * bytes as i64, row, slice], bytes)?.read();
        Some(self.image.format.decode(decoder.texel(block, at).into()))
    }
}

impl Bytes<'_> {
    pub fn read(self) -> u128 {
        let mut value = [0; 16];
        // SAFETY: `hold` has checked the whole level, and `bytes` this part of it.
        unsafe { self.start.copy_to_nonoverlapping(value.as_mut_ptr(), self.count) };
        u128::from_le_bytes(value)
    }

    pub fn write(self, value: u128) {
        // SAFETY: as in `read`.
        unsafe { self.start.copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), self.count) };
    }

    /// Changes a word atomically. Returns false, and does nothing, unless these are 4 or 8 aligned bytes.
    pub fn update(self, change: impl Fn(u64) -> u64) -> bool {
        let (narrow, wide) = (self.start.cast::<u32>(), self.start.cast::<u64>());
        // SAFETY: as in `read`, and each arm has checked the size and the alignment.
        unsafe {
            match self.count {
                4 if narrow.is_aligned() => {
                    AtomicU32::from_ptr(narrow).update(Relaxed, Relaxed, |old| change(old.into()) as u32);
                }
                8 if wide.is_aligned() => _ = AtomicU64::from_ptr(wide).update(Relaxed, Relaxed, change),
                _ => return false,
            }
        }
        true
    }
}
