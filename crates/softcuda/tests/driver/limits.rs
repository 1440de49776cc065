//! Huge modules and hosts with little memory. Each test has a process to itself, whose address space it limits.

use crate::*;

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";
const MIB: u64 = 1 << 20;
const OUT_OF_MEMORY: Code = Code(2);
const INVALID_PTX: Code = Code(218);
/// The C library would otherwise reserve 64 MiB for each thread.
const ONE_THREAD: &[(&str, &str)] = &[("CUVEE_SOFT_THREADS", "1"), ("MALLOC_ARENA_MAX", "1")];

/// Does `work` while the process can map only so many more bytes.
fn with_room<T>(bytes: u64, work: impl FnOnce() -> T) -> T {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let mapped = size.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10;
    let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut usual) }, 0);
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: mapped + bytes, ..usual }) }, 0);
    let result = work();
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const usual) }, 0);
    result
}

/// Each block has 512 MiB of stacks, polls for a while, and notes how many others were under way when it began.
const POLLING: &str = ".global .u32 under_way;
    .entry k(.param .u64 out) {
        .local .u32 stack[131072]; .reg .b32 t, i, x, others; .reg .b64 p; .reg .pred first, more;
        mov.u32 t, %tid.x; setp.eq.u32 first, t, 0; @first atom.global.add.u32 others, [under_way], 1;
        mov.u32 x, stack; mad.lo.u32 x, t, 4, x; st.local.u32 [x], t; mov.u32 i, 0;
        poll: ld.volatile.global.u32 x, [under_way]; add.u32 i, i, 1; setp.lt.u32 more, i, 20000; @more bra poll;
        bar.sync 0; @!first exit; red.global.add.u32 [under_way], -1;
        ld.param.u64 p, [out]; mov.u32 x, %ctaid.x; mad.wide.u32 p, x, 4, p; st.global.u32 [p], others;
    }";

#[test]
fn a_launch_goes_on_without_a_spare_block_that_gets_no_memory() {
    if !is_alone(ONE_THREAD) {
        return;
    }
    let run = |room| {
        let rig = Rig::soft(&format!("{HEADER}{POLLING}"));
        let others = rig.upload(&[u32::MAX; 3]).unwrap();
        with_room(room, || rig.run("k", Shape::new(3, 1024), &[others])).and_then(|()| rig.read::<u32>(others, 3))
    };
    assert_eq!(run(2048 * MIB).unwrap()[..2], [0, 1], "with room, a second block starts while the first polls");
    assert_eq!(run(768 * MIB), Ok(vec![0; 3]));
    assert!(run(256 * MIB).is_err(), "not even one block fits");
}

/// A module whose kernel gives the last byte of a table, which is 9.
fn table(bytes: usize) -> String {
    format!(
        "{HEADER}.global .b8 table[{bytes}] = {{{}9}};
        .entry k(.param .u64 out) {{
            .reg .b32 x; .reg .b64 p; ld.global.u8 x, [table+{bytes}-1]; ld.param.u64 p, [out]; st.global.u32 [p], x;
        }}",
        "7,".repeat(bytes - 1)
    )
}

fn a_table_loads_in_a_few_times_its_size(bytes: usize) -> Outcome {
    if !is_alone(ONE_THREAD) {
        return Ok(());
    }
    let (text, mut rig) = (table(bytes), Rig::soft(KERNELS));
    // Besides the compiler's stacks: the test's own copy of the text, and the table as it is read, lowered and placed.
    rig.module = with_room(48 * MIB + 7 * bytes as u64, || rig.load(&text)).unwrap();
    let out = rig.upload(&[0_u32])?;
    rig.run("k", single(0), &[out])?;
    assert_eq!(rig.word(out), 9);
    Ok(())
}

#[test]
fn a_table_of_2_mb_loads_in_a_few_times_its_size() -> Outcome {
    a_table_loads_in_a_few_times_its_size(2_000_000)
}

