//! softcuda beside PoCL, lavapipe and another build of itself: `cargo bench -p cuvee-softcuda -- --help`.
//!
//! The runners take turns, and each time is a runner's best, from its first launch to the end of its wait. Their
//! outputs are compared first. softcuda's checks are on, as they are by default.

mod cuda;
mod dimensions;
mod growth;
mod runners;
mod speed;
mod timing;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

/// Measures softcuda beside PoCL, lavapipe and another build of itself.
#[derive(Parser)]
struct Options {
    /// What to measure: a kernel, making a large module, or growth in every dimension or in one [default: all]
    #[arg(value_name = "PART", value_parser = parts())]
    parts: Vec<String>,
    /// The softcuda library to measure [default: the one built with this benchmark]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// Another softcuda library, to compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Give each kernel about this many times its usual work
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How often to time each runner
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The threads that each runner may use [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// Also run the kernels with softcuda's checks off
    #[arg(long)]
    unchecked: bool,
    /// Also run the kernels, and those with matrices, under the checker
    #[arg(long)]
    checker: bool,
    /// Measure one dimension at this size, in this process, and print its CPU milliseconds and KiB
    #[arg(long)]
    size: Option<std::num::NonZeroUsize>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn parts() -> PossibleValuesParser {
    let kernels = speed::workloads().map(|workload| workload.name).collect::<Vec<_>>();
    let dimensions = dimensions::DIMENSIONS.map(|dimension| dimension.name);
    PossibleValuesParser::new([&kernels[..], &["module", "growth"], &dimensions].concat())
}

impl Options {
    fn wants(&self, part: &str) -> bool {
        self.parts.is_empty() || self.parts.iter().any(|other| other == part)
    }

    fn library(&self) -> Result<PathBuf> {
        Ok(self.library.clone().unwrap_or(std::env::current_exe()?.with_file_name("libcuvee_softcuda.so")))
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    // Beyond this, the kernels' `int` indices overflow.
    ensure!(options.scale > 0.0 && options.scale <= 256.0, "--scale must be above 0, and at most 256");
    // SAFETY: there is no other thread yet.
    unsafe {
        std::env::remove_var("CUVEE_SOFT_CHECKS");
        std::env::remove_var("CUVEE_CHECK");
        if let Some(threads) = options.threads {
            for name in ["CUVEE_SOFT_THREADS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "LP_NUM_THREADS"] {
                std::env::set_var(name, threads.to_string());
            }
        }
    }
    match options.size {
        Some(size) => growth::measure_one(&options, size.get()),
        None => speed::measure(&options).and_then(|()| growth::measure(&options)),
    }
}
