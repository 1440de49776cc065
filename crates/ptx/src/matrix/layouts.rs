//! The layout of every fragment. Those of `mma` and `ldmatrix` are the manual's. The manual leaves `wmma`'s open, but
//! programs rely on them, so these are the ones that an H100 has.

use super::fragment::Bit::{self, Column, Matrix, Repeat, Row};
use super::{Element, Fragment, Order, Role, Shape};

/// Each row of eight is held by four neighbouring lanes, two columns to a lane.
const PAIRS_IN_ROWS: [Bit; 5] = [Column(1), Column(2), Row(0), Row(1), Row(2)];
const PAIRS_IN_COLUMNS: [Bit; 5] = [Row(1), Row(2), Column(0), Column(1), Column(2)];

/// Every form of `mma` and `wmma`, apart from [`four_products`].
pub fn one_product(shape: Shape, role: Role, element: Element) -> Fragment {
    let (lane, index) = bits(shape, role, element);
    Fragment::new(element, lane, index)
}

/// As [`one_product`], but A and B in `f16` always fill eight registers, by repeating their elements.
pub fn wmma(shape: Shape, role: Role, element: Element) -> Fragment {
    let (lane, mut index) = bits(shape, role, element);
    if element == Element::F16 && role != Role::Accumulator {
        index.resize(4, Repeat);
    }
    Fragment::new(element, lane, index)
}

fn bits(shape: Shape, role: Role, element: Element) -> ([Bit; 5], Vec<Bit>) {
    let Shape { m, n, k } = shape;
    // The hardware multiplies a tall matrix, of up to 16 rows, by one of 8 columns. For a product that is wider than it
    // is tall, it exchanges A and B and transposes the result.
    let transposed = n > m;
    let blocks = |extent: u32| 3..extent.ilog2();
    match role {
        Role::A => factor(element, (Row, m), (Column, k), !transposed),
        Role::B => factor(element, (Column, n), (Row, k), transposed),
        Role::Accumulator if transposed => {
            (PAIRS_IN_COLUMNS, [Row(0)].into_iter().chain(blocks(n).map(Column)).collect())
        }
        Role::Accumulator => {
            let index = [Column(0)].into_iter().chain(blocks(m).map(Row)).chain(blocks(n).map(Column));
            (PAIRS_IN_ROWS, index.collect())
        }
    }
}

/// A direction in a matrix, and the matrix's extent along it.
type Axis = (fn(u32) -> Bit, u32);

/// A or B. The sum runs along `inner`: one register holds neighbours in that direction, and so do four lanes in a row.
fn factor(element: Element, (outer, outer_extent): Axis, (inner, k): Axis, is_tall: bool) -> ([Bit; 5], Vec<Bit>) {
    let packed = element.per_register().ilog2();
    let lane = [inner(packed), inner(packed + 1), outer(0), outer(1), outer(2)];
    // The registers of one hardware operand come first, and then the next such operand.
    let outer_bits = outer_extent.ilog2();
    let in_operand = if is_tall { outer_bits.min(4) } else { 3 };
    let index = (0..packed)
        .map(inner)
        .chain((3..in_operand).map(outer))
        .chain((packed + 2..k.ilog2()).map(inner))
        .chain((in_operand..outer_bits).map(outer));
    (lane, index.collect())
}

/// `mma.m8n8k4` on `f16`, in which each group of eight lanes computes a product of its own. `order` matters to A and B.
pub fn four_products(role: Role, order: Order, element: Element) -> Fragment {
    let ([first, second, last], index): ([Bit; 3], &[Bit]) = match (role, order, element) {
        (Role::A, Order::Row, _) => ([Row(0), Row(1), Row(2)], &[Column(0), Column(1)]),
        (Role::A, Order::Column, _) => ([Column(0), Column(1), Row(2)], &[Row(0), Row(1)]),
        (Role::B, Order::Row, _) => ([Row(0), Row(1), Column(2)], &[Column(0), Column(1)]),
        (Role::B, Order::Column, _) => ([Column(0), Column(1), Column(2)], &[Row(0), Row(1)]),
        (Role::Accumulator, _, Element::F16) => ([Row(0), Row(1), Row(2)], &[Column(0), Column(1), Column(2)]),
        (Role::Accumulator, ..) => ([Row(0), Column(1), Row(2)], &[Column(0), Row(1), Column(2)]),
    };
    Fragment::new(element, [first, second, Matrix(0), Matrix(1), last], index.iter().copied())
}

/// `count` matrices of 8 by 8 16-bit elements, one to a register.
pub fn eight_by_eight(count: u32, transposed: bool) -> Fragment {
    let (lane, pair) = if transposed { (PAIRS_IN_COLUMNS, Row(0)) } else { (PAIRS_IN_ROWS, Column(0)) };
    Fragment::new(Element::B16, lane, [pair].into_iter().chain((0..count.ilog2()).map(Matrix)))
}
