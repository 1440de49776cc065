//! Imported memory and the arrays over it. As with NVIDIA's library, they keep their channels in order and read a
//! missing alpha as 0.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::ptr;

use ash::vk::{self, Handle};
use cudarc::driver::sys;
use parking_lot::Mutex;

use super::cuda::{INVALID_VALUE, softcuda};
use super::journal::require;
use super::vulkan::driver;
use super::{Words, at, call, give, gpu};

#[derive(Clone, Copy)]
struct Image {
    device: usize,
    layers: u64,
    has_levels: bool,
    is_volume: bool,
    /// Its memory, and its offset there.
    place: (usize, u64),
}

impl Image {
    /// The bytes of one layer, from lavapipe's size for all. With one level, its layers really lie so.
    fn share(&self, size: u64) -> u64 {
        const TILE_BYTES: u64 = 4096;
        size.div_ceil(self.layers).next_multiple_of(if self.has_levels { TILE_BYTES } else { 1 })
    }
}

struct Import {
    memory: usize,
    address: usize,
    size: usize,
}

static IMAGES: Mutex<BTreeMap<usize, Image>> = Mutex::new(BTreeMap::new());
/// By descriptor, which serves as the handle.
static IMPORTS: Mutex<BTreeMap<usize, Import>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The words must be the arguments of the Vulkan command `name`, which has succeeded.
pub(super) unsafe fn note(name: &str, [device, b, c, d, ..]: Words) {
    let mut images = IMAGES.lock();
    let mut bind = |image, place| images.get_mut(&image).into_iter().for_each(|image| image.place = place);
    // SAFETY: each arm reads the words as Vulkan declares that command's arguments.
    unsafe {
        match name {
            "vkBindImageMemory" => bind(b, (c, d as u64)),
            "vkBindImageMemory2" => {
                for info in std::slice::from_raw_parts(c as *const vk::BindImageMemoryInfo, b as u32 as usize) {
                    bind(info.image.as_raw() as usize, (info.memory.as_raw() as usize, info.memory_offset));
                }
            }
            "vkCreateImage" => {
                let info = at::<vk::ImageCreateInfo>(b);
                let (layers, is_volume) = (info.array_layers.into(), info.image_type == vk::ImageType::TYPE_3D);
                images.insert(
                    *at(d),
                    Image { device, layers, has_levels: info.mip_levels > 1, is_volume, place: (0, 0) },
                );
            }
            _ => {}
        }
    }
}

pub(super) fn forget(image: usize) {
    IMAGES.lock().remove(&image);
}

/// A GPU gives each layer an equal share of an image's bytes. lavapipe pads each level once for all layers.
pub(super) fn share_equally(image: usize, needs: &mut vk::MemoryRequirements) {
    if let Some(image) = IMAGES.lock().get(&image).filter(|image| image.layers > 1) {
        needs.size = image.layers * image.share(needs.size);
    }
}

/// This import takes the descriptor.
pub(super) unsafe fn import(out: usize, description: &sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC) -> usize {
    // SAFETY: the descriptor is an exported allocation of this size, and the mapping lives until `destroy`.
    unsafe {
        let (descriptor, size) = (description.handle.fd, description.size as usize);
        let Some(memory) = gpu::memory_in(&ManuallyDrop::new(File::from_raw_fd(descriptor))) else {
            return INVALID_VALUE;
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let address = libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, descriptor, 0) as usize;
        IMPORTS.lock().insert(descriptor as usize, Import { memory, address, size });
        softcuda("cuMemHostRegister_v2", &[address, size, 0]) | give(out, descriptor as usize)
    }
}

pub(super) fn address(handle: usize) -> usize {
    IMPORTS.lock()[&handle].address
}

/// Whether this is an import's address, which is freed without being an allocation.
pub(super) fn is_mapped(address: usize) -> bool {
    IMPORTS.lock().values().any(|import| import.address == address)
}

pub(super) unsafe fn destroy(handle: usize) -> usize {
    let Some(Import { address, size, .. }) = IMPORTS.lock().remove(&handle) else { return INVALID_VALUE };
    // SAFETY: the mapping and the descriptor are the import's own.
    unsafe {
        softcuda("cuMemHostUnregister", &[address]);
        libc::munmap(address as _, size);
        usize::from(!require(libc::close(handle as i32) == 0, "a descriptor that CUDA had taken was closed"))
    }
}

/// The offset says which image and layer is meant.
pub(super) unsafe fn map(out: usize, handle: usize, wanted: &sys::CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC) -> usize {
    let (imports, images) = (IMPORTS.lock(), IMAGES.lock());
    let import = &imports[&handle];
    let before = images.iter().filter(|(_, image)| image.place.0 == import.memory && image.place.1 <= wanted.offset);
    let Some((&handle, image)) = before.max_by_key(|(_, image)| image.place.1) else { return INVALID_VALUE };
    let (device, start) = (image.device, import.address as u64 + image.place.1);
    // SAFETY: the image is live. lavapipe lays out every image in rows, and says where, whatever its tiling.
    unsafe {
        let mut needs = vk::MemoryRequirements::default();
        call(driver(device, c"vkGetImageMemoryRequirements"), &[device, handle, &raw mut needs as usize]);
        let array_layer = ((wanted.offset - image.place.1) / image.share(needs.size)) as u32;
        let place = |mip_level| {
            let part = vk::ImageSubresource { aspect_mask: vk::ImageAspectFlags::COLOR, mip_level, array_layer };
            let mut layout = vk::SubresourceLayout::default();
            let arguments = [device, handle, &raw const part as usize, &raw mut layout as usize];
            call(driver(device, c"vkGetImageSubresourceLayout"), &arguments);
            [
                start + layout.offset,
                layout.row_pitch,
                if image.is_volume { layout.depth_pitch } else { layout.array_pitch },
            ]
        };
        let (levels, in_order): (Vec<_>, _) = ((0..wanted.numLevels).map(place).collect(), [0u8, 1, 2, 3]);
        let shape = &raw const wanted.arrayDesc as usize;
        softcuda(
            "cuveeSoftcudaMapArray",
            &[out, shape, levels.as_ptr() as usize, levels.len(), in_order.as_ptr() as usize],
        )
    }
}
