//! Locks that keep the layer clear of faults in the software below it.

use std::cell::Cell;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Workaround "NVX lock order", for NVIDIA's driver 580. With `VK_NVX_binary_import` on, the Vulkan driver and libcuda
/// call each other, each holding a global lock. A thread that makes or destroys a module then deadlocks with one that
/// makes or destroys a device. So calls of the two kinds take turns.
///
/// A layer below may make a helper device inside such a call, and that call comes through here again. It must not wait
/// for the outer one, so any number of calls of one kind share a turn, and a thread that has a turn never waits.
pub struct NvxTurn {
    is_outermost: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NvxCall {
    ModuleOrFunction,
    Device,
}

/// The kind whose turn it is, and the number of its calls that are under way.
static TURN: Mutex<(NvxCall, usize)> = Mutex::new((NvxCall::Device, 0));
static TURN_ENDED: Condvar = Condvar::new();

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

impl NvxTurn {
    pub fn take(kind: NvxCall) -> Self {
        let is_outermost = !HAS_TURN.replace(true);
        if is_outermost {
            let mut turn = TURN.lock();
            TURN_ENDED.wait_while(&mut turn, |&mut (current, calls)| calls > 0 && current != kind);
            *turn = (kind, turn.1 + 1);
        }
        Self { is_outermost }
    }
}

impl Drop for NvxTurn {
    fn drop(&mut self) {
        if self.is_outermost {
            HAS_TURN.set(false);
            TURN.lock().1 -= 1;
            TURN_ENDED.notify_all();
        }
    }
}

/// Workaround "signal beside submit", for Khronos's validation layer 1.4.341. Its synchronisation checks crash when a
/// host signal, such as the relay's, races with a submission.
pub struct SignalsApartFromSubmits(Option<Mutex<()>>);

impl SignalsApartFromSubmits {
    pub fn new(has_validation_below: bool) -> Self {
        Self(has_validation_below.then(Mutex::default))
    }

    pub fn hold(&self) -> Option<MutexGuard<'_, ()>> {
        self.0.as_ref().map(Mutex::lock)
    }
}
