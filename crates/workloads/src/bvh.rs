//! The scene for the kernel `trace`: triangles, and a bounding volume hierarchy over them.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use fastrand::Rng;

const LEAF_SIZE: usize = 4;

pub type Triangle = [[f32; 3]; 3];

/// A leaf has `count` triangles from `first`. Any other node has none, and its two children are at `first`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    low: [f32; 3],
    first: u32,
    high: [f32; 3],
    count: u32,
}

/// Small triangles throughout the unit cube.
pub fn scattered_triangles(random: &mut Rng, count: usize) -> Vec<Triangle> {
    let triangle = |_| {
        let place: [f32; 3] = from_fn(|_| random.f32());
        from_fn(|_| place.map(|coordinate| coordinate + 0.05 * random.f32()))
    };
    (0..count).map(triangle).collect()
}

/// Puts the triangles in the order of their leaves. Node 0 is the root.
pub fn build(triangles: &mut [Triangle]) -> Vec<Node> {
    let mut nodes = vec![Node::zeroed()];
    nodes[0] = subtree(triangles, 0, &mut nodes);
    nodes
}

/// Halves the triangles along the longest side of their box.
fn subtree(triangles: &mut [Triangle], first: usize, nodes: &mut Vec<Node>) -> Node {
    let along = |axis: usize| triangles.as_flattened().iter().map(move |corner| corner[axis]);
    let low: [f32; 3] = from_fn(|axis| along(axis).fold(f32::INFINITY, f32::min));
    let high: [f32; 3] = from_fn(|axis| along(axis).fold(f32::NEG_INFINITY, f32::max));
    if triangles.len() <= LEAF_SIZE {
        return Node { low, first: first as u32, high, count: triangles.len() as u32 };
    }
    let length = |axis: usize| high[axis] - low[axis];
    let axis = (1..3).fold(0, |longest, axis| if length(axis) > length(longest) { axis } else { longest });
    let (middle, children) = (triangles.len() / 2, nodes.len());
    triangles.select_nth_unstable_by(middle, |a, b| a[0][axis].total_cmp(&b[0][axis]));
    nodes.extend([Node::zeroed(); 2]);
    nodes[children] = subtree(&mut triangles[..middle], first, nodes);
    nodes[children + 1] = subtree(&mut triangles[middle..], first + middle, nodes);
    Node { low, first: children as u32, high, count: 0 }
}
