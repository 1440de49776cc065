//! `cuvee install`: puts the libraries, the manifests and the tool under a prefix.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::files::{self, Contents, EXECUTABLE, READABLE};
use crate::installation::{Installation, PrefixArg};
use crate::libraries::{INSTALLED_FOLDER, LAYER_FILE, Libraries};
use crate::manifest::{self, LAYER_NAME, Manifest};
use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    prefix: PrefixArg,
    /// Stage a package: manifests name the layer by a relative path, and no receipt is kept for `uninstall`
    #[arg(long, requires = "prefix")]
    relocatable: bool,
}

const LAYER_FOLDER: &str = "vulkan/explicit_layer.d";

/// Each manifest's folder, below `share`. The shim's is one that the loader does not search, or else every program
/// would see its GPU twice.
const MANIFESTS: [(Manifest, &str); 3] =
    [(manifest::ICD, "cuvee"), (manifest::LAYER, LAYER_FOLDER), (manifest::IMPLICIT_LAYER, "vulkan/implicit_layer.d")];

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/cuvee"),
    (Shell::Fish, "fish/vendor_completions.d/cuvee.fish"),
    (Shell::Zsh, "zsh/site-functions/_cuvee"),
];

struct File {
    path: PathBuf,
    contents: Contents,
    mode: u32,
}

impl File {
    fn new(path: PathBuf, contents: impl Into<Contents>) -> Self {
        Self { path, contents: contents.into(), mode: READABLE }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let installation = Installation::at(args.prefix)?;
    let files = plan(&installation, &Libraries::find()?, args.relocatable)?;
    let write = || files.iter().try_for_each(|file| files::replace(&file.path, &file.contents, file.mode));
    if args.relocatable {
        write()?;
    } else {
        installation.check_loader_can_be_told()?;
        let (_lock, mut receipt) = installation.begin()?;
        // The receipt comes first, so that an installation that fails half way can be removed too.
        installation.note(&mut receipt, files.iter().map(|file| file.path.as_path()))?;
        write()?;
        installation.prune(&mut receipt, |old| files.iter().any(|file| file.path == old))?;
    }

    print_line(format_args!(
        "Installed Cuvee {} in {}. To run a program with it:\n",
        crate::VERSION,
        installation.prefix.display()
    ))?;
    if !installation.is_on_search_path() {
        let folder = installation.data.join(LAYER_FOLDER);
        print_line(format_args!("    export VK_ADD_LAYER_PATH='{}'", folder.to_string_lossy().replace('\'', r"'\''")))?;
    }
    print_line(format_args!("    VK_INSTANCE_LAYERS={LAYER_NAME} PROGRAM"))?;
    print_line("\n`cuvee info` shows where each device would run kernels.")?;
    Ok(ExitCode::SUCCESS)
}

/// Every file, in an order in which no manifest names a library that is still to come.
fn plan(Installation { prefix, data }: &Installation, libraries: &Libraries, relocatable: bool) -> Result<Vec<File>> {
    let library = |(name, contents)| File::new(prefix.join(INSTALLED_FOLDER).join(name), contents);
    let mut files: Vec<_> = libraries.contents()?.into_iter().map(library).collect();

    for (manifest, folder) in MANIFESTS {
        let up_to_prefix: PathBuf = Path::new("share").join(folder).iter().map(|_| "..").collect();
        let layer = if relocatable { &up_to_prefix } else { prefix }.join(INSTALLED_FOLDER).join(LAYER_FILE);
        files.push(File::new(data.join(folder).join(manifest.file_name), manifest.text(&layer)?.into_bytes()));
    }

    // Cargo looks after a tool that carries its libraries. A second copy would go stale, and might hide the first.
    if relocatable || matches!(libraries, Libraries::Folder(_)) {
        let tool = env::current_exe().and_then(fs::read).context("cannot read this program")?;
        files.push(File { mode: EXECUTABLE, ..File::new(prefix.join("bin/cuvee"), tool) });
    }

    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut crate::Cli::command(), "cuvee", &mut script);
        files.push(File::new(data.join(path), script));
    }

    let mut tool = crate::Cli::command().disable_help_subcommand(true);
    tool.build();
    for command in [&tool].into_iter().chain(tool.get_subcommands()) {
        let page = clap_mangen::Man::new(command.clone()).source(format!("cuvee {}", crate::VERSION));
        let mut text = Vec::new();
        page.render(&mut text)?;
        files.push(File::new(data.join("man/man1").join(page.get_filename()), text));
    }
    Ok(files)
}
