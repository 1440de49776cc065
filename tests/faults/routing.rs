//! Which launches take the driver's own path and which go to CUDA, and when CUDA gets a graph.

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUresult;
use cuvee_client::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use cuvee_client::{Api, Commands, Function, Route, Shape};

use crate::fake::{self, COPIES, COUNTED, Machine, in_band_launches, journal};
use crate::rig::{self, ONE_THREAD, Rig, calls_among, expect_error, expect_refusal};

crate::tests! {
    a_plain_launch_reaches_the_drivers_nvx_path_intact = a_plain_launch_stays_in_band: Machine::GPU_NVX,
    a_plain_launch_reaches_the_drivers_nv_path_intact = a_plain_launch_stays_in_band: Machine::GPU_NV,
    a_native_program_runs_though_cuda_gives_no_context: Machine::GPU_NVX,
    kernels_that_are_not_plain_go_to_cuda: Machine::GPU_NVX,
    kernels_that_are_not_plain_are_refused_on_the_inband_route: Machine::GPU_NVX,
    a_launch_with_too_much_shared_memory_goes_to_cuda: Machine::GPU_NVX,
    the_cuda_route_never_uses_the_drivers_path: Machine::GPU_NVX,
    the_inband_route_shares_nothing_and_never_cuts: Machine::GPU_NVX,
    a_module_that_the_driver_refuses_runs_on_cuda: Machine::GPU_NVX,
    a_module_that_the_driver_refuses_gives_that_reason_on_the_inband_route: Machine::GPU_NVX,
    only_a_long_chain_in_a_reusable_buffer_leaves_the_band: Machine::GPU_NVX,
    a_module_with_variables_stays_on_one_side: Machine::GPU_NVX,
    a_kernel_that_reaches_no_variable_takes_either_side: Machine::GPU_NVX,
    no_context_is_made_until_a_launch_needs_one: Machine::GPU_NVX,
    a_driver_without_libraries_is_asked_in_a_context: Machine { missing: &["cuLibrary"], ..Machine::GPU_NVX },
    repeated_barriers_are_narrowed_between_the_first_and_the_last: Machine::GPU_NVX,
    a_chain_leaves_the_band_sooner_if_its_barriers_stay_wide: Machine::GPU_NVX,
    a_resubmitted_chain_gets_one_graph: Machine::GPU,
    a_buffer_recorded_again_in_the_same_shape_updates_its_graph: Machine::GPU,
    a_buffer_recorded_again_in_another_shape_gets_another_graph: Machine::GPU,
}

/// Each with what a message calls its obstacle.
const NOT_PLAIN: [(&str, &str); 3] =
    [("copy_by_local", "local memory"), ("copy_by_spills", "local memory"), ("copy_and_print", "vprintf")];
