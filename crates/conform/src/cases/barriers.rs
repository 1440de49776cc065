//! Barriers between launches also order the commands around them, however an implementation rewrites the run.
//!
//! Each dependency here rests on barriers in the middle of a run alone. So that a lost one shows on a GPU, the earlier command
//! is slow, as it writes much of the host's memory, and the later one starts where that ends.

use super::prelude::*;
use crate::support::canvas::{Canvas, Pass};

pub const CASES: &[Case] = &[
    case!(run_follows_a_fill, Plain, "A barrier within a run orders its later launches after a fill before it."),
    case!(transfers_follow_a_run, Plain, "A barrier within a run orders a fill or a copy after it."),
    case!(
        transfers_are_ordered_with_each_other,
        Plain,
        "A run's barriers order a fill or a copy after it against a fill before it."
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
    /// With no other, since on some GPUs any barrier waits for all earlier commands.
    Alone,
    Once,
    Repeated,
    /// Twice, with another between, so that neither is next to its like.
    Apart,
    /// Full barriers take their place.
    Full,
}

const PATTERNS: [Pattern; 5] = [Pattern::Alone, Pattern::Once, Pattern::Repeated, Pattern::Apart, Pattern::Full];

const TAIL_BYTES: u64 = 4096;

struct Run {
    rig: Rig,
    /// What a case is about.
    cells: Buffer,
    /// Their end, which a command on all of them reaches last.
    tail: Buffer,
    /// For the run's other launches, which are short.
    ballast: Buffer,
}

impl Run {
    fn new(cx: &Context) -> Result<Self> {
        let rig = cx.rig()?;
        let bytes = if rig.adapter().is_cpu() { 16 << 10 } else { 16 << 20 };
        let cells = rig.buffer(bytes, Place::Host)?;
        let tail = cells.memory().buffer(bytes - TAIL_BYTES, TAIL_BYTES)?;
        Ok(Self { cells, tail, ballast: rig.buffer(TAIL_BYTES, Place::Device)?, rig })
    }

    fn step(&self, commands: &Commands, cells: &Buffer, key: u32, [before, after]: Masks) {
        self.rig.launch_alone(commands, cells, key);
        commands.memory_barrier(before, after);
    }

    /// Launches on the ballast, with `needed` among their barriers. It begins and ends with a launch.
    fn pass(&self, commands: &Commands, pattern: Pattern, needed: Masks) {
        let among = |middle: &[Masks]| [&[LAUNCHES], middle, &[LAUNCHES]].concat();
        let barriers = match pattern {
            Pattern::Alone => vec![needed],
            Pattern::Once => among(&[needed]),
            Pattern::Repeated => among(&[needed; 5]),
            Pattern::Apart => among(&[needed, LAUNCHES, needed]),
            Pattern::Full => among(&[FULL; 5]),
        };
        barriers.into_iter().for_each(|masks| self.step(commands, &self.ballast, 0, masks));
        self.rig.launch_alone(commands, &self.ballast, 0);
    }

    /// What the tail holds, after one step on all the cells.
    fn stepped_tail(&self, start: u32, key: u32) -> Vec<u32> {
        let [all, tail] = [self.cells.size(), TAIL_BYTES].map(|bytes| bytes as usize / 4);
        stepped(start, all, [key]).split_off(all - tail)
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

/// A driver may give the two to different engines.
#[derive(Clone, Copy, Debug)]
enum Transfer {
    Fill,
    Copy,
}

/// Records `earlier`, which leaves `tail` in the tail, then a run whose barriers order a transfer of the tail after it.
fn check_later_transfers(
    cx: &Context,
    stage: (Stage, Access),
    earlier: impl Fn(&Run, &Commands, u32),
    tail: impl Fn(&Run, u32) -> Vec<u32>,
) -> Result<()> {
    let run = Run::new(cx)?;
    let copy = run.rig.buffer(TAIL_BYTES, Place::Host)?;
    let forms = [Transfer::Fill, Transfer::Copy].into_iter().flat_map(|later| PATTERNS.map(|pattern| (later, pattern)));
    for_each(cx, forms, |&(later, pattern)| {
        let word = start(pattern);
        run.rig.run(|commands| {
            commands.fill(&run.cells, 0);
            commands.barrier();
            earlier(&run, commands, word);
            run.pass(commands, pattern, widened(stage, (Stage::TRANSFER, accesses(FILLED.1, Access::TRANSFER_READ))));
            match later {
                Transfer::Fill => commands.fill(&run.tail, !word),
                Transfer::Copy => commands.copy(&run.tail, &copy),
            }
        })?;
        match later {
            Transfer::Fill => expect_stepped(&run.tail, !word, &[]),
            Transfer::Copy => expect_same("the copy", &copy.read()?, &tail(&run, word)),
        }
    })
}

fn run_follows_a_fill(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    for_each(cx, PATTERNS, |&pattern| {
        run.rig.run(|commands| {
            commands.fill(&run.cells, start(pattern));
            run.pass(commands, pattern, widened(FILLED, LAUNCHES[1]));
            run.rig.launch_alone(commands, &run.tail, 1);
        })?;
        expect_stepped(&run.tail, start(pattern), &[1])
    })
}

fn transfers_follow_a_run(cx: &Context) -> Result<()> {
    let launch = |run: &Run, commands: &Commands, key| run.rig.launch_alone(commands, &run.cells, key);
    check_later_transfers(cx, LAUNCHES[0], launch, |run, key| run.stepped_tail(0, key))
}

fn transfers_are_ordered_with_each_other(cx: &Context) -> Result<()> {
    let fill = |run: &Run, commands: &Commands, word| commands.fill(&run.cells, word);
    check_later_transfers(cx, FILLED, fill, |_, word| vec![word; TAIL_BYTES as usize / 4])
}

fn draw_reads_what_a_run_wrote(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let canvas = Canvas::new(&run.rig, Pass::Dynamic)?;
    for_each(cx, PATTERNS, |&pattern| {
        // A step on one zero gives its key, which makes these the counts of indices and of instances.
        let draw = run.rig.buffer_from(&[0, 0, Canvas::FIRST_INDEX, 0, 0], Place::Device)?;
        run.rig.run(|commands| {
            canvas.prepare(commands, start(pattern));
            (0..4).for_each(|key| run.step(commands, &run.cells, key, LAUNCHES));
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

/// The host reads as soon as an event is set, before the buffer's end. The event waits for a stage that launches lack, so it
/// follows them only by the barrier.
fn host_reads_what_a_run_wrote(cx: &Context) -> Result<()> {
    let run = Run::new(cx)?;
    let needed = widened(LAUNCHES[0], (Stage::HOST | Stage::DRAW_INDIRECT, Access::HOST_READ));
    for_each(cx, [Pattern::Alone, Pattern::Once, Pattern::Repeated, Pattern::Apart], |&pattern| {
        // SAFETY: the struct is valid.
        let event = run.rig.own("vkCreateEvent", || unsafe { run.rig.create_event(&Default::default(), None) })?;
        run.rig.run(|commands| commands.fill(&run.cells, start(pattern)))?;
        let expected = run.stepped_tail(start(pattern), 1);
        let (commands, fence) = (run.rig.commands()?, run.rig.fence()?);
        commands.begin(Usage::ONE_TIME_SUBMIT)?;
        run.rig.launch_alone(&commands, &run.cells, 1);
        run.pass(&commands, pattern, needed);
        // SAFETY: the event outlives the submission.
        unsafe { run.rig.cmd_set_event(commands.handle(), *event, Stage::DRAW_INDIRECT) };
        commands.end()?;
        run.rig.queue().submit(&[Batch::of(&commands)], Some(&fence))?;
        // SAFETY: the event is alive.
        let is_set = || run.rig.call("vkGetEventStatus", || unsafe { run.rig.get_event_status(*event) });
        let read = || {
            while !is_set()? {
                std::thread::yield_now();
            }
            expect_same("the last cells", &run.tail.read()?, &expected)
        };
        read().and(run.rig.wait_idle())
    })
}
