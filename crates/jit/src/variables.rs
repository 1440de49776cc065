//! The memory of a module's `.global` and `.const` variables.

use std::sync::Arc;

use cuvee_ptx::ir::{self, VariableId};
use cuvee_ptx::limits::MAX_ALIGNMENT;
use cuvee_ssa::VariableLayout;
use memmap2::{MmapOptions, MmapRaw};

use crate::{CompileError, MemoryMap};

/// Invalid bytes between `.global` variables, so that running off the end of one is a fault.
const GAP: u64 = 256;

/// A `.global` or `.const` variable.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    pub address: u64,
    pub size: u64,
}

/// The variables are in the memory map for as long as this lives.
pub struct Variables {
    /// The map's ranges keep the pages too, while a kernel of another module uses them.
    _pages: Arc<MmapRaw>,
    memory: MemoryMap,
    base: u64,
    layout: VariableLayout,
    /// A shared variable has no place here.
    places: Vec<Option<Variable>>,
}

impl Variables {
    /// It takes the initialisers out of the module, which has no further use for them.
    pub fn new(module: &mut ir::Module, memory: &MemoryMap) -> Result<Self, CompileError> {
        let layout = VariableLayout::new(module, GAP);
        let no_memory =
            |error| CompileError::OutOfMemory(format!("no memory for {} bytes of variables: {error}", layout.bytes));
        let pages = MmapOptions::new()
            .len(layout.bytes.saturating_add(MAX_ALIGNMENT) as usize)
            .map_anon()
            .map_err(no_memory)?;
        let pages = Arc::new(MmapRaw::from(pages));
        let base = (pages.as_mut_ptr() as u64).next_multiple_of(MAX_ALIGNMENT);
        layout.initialize(module, base, |offset, bytes| {
            // SAFETY: an initialiser lies inside its variable, which lies inside the pages, which nothing else uses yet.
            unsafe { ((base + offset) as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        });
        let place = |(id, variable): (VariableId, &mut ir::Variable)| {
            (variable.bytes, variable.addresses) = Default::default();
            let (address, size) = (base + layout.place(id)?.1, variable.size);
            // SAFETY: the range is inside the pages, which are its owner.
            unsafe { memory.insert(address, size, format!("variable `{}`", variable.name), Some(pages.clone())) };
            Some(Variable { address, size })
        };
        let places = module.variables.iter_mut().enumerate().map(place).collect();
        Ok(Self { _pages: pages, memory: memory.clone(), base, layout, places })
    }

    pub fn get(&self, id: VariableId) -> Option<Variable> {
        self.places[id]
    }

    /// The address that `mov` gives for a `.global` or `.const` variable.
    pub fn address_in_space(&self, id: VariableId) -> u64 {
        self.layout.address_in_space(id, self.base)
    }

    pub fn constant_base(&self) -> u64 {
        self.base
    }

    pub fn constant_bytes(&self) -> u64 {
        self.layout.constant_bytes
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        for variable in self.places.iter().flatten() {
            self.memory.remove(variable.address);
        }
    }
}
