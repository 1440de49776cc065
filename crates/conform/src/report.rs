//! The results of a run, as text, JSON and JUnit XML.

use std::fmt::{self, Write};
use std::time::Duration;

use serde::Serialize;

use crate::{Case, Form, Setup, Subject, Verdict};

#[derive(Clone, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub case: Case,
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forms: Vec<Form>,
    pub seconds: f64,
    /// The end of what a failed case's process printed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let case = &self.case;
        match &self.verdict {
            Verdict::Pass(note) if note.is_empty() => write!(f, "pass  {case}"),
            Verdict::Pass(note) => write!(f, "pass  {case}: {note}"),
            Verdict::Skip(reason) => write!(f, "skip  {case}: {reason}"),
            Verdict::Refused(reason) => write!(f, "refused  {case}: {reason}"),
            Verdict::Fail(fault) => {
                write!(f, "FAIL  {case}\n      rule: {}", case.rule)?;
                fault.lines().try_for_each(|line| write!(f, "\n      {line}"))?;
                self.output.lines().try_for_each(|line| write!(f, "\n      | {line}"))
            }
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    pub setup: Setup,
    pub device: Subject,
    pub passed: usize,
    pub failed: usize,
    /// With those that were refused.
    pub skipped: usize,
    pub refused: usize,
    pub seconds: f64,
    pub cases: Vec<Outcome>,
}

impl Report {
    pub(crate) fn new(setup: Setup, device: Subject, cases: Vec<Outcome>, time: Duration) -> Self {
        let passed = cases.iter().filter(|case| matches!(case.verdict, Verdict::Pass(_))).count();
        let failed = cases.iter().filter(|case| matches!(case.verdict, Verdict::Fail(_))).count();
        Self {
            setup,
            device,
            passed,
            failed,
            skipped: cases.len() - passed - failed,
            refused: cases.iter().filter(|case| matches!(case.verdict, Verdict::Refused(_))).count(),
            seconds: time.as_secs_f64(),
            cases,
        }
    }

    pub fn junit(&self) -> String {
        let Self { failed, skipped, seconds, .. } = self;
        let suite = Xml(&format!("{} on {}, {}", self.setup.api, self.device.name, self.device.route));
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"{suite}\" tests=\"{}\" \
             failures=\"{failed}\" errors=\"0\" skipped=\"{skipped}\" time=\"{seconds:.3}\">\n",
            self.cases.len()
        );
        for Outcome { case, verdict, seconds, output, .. } in &self.cases {
            let (group, name) = case.name().rsplit_once("::").unwrap_or_default();
            let body = match verdict {
                Verdict::Pass(_) => String::new(),
                Verdict::Skip(reason) => format!("<skipped message=\"{}\"/>", Xml(reason)),
                Verdict::Refused(reason) => format!("<skipped type=\"refused\" message=\"{}\"/>", Xml(reason)),
                Verdict::Fail(fault) => {
                    format!("<failure message=\"{}\">{}\n{}</failure>", Xml(fault), Xml(case.rule), Xml(output))
                }
            };
            xml +=
                &format!("<testcase classname=\"{group}\" name=\"{name}\" time=\"{seconds:.3}\">{body}</testcase>\n");
        }
        xml + "</testsuite>\n</testsuites>\n"
    }
}

/// Text that is safe in an XML element or attribute.
struct Xml<'a>(&'a str);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\n' | '\r' | '\t' => write!(f, "&#{};", u32::from(character)),
            // XML 1.0 has no way to write the other control characters, or these two.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use cuvee_client::Api;
    use serde_json::json;

    use super::*;
    use crate::Target;

    fn report_of(verdicts: impl IntoIterator<Item = Verdict>) -> Report {
        let setup =
            Setup { api: Api::Nv, native: false, device: None, validation: None, layers_below: vec![], seed: 0 };
        let (name, driver) = ("a <device>".into(), String::new());
        let subject = Subject { index: 0, name, driver, route: Target::Soft, cpu: true, shim: false };
        let outcome =
            |(&case, verdict)| Outcome { case, verdict, forms: Vec::new(), seconds: 0.0, output: String::new() };
        Report::new(setup, subject, crate::all_cases().zip(verdicts).map(outcome).collect(), Duration::ZERO)
    }

    #[test]
    fn a_refusal_is_a_skip_with_one_more_field() {
        let report = report_of([Verdict::Refused("no".into()), Verdict::Skip("absent".into())]);
        let found = serde_json::to_value(&report).unwrap();
        assert_eq!(json!(["passed", "failed", "skipped", "refused"].map(|count| &found[count])), json!([0, 0, 2, 1]));
        let fields = |case: usize| json!(["result", "detail", "refused"].map(|field| &found["cases"][case][field]));
        assert_eq!([fields(0), fields(1)], [json!(["skip", "no", true]), json!(["skip", "absent", null])]);

        let xml = report.junit();
        let xml = roxmltree::Document::parse(&xml).unwrap();
        let skips = xml.descendants().filter(|node| node.has_tag_name("skipped"));
        assert_eq!(skips.map(|node| node.attribute("type")).collect::<Vec<_>>(), [Some("refused"), None]);
    }

    #[test]
    fn any_character_in_a_message_gives_well_formed_xml() {
        let message_for = |text: String| {
            let xml = report_of([Verdict::Fail(text)]).junit();
            let xml = roxmltree::Document::parse(&xml).unwrap();
            xml.descendants().find_map(|node| node.attribute("message")).unwrap().to_owned()
        };
        assert_eq!(message_for("a<b & \"é\"\r\n\x1b\u{ffff}".into()), "a<b & \"é\"\r\n\u{fffd}\u{fffd}");
        assert_eq!(message_for(('\0'..=char::MAX).collect()).chars().count(), ('\0'..=char::MAX).count());
    }
}
