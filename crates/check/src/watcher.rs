//! What softcuda asks of the layer, and tells it, across the C boundary between their libraries.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Finding, Footprint, Kind, Place};

/// A kernel's access to global memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[repr(C)]
pub struct Access {
    pub address: u64,
    pub bytes: u64,
    /// The pointer that the address was computed from, or 0 if that is not known.
    pub origin: u64,
}

impl Access {
    #[inline]
    pub fn is_within(self, range: &Range<u64>) -> bool {
        range.contains(&self.address) && self.bytes <= range.end - self.address
    }

    /// The bytes between its start and a range.
    pub fn distance(self, start: u64, size: u64) -> u64 {
        start.saturating_sub(self.address).max(self.address.saturating_sub(start + size))
    }
}

/// All that the checker has seen of one launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LaunchReport {
    /// Demangled.
    pub kernel: String,
    pub findings: Vec<Finding>,
    pub footprint: Footprint,
    /// For each line of the footprint.
    pub places: BTreeMap<u32, Place>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageName {
    /// Such as "image `albedo`".
    pub text: String,
    pub is_destroyed: bool,
}

/// The owner of the memory that is registered with softcuda, who knows what lies in it.
pub trait Watcher: Send + Sync {
    /// The live buffer that holds the access, unless its origin belongs only to others.
    fn extent(&self, access: Access) -> Option<Range<u64>>;
    /// Where an access lies, in a sentence that starts with "it". `None` if no buffer is near.
    fn explain(&self, access: Access) -> Option<(Kind, String)>;
    /// The image behind a texture's or a surface's handle.
    fn image(&self, handle: u32) -> Option<ImageName>;
    /// Comes once for each checked launch, in the order of their ends.
    fn launch_ended(&self, report: LaunchReport);
}

/// The calls that are rare enough to travel as JSON.
#[derive(Serialize, Deserialize)]
enum Question {
    Explain(Access),
    Image(u32),
    LaunchEnded(LaunchReport),
}

type Reply = unsafe extern "C" fn(receiver: *mut c_void, text: *const u8, length: usize);

/// A [`Watcher`] in another library, which may have another allocator and another layout for Rust's types.
#[repr(C)]
pub struct RemoteWatcher {
    owner: *const c_void,
    extent: unsafe extern "C" fn(*const c_void, Access, &mut [u64; 2]),
    ask: unsafe extern "C" fn(*const c_void, *const u8, usize, Reply, *mut c_void),
    release: unsafe extern "C" fn(*const c_void),
}

// SAFETY: it only holds an `Arc` of a `Watcher`, and every `Watcher` is `Send` and `Sync`.
unsafe impl Send for RemoteWatcher {}
// SAFETY: its methods only call those of that `Watcher`, which is `Sync`.
unsafe impl Sync for RemoteWatcher {}

impl RemoteWatcher {
    pub fn new<W: Watcher + 'static>(watcher: Arc<W>) -> Self {
        Self { owner: Arc::into_raw(watcher).cast(), extent: extent::<W>, ask: answer::<W>, release: release::<W> }
    }

    fn ask<T: DeserializeOwned>(&self, question: &Question) -> Option<T> {
        unsafe extern "C" fn keep(receiver: *mut c_void, text: *const u8, length: usize) {
            // SAFETY: the receiver is the vector below, and `answer` passes the bytes of a live slice.
            unsafe { (*receiver.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(text, length)) }
        }
        let (question, mut answer) = (serde_json::to_vec(question).ok()?, Vec::<u8>::new());
        // SAFETY: `new` paired the function with its owner, and both vectors outlive the call.
        unsafe { (self.ask)(self.owner, question.as_ptr(), question.len(), keep, (&raw mut answer).cast()) };
        serde_json::from_slice(&answer).ok()
    }
}

impl Watcher for RemoteWatcher {
    fn extent(&self, access: Access) -> Option<Range<u64>> {
        let mut ends = [0; 2];
        // SAFETY: `new` paired the function with its owner.
        unsafe { (self.extent)(self.owner, access, &mut ends) };
        Some(ends[0]..ends[1]).filter(|range| !range.is_empty())
    }

    fn explain(&self, access: Access) -> Option<(Kind, String)> {
        self.ask(&Question::Explain(access))
    }

    fn image(&self, handle: u32) -> Option<ImageName> {
        self.ask(&Question::Image(handle))
    }

    fn launch_ended(&self, report: LaunchReport) {
        self.ask::<()>(&Question::LaunchEnded(report));
    }
}

impl Drop for RemoteWatcher {
    fn drop(&mut self) {
        // SAFETY: `new` paired the function with its owner, which is not used again.
        unsafe { (self.release)(self.owner) }
    }
}

unsafe extern "C" fn extent<W: Watcher>(owner: *const c_void, access: Access, ends: &mut [u64; 2]) {
    // SAFETY: the owner is the `W` that `RemoteWatcher::new` keeps alive.
    let watcher = unsafe { &*owner.cast::<W>() };
    if let Ok(Some(range)) = catch_unwind(AssertUnwindSafe(|| watcher.extent(access))) {
        *ends = [range.start, range.end];
    }
}

unsafe extern "C" fn answer<W: Watcher>(
    owner: *const c_void,
    question: *const u8,
    length: usize,
    reply: Reply,
    receiver: *mut c_void,
) {
    // SAFETY: the owner is the `W` that `RemoteWatcher::new` keeps alive, and `ask` passes the bytes of a live slice.
    let (watcher, question) = unsafe { (&*owner.cast::<W>(), std::slice::from_raw_parts(question, length)) };
    let answer = || match serde_json::from_slice(question)? {
        Question::Explain(access) => serde_json::to_vec(&watcher.explain(access)),
        Question::Image(handle) => serde_json::to_vec(&watcher.image(handle)),
        Question::LaunchEnded(report) => {
            watcher.launch_ended(report);
            Ok(Vec::new())
        }
    };
    if let Ok(Ok(text)) = catch_unwind(AssertUnwindSafe(answer)) {
        // SAFETY: `ask` paired the function with its receiver.
        unsafe { reply(receiver, text.as_ptr(), text.len()) };
    }
}

unsafe extern "C" fn release<W>(owner: *const c_void) {
    // SAFETY: this is the reference that `RemoteWatcher::new` gave up, and it is taken back once.
    let watcher = unsafe { Arc::from_raw(owner.cast::<W>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(watcher)));
}
