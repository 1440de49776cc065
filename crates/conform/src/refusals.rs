//! The refusals that are expected on each route, from the lists in `refusals/`.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::{Form, Subject, Target, Verdict};

/// The refusals that are expected of one device on one route.
pub struct ExpectedRefusals {
    route: Target,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    refusal: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    reason: String,
    /// Part of the device's name. Without it, the entry holds for every device.
    #[serde(default)]
    device: String,
    /// Whether the entry holds only for CPU drivers, or only for GPUs.
    cpu: Option<bool>,
    /// Names of cases, or of groups such as `textures::`.
    cases: Vec<String>,
    /// Parts of the names of the forms that are refused. Without them, the whole case is.
    #[serde(default)]
    forms: Vec<String>,
}

fn is_named_by(case: &str, name: &str) -> bool {
    case == name || name.ends_with("::") && case.starts_with(name)
}

impl Entry {
    fn names(&self, case: &str) -> bool {
        self.cases.iter().any(|name| is_named_by(case, name))
    }

    fn covers(&self, case: &str, form: Option<&str>) -> bool {
        let is_named = |form: &str| self.forms.iter().any(|part| form.contains(part));
        self.names(case) && (self.forms.is_empty() || form.is_some_and(is_named))
    }
}

/// How a case differs from the list, with one line for each difference.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// Refusals that the list lacks.
    pub unlisted: Vec<String>,
    /// What the list has, but has passed.
    pub outdated: Vec<String>,
}

fn list_of(route: Target) -> &'static str {
    match route {
        Target::Native => include_str!("../refusals/native.toml"),
        Target::Inband => include_str!("../refusals/inband.toml"),
        Target::Auto => include_str!("../refusals/auto.toml"),
        Target::Cuda => include_str!("../refusals/cuda.toml"),
        Target::Soft => include_str!("../refusals/soft.toml"),
        Target::Shader => include_str!("../refusals/shader.toml"),
    }
}

impl ExpectedRefusals {
    pub fn of(subject: &Subject) -> Result<Self> {
        Self::read(list_of(subject.route), subject)
    }

    fn read(list: &str, subject: &Subject) -> Result<Self> {
        let route = subject.route;
        let List { refusal: mut entries } =
            toml::from_str(list).with_context(|| format!("reading refusals/{route}.toml"))?;
        entries.retain(|entry| subject.name.contains(&entry.device) && entry.cpu.is_none_or(|cpu| cpu == subject.cpu));
        Ok(Self { route, entries })
    }

    /// Whether the case, or any of its forms, is expected to be refused.
    pub fn names(&self, case: &str) -> bool {
        self.entries.iter().any(|entry| entry.names(case))
    }

    /// Compares each form of a case with the list, or the case itself if it got to none.
    pub fn compare(&self, case: &str, verdict: &Verdict, forms: &[Form]) -> Differences {
        let whole = forms.is_empty().then_some((None, verdict));
        let parts = forms.iter().map(|form| (Some(form.name.as_str()), &form.verdict)).chain(whole);
        let (mut found, list) = (Differences::default(), format!("crates/conform/refusals/{}.toml", self.route));
        for (form, verdict) in parts {
            let name = form.map_or(case.into(), |form| format!("{case}, form {form},"));
            match (verdict, self.entries.iter().find(|entry| entry.covers(case, form))) {
                (Verdict::Refused(why), None) => {
                    found.unlisted.push(format!("{name} was refused, which {list} does not expect: {why}"));
                }
                (Verdict::Pass(_), Some(Entry { reason, .. })) => {
                    found.outdated.push(format!("{name} passed, but {list} still expects a refusal: {reason}"));
                }
                _ => {}
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = r#"
        [[refusal]]
        reason = "no tiles"
        cases = ["depth"]
        forms = ["D16"]

        [[refusal]]
        reason = "no rows"
        device = "Swift"
        cpu = true
        cases = ["colour"]
    "#;

    fn subject(name: &str, cpu: bool) -> Subject {
        Subject { index: 0, name: name.into(), driver: String::new(), route: Target::Cuda, cpu, shim: false }
    }

    /// How many refusals are unlisted, and how many entries outdated.
    fn counts(subject: &Subject, case: &str, verdict: Verdict, forms: &[(&str, Verdict)]) -> (usize, usize) {
        let form = |(name, verdict): &(&str, Verdict)| Form { name: (*name).into(), verdict: verdict.clone() };
        let forms: Vec<_> = forms.iter().map(form).collect();
        let found = ExpectedRefusals::read(LIST, subject).unwrap().compare(case, &verdict, &forms);
        (found.unlisted.len(), found.outdated.len())
    }

    const REFUSED: Verdict = Verdict::Refused(String::new());
    const PASS: Verdict = Verdict::Pass(String::new());

    #[test]
    fn a_listed_form_excuses_neither_another_nor_the_whole_case() {
        let gpu = subject("H200", false);
        assert_eq!(counts(&gpu, "depth", REFUSED, &[("D16_UNORM", REFUSED), ("D32_SFLOAT", PASS)]), (0, 0));
        assert_eq!(counts(&gpu, "depth", REFUSED, &[("D16_UNORM", REFUSED), ("D32_SFLOAT", REFUSED)]), (1, 0));
        assert_eq!(counts(&gpu, "depth", REFUSED, &[]), (1, 0));
    }

    #[test]
    fn an_entry_holds_only_for_its_devices() {
        assert_eq!(counts(&subject("SwiftShader", true), "colour", REFUSED, &[]), (0, 0));
        assert_eq!(counts(&subject("SwiftShader", false), "colour", REFUSED, &[]), (1, 0));
        assert_eq!(counts(&subject("llvmpipe", true), "colour", REFUSED, &[]), (1, 0));
    }

    #[test]
    fn a_pass_outdates_an_entry_and_a_skip_does_not() {
        let cpu = subject("SwiftShader", true);
        assert_eq!(counts(&cpu, "colour", PASS, &[]), (0, 1));
        assert_eq!(counts(&cpu, "colour", REFUSED, &[("R8", PASS), ("R16", REFUSED)]), (0, 1));
        assert_eq!(counts(&cpu, "colour", Verdict::Skip(String::new()), &[]), (0, 0));
    }

    #[test]
    fn every_list_gives_reasons_and_names_real_cases() {
        for route in [Target::Native, Target::Inband, Target::Auto, Target::Cuda, Target::Soft] {
            for entry in toml::from_str::<List>(list_of(route)).unwrap().refusal {
                assert!(!entry.reason.is_empty() && !entry.cases.is_empty(), "{route}");
                for name in entry.cases {
                    let mut cases = crate::all_cases().filter(|case| case.scope.objection(route).is_none());
                    assert!(cases.any(|case| is_named_by(case.name(), &name)), "{name} on {route}");
                }
            }
        }
    }
}
