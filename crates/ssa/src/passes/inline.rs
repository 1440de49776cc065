//! Replaces calls with copies of their callees, from the kernel down, as far as a budget allows.

use std::collections::BTreeMap;

use cuvee_ptx::graph::Components;
use cuvee_ptx::ir::FunctionId;
use cuvee_ptx::limits::MAX_FRAME_BYTES;
use rustc_hash::FxHashMap;

use crate::analysis::{reachable_blocks, reachable_insts};
use crate::{Block, Builder, Edge, End, Function, InstData, Op, Program, Replacements, Symbol, Width};

/// A function with more operations than this is inlined only if it has one caller.
const SMALL_FUNCTION: usize = 600;
/// All copies together may have this many times the program's operations, and so many more.
const GROWTH: usize = 3;
const ALLOWANCE: usize = 20_000;

struct Inliner<'i> {
    originals: &'i BTreeMap<FunctionId, Function>,
    /// The size of each function that may be inlined.
    sizes: FxHashMap<FunctionId, usize>,
    budget: usize,
}

fn callees(function: &Function) -> impl Iterator<Item = FunctionId> {
    reachable_insts(function).filter_map(|inst| if let Op::Call(callee) = inst.op { callee } else { None })
}

pub fn inline_calls(program: &mut Program) {
    if program.functions.len() == 1 {
        return;
    }
    let originals = std::mem::take(&mut program.functions);
    let mut inliner = Inliner::new(&originals);
    let mut needed = program.indirect_targets.clone();
    needed.push(program.kernel);
    while let Some(id) = needed.pop() {
        program.functions.entry(id).or_insert_with(|| {
            let mut function = originals[&id].clone();
            inliner.fill(&mut function, id == program.kernel);
            needed.extend(callees(&function));
            function
        });
    }
}

impl<'i> Inliner<'i> {
    fn new(originals: &'i BTreeMap<FunctionId, Function>) -> Self {
        let places: FxHashMap<_, usize> = originals.keys().copied().zip(0..).collect();
        let edges: Vec<Vec<_>> = originals.values().map(|it| callees(it).map(|id| places[&id]).collect()).collect();
        let (components, mut calls) = (Components::new(0..edges.len(), &edges), vec![0; edges.len()]);
        edges.iter().flatten().for_each(|&callee| calls[callee] += 1);
        let (mut sizes, mut total) = (FxHashMap::default(), 0);
        for (place, (&id, function)) in originals.iter().enumerate() {
            let size = reachable_insts(function).count() + function.blocks.len();
            // What `alloca` takes is given back by the return.
            let moves_stack =
                reachable_insts(function).any(|inst| matches!(inst.op, Op::Allocate(_) | Op::StackRestore));
            if !components.cyclic[place] && !moves_stack && (size <= SMALL_FUNCTION || calls[place] == 1) {
                sizes.insert(id, size);
            }
            total += size;
        }
        Self { originals, sizes, budget: (GROWTH * total + ALLOWANCE).min(crate::MAX_OPERATIONS / 2) }
    }

    /// Takes a callee's size from the budget, and returns it with the offset of its frame, which is above `frame_end`.
    fn admit(&mut self, inst: &InstData, frame_end: u32) -> Option<(&'i Function, u32)> {
        let Op::Call(Some(id)) = inst.op else { return None };
        let callee = &self.originals[&id];
        let offset = if callee.frame_bytes == 0 { frame_end } else { frame_end.next_multiple_of(callee.frame_align) };
        let rest = self.budget.checked_sub(*self.sizes.get(&id)?)?;
        (u64::from(offset + callee.frame_bytes) <= MAX_FRAME_BYTES).then(|| {
            self.budget = rest;
            (callee, offset)
        })
    }

    fn fill(&mut self, function: &mut Function, is_kernel: bool) {
        let mut replacements = Replacements::default();
        // Each block comes with the end of the frames that are in use while it runs.
        let mut pending: Vec<_> = reachable_blocks(function).into_iter().map(|it| (it, function.frame_bytes)).collect();
        while let Some((mut block, frame_end)) = pending.pop() {
            let (insts, end) = (std::mem::take(&mut function.blocks[block].insts), function.blocks[block].end.clone());
            for inst in insts {
                let Some((callee, offset)) = self.admit(&function.insts[inst], frame_end) else {
                    function.blocks[block].insts.push(inst);
                    continue;
                };
                let (call, after) = (function.insts[inst].clone(), function.add_block());
                call.results
                    .iter()
                    .for_each(|&old| replacements.insert(old, function.add_parameter(after, Width::B32)));
                let b = Builder::new(function, block);
                let start = if is_kernel { b.word(0) } else { b.value(Op::Address(Symbol::Frame), &[], Width::B32) };
                let frame = b.add(start, u64::from(offset));
                let copies = copy_callee(function, callee, (block, &call, after), frame);
                pending.extend(copies.into_iter().map(|copy| (copy, offset + callee.frame_bytes)));
                function.frame_bytes = function.frame_bytes.max(offset + callee.frame_bytes);
                function.frame_align = function.frame_align.max(callee.frame_align);
                block = after;
            }
            function.blocks[block].end = end;
        }
        replacements.apply(function);
    }
}

/// Puts a copy of `callee` between the blocks before and after a call, and returns its blocks.
pub fn copy_callee(
    function: &mut Function,
    callee: &Function,
    (before, call, after): (Block, &InstData, Block),
    frame: crate::Value,
) -> Vec<Block> {
    let order = reachable_blocks(callee);
    let blocks: FxHashMap<_, _> = order.iter().map(|&block| (block, function.add_block())).collect();
    let parameters = callee.blocks[Function::ENTRY].parameters.iter().copied();
    let mut values: FxHashMap<_, _> = parameters.zip(call.arguments.iter().copied()).collect();
    function.blocks[before].end = End::Jump(blocks[&Function::ENTRY].into());
    for &block in &order {
        let copy = blocks[&block];
        for &parameter in callee.blocks[block].parameters.iter().filter(|_| block != Function::ENTRY) {
            values.insert(parameter, function.add_parameter(copy, callee.width(parameter)));
        }
        for inst in callee.insts_of(block) {
            match inst.op {
                Op::Address(Symbol::Frame) => _ = values.insert(inst.results[0], frame),
                _ => function.copy_inst(copy, callee, inst, &mut values),
            }
        }
        let mut end = callee.blocks[block].end.clone();
        end.replace_uses(|value| function.copy_of(callee, value, &values));
        end.edges_mut().iter_mut().for_each(|edge| edge.to = blocks[&edge.to]);
        function.blocks[copy].end = match end {
            End::Return(arguments) => End::Jump(Edge { to: after, arguments }),
            end => end,
        };
    }
    order.iter().rev().map(|block| blocks[block]).collect()
}
