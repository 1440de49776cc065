//! Workloads that keep the whole device busy. A CPU device gets smaller ones.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use cuvee_client::{Args, Buffer, Commands, Device, Function, Place, Shape, args, vk};
use cuvee_demo::{Frame, Quality, Scene};
use cuvee_workloads::Agreement;

use super::common::{KERNELS, Stopwatch, TIMED_LAUNCHES, kernel_seconds, noise, timed};
use crate::direct::{Cuda, Kernel, Memory};
use crate::report::Column;
use crate::rig::Subject;
use crate::trial::{Output, Prepared, Trial, ready};

const TIMED_KERNELS: &[u8] = concat!(include_str!("../../gpu/timed.ptx"), "\0").as_bytes();
const FLOATS: u32 = 1 << 26;
const FLOATS_ON_A_CPU: u32 = 1 << 20;
const A: f32 = 2.0;

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    /// From submission to idle.
    Host,
    /// As the kernel itself sees it.
    Kernel,
}

impl Clock {
    fn module(self) -> &'static [u8] {
        if self == Self::Host { KERNELS } else { TIMED_KERNELS }
    }

    fn launches(self) -> u32 {
        if self == Self::Host { 1 } else { TIMED_LAUNCHES }
    }

    fn args(self, x: u64, y: u64, span: u64) -> Args {
        if self == Self::Host { args![A, x, y] } else { args![A, x, y, span] }
    }

    fn read(self, host_time: f64, span: impl FnOnce() -> Result<Vec<u64>>) -> Result<f64> {
        if self == Self::Host { Ok(host_time) } else { kernel_seconds(&span()?) }
    }
}

fn shape(floats: u32) -> Shape {
    Shape::covering(floats / 4, 256)
}

/// A stretch of `x`, which repeats.
static NOISE: LazyLock<Vec<f32>> =
    LazyLock::new(|| (0..FLOATS_ON_A_CPU).map(|index| noise(index) as f32 / u64::MAX as f32).collect());

const CHECKED: u64 = 256;

/// The elements that are checked: evenly spaced, from the first to the last.
fn checked(floats: u64) -> impl Iterator<Item = u64> {
    (0..CHECKED).map(move |step| step * (floats - 1) / (CHECKED - 1))
}

fn verify(results: &[f32], floats: u64, launches: u32) -> Result<()> {
    for (index, &found) in checked(floats).zip(results) {
        let x = NOISE[index as usize % NOISE.len()];
        let expected = (0..launches).fold(0.0, |y, _| A.mul_add(x, y));
        ensure!(found == expected, "saxpy's y[{index}] is {found}, not {expected}");
    }
    Ok(())
}

pub fn saxpy(subject: Subject<'_>) -> Prepared {
    match subject {
        Subject::Vulkan(_, device) if device.api().is_some() => ready(VulkanSaxpy::new(device, Clock::Host)?),
        Subject::Direct(cuda) => ready(CudaSaxpy::new(cuda, Clock::Host)?),
        _ => Ok(None),
    }
}

pub fn saxpy_kernel(subject: Subject<'_>) -> Prepared {
    match subject {
        Subject::Vulkan(Column::Cuda, device) => ready(VulkanSaxpy::new(device, Clock::Kernel)?),
        Subject::Direct(cuda) => ready(CudaSaxpy::new(cuda, Clock::Kernel)?),
        _ => Ok(None),
    }
}

struct VulkanSaxpy {
    clock: Clock,
    commands: Commands,
    stopwatch: Stopwatch,
    y: Buffer,
    readable: Buffer,
    launches: u32,
    _in_use: (Function, Buffer, Buffer),
}

impl VulkanSaxpy {
    fn new(device: &Device, clock: Clock) -> Result<Self> {
        let floats = if device.adapter().is_cpu() { FLOATS_ON_A_CPU } else { FLOATS };
        let kernel = device.module(clock.module())?.function("saxpy")?;
        let array = || device.buffer(4 * u64::from(floats), Place::Device);
        let (x, y) = (array()?, array()?);
        let (span, readable) = (device.buffer(16, Place::Device)?, device.buffer(4 * CHECKED, Place::Host)?);
        let noise = device.buffer_from(&NOISE, Place::Host)?;
        device.run(|commands| {
            for dst_offset in (0..x.size()).step_by(noise.size() as usize) {
                commands.copy_range(&noise, &x, vk::BufferCopy { src_offset: 0, dst_offset, size: noise.size() });
            }
            commands.fill(&y, 0);
            commands.fill(&span, 0);
        })?;
        let commands = device.record(|commands| {
            for _ in 0..clock.launches() {
                commands.launch(&kernel, shape(floats), &clock.args(x.address(), y.address(), span.address()));
                commands.barrier();
            }
            if clock == Clock::Kernel {
                commands.copy(&span, &readable);
            }
        })?;
        let stopwatch = Stopwatch::new(device)?;
        Ok(Self { clock, commands, stopwatch, y, readable, launches: 0, _in_use: (kernel, x, span) })
    }
}

