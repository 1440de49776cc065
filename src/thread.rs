//! The layer's own threads.

use std::{
    io, mem, ptr,
    sync::mpsc,
    thread::{self, Builder, JoinHandle},
};

use ash::vk;

use crate::{
    error::{Error, Result},
    exit,
};

/// Compilers recurse deeply, and under Wine a call arrives on a stack of 1 MiB.
const STACK_BYTES: usize = 16 << 20;

/// Runs `work` on a large stack, and waits for it.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_stack_of(STACK_BYTES, work)
}

pub fn on_stack_of<T: Send>(bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let worker = start("cuvee-compile", |builder| builder.stack_size(bytes).spawn_scoped(scope, work))?;
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A thread that is joined on drop. Its owner first tells it to end.
pub struct Thread(Option<JoinHandle<()>>);

impl Thread {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        exit::watch();
        start(name, |builder| builder.spawn(work)).map(|handle| Self(Some(handle)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A panic has been printed already, and there is nobody to pass it to.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Drops things in the background, for releases that wait until the GPU is idle.
pub struct Janitor {
    // Closing the channel ends the thread, so this field comes first.
    garbage: mpsc::Sender<Box<dyn Send>>,
    _thread: Thread,
}

impl Janitor {
    pub fn start() -> Result<Self> {
        let (garbage, arrivals) = mpsc::channel();
        let work = move || arrivals.into_iter().for_each(|thing| exit::guarded(|| drop(thing)));
        Ok(Self { garbage, _thread: Thread::spawn("cuvee-janitor", work)? })
    }

    pub fn dispose(&self, thing: impl Send + 'static) {
        // If the thread has died, the error holds the thing and drops it here.
        let _ = self.garbage.send(Box::new(thing));
    }

    /// Waits until everything handed over so far is gone.
    pub fn finish(&self) {
        exit::resume();
        let (marker, gone) = mpsc::channel::<()>();
        self.dispose(marker);
        let _ = gone.recv();
    }
}

/// Starts a thread with the program's signals blocked, since its handlers do not expect to run there.
fn start<T>(name: &str, spawn: impl FnOnce(Builder) -> io::Result<T>) -> Result<T> {
    // SAFETY: a signal set is plain data, and these calls only read and write the two sets.
    let before = unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for synchronous in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, synchronous);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let started = spawn(Builder::new().name(name.to_owned()).stack_size(STACK_BYTES));
    // SAFETY: `before` is the mask that the call above returned.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    started.map_err(|error| Error::new(vk::Result::ERROR_OUT_OF_HOST_MEMORY, format!("cannot start a thread: {error}")))
}
