//! Other people's programs behave the same with the layer as without it, and the examples work.

mod harness;

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::harness::{Display, Installation};

/// The top of the checkout. `scripts/setup --tests` fills its `.tools`.
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const RECENT_HEADERS: &str = ".tools/headers/include";

const SQUARES: &str = "squares: 0 1 4 9 16 25 36 49";

fn main() -> ExitCode {
    let trial = |name: &str, test: fn() -> Result<Completion>| {
        Trial::ignorable_test(name, move || test().map_err(|error| format!("{error:#}").into()))
    };
    let trials = vec![
        trial("vulkaninfo_only_gains_lines", vulkaninfo_only_gains_lines),
        trial("vkcube_runs_alike", vkcube_runs_alike),
        trial("c_example_launches", || c_example_launches(RECENT_HEADERS)),
        trial("c_example_launches_with_the_systems_headers", || c_example_launches("/usr/include")),
        trial("a_thread_may_be_cancelled_in_a_wait", || {
            c_program_prints("tests/cancelled.c", RECENT_HEADERS, &[], "cancelled")
        }),
        trial("python_example_launches", python_example_launches),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn is_installed(program: &str) -> bool {
    !Command::new(program).arg("--help").output().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// What a program that succeeds prints, on standard output and on standard error.
fn output_of(command: &mut Command) -> Result<[String; 2]> {
    let output = command.current_dir(ROOT).output().with_context(|| format!("starting {command:?}"))?;
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} ended with {}:\n{}", output.status, printed.concat());
    Ok(printed)
}

/// A program's output without the layer, and with it. Both times the loader can find the layer, and lists it.
fn without_and_with(command: impl Fn() -> Command) -> Result<[[String; 2]; 2]> {
    let installation = Installation::new()?;
    let run = |is_enabled| output_of(command().envs(installation.environment(is_enabled)));
    // The loader itself announces each layer that a variable enables.
    let kept = |text: String| text.split_inclusive('\n').filter(|line| !line.contains("VK_INSTANCE_LAYERS")).collect();
    Ok([run(false)?.map(kept), run(true)?.map(kept)])
}

fn vulkaninfo_only_gains_lines() -> Result<Completion> {
    if !is_installed("vulkaninfo") {
        return Ok(Completion::ignored_with("vulkaninfo is not installed"));
    }
    let [[without, errors_without], [with, errors_with]] = without_and_with(|| Command::new("vulkaninfo"))?;
    ensure!(errors_with == errors_without, "with the layer it complains:\n{errors_with}");
    // Counts of extensions and tools grow, and columns move to fit new names.
    let facts = |text: &str| -> Vec<String> {
        let is_fact = |line: &&str| !["count =", "budget", "usage "].iter().any(|word| line.contains(word));
        text.lines().filter(is_fact).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    let mut lines_with = facts(&with).into_iter();
    for line in facts(&without) {
        ensure!(lines_with.any(|other| other == line), "with the layer, this line is changed or missing: {line}");
    }
    let mentions = |text: &str| text.matches("VK_NV_cuda_kernel_launch").count();
    ensure!(mentions(&with) > mentions(&without), "no device lists the extension");
    Ok(Completion::Completed)
}

fn vkcube_runs_alike() -> Result<Completion> {
    let Some(display) = Display::start().filter(|_| is_installed("vkcube")) else {
        return Ok(Completion::ignored_with("it needs vkcube and Xvfb"));
    };
    let [without, with] = without_and_with(|| {
        let mut command = Command::new("vkcube");
        command.args(["--c", "30"]).env("DISPLAY", &display.name);
        command
    })?;
    ensure!(with == without, "it prints {with:?} with the layer, and {without:?} without it");
    Ok(Completion::Completed)
}

fn c_example_launches(headers: &str) -> Result<Completion> {
    c_program_prints("examples/launch.c", headers, &["examples/squares.ptx"], SQUARES)
}

/// Builds a C program, and checks what it prints with the layer on.
fn c_program_prints(source: &str, headers: &str, arguments: &[&str], expected: &str) -> Result<Completion> {
    let headers = Path::new(ROOT).join(headers);
    if !headers.join("vulkan").is_dir() {
        return Ok(Completion::ignored_with("it needs the Vulkan headers from scripts/setup --tests"));
    }
    let (folder, installation) = (tempfile::tempdir()?, Installation::new()?);
    let program = folder.path().join("program");
    let flags = ["-Wall", "-Wextra", "-Werror", source, "-pthread", "-l:libvulkan.so.1", "-isystem"];
    output_of(Command::new("cc").args(flags).arg(headers).arg("-o").arg(&program))?;
    let [printed, _] = output_of(Command::new(program).args(arguments).envs(installation.environment(true)))?;
    ensure!(printed.trim_end() == expected, "it printed {printed:?}");
    Ok(Completion::Completed)
}

fn python_example_launches() -> Result<Completion> {
    let python = || {
        let mut command = Command::new("python3");
        command.env("PYTHONPATH", Path::new(ROOT).join(".tools/python"));
        command
    };
    if output_of(python().args(["-c", "import vulkan"])).is_err() {
        return Ok(Completion::ignored_with("it needs PyPI's `vulkan` from scripts/setup --tests"));
    }
    let installation = Installation::new()?;
    let [printed, _] = output_of(python().arg("examples/launch.py").envs(installation.environment(true)))?;
    let value = |name: &str| printed.lines().find_map(|line| line.strip_prefix(name)).with_context(|| printed.clone());
    let instance = cuvee_client::Instance::new(&Default::default())?;
    let subgroup: cuvee_client::vk::PhysicalDeviceSubgroupProperties<'_> =
        instance.adapter(Some(value("device: ")?))?.query();
    ensure!(value("subgroup size: ")? == subgroup.subgroup_size.to_string(), "the driver's differs from:\n{printed}");
    ensure!(printed.lines().last() == Some(SQUARES), "it printed {printed:?}");
    Ok(Completion::Completed)
}
