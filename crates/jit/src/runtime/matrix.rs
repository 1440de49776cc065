//! Matrix instructions, once all lanes of a warp have left their operands in the words after the arena.

use std::ops::{Add, Mul};

use cuvee_ptx::Type;
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};
use cuvee_ptx::matrix::{self, Arithmetic, Cell, Direction, Element, Fragment, Instruction, Product};
use cuvee_ssa::evaluate::{Format, evaluate};

use crate::arena::PADDED_THREADS;
use crate::lanes::{WARP_SIZE, bits};

/// Each word has an element for each thread of the block.
pub type Words = [[u32; PADDED_THREADS]];

/// One form of instruction, with its layouts worked out.
pub struct Exchange {
    /// What it reads: one matrix that it only moves, or A, B and C.
    operands: Vec<Layout>,
    result: Layout,
    product: Option<Product>,
}

/// Where each element of a fragment lies in its matrix, when that is stored row by row.
struct Layout {
    element: Element,
    first_word: usize,
    /// For each of a lane's elements, and then for each lane.
    places: Vec<[u16; WARP_SIZE]>,
}

/// Room for the matrices of one instruction, which is kept for the next.
#[derive(Default)]
pub struct Scratch {
    singles: [Vec<f32>; 3],
    integers: [Vec<i32>; 3],
    bits: [Vec<u64>; 3],
}

impl Layout {
    fn new(fragment: &Fragment, first_word: usize, (rows, columns): (u32, u32)) -> Self {
        let place = |Cell { matrix, row, column }| ((matrix * rows + row) * columns + column) as u16;
        let lanes = |index| std::array::from_fn(|lane| place(fragment.cell(lane as u32, index)));
        Self { element: fragment.element, first_word, places: (0..fragment.distinct_elements()).map(lanes).collect() }
    }

    /// `ldmatrix`'s view of memory: each lane has one row of eight elements.
    fn rows() -> Self {
        let places = (0..8).map(|column| std::array::from_fn(|lane| 8 * lane as u16 + column)).collect();
        Self { element: Element::B16, first_word: 0, places }
    }

    /// The word that holds a lane's element, and its lowest bit there.
    fn slot(&self, index: usize) -> (usize, usize) {
        let bit = index * self.element.bits() as usize;
        (self.first_word + bit / 32, bit % 32)
    }

    fn read<T: Copy + Default>(&self, words: &Words, first: usize, matrix: &mut Vec<T>, decode: impl Fn(u64) -> T) {
        matrix.resize(matrix.len().max(self.places.len() * WARP_SIZE), T::default());
        let mask = u64::MAX >> (64 - self.element.bits());
        for (index, places) in self.places.iter().enumerate() {
            let (word, shift) = self.slot(index);
            let [low, high] =
                [word, word + usize::from(self.element == Element::F64)].map(|it| &words[it][first..][..WARP_SIZE]);
            let values: [T; WARP_SIZE] = std::array::from_fn(|lane| {
                decode((u64::from(high[lane]) << 32 | u64::from(low[lane])) >> shift & mask)
            });
            places.iter().zip(values).for_each(|(&place, value)| matrix[usize::from(place)] = value);
        }
    }

    fn write<T: Copy>(&self, words: &mut Words, (first, lanes): (usize, u32), matrix: &[T], encode: impl Fn(T) -> u64) {
        for (index, places) in self.places.iter().enumerate() {
            let (word, shift) = self.slot(index);
            for lane in bits(lanes) {
                // `stmatrix` has rows for only the first lanes.
                let value = matrix.get(usize::from(places[lane])).map_or(0, |&value| encode(value));
                let own = &mut words[word][first + lane];
                *own = if shift == 0 { value as u32 } else { *own | (value as u32) << shift };
                if self.element == Element::F64 {
                    words[word + 1][first + lane] = (value >> 32) as u32;
                }
            }
        }
    }
}

impl Exchange {
    pub fn new(form: Instruction) -> Self {
        let moved = |from, result| Self { operands: vec![from], result, product: None };
        match form {
            Instruction::Product(product) => {
                let (matrix::Shape { m, n, k }, mut next_word) = (product.shape, 0);
                let operand = |(fragment, extent): (Fragment, _)| {
                    let words = (fragment.registers() * fragment.element.register().bits() / 32) as usize;
                    next_word += words;
                    Layout::new(&fragment, next_word - words, extent)
                };
                let operands =
                    [(product.a(), (m, k)), (product.b(), (k, n)), (product.c(), (m, n))].map(operand).into();
                Self { operands, result: Layout::new(&product.d(), 0, (m, n)), product: Some(product) }
            }
            Instruction::Rows(rows) => match (rows.direction, Layout::new(&rows.fragment(), 0, (8, 8))) {
                (Direction::Load, fragment) => moved(Layout::rows(), fragment),
                (Direction::Store, fragment) => moved(fragment, Layout::rows()),
            },
            Instruction::Transpose(transpose) => {
                let [from, mut to] = [(); 2].map(|()| Layout::new(&transpose.fragment(), 0, (8, 8)));
                to.places.as_flattened_mut().iter_mut().for_each(|place| *place = *place % 8 * 8 + *place / 8);
                moved(from, to)
            }
            Instruction::Tile(_) => unreachable!("a tile moves by plain loads and stores"),
        }
    }

