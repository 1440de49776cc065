//! The `cuvee` tool. Each subcommand has one file in `commands`; the other modules are what they share.

#![warn(clippy::print_stdout, clippy::print_stderr, reason = "they panic when they cannot write; see `output`")]

mod check;
mod commands;
mod environment;
mod files;
mod installation;
mod libcuda;
mod libraries;
mod manifest;
mod output;
mod wine;

use std::process::ExitCode;

use clap::Parser;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Run CUDA kernels from Vulkan command buffers
#[derive(Parser)]
#[command(name = "cuvee", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // Rust ignores SIGPIPE, which makes `cuvee info | head` end in a panic.
    // SAFETY: this restores the default action, and installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    Cli::parse().command.run().unwrap_or_else(|error| {
        report(&error);
        ExitCode::FAILURE
    })
}

fn report(error: &anyhow::Error) {
    output::print_to_stderr(format_args!("cuvee: error: {error:#}\n"));
}
