//! Each way in which a kernel can go wrong gives a fault that says where and why.

use cuvee_jit::FaultKind::{self, IllegalAddress, InvalidLaunch, Misaligned, StackOverflow, StuckBarrier};
use cuvee_jit::{CompileError, MemoryMap, Module, Options, Vectors};

use crate::rig::{Rig, kernel};

const DECLARATIONS: &str = ".shared .align 8 .u32 tile[8]; .const .u32 table[2]; .global .u32 lone;
    .global .b8 format[3] = {37, 115, 0}; .global .u64 wild = 8;
    .extern .func free(.param .b64 p); .extern .func (.param .b64 p) malloc(.param .b64 size);
    .extern .func vprintf(.param .b64 format, .param .b64 arguments);
    .func endless() { call endless; }
    .func greedy() { .local .b8 room[4000]; call greedy; }";

/// Runs `body` on 64 threads, in scalar and in vector code, and expects this fault from this thread on the body's line.
#[track_caller]
fn expect(body: &str, kind: FaultKind, thread: u32, words: &str) {
    let ptx = kernel(DECLARATIONS, body);
    for vectors in [Vectors::Never, Vectors::Always] {
        let rig = Rig::with(&ptx, Options::default().with_vectors(vectors));
        let fault = rig.launch("k", 1, 64, vec![0; 64]).expect_err("the kernel faults");
        assert_eq!((fault.kind, fault.thread), (kind, [thread, 0, 0]), "{vectors:?}: {fault}");
        assert!(fault.detail.contains(words), "{vectors:?}: {fault}");
        let line = ptx.lines().nth(fault.place.as_ref().unwrap().ptx_line as usize - 1).unwrap();
        assert!(line.contains(body) || line.contains(".func"), "{vectors:?}: {fault}");
    }
}

#[test]
fn only_a_thread_that_makes_an_access_is_blamed_for_it() {
    expect("setp.ge.u32 p0, t, 13; @p0 ld.global.u32 r0, [words+256];", IllegalAddress, 13, "past the end");
    expect("setp.ne.u32 p0, t, 60; @p0 st.global.u32 [own+16], 0;", IllegalAddress, 61, "4 bytes past the end");
    expect("mul.lo.u32 r0, t, t; mad.wide.u32 d0, r0, 2, words; ld.u16 r0, [d0];", IllegalAddress, 12, "32 bytes past");
    expect("setp.eq.u32 p0, t, 43; selp.u64 d0, 0, own, p0; st.u32 [d0], 0;", IllegalAddress, 43, "address 0x0");
    expect("sub.u32 r0, 42, t; mad.wide.u32 d0, r0, 4, words; ld.u32 r0, [d0];", IllegalAddress, 43, "read of 4 bytes");
    expect("setp.eq.u32 p0, t, 21; @p0 trap;", FaultKind::Trap, 21, "`trap`");
}

#[test]
fn an_index_is_checked_whether_or_not_the_lanes_share_it() {
    // Threads from 21 on have a bad index, or else thread 21 alone does.
    for (test, bad, sign) in
        [("ge", 64, "u32"), ("eq", 64, "s32"), ("ge", -1, "s32"), ("eq", -1, "s32"), ("eq", -1, "u32")]
    {
        let address =
            format!("setp.{test}.u32 p0, t, 21; selp.b32 r0, {bad}, 63, p0; mad.wide.{sign} d0, r0, 4, words;");
        expect(&format!("{address} ld.global.u32 r0, [d0];"), IllegalAddress, 21, "read of 4 bytes");
        expect(&format!("{address} @p0 ld.global.u32 r0, [d0];"), IllegalAddress, 21, "read of 4 bytes");
        expect(&format!("{address} st.global.u32 [d0], t;"), IllegalAddress, 21, "write of 4 bytes");
    }
    let address = "setp.eq.u32 p0, t, 21; selp.b32 r0, 1, 0, p0; mad.wide.u32 d0, r0, 6, words;";
    expect(&format!("{address} ld.global.u32 r0, [d0];"), Misaligned, 21, "read of 4 bytes");
}

