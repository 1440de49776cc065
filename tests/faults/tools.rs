//! Beside capture tools, which map copies of memory, hide features and extensions, and wrap handles.
//!
//! `scripts/full/tools` runs the real ones.

use std::ffi::CStr;
use std::sync::Arc;
use std::{process, slice};

use anyhow::{Context, Result, ensure};
use ash::khr::{self, external_memory_fd};
use cuvee_client::vk::{self, ExternalMemoryHandleTypeFlags as HandleType, Handle};
use cuvee_client::{Api, Batch, Buffer, Device, DeviceOptions, Place};
use cuvee_conform::CHILD_OPTION;
use parking_lot::Mutex;

use crate::fake::{self, Machine, Tool, journal};
use crate::queries;
use crate::rig::{self, CELLS, Cells, MESSAGES, Rig, expect_error, expect_refusal};

const COPYING: Machine = Machine::SOFT.with(Tool::Copying);
const COPYING_GPU: Machine = Machine::RADEON.with(Tool::Copying).newest();

crate::tests! {
    softcuda_and_the_host_see_each_others_writes = writes_pass_both_ways: COPYING,
    nvidias_cuda_and_the_host_see_each_others_writes = writes_pass_both_ways: Machine::CONTAINER.with(Tool::Copying),
    shaders_and_the_host_see_each_others_writes = writes_pass_both_ways: COPYING_GPU,
    dedicated_and_exported_memory_are_found_by_their_addresses: COPYING.validated(),
    memory_that_is_both_is_found_without_a_tool: Machine::SOFT.validated(),
    memory_that_is_both_is_refused_beside_a_tool: COPYING.validated(),
    a_shaders_fault_is_seen_after_a_poll_on_a_cpu_driver = a_fault_follows_a_poll: COPYING.newest(),
    a_shaders_fault_is_seen_after_a_poll_on_a_gpu = a_fault_follows_a_poll: COPYING_GPU,
    a_copy_of_a_split_query_gets_the_whole_count = queries::without_waiting: COPYING,
    shaders_use_no_extension_that_is_newer_than_gfxreconstruct: COPYING_GPU,
    a_tool_that_hides_a_feature_is_named: Machine::SOFT.with(Tool::Hiding),
    a_tool_that_refuses_the_device_is_named: Machine::SOFT.with(Tool::Refusing),
    a_wrapped_device_is_refused_by_name: Machine::SOFT,
    a_program_that_fails_for_want_of_the_extension_is_told_why: Machine::SOFT,
    other_programs_are_told_nothing: Machine::SOFT,
}

/// The programs that the last two tests start. None enables a launch extension.
pub mod programs {
    use super::*;

    const HIDING: Machine = Machine::SOFT.with(Tool::Hiding);

    crate::tests! {
        fail_over_a_tool = fail: HIDING,
        fail_under_renderdoc: Machine::SOFT,
        fail_with_no_tool = fail: Machine::RADEON.without_shaders(),
        only_look: HIDING,
        fail_after_making_a_device: HIDING,
    }

    fn only_look() -> Result<()> {
        rig::adapter().map(drop)
    }

    fn fail() -> Result<()> {
        only_look()?;
        process::exit(3)
    }

    fn fail_under_renderdoc() -> Result<()> {
        fake::load_library("librenderdoc.so")?;
        fail()
    }

    fn fail_after_making_a_device() -> Result<()> {
        rig::adapter()?.open(&DeviceOptions::default())?;
        fail()
    }
}

/// Each round starts from what the host has written since the last.
fn writes_pass_both_ways() -> Result<()> {
    let rig = Rig::open()?;
    ensure!(rig.cells.0.mapped() != Some(rig.cells.0.address() as _), "the tool has not mapped a copy");
    let commands = rig.device.record(|commands| {
        rig.cells.chain(commands, &rig.copy, 0..2);
        rig.cells.transfer(commands, 2);
        rig.cells.chain(commands, &rig.copy, 3..4);
    })?;
    (0..3).try_for_each(|_| rig.execute(&commands, 4))
}

