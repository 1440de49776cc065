//! Products on the device's cooperative matrices.

use cuvee_ptx::matrix::{Arithmetic, Fragment, Product};
use cuvee_ssa::{Op, Value, Values, Width};

use super::Operands;
use super::carry::Conversions;
use super::exchange::{Exchange, Spread, retyped};
use super::plan::{Plan, Plans, side_by_side};
use super::shuffled::add_saturating;

/// The registers of each product's D.
pub fn products(
    exchange: &mut Exchange<'_, '_>,
    conversions: &mut Conversions,
    product: Product,
    plans: &Plans,
    all: Vec<Operands>,
) -> Vec<Values> {
    let mut results = vec![Values::new(); all.len()];
    for (first, operands) in all.iter().enumerate() {
        if !results[first].is_empty() {
            continue;
        }
        let partner = (first + 1..all.len()).find(|&other| results[other].is_empty() && all[other].a == operands.a);
        let Some((second, plan)) = partner.zip(plans.pair.as_ref()) else {
            results[first] = multiply(exchange, conversions, product, &plans.single, operands);
            continue;
        };
        let join = |left: &Spread, right: &Spread| Spread {
            fragment: side_by_side(&left.fragment),
            registers: left.registers.iter().chain(&right.registers).copied().collect(),
        };
        let both = Operands {
            a: operands.a.clone(),
            b: join(&operands.b, &all[second].b),
            c: join(&operands.c, &all[second].c),
        };
        let registers = multiply(exchange, conversions, product, plan, &both);
        let (left, right) = registers.split_at(registers.len() / 2);
        (results[first], results[second]) = (left.into(), right.into());
    }
    results
}

fn multiply(
    exchange: &mut Exchange<'_, '_>,
    conversions: &mut Conversions,
    product: Product,
    plan: &Plan,
    operands: &Operands,
) -> Values {
    let (b, [rows, columns, steps], [a_layout, b_layout, sum_layout]) = (exchange.b, plan.tiles, &plan.fragments);
    let (left, right) = (exchange.convert(&operands.a, a_layout), exchange.convert(&operands.b, b_layout));
    // A device may saturate after each part of a sum, and PTX does so once.
    let saturates = product.arithmetic == Arithmetic::Saturating;
    let addends = match saturates {
        true => (0..sum_layout.registers()).map(|_| b.word(0)).collect(),
        false => conversions.convert(exchange, &retyped(b, &operands.c, sum_layout.element), sum_layout),
    };

    let tile = |registers: &[Value], tiles: usize, number: usize| {
        Values::from_slice(&registers[number * registers.len() / tiles..][..registers.len() / tiles])
    };
    let mut registers = Values::new();
    for (column, row) in (0..columns).flat_map(|column| (0..rows).map(move |row| (column, row))) {
        let mut sums = tile(&addends, rows * columns, column * rows + row);
        for step in 0..steps {
            let mut factors =
                [tile(&left, rows * steps, step * rows + row), tile(&right, columns * steps, step * columns + column)];
            factors.rotate_left(plan.transposed.into());
            let arguments = [&factors[0][..], &factors[1], &sums].concat();
            sums = b.emit(Op::CooperativeProduct(plan.kind), &arguments, &vec![Width::B32; sums.len()]);
        }
        registers.extend(sums);
    }

    let fragment = Fragment { element: sum_layout.element, ..operands.c.fragment.clone() };
    let registers = conversions.convert(exchange, &Spread { fragment: sum_layout.clone(), registers }, &fragment);
    if saturates {
        return registers
            .iter()
            .zip(&operands.c.registers)
            .map(|(&sum, &addend)| add_saturating(b, sum, addend))
            .collect();
    }
    retyped(b, &Spread { fragment, registers }, product.d().element).registers
}
