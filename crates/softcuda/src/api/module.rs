//! Loading modules, and asking about their functions and variables.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::Ordering;
use std::time::Instant;

use cuvee_binary::Fatbin;
use cuvee_jit::MAX_SHARED_BYTES;

use super::{Out, Status, c_str, call, copy_text, offer, produce, put, slice};
use crate::context::Context;
use crate::device;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::module::{Function, LoadError, Module};

// The values of `CUjit_option` that give something back. The others tune a GPU's compiler.
const WALL_TIME: u32 = 2;
const INFO_LOG: u32 = 3;
const INFO_LOG_SIZE: u32 = 4;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

// The values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE: u32 = 1;
const LOCAL_SIZE: u32 = 3;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_SIZE: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const LAST_ATTRIBUTE: u32 = 15;

/// What nvcc puts around a fatbin in a host program.
#[repr(C)]
struct FatbinWrapper {
    magic: u32,
    version: u32,
    fatbin: *const u8,
}

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

/// Finds the end of a module that came with no size. Of a cubin it takes only the first bytes, enough to refuse it.
///
/// # Safety
/// `image` points at a whole module, which outlives `'a`.
unsafe fn delimit<'a>(mut image: *const u8) -> Result<&'a [u8]> {
    // SAFETY: no magic holds a NUL, so the comparison stops inside even the shortest text.
    let starts_with = |image: *const u8, magic: [u8; 4]| (0..4).all(|i| unsafe { image.add(i).read() } == magic[i]);
    require(!image.is_null())?;
    if starts_with(image, WRAPPER_MAGIC) {
        // SAFETY: the magic says what it is.
        image = unsafe { image.cast::<FatbinWrapper>().read_unaligned() }.fatbin;
        require(!image.is_null())?;
    }
    // SAFETY: the module is whole, so it is as long as its own header or its NUL says.
    unsafe {
        if starts_with(image, Fatbin::MAGIC) {
            slice(
                image,
                isize::try_from(Fatbin::declared_size(&*image.cast())).map_err(|_| Error::InvalidImage)? as usize,
            )
        } else {
            Ok(c_str(image.cast())?.to_bytes())
        }
    }
}

fn report(context: &Context, (error, message): LoadError) -> Error {
    context.engine.report(&format!("a module did not load: {message}"));
    error
}

/// Takes a step that may refuse a kernel, and makes the reason known.
fn explained(function: &Function, step: fn(&Function) -> std::result::Result<(), LoadError>) -> Result {
    let Err((error, message)) = step(function) else { return Ok(()) };
    Context::of(function.context)?.engine.refuse(message);
    Err(error)
}

/// The options of `cuModuleLoadDataEx`. Each value is a pointer, or a number in a pointer's place.
struct Options<'a> {
    names: &'a [u32],
    values: &'a mut [*mut c_char],
}

