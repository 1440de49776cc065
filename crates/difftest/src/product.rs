//! Judging a floating-point matrix product against the same sums in `f64`.

use std::collections::HashMap;

use cuvee_ptx::matrix::{Cell, Element, Fragment, LANES, Product};
use itertools::iproduct;

use crate::cases::{BLOCK_THREADS, Case};
use crate::elements;
use crate::float::mask;

const WARP: usize = LANES as usize;
/// The 32-bit registers that fit in a case's answer.
const REPORTED: u32 = 4;
const LARGEST_F16: f64 = 65504.0;

/// An element of D, and how far from it an answer may be.
struct Sum {
    index: u32,
    exact: f64,
    bound: f64,
    /// A partial sum may be too large for an `f16`, so that the bound does not hold.
    may_overflow: bool,
}

/// What each case should report. The kernels in `forms/matrix.rs` say which operands a warp takes, and what it reports.
pub struct Expected {
    d: Fragment,
    cases: Vec<Vec<Sum>>,
}

impl Expected {
    pub fn new(product: Product, cases: &[Case]) -> Self {
        let (d, mut sums) = (product.d(), Vec::new());
        let reported = d.elements().min(REPORTED * d.element.per_register());
        for warp in 0..cases.len() / WARP {
            let [a, b, c] = [(0, product.a()), (1, product.b()), (2, product.c())]
                .map(|(position, fragment)| matrix(&fragment, cases, warp, position));
            let sum = |lane, index| {
                let cell = d.cell(lane, index);
                let terms = (0..product.shape.k).map(|k| a[&Cell { column: k, ..cell }] * b[&Cell { row: k, ..cell }]);
                let (exact, magnitude) =
                    terms.chain([c[&cell]]).fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                let bound = product.error_bound(exact, magnitude).expect("the product is not exact");
                let may_overflow =
                    d.element == Element::F16 && magnitude.is_finite() && magnitude + bound > LARGEST_F16;
                Sum { index, exact, bound, may_overflow }
            };
            let first = warp as u32 * reported % d.elements();
            sums.extend((0..LANES).map(|lane| (first..first + reported).map(|index| sum(lane, index)).collect()));
        }
        Self { d, cases: sums }
    }

    /// Says how a case's answer breaks the bound, if it does.
    pub fn miss(&self, case: usize, [low, high]: [u64; 2]) -> Option<String> {
        let (element, answer) = (self.d.element, u128::from(high) << 64 | u128::from(low));
        (0..).zip(&self.cases[case]).find_map(|(place, &Sum { index, exact, bound, may_overflow })| {
            let got = elements::value(element, (answer >> (place * element.bits())) as u64 & mask(element.bits()));
            let close = if exact.is_finite() {
                (got - exact).abs() <= bound || may_overflow && !got.is_finite()
            } else {
                got == exact || got.is_nan() && exact.is_nan()
            };
            (!close).then(|| format!("gives {got:e} for element {index}, not within {bound:.1e} of {exact:e}"))
        })
    }
}

/// The matrix that a warp takes from the operands at `position`.
fn matrix(fragment: &Fragment, cases: &[Case], warp: usize, position: usize) -> HashMap<Cell, f64> {
    let block = &cases[warp * WARP / BLOCK_THREADS * BLOCK_THREADS..];
    let entry = |(lane, index)| {
        let (register, shift) = fragment.slot(index);
        let case = block[((warp + register as usize) * WARP + lane as usize) % BLOCK_THREADS];
        let bits = case[position] >> shift & mask(fragment.element.bits());
        (fragment.cell(lane, index), elements::value(fragment.element, bits))
    };
    iproduct!(0..LANES, 0..fragment.distinct_elements()).map(entry).collect()
}

#[cfg(test)]
#[test]
fn the_bound_admits_the_rounded_sums_and_not_much_more() {
    use crate::form::Rule;

    let name = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32";
    let form = crate::forms().into_iter().find(|form| form.name == name).unwrap();
    let Rule::Product(product) = form.rule else { panic!("{name} has another rule") };
    let expected = Expected::new(product, &form.cases());
    let failures = |scale: f64| {
        let pair = |sums: &[Sum]| bytemuck::cast([0, 1].map(|index| (sums[index].exact * scale) as f32));
        let answers = expected.cases.iter().map(|sums| [pair(sums), pair(&sums[2..])]).collect();
        form.compare(&answers, &answers).mismatches.len()
    };
    assert_eq!(failures(1.0), 0);
    // This is the error of a sum that is kept in an `f16`.
    assert!(failures(1.0 + 2_f64.powi(-11)) > crate::CASES * 9 / 10);
}
