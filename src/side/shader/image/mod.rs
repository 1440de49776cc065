//! `VK_NVX_image_view_handle`, where kernels run as shaders.
//!
//! A handle is the slots of the program's own view and sampler in arrays of descriptors, as [`cuvee_spirv::images`] lays
//! down. No image is changed, and no descriptor exists until a launch needs one.

mod address;
mod descriptors;
mod format;
mod heaps;
mod residents;
mod sampler;
mod slots;
mod view;

use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::{
    address::Addresses,
    descriptors::SetLayouts,
    heaps::Heaps,
    residents::Residents,
    sampler::Sampling,
    view::{Image, Use, View},
};
pub use self::{
    address::{has_needless_dedication, is_external},
    heaps::{BoundHeaps, HeapMemory, HeapTable},
};
use super::memory::Allocator;
use crate::{
    chain::Valid,
    error::{Error, Result},
    handles::{Handles, Purpose},
    next::Next,
};

pub struct Images {
    next: Arc<Next>,
    most_views: u32,
    state: Mutex<State>,
    /// Where handles may stand for places in descriptor heaps. It is locked after the state, if both are.
    pub heap_memory: Option<Mutex<HeapMemory>>,
}

struct State {
    images: FxHashMap<vk::Image, Image>,
    views: FxHashMap<vk::ImageView, View>,
    samplers: FxHashMap<vk::Sampler, Sampler>,
    residents: Residents,
    layouts: Option<SetLayouts>,
    addresses: Addresses,
    heaps: Option<Heaps>,
}

struct Sampler {
    sampling: Sampling,
    slot: Option<u32>,
}

// SAFETY: the only pointers in it are the `pNext` of create infos, which are null.
unsafe impl Send for State {}

impl Images {
    /// `most_views` is the longest array of images that the device allows.
    pub fn new(next: Arc<Next>, most_views: u32, has_heaps: bool) -> Self {
        let (images, views, samplers, layouts, addresses) = Default::default();
        let (residents, heaps) = (Residents::new(most_views), has_heaps.then(|| Heaps::new(&next)));
        let state = State { images, views, samplers, residents, layouts, addresses, heaps };
        Self { next, most_views, state: state.into(), heap_memory: has_heaps.then(Mutex::default) }
    }

    pub fn add_image(&self, handle: vk::Image, info: Valid<vk::ImageCreateInfo>) {
        self.state.lock().images.insert(handle, Image::new(info));
    }

    pub fn add_memory(
        &self,
        memory: vk::DeviceMemory,
        info: Valid<vk::MemoryAllocateInfo>,
        kind: vk::MemoryPropertyFlags,
    ) {
        self.state.lock().addresses.add_memory(memory, info);
        let of_heaps = self.heap_memory.iter().filter(|_| kind.contains(vk::MemoryPropertyFlags::HOST_VISIBLE));
        of_heaps.for_each(|it| it.lock().note_unmapped(memory));
    }

    pub fn remove_memory(&self, memory: vk::DeviceMemory) {
        self.state.lock().addresses.remove_memory(memory);
        self.heap_memory.iter().for_each(|it| it.lock().remove_memory(memory));
    }

    /// The driver has written a descriptor of a sampled or a storage image at the start of `room`.
    pub fn add_heap_view(&self, room: &[u8], kind: vk::DescriptorType, info: Valid<vk::ImageViewCreateInfo>) {
        let used = if kind == vk::DescriptorType::STORAGE_IMAGE { Use::Surface } else { Use::Texture };
        let State { images, heaps, .. } = &mut *self.state.lock();
        if let Some((heaps, &image)) = heaps.as_mut().zip(images.get(&info.image)) {
            heaps.written.add_view(room, used, View::new(image, info));
        }
    }

    /// The same for a sampler.
    pub fn add_heap_sampler(&self, room: &[u8], info: Valid<vk::SamplerCreateInfo>) {
        self.state.lock().heaps.iter_mut().for_each(|heaps| heaps.written.add_sampler(room, Sampling::new(info)));
    }

    /// The handle for an image's index and a sampler's, in whichever heaps a launch has bound.
    pub fn heap_handle(&self, indices: [u64; 2]) -> Result<u32> {
        self.state.lock().heaps.as_mut().ok_or_else(no_heaps)?.handle(indices)
    }

    pub(super) fn heap_table(&self, bound: BoundHeaps, allocator: &Allocator) -> Result<Arc<HeapTable>> {
        self.state.lock().heaps.as_mut().ok_or_else(no_heaps)?.table(bound, allocator)
    }

