//! The descriptors that the driver has written for the program, by their bytes. Those are opaque, and the program may
//! copy them anywhere, so nothing else tells what a heap holds.

use std::sync::Arc;

use ash::vk;
use rustc_hash::FxHashMap;

use crate::{
    error::{Context, Error, Result},
    next::Next,
    side::shader::image::{
        residents::Residents,
        sampler::{OwnSampler, Sampling},
        view::{Use, View},
    },
};

type Bytes = Arc<[u8]>;

pub struct Written {
    /// For each [`Use`]. Some drivers write the same bytes for both.
    image_lengths: [usize; 2],
    pub(super) sampler_length: usize,
    /// For each [`Use`]. Images that share memory can have equal descriptors, and then the latest is taken.
    views: [FxHashMap<Bytes, Vec<Known<View>>>; 2],
    /// Where each image's are among those.
    of_image: FxHashMap<vk::Image, Vec<(Use, Bytes)>>,
    /// A sampler's descriptor never becomes invalid, so these stay.
    samplers: FxHashMap<Bytes, Known<(Sampling, Option<OwnSampler>)>>,
}

struct Known<T> {
    description: T,
    /// Once a handle has led to it: its slot, or `None` if it was refused.
    slot: Option<Option<u32>>,
}

impl<T> Known<T> {
    fn new(description: T) -> Self {
        Self { description, slot: None }
    }

    fn slot(&mut self, warnings: &mut Vec<Error>, add: impl FnOnce(&mut T) -> Result<u32>) -> Option<u32> {
        let Self { description, slot } = self;
        let add = || add(description).context("a descriptor in a heap can have no handle");
        *slot.get_or_insert_with(|| add().map_err(|error| warnings.push(error)).ok())
    }
}

impl Written {
    pub(super) fn new(image_lengths: [usize; 2], sampler_length: usize) -> Self {
        let (views, of_image, samplers) = Default::default();
        Self { image_lengths, sampler_length, views, of_image, samplers }
    }

    pub(super) fn longest_image(&self) -> usize {
        self.image_lengths[0].max(self.image_lengths[1])
    }

    /// `room` starts with the descriptor.
    pub fn add_view(&mut self, room: &[u8], used: Use, view: View) {
        let Some(bytes) = room.get(..self.image_lengths[used as usize]) else { return };
        let (views, image) = (&mut self.views[used as usize], view.info.image);
        if !views.get(bytes).is_some_and(|equal| equal.iter().any(|it| it.description.info.image == image)) {
            let bytes = Bytes::from(bytes);
            views.entry(bytes.clone()).or_default().push(Known::new(view));
            self.of_image.entry(image).or_default().push((used, bytes));
        }
    }

    pub fn remove_image(&mut self, image: vk::Image, residents: &mut Residents) {
        for (used, bytes) in self.of_image.remove(&image).into_iter().flatten() {
            let views = &mut self.views[used as usize];
            let Some(equal) = views.get_mut(&bytes) else { continue };
            let gone = equal.extract_if(.., |it| it.description.info.image == image);
            gone.filter_map(|it| it.slot?).for_each(|slot| residents.remove_view(slot));
            if equal.is_empty() {
                views.remove(&bytes);
            }
        }
    }

    /// `room` starts with the descriptor.
    pub fn add_sampler(&mut self, room: &[u8], sampling: Sampling) {
        if let Some(bytes) = room.get(..self.sampler_length).filter(|&bytes| !self.samplers.contains_key(bytes)) {
            self.samplers.insert(bytes.into(), Known::new((sampling, None)));
        }
    }

    pub(super) fn view_slot(
        &mut self,
        room: &[u8],
        used: Use,
        next: &Arc<Next>,
        residents: &mut Residents,
        warnings: &mut Vec<Error>,
    ) -> Option<u32> {
        let known = self.views[used as usize].get_mut(&room[..self.image_lengths[used as usize]])?.last_mut()?;
        known.slot(warnings, |view| residents.add_view(view.descriptor(next, None, used)?))
    }

    pub(super) fn sampler_slot(
        &mut self,
        bytes: &[u8],
        next: &Arc<Next>,
        residents: &mut Residents,
        warnings: &mut Vec<Error>,
    ) -> Option<u32> {
        self.samplers.get_mut(bytes)?.slot(warnings, |(sampling, own)| {
            sampling.check()?;
            residents.add_sampler(next, own.insert(sampling.create(next)?).handle, sampling)
        })
    }
}
