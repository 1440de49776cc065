//! The environment variables, read when a context is made, and the messages that they allow.

use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use cuvee_jit::Vectors;

/// More threads than any machine has cores would only use up memory.
const MAX_THREADS: usize = 4096;

pub struct Settings {
    pub bounds_checks: bool,
    pub vectors: Vectors,
    pub threads: usize,
    pub verbosity: Verbosity,
    /// Set if the checker is on.
    pub hang_limit: Option<Duration>,
    pub check_json: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    Never,
    /// Unless the caller reports errors itself, as the layer does.
    UnlessQuiet,
    Always,
}

impl Verbosity {
    pub fn read() -> Self {
        match variable("CUVEE_LOG").as_deref() {
            Some("off") => Self::Never,
            Some("debug" | "trace") => Self::Always,
            _ => Self::UnlessQuiet,
        }
    }
}

impl Settings {
    pub fn read() -> Self {
        let verbosity = Verbosity::read();
        let ignore = |name: &str, value: &str, expected: &str| {
            if verbosity != Verbosity::Never {
                print("warning", &format!("{name}={value} is ignored: it must be {expected}"));
            }
        };
        let bounds_checks = match variable("CUVEE_SOFT_CHECKS").as_deref() {
            None | Some("on") => true,
            Some("off") => false,
            Some(other) => {
                ignore("CUVEE_SOFT_CHECKS", other, "on or off");
                true
            }
        };
        let vectors = match variable("CUVEE_SOFT_VECTORS").as_deref() {
            None | Some("auto") => Vectors::WherePaying,
            Some("always") => Vectors::Always,
            Some("never") => Vectors::Never,
            Some(other) => {
                ignore("CUVEE_SOFT_VECTORS", other, "auto, always or never");
                Vectors::WherePaying
            }
        };
        let chosen = variable("CUVEE_SOFT_THREADS").and_then(|value| {
            let count = value.parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
            if count.is_none() {
                ignore("CUVEE_SOFT_THREADS", &value, &format!("a number from 1 to {MAX_THREADS}"));
            }
            count
        });
        let hang_limit = || {
            let seconds = variable("CUVEE_CHECK_HANG").and_then(|value| {
                let seconds = value.parse::<NonZero<u32>>();
                seconds.inspect_err(|_| ignore("CUVEE_CHECK_HANG", &value, "a number of seconds, from 1")).ok()
            });
            seconds.map_or(cuvee_check::DEFAULT_HANG_LIMIT, |seconds| Duration::from_secs(seconds.get().into()))
        };
        let hang_limit = match variable("CUVEE_CHECK").as_deref() {
            None | Some("0" | "off" | "false") => None,
            Some("1" | "on" | "true") => Some(hang_limit()),
            Some(other) => {
                ignore("CUVEE_CHECK", other, "1 or 0");
                None
            }
        };
        let check_json = std::env::var_os("CUVEE_CHECK_JSON").filter(|path| !path.is_empty()).map(PathBuf::from);
        Self { bounds_checks, vectors, threads: chosen.unwrap_or_else(cores), verbosity, hang_limit, check_json }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_ascii_lowercase();
    (!value.is_empty()).then_some(value)
}

pub fn print(level: &str, message: &str) {
    // A closed stderr is no reason to fail a call.
    let _ = std::io::stderr().write_all(format!("softcuda: {level}: {message}\n").as_bytes());
}
