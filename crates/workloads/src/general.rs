//! The inputs and launches of each kernel in `kernels.cu`.

use fastrand::Rng;

use crate::Argument::{Texture, Word};
use crate::{Agreement, Argument, Job, ROUNDING, Workload, bvh, floats, size};

pub const PTX: &str = include_str!("../gpu/kernels.ptx");

const fn workload(
    name: &'static str,
    description: &'static str,
    gpu_scale: f64,
    fill: fn(&mut Job, &mut Rng, f64),
) -> Workload {
    Workload { name, description, ptx: PTX, gpu_scale, fill }
}

/// These use only what OpenCL has too.
pub const GENERAL: [Workload; 11] = [
    workload("saxpy", "saxpy, one element to a thread", 16.0, saxpy),
    workload("sobel", "A Sobel filter on bytes", 16.0, sobel),
    workload("black_scholes", "Black-Scholes prices", 64.0, black_scholes),
    workload("nbody", "Gravity between all pairs of bodies", 256.0, nbody),
    workload("gemm", "A tiled product of f32 matrices", 151.7, gemm),
    workload("mandelbrot", "The Mandelbrot set", 16.0, mandelbrot),
    workload("sort", "A bitonic sort", 32.0, sort),
    workload("histogram", "A histogram, with shared atomics", 16.0, histogram),
    workload("reduce", "A sum, through shared memory", 16.0, reduce),
    workload("scan", "A prefix sum in each block", 32.0, scan),
    workload("bvh", "Rays through a BVH, with a stack in local memory", 64.0, trace),
];

/// These use shuffles and textures.
pub const SPECIAL: [Workload; 2] = [
    workload("shuffle", "The sum of each row, by shuffles", 16.0, row_sums),
    workload("bilinear", "A zoom blur, by bilinear fetches", 256.0, zoom_blur),
];

/// Slow waves with noise, as in a photograph.
fn picture(random: &mut Rng, width: u32, height: u32) -> Vec<u8> {
    let across: Vec<_> = (0..width).map(|x| (x as f32 / 37.0).sin()).collect();
    let down = (0..height).map(|y| (y as f32 / 23.0).cos());
    let waves = down.flat_map(|down| across.iter().map(move |across| across * down));
    waves.map(|wave| (112.0 + 100.0 * wave) as u8 + random.u8(0..32)).collect()
}

fn float(value: f32) -> Argument {
    Word(value.to_bits())
}

fn saxpy(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = size(1 << 22, scale, 1, 1);
    let [x, y] = [(); 2].map(|()| job.buffer(&floats(random, n, -1.0..1.0)));
    job.launch("saxpy", n, &[Word(n), float(2.0), x, y]);
}

fn sobel(job: &mut Job, random: &mut Rng, scale: f64) {
    let side = size(2048, scale, 2, 16);
    let (input, output) = (job.buffer(&picture(random, side, side)), job.zeros(side * side / 4));
    job.launch_square("sobel", side, &[input, output, Word(side), Word(side)]);
}

fn black_scholes(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = size(1 << 19, scale, 1, 1);
    let [price, strike, years] = [5.0..50.0, 5.0..50.0, 0.25..10.0].map(|range| job.buffer(&floats(random, n, range)));
    let call = job.zeros(n);
    job.launch("black_scholes", n, &[Word(n), price, strike, years, float(0.02), float(0.3), call]);
    job.agreement = ROUNDING;
}

fn nbody(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = size(4096, scale, 2, 256);
    let (bodies, accelerations) = (job.buffer(&floats(random, 4 * n, 0.0..1.0)), job.zeros(4 * n));
    job.launch("nbody", n, &[Word(n), bodies, accelerations]);
    job.agreement = ROUNDING;
}

fn gemm(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = size(384, scale, 3, 16);
    let [a, b] = [(); 2].map(|()| job.buffer(&floats(random, n * n, -1.0..1.0)));
    let c = job.zeros(n * n);
    job.launch_square("gemm", n, &[Word(n), a, b, c]);
    job.agreement = ROUNDING;
}

fn mandelbrot(job: &mut Job, _: &mut Rng, scale: f64) {
    let side = size(1024, scale, 2, 16);
    let steps = job.zeros(side * side);
    job.launch_square("mandelbrot", side, &[steps, Word(side)]);
    job.agreement.outliers = 0.005;
}

fn sort(job: &mut Job, random: &mut Rng, scale: f64) {
    const IN_BLOCK: u32 = 512;
    let n = size(1 << 17, scale, 1, IN_BLOCK).next_power_of_two();
    let (input, keys) = (job.buffer(&(0..n).map(|_| random.u32(..)).collect::<Vec<_>>()), job.zeros(n));
    job.launch("sort_near", n / 2, &[input, keys, Word(2), Word(IN_BLOCK)]);
    for run in IN_BLOCK.ilog2() + 1..=n.ilog2() {
        for stride in (IN_BLOCK.ilog2()..run).rev() {
            job.launch("sort_far", n / 2, &[keys, Word(1 << run), Word(1 << stride)]);
        }
        job.launch("sort_near", n / 2, &[keys, keys, Word(1 << run), Word(1 << run)]);
    }
}

fn histogram(job: &mut Job, random: &mut Rng, scale: f64) {
    let side = size(2048, scale, 2, 16);
    let (bytes, bins) = (job.buffer(&picture(random, side, side)), job.zeros(256));
    job.launch("histogram", side * side / 64, &[Word(side * side), bytes, bins]);
}

fn reduce(job: &mut Job, random: &mut Rng, scale: f64) {
    let mut n = size(1 << 22, scale, 1, 512);
    let mut values = job.buffer(&floats(random, n, 0.0..1.0));
    while n > 1 {
        let blocks = n.div_ceil(512);
        let sums = job.zeros(blocks);
        job.launch("reduce", blocks * 256, &[Word(n), values, sums]);
        (n, values) = (blocks, sums);
    }
}

fn scan(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = size(1 << 20, scale, 1, 256);
    let (input, output) = (job.buffer(&floats(random, n, 0.0..1.0)), job.zeros(n));
    job.launch("scan", n, &[input, output]);
}

fn trace(job: &mut Job, random: &mut Rng, scale: f64) {
    let side = size(256, scale, 2, 16);
    let mut triangles = bvh::scattered_triangles(random, 1 << 14);
    let nodes = job.buffer(&bvh::build(&mut triangles));
    let (corners, depths) = (job.buffer(&triangles), job.zeros(side * side));
    job.launch_square("trace", side, &[nodes, corners, depths, Word(side)]);
    job.agreement = Agreement { outliers: 0.001, ..ROUNDING };
}

fn row_sums(job: &mut Job, random: &mut Rng, scale: f64) {
    let (rows, columns) = (size(1 << 15, scale, 1, 1), 128);
    let (input, sums) = (job.buffer(&floats(random, rows * columns, 0.0..1.0)), job.zeros(rows));
    job.launch("row_sums", rows * 32, &[Word(rows), Word(columns), input, sums]);
}

fn zoom_blur(job: &mut Job, random: &mut Rng, scale: f64) {
    let side = size(256, scale, 2, 16);
    let image = Texture { buffer: job.buffers.len(), side };
    job.buffer(&picture(random, 4 * side, side));
    let output = job.zeros(4 * side * side);
    job.launch_square("zoom_blur", side, &[image, output, Word(side), Word(8)]);
    // A filter's weights have eight bits, so the last bit of a coordinate can move one by 1/256.
    job.agreement.tolerance = Some(1.0 / 256.0);
}
