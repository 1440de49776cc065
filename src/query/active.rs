//! A query between its begin and its end, which a cut moves on to a hidden query.

use std::sync::Arc;

use ash::vk::{self, Handle};

use super::{Event, Hidden, Queries};
use crate::{error::Result, next::Piece};

pub struct ActiveQuery {
    pool: vk::QueryPool,
    query: u32,
    flags: vk::QueryControlFlags,
    /// The stream, if it began with `vkCmdBeginQueryIndexedEXT`.
    index: Option<u32>,
    /// What counts for it now, after a cut.
    hidden: Option<Arc<Hidden>>,
}

/// The hidden query that an active one goes on in.
pub struct Continuation(Arc<Hidden>);

impl ActiveQuery {
    pub fn new(pool: vk::QueryPool, query: u32, flags: vk::QueryControlFlags, index: Option<u32>) -> Self {
        Self { pool, query, flags, index, hidden: None }
    }

    pub fn is(&self, pool: vk::QueryPool, query: u32) -> bool {
        (self.pool, self.query) == (pool, query)
    }

    pub fn counts_dispatches(&self, queries: &Queries) -> bool {
        queries.counts_dispatches(self.pool)
    }

    pub fn start(&self, piece: Piece) {
        let (commands, (pool, query), flags) = (&piece.next.commands, self.counter(), self.flags.as_raw());
        // SAFETY: this is the program's own command, or the same for a hidden query of the same kind that has been reset.
        unsafe {
            match self.index {
                Some(index) => {
                    commands.begin_query_indexed_ext.map(|call| call(piece.handle(), pool, query, flags, index))
                }
                None => commands.begin_query.map(|call| call(piece.handle(), pool, query, flags)),
            };
        }
    }

    pub fn stop(&self, piece: Piece) {
        let (commands, (pool, query)) = (&piece.next.commands, self.counter());
        // SAFETY: the query is active in this piece.
        unsafe {
            match self.index {
                Some(index) => commands.end_query_indexed_ext.map(|call| call(piece.handle(), pool, query, index)),
                None => commands.end_query.map(|call| call(piece.handle(), pool, query)),
            };
        }
        // A hidden query begins at a cut, so it ends outside a render pass, where results may be copied.
        if let Some(hidden) = &self.hidden {
            hidden.saving().record(piece);
            piece.full_barrier();
        }
    }

    pub fn continuation(&self, queries: &Queries) -> Result<Continuation> {
        queries.continuation(self.pool).map(Continuation)
    }

    /// Stops counting, at the end of a piece.
    pub fn suspend(&self, piece: Piece, Continuation(hidden): &Continuation) {
        // The reset comes first, so that whoever sees this part available cannot then read a stale next part.
        // SAFETY: the hidden query is not active, and a piece ends outside any render pass.
        unsafe { piece.next.core.cmd_reset_query_pool(piece.handle(), hidden.pool, 0, 1) };
        self.stop(piece);
    }

    /// Goes on counting, at the start of the next piece.
    pub fn resume(&mut self, piece: Piece, Continuation(hidden): Continuation) -> Event {
        self.hidden = Some(hidden.clone());
        self.start(piece);
        Event::Continue(self.pool, self.query, hidden)
    }

    fn counter(&self) -> (u64, u32) {
        self.hidden.as_ref().map_or((self.pool.as_raw(), self.query), |hidden| (hidden.pool.as_raw(), 0))
    }
}
