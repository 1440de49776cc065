//! The kernels of `cuvee-workloads`, which measure how good a translated shader is beside NVIDIA's own compiler's code.

use std::collections::BTreeMap;
use std::ffi::CString;

use anyhow::{Result, bail};
use cuvee_client::{Args, Buffer, Commands, Device, Function, Place, Shape, vk};
use cuvee_workloads::{Argument, GENERAL, Job, Launch, MATRIX, Workload};

use super::common::{Stopwatch, timed};
use crate::direct::{Cuda, Kernel, Memory};
use crate::measure;
use crate::report::{Column, Mean, Row};
use crate::rig::{Rig, Subject};
use crate::trial::{Output, Trial, ready};

/// On a GPU, a sample is the mean of this many runs in one submission, so that the cost of submitting hides little.
const RUNS: u32 = 8;
const SCALE_ON_A_CPU: f64 = 1.0 / 64.0;
/// Every buffer starts at a multiple of this, since alignment can change a kernel's time by a factor of two.
const ALIGNMENT: u64 = 1 << 16;

/// Workloads that share their targets.
pub struct Family {
    prefix: &'static str,
    description: &'static str,
    workloads: &'static [Workload],
    /// Other rows that count towards the mean.
    others: &'static [&'static str],
    limit_of_each: f64,
    limit_of_mean: f64,
}

pub const FAMILIES: [Family; 2] = [
    Family {
        prefix: "compute",
        description: "The `compute` kernels and the demo's frame",
        workloads: &GENERAL,
        others: &["demo-frame"],
        limit_of_each: 2.0,
        limit_of_mean: 1.3,
    },
    Family {
        prefix: "matrix",
        description: "The `matrix` kernels",
        workloads: &MATRIX,
        others: &[],
        limit_of_each: 3.0,
        limit_of_mean: 2.0,
    },
];

impl Family {
    /// Each workload, with the name of its row.
    pub fn members(&self) -> impl Iterator<Item = (String, &'static Workload)> {
        self.workloads.iter().map(|it| (format!("{}-{}", self.prefix, it.name.replace('_', "-")), it))
    }

    pub fn mean(&self, rows: &[Row]) -> Option<Mean> {
        let names = self.members().map(|(name, _)| name).chain(self.others.iter().map(|&name| name.into()));
        Mean::of(self.description, names.collect(), Column::Shader, self.limit_of_mean, rows)
    }

    pub fn measure(&self, name: &str, workload: &Workload, rig: &mut Rig) -> Row {
        let job = workload.job(if rig.is_cpu() { SCALE_ON_A_CPU } else { workload.gpu_scale });
        // NVIDIA's driver reads PTX up to a NUL, whatever size it is told.
        let ptx = [workload.ptx.as_bytes(), &[0]].concat();
        // The driver's own launch hangs the GPU on a kernel with local memory, and only CUDA can tell which have any.
        let local_bytes = |cuda| kernels(&job, |launch| kernel(cuda, &ptx, launch)?.local_bytes()).ok();
        let is_plain = rig.cuda().and_then(local_bytes).is_some_and(|sizes| sizes.values().all(|&bytes| bytes == 0));
        let prepare = |subject: Subject<'_>| match subject {
            Subject::Vulkan(Column::Native, device) if is_plain && device.api().is_some() => {
                ready(OnVulkan::new(device, &ptx, &job)?)
            }
            Subject::Vulkan(Column::Soft | Column::Shader, device) => ready(OnVulkan::new(device, &ptx, &job)?),
            Subject::Direct(cuda) => ready(OnCuda::new(cuda, &ptx, &job)?),
            _ => Ok(None),
        };
        let baseline = if is_plain { Column::Native } else { Column::Direct };
        measure::row(name, workload.description, &prepare, &[(Column::Shader, baseline, self.limit_of_each)], rig)
    }
}

fn kernel(cuda: &Cuda, ptx: &[u8], launch: &Launch) -> Result<Kernel> {
    cuda.kernel(ptx, &CString::new(launch.kernel)?)
}

/// Makes each of a job's kernels once.
fn kernels<T>(job: &Job, make: impl Fn(&Launch) -> Result<T>) -> Result<BTreeMap<&'static str, T>> {
    let launches: BTreeMap<_, _> = job.launches.iter().map(|launch| (launch.kernel, launch)).collect();
    launches.into_iter().map(|(name, launch)| Ok((name, make(launch)?))).collect()
}

