//! The format of the report buffer, as indices of 32-bit words.
//!
//! It is divided into cells of 64 bytes. The first holds the first fault, the next two count for the ring, and the rest
//! are the ring, in which each `printf` leaves one record. The device and the host never write one cell at once.

use cuvee_ptx::Space;
use cuvee_ptx::ir::{Access, Ordering, Scope};

pub const CELL_WORDS: u32 = 16;

/// Not zero once any kernel has faulted. The thread that changes it writes the rest of the cell.
pub const FAULTED: u32 = 0;
/// Written last: [`ASSERTION`], or the code of a trap.
pub const FAULT_KIND: u32 = 1;
/// The block's x, y and z, and the kernel's number.
pub const FAULT_BLOCK: u32 = 4;
/// The thread's x, y and z, and the line of the PTX.
pub const FAULT_THREAD: u32 = 8;
/// A trap's culprit, the low half first. For an assertion: its text, file, line and function, where each string is an
/// offset in the module's variables.
pub const FAULT_DETAILS: u32 = 12;
pub const ASSERTION: u32 = 1;
pub const FIRST_TRAP: u32 = 2;

/// The cells that threads have asked for, less those that they did not get. Like the next three, it wraps around.
pub const ASKED_CELLS: u32 = CELL_WORDS;
/// The cells that threads have got. Modulo [`RING_CELLS`], it is where the next record starts.
pub const TAKEN_CELLS: u32 = CELL_WORDS + 1;
/// The calls whose record was too long, or found the ring full.
pub const LOST_CALLS: u32 = CELL_WORDS + 2;
/// The cells that the host has read and zeroed. Only the host writes it.
pub const FREED_CELLS: u32 = 2 * CELL_WORDS;

pub const RING: u32 = 4 * CELL_WORDS;
pub const RING_CELLS: u32 = 1 << 16;
/// The longest record. One that starts near the ring's end runs on into this many more cells, and does not wrap.
pub const MAX_RECORD_CELLS: u32 = 1 << 12;

/// The size of the buffer behind [`Field::Reports`](crate::Field::Reports).
pub const REPORT_BYTES: usize = 4 * (RING + (RING_CELLS + MAX_RECORD_CELLS) * CELL_WORDS) as usize;

/// A record starts with two words. The first has its items in the low half and its cells in the high one. The second is
/// the items' checksum, by which the host knows that all have arrived: Vulkan gives no order to the writes of a shader
/// that is still running.
pub const HEADER_WORDS: u32 = 2;
pub const MAX_ITEMS: u32 = MAX_RECORD_CELLS * CELL_WORDS - HEADER_WORDS;
/// The checksum is FNV-1a, over whole words.
pub const CHECKSUM_START: u32 = 0x811c_9dc5;
pub const CHECKSUM_FACTOR: u32 = 0x0100_0193;

/// An item is a word with a byte of the format. With this bit, the next two are the halves of the argument that it takes.
pub const TAKES_ARGUMENT: u32 = 1 << 8;
/// With this bit, the byte is of the string that the last argument points to.
pub const OF_STRING: u32 = 1 << 9;

/// An access of the word with this index.
pub fn word_at(index: u32, ordering: Ordering) -> Access {
    Access { offset: 4 * i64::from(index), ordering, scope: Scope::Device, ..Access::plain(Space::Global) }
}
