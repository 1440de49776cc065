//! Makes a region a function of its own, which reads cells when it starts and writes them when it ends.
//!
//! The middle end's passes and analyses then apply to it as to any other.

use std::mem::offset_of;

use cuvee_ptx::ir::{FunctionId, WarpOp};
use cuvee_ssa::analysis::Shape;
use cuvee_ssa::{Block, Builder, Edge, End, Function, InstData, Op, Value, Values, Variable, Width, passes};
use rustc_hash::{FxHashMap, FxHashSet};

use super::stops::Start;
use super::waits::suspends;
use super::{EXITED, FunctionPlan, Plan, Point, WarpStep, cells};
use crate::arena::Arena;

const NEXT: u64 = offset_of!(Arena, next) as u64;
const VALUE: u64 = offset_of!(Arena, value) as u64;
const SECOND: u64 = offset_of!(Arena, second) as u64;
const MEMBERS: u64 = offset_of!(Arena, members) as u64;
const RESULTS: [u64; 2] = [offset_of!(Arena, result) as u64, offset_of!(Arena, result_flag) as u64];

pub struct Region {
    pub function: Function,
    pub point: Point,
    /// It is part of the kernel, and not of a function that the kernel calls.
    pub is_kernel: bool,
    /// What the function's [`Op::Intrinsic`]s stand for.
    pub linkages: Vec<Linkage>,
    /// What they stand for instead in a [run of warp instructions](Plan::warp_run). Any other region has none.
    pub warp_steps: Vec<WarpStep>,
    /// Where all threads go after it, if that is known. Otherwise it leaves each one's point in [`Arena::next`].
    pub only_exit: Option<Point>,
    /// How the values in some of the cells that it reads are expected to vary.
    pub expected: FxHashMap<u64, Shape>,
}

/// The steps of a call that use a thread's stacks.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// Takes a function's address, and gives its first point.
    Resolve,
    /// Takes the values that a recursive call could overwrite in their cells, and pushes them and the way back.
    Push { back: Point },
    /// Makes the callee's frame.
    Enter,
    /// Drops that frame, and gives the point to go back to.
    Return,
    /// Gives the values that were pushed.
    Restore,
}

struct Extractor<'e, 'f> {
    b: &'e Builder<'f>,
    plan: &'e Plan,
    id: FunctionId,
    own: &'e FunctionPlan,
    source: &'e Function,
    head: usize,
    blocks: FxHashMap<usize, Block>,
    values: FxHashMap<Value, Value>,
    /// The values that the region gives a new meaning. Those that it also takes over have a variable.
    defined: FxHashSet<Value>,
    variables: FxHashMap<Value, Variable>,
    /// Each block that leaves the region, with the point that it goes to.
    exits: Vec<(Block, Value)>,
    linkages: Vec<Linkage>,
    expected: FxHashMap<u64, Shape>,
}

impl Plan {
    pub fn region(&self, point: Point) -> Region {
        let (id, index) = self.points[point as usize - 1];
        let own = &self.functions[&id];
        let (mut function, nodes) = (own.empty_function(), &own.regions[index]);
        let b = &Builder::new(&mut function, Function::ENTRY);
        let mut extractor = Extractor::new(b, self, id, nodes);
        extractor.blocks = nodes.iter().map(|&node| (node, b.add_block())).collect();
        extractor.enter(&own.liveness.live[index]);
        nodes.iter().for_each(|&node| extractor.copy(node));

        let Extractor { exits, linkages, expected, .. } = extractor;
        let first = exits.first().map_or(Some(EXITED.into()), |(_, next)| b.as_constant(*next));
        let only_exit = first.filter(|_| exits.iter().all(|(_, next)| b.as_constant(*next) == first));
        for (block, next) in exits.into_iter().filter(|_| only_exit.is_none()) {
            b.block.set(block);
            b.emit(Op::Output(NEXT), &[next], &[]);
        }
        passes::promote_variables(&mut function);
        if function.folds {
            passes::simplify(&mut function)
        } else {
            passes::remove_dead_code(&mut function)
        }
        passes::close_loops(&mut function);
        let only_exit = only_exit.map(|point| point as Point);
        Region { function, point, is_kernel: id == self.kernel, linkages, warp_steps: Vec::new(), only_exit, expected }
    }