impl Options<'_> {
    fn value(&mut self, name: u32) -> Option<&mut *mut c_char> {
        self.values.get_mut(self.names.iter().position(|&other| other == name)?)
    }

    /// Fills a log and sets its size. Returns whether the caller asked for that log.
    ///
    /// # Safety
    /// The log's buffer is as large as its size option says.
    unsafe fn write_log(&mut self, buffer: u32, size: u32, text: &str) -> bool {
        let (Some(buffer), Some(size)) = (self.value(buffer).copied(), self.value(size)) else { return false };
        // SAFETY: the caller's promise. The size is an `unsigned int`, so the slot's upper half means nothing.
        *size = ptr::without_provenance_mut(unsafe { copy_text(text, buffer, size.addr() as u32 as usize) });
        true
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const u8,
    count: u32,
    names: *const u32,
    values: *mut *mut c_char,
) -> Status {
    produce(module, || {
        let (context, start) = (Context::current()?, Instant::now());
        require(count == 0 || !values.is_null())?;
        // SAFETY: the caller gives a whole module, and `count` names and values.
        let (data, mut options) = unsafe {
            let values = if count == 0 { &mut [] } else { std::slice::from_raw_parts_mut(values, count as usize) };
            (delimit(image)?, Options { names: slice(names, count as usize)?, values })
        };
        let result = Module::load(&context, data);
        if let Some(time) = options.value(WALL_TIME) {
            *time = ptr::without_provenance_mut((start.elapsed().as_secs_f32() * 1000.0).to_bits() as usize);
        }
        // SAFETY: the caller gives each log's true size.
        let logged = unsafe {
            options.write_log(INFO_LOG, INFO_LOG_SIZE, "");
            options.write_log(ERROR_LOG, ERROR_LOG_SIZE, result.as_ref().err().map_or("", |(_, message)| message))
        };
        result.map_err(|error| if logged { error.0 } else { report(&context, error) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller gives a whole module.
    unsafe { cuModuleLoadDataEx(module, image, 0, ptr::null(), ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadFatBinary(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller gives a whole module.
    unsafe { cuModuleLoadData(module, image) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(module: Out<Handle>, path: *const c_char) -> Status {
    produce(module, || {
        let context = Context::current()?;
        // SAFETY: the caller gives a C string.
        let path = Path::new(OsStr::from_bytes(unsafe { c_str(path) }?.to_bytes()));
        let data = std::fs::read(path).map_err(|error| (Error::FileNotFound, format!("{}: {error}", path.display())));
        data.and_then(|data| Module::load(&context, &data)).map_err(|error| report(&context, error))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    // A queued copy may still use the module's variables.
    call(|| {
        let module = module.remove::<Module>()?;
        Context::of(module.context).map(|context| context.drain())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> Status {
    produce(function, || {
        // SAFETY: the caller gives a C string.
        let name = unsafe { c_str(name) }?.to_string_lossy();
        let handle = module.get::<Module>()?.function(&name).ok_or(Error::NotFound)?;
        explained(&*handle.get::<Function>()?, Function::check).map(|()| handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> Status {
    produce(count, || Ok(module.get::<Module>()?.functions.len() as u32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleEnumerateFunctions(functions: *mut Handle, capacity: u32, module: Handle) -> Status {
    call(|| {
        require(!functions.is_null())?;
        let all = &module.get::<Module>()?.functions;
        // SAFETY: the caller gives room for `capacity` handles.
        unsafe { functions.copy_from_nonoverlapping(all.as_ptr(), all.len().min(capacity as usize)) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    size: Out<usize>,
    module: Handle,
    name: *const c_char,
) -> Status {
    call(|| {
        // SAFETY: the caller gives a C string.
        let name = unsafe { c_str(name) }?.to_string_lossy();
        let variable = module.get::<Module>()?.variable(&name).ok_or(Error::NotFound)?;
        offer(address, variable.address);
        offer(size, variable.size as usize);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) -> Status {
    call(|| {
        let function = function.get::<Function>()?;
        let parameter = function.kernel.info().parameters.get(index).ok_or(Error::InvalidValue)?;
        offer(size, parameter.size as usize);
        put(offset, parameter.offset as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) -> Status {
    produce(value, || {
        let function = function.get::<Function>()?;
        Ok(match attribute {
            MAX_THREADS_PER_BLOCK => function.max_threads(),
            SHARED_SIZE => function.kernel.info().shared_bytes as u32,
            LOCAL_SIZE => function.kernel.info().local_bytes.try_into().unwrap_or(u32::MAX),
            PTX_VERSION => function.target,
            BINARY_VERSION => device::SM,
            MAX_DYNAMIC_SHARED_SIZE => function.max_dynamic_shared.load(Ordering::Relaxed),
            _ => require(attribute <= LAST_ATTRIBUTE).map(|()| 0)?,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) -> Status {
    call(|| {
        let function = function.get::<Function>()?;
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE => {
                require(value.saturating_add(function.kernel.info().shared_bytes as u32) <= MAX_SHARED_BYTES)?;
                function.max_dynamic_shared.store(value, Ordering::Relaxed);
                Ok(())
            }
            // A hint about a cache that is not there.
            SHARED_CARVEOUT => Ok(()),
            ..SHARED_CARVEOUT => Err(Error::InvalidValue),
            _ => Err(Error::NotSupported),
        }
    })
}

/// A hint about a cache that is not there.
#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, _preference: u32) -> Status {
    call(|| function.get::<Function>().map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Status {
    produce(module, || Ok(function.get::<Function>()?.module))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetName(name: Out<*const u8>, function: Handle) -> Status {
    produce(name, || Ok(function.get::<Function>()?.c_name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> Status {
    call(|| explained(&*function.get::<Function>()?, Function::load))
}

/// A worker thread runs one block at a time.
#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: u32,
    dynamic_shared: usize,
) -> Status {
    produce(blocks, || {
        let function = function.get::<Function>()?;
        let shared_fits = dynamic_shared <= function.max_dynamic_shared.load(Ordering::Relaxed) as usize;
        Ok((threads <= function.max_threads() && shared_fits).into())
    })
}