const REFUSED: vk::Result = vk::Result::ERROR_INITIALIZATION_FAILED;
const STAGES: [(char, Stage); 3] = [
    ('a', Stage::ALL_COMMANDS),
    ('c', Stage::COMPUTE_SHADER),
    ('t', Stage::from_raw(Stage::COMPUTE_SHADER.as_raw() | Stage::TRANSFER.as_raw())),
];
const LONG_CHAIN: usize = 1000;
const ON_CUDA: [&str; 2] = ["cuLaunchKernel", "cuGraphLaunch"];
const GRAPH_WORK: [&str; 3] = ["cuGraphInstantiate", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch"];

/// Runs one launch, and gives the numbers of launches in band and on CUDA.
fn run_one(rig: &Rig, kernel: &Function, shape: Shape) -> Result<[usize; 2]> {
    rig.device.run(|commands| commands.launch(kernel, shape, &rig.cells.arguments(0)))?;
    rig.cells.expect(1)?;
    Ok([in_band_launches().len(), calls_among(&ON_CUDA).len()])
}

/// The module in each form that a program may have it in.
fn forms(rig: &Rig) -> Result<[Vec<u8>; 3]> {
    Ok([COPIES.ptx.into(), COPIES.cubin.into(), rig.module.cache()?])
}

fn a_plain_launch_stays_in_band() -> Result<()> {
    let adapter = rig::adapter()?;
    ensure!(adapter.layer_status()?.and_then(|status| status.route) == Some(Route::Auto));
    for api in [Api::Nv, Api::Nvx] {
        let rig = Rig::on(&adapter, api)?;
        let shape = Shape::new([2, 3, 4], [5, 6, 7]).shared(8);
        journal::take();
        let commands = rig.device.commands()?;
        commands.begin(vk::CommandBufferUsageFlags::empty())?;
        commands.launch(&rig.copy, shape, &rig.cells.arguments(0));
        commands.barrier();
        commands.launch_packed(&rig.copy, ONE_THREAD, rig.cells.arguments(1).packed());
        commands.end()?;
        rig.execute(&commands, 2)?;

        let launches: Vec<_> = in_band_launches().into_iter().map(|it| (it.kernel, it.shape, it.arguments)).collect();
        assert_eq!(
            launches,
            [("copy".into(), shape, rig.cells.step(0)), ("copy".into(), ONE_THREAD, rig.cells.step(1))]
        );
        let calls = calls_among(&["vkCmd", "vkQueueSubmit", "cuLaunch"]);
        ensure!(matches!(calls[..], [a, "vkCmdPipelineBarrier", b, "vkQueueSubmit"] if a == b), "{calls:?} went down");
    }
    Ok(())
}

fn a_native_program_runs_though_cuda_gives_no_context() -> Result<()> {
    let adapter = rig::adapter()?;
    let code = CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE as i32;
    let refuse_context = || journal::arm(Some(journal::Fault { name: "cuCtxCreate_v2", after: 0, code }));
    refuse_context();
    expect_error(Rig::on(&adapter, Api::Nv)?.module.function("copy_by_spills"), REFUSED, &["cuCtxCreate"])?;
    let rig = Rig::on(&adapter, Api::Nvx)?;
    refuse_context();
    rig.execute(&rig.record_chain(LONG_CHAIN)?, LONG_CHAIN)?;
    ensure!(journal::has_failed() && in_band_launches().len() == LONG_CHAIN);
    Ok(())
}

fn kernels_that_are_not_plain_go_to_cuda() -> Result<()> {
    let rig = Rig::open()?;
    for form in forms(&rig)? {
        let module = rig.device.module(&form)?;
        for (name, _) in NOT_PLAIN {
            assert_eq!(run_one(&rig, &module.function(name)?, ONE_THREAD)?, [0, 1], "{name}");
        }
        assert_eq!(run_one(&rig, &module.function("copy")?, ONE_THREAD)?, [1, 0]);
    }
    Ok(())
}

fn kernels_that_are_not_plain_are_refused_on_the_inband_route() -> Result<()> {
    fake::set("CUVEE_ROUTE", "inband");
    let rig = Rig::open()?;
    for form in forms(&rig)? {
        let module = rig.device.module(&form)?;
        for (name, obstacle) in NOT_PLAIN {
            expect_refusal(run_one(&rig, &module.function(name)?, ONE_THREAD), &[name, obstacle, "CUVEE_ROUTE"])?;
        }
        let oversized = run_one(&rig, &module.function("copy_by_shared")?, ONE_THREAD.shared(49_153));
        expect_refusal(oversized, &["49153 bytes of shared memory"])?;
    }
    assert_eq!(in_band_launches(), []);
    Ok(())
}

fn a_launch_with_too_much_shared_memory_goes_to_cuda() -> Result<()> {
    let rig = Rig::open()?;
    let kernel = rig.module.function("copy_by_shared")?;
    assert_eq!(run_one(&rig, &kernel, ONE_THREAD.shared(49_152))?, [1, 0]);
    assert_eq!(run_one(&rig, &kernel, ONE_THREAD.shared(49_153))?, [0, 1]);
    Ok(())
}

fn the_cuda_route_never_uses_the_drivers_path() -> Result<()> {
    fake::set("CUVEE_ROUTE", "cuda");
    Rig::on(&rig::adapter()?, Api::Nvx)?.prove()?;
    assert_eq!(calls_among(&["vkCreateCu", "vkCmdCu", "cuLaunchKernel"]), ["cuLaunchKernel"; 2]);
    Ok(())
}

fn the_inband_route_shares_nothing_and_never_cuts() -> Result<()> {
    fake::set("CUVEE_ROUTE", "inband");
    let rig = Rig::open()?;
    rig.execute(&rig.record_chain(LONG_CHAIN)?, LONG_CHAIN)?;
    assert_eq!(calls_among(&["cuMem", "cuStream", "vkCreateSemaphore", "vkQueueSubmit"]), ["vkQueueSubmit"]);
    Ok(())
}

fn a_module_that_the_driver_refuses_runs_on_cuda() -> Result<()> {
    fake::refuse_modules();
    let rig = Rig::open()?;
    assert_eq!(run_one(&rig, &rig.copy, ONE_THREAD)?, [0, 1]);
    Ok(())
}

fn a_module_that_the_driver_refuses_gives_that_reason_on_the_inband_route() -> Result<()> {
    fake::set("CUVEE_ROUTE", "inband");
    fake::refuse_modules();
    expect_error(
        Rig::open().and_then(|rig| rig.prove()),
        REFUSED,
        &["CUVEE_ROUTE is inband", "the Vulkan driver does not"],
    )
}

fn only_a_long_chain_in_a_reusable_buffer_leaves_the_band() -> Result<()> {
    let rig = Rig::open()?;
    rig.execute(&rig.record_chain(20)?, 20)?;
    rig.device.run(|commands| rig.cells.chain(commands, &rig.copy, 0..LONG_CHAIN))?;
    rig.cells.expect(LONG_CHAIN)?;
    assert_eq!((in_band_launches().len(), calls_among(&ON_CUDA).len()), (20 + LONG_CHAIN, 0));

    let commands = rig.record_chain(LONG_CHAIN)?;
    (0..2).try_for_each(|_| rig.execute(&commands, LONG_CHAIN))?;
    ensure!(in_band_launches().is_empty() && journal::count("cuGraphLaunch") > 0);
    Ok(())
}

fn a_module_with_variables_stays_on_one_side() -> Result<()> {
    let rig = Rig::open()?;
    let kernel = rig.device.module(COUNTED.ptx.as_bytes())?.function("copy_and_count")?;
    let [in_band, on_cuda] = run_one(&rig, &kernel, ONE_THREAD)?;
    rig.execute(&rig.device.record(|commands| rig.cells.chain(commands, &kernel, 0..LONG_CHAIN))?, LONG_CHAIN)?;
    let sides = [in_band + in_band_launches().len(), on_cuda + calls_among(&ON_CUDA).len()];
    ensure!(sides.contains(&0), "{sides:?} launches ran in band and on CUDA");
    Ok(())
}

fn a_kernel_that_reaches_no_variable_takes_either_side() -> Result<()> {
    let rig = Rig::open()?;
    let module = rig.device.module(COUNTED.ptx.as_bytes())?;
    assert_eq!(run_one(&rig, &module.function("copy_and_count")?, ONE_THREAD)?, [1, 0]);
    let kernel = module.function("copy_uncounted")?;
    rig.execute(&rig.device.record(|commands| rig.cells.chain(commands, &kernel, 0..LONG_CHAIN))?, LONG_CHAIN)?;
    ensure!(in_band_launches().is_empty() && !calls_among(&ON_CUDA).is_empty());
    Ok(())
}

fn no_context_is_made_until_a_launch_needs_one() -> Result<()> {
    let rig = Rig::open()?;
    rig.prove()?;
    rig.module.function("copy_by_shared")?;
    assert_eq!(calls_among(&["cuCtxCreate", "cuLibraryLoad"]), ["cuLibraryLoadData"]);
    in_band_launches();
    let spilling = rig.module.function("copy_by_spills")?;
    ensure!(journal::count("cuCtxCreate_v2") == 1);
    assert_eq!(run_one(&rig, &spilling, ONE_THREAD)?, [0, 1]);
    Ok(())
}

fn a_driver_without_libraries_is_asked_in_a_context() -> Result<()> {
    let rig = Rig::open()?;
    assert_eq!(run_one(&rig, &rig.module.function("copy_by_spills")?, ONE_THREAD)?, [0, 1]);
    assert_eq!(run_one(&rig, &rig.copy, ONE_THREAD)?, [1, 0]);
    Ok(())
}

/// Records a launch and then a barrier for each letter: `a` for all stages, `c` for compute, `t` for that and transfers.
fn chain_with(rig: &Rig, commands: &Commands, barriers: &str) {
    for (cell, letter) in barriers.chars().enumerate() {
        commands.launch(&rig.copy, ONE_THREAD, &rig.cells.arguments(cell));
        let stages = STAGES.iter().find(|it| it.0 == letter).unwrap().1;
        commands.memory_barrier((stages, Access::MEMORY_WRITE), (stages, Access::MEMORY_READ | Access::MEMORY_WRITE));
    }
}

fn repeated_barriers_are_narrowed_between_the_first_and_the_last() -> Result<()> {
    let rig = Rig::open()?;
    for (recorded, sent) in [("aa", "aa"), ("aaaaa", "accca"), ("aaatttcaaa", "acatctcaca"), ("atatat", "atatat")] {
        let commands = rig.device.commands()?;
        commands.begin(vk::CommandBufferUsageFlags::empty())?;
        journal::take();
        chain_with(&rig, &commands, recorded);
        commands.end()?;
        let barriers = journal::take().into_iter().filter(|call| call.name == "vkCmdPipelineBarrier");
        let letter = |call: journal::Call| STAGES.iter().find(|it| it.1.as_raw() == call.words[1] as u32).unwrap().0;
        assert_eq!(barriers.map(letter).collect::<String>(), sent);
    }
    Ok(())
}

fn a_chain_leaves_the_band_sooner_if_its_barriers_stay_wide() -> Result<()> {
    let rig = Rig::open()?;
    for (pair, stays) in [("aa", true), ("cc", true), ("at", false)] {
        rig.device.record(|commands| chain_with(&rig, commands, &pair.repeat(150)))?;
        assert_eq!(in_band_launches().len(), if stays { 300 } else { 0 }, "{pair}");
    }
    Ok(())
}

fn a_resubmitted_chain_gets_one_graph() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.record_chain(50)?;
    (0..2).try_for_each(|_| rig.execute(&commands, 50))?;
    ensure!(journal::count("cuGraphInstantiateWithFlags") == 1);
    journal::take();
    (0..3).try_for_each(|_| rig.execute(&commands, 50))?;
    assert_eq!(calls_among(&["cuGraph", "cuLaunchKernel"]), ["cuGraphLaunch"; 3]);
    Ok(())
}

