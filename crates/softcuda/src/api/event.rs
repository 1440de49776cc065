//! Events.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::exports::refuse;
use super::{Out, Status, call, produce};
use crate::context::{Context, StreamInContext};
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::stream::{Event, Recording};
use crate::{lock, log};

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    produce(event, || {
        if flags & INTERPROCESS != 0 {
            return Err(log::unsupported("cuEventCreate for other processes"));
        }
        require(flags & !(BLOCKING_SYNC | DISABLE_TIMING) == 0)?;
        let context = Context::current()?.handle;
        Ok(Handle::new(
            Arc::new(Event { context, timed: flags & DISABLE_TIMING == 0, last: Mutex::default() }),
            context,
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    call(|| event.remove::<Event>().map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    call(|| {
        let (event, queue) = (event.get::<Event>()?, StreamInContext::of(stream)?);
        if event.context != queue.context.handle {
            return Err(Error::InvalidHandle);
        }
        let time = Arc::new(OnceLock::new());
        let slot = time.clone();
        let mark = queue.submit(move |_| _ = slot.set(Instant::now()))?;
        *lock(&event.last) = Some(Recording { mark, time });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) -> Status {
    if flags == 0 { cuEventRecord(event, stream) } else { refuse("cuEventRecordWithFlags with flags") }
}

/// The event's last recording, once that is reached.
fn reached(event: &Event, wait: bool) -> Result<Option<Recording>> {
    let recording = event.recording();
    if let Some(recording) = recording.as_ref().filter(|_| wait) {
        recording.mark.wait();
    }
    let done = recording.as_ref().is_none_or(|recording| recording.mark.is_reached());
    Context::of(event.context)?.engine.health()?;
    if done { Ok(recording) } else { Err(Error::NotReady) }
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    call(|| reached(&*event.get()?, false).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    call(|| reached(&*event.get()?, true).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    let time = |event: Handle| {
        let event = event.get::<Event>()?;
        let recording = reached(&event, false)?.filter(|_| event.timed);
        recording.and_then(|recording| recording.time.get().copied()).ok_or(Error::InvalidHandle)
    };
    produce(milliseconds, || {
        let (start, end) = (time(start)?, time(end)?);
        // At most one of the two is not zero.
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    cuEventElapsedTime_v2(milliseconds, start, end)
}
