//! Describes texture and surface objects, and keeps a context's by their handles. `image` runs instructions on them.

pub mod blocks;
pub mod format;
mod number;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

pub use blocks::Compression;
use cuvee_ptx::ir::ImageQuery;
pub use format::{Format, Source};
pub use number::Number;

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

impl Sampler {
    /// The level of detail for an instruction that asks for `level`. It may lie beyond an image's last level.
    pub(crate) fn level_of_detail(&self, level: f32) -> f32 {
        (level + self.level_bias).max(self.min_level).min(self.max_level).max(0.0)
    }

    pub(crate) fn is_linear_at(&self, level_of_detail: f32) -> bool {
        if level_of_detail > 0.0 { self.linear_when_minifying } else { self.linear }
    }
}

impl Image {
    /// The slices that one layer takes.
    pub(crate) fn faces(&self) -> u32 {
        if self.shape == Shape::Cube { 6 } else { 1 }
    }

    pub(crate) fn layers(&self) -> u32 {
        if self.layered { self.levels[0].size[2] / self.faces() } else { 1 }
    }

    pub(crate) fn query(&self, query: ImageQuery, level: u32) -> u32 {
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