fn a_buffer_recorded_again_in_the_same_shape_updates_its_graph() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.device.commands()?;
    // The last launch takes the word on only when it starts from cell 49.
    let run = |last_from: usize| {
        commands.record(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, |commands| {
            rig.cells.chain(commands, &rig.copy, 0..49);
            rig.cells.chain(commands, &rig.copy, last_from..last_from + 1);
        })?;
        rig.execute(&commands, if last_from == 49 { 50 } else { 49 })?;
        anyhow::Ok(calls_among(&GRAPH_WORK))
    };
    ensure!([run(49)?, run(49)?].concat().contains(&"cuGraphInstantiateWithFlags"));
    assert_eq!(run(49)?, ["cuGraphLaunch"]);
    assert_eq!(run(100)?, ["cuGraphExecKernelNodeSetParams_v2", "cuGraphLaunch"]);
    assert_eq!(run(49)?, ["cuGraphExecKernelNodeSetParams_v2", "cuGraphLaunch"]);
    Ok(())
}

fn a_buffer_recorded_again_in_another_shape_gets_another_graph() -> Result<()> {
    let rig = Rig::open()?;
    let other = rig.module.function("copy_by_local")?;
    for (kernel, length) in [(&rig.copy, 50), (&rig.copy, 51), (&other, 50)] {
        let commands = rig.device.record(|commands| rig.cells.chain(commands, kernel, 0..length))?;
        (0..2).try_for_each(|_| rig.execute(&commands, length))?;
        assert_eq!(calls_among(&GRAPH_WORK[..2]), ["cuGraphInstantiateWithFlags"]);
    }
    Ok(())
}