#[test]
#[ignore = "it is slow, so scripts/full/compiler runs it"]
fn a_table_of_40_mb_loads_in_a_few_times_its_size() -> Outcome {
    a_table_loads_in_a_few_times_its_size(40_000_000)
}

/// Kernels whose text is about so long, and that take the most memory for each byte of it in different ways.
fn dense_kernels(bytes: usize) -> impl Iterator<Item = String> {
    let shapes = [
        ("", "ret;", ""),
        ("", "{}", ""),
        ("", "add.u32 r,r,r;", ""),
        ("", "wgmma;", ""),
        (".reg .b32 a", ",a", ";"),
        ("ret", ".a", ";"),
        ("mov.b32 r,{r", ",[r]", "};"),
        (".global .u64 t[] = {k", ",k", "};"),
    ];
    shapes.into_iter().map(move |(start, piece, end)| {
        format!("{HEADER}.entry k() {{ .reg .b32 r; {start}{}{end} }}", piece.repeat(bytes / piece.len()))
    })
}

#[test]
fn text_that_the_host_has_no_memory_for_gets_an_error() {
    if !is_alone(ONE_THREAD) {
        return;
    }
    let rig = Rig::soft(KERNELS);
    for text in dense_kernels(8 << 20) {
        let error = with_room(128 * MIB, || rig.load(&text)).unwrap_err();
        assert!(error.code == OUT_OF_MEMORY && error.log.contains("no memory"), "{error:?} for {text:.100}");
    }
}

#[test]
#[ignore = "it is slow, so scripts/full/compiler runs it"]
fn the_longest_text_is_refused_by_a_limit_before_it_fills_memory() {
    if !is_alone(ONE_THREAD) {
        return;
    }
    let rig = Rig::soft(KERNELS);
    for text in dense_kernels(255 << 20) {
        let error = with_room(8192 * MIB, || rig.load(&text)).unwrap_err();
        assert!(error.code == INVALID_PTX && error.log.contains("has more than"), "{error:?} for {text:.100}");
    }
}

/// In each, a little text stands for the square of its length.
#[test]
#[ignore = "it is slow, so scripts/full/compiler runs it"]
fn text_that_multiplies_is_refused_by_a_limit_before_it_fills_memory() {
    if !is_alone(ONE_THREAD) {
        return;
    }
    let (rig, many) = (Rig::soft(KERNELS), 30_000);
    let each = |part: &dyn Fn(usize) -> String| (0..many).map(part).collect::<String>();
    let kernel = |body: String| format!(".entry k() {{ .reg .b32 r<{many}>; .reg .pred p; {body} }}");
    let (loads, stores) = (each(&|n| format!("ld.u32 r{n}, [0];")), each(&|n| format!("st.u32 [0], r{n};")));
    let labels = each(&|n| format!("L{n}:"));
    let results = each(&|n| format!(".reg .b32 y{n},"));
    for (text, reason) in [
        (kernel(format!("T: .branchtargets L<{many}>; {labels} {}", "brx.idx r0, T;".repeat(many))), "operands"),
        (format!(".func ({results} .reg .b32 y) f() {{ {} }}", "ret;".repeat(many)), "statements"),
        (
            kernel(each(&|n| format!("ld.u32 r{n}, [0]; setp.eq.u32 p, r{n}, 0; @p bra end;")) + "end:" + &stores),
            "operations",
        ),
        (kernel(loads + &"bar.sync 0;".repeat(many) + &stores), "too many values"),
    ] {
        let complaint = with_room(8192 * MIB, || match rig.load(format!("{HEADER}{text}")) {
            Err(error) => error.log,
            Ok(module) => {
                assert_eq!(unsafe { cu!(rig.driver, cuFuncLoad(rig.function(module, "k").unwrap())) }, Err(Code(801)));
                rig.last_refusal()
            }
        });
        assert!(complaint.contains(reason), "{complaint} for {text:.100}");
    }
}
