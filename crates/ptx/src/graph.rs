//! Orders and cycles of a directed graph, without recursion, since the input decides how deep it goes.

use rustc_hash::FxHashSet;

/// The nodes that `roots` reach, each before those it leads to, except along a cycle. Where there is a choice,
/// the successor that is listed first comes first.
pub fn reverse_postorder(
    roots: impl IntoIterator<Item = usize>,
    mut successors: impl FnMut(usize) -> Vec<usize>,
) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    let mut path = vec![(None, roots.into_iter().collect::<Vec<_>>())];
    while let Some((node, rest)) = path.last_mut() {
        match rest.pop() {
            Some(next) if seen.insert(next) => path.push((Some(next), successors(next))),
            Some(_) => {}
            None => {
                order.extend(*node);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

pub fn predecessors(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (node, targets) in successors.iter().enumerate() {
        targets.iter().for_each(|&target| predecessors[target].push(node));
    }
    predecessors
}

/// The strongly connected components of the part of a graph that its roots reach.
pub struct Components {
    /// Component by component, each before those it leads to, and in reverse postorder inside one.
    pub order: Vec<usize>,
    /// Each node's component, numbered in that order. A node that is not reached has none.
    pub of: Vec<Option<usize>>,
    /// Whether each node lies on a cycle.
    pub cyclic: Vec<bool>,
}

impl Components {
    /// Kosaraju's algorithm.
    pub fn new(roots: impl IntoIterator<Item = usize>, successors: &[Vec<usize>]) -> Self {
        let mut order = reverse_postorder(roots, |node| successors[node].clone());
        let predecessors = predecessors(successors);
        let mut pending = vec![false; successors.len()];
        order.iter().for_each(|&node| pending[node] = true);
        let mut of = vec![None; successors.len()];
        for (component, &first) in order.iter().enumerate() {
            let mut stack = vec![first];
            while let Some(node) = stack.pop() {
                if std::mem::take(&mut pending[node]) {
                    of[node] = Some(component);
                    stack.extend(&predecessors[node]);
                }
            }
        }
        order.sort_by_key(|&node| of[node]);
        let on_cycle = |node: usize| of[node].is_some() && successors[node].iter().any(|&next| of[next] == of[node]);
        let cyclic = (0..successors.len()).map(on_cycle).collect();
        Self { order, of, cyclic }
    }

    pub fn groups(&self) -> impl DoubleEndedIterator<Item = &[usize]> {
        self.order.chunk_by(|&a, &b| self.of[a] == self.of[b])
    }
}
