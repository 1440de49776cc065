//! Moves a group's values between vectors and memory, once each lane's place is known to be valid.
//!
//! A lane's bytes move in one host access, up to 16 of them, as they do in scalar code.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32X4, I64X2};
use cranelift_codegen::ir::{self as clif, InstBuilder, Value};
use cuvee_ptx::Type;
use cuvee_ssa::{self as ssa, InstData, Op};
use rustc_hash::FxHashMap;

use super::Group;
use crate::arena::Arena;
use crate::codegen::batches::Batch;
use crate::codegen::values::{ALLOWED, Values, sized_type};
use crate::lanes::LANES;

/// Where each lane's bytes are.
#[derive(Clone)]
pub struct Places {
    /// A host address and a constant to add to it.
    pub lanes: [(Value, i32); LANES],
    /// Each lane's bytes follow the last one's.
    pub is_contiguous: bool,
}

impl Places {
    pub fn moved(&self, bytes: i64) -> Self {
        Self { lanes: self.lanes.map(|(base, offset)| (base, offset + bytes as i32)), ..*self }
    }
}

impl Group<'_, '_> {
    /// Reads all that a batch of loads does. Scattered words that lie close together come 16 bytes at a time.
    pub fn read_batch(&mut self, places: &Places, batch: &Batch) -> Vec<Values> {
        let (function, length) = (self.function, batch.span.end.wrapping_sub(batch.span.start));
        let offsets = || batch.members.iter().map(|member| member.offset.wrapping_sub(batch.span.start));
        let (mut squares, mut values) = (FxHashMap::default(), Vec::new());
        for (&id, offset) in batch.insts.iter().zip(offsets()) {
            let InstData { op: Op::Load(_, ty), ref results, .. } = function.insts[id] else { continue };
            // The last square overlaps the one before, so as to stay inside the span.
            let start = (offset / 16 * 16).min(length - 16);
            let neighbours = offsets().filter(|other| (start..start + 16).contains(other)).count();
            if batch.bytes == 4 && !places.is_contiguous && start >= 0 && neighbours > 1 {
                let words =
                    squares.entry(start).or_insert_with(|| self.read(&places.moved(start), ty, &[results[0]; 4]));
                values.push(words[(offset - start) as usize / 4].clone());
            } else {
                values.extend(self.read(&places.moved(offset), ty, results));
            }
        }
        values
    }

    /// Turns rows into columns, in a square of 32-bit or of 64-bit lanes.
    fn transpose(&mut self, rows: &[Value], ty: clif::Type) -> Values {
        let pairs = match *rows {
            [a, b, c, d] => {
                let [ab, cd] = [[a, b], [c, d]].map(|pair| self.join(&pair[..1], &pair[1..]));
                vec![[ab[0], cd[0]], [ab[1], cd[1]]]
            }
            _ => vec![[rows[0], rows[1]]],
        };
        pairs
            .into_iter()
            .flat_map(|pair| [[0, 1, 4, 5], [2, 3, 6, 7]].map(|words| self.pick(pair, words, ty)))
            .collect()
    }

    pub fn read(&mut self, places: &Places, ty: Type, results: &[ssa::Value]) -> Vec<Values> {
        let (bytes, part_type) = (ty.bytes() * results.len() as u32, self.part_type(results[0]));
        match (bytes, results.len()) {
            (_, 1) => vec![self.read_scalars(places, bytes, part_type)],
            (8, _) => {
                let pairs = self.read_scalars(places, 8, I64X2);
                [false, true].map(|high| self.halves(&pairs, high)).into()
            }
            _ => {
                let (side, mut values) = (part_type.lane_count() as usize, vec![Values::new(); results.len()]);
                for (values, further) in values.chunks_mut(side).zip([0, 16]) {
                    for lanes in places.lanes.chunks(side) {
                        let load = |&(base, offset): &(Value, i32)| {
                            self.e.ins().load(part_type, ALLOWED, base, offset + further)
                        };
                        let rows: Values = lanes.iter().map(load).collect();
                        values
                            .iter_mut()
                            .zip(self.transpose(&rows, part_type))
                            .for_each(|(parts, part)| parts.push(part));
                    }
                }
                values
            }
        }
    }

