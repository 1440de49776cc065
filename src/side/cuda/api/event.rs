//! Marks on a stream, which time the work between them.

use std::{sync::Arc, time::Duration};

use cudarc::driver::sys::CUevent_st;

use super::{
    Context, Stream,
    table::{Raw, output},
};
use crate::error::Result;

pub struct Event {
    context: Arc<Context>,
    raw: Raw<CUevent_st>,
}

impl Event {
    /// A mark after all that is on the stream now.
    pub fn record(stream: &Stream) -> Result<Self> {
        let api = stream.context.enter()?;
        // SAFETY: a context is current.
        let raw = output(|event| unsafe { api.cuEventCreate(event, 0) })?;
        let event = Self { context: stream.context.clone(), raw: Raw(raw) };
        // SAFETY: the event and the stream are live.
        unsafe { api.cuEventRecord(event.raw.0, stream.raw.0) }?;
        Ok(event)
    }

    /// The stream must have passed both marks.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the call writes one number.
        unsafe { self.context.enter()?.cuEventElapsedTime(&mut milliseconds, earlier.raw.0, self.raw.0) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live.
        self.context.release(|api| unsafe { api.cuEventDestroy_v2(self.raw.0) });
    }
}
