//! What each thread runs by itself: ordinary code, written once for each part.

use cuvee_ptx::Space;
use cuvee_ssa::{Block, Edge, End, Op, Values, Width};

use super::cells::Cell;
use super::{Lockstep, Mask};
use crate::structure::Node;

impl Lockstep<'_, '_> {
    pub(super) fn apart(&mut self, nodes: &[Node], mask: &Mask) {
        self.clear(nodes);
        for (part, &active) in mask.parts.iter().enumerate() {
            match self.b.as_constant(active) {
                Some(1) => self.alone(part, nodes, None),
                _ => self.choose(active, |this, side| this.alone(part, if side == 0 { nodes } else { &[] }, None)),
            }
        }
    }

    /// Gives all threads a start for the variables that only some are about to write. A flag has to be false in the
    /// others, and any other variable would hold a register from one turn of a loop to the next.
    pub(super) fn clear(&mut self, nodes: &[Node]) {
        for node in nodes {
            let cells: Vec<_> = match *node {
                Node::Block(block) => {
                    let values = self.source.definitions_in(block).filter(|&value| self.used_elsewhere.contains(value));
                    values.map(Cell::Value).collect()
                }
                Node::Expect(block) => self.expected(block).collect(),
                _ => continue,
            };
            (0..self.values.len()).for_each(|part| cells.iter().for_each(|&cell| self.reset(part, cell)));
        }
    }

    fn expected(&self, block: Block) -> impl Iterator<Item = Cell> + use<> {
        self.source.blocks[block].parameters.clone().into_iter().map(Cell::Passed).chain([Cell::Flag(block)])
    }

    fn alone(&mut self, part: usize, nodes: &[Node], after_loop: Option<Block>) {
        let b = self.b;
        for node in nodes {
            match node {
                Node::Block(block) => self.block(part, *block),
                Node::Expect(block) => self.expected(*block).for_each(|cell| self.reset(part, cell)),
                Node::Edge(edge) => self.edge(part, edge),
                Node::If(condition, sides) => {
                    let condition = self.read(part, *condition);
                    self.choose(condition, |this, side| this.alone(part, &sides[side].nodes, after_loop));
                }
                Node::Guard(block, inner) => {
                    let flag = self.get(part, Cell::Flag(*block));
                    self.choose(flag, |this, side| {
                        this.alone(part, if side == 0 { &inner.nodes } else { &[] }, after_loop)
                    });
                }
                Node::Loop(header, body) => {
                    let [top, after] = [(); 2].map(|()| b.add_block());
                    self.go_to(top);
                    self.set_flag(part, *header, false);
                    self.alone(part, &body.nodes, Some(after));
                    let is_flagged = self.analysis.structure.flagged.contains(*header);
                    let goes_on =
                        if is_flagged { self.get(part, Cell::Flag(*header)) } else { b.constant(Width::Pred, 1) };
                    b.end(End::Branch(goes_on, [top.into(), after.into()]));
                    b.block.set(after);
                }
                Node::Break => {
                    b.end(End::Jump(after_loop.expect("a break is in a loop").into()));
                    b.block.set(b.add_block());
                }
                Node::Return => unreachable!("no thread returns from a function with joint blocks"),
            }
        }
    }

    fn block(&mut self, part: usize, block: Block) {
        let (b, source) = (self.b, self.source);
        for &parameter in &source.blocks[block].parameters {
            let value = self.get(part, Cell::Passed(parameter));
            self.define(part, parameter, value);
        }
        for inst in source.insts_of(block) {
            b.line.set(inst.line);
            let arguments: Values = inst.arguments.iter().map(|&value| self.read(part, value)).collect();
            let (mut op, widths): (_, Vec<_>) = (inst.op, inst.results.iter().map(|&it| source.width(it)).collect());
            if let Some(access) = op.access_mut().filter(|access| access.space == Space::Local) {
                access.offset += part as i64 * i64::from(source.frame_bytes);
            }
            let results = match op {
                Op::Special(special) if let Some(value) = self.layout.special(b, special, || self.threads[part]) => {
                    Values::from_slice(&[value])
                }
                _ => b.emit(op, &arguments, &widths),
            };
            inst.results.iter().zip(results).for_each(|(&result, value)| self.define(part, result, value));
        }
    }

    fn edge(&mut self, part: usize, edge: &Edge) {
        for (&parameter, &argument) in self.source.blocks[edge.to].parameters.iter().zip(&edge.arguments) {
            let value = self.read(part, argument);
            self.set(part, Cell::Passed(parameter), value);
        }
        self.set_flag(part, edge.to, true);
    }
}
