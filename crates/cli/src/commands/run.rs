//! `cuvee run`: becomes another program, with the layer in its environment. With `--check` it stays to report.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::check::CheckArgs;
use crate::environment::{Environment, RouteArg};
use crate::libraries::Libraries;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    route: RouteArg,
    /// Stand in for the Vulkan driver instead, for programs that turn layers off
    #[arg(long)]
    icd: bool,
    #[command(flatten)]
    check: CheckArgs,
    /// Also give it softcuda as libcuda.so.1, so that its own calls to the CUDA driver API run on the CPU
    #[arg(long)]
    libcuda: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no program was named")?;
    let libraries = Libraries::find()?;
    let environment = if args.icd { Environment::shim(&libraries) } else { Environment::layer_enabled(&libraries) }?;
    let environment = if args.libcuda { crate::libcuda::add_to(environment, &libraries)? } else { environment };

    let mut command = Command::new(program);
    environment.with_route(args.route).apply_to(command.args(arguments));

    let error = match args.check.prepare(&mut command)? {
        Some(check) => match command.spawn() {
            Ok(child) => return check.supervise(child),
            Err(error) => error,
        },
        // Replacing this process hands over the exit status, signals and the terminal exactly.
        None => command.exec(),
    };

    // These are a shell's codes for a program that is missing, and for one that cannot be started.
    let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    crate::report(&anyhow::Error::new(error).context(format!("cannot run `{}`", program.display())));
    Ok(ExitCode::from(code))
}
