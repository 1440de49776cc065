//! Keeps sums in the device's layout between products, and from one turn of a loop to the next.
//!
//! A change of layout that needs shuffles is first one placeholder instruction. Those that undo each other are dropped,
//! those that a loop only passes on are moved out of it, and the rest then become shuffles.

use cuvee_ptx::matrix::{Fragment, LANE_BITS};
use cuvee_ssa::analysis::{Dominators, LoopId, Loops, reachable_blocks};
use cuvee_ssa::passes::remove_dead_code;
use cuvee_ssa::{Block, Builder, Edge, End, Function, InstData, Op, Replacements, Value, Values, Width, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

use super::exchange::{Exchange, Spread};

const PLACEHOLDER: Op = Op::Intrinsic(u32::MAX);

/// The layouts from and to which each placeholder converts, by its first result.
#[derive(Default)]
pub struct Conversions(FxHashMap<Value, [Fragment; 2]>);

/// The only edges into, back around and out of a loop, each as its block and its number there.
struct Edges {
    entry: (Block, usize),
    latch: (Block, usize),
    exit: (Block, usize),
}

impl Conversions {
    pub fn convert(&mut self, exchange: &mut Exchange<'_, '_>, matrix: &Spread, to: &Fragment) -> Values {
        let b = exchange.b;
        if matrix.fragment.bits[..LANE_BITS] == to.bits[..LANE_BITS] {
            return exchange.convert(matrix, to);
        } else if let Some(original) = self.original(&b.function(), &matrix.registers, [&matrix.fragment, to]) {
            return original;
        }
        let results = b.emit(PLACEHOLDER, &matrix.registers, &vec![Width::B32; to.registers() as usize]);
        self.0.insert(results[0], [matrix.fragment.clone(), to.clone()]);
        results
    }

    /// What these registers were converted from, if that was in the layout that is now wanted.
    fn original(&self, function: &Function, registers: &[Value], [from, to]: [&Fragment; 2]) -> Option<Values> {
        let ([earlier_from, earlier_to], inst) = (self.0.get(&registers[0])?, function.producer(registers[0])?);
        (earlier_from == to && earlier_to == from && inst.results[..] == *registers).then(|| inst.arguments.clone())
    }

    fn layouts(&self, inst: &InstData) -> Option<&[Fragment; 2]> {
        self.0.get(inst.results.first()?)
    }

    pub fn finish(mut self, function: &mut Function) {
        if self.0.is_empty() {
            return;
        }
        let exits = self.carry_around_loops(function);
        remove_dead_code(function);
        self.sink(function, &exits);
        let used: FxHashSet<_> = reachable_blocks(function).into_iter().flat_map(|it| function.uses_in(it)).collect();
        rewrite(function, |b, inst| {
            let [from, to] = self.layouts(inst)?;
            if !inst.results.iter().any(|result| used.contains(result)) {
                return Some(Values::new());
            }
            Some(Exchange::new(b).convert(&Spread { fragment: from.clone(), registers: inst.arguments.clone() }, to))
        });
    }

    /// Gives a loop's header parameters for the converted sums. Returns the block after the loop for each conversion
    /// back that the next turn no longer needs, by its first result.
    fn carry_around_loops(&mut self, function: &mut Function) -> FxHashMap<Value, Block> {
        let (tree, mut exits, mut replacements) =
            (Dominators::new(function), FxHashMap::default(), Replacements::default());
        let Some(loops) = Loops::new(function, &tree) else { return exits };
        let (edges, mut around) = (edges(function, &tree, &loops), FxHashMap::default());
        for &block in &tree.order {
            let Some((id, Edges { entry, latch, exit })) =
                loops.innermost[block].and_then(|id| edges.get_key_value(&id))
            else {
                continue;
            };
            // All lanes run a product together. If every turn has one, they also enter and leave the loop together.
            if !tree.dominates(block, latch.0) || !tree.dominates(block, exit.0) {
                continue;
            }
            let header = loops.loops[*id].header;
            for inst in function.blocks[block].insts.clone() {
                let data = function.insts[inst].clone();
                let Some([from, to]) = self.layouts(&data).cloned() else { continue };
                let Some(next) = given(function, *latch, header, &data.arguments) else { continue };
                let Some(carried) = self.original(function, &next, [&from, &to]) else { continue };
                let [before, after] =
                    *around.entry(*id).or_insert_with(|| [*entry, *exit].map(|it| split(function, it)));
                let Some(registers) = given(function, (before, 0), header, &data.arguments) else { continue };

                let b = Builder::new(function, before);
                let first = self.convert(&mut Exchange::new(&b), &Spread { fragment: from, registers }, &to);
                for ((block, number), arguments) in [((before, 0), first), (*latch, carried)] {
                    function.blocks[block].end.edges_mut()[number].arguments.extend(arguments);
                }
                data.results
                    .iter()
                    .for_each(|&old| replacements.insert(old, function.add_parameter(header, Width::B32)));
                function.blocks[block].insts.retain(|&other| other != inst);
                exits.insert(next[0], after);
            }
        }
        replacements.apply(function);
        exits
    }

    /// Moves each of these conversions to its block, if nothing needs it sooner.
    fn sink(&self, function: &mut Function, exits: &FxHashMap<Value, Block>) {
        let (tree, mut movable) = (Dominators::new(function), exits.clone());
        for &block in &tree.order {
            for first in function.uses_in(block).filter_map(|value| Some(function.producer(value)?.results[0])) {
                if movable.get(&first).is_some_and(|&after| !tree.dominates(after, block)) {
                    movable.remove(&first);
                }
            }
        }
        for &block in &tree.order {
            for inst in std::mem::take(&mut function.blocks[block].insts) {
                let after = function.insts[inst].results.first().and_then(|first| movable.remove(first));
                let place = after.filter(|&after| tree.dominates(block, after)).unwrap_or(block);
                function.blocks[place].insts.push(inst);
            }
        }
    }
}

/// Those of each loop that has just one of each kind.
fn edges(function: &Function, tree: &Dominators, loops: &Loops) -> FxHashMap<LoopId, Edges> {
    let mut found = vec![[const { Vec::new() }; 3]; loops.loops.len()];
    for &from in &tree.order {
        for (number, to) in function.successors(from).enumerate() {
            if let Some(id) = loops.innermost[to].filter(|_| loops.is_header(to)) {
                found[id][usize::from(tree.dominates(to, from))].push((from, number));
            }
            loops.left_between(from, to).into_iter().for_each(|id| found[id][2].push((from, number)));
        }
    }
    // An edge from one loop straight to another's header belongs to both, and could be split only for one.
    let leads_to_header =
        |(from, number): (Block, usize)| loops.is_header(function.blocks[from].end.edges()[number].to);
    let single = |(id, [entries, latches, exits]): (usize, [Vec<_>; 3])| match (&entries[..], &latches[..], &exits[..])
    {
        (&[entry], &[latch], &[exit]) if !leads_to_header(exit) => Some((id, Edges { entry, latch, exit })),
        _ => None,
    };
    found.into_iter().enumerate().filter_map(single).collect()
}

/// What an edge gives to these values, if all are parameters of `header`.
fn given(function: &Function, (block, number): (Block, usize), header: Block, values: &[Value]) -> Option<Values> {
    let (parameters, edge) = (&function.blocks[header].parameters, &function.blocks[block].end.edges()[number]);
    values.iter().map(|value| edge.arguments.get(parameters.iter().position(|it| it == value)?).copied()).collect()
}

/// Puts a new block on an edge.
fn split(function: &mut Function, (from, number): (Block, usize)) -> Block {
    let middle = function.add_block();
    let edge: Edge = std::mem::replace(&mut function.blocks[from].end.edges_mut()[number], middle.into());
    function.blocks[middle].end = End::Jump(edge);
    middle
}
