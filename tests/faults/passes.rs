//! A launch inside a render pass runs when the pass ends. If that is in a secondary buffer, the launch must still come
//! before whatever follows it there.

use anyhow::Result;
use cuvee_client::vk::{self, RenderingFlags as Flags};
use cuvee_client::{Api, Batch, Commands, Device, DeviceOptions};

use crate::fake::Machine;
use crate::rig::{self, ONE_THREAD, Rig, expect_refusal};

crate::tests! {
    a_secondary_that_ends_the_pass_launches_second_on_softcuda = launch_follows: Machine::SOFT,
    a_secondary_that_ends_the_pass_launches_second_on_a_gpu = launch_follows: Machine::GPU,
    a_secondary_that_ends_the_pass_launches_second_as_a_shader = launch_follows: Machine::RADEON.validated(),
    a_dispatch_waits_for_whichever_buffer_ends_its_pass: Machine::RADEON.validated(),
    a_pass_that_ends_in_a_buffer_older_than_the_function_is_refused: Machine::RADEON.validated(),
    a_launch_in_a_second_secondary_never_runs_first: Machine::SOFT,
    a_transfer_after_the_resumed_pass_never_runs_first: Machine::SOFT,
    an_in_band_launch_after_the_resumed_pass_never_runs_first: Machine::GEFORCE,
}

/// Records one part of a pass that has no attachments.
fn render(commands: &Commands, flags: Flags, inside: impl FnOnce()) {
    let area = vk::Rect2D::default().extent(vk::Extent2D { width: 1, height: 1 });
    let info = vk::RenderingInfo::default().flags(flags).render_area(area).layer_count(1);
    // SAFETY: the device has dynamic rendering, and every part of a pass is described alike.
    unsafe { commands.device().cmd_begin_rendering(commands.handle(), &info) };
    inside();
    // SAFETY: the pass is open.
    unsafe { commands.device().cmd_end_rendering(commands.handle()) };
}

/// A pass in which a kernel that needs CUDA takes the word to cell 1, and which is then suspended.
fn suspend_after_a_launch(rig: &Rig) -> Result<impl Fn(&Commands)> {
    let kernel = rig.module.function("copy_by_local")?;
    Ok(move |commands: &Commands| {
        render(commands, Flags::SUSPENDING, || commands.launch(&kernel, ONE_THREAD, &rig.cells.arguments(0)))
    })
}

fn secondary(rig: &Rig, record: impl FnOnce(&Commands)) -> Result<Commands> {
    let commands = rig.device.queue().pool()?.secondary()?;
    commands.record(Default::default(), record)?;
    Ok(commands)
}

/// A secondary buffer that resumes the pass, ends it, and goes on with `afterwards`.
fn ending(rig: &Rig, afterwards: impl FnOnce(&Commands)) -> Result<Commands> {
    secondary(rig, |commands| {
        render(commands, Flags::RESUMING, || {});
        commands.barrier();
        afterwards(commands);
    })
}

/// Runs a primary buffer that suspends the pass, and executes [`ending`].
fn run(rig: &Rig, afterwards: impl FnOnce(&Commands)) -> Result<()> {
    let (suspend, ending) = (suspend_after_a_launch(rig)?, ending(rig, afterwards)?);
    rig.device.run(|commands| {
        suspend(commands);
        commands.execute(&[&ending]);
    })
}

fn launch_follows() -> Result<()> {
    let rig = Rig::open()?;
    run(&rig, |commands| rig.cells.chain(commands, &rig.copy, 1..2))?;
    rig.cells.expect(2)
}

/// Where the order cannot be kept, an error that names the launch will do.
fn expect_order_or_refusal(rig: &Rig, outcome: Result<()>) -> Result<()> {
    match outcome {
        Ok(()) => rig.cells.expect(2),
        refusal => expect_refusal(refusal, &["copy_by_local", "pass"]),
    }
}

fn a_launch_in_a_second_secondary_never_runs_first() -> Result<()> {
    let rig = Rig::open()?;
    let suspend = suspend_after_a_launch(&rig)?;
    let outcome = secondary(&rig, &suspend).and_then(|first| {
        let second = ending(&rig, |commands| rig.cells.chain(commands, &rig.copy, 1..2))?;
        rig.device.run(|commands| commands.execute(&[&first, &second]))
    });
    expect_order_or_refusal(&rig, outcome)
}

fn a_transfer_after_the_resumed_pass_never_runs_first() -> Result<()> {
    let rig = Rig::open()?;
    expect_order_or_refusal(&rig, run(&rig, |commands| rig.cells.transfer(commands, 1)))
}

fn an_in_band_launch_after_the_resumed_pass_never_runs_first() -> Result<()> {
    let rig = Rig::open()?;
    expect_order_or_refusal(&rig, run(&rig, |commands| rig.cells.chain(commands, &rig.copy, 1..2)))
}

/// A primary buffer with no barrier at either end, since none may come between the parts of a pass.
fn bare(device: &Device, record: impl FnOnce(&Commands)) -> Result<Commands> {
    let commands = device.commands()?;
    commands.begin(Default::default())?;
    record(&commands);
    commands.end().map(|()| commands)
}

fn a_dispatch_waits_for_whichever_buffer_ends_its_pass() -> Result<()> {
    let rig = Rig::open()?;
    let (device, suspend) = (&rig.device, suspend_after_a_launch(&rig)?);
    let (starts, ends) = (secondary(&rig, &suspend)?, ending(&rig, |commands| rig.cells.transfer(commands, 1))?);
    let firsts = [bare(device, &suspend)?, bare(device, |commands| commands.execute(&[&starts]))?];
    let middle = bare(device, |commands| render(commands, Flags::RESUMING | Flags::SUSPENDING, || {}))?;
    let end_here = |commands: &Commands| {
        render(commands, Flags::RESUMING, || {});
        commands.barrier();
        rig.cells.transfer(commands, 1);
    };
    let lasts = [bare(device, end_here)?, bare(device, |commands| commands.execute(&[&ends]))?];
    for (first, last) in firsts.iter().flat_map(|first| lasts.iter().map(move |last| (first, last))) {
        device.queue().submit(&[Batch::of(first).then(&middle).then(last)], None)?;
        device.wait_idle()?;
        rig.cells.expect(2)?;
    }
    Ok(())
}

fn a_pass_that_ends_in_a_buffer_older_than_the_function_is_refused() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv))?;
    let last = bare(&device, |commands| render(commands, Flags::RESUMING, || {}))?;
    let rig = Rig::of(device.clone())?;
    let first = bare(&device, suspend_after_a_launch(&rig)?)?;
    let submitted = device.queue().submit(&[Batch::of(&first).then(&last)], None);
    rig::expect_error(submitted, vk::Result::ERROR_UNKNOWN, &["suspended render pass"])?;
    rig.prove()
}
