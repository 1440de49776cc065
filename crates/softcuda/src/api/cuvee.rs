//! softcuda's own functions, which NVIDIA's driver lacks. They serve a caller that reports errors itself.

use std::ffi::c_char;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuvee_check::RemoteWatcher;

use super::{Status, call, copy_text};
use crate::context::Context;
use crate::error::require;
use crate::handle::Handle;

/// Copies the message of the context's fault, with a NUL, and returns its whole length. That is 0 if there was none.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuveeSoftcudaLastFault(context: Handle, buffer: *mut c_char, capacity: usize) -> usize {
    let context = Context::of(context);
    let message = context.as_ref().map_or("", |context| context.engine.fault_message());
    // SAFETY: the caller gives a null buffer, or one of `capacity` bytes.
    unsafe { copy_text(message, buffer, capacity) };
    message.len()
}

/// Likewise, for the reason why `cuModuleGetFunction` or `cuFuncLoad` last refused a kernel.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuveeSoftcudaLastRefusal(context: Handle, buffer: *mut c_char, capacity: usize) -> usize {
    let message = Context::of(context).map(|context| context.engine.refusal_message()).unwrap_or_default();
    // SAFETY: the caller gives a null buffer, or one of `capacity` bytes.
    unsafe { copy_text(&message, buffer, capacity) };
    message.len()
}

/// Stops the context from printing its errors, for a caller that reports them itself.
#[unsafe(no_mangle)]
extern "C" fn cuveeSoftcudaSetQuiet(context: Handle) {
    if let Ok(context) = Context::of(context) {
        context.engine.quiet.store(true, Ordering::Relaxed);
    }
}

/// The layer's private call. It gives a context its watcher, through which faults name Vulkan's objects. With
/// `hang_seconds` other than 0, the kernels of later modules are checked.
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
