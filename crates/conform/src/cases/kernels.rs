//! Launch shapes, and three kinds of kernel that real programs have.

use bytemuck::{Pod, Zeroable};

use super::prelude::*;

pub const CASES: &[Case] = &[
    case!(grid_and_block_have_three_dimensions, Plain, "Each thread sees its own indices and the launch's dimensions."),
    case!(largest_block_runs, Plain, "A block of 1,024 threads runs."),
    case!(largest_portable_grid_runs, Plain, "65,535 blocks, the least that Vulkan allows, run along each axis."),
    case!(zero_grid_does_nothing, Layer, "As under vkd3d-proton, a grid with a zero in it is no error."),
    case!(dynamic_shared_memory_is_given, Plain, "sharedMemBytes sizes the extern __shared__ array, launch by launch."),
    case!(packed_vectors_are_placed, Plain, "A 12-byte vector sits beside a 16-aligned one, and small scalars."),
    case!(ray_tracer_input_arrives_by_value, Plain, "A 184-byte struct arrives whole, and its 19 pointers work."),
    case!(block_scan_in_one_dimension, Plain, "CUB's BlockScan with warp scans gives exclusive sums."),
    case!(block_scan_in_two_and_three_dimensions, Plain, "Threads form warps in x, then y, then z order."),
    case!(block_scan_with_a_partial_warp, Plain, "Shuffles work in a last warp that is not full."),
];

fn grid_and_block_have_three_dimensions(cx: &Context) -> Result<()> {
    let (device, shape) = (cx.device()?, Shape::new([2, 3, 4], [5, 6, 7]));
    let pack = |[x, y, z]: [u32; 3]| x | y << 10 | z << 20;
    let points =
        |[x, y, z]: [u32; 3]| (0..x * y * z).map(move |index| pack([index % x, index / x % y, index / (x * y)]));
    let row = |block| points(shape.block).map(move |thread| [thread, block, pack(shape.block), pack(shape.grid)]);
    let expected: Vec<_> = points(shape.grid).flat_map(row).collect();
    let kernel = device.module(gpu::ARGUMENTS)?.function("geometry")?;
    let out = device.buffer(expected.len() as u64 * 16, Place::Host)?;
    device.run(|commands| commands.launch(&kernel, shape, &args![out.address()]))?;
    expect_same("threads", &out.read()?, &expected)
}

/// Checks that launches of these shapes run as many threads as they should.
fn expect_threads(cx: &Context, shapes: &[Shape]) -> Result<()> {
    let device = cx.device()?;
    let kernel = device.module(gpu::ARGUMENTS)?.function("count_threads")?;
    for_each(cx, shapes, |&&shape| {
        let total = device.buffer_from(&[0u32], Place::Device)?;
        device.run(|commands| commands.launch(&kernel, shape, &args![total.address()]))?;
        expect_eq("the count", total.read::<u32>()?[0], shape.grid.iter().chain(&shape.block).product())
    })
}

fn largest_block_runs(cx: &Context) -> Result<()> {
    expect_threads(cx, &[Shape::new(2, 1024), Shape::new(1, [1, 1024]), Shape::new(1, [4, 4, 64])])
}

fn largest_portable_grid_runs(cx: &Context) -> Result<()> {
    expect_threads(cx, &[[65_535, 1, 1], [1, 65_535, 1], [1, 1, 65_535]].map(|grid| Shape::new(grid, 1)))
}

fn zero_grid_does_nothing(cx: &Context) -> Result<()> {
    expect_threads(cx, &[[0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 1]].map(|grid| Shape::new(grid, 32)))
}

/// Checks that `bytes` of dynamic shared memory hold as many bytes of a buffer.
pub(super) fn expect_reversal(device: &Device, kernel: &cuvee_client::Function, bytes: u32) -> Result<()> {
    let mut words: Vec<u32> = (0..bytes / 4).collect();
    let buffer = device.buffer_from(&words, Place::Device)?;
    device.run(|commands| {
        commands.launch(kernel, Shape::new(1, 128).shared(bytes), &args![buffer.address(), bytes / 4])
    })?;
    words.reverse();
    expect_same(&format!("words through {bytes} bytes"), &buffer.read()?, &words)
}

