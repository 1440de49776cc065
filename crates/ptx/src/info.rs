//! What a kernel takes and uses, with everything that it can reach counted in.

use crate::Type;

/// All that a caller needs in order to route and launch a kernel. It is known for any kernel that parses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The end of the last parameter.
    pub parameter_bytes: u32,
    /// Static shared memory.
    pub shared_bytes: u64,
    /// The `.local` variables on the chain of calls that has the most. A recursive function counts once.
    pub local_bytes: u64,
    pub bounds: LaunchBounds,
    pub features: Features,
    /// Functions and variables that the module declares but does not define, such as `vprintf`. Sorted, and cut short
    /// after 64.
    pub external_symbols: Vec<String>,
}

/// What a kernel demands of its launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchBounds {
    /// The product of `.maxntid`.
    pub max_threads: Option<u32>,
    /// `.reqntid`.
    pub required_block: Option<[u32; 3]>,
}

/// One parameter of a kernel, and where its argument lies in the launch's argument bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    /// For an array, which is how a struct is passed, the element's type.
    pub ty: Type,
    pub offset: u32,
    pub size: u32,
    pub align: u32,
}

bitflags::bitflags! {
    /// The features that decide where a kernel can run. In doubt, a feature counts as used.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Any call. Unless the assembler inlines it, it may need a stack.
        const CALLS = 1;
        /// Recursion or `alloca`, so that the text puts no bound on the stack.
        const UNBOUNDED_STACK = 1 << 1;
        const INDIRECT_CALLS = 1 << 2;
        const CLUSTERS = 1 << 3;
        /// Texture or surface instructions.
        const IMAGES = 1 << 4;
        /// Those of them that go by the image's format: `tex`, `tld4` and `sust.p`.
        const CONVERTS_TEXELS = 1 << 5;
        const DYNAMIC_SHARED = 1 << 6;
        /// The shared memory that the driver sets aside, which cooperative groups use for tiles wider than a warp.
        const RESERVED_SHARED = 1 << 7;
        /// A `.global` variable that may be written: by its name, or by any pointer if the module lets such an address out.
        const WRITABLE_VARIABLES = 1 << 8;
        /// It asks for the workspace of a cooperative launch, without which `grid.sync()` traps.
        const COOPERATIVE_LAUNCH = 1 << 9;
        const MATRICES = 1 << 10;
        const DOUBLE_PRECISION = 1 << 11;
    }
}

/// Whether a global variable is one that compilers emit and nothing writes: a string literal, or one of the empty tag
/// objects that every file with CUB, Thrust or libcu++ gets.
pub fn is_never_written(name: &str, size: u64) -> bool {
    let library_tag = size == 1 && name.contains("_INTERNAL_") && (name.contains("4cuda") || name.contains("6thrust"));
    library_tag || name == "$str" || name.starts_with("$str$")
}
