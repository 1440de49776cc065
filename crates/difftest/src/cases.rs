//! The sets of operands that a form is tried on, one for each thread.

/// How many each form has.
pub const CASES: usize = 1024;
pub(crate) const MAX_INPUTS: usize = 4;
pub(crate) const BLOCK_THREADS: usize = 256;
pub(crate) type Case = [u64; MAX_INPUTS];
