//! Launches that are dispatches of translated shaders. They are recorded at once, and the program must not notice.
//!
//! A launch has no pipeline stage, so the program's barriers and semaphores may name any. Barriers of the layer's own
//! therefore order a run of dispatches against all that comes before and after it, and the program's dependencies chain
//! with those. So the program's plain barriers within a run need only order the dispatches, and a full barrier of its own
//! just before the run takes the place of the layer's.

use std::sync::Arc;

use ash::vk;

use super::{
    Barrier, Finished, Pieces, Recorder, Recording, Work,
    barriers::{Reach, after_launches, before_launches, between_launches},
    call::Call,
    compute_state::ComputeState,
    scopes::OpenScopes,
};
use crate::{
    error::{Error, Result},
    kernel::Kernel,
    launch::Launch,
    next::Piece,
    profile::{Side, SideSet},
    query::Timestamps,
    side::shader::{BoundHeaps, Clobbered, Dispatcher, Prepared, ShaderSide},
    trace::Track,
};

/// What a recording keeps on a device that has shaders.
pub struct Dispatches {
    pub state: ComputeState,
    pub heaps: BoundHeaps,
    dispatcher: Dispatcher,
    next_barrier: NextBarrier,
    /// Conditional rendering and statistics queries are closed, for the run under way.
    has_lifted_scopes: bool,
    /// The barrier that ends the run must reach the host: the program has asked for that, or a kernel may have left reports.
    is_read_by_host: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NextBarrier {
    /// A dispatch needs a barrier before it.
    BeforeRun,
    /// No barrier is needed, whatever comes next.
    None,
    /// There are dispatches that later commands do not wait for yet.
    AfterRun,
    /// The same, and the program has put a barrier after them, so the next dispatch must wait too.
    WithinRun,
}

impl Dispatches {
    pub fn new(side: Arc<ShaderSide>) -> Self {
        let (state, dispatcher) = (ComputeState::default(), Dispatcher::new(side));
        let heaps = BoundHeaps::default();
        Self {
            state,
            heaps,
            dispatcher,
            next_barrier: NextBarrier::BeforeRun,
            has_lifted_scopes: false,
            is_read_by_host: false,
        }
    }

    pub fn clear(&mut self) {
        self.state.clear();
        self.heaps = BoundHeaps::default();
        self.dispatcher.clear();
        (self.next_barrier, self.has_lifted_scopes, self.is_read_by_host) = (NextBarrier::BeforeRun, false, false);
    }

    #[inline]
    fn prepare(&mut self, pieces: &Pieces, launch: &Launch<Kernel>) -> Result<Prepared> {
        if let Some(obstacle) = pieces.obstacle_to_dispatches() {
            return Err(Error::refused(format_args!("it runs as a compute shader, but {obstacle}")));
        }
        if let Some(unknown) = self.state.unknown() {
            return Err(Error::refused(format_args!(
                "it would overwrite state that was set with {unknown}, which is newer than this Cuvee"
            )));
        }
        self.dispatcher.prepare(launch.kernel.as_shader()?, &launch.geometry, launch.arguments, launch.heap_table)
    }

    /// Records the dispatch, between timestamps if there is a trace.
    #[inline]
    fn record(
        &mut self,
        piece: Piece,
        prepared: &Prepared,
        launch: &Launch<Kernel>,
        (recorder, scopes): (&Recorder, &OpenScopes),
        result: &mut Finished,
    ) -> Clobbered {
        let named = || vec![(launch.kernel.name().to_owned(), launch.geometry)];
        let start = || Timestamps::start(&recorder.queries, piece, Track::Shader, named());
        let timestamps = recorder.sides.profile.times_launches().then(start).flatten();
        let clobbered = self.dispatcher.record(piece, prepared, &launch.geometry, launch.arguments);
        if let Some(timestamps) = timestamps {
            timestamps.mark(piece, 1);
            result.timestamps.push((Arc::new(timestamps), scopes.labels()));
        }
        clobbered
    }

    fn is_under_way(&self) -> bool {
        matches!(self.next_barrier, NextBarrier::AfterRun | NextBarrier::WithinRun)
    }

    /// Makes all later commands wait for the dispatches so far.
    fn settle(&mut self, piece: Piece) {
        if self.is_under_way() {
            after_launches(piece, std::mem::take(&mut self.is_read_by_host));
            self.next_barrier = NextBarrier::None;
        }
    }

    /// Gives the program its state back.
    pub fn restore(&mut self, piece: Piece) {
        self.state.restore(piece);
        self.dispatcher.forget_bindings();
    }
}

impl Recording {
    /// Notes a heap that the program binds.
    pub fn note_heaps(&mut self, change: impl FnOnce(&mut BoundHeaps)) {
        if let Some(dispatches) = &mut self.dispatches {
            change(&mut dispatches.heaps);
        }
    }

    /// The launch's [`Launch::heap_table`], which each submission of this recording fills.
    #[inline]
    pub(super) fn heap_table(&mut self, kernel: &Kernel, sides: SideSet) -> Result<u64> {
        let Some(dispatches) = self.dispatches.as_ref().filter(|_| sides.contains(Side::Shader)) else { return Ok(0) };
        let Some(table) = kernel.as_shader()?.heap_table(dispatches.heaps)? else { return Ok(0) };
        self.result.add_heap_table(&table);
        Ok(table.address())
    }

