//! The shader route: where `auto` takes it, and what it sends down.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use ash::ext::{buffer_device_address, conditional_rendering};
use ash::nvx::image_view_handle;
use cuvee_client::vk::{AccessFlags as Access, PipelineStageFlags as Stage};
use cuvee_client::{Adapter, Api, Batch, Buffer, Commands, DeviceOptions, InstanceOptions, Place, Route, Shape, vk};
use parking_lot::Mutex;

use crate::fake::{self, COPIES, IMAGES, Machine, in_band_launches, journal, vulkan};
use crate::queries::Invocations;
use crate::rig::{self, Cells, Chained, Cuvee, ONE_THREAD, Rig, calls_among, expect_refusal};

crate::tests! {
    auto_takes_shaders_on_another_vendors_gpu: Machine::RADEON.validated(),
    the_route_can_be_chosen_beside_cuda = chosen_route_leaves_cuda_alone: Machine::GEFORCE.validated(),
    the_route_can_be_chosen_on_a_cpu_driver = chosen_route_leaves_cuda_alone: Machine::SOFT.validated(),
    auto_keeps_softcuda_on_a_cpu_driver: Machine::SOFT.newest(),
    auto_takes_shaders_where_nvidias_cuda_does_not_start: Machine { missing: &["cu"], ..Machine::GPU_NVX }.validated(),
    nvk_runs_its_cubins_beside_ptx: Machine::NVK.newest(),
    a_program_that_never_launches_sends_down_the_same_calls: Machine::RADEON.newest(),
    a_run_binds_once_and_state_comes_back_once: Machine::RADEON.newest(),
    barriers_that_lack_the_compute_stage_get_the_layers_beside_them: Machine::RADEON.newest(),
    heap_state_comes_back_unless_the_program_has_left_heaps: Machine::RADEON.newest(),
    a_secondary_keeps_its_launch_out_of_inherited_scopes: Machine::RADEON.newest(),
    ext_addresses_become_the_core_feature: Machine::RADEON.newest(),
    a_fault_is_told_only_once_the_queue_has_drained: Machine::RADEON.newest(),
    a_wide_grid_is_dispatched_in_block_order: Machine::RADEON.validated(),
    a_pipeline_is_made_once_for_each_shape_on_a_thread_of_its_own: Machine::RADEON.newest(),
    large_local_memory_moves_to_a_buffer_on_nvidias_driver: Machine::GEFORCE.validated(),
    a_recording_outlives_its_function: Machine::RADEON.validated(),
    a_queue_family_without_compute_is_refused: Machine::RADEON.newest(),
}

/// A shader of the program's own, which is bound and never run.
const SHADER: &[u8] = include_bytes!("../../crates/conform/gpu/step.comp.spv");

fn route(adapter: &Adapter) -> Result<Option<Route>> {
    Ok(adapter.layer_status()?.context("the layer is not loaded")?.route)
}

/// Checks that both extensions launch kernels, as dispatches.
fn expect_shaders(adapter: &Adapter) -> Result<()> {
    ensure!(route(adapter)? == Some(Route::Shader) && adapter.compute_capability() == Some((8, 9)));
    ensure!(adapter.offers(image_view_handle::NAME));
    for api in [Api::Nv, Api::Nvx] {
        Rig::on(adapter, api)?.prove()?;
    }
    let calls = calls_among(&["cu", "vkCmdCu", "vkCmdDispatch"]);
    ensure!(calls == ["vkCmdDispatch"; 4], "the calls were {calls:?}");
    Ok(())
}

fn auto_takes_shaders_on_another_vendors_gpu() -> Result<()> {
    expect_shaders(&rig::adapter()?)
}

fn chosen_route_leaves_cuda_alone() -> Result<()> {
    fake::set("CUVEE_ROUTE", "shader");
    expect_shaders(&rig::adapter()?)
}

fn auto_keeps_softcuda_on_a_cpu_driver() -> Result<()> {
    ensure!(route(&rig::adapter()?)? == Some(Route::Soft));
    Ok(())
}

fn auto_takes_shaders_where_nvidias_cuda_does_not_start() -> Result<()> {
    let adapter = rig::adapter()?;
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route == Some(Route::Shader) && status.detail.contains("is no CUDA driver"), "{status:?}");
    Rig::on(&adapter, Api::Nv)?.prove()?;
    ensure!(in_band_launches().is_empty(), "the driver has no NV extension to launch by");
    Ok(())
}

