//! One address on both sides: a buffer's Vulkan device address is the same number in CUDA.
//!
//! Pointers reach kernels inside opaque bytes and inside buffers, where nothing could patch them.

mod buffer;
mod exported;
mod host;
mod images;
mod request;
mod slots;
mod space;
mod unreachable;

use std::sync::Arc;

use ash::vk::{self, Handle};
pub use images::Backing;
use parking_lot::{Mutex, MutexGuard};
pub use request::AllocationRequest;
use rustc_hash::FxHashMap;

pub use slots::Slot;

use self::{slots::Slots, unreachable::Unreachable};
use super::{
    api::{HostRange, Library, Mapping},
    session::Session,
};
use crate::{
    driver::VulkanDriver,
    error::{Context, Result},
    next::Next,
    profile::{CudaProfile, Pairing, Profile, Sharing, Side},
};

/// One device's allocations.
pub struct Memories {
    next: Arc<Next>,
    driver: Arc<VulkanDriver>,
    library: Arc<Library>,
    profile: CudaProfile,
    /// Any allocation may come to hold an image that kernels use.
    holds_images: bool,
    /// Launches have somewhere else to go, so memory that CUDA refuses is still of use to kernels.
    has_other_side: bool,
    pub unreachable: Unreachable,
    pub slots: Slots,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shared: FxHashMap<vk::DeviceMemory, Shared>,
    exportable: FxHashMap<vk::DeviceMemory, images::Exportable>,
    /// Set once kernels run on CUDA. Before that, nothing is imported.
    session: Option<Arc<Session>>,
    /// Keeps the process's address space reserved between allocations.
    space: Option<Arc<space::Space>>,
    /// The addresses of memory that CUDA refused, which Vulkan has nevertheless.
    refused: FxHashMap<vk::DeviceMemory, Shared>,
}

/// An allocation that kernels can reach.
struct Shared {
    view: Option<View>,
    source: Source,
    address: u64,
    size: u64,
}

enum Source {
    /// The lease outlasts the view, which is dropped first.
    Exported { _lease: space::Lease },
    /// A CPU driver's own pages, which the layer may free at a later time than the program asks.
    DriversPages,
    /// Pages that must be given up within `vkFreeMemory`. Either the program imported them, or it passed allocation
    /// callbacks, which may be called only from within its own calls.
    ProgramsPages,
}

enum View {
    Mapped { _mapping: Mapping },
    Registered { _range: HostRange },
}

/// An allocation, and either how it is shared or why it is not.
type Allocated = (vk::DeviceMemory, Result<Shared, String>);

impl Memories {
    pub fn new(
        next: Arc<Next>,
        driver: Arc<VulkanDriver>,
        library: Arc<Library>,
        whole: &Profile,
        profile: CudaProfile,
    ) -> Self {
        let (holds_images, has_other_side) =
            (whole.image_handles == Some(Side::Cuda), whole.sides != Side::Cuda.into());
        let (unreachable, slots, state) = Default::default();
        Self { next, driver, library, profile, holds_images, has_other_side, unreachable, slots, state }
    }

    /// `is_exportable` says whether an image may be bound to exported memory.
    pub fn allocate(
        &self,
        request: &AllocationRequest,
        is_exportable: impl FnOnce(vk::Image) -> bool,
    ) -> Result<vk::DeviceMemory> {
        let has_address =
            request.flags.contains(vk::MemoryAllocateFlags::DEVICE_ADDRESS) || self.profile.translates_ext_addresses;
        let (memory, shared) = match self.profile.sharing {
            Some(Sharing::Exported) if self.holds_images && (!has_address || request.dedicated_image.is_some()) => {
                return self.allocate_for_images(request, request.dedicated_image.is_none_or(is_exportable));
            }
            Some(Sharing::Exported) if has_address => match self.allocate_slot(request) {
                Some(slot) => return Ok(slot),
                None => self.allocate_exported(request)?,
            },
            Some(Sharing::Host) if has_address || self.holds_images => self.allocate_host(request)?,
            _ => return request.allocate(&self.next),
        };
        match shared {
            Ok(shared) => self.add(memory, shared).inspect_err(|_| request.undo(&self.next, memory))?,
            Err(reason) => self.unreachable.add_memory(memory, reason),
        }
        Ok(memory)
    }

    /// `free_now` is the program's own call. Where it is not made, the memory is freed later, with no callbacks.
    pub fn free(&self, memory: vk::DeviceMemory, free_now: impl FnOnce()) {
        if self.slots.find(memory).is_none() {
            self.free_whole(memory, free_now);
        } else if let Some(granule) = self.slots.release(memory) {
            self.free_whole(granule, || drop(Freed(self.next.clone(), granule)));
        }
    }

