//! `cuvee bench`: measures every route against the driver's own launches and direct CUDA.

use std::env;
use std::process::{Command, ExitCode};

use anyhow::Result;
use cuvee_bench::{Column, Options};

use crate::environment::Environment;
use crate::libraries::Libraries;
use crate::output::{print, print_line, print_to_stderr};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, and send the table to standard error
    #[arg(long)]
    json: bool,
    /// Run only the workloads whose names contain one of these, such as `chain,saxpy`
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    filter: Vec<String>,
    /// Measure only these columns beside `native`, such as `shader,direct`
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    columns: Vec<Column>,
    /// The Vulkan device, by index or by part of its name
    #[arg(long)]
    device: Option<String>,
    /// Be the fresh process in which start-up is measured
    #[arg(long, hide = true, num_args = 2, value_names = ["COLUMN", "DEVICE"])]
    probe: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let [column, device] = &args.probe[..] {
        cuvee_bench::probe(column.parse()?, device)?;
        return Ok(ExitCode::SUCCESS);
    }
    let tool = env::current_exe()?;
    let probe = || {
        let mut command = Command::new(&tool);
        command.args(["bench", "--probe"]);
        command
    };
    let options =
        Options { device: args.device.as_deref(), filters: &args.filter, columns: &args.columns, probe: &probe };
    let mut printed = Ok(());
    let print_part = |text: &str| match args.json {
        true => print_to_stderr(text),
        false if printed.is_ok() => printed = print(text),
        false => {}
    };
    let environment = Environment::layer_available(&Libraries::find()?)?;
    // SAFETY: nothing has started a thread yet.
    let report = unsafe {
        environment.apply_to_this_process();
        cuvee_bench::run(&options, print_part)?
    };
    printed?;
    if args.json {
        print_line(serde_json::to_string_pretty(&report)?)?;
    }
    // A missed target is a finding about the machine as much as about Cuvee, so only a failure changes the status.
    Ok(if report.failures() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
