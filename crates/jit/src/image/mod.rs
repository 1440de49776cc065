//! The instructions that use texture and surface objects.
//!
//! An object only describes texels. They lie in a range of the [`MemoryMap`], which is looked up when a launch first
//! uses the object, so a handle that outlives its memory gives a fault.

mod plane;
mod sample;
mod surface;
mod texels;

use cuvee_ptx::ir::ImageOp;
use plane::Plane;
use texels::Texels;

use crate::arena::{FIRST_RESULT_ROW, Row};
use crate::fault::Failure;
use crate::lanes::LANES;
use crate::{FaultKind, MemoryMap};

/// The objects that a launch has used on one thread of the host.
#[derive(Default)]
pub struct InUse(Vec<(u32, (Texels, Option<Plane>))>);

impl InUse {
    const CAPACITY: usize = 32;

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn get(&mut self, memory: &MemoryMap, handle: u32) -> Result<&(Texels, Option<Plane>), Failure> {
        if let Some(index) = self.0.iter().position(|(known, _)| *known == handle) {
            return Ok(&self.0[index].1);
        }
        let illegal = |complaint| (FaultKind::IllegalAddress, format!("the image handle {handle:#x} {complaint}"));
        let image = memory.images.get(handle).ok_or_else(|| illegal("is no live texture or surface"))?;
        let texels =
            Texels::hold(image, memory).ok_or_else(|| (FaultKind::Freed, illegal("has outlived its memory").1))?;
        self.0.truncate(Self::CAPACITY - 1);
        let plane = Plane::of(texels.image());
        self.0.insert(0, (handle, (texels, plane)));
        Ok(&self.0[0].1)
    }

    /// Runs the commonest instruction on the commonest textures, for the lanes that have the lowest lane's handle.
    /// Returns the lanes that are left for [`run`](Self::run), which also reports any fault.
    pub fn run_together(
        &mut self,
        memory: &MemoryMap,
        op: ImageOp,
        rows: &mut [Row; 2 * FIRST_RESULT_ROW],
        lanes: u32,
    ) -> u32 {
        if op != ImageOp::Sample {
            return lanes;
        }
        let (operands, results) = rows.split_at_mut(FIRST_RESULT_ROW);
        let handle = |lane: usize| operands[0].0[2 * lane];
        let first = handle(lanes.trailing_zeros() as usize);
        let is_plain = |lane: usize| (handle(lane) ^ first) | operands[5].0[lane] | operands[6].0[lane] == 0;
        let plain = lanes & (0..LANES).fold(0, |plain, lane| plain | u32::from(is_plain(lane)) << lane);
        match self.get(memory, first) {
            Ok((texels, Some(plane))) => {
                let plain = plain & plane.lanes_with_its_filter(&operands[8]);
                lanes & !plane.sample(texels, [&operands[2], &operands[3]], results, plain)
            }
            _ => lanes,
        }
    }

    /// Runs an instruction. Its results take the place of its first arguments.
    pub fn run(&mut self, memory: &MemoryMap, op: ImageOp, words: &mut [u64]) -> Result<(), Failure> {
        // A GPU reads only the lower half of a handle, and programs leave garbage in the upper one.
        let handle = words[0] as u32;
        let (texels, _) = self.get(memory, handle)?;
        let integers = |first: usize| [0, 1, 2].map(|axis| words[first + axis] as i32);
        let floats = |first: usize| integers(first).map(|bits| f32::from_bits(bits as u32));
        let layer = words[1] as u32;
        let texture = || {
            let complaint = || format!("the handle {handle:#x} is a surface's, but the instruction needs a texture");
            sample::Texture::of(texels, layer, integers(5)).ok_or_else(|| (FaultKind::IllegalAddress, complaint()))
        };
        let surface = |access| surface::Spot::find(texels, access, layer, integers(2));
        let results = match op {
            ImageOp::Sample => texture()?.sample(floats(2), f32::from_bits(words[8] as u32)).map(u64::from),
            ImageOp::SampleByGradient => {
                texture()?.sample_by_gradient(floats(2), [floats(8), floats(11)]).map(u64::from)
            }
            ImageOp::Fetch => texture()?.fetch(integers(2), words[8] as u32).map(u64::from),
            ImageOp::Gather(component) => texture()?.gather(floats(2), component.into()).map(u64::from),
            ImageOp::Query(query) => [texels.image().query(query, words[1] as u32).into(), 0, 0, 0],
            ImageOp::Load(access) => surface(access)?.map_or([0; 4], |spot| spot.load()),
            ImageOp::Store(access) => return surface(access)?.map_or(Ok(()), |spot| spot.store(&words[5..])),
            ImageOp::Reduce(op, access) => return surface(access)?.map_or(Ok(()), |spot| spot.reduce(op, words[5])),
        };
        words.iter_mut().zip(results).for_each(|(word, result)| *word = result);
        Ok(())
    }
}
