//! What shows only from outside a process: how it exits, and the trace that it shares with another.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cuvee_conform::CHILD_OPTION;

use crate::fake::{self, Machine};
use crate::rig::Rig;

crate::tests! {
    a_second_process_traces_beside_the_first: Machine::SOFT,
    a_trace_that_is_no_longer_in_use_is_replaced: Machine::SOFT,
    exit_is_quiet_while_the_relay_waits_for_a_kernel: Machine::SOFT,
    exit_is_quiet_while_the_relay_waits_for_a_piece: Machine::SOFT,
    exit_is_quiet_while_a_kernel_runs_behind_exported_semaphores: Machine::SOFT,
    exit_is_quiet_while_softcuda_runs_a_kernel: Machine::SOFT,
}

/// The programs that these tests start. They are not checked for leaks.
pub mod programs {
    use std::sync::OnceLock;
    use std::time::Duration;
    use std::{mem, thread};

    use anyhow::Result;
    use cuvee_client::Batch;

    use crate::fake::{self, Machine, journal};
    use crate::rig::{PATIENCE, Rig, Waiter};

    crate::tests! {
        launch: Machine::SOFT,
        exit_during_a_relayed_kernel = exit_during_a_kernel: Machine::CONTAINER,
        exit_during_a_kernel_on_a_gpu = exit_during_a_kernel: Machine::GPU,
        exit_before_a_relayed_kernel: Machine::CONTAINER,
        exit_during_a_kernel_on_softcuda: Machine::CONTAINER,
    }

    /// Ends what CUDA or the relay is waiting for.
    static UNBLOCK: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

    fn launch() -> Result<()> {
        Rig::open()?.prove()
    }

    /// Stands for the exit handlers of NVIDIA's libraries. Once CUDA has said that it has shut down, the Vulkan driver
    /// may be gone too, so a thread that goes on to signal or to submit would crash.
    extern "C" fn shut_down_drivers() {
        fake::shut_down_cuda();
        journal::take();
        UNBLOCK.get().inspect(|unblock| unblock());
        // The layer's threads look around every 50 ms. Too short a sleep could only miss a fault.
        thread::sleep(Duration::from_millis(400));
        let late = journal::take().into_iter().skip_while(|call| !call.name.starts_with("cu"));
        for call in late.filter(|call| call.name.starts_with("vk")) {
            eprintln!("{} called {} after CUDA had shut down", call.thread, call.name);
        }
    }

    /// A device that is never destroyed, in a process that is ended if its exit hangs.
    fn open_for_good() -> Result<&'static Rig> {
        // SAFETY: these only set a timer and note a function. A driver registers its handler as it starts, as here.
        unsafe {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::atexit(shut_down_drivers);
        }
        Ok(Box::leak(Box::new(Rig::open()?)))
    }

    fn exit_during_a_kernel() -> Result<()> {
        let waiter: &Waiter = Box::leak(Box::new(Waiter::start(&open_for_good()?.device)?));
        UNBLOCK.get_or_init(|| Box::new(waiter.releaser()));
        Ok(())
    }

    fn exit_before_a_relayed_kernel() -> Result<()> {
        let rig = open_for_good()?;
        let (commands, go) = (rig.record_chain(1)?, rig.device.timeline()?);
        rig.device.queue().submit(&[Batch::of(&commands).wait(&go, 1)], None)?;
        mem::forget(commands);
        UNBLOCK.get_or_init(|| Box::new(move || go.signal(1).expect("the signal is the first")));
        Ok(())
    }

    /// The kernel never ends.
    fn exit_during_a_kernel_on_softcuda() -> Result<()> {
        fake::set("CUVEE_ROUTE", "soft");
        Waiter::start(&open_for_good()?.device).map(mem::forget)
    }
}

/// Runs one of the programs, checks that it succeeds and prints nothing, and gives its process ID.
fn run(program: &str) -> Result<u32> {
    let mut command = crate::child();
    command.args([CHILD_OPTION, &format!("processes::programs::{program}")]).stderr(Stdio::piped());
    let child = command.spawn()?;
    let (id, output) = (child.id(), child.wait_with_output()?);
    let printed = String::from_utf8_lossy(&output.stderr);
    let is_ours = |line: &&str| !line.contains("XDG_RUNTIME_DIR") && !line.contains("lavapipe is not");
    let printed: Vec<_> = printed.lines().filter(is_ours).collect();
    ensure!(output.status.success() && printed.is_empty(), "it ended with {}, and printed {printed:?}", output.status);
    Ok(id)
}

/// Checks that a trace is valid JSON, and has just this process's events, with this many kernels among them.
fn expect_trace(path: &Path, process: u32, kernels: usize) -> Result<()> {
    let text = fs::read(path).with_context(|| format!("reading {}", path.display()))?;
    let events: Vec<serde_json::Value> = serde_json::from_slice(&text).context("the trace is not valid JSON")?;
    let processes: BTreeSet<_> = events.iter().filter_map(|event| event["pid"].as_u64()).collect();
    ensure!(processes == [process.into()].into(), "the trace of {process} has the events of {processes:?}");
    let found = events.iter().filter(|event| event["cat"] == "kernel").count();
    ensure!(found == kernels, "the trace has {found} kernels, not {kernels}");
    Ok(())
}

fn a_second_process_traces_beside_the_first() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fake::set("CUVEE_TRACE", folder.path().join("trace.json"));
    let rig = Rig::open()?;
    (0..3).try_for_each(|_| rig.prove())?;
    let second = run("launch")?;
    rig.prove()?;
    drop(rig);
    expect_trace(&folder.path().join("trace.json"), std::process::id(), 8)?;
    expect_trace(&folder.path().join(format!("trace.{second}.json")), second, 2)
}

fn a_trace_that_is_no_longer_in_use_is_replaced() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.json");
    fake::set("CUVEE_TRACE", &path);
    fs::write(&path, "An old trace, which is longer than the new one. ".repeat(1000))?;
    (0..2).try_for_each(|_| expect_trace(&path, run("launch")?, 2))?;
    ensure!(fs::read_dir(&folder)?.count() == 1, "a second file was made");
    Ok(())
}

fn exit_is_quiet_while_the_relay_waits_for_a_kernel() -> Result<()> {
    run("exit_during_a_relayed_kernel").map(drop)
}

fn exit_is_quiet_while_the_relay_waits_for_a_piece() -> Result<()> {
    run("exit_before_a_relayed_kernel").map(drop)
}

fn exit_is_quiet_while_a_kernel_runs_behind_exported_semaphores() -> Result<()> {
    run("exit_during_a_kernel_on_a_gpu").map(drop)
}

fn exit_is_quiet_while_softcuda_runs_a_kernel() -> Result<()> {
    run("exit_during_a_kernel_on_softcuda").map(drop)
}
