//! The environment variables that show the layer to the Vulkan loader, added to the user's own.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::libraries::Libraries;
use crate::manifest::{self, LAYER_NAME};

/// The values of `CUVEE_ROUTE`.
#[derive(Clone, Copy, ValueEnum)]
pub enum Route {
    /// The best route for each run of launches
    Auto,
    /// NVIDIA's CUDA driver
    Cuda,
    /// softcuda, on the CPU
    Soft,
    /// The Vulkan driver's own kernel launches
    Inband,
    /// Compute shaders, translated from PTX
    Shader,
}

/// The `--route` option, for subcommands to flatten into their arguments.
#[derive(Clone, Copy, clap::Args)]
pub struct RouteArg {
    /// Where kernels run [default: CUVEE_ROUTE, or else auto]
    #[arg(long)]
    route: Option<Route>,
}

/// Variables to set, in a child or in this process.
#[derive(Clone, Default)]
pub struct Environment(Vec<(&'static str, OsString)>);

impl Environment {
    /// The loader finds the layer, but uses it only for instances that name it.
    pub fn layer_available(libraries: &Libraries) -> Result<Self> {
        let manifest = manifest::LAYER.cached(&libraries.layer()?)?;
        // The loader ignores VK_ADD_LAYER_PATH while VK_LAYER_PATH is set.
        let name = if env::var_os("VK_LAYER_PATH").is_some() { "VK_LAYER_PATH" } else { "VK_ADD_LAYER_PATH" };
        let folder = list_item(manifest.parent().unwrap_or(&manifest))?;
        // Ours goes first, so that it wins over an installed copy.
        Ok(Self(vec![(name, join(&[folder, &inherited(name)]))]))
    }

    /// Every instance gets the layer, below the user's own layers.
    pub fn layer_enabled(libraries: &Libraries) -> Result<Self> {
        let mut environment = Self::layer_available(libraries)?;
        let name = "VK_INSTANCE_LAYERS";
        environment.0.push((name, join(&[&inherited(name), LAYER_NAME.as_ref()])));
        Ok(environment)
    }

    /// The shim becomes the only driver, and wraps the one that the user chose, or else one that it finds.
    pub fn shim(libraries: &Libraries) -> Result<Self> {
        let manifest = manifest::ICD.cached(&libraries.layer()?)?;
        let shim = list_item(&manifest)?;
        // Loaders before 1.3.207 know only the second name.
        let names = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];
        let mut choices = ["CUVEE_ICD"].into_iter().chain(names).map(inherited);
        let driver = choices.find(|choice| !choice.is_empty() && !Path::new(choice).ends_with(manifest::ICD.file_name));
        let variables = names.into_iter().map(|name| (name, shim.to_owned()));
        Ok(Self(variables.chain(driver.map(|driver| ("CUVEE_ICD", driver))).collect()))
    }

    pub fn with_route(mut self, RouteArg { route }: RouteArg) -> Self {
        if let Some(value) = route.and_then(|route| route.to_possible_value()) {
            self.0.push(("CUVEE_ROUTE", value.get_name().into()));
        }
        self
    }

    /// Puts `item` before the user's own in a colon-separated list.
    pub fn with_first(mut self, name: &'static str, item: &OsStr) -> Self {
        let lists = [item.to_owned(), inherited(name)];
        self.0.push((name, if lists[1].is_empty() { item.to_owned() } else { lists.join(":".as_ref()) }));
        self
    }

    pub fn apply_to(self, command: &mut Command) -> &mut Command {
        command.envs(self.0)
    }

    /// # Safety
    ///
    /// The process must have no other thread, which holds until the first Vulkan call.
    pub unsafe fn apply_to_this_process(self) {
        for (name, value) in self.0 {
            // SAFETY: the caller promises that no other thread can read the environment.
            unsafe { env::set_var(name, value) };
        }
    }
}

fn inherited(name: &str) -> OsString {
    env::var_os(name).unwrap_or_default()
}

fn list_item(path: &Path) -> Result<&OsStr> {
    ensure!(
        !path.as_os_str().as_bytes().contains(&b':'),
        "the Vulkan loader cannot be given {}, which has a colon; set XDG_CACHE_HOME to a folder without one",
        path.display()
    );
    Ok(path.as_os_str())
}

/// Joins colon-separated lists, keeping the first of each item.
fn join(lists: &[&OsStr]) -> OsString {
    let mut items = Vec::new();
    for item in lists.iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b':')) {
        if !item.is_empty() && !items.contains(&item) {
            items.push(item);
        }
    }
    OsStr::from_bytes(&items.join(&b':')).to_owned()
}
