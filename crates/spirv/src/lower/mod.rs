//! Rewrites the operations that SPIR-V lacks, or that the device does, in terms of those that `write` knows.

mod arithmetic;
mod image;

mod matrix;

use cuvee_ptx::KernelInfo;
use cuvee_ssa::{Function, passes, verify};

use crate::{Module, Options, Refusal, Target, report};

pub struct Context<'a> {
    pub module: &'a Module,
    pub info: &'a KernelInfo,
    pub target: &'a Target,
    pub options: Options,
}

enum Pass {
    Plain(fn(&mut Function)),
    /// It may refuse the kernel.
    Lowering(fn(&mut Function, &Context<'_>) -> Result<(), Refusal>),
}

/// A pass may emit any operation that a later one lowers.
const PASSES: &[(&str, Pass)] = &[
    ("limit_loops", Pass::Lowering(report::limit_loops)),
    ("lower_builtins", Pass::Lowering(report::lower_builtins)),
    ("lower_images", Pass::Lowering(image::lower_images)),
    ("lower_matrices", Pass::Lowering(matrix::lower)),
    ("infer_spaces", Pass::Plain(passes::infer_spaces)),
    ("expand_arithmetic", Pass::Lowering(arithmetic::expand_arithmetic)),
    ("lower_traps", Pass::Plain(report::lower_traps)),
    ("simplify", Pass::Plain(passes::simplify)),
];

pub fn run(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    for (name, pass) in PASSES {
        match pass {
            Pass::Plain(run) => run(function),
            Pass::Lowering(run) => run(function, context)?,
        }
        if context.options.passes.verify {
            let broken =
                |complaint| cuvee_ssa::Error::Broken { pass: name, function: function.name.clone(), complaint };
            verify(function).map_err(broken)?;
        }
    }
    Ok(())
}
