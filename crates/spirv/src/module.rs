//! A module of PTX, and the memory of its variables.

use cuvee_ptx::{KernelInfo, ir, syntax};
use cuvee_ssa::VariableLayout;

pub struct Module {
    pub(crate) ir: ir::Module,
    pub(crate) variables: VariableLayout,
}

impl Module {
    /// Checks PTX text, which has no NUL at its end. Nothing is translated yet.
    pub fn new(ptx: &str) -> Result<Self, cuvee_ptx::Error> {
        let ir = cuvee_ptx::lower(&syntax::parse(ptx)?)?;
        Ok(Self { variables: VariableLayout::new(&ir, 0), ir })
    }

    /// In the order of the text.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &KernelInfo> {
        self.ir.kernels.iter().map(|kernel| &kernel.info)
    }

    /// The size of the memory that holds the `.global` and `.const` variables, which may be 0.
    pub fn variable_bytes(&self) -> u64 {
        self.variables.bytes
    }

    /// What the address of that memory is a multiple of.
    pub fn variable_alignment(&self) -> u64 {
        self.variables.alignment
    }

    /// Gives `write` each run of initial bytes, with its offset, for variables at the address `base`. The rest are zeros.
    pub fn initialize(&self, base: u64, write: impl FnMut(u64, &[u8])) {
        self.variables.initialize(&self.ir, base, write);
    }
}
