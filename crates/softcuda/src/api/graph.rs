//! Graphs of kernel and empty nodes.

use std::sync::Arc;

use super::launch::{self, List};
use super::{Out, Status, call, produce, slice};
use crate::context::{StreamInContext, current};
use crate::error::{Error, Result, require};
use crate::graph::{Executable, Graph, Node};
use crate::handle::Handle;
use crate::launch::{Launch, Shape};
use crate::log;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelNode {
    function: Handle,
    shape: Shape,
    params: List,
    extra: List,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`. With no function, it may name a library's kernel and the context for that.
#[repr(C)]
struct KernelNodeV2 {
    start: KernelNode,
    kernel: Handle,
    context: Handle,
}

fn upgrade(node: Option<&KernelNode>) -> Option<KernelNodeV2> {
    node.map(|&start| KernelNodeV2 { start, kernel: Handle::NULL, context: Handle::NULL })
}

/// # Safety
/// The node's arguments are as `cuLaunchKernel` demands.
unsafe fn read(node: Option<&KernelNodeV2>) -> Result<Launch> {
    let &KernelNodeV2 { start, kernel, context } = node.ok_or(Error::InvalidValue)?;
    let (function, context) =
        if start.function == Handle::NULL { (kernel, context) } else { (start.function, Handle::NULL) };
    let context = if context == Handle::NULL { current::get() } else { context };
    // SAFETY: the node holds its arguments in one of the two forms of `cuLaunchKernel`.
    unsafe { launch::read(function, context, start.shape, start.params, start.extra) }
}

/// The graph functions call a bad handle an invalid value.
fn as_value<T>(object: Result<T>) -> Result<T> {
    object.map_err(|_| Error::InvalidValue)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(graph: Out<Handle>, flags: u32) -> Status {
    produce(graph, || require(flags == 0).map(|()| Handle::new(Arc::new(Graph::default()), Handle::NULL)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    call(|| as_value(graph.remove::<Graph>()).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddEmptyNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
) -> Status {
    // SAFETY: the caller gives `count` nodes.
    produce(node, || Graph::add(graph, unsafe { slice(after, count) }?, None))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    params: Option<&KernelNodeV2>,
) -> Status {
    // SAFETY: the caller gives `count` nodes, and the kernel's arguments.
    produce(node, || unsafe { Graph::add(graph, slice(after, count)?, Some(Arc::new(read(params)?))) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphKernelNodeSetParams_v2(node: Handle, params: Option<&KernelNodeV2>) -> Status {
    call(|| {
        let node = as_value(node.get::<Node>())?;
        // SAFETY: the caller gives the kernel's arguments.
        node.graph.get::<Graph>()?.set_launch(&node, unsafe { read(params) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) -> Status {
    const DEVICE_LAUNCH: u64 = 4;
    produce(executable, || {
        if flags & DEVICE_LAUNCH != 0 {
            return Err(log::unsupported("cuGraphInstantiate for launches from the device"));
        }
        Ok(Handle::new(Arc::new(Executable::new(graph)?), Handle::NULL))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    executable: Handle,
    node: Handle,
    params: Option<&KernelNodeV2>,
) -> Status {
    // SAFETY: the caller gives the kernel's arguments.
    call(|| as_value(executable.get::<Executable>())?.set_launch(&*as_value(node.get())?, unsafe { read(params) }?))
}

/// There is nowhere to upload it to.
#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(executable: Handle, stream: Handle) -> Status {
    call(|| as_value(executable.get::<Executable>()).and(StreamInContext::of(stream)).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    call(|| as_value(executable.get::<Executable>())?.launch(&StreamInContext::of(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    call(|| as_value(executable.remove::<Executable>()).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    params: Option<&KernelNode>,
) -> Status {
    // SAFETY: the caller gives `count` nodes, and the kernel's arguments.
    unsafe { cuGraphAddKernelNode_v2(node, graph, after, count, upgrade(params).as_ref()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphKernelNodeSetParams(node: Handle, params: Option<&KernelNode>) -> Status {
    // SAFETY: the caller gives the kernel's arguments.
    unsafe { cuGraphKernelNodeSetParams_v2(node, upgrade(params).as_ref()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecKernelNodeSetParams(
    executable: Handle,
    node: Handle,
    params: Option<&KernelNode>,
) -> Status {
    // SAFETY: the caller gives the kernel's arguments.
    unsafe { cuGraphExecKernelNodeSetParams_v2(executable, node, upgrade(params).as_ref()) }
}

/// CUDA 11's form. No error here is one node's, so its further arguments, for that node and a log, stay as they are.
#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiate_v2(executable: Out<Handle>, graph: Handle) -> Status {
    cuGraphInstantiateWithFlags(executable, graph, 0)
}
