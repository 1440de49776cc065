//! A run of launches as a CUDA graph. Those with no barrier between them may overlap, but they start in order.
//!
//! The driver's own path starts launches in order too, and real kernels rely on it: one spins until an earlier one has
//! written. If the later one started first, it could fill the GPU for good.

use std::{mem, ptr, sync::Arc};

use cudarc::driver::sys::{
    CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER, CUDA_KERNEL_NODE_PARAMS_v2, CUgraph_st, CUgraphEdgeData, CUgraphExec_st,
    CUgraphNode_st,
};

use super::{
    Context, Launch, Stream,
    table::{Raw, output},
};
use crate::{
    error::Result,
    launch::{Geometry, with_extra},
};

pub struct Graph {
    context: Arc<Context>,
    /// Kept because updates name its nodes.
    graph: Raw<CUgraph_st>,
    executable: Raw<CUgraphExec_st>,
    nodes: Vec<Node>,
}

struct Node {
    raw: Raw<CUgraphNode_st>,
    geometry: Geometry,
    arguments: Box<[u8]>,
}

/// CUDA 12.3 has edges that wait only for the start of a kernel's blocks.
const FIRST_WITH_START_EDGES: u32 = 12_030;

const AFTER_START: CUgraphEdgeData =
    CUgraphEdgeData { from_port: CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER as u8, to_port: 0, type_: 0, reserved: [0; 5] };

impl Graph {
    /// Whether launches can overlap. Where they cannot, each waits for the end of the one before it.
    pub fn can_overlap(context: &Context) -> bool {
        let library = &context.device.library;
        !library.is_soft() && library.version >= FIRST_WITH_START_EDGES
    }

    pub fn build(context: &Arc<Context>, launches: &[Launch]) -> Result<Self> {
        let api = context.enter()?;
        // SAFETY: a context is current.
        let graph = output(|graph| unsafe { api.cuGraphCreate(graph, 0) })?;
        let mut built =
            Self { context: context.clone(), graph: Raw(graph), executable: Raw(ptr::null_mut()), nodes: Vec::new() };

        let (mut previous, can_overlap) = (Vec::new(), Self::can_overlap(context));
        for stage in launches.chunk_by(|_, next| can_overlap && !next.after_barrier) {
            // An empty node between two wide stages makes the number of edges their sum, not their product.
            if previous.len() > 1 && stage.len() > 1 {
                // SAFETY: the nodes belong to this graph.
                let join =
                    output(|node| unsafe { api.cuGraphAddEmptyNode(node, graph, previous.as_ptr(), previous.len()) })?;
                previous = vec![join];
            }
            let after = mem::take(&mut previous);
            let first = if after.is_empty() { ptr::null() } else { after.as_ptr() };
            for launch in stage {
                // SAFETY: the nodes belong to this graph, and the driver copies the arguments during the call.
                let raw = with_params(launch, |params| unsafe {
                    output(|node| api.cuGraphAddKernelNode_v2(node, graph, first, after.len(), params))
                })?;
                previous.push(raw);
                built.nodes.push(Node { raw: Raw(raw), geometry: launch.geometry, arguments: launch.arguments.into() });
            }
            if let edges @ 1.. = stage.len() - 1 {
                let (from, to, kinds) = (previous.as_ptr(), previous[1..].as_ptr(), vec![AFTER_START; edges]);
                // SAFETY: the nodes belong to this graph, and each of the three arrays has an element for each edge.
                unsafe { api.cuGraphAddDependencies_v2(graph, from, to, kinds.as_ptr(), edges) }?;
            }
        }
        // SAFETY: the graph is complete.
        built.executable = Raw(output(|executable| unsafe { api.cuGraphInstantiateWithFlags(executable, graph, 0) })?);
        Ok(built)
    }

    /// Takes the geometry and arguments of launches that have the same kernels and barriers as those it was built from.
    pub fn update(&mut self, launches: &[Launch]) -> Result<()> {
        let api = self.context.enter()?;
        for (node, launch) in self.nodes.iter_mut().zip(launches) {
            if node.geometry != launch.geometry || *node.arguments != *launch.arguments {
                // SAFETY: the node belongs to this graph, and the driver copies the arguments during the call.
                with_params(launch, |params| unsafe {
                    api.cuGraphExecKernelNodeSetParams_v2(self.executable.0, node.raw.0, params)
                })?;
                node.geometry = launch.geometry;
                node.arguments.copy_from_slice(launch.arguments);
            }
        }
        Ok(())
    }

    pub fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph and the stream are live.
        Ok(unsafe { self.context.enter()?.cuGraphLaunch(self.executable.0, stream.raw.0) }?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if !self.executable.0.is_null() {
            // SAFETY: the executable is live, and the driver lets a launch of it finish.
            self.context.release(|api| unsafe { api.cuGraphExecDestroy(self.executable.0) });
        }
        // SAFETY: the graph is live.
        self.context.release(|api| unsafe { api.cuGraphDestroy(self.graph.0) });
    }
}

fn with_params<T>(launch: &Launch, call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v2) -> T) -> T {
    let Geometry { grid, block, shared } = launch.geometry;
    with_extra(launch.arguments, |extra| {
        call(&CUDA_KERNEL_NODE_PARAMS_v2 {
            func: launch.function.raw.0,
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared,
            kernelParams: ptr::null_mut(),
            extra,
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
    })
}
