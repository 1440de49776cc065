//! The memory that generated code and the runtime share while a block runs.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;

use cuvee_ptx::limits::MAX_PARAMETER_BYTES;
use cuvee_ssa::Width;

use crate::lanes::LANES;
use crate::{MAX_BLOCK_THREADS, MAX_SHARED_BYTES};

/// The length of an array with an element for each thread. The padding spreads such arrays over the cache's sets.
pub const PADDED_THREADS: usize = MAX_BLOCK_THREADS as usize + 80;
/// The first of a group's worth of elements in that padding, which vector code uses as scratch.
pub const SPARE_GROUP: usize = MAX_BLOCK_THREADS as usize;

/// The cache entries for each size of access. Instructions take them in turn.
pub const CACHE_WAYS: usize = 64;
/// Accesses are of 1 to 32 bytes.
pub const CACHE_ENTRIES: usize = 6 * CACHE_WAYS;

/// A cell of 32-bit values.
type PerThread = [u32; PADDED_THREADS];
pub const WORD_CELL_BYTES: usize = size_of::<PerThread>();

/// The range that an instruction last used, counted in accesses of its size. A count of 0 matches nothing.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CacheEntry {
    /// Aligned to the size.
    pub start: u64,
    pub count: u64,
}

/// The bytes that one call puts on the control stack, besides saved registers: the point to return to, and the
/// caller's frame and top of stack.
pub const CALL_RECORD_BYTES: u32 = 16;

/// The [rows](Arena::rows) before this one hold operands. No instruction has more operands, or more results.
pub const FIRST_RESULT_ROW: usize = 16;

/// One operand or result of a call to the runtime, with a value for each lane: 32-bit ones in its first half, or
/// 64-bit ones in all of it.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Row(pub [u32; 2 * LANES]);

impl Row {
    pub fn get(&self, width: Width, lane: usize) -> u64 {
        match width {
            Width::B64 => u64::from(self.0[2 * lane]) | u64::from(self.0[2 * lane + 1]) << 32,
            _ => self.0[lane].into(),
        }
    }

    pub fn set(&mut self, width: Width, lane: usize, bits: u64) {
        match width {
            Width::B64 => (self.0[2 * lane], self.0[2 * lane + 1]) = (bits as u32, (bits >> 32) as u32),
            _ => self.0[lane] = bits as u32,
        }
    }
}

#[repr(C, align(4096))]
pub struct Aligned<T>(pub T);

/// Generated code reaches everything from one pointer to this. The kernel's own cells follow it in memory.
/// All zeros is a valid value.
#[repr(C)]
pub struct Arena {
    /// Not 0 once a callout has recorded a fault with the host.
    pub has_faulted: u32,
    pub block_id: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub grid_id: u64,
    /// The low and the high half of its address, or 0 if the launch is not cooperative.
    pub grid_workspace: [u32; 2],
    pub processor_id: u32,
    pub processor_count: u32,
    /// Static and dynamic together.
    pub shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    /// See [`Code::trampoline`](crate::runtime::Code::trampoline).
    pub trampoline: u64,
    /// Set when the launch must end early.
    pub stop: *const AtomicBool,
    /// The block's `Host`, which only the runtime looks into.
    pub host: *mut c_void,

    /// The first thread's stack. A `.local` address is an offset in a thread's own.
    pub stacks: u64,
    pub stack_bytes: u32,
    /// Thread `t` has a control stack of `control_bytes` at `controls + t * control_stride`.
    pub control_bytes: u32,
    pub controls: u64,
    pub control_stride: u64,

    pub cache: [CacheEntry; CACHE_ENTRIES],

    /// A callout's operands, then its results. They also align the cells below for vector code.
    pub rows: [Row; 2 * FIRST_RESULT_ROW],

    pub thread_id: [PerThread; 3],
    /// The point that each thread goes to, after a region with several ways out.
    pub next: PerThread,
    /// The start and the end of the innermost frame, and the end of the control stack. All are offsets.
    pub frame: PerThread,
    pub stack_top: PerThread,
    pub control_top: PerThread,

    /// The operands of the barrier or warp instruction that a thread waits at: its value or predicate.
    pub value: PerThread,
    /// The lane that a shuffle reads, the upper half of a 64-bit value, or a barrier's number.
    pub second: PerThread,
    /// The member mask, or a barrier's thread count.
    pub members: PerThread,
    /// That instruction's two results.
    pub result: PerThread,
    pub result_flag: PerThread,

    pub arguments: Aligned<[u8; MAX_PARAMETER_BYTES as usize]>,
    /// With room for the reserved area, for aligning the dynamic part, and for the lanes of a vector access that lie
    /// past the end but are not running.
    pub shared: Aligned<[u8; MAX_SHARED_BYTES as usize + 8192]>,
}
