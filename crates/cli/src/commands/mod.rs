//! The subcommands, one to a file. Each has an `Args` and a `run`.

mod bench;
mod conform;
mod demo;
mod info;
mod inspect;
mod install;
mod run;
mod uninstall;
mod wine;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a program with the layer, and return its exit status
    Run(run::Args),
    /// Show each Vulkan device and its route, or why it has none
    Info(info::Args),
    /// List the kernels in a PTX, cubin, fatbin or cache file, with their parameters and needs
    Inspect(inspect::Args),
    /// Render a picture with Vulkan shaders and CUDA kernels
    Demo(demo::Args),
    /// Measure each route against the driver's own launches and direct CUDA
    Bench(bench::Args),
    /// Run the conformance cases against the layer, or against the driver alone
    Conform(conform::Args),
    /// Install the layer, for this user or under a prefix
    Install(install::Args),
    /// Remove what `cuvee install` made
    Uninstall(uninstall::Args),
    /// Set up a Wine prefix, or undo that
    Wine(wine::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Info(args) => info::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Conform(args) => conform::run(args),
            Self::Demo(args) => demo::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Install(args) => install::run(args),
            Self::Uninstall(args) => uninstall::run(args),
            Self::Wine(args) => wine::run(args),
        }
    }
}
