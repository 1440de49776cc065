//! An instance: its settings, its messengers, and the version that it has below the layer.

use std::sync::Arc;

use ash::vk::{self, Handle};
use parking_lot::Mutex;

use crate::{
    error::{Error, Result},
    log,
    messenger::{Messenger, Messengers},
    next::NextInstance,
    physical::Engine,
    settings::{Given, Settings},
    trace,
};

/// What the layer needs of the program's create info.
pub struct InstanceRequest {
    pub api_version: u32,
    pub engine: Engine,
    pub settings: Vec<Given>,
    /// Those in its chain, which hear only of this call.
    pub messengers: Vec<Messenger>,
}

pub struct Instance {
    pub next: Arc<NextInstance>,
    pub settings: Arc<Settings>,
    pub engine: Engine,
    pub messengers: Arc<Messengers>,
    /// The physical devices that have been enumerated.
    pub physicals: Mutex<Vec<vk::PhysicalDevice>>,
}

impl Instance {
    /// `create_below` makes the instance with the version that it is given.
    pub fn create(request: InstanceRequest, create_below: impl FnOnce(u32) -> Result<NextInstance>) -> Result<Self> {
        let (settings, complaints) = Settings::read(request.settings);
        settings.trace.as_deref().inspect(|path| trace::start(path));
        log::set_level(settings.log);
        if settings.check {
            // SAFETY: the library is linked so that it is never unloaded.
            unsafe { cuvee_check::journal::start(settings.check_json.as_deref()) };
        }
        let listeners = Messengers::default();
        request.messengers.into_iter().for_each(|messenger| listeners.add(Handle::from_raw(0), messenger));
        complaints.iter().for_each(|complaint| listeners.report(&Error::refused(complaint)));

        // The layer needs timeline semaphores and device addresses.
        let next = Arc::new(create_below(request.api_version.max(vk::API_VERSION_1_2))?);
        let (settings, engine) = (Arc::new(settings), request.engine);
        Ok(Self { next, settings, engine, messengers: Arc::default(), physicals: Mutex::default() })
    }
}