fn open_for_exports() -> Result<Rig> {
    let adapter = rig::adapter()?;
    rig::require_extension(&adapter, external_memory_fd::NAME)?;
    Rig::with(&adapter, &DeviceOptions::new(Api::Nv).extension(external_memory_fd::NAME))
}

fn cells_in(device: &Device, is_dedicated: bool, exported: HandleType) -> Result<Cells> {
    let size = 4 * CELLS as u64;
    let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(exported);
    let buffer = device.unbound_buffer(&Buffer::info(size).push_next(&mut external))?;
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(exported);
    let mut dedicated =
        vk::MemoryDedicatedAllocateInfo::default().buffer(if is_dedicated { *buffer } else { vk::Buffer::null() });
    let info = vk::MemoryAllocateInfo::default()
        .allocation_size(device.buffer_needs(*buffer).size)
        .memory_type_index(device.memory_type(u32::MAX, Place::Host)?);
    let memory = device.memory_from(&info.push_next(&mut flags).push_next(&mut export).push_next(&mut dedicated))?;
    let cells = Cells(memory.bind(buffer, 0, size)?);
    cells.reset().map(|()| cells)
}

fn copy_in(rig: &Rig, is_dedicated: bool, exported: HandleType) -> Result<()> {
    let cells = cells_in(&rig.device, is_dedicated, exported)?;
    rig.device.run(|commands| cells.chain(commands, &rig.copy, 0..2))?;
    cells.expect(2)
}

fn dedicated_and_exported_memory_are_found_by_their_addresses() -> Result<()> {
    let rig = open_for_exports()?;
    copy_in(&rig, true, HandleType::empty()).context("in dedicated memory")?;
    copy_in(&rig, false, HandleType::OPAQUE_FD).context("in exported memory")
}

fn memory_that_is_both_is_found_without_a_tool() -> Result<()> {
    copy_in(&open_for_exports()?, true, HandleType::OPAQUE_FD)
}

fn memory_that_is_both_is_refused_beside_a_tool() -> Result<()> {
    expect_refusal(copy_in(&open_for_exports()?, true, HandleType::OPAQUE_FD), &["a capture tool hides where it is"])
}

/// The poll reads the buffer of reports before the shader writes it, and no submission follows.
fn a_fault_follows_a_poll() -> Result<()> {
    fake::set("CUVEE_ROUTE", "shader");
    let rig = Rig::open()?;
    let (trap, go, fence) = (rig.module.function("trap")?, rig.device.timeline()?, rig.device.fence()?);
    let faulting = rig.device.record(|commands| rig.cells.chain(commands, &trap, 0..1))?;
    rig.device.queue().submit(&[Batch::of(&faulting).wait(&go, 1)], Some(&fence))?;
    ensure!(!fence.is_signalled()?);
    go.signal(1)?;
    expect_error(rig.device.wait_idle(), vk::Result::ERROR_DEVICE_LOST, &["`trap`"])
}

fn shaders_use_no_extension_that_is_newer_than_gfxreconstruct() -> Result<()> {
    let (adapter, newer) = (rig::adapter()?, [khr::cooperative_matrix::NAME, khr::shader_maximal_reconvergence::NAME]);
    newer.iter().try_for_each(|name| rig::require_extension(&adapter, name))?;
    let enabled = Arc::new(Mutex::new(Vec::new()));
    let sent_down = enabled.clone();
    let _observation = journal::observe(move |name, [_, info, ..]| {
        // SAFETY: this is the command's create info, whose names are C strings.
        (name == "vkCreateDevice").then(|| unsafe {
            let info = *(info as *const vk::DeviceCreateInfo);
            let names = slice::from_raw_parts(info.pp_enabled_extension_names, info.enabled_extension_count as usize);
            sent_down.lock().extend(names.iter().map(|&name| CStr::from_ptr(name).to_owned()));
        });
    });
    Rig::on(&adapter, Api::Nv)?.prove()?;
    let enabled = enabled.lock();
    ensure!(!enabled.is_empty() && enabled.iter().all(|name| !newer.contains(&&**name)), "it enabled {enabled:?}");
    Ok(())
}