fn dynamic_shared_memory_is_given(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let kernel = device.module(gpu::ARGUMENTS)?.function("reverse")?;
    let most = device.adapter().properties.limits.max_compute_shared_memory_size.min(32 << 10);
    [12, most, 1000].into_iter().try_for_each(|bytes| expect_reversal(&device, &kernel, bytes))
}

fn packed_vectors_are_placed(cx: &Context) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(16))]
    struct Uint4([u32; 4]);

    let device = cx.device()?;
    let kernel = device.module(gpu::ARGUMENTS)?.function("packed_vectors")?;
    let triangles: Vec<[u32; 3]> = (0..5).map(|index| [100 + index, 200 + index, 300 + index]).collect();
    let (corners, out) = (device.buffer_from(&triangles, Place::Device)?, device.buffer(5 * 13 * 4, Place::Host)?);
    let args = args![out.address(), 1u8, [2u32, 3, 4], 5u16, Uint4([6, 7, 8, 9]), 10u8, corners.address()];
    device.run(|commands| commands.launch(&kernel, Shape::new(1, 5), &args))?;
    let expected: Vec<u32> = triangles.iter().flat_map(|&triangle| (1..=10).chain(triangle)).collect();
    expect_same("words", &out.read()?, &expected)
}

fn ray_tracer_input_arrives_by_value(cx: &Context) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct TraceInput {
        num_rays: u32,
        any_hit: [u8; 4],
        rays: u64,
        results: u64,
        scene: [u64; 14],
        emissive_num: [u32; 2],
        emissive: u64,
        counts: [u32; 2],
        mesh: [u64; 2],
        random_seed: [u32; 2],
    }
    const _: () = assert!(size_of::<TraceInput>() == 184);
    const PADDING: u32 = 0xcdcd_cdcd;

    let device = cx.device()?;
    let kernel = device.module(gpu::ARGUMENTS)?.function("trace_input")?;
    let words: Vec<u32> = (500..518).collect();
    let (source, results) = (device.buffer_from(&words, Place::Device)?, device.buffer(24 * 4, Place::Host)?);
    let word = |index: usize| source.address() + index as u64 * 4;
    let input = TraceInput {
        num_rays: 11,
        any_hit: [1, 0xcd, 0xcd, 0xcd],
        rays: word(0),
        results: results.address(),
        scene: std::array::from_fn(|index| word(1 + index)),
        emissive_num: [12, PADDING],
        emissive: word(15),
        counts: [13, 14],
        mesh: [word(16), word(17)],
        random_seed: [15, PADDING],
    };
    device.run(|commands| commands.launch(&kernel, Shape::new(1, 1), &args![input]))?;
    expect_same("fields", &results.read()?, &[&[11, 1, 12, 13, 14, 15], &words[..]].concat())
}

fn expect_scans(cx: &Context, blocks: &[[u32; 3]]) -> Result<()> {
    let device = cx.device()?;
    let (module, mut random) = (device.module(gpu::SCAN)?, fastrand::Rng::with_seed(cx.setup.seed));
    for_each(cx, blocks, |&&[x, y, z]| {
        let name = format!("scan_{x}_{y}_{z}");
        let mut numbers: Vec<u32> = (0..3 * x * y * z).map(|_| random.u32(..1000)).collect();
        let (sums, totals) = (device.buffer_from(&numbers, Place::Device)?, device.buffer(3 * 4, Place::Host)?);
        let kernel = module.function(&name)?;
        device.run(|commands| {
            commands.launch(&kernel, Shape::new(3, [x, y, z]), &args![sums.address(), totals.address()])
        })?;
        let scan = |block: &mut [u32]| block.iter_mut().fold(0, |sum, number| sum + std::mem::replace(number, sum));
        let expected_totals: Vec<u32> = numbers.chunks_mut((x * y * z) as usize).map(scan).collect();
        expect_same("sums", &sums.read()?, &numbers)?;
        expect_same("totals", &totals.read()?, &expected_totals)
    })
}

fn block_scan_in_one_dimension(cx: &Context) -> Result<()> {
    expect_scans(cx, &[[128, 1, 1]])
}

fn block_scan_in_two_and_three_dimensions(cx: &Context) -> Result<()> {
    expect_scans(cx, &[[16, 6, 1], [8, 4, 4]])
}

fn block_scan_with_a_partial_warp(cx: &Context) -> Result<()> {
    expect_scans(cx, &[[100, 1, 1], [7, 5, 3]])
}
