//! What a device can do.

/// Every target takes SPIR-V 1.5, and has these enabled: `bufferDeviceAddress`, `shaderInt64`, `vulkanMemoryModel` with
/// its device scope, `storageBuffer8BitAccess` and `storageBuffer16BitAccess`. Its compute stage has the basic, vote,
/// ballot and shuffle subgroup operations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The width of the full subgroups that a shader gets if it [asks](crate::Interface::needs_subgroups): a power of
    /// two from 4 to 64. 32 is best.
    pub subgroup_width: u32,
    /// The most invocations in a one-dimensional workgroup, at that width too. At least 128.
    pub invocations: u32,
    /// `maxComputeSharedMemorySize`.
    pub shared_bytes: u32,
    /// `maxPushConstantsSize`, or [`MAX_PUSH_BYTES`](crate::MAX_PUSH_BYTES) if that is less.
    pub push_bytes: u32,
    /// `maxComputeWorkGroupCount[0]`. If it is less than CUDA's limit, a launch may be several dispatches.
    pub groups_in_x: u32,
    pub capabilities: Capabilities,
}

bitflags::bitflags! {
    /// What a device may lack. A flag is set only if the feature is enabled, and works.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u64 {
        /// `shaderFloat64`.
        const FLOAT64 = 1;
        /// `workgroupMemoryExplicitLayout` with its 8-bit and 16-bit access, and `shaderInt8` and `shaderInt16`.
        const EXPLICIT_SHARED_LAYOUT = 1 << 1;
        /// `shaderBufferInt64Atomics`.
        const BUFFER_INT64_ATOMICS = 1 << 2;
        /// `shaderSharedInt64Atomics`.
        const SHARED_INT64_ATOMICS = 1 << 3;
        /// `shaderBufferFloat32AtomicAdd`.
        const BUFFER_FLOAT32_ATOMIC_ADD = 1 << 4;
        /// `shaderSharedFloat32AtomicAdd`.
        const SHARED_FLOAT32_ATOMIC_ADD = 1 << 5;
        /// `shaderBufferFloat64AtomicAdd`.
        const BUFFER_FLOAT64_ATOMIC_ADD = 1 << 6;
        /// `VK_SUBGROUP_FEATURE_ARITHMETIC_BIT`.
        const SUBGROUP_ARITHMETIC = 1 << 7;
        /// `shaderSubgroupClock`.
        const SUBGROUP_CLOCK = 1 << 8;
        /// `shaderDeviceClock`.
        const DEVICE_CLOCK = 1 << 9;
        /// `shaderMaximalReconvergence`.
        const MAXIMAL_RECONVERGENCE = 1 << 10;

        /// The device has [image handles](crate::images): arrays of descriptors that any thread may index, cube arrays,
        /// `shaderImageGatherExtended` and `VK_KHR_format_feature_flags2`. Without them, every handle is a fault.
        const IMAGE_HANDLES = 1 << 48;
        /// `maintenance8`.
        const COMPUTED_TEXEL_OFFSETS = 1 << 49;
        /// Texels are read and written by their descriptor's format, whatever type the shader declares.
        const UNTYPED_TEXELS = 1 << 50;
    }
}

impl Target {
    /// A current desktop GPU, for a tool that has no device to ask.
    pub fn typical() -> Self {
        Self {
            subgroup_width: 32,
            invocations: 1024,
            shared_bytes: 48 << 10,
            push_bytes: crate::MAX_PUSH_BYTES as u32,
            groups_in_x: i32::MAX as u32,
            capabilities: Capabilities::all(),
        }
    }

    pub fn has(&self, capabilities: Capabilities) -> bool {
        self.capabilities.contains(capabilities)
    }
}
