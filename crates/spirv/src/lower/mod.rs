//! Rewrites the operations that SPIR-V lacks, or that the device does, in terms of those that `write` knows.

mod addresses;
mod arithmetic;
mod atomics;
mod copies;
mod image;
mod launch;
mod matrix;
mod scratch;
mod stack;
mod words;

use cuvee_ssa::{Function, passes, verify};

pub use atomics::{is_wide_and_shared, lower_atomics};
pub use launch::{offset_blocks, place_arguments};
pub use scratch::{BYTES_LEFT, SLOT_BYTES, Slots, move_to_scratch};
pub use words::split_into_words;

use crate::context::Context;
use crate::{Options, Refusal, report, threads};

enum Pass {
    Plain(fn(&mut Function)),
    /// It may refuse the kernel.
    Lowering(fn(&mut Function, &Context<'_>) -> Result<(), Refusal>),
}

/// A pass may emit any operation that a later one lowers.
const PASSES: &[(&str, Pass)] = &[
    ("mark_waits", Pass::Lowering(threads::mark_waits)),
    ("limit_loops", Pass::Lowering(report::limit_loops)),
    ("lower_builtins", Pass::Lowering(report::lower_builtins)),
    ("lower_images", Pass::Lowering(image::lower_images)),
    ("lower_matrices", Pass::Lowering(matrix::lower)),
    ("lower_stack", Pass::Plain(stack::lower_stack)),
    ("lower_copies", Pass::Lowering(copies::lower_copies)),
    ("lower_specials", Pass::Lowering(launch::lower_specials)),
    ("simplify", Pass::Plain(passes::simplify)),
    ("infer_spaces", Pass::Plain(passes::infer_spaces)),
    ("remove_dead_code", Pass::Plain(passes::remove_dead_code)),
    ("lower_addresses", Pass::Lowering(addresses::lower_addresses)),
    ("lower_atomics", Pass::Lowering(|function, context| lower_atomics(function, context.target))),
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
        check(name, function, context.options)?;
    }
    Ok(())
}

/// Runs the verifier after a pass, if the options ask for it.
pub fn check(pass: &'static str, function: &Function, options: Options) -> Result<(), Refusal> {
    let broken = |complaint| cuvee_ssa::Error::Broken { pass, function: function.name.clone(), complaint }.into();
    if options.passes.verify { verify(function).map_err(broken) } else { Ok(()) }
}
