//! A kernel with the functions that it calls.

use std::collections::BTreeMap;

use cuvee_ptx::ir::FunctionId;

use crate::{Function, SharedLayout};

/// In every function, loops have one entry and one latch, and values leave them only as parameters of their exits.
pub struct Program {
    /// By their ids in the module. It has only those that the kernel can still call.
    pub functions: BTreeMap<FunctionId, Function>,
    pub kernel: FunctionId,
    /// The targets of indirect calls, if there is such a call. Sorted.
    pub indirect_targets: Vec<FunctionId>,
    pub shared: SharedLayout,
}