fn nvk_runs_its_cubins_beside_ptx() -> Result<()> {
    let adapter = rig::adapter()?;
    for api in [Api::Nv, Api::Nvx] {
        let rig = Rig::with(&adapter, &DeviceOptions::new(api).extension(image_view_handle::NAME))?;
        let compiled = rig.device.module(COPIES.cubin)?.function("copy")?;
        let commands = rig.device.record(|commands| {
            for (from, kernel) in [&rig.copy, &compiled, &rig.copy, &compiled].into_iter().enumerate() {
                rig.cells.chain(commands, kernel, from..from + 1);
            }
        })?;
        rig.execute(&commands, 4)?;
        let in_band: Vec<_> = in_band_launches().iter().map(|launch| launch.arguments).collect();
        ensure!(in_band == [1, 3].map(|from| rig.cells.step(from)), "the driver launched {in_band:x?}");
        let sampling = rig.device.module(IMAGES.ptx.as_bytes())?.function("probe");
        expect_refusal(sampling, &["`probe`", "driver's image handles", "CUVEE_ROUTE=shader"])?;
    }
    Ok(())
}

fn a_program_that_never_launches_sends_down_the_same_calls() -> Result<()> {
    let play = |cuvee| {
        let adapter = rig::adapter_for(cuvee, InstanceOptions { engine: Some(c"DXVK"), ..Default::default() })?;
        let with_nvx = DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME);
        let options = if cuvee == Cuvee::With { with_nvx } else { DeviceOptions::default() };
        journal::take();
        let device = adapter.open(&options)?;
        let (cells, shader) = (Cells::new(&device)?, device.compute_pipeline(SHADER, &[])?);
        device.run(|commands| {
            commands.bind(&shader);
            commands.push(&shader, 0, &[1u32; 8]);
            cells.transfer(commands, 0);
            commands.memory_barrier(TRANSFERS, TRANSFERS);
            cells.transfer(commands, 1);
        })?;
        cells.expect(2)?;
        ensure!(rig::our_threads().is_empty(), "the layer has started a thread");
        drop((cells, shader, device));
        let mut calls = calls_among(&["vk", "cu"]);
        calls.retain(|name| !name.starts_with("vkGetPhysical") && !name.starts_with("vkEnumerate"));
        Ok(calls)
    };
    let (without, with) = (play(Cuvee::Without)?, play(Cuvee::With)?);
    ensure!(with == without, "with Cuvee: {with:?}\nwithout it: {without:?}");
    Ok(())
}

const TRANSFERS: (Stage, Access) =
    (Stage::TRANSFER, Access::from_raw(Access::TRANSFER_READ.as_raw() | Access::TRANSFER_WRITE.as_raw()));
const DISPATCHES: (Stage, Access) =
    (Stage::COMPUTE_SHADER, Access::from_raw(Access::SHADER_READ.as_raw() | Access::SHADER_WRITE.as_raw()));

/// The commands that go down for a recording. A barrier is shown by its two masks of stages.
fn sent_down(rig: &Rig, record: impl FnOnce(&Commands)) -> Result<String> {
    let commands = rig.device.commands()?;
    commands.begin(vk::CommandBufferUsageFlags::empty())?;
    journal::take();
    record(&commands);
    commands.end()?;
    let stages = |word: usize| match Stage::from_raw(word as u32) {
        Stage::ALL_COMMANDS => "all",
        Stage::COMPUTE_SHADER => "compute",
        Stage::TRANSFER => "transfer",
        _ => "other",
    };
    let show = |call: journal::Call| match call.name.strip_prefix("vkCmd")? {
        "PipelineBarrier" => Some(format!("{}>{}", stages(call.words[1]), stages(call.words[2]))),
        name => Some(name.to_owned()),
    };
    Ok(journal::take().into_iter().filter_map(show).collect::<Vec<_>>().join(" "))
}

fn a_run_binds_once_and_state_comes_back_once() -> Result<()> {
    let rig = Rig::open()?;
    let shader = rig.device.compute_pipeline(SHADER, &[])?;
    let sent = sent_down(&rig, |commands| {
        commands.bind(&shader);
        commands.push(&shader, 0, &1u32);
        commands.push(&shader, 0, &2u32);
        commands.barrier();
        rig.cells.chain(commands, &rig.copy, 0..2);
        commands.fill(&rig.cells.0, 0);
        commands.fill(&rig.cells.0, 0);
        commands.barrier();
        rig.cells.chain(commands, &rig.copy, 0..1);
    })?;
    let expected = "BindPipeline PushConstants PushConstants all>all \
        BindPipeline PushConstants Dispatch compute>compute PushConstants Dispatch compute>all \
        BindPipeline PushConstants FillBuffer FillBuffer all>all \
        BindPipeline PushConstants Dispatch compute>all";
    ensure!(sent == expected, "it sent {sent}");
    Ok(())
}

