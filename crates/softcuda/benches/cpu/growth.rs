//! How time and memory grow with ten times each dimension of a module.
//!
//! Each measurement has a process of its own, so that it starts with no freed memory to use again.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use cuvee_difftest::driver::{Driver, Shape};

use crate::Options;
use crate::dimensions::{DIMENSIONS, Dimension, Module, THREADS, WORDS};
use crate::timing::Times;

const ROUNDS: u32 = 3;
/// Ten times the size should cost about ten times as much. This leaves room for caches, and for tables that double.
const TARGET: f64 = 15.0;
/// Memory comes in pages and arenas, so a ratio to less than this means nothing.
const LEAST_KIB: f64 = 256.0;

/// CPU time in milliseconds, and the rise of the peak of resident memory in KiB.
type Cost = [f64; 2];

pub fn measure(options: &Options) -> Result<()> {
    let wanted: Vec<_> = DIMENSIONS.iter().filter(|it| options.wants("growth") || options.wants(it.name)).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let mut libraries = vec![("softcuda", options.library()?)];
    libraries.extend(options.baseline.clone().map(|path| ("baseline", path)));
    println!("\nGrowth from a size to ten times that, for loading a module and running its kernels once");
    println!("Best of {} rounds. The target is at most {TARGET} times the cost.", ROUNDS.min(options.rounds));
    println!("{:>22}{:>40}{:>30}", "size", "CPU milliseconds", "KiB");
    for dimension in wanted {
        for (name, library) in &libraries {
            let outcome = compare(dimension, library, ROUNDS.min(options.rounds));
            let text = outcome.unwrap_or_else(|error| format!("FAILED: {error:#}"));
            println!("{:<14}{:>8}  {name:<10}{text}", dimension.name, dimension.size);
        }
    }
    Ok(())
}

fn compare(dimension: &Dimension, library: &Path, rounds: u32) -> Result<String> {
    let mut best = [[f64::INFINITY; 2]; 2];
    for _ in 0..rounds {
        for (best, size) in best.iter_mut().zip([dimension.size, 10 * dimension.size]) {
            let [time, memory] = in_child(dimension, size, library)?;
            *best = [best[0].min(time), best[1].min(memory)];
        }
    }
    let [[time, memory], [more_time, more_memory]] = best;
    let ratios = [more_time / time, more_memory.max(LEAST_KIB) / memory.max(LEAST_KIB)];
    let verdict = if ratios.iter().all(|&ratio| ratio <= TARGET) { "met" } else { "MISSED" };
    Ok(format!(
        "{time:>8.1} to {more_time:>8.1} {:>6.1}x  {memory:>8} to {more_memory:>8} {:>6.1}x  {verdict}",
        ratios[0], ratios[1]
    ))
}

fn in_child(dimension: &Dimension, size: usize, library: &Path) -> Result<Cost> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args([dimension.name, "--size", &size.to_string(), "--library"]).arg(library).output()?;
    ensure!(
        output.status.success(),
        "at {size}, {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let text = String::from_utf8(output.stdout)?;
    let (time, memory) = text.trim().split_once(' ').context("no cost was printed")?;
    Ok([time.parse()?, memory.parse()?])
}

/// Measures one dimension at one size in this process, and prints the cost.
pub fn measure_one(options: &Options, size: usize) -> Result<()> {
    let Some(dimension) = DIMENSIONS.iter().find(|it| options.parts == [it.name]) else {
        bail!("--size needs the name of one dimension");
    };
    let context = Driver::open(&options.library()?)?.context()?;
    let words = context.upload(&vec![0_u32; WORDS])?;
    let run = |Module { text, launched, blocks }: &Module| {
        let module = context.load(text)?;
        for number in 0..*launched {
            let function = context.function(module, &format!("kernel{number}"))?;
            // SAFETY: each kernel takes one buffer of `WORDS` words.
            unsafe { context.launch(function, Shape::new(*blocks, THREADS), &[words]) }?;
        }
        Ok(context.synchronize()?)
    };
    // This starts the worker threads, and brings the compiler's own code into memory.
    run(&(dimension.module)(1))?;
    let module = (dimension.module)(size);
    // Writing 5 here sets the peak back to what is resident now.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = peak_kib()?;
    let (times, ()) = Times::of(|| run(&module))?;
    println!("{} {}", times.cpu, peak_kib()?.saturating_sub(before));
    Ok(())
}

fn peak_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak memory is reported")?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}
