//! The memory in which the blocks of a cooperative launch count their arrivals at `grid.sync()`.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use crate::MemoryMap;

/// It is in the memory map for as long as this lives, and serves one launch at a time.
pub struct GridWorkspace {
    memory: MemoryMap,
    pub(crate) address: u64,
}

impl GridWorkspace {
    /// `None` if it would lie in a range of the map, which means that host memory was freed while it was registered.
    pub fn new(memory: &MemoryMap) -> Option<Self> {
        // Cooperative groups expect the workspace's size, and then the count of their barrier.
        const BYTES: u32 = size_of::<[u32; 2]>() as u32;
        let words = Arc::new([AtomicU32::new(BYTES), AtomicU32::new(0)]);
        let address = words.as_ptr().expose_provenance() as u64;
        // SAFETY: the map owns the words, which may be written through a shared reference.
        let is_inserted = unsafe { memory.insert(address, BYTES.into(), "the grid's workspace", Some(words)) };
        is_inserted.then(|| Self { memory: memory.clone(), address })
    }
}

impl Drop for GridWorkspace {
    fn drop(&mut self) {
        self.memory.remove(self.address);
    }
}
