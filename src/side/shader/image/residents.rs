//! The views and samplers that have slots, and the descriptors that mirror them once a launch has needed any.

use std::sync::Arc;

use ash::vk;
use cuvee_spirv::images::{HEAP_SAMPLER_SLOT, SamplerEntry};

use super::{
    descriptors::{Descriptors, SetLayouts},
    sampler::{OwnSampler, Sampling},
    slots::Slots,
    view::Descriptor,
};
use crate::{
    error::{Context, Error, Result},
    next::Next,
    side::shader::memory::Allocator,
};

/// Sets cannot grow once a launch is recorded, and its handles may be made later. So they start with this much to spare.
const SPARE_VIEW_SLOTS: u32 = 1 << 15;

pub struct Residents {
    most_views: u32,
    views: Slots<Descriptor>,
    samplers: Slots<ResidentSampler>,
    /// The slot of the sampler for views that come with none.
    nearest: Option<u32>,
    /// Each is at least twice as large as the one before, which recorded launches may still use.
    descriptors: Vec<Descriptors>,
}

struct ResidentSampler {
    handle: vk::Sampler,
    entry: SamplerEntry,
    _own: Option<OwnSampler>,
}

impl Residents {
    pub fn new(most_views: u32) -> Self {
        let (views, samplers) = (Slots::new(most_views), Slots::new(HEAP_SAMPLER_SLOT));
        Self { most_views, views, samplers, nearest: None, descriptors: Vec::new() }
    }

    pub fn add_view(&mut self, descriptor: Descriptor) -> Result<u32> {
        let full = || Error::refused(format!("{} textures and surfaces have handles already", self.most_views - 1));
        let (slot, descriptor) = self.views.insert(|_| descriptor).ok_or_else(full)?;
        self.descriptors.iter_mut().for_each(|descriptors| descriptors.add_view(slot, descriptor));
        Ok(slot)
    }

    pub fn remove_view(&mut self, slot: u32) {
        self.descriptors.iter_mut().for_each(|descriptors| descriptors.remove_view(slot));
        self.views.remove(slot);
    }

    /// The sampler must outlive its slot. One that is not normalised gets a twin that is, which is removed with it.
    pub fn add_sampler(&mut self, next: &Arc<Next>, handle: vk::Sampler, sampling: &Sampling) -> Result<u32> {
        let twin =
            (!sampling.is_normalized()).then(|| self.add_own_sampler(next, &sampling.normalized())).transpose()?;
        self.insert_sampler(|slot| ResidentSampler { handle, entry: sampling.entry(twin.unwrap_or(slot)), _own: None })
            .inspect_err(|_| twin.into_iter().for_each(|twin| self.remove_sampler(twin)))
    }

    pub fn nearest_slot(&mut self, next: &Arc<Next>) -> Result<u32> {
        let slot = self.nearest.map_or_else(|| self.add_own_sampler(next, &Sampling::nearest()), Ok)?;
        Ok(*self.nearest.insert(slot))
    }

    fn add_own_sampler(&mut self, next: &Arc<Next>, sampling: &Sampling) -> Result<u32> {
        let own = sampling.create(next)?;
        self.insert_sampler(|slot| ResidentSampler { handle: own.handle, entry: sampling.entry(slot), _own: Some(own) })
    }

    fn insert_sampler(&mut self, make: impl FnOnce(u32) -> ResidentSampler) -> Result<u32> {
        let full = || Error::refused(format!("{} samplers are in handles already", HEAP_SAMPLER_SLOT - 1));
        let (slot, sampler) = self.samplers.insert(make).ok_or_else(full)?;
        self.descriptors.iter_mut().for_each(|it| it.add_sampler(slot, sampler.handle, sampler.entry));
        Ok(slot)
    }

    pub fn remove_sampler(&mut self, slot: u32) {
        self.descriptors.iter_mut().for_each(|descriptors| descriptors.remove_sampler(slot));
        if let Some(twin) = self.samplers.remove(slot).map(|it| it.entry.normalized_slot).filter(|&twin| twin != slot) {
            self.remove_sampler(twin);
        }
    }

    /// The sets for a launch that is being recorded.
    pub fn sets(&mut self, layouts: &SetLayouts, allocator: &Allocator) -> Result<[vk::DescriptorSet; 2]> {
        let wanted = (self.views.end() + SPARE_VIEW_SLOTS).next_power_of_two().min(self.most_views);
        if let Some(latest) = self.descriptors.last().filter(|latest| latest.view_slots >= wanted) {
            return Ok(latest.sets);
        }
        let mut new = Descriptors::new(layouts, allocator, wanted)
            .context(format_args!("making descriptors for {wanted} images"))?;
        self.views.iter().for_each(|(slot, descriptor)| new.add_view(slot, descriptor));
        self.samplers.iter().for_each(|(slot, sampler)| new.add_sampler(slot, sampler.handle, sampler.entry));
        Ok(self.descriptors.push_mut(new).sets)
    }
}
