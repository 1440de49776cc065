//! Allocating, registering and asking about memory.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Out, Status, call, offer, produce, put};
use crate::context::{Context, current};
use crate::device::{self, ALLOCATION_ALIGNMENT};
use crate::error::{Error, Result, require};
use crate::log;
use crate::memory::Kind;

/// Portable, mapped and write-combined. All three describe what host memory is here anyway.
const HOST_ALLOC_FLAGS: u32 = 0b111;
/// Portable and mapped.
const REGISTER_FLAGS: u32 = 0b11;

fn allocate(size: usize, kind: Kind) -> Result<u64> {
    Context::current()?.engine.memory.allocate(size, kind)
}

/// Waits for the context's work, as NVIDIA's driver does, since that may still use the range. It works after a fault.
fn release(context: &Context, address: u64) {
    context.drain();
    context.engine.memory.release(address);
}

/// It needs no current context, and numba frees with none when it closes a device.
fn free(address: u64, kinds: &[Kind]) -> Result {
    if address == 0 {
        return Ok(());
    }
    let made_it = |context: &Arc<Context>| {
        let memory = &context.engine.memory;
        // `cuMemFree` takes back whatever came from a pool, host memory too.
        let kind = if memory.pool(address).is_some() { Some(Kind::Device) } else { memory.kind(address) };
        kind.is_some_and(|kind| kinds.contains(&kind))
    };
    let context = Context::search(|context| Some(context).filter(made_it)).ok_or(Error::InvalidValue)?;
    release(&context, address);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    call(|| {
        Context::current()?;
        offer(free, device::memory_free());
        offer(total, device::memory_total());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: usize) -> Status {
    produce(address, || allocate(size, Kind::Device))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<u64>, size: usize, attachment: u32) -> Status {
    produce(address, || require(matches!(attachment, 1 | 2)).and_then(|()| allocate(size, Kind::Managed)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    address: Out<u64>,
    pitch: Out<usize>,
    width: usize,
    height: usize,
    element: u32,
) -> Status {
    produce(address, || {
        require(matches!(element, 4 | 8 | 16))?;
        let padded = width.checked_next_multiple_of(ALLOCATION_ALIGNMENT).ok_or(Error::OutOfMemory)?;
        put(pitch, padded)?;
        allocate(padded.saturating_mul(height), Kind::Device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    call(|| free(address, &[Kind::Device, Kind::Managed]))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<usize>, size: usize) -> Status {
    cuMemHostAlloc(address, size, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<usize>, size: usize, flags: u32) -> Status {
    produce(address, || {
        require(flags & !HOST_ALLOC_FLAGS == 0)?;
        Ok(allocate(size, Kind::Pinned)? as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> Status {
    call(|| free(address as u64, &[Kind::Pinned]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemHostRegister_v2(start: *mut c_void, size: usize, flags: u32) -> Status {
    call(|| {
        // Kernels may write to any range, so read-only and I/O memory cannot be taken.
        if flags & !REGISTER_FLAGS != 0 {
            return Err(log::unsupported("cuMemHostRegister for read-only or I/O memory"));
        }
        // SAFETY: the caller keeps the range alive until it is unregistered, which waits for the context's work.
        unsafe { Context::current()?.engine.memory.register(start.expose_provenance() as u64, size as u64) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: usize) -> Status {
    call(|| {
        // Several contexts may each have registered the range.
        let (context, address) = (Context::of(current::get())?, address as u64);
        if context.engine.memory.kind(address) != Some(Kind::Registered) {
            return Err(Error::HostMemoryNotRegistered);
        }
        release(&context, address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(device: Out<u64>, host: usize, flags: u32) -> Status {
    produce(device, || {
        require(flags == 0 && Context::current()?.engine.memory.map.find(host as u64).is_some())?;
        Ok(host as u64)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(base: Out<u64>, size: Out<usize>, address: u64) -> Status {
    call(|| {
        let (start, length) = Context::current()?.engine.memory.map.find(address).ok_or(Error::NotFound)?;
        offer(base, start);
        offer(size, length as usize);
        Ok(())
    })
}
