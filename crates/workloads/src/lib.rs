//! The kernels that `cuvee bench` and softcuda's benchmark run, with their inputs and launches as plain data.

mod bvh;
mod general;
mod job;
mod matrix;

use std::ops::Range;

use fastrand::Rng;
pub use general::{GENERAL, PTX, SPECIAL};
pub use job::{Agreement, Argument, Job, Launch};
pub use matrix::MATRIX;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// What the kernels compute.
    pub description: &'static str,
    /// The module that has its kernels.
    pub ptx: &'static str,
    /// The scale that keeps a large GPU busy.
    pub gpu_scale: f64,
    fill: fn(&mut Job, &mut Rng, f64),
}

impl Workload {
    /// The work grows about in proportion to the scale, and 1 suits a CPU.
    pub fn job(&self, scale: f64) -> Job {
        let mut job = Job::default();
        (self.fill)(&mut job, &mut Rng::with_seed(1), scale);
        job
    }
}

/// For floats that differ only by fused multiply-adds and by the last bits of library functions.
const ROUNDING: Agreement = Agreement { tolerance: Some(1e-5), outliers: 0.0 };

/// A size for work that grows as its `power`, rounded up to a multiple of `step`.
fn size(usual: u32, scale: f64, power: u32, step: u32) -> u32 {
    ((f64::from(usual) * scale.powf(1.0 / f64::from(power))).round() as u32).max(1).next_multiple_of(step)
}

fn floats(random: &mut Rng, count: u32, range: Range<f32>) -> Vec<f32> {
    (0..count).map(|_| range.start + random.f32() * (range.end - range.start)).collect()
}
