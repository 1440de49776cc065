//! Kernels whose threads wait for each other, or that need more than a device may have. Each has one right answer.

use super::Case;
use super::text::kernel;

/// A name, declarations, a body, and the blocks and threads.
type Kernel = (&'static str, &'static str, &'static str, u32, u32);

const KERNELS: &[Kernel] = &[
    (
        "a spin on a later thread",
        "",
        "setp.eq.u32 p0, t, 63; mov.u32 r0, 0; @p0 bra pass;
        spin: ld.volatile.global.u32 r0, [own+4]; setp.eq.u32 p1, r0, 0; @p1 bra spin;
        pass: add.u32 r0, r0, 1; st.volatile.global.u32 [own], r0;",
        1,
        64,
    ),
    (
        "a lock, and then a shuffle",
        ".global .u32 lock;",
        "take: atom.acquire.gpu.global.cas.b32 r0, [lock], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra take;
        ld.global.u32 r1, [words]; add.u32 r1, r1, 1; st.global.u32 [words], r1; st.release.gpu.global.u32 [lock], 0;
        shfl.sync.bfly.b32 r2, t, 17, 31, -1; st.global.u32 [own+4], r2;",
        4,
        64,
    ),
    (
        "blocks that wait for the one before",
        ".shared .u32 before;",
        "mov.u32 r2, %ctaid.x; mad.wide.u32 d0, r2, 4, words; mov.u32 r3, 0; setp.ne.u32 p0, t, 0; @p0 bra wait;
        setp.eq.u32 p0, r2, 0; @p0 bra pass;
        spin: ld.acquire.gpu.global.u32 r3, [d0+8188]; setp.eq.u32 p1, r3, 0; @p1 bra spin;
        pass: st.shared.u32 [before], r3; add.u32 r3, r3, r2; add.u32 r3, r3, 1; st.release.gpu.global.u32 [d0+8192], r3;
        wait: bar.sync 0; ld.shared.u32 r3, [before]; st.global.u32 [own], r3;",
        40,
        40,
    ),
    (
        "an mbarrier's phases",
        ".shared .b64 gate; .shared .u32 sum;",
        "setp.eq.u32 p0, t, 0; @p0 mbarrier.init.shared.b64 [gate], 40; @p0 st.shared.u32 [sum], 0; bar.sync 0; mov.u32 r1, 0;
        round: red.shared.add.u32 [sum], t; mbarrier.arrive.shared.b64 d0, [gate];
        wait: mbarrier.test_wait.shared.b64 p1, [gate], d0; @!p1 bra wait;
        add.u32 r1, r1, 1; setp.lt.u32 p2, r1, 3; @p2 bra round; ld.shared.u32 r0, [sum]; st.global.u32 [own], r0;",
        2,
        40,
    ),
    (
        "a producer and a consumer at named barriers",
        ".shared .u32 slots[32];",
        "and.b32 r1, t, 31; mov.u32 r2, slots; mad.lo.u32 r2, r1, 4, r2; mov.u32 r3, 0; mov.u32 r4, 0;
        setp.ge.u32 p0, t, 64; @p0 bra count; setp.lt.u32 p0, t, 32; @p0 bra take;
        give: mad.lo.u32 r5, r3, 100, t; st.shared.u32 [r2], r5; bar.arrive 1, 64; bar.sync 2, 64;
        add.u32 r3, r3, 1; setp.lt.u32 p1, r3, 5; @p1 bra give; bra count;
        take: bar.sync 1, 64; ld.shared.u32 r5, [r2]; mad.lo.u32 r4, r4, 3, r5; bar.arrive 2, 64;
        add.u32 r3, r3, 1; setp.lt.u32 p1, r3, 5; @p1 bra take;
        count: setp.ne.u32 p2, r4, 0; bar.red.popc.u32 r6, 3, p2; add.u32 r4, r4, r6; st.global.u32 [own], r4;",
        2,
        96,
    ),
    (
        "a barrier whose number is computed",
        ".shared .u32 slots[128];",
        "mov.u32 r2, slots; mad.lo.u32 r3, t, 4, r2; st.shared.u32 [r3], r0; shr.u32 r1, t, 6; add.u32 r1, r1, 4; bar.sync r1, 64;
        xor.b32 r1, t, 32; mad.lo.u32 r3, r1, 4, r2; ld.shared.u32 r4, [r3]; st.global.u32 [own], r4;",
        2,
        128,
    ),
    (
        "warps that leave a loop of barriers one by one",
        ".shared .u32 sum;",
        "st.shared.u32 [sum], 0; bar.sync 0; shr.u32 r1, t, 5; mov.u32 r2, 0;
        again: red.shared.add.u32 [sum], t; bar.sync 0; ld.shared.u32 r3, [sum]; add.u32 r2, r2, r3; bar.sync 0;
        sub.u32 r1, r1, 1; setp.ge.s32 p0, r1, 0; @p0 bra again; st.global.u32 [own], r2;",
        2,
        200,
    ),
    (
        "threads that write and exit before a barrier",
        ".shared .u32 slots[1024];",
        "mov.u32 r2, slots; mad.lo.u32 r3, t, 4, r2; setp.lt.u32 p0, t, 300; @p0 bra stay; st.shared.u32 [r3], t; exit;
        stay: st.shared.u32 [r3], 1; bar.sync 0; ld.shared.u32 r4, [r3+2000]; st.global.u32 [own], r4;",
        3,
        1024,
    ),
    (
        "a warp whose halves meet at two instructions",
        ".shared .u32 slots[64];",
        "mov.u32 r2, slots; mad.lo.u32 r3, t, 4, r2; xor.b32 r1, t, 16; mad.lo.u32 r4, r1, 4, r2; and.b32 r1, t, 16;
        setp.eq.u32 p0, r1, 0; @p0 bra low; st.shared.u32 [r3], t; bar.warp.sync -1; ld.shared.u32 r5, [r4]; bra end;
        low: neg.s32 r5, t; st.shared.u32 [r3], r5; bar.warp.sync -1; ld.shared.u32 r5, [r4]; add.u32 r5, r5, 7;
        end: st.global.u32 [own], r5;",
        1,
        64,
    ),
    (
        "lanes that meet in different turns of a loop",
        "",
        "mov.u32 r1, 0; rem.u32 r2, t, 3; mov.u32 r4, 0;
        again: setp.eq.u32 p0, r1, r2; @p0 redux.sync.add.u32 r4, t, -1; add.u32 r1, r1, 1; setp.lt.u32 p0, r1, 3; @p0 bra again;
        st.global.u32 [own], r4;",
        1,
        96,
    ),
    (
        "48 KiB of shared memory in bytes, for 1,024 threads with local arrays",
        ".shared .align 8 .b8 bytes[49152];",
        ".local .u32 array[5]; mov.u32 r1, array; rem.u32 r2, t, 5; mad.lo.u32 r1, r2, 4, r1; st.local.u32 [r1], r0;
        mov.u32 r2, bytes; sub.u32 r3, r2, t; st.shared.u8 [r3+49151], r0; bar.sync 0;
        add.u32 r3, r2, t; ld.shared.u8 r4, [r3+48128]; ld.local.u32 r5, [r1]; mad.lo.u32 r4, r5, 256, r4;
        st.global.u32 [own], r4;",
        4,
        1024,
    ),
    (
        "more blocks than the scratch buffer has slots",
        ".shared .align 4 .b8 bytes[49152];",
        "mov.u32 r2, bytes; mad.lo.u32 r3, t, 4, r2; st.shared.u32 [r3+49000], r0; setp.eq.u32 p0, t, 1; @p0 exit;
        bar.sync 0; ld.shared.u32 r4, [bytes+49008]; st.global.u32 [own], r4;",
        1000,
        4,
    ),
    (
        "atomics of every size",
        ".shared .align 8 .b8 cells[32];",
        "setp.lt.u32 p0, t, 8; mov.u32 r2, cells; mad.lo.u32 r3, t, 4, r2; @p0 st.shared.u32 [r3], 0; bar.sync 0;
        mul.wide.u32 d0, t, 0x7fffffff; red.shared.add.u64 [cells], d0; red.shared.add.f32 [cells+8], 0.5;
        red.shared.inc.u32 [cells+12], 6; red.shared.add.f64 [cells+16], 0.25; red.global.add.f32 [words+8000], 1.0;
        { .reg .b16 h; mov.b16 h, 0x3c00; red.shared.add.noftz.f16 [cells+26], h; red.global.add.noftz.f16 [words+8004], h; }
        bar.sync 0; @p0 ld.shared.u32 r4, [r3]; @p0 st.global.u32 [own], r4;",
        3,
        200,
    ),
    (
        "calls through pointers, with alloca and generic addresses",
        ".shared .u32 slots[33];
        .func (.reg .b32 y) twice(.reg .b64 at) { ld.u32 y, [at]; add.u32 y, y, y; }
        .func (.reg .b32 y) stacked(.reg .b64 at) {
            .reg .b64 room; ld.u32 y, [at]; alloca.u64 room, 1000, 8; st.local.u32 [room+996], y; ld.local.u32 y, [room+996];
        }",
        ".local .u32 mine; st.local.u32 [mine], t; mov.u32 r1, slots; mad.lo.u32 r1, t, 4, r1; st.shared.u32 [r1], 5;
        cvt.u64.u32 d0, r1; cvta.shared.u64 d0, d0; cvta.local.u64 d1, mine; mov.u32 r3, 0; mov.u32 r4, 0;
        signature: .callprototype (.reg .b32 _) _ (.reg .b64 _);
        again: add.u32 r2, r3, t; rem.u32 r5, r2, 3; setp.eq.u32 p0, r5, 0; selp.b64 d2, d0, d1, p0;
        setp.eq.u32 p0, r5, 1; selp.b64 d2, own, d2, p0; and.b32 r2, r2, 1; setp.eq.u32 p0, r2, 0;
        mov.u64 d3, twice; @p0 mov.u64 d3, stacked; call (r6), d3, (d2), signature; mad.lo.u32 r4, r4, 3, r6;
        add.u32 r3, r3, 1; setp.lt.u32 p0, r3, 20; @p0 bra again; st.global.u32 [own], r4;",
        2,
        33,
    ),
];

/// More conditionals inside each other than SPIR-V could nest, with a barrier at the bottom and values that skip levels.
fn deep_conditionals() -> String {
    let level = |depth| format!("mad.lo.u32 r2, r2, 3, t; setp.eq.u32 p0, r2, {depth}; @p0 bra end;");
    let levels: String = (0..450).map(level).collect();
    kernel(
        "",
        &format!(
            "mov.u32 r2, 1; {levels} bar.red.popc.u32 r1, 0, !p0; add.u32 r2, r2, r1; end: st.global.u32 [own], r2;"
        ),
    )
}

pub fn all() -> impl Iterator<Item = Case> {
    let case =
        |name: &str, ptx, blocks, threads| Case { name: name.to_owned(), ptx, blocks, threads, words: vec![0; 4096] };
    let listed = move |&(name, declarations, body, blocks, threads): &Kernel| {
        case(name, kernel(declarations, body), blocks, threads)
    };
    KERNELS.iter().map(listed).chain([case("deep conditionals", deep_conditionals(), 2, 40)])
}
