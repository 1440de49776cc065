//! Finds the use of clusters in machine code for sm_90 and later.
//!
//! A block's rank in its cluster is a register of the hardware. The cluster's other special registers are constants
//! that the driver fills in, at offsets that `nvdisasm` shows for kernels which read nothing else.

use super::instruction::{field, operation};

/// `SR_CgaCtaId` and `SR_CgaSize`.
const RANK: u64 = 0x88;
const SIZE: u64 = 0x8a;

/// The zero register, which leaves a constant's offset as it is.
const NO_INDEX: u64 = 0xff;

/// Every address in shared memory holds the rank too, and the compiler reads it once for all its uses. So a kernel that
/// wants nothing of its cluster but the rank is found only if it has no shared memory.
pub(super) fn are_used(instructions: &[[u8; 16]], sm: u32) -> bool {
    let reads = |register| instructions.iter().any(|instruction| special_register(instruction) == Some(register));
    // From sm_100 on, the driver has a table of constants for each size of cluster. Other indices are into arguments.
    let may_index = sm >= 100 && reads(SIZE);
    let reads_constant = instructions
        .iter()
        .filter_map(driver_constant)
        .any(|(offset, is_indexed)| (may_index || !is_indexed) && is_cluster_constant(offset, sm));
    // UCGABAR
    let has_barrier = instructions.iter().any(|instruction| operation(instruction) == 0x1c7);
    has_barrier || reads_constant || reads(RANK) && !instructions.iter().any(concerns_shared_memory)
}

/// The register that S2R, S2UR or CS2R reads.
fn special_register(instruction: &[u8; 16]) -> Option<u64> {
    matches!(operation(instruction), 0x119 | 0x1c3 | 0x005).then(|| field(instruction, 72, 8))
}

/// The offset at which LDC, ULDC or LDCU reads the driver's bank, and whether a register is added to it.
fn driver_constant(instruction: &[u8; 16]) -> Option<(u64, bool)> {
    let is_indexed = field(instruction, 24, 8) != NO_INDEX;
    let read = match operation(instruction) {
        0x182 => (field(instruction, 38, 16), is_indexed),
        0x0b9 => (field(instruction, 38, 16), false),
        0x1ac => (field(instruction, 37, 17), is_indexed),
        _ => return None,
    };
    (field(instruction, 54, 5) == 0).then_some(read)
}

/// Whether the cluster is explicit; its shape and the reciprocals of that; the number of clusters; its size.
fn is_cluster_constant(offset: u64, sm: u32) -> bool {
    match sm {
        ..100 => matches!(offset, 0x140..0x168 | 0x188),
        _ => matches!(offset, 0x36c | 0x2a0..0x2ac | 0x2b0..0x2bc | 0x2c0..0x2d0),
    }
}

fn concerns_shared_memory(instruction: &[u8; 16]) -> bool {
    match operation(instruction) {
        // LDS, STS and ATOMS
        0x184 | 0x188 | 0x18c => true,
        // LEA and ULEA, or PRMT and UPRMT, when they put a rank in the top byte of an address
        0x011 | 0x091 => field(instruction, 75, 5) == 24,
        0x016 | 0x096 => field(instruction, 32, 32) == 0x654,
        _ => false,
    }
}
