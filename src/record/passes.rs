//! Render passes and video scopes, inside which a command buffer cannot be cut. Launches in one wait for its end.

use cuvee_ffi::commands::Commands;

use super::{Barrier, Recording, Work, call::Call};
use crate::{
    chain::Copier,
    error::Error,
    kernel::Kernel,
    launch::{Launch, Launches},
    next::full_barrier,
    profile::{Side, SideSet},
};

#[derive(Clone, Copy, Default)]
pub struct PassFlags {
    pub resumes: bool,
    pub suspends: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pass {
    #[default]
    Outside,
    Inside {
        suspends: bool,
    },
    /// Nothing may be recorded until the pass resumes.
    Suspended,
}

/// A buffer's dealings with a pass that was suspended before it, and whose launches are waiting elsewhere.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Resumed {
    #[default]
    None,
    Open,
    /// The pass has ended, and there is a cut at that point.
    EndedAtCut,
    /// The pass has ended where no cut was possible.
    EndedWithoutCut,
}

#[derive(Default)]
pub struct Passes {
    pub now: Pass,
    /// Whether any command has begun or ended a pass.
    pub has_changed: bool,
    pub resumed: Resumed,
    pub deferred: Deferred,
}

/// Launches from inside a pass, each with the sides that can run it.
#[derive(Default)]
pub struct Deferred {
    launches: Launches<Kernel>,
    sides: Vec<SideSet>,
}

impl Deferred {
    pub fn push(&mut self, launch: Launch<Kernel>, sides: SideSet) {
        self.launches.push(launch);
        self.sides.push(sides);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Launch<'_, Kernel>, SideSet)> {
        self.launches.iter().zip(self.sides.iter().copied())
    }

    fn is_empty(&self) -> bool {
        self.sides.is_empty()
    }
}

impl Passes {
    pub fn start(&mut self, continues_pass: bool) {
        self.now = if continues_pass { Pass::Inside { suspends: false } } else { Pass::Outside };
    }
}

impl Recording {
    pub fn begin_pass(&mut self, PassFlags { resumes, suspends }: PassFlags, call: impl Call) {
        self.action(call);
        if resumes && self.may_end_anothers_pass() {
            self.passes.resumed = Resumed::Open;
        }
        self.set_pass(Pass::Inside { suspends });
    }

    pub fn end_pass(&mut self, call: impl Call) {
        self.action(call);
        let suspends = self.passes.now == (Pass::Inside { suspends: true });
        self.set_pass(if suspends { Pass::Suspended } else { Pass::Outside });
    }

    pub(super) fn set_pass(&mut self, pass: Pass) {
        (self.passes.now, self.passes.has_changed) = (pass, true);
        // A pass has dependencies of its own, which may order what is around it.
        self.note_barrier();
        if pass != Pass::Outside {
            return;
        }
        if self.passes.resumed == Resumed::Open {
            self.passes.resumed = Resumed::EndedWithoutCut;
            if self.logging.is_on() && self.state.unreplayable().is_none() {
                self.passes.resumed = Resumed::EndedAtCut;
                self.cut(Work::PassEnd);
            }
        }
        self.logging.pass_is_over();
        if !self.passes.deferred.is_empty() {
            self.release_deferred();
        }
    }

    /// Whether launches may be waiting elsewhere for the end of a pass that this buffer resumes next. Only dispatches can
    /// wait for another primary buffer.
    pub(super) fn may_end_anothers_pass(&self) -> bool {
        !self.passes.has_changed && (self.pieces.is_secondary() || self.dispatches.is_some())
    }

    pub(super) fn launch_in_pass(&mut self, launch: Launch<Kernel>, sides: SideSet) {
        // A pass that suspends may never end in this buffer, and the driver can launch inside it.
        let goes_inside = self.passes.now == (Pass::Inside { suspends: true })
            && sides.contains(Side::Native)
            && self.passes.deferred.is_empty()
            && !self.scopes.has_condition();
        if !goes_inside {
            return self.passes.deferred.push(launch, sides);
        }
        let Launch { kernel, geometry, arguments, .. } = launch;
        let launched = kernel.launch_natively(self.current_piece(), geometry, arguments);
        self.fail_if(launched, format_args!("launch of `{}`", kernel.name()));
    }

    /// The launches from inside a pass run after it, each wholly ordered, since its barriers stay behind in it.
    fn release_deferred(&mut self) {
        // SAFETY: a pending run is recorded outside any pass.
        let barrier = |_: &Copier| |commands: &Commands, piece| unsafe { full_barrier(commands, piece) };
        for (launch, sides) in std::mem::take(&mut self.passes.deferred).iter() {
            match sides.contains(Side::Shader) {
                true => self.order_dispatches(),
                false => self.pending.add_barrier(Barrier::FULL, barrier),
            }
            self.add_launch(launch, sides);
        }
        if !self.pending.is_empty() {
            self.pending.add_barrier(Barrier::FULL, barrier);
        }
    }

    /// At the end of a recording, a secondary buffer inside a pass may leave launches for another buffer to run. Any
    /// buffer may leave dispatches, which a primary one records now, for its submission to put in their place.
    pub(super) fn check_deferred_launches(&mut self) {
        if self.pieces.continues_pass() {
            return;
        }
        if self.passes.deferred.sides.iter().any(|sides| !sides.contains(Side::Shader)) {
            return self.refuse_deferred("which is in another command buffer");
        }
        if !self.pieces.is_secondary() {
            for (launch, _) in std::mem::take(&mut self.passes.deferred).iter() {
                let name = launch.kernel.name();
                let recorded = self.dispatch_aside(launch).map(|aside| self.result.after_pass.push(aside));
                self.fail_if(recorded, format_args!("launch of `{name}`"));
            }
        }
    }

    /// `why` ends a sentence about the end of the pass.
    pub(super) fn refuse_deferred(&mut self, why: &str) {
        let first = self.passes.deferred.iter().next().map(|(launch, _)| launch.kernel.name().to_owned());
        if let Some(name) = first {
            let message = format!("launch of `{name}`: it must wait for the end of its suspended render pass, {why}");
            self.fail(Error::refused(message));
        }
    }
}
