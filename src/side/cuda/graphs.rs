//! Graphs whose command buffers have been reset, kept for the next recording with the same shape.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::api::Graph;

const MOST_SHAPES: usize = 32;
const MOST_LAUNCHES: usize = 1 << 16;

/// Each launch's kernel, and whether a barrier is before it. Geometry and arguments can be updated.
pub type Shape = Box<[(u64, bool)]>;

/// The oldest entry is first. One without a graph says that the shape has been seen.
#[derive(Default)]
pub struct Graphs(Mutex<VecDeque<(Shape, Option<Graph>)>>);

pub enum Lookup {
    Graph(Graph),
    Seen,
    Unknown,
}

impl Graphs {
    pub fn take(&self, shape: Shape) -> Lookup {
        let mut entries = self.0.lock();
        let position = entries.iter().rposition(|entry| entry.0 == shape);
        match position.and_then(|position| entries.remove(position)) {
            Some((_, Some(graph))) => Lookup::Graph(graph),
            Some(_) => Lookup::Seen,
            None => {
                add(&mut entries, shape, None);
                Lookup::Unknown
            }
        }
    }

    pub fn put(&self, shape: Shape, graph: Graph) {
        add(&mut self.0.lock(), shape, Some(graph));
    }

    /// Drops the graphs that launch this kernel.
    pub fn forget(&self, kernel_id: u64) {
        self.0.lock().retain(|(shape, _)| shape.iter().all(|&(kernel, _)| kernel != kernel_id));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

fn add(entries: &mut VecDeque<(Shape, Option<Graph>)>, shape: Shape, graph: Option<Graph>) {
    entries.push_back((shape, graph));
    while entries.len() > MOST_SHAPES || entries.iter().map(|(shape, _)| shape.len()).sum::<usize>() > MOST_LAUNCHES {
        entries.pop_front();
    }
}
