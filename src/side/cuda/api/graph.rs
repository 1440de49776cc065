//! A run of launches as a CUDA graph, in which those with no barrier between them overlap.

use std::{mem, ptr, sync::Arc};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS_v2, CUgraph_st, CUgraphExec_st, CUgraphNode_st};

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

impl Graph {
    pub fn build(context: &Arc<Context>, launches: &[Launch]) -> Result<Self> {
        let api = context.enter()?;
        // SAFETY: a context is current.
        let graph = output(|graph| unsafe { api.cuGraphCreate(graph, 0) })?;
        let mut built =
            Self { context: context.clone(), graph: Raw(graph), executable: Raw(ptr::null_mut()), nodes: Vec::new() };

        let mut previous = Vec::new();
        for stage in launches.chunk_by(|_, next| !next.after_barrier) {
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
