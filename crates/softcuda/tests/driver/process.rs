//! What a whole process sees: a C program's output, and the threads that are left.

use std::process::Command;
use std::sync::OnceLock;

use crate::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/driver");

/// Runs `plain.c`, and gives its standard output and error.
fn run_plain(file: &str, kernel: &str, settings: &[(&str, &str)]) -> (String, String) {
    const PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/softcuda-plain");
    static BUILT: OnceLock<bool> = OnceLock::new();
    let build = || Command::new("cc").current_dir(FOLDER).args(["plain.c", "-o", PROGRAM]).arg(library()).status();
    assert!(BUILT.get_or_init(|| build().unwrap().success()));
    let mut command = Command::new(PROGRAM);
    let output =
        command.current_dir(FOLDER).args([file, kernel]).env_clear().envs(settings.iter().copied()).output().unwrap();
    assert!(output.status.code().is_some(), "{}", output.status);
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_c_program_sees_its_kernels_lines_between_its_own() {
    let expected = "before\nkernel 42 5.25\nkernel 42 5.25\nafter\n";
    assert_eq!(run_plain("print.ptx", "print", &[]), (expected.into(), String::new()));
}

#[test]
fn a_c_program_is_told_of_errors_unless_the_log_is_off() {
    let (output, errors) = run_plain("faults.ptx", "trapping", &[]);
    assert_eq!(output, "before\nCUDA_ERROR_LAUNCH_FAILED\n");
    assert!(errors.starts_with("softcuda: error: kernel `trapping`") && errors.lines().count() == 1, "{errors}");
    assert_eq!(run_plain("faults.ptx", "trapping", &[("CUVEE_LOG", "off")]), (output, String::new()));

    let (output, errors) = run_plain("absent.ptx", "k", &[]);
    assert!(output == "CUDA_ERROR_FILE_NOT_FOUND\n" && errors.contains("absent.ptx"), "{output}{errors}");
}

#[test]
fn the_checks_are_on_unless_the_setting_says_off() {
    // Offset 42 is inside the shared array, but misaligned.
    let run = |value| run_plain("faults.ptx", "read_shared", &[("CUVEE_SOFT_CHECKS", value)]);
    assert_eq!(run("off").0, "before\nafter\n");
    let (output, errors) = run("maybe");
    assert_eq!(output, "before\nCUDA_ERROR_MISALIGNED_ADDRESS\n");
    assert!(errors.contains("CUVEE_SOFT_CHECKS=maybe is ignored: it must be on or off"), "{errors}");
}

#[test]
fn the_last_context_leaves_no_thread() -> Outcome {
    // Other tests have threads too.
    if !is_alone(&[("CUVEE_SOFT_THREADS", "4")]) {
        return Ok(());
    }
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, rig) = (threads(), Rig::soft(KERNELS));
    for stream in [0, rig.stream(0), rig.stream(1)] {
        rig.start("accumulate", Shape { stream, ..Shape::new(500, 32) }, &[])?;
    }
    assert!(threads() >= before + 3);
    drop(rig);
    // The kernel lists a joined thread for a moment longer.
    let settled = (0..200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        threads() == before
    });
    assert!(settled, "{} threads, not {before}", threads());
    Ok(())
}

#[test]
fn perf_is_told_the_names_of_kernels() -> Outcome {
    // `perf record` sets this for the program that it starts.
    if !is_alone(&[("PERF_BUILDID_DIR", "")]) {
        return Ok(());
    }
    let rig = Rig::soft(
        ".version 8.0\n.target sm_80\n.address_size 64
         .entry _Z5scalePf(.param .u64 values) { ret; }
         .entry waits() {
             nanosleep.u32 1;
             bar.sync 0;
             nanosleep.u32 1;
         }",
    );
    rig.run("_Z5scalePf", single(0), &[0])?;
    rig.run("waits", single(0), &[])?;
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let map = std::fs::read_to_string(&path)?;
    std::fs::remove_file(path)?;
    let names: Vec<_> = map.lines().filter_map(|line| line.splitn(3, ' ').nth(2)).collect();
    for name in ["scale(float*)", "waits [region 1, PTX line 6]", "waits [region 2, PTX line 7]"] {
        assert!(names.contains(&name), "{map}");
    }
    Ok(())
}
