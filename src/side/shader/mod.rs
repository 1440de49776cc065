//! Kernels as compute shaders: PTX is translated to SPIR-V, and a launch is a dispatch in the program's own buffer.
//!
//! Each module may use only those of the groups after its own, and this file's [`ShaderSide`].

mod dispatch;

mod arguments;
mod kernel;

mod matrix;

mod pipeline;

mod image;
mod report;
mod statistics;

mod memory;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use self::{
    arguments::SpareChunks,
    matrix::Matrices,
    memory::{Allocator, Buffer, HostUse},
    pipeline::Layout,
    report::Reports,
};
pub use self::{
    dispatch::{Clobbered, Dispatcher, Prepared},
    image::{BoundHeaps, HeapMemory, HeapTable, Images, has_needless_dedication, is_external},
    kernel::{Kernel, Module},
};
use crate::{
    driver::VulkanDriver,
    error::{Context, Result},
    next::Next,
    profile::ShaderProfile,
};

/// One device's use of shaders. It makes nothing until a kernel needs it.
pub struct ShaderSide {
    pub profile: ShaderProfile,
    next: Arc<Next>,
    allocator: Allocator,
    /// Where the program has enabled `VK_NVX_image_view_handle`, and the handles are the layer's.
    pub images: Option<Images>,
    /// For kernels without images, and with them.
    layouts: [Mutex<Option<Arc<Layout>>>; 2],
    /// Stands in for shared memory that the device lacks.
    scratch: Mutex<Option<Arc<Buffer>>>,
    matrices: Matrices,
    reports: Reports,
    spare_chunks: SpareChunks,
    kernels_made: AtomicU64,
}

impl ShaderSide {
    pub fn new(
        next: &Arc<Next>,
        driver: &Arc<VulkanDriver>,
        profile: ShaderProfile,
        queue_family: Option<u32>,
    ) -> Self {
        let matrices = Matrices::new(driver, queue_family);
        let (layouts, scratch, reports, spare_chunks, kernels_made) = Default::default();
        let allocator = Allocator::new(next.clone(), driver.clone());
        let images = profile.support.most_views().map(|most| Images::new(next.clone(), most, profile.has_heaps));
        Self {
            profile,
            next: next.clone(),
            allocator,
            images,
            layouts,
            scratch,
            matrices,
            reports,
            spare_chunks,
            kernels_made,
        }
    }

    /// Whether the program has made a function yet. Many enable the extensions and never do.
    #[inline]
    pub fn has_kernels(&self) -> bool {
        self.kernels_made.load(Relaxed) > 0
    }

    /// Prints what kernels have printed. An error is a kernel's fault.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        self.reports.poll()
    }

    fn layout(&self, uses_images: bool) -> Result<Arc<Layout>> {
        get_or_make(&self.layouts[usize::from(uses_images)], || {
            let sets = self.images.as_ref().filter(|_| uses_images).map(Images::set_layouts).transpose()?;
            Layout::new(&self.next, &self.profile.support.target, sets.as_slice().as_flattened())
        })
    }

    /// The device's buffer, or one of `own_bytes` for a single shader.
    fn scratch(&self, own_bytes: Option<u64>) -> Result<Arc<Buffer>> {
        if let Some(bytes) = own_bytes {
            return self.allocator.buffer(bytes, HostUse::Writes).map(Arc::new).context("allocating its local memory");
        }
        let make = || self.allocator.buffer(cuvee_spirv::SCRATCH_BYTES, HostUse::Writes);
        get_or_make(&self.scratch, make).context("allocating memory to stand in for shared memory")
    }
}

fn get_or_make<T>(place: &Mutex<Option<Arc<T>>>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    match &mut *place.lock() {
        Some(made) => Ok(made.clone()),
        empty => Ok(empty.insert(Arc::new(make()?)).clone()),
    }
}
