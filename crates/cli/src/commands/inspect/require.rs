//! `--require`: fails unless a route can run every kernel, so that a build can be stopped there.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::thread;

use clap::ValueEnum;
use cuvee_binary::ModuleFacts;
use cuvee_ptx::ir;
use cuvee_spirv::STACK_BYTES;

/// The most shared memory that softcuda gives a block, and `maxComputeSharedMemorySize` on NVIDIA's drivers.
const SOFT_SHARED_BYTES: u64 = 227 << 10;
const IN_BAND_SHARED_BYTES: u32 = 48 << 10;

/// The routes that can be judged with no driver. What `cuda` runs is for NVIDIA's compiler to say.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Route {
    /// softcuda, on the CPU
    Soft,
    /// Compute shaders, on a GPU with every optional feature
    Shader,
    /// The launches of NVIDIA's own Vulkan driver
    Inband,
}

/// Each kernel that a route finds in the module, with the reason if it cannot run it. An error is the whole module's.
pub type Findings = Result<BTreeMap<String, Option<String>>, String>;

/// Unlike the report, this also runs the middle end, which has limits of its own.
pub fn on_softcuda(lowered: Option<&Result<ir::Module, cuvee_ptx::Error>>) -> anyhow::Result<Findings> {
    let module = match lowered {
        None => return Ok(Err("there is no PTX".into())),
        Some(Err(error)) => return Ok(Err(error.to_string())),
        Some(Ok(module)) => module,
    };
    let judge = |kernel: &ir::Kernel| {
        let build = || cuvee_ssa::Program::build(module, kernel, cuvee_ssa::Options::default()).map(drop);
        let refusal = match (&kernel.refusal, kernel.info.shared_bytes) {
            (Some(refusal), _) => Some(refusal.to_string()),
            (_, bytes) if bytes > SOFT_SHARED_BYTES => Some(too_much_shared(bytes, SOFT_SHARED_BYTES)),
            _ => on_large_stack(build)?.err(),
        };
        Ok((kernel.info.name.clone(), refusal))
    };
    module.kernels.iter().map(judge).collect::<anyhow::Result<_>>().map(Ok)
}

pub fn in_band(facts: &ModuleFacts) -> Findings {
    let judge = |kernel: &cuvee_binary::KernelFacts| {
        let too_large = (kernel.static_shared > IN_BAND_SHARED_BYTES)
            .then(|| too_much_shared(kernel.static_shared.into(), IN_BAND_SHARED_BYTES.into()));
        (kernel.name.clone(), kernel.obstacle.as_ref().map(|obstacle| format!("it {obstacle}")).or(too_large))
    };
    Ok(facts.kernels.iter().map(judge).collect())
}

fn too_much_shared(bytes: u64, most: u64) -> String {
    format!("it has {bytes} bytes of shared memory, but the most is {most}")
}

/// What is wrong, if anything. A fatbin's machine code, which `facts` may describe, can have kernels that its PTX lacks.
pub fn complaint(route: Route, findings: Findings, facts: &ModuleFacts, cooperative: &[&str]) -> Option<String> {
    let route = route.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned());
    let mut kernels = match findings {
        Ok(kernels) => kernels,
        Err(why) => return Some(format!("the {route} route cannot load it: {why}")),
    };
    for kernel in &facts.kernels {
        kernels.entry(kernel.name.clone()).or_insert_with(|| Some("it has only machine code".into()));
    }
    for name in cooperative {
        if let Some(refusal) = kernels.get_mut(*name) {
            refusal.get_or_insert_with(|| "it needs a cooperative launch, which Vulkan does not have".into());
        }
    }
    let refused: Vec<_> =
        kernels.iter().filter_map(|(name, why)| Some(format!("\n  {name}: {}", why.as_ref()?))).collect();
    let (count, all) = (refused.len(), kernels.len());
    (count > 0).then(|| format!("the {route} route cannot run {count} of its {all} kernels:{}", refused.concat()))
}

/// A defect of the translator is one kernel's refusal, as it is in the layer.
pub fn on_large_stack<T: Send, E: Display + Send>(
    work: impl FnOnce() -> Result<T, E> + Send,
) -> anyhow::Result<Result<T, String>> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        Ok(thread.join().map_or(Err("internal error".into()), |outcome| outcome.map_err(|why| why.to_string())))
    })
}
