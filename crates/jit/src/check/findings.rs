//! What the workers of one launch find, and the watch on its time.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use cuvee_check::{Finding, Footprint, Kind, LaunchReport, Place};

use crate::source::KernelSource;
use crate::{Fault, FaultKind};

#[derive(Default)]
pub struct Findings {
    list: Mutex<Vec<Finding>>,
    footprint: Mutex<Footprint>,
    is_overdue: AtomicBool,
}

impl Findings {
    pub fn add(&self, finding: Finding) {
        self.list.lock().unwrap_or_else(PoisonError::into_inner).push(finding);
    }

    pub fn footprint(&self) -> MutexGuard<'_, Footprint> {
        self.footprint.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the launch has been stopped for taking too long.
    pub fn is_overdue(&self) -> bool {
        std::sync::atomic::fence(Ordering::Acquire);
        self.is_overdue.load(Ordering::Relaxed)
    }

    /// Runs a launch, and sets its `stop` flag if it outlasts `limit`.
    pub fn with_limit<T>(&self, limit: Duration, stop: &AtomicBool, launch: impl FnOnce() -> T) -> io::Result<T> {
        std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let watch = move || {
                if ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) && !stop.load(Ordering::Relaxed) {
                    self.is_overdue.store(true, Ordering::Relaxed);
                    stop.store(true, Ordering::Release);
                }
            };
            std::thread::Builder::new().name("cuvee-hang".to_owned()).spawn_scoped(scope, watch)?;
            Ok(launch())
        })
    }

    pub fn into_report(self, kernel: KernelSource<'_>, fault: Option<&Fault>) -> LaunchReport {
        let mut findings = self.list.into_inner().unwrap_or_else(PoisonError::into_inner);
        // A probe has seen a bad global address before its fault, and has said more about it.
        let is_seen = |new: &Finding| {
            let is_access = |it: &Finding| matches!(it.kind, Kind::Bounds | Kind::Freed);
            is_access(new) && findings.iter().any(|old| is_access(old) && old.place == new.place)
        };
        let last = fault.and_then(finding_for).filter(|new| !is_seen(new));
        findings.extend(last);

        // A read that races with its write is of unwritten memory whenever it happens to run first. That is one bug.
        let races = findings.iter().filter(|it| matches!(it.kind, Kind::Race | Kind::Async));
        let racing: BTreeSet<_> =
            races.flat_map(|it| it.other_place.iter().chain([&it.place])).map(Place::to_string).collect();
        let mut seen = BTreeSet::new();
        findings.retain(|it| {
            !(it.kind == Kind::Uninitialised && racing.contains(&it.place.to_string())) && seen.insert(it.identity())
        });

        let footprint = self.footprint.into_inner().unwrap_or_else(PoisonError::into_inner);
        let lines: BTreeSet<_> = footprint.runs().map(|run| run.line).collect();
        let places = lines.into_iter().map(|line| (line, kernel.place(line))).collect();
        LaunchReport { kernel: kernel.readable_name(), findings, footprint, places }
    }
}

fn finding_for(fault: &Fault) -> Option<Finding> {
    let kind = match fault.kind {
        FaultKind::IllegalAddress | FaultKind::Misaligned | FaultKind::StackOverflow => Kind::Bounds,
        FaultKind::Freed => Kind::Freed,
        FaultKind::StuckBarrier => Kind::Barrier,
        FaultKind::Hang => Kind::Hang,
        FaultKind::Trap | FaultKind::Assert | FaultKind::InvalidLaunch | FaultKind::Cancelled => return None,
    };
    Some(Finding {
        kind,
        kernel: fault.kernel.clone(),
        place: *fault.place.clone()?,
        other_place: None,
        other_command: None,
        block: Some(fault.block),
        thread: Some(fault.thread),
        labels: Vec::new(),
        message: fault.detail.clone(),
    })
}
