//! Loads, stores and reductions on surfaces.

use cuvee_ptx::ir::{Outside, SurfaceAccess, SurfaceReduction};

use super::texels::{Bytes, Texels};
use crate::FaultKind;
use crate::fault::Failure;
use crate::objects::{Format, Number};

/// The bytes that one instruction touches.
pub struct Spot<'a> {
    bytes: Bytes<'a>,
    format: &'a Format,
    access: SurfaceAccess,
}

impl<'a> Spot<'a> {
    /// `None` for an access beyond the edge that is to have no effect.
    pub fn find(texels: &'a Texels, access: SurfaceAccess, layer: u32, at: [i32; 3]) -> Result<Option<Self>, Failure> {
        let (image, [x, y, z]) = (texels.image(), at.map(i64::from));
        if image.sampler.is_some() {
            return Err((
                FaultKind::IllegalAddress,
                "the handle is a texture's, but the instruction needs a surface".into(),
            ));
        }
        let (format, texel) = (&image.format, image.format.bytes() as i64);
        let count = if access.formatted { texel } else { i64::from(access.element_bytes * access.elements) };
        let mut place = [if access.formatted { x * texel } else { x }, y, z + i64::from(layer)];
        if place[0] % count != 0 {
            return Err((
                FaultKind::Misaligned,
                format!("misaligned access of {count} bytes at byte {x} of a surface's row"),
            ));
        }
        let [width, height, slices] = image.levels[0].size.map(i64::from);
        if access.outside == Outside::Clamp {
            let last = [(width * texel / count - 1) * count, height - 1, slices - 1];
            place = std::array::from_fn(|axis| place[axis].min(last[axis]).max(0));
        }
        match texels.bytes(0, place, count as u64) {
            None if access.outside == Outside::Trap => Err((
                FaultKind::IllegalAddress,
                format!(
                    "out-of-bounds access of {count} bytes at byte {}, row {}, slice {} of a surface: it has {} bytes, \
                     {height} rows and {slices} slices",
                    place[0],
                    place[1],
                    place[2],
                    width * texel
                ),
            )),
            bytes => Ok(bytes.map(|bytes| Self { bytes, format, access })),
        }
    }

    fn element_bits(&self) -> usize {
        8 * usize::from(self.access.element_bytes)
    }

    fn cut(&self, element: u64) -> u64 {
        element & u64::MAX >> (64 - self.element_bits())
    }

    pub fn load(&self) -> [u64; 4] {
        let bits = self.bytes.read();
        std::array::from_fn(|index| self.cut(bits.unbounded_shr((index * self.element_bits()) as u32) as u64))
    }

    pub fn store(&self, elements: &[u64]) -> Result<(), Failure> {
        self.bytes.write(match self.access.formatted {
            true => self.format.encode(std::array::from_fn(|index| elements.get(index).map_or(0, |&it| it as u32))),
            false => elements.iter().rev().fold(0, |bits, &it| bits << self.element_bits() | u128::from(self.cut(it))),
        });
        Ok(())
    }

    pub fn reduce(&self, op: SurfaceReduction, operand: u64) -> Result<(), Failure> {
        let SurfaceAccess { formatted, element_bytes, .. } = self.access;
        let operand = self.cut(operand);
        // With its sign bit flipped, a signed number sorts as an unsigned one.
        let order = |signed: bool| {
            let signed = if formatted { self.format.number == Number::Signed } else { signed };
            move |value: &u64| value ^ u64::from(signed) << (self.element_bits() - 1)
        };
        let change = |old: u64| match op {
            SurfaceReduction::Add => old.wrapping_add(operand),
            SurfaceReduction::Min { signed } => std::cmp::min_by_key(old, operand, order(signed)),
            SurfaceReduction::Max { signed } => std::cmp::max_by_key(old, operand, order(signed)),
            SurfaceReduction::And => old & operand,
            SurfaceReduction::Or => old | operand,
        };
        if (!formatted || self.format.bytes() == u64::from(element_bytes)) && self.bytes.update(change) {
            return Ok(());
        }
        Err((FaultKind::Misaligned, format!("a reduction of {element_bytes} bytes does not fit the surface's texels")))
    }
}
