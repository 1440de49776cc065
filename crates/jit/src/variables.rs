//! The memory of a module's `.global` and `.const` variables, and the addresses of its functions.

use std::sync::Arc;

use cuvee_ptx::Space;
use cuvee_ptx::ir::{self, FunctionId, Operand, VariableId};
use cuvee_ptx::limits::MAX_ALIGNMENT;
use cuvee_ptx::syntax::Layout;
use memmap2::{MmapOptions, MmapRaw};

use crate::{CompileError, MemoryMap, Variable};

/// A function's address is only a number for an indirect call to look up. No memory lies this low.
pub const FIRST_FUNCTION_ADDRESS: u64 = 0x100;
pub const FUNCTION_SPACING: u64 = 16;

/// Invalid bytes between `.global` variables, so that running off the end of one is a fault.
const GAP: u64 = 256;

pub fn function_address(id: FunctionId) -> u64 {
    FIRST_FUNCTION_ADDRESS + FUNCTION_SPACING * id as u64
}

/// The variables are in the memory map for as long as this lives.
pub struct Variables {
    /// The map's ranges keep the pages too, while a kernel of another module uses them.
    _pages: Arc<MmapRaw>,
    memory: MemoryMap,
    /// The constants come first.
    base: u64,
    constant_bytes: u64,
    /// A shared variable has no place here.
    places: Vec<Option<(Space, Variable)>>,
}

impl Variables {
    /// It takes the initialisers out of the module, which has no further use for them.
    pub fn new(module: &mut ir::Module, memory: &MemoryMap) -> Result<Self, CompileError> {
        let (mut layout, mut offsets, mut constant_bytes) = (Layout::default(), vec![None; module.variables.len()], 0);
        for (space, gap) in [(Space::Const, 0), (Space::Global, GAP)] {
            constant_bytes = layout.size;
            for (id, variable) in module.variables.iter().enumerate().filter(|(_, variable)| variable.space == space) {
                layout.place(gap, 1);
                offsets[id] = Some(layout.place(variable.size, variable.align.max(gap)));
            }
        }
        let no_memory =
            |error| CompileError::OutOfMemory(format!("no memory for {} bytes of variables: {error}", layout.size));
        let pages =
            MmapOptions::new().len(layout.size.saturating_add(MAX_ALIGNMENT) as usize).map_anon().map_err(no_memory)?;
        let pages = Arc::new(MmapRaw::from(pages));
        let base = (pages.as_mut_ptr() as u64).next_multiple_of(MAX_ALIGNMENT);
        let place = |(variable, offset): (&ir::Variable, Option<u64>)| {
            Some((variable.space, Variable { address: base + offset?, size: variable.size }))
        };
        let places = module.variables.iter().zip(offsets).map(place).collect();
        let this = Self { _pages: Arc::clone(&pages), memory: memory.clone(), base, constant_bytes, places };
        for (id, variable) in module.variables.iter_mut().enumerate() {
            let Some(Variable { address, size }) = this.get(id) else { continue };
            let write = |offset: u64, bytes: &[u8]| {
                // SAFETY: an initialiser lies inside its variable, which lies inside the pages, which nothing else uses yet.
                unsafe { ((address + offset) as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            };
            std::mem::take(&mut variable.bytes).runs().for_each(|(offset, bytes)| write(offset, bytes));
            for element in std::mem::take(&mut variable.addresses) {
                write(element.offset, &(this.value(element) >> element.shift).to_le_bytes()[..element.size.into()]);
            }
            // SAFETY: the range is inside the pages, which are its owner.
            unsafe { memory.insert(address, size, format!("variable `{}`", variable.name), Some(pages.clone())) };
        }
        Ok(this)
    }

    fn value(&self, element: ir::AddressElement) -> u64 {
        match element.value {
            Operand::Variable(id, offset) => {
                let generic = self.get(id).filter(|_| element.generic).map(|variable| variable.address);
                generic.unwrap_or_else(|| self.address_in_space(id)).wrapping_add_signed(offset)
            }
            Operand::Function(id) => function_address(id),
            other => unreachable!("an initialiser cannot hold {other:?}"),
        }
    }

    pub fn get(&self, id: VariableId) -> Option<Variable> {
        self.places[id].map(|(_, variable)| variable)
    }

    /// The address that `mov` gives for a `.global` or `.const` variable.
    pub fn address_in_space(&self, id: VariableId) -> u64 {
        self.places[id]
            .map_or(0, |(space, variable)| variable.address - if space == Space::Const { self.base } else { 0 })
    }

    pub fn constant_base(&self) -> u64 {
        self.base
    }

    pub fn constant_bytes(&self) -> u64 {
        self.constant_bytes
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        for (_, variable) in self.places.iter().flatten() {
            self.memory.remove(variable.address);
        }
    }
}
