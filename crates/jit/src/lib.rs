//! Compiles and runs PTX on the CPU.
//!
//! [`Module::load`] checks PTX text, and [`Workers::launch`] runs one of its kernels to the end. A kernel gets its
//! machine code when it is first launched.
//! A kernel's addresses are host addresses. The [`MemoryMap`] says which of them it may touch.
//!
//! `cuvee_ssa` is the middle end. `plan` explains how a block's threads share a host thread. `codegen` makes the code, and `runtime` runs it.
//! `check` looks for a kernel's bugs while it runs, if the [`Options`] ask for that.

mod check;
mod codegen;
mod compile;
mod fault;
mod float_state;
mod image;
mod memory;
mod module;
mod plan;
mod runtime;
mod variables;
mod workers;
mod workspace;

pub use compile::{Options, Vectors};
pub use cuvee_ptx::KernelInfo;
pub use fault::{Fault, FaultKind};
pub use image::{Compression, Format, Image, Images, Level, Number, Sampler, Shape, Source, Wrap};
pub use memory::{MemoryMap, Owner};
pub use module::{CompileError, Kernel, Module, Variable};
pub use workers::{Launch, Workers};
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