    /// The run of warp instructions that starts with the one before a point, if one does. It has a single block.
    pub fn warp_run(&self, point: Point) -> Option<Region> {
        let (id, index) = self.points[point as usize - 1];
        let own = &self.functions[&id];
        let first = own.regions[index][0];
        let warp_steps = own.warp_runs.get(&first)?.clone();
        let (mut function, nodes) = (own.empty_function(), Vec::from_iter(first..first + warp_steps.len()));
        let b = &Builder::new(&mut function, Function::ENTRY);
        Extractor::new(b, self, id, &nodes).copy_warp_run(&nodes);
        passes::remove_dead_code(&mut function);
        let (linkages, expected, only_exit) =
            (Vec::new(), FxHashMap::default(), Some(point + nodes.len() as Point - 1));
        Some(Region { function, point, is_kernel: id == self.kernel, linkages, warp_steps, only_exit, expected })
    }
}

impl FunctionPlan {
    fn empty_function(&self) -> Function {
        let mut function = Function::new(self.function.name.clone(), self.function.line, self.function.folds);
        function.frame_bytes = self.function.frame_bytes;
        function
    }
}

impl<'e, 'f> Extractor<'e, 'f> {
    fn new(b: &'e Builder<'f>, plan: &'e Plan, id: FunctionId, nodes: &[usize]) -> Self {
        let own = &plan.functions[&id];
        let defined = nodes.iter().flat_map(|&node| own.flow.definitions(&own.function, node)).collect();
        let (blocks, values, variables, exits, linkages, expected) = Default::default();
        let (source, head) = (&own.function, nodes[0]);
        Self { b, plan, id, own, source, head, blocks, values, defined, variables, exits, linkages, expected }
    }

    fn linkage(&mut self, linkage: Linkage, arguments: &[Value], results: &[Width]) -> Values {
        self.linkages.push(linkage);
        self.b.emit(Op::Intrinsic(self.linkages.len() as u32 - 1), arguments, results)
    }

    /// Reads a cell that holds `value`. A predicate takes a word there.
    fn input(&mut self, cell: u64, value: Value) -> Value {
        let width = self.source.width(value);
        self.expected.extend(self.own.prediction.as_ref().map(|it| (cell, it.shape(value))));
        let stored = self.b.emit(Op::Input(cell), &[], &[if width == Width::Pred { Width::B32 } else { width }])[0];
        self.b.resize(stored, width, false)
    }

    fn widened(&self, value: Value) -> Value {
        if self.b.width(value) == Width::Pred { self.b.resize(value, Width::B32, false) } else { value }
    }

    /// What stands for a value of the source at the current place.
    fn value(&mut self, value: Value) -> Value {
        let (b, width) = (self.b, self.source.width(value));
        if let Some(&variable) = self.variables.get(&value) {
            return b.get(variable);
        }
        if let Some(known) = self.source.as_constant(value).map(|bits| b.constant(width, bits)) {
            return known;
        }
        if let Some(&known) = self.values.get(&value) {
            return known;
        }
        // The code generator moves what is pure down to its first use.
        let place = b.block.replace(Function::ENTRY);
        let copy = match self.source.producer(value).filter(|_| self.own.liveness.recomputed.contains(value)) {
            Some(inst) => b.emit(inst.op, &self.arguments(&inst.arguments), &[width])[0],
            None => self.input(self.own.cells.of(value), value),
        };
        b.block.set(place);
        self.values.insert(value, copy);
        copy
    }

