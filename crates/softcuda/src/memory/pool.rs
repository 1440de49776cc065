//! Memory pools. Each allocation comes from the host's allocator and goes back to it, so a pool only keeps accounts.

use std::sync::{Arc, Mutex, MutexGuard};

use super::Kind;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::lock;

pub struct Pool {
    pub handle: Handle,
    /// What its allocations are: device, pinned or managed memory.
    pub kind: Kind,
    max_bytes: u64,
    state: Mutex<State>,
}

pub struct State {
    pub used: u64,
    /// The most that was used since each of the two marks was reset.
    pub used_high: u64,
    pub reserved_high: u64,
    /// These four say when to reuse memory and when to give it back. They are only kept, to be read again.
    pub reuse_policies: [u32; 3],
    pub release_threshold: u64,
}

/// One allocation's bytes, which count against the pool until this is dropped.
pub struct Share {
    pub pool: Arc<Pool>,
    bytes: u64,
}

impl Pool {
    pub fn create(kind: Kind, max_bytes: Option<u64>) -> Handle {
        let state = State { used: 0, used_high: 0, reserved_high: 0, reuse_policies: [1; 3], release_threshold: 0 };
        let (handle, max_bytes) = (Handle::reserve(), max_bytes.unwrap_or(u64::MAX));
        handle.bind(Arc::new(Self { handle, kind, max_bytes, state: Mutex::new(state) }), Handle::NULL)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Counts an allocation, if the pool has room for it and `allocate` succeeds.
    pub fn take<T>(self: &Arc<Self>, bytes: u64, allocate: impl FnOnce() -> Result<T>) -> Result<(T, Share)> {
        let mut state = self.state();
        let used = state.used.checked_add(bytes).filter(|&used| used <= self.max_bytes).ok_or(Error::OutOfMemory)?;
        let allocation = allocate()?;
        (state.used, state.used_high, state.reserved_high) =
            (used, state.used_high.max(used), state.reserved_high.max(used));
        Ok((allocation, Share { pool: self.clone(), bytes }))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.state().used -= self.bytes;
    }
}
