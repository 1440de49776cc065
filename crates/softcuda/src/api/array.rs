//! Arrays and mipmapped arrays.

use std::sync::Arc;

use cuvee_jit::{Level, Source};

use super::{Out, Status, call, produce, slice};
use crate::array::{self, Array, Descriptor, Mipmapped};
use crate::context::{Context, current};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::memory::Kind;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
struct Descriptor2d {
    width: usize,
    height: usize,
    format: u32,
    channels: u32,
}

/// Where one level of a borrowed array lies.
#[repr(C)]
struct Placement {
    address: u64,
    row_pitch: u64,
    /// From one layer, face or plane to the next.
    slice_pitch: u64,
}

fn allocate(context: &Context, descriptor: Option<&Descriptor>, levels: u32) -> Result<Array> {
    let descriptor = descriptor.ok_or(Error::InvalidValue)?;
    let (mut array, bytes) =
        Array::packed(*descriptor, array::format(descriptor.format, descriptor.channels)?, levels)?;
    let start = context.engine.memory.allocate(bytes as usize, Kind::Array)?;
    array.levels.iter_mut().for_each(|level| level.address += start);
    Ok(Array { allocation: Some(start), ..array })
}

/// Waits for the context's work, as freeing memory does.
fn free(array: &Array) -> Result {
    if let Some(start) = array.allocation {
        let context = Context::of(current::get())?;
        context.drain();
        context.engine.memory.release(start);
    }
    Ok(())
}

fn mipmapped(context: &Context, whole: Array) -> Handle {
    let (handle, levels) = (Handle::reserve(), whole.levels.iter().map(|_| Handle::reserve()).collect());
    let array = Arc::new(Mipmapped { whole, levels });
    handle.bind(array.clone(), context.handle);
    for (part, &level) in array.levels.iter().zip(&array.whole.levels) {
        part.bind(Arc::new(array.whole.level(level)), handle);
    }
    handle
}

#[unsafe(no_mangle)]
extern "C" fn cuArray3DCreate_v2(array: Out<Handle>, descriptor: Option<&Descriptor>) -> Status {
    produce(array, || {
        let context = Context::current()?;
        Ok(Handle::new(Arc::new(allocate(&context, descriptor, 1)?), context.handle))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayCreate_v2(array: Out<Handle>, descriptor: Option<&Descriptor2d>) -> Status {
    let widen = |it: &Descriptor2d| Descriptor {
        size: [it.width, it.height, 0],
        format: it.format,
        channels: it.channels,
        flags: 0,
    };
    cuArray3DCreate_v2(array, descriptor.map(widen).as_ref())
}

#[unsafe(no_mangle)]
extern "C" fn cuArray3DGetDescriptor_v2(descriptor: Out<Descriptor>, array: Handle) -> Status {
    produce(descriptor, || Ok(array.get::<Array>()?.descriptor))
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayGetDescriptor_v2(descriptor: Out<Descriptor2d>, array: Handle) -> Status {
    produce(descriptor, || {
        let Descriptor { size: [width, height, depth], format, channels, .. } = array.get::<Array>()?.descriptor;
        require(depth == 0).map(|()| Descriptor2d { width, height, format, channels })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayDestroy(array: Handle) -> Status {
    call(|| {
        // A level belongs to its mipmapped array.
        require(array.get::<Array>()?.allocation.is_some())?;
        free(&*array.remove()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMipmappedArrayCreate(array: Out<Handle>, descriptor: Option<&Descriptor>, levels: u32) -> Status {
    produce(array, || {
        let context = Context::current()?;
        Ok(mipmapped(&context, allocate(&context, descriptor, levels)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMipmappedArrayGetLevel(level: Out<Handle>, array: Handle, index: u32) -> Status {
    produce(level, || array.get::<Mipmapped>()?.levels.get(index as usize).copied().ok_or(Error::InvalidValue))
}

#[unsafe(no_mangle)]
extern "C" fn cuMipmappedArrayDestroy(array: Handle) -> Status {
    call(|| free(&array.remove::<Mipmapped>()?.whole))
}

/// Lays a mipmapped array over one allocation or registered range, in place of
/// `cuExternalMemoryGetMappedMipmappedArray`. For each component, `swizzle` has a channel from 0 to 3, or 4 for zero,
/// or 5 for one.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuveeSoftcudaMapArray(
    array: Out<Handle>,
    descriptor: Option<&Descriptor>,
    placements: *const Placement,
    levels: u32,
    swizzle: Option<&[u8; 4]>,
) -> Status {
    // SAFETY: the caller gives one placement for each level.
    unsafe { cuveeSoftcudaMapArray_v2(array, descriptor, placements, levels, swizzle, None) }
}

/// `widths` may give each channel's bits, for texels that no `CUarray_format` divides so. The descriptor's format then
/// gives only their kind of number.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuveeSoftcudaMapArray_v2(
    array: Out<Handle>,
    descriptor: Option<&Descriptor>,
    placements: *const Placement,
    levels: u32,
    swizzle: Option<&[u8; 4]>,
    widths: Option<&[u8; 4]>,
) -> Status {
    produce(array, || {
        let (context, descriptor) = (Context::current()?, descriptor.ok_or(Error::InvalidValue)?);
        let (mut array, _) = Array::packed(*descriptor, array::borrowed_format(descriptor, widths.copied())?, levels)?;
        // SAFETY: the caller gives one placement for each level.
        let placements = unsafe { slice(placements, levels as usize) }?;
        require(placements.len() == array.levels.len())?;
        for (level, &Placement { address, row_pitch, slice_pitch }) in array.levels.iter_mut().zip(placements) {
            require(context.engine.memory.holds(address, 1)?)?;
            *level = Level { address, row_pitch, slice_pitch, size: level.size };
        }
        let source = |code| match code {
            ..4 => Source::Channel(code),
            4 => Source::Zero,
            _ => Source::One,
        };
        array.format = array.format.swizzled(swizzle.ok_or(Error::InvalidValue)?.map(source));
        Ok(mipmapped(&context, array))
    })
}