    /// One number of up to 8 bytes for each lane.
    fn read_scalars(&mut self, places: &Places, bytes: u32, ty: clif::Type) -> Values {
        let (base, offset) = places.lanes[0];
        match bytes {
            _ if !places.is_contiguous => {
                let stored = if bytes < 4 { sized_type(bytes) } else { ty.lane_type() };
                let load = |(base, offset)| {
                    let value = self.e.ins().load(stored, ALLOWED, base, offset);
                    self.e.resize(value, ty.lane_type())
                };
                places.lanes.map(load).chunks(ty.lane_count() as usize).map(|lanes| self.e.vector_of(lanes)).collect()
            }
            1 => {
                let shorts = self.e.ins().uload8x8(ALLOWED, base, offset);
                self.extend(&[shorts], false)
            }
            2 => [0, 8].map(|further| self.e.ins().uload16x4(ALLOWED, base, offset + further)).into_iter().collect(),
            _ => (0..bytes as i32 / 2).map(|part| self.e.ins().load(ty, ALLOWED, base, offset + 16 * part)).collect(),
        }
    }

    /// `is_private` says that no other host thread uses the memory, so that it may be read and written back.
    pub fn write(&mut self, places: &Places, ty: Type, values: &[ssa::Value], is_private: bool) {
        let bytes = ty.bytes() * values.len() as u32;
        let mut values: Vec<_> = values.iter().map(|&value| self.parts(value)).collect();
        if bytes == 8 && values.len() == 2 {
            values = vec![self.join(&values[0], &values[1])];
        }
        let (base, offset) = places.lanes[0];
        match &values[..] {
            [parts] if places.is_contiguous && is_private && bytes >= 4 => {
                self.store_running(parts, ALLOWED, base, offset)
            }
            [parts] if places.is_contiguous => self.by_fullness(|this, is_full| match is_full {
                true => this.write_contiguous(parts, bytes, base, offset),
                false => this.write_each(places, &values, bytes),
            }),
            _ => self.write_each(places, &values, bytes),
        }
    }

    /// Sends the lanes that are not running to bytes that do not matter.
    pub fn only_running(&mut self, places: &Places) -> [(Value, i32); LANES] {
        let (nowhere, mask) = (self.e.plus(self.e.arena, offset_of!(Arena, rows) as i64), self.mask);
        std::array::from_fn(|lane| {
            let (base, offset) = places.lanes[lane];
            let (own, is_running) = (self.e.plus(base, offset.into()), self.e.ins().band_imm_u(mask, 1 << lane));
            (self.e.ins().select(is_running, own, nowhere), 0)
        })
    }

    fn write_contiguous(&mut self, parts: &[Value], bytes: u32, base: Value, offset: i32) {
        if bytes >= 4 {
            return self.store_parts(parts, ALLOWED, base, offset);
        }
        // Once they are cut to size, the numbers pass unchanged through the instructions that narrow and saturate.
        let kept = self.vector_constant(I32X4, |_| (1 << (8 * bytes)) - 1);
        let [low, high] = [0, 1].map(|part| {
            let part = self.e.cast(parts[part], I32X4);
            self.e.ins().band(part, kept)
        });
        let mut packed = self.e.ins().unarrow(low, high);
        if bytes == 1 {
            packed = self.e.ins().unarrow(packed, packed);
            packed = self.e.cast(packed, I64X2);
            packed = self.e.ins().extractlane(packed, 0);
        }
        self.e.ins().store(ALLOWED, packed, base, offset);
    }

    fn write_each(&mut self, places: &Places, values: &[Values], bytes: u32) {
        let lanes = self.only_running(places);
        if let [parts] = values {
            for (lane, &(base, offset)) in lanes.iter().enumerate() {
                let value = self.extract(parts, lane);
                let value = self.e.resize(value, sized_type(bytes));
                self.e.ins().store(ALLOWED, value, base, offset);
            }
            return;
        }
        let side = LANES / values[0].len();
        for (part, lanes) in lanes.chunks(side).enumerate() {
            let mut square =
                |values: &[Values]| self.transpose(&values.iter().map(|it| it[part]).collect::<Values>(), I32X4);
            let squares: Vec<_> = values.chunks(side).map(&mut square).collect();
            for (lane, &(base, offset)) in lanes.iter().enumerate() {
                self.store_parts(&squares.iter().map(|rows| rows[lane]).collect::<Values>(), ALLOWED, base, offset);
            }
        }
    }
}
