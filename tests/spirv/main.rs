//! The shaders that Cuvee makes of the test kernels, before judges that do not run them.
//!
//! The tests that are ignored take minutes each, and `scripts/full/spirv` runs them.

mod compilers;
#[allow(dead_code, reason = "it needs no X server")]
#[path = "../harness/mod.rs"]
mod harness;
mod kernels;
mod validity;

use std::process::ExitCode;

use libtest_mimic::Arguments;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> anyhow::Result<ExitCode> {
    if let [_, option, job] = &std::env::args().collect::<Vec<_>>()[..]
        && option == compilers::CHILD
    {
        return compilers::child(job).map(|()| ExitCode::SUCCESS);
    }
    let trials = validity::trials().into_iter().chain(compilers::trials()).collect();
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
