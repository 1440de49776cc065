//! The part of the program's state that a translated kernel's dispatch overwrites, kept so that it can be set again.
//!
//! A device with shaders keeps this in every recording, since its first kernel may be made at any time. So it is as
//! little as can be: commands that only concern drawing are not copied.

use std::fmt::Display;

use ash::vk;
use cuvee_ffi::commands::Command;

use super::{
    call::{Call, KeptCall},
    state_log::{Key, StateLog},
};
use crate::{chain::Copier, next::Piece, side::shader::Clobbered};

const COMPUTE_POINT: u32 = vk::PipelineBindPoint::COMPUTE.as_raw() as u32;
const COMPUTE_STAGE: u32 = vk::ShaderStageFlags::COMPUTE.as_raw();

/// What a state command has to do with a dispatch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    None,
    Pipeline,
    PushConstants,
    /// Binds a descriptor heap, or pushes data for it. That unbinds all other descriptors and push constants, and each
    /// of those unbinds the heaps.
    Heaps,
    /// Descriptors, for these stages.
    Descriptors(Stages),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stages {
    Compute,
    Others,
    Both,
}

impl Role {
    /// For a generated hook, this comes down to one comparison or none.
    #[inline(always)]
    pub fn of(key: &Key) -> Self {
        let ([first, second, _], mask) = (key.selectors(), key.mask());
        let at_point = |point| Self::Descriptors(if point == COMPUTE_POINT { Stages::Compute } else { Stages::Others });
        let for_stages = |stages: u32| {
            Self::Descriptors(match stages {
                COMPUTE_STAGE => Stages::Compute,
                _ if stages & COMPUTE_STAGE == 0 => Stages::Others,
                _ => Stages::Both,
            })
        };
        match key.command() {
            Command::BindPipeline if first == COMPUTE_POINT => Self::Pipeline,
            Command::BindShadersEXT if second == COMPUTE_STAGE => Self::Pipeline,
            Command::PushConstants | Command::PushConstants2 => Self::PushConstants,
            Command::BindResourceHeapEXT | Command::BindSamplerHeapEXT | Command::PushDataEXT => Self::Heaps,
            Command::BindDescriptorSets
            | Command::PushDescriptorSet
            | Command::SetDescriptorBufferOffsetsEXT
            | Command::BindDescriptorBufferEmbeddedSamplersEXT => at_point(first),
            Command::PushDescriptorSet2 => for_stages(first),
            Command::BindDescriptorSets2
            | Command::SetDescriptorBufferOffsets2EXT
            | Command::BindDescriptorBufferEmbeddedSamplers2EXT => for_stages(mask),
            // Some drivers leave the mode of descriptor buffers when a set is bound.
            Command::BindDescriptorBuffersEXT => Self::Descriptors(Stages::Both),
            _ => Self::None,
        }
    }
}

#[derive(Default)]
pub struct ComputeState {
    pipeline: KeptCall,
    /// Push constants, or else heaps and their data.
    constants: StateLog,
    uses_heaps: bool,
    descriptors: StateLog,
    /// A kept command binds descriptors for drawing too. Its replay must be followed by that of later ones which do.
    keeps_other_descriptors: bool,
    /// Names something that has set state which could not be kept.
    unknown: Option<String>,
    pub clobbered: Clobbered,
}

impl ComputeState {
    /// `keeps_descriptors` says whether the device's dispatches may bind any.
    #[inline]
    pub fn log<F: Call + 'static>(
        &mut self,
        role: Role,
        keeps_descriptors: bool,
        keys: impl Iterator<Item = Key> + Clone,
        keep: impl FnOnce(&Copier) -> F,
    ) {
        if !matches!(role, Role::None | Role::Pipeline) && self.uses_heaps != (role == Role::Heaps) {
            self.constants.clear();
            self.descriptors.clear();
            (self.uses_heaps, self.keeps_other_descriptors) = (role == Role::Heaps, false);
        }
        let unknown = match role {
            Role::None => None,
            Role::Pipeline => self.pipeline.set(keep),
            Role::PushConstants | Role::Heaps => self.constants.add(keys, keep),
            Role::Descriptors(stages) => {
                self.keeps_other_descriptors |= stages == Stages::Both;
                let is_kept = keeps_descriptors && (stages == Stages::Compute || self.keeps_other_descriptors);
                if is_kept { self.descriptors.add(keys, keep) } else { None }
            }
        };
        if let Some(tag) = unknown {
            self.note_unknown(format_args!("the struct {}", tag.as_raw()));
        }
    }

    #[cold]
    pub fn note_unknown(&mut self, what: impl Display) {
        self.unknown.get_or_insert_with(|| what.to_string());
    }

    pub fn forget(&mut self, command: Command) {
        self.descriptors.forget(command);
    }

    #[inline]
    pub fn unknown(&self) -> Option<&str> {
        self.unknown.as_deref()
    }

    /// Sets again what has been clobbered.
    pub fn restore(&mut self, piece: Piece) {
        let (clobbered, commands) = (std::mem::take(&mut self.clobbered), &piece.next.commands);
        if clobbered.contains(Clobbered::PIPELINE) {
            self.pipeline.replay(commands, piece.handle());
        }
        if clobbered.contains(Clobbered::DESCRIPTORS) {
            self.descriptors.replay(commands, piece.handle());
        }
        if clobbered.contains(Clobbered::PUSH_CONSTANTS)
            || (self.uses_heaps && clobbered.contains(Clobbered::DESCRIPTORS))
        {
            self.constants.replay(commands, piece.handle());
        }
    }

    pub fn clear(&mut self) {
        self.pipeline.clear();
        self.constants.clear();
        self.descriptors.clear();
        (self.uses_heaps, self.keeps_other_descriptors, self.unknown, self.clobbered) = Default::default();
    }
}
