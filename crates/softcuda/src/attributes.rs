//! The answers to `cuDeviceGetAttribute`.

use cuvee_jit::{MAX_BLOCK_THREADS, MAX_SHARED_BYTES};

use crate::array::MAX_EXTENT;
use crate::device::{
    ALLOCATION_ALIGNMENT, DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_GRID, PROCESSOR_BLOCKS, PROCESSOR_SHARED_BYTES,
    PROCESSOR_THREADS, SM, WARP_THREADS,
};
use crate::error::{Error, Result};
use crate::settings::Settings;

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
        21..=29 | 42 | 43 | 45..=49 | 52..=68 | 70 | 71 | 73 | 74 | 77 => MAX_EXTENT,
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
