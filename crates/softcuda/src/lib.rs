//! The CUDA driver API on the CPU.
//!
//! `api` holds the exported C functions, and turns their pointers and handles into the objects of the other modules.
//! `cuvee_jit` compiles and runs the kernels. A device address is a host address.

mod api;
mod array;
mod check;
mod context;
mod device;
mod error;
mod graph;
mod handle;
mod launch;
mod library;
mod link;
mod log;
mod memory;
mod module;
mod pool;
mod settings;
mod stream;
#[path = "../../../src/unwind.rs"]
mod unwind;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. A panic has already been reported as a failed call, and must not fail all later ones.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
