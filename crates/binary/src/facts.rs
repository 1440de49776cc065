//! What is known about a module's kernels, whatever form the module came in.

use std::fmt;

/// A module's kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleFacts {
    pub kernels: Vec<KernelFacts>,
}

impl ModuleFacts {
    pub fn kernel(&self, name: &str) -> Option<&KernelFacts> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }
}

/// One kernel, together with all that it calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelFacts {
    pub name: String,
    pub params: Vec<Param>,
    /// In bytes, without what the driver reserves for itself.
    pub static_shared: u32,
    /// The bytes of local memory that each thread is known to need.
    pub local_bytes: u32,
    /// The most threads in a block, from `__launch_bounds__`.
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    /// Known for machine code only.
    pub registers: Option<u32>,
    /// It may use a texture or a surface. This is true when the code cannot be read.
    pub uses_images: bool,
    /// Known closely for machine code only. In PTX, any one of these counts as all.
    pub texels: TexelUses,
    /// It may reach the module's `__device__` variables, which differ between two loaded copies of the module. In
    /// machine code alone, every kernel of a module that has some counts.
    pub reaches_variables: bool,
    /// `None` for a plain kernel, which a Vulkan driver's own launch path can run.
    ///
    /// PTX cannot show the stack that spilled registers or a call's arguments will take. The compiled cubin does.
    pub obstacle: Option<Obstacle>,
}

/// The instructions of a kernel that convert texels, and so depend on how a handle orders their components.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TexelUses {
    /// `tex` or `tld4`.
    pub samples: bool,
    /// One of those, for the fourth component.
    pub reads_alpha: bool,
    /// `tex.1d` at integer coordinates.
    pub fetches_lines: bool,
    /// `sust.p`.
    pub stores_formatted: bool,
}

impl TexelUses {
    /// For code that cannot be read closely: all of them if it may have any, and otherwise none.
    pub fn assumed(any: bool) -> Self {
        Self { samples: any, reads_alpha: any, fetches_lines: any, stores_formatted: any }
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// Where one argument lies in a launch's argument bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub offset: u32,
    pub size: u32,
    /// A cubin keeps no alignments, so there it is the largest that fits the offset and size, up to 16.
    pub align: u32,
    /// The PTX type, such as ".u64".
    pub type_name: Option<String>,
}

/// Why a kernel is not plain. It reads as the end of a sentence that starts with the kernel's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    LocalMemory {
        bytes: u32,
    },
    /// Recursion, `alloca`, or any other use of a stack whose size is not known.
    Stack,
    /// A function or variable that the driver supplies, such as `vprintf` or `malloc`.
    ExternalSymbol(String),
    IndirectCall,
    Clusters,
    /// The code cannot be judged, for this reason.
    Unreadable(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LocalMemory { bytes } => write!(f, "uses {bytes} bytes of local memory for each thread"),
            Self::Stack => f.write_str("uses a stack"),
            Self::ExternalSymbol(name) => write!(f, "needs the external symbol `{name}`"),
            Self::IndirectCall => f.write_str("makes an indirect call"),
            Self::Clusters => f.write_str("uses thread-block clusters"),
            Self::Unreadable(why) => write!(f, "cannot be examined: {why}"),
        }
    }
}

/// A size too large for its field is still too large for any launch.
pub(crate) fn narrow(size: u64) -> u32 {
    u32::try_from(size).unwrap_or(u32::MAX)
}
