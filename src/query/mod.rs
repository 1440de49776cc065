//! Queries that are active at a cut. Each goes on in a hidden query, and its results are the sum of the parts.

mod active;
mod copy;
mod host_buffer;
mod results;
mod staged;
mod timestamps;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use active::{ActiveQuery, Continuation};
use ash::vk;
pub use copy::{Destination, ResultCopy};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
pub use staged::StagedCopy;
pub use timestamps::Timestamps;

use self::host_buffer::HostBuffer;
use crate::{
    driver::VulkanDriver,
    error::{Context, Error, Result},
    next::Next,
};

/// One device's query pools.
pub struct Queries {
    next: Arc<Next>,
    driver: Arc<VulkanDriver>,
    /// The pools whose results are counts, which can be added up.
    pools: RwLock<FxHashMap<vk::QueryPool, Arc<Pool>>>,
    /// Until some query is split, nothing else here has any work.
    any_split: AtomicBool,
    /// Some pool has been made that would count the invocations of a dispatch.
    any_counts_dispatches: AtomicBool,
}

struct Pool {
    kind: vk::QueryType,
    statistics: vk::QueryPipelineStatisticFlags,
    /// The number of results for each query.
    values: usize,
    /// Some recording has split one of its queries.
    is_split: AtomicBool,
    /// The hidden parts of each query, as of the work submitted so far.
    parts: Mutex<Parts>,
}

type Parts = FxHashMap<u32, Vec<Arc<Hidden>>>;

/// A pool of one query, which continues one of the program's.
pub struct Hidden {
    next: Arc<Next>,
    pool: vk::QueryPool,
    /// Its values, once it has ended, for a staged copy to add.
    result: HostBuffer,
}

/// What a command buffer does to queries. It takes effect when the buffer is submitted.
#[derive(Clone)]
pub enum Event {
    Reset(vk::QueryPool, Range<u32>),
    Continue(vk::QueryPool, u32, Arc<Hidden>),
    /// The driver copies results by itself.
    Copy(vk::QueryPool, Range<u32>),
    StagedCopy(Arc<StagedCopy>),
}

impl Queries {
    pub fn new(next: Arc<Next>, driver: Arc<VulkanDriver>) -> Self {
        Self { next, driver, pools: RwLock::default(), any_split: false.into(), any_counts_dispatches: false.into() }
    }

    pub fn add_pool(&self, handle: vk::QueryPool, info: &vk::QueryPoolCreateInfo) {
        let (kind, statistics) = (info.query_type, info.pipeline_statistics);
        let values = match kind {
            vk::QueryType::PIPELINE_STATISTICS => statistics.as_raw().count_ones() as usize,
            vk::QueryType::TRANSFORM_FEEDBACK_STREAM_EXT => 2,
            vk::QueryType::OCCLUSION
            | vk::QueryType::PRIMITIVES_GENERATED_EXT
            | vk::QueryType::MESH_PRIMITIVES_GENERATED_EXT => 1,
            _ => return,
        };
        let pool = Pool { kind, statistics, values, is_split: AtomicBool::new(false), parts: Mutex::default() };
        self.any_counts_dispatches.fetch_or(pool.counts_dispatches(), Relaxed);
        self.pools.write().insert(handle, Arc::new(pool));
    }

    pub fn remove_pool(&self, handle: vk::QueryPool) {
        self.pools.write().remove(&handle);
    }

    pub fn clear(&self) {
        self.pools.write().clear();
    }

    pub fn any_split(&self) -> bool {
        self.any_split.load(Relaxed)
    }

    pub fn any_counts_dispatches(&self) -> bool {
        self.any_counts_dispatches.load(Relaxed)
    }

    fn counts_dispatches(&self, handle: vk::QueryPool) -> bool {
        self.pools.read().get(&handle).is_some_and(|pool| pool.counts_dispatches())
    }

    /// A hidden query like those of the program's pool.
    fn continuation(&self, handle: vk::QueryPool) -> Result<Arc<Hidden>> {
        let pool = self.pools.read().get(&handle).cloned().ok_or_else(|| {
            Error::refused("a query whose results are not counts is active; end it before the launch")
        })?;
        pool.is_split.store(true, Relaxed);
        self.any_split.store(true, Relaxed);
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(pool.kind)
            .pipeline_statistics(pool.statistics)
            .query_count(1);
        let result = HostBuffer::new(self, pool.values.max(1) * 8, false).context("continuing a query")?;
        // SAFETY: the program has made a pool of this kind.
        let hidden = unsafe { self.next.core.create_query_pool(&info, None) }.context("continuing a query")?;
        Ok(Arc::new(Hidden { next: self.next.clone(), pool: hidden, result }))
    }

    pub fn apply(&self, event: &Event) -> Result<()> {
        let handle = match event {
            Event::Reset(handle, _) | Event::Continue(handle, ..) | Event::Copy(handle, _) => *handle,
            Event::StagedCopy(staged) => staged.copy.pool,
        };
        let Some(pool) = self.split_pool(handle) else { return Ok(()) };
        let mut parts = pool.parts.lock();
        match event {
            Event::Reset(_, range) => parts.retain(|query, _| !range.contains(query)),
            Event::Continue(_, query, hidden) => {
                // A submission that failed may be tried again.
                let parts = parts.entry(*query).or_default();
                parts.retain(|part| !Arc::ptr_eq(part, hidden));
                parts.push(hidden.clone());
            }
            Event::StagedCopy(staged) => staged.set_parts(&parts),
            Event::Copy(_, range) if parts.keys().any(|query| range.contains(query)) => {
                return Err(Error::refused(
                    "vkCmdCopyQueryPoolResults misses what a query counted after a launch, because it was recorded \
                     before any kernel needed a cut, or while a query was active; record it after the launch",
                ));
            }
            Event::Copy(..) => {}
        }
        Ok(())
    }

    fn split_pool(&self, handle: vk::QueryPool) -> Option<Arc<Pool>> {
        let pools = self.any_split().then(|| self.pools.read())?;
        pools.get(&handle).filter(|pool| pool.is_split.load(Relaxed)).cloned()
    }
}

impl Pool {
    fn counts_dispatches(&self) -> bool {
        self.kind == vk::QueryType::PIPELINE_STATISTICS
            && self.statistics.contains(vk::QueryPipelineStatisticFlags::COMPUTE_SHADER_INVOCATIONS)
    }
}

impl Hidden {
    /// The command that keeps its values.
    fn saving(&self) -> ResultCopy {
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        let destination = Destination::Buffer { buffer: self.result.handle, offset: 0 };
        ResultCopy { pool: self.pool, queries: 0..1, destination, stride: 8, flags }
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        // SAFETY: the command buffers that use the pool hold it, so none is pending.
        unsafe { self.next.core.destroy_query_pool(self.pool, None) };
    }
}
