//! `VK_NVX_image_view_handle`, where kernels run on CUDA.
//!
//! A view becomes a CUDA array over the image's own memory, so nothing is copied. Its handles are those of texture and
//! surface objects. Until the first is asked for, images, views and samplers are only noted.

mod creation;
mod format;
mod layout;
mod sampler;
mod view;

use std::sync::Arc;

use ash::vk::{self, Handle};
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
    error::{Context, Error, Result},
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

    pub fn note_binding(&self, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
        self.state.lock().images.get(&image).inspect(|image| image.bind(memory, offset));
    }

    pub fn remove_image(&self, handle: vk::Image) {
        let image = self.state.lock().images.remove(&handle);
        image.inspect(|image| self.dispose(image.take_arrays()));
    }

    pub fn add_view(&self, handle: vk::ImageView, info: Valid<vk::ImageViewCreateInfo>) {
        let mut state = self.state.lock();
        if let Some(image) = state.images.get(&info.image).cloned() {
            state.views.insert(handle, Arc::new(View::new(image, info)));
        }
    }

    pub fn remove_view(&self, handle: vk::ImageView) {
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

    pub fn add_sampler(&self, handle: vk::Sampler, info: Valid<vk::SamplerCreateInfo>) {
        let sampler = Sampler { sampling: Sampling::new(info), views: FxHashSet::default() };
        self.state.lock().samplers.insert(handle, sampler);
    }

    pub fn remove_sampler(&self, handle: vk::Sampler) {
        let mut state = self.state.lock();
        let Some(sampler) = state.samplers.remove(&handle) else { return };
        let views = sampler.views.iter().filter_map(|view| state.views.get(view));
        let objects = views.filter_map(|view| view.objects.lock().remove(&Use::Texture(handle)));
        let objects = objects.map(|object| object.cuda).collect();
        drop(state);
        self.dispose(objects);
    }

    /// The same for as long as the view and the sampler live, and never 0.
    pub fn handle(&self, info: &vk::ImageViewHandleInfoNVX) -> Result<u32> {
        self.find_handle(info).context(format_args!("image view {:#x} can have no handle", info.image_view.as_raw()))
    }

    fn find_handle(&self, info: &vk::ImageViewHandleInfoNVX) -> Result<u32> {
        let view = self.view(info.image_view)?;
        let (used, sampling) = match info.descriptor_type {
            vk::DescriptorType::STORAGE_IMAGE => (Use::Surface, Sampling::NEAREST),
            vk::DescriptorType::SAMPLED_IMAGE => (Use::Texture(vk::Sampler::null()), Sampling::NEAREST),
            vk::DescriptorType::COMBINED_IMAGE_SAMPLER => {
                let state = self.state.lock();
                let sampler =
                    state.samplers.get(&info.sampler).ok_or_else(|| Error::refused("no live sampler was passed"))?;
                (Use::Texture(info.sampler), sampler.sampling.clone()?)
            }
            other => {
                return Err(Error::refused(format!(
                    "the descriptor type is {other:?}, not SAMPLED_IMAGE, STORAGE_IMAGE or COMBINED_IMAGE_SAMPLER"
                )));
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
            sampler.views.insert(info.image_view);
        }
        Ok(view.objects.lock().entry(used).or_insert(object).cuda.handle())
    }

    /// Where kernels find a view's bytes, and how many there are.
    pub fn address(&self, handle: vk::ImageView) -> Result<(u64, u64)> {
        let address = self.view(handle).and_then(|view| view.address(&self.side));
        address
            .context(format_args!("image view {:#x} has no address", handle.as_raw()))
            .map_err(|error| error.with_code(vk::Result::ERROR_UNKNOWN))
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
