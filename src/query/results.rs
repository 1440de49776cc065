//! Reads results on the host, with the hidden parts added in.

use std::{iter, ops::Range};

use ash::vk::{self, QueryResultFlags as Flags};

use super::{Parts, Queries};
use crate::next::Next;

/// Where and how results are wanted.
struct Output<'a> {
    data: &'a mut [u8],
    stride: usize,
    flags: Flags,
}

impl Queries {
    /// `vkGetQueryPoolResults`, or `None` if no query in the range has hidden parts.
    pub fn results(
        &self,
        handle: vk::QueryPool,
        queries: Range<u32>,
        data: &mut [u8],
        stride: usize,
        flags: Flags,
    ) -> Option<vk::Result> {
        let pool = self.split_pool(handle)?;
        let parts = pool.parts.lock().clone();
        let output = Output { data, stride, flags };
        parts
            .keys()
            .any(|query| queries.contains(query))
            .then(|| sum(&self.next, handle, pool.values, queries, &parts, output))
    }
}

/// The bytes that one query's results take.
pub(super) fn result_size(values: usize, flags: Flags) -> usize {
    (values + usize::from(flags.contains(Flags::WITH_AVAILABILITY))) * width(flags)
}

pub(super) fn width(flags: Flags) -> usize {
    if flags.contains(Flags::TYPE_64) { 8 } else { 4 }
}

/// Each query has `values` results.
fn sum(
    next: &Next,
    pool: vk::QueryPool,
    values: usize,
    queries: Range<u32>,
    parts: &Parts,
    Output { data, stride, flags }: Output,
) -> vk::Result {
    let get = next.core.fp_v1_0().get_query_pool_results;
    let mut outcome = vk::Result::SUCCESS;
    for (index, query) in queries.enumerate() {
        let (mut totals, mut available) = (vec![0u64; values], true);
        // A part is reset before the one before it ends, so reading in order never meets an earlier submission's value.
        let hidden = parts.get(&query).into_iter().flatten().map(|hidden| (hidden.pool, 0));
        for (pool, query) in iter::once((pool, query)).chain(hidden) {
            let mut part = vec![0u64; values + 1];
            let (size, flags) = (size_of_val(&*part), flags | Flags::TYPE_64 | Flags::WITH_AVAILABILITY);
            // SAFETY: the program is reading this query with these flags, and `part` has room for its values and its availability.
            let result =
                unsafe { get(next.handle(), pool, query, 1, size, part.as_mut_ptr().cast(), size as u64, flags) };
            if result.as_raw() < 0 {
                return result;
            }
            totals.iter_mut().zip(&part).for_each(|(total, value)| *total = total.wrapping_add(*value));
            if part[values] == 0 {
                (available, outcome) = (false, vk::Result::NOT_READY);
                break;
            }
        }

        let mut cells = data[index * stride..][..result_size(values, flags)].chunks_mut(width(flags));
        for (total, cell) in totals.iter().zip(&mut cells) {
            if available || flags.contains(Flags::PARTIAL) {
                cell.copy_from_slice(&total.to_le_bytes()[..cell.len()]);
            }
        }
        if let Some(cell) = cells.next() {
            cell.copy_from_slice(&u64::from(available).to_le_bytes()[..cell.len()]);
        }
    }
    outcome
}
