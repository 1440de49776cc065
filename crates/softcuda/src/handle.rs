//! The table behind the API's handles.
//!
//! A handle is a number that is never used twice. So a stale or mistyped one gives an error, not a wild pointer.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::lock;

/// Any of `CUcontext`, `CUmodule`, `CUstream` and the rest.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub usize);

struct Entry {
    object: Arc<dyn Any + Send + Sync>,
    /// The handles that die with this one.
    children: BTreeSet<Handle>,
    parent: Handle,
}

static TABLE: Mutex<BTreeMap<Handle, Entry>> = Mutex::new(BTreeMap::new());

impl Handle {
    pub const NULL: Self = Self(0);

    /// A number for [`bind`](Self::bind). Like a pointer it is aligned, and far from the API's small special values.
    pub fn reserve() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1_0000);
        Self(NEXT.fetch_add(16, Ordering::Relaxed))
    }

    /// A new handle for `object`, which lasts until it or `parent` is removed.
    pub fn new<T: Any + Send + Sync>(object: Arc<T>, parent: Self) -> Self {
        Self::reserve().bind(object, parent)
    }

    pub fn bind<T: Any + Send + Sync>(self, object: Arc<T>, parent: Self) -> Self {
        let mut table = lock(&TABLE);
        if let Some(parent) = table.get_mut(&parent) {
            parent.children.insert(self);
        }
        table.insert(self, Entry { object, children: BTreeSet::new(), parent });
        self
    }

    pub fn get<T: Any + Send + Sync>(self) -> Result<Arc<T>> {
        let object = lock(&TABLE).get(&self).map(|entry| entry.object.clone());
        object.and_then(|object| object.downcast().ok()).ok_or(Error::InvalidHandle)
    }

    /// Every live object of one type.
    pub fn all<T: Any + Send + Sync>() -> Vec<Arc<T>> {
        let table = lock(&TABLE);
        let matching = table.values().filter(|entry| entry.object.is::<T>());
        matching.filter_map(|entry| entry.object.clone().downcast().ok()).collect()
    }

    /// Ends this handle and all below it.
    pub fn remove<T: Any + Send + Sync>(self) -> Result<Arc<T>> {
        let object = self.get()?;
        // Declared before the guard, so that the objects are dropped after the table is unlocked.
        let mut removed = Vec::new();
        let mut table = lock(&TABLE);
        let parent = table.get(&self).ok_or(Error::InvalidHandle)?.parent;
        if let Some(parent) = table.get_mut(&parent) {
            parent.children.remove(&self);
        }
        let mut doomed = vec![self];
        while let Some(handle) = doomed.pop() {
            if let Some(entry) = table.remove(&handle) {
                doomed.extend(entry.children);
                removed.push(entry.object);
            }
        }
        Ok(object)
    }
}
