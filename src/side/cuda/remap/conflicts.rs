//! Notices when a device has both a handle that needs rewritten code, and a kernel that lacks it.
//!
//! Which handles a kernel will get cannot be known. So the second of the two to be made is refused, or draws a warning.

use std::sync::{Arc, Weak};

use cuvee_binary::TexelUses;
use parking_lot::Mutex;

use crate::{
    error::{Error, Result},
    messenger::Messengers,
};

/// Something that a handle needs, and that CUDA's own instructions do not do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fixup {
    ReadOrder,
    StoreOrder,
    Alpha,
    LineFetch,
}

impl Fixup {
    const ALL: [Self; 4] = [Self::ReadOrder, Self::StoreOrder, Self::Alpha, Self::LineFetch];

    fn affects(self, uses: TexelUses) -> bool {
        match self {
            Self::ReadOrder => uses.samples,
            Self::StoreOrder => uses.stores_formatted,
            Self::Alpha => uses.reads_alpha,
            Self::LineFetch => uses.fetches_lines,
        }
    }

    /// The other two draw only a warning, since right programs meet them all the time. For example, a kernel reads the
    /// alpha of a colour image, while some depth image, which has no alpha, has a handle too.
    fn is_refused(self) -> bool {
        matches!(self, Self::ReadOrder | Self::StoreOrder)
    }

    fn explain(self, kernel: &str) -> String {
        let effect = match self {
            Self::ReadOrder => "would misread a view whose format or component mapping reorders the channels",
            Self::StoreOrder => "would store wrongly to a view whose format reorders the channels",
            Self::Alpha => "will read an alpha of 0, not 1, if it is given a view whose format has none",
            Self::LineFetch => "will fetch zeros at integer coordinates, if it is given a 1D view with a sampler",
        };
        format!(
            "kernel `{kernel}` has no PTX that Cuvee can rewrite for this GPU, so it {effect}; \
             build it with PTX, or use CUVEE_ROUTE=auto"
        )
    }
}

/// A handle or a kernel counts as being on the device for as long as this lives.
pub struct Presence {
    _handle: Vec<Arc<()>>,
    _kernel: Option<Arc<str>>,
}

pub struct Conflicts {
    records: Mutex<[Record; Fixup::ALL.len()]>,
    messengers: Arc<Messengers>,
}

#[derive(Default)]
struct Record {
    /// Each live handle holds a reference.
    handles: Arc<()>,
    /// Their names.
    kernels: Vec<Weak<str>>,
    has_warned: bool,
}

impl Conflicts {
    pub(super) fn new(messengers: Arc<Messengers>) -> Self {
        Self { records: Mutex::default(), messengers }
    }

    /// For a handle that only rewritten kernels use rightly.
    pub fn add_handle(&self, fixups: impl Iterator<Item = Fixup>) -> Result<Presence> {
        let mut held = Vec::new();
        self.enter(fixups, |record| held.push(record.handles.clone()))?;
        Ok(Presence { _handle: held, _kernel: None })
    }

    /// For a kernel that has not been rewritten.
    pub fn add_kernel(&self, name: &str, uses: TexelUses) -> Result<Presence> {
        let name = Arc::from(name);
        self.enter(Fixup::ALL.into_iter().filter(|fixup| fixup.affects(uses)), |record| {
            record.kernels.retain(|kernel| kernel.strong_count() > 0);
            record.kernels.push(Arc::downgrade(&name));
        })?;
        Ok(Presence { _handle: Vec::new(), _kernel: Some(name) })
    }

    fn enter(&self, fixups: impl Iterator<Item = Fixup>, mut add: impl FnMut(&mut Record)) -> Result<()> {
        for fixup in fixups {
            let mut records = self.records.lock();
            let record = &mut records[fixup as usize];
            add(record);
            let has_handles = Arc::strong_count(&record.handles) > 1;
            let Some(kernel) = record.kernels.iter().rev().find_map(Weak::upgrade).filter(|_| has_handles) else {
                continue;
            };
            if fixup.is_refused() {
                return Err(Error::refused(fixup.explain(&kernel)));
            }
            if !std::mem::replace(&mut record.has_warned, true) {
                // The program's callback must not run under a lock.
                drop(records);
                self.messengers.warn(&fixup.explain(&kernel));
            }
        }
        Ok(())
    }
}
