//! How a shader tells the host of a fault, and what it prints.
//!
//! Both go through one host-visible buffer for each device, which starts as zeros. `layout` has its format, `fault`,
//! `print` and `loop_limit` make the code that writes it, and `read` is the host's side.

pub(crate) mod fault;
mod layout;
mod loop_limit;
mod print;
mod read;

pub(crate) use fault::lower_traps;
pub use layout::REPORT_BYTES;
pub(crate) use loop_limit::limit_loops;
pub use read::{Fault, Literals, Printed, ReportReader};

use cuvee_ptx::ir::Builtin;
use cuvee_ssa::{Function, Op, Width, rewrite};

use crate::Refusal;
use crate::context::Context;

/// Lowers the functions that CUDA's driver provides. The result has generic loads and global atomics.
pub(crate) fn lower_builtins(function: &mut Function, _: &Context<'_>) -> Result<(), Refusal> {
    let mut refusal = None;
    rewrite(function, |b, inst| {
        let Op::Builtin(builtin) = inst.op else { return None };
        let result = match builtin {
            Builtin::Print => print::print(b, inst.arguments[0], inst.arguments[1]),
            Builtin::AssertFail => {
                fault::fail_assertion(b, &inst.arguments);
                b.constant(Width::B64, 0)
            }
            Builtin::Malloc | Builtin::Free => {
                let what = if builtin == Builtin::Malloc { "`malloc`" } else { "`free`" }.to_owned();
                refusal.get_or_insert(Refusal::Untranslatable { line: inst.line, what });
                return None;
            }
        };
        Some(smallvec::smallvec![result])
    });
    refusal.map_or(Ok(()), Err)
}
