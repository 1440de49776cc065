//! Work described as plain data, so that any runner can do it.

use anyhow::{Result, ensure};
use bytemuck::Pod;

/// Launches that run one after another. Running them again takes as long, whatever they left in the buffers.
#[derive(Default)]
pub struct Job {
    /// The contents of each buffer before the first run. The last is the output.
    pub buffers: Vec<Vec<u32>>,
    pub launches: Vec<Launch>,
    pub agreement: Agreement,
}

pub struct Launch {
    pub kernel: &'static str,
    pub grid: [u32; 2],
    pub block: [u32; 2],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    /// An integer, or the bits of a float.
    Word(u32),
    Buffer(usize),
    /// An address that the kernel does not use.
    Null,
    /// A square of RGBA bytes, filtered linearly, with normalised coordinates that clamp.
    Texture {
        buffer: usize,
        side: u32,
    },
}

/// How alike two runners' outputs must be.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    /// With this, the words are floats that may differ by this share of the largest. Otherwise they must be equal.
    pub tolerance: Option<f32>,
    /// The share of the words that may differ all the same, since rounding decides a branch.
    pub outliers: f64,
}

impl Job {
    /// The contents are a whole number of words.
    pub fn buffer<T: Pod>(&mut self, contents: &[T]) -> Argument {
        let mut words = vec![0; size_of_val(contents) / 4];
        bytemuck::cast_slice_mut::<u32, u8>(&mut words).copy_from_slice(bytemuck::cast_slice(contents));
        self.buffers.push(words);
        Argument::Buffer(self.buffers.len() - 1)
    }

    pub fn zeros(&mut self, words: u32) -> Argument {
        self.buffer(&vec![0_u32; words as usize])
    }

    /// Adds a launch of at least `threads` threads, in blocks of 256.
    pub fn launch(&mut self, kernel: &'static str, threads: u32, arguments: &[Argument]) {
        let grid = [threads.div_ceil(256), 1];
        self.launches.push(Launch { kernel, grid, block: [256, 1], shared_bytes: 0, arguments: arguments.to_vec() });
    }

    /// Adds a launch that covers a square, in blocks of 16 by 16.
    pub fn launch_square(&mut self, kernel: &'static str, side: u32, arguments: &[Argument]) {
        let grid = [side.div_ceil(16); 2];
        self.launches.push(Launch { kernel, grid, block: [16; 2], shared_bytes: 0, arguments: arguments.to_vec() });
    }

    pub fn output(&self) -> usize {
        self.buffers.len() - 1
    }

    pub fn check_written(&self, output: &[u32]) -> Result<()> {
        ensure!(output != self.buffers[self.output()], "the output is untouched");
        Ok(())
    }
}

impl Agreement {
    /// Checks that two runners, each after one run, have done the same work.
    pub fn check(self, first: &[u32], second: &[u32]) -> Result<()> {
        let largest = first.iter().map(|&bits| f32::from_bits(bits).abs()).fold(0.0, f32::max);
        let agrees = |a: u32, b: u32| match self.tolerance {
            Some(tolerance) => {
                largest.is_finite() && (f32::from_bits(a) - f32::from_bits(b)).abs() <= tolerance * largest
            }
            None => a == b,
        };
        let different = first.iter().zip(second).filter(|&(&a, &b)| !agrees(a, b)).count();
        let allowed = (self.outliers * first.len() as f64) as usize;
        ensure!(different <= allowed, "{different} of {} words differ, and {allowed} may", first.len());
        Ok(())
    }
}
