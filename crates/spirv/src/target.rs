//! What a device can do.

use cuvee_ssa::expand::Subnormals;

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
    /// The most local memory of a thread's that the driver's compiler takes. More is kept in a buffer.
    pub local_bytes: u32,
    /// `maxPushConstantsSize`, or [`MAX_PUSH_BYTES`](crate::MAX_PUSH_BYTES) if that is less.
    pub push_bytes: u32,
    /// `maxComputeWorkGroupCount[0]`. If it is less than CUDA's limit, a launch may be several dispatches.
    pub groups_in_x: u32,
    pub capabilities: Capabilities,
    /// From [`find_cooperative_matrices`](crate::find_cooperative_matrices). With none, products are made of shuffles.
    pub matrices: Vec<crate::CooperativeMatrix>,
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
        /// A barrier can hold one subgroup alone. If not, the lanes of a subgroup never run ahead of each other.
        const SUBGROUP_BARRIERS = 1 << 31;
        /// The driver keeps an array of some dozens of words in registers, even if each access then has to test them all.
        const HOARDS_ARRAYS = 1 << 27;
        /// A vector of two words can be cast to 64 bits.
        const WIDE_CASTS = 1 << 26;
        /// `cooperativeMatrix`, `shaderFloat16` and `shaderInt8`. It says what may be probed for [`Target::matrices`].
        const COOPERATIVE_MATRICES = 1 << 28;
        /// `shaderBFloat16Type` and `shaderBFloat16CooperativeMatrix`, likewise.
        const BFLOAT16_MATRICES = 1 << 29;

        /// `shaderSignedZeroInfNanPreserveFloat32` and `shaderRoundingModeRTEFloat32`.
        const FLOAT32_CONTROLS = 1 << 32;
        /// The same two for `Float64`.
        const FLOAT64_CONTROLS = 1 << 33;
        /// The same two for `Float16`, and `shaderFloat16`. Its subnormals are kept, when asked or unasked.
        const FLOAT16 = 1 << 34;
        /// `shaderDenormPreserveFloat16`.
        const KEEP_SUBNORMALS_16 = 1 << 35;
        /// `shaderDenormPreserveFloat32`.
        const KEEP_SUBNORMALS_32 = 1 << 36;
        /// `shaderDenormPreserveFloat64`.
        const KEEP_SUBNORMALS_64 = 1 << 37;
        /// `shaderDenormFlushToZeroFloat32`, whatever the other widths do.
        const FLUSH_SUBNORMALS_32 = 1 << 38;
        /// Unless asked to keep them, the driver is known to flush single-precision subnormals.
        const FLUSHES_UNASKED = 1 << 39;
        /// `shaderFmaFloat32`, and `shaderFmaFloat16` and `shaderFmaFloat64` where it has those widths.
        const FMA = 1 << 40;
        /// The driver is known to round GLSL's `Fma` only once, in single and double precision.
        const FUSES_GLSL_FMA = 1 << 41;
        /// The same for half precision.
        const FUSES_GLSL_FMA_16 = 1 << 42;
        /// The driver's `NMin` and `NMax` are known to count -0 as less than +0.
        const ORDERS_ZEROS = 1 << 43;
        /// `shaderIntegerDotProduct`.
        const DOT_PRODUCTS = 1 << 44;
        /// The hardware is known to reach [`Accuracy::Roots`](cuvee_ssa::expand::Accuracy).
        const ACCURATE_ROOTS = 1 << 45;
        /// Likewise, `Accuracy::Powers`.
        const ACCURATE_POWERS = 1 << 46;
        /// The driver is NVIDIA's own. It reaches `Accuracy::Nvidia`, rounds to nearest unasked, and flushes
        /// single-precision subnormals only in some instructions.
        const NVIDIA_COMPILER = 1 << 47;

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
            local_bytes: u32::MAX,
            push_bytes: crate::MAX_PUSH_BYTES as u32,
            groups_in_x: i32::MAX as u32,
            capabilities: Capabilities::all(),
            matrices: Vec::new(),
        }
    }

    /// What a shader's single-precision arithmetic does with subnormals.
    pub(crate) fn subnormals(&self) -> Subnormals {
        if self.has(Capabilities::KEEP_SUBNORMALS_32) {
            Subnormals::Kept
        } else if self.has(Capabilities::FLUSH_SUBNORMALS_32) || self.has(Capabilities::FLUSHES_UNASKED) {
            Subnormals::Flushed
        } else if self.has(Capabilities::NVIDIA_COMPILER) {
            Subnormals::FlushedByFma
        } else {
            Subnormals::Unknown
        }
    }

    pub fn has(&self, capabilities: Capabilities) -> bool {
        self.capabilities.contains(capabilities)
    }
}
