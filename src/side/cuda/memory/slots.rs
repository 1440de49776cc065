//! Small allocations share granules, since CUDA maps nothing smaller than one.
//!
//! The program's handle for such a slot is the layer's own, and the entry points replace it with the granule's.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use ash::vk::{self, Handle};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::{AllocationRequest, Memories, space::GRANULE};
use crate::{chain::Valid, error::Result};

/// NVIDIA's driver gives no allocation less, and so a program may count on this alignment.
const SMALLEST: u64 = 64 << 10;
/// The upper half of each handle.
const TAG: u64 = 0xc0ef;

/// Where an allocation of the program's lies.
#[derive(Clone, Copy)]
pub struct Slot {
    pub granule: vk::DeviceMemory,
    pub offset: u64,
    /// A power of two, to which the offset is aligned.
    pub bytes: u64,
    /// Where the host has it, if its type is host-visible.
    pub host: Option<usize>,
}

/// A memory type, and the size of a slot.
type Kind = (u32, u64);

struct Granule {
    kind: Kind,
    host: Option<usize>,
    /// One bit for each slot in use.
    taken: u64,
}

#[derive(Default)]
pub struct Slots(RwLock<State>);

#[derive(Default)]
struct State {
    slots: FxHashMap<vk::DeviceMemory, Slot>,
    granules: FxHashMap<vk::DeviceMemory, Granule>,
    /// The granules that have room.
    open: BTreeSet<(Kind, vk::DeviceMemory)>,
}

impl Slots {
    /// `None` for a handle of the driver's.
    #[inline]
    pub fn find(&self, memory: vk::DeviceMemory) -> Option<Slot> {
        if memory.as_raw() >> 32 == TAG { self.0.read().slots.get(&memory).copied() } else { None }
    }

    /// Frees a slot. Gives its granule if that is now empty, for the caller to free.
    pub(super) fn release(&self, memory: vk::DeviceMemory) -> Option<vk::DeviceMemory> {
        let State { slots, granules, open } = &mut *self.0.write();
        let slot = slots.remove(&memory)?;
        let granule = granules.get_mut(&slot.granule)?;
        granule.taken &= !(1 << (slot.offset / slot.bytes));
        if granule.taken != 0 {
            open.insert((granule.kind, slot.granule));
            return None;
        }
        open.remove(&(granule.kind, slot.granule));
        granules.remove(&slot.granule).map(|_| slot.granule)
    }
}

impl State {
    fn take(&mut self, kind: Kind) -> Option<vk::DeviceMemory> {
        let &(_, memory) = self.open.range((kind, vk::DeviceMemory::null())..).next().filter(|it| it.0 == kind)?;
        self.take_from(kind, memory)
    }

    fn take_from(&mut self, kind @ (_, bytes): Kind, memory: vk::DeviceMemory) -> Option<vk::DeviceMemory> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let granule = self.granules.get_mut(&memory)?;
        let offset = u64::from(granule.taken.trailing_ones()) * bytes;
        granule.taken |= granule.taken + 1;
        if u64::from(granule.taken.count_ones()) * bytes == GRANULE {
            self.open.remove(&(kind, memory));
        }
        let handles = std::iter::repeat_with(|| TAG << 32 | NEXT.fetch_add(1, Relaxed) & 0xffff_ffff);
        let handle = handles.map(vk::DeviceMemory::from_raw).find(|handle| !self.slots.contains_key(handle))?;
        self.slots
            .insert(handle, Slot { granule: memory, offset, bytes, host: granule.host.map(|at| at + offset as usize) });
        Some(handle)
    }
}

impl Memories {
    /// `None` if the allocation has to be by itself, or no granule can be had.
    pub(super) fn allocate_slot(&self, request: &AllocationRequest) -> Option<vk::DeviceMemory> {
        let kind = (request.info.memory_type_index, self.slot_bytes(request)?);
        if let Some(slot) = self.slots.0.write().take(kind) {
            return Some(slot);
        }
        let explain = |error: &_| tracing::debug!("a small allocation is by itself, since a granule {error}");
        let (memory, host) = self.allocate_granule(request).inspect_err(explain).ok()?;
        let mut state = self.slots.0.write();
        state.granules.insert(memory, Granule { kind, host, taken: 0 });
        state.open.insert((kind, memory));
        state.take_from(kind, memory)
    }

    /// Callbacks, and any other struct or flag, say something of the one allocation, which its neighbours must not share.
    fn slot_bytes(&self, request: &AllocationRequest) -> Option<u64> {
        use vk::{MemoryPropertyFlags as Property, StructureType as Tag};
        let is_shareable = |tag| matches!(tag, Tag::MEMORY_ALLOCATE_FLAGS_INFO | Tag::MEMORY_DEDICATED_ALLOCATE_INFO);
        let properties = self.driver.memory_properties(&request.info);
        let fits = self.profile.shares_granules
            && request.info.allocation_size <= GRANULE / 2
            && request.callbacks.is_none()
            && request.info.tags().all(is_shareable)
            && vk::MemoryAllocateFlags::DEVICE_ADDRESS.contains(request.flags)
            && request.dedicated_image.is_none()
            && !request.dedicated_buffer.is_some_and(|buffer| self.requires_dedication(buffer))
            && !properties.intersects(Property::PROTECTED | Property::LAZILY_ALLOCATED)
            && !(self.profile.places_maps && self.is_host_visible(request));
        fits.then(|| request.info.allocation_size.next_power_of_two().max(SMALLEST))
    }

    /// It is mapped now and for good, since mapping must not meet another thread's use of the memory.
    fn allocate_granule(&self, like: &AllocationRequest) -> Result<(vk::DeviceMemory, Option<usize>)> {
        let info = vk::MemoryAllocateInfo::default().allocation_size(GRANULE);
        let info = info.memory_type_index(like.info.memory_type_index);
        // SAFETY: the struct has no chain, and outlives the request.
        let info = unsafe { Valid::new(&info) };
        let request = AllocationRequest { info, dedicated_buffer: None, ..*like };
        let (memory, shared) = self.retry_when_full(|| self.allocate_shared(request.draft_with_address()?))?;
        // SAFETY: the memory is new, and of a type that the host can map.
        let map = || unsafe { self.next.core.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
        let host = self.is_host_visible(like).then(map).transpose();
        let host = host.inspect_err(|_| request.undo(&self.next, memory))?;
        self.add(memory, shared).inspect_err(|_| request.undo(&self.next, memory))?;
        Ok((memory, host.map(|pointer| pointer as usize)))
    }
}
