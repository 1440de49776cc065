//! CUDA's graphs: the order of their kernels, and how long they live.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cuvee_client::{Commands, Function};

use crate::eventually;
use crate::fake::{COPIES, Machine, graphs, journal};
use crate::rig::{ONE_THREAD, Rig};

crate::tests! {
    launches_with_no_barrier_start_in_the_order_recorded: Machine::GPU,
    launches_between_barriers_start_in_the_order_recorded: Machine::GPU,
    launches_start_in_order_on_a_driver_with_only_plain_edges = launches_with_no_barrier_start_in_the_order_recorded:
        Machine { cuda_version: 12_000, missing: &["cuGraphAddDependencies_v2"], ..Machine::GPU },
    no_graph_outlives_a_module_that_goes_before_its_buffer_is_reset: Machine::GPU,
    no_graph_outlives_a_module_that_goes_before_its_buffer_is_freed: Machine::GPU,
    no_graph_outlives_a_module_that_goes_after_its_buffer: Machine::GPU,
}

const LAUNCHES: usize = 24;

/// A later kernel may spin until an earlier one has written. If it started first it could fill the GPU for good.
fn expect_start_order(launches_per_barrier: usize) -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.device.record(|commands| {
        for from in 0..LAUNCHES {
            commands.launch(&rig.copy, ONE_THREAD, &rig.cells.arguments(from));
            if (from + 1) % launches_per_barrier == 0 {
                commands.barrier();
            }
        }
    })?;
    (0..3).try_for_each(|_| rig.execute(&commands, LAUNCHES))?;
    ensure!(journal::count("cuGraphLaunch") > 0, "the run got no graph");
    let unordered = graphs::unordered_kernels();
    ensure!(unordered == 0, "{unordered} kernel nodes have no edge from the launch before them");
    let streams = journal::take().into_iter().filter(|call| call.name == "cuLaunchKernel").map(|call| call.words[8]);
    ensure!(streams.collect::<BTreeSet<_>>().len() <= 1, "the launches went on several streams");
    Ok(())
}

fn launches_with_no_barrier_start_in_the_order_recorded() -> Result<()> {
    expect_start_order(LAUNCHES)
}

fn launches_between_barriers_start_in_the_order_recorded() -> Result<()> {
    expect_start_order(3)
}

/// Gives `let_go` a module's only function, and a buffer that has a graph of it. The fake checks the unloading.
fn unload_after(let_go: impl FnOnce(Function, Commands) -> Result<Option<Commands>>) -> Result<()> {
    let rig = Rig::open()?;
    let kernel = rig.device.module(COPIES.ptx.as_bytes())?.function("copy")?;
    let commands = rig.device.record(|commands| rig.cells.chain(commands, &kernel, 0..50))?;
    (0..2).try_for_each(|_| rig.execute(&commands, 50))?;
    ensure!(journal::count("cuGraphLaunch") > 0, "the chain got no graph");
    let _kept = let_go(kernel, commands)?;
    ensure!(eventually(|| journal::count("cuModuleUnload") == 1), "the module was never unloaded");
    rig.prove()
}

fn no_graph_outlives_a_module_that_goes_before_its_buffer_is_reset() -> Result<()> {
    unload_after(|kernel, commands| {
        drop(kernel);
        commands.reset(Default::default()).map(|()| Some(commands))
    })
}

fn no_graph_outlives_a_module_that_goes_before_its_buffer_is_freed() -> Result<()> {
    unload_after(|kernel, commands| {
        drop((kernel, commands));
        Ok(None)
    })
}

fn no_graph_outlives_a_module_that_goes_after_its_buffer() -> Result<()> {
    unload_after(|kernel, commands| {
        drop((commands, kernel));
        Ok(None)
    })
}