    #[inline]
    pub(super) fn dispatch(&mut self, launch: Launch<Kernel>) -> Result<()> {
        if !self.pending.is_empty() {
            self.flush();
        }
        // Only the buffer that has opened a scope can close it, so that one executes the dispatch as a piece by itself.
        if self.pieces.inherits_scopes_of_dispatches() {
            self.end_dispatches();
            let aside = self.dispatch_aside(launch)?;
            self.cut(Work::Dispatch(aside));
            return Ok(());
        }
        let (dispatches, piece) = (self.dispatches.as_mut().ok_or_else(no_shaders)?, self.pieces.current());
        let prepared = dispatches.prepare(&self.pieces, &launch)?;
        if !dispatches.has_lifted_scopes {
            self.scopes.lift_for_dispatches(piece, &self.recorder.queries)?;
            dispatches.has_lifted_scopes = true;
        }
        match dispatches.next_barrier {
            NextBarrier::BeforeRun => before_launches(piece),
            NextBarrier::WithinRun => between_launches(piece),
            NextBarrier::None | NextBarrier::AfterRun => {}
        }
        let clobbered = dispatches.record(piece, &prepared, &launch, (&self.recorder, &self.scopes), &mut self.result);
        dispatches.state.clobbered |= clobbered;
        dispatches.is_read_by_host |= prepared.reports;
        (dispatches.next_barrier, self.follows_dispatches) = (NextBarrier::AfterRun, true);
        Ok(())
    }

    /// Records a whole piece that holds one dispatch, which is ordered against everything.
    #[cold]
    pub(super) fn dispatch_aside(&mut self, launch: Launch<Kernel>) -> Result<vk::CommandBuffer> {
        let dispatches = self.dispatches.as_mut().ok_or_else(no_shaders)?;
        let prepared = dispatches.prepare(&self.pieces, &launch)?;
        Ok(self.pieces.record_aside(|piece| {
            dispatches.dispatcher.forget_bindings();
            before_launches(piece);
            dispatches.record(piece, &prepared, &launch, (&self.recorder, &self.scopes), &mut self.result);
            after_launches(piece, prepared.reports);
            dispatches.dispatcher.forget_bindings();
        })?)
    }

    /// Records a barrier of the program's, on a device that has kernels to dispatch.
    #[inline]
    pub(super) fn barrier_among_dispatches(&mut self, barrier: Barrier, call: impl Call) {
        if !barrier.is_plain || !self.pending.is_empty() {
            self.current_piece();
        }
        self.logging.pass_is_over();
        let (Some(dispatches), piece) = (&mut self.dispatches, self.pieces.current()) else { return };
        if dispatches.is_under_way() && !barrier.starts_at_host() {
            dispatches.is_read_by_host |= barrier.reaches_host();
            dispatches.next_barrier = NextBarrier::WithinRun;
            return;
        }
        dispatches.settle(piece);
        call(&piece.next.commands, piece.handle());
        if barrier.reach == Reach::Everything {
            (dispatches.next_barrier, self.follows_dispatches) = (NextBarrier::None, true);
        }
    }

    /// Ends the run of dispatches, if there is one, but leaves the program's state for [`Dispatches::restore`].
    pub(super) fn end_dispatches(&mut self) {
        let (Some(dispatches), piece) = (&mut self.dispatches, self.pieces.current()) else { return };
        dispatches.settle(piece);
        dispatches.next_barrier = NextBarrier::BeforeRun;
        dispatches.dispatcher.forget_bindings();
        if std::mem::take(&mut dispatches.has_lifted_scopes) {
            self.scopes.restore_after_dispatches(piece, &mut self.result.query_events);
        }
    }

    /// Takes a command that Cuvee does not know. Only its name tells whether a dispatch could undo it.
    pub fn note_newer_command(&mut self, name: &str) {
        self.forbid_cuts(format!("{name}, which is newer than this Cuvee"));
        if name.starts_with("vkCmdBind") || name.starts_with("vkCmdPush") || name.contains("Descriptor") {
            self.dispatches.iter_mut().for_each(|dispatches| dispatches.state.note_unknown(name));
        }
    }

    /// Makes the next dispatch wait for all before it.
    pub(super) fn order_dispatches(&mut self) {
        self.dispatches.iter_mut().for_each(|dispatches| dispatches.settle(self.pieces.current()));
    }

    /// Executes the piece of a secondary buffer's that holds a dispatch, outside this buffer's scopes.
    pub(super) fn execute_dispatch(&mut self, aside: vk::CommandBuffer) {
        self.current_piece();
        if self.pieces.inherits_scopes_of_dispatches() {
            return self.cut(Work::Dispatch(aside));
        }
        let piece = self.pieces.current();
        let lifted = self.scopes.lift_for_dispatches(piece, &self.recorder.queries).map(|()| {
            // SAFETY: the piece began as the secondary buffer that the program is executing here.
            unsafe { piece.next.core.cmd_execute_commands(piece.handle(), &[aside]) };
            self.scopes.restore_after_dispatches(piece, &mut self.result.query_events);
        });
        self.fail_if(lifted, "executing a launch");
    }
}

#[cold]
fn no_shaders() -> Error {
    Error::refused("the device has no shaders")
}
