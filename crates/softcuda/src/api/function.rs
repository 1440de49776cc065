//! What a function says about itself, and its attributes. A library's kernels answer in the same way.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuvee_jit::{KernelInfo, MAX_SHARED_BYTES};

use super::{Out, Status, call, offer, produce, put};
use crate::context::{Context, current};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::module::{Function, LoadError, max_threads};
use crate::{device, library, log};

// The values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE: u32 = 1;
const LOCAL_SIZE: u32 = 3;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_SIZE: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const LAST_ATTRIBUTE: u32 = 15;

fn resolve(function: Handle) -> Result<Arc<Function>> {
    library::resolve(function, current::get())
}

/// Takes a step that may refuse a kernel, and makes the reason known.
pub(super) fn explained(function: &Function, step: fn(&Function) -> std::result::Result<(), LoadError>) -> Result {
    let Err((error, message)) = step(function) else { return Ok(()) };
    Context::of(function.context)?.engine.refuse(message);
    Err(error)
}

pub(super) fn parameter_info(info: &KernelInfo, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
    let parameter = info.parameters.get(index).ok_or(Error::InvalidValue)?;
    offer(size, parameter.size as usize);
    put(offset, parameter.offset as usize)
}

pub(super) fn attribute_of(info: &KernelInfo, target: u32, max_dynamic_shared: u32, attribute: u32) -> Result<u32> {
    Ok(match attribute {
        MAX_THREADS_PER_BLOCK => max_threads(info),
        SHARED_SIZE => info.shared_bytes as u32,
        LOCAL_SIZE => info.local_bytes.try_into().unwrap_or(u32::MAX),
        PTX_VERSION => target,
        BINARY_VERSION => device::SM,
        MAX_DYNAMIC_SHARED_SIZE => max_dynamic_shared,
        _ => require(attribute <= LAST_ATTRIBUTE).map(|()| 0)?,
    })
}

/// Checks the setting of an attribute, and gives the new limit on dynamic shared memory if that is what it sets.
pub(super) fn shared_limit_from(info: &KernelInfo, attribute: u32, value: u32) -> Result<Option<u32>> {
    match attribute {
        MAX_DYNAMIC_SHARED_SIZE => {
            require(value.saturating_add(info.shared_bytes as u32) <= MAX_SHARED_BYTES).map(|()| Some(value))
        }
        // A hint about a cache that is not there.
        SHARED_CARVEOUT => Ok(None),
        ..SHARED_CARVEOUT => Err(Error::InvalidValue),
        _ => {
            Err(log::unsupported(format_args!("cuFuncSetAttribute or cuKernelSetAttribute for attribute {attribute}")))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) -> Status {
    call(|| parameter_info(resolve(function)?.kernel.info(), index, offset, size))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) -> Status {
    produce(value, || {
        let function = resolve(function)?;
        let max_dynamic_shared = function.max_dynamic_shared.load(Ordering::Relaxed);
        attribute_of(function.kernel.info(), function.target, max_dynamic_shared, attribute)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) -> Status {
    call(|| {
        let function = resolve(function)?;
        if let Some(bytes) = shared_limit_from(function.kernel.info(), attribute, value)? {
            function.has_own_shared_limit.store(true, Ordering::Relaxed);
            function.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        }
        Ok(())
    })
}

/// A hint about a cache that is not there.
#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, _preference: u32) -> Status {
    call(|| resolve(function).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Status {
    produce(module, || Ok(resolve(function)?.module))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetName(name: Out<*const u8>, function: Handle) -> Status {
    produce(name, || Ok(resolve(function)?.c_name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> Status {
    call(|| explained(&*resolve(function)?, Function::load))
}
