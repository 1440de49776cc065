//! Kernels that end only if the threads and blocks that they wait for get to run.

use std::time::Duration;

use cuvee_jit::FaultKind;

use crate::rig::{Rig, each, kernel, options, run};

#[test]
fn a_thread_can_spin_on_a_flag_from_a_later_thread_of_its_warp() {
    let body = "setp.eq.u32 p0, t, 63; mov.u32 r0, 0; @p0 bra pass;
        spin: ld.volatile.global.u32 r0, [own+4]; setp.eq.u32 p1, r0, 0; @p1 bra spin;
        pass: add.u32 r0, r0, 1; st.volatile.global.u32 [own], r0;";
    assert_eq!(run("", body, 1, 64), each(64, |t| 64 - t));
}

#[test]
fn a_lock_can_be_held_across_a_warp_instruction() {
    let body = "take: atom.global.cas.b32 r0, [lock], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra take;
        ld.global.u32 r1, [words]; mov.u32 r2, %lanemask_eq; bar.warp.sync r2;
        add.u32 r1, r1, 1; st.global.u32 [words], r1; membar.gl; atom.global.exch.b32 r0, [lock], 0;";
    assert_eq!(run(".global .u32 lock;", body, 6, 50)[0], 300);
}

#[test]
fn blocks_can_wait_for_later_blocks_than_there_are_workers() {
    let body = "red.global.add.u32 [arrived], 1;
        spin: ld.acquire.gpu.global.u32 r0, [arrived]; setp.lt.u32 p0, r0, 48; @p0 bra spin;
        st.global.u32 [own], r0;";
    assert_eq!(run(".global .u32 arrived;", body, 12, 4), [48; 48]);
}

#[test]
fn a_memory_barrier_releases_its_waiters_phase_by_phase() {
    let body = "setp.eq.u32 p0, t, 0; @p0 mbarrier.init.shared.b64 [gate], 40; @p0 st.shared.u32 [sum], 0; bar.sync 0;
        mov.u32 r1, 0;
        round: red.shared.add.u32 [sum], t; mbarrier.arrive.shared.b64 d0, [gate];
        wait: mbarrier.test_wait.shared.b64 p1, [gate], d0; @!p1 bra wait;
        add.u32 r1, r1, 1; setp.lt.u32 p2, r1, 3; @p2 bra round;
        ld.shared.u32 r0, [sum]; st.global.u32 [own], r0;";
    assert_eq!(run(".shared .b64 gate; .shared .u32 sum;", body, 1, 40), [3 * 780; 40]);
}

#[test]
fn a_barrier_does_not_wait_for_threads_that_have_exited() {
    let body = "rem.u32 r0, t, 3; setp.eq.u32 p0, r0, 0; setp.ge.or.u32 p0, t, 60, p0; @p0 exit;
        bar.red.popc.u32 r0, 0, !p0; st.global.u32 [own], r0;";
    assert_eq!(run("", body, 1, 128), each(128, |t| if t % 3 != 0 && t < 60 { 40 } else { 0 }));
}

#[test]
fn cancelling_ends_a_loop_that_only_computes() {
    for (bounds_checks, threads) in [(true, 1), (true, 8), (false, 1), (false, 8)] {
        let rig = Rig::with(&kernel("", "forever: add.u32 r0, r0, 1; bra forever;"), options(bounds_checks));
        rig.module.kernel("k").unwrap().compile([threads, 1, 1]).unwrap();
        std::thread::scope(|scope| {
            let launch = scope.spawn(|| rig.launch("k", 4, threads, vec![0; 32]));
            std::thread::sleep(Duration::from_millis(20));
            rig.workers.cancel();
            assert_eq!(launch.join().unwrap().unwrap_err().kind, FaultKind::Cancelled);
        });
    }
}

/// Runs `work` in 16 blocks, each of which counts itself in and out. Returns the most that were under way at once, and
/// the buffer's first word. The rig has two worker threads.
fn blocks_under_way(work: &str) -> (u32, u32) {
    let body = format!(
        "setp.eq.u32 p3, t, 0; @p3 atom.global.add.u32 r7, [under_way], 1; @p3 red.global.max.u32 [words+4], r7;
        bar.sync 0; {work} done: bar.sync 0; @p3 red.global.add.u32 [under_way], -1;"
    );
    let words = run(".global .u32 under_way, counter;", &body, 16, 32);
    (words[1] + 1, words[0])
}

#[test]
fn a_loop_of_atomics_that_waits_for_nothing_starts_no_further_blocks() {
    let work = "mov.u32 r1, 0; mov.u32 r2, 0;
        again: atom.global.add.u32 r0, [words], 1; add.u32 r2, r2, r0; add.u32 r1, r1, 1;
        setp.lt.u32 p0, r1, 4000; @p0 bra again; st.global.u32 [counter], r2;";
    let (most, sum) = blocks_under_way(work);
    assert!(most <= 2 && sum == 4000 * 16 * 32, "{most} {sum}");
}

#[test]
fn a_work_queue_starts_no_further_blocks() {
    let work = "take: atom.global.add.u32 r0, [counter], 1; setp.ge.u32 p0, r0, 1000000; @p0 bra done;
        red.global.add.u32 [words], r0; bra take;";
    let (most, sum) = blocks_under_way(work);
    assert!(most <= 2 && sum == (0..1_000_000).fold(0, u32::wrapping_add), "{most} {sum}");
}

#[test]
fn a_loop_of_compare_and_swap_starts_no_further_blocks() {
    let work = "mov.u32 r3, 0; next: ld.global.u32 r0, [words];
        retry: add.u32 r1, r0, 3; atom.global.cas.b32 r2, [words], r0, r1; setp.ne.u32 p0, r2, r0; mov.u32 r0, r2;
        @p0 bra retry; add.u32 r3, r3, 1; setp.lt.u32 p0, r3, 1000; @p0 bra next;";
    let (most, sum) = blocks_under_way(work);
    assert!(most <= 2 && sum == 3 * 1000 * 16 * 32, "{most} {sum}");
}

#[test]
fn a_wait_on_an_atomic_ends_whether_or_not_its_answers_change() {
    // Each thread waits for the top bit. The last of all sets two, which tells its write from counting up to there.
    for (atomic, blocks) in [("max.u32", 12), ("add.u32", 3)] {
        let body = format!(
            "setp.eq.u32 p0, r0, {}; @p0 red.global.or.b32 [flag], 3 << 30;
            spin: atom.global.{atomic} r1, [flag], 1; setp.ge.s32 p0, r1, 0; @p0 bra spin; st.global.u32 [own], r1;",
            8 * blocks - 1
        );
        let words = run(".global .u32 flag;", &body, blocks, 8);
        assert!(words.iter().all(|word| word >> 30 == 3), "{words:x?}");
    }
}

#[test]
fn many_threads_can_launch_at_once() {
    let rig = Rig::with(&kernel("", "bar.sync 0; st.global.u32 [own], r0;"), options(false));
    std::thread::scope(|scope| {
        for threads in 1..=4 {
            let rig = &rig;
            scope.spawn(move || (0..50).for_each(|_| assert_eq!(rig.run("k", 9, threads), each(9 * threads, |i| i))));
        }
    });
}
