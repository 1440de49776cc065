//! The forms as translated shaders, through the Vulkan loader and the layer.

mod exceptions;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use cuvee_client::{Adapter, Api, Device, DeviceOptions, Place, Route, Shape, args};

pub use self::exceptions::refusal;
use self::exceptions::{Exceptions, Miss};
use crate::cases::{BLOCK_THREADS, CASES};
use crate::driver::Driver;
use crate::recording::Digests;
use crate::{Answers, Form, Runner};

/// The kernel of [`misrounded`].
pub const NEAREST: &str = include_str!("nearest.ptx");

/// How the forms fared on one device.
#[derive(Default)]
pub struct Report {
    pub device: String,
    pub forms: usize,
    /// For each cause, the forms and the cases that it excused.
    pub excused: BTreeMap<&'static str, (usize, usize)>,
    /// Each starts with the name of a form.
    pub failures: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        for (cause, (forms, cases)) in &self.excused {
            writeln!(f, "excused, {cases} cases in {forms} forms: {cause}")?;
        }
        writeln!(f, "{} forms on {}; {} failed", self.forms, self.device, self.failures.len())
    }
}

/// Checks each form against NVIDIA's recorded answers. Those are checksums, so where one differs, `reference` supplies
/// the cases, after its own answers have been checked.
pub fn check(adapter: &Adapter, reference: Driver, forms: &[Form]) -> Result<Report> {
    let route = adapter.layer_status()?.context("the layer is not loaded")?.route;
    ensure!(route == Some(Route::Shader), "{} is not on the shader route", adapter.name());
    let (device, exceptions) = (adapter.open(&DeviceOptions::new(Api::Nv))?, Exceptions::of(adapter));
    let (digests, shares) = (Digests::committed(), std::thread::available_parallelism()?.get());
    let check_share = |share: usize| {
        let mut reference = Runner::new(reference)?;
        let check = |form| (form, check_form(&device, &mut reference, &digests, &exceptions, form));
        anyhow::Ok(forms.iter().skip(share).step_by(shares).map(check).collect::<Vec<_>>())
    };
    let outcomes: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..shares).map(|share| scope.spawn(move || check_share(share))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a share does not panic")).collect()
    });
    let mut report = Report { device: adapter.name(), forms: forms.len(), ..Report::default() };
    for (form, outcome) in outcomes?.into_iter().flatten() {
        match outcome {
            Ok(causes) => causes.into_iter().for_each(|(cause, cases)| {
                let counts = report.excused.entry(cause).or_default();
                *counts = (counts.0 + 1, counts.1 + cases);
            }),
            Err(error) => report.failures.push(format!("{}: {error:#}", form.name)),
        }
    }
    report.failures.sort();
    Ok(report)
}

/// Gives the number of cases that each cause had to excuse.
fn check_form(
    device: &Device,
    reference: &mut Runner,
    digests: &Digests,
    exceptions: &Exceptions,
    form: &Form,
) -> Result<BTreeMap<&'static str, usize>> {
    let (answers, mut causes) = (run(device, form), BTreeMap::new());
    if let Some((cause, words)) = refusal(form) {
        let error = answers.err().with_context(|| format!("it runs, though it is listed as refused: {cause}"))?;
        ensure!(format!("{error:#}").contains(words), error);
        return Ok([(cause, CASES)].into());
    }
    let answers = answers?;
    let is_recorded = form.seed == 0 || form.is_approximate();
    if is_recorded && digests.check(form, &answers).is_ok() {
        return Ok(causes);
    }
    let expected = reference.run(form).context("the reference")?;
    if is_recorded {
        digests.check(form, &expected).context("the reference")?;
    }
    let verdict = form.compare_excusing(&expected, &answers, |index, operands, expected| {
        exceptions
            .cause(&Miss { form, index, operands, expected })
            .map(|cause| *causes.entry(cause).or_default() += 1)
            .is_some()
    });
    let examples: String = verdict.mismatches.iter().take(2).map(|line| format!("\n    {line}")).collect();
    ensure!(verdict.mismatches.is_empty(), "{} cases differ{examples}", verdict.mismatches.len());
    Ok(causes)
}

fn run(device: &Device, form: &Form) -> Result<Answers> {
    let kernel = device.module(form.ptx().as_bytes())?.function("test")?;
    let operands = device.buffer_from(&form.cases(), Place::Device)?;
    let results = device.buffer_from(&vec![[0_u64; 2]; CASES], Place::Host)?;
    let shape = Shape::covering(CASES as u32, BLOCK_THREADS as u32);
    device.run(|commands| commands.launch(&kernel, shape, &args![operands.address(), results.address()]))?;
    results.read()
}

/// How many of 2^23 significands have a quotient, a reciprocal or a root that is not the nearest. The forms' random
/// operands hardly ever come close enough to a tie to show that a refinement is one step short.
pub fn misrounded(adapter: &Adapter) -> Result<[u32; 3]> {
    let device = adapter.open(&DeviceOptions::new(Api::Nv))?;
    let kernel = device.module(NEAREST.as_bytes())?.function("test")?;
    let counts = device.buffer_from(&[0_u32; 4], Place::Host)?;
    device.run(|commands| commands.launch(&kernel, Shape::covering(1 << 23, 256), &args![counts.address()]))?;
    let counts = counts.read::<u32>()?;
    ensure!(counts[3] == 1 << 15, "{} blocks ran", counts[3]);
    Ok([counts[0], counts[1], counts[2]])
}
