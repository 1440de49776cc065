//! Copies of the results of queries that may have hidden parts.
//!
//! Transfer commands cannot add. So beside the program's own copy, the results go to a staging buffer. If a submission
//! finds that they have hidden parts, the host adds those at a cut, and an extra piece copies the sums over what the
//! program's command wrote. The host asks the driver for nothing there: lavapipe would answer by waiting for the
//! whole queue.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    Destination, Parts, Queries, ResultCopy,
    host_buffer::HostBuffer,
    results::{result_size, width},
};
use crate::{
    error::{Context, Result},
    next::Piece,
};

pub struct StagedCopy {
    pub(super) copy: ResultCopy,
    /// The bytes of one query's results.
    size: usize,
    staging: HostBuffer,
    parts: Mutex<Parts>,
}

impl Queries {
    /// Whether a copy from this pool may have to add the parts that dispatches split its queries into.
    pub fn is_split_by_dispatches(&self, copy: &ResultCopy) -> bool {
        self.counts_dispatches(copy.pool)
    }

    /// `None` if the driver's own copy will do. As a precaution, it is staged even if no query has been split yet.
    pub fn stage(&self, copy: &ResultCopy, as_precaution: bool) -> Result<Option<Arc<StagedCopy>>> {
        let pool = if as_precaution { self.pools.read().get(&copy.pool).cloned() } else { self.split_pool(copy.pool) };
        let Some(pool) = pool.filter(|_| !copy.queries.is_empty()) else { return Ok(None) };
        let (size, has_address) =
            (result_size(pool.values, copy.flags), matches!(copy.destination, Destination::Memory { .. }));
        let staging = HostBuffer::new(self, size * copy.queries.len(), has_address);
        let staging = staging.context("staging the results of queries")?;
        Ok(Some(Arc::new(StagedCopy { copy: copy.clone(), size, staging, parts: Mutex::default() })))
    }
}

impl StagedCopy {
    /// Records the program's copy again, aimed at the staging buffer.
    pub fn record_staging(&self, piece: Piece) {
        let destination = Destination::Buffer { buffer: self.staging.handle, offset: 0 };
        ResultCopy { destination, stride: self.size as u64, ..self.copy.clone() }.record(piece);
    }

    /// Records the piece that follows the host's additions.
    pub fn record_correction(&self, piece: Piece) {
        piece.full_barrier();
        self.copy.record_from(&self.staging, self.size as u64, piece);
        piece.full_barrier();
    }

    pub(super) fn set_parts(&self, all: &Parts) {
        let wanted = all.iter().filter(|(query, _)| self.copy.queries.contains(query));
        *self.parts.lock() = wanted.map(|(&query, parts)| (query, parts.clone())).collect();
    }

    /// Whether the host has anything to add in this submission.
    pub fn has_parts(&self) -> bool {
        !self.parts.lock().is_empty()
    }

    /// # Safety
    /// The piece before the cut must have finished, and the one after it must not have started.
    pub unsafe fn add_parts(&self) {
        let add = |staged: &mut [u8], query: u32, values: &[u64]| {
            let results = &mut staged[(query - self.copy.queries.start) as usize * self.size..];
            for (cell, value) in results.chunks_mut(width(self.copy.flags)).zip(values) {
                let mut total = [0; 8];
                total[..cell.len()].copy_from_slice(cell);
                cell.copy_from_slice(&u64::from_le_bytes(total).wrapping_add(*value).to_le_bytes()[..cell.len()]);
            }
        };
        for (&query, parts) in self.parts.lock().iter() {
            // SAFETY: the caller vouches that the device has written all of these, and the lock keeps other threads out.
            parts
                .iter()
                .for_each(|part| unsafe { self.staging.edit(|staged| add(staged, query, &part.result.words())) });
        }
    }
}
