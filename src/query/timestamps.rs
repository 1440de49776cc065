//! Times a run of launches in the program's own buffer for the trace, with a timestamp before it and after each launch.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ash::vk;
use parking_lot::Mutex;

use super::Queries;
use crate::{
    launch::Geometry,
    next::{Next, Piece},
    trace::{self, Track},
};

pub struct Timestamps {
    next: Arc<Next>,
    pool: vk::QueryPool,
    track: Track,
    /// Each one's kernel and geometry.
    launches: Vec<(String, Geometry)>,
    /// Those around the run in the last submission. A secondary buffer's depend on the buffer that executes it.
    labels: Mutex<Vec<Arc<str>>>,
    nanoseconds_per_tick: f64,
    /// The first timestamp of the submission that was last put in the trace.
    reported: AtomicU64,
}

impl Timestamps {
    /// Records the first timestamp. `None` if the launches cannot be timed.
    pub fn start(
        Queries { next, driver, .. }: &Queries,
        piece: Piece,
        track: Track,
        launches: Vec<(String, Geometry)>,
    ) -> Option<Self> {
        let count = launches.len() as u32 + 1;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count);
        let nanoseconds_per_tick = driver.properties.limits.timestamp_period.into();
        // SAFETY: a run is recorded outside any render pass. A device that traces has the feature for the first reset.
        unsafe {
            let pool = next.core.create_query_pool(&info, None).ok()?;
            let (labels, reported) = Default::default();
            let timestamps = Self { next: next.clone(), pool, track, launches, labels, nanoseconds_per_tick, reported };
            next.core.reset_query_pool(pool, 0, count);
            next.core.cmd_reset_query_pool(piece.handle(), pool, 0, count);
            timestamps.mark(piece, 0);
            Some(timestamps)
        }
    }

    /// Records the timestamp after this many launches, in the piece that `start` got.
    pub fn mark(&self, piece: Piece, launches: usize) {
        assert!(launches <= self.launches.len());
        // SAFETY: the pool has this query, and `start` has reset it.
        unsafe {
            self.next.core.cmd_write_timestamp(
                piece.handle(),
                vk::PipelineStageFlags::BOTTOM_OF_PIPE,
                self.pool,
                launches as u32,
            )
        };
    }

    /// Comes before each submission, which overwrites the last one's timestamps.
    pub fn begin_submission(&self, labels: &[Arc<str>]) {
        self.report();
        *self.labels.lock() = labels.to_vec();
    }

    /// Puts the last finished submission in the trace, if it is not there yet. It never waits.
    fn report(&self) {
        let mut ticks = vec![0u64; self.launches.len() + 1];
        // SAFETY: the array has room for every query.
        let read =
            unsafe { self.next.core.get_query_pool_results(self.pool, 0, &mut ticks, vk::QueryResultFlags::TYPE_64) };
        if read.is_err() || self.reported.swap(ticks[0], Relaxed) == ticks[0] {
            return;
        }
        let Some((tick_now, now)) = self.clocks() else { return };
        let time = |tick: u64| {
            let ago = Duration::from_nanos((tick_now.saturating_sub(tick) as f64 * self.nanoseconds_per_tick) as u64);
            now.checked_sub(ago).unwrap_or(now)
        };
        let launches = self.launches.iter().map(|(name, geometry)| (name.as_str(), *geometry));
        trace::run(self.track, &self.labels.lock(), launches, &Vec::from_iter(ticks.into_iter().map(time)));
    }

    /// The device's clock and the host's, at about the same moment.
    fn clocks(&self) -> Option<(u64, Instant)> {
        let info = vk::CalibratedTimestampInfoKHR::default().time_domain(vk::TimeDomainKHR::DEVICE);
        let (mut tick, mut deviation) = (0, 0);
        // SAFETY: the type is the command's, and it writes one timestamp and its deviation.
        let result = unsafe {
            let read = self.next.typed::<vk::PFN_vkGetCalibratedTimestampsKHR>(c"vkGetCalibratedTimestampsEXT")?;
            read(self.next.handle(), 1, &info, &mut tick, &mut deviation)
        };
        (result == vk::Result::SUCCESS).then(|| (tick, Instant::now()))
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        self.report();
        // SAFETY: the command buffers that use the pool hold it, so none is pending.
        unsafe { self.next.core.destroy_query_pool(self.pool, None) };
    }
}
