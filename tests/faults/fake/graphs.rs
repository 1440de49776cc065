//! What is in CUDA's graphs. softcuda runs nodes in the order in which they were added, and keeps a module alive for
//! them. A GPU does neither, so both are checked here.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cudarc::driver::sys::CUDA_KERNEL_NODE_PARAMS_v2;
use parking_lot::Mutex;

use super::journal::require;
use super::{Words, at, cuda};

#[derive(Clone, Default)]
struct Graph {
    modules: BTreeSet<usize>,
    /// In the order in which they were added.
    kernels: Vec<usize>,
    /// For each node, those that must have ended, or at least started, before it starts.
    earlier: BTreeMap<usize, Vec<usize>>,
}

impl Graph {
    /// Whether an edge leads from one kernel to the other, directly or through one node.
    fn orders(&self, first: usize, second: usize) -> bool {
        let has_edge = |to: &usize| self.earlier[to].contains(&first);
        has_edge(&second) || self.earlier[&second].iter().any(has_edge)
    }
}

/// Graphs and their executables, by handle.
static GRAPHS: Mutex<BTreeMap<usize, Graph>> = Mutex::new(BTreeMap::new());
static UNORDERED: AtomicUsize = AtomicUsize::new(0);

/// How many kernel nodes a GPU could have started before the one that was added before them.
pub fn unordered_kernels() -> usize {
    UNORDERED.load(SeqCst)
}

/// # Safety
/// The words must be the arguments of the function `name`, which has succeeded.
pub(super) unsafe fn note_growth(name: &str, [a, b, c, d, e, ..]: Words) {
    let mut graphs = GRAPHS.lock();
    // SAFETY: each arm reads the words as `cuda.h` declares that function's arguments.
    unsafe {
        let nodes = |start, count| if count == 0 { &[] } else { slice::from_raw_parts(start as *const usize, count) };
        match name {
            "cuGraphAddKernelNode_v2" | "cuGraphAddEmptyNode" => {
                let graph = graphs.entry(b).or_default();
                graph.earlier.insert(*at(a), nodes(c, d).to_vec());
                if name.contains("Kernel") {
                    graph.kernels.push(*at(a));
                    graph.modules.insert(cuda::module_of(at::<CUDA_KERNEL_NODE_PARAMS_v2>(e).func as usize));
                }
            }
            "cuGraphAddDependencies_v2" => {
                let graph = graphs.entry(a).or_default();
                for (&from, to) in nodes(b, e).iter().zip(nodes(c, e)) {
                    let is_known = graph.earlier.contains_key(&from);
                    let earlier = graph.earlier.get_mut(to).filter(|earlier| is_known && !earlier.contains(&from));
                    require(earlier.map(|it| it.push(from)).is_some(), "an edge is there already, or has no node");
                }
            }
            "cuGraphInstantiateWithFlags" => {
                let graph = graphs.entry(b).or_default().clone();
                let unordered = graph.kernels.windows(2).filter(|pair| !graph.orders(pair[0], pair[1]));
                UNORDERED.fetch_add(unordered.count(), SeqCst);
                graphs.insert(*at(a), graph);
            }
            _ => {}
        }
    }
}

pub(super) fn note_release(name: &str, handle: usize) {
    let mut graphs = GRAPHS.lock();
    match name {
        "cuGraphDestroy" | "cuGraphExecDestroy" => drop(graphs.remove(&handle)),
        "cuModuleUnload" => {
            require(graphs.values().all(|graph| !graph.modules.contains(&handle)), "a graph has outlived its module");
        }
        _ => {}
    }
}
