//! The device features that the layer uses, as data: one table serves both to ask for them and to enable them.

use std::{ffi::CStr, mem::offset_of};

use ash::{
    ext, khr,
    vk::{self, TaggedStructure},
};

use super::VulkanDriver;
use crate::{
    chain::{Chain, Flag},
    next::NextInstance,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    /// As the specification spells it.
    pub name: &'static str,
    /// `None` for a feature of Vulkan 1.2 or older.
    pub extension: Option<&'static CStr>,
    /// Its place in a struct of its own.
    pub own: Flag,
    /// Its place in the struct of a whole version of Vulkan. A chain may not have both structs.
    pub in_version: Option<Flag>,
}

const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";

/// ash's, and those that are newer.
mod structs {
    pub use ash::vk::*;

    #[repr(C)]
    pub struct PhysicalDeviceMaintenance8FeaturesKHR {
        header: BaseOutStructure<'static>,
        pub maintenance8: Bool32,
    }

    impl PhysicalDeviceMaintenance8FeaturesKHR {
        pub const STRUCTURE_TYPE: StructureType = StructureType::from_raw(1_000_574_000);
    }

    #[repr(C)]
    pub struct PhysicalDeviceShaderBfloat16FeaturesKHR {
        header: BaseOutStructure<'static>,
        pub shader_b_float16_type: Bool32,
        shader_b_float16_dot_product: Bool32,
        pub shader_b_float16_cooperative_matrix: Bool32,
    }

    impl PhysicalDeviceShaderBfloat16FeaturesKHR {
        pub const STRUCTURE_TYPE: StructureType = StructureType::from_raw(1_000_141_000);
    }
}

macro_rules! flag {
    ($owner:ident, $($member:ident).+) => {
        Flag {
            s_type: structs::$owner::STRUCTURE_TYPE,
            struct_size: size_of::<structs::$owner>(),
            offset: offset_of!(structs::$owner, $($member).+),
        }
    };
}

/// Each line is `CONSTANT = "name", Struct.member`, then `in` the struct of a version, and `from` an extension.
macro_rules! features {
    ($($constant:ident = $name:literal, $owner:ident.$($member:ident).+ $(, in $version:ident.$same:ident)? $(, from $extension:expr)?;)*) => {
        impl Feature {
            $(pub const $constant: Self = Self {
                name: $name,
                extension: features!(@option $($extension)?),
                own: flag!($owner, $($member).+),
                in_version: features!(@option $(flag!($version, $same))?),
            };)*
            pub const ALL: &[Self] = &[$(Self::$constant,)* Self::FMA_16, Self::FMA_32, Self::FMA_64];
        }
    };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
}

