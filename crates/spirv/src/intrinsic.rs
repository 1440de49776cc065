//! The operations of an invocation, which have no counterpart in a thread of PTX.

use cuvee_ptx::ir::Reduction;
use cuvee_ssa::{Builder, Op, Value, Values, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    /// The invocation's number in its workgroup.
    InvocationIndex,
    SubgroupIndex,
    SubgroupLane,
    /// Takes a predicate, and gives the bits of the first 32 lanes and of the next 32.
    Ballot,
    /// How many lanes of the subgroup a predicate holds in, at any width.
    CountLanes,
    AnyLane,
    /// Holds in one lane of the subgroup.
    Elect,
    /// Takes a word and the lane to read it from.
    Shuffle,
    /// Takes a word and the bits in which the other lane's number differs.
    ShuffleXor,
    Reduce(Reduction),
    SubgroupBarrier,
    WorkgroupBarrier,
    /// The one operation here that is a thread's: it lets the others run, until the scheduler replaces it.
    Yield,
}

impl Intrinsic {
    const ALL: &[Self] = &[
        Self::InvocationIndex,
        Self::SubgroupIndex,
        Self::SubgroupLane,
        Self::Ballot,
        Self::CountLanes,
        Self::AnyLane,
        Self::Elect,
        Self::Shuffle,
        Self::ShuffleXor,
        Self::Reduce(Reduction::Add),
        Self::Reduce(Reduction::Min { signed: false }),
        Self::Reduce(Reduction::Min { signed: true }),
        Self::Reduce(Reduction::Max { signed: false }),
        Self::Reduce(Reduction::Max { signed: true }),
        Self::Reduce(Reduction::And),
        Self::Reduce(Reduction::Or),
        Self::Reduce(Reduction::Xor),
        Self::SubgroupBarrier,
        Self::WorkgroupBarrier,
        Self::Yield,
    ];

    pub fn emit(self, b: &Builder<'_>, arguments: &[Value], results: &[Width]) -> Values {
        let number = Self::ALL.iter().position(|&it| it == self).expect("every intrinsic is listed");
        b.emit(Op::Intrinsic(number as u32), arguments, results)
    }

    pub fn word(self, b: &Builder<'_>, arguments: &[Value]) -> Value {
        self.emit(b, arguments, &[Width::B32])[0]
    }

    pub fn predicate(self, b: &Builder<'_>, arguments: &[Value]) -> Value {
        self.emit(b, arguments, &[Width::Pred])[0]
    }

    pub fn of(number: u32) -> Self {
        Self::ALL[number as usize]
    }
}
