//! Copying and filling memory.

use std::ptr::with_exposed_provenance_mut;

use cuvee_jit::Owner;

use super::{Status, call};
use crate::array::Array;
use crate::context::StreamInContext;
use crate::error::{Error, Result, require};
use crate::handle::Handle;

// The values of `CUmemorytype`.
pub(super) const HOST: u32 = 1;
pub(super) const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct End2d {
    x: usize,
    y: usize,
    memory_type: u32,
    host: usize,
    device: u64,
    array: Handle,
    pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Copy2d {
    from: End2d,
    to: End2d,
    width: usize,
    height: usize,
}

/// One end of a `CUDA_MEMCPY3D`.
#[repr(C)]
struct End3d {
    x: usize,
    y: usize,
    z: usize,
    _level: usize,
    memory_type: u32,
    host: usize,
    device: u64,
    array: Handle,
    _reserved: usize,
    pitch: usize,
    height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
struct Copy3d {
    from: End3d,
    to: End3d,
    width: usize,
    height: usize,
    depth: usize,
}

/// One end of a copy: rows of bytes.
#[derive(Clone, Copy)]
struct Rows {
    address: u64,
    pitch: u64,
    /// It must lie in memory that the context knows.
    on_device: bool,
}

fn device(address: u64) -> Rows {
    Rows { address, pitch: 0, on_device: true }
}

fn anywhere(address: u64) -> Rows {
    Rows { address, pitch: 0, on_device: false }
}

impl Rows {
    fn of(end: &End2d, width: usize, height: usize) -> Result<Self> {
        let base = match end.memory_type {
            ARRAY => return Self::in_array(end.array, [end.x, end.y, 0], width, height),
            HOST => anywhere(end.host as u64),
            DEVICE => device(end.device),
            UNIFIED => anywhere(end.device),
            _ => return Err(Error::InvalidValue),
        };
        require(end.pitch >= width)?;
        let offset = end.y.saturating_mul(end.pitch).saturating_add(end.x);
        Ok(Self { address: base.address.saturating_add(offset as u64), pitch: end.pitch as u64, ..base })
    }

    fn of_slice(end: &End3d, slice: usize, width: usize, height: usize) -> Result<Self> {
        let End3d { x, y, memory_type, host, device, array, pitch, .. } = *end;
        let z = end.z.saturating_add(slice);
        if memory_type == ARRAY {
            return Self::in_array(array, [x, y, z], width, height);
        }
        require(z == 0 || end.height >= y.saturating_add(height))?;
        let y = z.saturating_mul(end.height).saturating_add(y);
        Self::of(&End2d { x, y, memory_type, host, device, array, pitch }, width, height)
    }

    fn in_array(array: Handle, at: [usize; 3], width: usize, height: usize) -> Result<Self> {
        let array = array.get::<Array>()?;
        let (level, [x, y, z]) = (array.levels[0], at.map(|index| index as u64));
        let [row_bytes, rows, slices] = array.format.extent(level.size);
        let fits = |start: u64, count: usize, most: u64| start.saturating_add(count as u64) <= most;
        require(fits(x, width, row_bytes) && fits(y, height, rows) && z < slices)?;
        Ok(Self { pitch: level.row_pitch, ..device(level.address + z * level.slice_pitch + y * level.row_pitch + x) })
    }

    /// Checks the extent, and tells whether the context knows this memory.
    fn check(self, queue: &StreamInContext, width: usize, height: usize) -> Result<bool> {
        let size = self.pitch.saturating_mul(height as u64 - 1).saturating_add(width as u64);
        let known = queue.context.engine.memory.holds(self.address, size)?;
        require(self.address != 0 && (known || !self.on_device)).map(|()| known)
    }

    /// Keeps an allocation alive, since `cuMemFreeAsync` on another stream does not wait for the work on this one.
    fn owner(self, queue: &StreamInContext) -> Option<Owner> {
        queue.context.engine.memory.map.owner(self.address)
    }

    fn row(self, index: usize) -> *mut u8 {
        with_exposed_provenance_mut((self.address + self.pitch * index as u64) as usize)
    }
}

/// Copies on `stream`, or at once if that is `None`.
///
/// # Safety
/// An end that is not on the device is valid for this call.
unsafe fn copy_rows(to: Rows, from: Rows, width: usize, height: usize, stream: Option<Handle>) -> Result {
    let queue = StreamInContext::of(stream.unwrap_or(Handle::NULL))?;
    if width == 0 || height == 0 {
        return Ok(());
    }
    let owners = [to, from].map(|end| end.owner(&queue));
    let both_known = to.check(&queue, width, height)? & from.check(&queue, width, height)?;
    let work = move || {
        // SAFETY: known memory was checked. It is kept by its owner or, if it has none, released only after the streams
        // have drained. Other memory is valid for this call, and is copied before the call returns.
        (0..height).for_each(|row| unsafe { to.row(row).copy_from(from.row(row), width) });
        drop(owners);
    };
    if both_known && stream.is_some() {
        queue.submit(move |_| work()).map(drop)
    } else {
        queue.synchronize().map(|()| work())
    }
}

/// # Safety
/// As for [`copy_rows`].
unsafe fn copy(to: Rows, from: Rows, size: usize, stream: Option<Handle>) -> Status {
    // SAFETY: `copy_rows` needs only the ends outside the device to be valid, as this function's contract does.
    call(|| unsafe { copy_rows(to, from, size, 1, stream) })
}

/// # Safety
/// As for [`copy_rows`].
unsafe fn copy_2d(copy: Option<&Copy2d>, stream: Option<Handle>) -> Status {
    call(|| {
        let Copy2d { from, to, width, height } = copy.ok_or(Error::InvalidValue)?;
        // SAFETY: `copy_rows` needs only the ends outside the device to be valid, as this function's contract does.
        unsafe { copy_rows(Rows::of(to, *width, *height)?, Rows::of(from, *width, *height)?, *width, *height, stream) }
    })
}

/// # Safety
/// As for [`copy_rows`].
unsafe fn copy_3d(copy: Option<&Copy3d>, stream: Option<Handle>) -> Status {
    call(|| {
        let &Copy3d { ref from, ref to, width, height, depth } = copy.ok_or(Error::InvalidValue)?;
        (0..depth).try_for_each(|slice| {
            let (to, from) = (Rows::of_slice(to, slice, width, height)?, Rows::of_slice(from, slice, width, height)?);
            // SAFETY: `copy_rows` needs only the ends outside the device to be valid, as this function's contract does.
            unsafe { copy_rows(to, from, width, height, stream) }
        })
    })
}

fn fill<T: Copy + Send + 'static>(address: u64, value: T, count: usize, stream: Option<Handle>) -> Status {
    call(|| {
        let (queue, to) = (StreamInContext::of(stream.unwrap_or(Handle::NULL))?, device(address));
        if count == 0 {
            return Ok(());
        }
        require(address.is_multiple_of(size_of::<T>() as u64))?;
        let owner = to.owner(&queue);
        to.check(&queue, count.saturating_mul(size_of::<T>()), 1)?;
        let work = move || {
            // SAFETY: the range is aligned and known. It is kept by its owner or, if it has none, released only after
            // the streams have drained.
            (0..count).for_each(|index| unsafe { to.row(0).cast::<T>().add(index).write(value) });
            drop(owner);
        };
        if stream.is_some() { queue.submit(move |_| work()).map(drop) } else { queue.synchronize().map(|()| work()) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy(to: u64, from: u64, size: usize) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(anywhere(to), anywhere(from), size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyAsync(to: u64, from: u64, size: usize, stream: Handle) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(anywhere(to), anywhere(from), size, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: usize, size: usize) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(device(to), anywhere(from as u64), size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, size: usize, stream: Handle) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(device(to), anywhere(from as u64), size, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: usize, from: u64, size: usize) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(anywhere(to as u64), device(from), size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, size: usize, stream: Handle) -> Status {
    // SAFETY: the caller's host memory is valid for `size` bytes.
    unsafe { copy(anywhere(to as u64), device(from), size, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) -> Status {
    // SAFETY: both ends are checked against the device's memory.
    unsafe { copy(device(to), device(from), size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) -> Status {
    // SAFETY: both ends are checked against the device's memory.
    unsafe { copy(device(to), device(from), size, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2D_v2(copy: Option<&Copy2d>) -> Status {
    // SAFETY: the caller's host memory is valid for the rows that it describes.
    unsafe { copy_2d(copy, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DUnaligned_v2(copy: Option<&Copy2d>) -> Status {
    // SAFETY: the caller's host memory is valid for the rows that it describes.
    unsafe { copy_2d(copy, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DAsync_v2(copy: Option<&Copy2d>, stream: Handle) -> Status {
    // SAFETY: the caller's host memory is valid for the rows that it describes.
    unsafe { copy_2d(copy, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3D_v2(copy: Option<&Copy3d>) -> Status {
    // SAFETY: the caller's host memory is valid for the rows that it describes.
    unsafe { copy_3d(copy, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3DAsync_v2(copy: Option<&Copy3d>, stream: Handle) -> Status {
    // SAFETY: the caller's host memory is valid for the rows that it describes.
    unsafe { copy_3d(copy, Some(stream)) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: u64, value: u8, count: usize) -> Status {
    fill(address, value, count, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Handle) -> Status {
    fill(address, value, count, Some(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16_v2(address: u64, value: u16, count: usize) -> Status {
    fill(address, value, count, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16Async(address: u64, value: u16, count: usize, stream: Handle) -> Status {
    fill(address, value, count, Some(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(address: u64, value: u32, count: usize) -> Status {
    fill(address, value, count, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(address: u64, value: u32, count: usize, stream: Handle) -> Status {
    fill(address, value, count, Some(stream))
}
