//! A process's findings: each is printed once, and the run ends with a summary and fails if there was one.
//!
//! Under `cuvee run --check` a run may have many processes. They add their findings to one [`Log`], and leave the
//! summary and the exit status to the tool.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Finding, Summary};

/// The variable in which the tool names its log.
pub const LOG_VARIABLE: &str = "CUVEE_CHECK_LOG";
/// The exit status of a run that has a finding, and would otherwise have succeeded.
pub const FAILED: u8 = 1;

static JOURNAL: Mutex<Option<Journal>> = Mutex::new(None);

struct Journal {
    seen: HashSet<String>,
    summary: Summary,
    log: Option<Log>,
    json: Option<PathBuf>,
}

unsafe extern "C" {
    /// The C library's `atexit` for a handler that needs the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn journal() -> MutexGuard<'static, Option<Journal>> {
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the journal, unless it has started. `json` is where its summary goes at exit.
///
/// # Safety
/// The library that holds this code must never be unloaded.
pub unsafe fn start(json: Option<&Path>) {
    journal().get_or_insert_with(|| {
        let named = std::env::var_os(LOG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let log = named.and_then(|path| {
            let complain = |error: &_| print(format_args!("cuvee: error: cannot open {}: {error}", path.display()));
            Log::open(&path).inspect_err(complain).ok()
        });
        // SAFETY: the caller keeps the handler loaded.
        unsafe { on_exit(finish, std::ptr::without_provenance_mut(std::process::id() as usize)) };
        let json = json.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        Journal { seen: HashSet::new(), summary: Summary::default(), log, json }
    });
}

pub fn count_launch() {
    if let Some(journal) = &mut *journal() {
        journal.summary.launches += 1;
        journal.use_log(Log::count_launch);
    }
}

/// Prints a finding, unless the run has had it before. Returns whether this process has not.
pub fn report(finding: &Finding) -> bool {
    let mut journal = journal();
    let Some(journal) = journal.as_mut() else { return false };
    if !journal.seen.insert(finding.identity()) {
        return false;
    }
    journal.summary.findings.push(finding.clone());
    if journal.use_log(|log| log.add(finding)) != Some(false) {
        print(finding);
    }
    true
}

impl Journal {
    /// Once the log has failed, the process answers for its findings itself, so that none is lost.
    fn use_log<T>(&mut self, work: impl FnOnce(&Log) -> io::Result<T>) -> Option<T> {
        let result = work(self.log.as_ref()?);
        if let Err(error) = &result {
            print(format_args!("cuvee: error: cannot write to the checker's log: {error}"));
            self.log = None;
        }
        result.ok()
    }
}

fn print(line: impl Display) {
    // One write keeps lines from different threads apart. A closed stderr is no reason to fail.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

extern "C" fn finish(status: c_int, process: *mut c_void) {
    // A forked child inherits the handler, but the run is not its own, and the lock may never be released there.
    if process.addr() != std::process::id() as usize {
        return;
    }
    let journal = journal().take_if(|journal| journal.log.is_none());
    let Some(Journal { summary, json, .. }) = journal else { return };
    print(&summary);
    let mut has_failed = !summary.findings.is_empty();
    if let Some(path) = json
        && let Err(error) = std::fs::write(&path, summary.to_json())
    {
        print(format_args!("cuvee: error: cannot write {}: {error}", path.display()));
        has_failed = true;
    }
    if has_failed && status == 0 {
        // SAFETY: glibc lets a handler call `exit`. It runs the remaining handlers, and ends with the new status.
        unsafe { libc::exit(FAILED.into()) };
    }
}

/// A file that the processes of a run share: the count of launches in eight bytes, and then each finding as JSON.
/// It is always up to date, so a process that crashes loses nothing.
pub struct Log(File);

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    fn locked<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let mut file = &self.0;
        file.lock()?;
        let result = file.rewind().and_then(|()| work(file));
        file.unlock().and(result)
    }

    pub fn read(&self) -> io::Result<Summary> {
        self.locked(read_summary)
    }

    fn count_launch(&self) -> io::Result<()> {
        self.locked(|mut file| {
            let launches = read_launches(file)? + 1;
            file.rewind().and_then(|()| file.write_all(&launches.to_le_bytes()))
        })
    }

    /// Returns whether the finding is new.
    fn add(&self, finding: &Finding) -> io::Result<bool> {
        self.locked(|mut file| {
            let (summary, identity) = (read_summary(file)?, finding.identity());
            let is_new = summary.findings.iter().all(|known| known.identity() != identity);
            if is_new {
                file.seek(io::SeekFrom::Start(file.metadata()?.len().max(size_of::<u64>() as u64)))?;
                file.write_all(&serde_json::to_vec(finding)?)?;
            }
            Ok(is_new)
        })
    }
}

fn read_launches(mut file: &File) -> io::Result<u64> {
    let mut bytes = [0; size_of::<u64>()];
    match file.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        result => result.map(|()| u64::from_le_bytes(bytes)),
    }
}

fn read_summary(file: &File) -> io::Result<Summary> {
    let launches = read_launches(file)?;
    let findings = serde_json::Deserializer::from_reader(io::BufReader::new(file)).into_iter();
    Ok(Summary { launches, findings: findings.collect::<Result<_, _>>()? })
}
