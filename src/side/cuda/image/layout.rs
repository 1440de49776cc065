//! Where an image's layers and levels lie, and the arrays that have been laid over them.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use ash::vk::{self, ImageUsageFlags as Usage, ImageViewType as ViewType};
use cudarc::driver::sys::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{
    creation::Fitness,
    format::{self, Format},
    rows::{self, Rows},
};
use crate::{
    error::{Context, Error, Result},
    next::Next,
    side::cuda::{
        CudaSide,
        api::{Array, Placement},
        memory::Backing,
    },
};

pub struct Image {
    handle: vk::Image,
    pub kind: vk::ImageType,
    pub format: vk::Format,
    extent: vk::Extent3D,
    pub levels: u32,
    pub layers: u32,
    pub usage: Usage,
    flags: vk::ImageCreateFlags,
    pub fitness: Fitness,
    binding: OnceLock<(vk::DeviceMemory, u64)>,
    layer_stride: OnceLock<Result<u64>>,
    /// Programs make and destroy many views of one image, and an array costs far more than a view.
    arrays: Mutex<FxHashMap<Part, Arc<Array>>>,
}

/// What an array shows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    pub kind: ViewType,
    pub format: Format,
    /// On a GPU these are all of them, since they decide how far apart the layers are.
    pub levels: Range<u32>,
    pub layers: Range<u32>,
}

impl Image {
    pub fn new(handle: vk::Image, info: &vk::ImageCreateInfo, fitness: Fitness) -> Self {
        Self {
            handle,
            kind: info.image_type,
            format: info.format,
            extent: info.extent,
            levels: info.mip_levels,
            layers: info.array_layers,
            usage: info.usage,
            flags: info.flags,
            fitness,
            binding: OnceLock::new(),
            layer_stride: OnceLock::new(),
            arrays: Mutex::default(),
        }
    }

    pub fn bind(&self, memory: vk::DeviceMemory, offset: u64) {
        self.binding.get_or_init(|| (memory, offset));
    }

    pub fn take_arrays(&self) -> Vec<Arc<Array>> {
        self.arrays.lock().drain().map(|(_, array)| array).collect()
    }

    pub fn check(&self) -> Result<()> {
        self.fitness
            .obstacle
            .map_or(Ok(()), |obstacle| Err(Error::refused(format!("its image cannot be shared: {obstacle}"))))
    }

    /// The image's memory, and its offset there.
    fn backing(&self, side: &CudaSide) -> Result<(Backing, u64)> {
        let &(memory, offset) = self.binding.get().ok_or_else(|| Error::refused("its image is bound to no memory"))?;
        Ok((side.memories.backing(&side.session()?, memory)?, offset))
    }

    pub fn array(&self, side: &CudaSide, part: &Part) -> Result<Arc<Array>> {
        let mut arrays = self.arrays.lock();
        if let Some(array) = arrays.get(part) {
            return Ok(array.clone());
        }
        let (next, shape) = (&*side.next, self.shape(part));
        let array = match self.backing(side)? {
            (Backing::Host { address }, offset) => {
                let rows = self.rows(next)?;
                let place = |level| {
                    let layout = rows.layout(level, part.layers.start);
                    let slice_pitch =
                        if self.kind == vk::ImageType::TYPE_3D { layout.depth_pitch } else { layout.array_pitch };
                    Placement { address: address + offset + layout.offset, row_pitch: layout.row_pitch, slice_pitch }
                };
                let levels: Vec<_> = part.levels.clone().map(place).collect();
                Array::in_host(
                    &side.session()?.context,
                    &levels,
                    shape,
                    part.format.swizzle,
                    part.format.widths.as_ref(),
                )
            }
            (Backing::External(memory), offset) => {
                let offset = offset + self.layer_offset(side, part.layers.start)?;
                tracing::debug!("mapping {} levels of {shape:?} at offset {offset:#x}", self.levels);
                Array::in_external(&memory, offset, shape, self.levels)
            }
        }?;
        Ok(arrays.entry(part.clone()).or_insert(Arc::new(array)).clone())
    }

