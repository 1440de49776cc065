//! The commands of queries, in a recording.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use ash::vk;

use super::{Recording, Work};
use crate::query::{ActiveQuery, Event, ResultCopy};

impl Recording {
    pub fn begin_query(&mut self, pool: vk::QueryPool, query: u32, flags: vk::QueryControlFlags, index: Option<u32>) {
        let active = ActiveQuery::new(pool, query, flags, index);
        active.start(self.current_piece());
        self.scopes.add_query(active);
    }

    pub fn end_query(&mut self, pool: vk::QueryPool, query: u32, index: Option<u32>) {
        self.current_piece();
        // One that has not begun is the program's mistake, which a validation layer below should get to see.
        let never_begun = || ActiveQuery::new(pool, query, vk::QueryControlFlags::empty(), index);
        self.scopes.take_query(pool, query).unwrap_or_else(never_begun).stop(self.pieces.current());
    }

    pub fn reset_queries(&mut self, pool: vk::QueryPool, queries: Range<u32>) {
        let piece = self.current_piece();
        // SAFETY: this is the program's own command.
        unsafe { piece.next.core.cmd_reset_query_pool(piece.handle(), pool, queries.start, queries.len() as u32) };
        self.result.query_events.push(Event::Reset(pool, queries));
    }

    pub fn copy_query_results(&mut self, copy: ResultCopy) {
        copy.record(self.current_piece());
        // A recording that is made later may split these queries. Before any kernel exists, only a buffer that is made
        // to be kept is likely to meet one. And a precaution must not itself split a query, or fail.
        let sides = &self.recorder.sides;
        let follows_dispatches = sides.shader.as_ref().is_some_and(|shader| shader.has_kernels())
            && self.recorder.queries.is_split_by_dispatches(&copy);
        let expects_cuts = follows_dispatches
            || sides.has_kernel_that_cuts.load(Relaxed)
            || (sides.profile.sides.must_cut() && self.pieces.is_reusable());
        let as_precaution = expects_cuts
            && !self.scopes.has_query()
            && !self.pieces.inherits_queries()
            && self.state.unreplayable().is_none();
        // A recording that has not kept its state cannot be cut. If a sum turns out to be short, its submission says so.
        let staged = if self.logging.is_on() { self.recorder.queries.stage(&copy, as_precaution) } else { Ok(None) };
        match staged {
            Ok(Some(staged)) => {
                staged.record_staging(self.pieces.current());
                self.result.query_events.push(Event::StagedCopy(staged.clone()));
                self.cut(Work::QueryResults(staged));
            }
            Ok(None) => self.result.query_events.push(Event::Copy(copy.pool, copy.queries)),
            Err(error) => self.fail(error),
        }
    }
}