features! {
    INT16 = "shaderInt16", PhysicalDeviceFeatures2.features.shader_int16;
    INT64 = "shaderInt64", PhysicalDeviceFeatures2.features.shader_int64;
    FLOAT64 = "shaderFloat64", PhysicalDeviceFeatures2.features.shader_float64;
    STORAGE_16_BIT = "storageBuffer16BitAccess", PhysicalDevice16BitStorageFeatures.storage_buffer16_bit_access,
        in PhysicalDeviceVulkan11Features.storage_buffer16_bit_access;
    STORAGE_8_BIT = "storageBuffer8BitAccess", PhysicalDevice8BitStorageFeatures.storage_buffer8_bit_access,
        in PhysicalDeviceVulkan12Features.storage_buffer8_bit_access;
    INT8 = "shaderInt8", PhysicalDeviceShaderFloat16Int8Features.shader_int8,
        in PhysicalDeviceVulkan12Features.shader_int8;
    FLOAT16 = "shaderFloat16", PhysicalDeviceShaderFloat16Int8Features.shader_float16,
        in PhysicalDeviceVulkan12Features.shader_float16;
    DOT_PRODUCTS = "shaderIntegerDotProduct", PhysicalDeviceShaderIntegerDotProductFeatures.shader_integer_dot_product,
        in PhysicalDeviceVulkan13Features.shader_integer_dot_product, from khr::shader_integer_dot_product::NAME;
    ADDRESSES = "bufferDeviceAddress", PhysicalDeviceBufferDeviceAddressFeatures.buffer_device_address,
        in PhysicalDeviceVulkan12Features.buffer_device_address;
    CHOSEN_ADDRESSES = "bufferDeviceAddressCaptureReplay",
        PhysicalDeviceBufferDeviceAddressFeatures.buffer_device_address_capture_replay,
        in PhysicalDeviceVulkan12Features.buffer_device_address_capture_replay;
    TIMELINES = "timelineSemaphore", PhysicalDeviceTimelineSemaphoreFeatures.timeline_semaphore,
        in PhysicalDeviceVulkan12Features.timeline_semaphore;
    HOST_QUERY_RESET = "hostQueryReset", PhysicalDeviceHostQueryResetFeatures.host_query_reset,
        in PhysicalDeviceVulkan12Features.host_query_reset;
    COMPILER_STATISTICS = "pipelineExecutableInfo",
        PhysicalDevicePipelineExecutablePropertiesFeaturesKHR.pipeline_executable_info,
        from khr::pipeline_executable_properties::NAME;
    MEMORY_MODEL = "vulkanMemoryModel", PhysicalDeviceVulkanMemoryModelFeatures.vulkan_memory_model,
        in PhysicalDeviceVulkan12Features.vulkan_memory_model;
    DEVICE_SCOPE = "vulkanMemoryModelDeviceScope", PhysicalDeviceVulkanMemoryModelFeatures.vulkan_memory_model_device_scope,
        in PhysicalDeviceVulkan12Features.vulkan_memory_model_device_scope;
    BUFFER_INT64_ATOMICS = "shaderBufferInt64Atomics", PhysicalDeviceShaderAtomicInt64Features.shader_buffer_int64_atomics,
        in PhysicalDeviceVulkan12Features.shader_buffer_int64_atomics;
    SHARED_INT64_ATOMICS = "shaderSharedInt64Atomics", PhysicalDeviceShaderAtomicInt64Features.shader_shared_int64_atomics,
        in PhysicalDeviceVulkan12Features.shader_shared_int64_atomics;
    SUBGROUP_SIZE_CONTROL = "subgroupSizeControl", PhysicalDeviceSubgroupSizeControlFeatures.subgroup_size_control,
        in PhysicalDeviceVulkan13Features.subgroup_size_control, from ext::subgroup_size_control::NAME;
    FULL_SUBGROUPS = "computeFullSubgroups", PhysicalDeviceSubgroupSizeControlFeatures.compute_full_subgroups,
        in PhysicalDeviceVulkan13Features.compute_full_subgroups, from ext::subgroup_size_control::NAME;
    EXPLICIT_LAYOUT = "workgroupMemoryExplicitLayout",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout,
        from khr::workgroup_memory_explicit_layout::NAME;
    EXPLICIT_LAYOUT_8_BIT = "workgroupMemoryExplicitLayout8BitAccess",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout8_bit_access,
        from khr::workgroup_memory_explicit_layout::NAME;
    EXPLICIT_LAYOUT_16_BIT = "workgroupMemoryExplicitLayout16BitAccess",
        PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR.workgroup_memory_explicit_layout16_bit_access,
        from khr::workgroup_memory_explicit_layout::NAME;
    BUFFER_FLOAT32_ADD = "shaderBufferFloat32AtomicAdd",
        PhysicalDeviceShaderAtomicFloatFeaturesEXT.shader_buffer_float32_atomic_add, from ext::shader_atomic_float::NAME;
    SHARED_FLOAT32_ADD = "shaderSharedFloat32AtomicAdd",
        PhysicalDeviceShaderAtomicFloatFeaturesEXT.shader_shared_float32_atomic_add, from ext::shader_atomic_float::NAME;
    BUFFER_FLOAT64_ADD = "shaderBufferFloat64AtomicAdd",
        PhysicalDeviceShaderAtomicFloatFeaturesEXT.shader_buffer_float64_atomic_add, from ext::shader_atomic_float::NAME;
    CUBE_ARRAYS = "imageCubeArray", PhysicalDeviceFeatures2.features.image_cube_array;
    GATHER_OFFSETS = "shaderImageGatherExtended", PhysicalDeviceFeatures2.features.shader_image_gather_extended;
    INDEXED_TEXTURES = "shaderSampledImageArrayDynamicIndexing",
        PhysicalDeviceFeatures2.features.shader_sampled_image_array_dynamic_indexing;
    INDEXED_SURFACES = "shaderStorageImageArrayDynamicIndexing",
        PhysicalDeviceFeatures2.features.shader_storage_image_array_dynamic_indexing;
    DIVERGENT_TEXTURES = "shaderSampledImageArrayNonUniformIndexing",
        PhysicalDeviceDescriptorIndexingFeatures.shader_sampled_image_array_non_uniform_indexing,
        in PhysicalDeviceVulkan12Features.shader_sampled_image_array_non_uniform_indexing;
    DIVERGENT_SURFACES = "shaderStorageImageArrayNonUniformIndexing",
        PhysicalDeviceDescriptorIndexingFeatures.shader_storage_image_array_non_uniform_indexing,
        in PhysicalDeviceVulkan12Features.shader_storage_image_array_non_uniform_indexing;
    LATE_TEXTURES = "descriptorBindingSampledImageUpdateAfterBind",
        PhysicalDeviceDescriptorIndexingFeatures.descriptor_binding_sampled_image_update_after_bind,
        in PhysicalDeviceVulkan12Features.descriptor_binding_sampled_image_update_after_bind;
    LATE_SURFACES = "descriptorBindingStorageImageUpdateAfterBind",
        PhysicalDeviceDescriptorIndexingFeatures.descriptor_binding_storage_image_update_after_bind,
        in PhysicalDeviceVulkan12Features.descriptor_binding_storage_image_update_after_bind;
    UPDATES_WHILE_PENDING = "descriptorBindingUpdateUnusedWhilePending",
        PhysicalDeviceDescriptorIndexingFeatures.descriptor_binding_update_unused_while_pending,
        in PhysicalDeviceVulkan12Features.descriptor_binding_update_unused_while_pending;
    PARTLY_BOUND_SETS = "descriptorBindingPartiallyBound",
        PhysicalDeviceDescriptorIndexingFeatures.descriptor_binding_partially_bound,
        in PhysicalDeviceVulkan12Features.descriptor_binding_partially_bound;
    VARIABLE_SETS = "descriptorBindingVariableDescriptorCount",
        PhysicalDeviceDescriptorIndexingFeatures.descriptor_binding_variable_descriptor_count,
        in PhysicalDeviceVulkan12Features.descriptor_binding_variable_descriptor_count;
    UNSIZED_DESCRIPTOR_ARRAYS = "runtimeDescriptorArray",
        PhysicalDeviceDescriptorIndexingFeatures.runtime_descriptor_array,
        in PhysicalDeviceVulkan12Features.runtime_descriptor_array;
    MAINTENANCE_8 = "maintenance8", PhysicalDeviceMaintenance8FeaturesKHR.maintenance8, from c"VK_KHR_maintenance8";
    SUBGROUP_CLOCK = "shaderSubgroupClock", PhysicalDeviceShaderClockFeaturesKHR.shader_subgroup_clock,
        from khr::shader_clock::NAME;
    DEVICE_CLOCK = "shaderDeviceClock", PhysicalDeviceShaderClockFeaturesKHR.shader_device_clock,
        from khr::shader_clock::NAME;
    MAXIMAL_RECONVERGENCE = "shaderMaximalReconvergence",
        PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR.shader_maximal_reconvergence,
        from khr::shader_maximal_reconvergence::NAME;
    COOPERATIVE_MATRICES = "cooperativeMatrix", PhysicalDeviceCooperativeMatrixFeaturesKHR.cooperative_matrix,
        from khr::cooperative_matrix::NAME;
    BFLOAT16 = "shaderBFloat16Type", PhysicalDeviceShaderBfloat16FeaturesKHR.shader_b_float16_type, from BFLOAT16_EXTENSION;
    BFLOAT16_MATRICES = "shaderBFloat16CooperativeMatrix",
        PhysicalDeviceShaderBfloat16FeaturesKHR.shader_b_float16_cooperative_matrix, from BFLOAT16_EXTENSION;
}

