//! `cuvee run --check` on planted bugs and their mended twins, through the real loader on lavapipe.

mod program;
#[allow(dead_code, reason = "these tests read both streams themselves")]
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Completion, Trial};
use serde_json::{Value, json};
use support::{LIBRARIES, Sandbox, TOOL};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const SOURCE: &str = include_str!("planted.cu");

/// A case of `program`, its kind, and words that its finding must have.
const BUGS: &[(&str, &str, &[&str])] = &[
    ("one_too_many", "bounds", &["write of 4 bytes", "0 bytes past the end of buffer `in`", "lands in buffer `out`"]),
    ("stencil_without_edge", "bounds", &["read of 4", "4 bytes before buffer `in`", "lands in buffer `before`"]),
    ("walk_past_the_end", "bounds", &["0 bytes past the end of buffer `out` (512 bytes"]),
    ("bin_out_of_range", "bounds", &["(inlined at planted.cu:", "atomic of 4 bytes", "lands in buffer `out`"]),
    ("wild_pointer", "bounds", &["address 0x8000000000: it is a wild pointer, with no buffer"]),
    ("past_the_tile", "bounds", &["thread (63, 0, 0)", "the block has 256 bytes of shared memory"]),
    ("surface_too_small", "bounds", &["of a surface", "(image `canvas`)"]),
    ("read_destroyed", "freed", &["read of 4 bytes", "buffer `scratch`", "has been destroyed"]),
    ("write_freed", "freed", &["write of 4 bytes", "buffer `scratch`", "has been destroyed"]),
    ("follow_stale_link", "freed", &["atomic of 4 bytes", "buffer `scratch`"]),
    ("surface_destroyed", "freed", &["image `canvas`, whose view has been destroyed"]),
    ("reverse", "race", &["of `tile` races with the"]),
    ("broadcast", "race", &["thread (1, 0, 0): read of byte 0 of `first` races with the write by thread (0, 0, 0)"]),
    ("reuse_tile", "race", &["of `tile` races with the"]),
    ("neighbour_in_warp", "race", &["of `tile` races with the"]),
    ("syncwarp_across_warps", "race", &["of `tile` races with the"]),
    ("count_too_soon", "race", &["read of byte 0 of `total` races with the atomic"]),
    ("short_tile", "uninitialised", &["read of shared memory", "write to global memory"]),
    ("bins_not_cleared", "uninitialised", &["atomic of shared memory"]),
    ("stack_too_shallow", "uninitialised", &["read of local memory", "decides a branch"]),
    ("barrier_in_each_branch", "barrier", &["a whole warp must come to the same barrier"]),
    ("barrier_for_each_warp", "barrier", &["a whole block must come to the same barrier, but thread (32, 0, 0)"]),
    ("mask_without_me", "barrier", &["lane 16", "0x0000ffff"]),
    ("shuffle_from_outside", "barrier", &["not in its mask"]),
    ("mask_names_absent_lanes", "barrier", &["32 threads wait for the lanes 0xffffffff", "wait at barrier 0"]),
    ("no_wait", "async", &["of `tile` comes before the wait for the `cp.async` by thread (63, 0, 0)"]),
    ("wait_for_too_few", "async", &["byte 256 of `tiles`"]),
    ("no_commit", "async", &["byte 0 of `tile`"]),
    ("order_launches", "order", &["reads byte 0 of buffer `in`, which the earlier launch of `produce<false>("]),
    ("order_fill", "order", &["reads byte 0 of buffer `in`, which the earlier vkCmdFillBuffer writes"]),
    ("order_copy", "order", &["writes byte 0 of buffer `in`, which the later vkCmdCopyBuffer reads"]),
    ("order_interleaved", "order", &["writes byte 0 of buffer `in`"]),
    ("order_semaphore", "order", &["the earlier launch of `produce"]),
    ("order_host_semaphore", "order", &["the earlier launch of `produce"]),
    ("order_fence", "order", &["the earlier launch of `produce"]),
    ("step_over_the_end", "hang", &["has run for 1s", "this thread is in a loop"]),
    ("flag_never_set", "hang", &["1 thread polls memory at planted.cu:", "63 threads wait at barrier 0"]),
    ("lock_never_released", "hang", &["thread (32, 0, 0)", "1 thread polls memory"]),
];

