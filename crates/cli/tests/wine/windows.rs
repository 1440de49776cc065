//! A Wine with a prefix and an X server of the test's own, and the Windows programs in wine/tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use tempfile::TempDir;

use crate::ROOT;
use crate::harness::Display;
use crate::support::{Sandbox, succeeds};

#[derive(Clone, Copy)]
pub enum Bits {
    X32 = 32,
    X64 = 64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// On the system's lavapipe.
    Soft,
    /// On lavapipe 26, from `scripts/setup --tests`.
    Shader,
}

impl Route {
    pub fn name(self) -> &'static str {
        if self == Self::Soft { "soft" } else { "shader" }
    }

    /// The manifest of its Vulkan driver, unless that is the system's.
    pub fn driver(self) -> Option<PathBuf> {
        let manifest = format!(".tools/vulkan/share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH);
        (self == Self::Shader).then(|| Path::new(ROOT).join(manifest))
    }
}

pub struct Wine {
    pub sandbox: Sandbox,
    route: Route,
    folder: PathBuf,
    /// Apart from the sandbox, whose name Windows could not spell.
    prefix: TempDir,
    display: Display,
}

impl Wine {
    pub fn new(sandbox: Sandbox, folder: PathBuf, route: Route) -> Self {
        let prefix = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        link_tree(&folder.join("prefix"), prefix.path(), true);
        Self { sandbox, route, folder, prefix, display: Display::start().expect("Xvfb should start") }
    }

    pub fn build(&self, name: &str, bits: Bits) -> PathBuf {
        let machine = match bits {
            Bits::X32 => "i686",
            Bits::X64 => "x86_64",
        };
        let program = self.prefix.path().join(format!("drive_c/{name}-{machine}.exe"));
        // The DLL serves here only as a list of names. The program loads whichever vulkan-1.dll the prefix has.
        succeeds(
            Command::new(format!("{machine}-w64-mingw32-gcc-win32"))
                .current_dir(ROOT)
                .args([
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-Wl,--enable-stdcall-fixup",
                    "-isystem",
                    ".tools/headers/include",
                ])
                .args([&format!("wine/tests/{name}.c"), &format!("wine/vulkan-1.{machine}.dll"), "-ld3d11", "-o"])
                .arg(&program),
        );
        program
    }

    /// Debian names DXVK's DLLs as if they were Unix libraries.
    pub fn add_dxvk(&self) {
        for name in ["d3d11.dll", "dxgi.dll"] {
            let path = self.prefix.path().join("drive_c/windows/system32").join(name);
            fs::remove_file(&path).unwrap();
            symlink(self.folder.join(format!("usr/lib/dxvk/wine64/{name}.so")), path).unwrap();
        }
    }

    pub fn cuvee_info(&self) -> Command {
        self.in_prefix(self.sandbox.cuvee(&["info", "--json"]))
    }

    pub fn cuvee_wine(&self, action: &str) -> Command {
        self.in_prefix(self.sandbox.cuvee(&["wine", action]))
    }

    pub fn with_cuvee(&self, program: &Path, arguments: &[&str]) -> Command {
        self.running(self.sandbox.cuvee(&["run", "--", "sh"]), program, arguments)
    }

    pub fn alone(&self, program: &Path, arguments: &[&str]) -> Command {
        self.running(self.sandbox.command("/bin/sh", &[]), program, arguments)
    }

    pub fn server(&self, option: &str) -> ExitStatus {
        let server = self.sandbox.command(self.folder.join("bin/wineserver").to_str().unwrap(), &[option]);
        self.in_prefix(server).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap()
    }

    /// Ends this prefix's server, if it has one.
    pub fn stop(&self) {
        self.server("--kill");
        self.server("--wait");
    }

    fn running(&self, mut shell: Command, program: &Path, arguments: &[&str]) -> Command {
        // Wine's services would inherit the test's pipes, and hold them open for seconds after the program.
        let script =
            r#"timeout 120 "$@" >"$HOME/out" 2>"$HOME/err"; s=$?; cat "$HOME/out"; cat "$HOME/err" >&2; exit $s"#;
        shell.args(["-c", script, "sh"]).arg(self.folder.join("bin/wine")).arg(program).args(arguments);
        shell.current_dir(Path::new(ROOT).join("wine/tests"));
        self.in_prefix(shell)
    }

    fn in_prefix(&self, mut command: Command) -> Command {
        command.env("WINEPREFIX", self.prefix.path()).env("DISPLAY", &self.display.name);
        command.envs([
            // After a crash, the debugger would wait for a click.
            ("WINEDLLOVERRIDES", "d3d11,dxgi=n;winedbg.exe="),
            ("DXVK_LOG_LEVEL", "warn"),
            ("WINEDEBUG", "-all"),
            ("CUVEE_ROUTE", self.route.name()),
            ("DXVK_LOG_PATH", "none"),
            ("DXVK_STATE_CACHE", "0"),
        ]);
        command.envs(self.route.driver().map(|manifest| ("VK_DRIVER_FILES", manifest)));
        command
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Copies a prefix as Proton does: the registry, at the top, is copied, and the DLLs are links.
fn link_tree(from: &Path, to: &Path, is_top: bool) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type().unwrap());
        if kind.is_dir() {
            fs::create_dir(&target).unwrap();
            link_tree(&source, &target, false);
        } else if is_top {
            fs::copy(source, target).unwrap();
        } else {
            symlink(fs::read_link(&source).unwrap_or(source), target).unwrap();
        }
    }
}
