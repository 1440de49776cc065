//! Long runs of launches, which an implementation may turn into graphs.

use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(chain_runs_once, Plain, "1,000 dependent launches in a one-time buffer run in order."),
    case!(chain_can_be_submitted_again, Plain, "1,000 dependent launches run in order at every submission."),
    case!(chain_can_be_pending_twice, Plain, "A simultaneous-use chain may be queued again before it has run."),
    case!(chain_sits_between_dispatches, Plain, "Two chains keep their places among dispatches."),
    case!(chain_in_a_secondary, Plain, "A secondary's chain runs each time that it is executed."),
    case!(chain_takes_new_arguments, Plain, "A chain that is recorded anew uses its new values and buffers."),
    case!(chain_takes_a_new_shape, Plain, "A chain that is recorded anew uses its new length, kernels and grids."),
    case!(similar_chains_keep_their_arguments, Plain, "Two live chains of one shape each keep their own arguments."),
    case!(independent_launches_all_run, Plain, "1,000 launches with no barrier all end before the next barrier."),
    case!(barriers_divide_groups_of_launches, Plain, "Every launch of a group sees every launch of the group before."),
    case!(launch_may_wait_for_an_earlier_one, Plain, "Launches with no barrier between them start in order.").beyond(),
];

fn chain(rig: &Rig, commands: &Commands, cells: &Buffer, keys: impl IntoIterator<Item = u32>) {
    keys.into_iter().for_each(|key| rig.launch(commands, cells, key));
}

fn device_cells(rig: &Rig) -> Result<Buffer> {
    rig.buffer_from(&[0u32; 70], Place::Device)
}

fn chain_runs_once(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = device_cells(&rig)?;
    rig.run(|commands| chain(&rig, commands, &cells, 0..1000))?;
    expect_steps(&cells, 0..1000)
}

fn chain_can_be_submitted_again(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = device_cells(&rig)?;
    let commands = rig.record(|commands| chain(&rig, commands, &cells, 0..1000))?;
    (1..=4).try_for_each(|times| {
        rig.queue().execute(&commands)?;
        expect_steps(&cells, (0..1000).cycle().take(times * 1000))
    })
}

fn chain_can_be_pending_twice(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, commands) = (device_cells(&rig)?, rig.commands()?);
    commands.record(Usage::SIMULTANEOUS_USE, |commands| chain(&rig, commands, &cells, 0..500))?;
    (0..3).try_for_each(|_| rig.queue().submit(&[Batch::of(&commands).then(&commands)], None))?;
    rig.wait_idle()?;
    expect_steps(&cells, (0..500).cycle().take(3000))
}

fn chain_sits_between_dispatches(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = device_cells(&rig)?;
    let commands = rig.record(|commands| {
        rig.sandwich(commands, &cells, 0);
        chain(&rig, commands, &cells, 3..500);
        rig.sandwich(commands, &cells, 500);
        chain(&rig, commands, &cells, 503..999);
        rig.dispatch(commands, &cells, 999);
    })?;
    (0..3).try_for_each(|_| rig.queue().execute(&commands))?;
    expect_steps(&cells, (0..1000).cycle().take(3000))
}

fn chain_in_a_secondary(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, inner) = (device_cells(&rig)?, rig.queue().pool()?.secondary()?);
    inner.record(Usage::SIMULTANEOUS_USE, |commands| chain(&rig, commands, &cells, 0..500))?;
    let outer = rig.record(|commands| commands.execute(&[&inner, &inner]))?;
    (0..3).try_for_each(|_| rig.queue().execute(&outer))?;
    expect_steps(&cells, (0..500).cycle().take(3000))
}

fn chain_takes_new_arguments(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let commands = rig.commands()?;
    (0..6).try_for_each(|frame| {
        let (cells, keys) = (device_cells(&rig)?, frame * 1000..frame * 1000 + 400);
        // Some frames are submitted twice, as a paused game's are.
        let (usage, times) = if frame % 3 == 2 { (Usage::ONE_TIME_SUBMIT, 1) } else { (Usage::empty(), 2) };
        commands.record(usage, |commands| chain(&rig, commands, &cells, keys.clone()))?;
        (0..times).try_for_each(|_| rig.queue().execute(&commands))?;
        expect_steps(&cells, keys.cycle().take(400 * times)).with_context(|| format!("in frame {frame}"))
    })
}

