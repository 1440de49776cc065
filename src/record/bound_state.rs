//! The state that a recording's commands have set, which each new piece has to be given again.

use std::sync::Arc;

use cuvee_ffi::commands::Command;

use super::{
    call::Call,
    retired::{Hold, Retired},
    state_log::{Key, StateLog},
};
use crate::{chain::Copier, next::Piece};

/// Whether a recording logs its state, without which it cannot be cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logging {
    Off,
    /// It may resume a pass whose launches wait in another buffer, and would then be cut where that pass ends.
    ForResumedPass,
    On,
}

impl Logging {
    #[inline]
    pub fn is_on(self) -> bool {
        self != Self::Off
    }

    /// Nothing may come between the parts of a pass, so a buffer can resume another's only with its first commands.
    #[inline]
    pub fn pass_is_over(&mut self) {
        if *self == Self::ForResumedPass {
            *self = Self::Off;
        }
    }
}

#[derive(Default)]
pub struct BoundState {
    log: StateLog,
    /// The current piece has not been given the logged state yet.
    needs_replay: bool,
    /// Names something that was recorded, and whose effect a cut would lose.
    unreplayable: Option<String>,
    /// Keeps the layouts and templates that the log names.
    hold: Option<Hold>,
}

impl BoundState {
    #[inline]
    pub fn log<F: Call + 'static>(&mut self, keys: impl Iterator<Item = Key> + Clone, keep: impl FnOnce(&Copier) -> F) {
        if let Some(unknown) = self.log.add(keys, keep) {
            let struct_type = unknown.as_raw();
            self.forbid_cuts(format!("a state command with the struct {struct_type}, which is newer than this Cuvee"));
        }
    }

    /// From now on, a kept command may name a layout or a template.
    #[inline]
    pub fn hold(&mut self, retired: &Arc<Retired>) {
        self.hold.get_or_insert_with(|| retired.hold());
    }

    pub fn forget(&mut self, command: Command) {
        self.log.forget(command);
    }

    /// `cause` ends the sentence "it cannot be cut after".
    #[cold]
    pub fn forbid_cuts(&mut self, cause: String) {
        self.unreplayable.get_or_insert(cause);
    }

    pub fn unreplayable(&self) -> Option<&str> {
        self.unreplayable.as_deref()
    }

    /// A new piece has begun, with no state. Replaying waits for its first command, since it may get none.
    pub fn invalidate(&mut self) {
        self.needs_replay = true;
    }

    #[inline]
    pub fn needs_replay(&self) -> bool {
        self.needs_replay
    }

    /// Gives the piece the logged state, if it lacks it.
    pub fn restore(&mut self, piece: Piece) {
        if std::mem::take(&mut self.needs_replay) {
            self.log.replay(&piece.next.commands, piece.handle());
        }
    }

    pub fn clear(&mut self) {
        self.log.clear();
        (self.needs_replay, self.unreplayable, self.hold) = (false, None, None);
    }
}
