//! Kernels on a CUDA driver, NVIDIA's or softcuda, and all that serves only them.
//!
//! Each module may use only those of the groups after its own, and this file's [`CudaSide`].

mod image;
mod join;
mod pairing;

mod run;

mod kernel;

mod graphs;
mod memory;
mod remap;

mod session;

mod api;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::{
    api::{Compiled, Device},
    image::Images,
    join::{Join, SemaphoreJoin},
    kernel::{Kernel, Module},
    memory::{AllocationRequest, Memories, Slot},
    pairing::{Fallback, has_softcuda, pair},
    run::Run,
};
use self::{graphs::Graphs, remap::Remaps, session::Session};
use crate::{
    check::Checker,
    driver::VulkanDriver,
    error::Result,
    messenger::Messengers,
    next::Next,
    profile::{CudaProfile, Pairing, Profile, Side},
};

/// One Vulkan device's use of CUDA.
pub struct CudaSide {
    pub device: Device,
    pub profile: CudaProfile,
    pub memories: Memories,
    /// On softcuda.
    pub checker: Option<Arc<Checker>>,
    next: Arc<Next>,
    driver: Arc<VulkanDriver>,
    /// Where the layer makes image handles on NVIDIA's library. softcuda's images need none.
    remaps: Option<Remaps>,
    graphs: Arc<Graphs>,
    session: Mutex<Option<Arc<Session>>>,
}

impl CudaSide {
    /// `None` if the profile has no CUDA. It calls nothing: the context is made when it is first needed.
    pub fn new(
        next: &Arc<Next>,
        driver: &Arc<VulkanDriver>,
        messengers: &Arc<Messengers>,
        device: &Device,
        whole: &Profile,
        hang_limit: Option<u32>,
    ) -> Option<Self> {
        let (profile, makes_handles) = (whole.cuda?, whole.image_handles == Some(Side::Cuda));
        Some(Self {
            device: device.clone(),
            profile,
            memories: Memories::new(next.clone(), driver.clone(), device.library.clone(), whole, profile),
            checker: (profile.pairing == Pairing::Soft).then(|| Arc::new(Checker::new(hang_limit))),
            next: next.clone(),
            driver: driver.clone(),
            remaps: (makes_handles && profile.pairing == Pairing::SameGpu).then(|| Remaps::new(messengers.clone())),
            graphs: Arc::default(),
            session: Mutex::default(),
        })
    }

    /// Makes the context, if there is none yet.
    pub fn start(&self) -> Result<()> {
        self.session().map(drop)
    }

    fn session(&self) -> Result<Arc<Session>> {
        let mut session = self.session.lock();
        match &*session {
            Some(started) => Ok(started.clone()),
            None => {
                let started = Session::start(&self.device, self.profile.pairing)?;
                self.checker.iter().try_for_each(|checker| started.context.set_checker(checker))?;
                Ok(session.insert(Arc::new(started)).clone())
            }
        }
    }

    /// Makes the program's memory visible to kernels, from now on.
    pub fn share_memory(&self) -> Result<()> {
        self.memories.share_with(&self.session()?)
    }

    /// Ends the kernels that are running, where the driver can. No kernel runs after this.
    pub fn cancel_kernels(&self) {
        let session = self.session.lock().clone();
        if let Some(session) = session.filter(|_| self.profile.pairing == Pairing::Soft) {
            session.context.cancel_kernels();
        }
    }

    /// Releases all that CUDA has. The device's modules and queues must be gone.
    pub fn shut_down(&self) {
        self.graphs.clear();
        self.memories.clear();
        self.remaps.iter().for_each(Remaps::clear);
        if let Some(session) = self.session.lock().take() {
            session.finish_disposing();
        }
    }
}
