//! The buffer in which shaders leave their faults and what they print. `cuvee_spirv` has its format.
//!
//! No thread watches it. It is read whenever the program submits or waits, which is when CUDA shows `printf` too.

use std::{
    slice,
    sync::{Arc, OnceLock, atomic::AtomicU32},
};

use ash::vk;
use cuvee_spirv::{Literals, Printed, REPORT_BYTES, ReportReader};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::memory::{Allocator, Buffer, HostUse};
use crate::error::{Context, Error, Result};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

#[derive(Default)]
pub struct Reports {
    channel: OnceLock<Arc<Channel>>,
}

struct Channel {
    buffer: Buffer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reader: ReportReader,
    /// The name and the literals behind each live [`Reporter`]'s number.
    kernels: FxHashMap<u32, (String, Literals)>,
    last_number: u32,
    fault: Option<Error>,
}

/// What a shader needs in order to report. Its faults are named for as long as this lives.
pub struct Reporter {
    channel: Arc<Channel>,
    pub number: u32,
}

impl Reports {
    /// The first call makes the buffer.
    pub fn reporter(&self, allocator: &Allocator, kernel: &str, literals: &Literals) -> Result<Reporter> {
        let channel = match self.channel.get() {
            Some(channel) => channel,
            None => {
                let buffer = allocator.buffer(REPORT_BYTES as u64, HostUse::Reads);
                let buffer = buffer.context("allocating the buffer for faults and printf")?;
                self.channel.get_or_init(|| Arc::new(Channel { buffer, state: Mutex::default() }))
            }
        };
        let mut state = channel.state.lock();
        let number = state.last_number.wrapping_add(1);
        state.last_number = number;
        state.kernels.insert(number, (kernel.to_owned(), literals.clone()));
        Ok(Reporter { channel: channel.clone(), number })
    }

    /// Prints what kernels have printed. From the first fault on, it gives that.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        self.channel.get().map_or(Ok(()), |channel| channel.poll(&mut channel.state.lock()))
    }
}

impl Channel {
    /// The lock is held while it prints, so no thread returns from a wait before its kernel's text is out.
    fn poll(&self, state: &mut State) -> Result<()> {
        // SAFETY: the mapping is aligned, has this size and lives as long as `self`. Only atomics touch it on the host.
        let words = unsafe { slice::from_raw_parts(self.buffer.mapped().cast::<AtomicU32>(), REPORT_BYTES / 4) };
        // The fault is read first, so that the text has all that its thread printed before.
        if let (None, Some(fault)) = (&state.fault, ReportReader::fault(words)) {
            let unknown = ("?".to_owned(), Literals::default());
            let (kernel, literals) = state.kernels.get(&fault.kernel_number()).unwrap_or(&unknown);
            state.fault = Some(Error::new(vk::Result::ERROR_DEVICE_LOST, fault.message(kernel, literals)));
        }
        let Printed { text, lost_calls } = state.reader.drain(words);
        self.buffer.end_read();
        if !text.is_empty() {
            // SAFETY: the text is readable, and stdio locks its streams. It is C's so that the program's own comes first.
            unsafe {
                libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
                libc::fflush(stdout);
            }
        }
        if lost_calls > 0 {
            tracing::warn!(
                "the text of {lost_calls} printf calls is lost: print less between two waits, or in one call"
            );
        }
        state.fault.clone().map_or(Ok(()), Err)
    }
}

impl Reporter {
    #[inline]
    pub fn address(&self) -> u64 {
        self.channel.buffer.address()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        // A program may learn from mapped memory that a launch has ended. Its fault is then kept for the next poll.
        let mut state = self.channel.state.lock();
        let _ = self.channel.poll(&mut state);
        state.kernels.remove(&self.number);
    }
}