    fn arguments(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn define(&mut self, value: Value, copy: Value) {
        match self.variables.get(&value) {
            Some(&variable) => self.b.set(variable, copy),
            None => _ = self.values.insert(value, copy),
        }
    }

    /// Whether a call can come back into this function, and so overwrite its cells.
    fn saves_values(&self, inst: &InstData) -> bool {
        matches!(inst.op, Op::Call(callee) if self.plan.calls.reenters(self.id, callee))
    }

    fn enter(&mut self, live: &[Value]) {
        let (b, source, node) = (self.b, self.source, &self.own.flow.nodes[self.head]);
        let parameters = &source.blocks[node.block].parameters;
        let resumed = if let Start::After(inst) = node.start { Some(&source.insts[inst]) } else { None };
        resumed.iter().for_each(|inst| b.line.set(inst.line));
        let restored = resumed
            .filter(|inst| self.saves_values(inst))
            .map(|_| self.linkage(Linkage::Restore, &[], &live.iter().map(|&it| source.width(it)).collect::<Vec<_>>()));
        for (index, &value) in live.iter().enumerate().filter(|(_, value)| !parameters.contains(value)) {
            let is_redefined = self.defined.contains(&value);
            let initial = match &restored {
                Some(restored) => restored[index],
                None if is_redefined => self.input(self.own.cells.of(value), value),
                None => continue,
            };
            self.variables.extend(is_redefined.then(|| (value, b.add_variable(source.width(value)))));
            self.defined.insert(value);
            self.define(value, initial);
        }
        if let Some(inst) = resumed {
            let in_words = matches!(inst.op, Op::Call(_) | Op::Matrix(_));
            for (index, &result) in inst.results.iter().enumerate() {
                let copy = self.input(if in_words { cells::word(index) } else { RESULTS[index] }, result);
                self.define(result, copy);
            }
        }
        let is_entry = node.start == Start::Entry;
        if is_entry && self.id != self.plan.kernel {
            self.linkage(Linkage::Enter, &[], &[]);
        }
        let own = self.own;
        let read = |(index, &it): (usize, &Value)| {
            self.input(if is_entry { cells::word(index) } else { own.cells.of(it) }, it)
        };
        let arguments = parameters.iter().enumerate().map(read).collect();
        b.end(End::Jump(Edge { to: self.blocks[&self.head], arguments }));
    }

    fn copy(&mut self, node: usize) {
        let (b, source, block) = (self.b, self.source, self.own.flow.nodes[node].block);
        b.block.set(self.blocks[&node]);
        for &parameter in &source.blocks[block].parameters {
            let copy = b.function_mut().add_parameter(b.block.get(), source.width(parameter));
            self.define(parameter, copy);
        }
        for inst in source.insts_of(block) {
            b.line.set(inst.line);
            if suspends(&inst.op) {
                return self.suspend(inst, self.own.flow.nodes[node].targets[0]);
            }
            self.copy_inst(inst);
        }
        let mut end = source.blocks[block].end.clone();
        end.replace_uses(|value| self.value(value));
        match end {
            End::Exit => self.leave(Vec::new(), b.word(EXITED.into())),
            End::Return(words) => {
                let back = self.linkage(Linkage::Return, &[], &[Width::B32])[0];
                self.leave((0..).map(cells::word).zip(words).collect(), back);
            }
            _ => {
                end.edges_mut().iter_mut().for_each(|edge| self.redirect(edge));
                b.block.set(self.blocks[&node]);
                b.end(end);
            }
        }
    }

    fn copy_inst(&mut self, inst: &InstData) {
        if !inst.results.first().is_some_and(|&result| self.own.liveness.recomputed.contains(result)) {
            let arguments = self.arguments(&inst.arguments);
            self.emit_for(inst, inst.op, &arguments);
        }
    }

    /// Adds an instruction whose results stand for those of `inst`.
    fn emit_for(&mut self, inst: &InstData, op: Op, arguments: &[Value]) {
        let widths: Vec<_> = inst.results.iter().map(|&result| self.source.width(result)).collect();
        let copies = self.b.emit(op, arguments, &widths);
        inst.results.iter().zip(copies).for_each(|(&result, copy)| self.define(result, copy));
    }

    /// Takes threads from where they wait at the first instruction of a run, to where the last one is complete.
    /// `nodes` are those that follow each.
    fn copy_warp_run(&mut self, nodes: &[usize]) {
        let (own, source) = (self.own, self.source);
        for (step, &node) in (0..).zip(nodes) {
            let Start::After(inst) = own.flow.nodes[node].start else { unreachable!("a run is of stops") };
            let inst = &source.insts[inst];
            let (value, members) = (inst.arguments[0], inst.arguments[inst.arguments.len() - 1]);
            if step == 0 && source.as_constant(members).is_none() {
                let copy = self.input(MEMBERS, members);
                self.define(members, copy);
            }
            let value = if step == 0 { self.input(VALUE, value) } else { self.value(value) };
            let members = self.value(members);
            self.emit_for(inst, Op::Intrinsic(step), &[value, members]);
            if nodes.last() == Some(&node) {
                let mut outputs = self.changed_cells(own.heads[node].expect("a stop leads to a head"), &[]);
                outputs.extend(RESULTS.into_iter().zip(self.arguments(&inst.results)));
                return self.write(outputs);
            }
            let between = source.insts_of(own.flow.nodes[node].block).filter(|inst| !suspends(&inst.op));
            between.for_each(|inst| self.copy_inst(inst));
        }
    }

    fn redirect(&mut self, edge: &mut Edge) {
        let node = self.own.flow.numbers[edge.to];
        let loops_back = node == self.head && self.own.flow.nodes[node].start == Start::Plain;
        let Some(region) = self.own.heads[node].filter(|_| !loops_back) else {
            edge.to = self.blocks[&node];
            return;
        };
        self.b.block.set(self.b.add_block());
        let parameters = &self.source.blocks[edge.to].parameters;
        let mut outputs = self.changed_cells(region, parameters);
        outputs.extend(parameters.iter().map(|&it| self.own.cells.of(it)).zip(edge.arguments.iter().copied()));
        *edge = self.b.block.get().into();
        self.leave(outputs, self.b.word(u64::from(self.own.first_point) + region as u64));
    }

    /// What must be written for `region`, besides its `parameters`.
    fn changed_cells(&mut self, region: usize, parameters: &[Value]) -> Vec<(u64, Value)> {
        let own = self.own;
        let mut changed = own.liveness.live[region].clone();
        changed.retain(|value| self.defined.contains(value) && !parameters.contains(value));
        changed.into_iter().map(|value| (own.cells.of(value), self.value(value))).collect()
    }

    /// The first half of a stop: leaves its operands for the scheduler or the callee.
    fn suspend(&mut self, inst: &InstData, after: usize) {
        let (b, own, region) = (self.b, self.own, self.own.heads[after].expect("a stop leads to a head"));
        let back = own.first_point + region as Point;
        let (mut next, arguments) = (b.word(back.into()), self.arguments(&inst.arguments));
        let in_words = |words: &[Value]| (0..).map(cells::word).zip(words.to_vec()).collect::<Vec<_>>();
        let mut outputs = match (inst.op, &arguments[..]) {
            (Op::Barrier { .. }, &[number, count, ref predicate @ ..]) => {
                let request = [(SECOND, number), (MEMBERS, count)];
                let is_known = inst.arguments[..2].iter().all(|&it| self.source.as_constant(it).is_some());
                request.into_iter().filter(|_| !is_known).chain(predicate.iter().map(|&it| (VALUE, it))).collect()
            }
            (Op::Warp(WarpOp::MatchAny(_) | WarpOp::MatchAll(_)), &[value, members])
                if b.width(value) == Width::B64 =>
            {
                [VALUE, SECOND].into_iter().zip(b.halves(value)).chain([(MEMBERS, members)]).collect()
            }
            (Op::Warp(_), &[ref operands @ .., members]) => {
                [VALUE, SECOND].into_iter().zip(operands.to_vec()).chain([(MEMBERS, members)]).collect()
            }
            (Op::Matrix(_), words) => [in_words(words), vec![(MEMBERS, b.word(u64::MAX))]].concat(),
            (Op::Call(callee), _) => {
                next = match callee {
                    Some(callee) => b.word(self.plan.functions[&callee].first_point.into()),
                    None => self.linkage(Linkage::Resolve, &arguments[..1], &[Width::B32])[0],
                };
                let saved =
                    if self.saves_values(inst) { self.arguments(&own.liveness.live[region]) } else { Values::new() };
                self.linkage(Linkage::Push { back }, &saved, &[]);
                in_words(&arguments[usize::from(callee.is_none())..])
            }
            _ => Vec::new(),
        };
        if !self.saves_values(inst) {
            outputs.extend(self.changed_cells(region, &[]));
        }
        self.leave(outputs, next);
    }

    fn leave(&mut self, outputs: Vec<(u64, Value)>, next: Value) {
        self.write(outputs);
        self.exits.push((self.b.block.get(), next));
    }

    /// The writes come last and together, so that vector code tests its mask once for all of them.
    fn write(&self, outputs: Vec<(u64, Value)>) {
        let outputs: Vec<_> = outputs.into_iter().map(|(cell, value)| (cell, self.widened(value))).collect();
        outputs.into_iter().for_each(|(cell, value)| _ = self.b.emit(Op::Output(cell), &[value], &[]));
    }
}
