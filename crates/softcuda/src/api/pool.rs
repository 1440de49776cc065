//! Stream-ordered allocation, and the pools that it draws on.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::device::check;
use super::{Out, Status, call, produce, slice};
use crate::context::StreamInContext;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::memory::Kind;
use crate::memory::pool::Pool;
use crate::{lock, log};

// The values of `CUmemAllocationType`.
const PINNED: u32 = 1;
const MANAGED: u32 = 2;

// The values of `CUmemPool_attribute`. The three reuse policies come first, and are 32 bits wide. The rest have 64.
const LAST_REUSE_POLICY: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED_NOW: u32 = 7;
const USED_HIGH: u32 = 8;

/// The `CUmemAccess_flags` that the host and the device both have to all memory.
const READ_WRITE: u32 = 3;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    const DEVICE: u32 = 1;
    /// The host, a NUMA node of it, and the calling thread's node.
    const HOST: std::ops::RangeInclusive<u32> = 2..=4;

    /// Whether it is the device, and not the host.
    pub(super) fn is_device(self) -> Result<bool> {
        match self.kind {
            Self::DEVICE => check(self.id).map(|()| true),
            kind => require(Self::HOST.contains(&kind)).map(|()| false),
        }
    }
}

/// The start of `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location: Location,
    _security: *const c_void,
    max_bytes: usize,
}

/// `CUmemAccessDesc`.
#[repr(C)]
struct Access {
    location: Location,
    flags: u32,
}

/// The default pool for one kind of memory, and the one that the program has chosen in its place.
struct Choice {
    kind: Kind,
    default: Handle,
    current: Handle,
}

static CHOICES: Mutex<Vec<Choice>> = Mutex::new(Vec::new());

fn with_choice<T>(kind: Kind, action: impl FnOnce(&mut Choice) -> T) -> T {
    let mut choices = lock(&CHOICES);
    let index = choices.iter().position(|choice| choice.kind == kind).unwrap_or_else(|| {
        let default = Pool::create(kind, None);
        choices.push(Choice { kind, default, current: default });
        choices.len() - 1
    });
    action(&mut choices[index])
}

fn kind_at(location: Option<&Location>, allocation_type: u32) -> Result<Kind> {
    let location = location.ok_or(Error::InvalidValue)?;
    match allocation_type {
        PINNED => Ok(if location.is_device()? { Kind::Device } else { Kind::Pinned }),
        // For managed memory the location is only a preference, and may be none.
        MANAGED if location.kind == 0 => Ok(Kind::Managed),
        MANAGED => location.is_device().map(|_| Kind::Managed),
        _ => Err(Error::InvalidValue),
    }
}

fn pool_of(handle: Handle) -> Result<Arc<Pool>> {
    handle.get().map_err(|_| Error::InvalidValue)
}

fn choose(kind: Kind, pool: Handle) -> Result {
    require(pool_of(pool)?.kind == kind)?;
    with_choice(kind, |choice| choice.current = pool);
    Ok(())
}

