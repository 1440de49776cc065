//! The words for each fault that generated code finds.

use cuvee_check::{Access, Kind};
use cuvee_ptx::Space;

use super::Site;
use super::caller::Caller;
use crate::FaultKind;
use crate::fault::Failure;

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Trap,
    StackOverflow,
    StackRestore,
    IndirectCall,
    IndirectBranch,
    /// The launch's stop flag is set.
    Stopped,
}

impl Caller<'_, '_> {
    pub(super) fn explain(&self, cause: Cause, value: u64) -> Failure {
        let illegal = |detail: String| (FaultKind::IllegalAddress, detail);
        let syncs_grid = self.host.run.kernel.info().features.contains(cuvee_ptx::Features::COOPERATIVE_LAUNCH);
        match cause {
            Cause::Trap if syncs_grid && self.host.run.launch.workspace.is_none() => (
                FaultKind::Trap,
                "the kernel executed `trap`, as `grid.sync()` does outside a cooperative launch".to_owned(),
            ),
            Cause::Trap => (FaultKind::Trap, "the kernel executed `trap`".to_owned()),
            Cause::StackOverflow => {
                let (frames, calls) = (self.arena.stack_bytes, self.arena.control_bytes);
                let detail = format!("stack overflow: a thread has {frames} bytes for frames and {calls} for calls");
                (FaultKind::StackOverflow, detail)
            }
            Cause::Stopped => (FaultKind::Cancelled, "it was cancelled".to_owned()),
            Cause::StackRestore => illegal(format!("`stackrestore` to {value:#x}, which `stacksave` did not give")),
            Cause::IndirectCall => illegal(format!("indirect call to {value:#x}, which is not a function's address")),
            Cause::IndirectBranch => illegal(format!("indirect branch with index {value}, which is past its list")),
        }
    }

    pub(super) fn explain_access(&self, site: Site, address: u64, is_write: bool) -> Failure {
        let bytes = u64::from(site.bytes);
        let size = |space| self.window(space).map_or(0, |(_, size)| size);
        let shared = || format!("the block has {} bytes of shared memory", size(Space::Shared));
        let local = || format!("the thread has {} bytes of local memory", size(Space::Local));
        let near =
            |space, reach: u64| Some(address.wrapping_sub(self.window(space)?.0)).filter(|offset| *offset < reach);
        let mut kind = FaultKind::IllegalAddress;
        let (space, context) = match site.space {
            Space::Shared => ("shared ", shared()),
            Space::Local => ("local ", local()),
            Space::Param => ("parameter ", format!("the kernel has {} bytes of parameters", size(Space::Param))),
            Space::Const => ("constant ", format!("the module has {} bytes of constants", size(Space::Const))),
            _ if let Some(offset) = near(Space::Shared, self.arena.shared.0.len() as u64) => {
                ("", format!("it is shared address {offset:#x}, and {}", shared()))
            }
            _ if let Some(offset) = near(Space::Local, 2 * size(Space::Local)) => {
                ("", format!("it is local address {offset:#x}, and {}", local()))
            }
            _ => {
                let (found, context) = self.host.run.launch.memory.explain(Access { address, bytes, origin: 0 });
                kind = if found == Kind::Freed { FaultKind::Freed } else { kind };
                ("", context)
            }
        };
        let (kind, fault) =
            if address.is_multiple_of(bytes) { (kind, "out-of-bounds") } else { (FaultKind::Misaligned, "misaligned") };
        let verb = if is_write { "write" } else { "read" };
        (kind, format!("{fault} {verb} of {bytes} bytes at {space}address {address:#x}: {context}"))
    }
}
