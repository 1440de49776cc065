//! The middle end: one kernel of PTX, with what it calls, as a control-flow graph in SSA form.
//!
//! [`Program::build`] is the whole pipeline. `translate` breaks PTX's instructions into a few primitive [`Op`]s on
//! bits, `expand` does the same for floating-point modes and formats, and [`passes`] clean up. A back end then asks
//! [`analysis`] for the loops and for how each value varies across threads. Only `expand` knows anything of a target.
//!
//! Each module may use only those of the groups after its own.

#![forbid(unsafe_code)]

mod flat;

mod pipeline;

pub mod expand;
mod translate;

pub mod passes;
mod print;

mod fold;
mod program;
mod verify;

mod builder;
pub mod evaluate;

pub mod analysis;

mod ir;
mod shared;
mod variables;

pub use builder::{Builder, rewrite, rewrite_insts};
pub use flat::FlatKernel;
pub use ir::*;
pub use pipeline::{Error, Options};
pub use program::Program;
pub use shared::SharedLayout;
pub use variables::{FIRST_FUNCTION_ADDRESS, FUNCTION_SPACING, VariableLayout, function_address};
pub use verify::verify;

/// The most operations in one kernel with all that it calls, counting those that passes make and later remove.
pub const MAX_OPERATIONS: usize = 1 << 23;
