//! What an address belongs to, and advice about managed memory.

use std::ffi::c_void;

use super::copy::{DEVICE, HOST};
use super::device::check;
use super::pool::Location;
use super::{Status, call, slice};
use crate::context::{Context, StreamInContext};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::log;
use crate::memory::Kind;

// The values of `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const POOL: u32 = 17;

/// The `CUdevice` that stands for the host, and the one that stands for none.
const CPU: i32 = -1;
const NO_DEVICE: i32 = -2;

/// What is known about an address. An address that no context knows has the default.
#[derive(Default)]
struct Facts {
    context: usize,
    kind: Option<Kind>,
    address: u64,
    start: u64,
    size: u64,
    pool: usize,
}

impl Facts {
    fn of(address: u64) -> Option<Self> {
        Context::search(|context| {
            let memory = &context.engine.memory;
            let (start, size) = memory.map.find(address)?;
            let (kind, pool) = (memory.kind(start).or(Some(Kind::Device)), memory.pool(start).unwrap_or(Handle::NULL));
            Some(Self { context: context.handle.0, kind, address, start, size, pool: pool.0 })
        })
    }

    /// # Safety
    /// `data` is null, or has room for the attribute's type.
    unsafe fn write(&self, attribute: u32, data: *mut c_void) -> Result {
        require(!data.is_null())?;
        let memory_type = |kind| if matches!(kind, Kind::Pinned | Kind::Registered) { HOST } else { DEVICE };
        let bytes: &[u8] = match attribute {
            CONTEXT => &self.context.to_ne_bytes(),
            MEMORY_TYPE => &self.kind.map_or(0, memory_type).to_ne_bytes(),
            HOST_POINTER if self.kind == Some(Kind::Device) => &0_u64.to_ne_bytes(),
            DEVICE_POINTER | HOST_POINTER => &self.address.to_ne_bytes(),
            IS_MANAGED => &u32::from(self.kind == Some(Kind::Managed)).to_ne_bytes(),
            DEVICE_ORDINAL => &self.kind.map_or(NO_DEVICE, |_| 0).to_ne_bytes(),
            RANGE_START => &self.start.to_ne_bytes(),
            RANGE_SIZE => &self.size.to_ne_bytes(),
            MAPPED => &[self.kind.is_some().into()],
            POOL => &self.pool.to_ne_bytes(),
            _ => return Err(log::unsupported(format_args!("cuPointerGetAttribute for attribute {attribute}"))),
        };
        // SAFETY: `data` is not null, so it has room for the attribute's type, which has as many bytes as `bytes`.
        unsafe { data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(data: *mut c_void, attribute: u32, address: u64) -> Status {
    call(|| {
        let facts = Facts::of(address).ok_or(Error::InvalidValue)?;
        require(attribute != HOST_POINTER || facts.kind != Some(Kind::Device))?;
        // SAFETY: the caller gives room for the attribute's type.
        unsafe { facts.write(attribute, data) }
    })
}

/// Unlike the call for one attribute, it answers for any address.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const u32,
    data: *const *mut c_void,
    address: u64,
) -> Status {
    // SAFETY: the caller gives `count` attributes, and room for each.
    call(|| unsafe {
        let (facts, count) = (Facts::of(address).unwrap_or_default(), count as usize);
        let mut wanted = slice(attributes, count)?.iter().zip(slice(data, count)?);
        wanted.try_for_each(|(&attribute, &data)| facts.write(attribute, data))
    })
}

/// The host and the device share one memory, so advice and prefetching have nothing to move. They are only checked.
fn require_managed(address: u64, size: usize) -> Result {
    let facts = Facts::of(address).filter(|facts| facts.kind == Some(Kind::Managed)).ok_or(Error::InvalidValue)?;
    require(size as u64 <= facts.size - (address - facts.start))
}

fn check_processor(device: i32) -> Result {
    if device == CPU { Ok(()) } else { check(device) }
}

/// `check_place` is for the kinds of `CUmem_advise` that name a place.
fn advise(address: u64, size: usize, advice: u32, check_place: impl FnOnce() -> Result) -> Result {
    require_managed(address, size)?;
    match advice {
        1 | 2 | 4 => Ok(()),
        3 | 5 | 6 => check_place(),
        _ => Err(Error::InvalidValue),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAdvise(address: u64, size: usize, advice: u32, device: i32) -> Status {
    call(|| advise(address, size, advice, || check_processor(device)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAdvise_v2(address: u64, size: usize, advice: u32, location: Location) -> Status {
    call(|| advise(address, size, advice, || location.is_device().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPrefetchAsync(address: u64, size: usize, device: i32, stream: Handle) -> Status {
    call(|| StreamInContext::of(stream).and(check_processor(device)).and(require_managed(address, size)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPrefetchAsync_v2(
    address: u64,
    size: usize,
    location: Location,
    flags: u32,
    stream: Handle,
) -> Status {
    call(|| {
        StreamInContext::of(stream)
            .and(location.is_device())
            .and(require(flags == 0))
            .and(require_managed(address, size))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAttachMemAsync(stream: Handle, address: u64, size: usize, attachment: u32) -> Status {
    call(|| {
        StreamInContext::of(stream).and(require(matches!(attachment, 1 | 2 | 4))).and(require_managed(address, size))
    })
}
