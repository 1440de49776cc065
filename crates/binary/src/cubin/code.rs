//! Finds the classes of instruction in a kernel's machine code.
//!
//! A cubin's tables do not mark textures, recursion, `alloca`, indirect calls or clusters, so the code itself
//! must be read. The numbers here are those that `nvdisasm` shows for sm_75, 86, 90, 100 and 120.

use std::ops::RangeInclusive;

use super::clusters;
use super::instruction::{field, operation};
use crate::TexelUses;

/// The architectures whose encoding is known.
pub(super) const KNOWN: RangeInclusive<u32> = 70..=121;

const FORM_IMMEDIATE: u64 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub images: bool,
    pub texels: TexelUses,
    pub local_memory: bool,
    pub indirect_call: bool,
    /// A call into another section, as in debug builds and separate compilation.
    pub far_call: bool,
    pub clusters: bool,
}

pub(super) fn scan(code: &[u8], sm: u32) -> Uses {
    let (instructions, _) = code.as_chunks();
    let mut uses = Uses { clusters: sm >= 90 && clusters::are_used(instructions, sm), ..Uses::default() };
    for instruction in instructions {
        match (operation(instruction), field(instruction, 9, 3)) {
            // CALL.ABS and CALL.REL
            (0x143, FORM_IMMEDIATE) => uses.far_call = true,
            (0x144, FORM_IMMEDIATE) => {}
            (0x143 | 0x144, _) => uses.indirect_call = true,
            // TEX, TLD4, TLD, TMML, TXD and TXQ; then SUATOM, SULD, SUST and SURED
            (operation @ (0x160..=0x170 | 0x193..=0x1a0), _) => {
                uses.images = true;
                note_texels(&mut uses.texels, operation, instruction);
            }
            // LDL and STL
            (0x183 | 0x187, _) => uses.local_memory = true,
            _ => {}
        }
    }
    uses
}

/// Each operation has two numbers, for the two ways to pass a handle.
fn note_texels(uses: &mut TexelUses, operation: u64, instruction: &[u8; 16]) {
    let field = |start, width| field(instruction, start, width);
    let (shape, wants_alpha, gathered) = (field(61, 3), field(75, 1) == 1, field(87, 2));
    let reads_alpha = match operation {
        // TEX and TXD
        0x160 | 0x161 | 0x16c | 0x16d => wants_alpha,
        // TLD4
        0x163 | 0x164 => gathered == 3,
        // TLD
        0x166 | 0x167 => {
            uses.fetches_lines |= shape == 0;
            wants_alpha
        }
        // SUST.P
        0x19b | 0x19c => return uses.stores_formatted = true,
        _ => return,
    };
    uses.samples = true;
    uses.reads_alpha |= reads_alpha;
}
