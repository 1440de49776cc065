//! The checker: finds a kernel's bugs while it runs.
//!
//! `insert` puts a [`Probe`] beside each instruction that matters, and `companions` gives values what the probes need
//! to know of their past. Each block then has a [`Shadow`], which its probes and its scheduler keep up to date. The
//! kernel computes what it would without them.

mod clocks;
mod companions;
mod findings;
mod insert;
mod probes;
mod shared;
mod touched;

use cuvee_check::Kind;
use cuvee_ptx::Space;
use rustc_hash::FxHashSet;

pub use clocks::{Channel, Clocks, Stamp};
pub use findings::Findings;
pub use probes::{Action, Mode, Probe, Probes, Taint, Transfer, Usage};
pub use shared::{GroupAccess, Hazard, LaneWords, SharedCells};
pub use touched::{Reach, Touched};

/// What the checker knows of one block. A worker uses it for one block after another, so it does not grow with the grid.
pub struct Shadow {
    pub clocks: Clocks,
    pub shared: SharedCells,
    /// For each thread, the taint of each granule of its local memory, as far up as it has written.
    pub local: Vec<Vec<Option<Taint>>>,
    pub touched: Touched,
    /// For each thread at a shuffle: its probe, and the taint of what it gives. And then that of what it has got.
    pub offered: Vec<(u32, Taint)>,
    pub received: Vec<Taint>,
    /// The kinds and PTX lines that this worker has reported in the launch.
    pub reported: FxHashSet<(Kind, u32, u32)>,
}

impl Shadow {
    pub fn new(probes: &Probes, threads: usize, shared_bytes: u32) -> Self {
        let threads_if = |wanted: fn(Transfer) -> bool| {
            let is_used = probes.list.iter().any(|probe| matches!(probe.action, Action::Access(it) if wanted(it)));
            if is_used { threads } else { 0 }
        };
        Self {
            clocks: Clocks::new(threads),
            shared: SharedCells::new(shared_bytes, probes.shared_granule, threads_if(|it| it.mode == Mode::CopyTo)),
            local: vec![Vec::new(); threads_if(|it| matches!(it.space, Space::Local | Space::Generic))],
            touched: Touched::new(probes.list.len()),
            offered: vec![(0, Taint::NONE); threads],
            received: vec![Taint::NONE; threads],
            reported: FxHashSet::default(),
        }
    }

    pub fn start_block(&mut self) {
        self.clocks.start_block();
        self.shared.start_block();
        self.local.iter_mut().for_each(Vec::clear);
    }
}
