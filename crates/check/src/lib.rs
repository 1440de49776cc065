//! What the parts of the checker share. `docs/checking.md` is the guide to it.
//!
//! softcuda sees what a kernel does, and the layer knows Vulkan's buffers and barriers. They talk through a
//! [`Watcher`]. Whichever of them makes a [`Finding`] whole gives it to the process's [`journal`].

mod finding;
mod footprint;
pub mod journal;
mod watcher;

use std::time::Duration;

pub use finding::{Finding, Kind, Place, Source, Summary};
pub use footprint::{Conflict, Footprint, PIECE_BYTES, Run, Use};
pub use watcher::{Access, ImageName, LaunchReport, RemoteWatcher, Watcher};

/// How long a launch may run before it counts as hung, unless the user sets another time.
pub const DEFAULT_HANG_LIMIT: Duration = Duration::from_secs(60);

/// Says where an access lies in relation to a range of `size` bytes at `start`, in words that the range's name follows.
/// `None` if it is so far away that the range is unlikely to have anything to do with it.
pub fn relation_if_near(access: Access, start: u64, size: u64) -> Option<String> {
    const PAGE: u64 = 4096;
    (access.distance(start, size) <= size.max(PAGE)).then(|| relation(access, start, size))
}

/// As [`relation_if_near`], at any distance.
pub fn relation(Access { address, bytes, .. }: Access, start: u64, size: u64) -> String {
    let end = start + size;
    match address {
        _ if address < start => format!("starts {} bytes before", start - address),
        _ if address >= end => format!("starts {} bytes past the end of", address - end),
        _ if bytes > end - address => format!("runs {} bytes past the end of", bytes - (end - address)),
        _ => format!("is at offset {} in", address - start),
    }
}
