//! `CUVEE_TRACE`: a file of timed events in the Trace Event format, which Perfetto opens.

use std::{
    fmt::Display,
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::launch::Geometry;

static IS_ON: AtomicBool = AtomicBool::new(false);
static WRITER: Mutex<Option<Writer>> = Mutex::new(None);

/// A row of the trace that is not a thread. Its number is above any thread's.
#[derive(Clone, Copy)]
pub enum Track {
    InBand = 1 << 30,
    Cuda,
    Shader,
}

struct Writer {
    path: PathBuf,
    epoch: Instant,
    /// Made at the first event, so that a process that launches nothing leaves another's trace alone.
    file: Option<File>,
    /// The process that made the file. A forked child needs one of its own.
    owner: u32,
    /// Where the closing bracket is. The next event overwrites it, so the file is whole however the program ends.
    end: u64,
}

/// The process has one trace, which its first instance with the setting names.
pub fn start(path: &Path) {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    WRITER.lock().get_or_insert_with(|| Writer { path, epoch: Instant::now(), file: None, owner: 0, end: 0 });
    IS_ON.store(true, Relaxed);
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// An event on this thread, which lasts until the result is dropped.
pub fn span(category: &'static str, name: impl Display) -> Option<Span> {
    is_on().then(|| Span { category, name: name.to_string(), start: Instant::now() })
}

pub struct Span {
    category: &'static str,
    name: String,
    start: Instant,
}

impl Drop for Span {
    fn drop(&mut self) {
        // SAFETY: this call only returns a number.
        write(unsafe { libc::gettid() }, self.category, &self.name, (self.start, Instant::now()), json!({}));
    }
}

/// A run of launches, each as its kernel's name and its geometry, inside these labels, the outermost first. `times` has
/// the start of the run and then the end of each launch.
pub fn run<'a>(
    track: Track,
    labels: &[Arc<str>],
    launches: impl Iterator<Item = (&'a str, Geometry)>,
    times: &[Instant],
) {
    let (Some(&start), Some(&end)) = (times.first(), times.last()) else { return };
    // Of events that last equally long, a viewer nests the later ones inside the earlier.
    labels.iter().for_each(|label| write(track as i32, "label", label, (start, end), json!({})));
    let labels: Vec<&str> = labels.iter().map(|label| &**label).collect();
    for ((name, Geometry { grid, block, shared }), pair) in launches.zip(times.windows(2)) {
        let function = cuvee_ptx::demangle(name);
        let details = json!({ "function": function, "grid": grid, "block": block, "dynamic_shared_bytes": shared, "labels": labels });
        write(track as i32, "kernel", name, (pair[0], pair[1]), details);
    }
}

fn write(thread: i32, category: &str, name: &str, (start, end): (Instant, Instant), details: Value) {
    let mut writer = WRITER.lock();
    let Some(writer) = writer.as_mut().filter(|_| is_on()) else { return };
    let microseconds = |from, to: Instant| to.saturating_duration_since(from).as_nanos() as f64 / 1e3;
    let (ts, dur) = (microseconds(writer.epoch, start), microseconds(start, end));
    let event = json!({ "ph": "X", "pid": std::process::id(), "tid": thread, "cat": category, "name": name, "ts": ts, "dur": dur, "args": details });
    if let Err(error) = writer.append(&event) {
        IS_ON.store(false, Relaxed);
        tracing::error!("the trace cannot be written to {}, so tracing stops: {error}", writer.path.display());
    }
}

impl Writer {
    fn append(&mut self, event: &Value) -> io::Result<()> {
        if std::mem::replace(&mut self.owner, std::process::id()) != self.owner {
            (self.file, self.end) = (None, 0);
        }
        let mut text = format!(",\n{event}");
        let file = match &mut self.file {
            Some(file) => file,
            empty => {
                let title = |track: Track, name| json!({ "ph": "M", "pid": std::process::id(), "tid": track as i32, "name": "thread_name", "args": { "name": name } });
                text = format!(
                    "[{},\n{},\n{}{text}",
                    title(Track::InBand, "Kernels in band"),
                    title(Track::Cuda, "Kernels on CUDA"),
                    title(Track::Shader, "Kernels as shaders")
                );
                empty.insert(create(&self.path)?)
            }
        };
        file.write_all_at(format!("{text}]\n").as_bytes(), self.end)?;
        self.end += text.len() as u64;
        Ok(())
    }
}

/// Empties the file and locks it for the life of the process. If another process has it, this one gets a file beside
/// it, with its own ID before the extension.
fn create(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(file);
    }
    // A file system that has no locks is no reason to go without a trace.
    let Err(TryLockError::WouldBlock) = file.try_lock() else { return file.set_len(0).map(|()| file) };
    let own = path.with_extension("").with_added_extension(std::process::id().to_string());
    let own = own.with_added_extension(path.extension().unwrap_or_default());
    tracing::info!("another process is writing {}, so this one's trace is {}", path.display(), own.display());
    File::create(own)
}
