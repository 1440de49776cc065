//! The checker against a model that compares every pair of accesses. The planted bugs are in the tool's tests.

use std::fmt::Write;
use std::time::Duration;

use cuvee_check::{Footprint, Kind, LaunchReport, Use};
use cuvee_jit::{Options, Vectors};
use fastrand::Rng;

use crate::rig::{Rig, kernel};

const THREADS: u32 = 64;
const TILE: &str = ".shared .align 8 .b8 tile[1024];";

fn report(declarations: &str, body: &str, blocks: u32, vectors: Vectors) -> LaunchReport {
    let options = Options::default().with_vectors(vectors).with_checker(Duration::MAX);
    let words = vec![0; (blocks * THREADS) as usize];
    let (outcome, report) = Rig::with(&kernel(declarations, body), options).check("k", blocks, THREADS, words);
    outcome.unwrap();
    report
}

fn kinds(declarations: &str, body: &str) -> Vec<Kind> {
    report(declarations, body, 2, Vectors::WherePaying).findings.iter().map(|finding| finding.kind).collect()
}

/// The threads for which `t & mask == first` use `bytes` at `(t ^ flip) * stride`.
#[derive(Clone, Copy, Debug)]
struct Access {
    writes: bool,
    mask: u32,
    first: u32,
    flip: u32,
    stride: u32,
    bytes: u32,
    /// How many barriers come before it: of the block, and of either the block or the warp.
    barriers: [u32; 2],
}

impl Access {
    fn uses(self) -> impl Iterator<Item = (u32, std::ops::Range<u32>)> {
        let start = move |thread: u32| (thread ^ self.flip) * self.stride;
        (0..THREADS)
            .filter(move |thread| thread & self.mask == self.first)
            .map(move |it| (it, start(it)..start(it) + self.bytes))
    }

    fn races_with(self, other: Self) -> bool {
        let is_unordered = |one: u32, another: u32| {
            let scope = usize::from(one / 32 == another / 32);
            one != another && self.barriers[scope] == other.barriers[scope]
        };
        (self.writes || other.writes)
            && self.uses().any(|(one, ours)| {
                other.uses().any(|(another, theirs)| {
                    is_unordered(one, another) && ours.start < theirs.end && theirs.start < ours.end
                })
            })
    }
}

#[test]
fn a_race_is_found_exactly_when_two_accesses_are_unordered() {
    let mut racy = 0;
    for seed in 0..300 {
        let (mut random, mut body, mut accesses) = (Rng::with_seed(seed), String::new(), Vec::<Access>::new());
        let mut barriers = [0; 2];
        for index in 0..random.u32(2..6) {
            let (bytes, mask) = (1 << random.u32(..4), [0, 1, 32, 31, 63][random.usize(..5)]);
            let (writes, first) = (random.u8(..3) == 0, random.u32(..) & mask);
            let stride = if !writes && random.bool() { 0 } else { [bytes, 8, 8][random.usize(..3)] };
            let flip = [0, 0, 1, 31, 32][random.usize(..5)];
            accesses.push(Access { writes, mask, first, flip, stride, bytes, barriers });
            // Each byte that is stored is another for each thread, and no two instructions store the same.
            let value = format!("mad.wide.u32 d0, t, 1, {}; mul.lo.u64 d0, d0, 0x0101010101010101;", 64 * (index % 4));
            let access = if writes { "st.shared.u# [r1], d0" } else { "ld.shared.u# d1, [r1]" };
            let access = access.replace('#', &(8 * bytes).to_string());
            writeln!(body, "and.b32 r1, t, {mask}; setp.eq.u32 p0, r1, {first}; {value}").unwrap();
            writeln!(body, "xor.b32 r1, t, {flip}; mul.lo.u32 r1, r1, {stride}; @p0 {access};").unwrap();
            let (text, steps) =
                [("", [0, 0]), ("bar.warp.sync -1;", [0, 1]), ("bar.sync 0;", [1, 1])][random.usize(..3)];
            (body, barriers) = (body + text, [0, 1].map(|scope| barriers[scope] + steps[scope]));
        }
        let expected = accesses.iter().any(|one| accesses.iter().any(|&other| one.races_with(other)));
        racy += u32::from(expected);
        let vectors = if seed % 2 == 0 { Vectors::Never } else { Vectors::Always };
        let findings = report(TILE, &format!("mov.u32 r1, tile;\n{body}"), 3, vectors).findings;
        assert!(findings.iter().all(|finding| finding.kind == Kind::Race), "seed {seed}: {findings:?}");
        assert_eq!(!findings.is_empty(), expected, "seed {seed}: {findings:?}\n{body}");
    }
    assert!((50..250).contains(&racy), "only one outcome is well covered: {racy} programs race");
}

