//! The one device's name and limits.

use cuvee_jit::MAX_SHARED_BYTES;

pub const NAME: &str = "softcuda (CPU)";
pub const UUID: [u8; 16] = *b"cuvee-softcuda-0";
/// CUDA 13.0.
pub const DRIVER_VERSION: i32 = 13_000;
/// 8.0: the last whose general-purpose instructions all run here. A program that sees 9.0 may ask for clusters.
pub const SM: u32 = 80;

pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// The shared memory that a kernel gets without `cuFuncSetAttribute`. As on a GPU, so that a program that forgets to
/// ask fails here too.
pub const DEFAULT_SHARED_BYTES: u32 = 48 * 1024;
pub const ALLOCATION_ALIGNMENT: usize = 512;
pub const WARP_THREADS: u32 = 32;

// A multiprocessor is a worker thread, among whose blocks it takes turns. It claims the room of a GPU's.
pub const PROCESSOR_BLOCKS: u32 = 32;
pub const PROCESSOR_THREADS: u32 = 2048;
pub const PROCESSOR_SHARED_BYTES: u32 = MAX_SHARED_BYTES;

pub fn memory_total() -> usize {
    pages_to_bytes(libc::_SC_PHYS_PAGES)
}

pub fn memory_free() -> usize {
    pages_to_bytes(libc::_SC_AVPHYS_PAGES)
}

fn pages_to_bytes(count: std::ffi::c_int) -> usize {
    // SAFETY: `sysconf` takes any name.
    let value = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
    value(count).saturating_mul(value(libc::_SC_PAGESIZE))
}
