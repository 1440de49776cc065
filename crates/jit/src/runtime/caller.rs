//! What the runtime knows during a call from generated code: the thread that calls, its block and its launch.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Run;
use crate::Owner;
use crate::arena::{Arena, CacheEntry};
use crate::check::Shadow;
use crate::fault::Failure;
use crate::image::InUse;

/// Keeps alive each range that has been in an arena's cache. Generated code uses those without asking the memory map,
/// and goes on using one that it has checked even after another has taken its entry.
#[derive(Default)]
pub struct Holds {
    /// By address.
    owners: FxHashMap<usize, Owner>,
    /// The entries that are filled.
    filled: Vec<usize>,
    pub images: InUse,
}

impl Holds {
    /// Between blocks, a worker lets go of its ranges if it has more than this.
    const MANY: usize = 1024;

    pub fn keep(&mut self, entry: usize, was_empty: bool, owner: Option<Owner>) {
        self.filled.extend(was_empty.then_some(entry));
        self.owners.extend(owner.map(|owner| (Arc::as_ptr(&owner).addr(), owner)));
    }

    pub fn has_many(&self) -> bool {
        self.owners.len() > Self::MANY
    }

    pub fn release(&mut self, cache: &mut [CacheEntry]) {
        self.images.clear();
        self.filled.drain(..).for_each(|entry| cache[entry] = CacheEntry::default());
        self.owners.clear();
    }
}

/// The side of a running block that generated code cannot see into.
pub struct Host<'a> {
    pub run: &'a Run<'a>,
    pub holds: &'a mut Holds,
    /// If the checker is on.
    pub shadow: Option<&'a mut Shadow>,
    /// The first fault, with its line and its thread.
    pub failure: Option<(u32, usize, Failure)>,
}

/// The thread that calls the runtime.
pub struct Caller<'c, 'a> {
    pub(super) arena: &'c mut Arena,
    pub(super) host: &'c mut Host<'a>,
    pub(super) thread: usize,
    pub(super) line: u32,
}

impl Caller<'_, '_> {
    /// # Safety
    /// Only generated code's own arena, during its call, may be passed.
    pub(super) unsafe fn new(arena: *mut Arena, thread: usize) -> Self {
        // SAFETY: `Block::resume` points the arena at a live host, and the code that uses both waits for this call.
        unsafe { Self { host: &mut *(*arena).host.cast(), arena: &mut *arena, thread, line: 0 } }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.host.failure.get_or_insert((self.line, self.thread, failure));
        self.arena.has_faulted = 1;
    }
}
