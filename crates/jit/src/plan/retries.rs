//! Tells a loop that waits on an atomic from one that works with atomics, while it runs.
//!
//! The text cannot say which it is: a lock, a compare-and-swap update and a work queue all repeat an atomic until its
//! result suits them. But only a thread that waits asks the same and gets the same answer twice in a row. Such a
//! thread gives the others a turn before it tries again. Any other does so rarely, in case it waits after all.

use cranelift_entity::EntitySet;
use cuvee_ptx::ir::Comparison;
use cuvee_ssa::analysis::{Dominators, Loops};
use cuvee_ssa::{Block, Builder, End, Function, Inst, InstData, Op, Value, Width, passes};

use super::waits::deciding_values;

/// How many atomics a thread does between turns, if their answers keep changing.
const TRIES: u64 = 1024;
/// Each atomic that is watched keeps a value live. In a function with more, they all count as waiting.
const MAX_WATCHED: usize = 32;

#[derive(Default)]
pub struct Retries {
    /// The atomics that need no turn of their own.
    pub watched: EntitySet<Inst>,
    /// The new blocks through which a thread passes when it is to give the others a turn.
    pub turns: EntitySet<Block>,
}

/// Adds the test before each atomic on whose result a loop depends.
pub fn watch_atomics(function: &mut Function) -> Retries {
    let (mut retries, atomics) = (Retries::default(), deciding_atomics(function));
    if atomics.is_empty() || atomics.len() > MAX_WATCHED {
        return retries;
    }
    let tries = function.variables.push(Width::B32);
    // From the last, so that each is still in the block where it was found.
    for (block, place) in atomics.into_iter().rev() {
        let (later, end) = (function.blocks[block].insts.split_off(place), function.blocks[block].end.clone());
        let (atomic, last_answer) = (function.insts[later[0]].clone(), function.variables.push(Width::B32));
        let b = &Builder::new(function, block);
        let [turn, rest] = [(); 2].map(|()| b.add_block());
        b.line.set(atomic.line);
        b.end(End::Branch(b.compare(b.get(tries), Comparison::Lt, TRIES), [rest.into(), turn.into()]));

        b.block.set(turn);
        b.set(tries, b.word(0));
        b.end(End::Jump(rest.into()));

        b.block.set(rest);
        b.function_mut().blocks[rest].insts.push(later[0]);
        let answer = digest(b, &atomic);
        let is_same = b.compare(answer, Comparison::Eq, b.get(last_answer));
        b.set(tries, b.select(is_same, TRIES, b.add(b.get(tries), 1)));
        b.set(last_answer, answer);
        b.function_mut().blocks[rest].insts.extend(&later[1..]);
        b.end(end);
        retries.watched.insert(later[0]);
        retries.turns.insert(turn);
    }
    passes::promote_variables(function);
    passes::close_loops(function);
    retries
}

/// A word that stands for an atomic's address, operands and results. If two are equal by chance, that costs one turn.
fn digest(b: &Builder<'_>, atomic: &InstData) -> Value {
    let values = atomic.arguments.iter().chain(&atomic.results);
    let words =
        values.flat_map(|&value| if b.width(value) == Width::B64 { b.halves(value).into() } else { vec![value] });
    words.fold(b.word(1), |sum, word| b.add(b.mul(sum, 0x9e37_79b1), word))
}

/// Each with its block and its place there, in order. One whose operands are zero is a way to read, and so a poll.
fn deciding_atomics(function: &Function) -> Vec<(Block, usize)> {
    let changes_memory = |inst: &InstData| {
        matches!(inst.op, Op::Atomic(..)) && inst.arguments[1..].iter().any(|&it| function.as_constant(it) != Some(0))
    };
    if !function.insts.values().any(changes_memory) {
        return Vec::new();
    }
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree).expect("the middle end leaves no irreducible loop");
    let repeats = |block: Block| loops.innermost[block].is_some();
    let (deciding, mut atomics) = (deciding_values(function, &tree, repeats), Vec::new());
    for &block in tree.order.iter().filter(|&&block| repeats(block)) {
        let decides = |inst: &InstData| changes_memory(inst) && inst.results.iter().any(|&it| deciding.contains(it));
        atomics.extend(function.insts_of(block).enumerate().filter(|(_, it)| decides(it)).map(|(at, _)| (block, at)));
    }
    atomics
}
