//! Recorded commands, kept so that they can be recorded again.
//!
//! A kept command is a closure in an arena, beside the copies that its raw pointers lead to. It is `'static`, so it
//! borrows nothing, and the types here forget it whenever they reset its arena.

use std::ptr::NonNull;

use ash::vk;
use bumpalo::Bump;
use cuvee_ffi::commands::Commands;

use crate::{chain::Copier, next::Piece};

/// Records one command into a piece. It gives `None` if the driver lacks the command.
pub trait Call: Fn(&Commands, vk::CommandBuffer) -> Option<()> + Copy {}

impl<F: Fn(&Commands, vk::CommandBuffer) -> Option<()> + Copy> Call for F {}

type InArena = NonNull<dyn Fn(&Commands, vk::CommandBuffer) -> Option<()>>;

/// One command, or none.
#[derive(Default)]
pub struct KeptCall {
    call: Option<InArena>,
    arena: Bump,
}

impl KeptCall {
    /// Replaces the command. Gives the tag of a chained struct that could not be copied, if there was one.
    #[inline]
    pub fn set<F: Call + 'static>(&mut self, keep: impl FnOnce(&Copier) -> F) -> Option<vk::StructureType> {
        self.call = None;
        self.arena.reset();
        let copier = Copier::new(&self.arena);
        self.call = Some(NonNull::from(self.arena.alloc(keep(&copier))));
        copier.unknown()
    }

    pub fn clear(&mut self) {
        self.call = None;
    }

    pub fn replay(&self, commands: &Commands, piece: vk::CommandBuffer) {
        // SAFETY: `set` clears the pointer before it resets the arena, whose contents do not move with `self`.
        self.call.map(|call| unsafe { call.as_ref() }(commands, piece));
    }
}

/// Commands in one arena, each with a tag of the owner's.
#[derive(Default)]
pub struct KeptCalls<Tag> {
    calls: Vec<(Tag, InArena)>,
    arena: Bump,
}

impl<Tag: Copy> KeptCalls<Tag> {
    #[inline]
    pub fn push<F: Call + 'static>(&mut self, tag: Tag, keep: impl FnOnce(&Copier) -> F) {
        let call = self.arena.alloc(keep(&Copier::new(&self.arena)));
        self.calls.push((tag, NonNull::from(call)));
    }

    pub fn last_tag(&self) -> Option<Tag> {
        self.calls.last().map(|&(tag, _)| tag)
    }

    /// Each tag, with a function that records its command.
    pub fn iter(&self) -> impl Iterator<Item = (Tag, impl Fn(Piece))> {
        self.calls.iter().map(|(tag, call)| {
            // SAFETY: `clear` drops the pointers before it resets the arena, and cannot run while `self` is borrowed.
            let call = unsafe { call.as_ref() };
            (*tag, move |piece: Piece| _ = call(&piece.next.commands, piece.handle()))
        })
    }

    pub fn clear(&mut self) {
        self.calls.clear();
        self.arena.reset();
    }
}
