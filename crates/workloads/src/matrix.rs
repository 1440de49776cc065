//! The inputs and launches of the kernels that use matrix instructions.

use fastrand::Rng;

use crate::Argument::{Null, Word};
use crate::{Agreement, Argument, Job, Launch, Workload, size};

const PRODUCT: &str = include_str!("../gpu/triton_product.ptx");
const ATTENTION: &str = include_str!("../gpu/triton_attention.ptx");
const GEMMS: &str = include_str!("../gpu/gemms.ptx");

/// The side of the part of a product that one block computes.
const TILE: u32 = 128;

/// The order and the rounding of a matrix instruction's sums are left open.
const SUMMING: Agreement = Agreement { tolerance: Some(1e-4), outliers: 0.0 };

pub const MATRIX: [Workload; 4] = [
    Workload {
        name: "triton_product",
        description: "Triton's product of f16 matrices",
        ptx: PRODUCT,
        gpu_scale: 4096.0,
        fill: triton_product,
    },
    Workload {
        name: "triton_attention",
        description: "Triton's causal attention in f16",
        ptx: ATTENTION,
        gpu_scale: 4096.0,
        fill: triton_attention,
    },
    Workload {
        name: "wmma_gemm",
        description: "A product of f16 matrices, with wmma",
        ptx: GEMMS,
        gpu_scale: 4096.0,
        fill: wmma_gemm,
    },
    Workload {
        name: "int8_gemm",
        description: "A product of int8 matrices, with mma",
        ptx: GEMMS,
        gpu_scale: 4096.0,
        fill: int8_gemm,
    },
];

fn side(scale: f64) -> u32 {
    size(256, scale, 3, TILE)
}

/// Numbers in `f16`, of either sign, from 1/8 up to 2.
fn halves(job: &mut Job, random: &mut Rng, count: u32) -> Argument {
    let values = (0..count).map(|_| u16::from(random.bool()) << 15 | random.u16(0x3000..0x4000));
    job.buffer(&values.collect::<Vec<_>>())
}

/// Triton's kernels have four warps, and take two scratch buffers last, which these do not use.
fn launch_triton(job: &mut Job, ptx: &str, kernel: &'static str, grid: [u32; 2], arguments: &[Argument]) {
    let stated = ptx.lines().find_map(|line| line.strip_prefix("// Dynamic shared memory: ")?.parse().ok());
    let shared_bytes = stated.expect("triton_kernels.py states the size");
    let arguments = [arguments, &[Null; 2]].concat();
    job.launches.push(Launch { kernel, grid, block: [128, 1], shared_bytes, arguments });
}

fn launch_gemm(job: &mut Job, kernel: &'static str, n: u32, [a, b]: [Argument; 2]) {
    let arguments = vec![Word(n), a, b, job.zeros(n * n)];
    job.launches.push(Launch { kernel, grid: [n / TILE; 2], block: [256, 1], shared_bytes: 0, arguments });
}

fn triton_product(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = side(scale);
    let [a, b] = [(); 2].map(|()| halves(job, random, n * n));
    let c = job.zeros(n * n);
    launch_triton(job, PRODUCT, "product", [n / TILE; 2], &[a, b, c, Word(n), Word(n), Word(n)]);
    job.agreement = SUMMING;
}

fn triton_attention(job: &mut Job, random: &mut Rng, scale: f64) {
    const WIDTH: u32 = 64;
    const QUERIES_IN_BLOCK: u32 = 64;
    let (length, heads) = (side(scale), size(2, scale, 3, 1));
    let [queries, keys, values] = [(); 3].map(|()| halves(job, random, heads * length * WIDTH));
    let arguments = [queries, keys, values, job.zeros(heads * length * WIDTH), Word(length)];
    launch_triton(job, ATTENTION, "attention", [length / QUERIES_IN_BLOCK, heads], &arguments);
    // The weights are rounded to f16, so the last bit of an exponential can move one by 1/2048.
    job.agreement.tolerance = Some(1.0 / 2048.0);
}

fn wmma_gemm(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = side(scale);
    let factors = [(); 2].map(|()| halves(job, random, n * n));
    launch_gemm(job, "wmma_gemm", n, factors);
    job.agreement = SUMMING;
}

fn int8_gemm(job: &mut Job, random: &mut Rng, scale: f64) {
    let n = side(scale);
    let factors = [(); 2].map(|()| job.buffer(&(0..n * n).map(|_| random.i8(..)).collect::<Vec<_>>()));
    launch_gemm(job, "int8_gemm", n, factors);
}
