//! Kernels that CUDA runs and the driver's own launch path cannot. In band they are refused, and never submitted.

use std::io::stdout;
use std::os::fd::AsFd;

use super::kernels::expect_reversal;
use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(printf_prints, NotPlain, "A kernel's printf reaches standard output."),
    case!(malloc_gives_memory, NotPlain, "A kernel's malloc and free work."),
    case!(cluster_shares_memory, NotPlain, "The blocks of a cluster read each other's shared memory."),
    case!(large_local_array_works, NotPlain, "Each thread may have 16,000 bytes of local memory."),
    case!(shared_memory_of_200_kib_works, NotPlain, "Dynamic shared memory may go past 48 KiB, up to the GPU's limit."),
    case!(plain_and_other_launches_take_turns, NotPlain, "Launches keep their order when they take different routes."),
];

/// Ends the case as refused, if an in-band launch is declined for `reason` at some step up to the end of its recording.
/// One that is accepted could hang the GPU, so that fails the case and is not submitted.
fn expect_refused_in_band(
    cx: &Context,
    module: &[u8],
    name: &str,
    shape: Shape,
    args: &cuvee_client::Args,
    reason: &str,
) -> Result<()> {
    let device = cx.device()?;
    let kernel = device.module(module).and_then(|module| module.function(name));
    let attempt = kernel.and_then(|kernel| device.record(|commands| commands.launch(&kernel, shape, args)).map(drop));
    cx.unless_refused(attempt, &[name, reason])?;
    anyhow::bail!("it was accepted in band, where an error should name `{name}` and {reason:?}")
}

/// Checks a kernel whose one argument is a buffer, which holds `before` and should then hold `after`.
fn expect_kernel(
    cx: &Context,
    (module, name, shape): (&[u8], &str, Shape),
    reason: &str,
    before: &[u32],
    after: &[u32],
) -> Result<()> {
    if cx.target == Target::Inband {
        return expect_refused_in_band(cx, module, name, shape, &args![0u64], reason);
    }
    let device = cx.device()?;
    let (kernel, words) = (device.module(module)?.function(name)?, device.buffer_from(before, Place::Device)?);
    device.run(|commands| commands.launch(&kernel, shape, &args![words.address()]))?;
    expect_same("words", &words.read()?, after)
}

fn printf_prints(cx: &Context) -> Result<()> {
    if cx.target == Target::Inband {
        return expect_refused_in_band(cx, gpu::PRINT, "print", Shape::new(1, 1), &args![0u64, 42], "printf|external");
    }
    let device = cx.device()?;
    let (kernel, out) = (device.module(gpu::PRINT)?.function("print")?, device.buffer(4, Place::Host)?);
    let printed = process::capture(stdout().as_fd(), || {
        device.run(|commands| commands.launch(&kernel, Shape::new(1, 2), &args![out.address(), 42]))?;
        device.wait_idle()
    })?;
    expect_eq("the result", out.read::<u32>()?[0], 42)?;
    expect_eq("the output", printed, "kernel says 42, text and 1.50\n".repeat(2))
}

fn malloc_gives_memory(cx: &Context) -> Result<()> {
    if cx.target == Target::Shader {
        let kernel = cx.device()?.module(gpu::HEAP)?.function("heap");
        cx.unless_refused(kernel, &["`heap`", "malloc|free"])?;
    }
    let sums: Vec<u32> = (1..=40).map(|count| (0..count).map(|number| number * number).sum()).collect();
    expect_kernel(cx, (gpu::HEAP, "heap", Shape::new(1, 40)), "malloc|free|external", &[9; 40], &sums)
}

fn cluster_shares_memory(cx: &Context) -> Result<()> {
    if matches!(cx.target, Target::Soft | Target::Shader) {
        // The capability that these report is Cuvee's own choice, and so no reason to skip.
        let kernel = cx.device()?.module(gpu::CLUSTER).and_then(|module| module.function("swap_in_cluster"));
        cx.unless_refused(kernel, &["cluster|sm_90"])?;
    } else {
        let capability = cx.adapter()?.compute_capability();
        require(capability.is_none_or(|(major, _)| major >= 9), "it needs compute capability 9.0")?;
    }
    expect_kernel(cx, (gpu::CLUSTER, "swap_in_cluster", Shape::new(4, 32)), "cluster", &[0; 4], &[101, 100, 103, 102])
}

/// For each thread of local.cu, the index that it is given and the word that it should find.
fn local_words() -> (Vec<u32>, Vec<u32>) {
    (0..64).map(|thread| (3999 - thread * 63, (3999 - thread * 63) * 7 + thread)).unzip()
}

fn large_local_array_works(cx: &Context) -> Result<()> {
    let (indices, words) = local_words();
    expect_kernel(cx, (gpu::LOCAL, "local_array", Shape::new(1, 64)), "local|stack", &indices, &words)
}

fn shared_memory_of_200_kib_works(cx: &Context) -> Result<()> {
    const BYTES: u32 = 200 << 10;
    if cx.target == Target::Inband {
        let shape = Shape::new(1, 128).shared(BYTES);
        return expect_refused_in_band(cx, gpu::ARGUMENTS, "reverse", shape, &args![0u64, 0u32], "shared");
    }
    let capability = cx.adapter()?.compute_capability();
    let has_enough = cx.target == Target::Soft || capability.is_none_or(|(major, _)| matches!(major, 9..=11));
    require(has_enough, "this architecture has less shared memory")?;
    let device = cx.device()?;
    let kernel = device.module(gpu::ARGUMENTS)?.function("reverse")?;
    [BYTES, 64, 64 << 10, BYTES].into_iter().try_for_each(|bytes| expect_reversal(&device, &kernel, bytes))
}

fn plain_and_other_launches_take_turns(cx: &Context) -> Result<()> {
    if cx.target == Target::Inband {
        return expect_refused_in_band(cx, gpu::LOCAL, "local_array", Shape::new(1, 64), &args![0u64], "local|stack");
    }
    let rig = cx.rig()?;
    let (local, mut expected) = (rig.module(gpu::LOCAL)?.function("local_array")?, local_words().0);
    let words = rig.buffer_from(&expected, Place::Device)?;
    rig.run(|commands| {
        for key in 1..=3 {
            rig.launch(commands, &words, key);
            commands.launch(&local, Shape::new(1, 64), &args![words.address()]);
            commands.barrier();
        }
        rig.sandwich(commands, &words, 4);
    })?;
    for key in 1..=6 {
        take_step(&mut expected, key);
        if key <= 3 {
            (0..).zip(&mut expected).for_each(|(thread, word)| *word = *word % 4000 * 7 + thread);
        }
    }
    expect_same("words", &words.read()?, &expected)
}
