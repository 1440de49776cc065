//! Addresses that CUDA cannot reach, so that a launch on one stays in band or gets an error, and not a fault.

use std::{
    collections::BTreeMap,
    hash::Hash,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ash::vk;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Unreachable {
    /// Most programs never have any, and then take no lock.
    in_use: AtomicBool,
    state: RwLock<State>,
}

/// Each text ends a sentence about the buffer's memory.
#[derive(Default)]
struct State {
    memories: FxHashMap<vk::DeviceMemory, Arc<str>>,
    buffers: FxHashMap<vk::Buffer, Arc<str>>,
    /// The buffers whose address the program has asked for.
    ranges: Ranges<vk::Buffer>,
    /// What the driver's `vkGetImageViewAddressNVX` has given.
    views: Ranges<vk::ImageView>,
}

/// The addresses of some objects, which may overlap. Every launch searches them, and a game has thousands.
#[derive(Default)]
struct Ranges<T> {
    starts: FxHashMap<T, u64>,
    ends: BTreeMap<(u64, T), u64>,
    /// No range has ever been longer, so a search need not go further back.
    longest: u64,
}

impl<T: Copy + Default + Hash + Ord> Ranges<T> {
    fn insert(&mut self, object: T, Range { start, end }: Range<u64>) {
        self.remove(&object);
        self.starts.insert(object, start);
        self.ends.insert((start, object), end);
        self.longest = self.longest.max(end - start);
    }

    fn remove(&mut self, object: &T) {
        self.starts.remove(object).and_then(|start| self.ends.remove(&(start, *object)));
    }

    fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn find(&self, address: u64) -> Option<T> {
        let [first, past] = [address.saturating_sub(self.longest), address.saturating_add(1)];
        let mut near = self.ends.range((first, T::default())..(past, T::default()));
        near.rfind(|&(_, &end)| address < end).map(|(&(_, object), _)| object)
    }
}

impl Unreachable {
    pub(super) fn add_memory(&self, memory: vk::DeviceMemory, reason: String) {
        self.in_use.store(true, Relaxed);
        self.state.write().memories.insert(memory, reason.into());
    }

    pub(super) fn remove_memory(&self, memory: vk::DeviceMemory) {
        if self.in_use.load(Relaxed) {
            self.state.write().memories.remove(&memory);
        }
    }

    pub fn add_sparse_buffer(&self, buffer: vk::Buffer) {
        self.in_use.store(true, Relaxed);
        self.state.write().buffers.insert(buffer, "is sparse".into());
    }

    pub fn note_binding(&self, buffer: vk::Buffer, memory: vk::DeviceMemory) {
        if self.in_use.load(Relaxed) {
            let mut state = self.state.write();
            if let Some(reason) = state.memories.get(&memory).cloned() {
                state.buffers.insert(buffer, reason);
            }
        }
    }

    pub(super) fn note_address(&self, buffer: vk::Buffer, address: u64, size: impl FnOnce() -> u64) {
        if self.in_use.load(Relaxed) && self.state.read().buffers.contains_key(&buffer) {
            let range = address..address.saturating_add(size());
            self.state.write().ranges.insert(buffer, range);
        }
    }

    pub fn remove_buffer(&self, buffer: vk::Buffer) {
        if self.in_use.load(Relaxed) {
            let mut state = self.state.write();
            state.buffers.remove(&buffer);
            state.ranges.remove(&buffer);
        }
    }

    pub fn add_view(&self, view: vk::ImageView, range: Range<u64>) {
        self.in_use.store(true, Relaxed);
        self.state.write().views.insert(view, range);
    }

    pub fn remove_view(&self, view: vk::ImageView) {
        if self.in_use.load(Relaxed) {
            self.state.write().views.remove(&view);
        }
    }

    /// Whether the program holds any address that CUDA cannot reach.
    pub fn any(&self) -> bool {
        let state = self.in_use.load(Relaxed).then(|| self.state.read());
        state.is_some_and(|state| !state.ranges.is_empty() || !state.views.is_empty())
    }

    /// Describes the first aligned word of a launch's arguments that is such an address.
    pub fn find_in(&self, arguments: &[u8]) -> Option<String> {
        let state = self.in_use.load(Relaxed).then(|| self.state.read())?;
        arguments.as_chunks().0.iter().enumerate().find_map(|(index, &word)| {
            let target = state.describe(u64::from_ne_bytes(word))?;
            Some(format!("the pointer at offset {} leads to {target}", index * 8))
        })
    }
}

impl State {
    fn describe(&self, address: u64) -> Option<String> {
        if self.views.find(address).is_some() {
            return Some("an image view, whose address is the Vulkan driver's alone".into());
        }
        let buffer = self.ranges.find(address)?;
        Some(format!("a buffer that CUDA cannot reach: its memory {}", self.buffers.get(&buffer)?))
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    #[test]
    fn a_long_range_is_found_past_short_ones_inside_it() {
        let mut ranges = Ranges::default();
        [(1u64, 100..200), (2, 110..120), (3, 130..140)].into_iter().for_each(|(id, range)| ranges.insert(id, range));
        let found = [99, 100, 115, 150, 199, 200, u64::MAX].map(|address| ranges.find(address));
        assert_eq!(found, [None, Some(1), Some(2), Some(1), Some(1), None, None]);
    }

    #[test]
    fn an_address_is_found_only_while_its_buffer_or_view_lives() {
        let (unreachable, buffer, view) = (Unreachable::default(), Handle::from_raw(1), Handle::from_raw(1));
        let find = |address: u64| unreachable.find_in([7, address].map(u64::to_ne_bytes).as_flattened());
        unreachable.add_sparse_buffer(buffer);
        unreachable.note_address(buffer, 0x1000, || 0x100);
        unreachable.add_view(view, 0x2000..0x2100);
        assert_eq!(
            find(0x10ff).unwrap(),
            "the pointer at offset 8 leads to a buffer that CUDA cannot reach: its memory is sparse"
        );
        assert!(find(0x2000).unwrap().contains("image view"));
        assert_eq!([find(0xfff), find(0x1100), find(0x2100)], [None, None, None]);

        unreachable.remove_buffer(buffer);
        assert!(unreachable.any() && find(0x1000).is_none());
        unreachable.remove_view(view);
        assert!(!unreachable.any() && find(0x2000).is_none());
    }
}
