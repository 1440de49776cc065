//! One kernel of PTX and a device's capabilities, to a SPIR-V compute shader and its interface. It makes no Vulkan call.
//!
//! [`Kernel::new`] does all that can refuse a kernel: it inlines every call, and `lower` rewrites the operations that
//! SPIR-V lacks. [`Kernel::shader`] then fixes the block's shape, lays threads onto invocations, and has `write` turn
//! what is left into words. Both recurse as deep as the kernel's branches are nested, and want [`STACK_BYTES`] of stack.
//!
//! Each module may use only those of the groups after its own.

#![forbid(unsafe_code)]

mod cooperative;

mod kernel;

mod lower;
mod write;

mod threads;

mod report;
mod structure;

mod context;

mod target;

mod graph;
pub mod images;
mod interface;
mod intrinsic;
mod matrices;
mod module;
mod refusal;

pub use context::Options;
pub use cooperative::find_cooperative_matrices;
pub use interface::{Field, Interface, MAX_PUSH_BYTES, Shader};
pub use kernel::{BlockShape, Kernel};
pub use matrices::{CooperativeMatrix, MatrixForm};
pub use module::Module;
pub use refusal::Refusal;
pub use report::{Fault, Literals, Printed, REPORT_BYTES, ReportReader};
pub use target::{Capabilities, Target};

/// The stack of a thread that translates.
pub const STACK_BYTES: usize = 64 << 20;
/// The most shared memory in a block, static and dynamic together, as on a GPU of compute capability 8.9.
pub const MAX_SHARED_BYTES: u32 = 99 << 10;
/// The size of the buffer behind [`Field::Scratch`].
pub const SCRATCH_BYTES: u64 = 256 * (MAX_SHARED_BYTES as u64 + 2048);
