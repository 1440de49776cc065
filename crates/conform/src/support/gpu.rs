//! The kernels and shaders in `gpu/`, as `scripts/regenerate` compiled them.

/// Bytes with the alignment that they would have if they were read from a file to the heap.
#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

macro_rules! files {
    ($($name:ident = $file:literal,)*) => {
        $(pub const $name: &[u8] = &Aligned(*include_bytes!(concat!("../../gpu/", $file))).0;)*
    };
}

/// NVIDIA's driver ignores the size of PTX and reads up to a NUL, so each text ends with one.
macro_rules! texts {
    ($($name:ident = $file:literal,)*) => {
        $(pub const $name: &[u8] = concat!(include_str!(concat!("../../gpu/", $file)), "\0").as_bytes();)*
    };
}

/// `STEP` without its NUL.
pub const STEP_TEXT: &str = include_str!("../../gpu/step.ptx");

texts! {
    ARGUMENTS = "arguments.ptx",
    BROKEN = "broken.ptx",
    CLOCK = "clock.ptx",
    CLUSTER = "cluster.ptx",
    HEAP = "heap.ptx",
    IMAGE_COUNTS = "image_counts.ptx",
    IMAGES = "images.ptx",
    LIMITS = "limits.ptx",
    LOCAL = "local.ptx",
    PRINT = "print.ptx",
    REPORTS = "reports.ptx",
    SCAN = "scan.ptx",
    STEP = "step.ptx",
    TRAP = "trap.ptx",
    VARIABLES = "variables.ptx",
}

files! {
    CROWDED_FATBIN = "crowded.fatbin",
    IMAGES_CUBIN_80 = "images.sm_80.cubin",
    IMAGES_CUBIN_90 = "images.sm_90.cubin",
    IMAGES_FATBIN = "images.fatbin",
    STEP_CUBIN_75 = "step.sm_75.cubin",
    STEP_CUBIN_80 = "step.sm_80.cubin",
    STEP_CUBIN_90 = "step.sm_90.cubin",
    STEP_FATBIN = "step.fatbin",
    STEP_FATBIN_LZ4 = "step.lz4.fatbin",
    STEP_FATBIN_ZSTD = "step.zstd.fatbin",

    PAINT_FRAGMENT = "paint.frag.spv",
    PAINT_VERTEX = "paint.vert.spv",
    STEP_BOUND_SHADER = "step_bound.comp.spv",
    STEP_SHADER = "step.comp.spv",
    STORE_ADDRESS_SHADER = "store_address.comp.spv",
    SUBGROUP_SHADER = "subgroup.comp.spv",
}
