//! Saves runs of `cuvee conform --json` in docs/conformance, and makes the table in docs/conformance.md from all that
//! are saved there.
//!
//!     cargo run -p cuvee-conform --example results -- [REPORT.json...]
//!
//! Reports of one device, route and extension make one run, and must hold each case but the soaks exactly once.
//! `--print` writes nothing, and prints the page as it should be.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cuvee_conform::{ExpectedRefusals, Form, Setup, Subject, Verdict, all_cases};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const BEGIN: &str = "<!-- Generated from the runs in conformance/ by scripts/regenerate. -->\n";
const END: &str = "<!-- End of the generated part. -->\n";

/// What is needed of `cuvee conform --json`.
#[derive(Deserialize)]
struct Report {
    setup: Setup,
    device: Subject,
    cases: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    name: String,
    #[serde(flatten)]
    verdict: Verdict,
    #[serde(default)]
    forms: Vec<Form>,
}

/// One row of the table.
#[derive(Serialize, Deserialize)]
struct Run {
    device: Subject,
    api: String,
    passed: usize,
    skipped: usize,
    refused: Vec<String>,
    failed: Vec<String>,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments == ["--print"] {
        print!("{}", page()?);
        return Ok(());
    }
    let mut runs = BTreeMap::<_, Report>::new();
    for path in arguments {
        let mut report: Report = read(path.as_ref())?;
        let name = file_name(&report);
        report.cases.extend(runs.remove(&name).into_iter().flat_map(|earlier| earlier.cases));
        runs.insert(name, report);
    }
    fs::create_dir_all(doc("conformance"))?;
    for (name, report) in runs {
        let run = Run::of(report).with_context(|| format!("cannot save {name}"))?;
        fs::write(doc("conformance").join(name), serde_json::to_string_pretty(&run)? + "\n")?;
    }
    Ok(fs::write(doc("conformance.md"), page()?)?)
}

fn doc(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The device and its driver, without the remarks in brackets.
fn label(device: &Subject) -> String {
    let parts = [&device.name, &device.driver].map(|text| text.split('(').next().unwrap_or_default().trim());
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn file_name(Report { setup, device, .. }: &Report) -> String {
    let name = format!("{} {} {} {}", label(device), device.route, setup.api, if device.shim { "shim" } else { "" });
    let words: Vec<_> = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    words.join("-").to_lowercase() + ".json"
}

impl Run {
    fn of(Report { setup, device, mut cases }: Report) -> Result<Self> {
        ensure!(setup.validation.is_none(), "it was made with validation, which skips cases");
        let mut wanted: Vec<_> = all_cases().filter(|case| !case.long).map(|case| case.name()).collect();
        wanted.sort_unstable();
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        let is_whole = cases.iter().map(|case| &case.name).eq(&wanted);
        ensure!(is_whole, "its {} cases are not today's {}, each of them once", cases.len(), wanted.len());

        let (expected, api) = (ExpectedRefusals::of(&device)?, setup.api.to_string());
        let mut run = Self { device, api, passed: 0, skipped: 0, refused: Vec::new(), failed: Vec::new() };
        for Outcome { name, verdict, forms } in cases {
            let differences = expected.compare(&name, &verdict, &forms);
            differences.unlisted.iter().chain(&differences.outdated).for_each(|line| eprintln!("{line}"));
            match verdict {
                Verdict::Pass(_) => run.passed += 1,
                Verdict::Skip(_) => run.skipped += 1,
                Verdict::Refused(_) => run.refused.push(name),
                Verdict::Fail(_) => run.failed.push(name),
            }
        }
        Ok(run)
    }

    fn row(&self) -> String {
        let Self { device, passed, skipped, .. } = self;
        let (route, api, refused, failed) =
            (device.route, self.api.to_uppercase(), self.refused.len(), self.failed.len());
        let (label, shim) = (label(device), if device.shim { ", through the ICD shim" } else { "" });
        format!("| {label} | `{route}`{shim} | {api} | {passed} | {refused} | {failed} | {skipped} |\n")
    }
}

/// GPUs first.
fn saved_runs() -> Result<Vec<Run>> {
    let mut runs = fs::read_dir(doc("conformance"))?.map(|entry| read(&entry?.path())).collect::<Result<Vec<Run>>>()?;
    runs.sort_by_key(|Run { device, api, .. }| {
        (device.cpu, label(device), device.route as u8, device.shim, api.clone())
    });
    Ok(runs)
}

fn page() -> Result<String> {
    let page = fs::read_to_string(doc("conformance.md"))?;
    let (before, rest) = page.split_once(BEGIN).context("conformance.md has lost its first marker")?;
    let (_, after) = rest.split_once(END).context("conformance.md has lost its second marker")?;
    let head = "| Vulkan device and driver | Route | Extension | Passed | Refused | Failed | Skipped |\n\
                |---|---|---|--:|--:|--:|--:|\n";
    let rows: String = saved_runs()?.iter().map(Run::row).collect();
    Ok([before, BEGIN, "\n", head, &rows, "\n", END, after].concat())
}

#[test]
fn the_manual_shows_the_saved_runs() -> Result<()> {
    assert!(fs::read_to_string(doc("conformance.md"))? == page()?, "run scripts/regenerate docs/conformance.md");
    Ok(())
}

#[test]
fn every_refusal_of_a_saved_run_has_its_reason_in_a_list() -> Result<()> {
    for run in saved_runs()? {
        let expected = ExpectedRefusals::of(&run.device)?;
        for case in &run.refused {
            assert!(expected.names(case), "{case} is not listed for {}; list it, or save a newer run", run.row());
        }
    }
    Ok(())
}
