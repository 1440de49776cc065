//! A matrix spread over the registers of a warp.

use super::lane::LANE_BITS;
use super::{Element, LANES, LaneFunction};

/// Where an element is in its matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cell {
    /// Which matrix, in the forms that handle several at once. Otherwise 0.
    pub matrix: u32,
    pub row: u32,
    pub column: u32,
}

/// The element that each lane needs from a fragment: the one numbered `index` in `lane`.
///
/// The index is the same for all lanes, which makes this one shuffle, except in `movmatrix` and in `mma.m8n8k4` on
/// `f16`. There, shuffle each register that the index can fall in, and select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub lane: LaneFunction,
    pub index: LaneFunction,
}

/// What one bit of a lane's number, or of an element's index, stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bit {
    /// This bit of the row.
    Row(u32),
    Column(u32),
    Matrix(u32),
    /// Nothing: the elements with this bit set repeat those without it.
    Repeat,
}

/// The layout of one operand. Each lane holds [`elements`](Self::elements), indexed in the order of their registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    pub element: Element,
    /// The meaning of each bit of `index * 32 + lane`, lowest first.
    pub bits: Vec<Bit>,
}

impl Fragment {
    pub(super) fn new(element: Element, lane: [Bit; LANE_BITS], index: impl IntoIterator<Item = Bit>) -> Self {
        Self { element, bits: lane.into_iter().chain(index).collect() }
    }

    /// The elements in each lane.
    pub fn elements(&self) -> u32 {
        1 << (self.bits.len() - LANE_BITS)
    }

    /// The elements in each lane before they start to repeat. Only `wmma`'s A and B in `f16` repeat: a load fills
    /// every copy, and a product reads the first.
    pub fn distinct_elements(&self) -> u32 {
        self.elements() >> self.bits.iter().filter(|&&bit| bit == Bit::Repeat).count()
    }

    /// The length of the operand's vector. Each register has the type [`Element::register`].
    pub fn registers(&self) -> u32 {
        self.elements() / self.element.per_register()
    }

    /// The register that holds element `index`, and the element's lowest bit in it.
    pub fn slot(&self, index: u32) -> (u32, u32) {
        let per_register = self.element.per_register();
        (index / per_register, index % per_register * self.element.bits())
    }

    /// Where a lane's element is in the matrix.
    pub fn cell(&self, lane: u32, index: u32) -> Cell {
        let (number, mut cell) = (index * LANES + lane, Cell::default());
        for (position, &bit) in self.bits.iter().enumerate() {
            let value = number >> position & 1;
            match bit {
                Bit::Row(place) => cell.row |= value << place,
                Bit::Column(place) => cell.column |= value << place,
                Bit::Matrix(place) => cell.matrix |= value << place,
                Bit::Repeat => {}
            }
        }
        cell
    }

    /// The lane that holds a cell, and the first index that it has there.
    pub fn holder(&self, cell: Cell) -> (u32, u32) {
        let value = |bit| match bit {
            Bit::Row(place) => cell.row >> place & 1,
            Bit::Column(place) => cell.column >> place & 1,
            Bit::Matrix(place) => cell.matrix >> place & 1,
            Bit::Repeat => 0,
        };
        let number: u32 = self.bits.iter().enumerate().map(|(position, &bit)| value(bit) << position).sum();
        (number % LANES, number / LANES)
    }

    /// Where each lane finds the cell that `wanted` names for it.
    pub fn source(&self, wanted: impl Fn(u32) -> Cell) -> Source {
        Source {
            lane: LaneFunction::of(|lane| self.holder(wanted(lane)).0),
            index: LaneFunction::of(|lane| self.holder(wanted(lane)).1),
        }
    }
}