#[test]
fn each_space_has_exact_bounds() {
    expect("ld.global.u32 r0, [own+4];", IllegalAddress, 63, "0 bytes past the end of the nearest allocation (words");
    expect("st.global.u8 [words-1], 0;", IllegalAddress, 0, "1 bytes before");
    expect("ld.global.u32 r0, [lone+4];", IllegalAddress, 0, "variable `lone`");
    expect(
        "mov.u32 r0, tile; mad.lo.u32 r0, t, 8, r0; st.shared.u32 [r0], 0;",
        IllegalAddress,
        36,
        "288 bytes of shared",
    );
    expect("cvta.shared.u64 d0, tile; st.u32 [d0+288], 0;", IllegalAddress, 0, "shared address 0x120");
    expect(
        "mov.u32 r0, table; mad.lo.u32 r0, t, 4, r0; ld.const.u32 r0, [r0];",
        IllegalAddress,
        2,
        "8 bytes of constants",
    );
    expect(
        ".local .u32 a[5]; mov.u32 r0, a; mad.lo.u32 r0, t, 4, r0; st.local.u32 [r0], 0;",
        IllegalAddress,
        5,
        "20 bytes",
    );
    expect(".local .u32 a[5]; cvta.local.u64 d0, a; st.u32 [d0+20], 0;", IllegalAddress, 0, "local address 0x14");
    expect("ld.param.u32 r0, [buffer+8];", IllegalAddress, 0, "8 bytes of parameters");
    expect("cp.async.ca.shared.global [tile], [words+256], 8, 1;", IllegalAddress, 0, "past the end");
}

#[test]
fn an_access_must_be_aligned_to_its_whole_size() {
    expect("ld.global.v2.u32 {r0, r1}, [own];", Misaligned, 1, "read of 8 bytes");
    expect("st.shared.u32 [tile+2], 0;", Misaligned, 0, "write of 4 bytes at shared address 0x2");
    expect("atom.global.add.u32 r0, [own+1], 1;", Misaligned, 0, "4 bytes");
}

#[test]
fn a_stack_cannot_grow_for_ever() {
    expect("call endless;", StackOverflow, 0, "stack overflow");
    expect("call greedy;", StackOverflow, 0, "stack overflow");
    expect("alloca.u64 d0, -16;", StackOverflow, 0, "stack overflow");
    expect("stackrestore.u64 4096;", IllegalAddress, 0, "`stackrestore`");
}

#[test]
fn an_indirect_target_is_checked() {
    expect("f: .callprototype _ (); call words, f;", IllegalAddress, 0, "not a function");
    expect("list: .branchtargets out, out; brx.idx t, list; out:", IllegalAddress, 2, "index 2");
}

#[test]
fn the_heap_and_printf_check_their_pointers() {
    expect("call free, (words);", IllegalAddress, 0, "no live block");
    expect("call (d0), malloc, (6); st.u8 [d0+5], 0; st.u8 [d0+6], 0;", IllegalAddress, 0, "from `malloc`, 6 bytes");
    expect("call (d0), malloc, (8); st.u8 [d0], 0; call free, (d0); st.u8 [d0], 0;", IllegalAddress, 0, "write");
    expect("mov.u64 d0, format; mov.u64 d1, wild; call vprintf, (d0, d1);", IllegalAddress, 0, "at 0x8");
}

#[test]
fn a_wait_that_cannot_end_says_who_waits_for_what() {
    expect("bar.sync 1, 96;", StuckBarrier, 0, "64 threads wait at barrier 1 for 96 threads");
    expect("setp.lt.u32 p0, t, 32; @p0 bar.sync 0; @!p0 bar.sync 1;", StuckBarrier, 0, "32 threads wait at barrier 1");
    expect("setp.eq.u32 p0, t, 5; @p0 bar.warp.sync 0x21; bar.sync 0;", StuckBarrier, 5, "lanes 0x00000021");
}

#[test]
fn a_launch_that_does_not_fit_is_refused_and_the_next_one_runs() {
    let rig = Rig::new(&kernel("", "st.global.u32 [own], 7;"));
    assert_eq!(rig.launch("k", 1, 1025, vec![0; 1025]).unwrap_err().kind, InvalidLaunch);
    assert_eq!(rig.launch("k", 3, 2, vec![0; 5]).unwrap_err().block, [2, 0, 0]);
    assert_eq!(rig.run("k", 1, 2), [7, 7]);
}

#[test]
fn a_module_that_cannot_run_says_why() {
    let load = |ptx: String| Module::load(&ptx, Options::default(), &MemoryMap::default());
    let refusal = |ptx: String| load(ptx).err().expect("it is refused");
    assert!(
        matches!(refusal(kernel("// \u{e9}", "")), CompileError::Invalid(text) if text.starts_with("line 4, column 4"))
    );
    let huge = kernel(".shared .b8 huge[300000];", "mov.u32 r0, huge;");
    assert!(matches!(refusal(huge), CompileError::Invalid(text) if text.contains("300000 bytes of shared")));
}

#[test]
fn a_kernel_that_cannot_run_is_refused_alone() {
    let rig = Rig::new(&kernel(".entry other() { wgmma.fence.sync; }", "st.global.u32 [own], 7;"));
    let refusal = rig.module.kernel("other").unwrap().check();
    assert!(matches!(refusal, Err(CompileError::Unsupported(text)) if text.contains("wgmma")));
    assert!(rig.launch("other", 1, 1, vec![0]).unwrap_err().detail.contains("wgmma"));
    assert_eq!(rig.run("k", 1, 1), [7]);
}
