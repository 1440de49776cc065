//! A warp operation, for all the threads of an invocation at once. Every lane of the subgroup runs it.

use cuvee_ptx::ir::{Comparison, Reduction, Shuffle, WarpOp};
use cuvee_ssa::{Builder, Op, Value, Values, Width};

use super::Layout;
use super::grid::WARP;
use super::warp_forms::combine;
use crate::intrinsic::Intrinsic;

pub struct Warps<'w, 'f> {
    pub b: &'w Builder<'f>,
    pub layout: Layout,
    /// Whether each part's thread is at the operation.
    pub active: &'w [Value],
}

impl Warps<'_, '_> {
    /// Takes each part's arguments, and gives its `results` values.
    pub fn run(&self, op: Op, arguments: &[Values], results: usize) -> Vec<Values> {
        let b = self.b;
        let column = |index: usize| arguments.iter().map(|part| part[index]).collect::<Values>();
        let results = match op {
            Op::ActiveMask => self.ballot(self.active),
            Op::Warp(WarpOp::Sync) => {
                Intrinsic::SubgroupBarrier.emit(b, &[], &[]);
                return vec![Values::new(); arguments.len()];
            }
            Op::CooperativeProduct(_) => return self.cooperate(op, arguments, results),
            Op::Warp(WarpOp::Ballot) => {
                let votes: Values =
                    column(0).iter().zip(self.active).map(|(&holds, &active)| b.and(holds, active)).collect();
                self.ballot(&votes).iter().zip(column(1)).map(|(&all, members)| b.and(all, members)).collect()
            }
            Op::Warp(WarpOp::Shuffle(Shuffle::Butterfly)) => self.butterfly(&column(0), arguments[0][1]),
            Op::Warp(WarpOp::Shuffle(_)) => self.shuffle(&column(0), &column(1)),
            Op::Warp(WarpOp::Reduce(reduction)) => self.reduce(reduction, &column(0)),
            _ => unreachable!("{op:?} is written in terms of other warp operations"),
        };
        results.into_iter().map(|result| Values::from_slice(&[result])).collect()
    }

    /// One instruction for each warp, with each word of all its parts in turn.
    fn cooperate(&self, op: Op, arguments: &[Values], results: usize) -> Vec<Values> {
        let of_warp = |warp: &[Values]| {
            let words: Values = (0..warp[0].len()).flat_map(|word| warp.iter().map(move |part| part[word])).collect();
            let (all, parts) = (self.b.emit(op, &words, &vec![Width::B32; results * warp.len()]), warp.len());
            (0..parts).map(move |part| all[part..].iter().step_by(parts).copied().collect())
        };
        arguments.chunks(self.parts_in_warp()).flat_map(of_warp).collect()
    }

    /// How many parts make up one warp.
    fn parts_in_warp(&self) -> usize {
        WARP.div_ceil(self.layout.lanes) as usize
    }

    /// A subgroup of 64 lanes holds two warps. This is the first lane of the invocation's own.
    fn first_lane(&self) -> Value {
        let b = self.b;
        if self.layout.lanes > WARP { b.and(Intrinsic::SubgroupLane.word(b, &[]), u64::from(WARP)) } else { b.word(0) }
    }

    fn by_warps(&self, values: &[Value], each: impl Fn(&[Value]) -> Value) -> Values {
        values.chunks(self.parts_in_warp()).flat_map(|warp| std::iter::repeat_n(each(warp), warp.len())).collect()
    }

    fn ballot(&self, predicates: &[Value]) -> Values {
        let b = self.b;
        self.by_warps(predicates, |warp| {
            let bits = |&holds: &Value| {
                let halves = Intrinsic::Ballot.emit(b, &[holds], &[Width::B32; 2]);
                b.select(b.compare(self.first_lane(), Comparison::Eq, 0), halves[0], halves[1])
            };
            b.pack(&warp.iter().map(bits).collect::<Values>(), self.layout.lanes.min(WARP))
        })
    }

    fn shuffle(&self, values: &[Value], sources: &[Value]) -> Values {
        let (b, lanes) = (self.b, u64::from(self.layout.lanes.min(WARP)));
        let read = |(part, &source): (usize, &Value)| {
            let warp = &values[part - part % self.parts_in_warp()..][..self.parts_in_warp()];
            let lane =
                if lanes == u64::from(WARP) { b.or(source, self.first_lane()) } else { b.and(source, lanes - 1) };
            let owner = b.shr(source, u64::from(lanes.ilog2()), false);
            let choose = |so_far: Option<Value>, (index, &value): (u64, _)| {
                let is_owner = b.compare(owner, Comparison::Eq, index);
                if warp.len() > 1 && b.as_constant(is_owner) == Some(0) {
                    return so_far;
                }
                let theirs = Intrinsic::Shuffle.word(b, &[value, lane]);
                Some(so_far.map_or(theirs, |so_far| b.select(is_owner, theirs, so_far)))
            };
            (0..).zip(warp).fold(None, choose).unwrap_or(warp[0])
        };
        sources.iter().enumerate().map(read).collect()
    }

    fn butterfly(&self, values: &[Value], flipped: Value) -> Values {
        let (b, lanes) = (self.b, u64::from(self.layout.lanes));
        let flipped = b.as_constant(flipped).expect("any other butterfly is a shuffle by index");
        let read = |part: usize| match (values[part ^ (flipped / lanes) as usize], flipped % lanes) {
            (value, 0) => value,
            (value, bits) => Intrinsic::ShuffleXor.word(b, &[value, b.word(bits)]),
        };
        (0..values.len()).map(read).collect()
    }

    fn reduce(&self, reduction: Reduction, values: &[Value]) -> Values {
        let b = self.b;
        let given = |(&value, &active): (_, _)| b.select(active, value, b.word(reduction.identity().into()));
        self.by_warps(&values.iter().zip(self.active).map(given).collect::<Values>(), |warp| {
            let own = warp[1..].iter().fold(warp[0], |x, &y| combine(b, reduction, x, y));
            Intrinsic::Reduce(reduction).word(b, &[own])
        })
    }
}
