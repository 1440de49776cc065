//! Seeded random streams of commands, compared with a model on the CPU.

use std::ops::Range;

use fastrand::Rng;

use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(
        streams_match_the_model,
        Plain,
        "Fills, copies, dispatches, launches, secondaries and submissions, at random."
    ),
    case!(many_streams_match_the_model, Plain, "The same, for 500 streams.").long(),
];

const BUFFERS: usize = 3;
const WORDS: u32 = 200;

#[derive(Clone, Debug)]
struct Words {
    buffer: usize,
    range: Range<u32>,
}

#[derive(Clone, Debug)]
enum Command {
    Fill(Words, u32),
    /// To the same words of another buffer.
    Copy(Words, usize),
    /// Binds the shader, and chooses its words and its key.
    Prepare(Words, u32),
    /// Changes the shader's key alone.
    PushKey(u32),
    Dispatch,
    /// This many dependent launches, with keys that count up.
    Launches(Words, u32, u32),
    /// A fill, launches on its words, and a copy of them to another buffer, all ordered only by the barriers between
    /// these and other launches. Each number picks a barrier's masks.
    Woven(Words, u32, Vec<u8>),
    /// Launches on the two halves, with no barrier between them.
    Pair(Words, u32),
    Secondary(Vec<Command>),
}

fn words(random: &mut Rng) -> Words {
    let start = random.u32(..WORDS - 1);
    Words { buffer: random.usize(..BUFFERS), range: start..random.u32(start + 2..=WORDS) }
}

fn generate(random: &mut Rng, is_primary: bool) -> Vec<Command> {
    let mut is_prepared = false;
    let length = random.usize(..if is_primary { 20 } else { 8 });
    let next = |_| {
        let (at, key) = (words(random), random.u32(..1 << 31));
        match random.u32(..20) {
            0 => Command::Fill(at, key),
            1..3 => Command::Copy(at.clone(), (at.buffer + random.usize(1..BUFFERS)) % BUFFERS),
            3..5 if is_prepared => Command::PushKey(key),
            5..10 if is_prepared => Command::Dispatch,
            3..11 => {
                is_prepared = true;
                Command::Prepare(at, key)
            }
            11..13 if is_primary => {
                // State is undefined after a secondary.
                is_prepared = false;
                Command::Secondary(generate(random, false))
            }
            13 => Command::Pair(at, key),
            15 => {
                let streak = |_| vec![random.u8(..4); random.usize(1..5)];
                Command::Woven(at, key, (0..3).flat_map(streak).collect())
            }
            14 if random.u32(..4) == 0 => Command::Launches(at, key, random.u32(100..300)),
            _ => Command::Launches(at, key, random.u32(1..3)),
        }
    };
    (0..length).map(next).collect()
}

impl Words {
    fn halves(&self) -> [Self; 2] {
        let (buffer, middle) = (self.buffer, self.range.start.midpoint(self.range.end));
        [self.range.start..middle, middle..self.range.end].map(|range| Self { buffer, range })
    }

    fn next_buffer(&self) -> usize {
        (self.buffer + 1) % BUFFERS
    }

    fn of<'a>(&self, model: &'a mut [Vec<u32>]) -> &'a mut [u32] {
        &mut model[self.buffer][self.range.start as usize..self.range.end as usize]
    }

    fn bytes(&self) -> (u64, u64) {
        (u64::from(self.range.start) * 4, self.range.len() as u64 * 4)
    }

    fn step(&self, buffers: &[Buffer], key: u32) -> StepConstants {
        StepConstants { address: buffers[self.buffer].address() + self.bytes().0, count: self.range.len() as u32, key }
    }
}

fn simulate(stream: &[Command], model: &mut [Vec<u32>]) {
    let (mut chosen, mut pushed) = (&Words { buffer: 0, range: 0..0 }, 0);
    for command in stream {
        match command {
            Command::Fill(at, word) => at.of(model).fill(*word),
            Command::Copy(from, buffer) => {
                let copied = from.of(model).to_vec();
                Words { buffer: *buffer, ..from.clone() }.of(model).copy_from_slice(&copied);
            }
            Command::Prepare(at, key) => (chosen, pushed) = (at, *key),
            Command::PushKey(key) => pushed = *key,
            Command::Dispatch => take_step(chosen.of(model), pushed),
            Command::Launches(at, key, count) => (*key..key + count).for_each(|key| take_step(at.of(model), key)),
            Command::Woven(at, key, barriers) => {
                let steps = Command::Launches(at.clone(), *key, barriers.len() as u32);
                simulate(&[Command::Fill(at.clone(), *key), steps, Command::Copy(at.clone(), at.next_buffer())], model);
            }
            Command::Pair(at, key) => at.halves().iter().for_each(|half| take_step(half.of(model), *key)),
            Command::Secondary(inner) => simulate(inner, model),
        }
    }
}

