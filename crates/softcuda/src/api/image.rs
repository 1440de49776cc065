//! A module as callers hand it over, to a loader or to the linker: its bytes, and the options that come with them.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::time::Instant;

use cuvee_binary::Fatbin;

use super::{c_str, copy_text, slice};
use crate::error::{Error, Result, require};
use crate::log;
use crate::module::LoadError;

// The values of `CUjit_option` that give something back. The others tune a GPU's compiler.
const WALL_TIME: u32 = 2;
const INFO_LOG: u32 = 3;
const INFO_LOG_SIZE: u32 = 4;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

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
pub(super) unsafe fn delimit<'a>(mut image: *const u8) -> Result<&'a [u8]> {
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

pub(super) fn read_file(path: &CStr) -> std::result::Result<Vec<u8>, LoadError> {
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    std::fs::read(path).map_err(|error| (Error::FileNotFound, format!("{}: {error}", path.display())))
}

/// An option's value: a pointer, or a number in a pointer's place.
type Slot = NonNull<*mut c_char>;

struct Log {
    buffer: *mut c_char,
    capacity: usize,
    /// It held the capacity, and gets the length.
    size: Slot,
}

/// Where the caller wants to be told how loading went.
pub(super) struct JitOptions {
    start: Instant,
    wall_time: Option<Slot>,
    info_log: Option<Log>,
    error_log: Option<Log>,
}

// SAFETY: the pointers are to plain bytes, which any thread may write for as long as `read`'s promise holds.
unsafe impl Send for JitOptions {}

impl JitOptions {
    pub fn none() -> Self {
        Self { start: Instant::now(), wall_time: None, info_log: None, error_log: None }
    }

    /// # Safety
    /// There are `count` names and values. The values outlive the result, and so do the logs, at their stated sizes.
    pub unsafe fn read(count: u32, names: *const u32, values: *mut *mut c_char) -> Result<Self> {
        require(count == 0 || !values.is_null())?;
        // SAFETY: the caller's promise.
        let names = unsafe { slice(names, count as usize) }?;
        let slot = |name| NonNull::new(values.wrapping_add(names.iter().position(|&other| other == name)?));
        let log = |buffer, size| {
            let (buffer, size) = (slot(buffer)?, slot(size)?);
            // SAFETY: both are among the values. The size is an `unsigned int`, so its upper half means nothing.
            Some(unsafe { Log { buffer: buffer.read(), capacity: size.read().addr() as u32 as usize, size } })
        };
        let (info_log, error_log) = (log(INFO_LOG, INFO_LOG_SIZE), log(ERROR_LOG, ERROR_LOG_SIZE));
        Ok(Self { wall_time: slot(WALL_TIME), info_log, error_log, ..Self::none() })
    }

    /// Fills in the time and the logs. If the caller has no log for an error, it is printed, after `failure`.
    pub fn conclude<T>(&self, outcome: std::result::Result<T, LoadError>, failure: &str) -> Result<T> {
        let message = outcome.as_ref().err().map_or("", |(_, message)| message);
        let milliseconds = (self.start.elapsed().as_secs_f32() * 1000.0).to_bits() as usize;
        // SAFETY: `read`'s caller has promised that the slots and the buffers are still there.
        unsafe {
            self.wall_time.inspect(|time| time.write(ptr::without_provenance_mut(milliseconds)));
            for (log, text) in [(&self.info_log, ""), (&self.error_log, message)] {
                if let Some(Log { buffer, capacity, size }) = *log {
                    size.write(ptr::without_provenance_mut(copy_text(text, buffer, capacity)));
                }
            }
        }
        if outcome.is_err() && self.error_log.is_none() {
            log::error(&format!("{failure}: {message}"));
        }
        outcome.map_err(|(error, _)| error)
    }
}
