//! Whether a context's launches are checked, and who hears of the findings.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use cuvee_check::{RemoteWatcher, journal};
use cuvee_jit::{Fault, Kernel, Launch, MemoryMap, Options, Workers};

use crate::error::{Result, require};
use crate::lock;
use crate::settings::Settings;

pub struct Checker {
    /// Set if it is on.
    hang_limit: Mutex<Option<Duration>>,
    /// Where the summary goes, if no watcher takes the findings.
    json: Option<PathBuf>,
}

impl Checker {
    pub fn new(settings: &Settings) -> Self {
        Self { hang_limit: Mutex::new(settings.hang_limit), json: settings.check_json.clone() }
    }

    /// The watcher's choice takes the place of the environment's, for the modules that are loaded from now on.
    pub fn watch(
        &self,
        memory: &MemoryMap,
        take: impl FnOnce() -> RemoteWatcher,
        hang_limit: Option<Duration>,
    ) -> Result {
        require(memory.set_watcher(|| Box::new(take())))?;
        *lock(&self.hang_limit) = hang_limit;
        Ok(())
    }

    pub fn amend(&self, options: Options) -> Options {
        lock(&self.hang_limit).map_or(options, |limit| options.with_checker(limit))
    }

    pub fn launch(&self, workers: &Workers, kernel: &Kernel, launch: &Launch<'_>) -> std::result::Result<(), Fault> {
        if !kernel.has_checker() {
            return workers.launch(kernel, launch);
        }
        let (outcome, report) = workers.check(kernel, launch);
        match launch.memory.watcher() {
            Some(watcher) => watcher.launch_ended(report),
            None => {
                // SAFETY: the library is linked so that it is never unloaded.
                unsafe { journal::start(self.json.as_deref()) };
                journal::count_launch();
                report.findings.iter().for_each(|finding| _ = journal::report(finding));
            }
        }
        outcome
    }
}
