//! The ranges of host memory that kernels may touch.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use cuvee_check::{Access, Kind, Watcher, relation, relation_if_near};

/// Keeps a range's memory alive. The map drops it once the range is removed and no running kernel uses the range.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// The byte-exact ranges that kernels may read and write: one for each CUDA context. Clones share the ranges.
///
/// It may change while a kernel runs. It also holds module variables and the blocks from a kernel's `malloc`.
#[derive(Clone, Default)]
pub struct MemoryMap {
    /// The textures and surfaces that lie in these ranges.
    pub images: crate::Images,
    state: Arc<RwLock<State>>,
    watcher: Arc<OnceLock<Box<dyn Watcher>>>,
}

struct State {
    /// By start.
    ranges: BTreeMap<u64, Entry>,
    heap_limit: u64,
    heap_used: u64,
}

impl Default for State {
    fn default() -> Self {
        Self { ranges: BTreeMap::new(), heap_limit: 8 << 20, heap_used: 0 }
    }
}

struct Entry {
    size: u64,
    label: Cow<'static, str>,
    owner: Option<Owner>,
}

/// A stretch of valid memory, which stays valid while this value lives.
pub(crate) struct Held {
    pub start: u64,
    pub size: u64,
    pub owner: Option<Owner>,
}

impl Held {
    pub fn is_from_malloc(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is::<HeapBlock>())
    }
}

/// A block from a kernel's `malloc`. The elements give it CUDA's alignment of 16 bytes.
struct HeapBlock {
    words: Vec<u128>,
}

impl HeapBlock {
    fn bytes(&self) -> u64 {
        size_of::<u128>() as u64 * self.words.capacity() as u64
    }
}

impl State {
    fn find(&self, address: u64) -> Option<(u64, &Entry)> {
        let (&start, entry) = self.ranges.range(..=address).next_back()?;
        (address - start < entry.size).then_some((start, entry))
    }
}

impl MemoryMap {
    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets kernels use `size` bytes at `address`. `label`, such as "allocation", names it in fault messages.
    /// Returns false, and changes nothing, if the range is empty or overlaps another.
    ///
    /// # Safety
    /// The bytes must stay readable and writable until the map drops `owner` or, with no owner, until the range is
    /// removed and every launch that uses it has ended.
    pub unsafe fn insert(
        &self,
        address: u64,
        size: u64,
        label: impl Into<Cow<'static, str>>,
        owner: Option<Owner>,
    ) -> bool {
        let Some(end) = address.checked_add(size).filter(|_| size > 0) else { return false };
        let mut state = self.write();
        let free = state.ranges.range(..end).next_back().is_none_or(|(start, entry)| start + entry.size <= address);
        if free {
            state.ranges.insert(address, Entry { size, label: label.into(), owner });
        }
        free
    }

    /// Removes the range that starts at `address`, without waiting. Returns whether there was one.
    pub fn remove(&self, address: u64) -> bool {
        // The owner is dropped outside the lock.
        let entry = self.write().ranges.remove(&address);
        entry.is_some()
    }

    /// The start and size of the range that holds `address`.
    pub fn find(&self, address: u64) -> Option<(u64, u64)> {
        self.read().find(address).map(|(start, entry)| (start, entry.size))
    }

    /// What keeps the range that holds `address` alive, even after it is removed.
    pub fn owner(&self, address: u64) -> Option<Owner> {
        self.hold(address)?.owner
    }

    /// Limits the bytes that kernels may hold from `malloc` at one time. The default is CUDA's, 8 MiB.
    pub fn set_heap_limit(&self, bytes: u64) {
        self.write().heap_limit = bytes;
    }

    pub fn heap_limit(&self) -> u64 {
        self.read().heap_limit
    }

    pub(crate) fn hold(&self, address: u64) -> Option<Held> {
        self.read().find(address).map(|(start, entry)| Held { start, size: entry.size, owner: entry.owner.clone() })
    }

    /// Names the one who knows what lies in the ranges that have no owner. Returns false if there is one already.
    pub fn set_watcher(&self, make: impl FnOnce() -> Box<dyn Watcher>) -> bool {
        let mut is_first = false;
        self.watcher.get_or_init(|| {
            is_first = true;
            make()
        });
        is_first
    }

    pub fn watcher(&self) -> Option<&dyn Watcher> {
        self.watcher.get().map(Box::as_ref)
    }

    /// Says where the `bytes` at `address` lie in relation to the nearest range.
    pub(crate) fn describe(&self, address: u64, bytes: u64) -> String {
        self.explain(Access { address, bytes, origin: 0 }).1
    }

    /// The same, in relation to the range of its origin if there is one, and with the kind of bug that it would be.
    pub(crate) fn explain(&self, access: Access) -> (Kind, String) {
        let state = self.read();
        let is_ours = |(_, entry): &(u64, &Entry)| entry.owner.is_some() || self.watcher().is_none();
        let name = |start: u64, entry: &Entry| format!("{}, {} bytes at {start:#x}", entry.label, entry.size);
        if let Some((start, entry)) = state.find(access.origin).filter(is_ours) {
            let relation = relation(access, start, entry.size);
            return (Kind::Bounds, format!("it {relation} its allocation ({})", name(start, entry)));
        }
        let below = state.ranges.range(..=access.address).next_back();
        let around = below.into_iter().chain(state.ranges.range(access.address..).next());
        let ours = around.map(|(&start, entry)| (start, entry)).filter(is_ours);
        let near = ours.min_by_key(|(start, entry)| access.distance(*start, entry.size)).and_then(|(start, entry)| {
            let relation = relation_if_near(access, start, entry.size)?;
            Some(format!("it {relation} the nearest allocation ({})", name(start, entry)))
        });
        drop(state);
        self.watcher().and_then(|watcher| watcher.explain(access)).unwrap_or_else(|| {
            let wild = match access.address {
                ..4096 => "it is a null pointer, or close to one",
                _ => "it is a wild pointer, with no buffer or allocation near it",
            };
            (Kind::Bounds, near.unwrap_or_else(|| wild.to_owned()))
        })
    }

    /// A kernel's `malloc`.
    pub(crate) fn allocate(&self, size: u64) -> Option<u64> {
        let mut state = self.write();
        let count = size.max(1).div_ceil(size_of::<u128>() as u64);
        if count > state.heap_limit.saturating_sub(state.heap_used) / size_of::<u128>() as u64 {
            return None;
        }
        let mut block = HeapBlock { words: Vec::new() };
        block.words.try_reserve_exact(count as usize).ok()?;
        let address = block.words.as_mut_ptr() as u64;
        state.heap_used += block.bytes();
        state.ranges.insert(address, Entry { size, label: "from `malloc`".into(), owner: Some(Arc::new(block)) });
        Some(address)
    }

    /// A kernel's `free`. Returns whether `address` is a live block from [`allocate`](Self::allocate).
    pub(crate) fn free(&self, address: u64) -> bool {
        let mut state = self.write();
        let owner = state.ranges.get(&address).and_then(|entry| entry.owner.as_ref());
        let Some(bytes) = owner.and_then(|owner| owner.downcast_ref()).map(HeapBlock::bytes) else { return false };
        state.heap_used -= bytes;
        state.ranges.remove(&address).is_some()
    }
}