fn barriers_that_lack_the_compute_stage_get_the_layers_beside_them() -> Result<()> {
    let rig = Rig::open()?;
    let launch = |commands: &Commands| commands.launch(&rig.copy, ONE_THREAD, &rig.cells.arguments(0));
    let sent = sent_down(&rig, |commands| {
        commands.memory_barrier(TRANSFERS, TRANSFERS);
        launch(commands);
        launch(commands);
        commands.memory_barrier(DISPATCHES, DISPATCHES);
        launch(commands);
        commands.memory_barrier(TRANSFERS, TRANSFERS);
        launch(commands);
    })?;
    let expected = "transfer>transfer all>compute BindPipeline PushConstants Dispatch PushConstants Dispatch \
        compute>compute PushConstants Dispatch compute>compute PushConstants Dispatch compute>all";
    ensure!(sent == expected, "it sent {sent}");
    Ok(())
}

fn heap_state_comes_back_unless_the_program_has_left_heaps() -> Result<()> {
    /// `VkPushDataInfoEXT`, which is newer than ash: a tag, a chain, an offset, and the bytes.
    #[repr(C)]
    struct PushData(i32, usize, u32, *const u32, usize);
    let (adapter, name) = (rig::adapter()?, c"VK_EXT_descriptor_heap");
    rig::require_extension(&adapter, name)?;
    let mut feature = Chained::new(1_000_135_009, vk::TRUE);
    let rig = Rig::of(adapter.open_with(&DeviceOptions::new(Api::Nv).extension(name), &mut [&mut feature])?)?;
    let shader = rig.device.compute_pipeline(SHADER, &[])?;
    // SAFETY: the type is that of vk.xml.
    let push: unsafe extern "system" fn(vk::CommandBuffer, &PushData) =
        unsafe { rig::command(&rig.device, c"vkCmdPushDataEXT") }?;
    let launch_and_fill = |commands: &Commands| {
        commands.launch(&rig.copy, ONE_THREAD, &rig.cells.arguments(0));
        commands.fill(&rig.cells.0, 0);
    };
    let sent = sent_down(&rig, |commands| {
        commands.push(&shader, 4, &1u32);
        // SAFETY: the buffer is recording, and the data is one live word.
        unsafe { push(commands.handle(), &PushData(1_000_135_004, 0, 0, &7, 4)) };
        launch_and_fill(commands);
        commands.push(&shader, 4, &1u32);
        launch_and_fill(commands);
    })?;
    let run = "all>compute BindPipeline PushConstants Dispatch compute>all";
    let expected =
        format!("PushConstants PushDataEXT {run} PushDataEXT FillBuffer PushConstants {run} PushConstants FillBuffer");
    ensure!(sent == expected, "it sent {sent}");
    Ok(())
}

