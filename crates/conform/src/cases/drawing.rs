//! Graphics state across a launch, and launches inside render passes.

use cuvee_client::vk::RenderingFlags as Rendering;

use super::prelude::*;
use crate::support::canvas::{Canvas, Pass, SIDE, transition, whole_image};

pub const CASES: &[Case] = &[
    case!(
        state_survives_between_passes,
        Plain,
        "Pipeline, set, constants, buffers and dynamic state outlast a launch."
    ),
    case!(state_set_inside_a_pass_survives, Plain, "State from inside one pass holds in the next, after a launch."),
    case!(bind_points_are_kept_apart, Plain, "The graphics and compute pipelines both outlast a launch."),
    case!(launch_inside_a_render_pass, Plain, "A launch between two draws runs, and both draws land."),
    case!(launch_inside_dynamic_rendering, Plain, "The same holds with dynamic rendering."),
    case!(launches_in_two_subpasses, Plain, "Launches in different subpasses all run, and the pass goes on."),
    case!(launch_in_a_secondary_inside_a_pass, Plain, "A secondary that continues a pass may launch."),
    case!(launch_in_a_suspended_pass, Plain, "A launch runs though its pass is suspended, then resumed."),
    case!(launch_in_a_pass_resumed_from_another_buffer, Plain, "A launch runs in the buffer where a pass really ends."),
    case!(pass_that_ends_in_another_buffer_works_or_says_why, Layer, "A launch that cannot be placed is an error."),
    case!(layout_transitions_between_launches_are_kept, Plain, "An image barrier in a run of launches takes effect."),
];

/// Runs `check` once for each way to draw.
fn in_both_passes(cx: &Context, check: impl Fn(&Rig, &Canvas, &Buffer) -> Result<()>) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, [Pass::Classic(1), Pass::Dynamic], |&pass| check(&rig, &Canvas::new(&rig, pass)?, &rig.cells()?))
}

fn state_survives_between_passes(cx: &Context) -> Result<()> {
    in_both_passes(cx, |rig, canvas, cells| {
        rig.run(|commands| {
            canvas.prepare(commands, 5);
            rig.launch(commands, cells, 1);
            canvas.paint(commands, 0);
            canvas.clip(commands, 3..8);
            rig.launch(commands, cells, 2);
            canvas.paint(commands, 1);
        })?;
        expect_steps(cells, [1, 2])?;
        canvas.expect(&[(0, 0..6, 5), (1, 3..8, 5)])
    })
}

fn state_set_inside_a_pass_survives(cx: &Context) -> Result<()> {
    in_both_passes(cx, |rig, canvas, cells| {
        rig.run(|commands| {
            canvas.begin(commands);
            canvas.prepare(commands, 5);
            canvas.draw(commands, 0);
            commands.push(&canvas.pipelines[0], 0, &6u32);
            canvas.end(commands);
            commands.barrier();
            rig.launch(commands, cells, 1);
            canvas.paint(commands, 1);
        })?;
        expect_steps(cells, [1])?;
        canvas.expect(&[(0, 0..6, 5), (1, 0..6, 6)])
    })
}

fn bind_points_are_kept_apart(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (canvas, cells) = (Canvas::new(&rig, Pass::Classic(1))?, rig.cells()?);
    rig.run(|commands| {
        commands.bind(&rig.shader);
        canvas.prepare(commands, 5);
        rig.launch(commands, &cells, 1);
        canvas.paint(commands, 0);
        commands.push(&rig.shader, 0, &StepConstants::new(&cells, 2));
        rig.dispatch_bound(commands, &cells);
    })?;
    expect_steps(&cells, [1, 2])?;
    canvas.expect(&[(0, 0..6, 5)])
}

fn expect_launch_inside(cx: &Context, pass: Pass) -> Result<()> {
    let rig = cx.rig()?;
    let (canvas, cells) = (Canvas::new(&rig, pass)?, rig.cells()?);
    rig.run(|commands| {
        rig.dispatch(commands, &cells, 1);
        canvas.begin(commands);
        canvas.prepare(commands, 5);
        canvas.draw(commands, 0);
        rig.launch_alone(commands, &cells, 2);
        canvas.draw(commands, 1);
        canvas.end(commands);
        commands.barrier();
        canvas.clip(commands, 7..8);
        canvas.paint(commands, 1);
        rig.dispatch(commands, &cells, 3);
    })?;
    expect_steps(&cells, 1..=3)?;
    canvas.expect(&[(0, 0..6, 5), (1, 0..6, 5), (1, 7..8, 5)])
}

fn launch_inside_a_render_pass(cx: &Context) -> Result<()> {
    expect_launch_inside(cx, Pass::Classic(1))
}

fn launch_inside_dynamic_rendering(cx: &Context) -> Result<()> {
    expect_launch_inside(cx, Pass::Dynamic)
}

fn launches_in_two_subpasses(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (canvas, first, second) = (Canvas::new(&rig, Pass::Classic(2))?, rig.cells()?, rig.cells()?);
    rig.run(|commands| {
        canvas.begin(commands);
        canvas.prepare(commands, 5);
        canvas.draw(commands, 0);
        rig.launch_alone(commands, &first, 1);
        let end = vk::SubpassEndInfo::default();
        // SAFETY: the pass has a second subpass.
        unsafe { rig.cmd_next_subpass2(commands.handle(), &vk::SubpassBeginInfo::default(), &end) };
        commands.bind(&canvas.pipelines[1]);
        rig.launch_alone(commands, &second, 2);
        canvas.draw(commands, 1);
        // SAFETY: this is the last subpass.
        unsafe { rig.cmd_end_render_pass2(commands.handle(), &end) };
    })?;
    expect_steps(&first, [1]).and(expect_steps(&second, [2]))?;
    canvas.expect(&[(0, 0..6, 5), (1, 0..6, 5)])
}

