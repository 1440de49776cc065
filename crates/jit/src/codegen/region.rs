//! The frame of a region's function: the loop over threads, and the ways out of it.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, JumpTableData, MemFlagsData, Value};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::FunctionBuilder;
use cuvee_ssa::Op;
use cuvee_ssa::analysis::{Lockstep, floats, reachable_blocks};

use super::{Emitter, Unit, vector};
use crate::plan::{Point, Region};
use crate::runtime::{Arena, Callout, Cause, LANES, WARP_SIZE};

/// Builds a [`RegionCode`](crate::runtime::RegionCode), and returns the callouts that it points to.
#[expect(clippy::vec_box, reason = "the code holds their addresses")]
pub fn build<'a>(
    mut builder: FunctionBuilder<'a>,
    (unit, indirect_entries): (Unit<'a>, &'a [Point]),
    (region, lockstep): (&'a Region, Option<&'a Lockstep>),
    target: TargetFrontendConfig,
) -> Vec<Box<Callout>> {
    let [entry, each_thread, next_thread, fault, done] = std::array::from_fn(|_| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let [arena, first, end, masks] = std::array::from_fn(|index| builder.block_params(entry)[index]);
    builder.ins().jump(each_thread, &[first.into()]);
    let thread = builder.append_block_param(each_thread, I64);
    let [callout, culprit_thread, culprit] = std::array::from_fn(|_| builder.append_block_param(fault, I64));
    builder.switch_to_block(each_thread);

    let function = &region.function;
    let insts = reachable_blocks(function).into_iter().flat_map(|block| function.insts_of(block));
    let mut emitter = Emitter {
        builder,
        unit,
        indirect_entries,
        region,
        function,
        floats: floats(function),
        written: insts.filter_map(|inst| if let Op::Output(cell) = inst.op { Some(cell) } else { None }).collect(),
        arena,
        thread,
        fault,
        done,
        line: function.line,
        // Regions that run one after another then tend to use different cache entries.
        checked_accesses: [region.point as usize * 11; 6],
        callouts: Vec::new(),
    };
    let threads_at_once = match lockstep {
        Some(lockstep) if region.warp_steps.is_empty() => {
            vector::body(&mut emitter, lockstep, masks, next_thread);
            LANES
        }
        Some(lockstep) => {
            vector::warp_run(&mut emitter, lockstep, masks, next_thread);
            WARP_SIZE
        }
        None => {
            emitter.scalar_body(next_thread);
            1
        }
    };

    emitter.continue_in(next_thread);
    let next = emitter.ins().iadd_imm_u(thread, threads_at_once as i64);
    let more = emitter.ins().icmp(IntCC::UnsignedLessThan, next, end);
    emitter.ins().brif(more, each_thread, &[next.into()], done, &[]);

    emitter.continue_aside(fault);
    emitter.thread = culprit_thread;
    emitter.set_row(0, &[culprit]);
    let only_lane = emitter.constant(I64, 1);
    emitter.call_runtime(callout, only_lane);
    emitter.ins().jump(done, &[]);

    let Emitter { mut builder, callouts, .. } = emitter;
    builder.switch_to_block(done);
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(target);
    callouts
}

pub fn block_arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}

impl Emitter<'_> {
    pub fn continue_in(&mut self, block: Block) {
        self.builder.switch_to_block(block);
    }

    /// Goes on in a block that seldom runs.
    pub fn continue_aside(&mut self, block: Block) {
        self.builder.set_cold_block(block);
        self.builder.switch_to_block(block);
    }

    pub fn jump(&mut self, block: Block, values: &[Value]) {
        self.ins().jump(block, &block_arguments(values));
    }

    /// Goes to `otherwise` unless `condition` holds.
    pub fn proceed_if(&mut self, condition: Value, otherwise: Block) {
        let next = self.builder.create_block();
        self.ins().brif(condition, next, &[], otherwise, &[]);
        self.continue_in(next);
    }

    pub fn return_if(&mut self, condition: Value) {
        let (next, done) = (self.builder.create_block(), self.done);
        self.ins().brif(condition, done, &[], next, &[]);
        self.continue_in(next);
    }

    /// At the top of a loop, so that an endless one cannot outlast another block's fault, or its context.
    pub fn return_if_stopped(&mut self) {
        let flag = self.uniform(I64, offset_of!(Arena, stop));
        let stopped = self.ins().atomic_load(I8, MemFlagsData::trusted(), flag);
        if !self.unit.has_probes {
            return self.return_if(stopped);
        }
        // The report of a hang says which thread was in which loop.
        let goes_on = self.compare_with(IntCC::Equal, stopped, 0);
        self.require(goes_on, Cause::Stopped, stopped);
    }

    /// Branches to one of `count` new blocks, and returns them. The last is for any index beyond the others.
    pub fn branch_table(&mut self, index: Value, count: usize) -> Vec<Block> {
        let blocks: Vec<_> = (0..count).map(|_| self.builder.create_block()).collect();
        let calls: Vec<_> = blocks.iter().map(|&block| self.builder.func.dfg.block_call(block, &[])).collect();
        let table = self.builder.create_jump_table(JumpTableData::new(calls[count - 1], &calls[..count - 1]));
        let index = self.bits_of(index);
        self.ins().br_table(index, table);
        blocks
    }

    /// Branches on one thread's value, or on one that a whole group shares. Returns a new block for each edge of `end`.
    pub fn branch(&mut self, end: &cuvee_ssa::End, value: Value) -> Vec<Block> {
        if let cuvee_ssa::End::Switch(_, edges) = end {
            return self.branch_table(value, edges.len());
        }
        let [yes, no] = std::array::from_fn(|_| self.builder.create_block());
        self.ins().brif(value, yes, &[], no, &[]);
        vec![yes, no]
    }
}
