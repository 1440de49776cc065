//! Launching kernels, and reading their arguments in either form.

use std::ffi::c_void;

use cuvee_jit::KernelInfo;
use cuvee_ptx::limits::MAX_PARAMETER_BYTES;

use super::{Status, call, slice};
use crate::context::StreamInContext;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::launch::{Launch, Shape};
use crate::{library, log};

/// `kernelParams` or `extra`.
pub(super) type List = *const *const c_void;

const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_SIZE: usize = 2;

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    shape: Shape,
    stream: Handle,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// Checks a launch and copies its arguments. A library's kernel is taken in `context`.
///
/// # Safety
/// `params` and `extra` are as `cuLaunchKernel` demands.
pub(super) unsafe fn read(
    function: Handle,
    context: Handle,
    shape: Shape,
    params: List,
    extra: List,
) -> Result<Launch> {
    let function = library::resolve(function, context)?;
    let info = function.kernel.info();
    require(params.is_null() || extra.is_null())?;
    // SAFETY: at most one list is given, and each is in the form that its reader asks for.
    let arguments = unsafe { if extra.is_null() { gather(info, params) } else { read_buffer(info, extra) } }?;
    Launch::new(function, shape, arguments)
}

/// # Safety
/// `params` is null, or holds a pointer to each argument.
unsafe fn gather(info: &KernelInfo, params: List) -> Result<Vec<u8>> {
    let mut bytes = vec![0; info.parameter_bytes as usize];
    // SAFETY: `params` is null, or has a pointer for each parameter.
    for (parameter, pointer) in info.parameters.iter().zip(unsafe { slice(params, info.parameters.len()) }?) {
        // SAFETY: each argument has its parameter's size.
        let value = unsafe { slice(pointer.cast::<u8>(), parameter.size as usize) }?;
        bytes[parameter.offset as usize..][..value.len()].copy_from_slice(value);
    }
    Ok(bytes)
}

/// # Safety
/// `extra` holds tags, each followed by its value, up to an end tag.
unsafe fn read_buffer(info: &KernelInfo, mut extra: List) -> Result<Vec<u8>> {
    // SAFETY: nothing after the end tag is read, and one past it is still in bounds.
    let mut next = || unsafe {
        let slot = extra.read();
        extra = extra.add(1);
        slot
    };
    let (mut buffer, mut size) = (std::ptr::null(), 0);
    loop {
        match next().addr() {
            EXTRA_END => break,
            EXTRA_BUFFER => buffer = next().cast::<u8>(),
            // SAFETY: this tag's value points at a `size_t`.
            EXTRA_SIZE => size = *unsafe { next().cast::<usize>().as_ref() }.ok_or(Error::InvalidValue)?,
            _ => return Err(Error::InvalidValue),
        }
    }
    // A C struct of the arguments may have padding at its end.
    require((info.parameter_bytes as usize..=MAX_PARAMETER_BYTES as usize).contains(&size))?;
    // SAFETY: the buffer holds `size` bytes, which is no fewer.
    Ok(unsafe { slice(buffer, info.parameter_bytes as usize) }?.to_vec())
}

/// # Safety
/// `params` and `extra` are as `cuLaunchKernel` demands.
unsafe fn submit(
    function: Handle,
    shape: Shape,
    stream: Handle,
    [params, extra]: [List; 2],
    is_cooperative: bool,
) -> Result {
    let queue = StreamInContext::of(stream)?;
    // SAFETY: both lists are passed on under the same contract.
    let launch = unsafe { read(function, queue.context.handle, shape, params, extra) }?;
    if queue.context.handle != launch.function.context {
        return Err(Error::InvalidHandle);
    }
    let launch = if is_cooperative { launch.cooperative(&queue.context.engine)? } else { launch };
    queue.submit(move |engine| launch.run(engine)).map(drop)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    params: List,
    extra: List,
) -> Status {
    let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], dynamic_shared_bytes };
    // SAFETY: the caller gives the kernel's arguments in one of the two forms.
    call(|| unsafe { submit(function, shape, stream, [params, extra], false) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchCooperativeKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    params: List,
) -> Status {
    let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], dynamic_shared_bytes };
    // SAFETY: the caller gives a pointer to each of the kernel's arguments.
    call(|| unsafe { submit(function, shape, stream, [params, std::ptr::null()], true) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(config: Option<&Config>, function: Handle, params: List, extra: List) -> Status {
    /// Ignore, the access policy window, the synchronisation policy, early start, priority, the two for memory domains,
    /// and the share of the cache. None changes a result.
    const HINTS: [u32; 8] = [0, 1, 3, 6, 8, 9, 10, 14];
    const COOPERATIVE: u32 = 2;
    call(|| {
        let config = config.ok_or(Error::InvalidValue)?;
        // SAFETY: the caller gives that many attributes.
        let attributes = unsafe { slice(config.attributes, config.attribute_count as usize) }?;
        let mut is_cooperative = false;
        for Attribute { id, value } in attributes.iter().filter(|attribute| !HINTS.contains(&attribute.id)) {
            if *id != COOPERATIVE {
                return Err(log::unsupported(format_args!("cuLaunchKernelEx with attribute {id}")));
            }
            // The value is an `int`.
            is_cooperative = value[0] as u32 != 0;
        }
        // SAFETY: the caller gives the kernel's arguments in one of the two forms.
        unsafe { submit(function, config.shape, config.stream, [params, extra], is_cooperative) }
    })
}
