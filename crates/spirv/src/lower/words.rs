//! Breaks up the accesses to memory that SPIR-V can only see as an array of words: local memory, and shared memory on a
//! device that has no explicit layout for it.

use cuvee_ptx::Space;
use cuvee_ptx::Type::{self, B8, B16, B32, B64};
use cuvee_ptx::ir::{Access, AtomicOp, Ordering, Scope};
use cuvee_ssa::{Builder, Function, Op, Value, Values, Width, rewrite};

use crate::{Capabilities, Target};

pub fn split_into_words(function: &mut Function, target: &Target) {
    let is_words = |access: Access| {
        access.space == Space::Local
            || (access.space == Space::Shared && !target.has(Capabilities::EXPLICIT_SHARED_LAYOUT))
    };
    rewrite(function, |b, inst| match inst.op {
        Op::Load(access, ty) if is_words(access) => Some(load(b, access, ty, inst.arguments[0], inst.results.len())),
        Op::Store(access, ty) if is_words(access) => {
            store(b, access, ty, inst.arguments[0], &inst.arguments[1..]);
            Some(Values::new())
        }
        _ => None,
    });
}

/// The address of the word that holds a narrow value, and the bit at which the value starts.
fn within_word(b: &Builder<'_>, access: Access, address: Value) -> (Access, Value, Value) {
    let address = b.add(address, access.offset as u64);
    (Access { offset: 0, ..access }, b.and(address, !3), b.shl(b.and(address, 3), 3))
}

fn nth_word(access: Access, index: usize) -> Access {
    Access { offset: access.offset + 4 * index as i64, ..access }
}

fn load(b: &Builder<'_>, access: Access, ty: Type, address: Value, count: usize) -> Values {
    let word = |access, address| b.emit(Op::Load(access, B32), &[address], &[Width::B32])[0];
    let nth = |index| word(nth_word(access, index), address);
    let element = |index| match ty {
        B8 | B16 => {
            let (access, address, shift) = within_word(b, access, address);
            b.field(b.shr(word(access, address), shift, false), 0, ty.bits(), false)
        }
        B64 => b.join(nth(2 * index), nth(2 * index + 1)),
        _ => nth(index),
    };
    (0..count).map(element).collect()
}

fn store(b: &Builder<'_>, access: Access, ty: Type, address: Value, values: &[Value]) {
    if !matches!(ty, B8 | B16) {
        let halves = values.iter().flat_map(|&value| if ty == B64 { b.halves(value).to_vec() } else { vec![value] });
        for (index, word) in halves.enumerate() {
            b.emit(Op::Store(nth_word(access, index), B32), &[address, word], &[]);
        }
        return;
    }
    let (access, address, shift) = within_word(b, access, address);
    let (mask, placed) = (b.shl(b.word((1 << ty.bits()) - 1), shift), b.shl(values[0], shift));
    let relaxed =
        if access.is_strong() { access } else { Access { ordering: Ordering::Relaxed, scope: Scope::Block, ..access } };
    if access.space == Space::Local {
        let old = b.emit(Op::Load(access, B32), &[address], &[Width::B32])[0];
        b.emit(Op::Store(access, B32), &[address, b.blend(mask, placed, old)], &[]);
        return;
    }
    // Other threads may be writing the rest of the word. No bit passes through a value that it has neither before nor
    // after, so threads may also write the same value at once.
    for (op, operand) in [(AtomicOp::And, b.or(placed, b.not(mask))), (AtomicOp::Or, b.and(placed, mask))] {
        b.emit(Op::Atomic(op, relaxed, B32), &[address, operand], &[Width::B32]);
    }
}