impl Trial for VulkanSaxpy {
    fn sample(&mut self) -> Result<f64> {
        self.launches += self.clock.launches();
        self.clock.read(self.stopwatch.time(&self.commands)?, || self.readable.read())
    }

    fn verify(&self) -> Result<()> {
        let floats = self.y.size() / 4;
        self.commands.device().run(|commands| {
            for (src_offset, dst_offset) in checked(floats).map(|index| 4 * index).zip((0..).step_by(4)) {
                commands.copy_range(&self.y, &self.readable, vk::BufferCopy { src_offset, dst_offset, size: 4 });
            }
        })?;
        verify(&self.readable.read()?, floats, self.launches)
    }
}

struct CudaSaxpy {
    clock: Clock,
    kernel: Kernel,
    x: Memory,
    y: Memory,
    span: Memory,
    launches: u32,
    cuda: Cuda,
}

impl CudaSaxpy {
    fn new(cuda: &Cuda, clock: Clock) -> Result<Self> {
        Ok(Self {
            clock,
            kernel: cuda.kernel(clock.module(), c"saxpy")?,
            x: cuda.holding(&NOISE.repeat((FLOATS / FLOATS_ON_A_CPU) as usize))?,
            y: cuda.filled(FLOATS as usize, 0)?,
            span: cuda.filled(4, 0)?,
            launches: 0,
            cuda: cuda.clone(),
        })
    }
}

impl Trial for CudaSaxpy {
    fn sample(&mut self) -> Result<f64> {
        let args = self.clock.args(self.x.handle, self.y.handle, self.span.handle);
        self.launches += self.clock.launches();
        let time = timed(|| {
            (0..self.clock.launches()).try_for_each(|_| self.cuda.launch(&self.kernel, shape(FLOATS), &args))?;
            self.cuda.wait()
        })?;
        self.clock.read(time, || self.cuda.read(self.span.handle, 2))
    }

    fn verify(&self) -> Result<()> {
        let results = checked(FLOATS.into()).map(|index| self.cuda.read(self.y.handle + 4 * index, 1));
        verify(&results.collect::<Result<Vec<_>>>()?.concat(), FLOATS.into(), self.launches)
    }
}

pub fn demo_frame(subject: Subject<'_>) -> Prepared {
    static SCENE: LazyLock<Scene> = LazyLock::new(Scene::default);
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    if device.api().is_none() {
        return Ok(None);
    }
    let quality =
        if device.adapter().is_cpu() { Quality { width: 160, height: 80, samples: 1 } } else { Quality::DEFAULT };
    let frame = Frame::new(device, &SCENE, quality)?;
    let commands = device.record(|commands| frame.record(commands))?;
    let stopwatch = Stopwatch::new(device)?;
    stopwatch.time(&commands)?;
    let camera_rays = (quality.width * quality.height * quality.samples).into();
    ready(DemoFrame { first: frame.pixels()?, camera_rays, commands, stopwatch, frame })
}

struct DemoFrame {
    first: Vec<[u8; 4]>,
    camera_rays: u64,
    commands: Commands,
    stopwatch: Stopwatch,
    frame: Frame,
}

impl Trial for DemoFrame {
    fn sample(&mut self) -> Result<f64> {
        self.stopwatch.time(&self.commands)
    }

    fn take_output(&mut self) -> Option<Output> {
        // Rounding can send a ray past an edge, which changes its pixel.
        let words = self.first.as_flattened().iter().map(|&level| f32::from(level).to_bits()).collect();
        Some(Output { words, agreement: Agreement { tolerance: Some(2.0 / 255.0), outliers: 0.01 } })
    }

    fn verify(&self) -> Result<()> {
        ensure!(self.frame.rays_traced()? > self.camera_rays, "no ray hit anything");
        ensure!(self.frame.pixels()? == self.first, "the last frame differs from the first");
        Ok(())
    }
}
