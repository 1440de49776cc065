//! The test kernels, and those of them that have no shader.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use cuvee_ptx::KernelInfo;

use crate::ROOT;

/// What a launch has if its kernel takes dynamic shared memory.
const DYNAMIC_SHARED_BYTES: u32 = 16 << 10;

/// The kernels that no device can run, by the end of their source's name and a part of theirs, with a word of the reason.
const UNTRANSLATABLE: &[(&str, &str, &str)] = &[
    ("clusters.ptx", "cluster_", "cluster"),
    ("obstacles.ptx", "cluster_", "cluster"),
    ("cluster.ptx", "swap_in_cluster", "cluster"),
    ("obstacles.ptx", "allocate", "`malloc`"),
    ("obstacles.ptx", "free_in_callee", "`free`"),
    ("heap.ptx", "heap", "`malloc`"),
    ("obstacles.ptx", "recurse", "recursion"),
    ("broken.ptx", "overflow_stack", "recursion"),
    ("faults.ptx", "overflowing", "recursion"),
    ("call with recursion", "test", "recursion"),
    ("malloc and free", "test", "`malloc`"),
    // These came with compute capability 9.0.
    (".cas.b128", "test", "128-bit atomic"),
    (".exch.b128", "test", "128-bit atomic"),
];

pub struct Source {
    /// A path, or the name of an instruction form.
    pub name: String,
    pub ptx: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Set {
    /// Every PTX file of the repository.
    Files,
    /// The kernel of each instruction form in `crates/difftest`.
    Forms,
}

impl Set {
    pub fn name(self) -> &'static str {
        if self == Self::Files { "files" } else { "forms" }
    }

    pub fn sources(self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        if self == Self::Forms {
            sources.extend(cuvee_difftest::forms().into_iter().map(|form| Source { ptx: form.ptx(), name: form.name }));
        } else {
            for folder in ["crates", "examples", "tests", "wine"] {
                collect(&Path::new(ROOT).join(folder), &mut sources)?;
            }
        }
        // A way to try one file while looking for a fault.
        let only = std::env::var("CUVEE_TEST_SOURCE").unwrap_or_default();
        sources.retain(|source| source.name.contains(&only));
        ensure!(!sources.is_empty(), "there is no PTX to try");
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(sources)
    }
}

fn collect(folder: &Path, sources: &mut Vec<Source>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "ptx") {
            sources
                .push(Source { name: path.strip_prefix(ROOT)?.display().to_string(), ptx: fs::read_to_string(path)? });
        }
    }
    Ok(())
}

/// A block that the kernel allows, of about `threads`, and its dynamic shared memory.
pub fn usual_launch(info: &KernelInfo, threads: u32) -> ([u32; 3], u32) {
    let threads = info.bounds.max_threads.map_or(threads, |most| most.min(threads));
    let is_dynamic = info.features.contains(cuvee_ptx::Features::DYNAMIC_SHARED);
    (info.bounds.required_block.unwrap_or([threads, 1, 1]), if is_dynamic { DYNAMIC_SHARED_BYTES } else { 0 })
}

/// What became of each kernel.
#[derive(Default)]
pub struct Tally {
    compiled: usize,
    refused: usize,
    pub failures: Vec<String>,
}

impl Tally {
    /// A kernel must be refused if it is listed, may be for a feature that is `lacking`, and else compiles.
    pub fn add(&mut self, source: &Source, kernel: &KernelInfo, lacking: &[&str], result: Result<()>) {
        let name = &kernel.name;
        let listed = UNTRANSLATABLE.iter().find(|(file, part, _)| source.name.ends_with(file) && name.contains(part));
        let is_double = kernel.features.contains(cuvee_ptx::Features::DOUBLE_PRECISION);
        let mut excuses = lacking.iter().filter(|&&feature| is_double || feature != "shaderFloat64");
        match (result.map_err(|error| format!("{error:#}")), listed) {
            (Ok(()), None) => self.compiled += 1,
            (Err(why), Some((.., word))) if why.contains(word) => self.refused += 1,
            (Err(why), _) if excuses.any(|feature| why.contains(feature)) => self.refused += 1,
            (Ok(()), Some(_)) => self.failures.push(format!("{}: `{name}` should have been refused", source.name)),
            (Err(why), _) => self.failures.push(format!("{}: `{name}`: {why}", source.name)),
        }
    }

    pub fn finish(self) -> Result<String> {
        let counts = format!("{} compiled, {} refused as expected", self.compiled, self.refused);
        ensure!(self.failures.is_empty(), "{counts}, {} failed:\n{}", self.failures.len(), self.failures.join("\n"));
        Ok(counts)
    }
}
