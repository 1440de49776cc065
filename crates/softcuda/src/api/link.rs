//! Linking PTX.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex};

use super::image::{JitOptions, read_file};
use super::{Out, Status, c_str, call, offer, produce, put, slice};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::link::Linker;
use crate::module::LoadError;
use crate::{lock, log};

// The values of `CUjitInputType`. Cubins, PTX and fatbins come first.
const FATBIN: u32 = 2;
const OBJECT: u32 = 3;
const LIBRARY: u32 = 4;
const NVVM: u32 = 5;

const FAILURE: &str = "linking failed";

/// A `CUlinkState`.
struct State {
    linker: Linker,
    /// The caller keeps these, and their logs, until it destroys the state.
    options: JitOptions,
}

fn add(state: Handle, kind: u32, name: &str, image: std::result::Result<&[u8], LoadError>) -> Result {
    let state = state.get::<Mutex<State>>()?;
    let State { linker, options } = &mut *lock(&state);
    let image = options.conclude(image, FAILURE)?;
    match kind {
        ..=FATBIN => options.conclude(linker.add(name, image), FAILURE),
        LIBRARY if linker.add_device_runtime(image) => Ok(()),
        OBJECT | LIBRARY => Err(log::unsupported(format_args!("linking {name}, a host object or archive,"))),
        NVVM => Err(log::unsupported(format_args!("linking {name}, which is NVVM IR,"))),
        _ => Err(Error::InvalidValue),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkCreate_v2(
    count: u32,
    names: *const u32,
    values: *mut *mut c_char,
    state: Out<Handle>,
) -> Status {
    produce(state, || {
        // SAFETY: the caller gives `count` options, which it keeps for as long as the state.
        let options = unsafe { JitOptions::read(count, names, values) }?;
        Ok(Handle::new(Arc::new(Mutex::new(State { linker: Linker::default(), options })), Handle::NULL))
    })
}

/// An input's own options tune a GPU's compiler.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkAddData_v2(
    state: Handle,
    kind: u32,
    data: *const u8,
    size: usize,
    name: *const c_char,
    _count: u32,
    _names: *const u32,
    _values: *mut *mut c_void,
) -> Status {
    // SAFETY: the caller gives `size` bytes, and a C string or null.
    call(|| unsafe { add(state, kind, &c_str(name).unwrap_or(c"an input").to_string_lossy(), Ok(slice(data, size)?)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkAddFile_v2(
    state: Handle,
    kind: u32,
    path: *const c_char,
    _count: u32,
    _names: *const u32,
    _values: *mut *mut c_void,
) -> Status {
    call(|| {
        // SAFETY: the caller gives a C string.
        let path = unsafe { c_str(path) }?;
        add(state, kind, &path.to_string_lossy(), read_file(path).as_deref().map_err(Clone::clone))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkComplete(state: Handle, image: Out<*const u8>, size: Out<usize>) -> Status {
    call(|| {
        let state = state.get::<Mutex<State>>()?;
        let State { linker, options } = &mut *lock(&state);
        let linked = options.conclude(linker.complete(), FAILURE)?;
        offer(size, linked.len());
        put(image, linked.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkDestroy(state: Handle) -> Status {
    call(|| state.remove::<Mutex<State>>().map(drop))
}
