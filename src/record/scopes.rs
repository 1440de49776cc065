//! Stretches of commands that cannot span two command buffers, so that a cut closes them and opens them again.

use std::{ffi::CStr, sync::Arc};

use ash::vk;

use super::call::{Call, KeptCall};
use crate::{
    chain::Copier,
    check::Labels,
    error::Result,
    next::Piece,
    query::{ActiveQuery, Continuation, Event, Queries},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Condition,
    Label,
    Marker,
}

#[derive(Default)]
pub struct OpenScopes {
    /// Each with the command that opened it and a label's name, the outermost first.
    nested: Vec<(Scope, KeptCall, Option<Arc<str>>)>,
    queries: Vec<ActiveQuery>,
    /// The queries that are closed for a run of dispatches, by index.
    paused: Vec<(usize, Continuation)>,
}

impl OpenScopes {
    pub fn open<F: Call + 'static>(&mut self, scope: Scope, name: Option<&CStr>, keep: impl FnOnce(&Copier) -> F) {
        let mut call = KeptCall::default();
        call.set(keep);
        self.nested.push((scope, call, name.map(|name| name.to_string_lossy().into())));
    }

    pub fn labels(&self) -> Labels {
        self.nested.iter().filter_map(|open| open.2.clone()).collect()
    }

    pub fn close(&mut self, scope: Scope) {
        // A label may have been opened in an earlier command buffer.
        if let Some(index) = self.nested.iter().rposition(|open| open.0 == scope) {
            self.nested.remove(index);
        }
    }

    pub fn has_condition(&self) -> bool {
        self.nested.iter().any(|open| open.0 == Scope::Condition)
    }

    pub fn has_query(&self) -> bool {
        !self.queries.is_empty()
    }

    pub fn add_query(&mut self, query: ActiveQuery) {
        self.queries.push(query);
    }

    pub fn take_query(&mut self, pool: vk::QueryPool, query: u32) -> Option<ActiveQuery> {
        let index = self.queries.iter().position(|active| active.is(pool, query))?;
        Some(self.queries.remove(index))
    }

    /// What each active query will go on in, after a cut.
    pub fn continuations(&self, queries: &Queries) -> Result<Vec<Continuation>> {
        self.queries.iter().map(|active| active.continuation(queries)).collect()
    }

    /// Closes everything, at the end of a piece.
    pub fn suspend(&self, piece: Piece, continuations: &[Continuation]) {
        self.queries.iter().zip(continuations).for_each(|(active, continuation)| active.suspend(piece, continuation));
        self.lift(piece, |_| true);
    }

    /// Opens everything again, at the start of the next piece.
    pub fn resume(&mut self, piece: Piece, continuations: Vec<Continuation>, events: &mut Vec<Event>) {
        self.restore(piece, |_| true);
        let resumed = self.queries.iter_mut().zip(continuations);
        events.extend(resumed.map(|(active, continuation)| active.resume(piece, continuation)));
    }

    /// Runs `record` with conditional rendering closed.
    pub fn without_condition<T>(&self, piece: Piece, record: impl FnOnce() -> T) -> T {
        self.lift(piece, |scope| scope == Scope::Condition);
        let result = record();
        self.restore(piece, |scope| scope == Scope::Condition);
        result
    }

    /// Closes conditional rendering, and the queries that would count a dispatch. On an error nothing is closed.
    pub fn lift_for_dispatches(&mut self, piece: Piece, queries: &Queries) -> Result<()> {
        let counting = self.queries.iter().enumerate().filter(|(_, active)| active.counts_dispatches(queries));
        self.paused =
            counting.map(|(index, active)| Ok((index, active.continuation(queries)?))).collect::<Result<_>>()?;
        self.paused.iter().for_each(|(index, continuation)| self.queries[*index].suspend(piece, continuation));
        self.lift(piece, |scope| scope == Scope::Condition);
        Ok(())
    }

    pub fn restore_after_dispatches(&mut self, piece: Piece, events: &mut Vec<Event>) {
        self.restore(piece, |scope| scope == Scope::Condition);
        events
            .extend(self.paused.drain(..).map(|(index, continuation)| self.queries[index].resume(piece, continuation)));
    }

    fn lift(&self, piece: Piece, wanted: fn(Scope) -> bool) {
        let commands = &piece.next.commands;
        for (scope, ..) in self.nested.iter().rev().filter(|open| wanted(open.0)) {
            let close = match scope {
                Scope::Condition => commands.end_conditional_rendering_ext,
                Scope::Label => commands.end_debug_utils_label_ext,
                Scope::Marker => commands.debug_marker_end_ext,
            };
            // SAFETY: the scope is open in this piece, and is the innermost of its kind.
            close.inspect(|close| unsafe { close(piece.handle()) });
        }
    }

    fn restore(&self, piece: Piece, wanted: fn(Scope) -> bool) {
        for (_, open, _) in self.nested.iter().filter(|open| wanted(open.0)) {
            open.replay(&piece.next.commands, piece.handle());
        }
    }
}
