//! Streams, and the host functions that run on them.

use std::cell::Cell;
use std::sync::Arc;

use super::{Out, Status, call, offer, produce};
use crate::context::{Context, StreamInContext};
use crate::error::{Error, require};
use crate::handle::Handle;
use crate::stream::{Event, Mark, Stream};

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    produce(stream, || {
        require(flags & !Stream::NON_BLOCKING == 0)?;
        Ok(Context::current()?.create_stream(flags))
    })
}

/// A priority is clamped to the device's range, which holds only 0.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, _priority: i32) -> Status {
    cuStreamCreate(stream, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    call(|| {
        let stream = stream.remove::<Stream>()?;
        Context::of(stream.context).map(|context| context.destroy_stream(&stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    call(|| StreamInContext::of(stream)?.synchronize())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    call(|| {
        let queue = StreamInContext::of(stream)?;
        // In this order, so that work that has just failed is never reported as done.
        let done = queue.pending().iter().all(Mark::is_reached);
        queue.context.engine.health()?;
        if done { Ok(()) } else { Err(Error::NotReady) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    call(|| {
        require(flags == 0)?;
        let (queue, recording) = (StreamInContext::of(stream)?, event.get::<Event>()?.recording());
        match recording.filter(|recording| !recording.mark.is_reached()) {
            Some(recording) => queue.submit(move |_| recording.mark.wait()).map(drop),
            None => queue.context.engine.health(),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) -> Status {
    produce(flags, || Ok(StreamInContext::of(stream)?.stream.flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetPriority(stream: Handle, priority: Out<i32>) -> Status {
    produce(priority, || StreamInContext::of(stream).map(|_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Status {
    produce(context, || Ok(StreamInContext::of(stream)?.context.handle))
}

/// No context is a green one.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx_v2(stream: Handle, context: Out<Handle>, green_context: Out<Handle>) -> Status {
    offer(green_context, Handle::NULL);
    cuStreamGetCtx(stream, context)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetDevice(stream: Handle, device: Out<i32>) -> Status {
    produce(device, || StreamInContext::of(stream).map(|_| 0))
}

/// A default stream has no handle of its own, and takes its context's ID.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetId(stream: Handle, id: Out<u64>) -> Status {
    produce(id, || {
        let queue = StreamInContext::of(stream)?;
        Ok(if Arc::ptr_eq(&queue.stream, &queue.context.default_stream) { queue.context.id } else { stream.0 as u64 })
    })
}

/// No stream is, since capture is not supported.
#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
    produce(status, || StreamInContext::of(stream).map(|_| 0))
}

/// The further results of these three are filled in only during a capture.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo(stream: Handle, status: Out<u32>) -> Status {
    cuStreamIsCapturing(stream, status)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v2(stream: Handle, status: Out<u32>) -> Status {
    cuStreamIsCapturing(stream, status)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v3(stream: Handle, status: Out<u32>) -> Status {
    cuStreamIsCapturing(stream, status)
}

/// The mode says which calls a capture forbids, so it is only kept.
#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Status {
    const RELAXED: u32 = 2;
    thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });
    call(|| {
        let mode = mode.filter(|mode| **mode <= RELAXED).ok_or(Error::InvalidValue)?;
        *mode = MODE.replace(*mode);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(stream: Handle, function: Option<extern "C" fn(usize)>, data: usize) -> Status {
    call(|| {
        let function = function.ok_or(Error::InvalidValue)?;
        StreamInContext::of(stream)?.submit(move |_| function(data)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamAddCallback(
    stream: Handle,
    callback: Option<extern "C" fn(Handle, Status, usize)>,
    data: usize,
    flags: u32,
) -> Status {
    call(|| {
        let callback = callback.filter(|_| flags == 0).ok_or(Error::InvalidValue)?;
        StreamInContext::of(stream)?
            .submit_always(move |engine| callback(stream, call(|| engine.health()), data))
            .map(drop)
    })
}
