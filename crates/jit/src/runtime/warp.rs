//! Works out the results of warp instructions, once the lanes that take part have left their operands in the arena.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Reduction, WarpOp};

use crate::arena::Arena;
use crate::lanes::{WARP_SIZE, bits, lanes_where, low_bits};

/// Of the `waiting` lanes, those whose members have all come with the same mask, or have exited.
pub fn ready_lanes(arena: &Arena, warp: usize, waiting: u32, alive: u32) -> u32 {
    let (mut rest, mut ready) = (waiting, 0);
    while rest != 0 {
        let mask = arena.members[warp * WARP_SIZE + rest.trailing_zeros() as usize];
        let same = rest & lanes_where(&arena.members, warp, |other| other == mask);
        if mask & alive & !same == 0 {
            ready |= same;
        }
        rest &= !same;
    }
    ready
}

/// Runs `op` for the first `count` threads of the block.
pub fn execute_all(arena: &mut Arena, op: WarpOp, count: usize) {
    match op {
        WarpOp::Sync => {}
        WarpOp::Shuffle(_) => shuffle_whole_warps(arena, count.div_ceil(WARP_SIZE)),
        _ => {
            for warp in 0..count.div_ceil(WARP_SIZE) {
                execute(arena, op, warp, low_bits(count - warp * WARP_SIZE));
            }
        }
    }
}

fn shuffle_whole_warps(arena: &mut Arena, warps: usize) {
    let (values, sources) = (arena.value.as_chunks::<WARP_SIZE>().0, arena.second.as_chunks::<WARP_SIZE>().0);
    for ((results, values), sources) in
        arena.result.as_chunks_mut::<WARP_SIZE>().0.iter_mut().zip(values).zip(sources).take(warps)
    {
        results.iter_mut().zip(sources).for_each(|(result, &source)| *result = values[source as usize % WARP_SIZE]);
    }
}

pub fn execute(arena: &mut Arena, op: WarpOp, warp: usize, lanes: u32) {
    let base = warp * WARP_SIZE;
    match op {
        WarpOp::Sync => return,
        WarpOp::Shuffle(_) => {
            for thread in bits(lanes).map(|lane| base + lane) {
                arena.result[thread] = arena.value[base + arena.second[thread] as usize % WARP_SIZE];
            }
            return;
        }
        _ => {}
    }
    let mut rest = lanes;
    while rest != 0 {
        let first = rest.trailing_zeros() as usize;
        let mut team = rest & arena.members[base + first] | 1 << first;
        let voted = || team & lanes_where(&arena.value, warp, |value| value != 0);
        let equal = |ty: Type| {
            let same = |half: &[u32]| lanes_where(half, warp, |value| value == half[base + first]);
            team & same(&arena.value) & if ty == Type::B64 { same(&arena.second) } else { u32::MAX }
        };
        let (result, flag) = match op {
            WarpOp::All => ((voted() == team).into(), false),
            WarpOp::Any => ((voted() != 0).into(), false),
            WarpOp::Uniform => ((voted() == 0 || voted() == team).into(), false),
            WarpOp::Ballot => (voted(), false),
            WarpOp::MatchAll(ty) if equal(ty) == team => (team, true),
            WarpOp::MatchAny(ty) => {
                team = equal(ty);
                (team, false)
            }
            WarpOp::Reduce(reduction) => {
                let values = bits(team).map(|lane| arena.value[base + lane]);
                (values.reduce(|a, b| reduce(reduction, a, b)).unwrap_or(0), false)
            }
            WarpOp::Elect => (first as u32, false),
            WarpOp::MatchAll(_) | WarpOp::Sync | WarpOp::Shuffle(_) => (0, false),
        };
        for lane in bits(team) {
            arena.result[base + lane] = result;
            arena.result_flag[base + lane] = (flag || (op == WarpOp::Elect && lane == first)).into();
        }
        rest &= !team;
    }
}

fn reduce(reduction: Reduction, a: u32, b: u32) -> u32 {
    match reduction {
        Reduction::Add => a.wrapping_add(b),
        Reduction::Min { signed: true } => (a as i32).min(b as i32) as u32,
        Reduction::Max { signed: true } => (a as i32).max(b as i32) as u32,
        Reduction::Min { signed: false } => a.min(b),
        Reduction::Max { signed: false } => a.max(b),
        Reduction::And => a & b,
        Reduction::Or => a | b,
        Reduction::Xor => a ^ b,
    }
}