/// lavapipe claims to inherit neither, but runs a secondary buffer's commands as if they were the primary's.
fn a_secondary_keeps_its_launch_out_of_inherited_scopes() -> Result<()> {
    let features = vk::PhysicalDeviceFeatures::default().pipeline_statistics_query(true);
    let options = DeviceOptions { features, ..DeviceOptions::new(Api::Nv) }.extension(conditional_rendering::NAME);
    let mut feature = vk::PhysicalDeviceConditionalRenderingFeaturesEXT::default().conditional_rendering(true);
    let rig = Rig::of(rig::adapter()?.open_with(&options, &mut [&mut feature])?)?;
    let (device, invocations) = (&rig.device, Invocations::new(&rig.device)?);
    let (shader, secondary) = (device.compute_pipeline(SHADER, &[])?, device.queue().pool()?.secondary()?);
    let mut condition =
        vk::CommandBufferInheritanceConditionalRenderingInfoEXT::default().conditional_rendering_enable(true);
    let counted = vk::QueryPipelineStatisticFlags::COMPUTE_SHADER_INVOCATIONS;
    let inherited = vk::CommandBufferInheritanceInfo::default().pipeline_statistics(counted).push_next(&mut condition);
    secondary.begin_inheriting(Default::default(), &inherited)?;
    secondary.bind(&shader);
    secondary.push(&shader, 0, &[0u32; 4]);
    rig.cells.chain(&secondary, &rig.copy, 0..2);
    secondary.dispatch(1);
    secondary.end()?;

    let (extension, info) = (conditional_rendering::Device::new(&device.adapter().instance, device), Buffer::info(4));
    let flag =
        device.buffer_with(&info.usage(info.usage | vk::BufferUsageFlags::CONDITIONAL_RENDERING_EXT), Place::Host)?;
    let (begin, pool) = (vk::ConditionalRenderingBeginInfoEXT::default().buffer(flag.handle()), *invocations.pool);
    for (holds, expected) in [(0u32, 0), (1, 64)] {
        flag.write(&[holds])?;
        let mut count = [u32::MAX];
        // SAFETY: the query is reset before it begins, each scope is closed, and `count` has room for the result.
        unsafe {
            device.run(|commands| {
                device.cmd_reset_query_pool(commands.handle(), pool, 0, 1);
                device.cmd_begin_query(commands.handle(), pool, 0, Default::default());
                (extension.fp().cmd_begin_conditional_rendering_ext)(commands.handle(), &begin);
                commands.execute(&[&secondary]);
                (extension.fp().cmd_end_conditional_rendering_ext)(commands.handle());
                device.cmd_end_query(commands.handle(), pool, 0);
            })?;
            device.get_query_pool_results(pool, 0, &mut count, vk::QueryResultFlags::WAIT)?;
        }
        rig.cells.expect(2)?;
        ensure!(count == [expected], "with a condition of {holds}, the count is {count:?}");
    }
    Ok(())
}

fn ext_addresses_become_the_core_feature() -> Result<()> {
    let adapter = rig::adapter()?;
    let (queues, names) =
        (adapter.queue_infos(false)?, [Api::Nvx.extension(), buffer_device_address::NAME].map(|it| it.as_ptr()));
    let mut feature = vk::PhysicalDeviceBufferDeviceAddressFeaturesEXT::default().buffer_device_address(true);
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    let chains = Arc::<Mutex<Vec<(i32, u32)>>>::default();
    let seen = chains.clone();
    let _observation = journal::observe(move |name, words| {
        if ["vkCreateDevice", "vkAllocateMemory"].contains(&name) {
            // SAFETY: the second argument of both commands is their info struct.
            seen.lock().extend(unsafe { Chained::behind(words[1]) });
        }
    });
    // SAFETY: the create info points at live locals.
    let device = unsafe { adapter.open_raw(&info.push_next(&mut feature), Some(Api::Nvx)) }?;
    let kind = device.memory_type(u32::MAX, Place::Host)?;
    let memory =
        device.memory_from(&vk::MemoryAllocateInfo::default().allocation_size(4096).memory_type_index(kind))?;
    let first_member = |tag: vk::StructureType| chains.lock().iter().find(|it| it.0 == tag.as_raw()).map(|it| it.1);
    ensure!(first_member(vk::StructureType::PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES_EXT).is_none());
    ensure!(first_member(vk::StructureType::PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES) == Some(vk::TRUE));
    let flags = first_member(vk::StructureType::MEMORY_ALLOCATE_FLAGS_INFO);
    ensure!(flags == Some(vk::MemoryAllocateFlags::DEVICE_ADDRESS.as_raw()), "the allocation's flags are {flags:?}");

    let (buffer, extension) = (memory.buffer(0, 8)?, buffer_device_address::Device::new(&adapter.instance, &device));
    // SAFETY: the buffer is live and bound.
    let address =
        unsafe { extension.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer.handle())) };
    buffer.write(&[7u32, 0])?;
    let copy = device.module(COPIES.ptx.as_bytes())?.function("copy")?;
    device.run(|commands| commands.launch(&copy, ONE_THREAD, &cuvee_client::args![address + 4, address]))?;
    ensure!(buffer.read::<u32>()? == [7, 7]);
    Ok(())
}

