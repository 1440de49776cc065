//! The fields of a machine instruction.
//!
//! From Volta to Blackwell an instruction is 16 bytes. Its low 9 bits are the operation, and the next 3 the form of its
//! operands.

/// The `width` bits from bit `start` on.
pub(super) fn field(instruction: &[u8; 16], start: u32, width: u32) -> u64 {
    (u128::from_le_bytes(*instruction) >> start) as u64 & ((1 << width) - 1)
}

pub(super) fn operation(instruction: &[u8; 16]) -> u64 {
    field(instruction, 0, 9)
}
