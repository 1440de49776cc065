//! Keeps the layer's threads out of the drivers while the process exits with a device alive.
//!
//! The drivers tear themselves down in `atexit` handlers and destructors, and a call after that may crash. Ours is
//! registered later than theirs, so it runs first, and stops our threads. A program's own handler may still go on to
//! wait for its device, and would wait for a relay in vain, so a call that submits, waits or polls lets the threads go.

use std::{
    process,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// A thread that is in a driver for longer than this is waiting for a kernel, and must not hold up the exit.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// Changed only under the lock of `IN_DRIVERS`.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many of our threads may be calling a driver.
static IN_DRIVERS: Mutex<usize> = Mutex::new(0);
static CHANGED: Condvar = Condvar::new();
/// The process that registered the handler. A forked child inherits the handler, but none of the threads.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Runs work that calls a driver from one of our threads. It does not start while the process is exiting.
pub fn guarded<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            leave();
        }
    }
    enter();
    let _leave = Leave;
    work()
}

/// Inside [`guarded`], runs a wait that an exit should not sit out. It does not return while the process is exiting.
pub fn long_wait<T>(wait: impl FnOnce() -> T) -> T {
    leave();
    let result = wait();
    enter();
    result
}

/// Inside [`guarded`], stops here while the process is exiting.
pub fn checkpoint() {
    long_wait(|| ());
}

/// Registers the handler. Call it before starting a thread, when the drivers have been loaded.
pub fn watch() {
    OWNER.get_or_init(|| {
        // SAFETY: the library is never unloaded, so the handler stays callable. If this fails, there is no handler.
        unsafe { libc::atexit(stop_threads) };
        process::id()
    });
}

/// The program is about to depend on the progress of our threads.
#[inline]
pub fn resume() {
    if IS_EXITING.load(Relaxed) {
        let _changing = IN_DRIVERS.lock();
        IS_EXITING.store(false, Relaxed);
        CHANGED.notify_all();
    }
}

extern "C" fn stop_threads() {
    if OWNER.get() == Some(&process::id()) {
        let mut in_drivers = IN_DRIVERS.lock();
        IS_EXITING.store(true, Relaxed);
        CHANGED.wait_while_for(&mut in_drivers, |count| *count > 0, LONGEST_WAIT);
    }
}

fn enter() {
    let mut in_drivers = IN_DRIVERS.lock();
    CHANGED.wait_while(&mut in_drivers, |_| IS_EXITING.load(Relaxed));
    *in_drivers += 1;
}

fn leave() {
    *IN_DRIVERS.lock() -= 1;
    CHANGED.notify_all();
}
