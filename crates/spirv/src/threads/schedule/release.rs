//! What each thread waits for, and the end of a round, at which all threads work out who may go on.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Lt, Ne};
use cuvee_ptx::ir::{BarrierOp, Special, WarpOp};
use cuvee_ssa::{Builder, Op, Value, Variable, Width};

const BARRIERS: u64 = 16;

/// The numbers that say what a thread waits for.
pub struct Waits;

impl Waits {
    pub const NOTHING: u64 = 0;
    pub const EXITED: u64 = 1;
    /// Plus the barrier's number: the thread is there, but its warp has not been counted.
    const AT_BARRIER: u64 = 2;
    const COUNTED: u64 = Self::AT_BARRIER + BARRIERS;
    /// Plus a place in [`State::warp_operations`].
    const IN_WARP: u64 = Self::COUNTED + BARRIERS;
}

struct WarpOperation {
    op: WarpOp,
    /// The last is the member mask.
    arguments: Vec<Variable>,
    results: Vec<Variable>,
}

pub struct State {
    waits: Variable,
    /// The lanes of the warp that had not exited when the round began.
    alive: Variable,
    /// What a thread at a barrier asks: the number of threads or 0 for all, whether it goes on at once, and its vote.
    expected: Variable,
    only_arrives: Variable,
    vote: Variable,
    /// The votes at the barrier that last let the thread go.
    count: Variable,
    /// Whether there is more than one barrier for the whole block.
    counts_arrivals: bool,
    /// A bit for each barrier's number that is used.
    barriers: u32,
    has_votes: bool,
    has_yields: bool,
    warp_operations: Vec<WarpOperation>,
}

fn across_block(b: &Builder<'_>, op: BarrierOp, holds: Value) -> Value {
    let width = if op == BarrierOp::Count { Width::B32 } else { Width::Pred };
    b.emit(Op::Barrier { op, aligned: true }, &[b.word(0), b.word(0), holds], &[width])[0]
}

fn ballot(b: &Builder<'_>, holds: Value) -> Value {
    b.emit(Op::Warp(WarpOp::Ballot), &[holds, b.word(u64::MAX)], &[Width::B32])[0]
}

impl State {
    pub fn new(b: &Builder<'_>, counts_arrivals: bool) -> Self {
        let [waits, alive, expected, count] = [(); 4].map(|()| b.add_variable(Width::B32));
        let [only_arrives, vote] = [(); 2].map(|()| b.add_variable(Width::Pred));

        Self {
            waits,
            alive,
            expected,
            only_arrives,
            vote,
            count,
            counts_arrivals,
            barriers: 0,
            has_votes: false,
            has_yields: false,
            warp_operations: Vec::new(),
        }
    }

    pub fn is(&self, b: &Builder<'_>, waits: u64) -> Value {
        b.compare(b.get(self.waits), Eq, waits)
    }

    pub fn wait_for(&self, b: &Builder<'_>, waits: Value) {
        b.set(self.waits, waits);
    }

    /// The thread can go on in the next round.
    pub fn give_way(&mut self) {
        self.has_yields = true;
    }

    /// Returns where the count of votes will be.
    pub fn wait_at_barrier(&mut self, b: &Builder<'_>, op: BarrierOp, arguments: &[Value]) -> Variable {
        let number = if self.counts_arrivals { b.and(arguments[0], BARRIERS - 1) } else { b.word(0) };
        self.barriers |= b.as_constant(number).map_or(u32::MAX, |number| 1 << number);
        self.has_votes |= arguments.len() > 2;
        let vote = arguments.get(2).map(|&vote| if op == BarrierOp::All { b.not(vote) } else { vote });
        b.set(self.vote, vote.unwrap_or_else(|| b.constant(Width::Pred, 0)));
        b.set(self.expected, arguments[1]);
        b.set(self.only_arrives, b.constant(Width::Pred, (op == BarrierOp::Arrive).into()));
        self.wait_for(b, b.add(number, Waits::AT_BARRIER));
        self.count
    }

    /// Whether `present` has every member of a warp operation that has not exited.
    pub fn has_all(&self, b: &Builder<'_>, arguments: &[Value], present: Value) -> Value {
        b.compare(b.and(b.and(arguments[arguments.len() - 1], b.get(self.alive)), b.not(present)), Eq, 0)
    }

    /// Returns where the results will be.
    pub fn wait_in_warp(
        &mut self,
        b: &Builder<'_>,
        op: WarpOp,
        arguments: &[Value],
        results: &[Width],
    ) -> Vec<Variable> {
        let place = self.warp_operations.iter().position(|known| known.op == op).unwrap_or_else(|| {
            let arguments = arguments.iter().map(|&argument| b.add_variable(b.width(argument))).collect();
            self.warp_operations.push(WarpOperation {
                op,
                arguments,
                results: results.iter().map(|&it| b.add_variable(it)).collect(),
            });
            self.warp_operations.len() - 1
        });
        let operation = &self.warp_operations[place];
        operation.arguments.iter().zip(arguments).for_each(|(&variable, &value)| b.set(variable, value));
        self.wait_for(b, b.word(Waits::IN_WARP + place as u64));
        operation.results.clone()
    }

