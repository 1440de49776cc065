//! `alloca` takes from a fixed area that follows the kernel's frame.

use cuvee_ptx::ir::Comparison;
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Function, Op, Trap, Values, Width, passes, rewrite};

/// Four times what CUDA gives a thread by default.
const STACK_BYTES: u32 = 4096;

pub fn lower_stack(function: &mut Function) {
    if !reachable_insts(function).any(|inst| matches!(inst.op, Op::Allocate(_) | Op::StackSave | Op::StackRestore)) {
        return;
    }
    let start = u64::from(function.frame_bytes);
    function.frame_bytes += STACK_BYTES;
    let (end, used) = (u64::from(function.frame_bytes), function.variables.push(Width::B32));
    rewrite(function, |b, inst| {
        let top = || b.add(b.get(used), start);
        let set_top = |top| b.set(used, b.sub(b.resize(top, Width::B32, false), start));
        match inst.op {
            Op::StackSave => Some(Values::from_slice(&[top()])),
            Op::StackRestore => {
                set_top(inst.arguments[0]);
                Some(Values::new())
            }
            Op::Allocate(align) => {
                let (size, slack) = (inst.arguments[0], u64::from(align) - 1);
                let address = b.and(b.add(top(), slack), !slack);
                let after = b.add(b.resize(address, Width::B64, false), b.umin(size, end + 1));
                b.trap_if(b.compare(after, Comparison::Gt, end), Trap::StackOverflow, size);
                set_top(after);
                Some(Values::from_slice(&[address]))
            }
            _ => None,
        }
    });
    passes::promote_variables(function);
}
