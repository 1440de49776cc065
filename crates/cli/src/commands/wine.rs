//! `cuvee wine`: puts Cuvee's vulkan-1.dll in a Wine prefix, or takes it out again.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output::print_line;
use crate::wine::Prefix;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The Wine prefix, or a game's folder in Steam's compatdata [default: WINEPREFIX, or else ~/.wine]
    #[arg(long, global = true, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add the DLL that offers VK_NV_cuda_kernel_launch on a Wine that hides it
    Install,
    /// Undo `cuvee wine install`
    Uninstall,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let prefix = Prefix::find(args.prefix)?;
    let place = prefix.path().display();
    match args.action {
        Action::Install => {
            prefix.install()?;
            print_line(format_args!("Installed Cuvee's vulkan-1.dll in {place}. To run a program with it:\n"))?;
            print_line("    cuvee run -- wine PROGRAM.exe\n")?;
            print_line("In Steam, after `cuvee install`, use the launch option CUVEE_ENABLE=1 %command%")?;
        }
        Action::Uninstall if prefix.uninstall()? => print_line(format_args!("Removed Cuvee from {place}."))?,
        Action::Uninstall => print_line(format_args!("`cuvee wine install` has put nothing in {place}."))?,
    }
    Ok(ExitCode::SUCCESS)
}
