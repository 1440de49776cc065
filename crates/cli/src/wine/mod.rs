//! A Wine prefix, and Cuvee's vulkan-1.dll in it.
//!
//! No Wine is started: the one on the path may not be the one that made the prefix, and would then convert it.

mod overrides;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::{self, READABLE, if_present};

const DLL_64: &[u8] = include_bytes!("../../../../wine/vulkan-1.x86_64.dll");
const DLL_32: &[u8] = include_bytes!("../../../../wine/vulkan-1.i686.dll");
/// Every version of the DLL holds this text.
const SIGNATURE: &[u8] = b"Cuvee's vulkan-1.dll";

const REGISTRY: &str = "user.reg";
const REGISTRY_HEADER: &str = "WINE REGISTRY Version 2";
const RECEIPT: &str = "cuvee.json";

/// A wineserver stays for about five seconds after its last program, and then saves the registry.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Prefix(PathBuf);

/// What the registry held before the first `install`. The old DLLs stay beside the new ones.
#[derive(Serialize, Deserialize)]
struct Receipt {
    registry: overrides::Previous,
}

impl Prefix {
    pub fn find(named: Option<PathBuf>) -> Result<Self> {
        let inherited = || env::var_os("WINEPREFIX").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = named.or_else(inherited).or_else(|| Some(env::home_dir()?.join(".wine")));
        let path = path::absolute(path.context("there is no home folder; name a prefix with --prefix")?)
            .context("--prefix names no folder")?;
        let is_prefix = |path: &PathBuf| path.join(REGISTRY).is_file() && path.join("drive_c/windows").is_dir();
        [path.clone(), path.join("pfx")].into_iter().find(is_prefix).map(Self).with_context(|| {
            format!("{} is no Wine prefix; run a program in it once, or name another with --prefix", path.display())
        })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn install(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.wait_for_server()?;
        let registry = self.registry()?;
        self.check_can_serve(&registry)?;
        let (text, previous) = overrides::set(&registry);
        // What root adds to a user's prefix is that user's, like the rest of it.
        let owner = self.0.join(REGISTRY).metadata()?;
        // The receipt comes first, so that an installation that fails half way can be removed too.
        if self.receipt()?.is_none() {
            // An installation that has lost its receipt has left our own line, which is not to be restored.
            let previous = if self.has_our_dll() { previous.unless_ours() } else { previous };
            let receipt = serde_json::to_vec_pretty(&Receipt { registry: previous })?;
            files::replace_as(&self.0.join(RECEIPT), &receipt, READABLE, Some(&owner))?;
        }
        for (path, dll) in self.places() {
            // Renaming keeps a link a link. Proton's DLLs are links into its own folder.
            if !is_ours(&path) {
                if_present(fs::rename(&path, backup_of(&path)), &path)?;
            }
            files::replace_as(&path, dll, READABLE, Some(&owner))?;
        }
        self.save_registry(&text)
    }

    /// Whether there was anything to remove.
    pub fn uninstall(&self) -> Result<bool> {
        let _lock = self.lock()?;
        files::clear_unfinished(&self.0.join(RECEIPT))?;
        let previous = match self.receipt()? {
            Some(receipt) => receipt.registry,
            None if self.has_our_dll() => overrides::Previous::NoValue,
            None => return Ok(false),
        };
        self.wait_for_server()?;
        self.save_registry(&overrides::restore(&self.registry()?, &previous))?;
        for (path, _) in self.places() {
            files::clear_unfinished(&path)?;
            if is_ours(&path) {
                files::remove(&path)?;
            }
            // A DLL that something else has installed since would have replaced the old one too.
            let backup = backup_of(&path);
            let is_taken = path.symlink_metadata().is_ok();
            if_present(if is_taken { fs::remove_file(&backup) } else { fs::rename(&backup, &path) }, &backup)?;
        }
        files::remove(&self.0.join(RECEIPT))?;
        Ok(true)
    }

    /// Keeps other runs of the tool out of the prefix. Its top folder will not do, since writing there locks that.
    fn lock(&self) -> Result<File> {
        files::lock(&self.0.join("drive_c/windows"))
    }

    fn check_can_serve(&self, registry: &str) -> Result<()> {
        // Wine ignores a file that starts otherwise. A power cut can leave zeros in any part of one.
        ensure!(
            registry.lines().next() == Some(REGISTRY_HEADER) && !registry.contains('\0'),
            "{} is damaged: it must be text that starts with `{REGISTRY_HEADER}`; restore it, or make the prefix anew",
            self.0.join(REGISTRY).display()
        );
        ensure!(
            !registry.lines().any(|line| line == "#arch=win32"),
            "{} is a 32-bit prefix, whose programs cannot load the layer; use a 64-bit prefix and a WoW64 Wine",
            self.0.display()
        );
        Ok(())
    }

    fn has_our_dll(&self) -> bool {
        self.places().iter().any(|(path, _)| is_ours(path))
    }

    /// Where each DLL belongs.
    fn places(&self) -> Vec<(PathBuf, &'static [u8])> {
        let folders = [("system32", DLL_64), ("syswow64", DLL_32)];
        let folders = folders.into_iter().map(|(name, dll)| (self.0.join("drive_c/windows").join(name), dll));
        folders.filter(|(folder, _)| folder.is_dir()).map(|(to, dll)| (to.join("vulkan-1.dll"), dll)).collect()
    }

    /// Wine writes it in ASCII, with escapes.
    fn registry(&self) -> Result<String> {
        let path = self.0.join(REGISTRY);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn save_registry(&self, text: &str) -> Result<()> {
        let path = self.0.join(REGISTRY).canonicalize()?;
        let old = path.metadata()?;
        files::replace_as(&path, text.as_bytes(), old.mode(), Some(&old))
    }

    fn receipt(&self) -> Result<Option<Receipt>> {
        let remedy = "delete it and try again, which forgets only an override that vulkan-1 had before Cuvee's";
        files::read_json(&self.0.join(RECEIPT), remedy)
    }

    /// A running server would write its own copy of the registry over ours.
    fn wait_for_server(&self) -> Result<()> {
        let start = Instant::now();
        while self.has_server() {
            ensure!(
                start.elapsed() < SERVER_PATIENCE,
                "Wine is running in {}; close its programs and try again",
                self.0.display()
            );
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// A server keeps its prefix's folder open. Its lock file is no guide: builds and containers differ in its place.
    fn has_server(&self) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let Some(prefix) = identity(&self.0) else { return false };
        entries("/proc".into())
            .filter(|process| fs::read(process.join("comm")).is_ok_and(|name| name.starts_with(b"wineserver")))
            .flat_map(|process| entries(process.join("fd")))
            .any(|descriptor| identity(&descriptor) == Some(prefix))
    }
}

fn is_ours(dll: &Path) -> bool {
    fs::read(dll).is_ok_and(|bytes| bytes.windows(SIGNATURE.len()).any(|window| window == SIGNATURE))
}

fn backup_of(dll: &Path) -> PathBuf {
    dll.with_added_extension("before-cuvee")
}
