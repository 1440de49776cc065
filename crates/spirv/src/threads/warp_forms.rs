//! Writes the warp operations that a subgroup lacks in terms of ballots and shuffles.

use cuvee_ptx::ir::Comparison::{Eq, Lt, Ne};
use cuvee_ptx::ir::{Reduction, Shuffle, Special, WarpOp};
use cuvee_ssa::{Binary, Builder, Function, Op, Unary, Value, Values, Width, rewrite};
use smallvec::smallvec;

use super::Layout;
use super::grid::WARP;
use crate::{Capabilities, Target};

/// Leaves `Sync`, `Ballot`, a `Reduce` of all the lanes that are there, and `Shuffle`. A shuffle is a butterfly only if it
/// flips constant bits of every lane's number, and it then takes those bits in place of the lane.
pub fn reduce_warp_forms(function: &mut Function, layout: &Layout, target: &Target) {
    let can_reduce = target.has(Capabilities::SUBGROUP_ARITHMETIC) && layout.lanes <= WARP;
    rewrite(function, |b, inst| {
        let Op::Warp(op) = inst.op else { return None };
        let (operand, members) = (inst.arguments[0], *inst.arguments.last()?);
        let team = || b.and(b.emit(Op::ActiveMask, &[], &[Width::B32])[0], members);
        let none = |holds| b.compare(ballot(b, holds, members), Eq, 0);
        Some(match op {
            WarpOp::Sync | WarpOp::Ballot => return None,
            WarpOp::Shuffle(_) => {
                let (form, source) = match flipped_bits(&b.function(), inst.arguments[1]) {
                    Some(bits) => (Shuffle::Butterfly, bits),
                    None => (Shuffle::Index, inst.arguments[1]),
                };
                b.emit(Op::Warp(WarpOp::Shuffle(form)), &[operand, source, members], &[Width::B32])
            }
            WarpOp::Reduce(_) if can_reduce && b.as_constant(members).is_some() => return None,
            WarpOp::Reduce(reduction) => smallvec![reduce(b, reduction, operand, team(), members)],
            WarpOp::All => smallvec![none(b.not(operand))],
            WarpOp::Any => smallvec![b.not(none(operand))],
            WarpOp::Uniform => smallvec![b.or(none(operand), none(b.not(operand)))],
            WarpOp::MatchAny(_) => smallvec![equal_lanes(b, operand, team(), members)],
            WarpOp::MatchAll(_) => {
                let team = team();
                let all_agree = b.compare(equal_lanes(b, operand, team, members), Eq, team);
                smallvec![b.select(all_agree, team, b.word(0)), all_agree]
            }
            WarpOp::Elect => {
                let first = b.unary(Unary::LeadingZeros, b.unary(Unary::ReverseBits, team(), Width::B32), Width::B32);
                smallvec![first, b.compare(b.special(Special::LaneId), Eq, first)]
            }
        })
    });
}

fn flipped_bits(function: &Function, source: Value) -> Option<Value> {
    let inst = function.producer(source).filter(|inst| inst.op == Op::Binary(Binary::Xor))?;
    let is_own_lane = function.producer(inst.arguments[0])?.op == Op::Special(Special::LaneId);
    (is_own_lane && function.as_constant(inst.arguments[1])? < WARP.into()).then_some(inst.arguments[1])
}

fn ballot(b: &Builder<'_>, holds: Value, members: Value) -> Value {
    b.emit(Op::Warp(WarpOp::Ballot), &[holds, members], &[Width::B32])[0]
}

/// Folds `step` over the numbers below `count`, in a loop.
fn fold(b: &Builder<'_>, count: u32, start: Value, step: impl FnOnce(Value, Value) -> Value) -> Value {
    let turn = |state: &[Value]| -> (Value, Values) {
        let next = b.add(state[0], 1);
        (b.compare(next, Lt, u64::from(count)), smallvec![next, step(state[1], state[0])])
    };
    b.repeat(&[b.word(0), start], turn)[1]
}

fn has_bit(b: &Builder<'_>, value: Value, bit: Value) -> Value {
    b.compare(b.and(b.shr(value, bit, false), 1), Ne, 0)
}

/// The lanes that agree with this one on every bit.
fn equal_lanes(b: &Builder<'_>, value: Value, team: Value, members: Value) -> Value {
    fold(b, b.width(value).bits(), team, |equal, bit| {
        let is_set = has_bit(b, value, bit);
        let set = ballot(b, is_set, members);
        b.and(equal, b.select(is_set, set, b.not(set)))
    })
}

fn reduce(b: &Builder<'_>, reduction: Reduction, value: Value, team: Value, members: Value) -> Value {
    fold(b, WARP, b.word(reduction.identity().into()), |so_far, lane| {
        let theirs = b.emit(Op::Warp(WarpOp::Shuffle(Shuffle::Index)), &[value, lane, members], &[Width::B32])[0];
        b.select(has_bit(b, team, lane), combine(b, reduction, so_far, theirs), so_far)
    })
}

pub fn combine(b: &Builder<'_>, reduction: Reduction, x: Value, y: Value) -> Value {
    match reduction {
        Reduction::Add => b.add(x, y),
        Reduction::Min { signed } => b.extreme(false, signed, x, y),
        Reduction::Max { signed } => b.extreme(true, signed, x, y),
        Reduction::And => b.and(x, y),
        Reduction::Or => b.or(x, y),
        Reduction::Xor => b.xor(x, y),
    }
}