fn launch_in_a_secondary_inside_a_pass(cx: &Context) -> Result<()> {
    in_both_passes(cx, |rig, canvas, cells| {
        let pool = rig.queue().pool()?;
        let inner = [pool.secondary()?, pool.secondary()?];
        canvas.record_inside(&inner[0], |commands| {
            canvas.prepare(commands, 5);
            rig.launch_alone(commands, cells, 1);
            canvas.draw(commands, 0);
        })?;
        canvas.record_inside(&inner[1], |commands| {
            canvas.prepare(commands, 6);
            canvas.draw(commands, 1);
        })?;
        rig.run(|commands| {
            canvas.begin_with(commands, Rendering::CONTENTS_SECONDARY_COMMAND_BUFFERS);
            commands.execute(&inner.each_ref());
            canvas.end(commands);
            commands.barrier();
            rig.dispatch(commands, cells, 2);
        })?;
        expect_steps(cells, [1, 2])?;
        canvas.expect(&[(0, 0..6, 5), (1, 0..6, 6)])
    })
}

/// One part of a dynamic pass: it paints `half`, and launches a step if it is given cells.
fn part_of_pass(rig: &Rig, canvas: &Canvas, commands: &Commands, half: u32, cells: Option<&Buffer>) {
    canvas.begin_with(commands, if half == 0 { Rendering::SUSPENDING } else { Rendering::RESUMING });
    canvas.prepare(commands, 5 + half);
    cells.inspect(|cells| rig.launch_alone(commands, cells, 1));
    canvas.draw(commands, half);
    canvas.end(commands);
}

fn expect_both_parts(canvas: &Canvas, cells: &Buffer) -> Result<()> {
    expect_steps(cells, [1, 2])?;
    canvas.expect(&[(0, 0..6, 5), (1, 0..6, 6)])
}

fn launch_in_a_suspended_pass(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (canvas, cells) = (Canvas::new(&rig, Pass::Dynamic)?, rig.cells()?);
    rig.run(|commands| {
        part_of_pass(&rig, &canvas, commands, 0, Some(&cells));
        part_of_pass(&rig, &canvas, commands, 1, None);
        commands.barrier();
        rig.dispatch(commands, &cells, 2);
    })?;
    expect_both_parts(&canvas, &cells)
}

/// Checks a pass that spans two command buffers, with a launch in the part that paints `launching_half`.
fn expect_split_pass(cx: &Context, launching_half: u32) -> Result<()> {
    let rig = cx.rig()?;
    let (canvas, cells, parts) = (Canvas::new(&rig, Pass::Dynamic)?, rig.cells()?, [rig.commands()?, rig.commands()?]);
    for (half, commands) in (0..).zip(&parts) {
        commands.begin(Usage::empty())?;
        part_of_pass(&rig, &canvas, commands, half, (half == launching_half).then_some(&cells));
        commands.end()?;
    }
    let last = rig.record(|commands| rig.dispatch(commands, &cells, 2))?;
    rig.queue().submit(&[Batch::of(&parts[0]).then(&parts[1]).then(&last)], None)?;
    rig.wait_idle()?;
    expect_both_parts(&canvas, &cells)
}

fn launch_in_a_pass_resumed_from_another_buffer(cx: &Context) -> Result<()> {
    expect_split_pass(cx, 1)
}

fn pass_that_ends_in_another_buffer_works_or_says_why(cx: &Context) -> Result<()> {
    cx.unless_refused(expect_split_pass(cx, 0), &["suspend"])
}

fn layout_transitions_between_launches_are_kept(cx: &Context) -> Result<()> {
    use vk::ImageLayout as Layout;
    let rig = cx.rig()?;
    let canvas = Canvas::new(&rig, Pass::Dynamic)?;
    let make = || rig.buffer_from(&[0u32; (SIDE * SIDE) as usize], Place::Host);
    let (cells, copy, image, region) = (make()?, make()?, *canvas.image, [whole_image(SIDE)]);
    rig.run(|commands| {
        rig.launch(commands, &cells, 1);
        transition(commands, image, Layout::GENERAL, Layout::TRANSFER_DST_OPTIMAL);
        rig.launch(commands, &cells, 2);
        // SAFETY: the image is in this layout, and as large as the buffer.
        unsafe {
            rig.cmd_copy_buffer_to_image(
                commands.handle(),
                cells.handle(),
                image,
                Layout::TRANSFER_DST_OPTIMAL,
                &region,
            )
        };
        commands.barrier();
        rig.launch(commands, &cells, 3);
        transition(commands, image, Layout::TRANSFER_DST_OPTIMAL, Layout::TRANSFER_SRC_OPTIMAL);
        rig.launch(commands, &cells, 4);
        // SAFETY: as above.
        unsafe {
            rig.cmd_copy_image_to_buffer(commands.handle(), image, Layout::TRANSFER_SRC_OPTIMAL, copy.handle(), &region)
        };
    })?;
    expect_steps(&cells, 1..=4).and(expect_steps(&copy, [1, 2]))
}
