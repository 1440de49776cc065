//! Tells the person when another tool has kept the launch extensions from a program that then fails.
//!
//! Such a program never gets as far as the layer's `vkCreateDevice`. It does not find the extension in the list, or the
//! tool or the loader refuses the name first. Until then it looks like any other program, and those must hear nothing.
//! So the reason is kept, and printed only if the process exits with a failure without having made a device.

use std::{
    ffi::{CStr, c_int, c_void},
    panic::catch_unwind,
    process, ptr,
    sync::Once,
};

use parking_lot::Mutex;

use crate::physical::Physical;

/// Tools that remove launch extensions from the list. Vulkan shows a layer only the tools below it, so one above is
/// known by its library.
struct Tool {
    name: &'static CStr,
    library: &'static str,
    effect: &'static str,
}

const TOOLS: [Tool; 2] = [
    Tool {
        name: c"RenderDoc",
        library: "librenderdoc.so",
        effect: "RenderDoc is above Cuvee, and hides the launch extensions; run the program without it",
    },
    Tool {
        name: c"GFXReconstruct",
        library: "libVkLayer_gfxreconstruct.so",
        effect: "GFXReconstruct is above Cuvee, and may hide a launch extension; put Cuvee first among the layers",
    },
];

enum State {
    Quiet,
    /// A forked child inherits the state, but is another program.
    Hidden {
        process: u32,
        reason: String,
    },
    HasDevice,
}

static STATE: Mutex<State> = Mutex::new(State::Quiet);

unsafe extern "C" {
    /// glibc's `atexit` with the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The device's extensions have been listed, for the program or for the loader's own check.
pub fn note_listing(physical: &Physical) {
    static WATCH: Once = Once::new();
    if !matches!(*STATE.lock(), State::Quiet) {
        return;
    }
    let Some(reason) = reason(physical) else { return };
    tracing::info!("{reason}");
    let mut state = STATE.lock();
    if matches!(*state, State::Quiet) {
        *state = State::Hidden { process: process::id(), reason };
    }
    // SAFETY: the library is never unloaded, so the handler stays callable. If this fails, there is no handler.
    WATCH.call_once(|| _ = unsafe { on_exit(report, ptr::null_mut()) });
}

/// The program has asked the layer for a device, so it has either done without the extensions or been told why not.
pub fn note_device() {
    *STATE.lock() = State::HasDevice;
}

fn reason(physical: &Physical) -> Option<String> {
    let driver = physical.driver();
    if !physical.is_served() {
        let error = driver.tool_that_hides().and_then(|_| physical.service().err())?;
        return Some(format!("{} has no launch extension: {error}", driver.name));
    }
    let is_below = |tool: &Tool| driver.tools.iter().any(|below| below.name_as_c_str() == Ok(tool.name));
    TOOLS.iter().find(|tool| !is_below(tool) && is_loaded(tool.library)).map(|tool| tool.effect.into())
}

fn is_loaded(mut library: &str) -> bool {
    unsafe extern "C" fn has_name(object: *mut libc::dl_phdr_info, _: usize, library: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid struct whose name is a C string, and the argument that it was given.
        let (path, library) = unsafe { (CStr::from_ptr((*object).dlpi_name), *library.cast::<&str>()) };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        file.starts_with(library.as_bytes()).into()
    }
    // SAFETY: the callback reads its argument as a `&str`, which outlives the call. Its first nonzero result is returned.
    unsafe { libc::dl_iterate_phdr(Some(has_name), (&raw mut library).cast()) != 0 }
}

extern "C" fn report(status: c_int, _: *mut c_void) {
    // A forked child may have inherited the lock while it was held.
    let _ = catch_unwind(|| {
        if let Some(State::Hidden { process, reason }) = STATE.try_lock().as_deref()
            && status != 0
            && *process == process::id()
        {
            tracing::warn!("the program has failed without making a Vulkan device: {reason}");
        }
    });
}