impl Feature {
    pub const FMA_16: Self = Self::fma("shaderFmaFloat16", 0);
    pub const FMA_32: Self = Self::fma("shaderFmaFloat32", 1);
    pub const FMA_64: Self = Self::fma("shaderFmaFloat64", 2);

    const NEWER_THAN_GFXRECONSTRUCT_0: [Self; 8] = [
        Self::MAINTENANCE_8,
        Self::MAXIMAL_RECONVERGENCE,
        Self::COOPERATIVE_MATRICES,
        Self::BFLOAT16,
        Self::BFLOAT16_MATRICES,
        Self::FMA_16,
        Self::FMA_32,
        Self::FMA_64,
    ];

    /// A member of `VkPhysicalDeviceShaderFmaFeaturesKHR`, which is newer than ash.
    const fn fma(name: &'static str, member: usize) -> Self {
        let offset = size_of::<vk::BaseInStructure>() + member * size_of::<vk::Bool32>();
        let own = Flag { s_type: vk::StructureType::from_raw(1_000_579_000), struct_size: 32, offset };
        Self { name, extension: Some(c"VK_KHR_shader_fma"), own, in_version: None }
    }

    /// Those of [`Self::ALL`] that the device has.
    ///
    /// # Safety
    /// `handle` must belong to the live instance `next`, and have Vulkan 1.2.
    pub(super) unsafe fn query(next: &NextInstance, handle: vk::PhysicalDevice, driver: &VulkanDriver) -> Vec<Self> {
        let mut features: Vec<_> =
            Self::ALL.iter().copied().filter(|it| it.extension.is_none_or(|name| driver.lists(name))).collect();
        // Workaround "GFXReconstruct's wrappers": a command that it does not know goes down with its own handle in it,
        // and a create info's chain ends at the first such struct.
        if driver.is_behind_wrapping_gfxreconstruct() {
            features.retain(|feature| !Self::NEWER_THAN_GFXRECONSTRUCT_0.contains(feature));
        }
        let mut chain = Chain::default();
        chain.get_or_add::<vk::PhysicalDeviceFeatures2>();
        features.iter().for_each(|feature| _ = chain.flag(feature.own));
        let head = chain.head().cast_mut().cast();
        // SAFETY: the caller vouches for the handle. The chain is writable, and starts with the struct that is wanted.
        unsafe { (next.core.fp_v1_1().get_physical_device_features2)(handle, head) };
        features.retain(|feature| *chain.flag(feature.own) == vk::TRUE);
        features
    }
}