#[test]
fn a_block_does_not_inherit_what_the_last_one_wrote() {
    let body = "mov.u32 r2, %ctaid.x; setp.eq.u32 p0, r2, 0; @p0 st.shared.u32 [tile], 1; bar.sync 0;
        ld.shared.u32 r3, [tile]; st.global.u32 [own], r3;";
    let findings = report(TILE, body, 64, Vectors::WherePaying).findings;
    assert!(matches!(&findings[..], [one] if one.kind == Kind::Uninitialised && one.block != Some([0; 3])));
}

#[test]
fn generic_accesses_are_checked_as_those_of_their_space() {
    let pick = |space: &str, name: &str| {
        format!("cvta.{space}.u64 d0, {name}; setp.lt.u32 p0, t, 100; selp.b64 d0, d0, own, p0;\n")
    };
    assert_eq!(kinds(TILE, &(pick("shared", "tile") + "st.u32 [d0], t;")), [Kind::Race]);
    let local = ".local .b32 cells[2];".to_owned() + &pick("local", "cells") + "st.u32 [d0], t;\n";
    assert_eq!(kinds("", &format!("{local} ld.u32 r2, [d0]; st.u32 [own], r2;")), []);
    assert_eq!(kinds("", &format!("{local} ld.u32 r2, [d0+4]; st.u32 [own], r2;")), [Kind::Uninitialised]);
}

#[test]
fn a_plain_write_races_with_atomics_even_behind_its_threads_own() {
    let clear = "setp.eq.u32 p0, t, 0; @p0 st.shared.u32 [tile], 0;\n";
    assert_eq!(kinds(TILE, &format!("{clear} red.shared.add.u32 [tile], 1;")), [Kind::Race]);
    assert_eq!(kinds(TILE, &format!("{clear} bar.sync 0; red.shared.add.u32 [tile], 1;")), []);
}

#[test]
fn lanes_whose_masks_disagree_are_found() {
    let body = "setp.eq.u32 p0, t, 3; selp.b32 r2, 15, -1, p0; bar.warp.sync r2;";
    assert_eq!(kinds("", body), [Kind::Barrier]);
}

#[test]
fn an_overrun_of_one_variable_into_another_is_found() {
    let variables = ".global .align 256 .b8 one[256]; .global .align 256 .b8 two[256];";
    let store = |offset| format!("mov.u64 d0, one; mad.wide.u32 d0, t, 4, d0; st.global.u32 [d0+{offset}], t;");
    assert_eq!((kinds(variables, &store(0)), kinds(variables, &store(512))), (vec![], vec![Kind::Bounds]));
}

#[test]
fn the_footprint_of_a_large_grid_is_exact_and_small() {
    let blocks = 1 << 12;
    let footprint = report("", "st.global.u16 [own+2], t;", blocks, Vectors::WherePaying).footprint;
    let runs: Vec<_> = footprint.runs().collect();
    let bytes: u64 = runs.iter().map(|run| (run.end - run.first) * u64::from(run.bytes.count_ones())).sum();
    assert!(runs.len() <= 3 && bytes == u64::from(2 * blocks * THREADS), "{runs:?}");
    let conflicts = |address: u64| {
        let mut other = Footprint::default();
        other.add_ranges(Use::Read, Some(address..address + 2));
        footprint.conflict(&other).is_some()
    };
    let word = (runs[0].first + 100) * cuvee_check::PIECE_BYTES;
    assert_eq!([word, word + 2].map(conflicts), [false, true]);
}
