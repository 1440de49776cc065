//! The differential test's command line: `cargo run -p cuvee-difftest --example difftest -- --help`.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use cuvee_client::{Instance, InstanceOptions};
use cuvee_difftest::driver::Driver;
use cuvee_difftest::recording::{self, Digests};
use cuvee_difftest::{Answers, Form, Runner, forms, shader};

/// Compares CUDA drivers, instruction by instruction. A SOURCE is a driver library, or a file from `record`.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Take only the forms whose names start with one of these
    #[arg(long, global = true, value_name = "PREFIX", value_delimiter = ',')]
    only: Vec<String>,
    /// Take only every Nth form, from the Ith, so that N processes can share the work
    #[arg(long, global = true, num_args = 2, value_names = ["I", "N"], default_values_t = [0, 1])]
    shard: Vec<usize>,
    /// Draw other random operands. A recording holds only for the seed that it was made with
    #[arg(long, global = true, default_value_t = 0)]
    seed: u32,
}

#[derive(Subcommand)]
enum Command {
    /// List the forms on which two sources differ
    Compare {
        #[arg(value_name = "SOURCE")]
        expected: PathBuf,
        #[arg(value_name = "SOURCE")]
        actual: PathBuf,
        /// The most cases to show for one form
        #[arg(long, default_value_t = 2)]
        cases: usize,
    },
    /// Check a source against the committed checksums of NVIDIA's answers
    Replay { source: PathBuf },
    /// Check the layer's shader route against the same answers. Run it under `cuvee run --route shader`
    Shader {
        /// A driver that gives NVIDIA's answers, such as softcuda. It tells which cases of a form differ
        reference: PathBuf,
        /// A part of the Vulkan device's name
        #[arg(long)]
        device: Option<String>,
    },
    /// Write all of a driver's answers to standard output
    Record { source: PathBuf },
    /// Print the checksums of a source's answers, for nvidia-digests.txt
    Digest {
        source: PathBuf,
        /// The device and driver that gave the answers
        #[arg(long)]
        from: String,
    },
    /// Print the forms' names
    List,
    /// Print the forms' kernels
    Ptx,
}

enum Source {
    Live(Runner),
    Recorded(HashMap<String, Answers>),
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        // A bare library name, such as libcuda.so.1, is not a file here.
        let mut start = [0; recording::MAGIC.len()];
        if std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == recording::MAGIC
        {
            return recording::decode(&std::fs::read(path)?).map(Self::Recorded);
        }
        Runner::new(Driver::open(path)?).map(Self::Live)
    }

    fn answers(&mut self, form: &Form) -> Result<Answers> {
        match self {
            Self::Live(runner) => runner.run(form),
            Self::Recorded(forms) => forms.remove(&form.name).context("it is not in the recording"),
        }
    }
}

/// Runs `check` on each form, and reports those that fail.
fn tally(forms: &[Form], mut check: impl FnMut(&Form) -> Result<()>) -> ExitCode {
    let failed =
        forms.iter().filter(|form| check(form).inspect_err(|error| eprintln!("{}: {error:#}", form.name)).is_err());
    let (failed, approximate) = (failed.count(), forms.iter().filter(|form| form.is_approximate()).count());
    eprintln!("{} forms, of which {approximate} are approximate; {failed} failed", forms.len());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn compare(forms: &[Form], expected: &Path, actual: &Path, shown: usize) -> Result<ExitCode> {
    let (mut expected, mut actual) = (Source::open(expected)?, Source::open(actual)?);
    let (mut compared, mut other_nans) = (0, 0);
    let code = tally(forms, |form| {
        let verdict = form.compare(&expected.answers(form).context("the first source")?, &actual.answers(form)?);
        (compared, other_nans) = (compared + verdict.compared, other_nans + verdict.other_nans);
        let examples: String = verdict.mismatches.iter().take(shown).map(|line| format!("\n    {line}")).collect();
        anyhow::ensure!(verdict.mismatches.is_empty(), "{} cases differ{examples}", verdict.mismatches.len());
        Ok(())
    });
    eprintln!("{compared} cases; in {other_nans}, the two give different NaNs where PTX allows any");
    Ok(code)
}

fn main() -> Result<ExitCode> {
    let Arguments { command, only, shard, seed } = Arguments::parse();
    anyhow::ensure!(shard[0] < shard[1], "--shard I N needs an I below N");
    let wanted = |form: &Form| only.is_empty() || only.iter().any(|prefix| form.name.starts_with(prefix));
    let mut forms: Vec<_> = forms().into_iter().filter(wanted).skip(shard[0]).step_by(shard[1]).collect();
    anyhow::ensure!(!forms.is_empty(), "no form is selected; `list` prints their names");
    forms.iter_mut().for_each(|form| form.seed = seed);
    let mut out = std::io::stdout().lock();
    Ok(match command {
        Command::Compare { expected, actual, cases } => compare(&forms, &expected, &actual, cases)?,
        Command::Replay { source } => {
            let (mut source, digests) = (Source::open(&source)?, Digests::committed());
            tally(&forms, |form| digests.check(form, &source.answers(form)?))
        }
        Command::Shader { reference, device } => {
            let adapter = Instance::new(&InstanceOptions::default())?.adapter(device.as_deref())?;
            let report = shader::check(&adapter, Driver::open(&reference)?, &forms)?;
            write!(out, "{report}")?;
            let misrounded = shader::misrounded(&adapter)?;
            writeln!(out, "misrounded quotients, reciprocals and roots, over all significands: {misrounded:?}")?;
            if report.failures.is_empty() && misrounded == [0; 3] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Command::Record { source } => {
            let mut source = Source::open(&source)?;
            tally(&forms, |form| Ok(out.write_all(&recording::encode(form, &source.answers(form)?))?))
        }
        Command::Digest { source, from } => {
            let mut source = Source::open(&source)?;
            writeln!(out, "# @generated by `difftest digest` from the answers of {from}. Do not edit.")?;
            let exact: Vec<_> = forms.into_iter().filter(|form| !form.is_approximate()).collect();
            tally(&exact, |form| Ok(writeln!(out, "{}", Digests::line(form, &source.answers(form)?))?))
        }
        Command::List => {
            forms.iter().try_for_each(|form| writeln!(out, "{}", form.name)).map(|()| ExitCode::SUCCESS)?
        }
        Command::Ptx => {
            forms.iter().try_for_each(|form| write!(out, "// {}\n{}", form.name, form.ptx()))?;
            ExitCode::SUCCESS
        }
    })
}
