//! Graphs of kernel launches.
//!
//! A node can depend only on earlier ones, so running them in the order they were added keeps every edge.

use std::sync::{Arc, Mutex};

use crate::context::StreamInContext;
use crate::error::{Error, Result, require};
use crate::handle::Handle;
use crate::launch::Launch;
use crate::stream::Mark;
use crate::{lock, log};

/// `None` is an empty node.
pub type Step = Option<Arc<Launch>>;

#[derive(Default)]
pub struct Graph {
    steps: Mutex<Vec<Step>>,
}

pub struct Node {
    pub graph: Handle,
    index: usize,
}

impl Graph {
    pub fn add(handle: Handle, dependencies: &[Handle], step: Step) -> Result<Handle> {
        let graph = handle.get::<Self>().map_err(|_| Error::InvalidValue)?;
        require(dependencies.iter().all(|node| node.get::<Node>().is_ok_and(|node| node.graph == handle)))?;
        let mut steps = lock(&graph.steps);
        steps.push(step);
        Ok(Handle::new(Arc::new(Node { graph: handle, index: steps.len() - 1 }), handle))
    }

    pub fn set_launch(&self, node: &Node, launch: Launch) -> Result {
        replace(&mut lock(&self.steps), node, launch)
    }
}

/// An instantiated graph: a copy, which later changes to the graph do not touch.
pub struct Executable {
    graph: Handle,
    state: Mutex<State>,
}

struct State {
    /// Shared with the runs still queued, which keep the arguments that they were launched with.
    steps: Arc<Vec<Step>>,
    /// A graph's runs never overlap, even on different streams.
    last_run: Option<Mark>,
}

impl Executable {
    pub fn new(handle: Handle) -> Result<Self> {
        let steps = lock(&handle.get::<Graph>().map_err(|_| Error::InvalidValue)?.steps).clone();
        let mut contexts = steps.iter().flatten().map(|launch| launch.function.context);
        let first = contexts.next();
        if contexts.any(|context| Some(context) != first) {
            return Err(log::unsupported("cuGraphInstantiate for kernels of several contexts"));
        }
        Ok(Self { graph: handle, state: Mutex::new(State { steps: Arc::new(steps), last_run: None }) })
    }

    pub fn set_launch(&self, node: &Node, launch: Launch) -> Result {
        require(node.graph == self.graph)?;
        replace(Arc::make_mut(&mut lock(&self.state).steps).as_mut_slice(), node, launch)
    }

    pub fn launch(&self, queue: &StreamInContext) -> Result {
        let mut state = lock(&self.state);
        let (steps, previous) = (state.steps.clone(), state.last_run.clone());
        require(steps.iter().flatten().next().is_none_or(|launch| launch.function.context == queue.context.handle))?;
        state.last_run = Some(queue.submit(move |engine| {
            previous.iter().for_each(Mark::wait);
            steps.iter().flatten().take_while(|_| engine.health().is_ok()).for_each(|launch| launch.run(engine));
        })?);
        Ok(())
    }
}

/// Gives a kernel node another launch, in the same context.
fn replace(steps: &mut [Step], node: &Node, launch: Launch) -> Result {
    let old = steps.get_mut(node.index).and_then(Option::as_mut).ok_or(Error::InvalidValue)?;
    require(old.function.context == launch.function.context)?;
    *old = Arc::new(launch);
    Ok(())
}