    /// Brings one table up to date with its heaps, or else all that recordings hold. Returns warnings.
    pub fn read_heaps(&self, only: Option<&HeapTable>) -> Vec<Error> {
        let mut warnings = Vec::new();
        let Some(memory) = &self.heap_memory else { return warnings };
        if let State { heaps: Some(heaps), residents, .. } = &mut *self.state.lock() {
            let held = if only.is_none() { heaps.held_tables() } else { Vec::new() };
            for table in held.iter().map(|table| &**table).chain(only) {
                heaps.fill(table, &memory.lock(), (&self.next, residents), &mut warnings);
            }
        }
        warnings
    }

    /// Sets 0 and 1 of a shader that uses images. They last as long as the device.
    pub(super) fn set_layouts(&self) -> Result<[vk::DescriptorSetLayout; 2]> {
        self.layouts(&mut self.state.lock().layouts).map(|layouts| layouts.handles)
    }

    /// What to bind there, for a launch that is being recorded. They last as long as the device.
    pub(super) fn sets(&self, allocator: &Allocator) -> Result<[vk::DescriptorSet; 2]> {
        let State { residents, layouts, .. } = &mut *self.state.lock();
        residents.sets(self.layouts(layouts)?, allocator)
    }

    fn layouts<'a>(&self, place: &'a mut Option<SetLayouts>) -> Result<&'a SetLayouts> {
        match place {
            Some(layouts) => Ok(layouts),
            none => Ok(none.insert(SetLayouts::new(&self.next, self.most_views)?)),
        }
    }
}

impl State {
    fn view_slot(&mut self, next: &Arc<Next>, handle: vk::ImageView, used: Use) -> Result<u32> {
        let view = self.views.get_mut(&handle).ok_or_else(unknown_view)?;
        if let Some(slot) = view.slots[used as usize] {
            return Ok(slot);
        }
        let slot = self.residents.add_view(view.descriptor(next, Some(handle), used)?)?;
        Ok(*view.slots[used as usize].insert(slot))
    }

    fn sampler_slot(&mut self, next: &Arc<Next>, handle: vk::Sampler) -> Result<u32> {
        let Sampler { sampling, slot } =
            self.samplers.get_mut(&handle).ok_or_else(|| Error::refused("no live sampler was passed"))?;
        if let Some(slot) = *slot {
            return Ok(slot);
        }
        sampling.check()?;
        Ok(*slot.insert(self.residents.add_sampler(next, handle, sampling)?))
    }
}

impl Handles for Images {
    fn note_binding(&self, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
        self.state.lock().addresses.note_binding(image, memory, offset);
    }

    fn remove_image(&self, handle: vk::Image) {
        let State { images, addresses, heaps, residents, .. } = &mut *self.state.lock();
        images.remove(&handle);
        addresses.remove_image(handle);
        heaps.iter_mut().for_each(|heaps| heaps.written.remove_image(handle, residents));
    }

    fn add_view(&self, handle: vk::ImageView, info: Valid<vk::ImageViewCreateInfo>) {
        let mut state = self.state.lock();
        if let Some(&image) = state.images.get(&info.image) {
            state.views.insert(handle, View::new(image, info));
        }
    }

    fn remove_view(&self, handle: vk::ImageView) {
        let mut state = self.state.lock();
        let slots = state.views.remove(&handle).into_iter().flat_map(|view| view.slots).flatten();
        slots.for_each(|slot| state.residents.remove_view(slot));
    }

    fn add_sampler(&self, handle: vk::Sampler, info: Valid<vk::SamplerCreateInfo>) {
        self.state.lock().samplers.insert(handle, Sampler { sampling: Sampling::new(info), slot: None });
    }

    fn remove_sampler(&self, handle: vk::Sampler) {
        let mut state = self.state.lock();
        if let Some(slot) = state.samplers.remove(&handle).and_then(|sampler| sampler.slot) {
            state.residents.remove_sampler(slot);
        }
    }

    fn handle(&self, view: vk::ImageView, purpose: Purpose) -> Result<u32> {
        let mut state = self.state.lock();
        let (sampler_slot, used) = match purpose {
            Purpose::Surface => (0, Use::Surface),
            Purpose::Fetches => (state.residents.nearest_slot(&self.next)?, Use::Texture),
            Purpose::Sampling(sampler) => (state.sampler_slot(&self.next, sampler)?, Use::Texture),
        };
        Ok(cuvee_spirv::images::handle(state.view_slot(&self.next, view, used)?, sampler_slot))
    }

    fn address(&self, handle: vk::ImageView) -> Result<(u64, u64)> {
        let State { views, addresses, .. } = &mut *self.state.lock();
        let view = views.get(&handle).ok_or_else(unknown_view)?;
        view.format()?;
        addresses.span(&self.next, view)
    }
}

/// Only a swapchain's images come from anywhere but `vkCreateImage`.
fn unknown_view() -> Error {
    Error::refused("it is destroyed, or its image belongs to a swapchain")
}

fn no_heaps() -> Error {
    Error::refused("the device has not enabled VK_EXT_descriptor_heap, or GFXReconstruct 0.9 is below Cuvee")
}