/// A barrier between launches. With bit 0 it also waits for transfers, and with bit 1 transfers wait for it.
fn weave(commands: &Commands, bits: u8) {
    let side = |bit: u8, launches: Access, transfers: Access| match bits & bit {
        0 => (Stage::COMPUTE_SHADER, launches),
        _ => (Stage::COMPUTE_SHADER | Stage::TRANSFER, launches | transfers),
    };
    let after = side(2, Access::SHADER_READ | Access::SHADER_WRITE, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
    commands.memory_barrier(side(1, Access::SHADER_WRITE, Access::TRANSFER_WRITE), after);
}

/// Records a stream. Its secondaries are kept in `inner`.
fn record(
    rig: &Rig,
    buffers: &[Buffer],
    commands: &Commands,
    stream: &[Command],
    inner: &mut Vec<Commands>,
) -> Result<()> {
    let launch = |step: StepConstants| commands.launch(&rig.kernel, step.shape(), &step.args());
    let copy = |from: &Words, to: usize| {
        let (offset, size) = from.bytes();
        let region = vk::BufferCopy { src_offset: offset, dst_offset: offset, size };
        commands.copy_range(&buffers[from.buffer], &buffers[to], region);
    };
    for command in stream {
        match command {
            Command::Fill(at, word) => commands.fill_range(&buffers[at.buffer], at.bytes().0, at.bytes().1, *word),
            Command::Copy(from, to) => copy(from, *to),
            Command::Woven(at, first, barriers) => {
                let idle = || launch(Words { buffer: BUFFERS, range: 0..1 }.step(buffers, 0));
                commands.fill_range(&buffers[at.buffer], at.bytes().0, at.bytes().1, *first);
                for (key, &choice) in (*first..).zip(barriers) {
                    idle();
                    weave(commands, choice | u8::from(key == *first));
                    launch(at.step(buffers, key));
                    weave(commands, choice | u8::from(key + 1 == first + barriers.len() as u32) << 1);
                }
                idle();
                copy(at, at.next_buffer());
            }
            Command::Prepare(at, key) => {
                commands.bind(&rig.shader);
                commands.push(&rig.shader, 0, &at.step(buffers, *key));
                continue;
            }
            Command::PushKey(key) => {
                commands.push(&rig.shader, std::mem::offset_of!(StepConstants, key) as u32, key);
                continue;
            }
            Command::Dispatch => commands.dispatch(WORDS.div_ceil(64)),
            Command::Launches(at, key, count) => (*key..key + count).for_each(|key| {
                commands.barrier();
                launch(at.step(buffers, key));
            }),
            Command::Pair(at, key) => at.halves().iter().for_each(|half| launch(half.step(buffers, *key))),
            Command::Secondary(stream) => {
                let secondary = rig.queue().pool()?.secondary()?;
                secondary.begin(Usage::SIMULTANEOUS_USE)?;
                record(rig, buffers, &secondary, stream, inner)?;
                secondary.end()?;
                commands.execute(&[&secondary]);
                inner.push(secondary);
            }
        }
        commands.barrier();
    }
    Ok(())
}

/// Records a few streams in `primaries`, submits them in a random order and manner, and compares the buffers.
fn check_seed(rig: &Rig, buffers: &[Buffer], primaries: &[Commands], seed: u64) -> Result<()> {
    let (mut random, mut inner) = (Rng::with_seed(seed), Vec::new());
    let mut model: Vec<Vec<u32>> = buffers.iter().map(|_| (0..WORDS).map(|_| random.u32(..)).collect()).collect();
    buffers.iter().zip(&model).try_for_each(|(buffer, words)| buffer.write(words))?;
    let streams: Vec<_> = primaries.iter().map(|_| generate(&mut random, true)).collect();
    for (commands, stream) in primaries.iter().zip(&streams) {
        commands.begin(Usage::SIMULTANEOUS_USE)?;
        commands.barrier();
        record(rig, buffers, commands, stream, &mut inner)?;
        commands.end()?;
    }
    let (clock, mut time) = (rig.timeline()?, 0);
    for _ in 0..random.usize(1..4) {
        let mut batches = vec![Batch::default(); random.usize(1..3)];
        for batch in &mut batches {
            for _ in 0..random.usize(..3) {
                let index = random.usize(..primaries.len());
                simulate(&streams[index], &mut model);
                *batch = batch.clone().then(&primaries[index]);
            }
            if random.bool() {
                *batch = batch.clone().wait(&clock, time).signal(&clock, time + 1);
                time += 1;
            }
        }
        let use_submit2 = random.bool() && rig.adapter().api_version() >= vk::API_VERSION_1_3;
        if use_submit2 { rig.queue().submit2(&batches, None) } else { rig.queue().submit(&batches, None) }?;
    }
    rig.run(|_| ())?;
    (0..BUFFERS).try_for_each(|index| expect_same(&format!("buffer {index}"), &buffers[index].read()?, &model[index]))
}

fn check_seeds(cx: &Context, count: u64) -> Result<()> {
    let rig = cx.rig()?;
    // The last is outside the model, for launches that only stand between others.
    let places = [Place::Host, Place::Device, Place::Device, Place::Device];
    let buffers =
        places.map(|place| rig.buffer(u64::from(WORDS) * 4, place)).into_iter().collect::<Result<Vec<_>>>()?;
    let pool = rig.queue().pool()?;
    let primaries = [pool.primary()?, pool.primary()?, pool.primary()?];
    (0..count).map(|index| cx.setup.seed.wrapping_add(index)).try_for_each(|seed| {
        check_seed(&rig, &buffers, &primaries, seed).with_context(|| format!("in the first stream of --seed {seed}"))
    })
}

fn streams_match_the_model(cx: &Context) -> Result<()> {
    check_seeds(cx, 25)
}

fn many_streams_match_the_model(cx: &Context) -> Result<()> {
    check_seeds(cx, 500)
}
