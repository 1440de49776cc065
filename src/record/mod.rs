//! Records a command buffer, and cuts it where launches go to a side that needs a cut.

mod barriers;
mod bound_state;
mod call;
mod compute_state;
mod cut;
mod dispatches;
mod finished;
mod launch;
mod passes;
mod pending;
mod pieces;
mod queries;
mod retired;
mod scopes;
mod secondary;
mod state_log;
mod steps;
mod templates;

use std::{ffi::CStr, fmt::Display, sync::Arc};

use ash::vk;
use cuvee_ffi::commands::{Command, Commands};

pub use self::{
    barriers::{Barrier, Masks},
    call::Call,
    finished::{Cut, Finished, Work},
    passes::PassFlags,
    pieces::Pieces,
    retired::Replayed,
    scopes::Scope,
    state_log::Key,
    steps::BufferPart,
    templates::{Payload, Templates},
};
use self::{
    bound_state::{BoundState, Logging},
    compute_state::Role,
    dispatches::Dispatches,
    passes::Passes,
    pending::PendingRun,
    retired::Retired,
    scopes::OpenScopes,
};
use crate::{
    chain::{Copier, Valid},
    driver::VulkanDriver,
    error::{Context, Error, Result},
    messenger::Messengers,
    next::{Next, Piece},
    profile::Side,
    query::Queries,
    side::{Sides, shader::HeapTable},
};

/// What one device's recordings share.
pub struct Recorder {
    pub sides: Arc<Sides>,
    pub queries: Queries,
    pub templates: Templates,
    pub retired: Arc<Retired>,
    pub messengers: Arc<Messengers>,
}

impl Recorder {
    pub fn new(next: &Arc<Next>, driver: &Arc<VulkanDriver>, sides: Arc<Sides>, messengers: Arc<Messengers>) -> Self {
        let (queries, retired) = (Queries::new(next.clone(), driver.clone()), Arc::new(Retired::new(next.clone())));
        Self { sides, queries, templates: Templates::default(), retired, messengers }
    }

    /// Brings one table up to date with its descriptor heaps, or else all that recordings hold.
    pub fn read_heaps(&self, only: Option<&HeapTable>) {
        let images = self.sides.shader_images();
        images.iter().flat_map(|images| images.read_heaps(only)).for_each(|warning| self.messengers.warn(&warning));
    }
}

/// One of the program's command buffers.
pub struct CommandBuffer {
    /// From the end of its recording to its next reset. It names the recording's pieces, and so is dropped first.
    finished: Option<Finished>,
    pub recording: Recording,
}

impl CommandBuffer {
    pub fn new(recorder: Arc<Recorder>, pieces: Pieces) -> Self {
        let (pending, state, scopes, passes, result, arguments) = Default::default();
        let dispatches = recorder.sides.shader.clone().map(|side| Box::new(Dispatches::new(side)));
        let (logging, follows_dispatches) = (Logging::Off, false);
        let recording = Recording {
            pieces,
            pending,
            logging,
            dispatches,
            follows_dispatches,
            state,
            scopes,
            passes,
            result,
            recorder,
            arguments,
        };
        Self { finished: None, recording }
    }

    pub fn begin(&mut self, info: Valid<vk::CommandBufferBeginInfo>) -> vk::Result {
        self.reset();
        let Recording { pieces, passes, .. } = &mut self.recording;
        let begun = pieces.begin(info);
        passes.start(pieces.continues_pass());
        let inherited = pieces.inherited_heaps();
        self.recording.note_heaps(|heaps| *heaps = inherited);
        self.recording.logging = self.recording.choose_logging();
        begun
    }

    /// An error is the driver's, or the first of any command, which has been reported already.
    pub fn end(&mut self) -> Result<()> {
        let (finished, ended) = self.recording.finish();
        self.finished.insert(finished).error.clone().map_or(ended, Err)
    }

    /// Forgets what was recorded, and frees the later pieces.
    pub fn reset(&mut self) {
        self.finished = None;
        let Recording { pieces, pending, state, scopes, passes, result, dispatches, follows_dispatches, .. } =
            &mut self.recording;
        pieces.reset();
        pending.clear();
        dispatches.iter_mut().for_each(|dispatches| dispatches.clear());
        state.clear();
        (*scopes, *passes, *result, *follows_dispatches) = Default::default();
    }

    /// What it does when it is submitted or executed.
    pub fn finished(&self) -> Option<&Finished> {
        self.finished.as_ref()
    }
}

/// A command buffer while commands are added to it. Its parts keep their memory from one recording to the next.
pub struct Recording {
    pieces: Pieces,
    pending: PendingRun,
    logging: Logging,
    state: BoundState,
    /// On a device that has shaders.
    dispatches: Option<Box<Dispatches>>,
    /// The next command of the program's may have to end a run of them, and get its state back.
    follows_dispatches: bool,
    scopes: OpenScopes,
    passes: Passes,
    /// As far as it is known.
    result: Finished,
    pub recorder: Arc<Recorder>,
    /// Room for one launch's arguments.
    arguments: Vec<u8>,
}

