//! `cuvee conform`: runs the conformance cases, each in a copy of this program.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cuvee_client::Api;
use cuvee_conform::{Case, ExpectedRefusals, Report, Runner, Setup, Validation, Verdict};
use indicatif::{ProgressBar, ProgressStyle};

use crate::environment::{Environment, RouteArg};
use crate::libraries::Libraries;
use crate::output::{print_line, print_to_stderr};

#[derive(clap::Args)]
pub struct Args {
    /// The extension to test: VK_NV_cuda_kernel_launch or VK_NVX_binary_import
    #[arg(long, default_value = "nv", value_parser = PossibleValuesParser::new(["nv", "nvx"]).try_map(|it| it.parse::<Api>()))]
    api: Api,
    /// Judge the driver itself, without the layer
    #[arg(long, conflicts_with = "route")]
    native: bool,
    #[command(flatten)]
    route: RouteArg,
    /// The device, by its index or part of its name [default: one that launches kernels, a GPU first]
    #[arg(long)]
    device: Option<String>,
    /// Only the cases whose names hold one of these texts
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    filter: Vec<String>,
    /// Leave out the cases whose names hold one of these texts
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    skip: Vec<String>,
    /// Also run the soaks, which take minutes
    #[arg(long)]
    long: bool,
    /// List the cases with their scopes and rules, and run none
    #[arg(long)]
    list: bool,
    /// Put Khronos's validation layer above or below Cuvee; its errors fail a case
    #[arg(long, value_name = "SIDE", value_parser = PossibleValuesParser::new(["above", "below"]).map(side))]
    validation: Option<Validation>,
    /// How many processes run at once [default: the number of cores, at most 8]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run up to N cases in one process, on one device, which saves a GPU's slow start
    #[arg(long, value_name = "N", default_value = "1")]
    batch: NonZeroUsize,
    /// Each case's time limit. A soak gets 30 times as long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// The seed of the random cases
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also fail if a refusal is not among those that are expected on this route and device
    #[arg(long)]
    check_refusals: bool,
    /// Print only failures and the totals
    #[arg(long, short)]
    quiet: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[arg(long, hide = true)]
    child: Option<String>,
}

fn side(name: String) -> Validation {
    if name == "above" { Validation::Above } else { Validation::Below }
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(job) = &args.child {
        return cuvee_conform::serve(job);
    }
    let cases = select(&args)?;
    if args.list {
        list(&cases, args.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = run_cases(&args, &cases)?;
    let has_unlisted = args.check_refusals && has_unlisted_refusal(&report)?;
    if args.json {
        print_line(serde_json::to_string_pretty(&report)?)?;
    }
    if let Some(path) = &args.junit {
        fs::write(path, report.junit()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if report.failed == 0 && !has_unlisted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints each difference between the run and its route's list.
fn has_unlisted_refusal(report: &Report) -> Result<bool> {
    let (expected, mut found) = (ExpectedRefusals::of(&report.device)?, false);
    for outcome in &report.cases {
        let differences = expected.compare(outcome.case.name(), &outcome.verdict, &outcome.forms);
        found |= !differences.unlisted.is_empty();
        differences.unlisted.iter().for_each(|line| print_to_stderr(format_args!("FAIL  {line}\n")));
        differences.outdated.iter().for_each(|line| print_to_stderr(format_args!("note  {line}\n")));
    }
    Ok(found)
}

fn select(args: &Args) -> Result<Vec<Case>> {
    let is_named = |case: &&Case| args.filter.is_empty() || args.filter.iter().any(|text| case.name().contains(text));
    let mut named: Vec<_> = cuvee_conform::all_cases().filter(is_named).collect();
    ensure!(!named.is_empty(), "no case has `{}` in its name; see --list", args.filter.join("` or `"));
    named.retain(|case| !args.skip.iter().any(|text| case.name().contains(text)));
    ensure!(!named.is_empty(), "--skip leaves no case to run");
    let cases: Vec<_> = named.into_iter().filter(|case| !case.long || args.long || args.list).copied().collect();
    ensure!(!cases.is_empty(), "only soaks match the filter; add --long to run them");
    Ok(cases)
}

fn list(cases: &[Case], json: bool) -> Result<()> {
    if json {
        return print_line(serde_json::to_string_pretty(cases)?);
    }
    for case in cases {
        let long = if case.long { ", needs --long" } else { "" };
        print_line(format_args!("{case} ({}{long})\n    {}", case.scope, case.rule))?;
    }
    print_line(format_args!("{} cases; + marks those that go beyond the specification", cases.len()))
}

fn runner(args: &Args) -> Result<Runner> {
    let environment = match args.validation {
        _ if args.native => Environment::default(),
        // With validation, each case names both layers, which fixes their order.
        Some(_) => Environment::layer_available(&Libraries::find()?)?,
        None => Environment::layer_enabled(&Libraries::find()?)?,
    };
    let environment = environment.with_route(args.route);
    let program = env::current_exe().context("cannot tell where this program is")?;
    let Args { api, native, validation, seed, .. } = *args;
    let setup = Setup { api, native, device: args.device.clone(), validation, layers_below: Vec::new(), seed };
    Runner::new(setup, Duration::from_secs(args.timeout.into()), move || {
        let mut command = Command::new(&program);
        environment.clone().apply_to(&mut command).arg("conform");
        command
    })
}

fn run_cases(args: &Args, cases: &[Case]) -> Result<Report> {
    let runner = runner(args)?;
    let bar = ProgressBar::new(cases.len() as u64).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}")?);
    // With --json, standard output is the report alone. Lost lines are no reason to stop: the status still counts.
    let say = |line: String| {
        bar.suspend(|| if args.json { print_to_stderr(line + "\n") } else { drop(print_line(line)) });
    };
    let device = runner.subject();
    say(format!(
        "{} on {} ({}), route {}",
        args.api.extension().to_string_lossy(),
        device.name,
        device.driver,
        device.route
    ));
    let jobs =
        args.jobs.map_or_else(|| thread::available_parallelism().map_or(1, |cores| cores.get().min(8)), Into::into);
    let report = runner.run_all(cases, jobs, args.batch.get(), |outcome| {
        if !args.quiet || matches!(outcome.verdict, Verdict::Fail(_)) {
            say(outcome.to_string());
        }
        bar.inc(1);
    });
    bar.finish_and_clear();
    let Report { passed, failed, skipped, refused, seconds, .. } = report;
    say(format!(
        "{passed} passed, {failed} failed, {skipped} skipped in {seconds:.1} s; {refused} of the skips are refusals; \
         + goes beyond the specification"
    ));
    Ok(report)
}
