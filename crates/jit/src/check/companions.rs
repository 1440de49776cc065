//! The two values that the checker computes beside one of the kernel's.
//!
//! A value's [`Taint`](super::Taint) lets an undefined value be reported where it matters, and not where a compiler or
//! a library reads it only to drop it. An address's *origin* is the pointer that it was computed from. That tells an
//! overrun from a valid access, when it lands in another buffer.

use cranelift_entity::{EntitySet, SecondaryMap};
use cuvee_ptx::Space;
use cuvee_ptx::ir::{Comparison, WarpOp};
use cuvee_ssa::{Binary, Block, Builder, Edge, Function, InstData, Op, Symbol, Value, Width};

/// A number in this range is taken for a pointer. Sizes and indices lie below it, and negative ones above.
const POINTERS: std::ops::Range<u64> = 1 << 32..1 << 48;

pub struct Companions {
    /// The values whose taint can be other than none.
    taintable: EntitySet<Value>,
    taints: SecondaryMap<Value, Option<Value>>,
    origins: SecondaryMap<Value, Option<Value>>,
    /// The parameters that each block had before it got their companions.
    parameters: SecondaryMap<Block, Vec<Value>>,
}

/// Whether memory in this space starts each block or each call undefined, or may.
pub fn is_shadowed(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Local | Space::Generic)
}

impl Companions {
    /// Gives the blocks their further parameters. Those that come to nothing are removed later.
    pub fn new(function: &mut Function, blocks: &[Block]) -> Self {
        let (taints, origins, parameters) = Default::default();
        let mut this = Self { taintable: taintable(function, blocks), taints, origins, parameters };
        for &block in &blocks[1..] {
            this.parameters[block] = function.blocks[block].parameters.to_vec();
            for &parameter in &this.parameters[block] {
                if this.taintable.contains(parameter) {
                    this.taints[parameter] = Some(function.add_parameter(block, Width::B32));
                }
                if function.width(parameter) == Width::B64 {
                    this.origins[parameter] = Some(function.add_parameter(block, Width::B64));
                }
            }
        }
        this
    }

    pub fn extend_edge(&self, b: &Builder<'_>, edge: &mut Edge) {
        for (&parameter, argument) in self.parameters[edge.to].iter().zip(edge.arguments.clone()) {
            edge.arguments.extend(self.taints[parameter].map(|_| self.taint(b, &[argument])));
            edge.arguments.extend(self.origins[parameter].map(|_| self.origin(b, argument)));
        }
    }

