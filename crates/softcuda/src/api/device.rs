//! Starting the driver, error names, and the device's properties.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering;

use super::{INITIALIZED, Out, Status, call, call_any_time, copy_text, produce, put};
use crate::error::{self, Error, Result, require};
use crate::{attributes, device};

pub(super) fn check(ordinal: i32) -> Result {
    if ordinal == 0 { Ok(()) } else { Err(Error::InvalidDevice) }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    call_any_time(|| require(flags == 0).map(|()| INITIALIZED.store(true, Ordering::Relaxed)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Status {
    call_any_time(|| put(version, device::DRIVER_VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
    give_text(error::explain(code).map(|(name, _)| name), name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, meaning: Out<*const c_char>) -> Status {
    give_text(error::explain(code).map(|(_, meaning)| meaning), meaning)
}

fn give_text(text: Option<&'static CStr>, out: Out<*const c_char>) -> Status {
    call_any_time(|| {
        put(out, text.map_or(std::ptr::null(), CStr::as_ptr))?;
        require(text.is_some())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    produce(count, || Ok(1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
    produce(device, || check(ordinal).map(|()| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> Status {
    call(|| {
        check(device)?;
        require(!name.is_null() && capacity > 0)?;
        // SAFETY: the caller gives a buffer of `capacity` bytes.
        unsafe { copy_text(device::NAME, name, capacity as usize) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Status {
    produce(uuid, || check(device).map(|()| device::UUID))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) -> Status {
    cuDeviceGetUuid_v2(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) -> Status {
    produce(bytes, || check(device).map(|()| device::memory_total()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Status {
    produce(value, || check(device).and_then(|()| attributes::attribute(attribute)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) -> Status {
    call(|| {
        check(device)?;
        put(major, device::SM / 10)?;
        put(minor, device::SM % 10)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Status {
    produce(can, || check(device).and(check(peer)).map(|()| 0))
}
