//! Fuses a product with the sum that takes it, where PTX allows that.
//!
//! A Vulkan driver would do so too if it were let, but the same freedom lets it reorder sums, which PTX forbids.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::Gpu;
use crate::Precision::{Exact, MayContract};
use crate::analysis::reachable_blocks;
use crate::{Float, Function, Native, Op, Precision, Value, Values, Width, rewrite};

pub fn contract(function: &mut Function, gpu: Gpu) {
    let mut uses = SecondaryMap::<Value, u32>::new();
    reachable_blocks(function).into_iter().flat_map(|block| function.uses_in(block)).for_each(|value| uses[value] += 1);
    rewrite(function, |b, inst| {
        // `halves` tells whether `.f16`s are packed, and is `None` for the wider formats.
        let (sum, halves) = match inst.op {
            Op::Float(op @ (Float::Add | Float::Sub), MayContract) if gpu.fuses => (op, None),
            Op::Native(Native::Half { op: op @ (Float::Add | Float::Sub), packed, precision: MayContract })
                if gpu.fuses_halves =>
            {
                (op, Some(packed))
            }
            _ => return None,
        };
        let like = |op, precision: Precision| match halves {
            Some(packed) => Op::Native(Native::Half { op, packed, precision }),
            None => Op::Float(op, precision),
        };
        let (side, factors) = [0, 1].into_iter().find_map(|side| {
            let (function, term) = (b.function(), inst.arguments[side]);
            let product = function.producer(term).filter(|it| it.op == like(Float::Mul, MayContract));
            product.filter(|_| uses[term] == 1).map(|product| (side, product.arguments.clone()))
        })?;
        let mut operands = [factors[0], factors[1], inst.arguments[1 - side]];
        if sum == Float::Sub {
            let subtracted = &mut operands[if side == 0 { 2 } else { 0 }];
            *subtracted = b.value(like(Float::Neg, Exact), &[*subtracted], b.width(*subtracted));
        }
        Some(Values::from_slice(&[b.value(like(Float::Fma, Exact), &operands, b.width(operands[0]))]))
    });
}

/// Turns these sums and products of single precision into multiply-adds that are equal to them.
pub fn write_as_fma(function: &mut Function, values: &FxHashSet<Value>) {
    rewrite(function, |b, inst| {
        let (Op::Float(op, _), &[x, y]) = (inst.op, &inst.arguments[..]) else { return None };
        let operands = match op {
            _ if !values.contains(&inst.results[0]) => return None,
            Float::Add => [x, b.number(Width::B32, 1.0), y],
            Float::Sub => [y, b.number(Width::B32, -1.0), x],
            _ => [x, y, b.number(Width::B32, -0.0)],
        };
        Some(Values::from_slice(&[b.float(Float::Fma, &operands)]))
    });
}
