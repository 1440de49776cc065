//! Makes memory that Vulkan owns visible to kernels.

use std::{
    os::fd::{AsRawFd, BorrowedFd},
    sync::Arc,
};

use cudarc::driver::sys::{
    CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUmemAccess_flags, CUmemAccessDesc,
    CUmemAllocationHandleType, CUmemLocation, CUmemLocationType, CUresult,
};

use super::{Context, Library, table::output};
use crate::error::{Error, Result};

/// A range of CUDA's address space, which is one for the whole process.
pub struct Reservation {
    library: Arc<Library>,
    pub address: u64,
    pub size: u64,
}

impl Reservation {
    /// The range starts at `hint` if that is free.
    pub fn new(library: &Arc<Library>, hint: u64, size: u64, alignment: u64) -> Result<Self> {
        // SAFETY: reserving addresses touches no memory, and needs no context.
        let address = output(|address| unsafe { library.api.cuMemAddressReserve(address, size, alignment, hint, 0) })?;
        Ok(Self { library: library.clone(), address, size })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the whole range. The driver refuses if something is still mapped in it.
        let _ = unsafe { self.library.api.cuMemAddressFree(self.address, self.size) };
    }
}

/// Exported GPU memory, mapped into a reserved range.
pub struct Mapping {
    context: Arc<Context>,
    address: u64,
    size: u64,
}

impl Mapping {
    /// This kind of import does not take the descriptor: the caller closes it.
    pub fn new(context: &Arc<Context>, memory: BorrowedFd, address: u64, size: u64) -> Result<Self> {
        let api = context.enter()?;
        let kind = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        // SAFETY: the descriptor is open, and the driver checks the range. A mapping holds its own reference.
        unsafe {
            let handle =
                output(|handle| api.cuMemImportFromShareableHandle(handle, memory.as_raw_fd() as usize, kind))?;
            let mapped = api.cuMemMap(address, size, 0, handle, 0);
            let _ = api.cuMemRelease(handle);
            mapped?;
        }
        let mapping = Self { context: context.clone(), address, size };
        let access = CUmemAccessDesc {
            location: CUmemLocation {
                type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.device.handle,
            },
            flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the range has just been mapped.
        unsafe { api.cuMemSetAccess(address, size, &access, 1) }?;
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping.
        self.context.release(|api| unsafe { api.cuMemUnmap(self.address, self.size) });
    }
}

/// Host memory that kernels reach at its own address.
pub(super) struct Registration {
    /// `None` when the program itself had registered the memory before.
    owner: Option<Arc<Context>>,
    address: u64,
}

impl Registration {
    /// # Safety
    /// The range must be allocated, and stay so while kernels may use it.
    pub unsafe fn new(context: &Arc<Context>, address: u64, size: u64) -> Result<Self> {
        let api = context.enter()?;
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller vouches for the range.
        let owner = match unsafe { api.cuMemHostRegister_v2(address, size, flags) } {
            Ok(()) => Some(context.clone()),
            Err(error) if error.is(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) => None,
            Err(error) => return Err(error.into()),
        };
        let registration = Self { owner, address };
        // The program's own registration may cover only the start of the range.
        for address in [address, address + size - 1] {
            // SAFETY: the call writes one address.
            let seen = output(|seen| unsafe { api.cuMemHostGetDevicePointer_v2(seen, address, 0) })?;
            if seen != address {
                return Err(Error::refused(format!("CUDA sees the host memory at {address:#x} at {seen:#x} instead")));
            }
        }
        Ok(registration)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(context) = &self.owner {
            // SAFETY: this is the address that was registered.
            context.release(|api| unsafe { api.cuMemHostUnregister(self.address) });
        }
    }
}
