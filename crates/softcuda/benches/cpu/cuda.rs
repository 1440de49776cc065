//! One job, made ready on a CUDA driver. The checker's tests use this too.

use anyhow::Result;
use cuvee_difftest::cu;
use cuvee_difftest::driver::{Context, Shape};
use cuvee_workloads::{Argument, Job, Launch};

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