fn a_tool_that_hides_a_feature_is_named() -> Result<()> {
    let adapter = rig::adapter()?;
    drop(adapter.open(&DeviceOptions::default())?);
    ensure!(MESSAGES.take().iter().all(|message| message.id != "Cuvee"), "a program without kernels got a message");
    let parts = ["buffer device addresses", "Fake is below Cuvee"];
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route.is_none() && parts.iter().all(|part| status.detail.contains(part)), "{status:?}");

    let (queues, names) = (adapter.queue_infos(false)?, [Api::Nvx.extension().as_ptr()]);
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    // SAFETY: the create info is valid, apart from the extension, for which there is an error code.
    expect_error(unsafe { adapter.open_raw(&info, None) }, vk::Result::ERROR_EXTENSION_NOT_PRESENT, &parts)
}

fn a_tool_that_refuses_the_device_is_named() -> Result<()> {
    let (adapter, code) = (rig::adapter()?, vk::Result::ERROR_FEATURE_NOT_PRESENT);
    expect_error(adapter.open(&DeviceOptions::default()), code, &[])?;
    ensure!(MESSAGES.take().iter().all(|message| message.id != "Cuvee"), "a program without kernels got a message");
    expect_error(adapter.open(&DeviceOptions::new(Api::Nv)), code, &["Fake is below Cuvee"])
}

/// A layer that wraps handles hands the program the next layer's function for a command that it does not know.
fn a_wrapped_device_is_refused_by_name() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv))?;
    // SAFETY: a device starts with the loader's pointer, as its wrapper must.
    let wrapper = [unsafe { *(device.handle().as_raw() as *const u64) }, device.handle().as_raw()];
    let (info, mut module) =
        (vk::CudaModuleCreateInfoNV::default().data(fake::COPIES.ptx.as_bytes()), Default::default());
    // SAFETY: the type is the command's, and the arguments are those that it gets through such a layer.
    let result = unsafe {
        let create: vk::PFN_vkCreateCudaModuleNV = rig::command(&device, c"vkCreateCudaModuleNV")?;
        create(Handle::from_raw(wrapper.as_ptr() as u64), &info, std::ptr::null(), &mut module)
    };
    ensure!(result == vk::Result::ERROR_UNKNOWN, "it gave {result:?}");
    let messages = MESSAGES.take();
    let says = |part| messages.iter().any(|message| message.is_error() && message.text.contains(part));
    ensure!(says("vkCreateCudaModuleNV") && says("put Cuvee first"), "the messages are {messages:?}");
    Ok(())
}

/// What the layer prints in one of the programs, at the default level.
fn printed_by(program: &str, status: i32) -> Result<Vec<String>> {
    let job = format!("tools::programs::{program}");
    let output = crate::child().env_remove("CUVEE_LOG").args([CHILD_OPTION, &job]).output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.code() == Some(status), "{program} ended with {}: {printed}", output.status);
    Ok(printed.lines().filter(|line| line.starts_with("cuvee:")).map(str::to_owned).collect())
}

fn a_program_that_fails_for_want_of_the_extension_is_told_why() -> Result<()> {
    for (program, reason) in
        [("fail_over_a_tool", "Fake is below Cuvee"), ("fail_under_renderdoc", "RenderDoc is above")]
    {
        let printed = printed_by(program, 3)?;
        ensure!(matches!(&printed[..], [line] if line.contains(reason)), "{program} printed {printed:?}");
    }
    Ok(())
}

fn other_programs_are_told_nothing() -> Result<()> {
    for (program, status) in [("only_look", 0), ("fail_after_making_a_device", 3), ("fail_with_no_tool", 3)] {
        let printed = printed_by(program, status)?;
        ensure!(printed.is_empty(), "{program} printed {printed:?}");
    }
    Ok(())
}
