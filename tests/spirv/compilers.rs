//! Mesa's compilers for AMD, Intel and NVIDIA take the test kernels, from the real layer on `auto`. Nothing executes.
//!
//! Each test runs this program again under `scripts/with-mesa`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cuvee_client::{Api, Device, DeviceOptions, Function, Instance, InstanceOptions, Module, Route, Shape, vk};
use cuvee_workloads::{GENERAL, MATRIX};
use libtest_mimic::{Completion, Trial};

use crate::ROOT;
use crate::harness::Installation;
use crate::kernels::{Set, Tally, usual_launch};

/// The first argument of the program when it is run again. The second is the job.
pub const CHILD: &str = "--compile";

const GPUS: [&str; 5] = ["steam-deck", "rdna3", "a770", "b580", "ampere"];
const RADV: [&str; 2] = ["steam-deck", "rdna3"];

/// The job that compiles each launch of the benchmark. The others are named for a [`Set`].
const BENCHMARK: &str = "benchmark_without_spills";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (debian, gpu) in ["13", "sid"].into_iter().flat_map(|debian| GPUS.map(|gpu| (debian, gpu))) {
        for set in [Set::Files, Set::Forms] {
            let is_quick = (debian, gpu, set) == ("13", "steam-deck", Set::Files);
            trials.push(trial(debian, gpu, set.name()).with_ignored_flag(!is_quick));
        }
        if RADV.contains(&gpu) {
            trials.push(trial(debian, gpu, BENCHMARK).with_ignored_flag((debian, gpu) != ("13", "steam-deck")));
        }
    }
    trials
}

fn trial(debian: &'static str, gpu: &'static str, job: &'static str) -> Trial {
    Trial::ignorable_test(format!("compiles::{job}::debian_{debian}::{}", gpu.replace('-', "_")), move || {
        let root = Path::new(ROOT);
        if !root.join(format!(".tools/mesa-{debian}/packages")).exists() {
            return Ok(Completion::ignored_with(format!("it needs `scripts/fetch-debian mesa-{debian}`")));
        }
        let (installation, mut command) = (Installation::new()?, Command::new(root.join("scripts/with-mesa")));
        command.args(["--debian", debian, gpu]).arg(std::env::current_exe()?).args([CHILD, job]);
        let log = if job == BENCHMARK { "debug" } else { "off" };
        command.envs(installation.environment(true)).envs([("CUVEE_ROUTE", "auto"), ("CUVEE_LOG", log)]);
        let output = command.output()?;
        let [progress, complaints] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let last = progress.lines().last().unwrap_or_default();
        if !output.status.success() {
            return Err(format!("{}, after `{last}`\n{complaints}", output.status).into());
        }
        if job == BENCHMARK {
            expect_no_spills(&complaints, last.parse()?)?;
        }
        println!("{gpu}, Debian {debian}, {job}: {last}");
        Ok(Completion::Completed)
    })
}

/// The layer logs what `VK_KHR_pipeline_executable_properties` says of each pipeline.
fn expect_no_spills(log: &str, pipelines: usize) -> Result<()> {
    let lines: Vec<_> = log.lines().filter(|line| line.contains("` is compiled for ")).collect();
    ensure!(pipelines > 0 && lines.len() == pipelines, "the log has {} of {pipelines} pipelines:\n{log}", lines.len());
    let spills = |line: &&str| !line.contains("Spilled SGPRs = 0,") || !line.contains("Spilled VGPRs = 0,");
    let spilling: Vec<_> = lines.into_iter().filter(spills).collect();
    ensure!(spilling.is_empty(), "these spill:\n{}", spilling.join("\n"));
    Ok(())
}

pub fn child(job: &str) -> Result<()> {
    let adapter = Instance::new(&InstanceOptions::default())?.adapter(None)?;
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route == Some(Route::Shader), "{} has {status:?}", adapter.name());
    // Without handles, image instructions are only faults. A newer NVK's are its own, which shaders cannot use.
    let mut options = DeviceOptions::new(Api::Nvx);
    options.extensions.extend((!adapter.name().contains("NVK")).then_some(c"VK_NVX_image_view_handle"));
    let device = adapter.open(&options)?;
    let features = [
        ("shaderFloat64", adapter.core_features().shader_float64 == vk::TRUE),
        ("maintenance8", adapter.offers(c"VK_KHR_maintenance8")),
    ];
    let lacking: Vec<_> = features.into_iter().filter(|(_, has)| !has).map(|(name, _)| name).collect();
    if job == BENCHMARK {
        return compile_benchmark(&device).map(|pipelines| println!("{pipelines}"));
    }
    // RADV frees its memory for code whenever no pipeline is left, and its stand-in for the kernel driver crashes after
    // about 500 of those. So the first kernel stays.
    let (mut tally, mut first) = (Tally::default(), None);
    for source in if job == Set::Forms.name() { Set::Forms } else { Set::Files }.sources()? {
        let module = device.module(source.ptx.as_bytes())?;
        for info in cuvee_ptx::syntax::parse(&source.ptx)?.kernels() {
            // If the driver crashes, this is the last line.
            println!("{}: {}", source.name, info.name);
            let (block, shared_bytes) = usual_launch(&info, 256);
            let result = compile(&device, &module, &info, Shape::new(1, block).shared(shared_bytes));
            let result = result.map(|function| _ = first.get_or_insert(function));
            tally.add(&source, &info, &lacking, result);
        }
    }
    println!("{}", tally.finish()?);
    Ok(())
}

/// Gives the number of pipelines: one for each kernel of each workload, in the block that it is launched with.
fn compile_benchmark(device: &Device) -> Result<usize> {
    let demo_launches = vec![("trace", [128, 1], 0), ("compact", [128, 1], 0)];
    let demo = (include_str!("../../crates/demo/gpu/trace.ptx"), demo_launches);
    let workloads = GENERAL.into_iter().chain(MATRIX).map(|workload| {
        let launches = workload.job(0.0).launches.into_iter();
        (workload.ptx, launches.map(|launch| (launch.kernel, launch.block, launch.shared_bytes)).collect())
    });
    let mut pipelines = 0;
    for (ptx, launches) in workloads.chain([demo]) {
        let (module, kernels) = (device.module(ptx.as_bytes())?, cuvee_ptx::syntax::parse(ptx)?.kernels());
        for (name, block, shared_bytes) in BTreeSet::from_iter(launches) {
            let info = kernels.iter().find(|info| info.name == name).with_context(|| format!("no kernel `{name}`"))?;
            compile(device, &module, info, Shape::new(1, block).shared(shared_bytes))?;
            pipelines += 1;
        }
    }
    Ok(pipelines)
}

/// The layer makes a pipeline when a launch is recorded, and keeps it with the function.
fn compile(device: &Device, module: &Module, info: &cuvee_ptx::KernelInfo, shape: Shape) -> Result<Function> {
    let (function, arguments) = (module.function(&info.name)?, vec![0; info.parameter_bytes as usize]);
    device.record(|commands| commands.launch_packed(&function, shape, &arguments))?;
    Ok(function)
}