    /// Only `lanes` get results. The others have exited, and their operands are whatever was left there.
    pub fn run(&self, words: &mut Words, warp: usize, lanes: u32, scratch: &mut Scratch) {
        let (first, to) = (warp * WARP_SIZE, (warp * WARP_SIZE, lanes));
        let Some(Product { shape, arithmetic, .. }) = self.product else {
            self.operands[0].read(words, first, &mut scratch.integers[0], |bits| bits as i32);
            return self.result.write(words, to, &scratch.integers[0], |bits| bits as u64);
        };
        let count = self.result.places.len() * WARP_SIZE;
        match arithmetic {
            Arithmetic::Float => {
                for (layout, matrix) in self.operands.iter().zip(&mut scratch.singles) {
                    match layout.element {
                        Element::F32 => layout.read(words, first, matrix, |bits| f32::from_bits(bits as u32)),
                        Element::Tf32 => {
                            layout.read(words, first, matrix, |bits| f32::from_bits(bits as u32 & !0x1fff))
                        }
                        Element::Bf16 => layout.read(words, first, matrix, |bits| f32::from_bits((bits as u32) << 16)),
                        Element::F16 => layout.read(words, first, matrix, |bits| Format::half_to_single(bits as u16)),
                        Element::E4m3 => {
                            layout.read(words, first, matrix, |bits| Format::of(Type::E4m3).decode(bits) as f32)
                        }
                        _ => layout.read(words, first, matrix, |bits| Format::half_to_single((bits as u16) << 8)),
                    }
                }
                // Single precision holds a product of any of these formats exactly, so it need not be fused.
                let sums = multiply(shape, count, &mut scratch.singles, sum_of_product);
                match self.result.element {
                    Element::F16 => self.result.write(words, to, sums, |sum| {
                        Format::of(Type::F16).encode(sum.into(), Rounding::NearestEven, false)
                    }),
                    _ => self.result.write(words, to, sums, |sum| sum.to_bits().into()),
                }
            }
            Arithmetic::Double(rounding) => {
                self.operands
                    .iter()
                    .zip(&mut scratch.bits)
                    .for_each(|(layout, it)| layout.read(words, first, it, |bits| bits));
                let sums = multiply(shape, count, &mut scratch.bits, |sum, a, b| fused(rounding, [a, b, sum]));
                self.result.write(words, to, sums, |sum| sum);
            }
            _ => {
                for (layout, matrix) in self.operands.iter().zip(&mut scratch.integers) {
                    let spare = if layout.element.is_signed_integer() { 32 - layout.element.bits() } else { 0 };
                    layout.read(words, first, matrix, |bits| (bits as i32) << spare >> spare);
                }
                // The terms alone cannot overflow, so they are summed before C is added.
                let addends = scratch.integers[2][..count].to_vec();
                scratch.integers[2].fill(0);
                let sums = match arithmetic {
                    Arithmetic::XorCount => multiply(shape, count, &mut scratch.integers, |sum, a, b| sum + (a ^ b)),
                    _ => multiply(shape, count, &mut scratch.integers, sum_of_product),
                };
                let add = if arithmetic == Arithmetic::Saturating { i32::saturating_add } else { i32::wrapping_add };
                sums.iter_mut().zip(addends).for_each(|(sum, addend)| *sum = add(*sum, addend));
                self.result.write(words, to, sums, |sum| u64::from(sum as u32));
            }
        }
    }
}

fn sum_of_product<T: Add<Output = T> + Mul<Output = T>>(sum: T, a: T, b: T) -> T {
    sum + a * b
}

fn fused(rounding: Rounding, operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands.map(f64::from_bits);
    if rounding == Rounding::NearestEven {
        return a.mul_add(b, c).to_bits();
    }
    evaluate(
        &cuvee_ssa::Arithmetic::Float(FloatOp::Fma, Type::F64, FloatMode { rounding, ..FloatMode::default() }),
        operands,
    )
}

/// Adds the product of the first two matrices to the third, of which it returns the `count` elements. With more than
/// one product's worth, each has several matrices, one after another.
fn multiply<T: Copy>(
    shape: matrix::Shape,
    count: usize,
    [a, b, c]: &mut [Vec<T>; 3],
    step: impl Fn(T, T, T) -> T,
) -> &mut [T] {
    // Every shape is a multiple of this many columns wide, and they fill the host's vectors.
    const RUN: usize = 8;
    let [m, n, k] = [shape.m, shape.n, shape.k].map(|extent| extent as usize);
    for (row, (sums, a)) in c[..count].chunks_exact_mut(n).zip(a.chunks_exact(k)).enumerate() {
        let (b, _) = b[row / m * k * n..][..k * n].as_chunks::<RUN>();
        for (run, sums) in sums.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let terms = a.iter().zip(b[run..].iter().step_by(n / RUN));
            *sums = terms.fold(*sums, |sums, (&a, b)| std::array::from_fn(|column| step(sums[column], a, b[column])));
        }
    }
    &mut c[..count]
}
