//! Labels, guards, branches and calls.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{self as ptx, Call, Guard, Instruction};

use super::Translator;
use crate::{Block, Edge, End, Function, Op, Trap, Value, Values, Width};

impl Translator<'_, '_> {
    /// Returns false if the function runs out of room.
    pub fn body(&mut self) -> bool {
        let (b, source) = (self.b, self.source);
        for offset in (source.results_end..source.parameters_end).step_by(4) {
            let word = b.function_mut().add_parameter(Function::ENTRY, Width::B32);
            self.write_word(offset, word);
        }
        let mut labelled = vec![None; source.body.len()];
        let labels: Vec<_> =
            source.labels.iter().map(|&at| *labelled[at].get_or_insert_with(|| b.add_block())).collect();
        for (instruction, label) in source.body.iter().zip(labelled) {
            label.into_iter().for_each(|block| self.fall_into(block));
            b.line.set(instruction.line);
            self.guarded(instruction, &labels);
            if b.function().room == 0 {
                return false;
            }
        }
        true
    }

    fn fall_into(&self, block: Block) {
        self.b.end(End::Jump(block.into()));
        self.b.block.set(block);
    }

    /// Ends the block. What follows goes into one that nothing reaches, until the next label.
    fn leave(&self, end: End) {
        self.b.end(end);
        self.b.block.set(self.b.add_block());
    }

    /// Runs what `then` builds only in the threads for which `condition` holds.
    pub fn only_if(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let (taken, next) = (self.b.add_block(), self.b.add_block());
        self.b.end(End::Branch(condition, [taken.into(), next.into()]));
        self.b.block.set(taken);
        then(self);
        self.fall_into(next);
    }

    fn guarded(&mut self, instruction: &Instruction, labels: &[Block]) {
        use ptx::Op::{Branch, Carry, Compare, Convert, Float, Integer, Move, Pack, Select, Unpack};
        let Some(Guard { register, negated }) = instruction.guard else { return self.unguarded(instruction, labels) };
        let predicate = self.get(self.registers[register][0]);
        if let Branch(label) = instruction.op {
            let next = self.b.add_block();
            let targets = if negated { [next, labels[label]] } else { [labels[label], next] };
            self.b.end(End::Branch(predicate, targets.map(Edge::from)));
            return self.b.block.set(next);
        }
        let condition = if negated { self.b.not(predicate) } else { predicate };
        match instruction.op {
            // These have no effect but their results, so a selection beats a branch.
            Move(_)
            | Pack(_)
            | Unpack(_)
            | Select(_)
            | Integer(..)
            | Carry(..)
            | Compare(_)
            | Float(..)
            | Convert { .. } => {
                self.guard = Some(condition);
                self.instruction(instruction);
                self.guard = None;
            }
            _ => self.only_if(condition, |this| this.unguarded(instruction, labels)),
        }
    }

    fn unguarded(&mut self, instruction: &Instruction, labels: &[Block]) {
        let b = self.b;
        match &instruction.op {
            ptx::Op::Branch(label) => self.leave(End::Jump(labels[*label].into())),
            ptx::Op::BranchTable(targets) => {
                let (index, beyond) = (self.read(instruction.arguments[0], Type::U32), b.add_block());
                let targets = targets.iter().map(|&label| labels[label]).chain([beyond]);
                b.end(End::Switch(index, targets.map(Edge::from).collect()));
                b.block.set(beyond);
                let index = self.read(instruction.arguments[0], Type::U32);
                self.trap(Trap::BranchIndex, index);
            }
            ptx::Op::Call(call) => self.call(call, instruction),
            ptx::Op::Return => {
                let words = (0..self.source.results_end).step_by(4).map(|offset| self.read_word(offset)).collect();
                self.leave(End::Return(words));
            }
            ptx::Op::Exit => self.leave(End::Exit),
            ptx::Op::Trap => self.trap(Trap::Requested, b.word(0)),
            _ => self.instruction(instruction),
        }
    }

    fn trap(&mut self, trap: Trap, culprit: Value) {
        self.b.emit(Op::Trap(trap), &[culprit], &[]);
        self.leave(End::Exit);
    }

    /// The words of a call are those of the callee's frame: first its results, then its parameters.
    fn call(&mut self, call: &Call, instruction: &Instruction) {
        let end = |transfers: &[ptx::Transfer]| transfers.last().map(|it| (it.callee_offset + it.size).div_ceil(4));
        let results = end(&call.results).unwrap_or(0) as usize;
        let mut all = end(&call.arguments).map_or(results, |words| words as usize);
        if let Some(callee) = call.callee {
            // A variadic call may leave its last argument out.
            all = self.context.module.functions[callee].parameters_end as usize / 4;
        }
        let mut words = vec![self.b.word(0); all];
        for transfer in &call.arguments {
            for offset in (0..transfer.size).step_by(4) {
                words[(transfer.callee_offset + offset) as usize / 4] = self.read_word(transfer.caller_offset + offset);
            }
        }
        let mut arguments: Values = self.read_all(&instruction.arguments, Type::B64);
        arguments.extend_from_slice(&words[results..]);
        let words = self.b.emit(Op::Call(call.callee), &arguments, &vec![Width::B32; results]);
        for transfer in &call.results {
            for offset in (0..transfer.size).step_by(4) {
                self.write_word(transfer.caller_offset + offset, words[(transfer.callee_offset + offset) as usize / 4]);
            }
        }
    }
}
