//! A finished recording: what its submission, or its execution in another buffer, has to do beside running its pieces.

use std::sync::Arc;

use ash::vk;

use super::passes::{Passes, Resumed};
use crate::{
    check::{Labels, Step},
    error::Error,
    query::{self, StagedCopy},
    side::{cuda, shader::HeapTable},
};

#[derive(Default)]
pub struct Finished {
    pub cuts: Vec<Cut>,
    /// In a primary buffer, pieces with the dispatches that wait for the end of the pass which it leaves suspended.
    pub after_pass: Vec<vk::CommandBuffer>,
    pub query_events: Vec<query::Event>,
    pub timestamps: Vec<(Arc<query::Timestamps>, Labels)>,
    /// Those that its launches read.
    pub heap_tables: Vec<Arc<HeapTable>>,
    /// For the checker, each with the number of cuts before it. The launches are in the cuts.
    pub(super) steps: Vec<(usize, Step)>,
    /// How it leaves the render pass, and the launches that still wait for the end of that.
    pub(super) passes: Passes,
    /// The first error of any command.
    pub(super) error: Option<Error>,
}

impl Finished {
    pub(super) fn add_heap_table(&mut self, table: &Arc<HeapTable>) {
        if !self.heap_tables.iter().rev().any(|held| Arc::ptr_eq(held, table)) {
            self.heap_tables.push(table.clone());
        }
    }

    /// Whether it ends a pass that began in another buffer, at a place where no launch can be put.
    pub fn ends_pass_without_cut(&self) -> bool {
        self.passes.resumed == Resumed::EndedWithoutCut
    }
}

pub struct Cut {
    pub work: Work,
    /// In a primary buffer, a piece that goes before the next one, but only if the work was done.
    pub after_work: Option<vk::CommandBuffer>,
    pub next_piece: vk::CommandBuffer,
}

/// What happens between two pieces.
#[derive(Clone)]
pub enum Work {
    Kernels(Arc<cuda::Run>, Labels),
    /// The host adds up the parts of queries, if there are any.
    QueryResults(Arc<StagedCopy>),
    /// A pass that began in another buffer has ended, so its launches can run here.
    PassEnd,
    /// In a secondary buffer only: a piece with a dispatch, which the executing buffer keeps out of its queries and its
    /// conditional rendering.
    Dispatch(vk::CommandBuffer),
}

impl Work {
    /// Whether this submission has to leave the queue for it.
    pub fn needs_hop(&self) -> bool {
        match self {
            Self::Kernels(..) => true,
            Self::QueryResults(staged) => staged.has_parts(),
            Self::PassEnd | Self::Dispatch(_) => false,
        }
    }
}
