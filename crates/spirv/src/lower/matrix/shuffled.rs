//! Products in which each lane fetches the rows and columns that it needs, and sums them itself.
//!
//! Four neighbouring lanes each hold a quarter of a row of A, or of a column of B. One loop of four turns takes a
//! quarter at a time for a whole batch of products, which keeps the code short and few factors live.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Comparison, FloatMode, FloatOp, IntegerOp};
use cuvee_ptx::matrix::{self, Element, Fragment, Product, Shape, Source};
use cuvee_ssa::{Arithmetic, Builder, Float, Op, Precision, Unary, Value, Values, Width};
use rustc_hash::FxHashMap;

use super::Operands;
use super::exchange::{Exchange, Spread, converted, retyped};

const QUARTERS: u32 = 4;

/// The registers of each product's D.
pub fn products(exchange: &mut Exchange<'_, '_>, product: Product, all: &[Operands]) -> Vec<Values> {
    let (b, d, factor) = (exchange.b, product.d(), product.a().element);
    let sum_type = if d.element == Element::F16 { Element::F32 } else { d.element };
    let addend = |(operands, index): (&Operands, u32)| {
        converted(b, exchange.element(&operands.c, product.addend(index)), operands.c.fragment.element, sum_type)
    };
    let elements = all.iter().flat_map(|operands| (0..d.elements()).map(move |index| (operands, index)));
    let addends: Values = elements.map(addend).collect();
    let saturates = product.arithmetic == matrix::Arithmetic::Saturating;
    let mut sums = if saturates { addends.iter().map(|_| b.word(0)).collect() } else { addends.clone() };

    let factors: Vec<Vec<_>> = (0..d.elements()).map(|index| product.factors(index).collect()).collect();
    let terms = Terms { product, all, factors };
    if factor == Element::F16 && product.shape == (Shape { m: 8, n: 8, k: 4 }) {
        // This form has layouts of its own, and few terms.
        sums = terms.add(exchange, &[0, 1, 2, 3], &sums);
    } else {
        // Integers are multiplied a register at a time.
        let (per_register, is_integer) = (factor.per_register(), sum_type == Element::S32);
        let is_in_first_quarter = |k: &u32| (k / per_register).is_multiple_of(QUARTERS);
        let steps = (0..product.shape.k).step_by(if is_integer { per_register as usize } else { 1 });
        let steps: Vec<_> = steps.filter(is_in_first_quarter).collect();
        // Doubles must be summed in the order of `k`.
        for steps in steps.chunks(if factor == Element::F64 { 1 } else { steps.len() }) {
            sums = for_each_quarter(b, &sums, |quarter, sums| {
                terms.add(&mut Exchange::with_lane_offset(b, quarter), steps, sums)
            });
        }
    }

    if saturates {
        sums = sums.iter().zip(addends).map(|(&sum, addend)| add_saturating(b, sum, addend)).collect();
    }
    let fragment = Fragment { element: sum_type, ..d.clone() };
    let result = |sums: &[Value]| retyped(b, &Spread { fragment: fragment.clone(), registers: sums.into() }, d.element);
    sums.chunks(d.elements() as usize).map(|sums| result(sums).registers).collect()
}

pub fn add_saturating(b: &Builder<'_>, sum: Value, addend: Value) -> Value {
    b.value(Op::Arithmetic(Arithmetic::Integer(IntegerOp::AddSaturating, Type::S32)), &[sum, addend], Width::B32)
}

fn for_each_quarter(b: &Builder<'_>, sums: &[Value], body: impl FnOnce(Value, &[Value]) -> Values) -> Values {
    let last = b.repeat(&[&[b.word(0)], sums].concat(), |carried| {
        let mut next = body(carried[0], &carried[1..]);
        next.insert(0, b.add(carried[0], 1));
        (b.compare(next[0], Comparison::Lt, u64::from(QUARTERS)), next)
    });
    last[1..].into()
}

struct Terms<'o> {
    product: Product,
    all: &'o [Operands],
    /// For each element of D, and then for each `k`.
    factors: Vec<Vec<[Source; 2]>>,
}

impl Terms<'_> {
    /// Adds the terms at each `k` of `steps` to every element of every product.
    fn add(&self, exchange: &mut Exchange<'_, '_>, steps: &[u32], sums: &[Value]) -> Values {
        let (b, mut sums, mut known) = (exchange.b, Values::from_slice(sums), FxHashMap::default());
        for &k in steps {
            let terms =
                self.all.iter().flat_map(|operands| self.factors.iter().map(move |it| (operands, it[k as usize])));
            for (sum, (operands, sources)) in sums.iter_mut().zip(terms) {
                let [x, y] = [(&operands.a, sources[0]), (&operands.b, sources[1])].map(|(matrix, source)| {
                    *known.entry((matrix, source)).or_insert_with(|| factor(exchange, matrix, source))
                });
                *sum = self.add_term(b, [&operands.a, &operands.b].map(|it| it.fragment.element), [x, y], *sum);
            }
        }
        sums
    }

    fn add_term(&self, b: &Builder<'_>, elements: [Element; 2], [x, y]: [[Value; 2]; 2], sum: Value) -> Value {
        let count = |bits| b.add(sum, b.unary(Unary::CountOnes, bits, Width::B32));
        match self.product.arithmetic {
            // Single precision holds a product of any of these formats exactly, so it need not be fused.
            matrix::Arithmetic::Float => {
                let float =
                    |op, arguments: &[Value]| b.value(Op::Float(op, Precision::MayContract), arguments, Width::B32);
                float(Float::Add, &[float(Float::Mul, &[x[0], y[0]]), sum])
            }
            matrix::Arithmetic::Double(rounding) => {
                let fma = Arithmetic::Float(FloatOp::Fma, Type::F64, FloatMode { rounding, ..FloatMode::default() });
                b.value(Op::Arithmetic(fma), &[x[0], y[0], sum], Width::B64)
            }
            matrix::Arithmetic::AndCount => count(b.and(x[0], y[0])),
            matrix::Arithmetic::XorCount => count(b.xor(x[0], y[0])),
            matrix::Arithmetic::Wrapping | matrix::Arithmetic::Saturating => {
                let [a_signed, b_signed] = elements.map(Element::is_signed_integer);
                let dot =
                    Arithmetic::Integer(IntegerOp::Dp4a { b_signed }, if a_signed { Type::S32 } else { Type::U32 });
                let words = 0..8 / elements[0].bits() as usize;
                words.fold(sum, |sum, word| b.value(Op::Arithmetic(dot), &[x[word], y[word], sum], Width::B32))
            }
        }
    }
}

/// A float, or a register of integers. Only one of four-bit integers needs both values, as it becomes two of bytes.
fn factor(exchange: &mut Exchange<'_, '_>, matrix: &Spread, source: Source) -> [Value; 2] {
    let (b, element) = (exchange.b, matrix.fragment.element);
    match element {
        Element::B1 | Element::U8 | Element::S8 | Element::F64 => [exchange.holder(matrix, source).0; 2],
        Element::U4 | Element::S4 => {
            let register = exchange.holder(matrix, source).0;
            let bytes = [0, 4].map(|shift| b.and(b.shr(register, shift, false), 0x0f0f_0f0f));
            // A set sign bit, times 30, is the four ones above it.
            bytes.map(|it| if element == Element::S4 { b.or(it, b.mul(b.and(it, 0x0808_0808), 30)) } else { it })
        }
        _ => [converted(b, exchange.element(matrix, source), element, Element::F32); 2],
    }
}
