//! Parts of PTX that people write by hand, and that one compiler or another never does.

use cuvee_jit::Options;

use crate::rig::{Rig, each, kernel, options, run};

#[test]
fn an_inner_scope_hides_registers_and_labels() {
    let body = "mov.u32 r1, 5; mov.u32 r2, 0;
        { .reg .b32 r1; mov.u32 r1, 100; bra out; mov.u32 r1, 0; out: add.u32 r2, r2, r1; }
        { .reg .b32 r<2>; mov.u32 r1, 20; bra out; trap; out: add.u32 r2, r2, r1; }
        add.u32 r2, r2, r1; st.global.u32 [own], r2;";
    assert_eq!(run("", body, 1, 1), [125]);
}

#[test]
fn vector_registers_have_lanes_that_can_be_swapped() {
    let body = ".reg .v2 .u32 v; mov.v2.u32 v, {1, 2}; mov.v2.u32 v, {v.y, v.x}; add.u32 v.g, v.g, 10;
        st.global.v2.u32 [words], v;";
    assert_eq!(run("", body, 1, 2), [2, 11]);
}

#[test]
fn initialisers_hold_expressions_rows_and_addresses() {
    let declarations = ".const .u32 rows[][3] = {{1}, {(2 + 3) << 4, -1 < 0 ? 010 : 0b11}};
        .global .f32 half = 1.0 / 2.0;
        .global .u64 pointers[2] = {generic(rows) + 12, rows + 16};
        .global .align 8 .u8 bytes[8] = {0xff(half), 0xff00(half), 0xff0000(half), 0xff000000(half),
            0xff00000000(half), 0xff0000000000(half), 0xff000000000000(half), 0xff00000000000000(half)};";
    let body = "ld.global.v2.u32 {r0, r1}, [pointers]; mov.b64 d0, {r0, r1}; ld.u32 r0, [d0];
        ld.global.u64 d1, pointers[1]; ld.const.u32 r1, [d1];
        ld.global.u64 d2, [bytes]; ld.global.u32 r2, [d2];
        ld.const.u32 r3, [rows+4];
        st.global.v2.u32 [words], {r0, r1}; st.global.v2.u32 [words+8], {r2, r3};";
    assert_eq!(run(declarations, body, 1, 4), [80, 8, 0.5f32.to_bits(), 0]);
}

#[test]
fn a_function_finds_a_shared_variable_wherever_each_kernel_puts_it() {
    let declarations = ".shared .u32 first[3]; .shared .u32 second; .extern .shared .align 16 .b8 rest[];
        .func (.reg .b32 at) locate() {
            .reg .b32 end; mov.u32 at, second; mov.u32 end, rest; mad.lo.u32 at, end, 100, at;
        }
        .entry alone(.param .u64 buffer) {
            .reg .b32 at; .reg .b64 words; call (at), locate; ld.param.u64 words, [buffer]; st.global.u32 [words], at;
        }";
    let rig = Rig::new(&kernel(declarations, "st.shared.u32 [first], 0; call (r0), locate; st.global.u32 [own], r0;"));
    assert_eq!((rig.run("alone", 1, 1), rig.run("k", 1, 1)), (vec![1600], vec![1612]));
}

#[test]
fn a_negative_shared_base_wraps_with_or_without_checks() {
    let body = "mov.u32 r0, tile; sub.u32 r0, r0, 8; st.shared.u32 [r0+12], 9; ld.shared.u32 r1, [tile+4];
        st.global.u32 [own], r1;";
    for bounds_checks in [false, true] {
        let rig = Rig::with(&kernel(".shared .u32 tile[2];", body), options(bounds_checks));
        assert_eq!(rig.run("k", 1, 1), [9]);
    }
}

#[test]
fn a_loop_can_have_two_entries() {
    let body = "mov.u32 r0, 0; and.b32 r1, t, 1; setp.eq.u32 p0, r1, 1; @p0 bra second;
        first: add.u32 r0, r0, 3; activemask.b32 r2;
        second: add.u32 r0, r0, 4; setp.lt.u32 p1, r0, 20; @p1 bra first;
        st.global.u32 [own], r0;";
    assert_eq!(run("", body, 1, 4), each(4, |t| if t % 2 == 0 { 21 } else { 25 }));
}

#[test]
fn a_grid_stride_loop_visits_each_item_once() {
    let body = "mov.u32 r2, %nctaid.x; mul.lo.u32 r2, r2, r1;
        next: mad.wide.u32 d0, r0, 4, words; red.global.add.u32 [d0], r0;
        add.u32 r0, r0, r2; setp.lt.u32 p0, r0, 500; @p0 bra next;";
    assert_eq!(Rig::new(&kernel("", body)).launch("k", 3, 40, vec![0; 500]).unwrap(), each(500, |i| i));
}

