//! A run of launches that share one cut, on a stream or as a graph.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    CudaSide,
    api::{self, Event, Graph, Stream},
    graphs::{Graphs, Lookup, Shape},
    kernel::Kernel,
};
use crate::{
    error::Result,
    launch::Launches,
    trace::{self, Track},
};

/// A shorter chain is launched as quickly on a stream.
const SHORTEST_GRAPH: usize = 8;

pub struct Run {
    launches: Launches<Kernel>,
    graphs: Arc<Graphs>,
    pub(super) may_print: bool,
    method: Mutex<Method>,
    has_graph: AtomicBool,
}

/// How the launches are given to CUDA.
enum Method {
    /// It has never been submitted.
    Undecided,
    /// It went on a stream once, and gets a graph next time.
    GraphIfRepeated,
    Graph(Graph),
    Stream,
}

impl Run {
    /// The side must be sharing its memory already.
    pub fn new(side: &CudaSide, launches: Launches<Kernel>) -> Self {
        let may_print = launches.kernels().any(|kernel| kernel.may_print);
        let (graphs, method) = (side.graphs.clone(), Mutex::new(Method::Undecided));
        Self { launches, graphs, may_print, method, has_graph: AtomicBool::new(false) }
    }

    /// For each launch, whether a barrier is right before it.
    pub fn barriers(&self) -> impl Iterator<Item = bool> {
        self.launches.iter().map(|launch| launch.after_barrier)
    }

    /// About how many places of a stream's queue it will take.
    pub(super) fn queue_slots(&self) -> usize {
        if self.has_graph.load(Relaxed) { 1 + self.launches.len() / 16 } else { self.launches.len() }
    }

    pub(super) fn enqueue(&self, stream: &Stream) -> Result<()> {
        let mut method = self.method.lock();
        if matches!(*method, Method::Undecided | Method::GraphIfRepeated) {
            // A stream gives the same results, so a graph that cannot be made is no error.
            *method = self.choose_method(stream, matches!(*method, Method::GraphIfRepeated)).unwrap_or_else(|error| {
                tracing::debug!("no graph was made: {error}");
                Method::Stream
            });
            self.has_graph.store(matches!(*method, Method::Graph(_)), Relaxed);
        }
        match &mut *method {
            Method::Graph(graph) => graph.launch(stream),
            _ => stream.launch(self.for_driver()),
        }
    }

    /// Runs the launches one by one, waits for them, and puts their times in the trace.
    pub(super) fn run_traced(&self, stream: &Stream, labels: &[Arc<str>]) -> Result<()> {
        let (start, mut marks) = (Instant::now(), vec![Event::record(stream)?]);
        for launch in self.for_driver() {
            stream.launch([launch].into_iter())?;
            marks.push(Event::record(stream)?);
        }
        stream.synchronize()?;
        let times = marks.iter().map(|mark| Ok(start + mark.since(&marks[0])?)).collect::<Result<Vec<_>>>()?;
        let launches = self.launches.iter().map(|launch| (&*launch.kernel.name, launch.geometry));
        trace::run(Track::Cuda, labels, launches, &times);
        Ok(())
    }

    /// Building a graph costs more than one pass on a stream, so a chain gets one only when it comes again. Launches
    /// that may overlap get one at once, since a stream would run them in turn.
    fn choose_method(&self, stream: &Stream, is_repeated: bool) -> Result<Method> {
        let overlaps =
            Graph::can_overlap(&stream.context) && self.launches.iter().skip(1).any(|launch| !launch.after_barrier);
        if !overlaps && self.launches.len() < SHORTEST_GRAPH {
            return Ok(Method::Stream);
        }
        let launches: Vec<_> = self.for_driver().collect();
        Ok(match self.graphs.take(self.shape()) {
            Lookup::Graph(mut graph) => {
                tracing::debug!("updating the graph of {} launches", launches.len());
                graph.update(&launches)?;
                Method::Graph(graph)
            }
            Lookup::Unknown if !overlaps && !is_repeated => Method::GraphIfRepeated,
            _ => {
                tracing::debug!("building a graph of {} launches", launches.len());
                Method::Graph(Graph::build(&stream.context, &launches)?)
            }
        })
    }

    /// The kernels' names, for a message.
    pub(super) fn names(&self) -> String {
        const SHOWN: usize = 4;
        let mut names = Vec::new();
        for kernel in self.launches.kernels() {
            let name = cuvee_ptx::demangle(&kernel.name);
            if !names.contains(&name) {
                if names.len() == SHOWN {
                    return format!("`{}` and others", names.join("`, `"));
                }
                names.push(name);
            }
        }
        format!("`{}`", names.join("`, `"))
    }

    fn for_driver(&self) -> impl Iterator<Item = api::Launch<'_>> {
        self.launches.iter().map(|launch| api::Launch {
            function: &launch.kernel.function,
            geometry: launch.geometry,
            arguments: launch.arguments,
            after_barrier: launch.after_barrier,
        })
    }

    fn shape(&self) -> Shape {
        self.launches.iter().map(|launch| (launch.kernel.id, launch.after_barrier)).collect()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Method::Graph(graph) = std::mem::replace(self.method.get_mut(), Method::Stream) {
            self.graphs.put(self.shape(), graph);
        }
    }
}
