//! The threads that run a launch's blocks.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cuvee_check::LaunchReport;

use crate::check::Findings;
use crate::float_state::DefaultFloatState;
use crate::runtime::{Block, Progress, Run};
use crate::{Fault, FaultKind, Kernel, Launch};

/// The most blocks that one thread keeps under way, for kernels whose blocks wait for later ones.
const MAX_RESIDENT_BLOCKS: usize = 128;
/// How long a thread's blocks may all poll before it starts another.
const PATIENCE: Duration = Duration::from_millis(1);

/// A pool of named threads, started when first needed and joined on drop. Many threads may launch at once.
pub struct Workers {
    pool: Arc<Pool>,
    helpers: OnceLock<Vec<JoinHandle<()>>>,
}

struct Pool {
    threads: usize,
    state: Mutex<State>,
    job_posted: Condvar,
    helper_left: Condvar,
}

#[derive(Default)]
struct State {
    jobs: Vec<Posting>,
    #[expect(clippy::vec_box, reason = "a block is large, and moves once for each that runs")]
    spare_blocks: Vec<Box<Block>>,
    launches: u64,
    cancelled: bool,
    closing: bool,
}

/// A launch under way.
struct Posting {
    /// The true lifetime is that of the `launch` call, which removes the posting before it returns, and only once no
    /// helper is left in it.
    job: &'static Job<'static>,
    helpers: usize,
    wants_help: bool,
}

struct Job<'a> {
    run: Run<'a>,
    blocks: u64,
    /// How many blocks a thread takes at once.
    batch: u64,
    /// Blocks start in order, so one that waits for an earlier one never waits for a block that has no thread.
    next_block: AtomicU64,
    fault: OnceLock<Fault>,
}

impl Workers {
    /// A launch runs on up to `threads` threads. The one that calls [`launch`](Self::launch) counts as one of them.
    pub fn new(threads: usize) -> Self {
        let pool = Pool {
            threads: threads.max(1),
            state: Mutex::default(),
            job_posted: Condvar::new(),
            helper_left: Condvar::new(),
        };
        Self { pool: Arc::new(pool), helpers: OnceLock::new() }
    }

    /// Runs the kernel to its end or to its first fault. It needs no more than 1 MiB of stack.
    pub fn launch(&self, kernel: &Kernel, launch: &Launch<'_>) -> Result<(), Fault> {
        self.run(kernel, launch, &Findings::default())
    }

    /// The same, for a kernel that was loaded [with the checker](crate::Options::with_checker). A fault that is one of
    /// the checker's kinds is among the findings too.
    pub fn check(&self, kernel: &Kernel, launch: &Launch<'_>) -> (Result<(), Fault>, LaunchReport) {
        let findings = Findings::default();
        let outcome = self.run(kernel, launch, &findings);
        let report = findings.into_report(kernel.source(), outcome.as_ref().err());
        (outcome, report)
    }

    fn run(&self, kernel: &Kernel, launch: &Launch<'_>, findings: &Findings) -> Result<(), Fault> {
        let (pool, stop) = (&*self.pool, AtomicBool::new(false));
        let invalid = |detail| Fault::of_launch(kernel.source(), FaultKind::InvalidLaunch, detail);
        let blocks = launch.count_blocks(kernel.info()).map_err(invalid)?;
        let program = kernel.program(launch.block).map_err(|error| invalid(error.to_string()))?;
        let processors = pool.threads as u32;
        let run = Run { kernel: kernel.source(), program, launch, grid_id: 0, processors, stop: &stop, findings };
        let Some(probes) = &program.probes else { return self.run_blocks(run, blocks) };
        let watched = findings.with_limit(probes.hang_limit, &stop, || self.run_blocks(run, blocks));
        watched.map_err(|error| invalid(format!("cannot start the thread that watches for a hang: {error}")))?
    }

