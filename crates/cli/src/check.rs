//! `cuvee run --check`: gathers the findings of a program and of all that it starts, and gives the verdict.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use cuvee_check::journal::{self, Log};
use tempfile::NamedTempFile;

use crate::output;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Run kernels on the CPU and report their bugs; fail if there is one
    #[arg(long, conflicts_with = "route")]
    check: bool,
    /// Also write the findings to a file, as JSON; implies --check
    #[arg(long, value_name = "FILE", conflicts_with = "route")]
    check_json: Option<PathBuf>,
    /// How long a launch may run before it counts as hung; implies --check [default: 60]
    #[arg(long, value_name = "SECONDS", conflicts_with = "route", value_parser = clap::value_parser!(u32).range(1..))]
    check_hang: Option<u32>,
}

pub struct Check {
    log: NamedTempFile,
    json: Option<(PathBuf, File)>,
}

static CHILD: AtomicI32 = AtomicI32::new(0);

impl CheckArgs {
    /// Sets the program's environment, if it is to be checked. A file that cannot be written is an error before it runs.
    pub fn prepare(self, command: &mut Command) -> Result<Option<Check>> {
        if !self.check && self.check_json.is_none() && self.check_hang.is_none() {
            return Ok(None);
        }
        let create = |path: PathBuf| {
            let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok((path, file))
        };
        let json = self.check_json.map(create).transpose()?;
        let log = NamedTempFile::with_prefix("cuvee-check-").context("cannot make a file for the findings")?;
        command.env("CUVEE_CHECK", "1").env(journal::LOG_VARIABLE, log.path());
        command.envs(self.check_hang.map(|seconds| ("CUVEE_CHECK_HANG", seconds.to_string())));
        Ok(Some(Check { log, json }))
    }
}

impl Check {
    /// Waits for the program. Its own failure keeps its status, which is a shell's if a signal has ended it.
    pub fn supervise(self, mut child: Child) -> Result<ExitCode> {
        pass_signals_to(&child);
        let status = child.wait().context("waiting for the program")?;
        CHILD.store(0, Ordering::Relaxed);
        let summary = Log::open(self.log.path()).and_then(|log| log.read()).context("cannot read the findings")?;
        output::print_to_stderr(format_args!("{summary}\n"));
        if let Some((path, mut file)) = self.json {
            file.write_all(summary.to_json().as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(ExitCode::from(match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) if summary.findings.is_empty() => 0,
            Some(0) | None => journal::FAILED,
            Some(code) => code as u8,
        }))
    }
}

/// A run that is interrupted, or that CI ends, still gets its summary and its file.
fn pass_signals_to(child: &Child) {
    extern "C" fn pass(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let child = CHILD.load(Ordering::Relaxed);
        // SAFETY: the kernel passes a valid record, and `kill` may be called in a handler.
        unsafe {
            // A terminal sends its signals to the whole group, so the program has had those.
            if child != 0 && (*info).si_code != libc::SI_KERNEL {
                libc::kill(child, signal);
            }
        }
    }
    CHILD.store(child.id() as i32, Ordering::Relaxed);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: zeros are a valid action, and the handler has the signature that its flags announce.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (pass as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}
