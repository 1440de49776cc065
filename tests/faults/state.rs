//! The state that is replayed after a cut: its cost grows no faster than the command buffer, and it names no object
//! that the program has destroyed.

use anyhow::{Result, ensure};
use ash::khr::push_descriptor;
use cuvee_client::{Api, Commands, DeviceOptions, Owned, vk};

use crate::fake::{Machine, journal};
use crate::reporter::{self, Report, Reporter};
use crate::rig::{self, Rig};

crate::tests! {
    thousands_of_layouts_with_push_constants_cost_what_one_does: Machine::SOFT,
    thousands_of_layouts_with_descriptor_sets_cost_what_one_does: Machine::SOFT,
    thousands_of_layouts_with_pushed_descriptors_cost_what_one_does: Machine::SOFT,
    thousands_of_templates_cost_what_one_does: Machine::SOFT,
    thousands_of_push_ranges_cost_no_more_than_a_call_for_each_word: Machine::SOFT,
    a_destroyed_layout_is_not_replayed_with_its_set = destroyed_with_a_set: Machine::SOFT,
    a_destroyed_layout_is_not_replayed_with_its_constants: Machine::SOFT,
    // lavapipe 22 itself reads such a layout while it executes, with Cuvee or without.
    a_destroyed_layout_is_not_replayed_with_its_pushed_descriptor: Machine::SOFT.newest(),
    a_destroyed_layout_is_not_replayed_with_its_template: Machine::SOFT,
    a_destroyed_layout_draws_no_validation_error = destroyed_with_a_set: Machine::SOFT.validated(),
}

const STEPS: usize = 3000;
/// A step's own calls, and those of the state that it leaves, with room to spare.
const CALLS_PER_STEP: usize = 8;
const WORDS: usize = size_of::<Report>() / 4;

fn open() -> Result<Rig> {
    Rig::with(&rig::adapter()?, &DeviceOptions::new(Api::Nv).extension(push_descriptor::NAME))
}

/// The bytes of the C heap that are in use. Rust, the loader and lavapipe all take theirs from it.
fn heap_in_use() -> usize {
    // SAFETY: this only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Records steps of `set_state`, a launch and a dispatch, and runs them. Gives the bytes that the recording took.
///
/// Each dispatch is in a new piece, so it sees only what was replayed. More than `calls_per_step` calls that set state
/// are an error, which comes before they have used up the machine's memory.
fn run_steps(
    rig: &Rig,
    reporter: &Reporter,
    calls_per_step: usize,
    mut set_state: impl FnMut(&Commands, usize),
) -> Result<usize> {
    let commands = rig.device.commands()?;
    journal::take();
    let (before, mut calls) = (heap_in_use(), 0);
    commands.begin(Default::default())?;
    reporter.prepare(&commands, 0, &Report::default());
    for step in 0..STEPS {
        set_state(&commands, step);
        rig.cells.chain(&commands, &rig.copy, 0..1);
        commands.dispatch(1);
        calls += rig::calls_among(&["vkCmdPush", "vkCmdBindDescriptorSets"]).len();
        ensure!(calls <= calls_per_step * STEPS, "{calls} calls that set state went down in the first {step} steps");
    }
    commands.end()?;
    let bytes = heap_in_use().saturating_sub(before);
    rig.execute(&commands, 1)?;
    Ok(bytes)
}

/// Runs the steps with one of `objects` for all, and then with its own for each. `set_state` is to aim the reporter at
/// the step's slot, and to push the words that it is given.
fn expect_linear<T>(
    rig: &Rig,
    reporter: &Reporter,
    objects: &[T],
    set_state: impl Fn(&Commands, &T, usize, &Report),
) -> Result<()> {
    let mut bytes = Vec::new();
    for count in [1, STEPS] {
        let report = |step: usize| [(count + step) as u32; WORDS];
        let set_state = |commands: &Commands, step| set_state(commands, &objects[step % count], step, &report(step));
        bytes.push(run_steps(rig, reporter, CALLS_PER_STEP, set_state)?);
        ensure!(reporter.reports()?.into_iter().eq((0..STEPS).map(report)), "a dispatch saw the wrong state");
    }
    ensure!(bytes[1] <= 2 * bytes[0], "recording took {} bytes, against {} with one for all steps", bytes[1], bytes[0]);
    Ok(())
}

/// Layouts that suit the reporter's pipeline, and that all differ in a further set.
fn layouts(rig: &Rig, reporter: &Reporter) -> Result<Vec<Owned<vk::PipelineLayout>>> {
    let layout = |index: u32| {
        let further = reporter::set_layout(&rig.device, &[index % 64, 64 + index / 64], Default::default())?;
        rig.device.pipeline_layout(&[*reporter.set_layout, *further])
    };
    (0..STEPS as u32).map(layout).collect()
}

fn thousands_of_layouts_with_push_constants_cost_what_one_does() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::new(&rig.device, STEPS)?;
    expect_linear(&rig, &reporter, &layouts(&rig, &reporter)?, |commands, layout, slot, report| {
        reporter.aim(commands, *reporter.pipeline.layout, slot);
        reporter.push(commands, **layout, 0, report);
    })
}

