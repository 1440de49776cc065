//! What the cases share: kernels and shaders, a ready device, and ways to state what is expected.

pub mod bindings;
pub mod blocks;
pub mod canvas;
pub mod chain;
pub mod cuda;
mod forms;
pub mod gpu;
pub mod heaps;
mod instruction;
pub mod picture;
pub mod probe;
pub mod process;
mod rig;
pub mod texels;
pub mod window;

use std::fmt::{Debug, Display};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use cuvee_client::{Adapter, result_of, vk};

pub(crate) use self::forms::for_each;
pub use self::rig::{CELLS, Rig, StepConstants, expect_steps, step_args, step_shape, stepped, take_step};
use crate::verdict::Stop;

/// How long a case waits for work that should end at once. Generous, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Ends a case that cannot be tried here. What Cuvee lacks or declines is no reason for that, but for `refused`.
pub fn skip(reason: impl Display) -> anyhow::Error {
    Stop::Skip(reason.to_string()).into()
}

/// Ends a case whose valid work was declined.
pub fn refused(reason: impl Display) -> anyhow::Error {
    Stop::Refused(reason.to_string()).into()
}

/// Skips the case unless `condition` holds.
pub fn require(condition: bool, reason: impl Display) -> Result<()> {
    if condition { Ok(()) } else { Err(skip(reason)) }
}

/// Whether it is a lavapipe under `LP_NATIVE_VECTOR_WIDTH=512`.
fn is_wide_lavapipe(adapter: &Adapter) -> bool {
    adapter.name().contains(", 512 bits)")
}

pub fn expect_eq<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    ensure!(found == expected, "{what} is {found:?}, but should be {expected:?}");
    Ok(())
}

pub fn expect_lost<T>(what: &str, result: Result<T>) -> Result<()> {
    let found = result.err().map(|error| result_of(&error).ok_or(error)).transpose()?;
    expect_eq(&format!("the error of {what}"), found, Some(vk::Result::ERROR_DEVICE_LOST))
}

/// Compares two lists, and names the first difference.
pub fn expect_same<T: PartialEq + Debug>(what: &str, found: &[T], expected: &[T]) -> Result<()> {
    expect_eq(&format!("the length of {what}"), found.len(), expected.len())?;
    let mut wrong = (0..found.len()).filter(|&index| found[index] != expected[index]);
    let Some(first) = wrong.next() else { return Ok(()) };
    let count = wrong.count() + 1;
    expect_eq(&format!("{count} of {} differ: {what}[{first}]", found.len()), &found[first], &expected[first])
}

/// Whether a message names a fact, in any letter case. `a|b` accepts either wording. A number must stand whole,
/// with or without separators.
pub fn mentions(message: &str, fact: &str) -> bool {
    let message = message.to_lowercase().replace(',', "");
    fact.to_lowercase().split('|').any(|wording| match wording.parse::<u64>() {
        Ok(_) => message.split(|it: char| !it.is_ascii_digit()).any(|number| number == wording),
        Err(_) => message.contains(wording),
    })
}

/// Runs `work` on `count` threads at once, each with its number, and returns the first error.
pub fn on_threads(count: u32, work: impl Fn(u32) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || work(number))).collect();
        threads.into_iter().try_for_each(joined)
    })
}

/// Runs `work` on a thread whose stack has only `bytes`.
pub fn on_small_stack(bytes: usize, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| joined(thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work)?))
}

fn joined(thread: thread::ScopedJoinHandle<'_, Result<()>>) -> Result<()> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_not_found_inside_a_longer_one() {
        assert!(mentions("the limit is 65,535.", "65535"));
        assert!(!mentions("the limit is 1024", "2"));
    }

    #[test]
    fn either_wording_of_a_fact_will_do() {
        assert!(mentions("the Checksum is wrong", "damaged|checksum"));
        assert!(!mentions("it failed", "damaged|checksum"));
    }

    #[test]
    fn a_difference_between_lists_is_located() {
        let error = expect_same("cells", &[1, 2, 3], &[1, 5, 6]).unwrap_err();
        assert_eq!(error.to_string(), "2 of 3 differ: cells[1] is 2, but should be 5");
    }
}
