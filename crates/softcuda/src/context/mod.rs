//! Contexts: each has its own memory, streams, worker threads and fault.

pub mod current;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::lock;
use crate::settings::Settings;
use crate::stream::{Mark, Stream};

/// How long a context's destruction lets work go on. After that, a kernel that never ends cannot hold up an exit.
const GRACE: Duration = Duration::from_secs(2);

pub struct Context {
    pub handle: Handle,
    /// Unlike the handle, it changes when the primary context is reset.
    pub id: u64,
    pub flags: u32,
    pub engine: Arc<Engine>,
    pub default_stream: Arc<Stream>,
    /// All but the default one. A destroyed stream stays until its work is done.
    streams: Mutex<Vec<Arc<Stream>>>,
}

impl Context {
    pub fn create(handle: Handle, flags: u32) -> Handle {
        let context = Self {
            handle,
            id: Handle::reserve().0 as u64,
            flags,
            engine: Arc::new(Engine::new(Settings::read())),
            default_stream: Arc::new(Stream::new(handle, 0)),
            streams: Mutex::default(),
        };
        handle.bind(Arc::new(context), Handle::NULL)
    }

    /// Ends the context with all its objects, and joins its threads.
    pub fn destroy(handle: Handle) -> Result {
        let context = handle.remove::<Self>().map_err(|_| Error::InvalidContext)?;
        let streams = context.all_streams();
        let deadline = Instant::now() + GRACE;
        for stream in &streams {
            stream.close();
            stream.mark().wait_until(Some(deadline));
        }
        context.engine.shut_down();
        streams.iter().for_each(|stream| stream.join());
        Ok(())
    }

    pub fn of(handle: Handle) -> Result<Arc<Self>> {
        handle.get().map_err(|_| if handle == Handle::NULL { Error::InvalidContext } else { Error::ContextIsDestroyed })
    }

    /// The calling thread's context, which must not have had a fault.
    pub fn current() -> Result<Arc<Self>> {
        let context = Self::of(current::get())?;
        context.engine.health()?;
        Ok(context)
    }

    /// Asks the current context and then every other, since with unified addressing an address names its context.
    pub fn search<T>(mut ask: impl FnMut(Arc<Self>) -> Option<T>) -> Option<T> {
        Self::of(current::get()).ok().and_then(&mut ask).or_else(|| Handle::all().into_iter().find_map(ask))
    }

    fn all_streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).iter().chain([&self.default_stream]).cloned().collect()
    }

    pub fn create_stream(&self, flags: u32) -> Handle {
        let stream = Arc::new(Stream::new(self.handle, flags));
        lock(&self.streams).push(stream.clone());
        Handle::new(stream, self.handle)
    }

    pub fn destroy_stream(&self, stream: &Stream) {
        stream.close();
        let spent: Vec<_> = lock(&self.streams).extract_if(.., |stream| stream.is_spent()).collect();
        spent.iter().for_each(|stream| stream.join());
    }

    /// Waits for all work so far.
    pub fn drain(&self) {
        let marks: Vec<_> = self.all_streams().iter().map(|stream| stream.mark()).collect();
        marks.iter().for_each(Mark::wait);
    }

    /// The unfinished work elsewhere that the next job on `stream` must follow: the default stream takes turns with
    /// every blocking one.
    fn implicit_waits(&self, stream: &Arc<Stream>) -> Vec<Mark> {
        let is_blocking = |stream: &Stream| stream.flags & Stream::NON_BLOCKING == 0;
        let mut marks = Vec::new();
        if Arc::ptr_eq(stream, &self.default_stream) {
            marks.extend(lock(&self.streams).iter().filter(|other| is_blocking(other)).map(|other| other.mark()));
        } else if is_blocking(stream) {
            marks.push(self.default_stream.mark());
        }
        marks.retain(|mark| !mark.is_reached());
        marks
    }
}

/// What a `CUstream` argument names. Work on a stream needs its context too, for its fault and its other streams.
pub struct StreamInContext {
    pub context: Arc<Context>,
    pub stream: Arc<Stream>,
}

impl StreamInContext {
    /// The last of null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`, which all name the default stream.
    const LAST_DEFAULT: Handle = Handle(2);

    pub fn of(handle: Handle) -> Result<Self> {
        if handle <= Self::LAST_DEFAULT {
            let context = Context::of(current::get())?;
            return Ok(Self { stream: context.default_stream.clone(), context });
        }
        let stream = handle.get::<Stream>()?;
        Ok(Self { context: Context::of(stream.context)?, stream })
    }

    /// Queues work that a fault cancels.
    pub fn submit(&self, work: impl FnOnce(&Engine) + Send + 'static) -> Result<Mark> {
        self.submit_always(|engine| {
            if engine.health().is_ok() {
                work(engine);
            }
        })
    }

    /// Queues work that runs even if a kernel before it fails.
    pub fn submit_always(&self, work: impl FnOnce(&Engine) + Send + 'static) -> Result<Mark> {
        self.context.engine.health()?;
        let waits = self.context.implicit_waits(&self.stream);
        let job = move |engine: &Engine| {
            waits.iter().for_each(Mark::wait);
            work(engine);
        };
        self.stream.push(&self.context.engine, Box::new(job))
    }

    /// All that a job submitted now would follow.
    pub fn pending(&self) -> Vec<Mark> {
        let mut marks = self.context.implicit_waits(&self.stream);
        marks.push(self.stream.mark());
        marks
    }

    pub fn synchronize(&self) -> Result {
        self.pending().iter().for_each(Mark::wait);
        self.context.engine.health()
    }
}
