//! The instructions that move a matrix and leave its elements as they are.

use super::{Cell, Element, Fragment, LaneFunction, Order, Role, Shape, Source, layouts};
use crate::Space;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Load,
    Store,
}

/// `wmma.load` or `wmma.store`. Every lane gives the same address and stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileTransfer {
    pub direction: Direction,
    /// Global, shared or generic.
    pub space: Space,
    pub(super) shape: Shape,
    pub(super) role: Role,
    pub(super) order: Order,
    pub(super) element: Element,
}

impl TileTransfer {
    pub fn fragment(&self) -> Fragment {
        layouts::wmma(self.shape, self.role, self.element)
    }

    /// The stride, in elements, of an instruction that gives none.
    pub fn default_stride(&self) -> u32 {
        let (rows, columns) = self.shape.extent(self.role);
        if self.order == Order::Row { columns } else { rows }
    }

    /// `[line, offset]`: a lane's element `index` is `line * stride + offset` elements after the address.
    pub fn position(&self, index: u32) -> [LaneFunction; 2] {
        let fragment = self.fragment();
        let row = LaneFunction::of(|lane| fragment.cell(lane, index).row);
        let column = LaneFunction::of(|lane| fragment.cell(lane, index).column);
        if self.order == Order::Row { [row, column] } else { [column, row] }
    }

    /// Whether a register's elements are neighbours in memory too, so that it can move whole, from the position of its
    /// first. This always holds for elements that are narrower than a byte.
    pub fn moves_whole_registers(&self) -> bool {
        let last = self.element.per_register() - 1;
        self.position(last)[1].constant == last
    }
}

/// `ldmatrix` or `stmatrix`: matrices of 8 by 8 16-bit elements, in shared memory.
///
/// Lane `8 * matrix + row` gives the address of that row, which is aligned to its 16 bytes. Other lanes' addresses are
/// not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowTransfer {
    pub direction: Direction,
    /// Shared or generic.
    pub space: Space,
    /// Without this, the two elements of a register are neighbours in memory, and can move as one.
    pub transposed: bool,
    /// 1, 2 or 4.
    pub(super) matrices: u32,
}

impl RowTransfer {
    pub fn fragment(&self) -> Fragment {
        layouts::eight_by_eight(self.matrices, self.transposed)
    }

    /// `[lane, offset]`: a lane's element `index` is `offset` elements after the address that `lane` gives.
    pub fn position(&self, index: u32) -> [LaneFunction; 2] {
        let fragment = self.fragment();
        let giver = |Cell { matrix, row, .. }| 8 * matrix + row;
        [
            LaneFunction::of(|lane| giver(fragment.cell(lane, index))),
            LaneFunction::of(|lane| fragment.cell(lane, index).column),
        ]
    }
}

/// `movmatrix`: transposes one matrix of 8 by 8 16-bit elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transpose;

impl Transpose {
    /// The layout of both operands.
    pub fn fragment(self) -> Fragment {
        layouts::eight_by_eight(1, false)
    }

    /// Where element `index` of the result comes from.
    pub fn source(self, index: u32) -> Source {
        let transposed = layouts::eight_by_eight(1, true);
        self.fragment().source(|lane| transposed.cell(lane, index))
    }
}
