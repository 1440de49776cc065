//! One job, made ready on a CUDA driver, PoCL or lavapipe. Each has its own copy of the buffers.

use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow, bail};
use cuvee_client::{Adapter, DeviceOptions, Instance, InstanceOptions, Place};
use cuvee_difftest::cu;
use cuvee_difftest::driver::{Context, Shape};
use cuvee_workloads::{Argument, Job, Launch};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;

pub struct Runner<'a> {
    /// Makes the launches, and waits for the last.
    pub run: Box<dyn Fn() -> Result<()> + 'a>,
    pub output: Box<dyn Fn() -> Result<Vec<u32>> + 'a>,
}

/// `ptx` has the job's kernels. What this makes lasts as long as the context.
pub fn cuda<'a>(context: &'a Context, ptx: &str, job: &Job) -> Result<Runner<'a>> {
    context.make_current()?;
    let module = context.load(ptx)?;
    let buffers = job.buffers.iter().map(|contents| context.upload(contents)).collect::<Result<Vec<_>, _>>()?;
    let value = |argument: &Argument| match *argument {
        Argument::Word(word) => Ok(word.into()),
        Argument::Buffer(index) => Ok(buffers[index]),
        Argument::Null => Ok(0),
        Argument::Texture { buffer, side } => texture(context, &job.buffers[buffer], side.into()),
    };
    let prepare = |&Launch { kernel, grid: [gx, gy], block: [bx, by], shared_bytes, ref arguments }: &Launch| {
        let shape = Shape { grid: [gx, gy, 1], block: [bx, by, 1], shared_bytes, stream: 0 };
        Ok((context.function(module, kernel)?, shape, arguments.iter().map(value).collect::<Result<Vec<_>>>()?))
    };
    let launches = job.launches.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let run = move || {
        context.make_current()?;
        for (function, shape, arguments) in &launches {
            // SAFETY: a job gives each kernel the arguments that it takes.
            unsafe { context.launch(*function, *shape, arguments) }?;
        }
        Ok(context.synchronize()?)
    };
    let (address, words) = (buffers[job.output()], job.buffers[job.output()].len());
    let output = move || Ok(context.make_current().and_then(|()| context.read(address, words))?);
    Ok(Runner { run: Box::new(run), output: Box::new(output) })
}

fn texture(context: &Context, texels: &[u32], side: u64) -> Result<u64> {
    const FOUR_BYTES: u64 = 1 | 4 << 32;
    let (mut array, mut texture) = (0_u64, 0_u64);
    // CUDA_ARRAY3D_DESCRIPTOR: width, height, depth, format with channels, flags.
    let descriptor = [side, side, 0, FOUR_BYTES, 0];
    // SAFETY: the descriptor has the manual's layout.
    unsafe { cu!(context.driver, cuArray3DCreate_v2(&raw mut array, descriptor.as_ptr())) }?;

    // Each end of a CUDA_MEMCPY3D: x, y, z, level, type, host, device, array, reserved, pitch, height.
    let from = [0, 0, 0, 0, 1, texels.as_ptr() as u64, 0, 0, 0, 4 * side, side];
    let copy = [&from[..], &[0, 0, 0, 0, 3, 0, 0, array, 0, 0, 0], &[4 * side, side, 1]].concat();
    // SAFETY: the description has the manual's layout, and the job has `side` rows of `side` texels.
    unsafe { cu!(context.driver, cuMemcpy3D_v2(copy.as_ptr())) }?;

    // CUDA_RESOURCE_DESC: an array. CUDA_TEXTURE_DESC: clamp on three axes, a linear filter, normalised coordinates.
    let (resource, sampling) = ([&[0, array][..], &[0; 16]].concat(), [&[1_u32, 1, 1, 1, 2][..], &[0; 21]].concat());
    // SAFETY: both descriptions have the manual's size and layout.
    unsafe { cu!(context.driver, cuTexObjectCreate(&raw mut texture, resource.as_ptr(), sampling.as_ptr(), 0_usize)) }?;
    Ok(texture)
}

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