    fn free_whole(&self, memory: vk::DeviceMemory, free_now: impl FnOnce()) {
        self.unreachable.remove_memory(memory);
        let mut state = self.state.lock();
        let shared = state.shared.remove(&memory).or_else(|| state.refused.remove(&memory));
        let (exportable, session) = (state.exportable.remove(&memory), state.session.clone());
        drop(state);
        let Some(session) = session else { return free_now() };
        exportable.into_iter().for_each(|exportable| session.dispose(exportable));
        let Some(shared) = shared else { return free_now() };
        match shared.source {
            // The driver's pages must not be given out again while CUDA has them.
            Source::DriversPages => session.dispose((shared, Freed(self.next.clone(), memory))),
            // NVIDIA's driver has them pinned, and would go on using them for whatever is next mapped at their address.
            // So this is the one release that waits for kernels.
            Source::ProgramsPages if self.profile.pairing != Pairing::Soft => {
                drop(shared);
                free_now();
            }
            Source::ProgramsPages => {
                session.dispose(shared);
                free_now();
            }
            // CUDA's mapping keeps the memory alive by itself. Its address is free only when both have let go.
            Source::Exported { .. } => {
                free_now();
                session.dispose(shared);
            }
        }
    }

    /// The addresses of an allocation that kernels can reach.
    pub fn addresses(&self, memory: vk::DeviceMemory) -> Option<std::ops::Range<u64>> {
        self.state.lock().shared.get(&memory).map(|shared| shared.address..shared.address + shared.size)
    }

    /// Imports every allocation, now and from now on.
    pub(super) fn share_with(&self, session: &Arc<Session>) -> Result<()> {
        let mut state = self.state.lock();
        if state.session.is_none() {
            let imported =
                state.shared.iter_mut().try_for_each(|(&memory, shared)| self.import(session, memory, shared));
            // It is all or nothing, since `free` takes it that no memory has a view until there is a session.
            imported.inspect_err(|_| state.shared.values_mut().for_each(|shared| shared.view = None))?;
            state.session = Some(session.clone());
        }
        Ok(())
    }

    /// Lets go of CUDA's side of the allocations that the program never freed.
    pub(super) fn clear(&self) {
        drop(std::mem::take(&mut *self.state.lock()));
    }

    fn add(&self, memory: vk::DeviceMemory, mut shared: Shared) -> Result<()> {
        let mut state = self.state.lock();
        let session = state.session.clone();
        match session.map(|session| MutexGuard::unlocked(&mut state, || self.import(&session, memory, &mut shared))) {
            Some(Err(error)) if self.has_other_side => {
                self.unreachable.add_memory(memory, format!("was refused while {error}"));
                state.refused.insert(memory, shared);
            }
            Some(Err(error)) => return Err(error.with_code(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)),
            _ => drop(state.shared.insert(memory, shared)),
        }
        Ok(())
    }

    fn import(&self, session: &Session, memory: vk::DeviceMemory, shared: &mut Shared) -> Result<()> {
        let Shared { address, size, .. } = *shared;
        let view = match shared.source {
            Source::Exported { .. } => {
                self.map(session, memory, address, size).map(|_mapping| View::Mapped { _mapping })
            }
            // SAFETY: the pages are those of live memory, and `free` drops the view as `HostRange` requires.
            Source::DriversPages | Source::ProgramsPages => unsafe {
                HostRange::new(&session.context, address..address + size).map(|_range| View::Registered { _range })
            },
        };
        shared.view =
            Some(view.context(format_args!("sharing the {size} bytes of memory {:#x} with CUDA", memory.as_raw()))?);
        Ok(())
    }

    fn is_host_visible(&self, request: &AllocationRequest) -> bool {
        let flags = self.driver.memory_properties(&request.info);
        flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE)
    }
}

/// Whether a resource with these handle types of its own can be an opaque fd too, at no cost to the program. `support`
/// is the driver's answer for an opaque fd.
pub fn can_add_export(support: &vk::ExternalMemoryProperties, own: vk::ExternalMemoryHandleTypeFlags) -> bool {
    let features = support.external_memory_features;
    // A program that did not make the resource external does not expect to have to dedicate memory to it.
    let needs_dedication = features.contains(vk::ExternalMemoryFeatureFlags::DEDICATED_ONLY) && own.is_empty();
    features.contains(vk::ExternalMemoryFeatureFlags::EXPORTABLE)
        && support.compatible_handle_types.contains(own)
        && !needs_dedication
}

/// Frees memory that has no allocation callbacks, on drop.
struct Freed(Arc<Next>, vk::DeviceMemory);

impl Drop for Freed {
    fn drop(&mut self) {
        // SAFETY: the program has asked for this, so nothing uses the memory.
        unsafe { self.0.core.free_memory(self.1, None) };
    }
}
