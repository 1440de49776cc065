//! Finds a launch and another command that use the same bytes with nothing to order them.
//!
//! A CPU driver has one queue, so the commands form one sequence, numbered as they are submitted. A barrier, a
//! semaphore's wait or a wait of the host raises a *floor*: all later commands come after those below it. A launch has
//! no pipeline stage, so any barrier will do, whatever its masks.

use std::{collections::VecDeque, sync::Arc};

use ash::vk;
use cuvee_check::{Conflict, Finding, Footprint, Kind, LaunchReport, Place, Use};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::{Labels, Resources};

/// A command is compared with this many before it at most, which keeps the cost linear.
const WINDOW: usize = 1024;

/// A copy or a fill.
pub struct Transfer {
    pub command: &'static str,
    pub footprint: Footprint,
}

/// What a command buffer does, as far as it matters here.
#[derive(Clone)]
pub enum Step {
    Barrier,
    Transfer(Arc<Transfer>, Labels),
    Launch(Labels),
}

struct Command {
    number: u64,
    floor: u64,
    labels: Labels,
    work: Work,
}

enum Work {
    Transfer(Arc<Transfer>),
    /// `None` until it has run.
    Launch(Option<LaunchReport>),
}

#[derive(Default)]
pub struct CommandOrder {
    queue: vk::Queue,
    submitted: u64,
    floor: u64,
    /// From the first launch that has not run.
    waiting: VecDeque<Command>,
    /// Those before it that a later command may not be ordered after.
    recent: VecDeque<Command>,
    /// For each signal, how many commands come before it.
    fences: FxHashMap<vk::Fence, u64>,
    binaries: FxHashMap<vk::Semaphore, u64>,
    timelines: FxHashMap<vk::Semaphore, VecDeque<(u64, u64)>>,
}

impl CommandOrder {
    /// Commands on different queues are not compared.
    pub fn use_queue(&mut self, queue: vk::Queue) {
        if std::mem::replace(&mut self.queue, queue) != queue {
            self.order_all();
        }
    }

    pub fn submit(&mut self, step: Step) {
        let (labels, work) = match step {
            Step::Barrier => return self.order_all(),
            Step::Transfer(transfer, labels) => (labels, Work::Transfer(transfer)),
            Step::Launch(labels) => (labels, Work::Launch(None)),
        };
        self.waiting.push_back(Command { number: self.submitted, floor: self.floor, labels, work });
        self.submitted += 1;
    }

