//! Barriers between launches also order the commands around them, however an implementation rewrites the run.
//!
//! Each dependency here rests on barriers in the middle of a run alone. On a GPU the commands take long enough to overlap
//! if it is lost.

use super::prelude::*;
use crate::support::canvas::{Canvas, Pass};

pub const CASES: &[Case] = &[
    case!(
        transfers_are_ordered_through_a_run,
        Plain,
        "A fill before a run and a copy after it are ordered by its barriers."
    ),
    case!(
        transfers_are_ordered_with_each_other,
        Plain,
        "A run's barriers order a copy after it against a fill before it."
    ),
    case!(draw_reads_what_a_run_wrote, Plain, "A barrier within a run orders an indirect draw after it."),
    case!(host_reads_what_a_run_wrote, Plain, "A barrier within a run makes its writes visible to the host."),
];

type Masks = [(Stage, Access); 2];

const fn accesses(first: Access, second: Access) -> Access {
    Access::from_raw(first.as_raw() | second.as_raw())
}

const LAUNCHES: Masks = [
    (Stage::COMPUTE_SHADER, Access::SHADER_WRITE),
    (Stage::COMPUTE_SHADER, accesses(Access::SHADER_READ, Access::SHADER_WRITE)),
];
const FULL: Masks = [
    (Stage::ALL_COMMANDS, Access::MEMORY_WRITE),
    (Stage::ALL_COMMANDS, accesses(Access::MEMORY_READ, Access::MEMORY_WRITE)),
];

/// A barrier between launches that also takes in these, before it and after it.
fn widened(before: (Stage, Access), after: (Stage, Access)) -> Masks {
    [0, 1].map(|side| {
        let (own, added) = (LAUNCHES[side], [before, after][side]);
        (own.0 | added.0, own.1 | added.1)
    })
}

/// How the barriers that a dependency needs stand among the run's others.
#[derive(Clone, Copy, Debug)]
enum Pattern {
    Once,
    Repeated,
    /// Twice, with another between, so that neither is next to its like.
    Apart,
    /// Full barriers take their place.
    Full,
}

const PATTERNS: [Pattern; 4] = [Pattern::Once, Pattern::Repeated, Pattern::Apart, Pattern::Full];

/// A rig with two large buffers: the one that a case is about, and one that keeps the run's other launches busy.
struct Run {
    rig: Rig,
    cells: Buffer,
    ballast: Buffer,
}

impl Run {
    fn new(cx: &Context) -> Result<Self> {
        let rig = cx.rig()?;
        let bytes = if rig.adapter().is_cpu() { 16 << 10 } else { 16 << 20 };
        Ok(Self { cells: rig.buffer(bytes, Place::Device)?, ballast: rig.buffer(bytes, Place::Device)?, rig })
    }

    fn step(&self, commands: &Commands, cells: &Buffer, key: u32, [before, after]: Masks) {
        self.rig.launch_alone(commands, cells, key);
        commands.memory_barrier(before, after);
    }

    /// Launches on the ballast, with `needed` among their barriers, and neither the first nor the last.
    fn pass(&self, commands: &Commands, pattern: Pattern, needed: Masks) {
        let middle = match pattern {
            Pattern::Once => vec![needed],
            Pattern::Repeated => vec![needed; 5],
            Pattern::Apart => vec![needed, LAUNCHES, needed],
            Pattern::Full => vec![FULL; 5],
        };
        for masks in [LAUNCHES].into_iter().chain(middle).chain([LAUNCHES]) {
            self.step(commands, &self.ballast, 0, masks);
        }
    }

    /// A buffer for the host, as large as the cells.
    fn readable(&self) -> Result<Buffer> {
        self.rig.buffer(self.cells.size(), Place::Host)
    }
}

/// Each pattern starts from another word, so that no earlier result can pass for its own.
fn start(pattern: Pattern) -> u32 {
    pattern as u32 + 1
}

fn expect_stepped(cells: &Buffer, start: u32, keys: &[u32]) -> Result<()> {
    let found: Vec<u32> = cells.read()?;
    expect_same("cells", &found, &stepped(start, found.len(), keys.iter().copied()))
}

