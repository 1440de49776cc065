//! What a kernel has to say: `printf`, failed assertions, and the place of a fault.

use std::io::{stderr, stdout};
use std::os::fd::AsFd;

use cuvee_client::Args;

use super::prelude::*;
use crate::support::expect_lost;

const LIMIT: &[(&str, &str)] = &[("CUVEE_LOOP_LIMIT", "1000")];

pub const CASES: &[Case] = &[
    case!(printf_converts_as_c_does, Cuda, "printf has the flags, sizes and conversions of CUDA's manual."),
    case!(printf_reads_strings_in_any_space, Cuda, "A format may be made at run time, and a string may lie anywhere."),
    case!(printf_keeps_each_threads_order, Cuda, "Many threads print whole lines, each thread's in order."),
    case!(printf_goes_on_for_many_launches, Cuda, "Launches may print more in all than the buffer holds."),
    case!(printf_counts_what_it_loses, Cuda, "What does not fit the buffer is counted, and later calls print.")
        .environment(&[("CUVEE_LOG", "warn")]),
    case!(true_assertion_does_nothing, Cuda, "An assertion that holds changes nothing."),
    case!(false_assertion_is_named, Cuda, "A failed assertion loses the device, with its text, line and thread."),
    case!(trap_is_placed_and_keeps_last_words, Cuda, "A trap names its thread, and what that printed is not lost."),
    case!(loops_below_the_limit_run, Cuda, "CUVEE_LOOP_LIMIT counts afresh in each outermost loop.").environment(LIMIT),
    case!(loops_at_the_limit_fault, Cuda, "It counts nested loops together, and is a fault.").environment(LIMIT),
];

/// The thread that reports.cu singles out, and a launch that has it.
const CHOSEN: &str = "block (2 1 0) thread (5 3 1)";
const AROUND_CHOSEN: Shape = Shape { grid: [4, 3, 1], block: [8, 5, 2], shared_bytes: 0 };

fn require_own_runtime(cx: &Context) -> Result<()> {
    require(matches!(cx.target, Target::Soft | Target::Shader), "NVIDIA's runtime does not promise this")
}

fn require_shaders(cx: &Context) -> Result<()> {
    require(cx.target == Target::Shader, "it applies only to the shader route")
}

/// Runs one launch, and gives its result with what it printed.
fn run(device: &Device, name: &str, shape: Shape, args: &Args) -> Result<(Result<()>, String)> {
    let kernel = device.module(gpu::REPORTS)?.function(name)?;
    let (commands, mut result) = (device.record(|commands| commands.launch(&kernel, shape, args))?, Ok(()));
    let text = process::capture(stdout().as_fd(), || {
        result = device.queue().execute(&commands);
        Ok(())
    })?;
    Ok((result, text))
}

fn printed(device: &Device, name: &str, shape: Shape, args: &Args) -> Result<String> {
    run(device, name, shape, args).and_then(|(result, text)| result.map(|()| text))
}

/// Checks that a launch loses the device, and gives what it printed.
fn lost(device: &Device, name: &str, shape: Shape, args: &Args) -> Result<String> {
    let (result, text) = run(device, name, shape, args)?;
    expect_lost("the launch", result)?;
    Ok(text)
}

/// A buffer with this text and a NUL.
fn c_string(device: &Device, text: &str) -> Result<Buffer> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(4), 0);
    device.buffer_from(&bytes, Place::Device)
}

fn printf_converts_as_c_does(cx: &Context) -> Result<()> {
    let expected = [
        "-7|    7|ff  |010|4294967295|ABC|7|q|%",
        "7|-1099511627776|7|9223372036854775808|123456789ab",
        "7|2.50|+003.142|1.000000e+10|1E-10|0x1p-1",
        "one|   two|thr||100% d",
        "plain",
    ];
    let text = printed(&cx.device()?, "conversions", Shape::new(1, 1), &args![7])?;
    expect_same("the lines", &text.lines().collect::<Vec<_>>(), &expected)
}

fn printf_reads_strings_in_any_space(cx: &Context) -> Result<()> {
    require_own_runtime(cx)?;
    let device = cx.device()?;
    let (format, text) = (c_string(&device, "%.*s %s %-5s| %s %s %y\n")?, c_string(&device, "abcdef")?);
    let results = device.buffer(8, Place::Host)?;
    let args = args![format.address(), text.address(), 3, results.address()];
    let text = printed(&device, "strings", Shape::new(1, 1), &args)?;
    expect_eq("the output", &*text, "abc bcd cde  | constant (null) %y\n")?;
    expect_same("what printf returned", &results.read::<i32>()?, &[6, -1])
}

/// The thread and the number of each line of `count_aloud`, all of which must be whole.
fn counted(text: &str, padding: &str) -> Result<Vec<(u32, u32)>> {
    let parse = |line: &str| {
        let (thread, number) = line.strip_suffix(padding)?.strip_suffix(' ')?.split_once(' ')?;
        Some((thread.parse().ok()?, number.parse().ok()?))
    };
    text.lines().map(|line| parse(line).with_context(|| format!("the line {line:.80?} is broken"))).collect()
}