fn main() -> ExitCode {
    if let [_, mode, cases @ ..] = &env::args().collect::<Vec<_>>()[..]
        && ["--planted", "--mended"].contains(&mode.as_str())
    {
        cases.iter().for_each(|case| program::run(case, mode == "--mended").unwrap());
        return ExitCode::SUCCESS;
    }
    let has_lavapipe_26 = Path::new(ROOT).join(".tools/vulkan/packages").exists();
    let mut trials = vec![
        trial("mended_kernels_are_silent", mended_kernels_are_silent),
        trial("legal_idioms_are_silent", legal_idioms_are_silent),
        trial("the_demo_is_silent", the_demo_is_silent),
        trial("the_layer_alone_reports_and_fails_the_run", the_layer_alone_reports_and_fails_the_run),
        trial("a_finding_is_printed_once_for_all_processes", a_finding_is_printed_once_for_all_processes),
        trial("the_programs_own_failure_is_kept", the_programs_own_failure_is_kept),
        trial("an_unchecked_fault_has_the_programs_names", an_unchecked_fault_has_the_programs_names),
        trial("a_shaders_fault_has_the_source_line", a_shaders_fault_has_the_source_line)
            .with_kind(if has_lavapipe_26 { "" } else { "needs lavapipe 26 from scripts/setup --tests" })
            .with_ignored_flag(!has_lavapipe_26),
    ];
    let found = |&(case, kind, words): &'static (&str, &str, &[&str])| {
        trial(&format!("{kind}::{case}"), move |sandbox| is_found(sandbox, case, kind, words))
    };
    trials.extend(BUGS.iter().map(found));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(name: &str, test: impl FnOnce(&Sandbox) + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || {
        let built = |path: &Path| Path::new(TOOL).with_file_name(path.file_name().unwrap());
        if !LIBRARIES.iter().all(|name| built(name.as_ref()).exists()) {
            return Ok(Completion::ignored_with("there is no layer; run `cargo build --workspace` first"));
        }
        test(&Sandbox::new(|path| fs::hard_link(built(path), path).unwrap()));
        Ok(Completion::Completed)
    })
}

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    fn findings(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("cuvee: check: ")).collect()
    }

    fn expect(&self, status: i32, summary: &str) {
        let last = self.stderr.lines().last().and_then(|line| line.strip_prefix("cuvee: check summary: "));
        assert!(self.status == Some(status) && last.is_some_and(|it| it.starts_with(summary)), "{}", self.stderr);
    }
}

fn cuvee_run(sandbox: &Sandbox, options: &[&str], arguments: &[&str]) -> Command {
    let mut command = sandbox.cuvee(&["run"]);
    command.args(options).arg("--").arg(env::current_exe().unwrap()).args(arguments);
    command
}

fn read_json(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path("found.json")).unwrap()).unwrap()
}

/// The place in the source whose comment has this mark.
fn marked(mark: &str) -> Value {
    let has_mark =
        |line: &str| line.split_once("  // ").is_some_and(|(_, marks)| marks.split(", ").any(|it| it == mark));
    SOURCE.lines().position(has_mark).map_or(Value::Null, |index| json!({"file": "planted.cu", "line": index + 1}))
}

fn is_found(sandbox: &Sandbox, case: &str, kind: &str, words: &[&str]) {
    let limit = if kind == "hang" { "--check-hang=1" } else { "--check" };
    let outcome = Outcome::of(&mut cuvee_run(sandbox, &[limit, "--check-json=found.json"], &["--planted", case]));
    outcome.expect(1, "1 finding in ");
    let [text] = outcome.findings()[..] else { panic!("{}", outcome.stderr) };
    let kernel = match case {
        "order_copy" => "produce",
        "order_interleaved" => "every_other",
        _ if case.starts_with("order_") => "consume",
        _ if case.starts_with("surface_") => "paint",
        _ => case,
    };
    assert!(text.starts_with(&format!("cuvee: check: {kind}: kernel `{kernel}<false>(int*, int*, int)`, ")), "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{text}\nlacks one of {words:?}");
    assert!(outcome.stdout.contains(&format!("heard: {text}\n")), "the messenger has not heard it: {}", outcome.stdout);

    let finding = &read_json(sandbox)["findings"][0];
    assert_eq!(finding["kind"], kind);
    let other = if case == "order_fill" { Value::Null } else { marked(&format!("with {kernel}")) };
    let mut expected = [marked(&format!("finds {kernel}")), other];
    let found = ["place", "other_place"].map(|place| finding[place]["source"].clone());
    // Either of two accesses may run first.
    if ["race", "barrier"].contains(&kind) && found[1] == expected[0] {
        expected.reverse();
    }
    assert!(found == expected && !found[0].is_null(), "{text}\nshould be at {expected:?}");
    if kind != "order" {
        assert!(
            finding["labels"] == json!(["frame", "pass \"1\""]) && text.ends_with("; inside `frame` > `pass \"1\"`")
        );
    }
}

