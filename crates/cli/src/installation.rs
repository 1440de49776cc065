//! Where an installation's files go, and the receipt that lets exactly those be removed again.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::{self, READABLE};
use crate::libraries::INSTALLED_FOLDER;

/// The `--prefix` option of `install` and `uninstall`.
#[derive(clap::Args)]
pub struct PrefixArg {
    /// The folder that holds bin, lib and share [default: ~/.local]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
}

pub struct Installation {
    pub prefix: PathBuf,
    /// `share`, or for the user's own installation wherever the loader looks for the user's layers.
    pub data: PathBuf,
}

impl Installation {
    pub fn at(PrefixArg { prefix }: PrefixArg) -> Result<Self> {
        if let Some(prefix) = prefix {
            let prefix = path::absolute(prefix).context("--prefix names no folder")?;
            return Ok(Self { data: prefix.join("share"), prefix });
        }
        let prefix = env::home_dir().context("there is no home folder; name a folder with --prefix")?.join(".local");
        Ok(Self { data: user_data_folder().unwrap_or_else(|| prefix.join("share")), prefix })
    }

    /// Whether the loader searches this installation without being told to.
    pub fn is_on_search_path(&self) -> bool {
        let shared = env::var_os("XDG_DATA_DIRS").filter(|list| !list.is_empty());
        let shared = shared.unwrap_or_else(|| "/usr/local/share:/usr/share".into());
        env::split_paths(&shared).chain(user_data_folder()).any(|folder| folder == self.data)
    }

    /// The loader's lists of folders are divided by colons, and have no way to quote one.
    pub fn check_loader_can_be_told(&self) -> Result<()> {
        ensure!(
            !self.data.as_os_str().as_bytes().contains(&b':'),
            "the Vulkan loader cannot search {}, which has a colon; name another folder with --prefix",
            self.data.display()
        );
        Ok(())
    }

    fn receipt_path(&self) -> PathBuf {
        self.prefix.join(INSTALLED_FOLDER).join("receipt.json")
    }

    /// What an earlier `cuvee install` made here.
    fn receipt(&self) -> Result<Option<Receipt>> {
        let remedy = "delete it and run `cuvee install`, which writes a new one for `cuvee uninstall` to follow";
        files::read_json(&self.receipt_path(), remedy)
    }

    /// Makes the prefix, and keeps other runs of the tool out of it until the file is dropped. The receipt is an
    /// earlier installation's, or a new one.
    pub fn begin(&self) -> Result<(File, Receipt)> {
        let missing = self.prefix.ancestors().take_while(|folder| !folder.exists());
        let new_folders: Vec<_> = missing.map(|folder| self.relative(folder)).collect();
        fs::create_dir_all(&self.prefix).with_context(|| format!("cannot make {}", self.prefix.display()))?;
        let (lock, mut receipt) = (files::lock(&self.prefix)?, self.receipt()?.unwrap_or_default());
        receipt.folders.extend(new_folders);
        Ok((lock, receipt))
    }

    /// Adds files that are about to be written, and the folders that this will create, to the receipt.
    pub fn note<'a>(&self, receipt: &mut Receipt, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        for path in paths {
            let new_folders = path.ancestors().skip(1).take_while(|folder| !folder.exists());
            receipt.folders.extend(new_folders.map(|folder| self.relative(folder)));
            receipt.files.insert(self.relative(path));
        }
        self.save(receipt)
    }

    /// Deletes the receipt's files, except those that `keep` accepts.
    pub fn prune(&self, receipt: &mut Receipt, keep: impl Fn(&Path) -> bool) -> Result<()> {
        for file in receipt.files.extract_if(.., |file| !keep(&self.prefix.join(file))) {
            files::remove(&self.prefix.join(file))?;
        }
        self.save(receipt)
    }

    /// Deletes the receipt's files, the receipt, and those of its folders that are then empty. Says whether there was
    /// a receipt.
    pub fn remove(&self) -> Result<bool> {
        if !self.prefix.exists() {
            return Ok(false);
        }
        let _lock = files::lock(&self.prefix)?;
        files::clear_unfinished(&self.receipt_path())?;
        let Some(mut receipt) = self.receipt()? else { return Ok(false) };
        self.prune(&mut receipt, |_| false)?;
        files::remove(&self.receipt_path())?;
        let folders: BTreeSet<_> = receipt.folders.iter().map(|folder| self.prefix.join(folder)).collect();
        for folder in folders.iter().rev() {
            // This fails for a folder that others have put files in since, which is meant to stay.
            let _ = fs::remove_dir(folder);
        }
        Ok(true)
    }

    fn save(&self, receipt: &Receipt) -> Result<()> {
        files::replace(&self.receipt_path(), &serde_json::to_vec_pretty(receipt)?, READABLE)
    }

    /// A receipt that was copied with its prefix then names the copy's files, and not the original's.
    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.prefix).unwrap_or(path).to_owned()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    files: BTreeSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
}

fn user_data_folder() -> Option<PathBuf> {
    files::base_directory("XDG_DATA_HOME", ".local/share")
}
