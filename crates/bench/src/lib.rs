//! Measures each of Cuvee's routes against the Vulkan driver's own launches and direct CUDA, interleaved in one run.
//!
//! `rig` opens one subject for each column, `workloads` says what is measured and against which targets, `measure`
//! samples each column's `trial` in a fair order, and `report` holds the result. `startup` needs fresh processes.

mod direct;
mod measure;
mod report;
mod rig;
mod startup;
mod trial;
mod workloads;

use std::process::Command;

use anyhow::{Result, ensure};

pub use report::{Cell, Check, Column, Machine, Mean, Report, Row, Summary, Unit};
pub use startup::probe;

use crate::rig::Rig;
use crate::workloads::{FAMILIES, WORKLOADS, Workload};

pub struct Options<'a> {
    /// The Vulkan device, by index or by part of its name.
    pub device: Option<&'a str>,
    /// Runs only the workloads whose names contain one of these, or all if there is none.
    pub filters: &'a [String],
    /// Measures only these and `native`, or all if there is none.
    pub columns: &'a [Column],
    /// A command that calls `probe` with the two arguments added to it: a column, and a device.
    pub probe: &'a dyn Fn() -> Command,
}

/// Runs the benchmark, and passes each part of the table to `print` as soon as it is known. The loader must be able to
/// find the layer, but not have it enabled. A failure within a workload is recorded in its cell.
///
/// # Safety
///
/// It sets `CUVEE_ROUTE`, so the process must have no other thread yet.
pub unsafe fn run(options: &Options<'_>, mut print: impl FnMut(&str)) -> Result<Report> {
    let wanted = |name: &str| options.filters.is_empty() || options.filters.iter().any(|part| name.contains(part));
    let jobs = || FAMILIES.iter().flat_map(|family| family.members().map(move |member| (family, member)));
    let mut names: Vec<String> = WORKLOADS.iter().map(|workload| workload.name.into()).collect();
    names.extend(jobs().map(|(_, (name, _))| name).chain(startup::names().map(String::from)));
    for part in options.filters {
        ensure!(names.iter().any(|name| name.contains(part)), "no workload matches `{part}`: {}", names.join(", "));
    }

    let wanted_column = |column| options.columns.is_empty() || options.columns.contains(&column);
    // SAFETY: the process has no other thread yet, by this function's contract.
    let mut rig = unsafe { Rig::open(options.device, wanted_column) }?;
    let mut report = Report { machine: rig.machine(), absent: rig.absent(), rows: Vec::new(), means: Vec::new() };
    print(&report.heading());
    let mut add = |row: Row| {
        print(&row.to_string());
        report.rows.push(row);
    };
    for Workload { name, description, prepare, targets } in WORKLOADS.iter().filter(|it| wanted(it.name)) {
        add(measure::row(name, description, prepare, targets, &mut rig));
    }
    for (family, (name, workload)) in jobs().filter(|(_, (name, _))| wanted(name)) {
        add(family.measure(&name, workload, &mut rig));
    }
    if startup::names().any(wanted) {
        startup::measure(&rig, options.probe).into_iter().filter(|row| wanted(&row.name)).for_each(add);
    }
    report.means = FAMILIES.iter().filter_map(|family| family.mean(&report.rows)).collect();
    report.means.iter().for_each(|mean| print(&mean.to_string()));
    print(&report.verdict());
    Ok(report)
}
