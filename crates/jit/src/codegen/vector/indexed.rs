//! Scattered accesses to one array: an address that is a uniform base plus a multiple of a 32-bit index.
//!
//! The lanes' lowest and highest index decide the check, so no vector of 64-bit addresses is needed. Arrays that are
//! read at the same index share all the work on it.

use cranelift_codegen::ir::types::{I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Value};
use cuvee_ptx::Space;
use cuvee_ssa::{self as ssa, Binary, Op, Unary, Width};

use super::Group;
use super::transfer::Places;
use crate::codegen::batches::Batch;
use crate::codegen::scalar::Values;
use crate::runtime::Site;

/// How many definitions deep an address is taken apart.
const MAX_DEPTH: u32 = 6;
/// No index times this can overflow.
const MAX_SCALE: u64 = 1 << 24;

/// `base + scale * index`, in 64 bits.
struct Indexed {
    base: Value,
    scale: u64,
    index: ssa::Value,
    signed: bool,
}

impl Group<'_, '_> {
    /// As [`places`](Self::places), if the batch's address has this form.
    pub fn indexed_places(&mut self, batch: &Batch, site: Site) -> Option<(Places, Value)> {
        let bytes = u64::from(batch.bytes);
        let Indexed { base, scale, index, signed } =
            self.take_apart(batch.address, MAX_DEPTH).filter(|it| it.scale % bytes == 0)?;
        let (indices, running) = (self.parts(index), self.predicate_of_mask(self.mask));
        let highest = self.vector_constant(I32X4, |_| (u32::MAX >> u32::from(signed)).into());
        let candidates = self.blend(&running, &indices, &[highest; 2]);
        let lowest = self.across_lanes(Binary::Min { signed }, &candidates);
        // A lane that is not running takes the place of the lowest that is.
        let distance = |(part, running)| {
            let distance = self.e.binary(Binary::Sub, part, lowest, None);
            self.e.ins().band(distance, running)
        };
        let distances: Values = indices.into_iter().zip(running).map(distance).collect();
        let spread = self.across_lanes(Binary::Max { signed: false }, &distances);
        let [lowest, spread] = [(lowest, signed), (spread, false)].map(|(part, signed)| {
            let word = self.e.ins().extractlane(part, 0);
            self.e.unary(Unary::Extend { signed }, word, Width::B64)
        });

        let offset = self.e.ins().imul_imm_u(lowest, scale as i64);
        let start = self.e.ins().iadd(base, offset);
        let start = self.e.plus(start, batch.span.start);
        let further = self.e.ins().imul_imm_u(spread, (scale / bytes) as i64);
        let further = self.e.plus(further, batch.further());
        let is_allowed = self.e.are_allowed(site, start, Some(further));

        // Taking a lane out of a vector costs more than splitting a pair of them.
        let pairs: Values = distances.into_iter().map(|part| self.e.cast(part, I64X2)).collect();
        let lanes = std::array::from_fn(|lane| {
            let pair = self.e.ins().extractlane(pairs[lane / 4], (lane / 2 % 2) as u8);
            let word = self.e.unary([Unary::Low, Unary::High][lane % 2], pair, Width::B32);
            let distance = self.e.resize(word, I64);
            let offset = self.e.ins().imul_imm_u(distance, scale as i64);
            (self.e.ins().iadd(start, offset), 0)
        });
        Some((Places { lanes, is_contiguous: false }, is_allowed))
    }

    /// Combines all lanes of some vectors of words, and gives the result in every lane of one.
    pub fn across_lanes(&mut self, op: Binary, parts: &[Value]) -> Value {
        let mut total = parts[1..].iter().fold(parts[0], |total, &part| self.e.binary(op, total, part, None));
        for words in [[2, 3, 0, 1], [1, 0, 3, 2]] {
            let others = self.pick([total; 2], words, I32X4);
            total = self.e.binary(op, total, others, None);
        }
        total
    }

    fn take_apart(&mut self, address: ssa::Value, depth: u32) -> Option<Indexed> {
        let (inst, depth) = (self.function.producer(address)?, depth.checked_sub(1)?);
        let constant = || self.function.as_constant(inst.arguments[1]);
        let factor = match inst.op {
            Op::Unary(Unary::Extend { signed }) => {
                return Some(Indexed { base: self.e.constant(I64, 0), scale: 1, index: inst.arguments[0], signed });
            }
            Op::ToGeneric(Space::Global) | Op::FromGeneric(Space::Global) => 1,
            Op::Binary(Binary::Mul) => constant()?,
            Op::Binary(Binary::Shl) => 1 << (constant()? % 64),
            Op::Binary(Binary::Add) => {
                let side = (0..2).find(|&side| self.lockstep.shape(inst.arguments[side]).is_uniform())?;
                let (inner, term) =
                    (self.take_apart(inst.arguments[1 - side], depth)?, self.first(inst.arguments[side]));
                return Some(Indexed { base: self.e.binary(Binary::Add, inner.base, term, None), ..inner });
            }
            _ => return None,
        };
        let inner = self.take_apart(inst.arguments[0], depth)?;
        let scale = inner.scale.checked_mul(factor).filter(|&scale| scale <= MAX_SCALE)?;
        Some(Indexed { base: self.e.ins().imul_imm_u(inner.base, factor as i64), scale, ..inner })
    }
}