/// The memory is there at once, which is no later than its place in the stream.
#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(address: Out<u64>, size: usize, pool: Handle, stream: Handle) -> Status {
    produce(address, || {
        let (pool, engine) = (pool_of(pool)?, StreamInContext::of(stream)?.context.engine.clone());
        engine.health()?;
        if size == 0 { Ok(0) } else { engine.memory.allocate_from(&pool, size) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Handle) -> Status {
    cuMemAllocFromPoolAsync(address, size, with_choice(Kind::Device, |choice| choice.current), stream)
}

/// Kernels can use the memory until the stream gets here, and fault on it from then on.
#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
    call(|| {
        let queue = StreamInContext::of(stream)?;
        if address == 0 {
            return Ok(());
        }
        let memory = &queue.context.engine.memory;
        queue.context.engine.health()?;
        require(memory.pool(address).is_some() || memory.kind(address) == Some(Kind::Device))?;
        require(memory.forget(address))?;
        queue.submit_always(move |engine| _ = engine.memory.map.remove(address)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&Properties>) -> Status {
    produce(pool, || {
        let properties = properties.ok_or(Error::InvalidValue)?;
        let kind = kind_at(Some(&properties.location), properties.allocation_type)?;
        if properties.handle_types != 0 {
            return Err(log::unsupported("cuMemPoolCreate for a pool that other processes can import"));
        }
        Ok(Pool::create(kind, Some(properties.max_bytes as u64).filter(|&bytes| bytes != 0)))
    })
}

/// Its allocations stay until they are freed.
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> Status {
    call(|| {
        with_choice(pool_of(pool)?.kind, |choice| {
            require(pool != choice.default)?;
            if choice.current == pool {
                choice.current = choice.default;
            }
            pool.remove::<Pool>().map(drop)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) -> Status {
    produce(pool, || check(device).map(|()| with_choice(Kind::Device, |choice| choice.default)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetMemPool(pool: Out<Handle>, device: i32) -> Status {
    produce(pool, || check(device).map(|()| with_choice(Kind::Device, |choice| choice.current)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceSetMemPool(device: i32, pool: Handle) -> Status {
    call(|| check(device).and_then(|()| choose(Kind::Device, pool)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetDefaultMemPool(pool: Out<Handle>, location: Option<&Location>, allocation_type: u32) -> Status {
    produce(pool, || Ok(with_choice(kind_at(location, allocation_type)?, |choice| choice.default)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetMemPool(pool: Out<Handle>, location: Option<&Location>, allocation_type: u32) -> Status {
    produce(pool, || Ok(with_choice(kind_at(location, allocation_type)?, |choice| choice.current)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetMemPool(location: Option<&Location>, allocation_type: u32, pool: Handle) -> Status {
    call(|| choose(kind_at(location, allocation_type)?, pool))
}

/// A pool holds nothing that is not in use.
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: Handle, _bytes_to_keep: usize) -> Status {
    call(|| pool_of(pool).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolGetAttribute(pool: Handle, attribute: u32, value: *mut c_void) -> Status {
    call(|| {
        require(!value.is_null())?;
        let pool = pool_of(pool)?;
        let state = pool.state();
        let bytes: &[u8] = match attribute {
            1..=LAST_REUSE_POLICY => &state.reuse_policies[attribute as usize - 1].to_ne_bytes(),
            RELEASE_THRESHOLD => &state.release_threshold.to_ne_bytes(),
            RESERVED_NOW | USED_NOW => &state.used.to_ne_bytes(),
            RESERVED_HIGH => &state.reserved_high.to_ne_bytes(),
            USED_HIGH => &state.used_high.to_ne_bytes(),
            _ => return Err(Error::InvalidValue),
        };
        // SAFETY: the caller gives room for the attribute's type.
        unsafe { value.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: *const c_void) -> Status {
    call(|| {
        require(!value.is_null())?;
        let pool = pool_of(pool)?;
        let mut state = pool.state();
        // SAFETY: the caller gives a value of the attribute's type, and each of these is called only for its own.
        let (narrow, wide) =
            unsafe { (|| value.cast::<u32>().read_unaligned(), || value.cast::<u64>().read_unaligned()) };
        match attribute {
            1..=LAST_REUSE_POLICY => state.reuse_policies[attribute as usize - 1] = narrow(),
            RELEASE_THRESHOLD => state.release_threshold = wide(),
            // A mark can only be reset.
            RESERVED_HIGH if wide() == 0 => state.reserved_high = state.used,
            USED_HIGH if wide() == 0 => state.used_high = state.used,
            _ => return Err(Error::InvalidValue),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolGetAccess(flags: Out<u32>, pool: Handle, location: Option<&Location>) -> Status {
    produce(flags, || pool_of(pool).and(location.ok_or(Error::InvalidValue)?.is_device()).map(|_| READ_WRITE))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolSetAccess(pool: Handle, accesses: *const Access, count: usize) -> Status {
    call(|| {
        pool_of(pool)?;
        // SAFETY: the caller gives `count` descriptions.
        for access in unsafe { slice(accesses, count) }? {
            access.location.is_device()?;
            if access.flags != READ_WRITE {
                return Err(log::unsupported("cuMemPoolSetAccess for less than reading and writing"));
            }
        }
        Ok(())
    })
}
