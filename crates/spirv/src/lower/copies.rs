//! `cp.async` is a load and a store, so a copy is complete before anything waits for it.

use cuvee_ptx::Type::{B8, B32};
use cuvee_ptx::ir::{Access, Comparison};
use cuvee_ssa::{Builder, Function, Op, Value, Values, Width, rewrite};

pub fn lower_copies(function: &mut Function) {
    rewrite(function, |b, inst| {
        match inst.op {
            Op::CopyAsync { to, from, bytes } => {
                let mut arguments = read(b, from, inst.arguments[1], inst.arguments[2], bytes);
                arguments.insert(0, inst.arguments[0]);
                b.emit(Op::Store(to, B32), &arguments, &[]);
            }
            Op::CommitCopies | Op::AwaitCopies(_) => {}
            _ => return None,
        }
        Some(Values::new())
    });
}

/// Words that hold `size` bytes from `address`, and then zeros up to `bytes`.
fn read(b: &Builder<'_>, from: Access, address: Value, size: Value, bytes: u32) -> Values {
    let words = bytes as usize / 4;
    let zeros = || Values::from_elem(b.word(0), words);
    let whole = || b.emit(Op::Load(from, B32), &[address], &[Width::B32; 4][..words]);
    let is_all_or_nothing = |value: &Value| b.as_constant(*value).is_some_and(|size| size == 0 || size == bytes.into());
    let choices = b.function().producer(size).filter(|it| it.op == Op::Select).map(|it| it.arguments.clone());
    let part = || {
        if choices.is_some_and(|choices| choices[1..].iter().all(is_all_or_nothing)) {
            return zeros();
        }
        b.branch(b.compare(size, Comparison::Eq, 0), zeros, || by_bytes(b, from, address, size, zeros()))
    };
    b.branch(b.compare(size, Comparison::Ge, u64::from(bytes)), whole, part)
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
