//! Descriptor heaps, which are newer than ash, and the handles that stand for places in them.

use std::ffi::{CStr, c_void};
use std::ptr;

use anyhow::{Context as _, Result};
use cuvee_client::ash::{Device, khr, nvx::image_view_handle};
use cuvee_client::vk::{self, DescriptorType, StructureType as Tag};
use cuvee_client::{Buffer, Commands, Place};

use super::picture::Picture;
use super::probe::{Handle, Prober};
use super::require;
use crate::context::Context;

const EXTENSION: &CStr = c"VK_EXT_descriptor_heap";
/// The descriptors in each heap.
pub const PLACES: u64 = 16;

/// A struct with a chain. `T` has the rest of its members.
#[repr(C)]
struct Chained<T>(Tag, *const c_void, T);

impl<T> Chained<T> {
    fn new(tag: i32, members: T) -> Self {
        Self(Tag::from_raw(1_000_135_000 + tag), ptr::null(), members)
    }
}

#[repr(C)]
struct Pair<A, B>(A, B);

type Features = Chained<[vk::Bool32; 2]>;
// SAFETY: it is laid out as `VkPhysicalDeviceDescriptorHeapFeaturesEXT`.
unsafe impl vk::ExtendsDeviceCreateInfo for Features {}

/// Each array is for samplers, and then for resources.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Limits {
    alignments: [u64; 2],
    _largest: [u64; 2],
    /// For samplers without embedded ones, with them, and for resources.
    reserved: [u64; 3],
    strides: [u64; 2],
    _rest: [u64; 8],
}

impl Default for Chained<Limits> {
    fn default() -> Self {
        Self::new(8, Limits::default())
    }
}

// SAFETY: it is laid out as `VkPhysicalDeviceDescriptorHeapPropertiesEXT`.
unsafe impl vk::ExtendsPhysicalDeviceProperties2 for Chained<Limits> {}

/// A device that has image handles and heaps.
pub(crate) fn prober(cx: &Context) -> Result<Prober<'_>> {
    require(cx.adapter()?.offers(EXTENSION), "the device has no descriptor heaps")?;
    let extensions = [EXTENSION, khr::maintenance5::NAME, c"VK_KHR_shader_untyped_pointers"];
    Prober::with(cx, &extensions, &mut [&mut Features::new(9, [vk::TRUE, vk::FALSE])])
}

/// What `vkGetDeviceCombinedImageSamplerIndexNVX` gives.
pub(crate) fn combined_index(prober: &Prober<'_>, image: u64, sampler: u64) -> Result<u64> {
    type Query = unsafe extern "system" fn(vk::Device, u64, u64) -> u64;
    // SAFETY: this is the command's type, and any indices are valid.
    unsafe {
        let query: Query = prober.command(c"vkGetDeviceCombinedImageSamplerIndexNVX")?;
        Ok(query(Device::handle(prober), image, sampler))
    }
}

/// The handle for these places, where views like those of `picture` will be. Ends the case before revision 4.
pub(crate) fn handle(
    cx: &Context,
    prober: &Prober<'_>,
    picture: &Picture,
    [image, sampler]: [u64; 2],
) -> Result<Handle> {
    let revision = prober.adapter().revision(image_view_handle::NAME);
    cx.require_supplied(revision >= Some(4), "the extension is older than revision 4")?;
    let unused = prober.handle(&picture.whole(), DescriptorType::SAMPLED_IMAGE, None)?;
    Ok(Handle { value: combined_index(prober, image, sampler)?, ..unused })
}

type Bind = unsafe extern "system" fn(vk::CommandBuffer, &Chained<[u64; 4]>);
type Write = unsafe extern "system" fn(vk::Device, u32, *const c_void, &Pair<*mut u8, usize>) -> vk::Result;

/// A heap of samplers or of resources, which starts as zeros some way into its buffer.
pub struct Heap {
    pub buffer: Buffer,
    device: vk::Device,
    start: u64,
    stride: u64,
    /// Its address and size, and the offset and size of its reserved range.
    ranges: [u64; 4],
    bind: Bind,
    write: Write,
}

impl Heap {
    pub(crate) fn of_samplers(prober: &Prober<'_>) -> Result<Self> {
        Self::new(prober, 0, [c"vkCmdBindSamplerHeapEXT", c"vkWriteSamplerDescriptorsEXT"])
    }

    pub(crate) fn of_resources(prober: &Prober<'_>) -> Result<Self> {
        Self::new(prober, 1, [c"vkCmdBindResourceHeapEXT", c"vkWriteResourceDescriptorsEXT"])
    }

    fn new(prober: &Prober<'_>, kind: usize, [bind, write]: [&CStr; 2]) -> Result<Self> {
        let limits = prober.adapter().query::<Chained<Limits>>().2;
        let (alignment, stride, reserved) = (limits.alignments[kind], limits.strides[kind], limits.reserved[2 * kind]);
        let used = (PLACES * stride).next_multiple_of(alignment);
        let usage = vk::BufferUsageFlags::from_raw(1 << 28) | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
        let buffer = prober.buffer_with(&Buffer::info(2 * alignment + used + reserved).usage(usage), Place::Host)?;
        buffer.write(&vec![0u8; buffer.size() as usize])?;
        let address = (buffer.address() + 1).next_multiple_of(alignment);
        let (start, ranges) = (address - buffer.address(), [address, used + reserved, used, reserved]);
        // SAFETY: these are the commands' types.
        let (bind, write) = unsafe { (prober.command(bind)?, prober.command(write)?) };
        Ok(Self { buffer, device: Device::handle(prober), start, stride, ranges, bind, write })
    }

    pub fn bind(&self, commands: &Commands) {
        // SAFETY: the buffer is recording, and the ranges meet the device's limits.
        unsafe { (self.bind)(commands.handle(), &Chained::new(3, self.ranges)) }
    }

    pub fn put_image(&self, index: u64, kind: DescriptorType, view: &vk::ImageViewCreateInfo<'_>) -> Result<()> {
        let image = Chained::new(1, Pair(view, vk::ImageLayout::GENERAL));
        self.put(index, &Chained::new(2, Pair(kind, &image)))
    }

    pub fn put_sampler(&self, index: u64, sampler: &vk::SamplerCreateInfo<'_>) -> Result<()> {
        self.put(index, sampler)
    }

    /// As vkd3d-proton does, it has the descriptor written elsewhere, and copies it.
    fn put<T>(&self, index: u64, info: &T) -> Result<()> {
        assert!(index < PLACES);
        let mut bytes = vec![0; self.stride as usize];
        let heap = self.buffer.mapped().context("the heap is not mapped")?;
        // SAFETY: `info` describes a descriptor for this kind of heap, which fits a stride. The place is inside the mapping.
        unsafe {
            (self.write)(self.device, 1, ptr::from_ref(info).cast(), &Pair(bytes.as_mut_ptr(), bytes.len()))
                .result()?;
            heap.add((self.start + index * self.stride) as usize).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        Ok(())
    }
}