fn descriptors_with_many_layouts(rig: &Rig, reporter: &Reporter) -> Result<()> {
    expect_linear(rig, reporter, &layouts(rig, reporter)?, |commands, layout, slot, report| {
        reporter.aim(commands, **layout, slot);
        reporter.push(commands, *reporter.pipeline.layout, 0, report);
    })
}

fn thousands_of_layouts_with_descriptor_sets_cost_what_one_does() -> Result<()> {
    let rig = open()?;
    descriptors_with_many_layouts(&rig, &Reporter::new(&rig.device, STEPS)?)
}

fn thousands_of_layouts_with_pushed_descriptors_cost_what_one_does() -> Result<()> {
    let rig = open()?;
    descriptors_with_many_layouts(&rig, &Reporter::pushing(&rig.device, STEPS)?)
}

fn thousands_of_templates_cost_what_one_does() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::pushing(&rig.device, STEPS)?;
    let layout = *reporter.pipeline.layout;
    let templates = (0..STEPS).map(|_| reporter.template()).collect::<Result<Vec<_>>>()?;
    expect_linear(&rig, &reporter, &templates, |commands, template, slot, report| {
        reporter.aim_by(commands, **template, layout, slot);
        reporter.push(commands, layout, 0, report);
    })
}

/// Each range overlaps earlier ones in part, and comes with a layout of its own.
fn thousands_of_push_ranges_cost_no_more_than_a_call_for_each_word() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::new(&rig.device, STEPS)?;
    let (layouts, mut constants, mut expected) = (layouts(&rig, &reporter)?, Report::default(), Vec::new());
    let ranges: Vec<_> = (0..WORDS).flat_map(|start| (start + 1..=WORDS).map(move |end| start..end)).collect();
    run_steps(&rig, &reporter, CALLS_PER_STEP + WORDS, |commands, step| {
        // The stride shares no factor with the number of ranges, so it visits them all in a scattered order.
        let range = ranges[step * 197 % ranges.len()].clone();
        constants[range.clone()].fill(step as u32 + 1);
        reporter.aim(commands, *reporter.pipeline.layout, step);
        reporter.push(commands, *layouts[step], range.start, &constants[range]);
        expected.push(constants);
    })?;
    ensure!(reporter.reports()? == expected, "a dispatch saw the wrong constants");
    Ok(())
}

/// `set_state` gets a layout that is destroyed right afterwards, as `maintenance4` allows, and must leave the reporter
/// aimed at slot 1 with sevens pushed. The fake refuses a dead layout, and `checked` finds one that is never destroyed.
fn outlive_a_layout(
    rig: &Rig,
    reporter: &Reporter,
    set_state: impl FnOnce(&Commands, vk::PipelineLayout),
) -> Result<()> {
    let layout = reporter.layout()?;
    rig.device.run(|commands| {
        reporter.prepare(commands, 0, &[7; WORDS]);
        set_state(commands, *layout);
        drop(layout);
        for step in 0..2 {
            rig.cells.chain(commands, &rig.copy, step..step + 1);
            commands.dispatch(1);
            commands.barrier();
        }
    })?;
    ensure!(reporter.reports()? == [[0; WORDS], [7; WORDS]], "the dispatch saw the wrong state");
    rig.cells.expect(2)
}

fn destroyed_with_a_set() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::new(&rig.device, 2)?;
    outlive_a_layout(&rig, &reporter, |commands, layout| reporter.aim(commands, layout, 1))
}

fn a_destroyed_layout_is_not_replayed_with_its_constants() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::new(&rig.device, 2)?;
    outlive_a_layout(&rig, &reporter, |commands, layout| {
        reporter.prepare(commands, 1, &[3; WORDS]);
        reporter.push(commands, layout, 0, &[7; WORDS]);
    })
}

fn a_destroyed_layout_is_not_replayed_with_its_pushed_descriptor() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::pushing(&rig.device, 2)?;
    outlive_a_layout(&rig, &reporter, |commands, layout| reporter.aim(commands, layout, 1))
}

fn a_destroyed_layout_is_not_replayed_with_its_template() -> Result<()> {
    let rig = open()?;
    let reporter = Reporter::pushing(&rig.device, 2)?;
    let template = reporter.template()?;
    outlive_a_layout(&rig, &reporter, |commands, layout| reporter.aim_by(commands, *template, layout, 1))
}
