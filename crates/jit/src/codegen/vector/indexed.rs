//! Scattered accesses to one array: an address that is a uniform base plus a multiple of a 32-bit index.
//!
//! The lanes' lowest and highest index decide the check, so no vector of 64-bit addresses is needed.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Value};
use cuvee_ptx::Space;
use cuvee_ssa::{self as ssa, Binary, Op, Unary, Width};

use super::Group;
use super::transfer::Places;
use crate::codegen::batches::Batch;
use crate::codegen::values::{ALLOWED, Values, is_window, sized_type};
use crate::runtime::Site;

/// How many definitions deep an address is taken apart.
const MAX_DEPTH: u32 = 6;
/// No index times this can overflow.
const MAX_SCALE: u64 = 1 << 24;

/// `base + scale * index`, in 64 bits.
#[derive(Clone, Copy)]
pub struct Indexed {
    base: Value,
    scale: u64,
    index: ssa::Value,
    signed: bool,
}

/// The index of the lowest lane that is running, and whether all that are have the same.
#[derive(Clone, Copy)]
pub struct Leader {
    index: Value,
    is_shared: Value,
}

impl Group<'_, '_> {
    /// The batch's address, if it has this form and every lane's is aligned when one is.
    pub fn indexed(&mut self, batch: &Batch) -> Option<Indexed> {
        let address = (!is_window(batch.space)).then(|| self.take_apart(batch.address, MAX_DEPTH))??;
        address.scale.is_multiple_of(batch.bytes.into()).then_some(address)
    }

    /// Reads a batch once for all lanes if they have the same index, and otherwise goes to `scattered`. Neighbouring
    /// threads often do where no analysis can know it, as when they walk down one tree.
    pub fn read_shared(
        &mut self,
        batch: &Batch,
        site: Site,
        address: Indexed,
        [scattered, slow]: [Block; 2],
    ) -> Vec<Values> {
        let (function, leader) = (self.function, self.leader(address.index));
        self.e.proceed_if(leader.is_shared, scattered);
        let start = self.address_at(address, leader.index, batch.span.start);
        let is_allowed = self.e.is_allowed(site, start, batch.further());
        self.e.proceed_if(is_allowed, slow);
        let mut values = Vec::new();
        for (&id, member) in batch.insts.iter().zip(&batch.members) {
            let first = member.offset.wrapping_sub(batch.span.start) as i32;
            for (&result, offset) in
                function.insts[id].results.iter().zip((first..).step_by(member.element_bytes as usize))
            {
                let wanted = self.part_type(result).lane_type();
                let stored = if member.element_bytes < 4 { sized_type(member.element_bytes) } else { wanted };
                let value = self.e.ins().load(stored, ALLOWED, start, offset);
                let value = self.e.resize(value, wanted);
                values.push(self.linear(value, 0, function.width(result)));
            }
        }
        values
    }

    /// As [`places`](Self::places). A lane that is not running takes the place of the lowest that is.
    pub fn indexed_places(&mut self, batch: &Batch, site: Site, address: Indexed) -> (Places, Value) {
        let Indexed { scale, index, signed, .. } = address;
        let (leader, running, indices) = (self.leader(index), self.predicate_of_mask(self.mask), self.parts(index));
        let leader = self.splat(leader.index);
        let indices = self.blend(&running, &indices, &[leader; 2]);
        let [lowest, highest] = [Binary::Min { signed }, Binary::Max { signed }].map(|op| {
            let extreme = self.across_lanes(op, &indices);
            self.e.ins().extractlane(extreme, 0)
        });
        let (start, spread) = (self.address_at(address, lowest, batch.span.start), self.e.ins().isub(highest, lowest));
        let spread = self.e.resize(spread, I64);
        let further = self.e.ins().imul_imm_u(spread, (scale / u64::from(batch.bytes)) as i64);
        let further = self.e.plus(further, batch.further());
        let is_allowed = self.e.are_allowed(site, start, Some(further));

        // Taking a lane out of a vector costs more than splitting a pair of them.
        let pairs: Values = indices.into_iter().map(|part| self.e.cast(part, I64X2)).collect();
        let lanes = std::array::from_fn(|lane| {
            let pair = self.e.ins().extractlane(pairs[lane / 4], (lane / 2 % 2) as u8);
            let index = self.e.unary([Unary::Low, Unary::High][lane % 2], pair, Width::B32);
            (self.address_at(address, index, batch.span.start), 0)
        });
        (Places { lanes, is_contiguous: false }, is_allowed)
    }

    /// The address for one lane's index, plus a constant.
    fn address_at(&mut self, Indexed { base, scale, signed, .. }: Indexed, index: Value, offset: i64) -> Value {
        let (base, index) = (self.e.plus(base, offset), self.e.unary(Unary::Extend { signed }, index, Width::B64));
        let scaled = self.e.ins().imul_imm_u(index, scale as i64);
        self.e.ins().iadd(base, scaled)
    }

    fn leader(&mut self, index: ssa::Value) -> Leader {
        if let Some(&known) = self.leaders.get(&(self.block, index)) {
            return known;
        }
        let (indices, lane) = (self.parts(index), self.lowest_thread(self.mask).1);
        let (row, offset) = (self.compute_here(&indices), self.e.ins().ishl_imm_u(lane, 2));
        let element = self.e.ins().iadd(row, offset);
        let first = self.e.ins().load(I32, MemFlagsData::trusted(), element, 0);
        let everywhere = self.splat(first);
        let equal = self.equal_lanes(&indices, &[everywhere; 2]);
        let (equal, mask) = (self.mask_of(&equal), self.mask);
        let others = self.e.ins().band_not(mask, equal);
        let leader = Leader { index: first, is_shared: self.e.compare_with(IntCC::Equal, others, 0) };
        self.leaders.insert((self.block, index), leader);
        leader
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
