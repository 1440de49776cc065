//! Start-up time and memory. Drivers start once for each process, so every sample is a process of its own.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuvee_client::{DeviceOptions, Place};
use serde::{Deserialize, Serialize};

use crate::measure::order;
use crate::report::{Cell, Column, Row, Summary, Unit};
use crate::rig::{self, Rig, Subject, proc_field};
use crate::workloads::launch_once;

const MIN_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 5;
/// No further round starts after this long.
const BUDGET: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default, Serialize, Deserialize)]
struct Probe {
    unused_seconds: f64,
    unused_bytes: f64,
    /// These are absent where the column cannot launch.
    launch_seconds: Option<f64>,
    launch_bytes: Option<f64>,
    gpu_bytes: Option<f64>,
    small_allocations_bytes: Option<f64>,
}

/// One row of the report.
struct Figure {
    name: &'static str,
    description: &'static str,
    unit: Unit,
    pick: fn(&Probe) -> Option<f64>,
    /// The most that `auto` may take, as a multiple of `native`.
    limit: Option<f64>,
}

const FIGURES: [Figure; 6] = [
    Figure {
        name: "start-unused",
        description: "Start-up to a device, extension not enabled",
        unit: Unit::Seconds,
        pick: |probe| Some(probe.unused_seconds),
        limit: None,
    },
    Figure {
        name: "start-launch",
        description: "Start-up to the end of a first launch",
        unit: Unit::Seconds,
        pick: |probe| probe.launch_seconds,
        limit: Some(1.2),
    },
    Figure {
        name: "host-memory-unused",
        description: "Resident memory, extension not enabled",
        unit: Unit::Bytes,
        pick: |probe| Some(probe.unused_bytes),
        limit: None,
    },
    Figure {
        name: "host-memory",
        description: "Resident memory after a first launch",
        unit: Unit::Bytes,
        pick: |probe| probe.launch_bytes,
        limit: Some(1.3),
    },
    Figure {
        name: "gpu-memory",
        description: "GPU memory after a first launch",
        unit: Unit::Bytes,
        pick: |probe| probe.gpu_bytes,
        limit: Some(1.1),
    },
    Figure {
        name: "small-allocations",
        description: "GPU memory for 2,000 allocations of 4 KiB",
        unit: Unit::Bytes,
        pick: |probe| probe.small_allocations_bytes,
        limit: Some(1.5),
    },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    FIGURES.iter().map(|figure| figure.name)
}

/// The child's side: starts up and prints one line. If it is sent one, it makes the small allocations and prints it again.
/// It holds its memory until standard input closes.
pub fn probe(column: Column, device: &str) -> Result<()> {
    let start = Instant::now();
    let adapter = rig::instance(column)?.adapter(Some(device))?;
    let until_device = start.elapsed();
    let unused = adapter.open(&DeviceOptions::default())?;
    let mut probe =
        Probe { unused_seconds: start.elapsed().as_secs_f64(), unused_bytes: resident()?, ..Probe::default() };
    drop(unused);

    let start = Instant::now();
    let device = rig::open(column, &adapter)?;
    let launched = device.api().map(|_| launch_once(&device)).transpose()?;
    if let Some(trial) = &launched {
        probe.launch_seconds = Some((until_device + start.elapsed()).as_secs_f64());
        probe.launch_bytes = Some(resident()?);
        trial.verify()?;
    }
    println!("{}", serde_json::to_string(&probe)?);
    if io::stdin().read_line(&mut String::new())? != 0 {
        let kind = device.memory_type(u32::MAX, Place::Device)?;
        let _held: Vec<_> = (0..2000).map(|_| device.memory(4096, kind)).collect::<Result<_>>()?;
        println!("{}", serde_json::to_string(&probe)?);
        io::stdin().read_line(&mut String::new())?;
    }
    Ok(())
}

fn resident() -> Result<f64> {
    Ok(proc_field("/proc/self/status", "VmRSS")?.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

pub fn measure(rig: &Rig, command: &dyn Fn() -> Command) -> Vec<Row> {
    let columns = rig.subjects().filter(|subject| matches!(subject, Subject::Vulkan(..))).map(Subject::column);
    let mut results: Vec<(Column, Result<Vec<Probe>>)> = columns.map(|column| (column, Ok(Vec::new()))).collect();
    let start = Instant::now();
    for round in (0..MAX_ROUNDS).take_while(|&round| round < MIN_ROUNDS || start.elapsed() < BUDGET) {
        for index in order(results.len(), round) {
            let (column, result) = &mut results[index];
            let Ok(probes) = result else { continue };
            match run_child(rig, *column, command(), round == 0) {
                Ok(probe) => probes.push(probe),
                Err(error) => *result = Err(error),
            }
        }
    }
    let row = |&Figure { name, description, unit, pick, limit }: &Figure| {
        let cell = |result: &Result<Vec<Probe>>| match result {
            Ok(probes) => Summary::of(probes.iter().filter_map(pick).collect()).map(Cell::Measured),
            Err(error) => Some(Cell::Failed { error: format!("{error:#}") }),
        };
        let cells: BTreeMap<_, _> = results.iter().filter_map(|(column, it)| Some((*column, cell(it)?))).collect();
        let figures = |probes: &Vec<Probe>| probes.iter().filter_map(pick).collect();
        let rounds = results.iter().filter_map(|(column, it)| Some((*column, figures(it.as_ref().ok()?)))).collect();
        let target = limit.map(|limit| (Column::Auto, Column::Native, limit));
        Row::new(name, description, unit, cells).judged_by(target.as_slice(), &rounds)
    };
    FIGURES.iter().map(row).collect()
}

/// The small allocations take long, and always the same memory, so only one child of each column makes them.
fn run_child(rig: &Rig, column: Column, mut command: Command, allocates: bool) -> Result<Probe> {
    let free_memory = || rig.cuda().and_then(|cuda| cuda.free_memory().ok());
    let free_before = free_memory();
    command.args([column.to_string(), rig.device_index().to_string()]).env("CUVEE_ROUTE", column.to_string());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a probe")?;
    let output = BufReader::new(child.stdout.take().context("the probe has no output")?);
    let (sender, receiver) = mpsc::channel();
    // A driver may print lines of its own.
    let find = |line: String| serde_json::from_str::<Probe>(&line).ok();
    thread::spawn(move || {
        output.lines().map_while(Result::ok).filter_map(find).try_for_each(|probe| sender.send(probe))
    });

    let mut answer = receiver.recv_timeout(PATIENCE);
    let free_after = free_memory();
    let mut free_at_last = None;
    if let Some(input) = child.stdin.as_mut().filter(|_| allocates && answer.is_ok() && free_after.is_some()) {
        writeln!(input)?;
        answer = receiver.recv_timeout(PATIENCE);
        free_at_last = free_memory();
    }
    if matches!(answer, Err(mpsc::RecvTimeoutError::Timeout)) {
        child.kill()?;
    }
    // Waiting closes the child's standard input, which lets it end.
    let status = child.wait()?;
    let mut probe = answer.ok().with_context(|| format!("the probe gave no answer ({status})"))?;
    let fall = |before: Option<usize>, after: Option<usize>| Some(before?.saturating_sub(after?) as f64);
    (probe.gpu_bytes, probe.small_allocations_bytes) = (fall(free_before, free_after), fall(free_after, free_at_last));
    Ok(probe)
}
