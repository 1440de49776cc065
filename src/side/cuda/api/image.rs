//! Arrays that lie over a Vulkan image's memory, and the texture and surface objects that kernels take.

use std::{
    mem,
    os::fd::{AsRawFd, IntoRawFd, OwnedFd},
    ptr,
    sync::Arc,
};

use cudarc::driver::sys::*;
use cuvee_ptx::remap::Source;
use parking_lot::Mutex;

use super::{
    Context,
    table::{Raw, output},
};
use crate::error::{Error, Result};

/// A whole Vulkan allocation, imported so that arrays can be mapped from it.
pub struct ExternalMemory {
    context: Arc<Context>,
    raw: Raw<CUextMemory_st>,
    size: u64,
    /// Where it is mapped as plain bytes, once that has been asked for.
    address: Mutex<Option<u64>>,
}

impl ExternalMemory {
    pub fn import(context: &Arc<Context>, memory: OwnedFd, size: u64, dedicated: bool) -> Result<Self> {
        let api = context.enter()?;
        let description = CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
            type_: CUexternalMemoryHandleType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
            handle: CUDA_EXTERNAL_MEMORY_HANDLE_DESC_st__bindgen_ty_1 { fd: memory.as_raw_fd() },
            size,
            flags: if dedicated { CUDA_EXTERNAL_MEMORY_DEDICATED } else { 0 },
            reserved: [0; 16],
        };
        // SAFETY: the descriptor is open.
        let raw = output(|raw| unsafe { api.cuImportExternalMemory(raw, &description) })?;
        // Only a successful import takes the descriptor.
        let _ = memory.into_raw_fd();
        Ok(Self { context: context.clone(), raw: Raw(raw), size, address: Mutex::default() })
    }

    /// An address at which kernels see its bytes.
    pub fn address(&self) -> Result<u64> {
        let mut address = self.address.lock();
        if let Some(address) = *address {
            return Ok(address);
        }
        let api = self.context.enter()?;
        let whole = CUDA_EXTERNAL_MEMORY_BUFFER_DESC { offset: 0, size: self.size, flags: 0, reserved: [0; 16] };
        // SAFETY: the import is live.
        Ok(*address.insert(output(|out| unsafe { api.cuExternalMemoryGetMappedBuffer(out, self.raw.0, &whole) })?))
    }
}

impl Drop for ExternalMemory {
    fn drop(&mut self) {
        if let Some(address) = *self.address.get_mut() {
            // SAFETY: this frees a mapped buffer.
            self.context.release(|api| unsafe { api.cuMemFree_v2(address) });
        }
        // SAFETY: each array holds a reference to the import, so they are gone.
        self.context.release(|api| unsafe { api.cuDestroyExternalMemory(self.raw.0) });
    }
}

/// Where one level of an array lies in host memory. softcuda takes a list of these.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Placement {
    pub address: u64,
    pub row_pitch: u64,
    /// From one layer or plane to the next.
    pub slice_pitch: u64,
}

/// A mipmapped array.
pub struct Array {
    context: Arc<Context>,
    raw: Raw<CUmipmappedArray_st>,
    _memory: Option<Arc<ExternalMemory>>,
}

