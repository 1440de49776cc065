//! Where a kernel's shared variables lie.

use cuvee_ptx::ir::{self as ptx, FunctionId, Operand, RESERVED_SHARED_BYTES, VariableId};
use cuvee_ptx::syntax::Layout;
use cuvee_ptx::{Features, Space};
use rustc_hash::FxHashMap;

/// The driver's reserved area comes first, if the kernel asks for it.
#[derive(Clone, Debug, Default)]
pub struct SharedLayout {
    pub offsets: FxHashMap<VariableId, u64>,
    pub reserved_bytes: u64,
    /// Where the launch's dynamic shared memory starts.
    pub dynamic_offset: u64,
}

impl SharedLayout {
    pub(crate) fn new(module: &ptx::Module, kernel: &ptx::Kernel, functions: &[FunctionId]) -> Self {
        let arguments = functions.iter().flat_map(|&id| &module.functions[id].body).flat_map(|it| &it.arguments);
        let shared = |argument: &Operand| match *argument {
            Operand::Variable(id, _) if module.variables[id].space == Space::Shared => Some(id),
            _ => None,
        };
        let mut used: Vec<_> = arguments.filter_map(shared).collect();
        used.sort_unstable_by_key(|&id| module.variables[id].position);
        used.dedup();
        let (dynamic, fixed): (Vec<_>, Vec<_>) = used.into_iter().partition(|&id| module.variables[id].dynamic);
        let reserves = kernel.info.features.contains(Features::RESERVED_SHARED);
        let reserved_bytes = if reserves { RESERVED_SHARED_BYTES.into() } else { 0 };
        let mut layout = Layout { size: reserved_bytes };
        let place = |id: VariableId| (id, layout.place(module.variables[id].size, module.variables[id].align));
        let mut offsets: FxHashMap<_, _> = fixed.into_iter().map(place).collect();
        // Programs cast dynamic shared memory to vector types whatever it is declared as.
        let align = dynamic.iter().map(|&id| module.variables[id].align.max(16)).max().unwrap_or(1);
        let dynamic_offset = layout.place(0, align);
        offsets.extend(dynamic.into_iter().map(|id| (id, dynamic_offset)));
        Self { offsets, reserved_bytes, dynamic_offset }
    }
}
