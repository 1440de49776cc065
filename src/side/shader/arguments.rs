//! Copies of arguments that do not fit in push constants. They last as long as the recording.

use parking_lot::Mutex;

use super::memory::{ALIGNMENT, Allocator, Buffer, HostUse};
use crate::error::{Context, Result};

/// It holds the largest arguments, of 32,764 bytes, eight times.
const CHUNK_BYTES: u64 = 256 << 10;
/// How many chunks a device keeps for later recordings.
const MOST_SPARE: usize = 16;

#[derive(Default)]
pub struct SpareChunks(Mutex<Vec<Buffer>>);

/// One recording's copies.
#[derive(Default)]
pub struct ArgumentCopies {
    chunks: Vec<Buffer>,
    /// The bytes that are left in the last chunk.
    room: u64,
}

impl ArgumentCopies {
    /// Gives the address of the copy.
    pub fn add(&mut self, bytes: &[u8], allocator: &Allocator, spare: &SpareChunks) -> Result<u64> {
        let size = (bytes.len() as u64).max(1).next_multiple_of(ALIGNMENT);
        if size > self.room {
            let chunk = spare.0.lock().pop().map_or_else(|| allocator.buffer(CHUNK_BYTES, HostUse::Writes), Ok);
            self.chunks.push(chunk.context("allocating memory for its arguments")?);
            self.room = CHUNK_BYTES;
        }
        let (last, offset) = (self.chunks.len() - 1, CHUNK_BYTES - self.room);
        self.chunks[last].write(offset, bytes);
        self.room -= size;
        Ok(self.chunks[last].address() + offset)
    }

    /// The recording has been reset, so nothing reads them any more.
    pub fn clear(&mut self, spare: &SpareChunks) {
        if !self.chunks.is_empty() {
            let mut spare = spare.0.lock();
            let wanted = MOST_SPARE.saturating_sub(spare.len());
            spare.extend(self.chunks.drain(..).take(wanted));
        }
        self.room = 0;
    }
}
