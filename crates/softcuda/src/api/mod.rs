//! The exported C functions, under the names that `cuda.h` gives them. One file for each chapter of NVIDIA's manual.
//!
//! Raw pointers stop here. An `unsafe` function's contract is the manual's for the function of that name.

#![allow(non_snake_case)]

mod array;
mod context;
mod copy;
mod cuvee;
mod device;
mod event;
mod exports;
mod function;
mod generated;
mod graph;
mod image;
mod launch;
mod library;
mod link;
mod lookup;
mod memory;
mod module;
mod occupancy;
mod pointer;
mod pool;
mod stream;
mod texture;

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

/// A `CUresult`.
type Status = u32;

/// A pointer, perhaps null, to where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

static INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Runs the body of a function that needs `cuInit`.
fn call(body: impl FnOnce() -> Result) -> Status {
    call_any_time(|| if INITIALIZED.load(Ordering::Relaxed) { body() } else { Err(Error::NotInitialized) })
}

/// Runs the body of any function. No panic gets past it.
fn call_any_time(body: impl FnOnce() -> Result) -> Status {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Unknown)).map_or_else(|error| error as Status, |()| 0)
}

/// Runs the body of a function with one result. It does not run if there is nowhere to put that.
fn produce<T>(out: Out<'_, T>, body: impl FnOnce() -> Result<T>) -> Status {
    call(|| {
        out.ok_or(Error::InvalidValue)?.write(body()?);
        Ok(())
    })
}

fn put<T>(out: Out<'_, T>, value: T) -> Result {
    out.ok_or(Error::InvalidValue)?.write(value);
    Ok(())
}

/// Stores a result that the caller may decline with a null pointer.
fn offer<T>(out: Out<'_, T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// # Safety
/// `text` is null, or has a NUL and outlives `'a`.
unsafe fn c_str<'a>(text: *const c_char) -> Result<&'a CStr> {
    // SAFETY: `text` is not null, so by this function's contract it has a NUL and outlives `'a`.
    if text.is_null() { Err(Error::InvalidValue) } else { Ok(unsafe { CStr::from_ptr(text) }) }
}

/// # Safety
/// `start` is null, or points at `count` values that outlive `'a`.
unsafe fn slice<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Error::InvalidValue),
        // SAFETY: `start` is not null, so by this function's contract it points at `count` live values.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// Copies as much of `text` as fits, with a NUL, and returns the number of bytes before the NUL.
///
/// # Safety
/// `buffer` is null, or has room for `capacity` bytes.
unsafe fn copy_text(text: &str, buffer: *mut c_char, capacity: usize) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let length = text.floor_char_boundary(capacity - 1);
    // SAFETY: `length + 1` is at most `capacity`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    length
}
