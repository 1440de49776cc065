//! CUDA's limits hold, also on a device whose own are lower.

use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(wide_grid_runs_whole, Cuda, "A grid may be wider than 65,535 blocks, with any height and depth."),
    case!(every_block_has_48_kib, Cuda, "Each of 600 blocks has 48 KiB of static shared memory to itself."),
    case!(
        largest_block_has_its_shared_memory,
        Cuda,
        "Blocks of 1,024 threads have 48 KiB and 64 KiB of dynamic memory."
    ),
    case!(one_function_takes_many_shapes, Plain, "A function's launches may differ in their block, within one buffer."),
    case!(huge_arguments_outlast_their_source, Cuda, "Each of 20 launches keeps its own 32,760 bytes of arguments."),
];

fn wide_grid_runs_whole(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let kernel = device.module(gpu::LIMITS)?.function("number_blocks")?;
    for_each(cx, [[65_536, 1, 1], [140_000, 1, 1], [66_000, 3, 2]], |&grid @ [x, y, z]| {
        let blocks = 0..x * y * z;
        let expected: Vec<_> = blocks.map(|index| [[index % x, index / x % y, index / (x * y)], grid]).collect();
        let out = device.buffer(size_of_val(&*expected) as u64, Place::Device)?;
        device.run(|commands| commands.launch(&kernel, Shape::new(grid, 1), &args![out.address()]))?;
        expect_same("blocks", &out.read()?, &expected)
    })
}

/// Checks that each block has reversed its own `bytes`.
fn expect_tiles(cx: &Context, name: &str, shape: Shape, bytes: u32) -> Result<()> {
    let (device, count) = (cx.device()?, bytes / 4);
    let kernel = device.module(gpu::LIMITS)?.function(name)?;
    let mut words: Vec<u32> = (0..shape.grid[0] * count).collect();
    let buffer = device.buffer_from(&words, Place::Device)?;
    device.run(|commands| commands.launch(&kernel, shape, &args![buffer.address(), count]))?;
    words.chunks_mut(count as usize).for_each(<[u32]>::reverse);
    expect_same("words", &buffer.read()?, &words)
}

fn every_block_has_48_kib(cx: &Context) -> Result<()> {
    expect_tiles(cx, "reverse_static", Shape::new(600, 96), 48 << 10)
}

fn largest_block_has_its_shared_memory(cx: &Context) -> Result<()> {
    for_each(cx, [48 << 10, 64 << 10], |&bytes| {
        expect_tiles(cx, "reverse_dynamic", Shape::new(5, 1024).shared(bytes), bytes)
    })
}

fn one_function_takes_many_shapes(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, blocks) = (rig.cells()?, [1, 33, 256, 33, 7, 1]);
    rig.run(|commands| {
        for (key, block) in (1..).zip(blocks) {
            commands.launch(&rig.kernel, Shape::covering(CELLS, block), &step_args(&cells, key));
            commands.barrier();
        }
    })?;
    expect_steps(&cells, 1..=6)
}

fn huge_arguments_outlast_their_source(cx: &Context) -> Result<()> {
    const WORDS: u32 = 8188;
    const LAUNCHES: u32 = 20;
    let device = cx.device()?;
    let kernel = device.module(gpu::LIMITS)?.function("huge_argument")?;
    let out = device.buffer((4 * WORDS * LAUNCHES).into(), Place::Host)?;
    let record = |first: u32| {
        device.record(|commands| {
            for start in (0..LAUNCHES).map(|launch| launch * WORDS) {
                let address = out.address() + 4 * u64::from(start);
                let words = (first + start..first + start + WORDS).flat_map(u32::to_le_bytes);
                let packed: Vec<u8> = address.to_le_bytes().into_iter().chain(words).collect();
                commands.launch_packed(&kernel, Shape::new(1, 64), &packed);
            }
        })
    };
    // What the discarded recording had is free for the next, and what the kept one has is not.
    let (kept, _) = (record(1)?, record(2).map(drop)?);
    let later = record(3)?;
    for (commands, first) in [(&kept, 1), (&later, 3), (&kept, 1)] {
        device.queue().execute(commands)?;
        expect_same("words", &out.read()?, &Vec::from_iter(first..first + WORDS * LAUNCHES))?;
    }
    Ok(())
}
