//! Texture and surface objects, and the instructions that use them.
//!
//! An object only describes texels. They lie in a range of the [`MemoryMap`], which is looked up when a launch first
//! uses the object, so a handle that outlives its memory gives a fault.

mod blocks;
mod format;
mod plane;
mod sample;
mod surface;
mod texels;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

pub use blocks::Compression;
use cuvee_ptx::ir::{ImageOp, ImageQuery};
pub use format::{Format, Number, Source};
use texels::Texels;

use crate::runtime::services::Failure;
use crate::runtime::{FIRST_RESULT_ROW, LANES, Row};
use crate::{FaultKind, MemoryMap};

/// One mip level. Its slices are the layers, the faces of cubes, or the planes of a 3D image.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub address: u64,
    /// Width, height and slices. None is 0.
    pub size: [u32; 3],
    /// In a compressed format, from one row of blocks to the next.
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Line,
    Plane,
    Volume,
    Cube,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrap {
    Repeat,
    Mirror,
    Clamp,
    Border,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    pub wrap: [Wrap; 3],
    pub linear: bool,
    /// It takes the place of `linear` at a level of detail above 0.
    pub linear_when_minifying: bool,
    pub linear_between_levels: bool,
    pub normalized: bool,
    /// Filtering crosses the edges of a cube's faces.
    pub seamless: bool,
    /// Integer coordinates beyond the edge are clamped, and do not give zeros.
    pub clamps_fetches: bool,
    pub level_bias: f32,
    pub min_level: f32,
    pub max_level: f32,
    /// Floats, or integers for a format that is read as integers.
    pub border: [u32; 4],
}

/// A texture object, or with no sampler a surface object.
#[derive(Clone, Debug)]
pub struct Image {
    pub shape: Shape,
    pub layered: bool,
    pub format: Format,
    /// The largest first.
    pub levels: Vec<Level>,
    pub sampler: Option<Sampler>,
}

/// A context's objects, by handle. Clones share them.
#[derive(Clone, Default)]
pub struct Images(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    objects: HashMap<u32, Arc<Image>>,
    last_handle: u32,
}

impl Images {
    fn table(&self) -> std::sync::MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A handle is never 0, and comes round again only after all others, so that a stale one gives a fault.
    pub fn insert(&self, image: Image) -> u32 {
        let mut table = self.table();
        loop {
            table.last_handle = table.last_handle.wrapping_add(1);
            let handle = table.last_handle;
            if handle != 0 && !table.objects.contains_key(&handle) {
                table.objects.insert(handle, Arc::new(image));
                return handle;
            }
        }
    }

    pub fn get(&self, handle: u32) -> Option<Arc<Image>> {
        self.table().objects.get(&handle).cloned()
    }

    pub fn remove(&self, handle: u32) {
        self.table().objects.remove(&handle);
    }
}

/// The objects that a launch has used on one thread of the host.
#[derive(Default)]
pub struct InUse(Vec<(u32, Texels)>);

impl InUse {
    const CAPACITY: usize = 32;

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn get(&mut self, memory: &MemoryMap, handle: u32) -> Result<&Texels, Failure> {
        if let Some(index) = self.0.iter().position(|(known, _)| *known == handle) {
            return Ok(&self.0[index].1);
        }
        let illegal = |complaint| (FaultKind::IllegalAddress, format!("the image handle {handle:#x} {complaint}"));
        let image = memory.images.get(handle).ok_or_else(|| illegal("is no live texture or surface"))?;
        let texels =
            Texels::hold(image, memory).ok_or_else(|| (FaultKind::Freed, illegal("has outlived its memory").1))?;
        self.0.truncate(Self::CAPACITY - 1);
        self.0.insert(0, (handle, texels));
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
        match self.get(memory, first).ok().and_then(|texels| Some((texels, texels.plane()?))) {
            Some((texels, plane)) => {
                let plain = plain & plane.lanes_with_its_filter(&operands[8]);
                lanes & !plane.sample(texels, [&operands[2], &operands[3]], results, plain)
            }
            None => lanes,
        }
    }

    /// Runs an instruction. Its results take the place of its first arguments.
    pub fn run(&mut self, memory: &MemoryMap, op: ImageOp, words: &mut [u64]) -> Result<(), Failure> {
        // A GPU reads only the lower half of a handle, and programs leave garbage in the upper one.
        let handle = words[0] as u32;
        let texels = self.get(memory, handle)?;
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

impl Sampler {
    /// The level of detail for an instruction that asks for `level`. It may lie beyond an image's last level.
    fn level_of_detail(&self, level: f32) -> f32 {
        (level + self.level_bias).max(self.min_level).min(self.max_level).max(0.0)
    }

    fn is_linear_at(&self, level_of_detail: f32) -> bool {
        if level_of_detail > 0.0 { self.linear_when_minifying } else { self.linear }
    }
}

impl Image {
    /// The slices that one layer takes.
    fn faces(&self) -> u32 {
        if self.shape == Shape::Cube { 6 } else { 1 }
    }

    fn layers(&self) -> u32 {
        if self.layered { self.levels[0].size[2] / self.faces() } else { 1 }
    }

    fn query(&self, query: ImageQuery, level: u32) -> u32 {
        let sampler = |read: &dyn Fn(&Sampler) -> u32| self.sampler.as_ref().map_or(0, read);
        match query {
            ImageQuery::Extent(2) if self.shape != Shape::Volume => 1,
            ImageQuery::Extent(axis) => self.levels.get(level as usize).map_or(0, |it| it.size[usize::from(axis)]),
            ImageQuery::Layers => self.layers() * u32::from(self.layered),
            ImageQuery::Levels => self.levels.len() as u32,
            ImageQuery::NormalizedCoordinates => sampler(&|it| it.normalized.into()),
            ImageQuery::FilterMode => sampler(&|it| it.linear.into()),
            ImageQuery::AddressMode(axis) => sampler(&|it| match it.wrap[usize::from(axis)] {
                Wrap::Repeat => 0,
                Wrap::Mirror => 1,
                Wrap::Clamp => 3,
                Wrap::Border => 4,
            }),
        }
    }
}
