//! The surroundings of an end-to-end test: the built libraries behind a manifest, and an X server.

use std::ffi::{CString, OsString};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use cuvee_client::LAYER_NAME;
use tempfile::TempDir;

const LAYER_FILE: &str = "libVkLayer_cuvee.so";
pub const SOFTCUDA_FILE: &str = "libcuvee_softcuda.so";

/// The layer, softcuda and a manifest, in one folder.
pub struct Installation(TempDir);

impl Installation {
    pub fn new() -> Result<Self> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        for file in [LAYER_FILE, SOFTCUDA_FILE] {
            let (from, to) = (built(file)?, folder.path().join(file));
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
        let manifest =
            include_str!("../../manifest/VkLayer_cuvee.json").replace(LAYER_FILE, &format!("./{LAYER_FILE}"));
        fs::write(folder.path().join("VkLayer_cuvee.json"), manifest)?;
        Ok(Self(folder))
    }

    /// Adds a layer that an example of the workspace builds, and returns its name.
    #[allow(dead_code, reason = "not every test that shares this module uses it")]
    pub fn add_test_layer(&self, example: &str) -> Result<CString> {
        let (name, library) = (format!("VK_LAYER_CUVEE_{example}"), built(&format!("examples/lib{example}.so"))?);
        let layer =
            format!(r#""name": "{name}", "type": "GLOBAL", "library_path": {library:?}, "api_version": "1.4.0""#);
        let about = r#""implementation_version": "1", "description": "For tests""#;
        let manifest = format!(r#"{{"file_format_version": "1.0.0", "layer": {{{layer}, {about}}}}}"#);
        fs::write(self.0.path().join(format!("{example}.json")), manifest)?;
        Ok(CString::new(name)?)
    }

    /// Variables that let the loader find the layer and, if `is_enabled`, make it load the layer.
    pub fn environment(&self, is_enabled: bool) -> Vec<(&'static str, OsString)> {
        // The loader ignores VK_ADD_LAYER_PATH while VK_LAYER_PATH is set.
        let name = if env::var_os("VK_LAYER_PATH").is_some() { "VK_LAYER_PATH" } else { "VK_ADD_LAYER_PATH" };
        let mut path = OsString::from(self.0.path());
        if let Some(inherited) = env::var_os(name) {
            path.extend([":".as_ref(), inherited.as_os_str()]);
        }
        let enabled = is_enabled.then(|| ("VK_INSTANCE_LAYERS", LAYER_NAME.to_string_lossy().into_owned().into()));
        [(name, path)].into_iter().chain(enabled).collect()
    }
}

/// The newest build of a library. `cargo test` leaves it beside this program, and `cargo build` one folder up.
pub fn built(file: &str) -> Result<PathBuf> {
    let program = env::current_exe()?;
    let paths = program.ancestors().skip(1).take(2).filter_map(|folder| Path::join(folder, file).canonicalize().ok());
    let newest = paths.max_by_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
    newest.with_context(|| format!("{file} has not been built; run `cargo build --workspace --all-targets` first"))
}

/// An Xvfb of the test's own.
pub struct Display {
    server: Child,
    pub name: String,
}

impl Display {
    /// `None` if Xvfb is not installed or does not start.
    pub fn start() -> Option<Self> {
        let mut command = Command::new("Xvfb");
        command.args(["-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp", "-noreset"]);
        let server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let mut display = Self { server, name: String::new() };
        let number = BufReader::new(display.server.stdout.take()?).lines().next()?.ok()?;
        display.name = format!(":{number}");
        Some(display)
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        // SAFETY: the process is our own child, not yet waited for. On SIGTERM it removes its socket.
        unsafe { libc::kill(self.server.id().cast_signed(), libc::SIGTERM) };
        let _ = self.server.wait();
    }
}
