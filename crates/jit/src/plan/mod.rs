//! Decides how a kernel runs, before any machine code exists.
//!
//! A block's threads share one host thread. Each function is cut into *regions* at the places where a thread may have
//! to wait for others: barriers, warp instructions, calls, and polls of memory. A region becomes one host function
//! with a loop over threads, and a value that outlives it has a *cell*, an array with an element for each thread.
//! So a barrier costs the end of one loop and the start of the next, and no thread needs a host stack.

mod calls;
mod cells;
mod extract;
mod heads;
mod liveness;
mod retries;
mod stops;
mod vectors;
mod waits;
mod warp_runs;

use std::collections::BTreeMap;

use cuvee_ptx::ir::{BarrierOp, FunctionId, WarpOp};
use cuvee_ptx::matrix;
use cuvee_ssa::analysis::{Dominators, Lockstep, Loops};
use cuvee_ssa::{Function, Op, Program, SharedLayout};

pub use calls::CallGraph;
pub use extract::{Linkage, Region};
pub use vectors::lockstep;
pub use warp_runs::WarpStep;

use self::stops::{Flow, Start};
use crate::lanes::LANES;

/// Where a thread goes on from: the index of a region among all of the kernel's. Threads at a lower point run first,
/// which brings those that diverged together again.
pub type Point = u32;

/// The point of a thread that has ended. It has no region.
pub const EXITED: Point = 0;

/// What must happen before the threads at a point may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    Exited,
    /// Every other thread of the block gets a turn, since this one may be waiting for a write of theirs.
    Turn,
    ActiveMask,
    Warp(WarpOp),
    Matrix(matrix::Instruction),
    /// With the barrier's number and thread count, if both are constants.
    Barrier(BarrierOp, Option<(u32, u32)>),
}

pub struct Plan {
    pub functions: BTreeMap<FunctionId, FunctionPlan>,
    pub kernel: FunctionId,
    pub indirect_targets: Vec<FunctionId>,
    pub shared: SharedLayout,
    pub calls: CallGraph,
    /// The function and region of each point after [`EXITED`].
    pub points: Vec<(FunctionId, usize)>,
    /// The bytes of all cells after the arena's own.
    pub cell_bytes: u64,
    /// The alignment of every frame.
    pub frame_align: u32,
}

pub struct FunctionPlan {
    pub function: Function,
    pub first_point: Point,
    flow: Flow,
    /// The nodes of each region, its head first.
    regions: Vec<Vec<usize>>,
    /// The region that each node heads, if it heads one.
    heads: Vec<Option<usize>>,
    /// How each value would vary if the threads never stopped. A region checks what it takes from here.
    prediction: Option<Lockstep>,
    liveness: liveness::Liveness,
    cells: cells::Cells,
    warp_runs: BTreeMap<usize, Vec<WarpStep>>,
}

impl Plan {
    /// `None` if too many values are live for too long.
    pub fn new(program: Program, wants_vectors: bool) -> Option<Self> {
        let calls = CallGraph::new(&program);
        let mut cell_bytes = cells::word_bytes(program.functions.values());
        let mut room = liveness::MAX_LIVE;
        let mut plan_function = |(id, mut function): (FunctionId, Function)| {
            // Recursion can wait with no loop, and a count of tries does not outlive a call.
            let retries =
                if calls.is_recursive(id) { Default::default() } else { retries::watch_atomics(&mut function) };
            let wants_vectors = wants_vectors && id == program.kernel;
            let prediction = if wants_vectors { predict(&function) } else { None };
            let flow = stops::cut(&mut function, id, &calls, &retries);
            let (regions, heads) = heads::split(&flow.nodes);
            let liveness = liveness::Liveness::new(&function, &flow, &heads, prediction.as_ref(), &mut room)?;
            let cells = cells::Cells::new(&function, &flow, &regions, &liveness.live, &mut cell_bytes);
            let warp_runs = if wants_vectors { warp_runs::find(&function, &flow) } else { BTreeMap::new() };
            let first_point = EXITED;
            let own =
                FunctionPlan { function, first_point, flow, regions, heads, prediction, liveness, cells, warp_runs };
            Some((id, own))
        };
        let mut functions =
            program.functions.into_iter().map(&mut plan_function).collect::<Option<BTreeMap<_, _>>>()?;

        // Callees come first, so that every thread is back from a call before any goes on.
        let mut points = Vec::new();
        for id in calls.callees_first() {
            functions.entry(id).and_modify(|own| {
                own.first_point = points.len() as Point + 1;
                points.extend((0..own.regions.len()).map(|region| (id, region)));
            });
        }
        let frame_align = functions.values().map(|own| own.function.frame_align).max().unwrap_or(1);
        let Program { kernel, indirect_targets, shared, .. } = program;
        Some(Self { functions, kernel, indirect_targets, shared, calls, points, cell_bytes, frame_align })
    }

    /// The bytes from one thread's stack to the next one's. An odd number of cache lines apart, they do not compete for
    /// the same sets.
    pub fn stack_stride(&self) -> u32 {
        let align = self.frame_align.max(64);
        (self.calls.stack_bytes(self.kernel, self.frame_align).div_ceil(align) | 1) * align
    }

    /// A thread's stack is the one whose number is its own, masked with this. Where each group of threads ends before
    /// the next starts, all groups can use the same stacks.
    pub fn stack_mask(&self) -> u32 {
        if self.points.len() == 1 { LANES as u32 - 1 } else { u32::MAX }
    }

    /// Whether a run of warp instructions passes over a point's region, which then hardly ever runs.
    fn is_passed_over(&self, point: Point) -> bool {
        let (id, region) = self.points[point as usize - 1];
        let (own, node) = (&self.functions[&id], self.functions[&id].regions[region][0]);
        own.warp_runs.range(..=node).next_back().is_some_and(|(first, steps)| node + 1 < first + steps.len())
    }

    /// What threads wait for before a point, and the line that makes them, or else the first that they will run.
    pub fn wait(&self, point: Point) -> (Wait, u32) {
        let (id, region) = self.points[point as usize - 1];
        let FunctionPlan { function, flow, regions, .. } = &self.functions[&id];
        let first_line = || {
            let mut insts = regions[region].iter().flat_map(|&node| function.insts_of(flow.nodes[node].block));
            insts.next().map_or(function.line, |inst| inst.line)
        };
        let inst = match flow.nodes[regions[region][0]].start {
            Start::Plain | Start::Entry | Start::InStep => return (Wait::Nothing, first_line()),
            Start::Turn => return (Wait::Turn, first_line()),
            Start::After(inst) => &function.insts[inst],
        };
        let constant = |index: usize| function.as_constant(inst.arguments[index]).map(|bits| bits as u32);
        let wait = match inst.op {
            Op::Barrier { op, .. } => Wait::Barrier(op, constant(0).zip(constant(1))),
            Op::Warp(op) => Wait::Warp(op),
            Op::Matrix(form) => Wait::Matrix(form),
            Op::ActiveMask => Wait::ActiveMask,
            _ => Wait::Nothing,
        };
        (wait, inst.line)
    }
}

fn predict(function: &Function) -> Option<Lockstep> {
    let tree = Dominators::new(function);
    let loops = Loops::new(function, &tree)?;
    Lockstep::new(function, &tree, &loops, LANES as u32, &|_| cuvee_ssa::analysis::Shape::Varying)
}
