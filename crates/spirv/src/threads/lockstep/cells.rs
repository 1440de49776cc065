//! Where each part's values are.

use cuvee_ssa::{Block, Value, Values, Variable, Width};

use super::Lockstep;

/// What one part keeps in variables, until they are promoted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    /// A value that is used outside the instructions of its block.
    Value(Value),
    /// A parameter, between the edge and its block.
    Passed(Value),
    Flag(Block),
}

impl Lockstep<'_, '_> {
    fn width(&self, cell: Cell) -> Width {
        match cell {
            Cell::Value(value) | Cell::Passed(value) => self.source.width(value),
            Cell::Flag(_) => Width::Pred,
        }
    }

    fn variable(&mut self, part: usize, cell: Cell) -> Variable {
        let width = self.width(cell);
        *self.cells.entry((part, cell)).or_insert_with(|| self.b.add_variable(width))
    }

    pub(super) fn get(&mut self, part: usize, cell: Cell) -> Value {
        self.b.get(self.variable(part, cell))
    }

    pub(super) fn set(&mut self, part: usize, cell: Cell, value: Value) {
        self.b.set(self.variable(part, cell), value);
    }

    pub(super) fn reset(&mut self, part: usize, cell: Cell) {
        self.set(part, cell, self.b.constant(self.width(cell), 0));
    }

    pub(super) fn set_flag(&mut self, part: usize, block: Block, value: bool) {
        self.set(part, Cell::Flag(block), self.b.constant(Width::Pred, value.into()));
    }

    pub(super) fn flags(&mut self, block: Block) -> Values {
        (0..self.values.len()).map(|part| self.get(part, Cell::Flag(block))).collect()
    }

    pub(super) fn define(&mut self, part: usize, value: Value, new: Value) {
        self.values[part][value] = Some(new);
        if self.used_elsewhere.contains(value) {
            self.set(part, Cell::Value(value), new);
        }
    }

    pub(super) fn read(&mut self, part: usize, value: Value) -> Value {
        match self.source.as_constant(value) {
            Some(bits) => self.b.constant(self.source.width(value), bits),
            None if self.used_elsewhere.contains(value) => self.get(part, Cell::Value(value)),
            None => self.values[part][value].expect("a value is defined before it is used"),
        }
    }
}
