//! Turns each region of the plan into a host function, through Cranelift.
//!
//! `scalar` writes the code for one thread, and `vector` the code for a group, for which it asks `scalar` wherever one
//! value stands for all lanes. Whatever needs the launch, or is too long to write out, is a
//! [`Callout`](crate::runtime::Callout).

mod batches;
mod branches;
mod callouts;
mod link;
mod region;
mod scalar;
mod values;
mod vector;

use cranelift_codegen::ir::{Block, Value};
use cranelift_entity::SecondaryMap;
use cranelift_frontend::{FuncInstBuilder, FunctionBuilder};
use cuvee_ssa as ssa;

pub use link::generate;

use crate::Vectors;
use crate::plan::{Plan, Point, Region};
use crate::runtime::Callout;
use crate::variables::Variables;

/// Everything about a kernel that its code depends on.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    /// As the programmer spells it.
    pub name: &'a str,
    pub plan: &'a Plan,
    pub variables: &'a Variables,
    pub parameter_bytes: u32,
    pub bounds_checks: bool,
    pub vectors: Vectors,
    pub has_probes: bool,
}

/// The state of building one region's function.
struct Emitter<'a> {
    builder: FunctionBuilder<'a>,
    unit: Unit<'a>,
    /// For each function of the module, its first point if an indirect call may reach it, and otherwise 0.
    indirect_entries: &'a [Point],
    region: &'a Region,
    function: &'a ssa::Function,
    floats: SecondaryMap<ssa::Value, bool>,
    /// The cells that the region writes.
    written: rustc_hash::FxHashSet<u64>,

    arena: Value,
    /// The index in its block of the thread, or of the group's first thread, as 64 bits.
    thread: Value,
    /// Takes a callout that reports a fault, the thread and a value to blame. It goes on to `done`.
    fault: Block,
    /// Returns, without running the remaining threads.
    done: Block,

    line: u32,
    /// For each size of access, from 1 to 32 bytes, a count that deals out the entries of its cache in turn.
    checked_accesses: [usize; 6],
    #[expect(clippy::vec_box, reason = "the code holds their addresses")]
    callouts: Vec<Box<Callout>>,
}

impl<'a> Emitter<'a> {
    fn ins<'short>(&'short mut self) -> FuncInstBuilder<'short, 'a> {
        self.builder.ins()
    }
}
