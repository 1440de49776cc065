//! Counts, across a workgroup, the threads for which something holds.
//!
//! Two words of shared memory only ever grow, and votes use them in turn. A word is added to again only after the next
//! vote's barrier, by when every invocation has read it. So a vote takes one barrier.

use cuvee_ptx::Space;
use cuvee_ptx::Type::B32;
use cuvee_ptx::ir::{Access, AtomicOp, Comparison, Ordering, Scope};
use cuvee_ssa::{Builder, Op, Value, Variable, Width};

use crate::intrinsic::Intrinsic;

pub struct Votes {
    address: u32,
    /// The offset of the word whose turn it is, what that word last held, and what the other did.
    turn: Variable,
    seen: [Variable; 2],
}

impl Votes {
    pub fn new(b: &Builder<'_>, shared_bytes: u32) -> Self {
        let [turn, this, other] = [(); 3].map(|()| b.add_variable(Width::B32));
        Self { address: shared_bytes.next_multiple_of(4), turn, seen: [this, other] }
    }

    /// Where shared memory ends, with the two words.
    pub fn end(&self) -> u32 {
        self.address + 8
    }

    fn access(&self) -> Access {
        Access {
            offset: self.address.into(),
            ordering: Ordering::Relaxed,
            scope: Scope::Block,
            ..Access::plain(Space::Shared)
        }
    }

    /// Comes before the first vote.
    pub fn start(&self, b: &Builder<'_>) {
        let index = Intrinsic::InvocationIndex.word(b, &[]);
        let clear = |offset| _ = b.emit(Op::Store(self.access(), B32), &[b.word(offset), b.word(0)], &[]);
        b.when(b.compare(index, Comparison::Eq, 0), || [0, 4].into_iter().for_each(clear));
        Intrinsic::WorkgroupBarrier.emit(b, &[], &[]);
    }

    /// It is a barrier too.
    pub fn count(&self, b: &Builder<'_>, predicates: &[Value]) -> Value {
        let [turn, this, other] = [self.turn, self.seen[0], self.seen[1]].map(|it| b.get(it));
        let here = predicates.iter().fold(b.word(0), |sum, &holds| b.add(sum, Intrinsic::CountLanes.word(b, &[holds])));
        let adds = b.and(Intrinsic::Elect.predicate(b, &[]), b.compare(here, Comparison::Ne, 0));
        b.when(adds, || _ = b.emit(Op::Atomic(AtomicOp::Add, self.access(), B32), &[turn, here], &[Width::B32]));
        Intrinsic::WorkgroupBarrier.emit(b, &[], &[]);
        let total = b.emit(Op::Load(self.access(), B32), &[turn], &[Width::B32])[0];
        for (variable, value) in [(self.turn, b.xor(turn, 4)), (self.seen[0], other), (self.seen[1], total)] {
            b.set(variable, value);
        }
        b.sub(total, this)
    }
}
