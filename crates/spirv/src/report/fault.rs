//! The code with which a thread leaves a fault in the report buffer.
//!
//! It stands at each place that can fault. A block that they all shared would be run only after the thread's neighbours
//! had left their loops, and those may be waiting for this thread.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{AtomicOp, Comparison, Ordering, Special};
use cuvee_ssa::{Builder, End, Function, ImageFault, Op, Trap, Value, Values, Width, rewrite};

use super::layout::{ASSERTION, FAULT_BLOCK, FAULT_DETAILS, FAULT_KIND, FAULT_THREAD, FAULTED, FIRST_TRAP, word_at};
use crate::Field;

/// Every kind of trap. Its code in the buffer is its place here, counted from [`FIRST_TRAP`].
pub(super) fn traps() -> impl Iterator<Item = Trap> {
    use Trap::*;
    [Requested, BranchIndex, FunctionAddress, StackOverflow, StuckBarrier, LoopLimit]
        .into_iter()
        .chain(ImageFault::ALL.map(Image))
}

/// A new kind of trap goes into [`traps`] too.
pub(super) fn explain(trap: Trap, culprit: u64) -> String {
    match trap {
        Trap::Requested => "the kernel executed `trap`".into(),
        Trap::BranchIndex => format!("indirect branch with index {culprit}, which is past its list"),
        Trap::FunctionAddress => format!("indirect call to {culprit:#x}, which is no function of that signature"),
        Trap::StackOverflow => "stack overflow: `alloca` has used up the thread's stack".into(),
        Trap::StuckBarrier => "deadlock: every remaining thread of the block waits for what cannot happen".into(),
        Trap::LoopLimit => format!("a loop went round {culprit} times, and so reached CUVEE_LOOP_LIMIT"),
        Trap::Image(fault) => crate::images::describe(fault, culprit),
    }
}

/// Replaces each trap with [`report_trap`].
pub(crate) fn lower_traps(function: &mut Function) {
    rewrite(function, |b, inst| {
        let Op::Trap(trap) = inst.op else { return None };
        report_trap(b, trap, inst.arguments[0]);
        Some(Values::new())
    });
}

/// Records a fault, unless there is one already. The caller then ends the thread.
pub(crate) fn report_trap(b: &Builder<'_>, trap: Trap, culprit: Value) {
    let place = traps().position(|known| known == trap).expect("`traps` lists every kind of trap");
    report(b, FIRST_TRAP + place as u32, || b.halves(b.resize(culprit, Width::B64, false)).into_iter().collect());
}

/// `__assertfail`, which does not return.
pub(super) fn fail_assertion(b: &Builder<'_>, arguments: &[Value]) {
    let low = |value| b.resize(value, Width::B32, false);
    let offset = |address| b.sub(low(address), low(Field::Variables.read(b)));
    let details = || [offset(arguments[0]), offset(arguments[1]), low(arguments[2]), offset(arguments[3])].into();
    report(b, ASSERTION, details);
    b.end(End::Exit);
    b.block.set(b.add_block());
}

/// Whether any kernel on the device has faulted. Threads that ask at the same time may get different answers.
pub(crate) fn has_faulted(b: &Builder<'_>) -> Value {
    let load = Op::Load(word_at(FAULTED, Ordering::Relaxed), Type::B32);
    b.compare(b.emit(load, &[Field::Reports.read(b)], &[Width::B32])[0], Comparison::Ne, 0)
}

fn report(b: &Builder<'_>, kind: u32, details: impl FnOnce() -> Values) {
    let buffer = Field::Reports.read(b);
    let claim = Op::Atomic(AtomicOp::Exchange, word_at(FAULTED, Ordering::Relaxed), Type::B32);
    let was_faulted = b.emit(claim, &[buffer, b.word(1)], &[Width::B32])[0];
    b.when(b.compare(was_faulted, Comparison::Eq, 0), || {
        let store = |index, ordering, words: &[Value]| {
            b.emit(Op::Store(word_at(index, ordering), Type::B32), &[&[buffer], words].concat(), &[]);
        };
        let with_axes = |special: fn(u8) -> Special, last| {
            let [x, y, z] = [0, 1, 2].map(|axis| b.special(special(axis)));
            [x, y, z, last]
        };
        store(FAULT_BLOCK, Ordering::Weak, &with_axes(Special::BlockId, Field::KernelNumber.read(b)));
        store(FAULT_THREAD, Ordering::Weak, &with_axes(Special::ThreadId, b.word(b.line.get().into())));
        store(FAULT_DETAILS, Ordering::Weak, &details());
        store(FAULT_KIND, Ordering::Release, &[b.word(kind.into())]);
    });
}
