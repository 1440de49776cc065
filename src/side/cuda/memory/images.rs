//! The allocations that images lie in. On a GPU, CUDA imports them a second time, since an array cannot be mapped from
//! a range of addresses.

use std::sync::Arc;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};

use super::{AllocationRequest, Memories, Source};
use crate::{
    error::{Error, Result},
    profile::Sharing,
    side::cuda::{api::ExternalMemory, session::Session},
};

/// An allocation that has no address in CUDA, or has no array yet, but can be exported.
pub(super) struct Exportable {
    size: u64,
    dedicated: bool,
    import: Option<Arc<ExternalMemory>>,
}

/// CUDA's side of an allocation.
pub enum Backing {
    Host { address: u64 },
    External(Arc<ExternalMemory>),
}

impl Memories {
    /// Allocates GPU memory that needs no address in CUDA, exportable if it and the image that it is for can be.
    pub(super) fn allocate_for_images(
        &self,
        request: &AllocationRequest,
        suits_image: bool,
    ) -> Result<vk::DeviceMemory> {
        let exported = request.exported_types;
        let can_export = suits_image
            && request.dedicated_buffer.is_none()
            && request.imported_pointer.is_none()
            && !request.imports_descriptor
            && (exported.is_empty() || exported.contains(HandleType::OPAQUE_FD));
        if can_export {
            let mut draft = request.draft()?;
            draft.chain.get_or_add::<vk::ExportMemoryAllocateInfo>().handle_types |= HandleType::OPAQUE_FD;
            if let Ok(memory) = self.retry_when_full(|| draft.allocate(&self.next)) {
                let exportable =
                    Exportable { size: draft.size, dedicated: request.dedicated_image.is_some(), import: None };
                self.state.lock().exportable.insert(memory, exportable);
                return Ok(memory);
            }
        }
        request.allocate(&self.next)
    }

    /// Imports the allocation if need be. An error's message ends a sentence about the image.
    pub(in crate::side::cuda) fn backing(&self, session: &Arc<Session>, memory: vk::DeviceMemory) -> Result<Backing> {
        self.share_with(session)?;
        let mut state = self.state.lock();
        match state.shared.get(&memory).map(|shared| (&shared.source, shared.address, shared.size)) {
            Some((Source::Exported { .. }, _, size)) => {
                state.exportable.entry(memory).or_insert(Exportable { size, dedicated: false, import: None });
            }
            Some((_, address, _)) if self.profile.sharing == Some(Sharing::Host) => {
                return Ok(Backing::Host { address });
            }
            _ => {}
        }
        let Some(Exportable { size, dedicated, import }) = state.exportable.get_mut(&memory) else {
            return Err(Error::refused(
                "its memory cannot be shared with CUDA: it is imported, exported as another type, or not exportable",
            ));
        };
        let import = match import {
            Some(import) => import,
            None => import.insert(Arc::new(ExternalMemory::import(
                &session.context,
                self.export(memory)?,
                *size,
                *dedicated,
            )?)),
        };
        Ok(Backing::External(import.clone()))
    }
}
