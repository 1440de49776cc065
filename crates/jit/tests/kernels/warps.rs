//! Runs of warp instructions, which vector code does in registers.

use cuvee_jit::{Options, Vectors};
use fastrand::Rng;

use crate::rig::{Rig, each, kernel, run};

#[test]
fn a_butterfly_gives_each_lane_its_warps_sum() {
    let steps = [16, 8, 4, 2, 1].map(|by| format!("shfl.sync.bfly.b32 r1, r0, {by}, 31, -1; add.u32 r0, r0, r1;"));
    let body = format!("mul.lo.u32 r0, t, t; {} st.global.u32 [own], r0;", steps.concat());
    assert_eq!(run("", &body, 1, 96), each(96, |t| (0..32).map(|lane| (t / 32 * 32 + lane).pow(2)).sum()));
}

#[test]
fn lanes_may_meet_at_different_instructions() {
    let side = |by| {
        format!("shfl.sync.bfly.b32 r1, t, 1, 31, -1; add.u32 r1, r1, {by}; shfl.sync.bfly.b32 r1, r1, 3, 31, -1;")
    };
    let body = format!(
        "and.b32 r0, t, 1; setp.eq.u32 p0, r0, 0; @p0 bra even; {} bra end; even: {} end: st.global.u32 [own], r1;",
        side(100),
        side(200)
    );
    assert_eq!(run("", &body, 1, 64), each(64, |t| (t ^ 2) + if t % 2 == 0 { 100 } else { 200 }));
}

/// Teams of `width` lanes shuffle, vote and reduce. Some whole teams leave first, or wait at a barrier meanwhile.
fn program(rng: &mut Rng, width: u32) -> String {
    let mut text = format!(
        ".reg .b32 team, s; mov.u32 s, %laneid; and.b32 s, s, {}; shl.b32 team, {}, s; mov.u64 d0, 1;",
        32 - width,
        u32::MAX >> (32 - width)
    );
    text.extend((0..4).map(|index| format!("mad.lo.u32 r{index}, t, {}, {};", rng.u32(..), rng.u32(..))));
    let leave = ["exit", "bra end"][rng.usize(..2)];
    text += &format!("div.u32 s, t, {width}; rem.u32 s, s, 3; setp.eq.u32 p0, s, {}; @p0 {leave};", rng.u32(..5));
    let members = if width == 32 { "-1" } else { "team" };
    for _ in 0..rng.u32(1..12) {
        let [a, b] = [(); 2].map(|()| format!("r{}", rng.u32(..4)));
        let (segment, by) = ((32 - width) << 8, rng.u32(..width));
        let shuffle = |mode: &str, lane: &str| {
            let control = segment | if mode == "up" { 0 } else { 31 };
            format!("shfl.sync.{mode}.b32 s|p0, {b}, {lane}, {control}, {members}; @p0 add.u32 {a}, {a}, s;")
        };
        let test = format!("setp.lt.u32 p0, {b}, {};", rng.u32(..) >> rng.u32(..6) ^ [0, u32::MAX][rng.usize(..2)]);
        text += &match rng.u32(..10) {
            0..3 => shuffle(["up", "down", "bfly", "idx"][rng.usize(..4)], &by.to_string()),
            3 => format!("mov.u32 s, %laneid; mad.lo.u32 s, s, {}, {by};", rng.u32(..32)) + &shuffle("idx", "s"),
            4 => shuffle("idx", &a),
            5 => format!("{test} vote.sync.ballot.b32 s, p0, {members}; xor.b32 {a}, {a}, s;"),
            6 => {
                let vote = ["all", "any", "uni"][rng.usize(..3)];
                format!("{test} vote.sync.{vote}.pred p1, p0, {members}; @p1 add.u32 {a}, {a}, t;")
            }
            7 => {
                let ops = ["add.u32", "min.u32", "min.s32", "max.u32", "max.s32", "and.b32", "or.b32", "xor.b32"];
                format!("redux.sync.{} s, {b}, {members}; add.u32 {a}, {a}, s;", ops[rng.usize(..8)])
            }
            8 => format!("bar.warp.sync {members}; mad.wide.u32 d0, {a}, {b}, d0;"),
            _ => format!("st.global.u32 [own], {a};"),
        };
    }
    text += "end: bar.sync 0; mov.b64 {r4, r5}, d0;";
    text.extend((1..6).map(|index| format!("mad.lo.u32 r0, r0, 31, r{index};")));
    kernel("", &(text + "st.global.u32 [own], r0;"))
}

#[test]
fn random_runs_agree_with_scalar_code() {
    for seed in 0..std::env::var("CUVEE_TEST_PROGRAMS").map_or(60, |count| count.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let width = [4, 8, 16, 32, 32][rng.usize(..5)];
        let (ptx, threads) = (program(rng, width), 96 + width.max(8) % 32);
        let run = |options| Rig::with(&ptx, options).run("k", 2, threads);
        let expected = run(Options::default().unoptimized());
        assert_eq!(run(Options::default().with_vectors(Vectors::Always)), expected, "seed {seed}:\n{ptx}");
    }
}
