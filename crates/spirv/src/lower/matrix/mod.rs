//! Matrix instructions, as shuffles, shared accesses and arithmetic, and as cooperative products where the device has them.
//!
//! `exchange` moves elements between lanes, and `rows` between lanes and shared memory. A product goes to `cooperative`
//! if `plan` finds a way to lay it on the device's matrices, and otherwise to `shuffled`, which always works. `carry`
//! keeps sums in the device's layout from one product to the next.

mod carry;
mod cooperative;
mod exchange;
mod plan;
mod rows;
mod shuffled;
#[cfg(test)]
mod tests;

use cuvee_ptx::matrix::{Element, Fragment, Instruction, LANES, Product};
use cuvee_ssa::analysis::{reachable_blocks, reachable_insts};
use cuvee_ssa::{Block, Builder, Function, InstData, Op, Replacements, Value, Values};
use rustc_hash::FxHashSet;

use self::carry::Conversions;
use self::exchange::{Exchange, Spread};
use self::plan::Planner;
use super::Context;
use crate::{CooperativeMatrix, Refusal, Target};

/// The most products that are lowered together. All their operands are live at once.
const MAX_BATCH: usize = 32;
/// The most multiplications that a kernel's text may give to the cooperative matrices of a narrow device.
const MAX_NARROW_TERMS: u64 = 1 << 15;

pub fn lower(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    if function.insts.values().any(|inst| matches!(inst.op, Op::Matrix(_) | Op::MatrixRows(..))) {
        let mut lowering = Lowering {
            planner: Planner::new(usable_matrices(function, context.target)),
            conversions: Conversions::default(),
            replacements: Replacements::default(),
        };
        reachable_blocks(function).into_iter().for_each(|block| lowering.block(function, block));
        lowering.replacements.apply(function);
        lowering.conversions.finish(function);
    }
    Ok(())
}

/// Subgroups that are narrower than a warp are a CPU's. lavapipe writes each cooperative product out in full, and takes
/// minutes to compile a kernel with many, so such a kernel gets the loops of `shuffled`.
fn usable_matrices<'t>(function: &Function, target: &'t Target) -> &'t [CooperativeMatrix] {
    let terms = |inst: &InstData| match inst.op {
        Op::Matrix(Instruction::Product(Product { shape, .. })) => u64::from(shape.m * shape.n * shape.k),
        _ => 0,
    };
    let all: u64 = reachable_insts(function).map(terms).sum();
    if target.subgroup_width < LANES && all > MAX_NARROW_TERMS { &[] } else { &target.matrices }
}

/// The operands of one product.
struct Operands {
    a: Spread,
    b: Spread,
    c: Spread,
}

/// Products of one form, of which none needs another's result. They wait until something else does.
#[derive(Default)]
struct Batch {
    insts: Vec<InstData>,
    results: FxHashSet<Value>,
}

struct Lowering<'t> {
    planner: Planner<'t>,
    conversions: Conversions,
    replacements: Replacements,
}

impl Lowering<'_> {
    fn block(&mut self, function: &mut Function, block: Block) {
        let (insts, end) = (std::mem::take(&mut function.blocks[block].insts), function.blocks[block].end.clone());
        let b = Builder::new(function, block);
        let (mut exchange, mut batch) = (Exchange::new(&b), Batch::default());
        for id in insts {
            let inst = b.function().insts[id].clone();
            let is_product = matches!(inst.op, Op::Matrix(Instruction::Product(_)));
            let is_other_form = is_product && batch.insts.first().is_some_and(|first| first.op != inst.op);
            if is_other_form || inst.arguments.iter().any(|value| batch.results.contains(value)) {
                self.products(&mut exchange, std::mem::take(&mut batch));
            }
            b.line.set(inst.line);
            let results = match inst.op {
                Op::Matrix(Instruction::Product(product)) => {
                    batch.results.extend(&inst.results);
                    batch.insts.push(inst);
                    if batch.insts.len() == MAX_BATCH || self.planner.gains_nothing_by_waiting(product) {
                        self.products(&mut exchange, std::mem::take(&mut batch));
                    }
                    continue;
                }
                Op::Matrix(Instruction::Transpose(transpose)) => {
                    let matrix = Spread { fragment: transpose.fragment(), registers: self.arguments(&inst) };
                    Values::from_slice(
                        &[exchange.register(&matrix, &[0, 1].map(|index| Some(transpose.source(index))))],
                    )
                }
                Op::MatrixRows(transfer, access) => {
                    rows::lower(&mut exchange, transfer, access, &self.arguments(&inst))
                }
                _ => {
                    b.function_mut().blocks[b.block.get()].insts.push(id);
                    continue;
                }
            };
            self.replace(&inst, results);
        }
        self.products(&mut exchange, batch);
        b.end(end);
    }

    fn arguments(&mut self, inst: &InstData) -> Values {
        inst.arguments.iter().map(|&value| self.replacements.resolve(value)).collect()
    }

    fn replace(&mut self, inst: &InstData, results: Values) {
        inst.results.iter().zip(results).for_each(|(&old, new)| self.replacements.insert(old, new));
    }

    fn products(&mut self, exchange: &mut Exchange<'_, '_>, Batch { insts, .. }: Batch) {
        let Some(&InstData { op: Op::Matrix(Instruction::Product(product)), line, .. }) = insts.first() else { return };
        let b = exchange.b;
        b.line.set(line);
        let all: Vec<_> = insts.iter().map(|inst| operands(b, product, &self.arguments(inst))).collect();
        let results = match self.planner.plans(product) {
            Some(plans) => cooperative::products(exchange, &mut self.conversions, product, plans, all),
            None => shuffled::products(exchange, product, &all),
        };
        for (inst, mut registers) in insts.iter().zip(results) {
            if product.d().element == Element::F64 {
                registers = registers.iter().flat_map(|&double| b.halves(double)).collect();
            }
            self.replace(inst, registers);
        }
    }
}

fn operands(b: &Builder<'_>, product: Product, words: &[Value]) -> Operands {
    let mut registers: Vec<_> = match product.d().element {
        Element::F64 => words.chunks(2).map(|halves| b.join(halves[0], halves[1])).collect(),
        _ => words.to_vec(),
    };
    let mut take =
        |fragment: Fragment| Spread { registers: registers.drain(..fragment.registers() as usize).collect(), fragment };
    Operands { a: take(product.a()), b: take(product.b()), c: take(product.c()) }
}
