//! Each thread's stack of current contexts.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

use crate::handle::Handle;

// These have no destructors, so they still work in the program's own thread-exit and `atexit` handlers.
thread_local! {
    static TOP: Cell<Handle> = const { Cell::new(Handle::NULL) };
    static BELOW: ManuallyDrop<RefCell<Vec<Handle>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

pub fn get() -> Handle {
    TOP.get()
}

pub fn replace(context: Handle) {
    TOP.set(context);
}

pub fn push(context: Handle) {
    let previous = TOP.replace(context);
    if previous != Handle::NULL {
        BELOW.with(|below| below.borrow_mut().push(previous));
    }
}

pub fn pop() -> Handle {
    BELOW.with(|below| {
        let mut below = below.borrow_mut();
        let next = below.pop().unwrap_or(Handle::NULL);
        below.shrink_to_fit();
        TOP.replace(next)
    })
}