/// A program that hears of the loss frees its memory, which the kernel after the faulting one is still using.
fn a_fault_is_told_only_once_the_queue_has_drained() -> Result<()> {
    let rig = Rig::open()?;
    let (trap, waiter) = (rig.module.function("trap")?, rig::Waiter::new(&rig.device)?);
    let faulting = rig.device.record(|commands| rig.cells.chain(commands, &trap, 0..1))?;
    rig.device.queue().submit(&[Batch::of(&faulting).then(&waiter.commands)], Some(&waiter.fence))?;
    let (release, fence) = (waiter.releaser(), &waiter.fence);
    std::thread::scope(|scope| {
        // The drain is the only thing here that waits for a fence.
        journal::take();
        let releasing = scope.spawn(move || {
            let is_draining = crate::eventually(|| journal::count("vkWaitForFences") == 1);
            let has_ended = journal::count("vkDestroyFence") == 1;
            release();
            is_draining && !has_ended
        });
        ensure!(crate::eventually(|| fence.is_signalled().is_err()), "the loss was never told");
        ensure!(releasing.join().is_ok_and(|waited| waited), "it was told while a kernel ran");
        rig::expect_error(fence.is_signalled(), vk::Result::ERROR_DEVICE_LOST, &[])
    })
}

fn a_wide_grid_is_dispatched_in_block_order() -> Result<()> {
    let rig = Rig::open()?;
    let most = rig.device.adapter().properties.limits.max_compute_work_group_count[0];
    let shape = Shape::new([most + 5, 2, 2], 1);
    let commands = rig.device.record(|commands| commands.launch(&rig.copy, shape, &rig.cells.arguments(0)))?;
    let dispatches = journal::take().into_iter().filter(|call| call.name.starts_with("vkCmdDispatch"));
    let found: Vec<[u32; 6]> = dispatches.map(|call| std::array::from_fn(|at| call.words[1 + at] as u32)).collect();
    let rows = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(y, z)| [[0, y, z, most, 1, 1], [0, y, z, 5, 1, 1]]);
    ensure!(found == rows.as_flattened(), "the bases and counts are {found:?}");
    rig.execute(&commands, 1)
}

fn a_pipeline_is_made_once_for_each_shape_on_a_thread_of_its_own() -> Result<()> {
    let (rig, threads) = (Rig::open()?, Arc::<Mutex<Vec<String>>>::default());
    let seen = threads.clone();
    let _observation = journal::observe(move |name, _| {
        seen.lock().extend((name == "vkCreateComputePipelines").then(journal::thread_name));
    });
    for shape in [ONE_THREAD, Shape::new(7, 1).shared(64), Shape::new(1, 2), ONE_THREAD] {
        rig.execute(&rig.device.record(|commands| commands.launch(&rig.copy, shape, &rig.cells.arguments(0)))?, 1)?;
    }
    ensure!(*threads.lock() == ["cuvee-compile"; 2], "pipelines were made by {threads:?}");
    Ok(())
}

fn large_local_memory_moves_to_a_buffer_on_nvidias_driver() -> Result<()> {
    fake::set("CUVEE_ROUTE", "shader");
    fake::set("CUVEE_LOOP_LIMIT", "100000");
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv))?;
    let kernel = device.module(include_bytes!("kernels/frames.ptx"))?.function("sum_frames")?;
    // The second has more blocks than its buffer has slots.
    for shape in [Shape::new(2, [3, 5, 2]), Shape::new(5, 1024)] {
        let (threads, blocks) = (shape.block.iter().product::<u32>(), shape.grid[0]);
        let out = device.buffer_from(&Vec::from_iter(0..threads * blocks), Place::Host)?;
        journal::take();
        let commands =
            device.record(|commands| commands.launch(&kernel, shape, &cuvee_client::args![out.address()]))?;
        ensure!(journal::count("vkAllocateMemory") > 0, "the kernel got no buffer");
        device.queue().execute(&commands)?;
        let expected =
            (0..threads * blocks).map(|id| (0..40).map(|step| id * 7 + step * 100).sum::<u32>() + id / threads);
        ensure!(out.read::<u32>()? == Vec::from_iter(expected), "the sums are wrong for {shape:?}");
    }
    Ok(())
}

fn a_recording_outlives_its_function() -> Result<()> {
    let rig = Rig::open()?;
    let kernel = rig.device.module(COPIES.ptx.as_bytes())?.function("copy_by_local")?;
    let commands = rig.device.record(|commands| rig.cells.chain(commands, &kernel, 0..2))?;
    drop(kernel);
    rig.execute(&commands, 2)
}

fn a_queue_family_without_compute_is_refused() -> Result<()> {
    vulkan::HIDES_COMPUTE.store(true, SeqCst);
    let mut adapter = rig::adapter()?;
    // The client would otherwise find no queue to ask for.
    adapter.families[0].queue_flags |= vk::QueueFlags::COMPUTE;
    expect_refusal(Rig::on(&adapter, Api::Nv)?.record_chain(1), &["`copy`", "queue family cannot compute"])
}
