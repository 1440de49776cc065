//! One job, made ready on a CUDA driver, PoCL or lavapipe. Each has its own copy of the buffers.

use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow, bail};
use cuvee_client::{Adapter, DeviceOptions, Instance, InstanceOptions, Place};
use cuvee_workloads::{Argument, Job, Launch};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;

pub use crate::cuda::{Runner, cuda};

pub struct Pocl {
    /// Its version, and the processor that it compiles for.
    pub description: String,
    context: opencl3::context::Context,
    program: Program,
    queue: CommandQueue,
}

impl Pocl {
    pub fn find() -> Result<opencl3::device::Device> {
        let platforms = opencl3::platform::get_platforms()?;
        let pocl = platforms.iter().find(|it| it.name().is_ok_and(|name| name.contains("Portable Computing")));
        let devices = pocl.context("it is not installed")?.get_devices(opencl3::device::CL_DEVICE_TYPE_CPU)?;
        Ok((*devices.first().context("it has no CPU")?).into())
    }

    /// Builds with the default options, as nvcc builds the PTX: multiply-adds may fuse, and there is no fast math.
    pub fn open(device: opencl3::device::Device) -> Result<Self> {
        let context = opencl3::context::Context::from_device(&device)?;
        let program = Program::create_and_build_from_source(&context, include_str!("kernels.cl"), "");
        let (program, queue) = (program.map_err(|log| anyhow!(log))?, CommandQueue::create_default(&context, 0)?);
        let description = format!("PoCL {}, {}", device.driver_version()?, device.version()?);
        Ok(Self { description, context, program, queue })
    }

    pub fn runner<'a>(&'a self, job: &'a Job) -> Result<Runner<'a>> {
        // SAFETY: the contents have the stated length, and are only read.
        let upload = |contents: &Vec<u32>| unsafe {
            Buffer::<u32>::create(
                &self.context,
                CL_MEM_COPY_HOST_PTR,
                contents.len(),
                contents.as_ptr().cast_mut().cast(),
            )
        };
        let buffers: Rc<[_]> = job.buffers.iter().map(upload).collect::<Result<_, _>>()?;
        let kernels = job.launches.iter().map(|launch| Kernel::create(&self.program, launch.kernel));
        let (kernels, results) = (kernels.collect::<Result<Vec<_>, _>>()?, buffers.clone());
        let run = move || {
            for (Launch { grid, block, arguments, .. }, kernel) in job.launches.iter().zip(&kernels) {
                let mut launch = ExecuteKernel::new(kernel);
                launch.set_global_work_sizes(&[0, 1].map(|axis| grid[axis] as usize * block[axis] as usize));
                launch.set_local_work_sizes(&block.map(|extent| extent as usize));
                for argument in arguments {
                    match argument {
                        // SAFETY: a job gives each kernel the arguments that it takes.
                        Argument::Word(word) => unsafe { launch.set_arg(word) },
                        // SAFETY: likewise.
                        Argument::Buffer(index) => unsafe { launch.set_arg(&buffers[*index]) },
                        Argument::Null | Argument::Texture { .. } => {
                            bail!("OpenCL's kernels take only words and buffers")
                        }
                    };
                }
                // SAFETY: every argument is set, and the buffers outlive the wait below.
                unsafe { launch.enqueue_nd_range(&self.queue) }?;
            }
            Ok(self.queue.finish()?)
        };
        let output = move || {
            let (buffer, mut words) = (&results[job.output()], vec![0; job.buffers[job.output()].len()]);
            // SAFETY: the read is blocking, and the buffer has as many words.
            unsafe { self.queue.enqueue_read_buffer(buffer, opencl3::types::CL_BLOCKING, 0, &mut words, &[]) }?;
            Ok(words)
        };
        Ok(Runner { run: Box::new(run), output: Box::new(output) })
    }
}

pub fn find_lavapipe() -> Result<Adapter> {
    Instance::new(&InstanceOptions::default())?.adapter(Some("llvmpipe"))
}

/// The shader stands for the job's only kernel, and takes each argument as eight bytes of push constants.
pub fn lavapipe(adapter: &Adapter, spirv: &[u8], job: &Job) -> Result<Runner<'static>> {
    let [Launch { grid: [x, y], arguments, .. }] = &job.launches[..] else { bail!("a shader stands for one launch") };
    let device = adapter.open(&DeviceOptions::default())?;
    let pipeline = device.compute_pipeline(spirv, &[])?;
    let buffers = job.buffers.iter().map(|contents| device.buffer_from(contents, Place::Host));
    let (buffers, output) = (buffers.collect::<Result<Rc<[_]>>>()?, job.output());
    let value = |argument: &Argument| match *argument {
        Argument::Word(word) => Ok(word.into()),
        Argument::Buffer(index) => Ok(buffers[index].address()),
        Argument::Null | Argument::Texture { .. } => bail!("shaders take only words and buffers"),
    };
    let values = arguments.iter().map(value).collect::<Result<Vec<u64>>>()?;
    let commands = device.record(|commands| {
        commands.bind(&pipeline);
        (0..).zip(&values).for_each(|(place, value)| commands.push(&pipeline, 8 * place, value));
        commands.dispatch([*x, *y, 1]);
    })?;
    let results = buffers.clone();
    let run = move || {
        let _in_use = (&pipeline, &buffers);
        device.queue().execute(&commands)
    };
    Ok(Runner { run: Box::new(run), output: Box::new(move || results[output].read()) })
}
