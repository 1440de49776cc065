//! Commands under older names, and commands and structs that are newer than the implementation.

use std::ffi::{CStr, c_void};
use std::ptr::null;

use ash::{khr, nvx};
use cuvee_client::InstanceOptions;

use super::cutting::full_barrier2;
use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(
        extension_aliases_keep_their_place,
        Plain,
        "On Vulkan 1.2, the KHR barrier, copy and submit work around a launch."
    ),
    case!(texturing_mode_is_accepted, Plain, "Revision 2 takes VkCuModuleTexturingModeCreateInfoNVX.").only(Api::Nvx),
    case!(
        newer_command_follows_a_launch,
        Layer,
        "A command that Cuvee does not know keeps its place and its arguments."
    ),
    case!(
        launch_after_a_newer_command_is_refused,
        Cuda,
        "A cut that could lose an unknown command's state is an error."
    ),
];

fn extension_aliases_keep_their_place(cx: &Context) -> Result<()> {
    let adapter = cx.adapter_with(&InstanceOptions { api_version: vk::API_VERSION_1_2, ..cx.instance_options() })?;
    let extensions = [khr::synchronization2::NAME, khr::copy_commands2::NAME];
    require(extensions.iter().all(|name| adapter.offers(name)), "the device lacks the KHR extensions")?;
    let mut feature = vk::PhysicalDeviceSynchronization2Features::default().synchronization2(true);
    let rig = Rig::new(adapter.open_with(
        &extensions.into_iter().fold(cx.device_options(), |it, name| it.extension(name)),
        &mut [&mut feature],
    )?)?;
    let (sync, copies) = (
        khr::synchronization2::Device::new(&adapter.instance, &rig),
        khr::copy_commands2::Device::new(&adapter.instance, &rig),
    );
    let (cells, copy, barriers) = (rig.cells()?, rig.cells()?, [full_barrier2()]);
    let regions = [vk::BufferCopy2::default().size(cells.size())];
    let info = vk::CopyBufferInfo2::default().src_buffer(cells.handle()).dst_buffer(copy.handle()).regions(&regions);
    let commands = rig.record(|commands| {
        // SAFETY: the barrier names no object.
        let barrier = || unsafe {
            sync.cmd_pipeline_barrier2(commands.handle(), &vk::DependencyInfo::default().memory_barriers(&barriers))
        };
        rig.launch_alone(commands, &cells, 1);
        barrier();
        // SAFETY: both buffers are alive, and of one size.
        unsafe { copies.cmd_copy_buffer2(commands.handle(), &info) };
        barrier();
        rig.launch_alone(commands, &cells, 2);
    })?;
    let buffers = [vk::CommandBufferSubmitInfo::default().command_buffer(commands.handle())];
    let batches = [vk::SubmitInfo2::default().command_buffer_infos(&buffers)];
    // SAFETY: the queue is locked, and the batch points at a live local.
    rig.queue().call("vkQueueSubmit2KHR", |queue| unsafe { sync.queue_submit2(queue, &batches, vk::Fence::null()) })?;
    rig.wait_idle()?;
    expect_steps(&copy, [1]).and(expect_steps(&cells, [1, 2]))
}

fn texturing_mode_is_accepted(cx: &Context) -> Result<()> {
    /// `VkCuModuleTexturingModeCreateInfoNVX`, which is newer than ash.
    #[repr(C)]
    struct TexturingMode(vk::StructureType, *const c_void, vk::Bool32);

    let device = cx.device()?;
    cx.require_supplied(device.adapter().revision(cx.api.extension()) >= Some(2), "the extension is at revision 1")?;
    let extension = nvx::binary_import::Device::new(&device.adapter().instance, &device);
    for_each(cx, [false, true], |&is_64_bit| {
        let (mode, mut module) =
            (TexturingMode(vk::StructureType::from_raw(1_000_029_004), null(), is_64_bit.into()), Default::default());
        let info = vk::CuModuleCreateInfoNVX { p_next: std::ptr::from_ref(&mode).cast(), ..Default::default() }
            .data(gpu::STEP);
        // SAFETY: `info` points at live data, and the module is destroyed only if it was made.
        device.call("vkCreateCuModuleNVX", || unsafe {
            (extension.fp().create_cu_module_nvx)(device.handle(), &info, null(), &mut module).result()?;
            (extension.fp().destroy_cu_module_nvx)(device.handle(), module, null());
            Ok(())
        })
    })
}

/// A command of the tests' stand-in layer. It fills a buffer with a number whose digits are its other arguments, which
/// are enough to use integer registers, floating-point registers and the stack.
const NEWER_COMMAND: &CStr = c"vkCmdFillWithDigitsCUVEE";
type FillWithDigits = unsafe extern "system" fn(vk::CommandBuffer, vk::Buffer, u32, f32, u32, u32, f64, u32, u32, u32);

/// Finds the newer command, and returns a way to fill a buffer with 12,345,678 through it.
fn newer_fill(cx: &Context, device: &Device) -> Result<impl Fn(&Commands, &Buffer) + use<>> {
    let has_layer = cx.setup.layers_below.iter().any(|name| name.to_bytes().ends_with(b"stand_in"));
    require(has_layer, "it needs the tests' stand-in layer")?;
    // SAFETY: the device is alive, and the command has this type.
    let fill: Option<FillWithDigits> = unsafe {
        std::mem::transmute(device.adapter().instance.get_device_proc_addr(device.handle(), NEWER_COMMAND.as_ptr()))
    };
    let fill = fill.context("the stand-in layer's command is hidden")?;
    // SAFETY: the command buffer is recording, and the buffer is alive.
    Ok(move |commands: &Commands, buffer: &Buffer| unsafe {
        fill(commands.handle(), buffer.handle(), 1, 2.0, 3, 4, 5.0, 6, 7, 8)
    })
}

fn newer_command_follows_a_launch(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (fill, cells) = (newer_fill(cx, &rig)?, rig.cells()?);
    rig.run(|commands| {
        rig.sandwich(commands, &cells, 1);
        rig.launch(commands, &cells, 4);
        fill(commands, &cells);
        commands.barrier();
        rig.dispatch(commands, &cells, 5);
    })?;
    expect_same("cells", &cells.read()?, &stepped(12_345_678, CELLS as usize, [5]))
}

fn launch_after_a_newer_command_is_refused(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (fill, cells) = (newer_fill(cx, &rig)?, rig.cells()?);
    let attempt = rig.record(|commands| {
        fill(commands, &cells);
        commands.barrier();
        rig.sandwich(commands, &cells, 1);
    });
    // A dispatch needs no cut, and overwrites only what is bound or pushed.
    if cx.target == Target::Shader {
        rig.queue().execute(&attempt?)?;
        return expect_same("cells", &cells.read()?, &stepped(12_345_678, CELLS as usize, 1..=3));
    }
    let Err(refusal) = cx.unless_refused(attempt, &[NEWER_COMMAND.to_str()?]) else {
        anyhow::bail!("the buffer was cut after a command whose state is not known");
    };
    rig.expect_working().and(Err(refusal))
}
