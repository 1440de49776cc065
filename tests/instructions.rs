//! The instruction forms as shaders: on lavapipe 26 against NVIDIA's recorded answers, and through `spirv-val` for
//! devices that are not here. It takes a sample of the forms, or all of them with `CUVEE_TEST_EXHAUSTIVE`, or those
//! whose names start with an item of the comma-separated `CUVEE_TEST_FORMS`.

#[allow(dead_code, reason = "these tests need no display")]
mod harness;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use cuvee_client::{Instance, InstanceOptions, LAYER_NAME};
use cuvee_conform::{CHILD_OPTION, VALIDATION_LAYER};
use cuvee_difftest::driver::Driver;
use cuvee_difftest::{Form, forms, shader};
use cuvee_spirv::{Capabilities, Kernel, Module, Options, STACK_BYTES, Target};
use libtest_mimic::{Arguments, Completion, Trial};

/// It is prime, so that the sample does not fall into step with the lists of types and modes that make the forms.
const SAMPLE_STEP: usize = 7;

type Test = fn() -> Result<()>;

fn main() -> Result<ExitCode> {
    if let [_, option, job] = &env::args().collect::<Vec<_>>()[..]
        && option == CHILD_OPTION
    {
        return on_lavapipe(job).map(|()| ExitCode::SUCCESS);
    }
    let tests: [(_, Test); 3] = [
        ("forms_give_nvidias_answers", || in_child("forms")),
        ("quotients_and_roots_are_the_nearest", || in_child("nearest")),
        ("forms_are_valid_for_the_richest_and_the_poorest_device", validate),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::ignorable_test(name, move || match tools().join("packages").exists() {
            true => test().map(|()| Completion::Completed).map_err(|error| format!("{error:#}").into()),
            false => Ok(Completion::ignored_with("it needs lavapipe 26 and spirv-val from scripts/setup --tests")),
        })
    });
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code())
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn tools() -> PathBuf {
    root().join(".tools/vulkan")
}

/// Each `first` below [`SAMPLE_STEP`] gives another sample.
fn sample(first: usize) -> Vec<Form> {
    if let Ok(starts) = env::var("CUVEE_TEST_FORMS") {
        return forms()
            .into_iter()
            .filter(|form| starts.split(',').any(|start| form.name.starts_with(start)))
            .collect();
    }
    let (first, step) = if env::var_os("CUVEE_TEST_EXHAUSTIVE").is_some() { (0, 1) } else { (first, SAMPLE_STEP) };
    forms().into_iter().skip(first).step_by(step).collect()
}

fn in_child(job: &str) -> Result<()> {
    let installation = harness::Installation::new()?;
    let mut command = Command::new(root().join("scripts/with-vulkan"));
    command.args(["--loader", "1.4", "--driver", "lavapipe-26"]).arg(env::current_exe()?).args([CHILD_OPTION, job]);
    command.envs(installation.environment(false)).env("CUVEE_ROUTE", "shader").env_remove("VK_INSTANCE_LAYERS");
    let output = command.output()?;
    ensure!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Khronos's validation layer, below ours, runs `spirv-val` on each shader.
fn on_lavapipe(job: &str) -> Result<()> {
    let options = InstanceOptions { layers: vec![LAYER_NAME.into(), VALIDATION_LAYER.into()], ..Default::default() };
    let adapter = Instance::new(&options)?.adapter(Some("llvmpipe"))?;
    if job == "nearest" {
        let misrounded = shader::misrounded(&adapter)?;
        ensure!(misrounded == [0; 3], "of quotients, reciprocals and roots, {misrounded:?} are not");
    } else {
        let report = shader::check(&adapter, Driver::open(&harness::built(harness::SOFTCUDA_FILE)?)?, &sample(0))?;
        ensure!(report.failures.is_empty(), "{report}");
    }
    let invalid =
        options.messages.take().into_iter().find(|message| message.is_error() && message.id.starts_with("VUID"));
    invalid.map_or(Ok(()), |message| anyhow::bail!("{}: {}", message.id, message.text))
}

fn validate() -> Result<()> {
    let with = |capabilities| Target { capabilities, ..Target::typical() };
    let asks = Capabilities::KEEP_SUBNORMALS_32
        | Capabilities::FLUSH_SUBNORMALS_32
        | Capabilities::FLUSHES_UNASKED
        | Capabilities::FMA;
    let needed = Capabilities::FLOAT64 | Capabilities::BUFFER_INT64_ATOMICS | Capabilities::SHARED_INT64_ATOMICS;
    // The second is like NVIDIA's driver.
    let targets = [Target::typical(), with(Target::typical().capabilities - asks), with(needed)];
    targets.iter().try_for_each(|target| validate_kernel(shader::NEAREST, target))?;
    thread::scope(|scope| {
        let start = |(index, target)| {
            let check = move |form: &Form| {
                validate_kernel(&form.ptx(), target).with_context(|| format!("{}, {target:?}", form.name))
            };
            let work =
                move || sample(index + 1).iter().filter(|form| shader::refusal(form).is_none()).try_for_each(check);
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)
        };
        let threads = targets.iter().enumerate().map(start).collect::<Result<Vec<_>, _>>()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("the translator does not panic"))
    })
}

fn validate_kernel(ptx: &str, target: &Target) -> Result<()> {
    // A kernel with no instruction in double precision must not need it.
    let mut target = target.clone();
    target.capabilities.set(Capabilities::FLOAT64, ptx.contains("f64"));
    let kernel = Kernel::new(&Module::new(ptx)?, "test", &target, Options::default())?;
    let words = kernel.shader(kernel.shape([256, 1, 1], 0))?.words;
    let mut command = Command::new(tools().join("bin/spirv-val"));
    let mut child =
        command.args(["--target-env", "vulkan1.2", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child
        .stdin
        .take()
        .context("no pipe")?
        .write_all(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
