//! What the one device says about itself.

use cuvee_jit::{MAX_BLOCK_THREADS, MAX_SHARED_BYTES};

use crate::error::{Error, Result};
use crate::settings::Settings;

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

/// The value of a `CUdevice_attribute`. A feature that is missing reads as 0.
pub fn attribute(number: u32) -> Result<u32> {
    const LAST: u32 = 147;
    Ok(match number {
        1 => MAX_BLOCK_THREADS,
        39 => PROCESSOR_THREADS,
        2..=4 => MAX_BLOCK[number as usize - 2],
        5..=7 => MAX_GRID[number as usize - 5],
        8 => DEFAULT_SHARED_BYTES,
        // Constant memory; registers in a block, and on a multiprocessor.
        9 | 12 | 82 => 65_536,
        10 => WARP_THREADS,
        // The largest pitch.
        11 => i32::MAX as u32,
        // A nominal clock rate, in kHz. Programs divide by it.
        13 => 1_000_000,
        // Texture, surface and pitch alignment.
        14 | 30 | 51 => ALLOCATION_ALIGNMENT as u32,
        // The sizes of textures and surfaces, and their layers.
        21..=29 | 42 | 43 | 45..=49 | 52..=68 | 70 | 71 | 73 | 74 | 77 => crate::array::MAX_EXTENT,
        // The width of a texture over linear memory, and the pitch of one.
        69 | 72 => i32::MAX as u32,
        // Multiprocessors.
        16 => Settings::read().threads as u32,
        // The compute capability.
        75 => SM / 10,
        76 => SM % 10,
        81 => PROCESSOR_SHARED_BYTES,
        // Shared memory in a block that opts in.
        97 => MAX_SHARED_BYTES,
        106 => PROCESSOR_BLOCKS,
        // Cooperative launches; pools of device memory, of a NUMA node's and of the host's.
        95 | 115 | 142 | 144 => 1,
        // Copies overlap kernels; integrated; maps host memory; concurrent kernels; copy engines; unified addressing.
        15 | 18 | 19 | 31 | 40 | 41 => 1,
        // Managed memory; host atomics; concurrent managed access; registered memory keeps its address; registration.
        83 | 86 | 89 | 91 | 99 => 1,
        0 => return Err(Error::InvalidValue),
        _ if number <= LAST => 0,
        _ => return Err(Error::InvalidValue),
    })
}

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
