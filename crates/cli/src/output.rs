//! Prints without panicking, as `println!` does when the disk is full.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};

pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{text}").and_then(|()| out.flush()).context("cannot write to standard output")
}

pub fn print_line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

/// If standard error cannot be written, there is nowhere left to say so.
pub fn print_to_stderr(text: impl Display) {
    let _ = write!(io::stderr(), "{text}");
}
