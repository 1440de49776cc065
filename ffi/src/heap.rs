//! The part of `VK_EXT_descriptor_heap` that the layer reads. The extension is newer than ash.

use std::ffi::{CStr, c_void};

use ash::vk;

pub const NAME: &CStr = c"VK_EXT_descriptor_heap";
/// `VK_BUFFER_USAGE_DESCRIPTOR_HEAP_BIT_EXT`, which is the same bit in both kinds of flags.
pub const BUFFER_USAGE: u64 = 1 << 28;

/// `vkWriteResourceDescriptorsEXT` and `vkWriteSamplerDescriptorsEXT`.
pub type WriteDescriptors<Info> =
    unsafe extern "system" fn(vk::Device, u32, *const Info, *const HostRange) -> vk::Result;
pub type GetDescriptorSize = unsafe extern "system" fn(vk::PhysicalDevice, vk::DescriptorType) -> u64;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct HostRange {
    pub address: *mut u8,
    pub size: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DeviceRange {
    pub address: u64,
    pub size: u64,
}

#[repr(C)]
pub struct ImageDescriptorInfo {
    pub s_type: vk::StructureType,
    pub p_next: *const c_void,
    pub view: *const vk::ImageViewCreateInfo<'static>,
    pub layout: vk::ImageLayout,
}

#[repr(C)]
pub struct ResourceDescriptorInfo {
    pub s_type: vk::StructureType,
    pub p_next: *const c_void,
    pub kind: vk::DescriptorType,
    /// One member of a union of pointers, which `kind` chooses from. It is null for a null descriptor.
    pub image: *const ImageDescriptorInfo,
}

#[repr(C)]
pub struct BindHeapInfo {
    pub s_type: vk::StructureType,
    pub p_next: *const c_void,
    pub heap_range: DeviceRange,
    pub reserved_offset: u64,
    pub reserved_size: u64,
}

/// `VkCommandBufferInheritanceDescriptorHeapInfoEXT`. Either pointer may be null.
#[repr(C)]
pub struct InheritedHeaps {
    pub s_type: vk::StructureType,
    pub p_next: *const c_void,
    pub samplers: *const BindHeapInfo,
    pub resources: *const BindHeapInfo,
}

// SAFETY: this is the struct's tag in vk.xml, and a test holds its size to the registry's.
unsafe impl vk::TaggedStructure for InheritedHeaps {
    const STRUCTURE_TYPE: vk::StructureType = vk::StructureType::from_raw(1_000_135_010);
}

/// `VkPhysicalDeviceDescriptorHeapPropertiesEXT`.
#[derive(Default)]
#[repr(C)]
pub struct Properties {
    s_type: vk::StructureType,
    p_next: usize,
    heap_limits: [u64; 7],
    /// What an index into the heap of samplers is multiplied by.
    pub sampler_descriptor_size: u64,
    /// The same for images.
    pub image_descriptor_size: u64,
    other_sizes: [u64; 6],
    counts_and_flags: [u32; 4],
}

impl Properties {
    pub fn empty() -> Self {
        Self { s_type: <Self as vk::TaggedStructure>::STRUCTURE_TYPE, ..Self::default() }
    }
}

// SAFETY: this is the struct's tag in vk.xml, and a test holds its size to the registry's.
unsafe impl vk::TaggedStructure for Properties {
    const STRUCTURE_TYPE: vk::StructureType = vk::StructureType::from_raw(1_000_135_008);
}

// SAFETY: vk.xml has it extend `VkPhysicalDeviceProperties2`.
unsafe impl vk::ExtendsPhysicalDeviceProperties2 for Properties {}
