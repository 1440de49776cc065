//! What the fakes have seen, and the call that is to fail.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fmt::{self, Display};
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Words;

#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub words: Words,
    /// The name of the thread that made it.
    pub thread: String,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    /// How many calls of that name succeed first.
    pub after: usize,
    pub code: i32,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call {} of {} returns {}", self.after + 1, self.name, self.code)
    }
}

struct Journal {
    calls: Vec<Call>,
    fault: Option<Fault>,
    has_failed: bool,
    live: BTreeSet<(&'static str, usize)>,
    complaints: Vec<String>,
}

static JOURNAL: Mutex<Journal> = Mutex::new(Journal {
    calls: Vec::new(),
    fault: None,
    has_failed: false,
    live: BTreeSet::new(),
    complaints: Vec::new(),
});

type Observer = Arc<dyn Fn(&str, Words) + Send + Sync>;

static OBSERVER: Mutex<Option<Observer>> = Mutex::new(None);

/// Shows `observer` each call that a fake gets, before it is carried out, for as long as the result is kept. Unlike the
/// journal, it can follow the pointers among the arguments. It may make calls of its own.
#[must_use]
pub fn observe(observer: impl Fn(&str, Words) + Send + Sync + 'static) -> impl Sized {
    struct Observation;
    impl Drop for Observation {
        fn drop(&mut self) {
            // The observer is dropped after the lock, since what it owns may call a fake as it goes.
            let _observer = OBSERVER.lock().take();
        }
    }
    *OBSERVER.lock() = Some(Arc::new(observer));
    Observation
}

/// Makes one later call fail, or none.
pub fn arm(fault: Option<Fault>) {
    let mut journal = JOURNAL.lock();
    (journal.fault, journal.has_failed) = (fault, false);
}

pub fn has_failed() -> bool {
    JOURNAL.lock().has_failed
}

/// The calls since this was last asked.
pub fn take() -> Vec<Call> {
    mem::take(&mut JOURNAL.lock().calls)
}

/// How many calls of this name [`take`] would give.
pub fn count(name: &str) -> usize {
    JOURNAL.lock().calls.iter().filter(|call| call.name == name).count()
}

/// The rules that were broken, and the objects that are still there.
pub fn take_complaints() -> Vec<String> {
    let mut journal = JOURNAL.lock();
    let leaks = mem::take(&mut journal.live).into_iter().map(|(kind, handle)| format!("{kind} {handle:#x} leaked"));
    mem::take(&mut journal.complaints).into_iter().chain(leaks).collect()
}

/// Forgives the objects that are still there, for a program that abandons them on purpose.
pub fn excuse_leaks() {
    JOURNAL.lock().live.clear();
}

/// Notes a call, and gives the code that it must fail with.
pub(super) fn record(name: &'static str, words: Words) -> Option<usize> {
    let observer = OBSERVER.lock().clone();
    observer.inspect(|observer| observer(name, words));
    let call = Call { name, words, thread: thread_name() };
    let mut journal = JOURNAL.lock();
    journal.calls.push(call);
    let fault = journal.fault.as_mut().filter(|fault| fault.name == name)?;
    if fault.after > 0 {
        fault.after -= 1;
        return None;
    }
    journal.has_failed = true;
    journal.fault.take().map(|fault| fault.code as usize)
}

/// Notes a broken rule, unless `holds`. Gives `holds`.
pub(super) fn require(holds: bool, complaint: impl Display) -> bool {
    if !holds {
        JOURNAL.lock().complaints.push(complaint.to_string());
    }
    holds
}

pub(super) fn add(kind: &'static str, handle: usize) {
    JOURNAL.lock().live.insert((kind, handle));
}

pub(super) fn is_live(kind: &'static str, handle: usize) -> bool {
    JOURNAL.lock().live.contains(&(kind, handle))
}

pub(super) fn remove(kind: &'static str, handle: usize) {
    let was_live = JOURNAL.lock().live.remove(&(kind, handle));
    require(was_live, format_args!("{kind} {handle:#x} was released, but did not exist"));
}

/// The layer's threads are not this program's to Rust, so their names come from the system.
pub fn thread_name() -> String {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name has at most 16 bytes, with its NUL.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
