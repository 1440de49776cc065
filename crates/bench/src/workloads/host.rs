//! Workloads without a launch: what the layer adds to a program's other calls.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use cuvee_client::{Commands, Device, DeviceOptions, Place};

use super::common::{ONE_TIME, timed};
use super::launches::launch_once;
use crate::report::Column;
use crate::rig::Subject;
use crate::trial::{Prepared, Trial, ready};

const EMPTY_SHADER: &[u8] = include_bytes!("../../gpu/empty.comp.spv");

pub fn dispatches(subject: Subject<'_>, threads: u32) -> Prepared {
    let Subject::Vulkan(_, device) = subject else { return Ok(None) };
    let count = if device.adapter().is_cpu() { 10_000 } else { 100_000 };
    // On the calling thread, every column gets the same processor core.
    if threads == 1 { ready(recorder(device, count)?) } else { ready(Recorders::new(device, threads, count)?) }
}

pub fn dispatches_without_extension(subject: Subject<'_>) -> Prepared {
    let Subject::Vulkan(Column::Native | Column::Auto, device) = subject else { return Ok(None) };
    // Showing that there is no difference takes many samples, so these are short.
    ready(recorder(&device.adapter().open(&DeviceOptions::default())?, 2_000)?)
}

pub fn allocation(subject: Subject<'_>) -> Prepared {
    const BYTES: usize = 2 << 20;
    match subject {
        Subject::Vulkan(_, device) => {
            // The layer shares memory with CUDA only once there is a module.
            let in_use = device.api().map(|_| launch_once(device)).transpose()?;
            let device = device.clone();
            ready(move || {
                let _keep = &in_use;
                timed(|| device.buffer(BYTES as u64, Place::Device).map(drop))
            })
        }
        Subject::Direct(cuda) => {
            let cuda = cuda.clone();
            ready(move || timed(|| cuda.allocate(BYTES).map(drop)))
        }
        Subject::Interop(..) => Ok(None),
    }
}

/// Records `count` binds and dispatches into a pool of its own. A sample is the time for each pair.
fn recorder(device: &Device, count: u32) -> Result<impl Trial + use<>> {
    // Two pipelines in turn, so that no bind is redundant.
    let pipeline = || device.compute_pipeline(EMPTY_SHADER, &[]);
    let (pipelines, commands) = ([pipeline()?, pipeline()?], device.commands()?);
    Ok(move || {
        let record = |commands: &Commands| {
            for index in 0..count as usize {
                commands.bind(&pipelines[index % 2]);
                commands.dispatch(1);
            }
        };
        Ok(timed(|| commands.record(ONE_TIME, record))? / f64::from(count))
    })
}

/// Threads that each run a `recorder`, on request.
struct Recorders {
    requests: Vec<Sender<()>>,
    times: Vec<Receiver<Result<f64>>>,
    threads: Vec<JoinHandle<()>>,
}

impl Recorders {
    fn new(device: &Device, threads: u32, count: u32) -> Result<Self> {
        let mut recorders = Self { requests: Vec::new(), times: Vec::new(), threads: Vec::new() };
        for _ in 0..threads {
            let ((request, requests), (reply, replies)) = (mpsc::channel(), mpsc::channel());
            let device = device.clone();
            recorders.threads.push(thread::Builder::new().name("recorder".into()).spawn(move || {
                if let Err(error) = serve(&device, count, &requests, &reply) {
                    let _ = reply.send(Err(error));
                }
            })?);
            recorders.requests.push(request);
            recorders.times.push(replies);
        }
        Ok(recorders)
    }
}

fn serve(device: &Device, count: u32, requests: &Receiver<()>, reply: &Sender<Result<f64>>) -> Result<()> {
    let mut recorder = recorder(device, count)?;
    for () in requests {
        reply.send(Ok(recorder.sample()?))?;
    }
    Ok(())
}

impl Trial for Recorders {
    /// The mean over the threads.
    fn sample(&mut self) -> Result<f64> {
        for request in &self.requests {
            // A thread that has stopped has left its error in its replies.
            let _ = request.send(());
        }
        let times = self.times.iter().map(|times| times.recv().context("a recording thread stopped")?);
        Ok(times.sum::<Result<f64>>()? / self.times.len() as f64)
    }
}

impl Drop for Recorders {
    fn drop(&mut self) {
        self.requests.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
