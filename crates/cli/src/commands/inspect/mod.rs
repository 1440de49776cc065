//! `cuvee inspect`: what a module's kernels take and need, with no driver and no GPU.

mod require;
mod shaders;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use cuvee_binary::{Blob, EntryKind, Image, KernelFacts, Param};
use cuvee_ptx::{Features, KernelInfo, ir, syntax};

use self::require::Route;
use crate::output;

/// The capability that softcuda reports, by which it picks a fatbin's PTX.
const SOFTCUDA_SM: u32 = 80;

#[derive(clap::Args)]
pub struct Args {
    /// A PTX, cubin or fatbin file, or a cache blob from vkGetCudaModuleCacheNV
    file: PathBuf,
    /// Describe the code that a fatbin has for this compute capability, such as 90 [default: its newest]
    #[arg(long, value_name = "NUMBER")]
    sm: Option<u32>,
    /// Also print each kernel of the PTX as the compiler's middle end leaves it
    #[arg(long)]
    ir: bool,
    /// Fail unless every kernel can run on these routes
    #[arg(long, value_name = "ROUTE", value_delimiter = ',')]
    require: Vec<Route>,
    #[command(flatten)]
    shaders: shaders::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let name = args.file.display();
    let data = std::fs::read(&args.file).with_context(|| format!("cannot read {name}"))?;
    let Report { text, complaints } = report(&data, &args).with_context(|| name.to_string())?;
    output::print(format_args!("{name}: {text}"))?;
    complaints.iter().for_each(|complaint| crate::report(&anyhow!("{name}: {complaint}")));
    Ok(if complaints.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Report {
    text: String,
    /// One for each required route that falls short.
    complaints: Vec<String>,
}

fn report(data: &[u8], args: &Args) -> Result<Report> {
    let blob = Blob::read(data)?;
    let image = Image::read(blob.as_ref().map_or(data, |blob| blob.source))?;
    let mut lines = Vec::from_iter(blob.as_ref().map(describe_blob));
    let facts = if let Image::Fatbin(fatbin) = &image {
        let runnable = fatbin.entries().iter().filter(|entry| entry.kind != EntryKind::Other);
        let sm = args.sm.or(runnable.map(|entry| entry.sm).max()).unwrap_or(SOFTCUDA_SM);
        lines.push(format!("a fatbin with {}\ndescribed for sm_{sm}", image.contents()));
        image.describe(sm)?
    } else {
        lines.push(image.contents());
        image.describe(SOFTCUDA_SM)?
    };

    let ptx = image.nearest_ptx(SOFTCUDA_SM)?;
    let module = ptx.as_deref().map(syntax::parse).transpose()?;
    let lowered = module.as_ref().map(cuvee_ptx::lower);
    lines.push(match &lowered {
        None => "softcuda cannot load it: there is no PTX".into(),
        Some(Ok(module)) => match module.kernels.iter().filter(|kernel| kernel.refusal.is_some()).count() {
            0 => "softcuda can load it".into(),
            refused => {
                format!("softcuda can load it, but cannot run {refused} of its {} kernels", module.kernels.len())
            }
        },
        Some(Err(error)) => {
            ensure!(error.kind == cuvee_ptx::ErrorKind::Unsupported, "{error}");
            format!("softcuda cannot load it: {error}")
        }
    });
    ensure!(ptx.is_some() || !args.ir, "there is no PTX for --ir to show");
    let shaders = shaders::translate(&image, &args.shaders, args.require.contains(&Route::Shader))?;
    lines.push(shaders.summary);

    let infos: HashMap<_, _> = module.iter().flat_map(|module| module.kernels()).map(|k| (k.name.clone(), k)).collect();
    let cooperative = infos.values().filter(|info| info.features.contains(Features::COOPERATIVE_LAUNCH));
    let (cooperative, mut complaints) = (Vec::from_iter(cooperative.map(|info| info.name.as_str())), Vec::new());
    for &route in Route::value_variants().iter().filter(|route| args.require.contains(route)) {
        let findings = match route {
            Route::Soft => require::on_softcuda(lowered.as_ref())?,
            Route::Shader => shaders.findings.clone(),
            Route::Inband => require::in_band(&facts),
        };
        complaints.extend(require::complaint(route, findings, &facts, &cooperative));
    }

    let lowered = lowered.and_then(Result::ok);
    let sources: HashMap<_, _> = lowered.iter().flat_map(|module| &module.kernels).map(|k| (&k.info.name, k)).collect();
    for kernel in &facts.kernels {
        lines.push(format!("\n{}", kernel.name));
        describe(kernel, infos.get(&kernel.name), &mut lines);
        lines.extend(shaders.kernels.get(&kernel.name).map(|verdict| format!("  {verdict}")));
        if let (Some(module), Some(source)) = (&lowered, sources.get(&kernel.name)) {
            list_unsupported(module, source, &mut lines);
            if args.ir && source.refusal.is_none() {
                let program = cuvee_ssa::Program::build(module, source, cuvee_ssa::Options::default())?;
                lines.push(format!("\n{}", program.to_string().trim_end()));
            }
        }
    }
    if facts.kernels.is_empty() {
        lines.push("it has no kernels".into());
    }
    Ok(Report { text: lines.join("\n") + "\n", complaints })
}

fn describe_blob(blob: &Blob<'_>) -> String {
    let (sm, major, minor) = (blob.sm, blob.driver / 1000, blob.driver % 1000 / 10);
    let machine = match blob.machine {
        [] => "no machine code".into(),
        _ => format!("machine code for sm_{sm} from CUDA {major}.{minor}"),
    };
    format!("a Cuvee cache blob with {machine}, and this source:")
}

fn describe(kernel: &KernelFacts, source: Option<&KernelInfo>, lines: &mut Vec<String>) {
    lines.push(
        if kernel.params.is_empty() { "  no parameters" } else { "  parameter  offset   size  align  type" }.into(),
    );
    for (index, param) in kernel.params.iter().enumerate() {
        // Machine code keeps neither types nor alignments, but the PTX beside it does.
        let declared = source.and_then(|source| source.parameters.get(index)).map(Param::from);
        let declared = declared.filter(|declared| (declared.offset, declared.size) == (param.offset, param.size));
        let Param { offset, size, align, type_name } = declared.as_ref().unwrap_or(param);
        let align = if type_name.is_some() { align.to_string() } else { format!("<={align}") };
        let type_name = type_name.as_deref().unwrap_or("unknown");
        lines.push(format!("  {index:>9} {offset:>7} {size:>6} {align:>6}  {type_name}"));
    }
    let uses = |feature| source.is_some_and(|source| source.features.contains(feature));
    let dynamic = if uses(Features::DYNAMIC_SHARED) { ", and dynamic" } else { "" };
    lines.push(format!("  shared memory: {} bytes{dynamic}", kernel.static_shared));
    lines.push(format!("  local memory: {} bytes", kernel.local_bytes));
    lines.extend(kernel.registers.map(|count| format!("  registers: {count}")));
    lines.extend(kernel.max_threads.map(|count| format!("  block: at most {count} threads")));
    lines.extend(kernel.required_block.map(|[x, y, z]| format!("  block: exactly {x} x {y} x {z}")));
    if kernel.uses_images {
        lines.push("  may use textures or surfaces".into());
    }
    if uses(Features::COOPERATIVE_LAUNCH) {
        lines.push("  needs a cooperative launch for `grid.sync()`, which Vulkan does not have".into());
    }
    lines.extend(kernel.obstacle.iter().map(|obstacle| format!("  cannot run in band: it {obstacle}")));
}

/// One line for each kind of thing, since an unrolled loop may hold hundreds of the same.
fn list_unsupported(module: &ir::Module, kernel: &ir::Kernel, lines: &mut Vec<String>) {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for error in module.unsupported(kernel) {
        places.entry(&error.message).or_default().push(error.position);
    }
    for (message, places) in places {
        let more = if places.len() > 1 { format!(" (and {} more)", places.len() - 1) } else { String::new() };
        lines.push(format!("  cannot run on softcuda: {}{more}: {message}", places[0]));
    }
}