#[test]
fn a_register_that_one_iteration_sets_reaches_the_next() {
    let body = "mov.u32 r2, 0; bar.sync 0;
        again: bar.sync 0; setp.eq.u32 p0, r2, 2; @p0 st.global.u32 [own], r5; bar.sync 0;
        setp.eq.u32 p1, r2, 0; @p1 add.u32 r5, t, 9;
        add.u32 r2, r2, 1; @!p0 bra again; add.u32 r6, r7, 1;";
    assert_eq!(run("", body, 1, 3), [9, 10, 11]);
}

#[test]
fn wide_registers_survive_a_barrier_and_an_atomic() {
    let body = ".reg .b128 a, b; cvt.u64.u32 d0, t; mov.b128 a, {d0, 77}; bar.sync 0;
        atom.global.exch.b128 b, [cell], a; mov.b128 {d0, d1}, b; add.u64 d0, d0, d1; st.global.u32 [own], d0;";
    assert_eq!(run(".global .align 16 .u64 cell[2] = {1, 2};", body, 1, 2), [3, 77]);
}

#[test]
fn an_array_with_no_size_takes_the_rest_of_the_arguments() {
    let sum = ".func (.param .b32 y) sum(.param .align 4 .b8 rest[]) {
        .reg .b32 a, b; .local .u32 own[2]; mov.u32 a, own; st.local.u32 [a], 9; st.local.u32 [a+4], 9;
        ld.param.b32 a, [rest]; ld.param.b32 b, [rest+4]; add.u32 a, a, b; st.param.b32 [y], a;
    }";
    let body = ".param .align 4 .b8 two[8]; .param .b32 y; st.param.b32 [two], 3; st.param.b32 [two+4], 4;
        call (y), sum, (two); ld.param.b32 r0, [y]; st.u32 [own], r0;";
    for options in [Options::default(), Options::default().unoptimized()] {
        assert_eq!(Rig::with(&kernel(sum, body), options).run("k", 1, 1), [7]);
    }
}

#[test]
fn reserved_shared_memory_is_apart_from_the_kernels_own() {
    let body =
        "st.shared.u32 [mine], 7; mov.u32 r0, %reserved_smem_offset_begin; mov.u32 r1, %reserved_smem_offset_end;
        clear: st.shared.u32 [r0], 0; add.u32 r0, r0, 4; setp.lt.u32 p0, r0, r1; @p0 bra clear;
        mov.u32 r0, %reserved_smem_offset_1; st.shared.u32 [r0], 0;
        ld.volatile.shared.u32 r0, [mine]; st.global.u32 [own], r0;";
    assert_eq!(run(".shared .u32 mine;", body, 1, 1), [7]);
}

#[test]
fn rare_spellings_mean_what_they_mean_to_nvidias_assembler() {
    let labels = "list: .branchtargets L<2>; brx.idx 1, list; L0: st.u32 [own], 1; ret; L1: st.u32 [own], 2;";
    assert_eq!(run("", labels, 1, 1), [2]);
    assert_eq!(run("", "mov.v4.u32 {r0, r1, r2, r3}, %ntid; add.u32 r0, r0, r1; st.u32 [own], r0;", 1, 3), [4; 3]);
    assert_eq!(run("", "mov.f32 r0, .5; add.f32 r0, r0, .25e1; st.f32 [own], r0;", 1, 1), [3f32.to_bits()]);
    assert_eq!(run("", "mov.u32 r0, 6; st.global.u32 [own], r0 + 1;", 1, 1), [7]);
    let no_address_size = ".version 1.4\n.target sm_13
        .entry k(.param .u64 out) { .reg .u64 o; ld.param.u64 o, [out]; st.global.u32 [o+0], 1; exit; }";
    assert_eq!(Rig::new(no_address_size).run("k", 1, 1), [1]);
}

#[test]
fn thousands_of_values_can_be_live_at_once() {
    let loads: String = (0..2000).map(|n| format!("ld.global.u32 v{n}, [words+{}];", 4 * (8 + n))).collect();
    let sums: String = (0..2000).map(|n| format!("mad.lo.u32 t, t, 3, v{n};")).collect();
    let rig = Rig::new(&kernel("", &format!(".reg .b32 v<2000>; {loads} {sums} st.global.u32 [own], t;")));
    let sum = |t| (8..2008).fold(t, |sum: u32, word| sum.wrapping_mul(3).wrapping_add(word));
    assert_eq!(rig.launch("k", 1, 8, each(2008, |word| word)).unwrap()[..8], each(8, sum));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_host_thread_that_flushes_subnormals_does_not_change_results() {
    let rig = Rig::new(&kernel("", "ld.global.f32 r0, [own]; add.f32 r0, r0, r0; st.global.f32 [own], r0;"));
    let (flushing, mut after) = (0x9fc0u32, 0u32);
    // SAFETY: the thread does no arithmetic of its own until its state is put back.
    let words = unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const flushing);
        let words = rig.launch("k", 1, 1, vec![3]);
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut after, in(reg) &0x1f80u32);
        words
    };
    assert_eq!((words.unwrap(), after), (vec![6], flushing));
}