/// Each launch's kernel, shape and arguments, given the addresses of the job's buffers.
fn launches(job: &Job, addresses: &[u64]) -> Result<Vec<(&'static str, Shape, Args)>> {
    let add = |args: Args, argument: &Argument| match *argument {
        Argument::Word(word) => Ok(args.with(word)),
        Argument::Null => Ok(args.with(0_u64)),
        Argument::Buffer(index) => Ok(args.with(addresses[index])),
        Argument::Texture { .. } => bail!("no kernel of this benchmark takes a texture"),
    };
    let prepare = |&Launch { kernel, grid: [gx, gy], block: [bx, by], shared_bytes, ref arguments }: &Launch| {
        let shape = Shape { grid: [gx, gy, 1], block: [bx, by, 1], shared_bytes };
        Ok((kernel, shape, arguments.iter().try_fold(Args::default(), add)?))
    };
    job.launches.iter().map(prepare).collect()
}

fn output(job: &Job, words: Vec<u32>) -> Result<Output> {
    job.check_written(&words).map(|()| Output { words, agreement: job.agreement })
}

struct OnVulkan {
    runs: u32,
    commands: Commands,
    stopwatch: Stopwatch,
    first_output: Option<Output>,
    _in_use: (BTreeMap<&'static str, Function>, Vec<Buffer>),
}

impl OnVulkan {
    fn new(device: &Device, ptx: &[u8], job: &Job) -> Result<Self> {
        let module = device.module(ptx)?;
        let kernels = kernels(job, |launch| module.function(launch.kernel))?;
        let (mut buffers, mut addresses) = (Vec::new(), Vec::new());
        let padding = |buffer: &Buffer| buffer.address().next_multiple_of(ALIGNMENT) - buffer.address();
        for contents in &job.buffers {
            let staging = device.buffer_from(contents, Place::Host)?;
            let buffer = device.buffer(staging.size() + ALIGNMENT, Place::Device)?;
            let range = vk::BufferCopy { src_offset: 0, dst_offset: padding(&buffer), size: staging.size() };
            device.run(|commands| commands.copy_range(&staging, &buffer, range))?;
            addresses.push(buffer.address() + padding(&buffer));
            buffers.push(buffer);
        }

        let launches = launches(job, &addresses)?;
        let record = |commands: &Commands| {
            for (name, shape, args) in &launches {
                commands.launch(&kernels[name], *shape, args);
                commands.barrier();
            }
        };
        let results = &buffers[job.output()];
        let readable = device.buffer(results.size() - ALIGNMENT, Place::Host)?;
        device.run(|commands| {
            record(commands);
            let range = vk::BufferCopy { src_offset: padding(results), dst_offset: 0, size: readable.size() };
            commands.copy_range(results, &readable, range);
        })?;
        let runs = if device.adapter().is_cpu() { 1 } else { RUNS };
        Ok(Self {
            runs,
            commands: device.record(|commands| (0..runs).for_each(|_| record(commands)))?,
            stopwatch: Stopwatch::new(device)?,
            first_output: Some(output(job, readable.read()?)?),
            _in_use: (kernels, buffers),
        })
    }
}

impl Trial for OnVulkan {
    fn sample(&mut self) -> Result<f64> {
        Ok(self.stopwatch.time(&self.commands)? / f64::from(self.runs))
    }

    fn take_output(&mut self) -> Option<Output> {
        self.first_output.take()
    }
}

struct OnCuda {
    launches: Vec<(&'static str, Shape, Args)>,
    kernels: BTreeMap<&'static str, Kernel>,
    first_output: Option<Output>,
    _buffers: Vec<Memory>,
    cuda: Cuda,
}

impl OnCuda {
    fn new(cuda: &Cuda, ptx: &[u8], job: &Job) -> Result<Self> {
        let (mut buffers, mut addresses) = (Vec::new(), Vec::new());
        for contents in &job.buffers {
            let buffer = cuda.allocate(4 * contents.len() + ALIGNMENT as usize)?;
            let address = buffer.handle.next_multiple_of(ALIGNMENT);
            cuda.write(address, contents)?;
            addresses.push(address);
            buffers.push(buffer);
        }
        let (launches, kernels) = (launches(job, &addresses)?, kernels(job, |launch| kernel(cuda, ptx, launch))?);
        let mut trial = Self { launches, kernels, first_output: None, _buffers: buffers, cuda: cuda.clone() };
        trial.run(1)?;
        trial.first_output = Some(output(job, cuda.read(addresses[job.output()], job.buffers[job.output()].len())?)?);
        Ok(trial)
    }

    fn run(&self, runs: u32) -> Result<()> {
        for (name, shape, args) in (0..runs).flat_map(|_| &self.launches) {
            self.cuda.launch(&self.kernels[name], *shape, args)?;
        }
        self.cuda.wait()
    }
}

impl Trial for OnCuda {
    fn sample(&mut self) -> Result<f64> {
        Ok(timed(|| self.run(RUNS))? / f64::from(RUNS))
    }

    fn take_output(&mut self) -> Option<Output> {
        self.first_output.take()
    }
}
