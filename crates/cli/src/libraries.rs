//! Finds the layer and softcuda: inside the tool, in the build folder, or where they were installed with the tool.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::files::{self, Contents};

pub const LAYER_FILE: &str = "libVkLayer_cuvee.so";
const SOFTCUDA_FILE: &str = "libcuvee_softcuda.so";

/// Where an installation keeps the libraries, below its prefix.
pub const INSTALLED_FOLDER: &str = "lib/cuvee";

/// The names and contents of the files that build.rs put into the tool. An ordinary build has none.
const CARRIED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));

pub enum Libraries {
    Carried,
    Folder(PathBuf),
}

impl Libraries {
    pub fn find() -> Result<Self> {
        if CARRIED.iter().any(|(name, _)| *name == LAYER_FILE) {
            return Ok(Self::Carried);
        }
        let tool = env::current_exe().context("cannot tell where this program is")?;
        let beside = tool.parent().unwrap_or(&tool).to_owned();
        let installed = beside.parent().unwrap_or(&beside).join(INSTALLED_FOLDER);
        if let Some(folder) = [&beside, &installed].into_iter().find(|folder| folder.join(LAYER_FILE).is_file()) {
            return Ok(Self::Folder(folder.clone()));
        }
        bail!(
            "{LAYER_FILE} is in neither {} nor {}; build it with `cargo build --release --workspace`, \
             or put it inside the tool with `CUVEE_CARRY=1 cargo install --path crates/cli`",
            beside.display(),
            installed.display()
        )
    }

    /// The layer's file, with softcuda beside it, which is where the layer looks. Carried files are unpacked first.
    pub fn layer(&self) -> Result<PathBuf> {
        let folder = match self {
            Self::Folder(folder) => folder.clone(),
            Self::Carried => files::cache("libraries", CARRIED)?,
        };
        Ok(folder.join(LAYER_FILE))
    }

    pub fn softcuda(&self) -> Result<PathBuf> {
        Ok(self.layer()?.with_file_name(SOFTCUDA_FILE))
    }

    /// The name and contents of every file that an installation needs.
    pub fn contents(&self) -> Result<Vec<(&'static str, Contents)>> {
        let Self::Folder(folder) = self else {
            return Ok(CARRIED.iter().map(|&(name, contents)| (name, contents.into())).collect());
        };
        let read = |name| {
            let path = folder.join(name);
            Ok((name, fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?.into()))
        };
        [SOFTCUDA_FILE, LAYER_FILE].into_iter().map(read).collect()
    }
}
