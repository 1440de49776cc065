//! A device that has enabled a launch extension, and all that the layer keeps for it.

mod request;

use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;
pub use request::{DeviceRequest, not_available};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    check::Resources,
    driver::VulkanDriver,
    kernel::Module,
    messenger::Messengers,
    next::Next,
    profile::{Profile, Sharing, Side},
    record::Recorder,
    side::{
        Sides,
        cuda::{self, CudaSide, Images, Memories},
        native::NativeSide,
        shader::{self, ShaderSide},
    },
    submit::Scheduler,
};

pub struct Device {
    pub next: Arc<Next>,
    pub sides: Arc<Sides>,
    /// Where CUDA makes the handles, or the layer exports memory that images may be bound to.
    pub images: Option<Images>,
    pub recorder: Arc<Recorder>,
    pub scheduler: Arc<Scheduler>,
    pub messengers: Arc<Messengers>,
    pub queues: Mutex<Vec<vk::Queue>>,
    pub pools: Mutex<FxHashMap<vk::CommandPool, FxHashSet<vk::CommandBuffer>>>,
    /// The pools whose buffers cannot take a dispatch, each with the reason.
    pub pools_without_compute: Mutex<FxHashMap<vk::CommandPool, &'static str>>,
    pub driver: Arc<VulkanDriver>,
    /// The modules and functions, and those slots of memory that have private data, by handle.
    pub objects: Mutex<FxHashMap<u64, Object>>,
}

#[derive(Default)]
pub struct Object {
    /// `None` for a slot, and for a function, which launches look up without a lock.
    pub module: Option<Arc<Module>>,
    pub private_data: FxHashMap<vk::PrivateDataSlot, u64>,
}

impl Device {
    pub fn new(
        next: Arc<Next>,
        driver: &Arc<VulkanDriver>,
        messengers: Arc<Messengers>,
        profile: Profile,
        cuda: Option<&cuda::Device>,
        compute_family: Option<u32>,
        hang_limit: Option<u32>,
    ) -> Self {
        let cuda =
            cuda.and_then(|cuda| CudaSide::new(&next, driver, &messengers, cuda, &profile, hang_limit)).map(Arc::new);
        let shader =
            profile.shader.clone().map(|profile| Arc::new(ShaderSide::new(&next, driver, profile, compute_family)));
        let has_images = profile.image_handles == Some(Side::Cuda) || profile.sharing() == Some(Sharing::Exported);
        let images = cuda.clone().filter(|_| has_images).map(Images::new);
        let native = profile.native.clone().map(|profile| NativeSide { next: next.clone(), profile });
        let sides = Arc::new(Sides { profile, native, cuda, shader, has_kernel_that_cuts: false.into() });

        let recorder = Arc::new(Recorder::new(&next, driver, sides.clone(), messengers.clone()));
        let scheduler = Arc::new(Scheduler::new(next.clone(), messengers.clone(), &sides));
        let (queues, pools, pools_without_compute, objects) = Default::default();
        Self {
            next,
            sides,
            images,
            recorder,
            scheduler,
            messengers,
            queues,
            pools,
            pools_without_compute,
            driver: driver.clone(),
            objects,
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.sides.profile
    }

    pub fn shader_images(&self) -> Option<&shader::Images> {
        self.sides.shader_images()
    }

    /// Keeps the checker up to date with the program's buffers and images, where there is one.
    pub fn note_resource(&self, change: impl FnOnce(&mut Resources)) {
        if let Some(checker) = self.sides.checker() {
            change(&mut checker.resources.write());
        }
    }

    pub fn memories(&self) -> Option<&Memories> {
        self.sides.cuda.as_ref().map(|cuda| &cuda.memories)
    }
}

impl Drop for Device {
    /// The queues, recordings and functions are gone by now.
    fn drop(&mut self) {
        self.objects.get_mut().clear();
        self.recorder.queries.clear();
        self.images = None;
        self.sides.cuda.iter().for_each(|cuda| cuda.shut_down());
    }
}
