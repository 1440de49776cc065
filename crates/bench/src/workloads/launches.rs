//! Workloads of one-thread kernels, which measure the cost of launching and nothing else.

use anyhow::{Result, ensure};
use cuvee_client::{Args, Batch, Buffer, Commands, Device, Function, Place, Shape, args, vk};

use super::common::{KERNELS, ONE_TIME, REUSABLE, Stopwatch, timed};
use crate::direct::{Cuda, Graph, Kernel, Memory, SharedBuffer, SharedTimeline};
use crate::rig::Subject;
use crate::trial::{Prepared, Trial, ready};

/// The buffer has a word of state for each independent launch, and then the word that fills write.
const INPUT: usize = 1000;
const WORDS: usize = INPUT + 1;
const ONE_THREAD: Shape = Shape { grid: [1; 3], block: [1; 3], shared_bytes: 0 };

#[derive(Clone, Copy)]
pub enum Pattern {
    /// Launches on one word, with barriers between them.
    Dependent(u32),
    /// The same, where the barriers name only the compute stage.
    DependentInCompute(u32),
    /// Launches on a word each, with no barriers.
    Independent(u32),
    /// Like `Dependent`, with a fill before and after each launch.
    BetweenFills(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Recording {
    Once,
    /// With other arguments for each run. The time includes recording.
    EachTime(vk::CommandBufferUsageFlags),
}

/// A pattern's launches, and what they must have computed.
struct Launches {
    pattern: Pattern,
    recording: Recording,
    address: u64,
    args: Args,
    runs: u32,
}

impl Launches {
    fn new(pattern: Pattern, recording: Recording, address: u64) -> Self {
        Self { pattern, recording, address, args: args![address, address + 4 * INPUT as u64, 0u32], runs: 0 }
    }

    fn count(&self) -> u32 {
        let (Pattern::Dependent(count)
        | Pattern::DependentInCompute(count)
        | Pattern::Independent(count)
        | Pattern::BetweenFills(count)) = self.pattern;
        count
    }

    fn addend(&self, run: u32, launch: u32) -> u32 {
        1 + launch + if self.recording == Recording::Once { 0 } else { run }
    }

    fn args(&mut self, launch: u32) -> &Args {
        if let Pattern::Independent(_) = self.pattern {
            self.args.set(0, self.address + 4 * u64::from(launch));
        }
        self.args.set(2, self.addend(self.runs, launch));
        &self.args
    }

    fn verify(&self, words: &[u32]) -> Result<()> {
        let mut expected = [0u32; INPUT];
        for (run, launch) in (0..self.runs).flat_map(|run| (0..self.count()).map(move |launch| (run, launch))) {
            let (word, input) = match self.pattern {
                Pattern::Dependent(_) | Pattern::DependentInCompute(_) => (0, 0),
                Pattern::Independent(_) => (launch as usize, 0),
                Pattern::BetweenFills(_) => (0, launch),
            };
            expected[word] = expected[word].wrapping_mul(3).wrapping_add(input + self.addend(run, launch));
        }
        ensure!(words[..INPUT] == expected, "the kernels' results are wrong after {} runs", self.runs);
        Ok(())
    }
}

fn fill_input(commands: &Commands, buffer: &Buffer, value: u32) {
    commands.fill_range(buffer, 4 * INPUT as u64, 4, value);
}

pub fn prepare(subject: Subject<'_>, pattern: Pattern, recording: Recording) -> Prepared {
    match (subject, pattern) {
        (Subject::Vulkan(_, device), _) if device.api().is_some() => ready(OnVulkan::new(device, pattern, recording)?),
        (Subject::Direct(cuda), Pattern::Dependent(_) | Pattern::Independent(_)) => {
            ready(OnCuda::new(cuda, pattern, recording)?)
        }
        (Subject::Interop(device, cuda), Pattern::BetweenFills(_)) => ready(ByHand::new(device, cuda, pattern)?),
        _ => Ok(None),
    }
}

/// The time for each launch and barrier, with its share of beginning and ending the command buffer.
pub fn record_only(subject: Subject<'_>) -> Prepared {
    const COUNT: u32 = 1000;
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    if device.api().is_none() {
        return Ok(None);
    }
    let mut trial = OnVulkan::new(device, Pattern::Dependent(COUNT), Recording::EachTime(ONE_TIME))?;
    ready(move || Ok(timed(|| trial.record(ONE_TIME))? / f64::from(COUNT)))
}

/// Loads a module and runs one launch. Returns its objects, for the caller to keep alive.
pub fn launch_once(device: &Device) -> Result<Box<dyn Trial>> {
    let mut trial = OnVulkan::new(device, Pattern::Dependent(1), Recording::Once)?;
    trial.sample()?;
    Ok(Box::new(trial))
}

struct OnVulkan {
    launches: Launches,
    commands: Commands,
    stopwatch: Stopwatch,
    kernel: Function,
    buffer: Buffer,
}

impl OnVulkan {
    fn new(device: &Device, pattern: Pattern, recording: Recording) -> Result<Self> {
        let buffer = device.buffer(4 * WORDS as u64, Place::Device)?;
        device.run(|commands| commands.fill(&buffer, 0))?;
        let mut trial = Self {
            launches: Launches::new(pattern, recording, buffer.address()),
            commands: device.commands()?,
            stopwatch: Stopwatch::new(device)?,
            kernel: device.module(KERNELS)?.function("advance")?,
            buffer,
        };
        if recording == Recording::Once {
            trial.record(REUSABLE)?;
        }
        Ok(trial)
    }

    fn record(&mut self, flags: vk::CommandBufferUsageFlags) -> Result<()> {
        let Self { launches, commands, kernel, buffer, .. } = self;
        let count = launches.count();
        let fills = matches!(launches.pattern, Pattern::BetweenFills(_));
        commands.begin(flags)?;
        for launch in 0..count {
            if fills {
                fill_input(commands, buffer, launch);
                commands.barrier();
            }
            commands.launch(kernel, ONE_THREAD, launches.args(launch));
            // The last barrier orders this run before the next.
            match launches.pattern {
                Pattern::Independent(_) if launch + 1 < count => {}
                Pattern::DependentInCompute(_) if launch + 1 < count => {
                    let (stage, writes) = (vk::PipelineStageFlags::COMPUTE_SHADER, vk::AccessFlags::SHADER_WRITE);
                    commands.memory_barrier((stage, writes), (stage, writes | vk::AccessFlags::SHADER_READ));
                }
                _ => commands.barrier(),
            }
        }
        if fills {
            fill_input(commands, buffer, count);
            commands.barrier();
        }
        commands.end()
    }
}

impl Trial for OnVulkan {
    fn sample(&mut self) -> Result<f64> {
        let recording = match self.launches.recording {
            Recording::Once => 0.0,
            Recording::EachTime(flags) => timed(|| self.record(flags))?,
        };
        self.launches.runs += 1;
        Ok(recording + self.stopwatch.time(&self.commands)?)
    }

    fn verify(&self) -> Result<()> {
        self.launches.verify(&self.buffer.read()?)
    }
}

/// A chain that is recorded once replays as a graph. Everything else is launched on one stream.
struct OnCuda {
    launches: Launches,
    graph: Option<Graph>,
    kernel: Kernel,
    memory: Memory,
    cuda: Cuda,
}

impl OnCuda {
    fn new(cuda: &Cuda, pattern: Pattern, recording: Recording) -> Result<Self> {
        let memory = cuda.filled(WORDS, 0)?;
        let (launches, kernel) = (Launches::new(pattern, recording, memory.handle), cuda.kernel(KERNELS, c"advance")?);
        let mut trial = Self { launches, graph: None, kernel, memory, cuda: cuda.clone() };
        if let (Pattern::Dependent(2..), Recording::Once) = (pattern, recording) {
            trial.graph = Some(cuda.capture(|| trial.launch_all())?);
        }
        Ok(trial)
    }

    fn launch_all(&mut self) -> Result<()> {
        (0..self.launches.count())
            .try_for_each(|launch| self.cuda.launch(&self.kernel, ONE_THREAD, self.launches.args(launch)))
    }
}

impl Trial for OnCuda {
    fn sample(&mut self) -> Result<f64> {
        let time = timed(|| {
            match &self.graph {
                Some(graph) => self.cuda.replay(graph)?,
                None => self.launch_all()?,
            }
            self.cuda.wait()
        })?;
        self.launches.runs += 1;
        Ok(time)
    }

    fn verify(&self) -> Result<()> {
        self.launches.verify(&self.cuda.read(self.memory.handle, WORDS)?)
    }
}

/// Each fill is a command buffer of its own, and a timeline semaphore in each direction orders it against CUDA.
struct ByHand {
    launches: Launches,
    fills: Vec<Commands>,
    stopwatch: Stopwatch,
    kernel: Kernel,
    shared: SharedBuffer,
    to_cuda: SharedTimeline,
    to_vulkan: SharedTimeline,
    hops: u64,
    cuda: Cuda,
}

impl ByHand {
    fn new(device: &Device, cuda: &Cuda, pattern: Pattern) -> Result<Self> {
        let shared = SharedBuffer::new(device, 4 * WORDS as u64)?;
        device.run(|commands| commands.fill(&shared.buffer, 0))?;
        let launches = Launches::new(pattern, Recording::Once, shared.mapping.handle);
        let pool = device.queue().pool()?;
        let fill = |value| {
            let commands = pool.primary()?;
            commands.begin(REUSABLE)?;
            fill_input(&commands, &shared.buffer, value);
            if value == launches.count() {
                commands.barrier();
            }
            commands.end().map(|()| commands)
        };
        Ok(Self {
            fills: (0..=launches.count()).map(fill).collect::<Result<_>>()?,
            launches,
            stopwatch: Stopwatch::new(device)?,
            kernel: cuda.kernel(KERNELS, c"advance")?,
            shared,
            to_cuda: SharedTimeline::new(device)?,
            to_vulkan: SharedTimeline::new(device)?,
            hops: 0,
            cuda: cuda.clone(),
        })
    }
}

impl Trial for ByHand {
    fn sample(&mut self) -> Result<f64> {
        let Self { launches, fills, stopwatch, kernel, to_cuda, to_vulkan, hops, cuda, .. } = self;
        let time = stopwatch.time_with(|queue, fence| {
            let mut batch = Batch::of(&fills[0]);
            for (launch, next) in (0..).zip(&fills[1..]) {
                *hops += 1;
                queue.submit(&[batch.signal(&to_cuda.semaphore, *hops)], None)?;
                cuda.wait_for(to_cuda, *hops)?;
                cuda.launch(kernel, ONE_THREAD, launches.args(launch))?;
                cuda.signal(to_vulkan, *hops)?;
                batch = Batch::of(next).wait(&to_vulkan.semaphore, *hops);
            }
            queue.submit(&[batch], Some(fence))
        })?;
        launches.runs += 1;
        Ok(time)
    }

    fn verify(&self) -> Result<()> {
        self.cuda.wait()?;
        self.launches.verify(&self.shared.buffer.read()?)
    }
}
