//! Contexts, their limits, and the primary context.

use std::ffi::c_void;
use std::sync::Mutex;

use cuvee_jit::RECURSION_STACK_BYTES;

use super::device::check;
use super::exports::refuse;
use super::{Out, Status, call, offer, produce, put};
use crate::context::{Context, current};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::{lock, log};

const KNOWN_FLAGS: u32 = 0xff;
const LIMIT_STACK_SIZE: u32 = 0;
const LIMIT_MALLOC_HEAP_SIZE: u32 = 2;
/// The version of the context interface, which has not changed since CUDA 3.2.
const API_VERSION: u32 = 3020;

/// The primary context keeps one handle for the life of the process, through resets and releases.
struct Primary {
    handle: Option<Handle>,
    users: usize,
    flags: u32,
}

static PRIMARY: Mutex<Primary> = Mutex::new(Primary { handle: None, users: 0, flags: 0 });

/// `CUctxCreateParams`.
#[repr(C)]
struct CreateParams {
    affinities: *const c_void,
    affinity_count: i32,
    graphics: *const c_void,
}

fn existing(context: Handle) -> Result<Handle> {
    Context::of(context).map(|_| context).map_err(|_| Error::InvalidContext)
}

fn or_current(context: Handle) -> Handle {
    if context == Handle::NULL { current::get() } else { context }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: i32) -> Status {
    produce(context, || {
        check(device)?;
        require(flags & !KNOWN_FLAGS == 0)?;
        let context = Context::create(Handle::reserve(), flags);
        current::push(context);
        Ok(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    context: Out<Handle>,
    _: *const c_void,
    affinities: i32,
    flags: u32,
    device: i32,
) -> Status {
    if affinities == 0 { cuCtxCreate_v2(context, flags, device) } else { refuse("cuCtxCreate with execution affinity") }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(context: Out<Handle>, params: Option<&CreateParams>, flags: u32, device: i32) -> Status {
    let plain = params.is_none_or(|params| params.affinity_count == 0 && params.graphics.is_null());
    if plain {
        cuCtxCreate_v2(context, flags, device)
    } else {
        refuse("cuCtxCreate with execution affinity or a graphics client")
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Status {
    call(|| {
        require(context != Handle::NULL)?;
        if lock(&PRIMARY).handle == Some(context) {
            return Err(Error::InvalidContext);
        }
        Context::destroy(context)?;
        if current::get() == context {
            current::pop();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    call(|| existing(context).map(current::push))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(popped: Out<Handle>) -> Status {
    call(|| match current::pop() {
        Handle::NULL => Err(Error::InvalidContext),
        context => {
            offer(popped, context);
            Ok(())
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    call(|| {
        if context == Handle::NULL {
            current::pop();
            return Ok(());
        }
        existing(context).map(current::replace)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    produce(context, || Ok(current::get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> Status {
    cuCtxGetDevice_v2(device, Handle::NULL)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice_v2(device: Out<i32>, context: Handle) -> Status {
    produce(device, || Context::of(or_current(context)).map(|_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetFlags(flags: Out<u32>) -> Status {
    produce(flags, || Ok(Context::current()?.flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(context: Handle, id: Out<u64>) -> Status {
    produce(id, || Ok(Context::of(or_current(context))?.id))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetApiVersion(context: Handle, version: Out<u32>) -> Status {
    produce(version, || Context::of(or_current(context)).map(|_| API_VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    cuCtxSynchronize_v2(Handle::NULL)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize_v2(context: Handle) -> Status {
    call(|| {
        let context = Context::of(or_current(context))?;
        context.drain();
        context.engine.health()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: usize) -> Status {
    call(|| {
        let context = Context::current()?;
        match limit {
            // A driver may round a limit up, and every thread has this much beyond what its kernel is known to need.
            LIMIT_STACK_SIZE if value <= RECURSION_STACK_BYTES as usize => {}
            LIMIT_MALLOC_HEAP_SIZE => context.engine.memory.map.set_heap_limit(value as u64),
            _ => return Err(unsupported_limit(&format!("cuCtxSetLimit of limit {limit} to {value}"))),
        }
        Ok(())
    })
}

fn unsupported_limit(call: &str) -> Error {
    log::unsupported(call);
    Error::UnsupportedLimit
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetLimit(value: Out<usize>, limit: u32) -> Status {
    produce(value, || match limit {
        LIMIT_MALLOC_HEAP_SIZE => Ok(Context::current()?.engine.memory.map.heap_limit() as usize),
        LIMIT_STACK_SIZE => Context::current().map(|_| RECURSION_STACK_BYTES as usize),
        _ => Err(unsupported_limit(&format!("cuCtxGetLimit of limit {limit}"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Status {
    call(|| {
        Context::current()?;
        offer(least, 0);
        offer(greatest, 0);
        Ok(())
    })
}

/// With no profiler attached, these two do nothing on a GPU either.
#[unsafe(no_mangle)]
extern "C" fn cuProfilerStart() -> Status {
    call(|| Context::current().map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuProfilerStop() -> Status {
    cuProfilerStart()
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Status {
    produce(context, || {
        check(device)?;
        let mut primary = lock(&PRIMARY);
        let handle = *primary.handle.get_or_insert_with(Handle::reserve);
        if primary.users == 0 {
            Context::create(handle, primary.flags);
        }
        primary.users += 1;
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    call(|| {
        check(device)?;
        let mut primary = lock(&PRIMARY);
        primary.users = primary.users.checked_sub(1).ok_or(Error::InvalidContext)?;
        primary.handle.filter(|_| primary.users == 0).map_or(Ok(()), Context::destroy)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: i32) -> Status {
    call(|| {
        check(device)?;
        let primary = lock(&PRIMARY);
        if let Some(handle) = primary.handle.filter(|_| primary.users != 0) {
            Context::destroy(handle)?;
            Context::create(handle, primary.flags);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) -> Status {
    call(|| {
        check(device)?;
        require(flags & !KNOWN_FLAGS == 0)?;
        lock(&PRIMARY).flags = flags;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) -> Status {
    call(|| {
        check(device)?;
        let primary = lock(&PRIMARY);
        put(flags, primary.flags)?;
        put(active, (primary.users != 0).into())
    })
}
