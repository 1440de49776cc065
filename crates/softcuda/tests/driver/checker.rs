//! `CUVEE_CHECK=1` with no layer: real kernels are silent, and the checker's memory is bounded.

#[path = "../../benches/cpu/cuda.rs"]
mod cuda;

use cuvee_workloads::{GENERAL, MATRIX, SPECIAL};

use crate::*;

/// A finding fails the process at its exit.
const CHECKED: [(&str, &str); 1] = [("CUVEE_CHECK", "1")];

#[test]
fn cubs_and_tritons_kernels_have_no_finding() {
    let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
    let output = tests.args(["cub::", "matrices::", "producers::"]).envs(CHECKED).output().unwrap();
    let [report, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && errors.contains("check summary: no findings in "), "{report}{errors}");
}

#[test]
fn the_benchmarks_kernels_have_no_finding() -> Outcome {
    if !is_alone(&CHECKED) {
        return Ok(());
    }
    let context = Driver::open(&library())?.context()?;
    for workload in GENERAL.iter().chain(&SPECIAL).chain(&MATRIX) {
        let job = workload.job(0.002);
        let runner = cuda::cuda(&context, workload.ptx, &job)?;
        (runner.run)()?;
        job.check_written(&(runner.output)()?)?;
    }
    Ok(())
}

#[test]
fn the_checkers_memory_does_not_grow_with_the_grid() -> Outcome {
    // Each thread passes 16 bytes through shared memory to a place of its own.
    const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.shared .align 16 .b8 tile[256];
        .entry k(.param .u64 out) { .reg .b32 t, b, s; .reg .b64 d;
            mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mov.u32 s, tile; mad.lo.u32 s, t, 4, s;
            st.shared.u32 [s], b; bar.warp.sync -1; ld.shared.u32 b, [tile];
            ld.param.u64 d, [out]; mad.wide.u32 d, b, 2048, d; mad.wide.u32 d, t, 64, d;
            st.global.v4.u32 [d], {t, t, t, t}; }";
    const BLOCKS: u32 = 1 << 16;
    if !is_alone(&[CHECKED[0], ("CUVEE_SOFT_THREADS", "1")]) {
        return Ok(());
    }
    let peak_kib = || -> anyhow::Result<u64> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
        Ok(line.trim_end_matches("kB").trim().parse()?)
    };
    let (rig, zeros) = (Rig::soft(PTX), vec![0_u8; 2048 * BLOCKS as usize]);
    let buffer = rig.upload(&zeros)?;
    rig.run("k", Shape::new(BLOCKS / 8, 32), &[buffer])?;
    let small = peak_kib()?;
    rig.run("k", Shape::new(BLOCKS, 32), &[buffer])?;
    // A bit for each byte of the buffer would take 16 MiB.
    assert!(peak_kib()? - small < 1024, "from {small} to {} KiB", peak_kib()?);
    Ok(())
}
