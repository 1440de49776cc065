//! The process that runs a case, or a batch of them, and what it and the runner say to each other.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::{Case, Form, Setup, Subject, Verdict, all_cases};

/// The option that a runner appends to its program, followed by the argument for `serve`.
pub const CHILD_OPTION: &str = "--child";

/// Drivers and kernels print to standard output too, so the answer's line is marked.
pub(crate) const ANSWER_MARK: &str = "cuvee-conform answer: ";

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Answered with a `Result<Subject, String>`.
    Probe(Setup),
    /// Answered with an `Answer` for each case, as it ends.
    Cases { names: Vec<String>, setup: Setup, subject: Subject },
}

/// How one case ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    pub verdict: Verdict,
    pub forms: Vec<Form>,
    pub seconds: f64,
}

/// Does the job that a `Runner` passed after `CHILD_OPTION`.
pub fn serve(job: &str) -> Result<ExitCode> {
    match serde_json::from_str(job).context("reading the job")? {
        Job::Probe(setup) => answer(&setup.probe().map_err(|error| format!("{error:#}")))?,
        Job::Cases { names, setup, subject } => {
            let mut context = Context::new(setup, &subject, names.len() > 1);
            for (index, name) in names.iter().enumerate() {
                let case =
                    all_cases().find(|it| it.name() == name).with_context(|| format!("there is no case {name}"))?;
                let start = Instant::now();
                let verdict = judge(case, &mut context, index + 1 == names.len());
                answer(&Answer { verdict, forms: context.take_forms(), seconds: start.elapsed().as_secs_f64() })?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(answer: &impl Serialize) -> Result<()> {
    println!("\n{ANSWER_MARK}{}", serde_json::to_string(answer)?);
    Ok(())
}

fn judge(case: &Case, context: &mut Context, is_last: bool) -> Verdict {
    if let Some(objection) = case.objection(&context.setup, context.target) {
        return Verdict::Skip(objection);
    }
    context.scope = case.scope;
    let verdict = Verdict::from((case.body)(context));
    // A failure may have lost the device, so the next case gets another.
    if is_last || matches!(verdict, Verdict::Fail(_)) {
        context.close();
    }
    match (verdict, context.finish()) {
        (Verdict::Pass(_), Ok(note)) => Verdict::Pass(note),
        (verdict, Ok(_)) => verdict,
        (Verdict::Pass(_), Err(messages)) => Verdict::Fail(format!("{messages:#}")),
        (Verdict::Fail(text) | Verdict::Skip(text) | Verdict::Refused(text), Err(messages)) => {
            Verdict::Fail(format!("{text}\n{messages:#}"))
        }
    }
}
