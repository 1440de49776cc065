//! A context's allocations and registered host ranges.

pub mod pool;

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use cuvee_jit::MemoryMap;

use self::pool::{Pool, Share};
use crate::device::{self, ALLOCATION_ALIGNMENT};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::lock;

/// Unusable bytes after each allocation, so that a small overrun is a fault and not a write to the next one.
const GAP_BYTES: usize = 256;
/// On a GPU a large allocation starts a page. Taichi counts on that when it sizes the one that it carves pages from.
const LARGE_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;

/// Which call made a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    Registered,
    Array,
}

#[derive(Default)]
pub struct Memory {
    /// All that kernels may touch, which includes module variables and their own heap.
    pub map: MemoryMap,
    kinds: Mutex<BTreeMap<u64, Kind>>,
    /// The allocations that came from a pool.
    shares: Mutex<BTreeMap<u64, Share>>,
}

impl Memory {
    pub fn allocate(&self, size: usize, kind: Kind) -> Result<u64> {
        require(size != 0)?;
        let block = Block::new(size).ok_or(Error::OutOfMemory)?;
        let address = block.start.as_ptr().expose_provenance() as u64;
        let label = if kind == Kind::Pinned { "host allocation" } else { "allocation" };
        // SAFETY: the map owns the block, which holds `size` bytes.
        if !unsafe { self.map.insert(address, size as u64, label, Some(Arc::new(block))) } {
            // The program freed registered memory without unregistering it, and the allocator has used it again.
            return Err(Error::HostMemoryAlreadyRegistered);
        }
        lock(&self.kinds).insert(address, kind);
        Ok(address)
    }

    pub fn allocate_from(&self, pool: &Arc<Pool>, size: usize) -> Result<u64> {
        let (address, share) = pool.take(size as u64, || self.allocate(size, pool.kind))?;
        lock(&self.shares).insert(address, share);
        Ok(address)
    }

    /// The pool of the allocation that starts at `address`.
    pub fn pool(&self, address: u64) -> Option<Handle> {
        lock(&self.shares).get(&address).map(|share| share.pool.handle)
    }

    /// # Safety
    /// The bytes must stay readable and writable until they are released and the context's work is done.
    pub unsafe fn register(&self, address: u64, size: u64) -> Result {
        require(address != 0 && size != 0 && address.checked_add(size).is_some())?;
        // SAFETY: a range with no owner must last until it is removed and its launches have ended, as the contract says.
        if !unsafe { self.map.insert(address, size, "registered host memory", None) } {
            return Err(Error::HostMemoryAlreadyRegistered);
        }
        lock(&self.kinds).insert(address, Kind::Registered);
        Ok(())
    }

    /// What made the range that starts at `address`. `None` for module variables, too.
    pub fn kind(&self, address: u64) -> Option<Kind> {
        lock(&self.kinds).get(&address).copied()
    }

    pub fn release(&self, address: u64) {
        if self.forget(address) {
            self.map.remove(address);
        }
    }

    /// The first half of a release: the range cannot be freed again, but stays in the map. Returns whether it was known.
    pub fn forget(&self, address: u64) -> bool {
        lock(&self.shares).remove(&address);
        lock(&self.kinds).remove(&address).is_some()
    }

    /// Whether `address` is in a known range. If so, all `size` bytes must be.
    pub fn holds(&self, address: u64, size: u64) -> Result<bool> {
        match self.map.find(address) {
            Some((start, length)) => require(size <= length - (address - start)).map(|()| true),
            None => Ok(false),
        }
    }
}

struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block is plain bytes that it never reads, and any thread may free them.
unsafe impl Send for Block {}
// SAFETY: a shared reference to a block gives no access to its bytes.
unsafe impl Sync for Block {}

impl Block {
    fn new(size: usize) -> Option<Self> {
        // Linux may grant more than it has, and kill the process when the pages are touched.
        if size > device::memory_total() {
            return None;
        }
        let alignment = if size >= LARGE_BYTES { PAGE_BYTES } else { ALLOCATION_ALIGNMENT };
        let layout = Layout::from_size_align(size + GAP_BYTES, alignment).ok()?;
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { std::alloc::alloc(layout) }).map(|start| Self { start, layout })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { std::alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
