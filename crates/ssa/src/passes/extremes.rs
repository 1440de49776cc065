//! Frees a minimum or a maximum from its rules for zeros and NaNs where only comparisons see its result, as in the test
//! of a ray against a box. Those rules cost a processor several instructions.

use cranelift_entity::EntitySet;

use crate::analysis::reachable_blocks;
use crate::{Float, Function, Op, Precision};

pub fn relax_extremes(function: &mut Function) {
    // The values whose very bits matter. An instruction's users come before it here, as they are below it.
    let mut seen_exactly = EntitySet::new();
    for block in reachable_blocks(function).into_iter().rev() {
        seen_exactly.extend(function.blocks[block].end.uses());
        for &inst in function.blocks[block].insts.iter().rev() {
            let inst = &mut function.insts[inst];
            match &mut inst.op {
                Op::Float(Float::Min | Float::Max, precision) if !seen_exactly.contains(inst.results[0]) => {
                    *precision = Precision::Approximate;
                }
                Op::FloatCompare { .. } => {}
                _ => seen_exactly.extend(inst.arguments.iter().copied()),
            }
        }
    }
}
