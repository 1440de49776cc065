//! Records launches as dispatches, and keeps what they use for as long as the recording lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ash::vk;
use cuvee_spirv::{BlockShape, Field, MAX_PUSH_BYTES};
use rustc_hash::FxHashMap;

use super::{ShaderSide, arguments::ArgumentCopies, kernel::Kernel, pipeline::Pipeline};
use crate::{error::Result, launch::Geometry, next::Piece};

/// How many launches have been recorded of kernels that read `%gridid`.
static LAUNCHES: AtomicU32 = AtomicU32::new(0);

bitflags::bitflags! {
    /// The state of the program's that dispatches have overwritten.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Clobbered: u8 {
        /// The compute pipeline, or the compute shader object.
        const PIPELINE = 1;
        /// Those of every stage. Pushing them also unbinds descriptor heaps.
        const PUSH_CONSTANTS = 1 << 1;
        /// The descriptors of the compute bind point, of whichever kind.
        const DESCRIPTORS = 1 << 2;
    }
}

/// One command buffer's dispatches.
pub struct Dispatcher {
    side: Arc<ShaderSide>,
    /// Those that the recording uses, and each one's index by its kernel's number and its shape.
    pipelines: Vec<Arc<Pipeline>>,
    indices: FxHashMap<(u64, BlockShape), usize>,
    /// The index of the pipeline that is bound, while nothing else can have been.
    bound: Option<usize>,
    /// Likewise, the descriptor sets of images.
    bound_images: Option<[vk::DescriptorSet; 2]>,
    arguments: ArgumentCopies,
    push_constants: Box<[u8; MAX_PUSH_BYTES]>,
}

/// A launch that has all that it needs, so that recording it cannot fail.
pub struct Prepared {
    index: usize,
    arguments: u64,
    heap_table: u64,
    images: Option<[vk::DescriptorSet; 2]>,
    /// It may write to the buffer of reports, which the host reads.
    pub reports: bool,
}

impl Dispatcher {
    pub fn new(side: Arc<ShaderSide>) -> Self {
        let (pipelines, indices, bound, bound_images, arguments) = Default::default();
        Self { side, pipelines, indices, bound, bound_images, arguments, push_constants: Box::new([0; MAX_PUSH_BYTES]) }
    }

    #[inline]
    pub fn prepare(
        &mut self,
        kernel: &Kernel,
        geometry: &Geometry,
        arguments: &[u8],
        heap_table: u64,
    ) -> Result<Prepared> {
        let key = (kernel.number, kernel.translated.shape(geometry.block, geometry.shared));
        let index = match self.indices.get(&key) {
            Some(&index) => index,
            None => self.hold(kernel, key.1)?,
        };
        let pipeline = &self.pipelines[index];
        let arguments = match pipeline.takes_arguments_by_address {
            true => self.arguments.add(arguments, &self.side.allocator, &self.side.spare_chunks)?,
            false => 0,
        };
        let images = self.side.images.as_ref().filter(|_| pipeline.interface.uses_images);
        let images = images.map(|images| images.sets(&self.side.allocator)).transpose()?;
        Ok(Prepared { index, arguments, heap_table, images, reports: pipeline.resources.reporter.is_some() })
    }

    #[cold]
    fn hold(&mut self, kernel: &Kernel, shape: BlockShape) -> Result<usize> {
        self.pipelines.push(kernel.pipeline(shape)?);
        self.indices.insert((kernel.number, shape), self.pipelines.len() - 1);
        Ok(self.pipelines.len() - 1)
    }

    /// The piece must be outside a render pass, and from a queue family that computes.
    #[inline]
    pub fn record(&mut self, piece: Piece, launch: &Prepared, geometry: &Geometry, arguments: &[u8]) -> Clobbered {
        let (device, buffer, pipeline) = (&piece.next.core, piece.handle(), &*self.pipelines[launch.index]);
        if self.bound.replace(launch.index) != Some(launch.index) {
            // SAFETY: the piece can compute, and the recording holds the pipeline.
            unsafe { device.cmd_bind_pipeline(buffer, vk::PipelineBindPoint::COMPUTE, pipeline.handle) };
        }
        let mut clobbered = Clobbered::PIPELINE;
        if let Some(sets) = launch.images {
            clobbered |= Clobbered::DESCRIPTORS;
            if self.bound_images.replace(sets) != Some(sets) {
                let (point, layout) = (vk::PipelineBindPoint::COMPUTE, pipeline.layout.handle);
                // SAFETY: the layout was made for these sets, which last as long as the device.
                unsafe { device.cmd_bind_descriptor_sets(buffer, point, layout, 0, &sets, &[]) };
            }
        }
        let ([width, height, depth], pushes) = (geometry.grid, pipeline.interface.push_bytes > 0);
        let mut push = |first_block: u32| {
            let resources = &pipeline.resources;
            let value = |field| match field {
                Field::Arguments => launch.arguments,
                Field::HeapTable => launch.heap_table,
                Field::Variables => resources.variables.as_ref().map_or(0, |buffer| buffer.address()),
                Field::Reports => resources.reporter.as_ref().map_or(0, |reporter| reporter.address()),
                Field::Scratch => resources.scratch.as_ref().map_or(0, |buffer| buffer.address()),
                Field::KernelNumber => resources.reporter.as_ref().map_or(0, |reporter| reporter.number.into()),
                Field::DynamicSharedBytes => geometry.shared.into(),
                Field::LaunchNumber => LAUNCHES.fetch_add(1, Ordering::Relaxed).into(),
                Field::GridWidth => width.into(),
                Field::GridHeight => height.into(),
                Field::GridDepth => depth.into(),
                Field::FirstBlock => first_block.into(),
            };
            if pushes {
                let bytes = pipeline.interface.push_constants(arguments, value, &mut self.push_constants);
                // SAFETY: the layout has one range for the compute stage, which covers every interface.
                unsafe {
                    device.cmd_push_constants(buffer, pipeline.layout.handle, vk::ShaderStageFlags::COMPUTE, 0, bytes)
                };
            }
        };

        let most = self.side.profile.support.target.groups_in_x;
        if width <= most {
            push(0);
            // SAFETY: every device allows CUDA's 65,535 groups in y and z.
            unsafe { device.cmd_dispatch(buffer, width, height, depth) };
        } else {
            // A block may wait for an earlier one, so a row is dispatched whole before the next.
            for (z, y) in (0..depth).flat_map(|z| (0..height).map(move |y| (z, y))) {
                for first in (0..width).step_by(most as usize) {
                    push(first);
                    // SAFETY: on a device with this limit, pipelines are made to take a base.
                    unsafe { device.cmd_dispatch_base(buffer, 0, y, z, most.min(width - first), 1, 1) };
                }
            }
        }
        if pushes { clobbered | Clobbered::PUSH_CONSTANTS } else { clobbered }
    }

    /// Other commands have come between, or the next dispatch goes to another piece.
    #[inline]
    pub fn forget_bindings(&mut self) {
        (self.bound, self.bound_images) = (None, None);
    }

    /// The recording has been reset.
    pub fn clear(&mut self) {
        self.pipelines.clear();
        self.indices.clear();
        self.forget_bindings();
        self.arguments.clear(&self.side.spare_chunks);
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.clear();
    }
}