    pub fn may_be_tainted(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.taints[value].is_some())
    }

    /// The taint of any of the values that has one.
    pub fn taint(&self, b: &Builder<'_>, values: &[Value]) -> Value {
        let either = |one, other| if one == other { one } else { b.umax(one, other) };
        values.iter().filter_map(|&value| self.taints[value]).reduce(either).unwrap_or_else(|| b.word(0))
    }

    /// The taint of a whole that is made of these parts. It is defined if any part is: the rest may be a struct's
    /// padding, or bit fields that are set later.
    pub fn taint_of_parts(&self, b: &Builder<'_>, parts: &[Value]) -> Value {
        let taints: Option<Vec<_>> = parts.iter().map(|&part| self.taints[part]).collect();
        taints.into_iter().flatten().reduce(|one, other| b.umin(one, other)).unwrap_or_else(|| b.word(0))
    }

    pub fn set_taints(&mut self, values: &[Value], taints: &[Value]) {
        values.iter().zip(taints).for_each(|(&value, &taint)| self.taints[value] = Some(taint));
    }

    pub fn origin(&self, b: &Builder<'_>, value: Value) -> Value {
        self.origins[value].unwrap_or_else(|| b.constant(Width::B64, 0))
    }

    /// Computes the companions of an instruction's results, after it. A probe gives the taints of what is not pure.
    pub fn follow(&mut self, b: &Builder<'_>, inst: &InstData) {
        if inst.op.is_pure() && self.may_be_tainted(&inst.arguments) {
            self.taints[inst.results[0]] = Some(self.taint_of_result(b, inst));
        }
        for &result in inst.results.iter().filter(|&&result| b.width(result) == Width::B64) {
            self.origins[result] = self.origin_of_result(b, inst, result);
        }
    }

    fn taint_of_result(&self, b: &Builder<'_>, inst: &InstData) -> Value {
        let taint = |value| self.taint(b, &[value]);
        let is_field = |&value: &Value| {
            let function = b.function();
            function.producer(value).is_some_and(|it| {
                matches!(it.op, Op::Binary(Binary::And | Binary::Shl))
                    && function.as_constant(it.arguments[1]).is_some()
            })
        };
        match (inst.op, &inst.arguments[..]) {
            (Op::Select, &[condition, yes, no]) => b.umax(b.select(condition, taint(yes), taint(no)), taint(condition)),
            // Compilers evaluate both sides of `i < n && tile[i] > 0`. A defined side that decides makes it defined.
            (Op::Binary(op @ (Binary::And | Binary::Or)), &[one, other]) if b.width(one) == Width::Pred => {
                let decides = |side| {
                    let is_defined = b.compare(taint(side), Comparison::Eq, 0);
                    b.and(is_defined, if op == Binary::Or { side } else { b.not(side) })
                };
                b.select(b.or(decides(one), decides(other)), 0, self.taint(b, &inst.arguments))
            }
            (Op::Binary(Binary::Or), parts) if parts.iter().any(is_field) => self.taint_of_parts(b, parts),
            (Op::Binary(Binary::Join), parts) => self.taint_of_parts(b, parts),
            _ => self.taint(b, &inst.arguments),
        }
    }

    /// Origins add and subtract as their values do, so that `p + (q - p)`, which compilers write, has that of `q`.
    fn origin_of_result(&self, b: &Builder<'_>, inst: &InstData, result: Value) -> Option<Value> {
        let origin = |index: usize| self.origin(b, inst.arguments[index]);
        let inherited = || inst.arguments.iter().any(|&argument| self.origins[argument].is_some());
        match inst.op {
            Op::Binary(op @ (Binary::Add | Binary::Sub)) => inherited().then(|| b.binary(op, origin(0), origin(1))),
            Op::Select => inherited().then(|| b.select(inst.arguments[0], origin(1), origin(2))),
            Op::ToGeneric(Space::Global) | Op::FromGeneric(Space::Global) => self.origins[inst.arguments[0]],
            // It aligns a pointer.
            Op::Binary(Binary::And) if b.as_constant(inst.arguments[1]).is_some_and(|mask| !mask < POINTERS.start) => {
                self.origins[inst.arguments[0]]
            }
            Op::Argument(..)
            | Op::Address(Symbol::Variable(_))
            | Op::Binary(Binary::Join)
            | Op::Load(..)
            | Op::Builtin(_) => {
                let is_other = b.compare(b.sub(result, POINTERS.start), Comparison::Ge, POINTERS.end - POINTERS.start);
                Some(b.select(is_other, 0, result))
            }
            _ => None,
        }
    }
}

fn taintable(function: &Function, blocks: &[Block]) -> EntitySet<Value> {
    let (mut users, mut pending) = (SecondaryMap::<Value, Vec<Value>>::new(), Vec::new());
    for &block in blocks {
        for inst in function.insts_of(block) {
            match inst.op {
                Op::Load(access, _) | Op::Atomic(_, access, _) if is_shadowed(access.space) => {
                    pending.extend(&inst.results);
                }
                Op::Warp(WarpOp::Shuffle(_)) => pending.extend(&inst.results),
                op if op.is_pure() => inst.arguments.iter().for_each(|&it| users[it].push(inst.results[0])),
                _ => {}
            }
        }
        for edge in function.blocks[block].end.edges() {
            edge.arguments.iter().zip(&function.blocks[edge.to].parameters).for_each(|(&it, &to)| users[it].push(to));
        }
    }
    let mut found = EntitySet::new();
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(&users[value]);
        }
    }
    found
}
