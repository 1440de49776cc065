//! The threads that compile. Cranelift's stack use and its thread-local state stay off the program's own.

use crate::CompileError;
use crate::float_state::DefaultFloatState;

pub fn builder() -> std::thread::Builder {
    std::thread::Builder::new().name("cuvee-compile".to_owned()).stack_size(16 << 20)
}

/// Does `work` on a thread of its own, and waits for it. A panic there is an error of the kernel.
pub fn run<T: Send>(work: impl FnOnce() -> Result<T, CompileError> + Send) -> Result<T, CompileError> {
    let work = || {
        let _float_state = DefaultFloatState::enter();
        work()
    };
    std::thread::scope(|scope| {
        let no_thread = |error| CompileError::OutOfMemory(format!("cannot start the compiler's thread: {error}"));
        builder().spawn_scoped(scope, work).map_err(no_thread)?.join().unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(CompileError::Unsupported(format!("the compiler panicked: {}", text.unwrap_or("no message"))))
        })
    })
}
