//! Where a module's `.global` and `.const` variables lie, what they start with, and the addresses of its functions.

use cuvee_ptx::Space;
use cuvee_ptx::ir::{AddressElement, FunctionId, Module, Operand, VariableId};
use cuvee_ptx::syntax::Layout;

/// A function's address is only a number for an indirect call to look up. No memory lies this low.
pub const FIRST_FUNCTION_ADDRESS: u64 = 0x100;
pub const FUNCTION_SPACING: u64 = 16;

pub fn function_address(id: FunctionId) -> u64 {
    FIRST_FUNCTION_ADDRESS + FUNCTION_SPACING * id as u64
}

/// One stretch of memory. The constants come first, so a `.const` address is an offset in it.
pub struct VariableLayout {
    pub bytes: u64,
    pub alignment: u64,
    pub constant_bytes: u64,
    /// A shared variable has no place here.
    places: Vec<Option<(Space, u64)>>,
}

impl VariableLayout {
    /// At least `gap` bytes, which is 0 or a power of two, are left before each `.global` variable.
    pub fn new(module: &Module, gap: u64) -> Self {
        let (mut layout, mut places) = (Layout::default(), vec![None; module.variables.len()]);
        let (mut constant_bytes, mut alignment) = (0, gap.max(16));
        for (space, gap) in [(Space::Const, 0), (Space::Global, gap)] {
            constant_bytes = layout.size;
            for (id, variable) in module.variables.iter().enumerate().filter(|(_, variable)| variable.space == space) {
                layout.place(gap, 1);
                places[id] = Some((space, layout.place(variable.size, variable.align.max(gap))));
                alignment = alignment.max(variable.align);
            }
        }
        Self { bytes: layout.size, alignment, constant_bytes, places }
    }

    /// A variable's space and offset.
    pub fn place(&self, id: VariableId) -> Option<(Space, u64)> {
        self.places[id]
    }

    /// The address that `mov` gives for a variable, when the memory is at `base`.
    pub fn address_in_space(&self, id: VariableId, base: u64) -> u64 {
        self.places[id].map_or(0, |(space, offset)| if space == Space::Const { offset } else { base + offset })
    }

    /// Gives `write` each run of initial bytes with its offset, which lies inside a variable. The rest are zeros.
    pub fn initialize(&self, module: &Module, base: u64, mut write: impl FnMut(u64, &[u8])) {
        for (variable, place) in module.variables.iter().zip(&self.places) {
            let Some((_, start)) = place else { continue };
            variable.bytes.runs().for_each(|(offset, bytes)| write(start + offset, bytes));
            for element in &variable.addresses {
                let bytes = (self.value(element, base) >> element.shift).to_le_bytes();
                write(start + element.offset, &bytes[..element.size.into()]);
            }
        }
    }

    fn value(&self, element: &AddressElement, base: u64) -> u64 {
        match element.value {
            Operand::Variable(id, offset) => {
                let generic = self.places[id].filter(|_| element.generic).map(|(_, start)| base + start);
                generic.unwrap_or_else(|| self.address_in_space(id, base)).wrapping_add_signed(offset)
            }
            Operand::Function(id) => function_address(id),
            other => unreachable!("an initialiser cannot hold {other:?}"),
        }
    }
}
