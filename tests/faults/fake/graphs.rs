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
    /// The newest kernel node, and the empty nodes that follow it. `None` before the first kernel.
    tail: Option<Vec<usize>>,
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
pub(super) unsafe fn note_growth(name: &str, [out, graph, edges, count, params, ..]: Words) {
    let mut graphs = GRAPHS.lock();
    // SAFETY: each arm reads the words as `cuda.h` declares that function's arguments.
    unsafe {
        let follows = |tail: &[usize]| {
            count > 0 && slice::from_raw_parts(edges as *const usize, count).iter().any(|node| tail.contains(node))
        };
        match name {
            "cuGraphAddKernelNode_v2" => {
                let graph = graphs.entry(graph).or_default();
                graph.modules.insert(cuda::module_of(at::<CUDA_KERNEL_NODE_PARAMS_v2>(params).func as usize));
                if graph.tail.replace(vec![*at(out)]).is_some_and(|tail| !follows(&tail)) {
                    UNORDERED.fetch_add(1, SeqCst);
                }
            }
            "cuGraphAddEmptyNode" => {
                let tail = graphs.entry(graph).or_default().tail.as_mut();
                tail.filter(|tail| follows(tail)).into_iter().for_each(|tail| tail.push(*at(out)));
            }
            "cuGraphInstantiateWithFlags" => {
                let copy = graphs.entry(graph).or_default().clone();
                graphs.insert(*at(out), copy);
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
