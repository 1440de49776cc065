//! The layer over drivers that fail, and on the paths that only an NVIDIA GPU takes.
//!
//! The loader, lavapipe and softcuda are real, and `fake` stands between them and the layer. Each test runs in a
//! process of its own, and ends with a check that no rule of the drivers was broken and nothing has leaked.

mod fake;
#[allow(dead_code, reason = "these tests need no display")]
#[path = "../harness/mod.rs"]
mod harness;
mod reporter;
mod rig;

mod allocators;
mod chains;
mod codes;
mod conformance;
mod depth;
mod graphs;
mod imports;
mod joins;
mod lookups;
mod memory;
mod nesting;
mod newer_commands;
mod own_extensions;
mod passes;
mod passing;
mod processes;
mod queries;
mod releases;
mod replay;
mod resources;
mod routing;
mod shader_threads;
mod shaders;
mod slots;
mod startup;
mod state;
mod sweep;
mod tools;
mod traces;
mod vendor;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use cuvee_client::{Instance, InstanceOptions};
use cuvee_conform::CHILD_OPTION;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::fake::{Fakes, Machine, Software};

pub struct Test {
    name: &'static str,
    machine: Machine,
    body: fn() -> Result<()>,
}

impl Test {
    fn name(&self) -> &'static str {
        self.name.trim_start_matches("faults::")
    }
}

/// Lists a file's tests, each with the machine that it runs on. `name = function` gives a function a further name.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(= $body:path)?: $machine:expr,)*) => {
        pub const TESTS: &[$crate::Test] = &[$($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            machine: $machine,
            body: $crate::tests!(@first $($body,)? $name),
        },)*];
    };
    (@first $first:path $(, $rest:path)?) => { $first };
}

const LISTS: &[&[Test]] = &[
    sweep::TESTS,
    traces::TESTS,
    allocators::TESTS,
    chains::TESTS,
    codes::TESTS,
    depth::TESTS,
    graphs::TESTS,
    imports::TESTS,
    joins::TESTS,
    lookups::TESTS,
    memory::TESTS,
    nesting::TESTS,
    newer_commands::TESTS,
    own_extensions::TESTS,
    passes::TESTS,
    passing::TESTS,
    processes::TESTS,
    queries::TESTS,
    releases::TESTS,
    replay::TESTS,
    resources::TESTS,
    routing::TESTS,
    shader_threads::TESTS,
    shaders::TESTS,
    slots::TESTS,
    startup::TESTS,
    state::TESTS,
    tools::TESTS,
    vendor::TESTS,
];

/// The exit status of a test that cannot run here, and has printed why.
const SKIPPED: i32 = 77;

fn main() -> Result<ExitCode> {
    let mut tests = LISTS.iter().copied().flatten();
    if let [_, option, job] = &env::args().collect::<Vec<_>>()[..]
        && option == CHILD_OPTION
    {
        let mut programs = processes::programs::TESTS.iter().chain(tools::programs::TESTS);
        if let Some(program) = programs.find(|program| program.name() == job) {
            let _fakes = Fakes::install(program.machine)?;
            return (program.body)().map(|()| ExitCode::SUCCESS);
        }
        let Some(test) = tests.find(|test| test.name() == job) else { return conformance::serve(job) };
        let _fakes = Fakes::install(test.machine)?;
        return match rig::checked(test.body) {
            Err(error) if error.is::<rig::Unavailable>() => {
                println!("{error}");
                Ok(ExitCode::from(SKIPPED as u8))
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        };
    }
    let has_lavapipe = Instance::new(&InstanceOptions::default()).and_then(|it| it.adapter(Some(rig::DRIVER))).is_ok();
    let trial = |name: String, body: Box<dyn FnOnce() -> Result<Completion, Failed> + Send>| {
        let skip = || Ok(Completion::ignored_with("the fakes need lavapipe"));
        Trial::ignorable_test(name, move || if has_lavapipe { body() } else { skip() })
    };
    let own = tests.map(|test| trial(test.name().into(), Box::new(|| run_in_child(test))));
    let cases = conformance::cases()
        .map(|case| trial(format!("conformance::{}", case.name()), Box::new(|| conformance::run(case))));
    Ok(libtest_mimic::run(&Arguments::from_args(), own.chain(cases).collect()).exit_code())
}

/// Whether to take the minutes that it needs to try everything.
fn is_exhaustive() -> bool {
    env::var_os("CUVEE_TEST_EXHAUSTIVE").is_some()
}

/// This program again, without the user's settings.
fn child() -> Command {
    without_settings(Command::new(env::current_exe().unwrap_or_default()))
}

fn without_settings(mut command: Command) -> Command {
    let settings = ["CUVEE_ROUTE", "CUVEE_CUDA_LIBRARY", "CUVEE_CUDA_DEVICE", "CUVEE_JOIN", "CUVEE_VENDOR"];
    for variable in settings.into_iter().chain(["VK_INSTANCE_LAYERS"]) {
        command.env_remove(variable);
    }
    // Mesa's implicit layer crashes when a driver fails to list its extensions.
    command.env("NODEVICE_SELECT", "1").env("RUST_LIB_BACKTRACE", "0");
    command
}

/// The same on loader 1.4 and lavapipe 26, or `None` unless they are installed. A test never downloads them.
fn child_on_newest() -> Option<Command> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("scripts/with-vulkan"));
    command.args(["--loader", "1.4", "--driver", "lavapipe-26"]).arg(env::current_exe().unwrap_or_default());
    root.join(".tools/vulkan/packages").exists().then(|| without_settings(command))
}

fn run_in_child(test: &Test) -> Result<Completion, Failed> {
    let command = if test.machine.software == Software::Usual { Some(child()) } else { child_on_newest() };
    let Some(mut command) = command else {
        return Ok(Completion::ignored_with("it needs lavapipe 26 and Vulkan 1.4 from scripts/setup --tests"));
    };
    let output = command.args([CHILD_OPTION, test.name()]).output()?;
    match output.status.code() {
        Some(0) => return Ok(Completion::Completed),
        Some(SKIPPED) => return Ok(Completion::ignored_with(String::from_utf8_lossy(&output.stdout).trim())),
        _ => {}
    }
    let printed = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = printed.lines().collect();
    Err(format!("{}\n{}", output.status, lines[lines.len().saturating_sub(40)..].join("\n")).into())
}

/// Polls for something that another thread is about to do, and says whether it came.
fn eventually(mut is_done: impl FnMut() -> bool) -> bool {
    for _ in 0..5000 {
        if is_done() {
            return true;
        }
        thread::sleep(Duration::from_millis(1));
    }
    false
}