/// Checks that each of `threads` prints three lines.
fn expect_count(device: &Device, threads: u32, first: u32, padding: &str) -> Result<()> {
    let buffer = c_string(device, padding)?;
    let text = printed(device, "count_aloud", Shape::covering(threads, 50), &args![first, 3, buffer.address()])?;
    let mut lines = counted(&text, padding)?;
    lines.sort_by_key(|&(thread, _)| thread);
    let expected: Vec<_> = (0..threads).flat_map(|thread| (first..first + 3).map(move |line| (thread, line))).collect();
    expect_same("the lines", &lines, &expected)
}

fn printf_keeps_each_threads_order(cx: &Context) -> Result<()> {
    expect_count(&cx.device()?, 500, 0, "x")
}

fn printf_goes_on_for_many_launches(cx: &Context) -> Result<()> {
    require_own_runtime(cx)?;
    let device = cx.device()?;
    (0..8).try_for_each(|round| expect_count(&device, 100, round, &"0123456789".repeat(97 + round as usize)))
}

fn printf_counts_what_it_loses(cx: &Context) -> Result<()> {
    require_shaders(cx)?;
    let device = cx.device()?;
    // The first finds the buffer full, and the second is too long for any.
    for (threads, padding, may_print) in [(1000, "x".repeat(3000), true), (50, "x".repeat(70_000), false)] {
        let (buffer, mut text) = (c_string(&device, &padding)?, String::new());
        let log = process::capture(stderr().as_fd(), || {
            text = printed(&device, "count_aloud", Shape::covering(threads, 50), &args![0, 1, buffer.address()])?;
            Ok(())
        })?;
        let count = |line: &str| line.split_once("the text of ")?.1.split_once(" printf")?.0.parse::<usize>().ok();
        let (shown, lost) = (counted(&text, &padding)?.len(), log.lines().filter_map(count).sum::<usize>());
        expect_eq(&format!("{shown} lines and the {lost} that were lost"), shown + lost, threads as usize)?;
        expect_eq("whether any was printed", shown > 0, may_print)?;
        expect_count(&device, 50, 0, "again")?;
    }
    Ok(())
}

fn true_assertion_does_nothing(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let out = device.buffer_from(&[0u32], Place::Host)?;
    expect_eq("the output", &*printed(&device, "assert_small", AROUND_CHOSEN, &args![out.address(), 9])?, "")?;
    expect_same("the result", &out.read::<u32>()?, &[9])
}

fn false_assertion_is_named(cx: &Context) -> Result<()> {
    let device = cx.device()?;
    let out = device.buffer_from(&[0u32], Place::Host)?;
    lost(&device, "assert_small", AROUND_CHOSEN, &args![out.address(), 10])?;
    if cx.target == Target::Cuda {
        // NVIDIA's driver prints the rest itself.
        return cx.expect_message(&["assert"]);
    }
    cx.expect_message(&["`assert_small`", CHOSEN, "reports.cu:500: void assert_small(", "`number < 10`"])
}

fn trap_is_placed_and_keeps_last_words(cx: &Context) -> Result<()> {
    require_own_runtime(cx)?;
    let ptx = String::from_utf8_lossy(gpu::REPORTS);
    let line = ptx.lines().position(|line| line.trim() == "trap;").context("the module has no trap")? + 1;
    expect_eq("the output", &*lost(&cx.device()?, "last_words", AROUND_CHOSEN, &args![])?, "farewell\n")?;
    cx.expect_message(&["`last_words`", &format!("PTX line {line} "), CHOSEN, "`trap`"])
}

fn loops_below_the_limit_run(cx: &Context) -> Result<()> {
    require_shaders(cx)?;
    let device = cx.device()?;
    let out = device.buffer_from(&[7u32, 0], Place::Host)?;
    // Each of the two nests goes back 999 times.
    printed(&device, "loop_twice", Shape::new(1, 1), &args![out.address(), 25, 40])?;
    let factors = [3, 5].into_iter().flat_map(|factor| [factor; 1000]);
    let expected = factors.fold(7u32, |value, factor| value.wrapping_mul(factor).wrapping_add(1));
    expect_same("the result", &out.read()?, &[7, expected])?;
    // The loops that copy a long string are not the kernel's own.
    expect_count(&device, 50, 0, &"x".repeat(2000))
}

fn loops_at_the_limit_fault(cx: &Context) -> Result<()> {
    require_shaders(cx)?;
    let device = cx.device()?;
    let out = device.buffer_from(&[7u32, 0], Place::Host)?;
    lost(&device, "loop_twice", Shape::new(3, 40), &args![out.address(), 7, 143])?;
    cx.expect_message(&["`loop_twice`", "CUVEE_LOOP_LIMIT", "1000"])
}
