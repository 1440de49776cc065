//! The part of a context that its streams' threads use: its memory, its workers and its fault.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use cuvee_jit::Workers;

use crate::check::Checker;
use crate::error::{Error, Result};
use crate::lock;
use crate::memory::Memory;
use crate::settings::{self, Settings, Verbosity};

/// One step of a stream's work.
pub type Job = Box<dyn FnOnce(&Engine) + Send>;

pub struct Engine {
    pub memory: Memory,
    pub workers: Workers,
    pub settings: Settings,
    pub quiet: AtomicBool,
    pub checker: Checker,
    /// The first fault. As on a GPU, it fails every later call in this context.
    fault: OnceLock<(Error, String)>,
    /// Why the last kernel that was refused cannot run.
    refusal: Mutex<String>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            memory: Memory::default(),
            workers: Workers::new(settings.threads),
            checker: Checker::new(&settings),
            settings,
            quiet: AtomicBool::new(false),
            fault: OnceLock::new(),
            refusal: Mutex::default(),
        }
    }

    /// Cancels its kernels, and fails every later call with no message.
    pub fn shut_down(&self) {
        let _ = self.fault.set((Error::ContextIsDestroyed, String::new()));
        self.workers.cancel();
    }

    pub fn health(&self) -> Result {
        self.fault.get().map_or(Ok(()), |&(error, _)| Err(error))
    }

    pub fn fault_message(&self) -> &str {
        self.fault.get().map_or("", |(_, message)| message)
    }

    pub fn fail(&self, error: Error, message: String) {
        if self.fault.set((error, message)).is_ok() {
            self.report(self.fault_message());
            // Kernels on other streams may be waiting for the one that failed.
            self.workers.cancel();
        }
    }

    pub fn refuse(&self, message: String) {
        self.report(&message);
        *lock(&self.refusal) = message;
    }

    pub fn refusal_message(&self) -> String {
        lock(&self.refusal).clone()
    }

    /// Prints an error that the API has no room to explain.
    pub fn report(&self, message: &str) {
        if self.prints() {
            settings::print("error", message);
        }
    }

    pub fn prints(&self) -> bool {
        match self.settings.verbosity {
            Verbosity::Never => false,
            Verbosity::UnlessQuiet => !self.quiet.load(Ordering::Relaxed),
            Verbosity::Always => true,
        }
    }

    pub fn run_job(&self, job: Job) {
        if catch_unwind(AssertUnwindSafe(|| job(self))).is_err() {
            self.fail(Error::Unknown, "an internal error stopped a stream".into());
        }
    }
}