impl Array {
    pub fn in_external(
        memory: &Arc<ExternalMemory>,
        offset: u64,
        shape: CUDA_ARRAY3D_DESCRIPTOR,
        levels: u32,
    ) -> Result<Self> {
        let api = memory.context.enter()?;
        let description = CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
            offset,
            arrayDesc: shape,
            numLevels: levels,
            reserved: [0; 16],
        };
        // SAFETY: the import is live, and the driver checks that the array fits in it.
        let raw =
            output(|raw| unsafe { api.cuExternalMemoryGetMappedMipmappedArray(raw, memory.raw.0, &description) })?;
        Ok(Self { context: memory.context.clone(), raw: Raw(raw), _memory: Some(memory.clone()) })
    }

    /// The memory must be registered. softcuda checks that when a kernel uses the array.
    ///
    /// `widths` divides a texel's bits among its channels otherwise than the shape's format does.
    pub fn in_host(
        context: &Arc<Context>,
        levels: &[Placement],
        shape: CUDA_ARRAY3D_DESCRIPTOR,
        swizzle: [Source; 4],
        widths: Option<&[u8; 4]>,
    ) -> Result<Self> {
        let api = context.enter()?;
        let swizzle = swizzle.map(|source| match source {
            Source::Index(channel) => channel,
            Source::Zero => 4,
            Source::One => 5,
        });
        let widths = widths.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the count is that of the list, and the widths may be null.
        let raw = output(|raw| unsafe {
            api.cuveeSoftcudaMapArray_v2(raw, &shape, levels.as_ptr(), levels.len() as u32, &swizzle, widths)
        })?;
        Ok(Self { context: context.clone(), raw: Raw(raw), _memory: None })
    }

    /// One level, or all of them.
    fn resource(&self, level: Option<u32>) -> Result<CUDA_RESOURCE_DESC> {
        // SAFETY: all zeros is a valid description, and the array is live.
        unsafe {
            let mut resource: CUDA_RESOURCE_DESC = mem::zeroed();
            if let Some(level) = level {
                let api = self.context.enter()?;
                resource.res.array.hArray = output(|array| api.cuMipmappedArrayGetLevel(array, self.raw.0, level))?;
            } else {
                resource.resType = CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
                resource.res.mipmap.hMipmappedArray = self.raw.0;
            }
            Ok(resource)
        }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        // SAFETY: each object holds a reference to its array, so they are gone.
        self.context.release(|api| unsafe { api.cuMipmappedArrayDestroy(self.raw.0) });
    }
}

/// The levels of an array that a texture shows.
pub enum Levels {
    One(u32),
    All,
    Some(CUDA_RESOURCE_VIEW_DESC),
}

/// A texture object or a surface object.
pub struct ImageObject {
    array: Arc<Array>,
    raw: u64,
    is_texture: bool,
}

impl ImageObject {
    pub fn texture(array: Arc<Array>, levels: &Levels, sampling: &CUDA_TEXTURE_DESC) -> Result<Self> {
        let (resource, view) = match levels {
            Levels::One(level) => (array.resource(Some(*level))?, ptr::null()),
            Levels::All => (array.resource(None)?, ptr::null()),
            Levels::Some(view) => (array.resource(None)?, ptr::from_ref(view)),
        };
        let api = array.context.enter()?;
        // SAFETY: the array is live, and the view may be null.
        let raw = output(|raw| unsafe { api.cuTexObjectCreate(raw, &resource, sampling, view) })?;
        drop(api);
        Self { array, raw, is_texture: true }.checked()
    }

    pub fn surface(array: Arc<Array>, level: u32) -> Result<Self> {
        let (resource, api) = (array.resource(Some(level))?, array.context.enter()?);
        // SAFETY: the array is live.
        let raw = output(|raw| unsafe { api.cuSurfObjectCreate(raw, &resource) })?;
        drop(api);
        Self { array, raw, is_texture: false }.checked()
    }

    fn checked(self) -> Result<Self> {
        match u32::try_from(self.raw) {
            Ok(1..) => Ok(self),
            _ => Err(Error::refused(format!("CUDA gave the handle {:#x}, which is not from 1 to 2^32 - 1", self.raw))),
        }
    }

    /// Never 0.
    pub fn handle(&self) -> u32 {
        self.raw as u32
    }
}

impl Drop for ImageObject {
    fn drop(&mut self) {
        // SAFETY: the object is live, and of this kind.
        self.array.context.release(|api| unsafe {
            if self.is_texture { api.cuTexObjectDestroy(self.raw) } else { api.cuSurfObjectDestroy(self.raw) }
        });
    }
}
