//! Finds the loads and stores that can share one check.
//!
//! Unrolled loops and the fields of a struct give many accesses at constant distances from one address. If they are in
//! one block, a thread that makes the first makes them all, so the first can check the whole span.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;

use cuvee_ptx::Space;
use cuvee_ssa::analysis::Lockstep;
use cuvee_ssa::{Block, Function, Inst, InstData, Op, Value};
use rustc_hash::FxHashMap;

use super::values::is_window;
use crate::arena::FIRST_RESULT_ROW;
use crate::runtime::Member;

const MAX_SPAN: i64 = 1 << 14;
/// Where a batch is loaded all at once, its values must be held until they are used.
const MAX_EARLY_RESULTS: usize = FIRST_RESULT_ROW - 4;

/// Accesses of one size, in one space, whose offsets differ by multiples of that size.
pub struct Batch {
    pub address: Value,
    pub space: Space,
    pub bytes: u32,
    /// In the order of the code.
    pub insts: Vec<Inst>,
    pub members: Vec<Member>,
    /// From the lowest offset to the end of the access at the highest.
    pub span: Range<i64>,
}

impl Batch {
    /// The batch of one load, store or atomic, or `None` for any other instruction.
    pub fn of(id: Inst, inst: &InstData) -> Option<Self> {
        let (access, ty, count) = match inst.op {
            Op::Load(access, ty) | Op::Atomic(_, access, ty) => (access, ty, inst.results.len()),
            Op::Store(access, ty) => (access, ty, inst.arguments.len() - 1),
            _ => return None,
        };
        let (element_bytes, is_write) = (ty.bytes().min(8), !matches!(inst.op, Op::Load(..)));
        let (bytes, offset) = (element_bytes * count as u32, access.offset);
        let (members, span) = (
            vec![Member { offset, line: inst.line, is_write, element_bytes }],
            offset..offset.wrapping_add(bytes.into()),
        );
        Some(Self { address: inst.arguments[0], space: access.space, bytes, insts: vec![id], members, span })
    }

    /// How many accesses fit between the lowest and the highest.
    pub fn further(&self) -> i64 {
        self.span.end.wrapping_sub(self.span.start) / i64::from(self.bytes) - 1
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let distance = other.span.start.wrapping_sub(self.span.start);
        let is_near = [self, other].iter().all(|it| it.span.start.unsigned_abs() < 1 << 30);
        let span = self.span.start.min(other.span.start)..self.span.end.max(other.span.end);
        let fits = is_near && distance % i64::from(self.bytes) == 0 && span.end - span.start <= MAX_SPAN;
        if fits {
            self.span = span;
            self.insts.extend(&other.insts);
            self.members.extend(&other.members);
        }
        fits
    }
}

/// The batch of each load and store in a block.
///
/// In vector code, a batch outside the windows is of loads alone, and they are all made where the first one is.
pub fn batches(function: &Function, block: Block, lockstep: Option<&Lockstep>) -> FxHashMap<Inst, Rc<Batch>> {
    let (mut all, mut open) = (Vec::<Batch>::new(), FxHashMap::<(Value, Space, u32, bool), usize>::default());
    for &id in &function.blocks[block].insts {
        let inst = &function.insts[id];
        let Some(batch) = Batch::of(id, inst).filter(|_| !matches!(inst.op, Op::Atomic(..))) else {
            // It may print, or free memory, and a fault must not come before that.
            if !inst.op.is_pure() {
                open.clear();
            }
            continue;
        };
        let is_plain_load = matches!(inst.op, Op::Load(access, _) if !access.is_strong());
        let in_vectors = lockstep.is_some() && !is_window(batch.space);
        let is_early = in_vectors && !lockstep.is_some_and(|it| it.shape(batch.address).is_uniform());
        if !is_plain_load && !is_window(batch.space) {
            open.retain(|&(.., is_early), _| !is_early);
        } else if !is_plain_load {
            open.retain(|&(_, space, _, is_early), _| !is_early || space != Space::Generic);
        }
        if in_vectors && !is_plain_load {
            all.push(batch);
            continue;
        }
        let has_room = |it: &Batch| {
            !is_early
                || it.insts.iter().chain([&id]).map(|&it| function.insts[it].results.len()).sum::<usize>()
                    <= MAX_EARLY_RESULTS
        };
        match open.entry((batch.address, batch.space, batch.bytes, is_early)) {
            Entry::Occupied(entry) if has_room(&all[*entry.get()]) && all[*entry.get()].absorb(&batch) => {}
            entry => {
                entry.insert_entry(all.len());
                all.push(batch);
            }
        }
    }
    let members = |batch: Rc<Batch>| (0..batch.insts.len()).map(move |index| (batch.insts[index], batch.clone()));
    all.into_iter().map(Rc::new).flat_map(members).collect()
}
