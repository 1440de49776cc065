//! `cuGetProcAddress`: from a function's plain name to the version that a given toolkit expects.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use super::generated::VERSIONS;
use super::{Out, Status, c_str, call_any_time, offer, put};
use crate::device::DRIVER_VERSION;
use crate::error::{Error, require};

const FOUND: u32 = 0;
const NO_SUCH_SYMBOL: u32 = 1;

fn find(name: &str, toolkit: i32) -> Option<*mut c_void> {
    let Some((_, versions)) = VERSIONS.iter().find(|(plain, _)| *plain == name) else { return exported(name) };
    exported(versions.iter().rfind(|(since, _)| *since <= toolkit).or(versions.first())?.1)
}

/// Asks the dynamic linker, so that no second list of the exports has to be kept.
fn exported(name: &str) -> Option<*mut c_void> {
    // The search would go on into the C library.
    let is_cuda = name.strip_prefix("cu")?.starts_with(|c: char| c.is_ascii_uppercase());
    let name = CString::new(name).ok().filter(|_| is_cuda)?;
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `info` is read only after `dladdr` has filled it. The library is already open, and is never unloaded.
    unsafe {
        if libc::dladdr(exported as *const c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        let library = libc::dlopen(info.assume_init().dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, name.as_ptr());
        libc::dlclose(library);
        (!function.is_null()).then_some(function)
    }
}

/// The flags choose between kinds of default stream, and there is only one kind here.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: Out<*mut c_void>,
    toolkit: i32,
    _flags: u64,
    status: Out<u32>,
) -> Status {
    call_any_time(|| {
        require(toolkit <= DRIVER_VERSION)?;
        // SAFETY: the caller gives a C string.
        let found = find(&unsafe { c_str(name) }?.to_string_lossy(), toolkit);
        offer(status, if found.is_some() { FOUND } else { NO_SUCH_SYMBOL });
        put(function, found.unwrap_or_default())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    name: *const c_char,
    function: Out<*mut c_void>,
    toolkit: i32,
    flags: u64,
) -> Status {
    let mut status = MaybeUninit::new(FOUND);
    // SAFETY: the caller gives a C string, and `status` starts with a value.
    match unsafe { (cuGetProcAddress_v2(name, function, toolkit, flags, Some(&mut status)), status.assume_init()) } {
        (0, NO_SUCH_SYMBOL) => Error::NotFound as Status,
        (result, _) => result,
    }
}
