//! Starts a process for each case, and judges how it ends.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::child::{ANSWER_MARK, Answer, CHILD_OPTION, Job};
use crate::{Case, ExpectedRefusals, Outcome, Report, Setup, Subject, Verdict};

/// A soak gets this many times the usual limit.
const LONG_FACTOR: u32 = 30;

/// How much of a failed case's output is kept.
const OUTPUT_LINES: usize = 30;

const NO_ANSWER: &str = "its process gave no answer";

/// Runs cases on one device.
pub struct Runner {
    program: Program,
    subject: Subject,
}

struct Program {
    command: Box<dyn Fn() -> Command + Send + Sync>,
    setup: Setup,
    limit: Duration,
}

/// How a child ended.
struct Ended<T> {
    answers: Vec<T>,
    /// What was wrong with the process itself.
    fault: Option<String>,
    /// The end of whatever else it printed before each answer, and after the last.
    outputs: Vec<String>,
}

impl Runner {
    /// Finds the device. `command` gives a program that passes what follows `CHILD_OPTION` to `serve`. Its
    /// environment enables Cuvee's layer; with validation it only lets the loader find it.
    pub fn new(setup: Setup, limit: Duration, command: impl Fn() -> Command + Send + Sync + 'static) -> Result<Self> {
        let program = Program { command: Box::new(command), setup, limit };
        let Ended { mut answers, fault, outputs } =
            program.ask::<Result<Subject, String>>(&Job::Probe(program.setup.clone()), &[], limit);
        match (answers.pop(), fault) {
            (Some(subject), None) => Ok(Self { program, subject: subject.map_err(anyhow::Error::msg)? }),
            (_, fault) => {
                bail!("looking for the device: {}\n{}", fault.as_deref().unwrap_or(NO_ANSWER), outputs.join("\n"))
            }
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Runs a case in a process of its own.
    pub fn run(&self, case: &Case) -> Outcome {
        match case.objection(&self.program.setup, self.subject.route) {
            Some(reason) => Outcome {
                case: *case,
                verdict: Verdict::Skip(reason),
                forms: Vec::new(),
                seconds: 0.0,
                output: String::new(),
            },
            None => self.run_together(&[*case]).remove(0),
        }
    }

    /// Runs a case for a test suite, in which a refusal that the route's list lacks is an error, as a failure is.
    /// Returns why the case did not pass, if it was skipped or refused.
    pub fn test(&self, case: &Case) -> Result<Option<String>> {
        let outcome = self.run(case);
        let differences = ExpectedRefusals::of(&self.subject)?.compare(case.name(), &outcome.verdict, &outcome.forms);
        differences.outdated.iter().for_each(|line| eprintln!("note: {line}"));
        match &outcome.verdict {
            Verdict::Fail(_) => bail!("{outcome}"),
            _ if !differences.unlisted.is_empty() => bail!("{}", differences.unlisted.join("\n")),
            Verdict::Pass(_) => Ok(None),
            Verdict::Skip(reason) => Ok(Some(reason.clone())),
            Verdict::Refused(reason) => Ok(Some(format!("refused, as expected: {reason}"))),
        }
    }

    /// Runs cases in one process. If that process dies or hangs, the outcomes end with the case that was running.
    fn run_together(&self, cases: &[Case]) -> Vec<Outcome> {
        let (Program { setup, limit, .. }, start) = (&self.program, Instant::now());
        let names = cases.iter().map(|case| case.name().into()).collect();
        let job = Job::Cases { names, setup: setup.clone(), subject: self.subject.clone() };
        let limit = *limit * if cases[0].long { LONG_FACTOR } else { 1 };
        let Ended { mut answers, fault, outputs } = self.program.ask::<Answer>(&job, cases[0].environment, limit);
        if answers.len() < cases.len() {
            let rest = start.elapsed().as_secs_f64() - answers.iter().map(|answer| answer.seconds).sum::<f64>();
            let verdict = Verdict::Fail(fault.unwrap_or(NO_ANSWER.into()));
            answers.push(Answer { verdict, forms: Vec::new(), seconds: rest });
        } else if let (Some(fault), Some(Answer { verdict, .. })) = (fault, answers.last_mut()) {
            *verdict = Verdict::Fail(format!("{fault}, after the case gave {verdict:?}"));
        }
        let last = answers.len() - 1;
        let outcome = |(index, Answer { verdict, forms, seconds })| {
            let own = &outputs[index..if index == last { outputs.len() } else { index + 1 }];
            let output = if matches!(verdict, Verdict::Fail(_)) { own.join("\n").trim().into() } else { String::new() };
            Outcome { case: cases[index], verdict, forms, seconds, output }
        };
        answers.into_iter().enumerate().map(outcome).collect()
    }

    /// Runs `jobs` processes at a time, each with up to `batch` cases, and calls `progress` for each case that has
    /// ended. The report keeps the order of `cases`.
    pub fn run_all(&self, cases: &[Case], jobs: usize, batch: usize, progress: impl Fn(&Outcome) + Sync) -> Report {
        let will_run = |case: &Case| case.objection(&self.program.setup, self.subject.route).is_none();
        let (sharing, alone): (Vec<_>, Vec<_>) =
            cases.iter().partition(|case| batch > 1 && case.can_share_a_process() && will_run(case));
        let batches = Mutex::new(sharing.chunks(batch.max(1)).chain(alone.chunks(1)));
        let (start, outcomes) = (Instant::now(), Mutex::new(Vec::new()));
        let next = || batches.lock().next();
        let work = || {
            while let Some(mut rest) = next() {
                while !rest.is_empty() {
                    let ended = if let [case] = rest { vec![self.run(case)] } else { self.run_together(rest) };
                    rest = &rest[ended.len()..];
                    ended.iter().for_each(&progress);
                    outcomes.lock().extend(ended);
                }
            }
        };
        thread::scope(|scope| (0..jobs.min(cases.len())).for_each(|_| drop(scope.spawn(work))));
        let mut outcomes = outcomes.into_inner();
        outcomes.sort_by_cached_key(|outcome| cases.iter().position(|case| case.name() == outcome.case.name()));
        Report::new(self.program.setup.clone(), self.subject.clone(), outcomes, start.elapsed())
    }
}

impl Program {
    fn ask<T: DeserializeOwned>(&self, job: &Job, environment: &[(&str, &str)], limit: Duration) -> Ended<T> {
        let (fault, output) = match self.start(job, environment).and_then(|started| finish(started, limit)) {
            Ok((Some(status), output)) if status.success() => (None, output),
            Ok((Some(status), output)) => (Some(format!("its process ended with {status}")), output),
            Ok((None, output)) => (Some(format!("it did not end within {limit:?}")), output),
            Err(error) => (Some(format!("{error:#}")), String::new()),
        };
        let answers = output.lines().filter_map(|line| line.strip_prefix(ANSWER_MARK));
        let answers = answers.map_while(|answer| serde_json::from_str(answer).ok()).collect();
        let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
        let end_of = |lines: &[&str]| lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
        Ended { answers, fault, outputs: lines.split(|line| line.starts_with(ANSWER_MARK)).map(end_of).collect() }
    }

    fn start(&self, job: &Job, environment: &[(&str, &str)]) -> Result<(Child, File)> {
        // Unlike a pipe, a file never fills up and blocks the child.
        let output = tempfile::tempfile().context("making a file for the case's output")?;
        let mut command = (self.command)();
        command.arg(CHILD_OPTION).arg(serde_json::to_string(job)?).envs(environment.iter().copied());
        if self.setup.validation.is_some() {
            command.env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true");
        }
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok((command.spawn().context("starting the case's process")?, output))
    }
}

/// Waits for a child, which has `limit` for each answer, and reads its output. The status is `None` if it was killed.
fn finish((mut child, output): (Child, File), limit: Duration) -> Result<(Option<ExitStatus>, String)> {
    let (mut bytes, mut deadline) = (Vec::new(), Instant::now() + limit);
    loop {
        let status = child.try_wait()?;
        // The child writes at the file's own position, so reading must not move that.
        let seen = bytes.len();
        bytes.resize(output.metadata()?.len() as usize, 0);
        output.read_exact_at(&mut bytes[seen..], seen as u64)?;
        if String::from_utf8_lossy(&bytes[seen.saturating_sub(ANSWER_MARK.len() - 1)..]).contains(ANSWER_MARK) {
            deadline = Instant::now() + limit;
        }
        if status.is_some() || Instant::now() >= deadline {
            if status.is_none() {
                child.kill().and_then(|()| child.wait()).context("ending a case that hangs")?;
            }
            return Ok((status, String::from_utf8_lossy(&bytes).into_owned()));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

#[cfg(test)]
mod tests {
    use cuvee_client::Api;

    use super::*;

    /// A runner whose every process is this shell script.
    fn runner_of(script: String, limit: Duration) -> Runner {
        let command = move || {
            let mut shell = Command::new("sh");
            shell.args(["-c", &script, "sh"]);
            shell
        };
        let setup =
            Setup { api: Api::Nv, native: false, device: None, validation: None, layers_below: vec![], seed: 0 };
        let (name, driver) = Default::default();
        let subject = Subject { index: 0, name, driver, route: crate::Target::Soft, cpu: true, shim: false };
        Runner { program: Program { command: Box::new(command), setup, limit }, subject }
    }

    fn verdict_of(script: String, limit: Duration) -> Verdict {
        runner_of(script, limit).run(crate::all_cases().next().unwrap()).verdict
    }

    fn answering(verdict: Verdict) -> String {
        let answer = serde_json::to_string(&Answer { verdict, forms: Vec::new(), seconds: 0.1 }).unwrap();
        format!("echo '{ANSWER_MARK}{answer}'")
    }

    fn pass_then(rest: &str) -> String {
        format!("echo noise; {}; {rest}", answering(Verdict::Pass(String::new())))
    }

    const AMPLE: Duration = Duration::from_secs(60);

    #[test]
    fn an_answer_is_found_among_other_output() {
        assert_eq!(verdict_of(pass_then("echo more"), AMPLE), Verdict::Pass(String::new()));
    }

    #[test]
    fn a_test_fails_on_a_refusal_unless_it_is_listed() {
        let runner = runner_of(answering(Verdict::Refused("no".into())), AMPLE);
        let test = |name| runner.test(crate::all_cases().find(|case| case.name() == name).unwrap());
        assert!(test("modules::fatbin_loads").unwrap_err().to_string().contains("soft.toml does not expect"));
        assert_eq!(test("modules::cubin_loads").unwrap().unwrap(), "refused, as expected: no");
    }

    #[test]
    fn a_process_that_dies_after_passing_fails() {
        assert!(matches!(verdict_of(pass_then("kill -TERM $$"), AMPLE), Verdict::Fail(why) if why.contains("SIGTERM")));
    }

    #[test]
    fn a_process_that_gives_no_answer_fails() {
        assert!(matches!(verdict_of("true".into(), AMPLE), Verdict::Fail(_)));
    }

    #[test]
    fn a_batch_goes_on_after_the_case_that_ended_its_process() {
        let cases: Vec<_> = crate::all_cases().take(5).copied().collect();
        let report = runner_of(pass_then("true"), AMPLE).run_all(&cases, 1, 5, |_| ());
        let passed: Vec<_> = report.cases.iter().map(|case| matches!(case.verdict, Verdict::Pass(_))).collect();
        assert_eq!(passed, [true, false, true, false, true]);
    }

    #[test]
    fn a_process_that_hangs_is_killed_and_fails() {
        let verdict = verdict_of("exec sleep 600".into(), Duration::from_millis(50));
        assert!(matches!(verdict, Verdict::Fail(why) if why.contains("did not end")));
    }
}
