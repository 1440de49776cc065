//! Threads as shaders: however they branch, exit and wait for each other, a kernel gives softcuda's results.
//!
//! Each test runs at subgroup widths 8 and 16, and on a device that has only what the route cannot do without.

mod compare;

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use cuvee_client::{Api, Device, DeviceOptions, vk};

use crate::fake::{self, IS_MODEST, Machine};
use crate::rig;
use compare::{Case, text};

const MACHINE: Machine = Machine::SOFT.newest();

crate::tests! {
    random_programs_agree_with_softcuda: MACHINE,
    random_programs_agree_at_width_16: MACHINE,
    random_programs_agree_on_a_modest_device: MACHINE,
    random_programs_agree_under_the_loop_limit: MACHINE,
    waits_end_and_agree_with_softcuda: Machine::SOFT.validated(),
    waits_end_at_width_16: MACHINE,
    waits_end_on_a_modest_device: Machine::SOFT.validated(),
    a_barrier_that_cannot_complete_is_a_fault: MACHINE,
    what_cannot_be_translated_is_refused_by_name: MACHINE,
}

fn open() -> Result<Device> {
    fake::set("CUVEE_ROUTE", "shader");
    // LLVM would take most of a minute to optimise some of these.
    fake::set("GALLIVM_PERF", "nopt");
    rig::adapter()?.open(&DeviceOptions::new(Api::Nv))
}

fn compare(mut cases: impl Iterator<Item = Case>) -> Result<()> {
    let device = open()?;
    cases.try_for_each(|case| {
        rig::restart_clock(16 * rig::PATIENCE);
        eprintln!("{}", case.name);
        case.compare(&device)
    })
}

/// Each test has seeds of its own.
fn random_programs(first: u64) -> Result<()> {
    compare(compare::random_programs(first, 6))
}

fn random_programs_agree_with_softcuda() -> Result<()> {
    random_programs(0)
}

fn random_programs_agree_at_width_16() -> Result<()> {
    fake::set("LP_NATIVE_VECTOR_WIDTH", "512");
    random_programs(1000)
}

fn random_programs_agree_on_a_modest_device() -> Result<()> {
    IS_MODEST.store(true, SeqCst);
    random_programs(2000)
}

fn random_programs_agree_under_the_loop_limit() -> Result<()> {
    fake::set("CUVEE_LOOP_LIMIT", "100000");
    random_programs(3000)
}

fn waits_end_and_agree_with_softcuda() -> Result<()> {
    compare(compare::waits())
}

fn waits_end_at_width_16() -> Result<()> {
    fake::set("LP_NATIVE_VECTOR_WIDTH", "512");
    waits_end_and_agree_with_softcuda()
}

fn waits_end_on_a_modest_device() -> Result<()> {
    IS_MODEST.store(true, SeqCst);
    waits_end_and_agree_with_softcuda()
}

fn a_barrier_that_cannot_complete_is_a_fault() -> Result<()> {
    let ptx = text::kernel("", "setp.lt.u32 p0, t, 32; @p0 bar.sync 1, 64; @!p0 bar.sync 2, 64;");
    let outcome = Case { name: String::new(), ptx, blocks: 1, threads: 64, words: vec![0] }.on_device(&open()?);
    rig::expect_error(outcome, vk::Result::ERROR_DEVICE_LOST, &["kernel `k`", "deadlock"])
}

fn what_cannot_be_translated_is_refused_by_name() -> Result<()> {
    let device = open()?;
    let nest = (0..200).fold(String::new(), |inner, depth| {
        format!(
            "top{depth}: {inner} atom.global.add.u32 r1, [own], 1; setp.lt.u32 p0, r1, {depth}; @p0 bra top{depth};"
        )
        .replace(&format!("top{depth}: "), &format!("top{depth}: red.global.add.u32 [words], 1; "))
    });
    let kernels = [
        (
            ".func again() { .reg .b32 x; .reg .pred p; mov.u32 x, %clock; setp.eq.u32 p, x, 0; @p call again; }",
            "call again;",
            "recursion",
        ),
        ("", &nest, "nested more than 128 deep"),
    ];
    kernels.into_iter().try_for_each(|(declarations, body, cause)| {
        let outcome = device.module(text::kernel(declarations, body).as_bytes())?.function("k");
        rig::expect_error(outcome, vk::Result::ERROR_INITIALIZATION_FAILED, &[cause])
    })
}
