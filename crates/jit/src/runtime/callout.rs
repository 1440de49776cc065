//! The one way in which generated code calls the runtime.
//!
//! The code leaves each operand in a row of the arena, with an element for each lane. It then names a [`Callout`] and
//! the lanes to run it for, and finds the results in further rows. Code for one thread uses lane 0.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuvee_ptx::ir::ImageOp;
use cuvee_ssa::evaluate::evaluate;
use cuvee_ssa::{Arithmetic, Width};

use super::caller::Caller;
use super::services::Service;
use super::{Accesses, Cause};
use crate::FaultKind;
use crate::arena::{Arena, FIRST_RESULT_ROW, PADDED_THREADS, SPARE_GROUP};
use crate::fault::Failure;
use crate::lanes::bits;

/// One place in the code that calls the runtime.
pub struct Callout {
    pub line: u32,
    pub task: Task,
    pub arguments: Vec<Width>,
    pub results: Vec<Width>,
}

pub enum Task {
    Access(Accesses),
    /// Faults. It takes the value to blame.
    Raise(Cause),
    Evaluate(Arithmetic),
    Image(ImageOp),
    Service(Service),
    Probe(u32),
    /// Gives a group's running lanes the [spare elements](SPARE_GROUP) of these cells.
    CopyLanes(Vec<(usize, Width)>),
}

/// Runs a callout for the threads from `first_thread` on that have a bit in `lanes`. It records the first fault.
///
/// # Safety
/// Only generated code may call it, with its own arena and one of its own callouts.
pub unsafe extern "C" fn call(arena: *mut Arena, callout: *const Callout, first_thread: usize, lanes: u64) {
    // SAFETY: the callout is one of the calling code's own, which `Code` keeps for as long as that code lives.
    let callout = unsafe { &*callout };
    if let Task::CopyLanes(cells) = &callout.task {
        for &(cell, width) in cells {
            // SAFETY: the code names cells of its own arena, which have an element for each thread and the spare ones.
            unsafe {
                match width {
                    Width::B64 => copy_lanes::<u64>(arena.byte_add(cell).cast(), first_thread, lanes),
                    _ => copy_lanes::<u32>(arena.byte_add(cell).cast(), first_thread, lanes),
                }
            }
        }
        return;
    }
    // SAFETY: the arena is that of the code, which does not run meanwhile.
    let mut caller = unsafe { Caller::new(arena, first_thread) };
    caller.line = callout.line;
    let outcome = catch_unwind(AssertUnwindSafe(|| callout.run(&mut caller, lanes as u32)));
    if let Err(failure) =
        outcome.unwrap_or_else(|_| Err((FaultKind::Trap, "the runtime panicked in a call".to_owned())))
    {
        caller.fail(failure);
    }
}

/// # Safety
/// `cell` must point to a cell of `T`, which nothing else uses meanwhile.
unsafe fn copy_lanes<T: Copy>(cell: *mut [T; PADDED_THREADS], first_thread: usize, lanes: u64) {
    // SAFETY: `cell` points to a whole cell of `T`, to which this is the only reference.
    let cell = unsafe { &mut *cell };
    bits(lanes as u32).for_each(|lane| cell[first_thread + lane] = cell[SPARE_GROUP + lane]);
}

impl Callout {
    fn run(&self, caller: &mut Caller<'_, '_>, mut lanes: u32) -> Result<(), Failure> {
        match self.task {
            Task::Access(ref accesses) => return caller.access(accesses, lanes),
            Task::Probe(number) => {
                caller.probe(number, lanes);
                return Ok(());
            }
            Task::Image(op) => lanes = caller.use_image_together(op, lanes),
            _ => {}
        }
        let first_thread = caller.thread;
        for lane in bits(lanes) {
            caller.thread = first_thread + lane;
            // The results take the place of the first arguments.
            let mut words = [0; FIRST_RESULT_ROW];
            for ((word, row), &width) in words.iter_mut().zip(&caller.arena.rows).zip(&self.arguments) {
                *word = row.get(width, lane);
            }
            match self.task {
                Task::Raise(cause) => return Err(caller.explain(cause, words[0])),
                Task::Evaluate(ref arithmetic) => words[0] = evaluate(arithmetic, [words[0], words[1], words[2]]),
                Task::Image(op) => caller.use_image(op, &mut words[..self.arguments.len().max(self.results.len())])?,
                Task::Service(service) => words[0] = service(caller, &words)?,
                Task::Access(_) | Task::Probe(_) | Task::CopyLanes(_) => {}
            }
            for ((row, &width), word) in caller.arena.rows[FIRST_RESULT_ROW..].iter_mut().zip(&self.results).zip(words)
            {
                row.set(width, lane, word);
            }
        }
        Ok(())
    }
}
