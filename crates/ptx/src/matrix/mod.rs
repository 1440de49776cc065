//! The warp-wide matrix instructions: what their modifiers mean, and which lane holds which element.
//!
//! [`Instruction::parse`] gives a typed form. Each operand of a form is a [`Fragment`]: a matrix spread over the
//! registers of a warp's 32 lanes. Each form says where an element of its result comes from as a [`LaneFunction`], so
//! that a compiler can expand it into shuffles, loads and arithmetic. All 32 lanes run the instruction together.
//!
//! This module uses only [`Type`](crate::Type) and [`Space`](crate::Space) from the rest of the crate.

mod element;
mod fragment;
mod lane;
mod layouts;
mod moves;
mod parse;
mod product;
#[cfg(test)]
mod tests;

pub use element::Element;
pub use fragment::{Bit, Cell, Fragment, Source};
pub use lane::{Field, LANE_BITS, LANES, LaneFunction};
pub use moves::{Direction, RowTransfer, TileTransfer, Transpose};
pub use parse::Refusal;
pub use product::{Arithmetic, Product};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// `mma` or `wmma.mma`, with the operands `{d}, {a}, {b}, {c}`.
    Product(Product),
    /// `wmma.load`, with `{d}, [address]`, or `wmma.store`, with `[address], {a}`. A stride may follow.
    Tile(TileTransfer),
    /// `ldmatrix`, with `{d}, [address]`, or `stmatrix`, with `[address], {a}`.
    Rows(RowTransfer),
    /// `movmatrix`, with `d, a`.
    Transpose(Transpose),
}

/// A is `m` by `k`, B is `k` by `n`, and C and D are `m` by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

/// A matrix's part in `D = A * B + C`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    A,
    B,
    /// C or D.
    Accumulator,
}

/// `.row` or `.col`: whether a row or a column is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Row,
    Column,
}

impl Shape {
    /// The rows and columns of one of the matrices.
    pub fn extent(self, role: Role) -> (u32, u32) {
        match role {
            Role::A => (self.m, self.k),
            Role::B => (self.k, self.n),
            Role::Accumulator => (self.m, self.n),
        }
    }
}
