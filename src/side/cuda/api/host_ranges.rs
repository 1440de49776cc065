//! Registered host memory, for ranges that may overlap.
//!
//! A program may import the same pages into Vulkan many times, in ranges of any length, and free those in any order.
//! CUDA registers no byte twice. So it gets disjoint segments, each of which lasts while some range needs it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Context, memory::Registration};
use crate::error::Result;

#[derive(Default)]
pub struct HostRanges {
    /// By their start.
    segments: Mutex<Segments>,
    closed: Condvar,
}

type Segments = BTreeMap<u64, Segment>;

struct Segment {
    end: u64,
    /// `None` while it is being unregistered, which may wait for kernels and so is done without the lock.
    registration: Option<Registration>,
    /// The part of the segment that each range has.
    users: Vec<Range<u64>>,
}

/// Host memory that kernels reach at its own address, for as long as this lives.
pub struct HostRange {
    context: Arc<Context>,
    range: Range<u64>,
}

impl HostRange {
    /// # Safety
    /// The range must be allocated. It must stay so until the result is dropped, or on softcuda while kernels use it.
    pub unsafe fn new(context: &Arc<Context>, range: Range<u64>) -> Result<Self> {
        let HostRanges { segments, closed } = &*context.host_ranges;
        let mut segments = segments.lock();
        while overlapping(&mut segments, &range).any(|(_, segment)| segment.registration.is_none()) {
            closed.wait(&mut segments);
        }
        // SAFETY: the caller vouches for the range.
        unsafe { add(&mut segments, context, &range) }?;
        Ok(Self { context: context.clone(), range })
    }

    /// Unregisters a segment, and registers again what its users still have of it.
    fn close(&self, segments: &mut MutexGuard<Segments>, start: u64, registration: Registration) {
        let is_in_use = !segments[&start].users.is_empty();
        let _no_new_kernels = MutexGuard::unlocked(segments, || {
            let exclusive = is_in_use.then(|| self.context.running_kernels.write());
            drop(registration);
            exclusive
        });
        for user in segments.remove(&start).into_iter().flat_map(|segment| segment.users) {
            // SAFETY: the part belongs to a live range.
            if let Err(error) = unsafe { add(segments, &self.context, &user) } {
                tracing::error!("kernels no longer reach the host memory at {:#x}: {error}", user.start);
            }
        }
        self.context.host_ranges.closed.notify_all();
    }
}

impl Drop for HostRange {
    fn drop(&mut self) {
        // NVIDIA's driver pins pages, so it must let go of those that the program may now unmap. To softcuda, a
        // registration is only a range of addresses.
        let pins_pages = !self.context.device.library.is_soft();
        let mut segments = self.context.host_ranges.segments.lock();
        let mut stale = Vec::new();
        for (start, segment) in overlapping(&mut segments, &self.range) {
            let part = clip(&self.range, start..segment.end);
            if let Some(index) = segment.users.iter().position(|user| *user == part) {
                segment.users.swap_remove(index);
            }
            if segment.users.is_empty() || (pins_pages && !segment.users.contains(&(start..segment.end))) {
                stale.extend(segment.registration.take().map(|registration| (start, registration)));
            }
        }
        stale.into_iter().for_each(|(start, registration)| self.close(&mut segments, start, registration));
    }
}

/// Registers what no segment has of the range, and makes it a user of all its segments. On an error nothing changes.
///
/// # Safety
/// As for [`HostRange::new`].
unsafe fn add(segments: &mut Segments, context: &Arc<Context>, range: &Range<u64>) -> Result<()> {
    let (mut gaps, mut end) = (Vec::new(), range.end);
    for (start, segment) in overlapping(segments, range) {
        gaps.push(segment.end..end);
        end = start;
    }
    gaps.push(range.start..end);
    let register = |gap: Range<u64>| {
        // SAFETY: the gap lies in the range, for which the caller vouches.
        let registration = Some(unsafe { Registration::new(context, gap.start, gap.end - gap.start) }?);
        Ok((gap.start, Segment { end: gap.end, registration, users: Vec::new() }))
    };
    let new: Vec<_> = gaps.into_iter().filter(|gap| !gap.is_empty()).map(register).collect::<Result<_>>()?;
    segments.extend(new);
    overlapping(segments, range).for_each(|(start, segment)| segment.users.push(clip(range, start..segment.end)));
    Ok(())
}

/// The highest comes first.
fn overlapping<'a>(segments: &'a mut Segments, range: &Range<u64>) -> impl Iterator<Item = (u64, &'a mut Segment)> {
    let first = range.start;
    let below_end = segments.range_mut(..range.end).rev();
    below_end.take_while(move |(_, segment)| segment.end > first).map(|(&start, segment)| (start, segment))
}

fn clip(range: &Range<u64>, to: Range<u64>) -> Range<u64> {
    range.start.max(to.start)..range.end.min(to.end)
}
