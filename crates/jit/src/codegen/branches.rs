//! Jumps and branches among Cranelift's blocks, which scalar and vector code share.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, JumpTableData, MemFlagsData, Value};

use super::Emitter;
use crate::arena::Arena;
use crate::runtime::Cause;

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