impl Recording {
    pub fn next(&self) -> &Next {
        self.pieces.next()
    }

    /// The piece for the next command, with all that comes before that command in it.
    #[inline]
    pub fn current_piece(&mut self) -> Piece<'_> {
        if !self.pending.is_empty() || self.state.needs_replay() || self.follows_dispatches {
            self.catch_up();
        }
        self.pieces.current()
    }

    /// Records a command, in order after all the launches so far.
    #[inline]
    pub fn action<T>(&mut self, call: impl FnOnce(&Commands, vk::CommandBuffer) -> T) -> T {
        let piece = self.current_piece();
        call(&piece.next.commands, piece.handle())
    }

    /// Records a command that sets state. `keep` makes a copy of it for later pieces.
    #[inline]
    pub fn state<F: Call + 'static>(
        &mut self,
        keys: impl Iterator<Item = Key> + Clone,
        call: impl Call,
        keep: impl Fn(&Copier) -> F,
    ) {
        // Launches at a cut do not see Vulkan's state, so they go on waiting for more to share their cut. The command
        // reaches the piece after it from the log.
        if self.follows_dispatches && self.pending.is_empty() {
            self.restore_state();
            call(&self.next().commands, self.pieces.current().handle());
        } else if !self.pending.sides().must_cut() {
            self.action(call);
        }
        if self.logging.is_on() {
            self.state.hold(&self.recorder.retired);
            self.state.log(keys.clone(), &keep);
        }
        let role = keys.clone().next().map_or(Role::None, |key| Role::of(&key));
        if role != Role::None
            && let Some(dispatches) = &mut self.dispatches
        {
            self.state.hold(&self.recorder.retired);
            let keeps_descriptors = self.recorder.sides.profile.image_handles == Some(Side::Shader);
            dispatches.state.log(role, keeps_descriptors, keys, keep);
        }
    }

    /// Drops what a command has set, since the next one invalidates it.
    pub fn forget_state(&mut self, command: Command) {
        // Launches before this point may still need a piece with that state.
        self.current_piece();
        self.state.forget(command);
        self.dispatches.iter_mut().for_each(|dispatches| dispatches.state.forget(command));
    }

    pub fn open<F: Call + 'static>(
        &mut self,
        scope: Scope,
        name: Option<&CStr>,
        call: impl Call,
        keep: impl FnOnce(&Copier) -> F,
    ) {
        self.action(call);
        self.scopes.open(scope, name, keep);
    }

    pub fn close(&mut self, scope: Scope, call: impl Call) {
        self.action(call);
        self.scopes.close(scope);
    }

    /// Makes any later cut an error. `cause` ends the sentence "it cannot be cut after".
    pub fn forbid_cuts(&mut self, cause: String) {
        self.current_piece();
        self.state.forbid_cuts(cause);
    }

    /// Reports an error, if it is the first. The end of the recording then gives it.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        if self.result.error.is_none() {
            self.recorder.messengers.report(&error);
            self.result.error = Some(error);
        }
    }

    fn fail_if(&mut self, result: Result<()>, doing: impl Display) {
        if let Err(error) = result.context(doing) {
            self.fail(error);
        }
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        self.flush();
        self.end_dispatches();
        self.restore_state();
        self.follows_dispatches = false;
    }

    fn restore_state(&mut self) {
        self.dispatches.iter_mut().for_each(|dispatches| dispatches.restore(self.pieces.current()));
        self.state.restore(self.pieces.current());
    }

    #[inline]
    fn has_shader_kernels(&self) -> bool {
        self.recorder.sides.shader.as_ref().is_some_and(|shader| shader.has_kernels())
    }

    /// With shaders, few recordings need a cut: a secondary one for the scopes of the buffer that executes it, one that
    /// copies the results of a query which dispatches have split, and one that ends another's render pass.
    fn choose_logging(&self) -> Logging {
        let Recorder { sides, queries, .. } = &*self.recorder;
        let has_kernels = self.has_shader_kernels() && !self.pieces.continues_pass();
        if sides.profile.sides.may_cut()
            || (sides.shader.is_some() && self.pieces.inherits_scopes_of_dispatches())
            || (has_kernels && queries.any_counts_dispatches())
        {
            Logging::On
        } else if has_kernels {
            Logging::ForResumedPass
        } else {
            Logging::Off
        }
    }

    fn finish(&mut self) -> (Finished, Result<()>) {
        self.flush();
        self.end_dispatches();
        self.check_deferred_launches();
        self.dispatches.iter_mut().for_each(|dispatches| dispatches.state.clear());
        self.state.clear();
        let finished = Finished { passes: std::mem::take(&mut self.passes), ..std::mem::take(&mut self.result) };
        (finished, self.pieces.end().map_err(Error::from))
    }
}
