//! The CUDA driver API on the CPU.
//!
//! `api` holds the exported C functions, and turns their pointers and handles into the objects of the other modules.
//! `cuvee_jit` compiles and runs the kernels. A device address is a host address.
//!
//! Each module may use only those of the groups after its own.

mod api;

mod attributes;
mod graph;
mod library;
mod link;

mod array;
mod launch;

mod log;
mod module;

mod context;

mod stream;

mod engine;

mod check;
mod memory;

mod handle;

mod device;
mod error;
mod settings;
#[path = "../../../src/unwind.rs"]
mod unwind;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. A panic has already been reported as a failed call, and must not fail all later ones.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