    /// A submission has failed, so its commands from `first` on will never run.
    pub fn retract(&mut self, first: u64) {
        self.waiting.retain(|command| command.number < first);
        self.order_all();
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    pub fn order_all(&mut self) {
        self.floor = self.submitted;
    }

    /// A signal that no submission is known to send may come after anything.
    fn order_before(&mut self, signal: Option<u64>) {
        self.floor = self.floor.max(signal.unwrap_or(self.submitted));
    }

    pub fn add_timeline(&mut self, semaphore: vk::Semaphore) {
        self.timelines.insert(semaphore, VecDeque::new());
    }

    pub fn remove_semaphore(&mut self, semaphore: vk::Semaphore) {
        self.timelines.remove(&semaphore);
        self.binaries.remove(&semaphore);
    }

    pub fn signal(&mut self, (semaphore, value): (vk::Semaphore, u64)) {
        let Some(signals) = self.timelines.get_mut(&semaphore) else {
            self.binaries.insert(semaphore, self.submitted);
            return;
        };
        // Signals that order nothing beyond the floor, or nothing that another does not, are one.
        while signals.pop_back_if(|last| last.1 == self.submitted).is_some() {}
        signals.push_back((value, self.submitted));
        while signals.get(1).is_some_and(|second| second.1 <= self.floor) || signals.len() > WINDOW {
            signals.pop_front();
        }
    }

    /// A queue or the host waits for a semaphore.
    pub fn wait(&mut self, (semaphore, value): (vk::Semaphore, u64)) {
        let signal = match self.timelines.get(&semaphore) {
            Some(_) if value == 0 => return,
            Some(signals) => signals.iter().find(|signal| signal.0 >= value).map(|signal| signal.1),
            None => self.binaries.remove(&semaphore),
        };
        self.order_before(signal);
    }

    pub fn signal_fence(&mut self, fence: vk::Fence) {
        if self.fences.len() > WINDOW {
            self.fences.clear();
        }
        self.fences.insert(fence, self.submitted);
    }

    pub fn wait_for_fence(&mut self, fence: vk::Fence) {
        let signal = self.fences.remove(&fence);
        self.order_before(signal);
    }

    /// Launches run in the order of their submission.
    pub(super) fn launch_ended(&mut self, report: LaunchReport) {
        // The launches of a submission that failed halfway may run after all, and their findings still count.
        if !self.waiting.iter().any(|command| command.footprint().is_none()) {
            self.order_all();
            self.submit(Step::Launch(Labels::new()));
        }
        if let Some(command) = self.waiting.iter_mut().find(|command| command.footprint().is_none()) {
            command.work = Work::Launch(Some(report));
        }
    }

    /// Gives the findings of the commands whose footprints have become known.
    pub(super) fn advance(&mut self, resources: &RwLock<Resources>) -> Vec<Finding> {
        let mut findings = Vec::new();
        while let Some(mut command) = self.waiting.pop_front_if(|command| command.footprint().is_some()) {
            if let Work::Launch(Some(report)) = &mut command.work {
                let labels = || command.labels.iter().map(ToString::to_string).collect();
                findings.extend(report.findings.drain(..).map(|finding| Finding { labels: labels(), ..finding }));
            }
            while self.recent.front().is_some_and(|old| old.number < command.floor) || self.recent.len() > WINDOW {
                self.recent.pop_front();
            }
            let mut others = Vec::new();
            for earlier in self.recent.iter().rev() {
                if !others.contains(&earlier.name())
                    && let Some(finding) = compare([earlier, &command], resources)
                {
                    findings.push(finding);
                    others.push(earlier.name());
                }
            }
            self.recent.push_back(command);
        }
        findings
    }
}

impl Command {
    fn footprint(&self) -> Option<&Footprint> {
        match &self.work {
            Work::Transfer(transfer) => Some(&transfer.footprint),
            Work::Launch(report) => report.as_ref().map(|report| &report.footprint),
        }
    }

    fn name(&self) -> &str {
        match &self.work {
            Work::Transfer(transfer) => transfer.command,
            Work::Launch(report) => report.as_ref().map_or("", |report| &report.kernel),
        }
    }

    fn is_launch(&self) -> bool {
        matches!(self.work, Work::Launch(_))
    }

    fn place(&self, line: u32) -> Option<Place> {
        let Work::Launch(Some(report)) = &self.work else { return None };
        report.places.get(&line).cloned()
    }
}

/// The finding is that of the later command, if that is a launch. Two transfers are the validation layer's business.
fn compare([earlier, later]: [&Command; 2], resources: &RwLock<Resources>) -> Option<Finding> {
    let (own, other, when) = match (earlier.is_launch(), later.is_launch()) {
        (_, true) => (later, earlier, "earlier"),
        (true, false) => (earlier, later, "later"),
        (false, false) => return None,
    };
    let Conflict { address, sides: [(ours, line), (theirs, other_line)] } =
        own.footprint()?.conflict(other.footprint()?)?;
    let (verb, other_place) = (|how: Use| if how.writes() { "writes" } else { "reads" }, other.place(other_line));
    let mut what = match &other_place {
        Some(place) => format!("the {when} launch of `{}` {} at {place}", other.name(), verb(theirs)),
        None => format!("the {when} {} {}", other.name(), verb(theirs)),
    };
    if other.labels != own.labels && !other.labels.is_empty() {
        what += &format!(" (inside `{}`)", other.labels.join("` > `"));
    }
    let byte = resources.read().name_byte(address);
    Some(Finding {
        kind: Kind::Order,
        kernel: own.name().to_owned(),
        place: own.place(line)?,
        other_place,
        other_command: Some(other.name().to_owned()),
        block: None,
        thread: None,
        labels: own.labels.iter().map(ToString::to_string).collect(),
        message: format!("it {} {byte}, which {what}, with no barrier or semaphore between them", verb(ours)),
    })
}
