//! How many blocks a multiprocessor keeps under way, and which size of block fills it best.

use super::{Out, Status, call, produce, put};
use crate::context::{Context, current};
use crate::device::{self, WARP_THREADS};
use crate::error::{Error, require};
use crate::handle::Handle;
use crate::library::resolve;

/// The only `CUoccupancy_flags`, which is about a cache that is not there.
const DISABLE_CACHING_OVERRIDE: u32 = 1;

/// Gives the dynamic shared memory that a block of so many threads needs.
type SharedForBlock = Option<extern "C" fn(i32) -> usize>;

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    dynamic_shared: usize,
    flags: u32,
) -> Status {
    produce(blocks, || {
        require(threads > 0 && flags <= DISABLE_CACHING_OVERRIDE)?;
        Ok(resolve(function, current::get())?.resident_blocks(threads as u32, dynamic_shared))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    dynamic_shared: usize,
) -> Status {
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, dynamic_shared, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSizeWithFlags(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_for_block: SharedForBlock,
    dynamic_shared: usize,
    most_threads: i32,
    flags: u32,
) -> Status {
    call(|| {
        require(most_threads >= 0 && flags <= DISABLE_CACHING_OVERRIDE)?;
        let function = resolve(function, current::get())?;
        let most = function.max_threads().min(if most_threads == 0 { u32::MAX } else { most_threads as u32 });
        let required = function.kernel.info().bounds.required_block.map(|_| function.max_threads());
        let sizes = (1..=most.div_ceil(WARP_THREADS)).map(|warps| (warps * WARP_THREADS).min(most));
        let rate = |threads: u32| {
            let shared = shared_for_block.map_or(dynamic_shared, |shared_for| shared_for(threads as i32));
            (function.resident_blocks(threads, shared), threads)
        };
        let fitting = sizes.filter(|&threads| required.is_none_or(|required| threads == required)).map(rate);
        // Of equal ones this gives the last, which is the largest block.
        let best = fitting.filter(|&(blocks, _)| blocks != 0).max_by_key(|(blocks, threads)| blocks * threads);
        let (blocks, threads) = best.unwrap_or_default();
        put(grid, blocks * Context::of(function.context)?.engine.settings.threads as u32)?;
        put(block, threads)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_for_block: SharedForBlock,
    dynamic_shared: usize,
    most_threads: i32,
) -> Status {
    cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_for_block, dynamic_shared, most_threads, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyAvailableDynamicSMemPerBlock(
    bytes: Out<usize>,
    function: Handle,
    blocks: i32,
    threads: i32,
) -> Status {
    produce(bytes, || {
        require(blocks > 0 && threads > 0)?;
        let function = resolve(function, current::get())?;
        require(function.resident_blocks(threads as u32, 0) >= blocks as u32)?;
        let share = u64::from(device::PROCESSOR_SHARED_BYTES / blocks as u32);
        let spare = share.checked_sub(function.kernel.info().shared_bytes).ok_or(Error::InvalidValue)?;
        Ok(spare.min(function.max_dynamic_shared.load(std::sync::atomic::Ordering::Relaxed).into()) as usize)
    })
}
