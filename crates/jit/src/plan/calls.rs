//! Which function can call which, and what follows from that.

use cuvee_ptx::graph::Components;
use cuvee_ptx::ir::FunctionId;
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Op, Program};

use super::waits::may_poll;
use crate::arena::CALL_RECORD_BYTES;
use crate::{MAX_STACK_BYTES, RECURSION_STACK_BYTES};

/// What a function does or needs, with everything that it can call counted in.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// It reads memory in a way that can wait for another thread's write.
    pub polls: bool,
    pub reads_active_mask: bool,
    /// It recurses or uses `alloca`, so the two figures below are only the least it needs.
    pub unbounded_stack: bool,
    /// The frames on its deepest chain of calls, before alignment.
    frame_bytes: u64,
    /// The functions on its longest chain of calls, itself included.
    depth: u64,
}

/// The nodes are the functions, then one that every indirect call goes through.
pub struct CallGraph {
    ids: Vec<FunctionId>,
    components: Components,
    traits: Vec<Traits>,
}

impl CallGraph {
    pub fn new(program: &Program) -> Self {
        let ids: Vec<_> = program.functions.keys().copied().collect();
        let (mut callees, mut traits) = (vec![Vec::new(); ids.len() + 1], vec![Traits::default(); ids.len() + 1]);
        for (caller, function) in program.functions.values().enumerate() {
            let own = &mut traits[caller];
            (own.frame_bytes, own.depth) = (function.frame_bytes.into(), 1);
            for inst in reachable_insts(function) {
                own.polls |= may_poll(&inst.op);
                match inst.op {
                    Op::Call(callee) => callees[caller].push(node(&ids, callee)),
                    Op::ActiveMask => own.reads_active_mask = true,
                    Op::Allocate(_) | Op::StackRestore => own.unbounded_stack = true,
                    _ => {}
                }
            }
        }
        callees[ids.len()] = program.indirect_targets.iter().map(|&id| node(&ids, Some(id))).collect();

        let components = Components::new(0..=ids.len(), &callees);
        for group in components.groups().rev() {
            let (mut all, mut bytes, mut depth) = (Traits::default(), 0, 0);
            for &member in group {
                all.include(traits[member]);
                all.unbounded_stack |= components.cyclic[member];
                (bytes, depth) = (bytes + traits[member].frame_bytes, depth + traits[member].depth);
            }
            (all.frame_bytes, all.depth) = (0, 0);
            let outside = |callee: &&usize| components.of[**callee] != components.of[group[0]];
            group.iter().flat_map(|&member| &callees[member]).filter(outside).for_each(|&to| all.include(traits[to]));
            (all.frame_bytes, all.depth) = (all.frame_bytes + bytes, all.depth + depth);
            group.iter().for_each(|&member| traits[member] = all);
        }
        Self { ids, components, traits }
    }

    /// `None` stands for any target of an indirect call, here and below.
    pub fn traits(&self, function: Option<FunctionId>) -> Traits {
        self.traits[node(&self.ids, function)]
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.components.cyclic[node(&self.ids, Some(function))]
    }

    /// Whether `caller` can run again before `callee` returns.
    pub fn reenters(&self, caller: FunctionId, callee: Option<FunctionId>) -> bool {
        self.components.of[node(&self.ids, Some(caller))] == self.components.of[node(&self.ids, callee)]
    }

    pub fn callees_first(&self) -> impl Iterator<Item = FunctionId> {
        self.components.order.iter().rev().filter_map(|&node| self.ids.get(node).copied())
    }

    /// The room that each thread of a kernel gets for its frames.
    pub fn stack_bytes(&self, kernel: FunctionId, frame_align: u32) -> u32 {
        let traits = self.traits(Some(kernel));
        traits.with_spare(traits.frame_bytes + (traits.depth - 1) * u64::from(frame_align))
    }

    /// The room that it gets for what its returns need.
    pub fn control_bytes(&self, kernel: FunctionId) -> u32 {
        let traits = self.traits(Some(kernel));
        traits.with_spare((traits.depth - 1) * u64::from(CALL_RECORD_BYTES))
    }
}

fn node(ids: &[FunctionId], function: Option<FunctionId>) -> usize {
    function.map_or(ids.len(), |id| ids.partition_point(|&other| other < id))
}

impl Traits {
    fn with_spare(self, known: u64) -> u32 {
        let spare = if self.unbounded_stack { RECURSION_STACK_BYTES } else { 0 };
        (known + u64::from(spare)).min(MAX_STACK_BYTES.into()) as u32
    }

    fn include(&mut self, other: Self) {
        self.polls |= other.polls;
        self.reads_active_mask |= other.reads_active_mask;
        self.unbounded_stack |= other.unbounded_stack;
        self.frame_bytes = self.frame_bytes.max(other.frame_bytes);
        self.depth = self.depth.max(other.depth);
    }
}
