//! Handles that stand for places in the descriptor heaps which a command buffer has bound: revision 4 of the extension.
//!
//! Such a handle is only a number for its pair of indices. When a recording is submitted, the host reads the heaps at
//! every pair that has a number, recognises the descriptors there by their bytes, and puts ordinary handles for them in
//! a [`HeapTable`], which the shader looks at first. Vulkan lets no descriptor change while a command uses it, so an
//! entry that a running kernel needs is only ever written again with the same value.

mod memory;
mod written;

use std::{
    collections::hash_map::Entry,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ash::vk;
use cuvee_ffi::heap::{self, DeviceRange};
use cuvee_spirv::images::{HEAP_PAIRS, HEAP_SAMPLER_SLOT, handle};
use rustc_hash::FxHashMap;

pub use self::{memory::HeapMemory, written::Written};
use super::{residents::Residents, view::Use};
use crate::{
    error::{Context, Error, Result},
    next::Next,
    side::shader::memory::{Allocator, Buffer, HostUse},
};

/// So many tables that no recording holds are kept, since the next frame binds the same heaps.
const SPARE_TABLES: usize = 16;

/// A heap that is not bound has no bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct BoundHeaps {
    pub resources: DeviceRange,
    pub samplers: DeviceRange,
}

/// For each pair's number, the handles of a texture and of a surface. Zeros are a fault in a kernel that uses them.
pub struct HeapTable {
    bound: BoundHeaps,
    entries: Buffer,
    has_warned: AtomicBool,
}

impl HeapTable {
    pub fn address(&self) -> u64 {
        self.entries.address()
    }

    fn store(&self, number: usize, handles: [u32; 2]) {
        assert!(number < HEAP_PAIRS as usize);
        for (index, handle) in (2 * number..).zip(handles) {
            self.entries.store_word(index, handle);
        }
    }
}

pub struct Heaps {
    pub written: Written,
    /// The bytes from one index to the next.
    image_stride: u64,
    sampler_stride: u64,
    /// An image's index and a sampler's, by their number.
    pairs: Vec<[u64; 2]>,
    numbers: FxHashMap<[u64; 2], u32>,
    tables: Vec<Arc<HeapTable>>,
}

impl Heaps {
    /// The device must have enabled `VK_EXT_descriptor_heap`.
    pub fn new(next: &Next) -> Self {
        let mut sizes = heap::Properties::empty();
        let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut sizes);
        // SAFETY: the physical device is live, and has the extension.
        unsafe { next.instance.core.get_physical_device_properties2(next.physical, &mut all) };
        // A descriptor may be shorter than its stride, and then the rest need not be copied with it.
        let length = |kind, stride: u64| {
            // SAFETY: as above, and heaps hold descriptors of each of these types.
            next.instance.descriptor_size.map_or(stride, |size| unsafe { size(next.physical, kind) }) as usize
        };
        let (image_stride, sampler_stride) = (sizes.image_descriptor_size, sizes.sampler_descriptor_size);
        let of_images = [vk::DescriptorType::SAMPLED_IMAGE, vk::DescriptorType::STORAGE_IMAGE];
        let written = Written::new(
            of_images.map(|kind| length(kind, image_stride)),
            length(vk::DescriptorType::SAMPLER, sampler_stride),
        );
        let (pairs, numbers, tables) = Default::default();
        Self { written, image_stride, sampler_stride, pairs, numbers, tables }
    }

    /// The same for as long as the device lives, and never 0.
    pub fn handle(&mut self, pair: [u64; 2]) -> Result<u32> {
        let unused = self.pairs.len() as u32;
        let number = match self.numbers.entry(pair) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(_) if unused == HEAP_PAIRS - 1 => {
                return Err(Error::refused(format!("{unused} pairs of indices have handles already")));
            }
            Entry::Vacant(place) => {
                self.pairs.push(pair);
                *place.insert(unused)
            }
        };
        Ok(handle(number, HEAP_SAMPLER_SLOT))
    }

    pub fn table(&mut self, bound: BoundHeaps, allocator: &Allocator) -> Result<Arc<HeapTable>> {
        if let Some(table) = self.tables.iter().rfind(|table| table.bound == bound) {
            return Ok(table.clone());
        }
        if self.tables.iter().filter(|table| !is_held(table)).count() > SPARE_TABLES {
            self.tables.retain(is_held);
        }
        let entries = allocator.buffer(8 * u64::from(HEAP_PAIRS), HostUse::Writes);
        let entries = entries.context("making a table for its descriptor heaps")?;
        Ok(self.tables.push_mut(Arc::new(HeapTable { bound, entries, has_warned: false.into() })).clone())
    }

    pub fn held_tables(&self) -> Vec<Arc<HeapTable>> {
        self.tables.iter().filter(|table| is_held(table)).cloned().collect()
    }

    /// Makes the table say what its heaps hold now. Each reason for an empty entry is added to `warnings`, once.
    pub fn fill(
        &mut self,
        table: &HeapTable,
        memory: &HeapMemory,
        (next, residents): (&Arc<Next>, &mut Residents),
        warnings: &mut Vec<Error>,
    ) {
        if self.pairs.is_empty() {
            return;
        }
        let images = self.pairs.iter().map(|pair| pair[0].checked_mul(self.image_stride));
        let images = memory.read(next, table.bound.resources, images, self.written.longest_image());
        let samplers = self.pairs.iter().map(|pair| pair[1].checked_mul(self.sampler_stride));
        let samplers = memory.read(next, table.bound.samplers, samplers, self.written.sampler_length);
        let [images, samplers] = [images, samplers].map(|read| {
            let read = read.context("handles cannot stand for places in a descriptor heap");
            let first_failure = read.as_ref().err().filter(|_| !table.has_warned.swap(true, Relaxed));
            warnings.extend(first_failure.cloned());
            read.unwrap_or_default()
        });
        for (number, [_, sampler_index]) in self.pairs.iter().enumerate() {
            let [texture, surface] = [Use::Texture, Use::Surface]
                .map(|used| self.written.view_slot(images.get(number)?, used, next, residents, warnings));
            let texture = texture.map(|view| {
                // Callers give the index 0 for an image that has no sampler, whatever is there.
                let is_optional = *sampler_index == 0;
                let unheard = &mut Vec::new();
                let warnings = if is_optional { unheard } else { &mut *warnings };
                let sampler =
                    samplers.get(number).and_then(|it| self.written.sampler_slot(it, next, residents, warnings));
                let sampler = sampler.or_else(|| is_optional.then(|| residents.nearest_slot(next).ok())?);
                handle(view, sampler.unwrap_or(0))
            });
            let surface = surface.map(|view| handle(view, 0));
            // With the other kind's handle, an instruction's fault says what is there, and a query needs only the first.
            table.store(number, [texture.or(surface), surface.or(texture)].map(Option::unwrap_or_default));
        }
    }
}

fn is_held(table: &Arc<HeapTable>) -> bool {
    Arc::strong_count(table) > 1
}
