//! Whether a module's kernels translate to shaders, for a typical GPU, and their SPIR-V.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cuvee_binary::Image;
use cuvee_ptx::KernelInfo;
use cuvee_spirv::{Kernel, Module, Options, Refusal, Target};

use super::require::{Findings, on_large_stack};

/// The capability that the shader route reports, by which it picks a fatbin's PTX.
const SHADER_SM: u32 = 89;
const USUAL_THREADS: u32 = 256;
/// A mangled name may be longer than a file's can be.
const MAX_NAME_BYTES: usize = 200;

#[derive(clap::Args)]
#[group(id = "shaders")]
pub struct Args {
    /// Write each kernel's shader into this folder, as NAME.spv
    #[arg(long, value_name = "DIR")]
    spirv: Option<PathBuf>,
    /// The block that those shaders are for [default: the one that the kernel requires, or up to 256 threads]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_block, requires = "spirv")]
    block: Option<[u32; 3]>,
    /// The dynamic shared memory that they are for, if the kernel has any
    #[arg(long, value_name = "BYTES", default_value_t = 16384, requires = "spirv")]
    shared: u32,
}

fn parse_block(text: &str) -> Result<[u32; 3]> {
    let sizes = text.split(',').map(|size| size.trim().parse()).collect::<Result<Vec<u32>, _>>()?;
    let threads = sizes.iter().fold(1u32, |threads, &size| threads.saturating_mul(size));
    ensure!(sizes.len() <= 3 && (1..=1024).contains(&threads), "a block has up to three sizes, and 1 to 1,024 threads");
    Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
}

/// A line about the module, and one for each of its kernels by name.
pub struct Verdicts {
    pub summary: String,
    pub kernels: HashMap<String, String>,
    pub findings: Findings,
}

/// With `is_required`, each kernel is taken all the way to its shader, even if that is not to be written.
pub fn translate(image: &Image<'_>, args: &Args, is_required: bool) -> Result<Verdicts> {
    let module = match image.nearest_ptx(SHADER_SM)? {
        Some(ptx) => Module::new(&ptx).map_err(|error| error.to_string()),
        None => Err("there is no PTX".into()),
    };
    let module = match module {
        Ok(module) => module,
        Err(why) => {
            ensure!(args.spirv.is_none(), "--spirv has nothing to write: {why}");
            return Ok(Verdicts {
                summary: format!("the shader route cannot load it: {why}"),
                kernels: HashMap::new(),
                findings: Err(why),
            });
        }
    };
    if let Some(folder) = &args.spirv {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let (mut kernels, mut refusals) = (HashMap::new(), BTreeMap::new());
    let shared = if args.spirv.is_some() { Some(args.shared) } else { is_required.then_some(0) };
    for (index, info) in module.kernels().enumerate() {
        let block = args.block.unwrap_or_else(|| usual_block(info));
        let words = on_large_stack(|| shader(&module, info, block, shared))?;
        refusals.insert(info.name.clone(), words.as_ref().err().cloned());
        let line = match (words, &args.spirv) {
            (Ok(words), Some(folder)) => {
                let (path, [x, y, z]) = (folder.join(file_name(&info.name, index)), block);
                let bytes: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
                fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
                format!("translates to a shader: {}, for blocks of {x} x {y} x {z}", path.display())
            }
            (Ok(_), None) => "translates to a shader".into(),
            (Err(why), _) => format!("cannot run as a shader: {why}"),
        };
        kernels.insert(info.name.clone(), line);
    }
    let refused = refusals.values().flatten().count();
    let but = format!(", but cannot run {refused} of its {} kernels", kernels.len());
    let summary = format!("the shader route can load it{}", if refused > 0 { &but } else { "" });
    Ok(Verdicts { summary, kernels, findings: Ok(refusals) })
}

fn usual_block(info: &KernelInfo) -> [u32; 3] {
    let threads = info.bounds.max_threads.map_or(USUAL_THREADS, |most| most.min(USUAL_THREADS));
    info.bounds.required_block.unwrap_or([threads, 1, 1])
}

/// The words, if there is an amount of dynamic shared memory to make them for.
fn shader(module: &Module, info: &KernelInfo, block: [u32; 3], shared: Option<u32>) -> Result<Vec<u32>, Refusal> {
    let kernel = Kernel::new(module, &info.name, &Target::typical(), Options::default())?;
    shared.map_or(Ok(Vec::new()), |shared| Ok(kernel.shader(kernel.shape(block, shared))?.words))
}

/// A name that is long, or not plain, is cut and gets the kernel's index, after a `-` that no plain name has.
fn file_name(kernel: &str, index: usize) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || *letter == '_';
    let plain: String = kernel.chars().filter(is_plain).take(MAX_NAME_BYTES).collect();
    if plain == kernel { format!("{kernel}.spv") } else { format!("{plain}-{index}.spv") }
}
