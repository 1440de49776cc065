//! `cp.async` is a load into registers, and a store that comes much later, so that other work hides the load's latency.

mod schedule;

use cuvee_ptx::Features;
use cuvee_ptx::Type::{B8, B32};
use cuvee_ptx::ir::{Access, Comparison};
use cuvee_ssa::analysis::reachable_blocks;
use cuvee_ssa::passes::promote_variables;
use cuvee_ssa::{Builder, Function, Inst, Op, Value, Values, Variable, Width};
use rustc_hash::FxHashMap;

use self::schedule::{Place, schedule, words};
use super::Context;
use crate::Refusal;

/// How many selections deep a size is searched for constants.
const DEPTH: u32 = 6;

/// What a thread keeps of a copy between its load and its store.
struct Held {
    to: Access,
    is_pending: Variable,
    /// The address, and then the data.
    operands: Vec<Variable>,
}

pub fn lower_copies(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    if !function
        .insts
        .values()
        .any(|inst| matches!(inst.op, Op::CopyAsync { .. } | Op::CommitCopies | Op::AwaitCopies(_)))
    {
        return Ok(());
    }
    // Products by shuffles need every register, and take far longer than any load, so nothing is held beside them.
    let is_crowded = context.info.features.contains(Features::MATRICES)
        && !function.insts.values().any(|inst| matches!(inst.op, Op::CooperativeProduct(_)));
    let stores = if is_crowded { FxHashMap::default() } else { schedule(function) };
    let mut held = FxHashMap::<Inst, Held>::default();
    for copy in function.insts.keys() {
        if let Op::CopyAsync { to, .. } = function.insts[copy].op {
            let operands = (0..=words(function, copy)).map(|_| function.variables.push(Width::B32)).collect();
            held.insert(copy, Held { to, is_pending: function.variables.push(Width::Pred), operands });
        }
    }
    for block in reachable_blocks(function) {
        let (insts, end) = (std::mem::take(&mut function.blocks[block].insts), function.blocks[block].end.clone());
        let b = Builder::new(function, block);
        let store_at = |place| stores.get(&place).into_iter().flatten().for_each(|copy| held[copy].store(&b));
        store_at(Place::Start(block));
        for id in insts {
            let inst = b.function().insts[id].clone();
            b.line.set(inst.line);
            store_at(Place::Before(id));
            match inst.op {
                Op::CopyAsync { from, bytes, .. } => {
                    held[&id].keep(&b, inst.arguments[0], &read(&b, from, inst.arguments[1], inst.arguments[2], bytes));
                    if is_crowded {
                        held[&id].store(&b);
                    }
                }
                Op::CommitCopies | Op::AwaitCopies(_) => {}
                _ => b.function_mut().blocks[b.block.get()].insts.push(id),
            }
        }
        store_at(Place::End(block));
        b.end(end);
    }
    promote_variables(function);
    Ok(())
}

impl Held {
    fn keep(&self, b: &Builder<'_>, address: Value, data: &[Value]) {
        for (&variable, &value) in self.operands.iter().zip([address].iter().chain(data)) {
            b.set(variable, value);
        }
        b.set(self.is_pending, b.constant(Width::Pred, 1));
    }

    fn store(&self, b: &Builder<'_>) {
        b.when(b.get(self.is_pending), || {
            b.emit(Op::Store(self.to, B32), &self.operands.iter().map(|&it| b.get(it)).collect::<Values>(), &[]);
        });
        b.set(self.is_pending, b.constant(Width::Pred, 0));
    }
}

/// Words that hold `size` bytes from `address`, and then zeros up to `bytes`.
fn read(b: &Builder<'_>, from: Access, address: Value, size: Value, bytes: u32) -> Values {
    let words = bytes as usize / 4;
    let zeros = || Values::from_elem(b.word(0), words);
    let whole = || b.emit(Op::Load(from, B32), &[address], &[Width::B32; 4][..words]);
    let part = || match is_all_or_nothing(b, size, bytes, DEPTH) {
        true => zeros(),
        false => b.branch(b.compare(size, Comparison::Eq, 0), zeros, || by_bytes(b, from, address, size, zeros())),
    };
    b.branch(b.compare(size, Comparison::Ge, u64::from(bytes)), whole, part)
}

fn is_all_or_nothing(b: &Builder<'_>, size: Value, bytes: u32, depth: u32) -> bool {
    let function = b.function();
    match function.producer(size).filter(|inst| inst.op == Op::Select && depth > 0) {
        Some(select) => select.arguments[1..].iter().all(|&choice| is_all_or_nothing(b, choice, bytes, depth - 1)),
        None => function.as_constant(size).is_some_and(|size| size == 0 || size == bytes.into()),
    }
}

fn by_bytes(b: &Builder<'_>, from: Access, address: Value, size: Value, mut start: Values) -> Values {
    start.insert(0, b.word(0));
    let mut last = b.repeat(&start, |so_far| {
        let (index, next) = (so_far[0], b.add(so_far[0], 1));
        let byte = b.emit(Op::Load(from, B8), &[b.add(address, b.resize(index, Width::B64, false))], &[Width::B32])[0];
        let (placed, target) = (b.shl(byte, b.shl(index, 3)), b.shr(index, 2, false));
        let fill =
            |(place, &word): (u64, _)| b.select(b.compare(target, Comparison::Eq, place), b.or(word, placed), word);
        (b.compare(next, Comparison::Lt, size), [next].into_iter().chain((0..).zip(&so_far[1..]).map(fill)).collect())
    });
    last.remove(0);
    last
}