fn mended_kernels_are_silent(sandbox: &Sandbox) {
    let outcome = Outcome::of(cuvee_run(sandbox, &["--check"], &["--mended"]).args(BUGS.iter().map(|bug| bug.0)));
    let launches = BUGS.len() + BUGS.iter().filter(|bug| bug.1 == "order" && !bug.2[0].contains("vkCmd")).count();
    outcome.expect(0, &format!("no findings in {launches} launches"));
    assert_eq!(outcome.stdout, "");
}

fn legal_idioms_are_silent(sandbox: &Sandbox) {
    let launches = include_str!("legal.cu").matches("\nKERNEL(").count();
    for vectors in ["never", "always"] {
        let mut command = cuvee_run(sandbox, &["--check-json=found.json"], &["--mended", "legal"]);
        let outcome = Outcome::of(command.env("CUVEE_SOFT_VECTORS", vectors));
        outcome.expect(0, "no findings");
        assert_eq!((read_json(sandbox), &*outcome.stdout), (json!({"launches": launches, "findings": []}), ""));
    }
}

fn the_demo_is_silent(sandbox: &Sandbox) {
    let mut command = sandbox.cuvee(&["run", "--check", "--"]);
    Outcome::of(command.arg(sandbox.path("build/cuvee")).args(["demo", "--width=64"])).expect(0, "no findings");
}

fn the_layer_alone_reports_and_fails_the_run(sandbox: &Sandbox) {
    let run = |mode| {
        let mut command = cuvee_run(sandbox, &[], &[mode, "reverse", "reverse", "one_too_many"]);
        Outcome::of(
            command.env("CUVEE_CHECK", "1").env("CUVEE_CHECK_JSON", "found.json").env("CUVEE_SOFT_VECTORS", "never"),
        )
    };
    run("--mended").expect(0, "no findings in 3 launches");
    let outcome = run("--planted");
    outcome.expect(1, "2 findings in 3 launches (1 bounds, 1 race)");
    assert_eq!((outcome.findings().len(), read_json(sandbox)["findings"][1]["kind"].as_str()), (2, Some("bounds")));
}

fn a_finding_is_printed_once_for_all_processes(sandbox: &Sandbox) {
    let twice = r#""$0" --planted broadcast & "$0" --planted broadcast; wait"#;
    let mut command = sandbox.cuvee(&["run", "--check", "--", "sh", "-c", twice]);
    let outcome = Outcome::of(command.arg(env::current_exe().unwrap()));
    outcome.expect(1, "1 finding in 2 launches");
    assert_eq!(outcome.findings().len(), 1);
}

fn the_programs_own_failure_is_kept(sandbox: &Sandbox) {
    let run = |script| Outcome::of(&mut sandbox.cuvee(&["run", "--check", "--", "sh", "-c", script]));
    run("exit 7").expect(7, "no kernel was launched");
    run("kill -TERM $$").expect(128 + libc::SIGTERM, "no kernel was launched");
    let refused = Outcome::of(&mut sandbox.cuvee(&["run", "--check-json=no/such.json", "--", "echo", "ran"]));
    assert!(refused.status == Some(1) && refused.stdout.is_empty() && refused.stderr.contains("cannot write no/such"));
}

fn an_unchecked_fault_has_the_programs_names(sandbox: &Sandbox) {
    let Outcome { status, stdout, stderr } =
        Outcome::of(&mut cuvee_run(sandbox, &["--route=soft"], &["--planted", "write_freed", "reverse"]));
    assert!(status == Some(0) && stdout.starts_with("lost\n") && !stderr.contains("cuvee: check"), "{stdout}{stderr}");
    let start =
        format!("kernel `write_freed<false>(int*, int*, int)`, planted.cu:{}, ", marked("finds write_freed")["line"]);
    for words in [&start, "in buffer `scratch` (512 bytes", "; inside `frame` > `pass \"1\"`"] {
        assert!(stderr.contains(words), "{stderr}\nlacks {words}");
    }
}

fn a_shaders_fault_has_the_source_line(sandbox: &Sandbox) {
    let mut command =
        sandbox.command(&format!("{ROOT}/scripts/with-vulkan"), &["--loader", "1.4", "--driver", "lavapipe-26"]);
    command.arg(sandbox.path("build/cuvee")).args(["run", "--route=shader", "--"]).arg(env::current_exe().unwrap());
    let outcome = Outcome::of(command.args(["--planted", "step_over_the_end"]).env("CUVEE_LOOP_LIMIT", "1000"));
    let line = &marked("finds step_over_the_end")["line"];
    let start = format!("kernel `step_over_the_end<false>(int*, int*, int)`, planted.cu:{line}, block");
    assert!(outcome.stderr.contains(&start), "{}", outcome.stderr);
}
