//! How long kernels take to run, and a large module to make.

use anyhow::{Context as _, Result};
use cuvee_difftest::driver::{Context, Driver};
use cuvee_workloads::{GENERAL, MATRIX, PTX, SPECIAL, Workload};

use crate::Options;
use crate::runners::{self, Pocl};
use crate::timing::{Times, race};

/// Copies of the benchmark's kernels that make up the large module.
const COPIES: usize = 20;
const MANDELBROT_SHADER: &[u8] = include_bytes!("mandelbrot.comp.spv");

pub fn workloads() -> impl Iterator<Item = &'static Workload> {
    GENERAL.iter().chain(&SPECIAL).chain(&MATRIX)
}

/// One workload's times: softcuda's first, and then each other runner's.
struct Row {
    workload: &'static str,
    times: Vec<(&'static str, Times)>,
}

impl Row {
    /// softcuda's times over another runner's.
    fn ratio(&self, runner: &str) -> Option<Times> {
        self.times.iter().find(|(name, _)| *name == runner).map(|&(_, theirs)| self.times[0].1.over(theirs))
    }

    fn print(&self) {
        println!("{:<14}{:<12}{}", self.workload, self.times[0].0, self.times[0].1);
        for &(runner, times) in &self.times[1..] {
            println!("{:<14}{runner:<12}{times}  {}", "", self.times[0].1.over(times));
        }
    }
}

pub fn measure(options: &Options) -> Result<()> {
    let is_usual = |workload: &Workload| options.checker || !options.parts.is_empty() || workload.ptx == PTX;
    let workloads: Vec<_> = workloads().filter(|workload| options.wants(workload.name) && is_usual(workload)).collect();
    if workloads.is_empty() && !options.wants("module") {
        return Ok(());
    }
    let mut drivers = vec![("softcuda", Driver::open(&options.library()?)?)];
    if let Some(baseline) = &options.baseline {
        drivers.push(("baseline", Driver::open(baseline)?));
    }
    let contexts = drivers.iter().map(|&(name, driver)| Ok((name, driver.context()?)));
    let mut contexts = contexts.collect::<Result<Vec<_>>>()?;
    if options.unchecked {
        // SAFETY: there is no other thread yet. A context starts its own only when it has work.
        unsafe { std::env::set_var("CUVEE_SOFT_CHECKS", "off") };
        contexts.push(("checks off", drivers[0].1.context()?));
    }
    if options.checker {
        // SAFETY: there is still no other thread.
        unsafe { std::env::set_var("CUVEE_CHECK", "1") };
        contexts.push(("checker", drivers[0].1.context()?));
        // SAFETY: the new context has had no work, so it has started no thread.
        unsafe { std::env::remove_var("CUVEE_CHECK") };
    }
    let pocl = optional("PoCL", Pocl::find()).map(Pocl::open).transpose()?;
    pocl.iter().for_each(|pocl| println!("{}", pocl.description));

    println!("Best of {} rounds, by the clock (and in CPU time)", options.rounds);
    println!("{:>44}{:>20}", "milliseconds", "softcuda over it");
    let mut rows = Vec::new();
    for workload in workloads {
        rows.push(run(workload, &contexts, pocl.as_ref(), options).context(workload.name)?);
        rows[rows.len() - 1].print();
    }
    if options.wants("module") {
        rows.push(make_module(&drivers, options.rounds)?);
        rows[rows.len() - 1].print();
    }
    judge(&rows);
    Ok(())
}

fn optional<T>(name: &str, found: Result<T>) -> Option<T> {
    found.inspect_err(|error| eprintln!("{name} is skipped: {error:#}")).ok()
}

fn run(
    workload: &Workload,
    contexts: &[(&'static str, Context)],
    pocl: Option<&Pocl>,
    options: &Options,
) -> Result<Row> {
    let (job, mut runners) = (workload.job(options.scale), Vec::new());
    for (name, context) in contexts {
        runners.push((*name, runners::cuda(context, workload.ptx, &job).context(*name)?));
    }
    if let Some(pocl) = pocl.filter(|_| GENERAL.iter().any(|twin| twin.name == workload.name)) {
        runners.push(("PoCL", pocl.runner(&job)?));
    }
    if workload.name == "mandelbrot"
        && let Some(adapter) = optional("lavapipe", runners::find_lavapipe())
    {
        runners.push(("lavapipe", runners::lavapipe(&adapter, MANDELBROT_SHADER, &job)?));
    }

    // The first run also lets each runner compile its code.
    let mut first = None;
    for (name, runner) in &runners {
        let output = (runner.run)().and_then(|()| (runner.output)()).context(*name)?;
        let first = first.get_or_insert_with(|| output.clone());
        job.check_written(&output).context(*name)?;
        job.agreement
            .check(first, &output)
            .with_context(|| format!("comparing softcuda's output with that of {name}"))?;
    }
    if runners.len() == 1 {
        eprintln!("{} has only one runner, so its output is not verified", workload.name);
    }
    let best = race(runners.len(), options.rounds, |index| Ok(Times::of(&runners[index].1.run)?.0))?;
    Ok(Row { workload: workload.name, times: runners.iter().map(|(name, _)| *name).zip(best).collect() })
}

/// From the text of a large module to the end of one block of one kernel, in a fresh context.
fn make_module(drivers: &[(&'static str, Driver)], rounds: u32) -> Result<Row> {
    let (_, kernels) = PTX.split_once(".address_size 64").context("the PTX has no header")?;
    let copy = |number| kernels.replace(".entry ", &format!(".entry copy{number}_"));
    let ptx: String = [PTX.to_owned()].into_iter().chain((1..COPIES).map(copy)).collect();
    let job = workloads().find(|workload| workload.name == "gemm").context("there is no gemm")?.job(0.0);
    let best = race(drivers.len(), rounds, |index| {
        let context = drivers[index].1.context()?;
        Ok(Times::of(|| (runners::cuda(&context, &ptx, &job)?.run)())?.0)
    })?;
    println!(
        "A module of {} kernels in {} KiB, made and run as far as one block of gemm:",
        ptx.matches(".entry ").count(),
        ptx.len() / 1024
    );
    Ok(Row { workload: "module", times: drivers.iter().map(|(name, _)| *name).zip(best).collect() })
}

fn judge(rows: &[Row]) {
    println!("\nTargets, for those that ran. The baseline's are against version 0.1.0.");
    let (names, ratios): (Vec<_>, Vec<_>) =
        rows.iter().filter_map(|row| Some((row.workload, row.ratio("PoCL")?))).unzip();
    if let Some((name, worst)) = names.iter().zip(&ratios).max_by(|a, b| a.1.wall.total_cmp(&b.1.wall)) {
        let all = GENERAL.len();
        // The mean of some other set says nothing about the target.
        if ratios.len() == all {
            Times::geometric_mean(&ratios).judge(&format!("geometric mean of {all}, over PoCL"), 0.6);
        }
        worst.judge(&format!("{name}, the highest, over PoCL"), 1.5);
    }
    for (row, ratio) in rows.iter().filter_map(|row| Some((row, row.ratio("checker")?))) {
        Times { wall: 1.0, cpu: 1.0 }.over(ratio).judge(&format!("{}, under the checker", row.workload), 25.0);
    }
    for (workload, runner, target) in
        [("mandelbrot", "lavapipe", 1.0), ("bilinear", "baseline", 0.2), ("module", "baseline", 1.0 / 3.0)]
    {
        if let Some(ratio) = rows.iter().find(|row| row.workload == workload).and_then(|row| row.ratio(runner)) {
            ratio.judge(&format!("{workload}, over {runner}"), target);
        }
    }
}
