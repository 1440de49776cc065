//! The code for a run of warp instructions. A warp is four groups, whose vectors are all at hand at once.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Value};
use cranelift_entity::SecondaryMap;
use cuvee_ptx::ir::{Reduction, WarpOp};
use cuvee_ssa::analysis::Lockstep;
use cuvee_ssa::{self as ssa, Binary, InstData, Op};

use super::Group;
use super::lanes::Lanes;
use crate::codegen::Emitter;
use crate::codegen::values::{UNCHANGING, Values};
use crate::lanes::{ALL_LANES, LANES, WARP_SIZE};
use crate::plan::WarpStep;

/// The lanes of one vector.
const WORDS: usize = 4;

/// What differs between a warp's groups.
struct GroupState {
    thread: Value,
    /// Unlike that of a region's group, it may be 0. A run makes no access that would mind.
    mask: Value,
    values: SecondaryMap<ssa::Value, Lanes>,
}

struct Warp<'g, 'a> {
    group: Group<'g, 'a>,
    members: [GroupState; WARP_SIZE / LANES],
    /// A bit for each lane that takes part.
    running: Value,
}

/// The run's function has one block. `masks` points to a word for each warp of the block.
pub fn warp_run<'a>(e: &mut Emitter<'a>, lockstep: &'a Lockstep, masks: Value, next_warp: Block) {
    let (function, region, first) = (e.function, e.region, e.thread);
    let offset = e.ins().ushr_imm_u(first, i64::from(u8::BITS.ilog2()));
    let address = e.ins().iadd(masks, offset);
    let running = e.ins().load(I32, UNCHANGING, address, 0);
    e.proceed_if(running, next_warp);
    let members = std::array::from_fn(|index| {
        let start = (index * LANES) as i64;
        let own = e.ins().ushr_imm_u(running, start);
        let mask = e.ins().band_imm_u(own, i64::from(ALL_LANES));
        GroupState { thread: e.plus(first, start), mask, values: SecondaryMap::new() }
    });
    let mut warp = Warp { group: Group::new(e, lockstep, running), members, running };
    for &id in &function.blocks[ssa::Function::ENTRY].insts {
        let inst = &function.insts[id];
        match inst.op {
            Op::Intrinsic(index) => warp.step(region.warp_steps[index as usize], inst),
            Op::Input(cell) => warp.each_group(|group| {
                let value = inst.results[0];
                let (flags, elements) = (group.e.input_flags(cell), group.elements(value));
                group.values[value] = Lanes::varying(group.load_parts(value, flags, elements, cell as i32));
            }),
            Op::Output(cell) => warp.each_group(|group| {
                let (parts, elements) = (group.parts(inst.arguments[0]), group.elements(inst.arguments[0]));
                group.store_running(&parts, MemFlagsData::trusted(), elements, cell as i32);
            }),
            _ => warp.each_group(|group| group.instruction(id)),
        }
    }
    e.thread = first;
    e.jump(next_warp, &[]);
}

impl Warp<'_, '_> {
    fn each_group(&mut self, mut build: impl FnMut(&mut Group<'_, '_>)) {
        for member in &mut self.members {
            (self.group.e.thread, self.group.mask) = (member.thread, member.mask);
            std::mem::swap(&mut self.group.values, &mut member.values);
            build(&mut self.group);
            std::mem::swap(&mut self.group.values, &mut member.values);
        }
    }

    /// The vectors that each group gives, from lane 0 to lane 31.
    fn gather(&mut self, mut build: impl FnMut(&mut Group<'_, '_>) -> Values) -> Vec<Value> {
        let mut parts = Vec::new();
        self.each_group(|group| parts.extend(build(group)));
        parts
    }

    fn step(&mut self, step: WarpStep, inst: &InstData) {
        let parts = match step {
            WarpStep::Sync => return,
            WarpStep::Permute(sources) => self.permute(inst.arguments[0], &sources),
            WarpStep::Vote(op) => self.vote(op, inst.arguments[0], inst.arguments[1]),
            WarpStep::Reduce(reduction) => self.reduce(reduction, inst.arguments[0]),
        };
        for (member, parts) in self.members.iter_mut().zip(parts.chunks(LANES / WORDS)) {
            member.values[inst.results[0]] = Lanes::varying(parts.into());
        }
    }

    fn permute(&mut self, value: ssa::Value, sources: &[u8; WARP_SIZE]) -> Vec<Value> {
        let parts = self.gather(|group| group.parts(value));
        let build = |sources: &[u8; WORDS]| {
            let (homes, words) = (sources.map(|lane| usize::from(lane) / WORDS), sources.map(|lane| lane % 4));
            // The vector so far, and where it has the word for each lane. Each further source is merged into it.
            let (mut vector, mut places) = (parts[homes[0]], words);
            for lane in (1..WORDS).filter(|&lane| !homes[..lane].contains(&homes[lane])) {
                let picks = std::array::from_fn(|it| if homes[it] == homes[lane] { 4 + words[it] } else { places[it] });
                (vector, places) = (self.group.pick([vector, parts[homes[lane]]], picks, I32X4), [0, 1, 2, 3]);
            }
            if places == [0, 1, 2, 3] { vector } else { self.group.pick([vector; 2], places, I32X4) }
        };
        sources.as_chunks().0.iter().map(build).collect()
    }

    fn vote(&mut self, op: WarpOp, predicate: ssa::Value, members: ssa::Value) -> Vec<Value> {
        let (holds, teams) = (self.gather(|group| group.parts(predicate)), self.gather(|group| group.parts(members)));
        let group = &mut self.group;
        let mut ballot = group.e.constant(I32, 0);
        for (pair, start) in holds.chunks(LANES / WORDS).zip((0..).step_by(LANES)) {
            let own = group.mask_of(pair);
            let own = group.e.ins().ishl_imm_u(own, start);
            ballot = group.e.ins().bor(ballot, own);
        }
        let ([ballot, running], nobody) =
            ([ballot, self.running].map(|bits| group.splat(bits)), group.vector_constant(I32X4, |_| 0));
        let answer = |team| {
            let team = group.e.binary(Binary::And, team, running, None);
            let voted = group.e.ins().band(team, ballot);
            let [all, none] = [team, nobody].map(|lanes| group.e.ins().icmp(IntCC::Equal, voted, lanes));
            match op {
                WarpOp::All => all,
                WarpOp::Any => group.e.ins().bnot(none),
                WarpOp::Uniform => group.e.ins().bor(all, none),
                _ => voted,
            }
        };
        teams.into_iter().map(answer).collect()
    }

    fn reduce(&mut self, reduction: Reduction, value: ssa::Value) -> Vec<Value> {
        let op = match reduction {
            Reduction::Add => Binary::Add,
            Reduction::Min { signed } => Binary::Min { signed },
            Reduction::Max { signed } => Binary::Max { signed },
            Reduction::And => Binary::And,
            Reduction::Or => Binary::Or,
            Reduction::Xor => Binary::Xor,
        };
        let parts = self.gather(|group| {
            let (running, parts) = (group.predicate_of_mask(group.mask), group.parts(value));
            let neutral = group.vector_constant(I32X4, |_| reduction.identity().into());
            group.blend(&running, &parts, &[neutral; LANES / WORDS])
        });
        vec![self.group.across_lanes(op, &parts); parts.len()]
    }
}
