//! One kernel of PTX and a device's capabilities, to a SPIR-V compute shader and its interface. It makes no Vulkan call.
//!
//! [`Kernel::new`] does all that can refuse a kernel: it inlines every call, and `lower` rewrites the operations that
//! SPIR-V lacks. [`Kernel::shader`] then fixes the block's shape, lays threads onto invocations, and has `write` turn
//! what is left into words. Both recurse as deep as the kernel's branches are nested, and want [`STACK_BYTES`] of stack.

#![forbid(unsafe_code)]

mod cooperative;
mod graph;
pub mod images;
mod interface;
mod intrinsic;
mod kernel;
mod lower;
mod module;
mod report;
mod structure;
mod target;
mod threads;
mod write;

pub use cooperative::{CooperativeMatrix, MatrixForm, find_cooperative_matrices};
pub use interface::{Arguments, Field, Interface, MAX_PUSH_BYTES};
pub use kernel::{BlockShape, Kernel, Options, Refusal, Shader};
pub use module::Module;
pub use report::{Fault, Literals, Printed, REPORT_BYTES, ReportReader};
pub use target::{Capabilities, Target};

/// The stack of a thread that translates.
pub const STACK_BYTES: usize = 64 << 20;
/// The most shared memory in a block, static and dynamic together, as on a GPU of compute capability 8.9.
pub const MAX_SHARED_BYTES: u32 = 99 << 10;
/// The size of the buffer behind [`Field::Scratch`].
pub const SCRATCH_BYTES: u64 = 256 * (MAX_SHARED_BYTES as u64 + 2048);
