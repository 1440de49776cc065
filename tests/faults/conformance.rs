//! The cases of `cuvee conform` on the fake GPU, where they go through exported memory, exported semaphores and
//! rewritten PTX.

use std::process::ExitCode;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use cuvee_client::{Api, LAYER_NAME};
use cuvee_conform::{Case, Runner, Setup};
use libtest_mimic::{Completion, Failed};

use crate::fake::{self, Fakes, Machine, journal};
use crate::harness::Installation;
use crate::rig;

/// The test layer that adds a second queue.
const TWO_QUEUES: &str = "stand_in";

/// The cases that differ most from their run on a CPU driver.
const USUAL: [&str; 7] =
    ["submission::", "memory::", "components::", "textures::", "surfaces::", "game_images::", "image_handles::"];
const FURTHER: [&str; 8] =
    ["chains::", "cutting::", "devices::", "queries::", "random::", "runs::", "secondaries::", "threads::"];
/// It measures the process's memory, in which the fakes' journal grows with each call.
const LEFT_OUT: &str = "image_handles::views_and_samplers_do_not_run_out";

static RUNNER: LazyLock<Result<Runner>> = LazyLock::new(|| {
    // Where that layer has not been built, the cases that need a second queue are skipped.
    let two_queues = Installation::new()?.add_test_layer(TWO_QUEUES);
    let (device, layers_below) =
        (Some(rig::DRIVER.into()), [fake::LAYER.into()].into_iter().chain(two_queues).collect());
    let setup = Setup { api: Api::Nv, native: false, device, validation: None, layers_below, seed: 1 };
    Runner::new(setup, 8 * rig::PATIENCE, crate::child)
});

pub fn cases() -> impl Iterator<Item = &'static Case> {
    let groups = [&USUAL[..], if crate::is_exhaustive() { &FURTHER } else { &[] }].concat();
    let is_wanted = move |name: &str| name != LEFT_OUT && groups.iter().any(|group| name.starts_with(group));
    cuvee_conform::all_cases().filter(move |case| !case.long && is_wanted(case.name()))
}

pub fn run(case: &Case) -> Result<Completion, Failed> {
    let skip = RUNNER.as_ref().map_err(|error| format!("{error:#}"))?.test(case)?;
    Ok(skip.map_or(Completion::Completed, Completion::ignored_with))
}

/// Does the runner's job, in the child.
pub fn serve(job: &str) -> Result<ExitCode> {
    let fakes = Fakes::install(Machine::GPU)?;
    let _ = fakes.installation.add_test_layer(TWO_QUEUES);
    fake::vulkan::POOLS_MAY_BE_FULL.store(true, SeqCst);
    fake::set("VK_INSTANCE_LAYERS", LAYER_NAME.to_str()?);
    let code = cuvee_conform::serve(job)?;
    let complaints = journal::take_complaints();
    ensure!(complaints.is_empty(), "{}", complaints.join("; "));
    Ok(code)
}
