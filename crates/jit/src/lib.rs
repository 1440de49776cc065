//! Compiles and runs PTX on the CPU.
//!
//! [`Module::load`] checks PTX text, and [`Workers::launch`] runs one of its kernels to the end. A kernel gets its
//! machine code when it is first launched.
//! A kernel's addresses are host addresses. The [`MemoryMap`] says which of them it may touch.
//!
//! `cuvee_ssa` is the middle end. `plan` decides how a block's threads share a host thread, `codegen` makes the code, and
//! `runtime` runs it. The last two meet in the `arena`. `check` looks for a kernel's bugs while it runs, if the
//! [`Options`] ask for that. Each module may use only those of the groups after its own.

mod workers;

mod module;

mod compile;

mod codegen;

mod runtime;

mod check;
mod launch;
mod plan;

mod compiler_thread;
mod variables;
mod workspace;

mod image;

mod memory;

mod objects;

mod arena;
mod fault;

mod error;
mod float_state;
mod lanes;
mod options;
mod source;

pub use cuvee_ptx::KernelInfo;
pub use error::CompileError;
pub use fault::{Fault, FaultKind};
pub use launch::Launch;
pub use memory::{MemoryMap, Owner};
pub use module::{Kernel, Module};
pub use objects::{Compression, Format, Image, Images, Level, Number, Sampler, Shape, Source, Wrap};
pub use options::{Options, Vectors};
pub use variables::Variable;
pub use workers::Workers;
pub use workspace::GridWorkspace;

/// The most threads in one block.
pub const MAX_BLOCK_THREADS: u32 = 1024;
/// The most shared memory for one block, static and dynamic together, in bytes.
pub const MAX_SHARED_BYTES: u32 = 227 * 1024;
/// The stack that each thread of a kernel with recursion or `alloca` gets beyond its known needs, in bytes. It has
/// this much for frames, and as much again for the registers that recursive calls save.
pub const RECURSION_STACK_BYTES: u32 = 64 << 10;
/// The most stack for one thread, in bytes.
pub const MAX_STACK_BYTES: u32 = 1 << 20;
/// The most memory for one block's values between barriers: about 240,000 of 32 bits, all live at once.
const MAX_CELL_BYTES: u64 = 1 << 30;
