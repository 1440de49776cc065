//! Arithmetic that is too rare or too long for inline code, as pure functions of bits.
//!
//! An expansion deals with lanes, `.sat`, `.relu` and the operands of `.ftz`, so each function sees one plain lane.

mod double;
mod float;
mod format;
mod primitive;

use cuvee_ptx::ir::MemoryBarrierOp;

pub use format::Format;
pub use primitive::primitive;

use crate::Arithmetic;

/// The arguments are extended with zeros. The caller ignores the result's bits beyond its type.
pub fn evaluate(op: &Arithmetic, [a, b, c]: [u64; 3]) -> u64 {
    match *op {
        Arithmetic::Float(op, ty, mode) => float::arithmetic(op, ty, mode, [a, b, c]),
        Arithmetic::Convert { to, from, mode, .. } => float::convert(to, from, mode, a),
        Arithmetic::MemoryBarrier(op) => memory_barrier(op, a, b),
        Arithmetic::HalfAtomic(op, ty) => float::half_atomic(op, ty, [a, b]),
        _ => unreachable!("{op:?} is always expanded"),
    }
}

// An `mbarrier` holds its expected count lowest, then its pending count, and the parity of its phase highest.
pub(crate) const COUNT_MASK: u64 = (1 << 20) - 1;
pub(crate) const PENDING_SHIFT: u32 = 32;
pub(crate) const PHASE_SHIFT: u32 = 63;

/// The barrier's new bits or, for a test, whether the phase is over.
fn memory_barrier(op: MemoryBarrierOp, barrier: u64, operand: u64) -> u64 {
    let (phase, pending, count) = (barrier >> PHASE_SHIFT, barrier >> PENDING_SHIFT & COUNT_MASK, operand & COUNT_MASK);
    let expected = match op {
        MemoryBarrierOp::TestState => return phase ^ operand >> PHASE_SHIFT,
        MemoryBarrierOp::TestParity => return phase ^ operand & 1,
        MemoryBarrierOp::Init => return count << PENDING_SHIFT | count,
        // Copies are complete when they return, so the arrival that is announced has come already.
        MemoryBarrierOp::Invalidate | MemoryBarrierOp::TrackCopies => return barrier,
        MemoryBarrierOp::Arrive => barrier & COUNT_MASK,
        MemoryBarrierOp::ArriveDrop => (barrier & COUNT_MASK).saturating_sub(count),
    };
    let (phase, pending) = if count >= pending { (phase ^ 1, expected) } else { (phase, pending - count) };
    phase << PHASE_SHIFT | pending << PENDING_SHIFT | expected
}
