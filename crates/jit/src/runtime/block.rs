//! The host memory in which blocks run, one after another.

use std::io;

use memmap2::{MmapMut, MmapOptions};

use super::caller::{Holds, Host};
use super::run::{Run, unravel};
use super::scheduler::{Halt, Machine, Progress, Scheduler};
use crate::arena::Arena;
use crate::check::Shadow;
use crate::{Fault, FaultKind, MAX_SHARED_BYTES};

/// Zeroed pages that take up memory only once they are touched.
#[derive(Default)]
struct Pages(Option<MmapMut>);

impl Pages {
    /// The start of at least `bytes`. What they held is lost if they have to grow.
    fn reserve(&mut self, bytes: u64) -> io::Result<*mut u8> {
        let pages = match self.0.take().filter(|pages| pages.len() as u64 >= bytes) {
            Some(pages) => pages,
            None => MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon()?,
        };
        Ok(self.0.insert(pages).as_mut_ptr())
    }
}

/// Room for one block at a time. It is kept between launches.
#[derive(Default)]
pub struct Block {
    arena: Pages,
    stacks: Pages,
    scheduler: Scheduler,
    holds: Holds,
    /// If the checker is on.
    shadow: Option<Box<Shadow>>,
    /// The launch that the arena is set up for.
    grid_id: Option<u64>,
}

impl Block {
    /// Gets ready to run the block with this linear index, in the launch that it is [set up](Self::set_up) for.
    pub fn start(&mut self, run: &Run<'_>, index: u64, processor: u32) {
        assert_eq!(self.grid_id, Some(run.grid_id), "a block starts only in the launch that it is set up for");
        // SAFETY: the pages hold an arena, and no code runs in it while `self` is borrowed.
        let arena = unsafe { &mut *self.arena_pointer() };
        arena.block_id = unravel(index, run.launch.grid);
        arena.processor_id = processor;
        if self.holds.has_many() {
            self.holds.release(&mut arena.cache);
        }
        let (program, threads) = (run.program, run.threads());
        if program.stack_bytes != 0 || program.control_bytes != 0 {
            arena.stack_top[..threads].fill(program.frame_bytes);
            arena.control_top[..threads].fill(0);
        }
        self.shadow.iter_mut().for_each(|shadow| shadow.start_block());
        self.scheduler.start(program, threads);
    }

    fn arena_pointer(&mut self) -> *mut Arena {
        self.arena.0.as_mut().map_or(std::ptr::null_mut(), |pages| pages.as_mut_ptr().cast())
    }

    /// Makes room for the blocks of a launch, unless it has already.
    pub fn set_up(&mut self, run: &Run<'_>) -> io::Result<()> {
        if self.grid_id == Some(run.grid_id) {
            return Ok(());
        }
        let (program, launch, threads) = (run.program, run.launch, run.threads());
        self.grid_id = None;
        let pages = self.arena.reserve(size_of::<Arena>() as u64 + program.cell_bytes)?;
        // SAFETY: the pages are large enough and aligned, any bytes make a valid arena, and `self` is borrowed.
        let arena = unsafe { &mut *pages.cast::<Arena>() };
        self.holds.release(&mut arena.cache);
        if arena.block_size != launch.block {
            for thread in 0..threads {
                let id = unravel(thread as u64, launch.block);
                (0..3).for_each(|axis| arena.thread_id[axis][thread] = id[axis]);
            }
        }
        (arena.block_size, arena.grid_size) = (launch.block, launch.grid);
        (arena.grid_id, arena.processor_count) = (run.grid_id, run.processors);
        arena.has_faulted = 0;
        arena.grid_workspace = launch.workspace.map_or([0; 2], |it| [it.address as u32, (it.address >> 32) as u32]);
        let bytes = run.kernel.info().parameter_bytes as usize;
        arena.arguments.0[..bytes].copy_from_slice(&launch.arguments[..bytes]);
        arena.dynamic_shared_bytes = launch.dynamic_shared_bytes;
        arena.shared_bytes = (program.dynamic_shared_offset + launch.dynamic_shared_bytes).min(MAX_SHARED_BYTES + 4096);
        arena.trampoline = program.code.trampoline;
        arena.stop = run.stop;

        (arena.stack_bytes, arena.control_bytes) = (program.stack_bytes, program.control_bytes);
        if program.stack_bytes != 0 || program.control_bytes != 0 {
            // An odd number of cache lines apart, the threads' stacks do not compete for the same sets.
            arena.control_stride = u64::from(program.control_bytes.div_ceil(64) | 1) * 64;
            let (align, count) =
                (u64::from(program.frame_align.max(64)), u64::from((threads as u32 - 1).min(program.stack_mask)) + 1);
            let (frames, controls) = (count * u64::from(program.stack_stride), count * arena.control_stride);
            arena.stacks = (self.stacks.reserve(align + frames + controls)? as u64).next_multiple_of(align);
            arena.controls = arena.stacks + frames;
        }
        self.shadow = program.probes.as_ref().map(|probes| Box::new(Shadow::new(probes, threads, arena.shared_bytes)));
        self.grid_id = Some(run.grid_id);
        Ok(())
    }

