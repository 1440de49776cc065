//! Conditionals, loops, and the variables that carry block parameters and flags.

use cuvee_ssa::{Block, Edge, Value};
use rspirv::spirv::{LoopControl, Op, SelectionControl, Word};

use super::{Scalar, Writer, ids};
use crate::graph::values_used_elsewhere;
use crate::structure::{Node, Sequence, Structure};

const OPEN: &str = "a block is open";

impl Writer<'_> {
    pub fn body(&mut self, structure: &Structure) {
        for block in structure.flagged.iter() {
            let flag = self.local_variable(Scalar::Bool);
            self.flags.insert(block, flag);
        }
        if structure.is_flat {
            for value in values_used_elsewhere(self.function).iter() {
                let variable = self.local_variable(Scalar::bits(self.width(value)));
                self.kept.insert(value, variable);
            }
        }
        self.sequence(&structure.body, None);
        if self.b.selected_block().is_some() {
            self.b.ret().expect(OPEN);
        }
    }

    /// `after_loop` is where a break leads.
    fn sequence(&mut self, sequence: &Sequence, after_loop: Option<Word>) {
        for node in &sequence.nodes {
            match node {
                Node::Block(block) => self.block(*block),
                Node::Expect(block) => self.expect(*block),
                Node::Edge(edge) => self.edge(edge),
                Node::If(condition, [yes, no]) => {
                    let condition = self.bits(*condition);
                    self.conditional(condition, [Some(yes), Some(no)], after_loop);
                }
                Node::Guard(block, inner) => {
                    let condition = self.op(Op::Load, Scalar::Bool, &[self.flags[block]]);
                    self.conditional(condition, [Some(inner), None], after_loop);
                }
                Node::Loop(header, body) => self.repeat(*header, body),
                Node::Break => self.b.branch(after_loop.expect("a break is in a loop")).expect(OPEN),
                Node::Return => self.b.ret().expect(OPEN),
            }
        }
    }

    fn parameter_variable(&mut self, parameter: Value) -> Word {
        if let Some(&variable) = self.parameters.get(&parameter) {
            return variable;
        }
        let variable = self.local_variable(Scalar::bits(self.width(parameter)));
        self.parameters.insert(parameter, variable);
        variable
    }

    fn block(&mut self, block: Block) {
        let function = self.function;
        for &parameter in &function.blocks[block].parameters {
            let (variable, scalar) = (self.parameter_variable(parameter), Scalar::bits(self.width(parameter)));
            let id = self.op(Op::Load, scalar, &[variable]);
            self.define(parameter, id, scalar);
        }
        function.insts_of(block).for_each(|inst| self.instruction(inst));
    }

    fn set_flag(&mut self, block: Block, value: bool) {
        if let Some(&flag) = self.flags.get(&block) {
            let value = self.constant(Scalar::Bool, value.into());
            self.statement(Op::Store, ids(&[flag, value]));
        }
    }

    /// Without this, a parameter that only some paths write would hold a register through the whole loop around it.
    fn expect(&mut self, block: Block) {
        self.set_flag(block, false);
        for &parameter in &self.function.blocks[block].parameters {
            let operands = [self.parameter_variable(parameter), self.undefined(Scalar::bits(self.width(parameter)))];
            self.statement(Op::Store, ids(&operands));
        }
    }

    fn edge(&mut self, edge: &Edge) {
        for (&parameter, &argument) in self.function.blocks[edge.to].parameters.iter().zip(&edge.arguments) {
            let operands = [self.parameter_variable(parameter), self.bits(argument)];
            self.statement(Op::Store, ids(&operands));
        }
        self.set_flag(edge.to, true);
    }

    fn fall_into(&mut self, label: Word) {
        if self.b.selected_block().is_some() {
            self.b.branch(label).expect(OPEN);
        }
    }

    fn conditional(&mut self, condition: Word, sides: [Option<&Sequence>; 2], after_loop: Option<Word>) {
        let (merge, sides) = (self.b.id(), sides.map(|side| side.filter(|side| !side.nodes.is_empty())));
        if sides.iter().all(Option::is_none) {
            return;
        }
        let labels = sides.map(|side| side.map_or(merge, |_| self.b.id()));
        self.b.selection_merge(merge, SelectionControl::NONE).expect(OPEN);
        self.b.branch_conditional(condition, labels[0], labels[1], []).expect(OPEN);
        for (side, label) in sides.into_iter().zip(labels) {
            let Some(side) = side else { continue };
            self.begin(label);
            self.sequence(side, after_loop);
            self.fall_into(merge);
        }
        self.begin(merge);
    }

    fn repeat(&mut self, header: Block, body: &Sequence) {
        let [top, first, again, after] = [(); 4].map(|()| self.b.id());
        self.fall_into(top);
        self.begin(top);
        self.b.loop_merge(after, again, LoopControl::NONE, []).expect(OPEN);
        self.fall_into(first);
        self.begin(first);
        self.set_flag(header, false);
        self.sequence(body, Some(after));
        self.fall_into(again);
        self.begin(again);
        match self.flags.get(&header) {
            Some(&flag) => {
                let goes_on = self.op(Op::Load, Scalar::Bool, &[flag]);
                self.b.branch_conditional(goes_on, top, after, []).expect(OPEN);
            }
            None => self.fall_into(top),
        }
        self.begin(after);
    }
}