    pub fn shape(&self, part: &Part) -> CUDA_ARRAY3D_DESCRIPTOR {
        let (vk::Extent3D { width, height, depth }, layers) = (self.extent, part.layers.len() as u32);
        let [width, height, depth] = [width, height, depth].map(|size| size.unbounded_shr(part.levels.start).max(1));
        let (height, depth, mut flags) = match part.kind {
            ViewType::TYPE_1D => (0, 0, 0),
            ViewType::TYPE_1D_ARRAY => (0, layers, CUDA_ARRAY3D_LAYERED),
            ViewType::TYPE_2D => (height, 0, 0),
            ViewType::TYPE_2D_ARRAY => (height, layers, CUDA_ARRAY3D_LAYERED),
            ViewType::CUBE => (height, layers, CUDA_ARRAY3D_CUBEMAP),
            ViewType::CUBE_ARRAY => (height, layers, CUDA_ARRAY3D_CUBEMAP | CUDA_ARRAY3D_LAYERED),
            _ => (height, depth, 0),
        };
        // A compressed image has these uses only through views of its blocks, which get no handle.
        let usage = if format::is_bc(self.format) { Usage::empty() } else { self.usage };
        if usage.contains(Usage::STORAGE) {
            flags |= CUDA_ARRAY3D_SURFACE_LDST;
        }
        if usage.contains(Usage::COLOR_ATTACHMENT) {
            flags |= CUDA_ARRAY3D_COLOR_ATTACHMENT;
        }
        let [width, height, depth] = [width, height, depth].map(|size| size as usize);
        let Format { code, channels, .. } = part.format;
        CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: height,
            Depth: depth,
            Format: code,
            NumChannels: channels,
            Flags: flags,
        }
    }

    /// The address and the size of a view's bytes. On a GPU they are those of its layers, with all their levels.
    pub fn span(&self, side: &CudaSide, levels: &Range<u32>, layers: &Range<u32>) -> Result<(u64, u64)> {
        let next = &*side.next;
        match self.backing(side)? {
            (Backing::Host { address }, offset) => {
                let rows = self.rows(next)?;
                let corners = levels.clone().flat_map(|level| [(level, layers.start), (level, layers.end - 1)]);
                let (start, end) = corners.fold((u64::MAX, 0), |(start, end), (level, layer)| {
                    let layout = rows.layout(level, layer);
                    (start.min(layout.offset), end.max(layout.offset + layout.size))
                });
                // Some drivers give the whole image's size for each part of it.
                Ok((address + offset + start, end.min(self.size(next)) - start))
            }
            (Backing::External(memory), offset) => {
                let start = self.layer_offset(side, layers.start)?;
                let end =
                    if layers.end == self.layers { self.size(next) } else { self.layer_offset(side, layers.end)? };
                Ok((memory.address()? + offset + start, end - start))
            }
        }
    }

    fn size(&self, next: &Next) -> u64 {
        // SAFETY: the program is using a view of the image, so it is live.
        unsafe { next.core.get_image_memory_requirements(self.handle) }.size
    }

    /// For an image in host memory that has no obstacle.
    fn rows<'a>(&self, next: &'a Next) -> Result<Rows<'a>> {
        match self.fitness.twin {
            Some(twin) => {
                let info = rows::twin_info(twin, self.kind, self.extent, self.levels, self.layers);
                // SAFETY: the image got its twin only once the driver had said that it supports this.
                unsafe { Rows::of_twin(next, &info, self.size(next)) }
            }
            // SAFETY: the program is using a view of the image, and with no obstacle and no twin it is linear.
            None => Ok(unsafe { Rows::of_linear(next, self.handle, format::aspect(self.format)) }),
        }
    }

    fn layer_offset(&self, side: &CudaSide, layer: u32) -> Result<u64> {
        if layer == 0 {
            return Ok(0);
        }
        Ok(u64::from(layer) * self.layer_stride.get_or_init(|| self.measure_layers(side)).clone()?)
    }

    /// An optimal layout cannot be asked for. But NVIDIA's driver gives each layer an equal share of the size, with no
    /// padding at the end. A like image with very many layers would show if that were not so.
    fn measure_layers(&self, side: &CudaSide) -> Result<u64> {
        let (next, most) = (&*side.next, side.driver.properties.limits.max_image_array_layers);
        let (stride, others) = (self.size(next) / u64::from(self.layers), if self.layers == most { 2 } else { most });
        if self.size_with_layers(next, others)? != u64::from(others) * stride {
            return Err(Error::refused("it shows some of its image's layers, and the driver hides where they lie"));
        }
        Ok(stride)
    }

    fn size_with_layers(&self, next: &Next, layers: u32) -> Result<u64> {
        let mut external =
            vk::ExternalMemoryImageCreateInfo::default().handle_types(vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD);
        let info = vk::ImageCreateInfo::default()
            .flags(self.flags & !vk::ImageCreateFlags::CUBE_COMPATIBLE)
            .image_type(self.kind)
            .format(self.format)
            .extent(self.extent)
            .mip_levels(self.levels)
            .array_layers(layers)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(self.usage)
            .push_next(&mut external);
        // SAFETY: the driver has made such an image with other layers, and nothing else sees this one.
        unsafe {
            let image = next.core.create_image(&info, None).context("measuring its image's layers")?;
            let size = next.core.get_image_memory_requirements(image).size;
            next.core.destroy_image(image, None);
            Ok(size)
        }
    }
}