    fn run_blocks(&self, mut run: Run<'_>, blocks: u64) -> Result<(), Fault> {
        let (pool, program, stop) = (&*self.pool, run.program, run.stop);
        let wants_help = blocks > 1 && pool.threads > 1;
        if wants_help {
            self.helpers.get_or_init(|| self.start_helpers());
        }
        // A block that polls may be waiting for the one before it, which would then sit in another thread's batch.
        let batch = if program.polls { 1 } else { (blocks / (128 * pool.threads as u64)).clamp(1, 64) };

        let mut state = pool.lock();
        state.launches += 1;
        run.grid_id = state.launches;
        stop.store(state.cancelled, Ordering::Relaxed);
        let job = Job { run, blocks, batch, next_block: AtomicU64::new(0), fault: OnceLock::new() };
        // SAFETY: only the lifetimes change. `work` does not unwind, so `withdraw` runs before they end.
        let posted = unsafe { std::mem::transmute::<&Job<'_>, &'static Job<'static>>(&job) };
        state.jobs.push(Posting { job: posted, helpers: 0, wants_help });
        drop(state);
        if wants_help {
            (1..blocks.min(pool.threads as u64)).for_each(|_| pool.job_posted.notify_one());
        }
        pool.work(&job, 0);
        pool.withdraw(&job);

        match job.fault.get() {
            Some(fault) => Err(fault.clone()),
            // A launch that was overdue and has no fault has ended just in time.
            None if stop.load(Ordering::Relaxed) && !job.run.findings.is_overdue() => {
                Err(job.run.fault(FaultKind::Cancelled, "it was cancelled".to_owned()))
            }
            None => Ok(()),
        }
    }

    /// Ends every running and future launch with [`FaultKind::Cancelled`](crate::FaultKind::Cancelled), even one that
    /// spins on memory. It is for shutdown.
    pub fn cancel(&self) {
        let mut state = self.pool.lock();
        state.cancelled = true;
        state.jobs.iter().for_each(|posting| posting.job.run.stop.store(true, Ordering::Relaxed));
    }

    /// A thread that cannot be started only makes launches slower.
    fn start_helpers(&self) -> Vec<JoinHandle<()>> {
        let start = |index: usize| {
            let pool = Arc::clone(&self.pool);
            std::thread::Builder::new().name(format!("cuvee-soft-{index}")).spawn(move || pool.help(index as u32)).ok()
        };
        (1..self.pool.threads).map_while(start).collect()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.pool.lock().closing = true;
        self.pool.job_posted.notify_all();
        for helper in self.helpers.take().into_iter().flatten() {
            // A helper catches its own panics.
            _ = helper.join();
        }
    }
}

impl State {
    fn position(&self, job: &Job<'_>) -> Option<usize> {
        self.jobs.iter().position(|posting| posting.job.run.grid_id == job.run.grid_id)
    }
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn help(&self, processor: u32) {
        let mut state = self.lock();
        while !state.closing {
            let open = state.jobs.iter_mut().filter(|posting| posting.wants_help);
            let Some(posting) = open.min_by_key(|posting| posting.helpers) else {
                state = self.job_posted.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            posting.helpers += 1;
            let job = posting.job;
            drop(state);
            self.work(job, processor);
            state = self.lock();
            if let Some(index) = state.position(job) {
                state.jobs[index].helpers -= 1;
                state.jobs[index].wants_help = false;
            }
            self.helper_left.notify_all();
        }
    }

    /// Waits until no helper is in the job, and removes its posting.
    fn withdraw(&self, job: &Job<'_>) {
        let mut state = self.lock();
        while let Some(index) = state.position(job) {
            state.jobs[index].wants_help = false;
            if state.jobs[index].helpers == 0 {
                state.jobs.remove(index);
            } else {
                state = self.helper_left.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Runs blocks until the job has none left to start. A fault stops the other threads too.
    fn work(&self, job: &Job<'_>, processor: u32) {
        let _float_state = DefaultFloatState::enter();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.run_blocks(job, processor)));
        let panicked = |_| Err(job.run.fault(FaultKind::Trap, "the runtime panicked".to_owned()));
        if let Err(fault) = outcome.unwrap_or_else(panicked) {
            job.fault.get_or_init(|| fault);
            job.run.stop.store(true, Ordering::Relaxed);
        }
    }

    fn run_blocks(&self, job: &Job<'_>, processor: u32) -> Result<(), Fault> {
        let (mut batch, mut exhausted) = (0..0, false);
        let mut spare = self.lock().spare_blocks.pop();
        // The blocks that are under way but poll, and since when none has started.
        let (mut resident, mut waiting_since) = (VecDeque::new(), None::<Instant>);
        // The blocks of a cooperative launch are known to wait for each other. A thread takes its share without delay,
        // and goes on to all the others if no thread comes for them.
        let is_cooperative = job.run.launch.workspace.is_some();
        let share = job.blocks.div_ceil(self.threads as u64) as usize;
        let (at_once, at_most) = if is_cooperative { (share, usize::MAX) } else { (1, MAX_RESIDENT_BLOCKS) };
        loop {
            let impatient = waiting_since.is_some_and(|since| since.elapsed() > PATIENCE);
            let has_room = resident.len() < at_once || (impatient && resident.len() < at_most);
            let mut started = None;
            if has_room && !exhausted {
                waiting_since = None;
                // The memory comes first, so that a block that cannot have any is not taken from the other threads.
                let mut block = spare.take().unwrap_or_default();
                match block.set_up(&job.run) {
                    Ok(()) => {
                        if batch.is_empty() {
                            let first = job.next_block.fetch_add(job.batch, Ordering::Relaxed);
                            batch = first..(first + job.batch).min(job.blocks);
                        }
                        let index = batch.next().inspect(|&index| block.start(&job.run, index, processor));
                        exhausted = index.is_none();
                        *(if exhausted { &mut spare } else { &mut started }) = Some(block);
                    }
                    // Those under way may yet finish without it.
                    Err(_) if !resident.is_empty() && !is_cooperative => {}
                    Err(error) => {
                        let detail = format!("the host has no memory for a block: {error}");
                        return Err(job.run.fault(FaultKind::InvalidLaunch, detail));
                    }
                }
            }
            let Some(mut block) = started.or_else(|| resident.pop_front()) else { break };
            match block.resume(&job.run)? {
                Progress::Finished => spare = Some(block),
                Progress::Stopped => break,
                Progress::Polling => {
                    resident.push_back(block);
                    waiting_since.get_or_insert_with(Instant::now);
                    std::thread::yield_now();
                }
            }
        }
        if let Some(mut block) = spare {
            block.end_launch(&job.run);
            let mut state = self.lock();
            if state.spare_blocks.len() <= self.threads {
                state.spare_blocks.push(block);
            }
        }
        Ok(())
    }
}
