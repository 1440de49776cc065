//! The BC formats, which keep each square of 4 by 4 texels in one block of 8 or 16 bytes.

use std::cell::RefCell;

use super::Number;

/// The texels along each side of a block.
pub const SIDE: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Bc1,
    Bc2,
    Bc3,
    Bc4 { is_signed: bool },
    Bc5 { is_signed: bool },
    Bc6h { is_signed: bool },
    Bc7,
}

/// A block's texels, row by row, with the channels that [`Compression::channels`] describes.
type Block = [u64; 16];

impl Compression {
    pub(super) fn block_bytes(self) -> u8 {
        if matches!(self, Self::Bc1 | Self::Bc4 { .. }) { 8 } else { 16 }
    }

    /// What a texel holds once it is decoded: its kind of number, and the width of each channel.
    pub(super) fn channels(self) -> (Number, [u8; 4]) {
        match self {
            Self::Bc1 | Self::Bc2 | Self::Bc3 | Self::Bc7 => (Number::Unorm, [8; 4]),
            // The values between their end points are finer than a byte.
            Self::Bc4 { .. } => (Number::Float, [32, 0, 0, 0]),
            Self::Bc5 { .. } => (Number::Float, [32, 32, 0, 0]),
            Self::Bc6h { .. } => (Number::Float, [16, 16, 16, 0]),
        }
    }

    fn decode(self, block: &[u8; 16]) -> Block {
        let float = |channel: f32| channel.to_bits().into();
        match self {
            Self::Bc1 => gather::<u8, 4>(|out, pitch| bcdec_rs::bc1(block, out, pitch), u64::from),
            Self::Bc2 => gather::<u8, 4>(|out, pitch| bcdec_rs::bc2(block, out, pitch), u64::from),
            Self::Bc3 => gather::<u8, 4>(|out, pitch| bcdec_rs::bc3(block, out, pitch), u64::from),
            Self::Bc4 { is_signed } => {
                gather::<f32, 1>(|out, pitch| bcdec_rs::bc4_float(block, out, pitch, is_signed), float)
            }
            Self::Bc5 { is_signed } => {
                gather::<f32, 2>(|out, pitch| bcdec_rs::bc5_float(block, out, pitch, is_signed), float)
            }
            Self::Bc6h { is_signed } => {
                gather::<u16, 3>(|out, pitch| bcdec_rs::bc6h_half(block, out, pitch, is_signed), u64::from)
            }
            Self::Bc7 => gather::<u8, 4>(|out, pitch| bcdec_rs::bc7(block, out, pitch), u64::from),
        }
    }
}

/// Has `decode` fill rows whose texels have `N` channels, and joins the bits of each texel's.
fn gather<T: Copy + Default, const N: usize>(decode: impl FnOnce(&mut [T], usize), bits: impl Fn(T) -> u64) -> Block {
    let mut texels = [[T::default(); N]; 16];
    decode(texels.as_flattened_mut(), SIDE as usize * N);
    texels.map(|texel| texel.into_iter().rev().fold(0, |all, channel| all << (8 * size_of::<T>()) | bits(channel)))
}

/// Keeps the last block that it decoded, since a filter and neighbouring threads mostly read the same one. It knows a
/// block by its bits, so no write to the image can make it stale.
pub struct Decoder {
    compression: Compression,
    last: RefCell<(u128, Block)>,
}

impl Decoder {
    pub fn new(compression: Compression) -> Self {
        Self { compression, last: RefCell::new((0, compression.decode(&[0; 16]))) }
    }

    /// The texel at `x` and `y` of an image, from the block that holds it.
    pub fn texel(&self, block: u128, [x, y]: [u32; 2]) -> u64 {
        let mut last = self.last.borrow_mut();
        if last.0 != block {
            *last = (block, self.compression.decode(&block.to_le_bytes()));
        }
        last.1[(y % SIDE * SIDE + x % SIDE) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::Compression::*;

    /// An image may hold any bytes, such as those of memory that was never written.
    #[test]
    fn any_bits_decode_to_texels_that_fit_their_channels() {
        let signed = [false, true].map(|is_signed| [Bc4 { is_signed }, Bc5 { is_signed }, Bc6h { is_signed }]);
        let mut rng = fastrand::Rng::with_seed(1);
        for compression in [Bc1, Bc2, Bc3, Bc7].into_iter().chain(signed.concat()) {
            let width = compression.channels().1.into_iter().map(u32::from).sum();
            // The lowest bits choose the mode.
            for mode in (0..256).cycle().take(4096) {
                let texels = compression.decode(&(rng.u128(..) << 8 | mode).to_le_bytes());
                assert!(texels.iter().all(|texel| texel.unbounded_shr(width) == 0), "{compression:?}");
            }
        }
    }
}
