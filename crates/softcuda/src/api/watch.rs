//! The layer's private call, by which faults come to name Vulkan's objects and launches come to be checked.

use std::time::Duration;

use cuvee_check::RemoteWatcher;

use super::{Status, call};
use crate::context::Context;
use crate::error::require;
use crate::handle::Handle;

/// Gives a context its watcher. With `hang_seconds` other than 0, the kernels of later modules are checked.
///
/// # Safety
/// The watcher must be valid. A call that succeeds has taken it, and the context releases it when it is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuveeSoftcudaWatch(
    context: Handle,
    watcher: *const RemoteWatcher,
    hang_seconds: u32,
) -> Status {
    call(|| {
        let (context, limit) = (Context::of(context)?, Duration::from_secs(hang_seconds.into()));
        require(!watcher.is_null())?;
        // SAFETY: the caller gives the watcher up if it is taken.
        let take = || unsafe { watcher.read() };
        context.engine.checker.watch(&context.engine.memory.map, take, (hang_seconds != 0).then_some(limit))
    })
}