    pub fn may_be_stuck(&self) -> bool {
        self.counts_arrivals || !self.warp_operations.is_empty()
    }

    /// Comes before the first round, and at the end of each.
    pub fn start(&self, b: &Builder<'_>) {
        if self.may_be_stuck() {
            b.set(self.alive, ballot(b, b.not(self.is(b, Waits::EXITED))));
        }
    }

    /// Ends a round, and gives whether any thread can go on.
    pub fn release(&self, b: &Builder<'_>) -> Value {
        self.start(b);
        (Waits::IN_WARP..).zip(&self.warp_operations).for_each(|(waits, it)| self.release_in_warp(b, waits, it));
        if self.counts_arrivals {
            self.release_named_barriers(b);
        } else if self.barriers != 0 {
            let waits = b.get(self.waits);
            let is_elsewhere = b.or(b.compare(waits, Eq, Waits::NOTHING), b.compare(waits, Ge, Waits::IN_WARP));
            let is_complete = match self.has_yields || !self.warp_operations.is_empty() {
                true => b.not(across_block(b, BarrierOp::Any, is_elsewhere)),
                false => b.constant(Width::Pred, 1),
            };
            self.let_go(b, Waits::AT_BARRIER, is_complete);
        }
        // Only a barrier makes every device give the block's other subgroups a turn.
        match self.barriers != 0 || self.has_yields {
            true => across_block(b, BarrierOp::Any, self.is(b, Waits::NOTHING)),
            false => b.compare(ballot(b, self.is(b, Waits::NOTHING)), Ne, 0),
        }
    }

    fn release_in_warp(&self, b: &Builder<'_>, waits: u64, operation: &WarpOperation) {
        b.when(self.is(b, waits), || {
            let arguments: Vec<_> = operation.arguments.iter().map(|&argument| b.get(argument)).collect();
            let members = [arguments[arguments.len() - 1], b.word(u64::MAX)];
            let alike = b.emit(Op::Warp(WarpOp::MatchAny(Type::B32)), &members, &[Width::B32])[0];
            b.when(self.has_all(b, &arguments, alike), || {
                let widths: Vec<_> = operation.results.iter().map(|&result| b.function().variables[result]).collect();
                let results = b.emit(Op::Warp(operation.op), &arguments, &widths);
                operation.results.iter().zip(results).for_each(|(&variable, value)| b.set(variable, value));
                self.wait_for(b, b.word(Waits::NOTHING));
            });
        });
    }

    fn let_go(&self, b: &Builder<'_>, waits: u64, is_complete: Value) {
        let is_there = self.is(b, waits);
        let goes = b.and(is_there, is_complete);
        if self.has_votes {
            let count = across_block(b, BarrierOp::Count, b.and(is_there, b.get(self.vote)));
            b.set(self.count, b.select(goes, count, b.get(self.count)));
        }
        self.wait_for(b, b.select(goes, Waits::NOTHING, b.get(self.waits)));
    }

    /// As on a GPU, a barrier counts warps. One has arrived once all its threads that have not exited are there.
    fn release_named_barriers(&self, b: &Builder<'_>) {
        let (alive, lane) = (b.get(self.alive), b.special(Special::LaneId));
        let leads = b.compare(b.and(alive, b.neg(alive)), Eq, b.shl(b.word(1), lane));
        let living = across_block(b, BarrierOp::Count, leads);
        for number in (0..BARRIERS).filter(|number| self.barriers >> number & 1 != 0) {
            let (is_there, arrivals) = (self.is(b, Waits::AT_BARRIER + number), b.add_variable(Width::B32));
            let arrives = b.and(is_there, b.compare(ballot(b, is_there), Eq, alive));
            let warps = b.add(b.get(arrivals), across_block(b, BarrierOp::Count, b.and(arrives, leads)));
            let expected = b.get(self.expected);
            let needed = b.select(b.compare(expected, Eq, 0), b.shl(living, 5), expected);
            let asks = b.or(arrives, self.is(b, Waits::COUNTED + number));
            let is_complete =
                across_block(b, BarrierOp::Any, b.and(asks, b.not(b.compare(b.shl(warps, 5), Lt, needed))));
            b.set(arrivals, b.select(is_complete, 0, warps));
            let after = b.select(b.get(self.only_arrives), Waits::NOTHING, b.word(Waits::COUNTED + number));
            self.wait_for(b, b.select(arrives, after, b.get(self.waits)));
            self.let_go(b, Waits::COUNTED + number, is_complete);
        }
    }
}
