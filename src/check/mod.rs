//! The layer's half of the checker, on a device whose kernels run on softcuda. `docs/checking.md` is the guide.
//!
//! softcuda asks it which buffer an address is in, and tells it what each launch has found and touched. With checking
//! off, it only lends the program's names to the messages of faults.

mod order;
mod resources;

use std::{ops::Range, sync::Arc};

use cuvee_check::{Access, Finding, ImageName, Kind, LaunchReport, Watcher, journal};
use parking_lot::{Mutex, RwLock};

pub use self::{
    order::{CommandOrder, Step, Transfer},
    resources::Resources,
};
use crate::messenger::Messengers;

/// The names of the labels that are open in a command buffer, the outermost first.
pub type Labels = Vec<Arc<str>>;

pub struct Checker {
    /// The seconds for which a launch may run. `None` if checking is off.
    pub hang_limit: Option<u32>,
    pub resources: RwLock<Resources>,
    order: Mutex<CommandOrder>,
    /// Messengers may be called only within the program's own calls.
    undelivered: Mutex<Vec<Finding>>,
}

impl Checker {
    pub fn new(hang_limit: Option<u32>) -> Self {
        let (resources, order, undelivered) = Default::default();
        Self { hang_limit, resources, order, undelivered }
    }

    pub fn is_on(&self) -> bool {
        self.hang_limit.is_some()
    }

    /// Tells the order of commands something new, and reports what follows from that.
    pub fn note(&self, change: impl FnOnce(&mut CommandOrder)) {
        let mut order = self.order.lock();
        change(&mut order);
        let findings = order.advance(&self.resources);
        self.undelivered.lock().extend(findings.into_iter().filter(journal::report));
    }

    pub fn deliver(&self, messengers: &Messengers) {
        let findings = std::mem::take(&mut *self.undelivered.lock());
        findings.iter().for_each(|finding| messengers.deliver(finding));
    }
}

impl Watcher for Checker {
    fn extent(&self, access: Access) -> Option<Range<u64>> {
        self.resources.read().extent(access)
    }

    fn explain(&self, access: Access) -> Option<(Kind, String)> {
        self.resources.read().explain(access)
    }

    fn image(&self, handle: u32) -> Option<ImageName> {
        self.resources.read().image(handle)
    }

    fn launch_ended(&self, report: LaunchReport) {
        journal::count_launch();
        self.note(|order| order.launch_ended(report));
    }
}