fn chain_takes_a_new_shape(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (commands, indirect) = (rig.commands()?, rig.module(gpu::ARGUMENTS)?.function("step_indirect")?);
    let frames = [(400, 70, false), (400, 200, false), (400, 200, true), (401, 200, true), (300, 10, false)];
    frames.into_iter().try_for_each(|frame @ (length, count, is_indirect)| {
        let cells = rig.buffer_from(&vec![0u32; count as usize], Place::Device)?;
        let table = rig.buffer_from(&[cells.address()], Place::Device)?;
        let (kernel, address) = if is_indirect { (&indirect, table.address()) } else { (&rig.kernel, cells.address()) };
        commands.record(Usage::empty(), |commands| {
            for key in 0..length {
                commands.launch(kernel, Shape::covering(count, 32 + key % 2 * 32), &args![address, count, key]);
                commands.barrier();
            }
        })?;
        (0..2).try_for_each(|_| rig.queue().execute(&commands))?;
        expect_steps(&cells, (0..length).chain(0..length)).with_context(|| format!("in frame {frame:?}"))
    })
}

fn similar_chains_keep_their_arguments(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = device_cells(&rig)?;
    let first = rig.record(|commands| chain(&rig, commands, &cells, 0..400))?;
    let second = rig.record(|commands| chain(&rig, commands, &cells, 400..800))?;
    for _ in 0..3 {
        rig.queue().submit(&[Batch::of(&first), Batch::of(&second)], None)?;
        rig.wait_idle()?;
    }
    expect_steps(&cells, (0..800).cycle().take(2400))
}

/// Launches a step on each `width` cells of `cells`, with no barrier between.
fn side_by_side(rig: &Rig, commands: &Commands, cells: &Buffer, width: u32, key: u32) {
    for offset in (0..cells.size()).step_by(width as usize * 4) {
        let step = StepConstants { address: cells.address() + offset, count: width, key };
        commands.launch(&rig.kernel, step.shape(), &step.args());
    }
    commands.barrier();
}

/// Checks groups of launches, one group for each of `widths`, submitted three times.
fn expect_groups(cx: &Context, count: usize, widths: &[u32]) -> Result<()> {
    let (rig, mut expected) = (cx.rig()?, vec![0u32; count]);
    let (cells, copy) = (rig.buffer_from(&expected, Place::Device)?, rig.buffer_from(&expected, Place::Host)?);
    let commands = rig.record(|commands| {
        (1..).zip(widths).for_each(|(key, &width)| side_by_side(&rig, commands, &cells, width, key));
        commands.copy(&cells, &copy);
    })?;
    (1..=3).try_for_each(|time| {
        rig.queue().execute(&commands)?;
        for (key, &width) in (1..).zip(widths) {
            expected.chunks_mut(width as usize).for_each(|part| take_step(part, key));
        }
        expect_same(&format!("cells after submission {time}"), &copy.read()?, &expected)
    })
}

fn independent_launches_all_run(cx: &Context) -> Result<()> {
    expect_groups(cx, 8000, &[8])
}

fn barriers_divide_groups_of_launches(cx: &Context) -> Result<()> {
    // The groups divide the cells differently, so a launch depends on several of the group before.
    expect_groups(cx, 120, &[10, 120, 24, 15, 60, 8].repeat(40))
}

/// Each waiting launch has more threads than a GPU holds, so it keeps out an earlier one that has not started.
fn launch_may_wait_for_an_earlier_one(cx: &Context) -> Result<()> {
    const PAIRS: u64 = 8;
    const NANOSECONDS: u64 = 20_000_000;
    let rig = cx.rig()?;
    let module = rig.module(gpu::CLOCK)?;
    let (set, wait) = (module.function("set_flag")?, module.function("await_launch")?);
    let (flags, gave_up) = (rig.buffer(4 * PAIRS, Place::Device)?, rig.buffer_from(&[0u32], Place::Host)?);
    let commands = rig.record(|commands| {
        commands.fill(&flags, 0);
        commands.barrier();
        for flag in (0..PAIRS).map(|pair| flags.address() + 4 * pair) {
            commands.launch(&set, Shape::new(1, 1), &args![flag]);
            commands.launch(&wait, Shape::new(600, 512), &args![flag, gave_up.address(), NANOSECONDS]);
        }
        commands.barrier();
    })?;
    (0..3).try_for_each(|_| rig.queue().execute(&commands))?;
    expect_same("the number of blocks that waited in vain", &gave_up.read()?, &[0u32])
}
