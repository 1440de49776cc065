//! `cuvee uninstall`: removes what `cuvee install` made, and nothing else.

use std::process::ExitCode;

use anyhow::Result;

use crate::installation::{Installation, PrefixArg};
use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    prefix: PrefixArg,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let installation = Installation::at(args.prefix)?;
    let prefix = installation.prefix.display();
    if installation.remove()? {
        print_line(format_args!("Removed Cuvee from {prefix}."))?;
    } else {
        print_line(format_args!("`cuvee install` has put nothing in {prefix}."))?;
    }
    Ok(ExitCode::SUCCESS)
}
