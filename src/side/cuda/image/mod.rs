//! `VK_NVX_image_view_handle`, where kernels run on CUDA.
//!
//! A view becomes a CUDA array over the image's own memory, so nothing is copied. Its handles are those of texture and
//! surface objects. Until the first is asked for, images, views and samplers are only noted.

mod creation;
mod format;
mod layout;
mod rows;
mod sampler;
mod view;

use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    creation::Fitness,
    layout::Image,
    sampler::Sampling,
    view::{Use, View},
};
use super::CudaSide;
use crate::{
    chain::Valid,
    error::{Error, Result},
    handles::{Handles, Purpose},
};

const OF_A_SWAPCHAIN: &str = "it belongs to a swapchain";

pub struct Images {
    side: Arc<CudaSide>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    images: FxHashMap<vk::Image, Arc<Image>>,
    views: FxHashMap<vk::ImageView, Arc<View>>,
    samplers: FxHashMap<vk::Sampler, Sampler>,
}

struct Sampler {
    sampling: Result<Sampling>,
    /// Those that may have a handle with this sampler.
    views: FxHashSet<vk::ImageView>,
}

impl Images {
    pub fn new(side: Arc<CudaSide>) -> Self {
        Self { side, state: Mutex::default() }
    }

    pub fn add_image(&self, handle: vk::Image, info: &vk::ImageCreateInfo, fitness: Fitness) {
        self.state.lock().images.insert(handle, Arc::new(Image::new(handle, info, fitness)));
    }

    /// Whether the image may be bound to memory that the layer exports.
    pub fn is_exportable(&self, handle: vk::Image) -> bool {
        self.state.lock().images.get(&handle).is_some_and(|image| image.fitness.is_exportable)
    }

    fn view(&self, handle: vk::ImageView) -> Result<Arc<View>> {
        // Only a swapchain's images come from anywhere but `vkCreateImage`.
        let unknown = || Error::refused(format!("it is destroyed, or its image cannot be shared: {OF_A_SWAPCHAIN}"));
        self.state.lock().views.get(&handle).cloned().ok_or_else(unknown)
    }

    fn dispose(&self, things: Vec<impl Send + 'static>) {
        if !things.is_empty()
            && let Ok(session) = self.side.session()
        {
            session.dispose(things);
        }
    }
}

impl Handles for Images {
    fn note_binding(&self, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
        self.state.lock().images.get(&image).inspect(|image| image.bind(memory, offset));
    }

    fn remove_image(&self, handle: vk::Image) {
        let image = self.state.lock().images.remove(&handle);
        image.inspect(|image| self.dispose(image.take_arrays()));
    }

    fn add_view(&self, handle: vk::ImageView, info: Valid<vk::ImageViewCreateInfo>) {
        let mut state = self.state.lock();
        if let Some(image) = state.images.get(&info.image).cloned() {
            state.views.insert(handle, Arc::new(View::new(image, info)));
        }
    }

    fn remove_view(&self, handle: vk::ImageView) {
        let mut state = self.state.lock();
        let Some(view) = state.views.remove(&handle) else { return };
        let objects = std::mem::take(&mut *view.objects.lock());
        for used in objects.keys() {
            if let Use::Texture(sampler) = used
                && let Some(sampler) = state.samplers.get_mut(sampler)
            {
                sampler.views.remove(&handle);
            }
        }
        drop(state);
        self.dispose(objects.into_values().map(|object| object.cuda).collect());
    }

    fn add_sampler(&self, handle: vk::Sampler, info: Valid<vk::SamplerCreateInfo>) {
        let sampler = Sampler { sampling: Sampling::new(info, self.side.profile.pairing), views: FxHashSet::default() };
        self.state.lock().samplers.insert(handle, sampler);
    }

    fn remove_sampler(&self, handle: vk::Sampler) {
        let mut state = self.state.lock();
        let Some(sampler) = state.samplers.remove(&handle) else { return };
        let views = sampler.views.iter().filter_map(|view| state.views.get(view));
        let objects = views.filter_map(|view| view.objects.lock().remove(&Use::Texture(handle)));
        let objects = objects.map(|object| object.cuda).collect();
        drop(state);
        self.dispose(objects);
    }

    fn handle(&self, handle: vk::ImageView, purpose: Purpose) -> Result<u32> {
        let view = self.view(handle)?;
        let (used, sampling) = match purpose {
            Purpose::Surface => (Use::Surface, Sampling::NEAREST),
            Purpose::Fetches => (Use::Texture(vk::Sampler::null()), Sampling::NEAREST),
            Purpose::Sampling(sampler) => {
                let state = self.state.lock();
                let known = state.samplers.get(&sampler).ok_or_else(|| Error::refused("no live sampler was passed"))?;
                (Use::Texture(sampler), known.sampling.clone()?)
            }
        };
        if let Some(object) = view.objects.lock().get(&used) {
            return Ok(object.cuda.handle());
        }
        // No lock is held meanwhile. If another thread gets there first, its object stays.
        let object = view.make(&self.side, used, &sampling)?;
        if let Use::Texture(sampler) = used
            && let Some(sampler) = self.state.lock().samplers.get_mut(&sampler)
        {
            sampler.views.insert(handle);
        }
        Ok(view.objects.lock().entry(used).or_insert(object).cuda.handle())
    }

    fn address(&self, handle: vk::ImageView) -> Result<(u64, u64)> {
        self.view(handle)?.address(&self.side)
    }
}
