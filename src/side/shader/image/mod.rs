//! `VK_NVX_image_view_handle`, where kernels run as shaders.
//!
//! A handle is the slots of the program's own view and sampler in arrays of descriptors, as [`cuvee_spirv::images`] lays
//! down. No image is changed, and no descriptor exists until a launch needs one.

mod address;
mod descriptors;
mod format;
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
    residents::Residents,
    sampler::Sampling,
    view::{Image, Use, View},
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
}

struct State {
    images: FxHashMap<vk::Image, Image>,
    views: FxHashMap<vk::ImageView, View>,
    samplers: FxHashMap<vk::Sampler, Sampler>,
    /// The slot of the sampler for views that come with none.
    nearest: Option<u32>,
    residents: Residents,
    layouts: Option<SetLayouts>,
    addresses: Addresses,
}

struct Sampler {
    sampling: Sampling,
    slot: Option<u32>,
}

// SAFETY: the only pointers in it are the `pNext` of create infos, which are null.
unsafe impl Send for State {}

impl Images {
    /// `most_views` is the longest array of images that the device allows.
    pub fn new(next: Arc<Next>, most_views: u32) -> Self {
        let (images, views, samplers, nearest, layouts, addresses) = Default::default();
        let state =
            State { images, views, samplers, nearest, residents: Residents::new(most_views), layouts, addresses };
        Self { next, most_views, state: state.into() }
    }

    pub fn add_image(&self, handle: vk::Image, info: Valid<vk::ImageCreateInfo>) {
        self.state.lock().images.insert(handle, Image::new(info));
    }

    pub fn add_memory(&self, memory: vk::DeviceMemory, info: Valid<vk::MemoryAllocateInfo>) {
        self.state.lock().addresses.add_memory(memory, info);
    }

    pub fn remove_memory(&self, memory: vk::DeviceMemory) {
        self.state.lock().addresses.remove_memory(memory);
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
        let slot = self.residents.add_view(view.descriptor(next, handle, used)?)?;
        Ok(*view.slots[used as usize].insert(slot))
    }

    fn sampler_slot(&mut self, next: &Arc<Next>, handle: vk::Sampler) -> Result<u32> {
        let Sampler { sampling, slot } =
            self.samplers.get_mut(&handle).ok_or_else(|| Error::refused("no live sampler was passed"))?;
        if let Some(slot) = *slot {
            return Ok(slot);
        }
        sampling.check()?;
        let twin = (!sampling.is_normalized()).then(|| sampling.normalized());
        let twin = twin.map(|twin| self.residents.add_own_sampler(twin.create(next)?, &twin)).transpose()?;
        Ok(*slot.insert(self.residents.add_programs_sampler(handle, sampling, twin)?))
    }

    fn nearest_slot(&mut self, next: &Arc<Next>) -> Result<u32> {
        if let Some(slot) = self.nearest {
            return Ok(slot);
        }
        let sampling = Sampling::nearest();
        Ok(*self.nearest.insert(self.residents.add_own_sampler(sampling.create(next)?, &sampling)?))
    }
}

impl Handles for Images {
    fn note_binding(&self, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
        self.state.lock().addresses.note_binding(image, memory, offset);
    }

    fn remove_image(&self, handle: vk::Image) {
        let mut state = self.state.lock();
        state.images.remove(&handle);
        state.addresses.remove_image(handle);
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
            Purpose::Fetches => (state.nearest_slot(&self.next)?, Use::Texture),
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