const FILLED: (Stage, Access) = (Stage::TRANSFER, Access::TRANSFER_WRITE);
const COPIED: (Stage, Access) = (Stage::TRANSFER, Access::TRANSFER_READ);

fn transfers_are_ordered_through_a_run(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let copy = run.readable()?;
    for_each(cx, PATTERNS, |&pattern| {
        run.rig.run(|commands| {
            commands.fill(&run.cells, start(pattern));
            run.pass(commands, pattern, widened(FILLED, LAUNCHES[1]));
            (1..=3).for_each(|key| run.step(commands, &run.cells, key, LAUNCHES));
            run.pass(commands, pattern, widened(LAUNCHES[0], COPIED));
            commands.copy(&run.cells, &copy);
        })?;
        expect_stepped(&copy, start(pattern), &[1, 2, 3])
    })
}

fn transfers_are_ordered_with_each_other(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let (copy, tiny) = (run.readable()?, run.rig.cells()?);
    for_each(cx, [widened(FILLED, COPIED), FULL], |&masks| {
        let word = masks[0].1.as_raw();
        run.rig.run(|commands| {
            commands.fill(&run.cells, word);
            (0..5).for_each(|key| run.step(commands, &tiny, key, masks));
            run.step(commands, &tiny, 5, LAUNCHES);
            commands.copy(&run.cells, &copy);
        })?;
        expect_stepped(&copy, word, &[])
    })
}

fn draw_reads_what_a_run_wrote(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let canvas = Canvas::new(&run.rig, Pass::Dynamic)?;
    for_each(cx, PATTERNS, |&pattern| {
        // A step on one zero gives its key, which makes these the counts of indices and of instances.
        let draw = run.rig.buffer_from(&[0, 0, Canvas::FIRST_INDEX, 0, 0], Place::Device)?;
        run.rig.run(|commands| {
            canvas.prepare(commands, start(pattern));
            (0..4).for_each(|key| run.step(commands, &run.ballast, key, LAUNCHES));
            for (offset, key) in [(0, 6), (4, 1)] {
                let step = StepConstants { address: draw.address() + offset, count: 1, key };
                commands.launch(&run.rig.kernel, step.shape(), &step.args());
            }
            run.pass(commands, pattern, widened(LAUNCHES[0], (Stage::DRAW_INDIRECT, Access::INDIRECT_COMMAND_READ)));
            canvas.begin(commands);
            canvas.draw_indirect(commands, &draw);
            canvas.end(commands);
            commands.barrier();
        })?;
        canvas.expect(&[(0, 0..6, start(pattern))])
    })
}

/// The host reads as soon as an event tells it that the run is over, which is before the buffer's end.
fn host_reads_what_a_run_wrote(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let cells = run.readable()?;
    for_each(cx, [Pattern::Once, Pattern::Repeated, Pattern::Apart], |&pattern| {
        // SAFETY: the struct is valid.
        let event = run.rig.own("vkCreateEvent", || unsafe { run.rig.create_event(&Default::default(), None) })?;
        cells.write(&vec![start(pattern); cells.size() as usize / 4])?;
        let (commands, fence) = (run.rig.commands()?, run.rig.fence()?);
        commands.begin(Usage::ONE_TIME_SUBMIT)?;
        (1..=2).for_each(|key| run.step(&commands, &cells, key, LAUNCHES));
        run.pass(&commands, pattern, widened(LAUNCHES[0], (Stage::HOST, Access::HOST_READ)));
        // SAFETY: the event outlives the submission.
        unsafe { run.rig.cmd_set_event(commands.handle(), *event, Stage::ALL_COMMANDS) };
        commands.end()?;
        run.rig.queue().submit(&[Batch::of(&commands)], Some(&fence))?;
        // SAFETY: the event is alive.
        let is_set = || run.rig.call("vkGetEventStatus", || unsafe { run.rig.get_event_status(*event) });
        let read = || {
            while !is_set()? {
                std::thread::yield_now();
            }
            expect_stepped(&cells, start(pattern), &[1, 2])
        };
        read().and(run.rig.wait_idle())
    })
}
