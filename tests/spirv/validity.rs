//! All the SPIR-V for the test kernels passes `spirv-val`, and declares no capability that its target lacks.

use std::collections::HashSet;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use cuvee_spirv::{Capabilities, Kernel, Module, Options, Target};
use libtest_mimic::{Completion, Trial};
use rspirv::spirv::{Capability, Op};

use crate::ROOT;
use crate::kernels::{Set, Tally, usual_launch};

const WIDTHS: [u32; 4] = [8, 16, 32, 64];

/// What a shader may declare only if its target has one of these flags.
const GUARDED: &[(Capability, Capabilities)] = &[
    (Capability::Float64, Capabilities::FLOAT64),
    (Capability::WorkgroupMemoryExplicitLayoutKHR, Capabilities::EXPLICIT_SHARED_LAYOUT),
    (Capability::Int64Atomics, Capabilities::BUFFER_INT64_ATOMICS.union(Capabilities::SHARED_INT64_ATOMICS)),
    (
        Capability::AtomicFloat32AddEXT,
        Capabilities::BUFFER_FLOAT32_ATOMIC_ADD.union(Capabilities::SHARED_FLOAT32_ATOMIC_ADD),
    ),
    (Capability::AtomicFloat64AddEXT, Capabilities::BUFFER_FLOAT64_ATOMIC_ADD),
    (Capability::GroupNonUniformArithmetic, Capabilities::SUBGROUP_ARITHMETIC),
    (Capability::ShaderClockKHR, Capabilities::SUBGROUP_CLOCK.union(Capabilities::DEVICE_CLOCK)),
    (Capability::Float16, Capabilities::FLOAT16),
    (Capability::FMAKHR, Capabilities::FMA),
    (Capability::DotProduct, Capabilities::DOT_PRODUCTS),
    (Capability::DenormFlushToZero, Capabilities::FLUSH_SUBNORMALS_32),
    (Capability::ImageGatherExtended, Capabilities::IMAGE_HANDLES),
];

/// The features for want of which a kernel is refused. All others have a fallback.
const NEEDED: [(&str, Capabilities); 4] = [
    ("shaderFloat64", Capabilities::FLOAT64),
    ("shaderBufferInt64Atomics", Capabilities::BUFFER_INT64_ATOMICS),
    ("shaderSubgroupClock", Capabilities::SUBGROUP_CLOCK),
    ("maintenance8", Capabilities::COMPUTED_TEXEL_OFFSETS),
];

fn lacking(target: &Target) -> Vec<&'static str> {
    NEEDED.into_iter().filter(|&(_, flag)| !target.has(flag)).map(|(name, _)| name).collect()
}

/// A target, and how kernels are launched on it.
#[derive(Clone)]
struct Setup {
    target: Target,
    options: Options,
    threads: u32,
}

impl Setup {
    fn ample(subgroup_width: u32) -> Self {
        Self { target: Target { subgroup_width, ..Target::typical() }, options: Options::default(), threads: 256 }
    }

    /// The least that Vulkan allows, with a block that is larger than a workgroup and ends inside a warp.
    fn bare(subgroup_width: u32) -> Self {
        let target = Target {
            subgroup_width,
            invocations: 128,
            shared_bytes: 16 << 10,
            local_bytes: 64,
            push_bytes: 128,
            groups_in_x: 65_535,
            capabilities: Capabilities::empty(),
            ..Target::typical()
        };
        Self { target, options: Options { loop_limit: Some(1_000_000), ..Options::default() }, threads: 300 }
    }

    fn without(mut self, capability: Capabilities) -> Self {
        self.target.capabilities.remove(capability);
        self
    }
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for width in WIDTHS {
        for (kind, setup) in [("ample", Setup::ample(width)), ("bare", Setup::bare(width))] {
            let name = format!("{kind}_{width}_wide");
            trials.push(trial(&name, Set::Files, vec![setup.clone()]));
            trials.push(trial(&name, Set::Forms, vec![setup]).with_ignored_flag(name != "ample_32_wide"));
        }
    }
    let options = Options { heap_handles: true, ..Options::default() };
    trials.push(trial("with_heap_handles", Set::Files, vec![Setup { options, ..Setup::ample(32) }]));
    let each: Vec<_> = Capabilities::all().iter().map(|capability| Setup::ample(32).without(capability)).collect();
    trials.push(trial("without_each_capability", Set::Files, each.clone()).with_ignored_flag(true));
    trials.push(trial("without_each_capability", Set::Forms, each).with_ignored_flag(true));
    trials
}

fn trial(name: &str, set: Set, setups: Vec<Setup>) -> Trial {
    Trial::ignorable_test(format!("valid::{}::{name}", set.name()), move || {
        let validator = Path::new(ROOT).join(".tools/vulkan/bin/spirv-val");
        if !validator.exists() {
            return Ok(Completion::ignored_with("it needs spirv-val, from `scripts/setup --tests`"));
        }
        let check = move || check(&validator, set, &setups);
        let thread = std::thread::Builder::new().stack_size(cuvee_spirv::STACK_BYTES).spawn(check)?;
        thread.join().map_err(|_| "it panicked")?.map_err(|error| format!("{error:#}"))?;
        Ok(Completion::Completed)
    })
}

fn check(validator: &Path, set: Set, setups: &[Setup]) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (mut tally, mut seen) = (Tally::default(), HashSet::new());
    for source in set.sources()? {
        let module = Module::new(&source.ptx)?;
        for (info, setup) in module.kernels().flat_map(|info| setups.iter().map(move |setup| (info, setup))) {
            let write = || {
                let (kernel, (block, shared)) = (
                    Kernel::new(&module, &info.name, &setup.target, setup.options)?,
                    usual_launch(info, setup.threads),
                );
                let words = kernel.shader(kernel.shape(block, shared))?.words;
                check_capabilities(&words, &setup.target)?;
                let name = format!("{:.90} {:.90}", source.name, info.name).replace('/', " ");
                let path = folder.path().join(format!("{name} {}.spv", seen.len()));
                let bytes: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
                if seen.insert(bytes.clone()) {
                    fs::write(path, bytes)?;
                }
                Ok(())
            };
            let result = catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
            tally.add(&source, info, &lacking(&setup.target), result);
        }
    }
    let output = Command::new(validator).args(["--target-env", "vulkan1.2"]).arg(folder.path()).output()?;
    if !output.status.success() {
        let complaints = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        tally.failures.push(format!("spirv-val, on the files in {}:\n{complaints}", folder.keep().display()));
    }
    tally.finish().map(drop)
}

fn check_capabilities(words: &[u32], target: &Target) -> Result<()> {
    // The capabilities follow the five words of the header, and each takes two.
    let declared = words[5..].chunks(2).take_while(|words| words[0] == 2 << 16 | Op::Capability as u32);
    for declared in declared.map(|words| words[1]) {
        for (capability, flags) in GUARDED.iter().filter(|(capability, _)| *capability as u32 == declared) {
            ensure!(target.capabilities.intersects(*flags), "it declares {capability:?} without {flags:?}");
        }
    }
    Ok(())
}
