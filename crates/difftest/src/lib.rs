//! Compares two CUDA drivers, or the layer's shader route with NVIDIA's driver, instruction by instruction.
//!
//! A [`Form`] is one way to write one instruction. It becomes a kernel in which each thread applies the instruction to
//! its own operands: edge values first, then seeded random ones. `examples/difftest.rs` is the command line.
//!
//! Every kernel is valid and ends, and takes no address, member mask or barrier count from its operands, so it is safe
//! on a shared GPU.

mod cases;
mod compare;
pub mod driver;
mod elements;
mod float;
mod form;
mod forms;
mod operands;
mod product;
mod random;
pub mod recording;
pub mod shader;

pub use cases::CASES;
pub use compare::Verdict;
pub use form::{Answers, Form, Runner};
pub use forms::all as forms;