    /// Runs the block that [`start`](Self::start) chose, for the same launch.
    pub fn resume(&mut self, run: &Run<'_>) -> Result<Progress, Fault> {
        assert_eq!(self.grid_id, Some(run.grid_id), "a block runs only in the launch that started it");
        let arena = self.arena_pointer();
        let mut host = Host { run, holds: &mut self.holds, shadow: self.shadow.as_deref_mut(), failure: None };
        // SAFETY: `set_up` made the arena fit this launch, whose kernel and stop flag `run` keeps alive. `host`
        // outlives the machine, which is all that runs code.
        let mut machine = unsafe {
            (*arena).host = (&raw mut host).cast();
            Machine::new(arena, run.program, run.stop)
        };
        let failure = match self.scheduler.run(&mut machine) {
            Ok(Progress::Stopped) if run.findings.is_overdue() => None,
            Ok(progress) => return Ok(progress),
            Err(Halt::Stuck) => None,
            Err(Halt::Faulted) => Some(host.failure.expect("a callout has recorded the fault")),
        };
        // SAFETY: the machine is not used again.
        let arena = unsafe { &*arena };
        let groups = self.scheduler.whereabouts(arena, &run.program.code.steps, run.kernel);
        let mut places: Vec<_> = groups.iter().map(|group| group.text.as_str()).collect();
        let (line, thread) = groups.first().map_or((0, 0), |group| (group.line, group.thread));
        let hang = |places: &[&str]| {
            let limit = run.program.probes.as_ref().map(|probes| probes.hang_limit).unwrap_or_default();
            (FaultKind::Hang, format!("the launch has run for {limit:?}, and is stopped: {}", places.join("; ")))
        };
        let (line, thread, (kind, detail)) = match failure {
            Some((line, thread, (FaultKind::Cancelled, _))) if run.findings.is_overdue() => {
                places.insert(0, "this thread is in a loop");
                (line, thread, hang(&places))
            }
            Some(failure) => failure,
            None if groups.is_empty() => return Ok(Progress::Finished),
            None if run.findings.is_overdue() => (line, thread, hang(&places)),
            None => {
                let detail = format!("a barrier can never complete: {}", places.join("; "));
                (line, thread, (FaultKind::StuckBarrier, detail))
            }
        };
        let (place, thread) = (Some(Box::new(run.kernel.place(line))), run.thread_id(thread));
        Err(Fault { place, block: arena.block_id, thread, ..run.fault(kind, detail) })
    }

    /// Lets go of the allocations that the launch used.
    pub fn end_launch(&mut self, run: &Run<'_>) {
        if let Some(mut shadow) = self.shadow.take() {
            shadow.touched.hand_over(run.findings);
        }
        if self.grid_id.take().is_some() {
            // SAFETY: the pages hold an arena, and no code runs in it while `self` is borrowed.
            let arena = unsafe { &mut *self.arena_pointer() };
            self.holds.release(&mut arena.cache);
        }
    }
}
