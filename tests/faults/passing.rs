//! What the layer has no part in: devices that launch nothing, and commands that are newer than it is.

use std::mem;

use anyhow::{Context, Result, ensure};
use cuvee_client::vk::{self, Handle};
use cuvee_client::{Api, Commands, DeviceOptions};

use crate::fake::vulkan::{self, NEW_COMMAND, NEW_COMMAND_CALLS, NewCommand};
use crate::fake::{Machine, in_band_launches, journal};
use crate::rig::{self, Cells, Rig, calls_among, expect_refusal};

crate::tests! {
    a_device_with_no_launch_extension_gets_the_next_layers_functions: Machine::GPU_NVX,
    an_extension_that_is_never_used_makes_no_context_and_no_thread: Machine::GPU_NVX,
    a_new_command_reaches_the_piece_after_a_cut_intact: Machine::GPU,
    a_cut_after_a_new_command_is_an_error_that_names_it: Machine::GPU,
    a_long_chain_after_a_new_command_stays_in_band: Machine::GPU_NVX,
}

const INTEGERS: [u64; 7] = [1, 2, 3, 4, 5, u64::MAX - 6, 7 << 40];
const FLOATS: [f64; 10] = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, -9.5e100];

fn record_new_command(commands: &Commands) {
    let device = commands.device();
    let ([a, b, c, d, e, f, g], [p, q, r, s, t, u, v, w, x, y]) = (INTEGERS, FLOATS);
    // SAFETY: the fake gives the command this type, and the buffer is recording.
    let returned = unsafe {
        let found = device.adapter().instance.get_device_proc_addr(device.handle(), NEW_COMMAND.as_ptr());
        let command: Option<NewCommand> = mem::transmute(found);
        command.map(|command| command(commands.handle(), a, b, c, d, e, f, g, p, q, r, s, t, u, v, w, x as f32, y))
    };
    assert_eq!(returned, Some(!g));
}

fn a_device_with_no_launch_extension_gets_the_next_layers_functions() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::default())?;
    let hooked_otherwise = [
        c"vkQueueSubmit",
        c"vkQueueSubmit2",
        c"vkWaitForFences",
        c"vkAllocateMemory",
        c"vkCreateBuffer",
        c"vkBeginCommandBuffer",
        c"vkCmdPipelineBarrier",
        c"vkCmdBindPipeline",
        c"vkCmdDraw",
        NEW_COMMAND,
    ];
    for name in hooked_otherwise {
        // SAFETY: the device is live.
        let [given, below] = unsafe {
            let given = device.adapter().instance.get_device_proc_addr(device.handle(), name.as_ptr());
            [given, vulkan::get_device_proc_addr(device.handle(), name.as_ptr())].map(|it| it.map(|it| it as usize))
        };
        ensure!(given.is_some() && given == below, "{name:?} is not the next layer's");
    }
    let cells = Cells::new(&device)?;
    device.run(|commands| cells.transfer(commands, 0))?;
    ensure!(rig::our_threads().is_empty() && calls_among(&["cu"]).is_empty(), "CUDA was started");
    cells.expect(1)
}

fn an_extension_that_is_never_used_makes_no_context_and_no_thread() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nvx))?;
    let cells = Cells::new(&device)?;
    device.run(|commands| cells.transfer(commands, 0))?;
    ensure!(rig::our_threads().is_empty());
    assert_eq!(calls_among(&["cuCtx", "vkCreateSemaphore", "vkQueueSubmit"]), ["vkQueueSubmit"]);
    cells.expect(1)
}

fn a_new_command_reaches_the_piece_after_a_cut_intact() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.device.record(|commands| {
        rig.cells.chain(commands, &rig.copy, 0..1);
        record_new_command(commands);
        rig.cells.transfer(commands, 1);
    })?;
    let transfer = journal::take().into_iter().find(|call| call.name == "vkCmdCopyBuffer");
    let piece = transfer.context("no transfer was recorded")?.words[0];
    ensure!(piece != commands.handle().as_raw() as usize, "the command buffer was not cut");
    assert_eq!(*NEW_COMMAND_CALLS.lock(), [(piece, INTEGERS, FLOATS)]);
    rig.execute(&commands, 2)
}

fn a_cut_after_a_new_command_is_an_error_that_names_it() -> Result<()> {
    let rig = Rig::open()?;
    let (commands, flags) = (rig.device.commands()?, vk::CommandBufferUsageFlags::empty());
    let recorded = commands.record(flags, |commands| {
        record_new_command(commands);
        rig.cells.chain(commands, &rig.copy, 0..1);
    });
    expect_refusal(recorded, &[NEW_COMMAND.to_str()?])?;
    assert_eq!(*NEW_COMMAND_CALLS.lock(), [(commands.handle().as_raw() as usize, INTEGERS, FLOATS)]);

    commands.record(flags, |commands| rig.cells.chain(commands, &rig.copy, 0..1))?;
    rig.execute(&commands, 1)
}

fn a_long_chain_after_a_new_command_stays_in_band() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.device.record(|commands| {
        record_new_command(commands);
        rig.cells.chain(commands, &rig.copy, 0..1000);
    })?;
    ensure!(in_band_launches().len() == 1000);
    rig.execute(&commands, 1000)
}
