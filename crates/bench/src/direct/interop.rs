//! A Vulkan buffer and a timeline semaphore, each exported to CUDA as a file descriptor.

use std::mem::{forget, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Result;
use cudarc::driver::sys;
use cuvee_client::ash::khr;
use cuvee_client::{Buffer, Device, Place, Semaphore, vk};

use super::driver::{Cuda, Memory, Owned, check};

pub struct SharedBuffer {
    /// CUDA's address for the buffer, which is not Vulkan's.
    pub mapping: Memory,
    _import: Owned<sys::CUexternalMemory>,
    pub buffer: Buffer,
}

impl SharedBuffer {
    pub fn new(device: &Device, size: u64) -> Result<Self> {
        let kind = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind);
        let handle = device.unbound_buffer(&Buffer::info(size).push_next(&mut external))?;
        let needs = device.buffer_needs(*handle);
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(kind);
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(device.memory_type(needs.memory_type_bits, Place::Device)?);
        let memory = device.memory_from(&info.push_next(&mut export).push_next(&mut flags))?;
        let buffer = memory.bind(handle, 0, size)?;

        let request = vk::MemoryGetFdInfoKHR::default().memory(memory.handle()).handle_type(kind);
        let exporter = khr::external_memory_fd::Device::new(&device.adapter().instance, device);
        // SAFETY: the memory is exportable, the new descriptor is ours, and both descriptions are filled in.
        unsafe {
            let fd = OwnedFd::from_raw_fd(device.call("vkGetMemoryFdKHR", || exporter.get_memory_fd(&request))?);
            let description = sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
                type_: sys::CUexternalMemoryHandleType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                handle: sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC_st__bindgen_ty_1 { fd: fd.as_raw_fd() },
                size: needs.size,
                flags: 0,
                reserved: [0; 16],
            };
            let import = |out: &mut _| sys::cuImportExternalMemory(out, &description);
            let import = Owned::new("cuImportExternalMemory", import, sys::cuDestroyExternalMemory)?;
            // CUDA owns the descriptor once the import has succeeded.
            forget(fd);
            let range = sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC { size, ..zeroed() };
            let map = |out: &mut _| sys::cuExternalMemoryGetMappedBuffer(out, import.handle, &range);
            let mapping = Owned::new("cuExternalMemoryGetMappedBuffer", map, sys::cuMemFree_v2)?;
            Ok(Self { mapping, _import: import, buffer })
        }
    }
}

pub struct SharedTimeline {
    import: Owned<sys::CUexternalSemaphore>,
    pub semaphore: Semaphore,
}

impl SharedTimeline {
    pub fn new(device: &Device) -> Result<Self> {
        let kind = vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD;
        let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let mut export = vk::ExportSemaphoreCreateInfo::default().handle_types(kind);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline).push_next(&mut export);
        let exporter = khr::external_semaphore_fd::Device::new(&device.adapter().instance, device);
        // SAFETY: the semaphore is exportable, the new descriptor is ours, and the descriptions are filled in.
        unsafe {
            let semaphore = device.own("vkCreateSemaphore", || device.create_semaphore(&info, None))?;
            let request = vk::SemaphoreGetFdInfoKHR::default().semaphore(*semaphore).handle_type(kind);
            let fd = OwnedFd::from_raw_fd(device.call("vkGetSemaphoreFdKHR", || exporter.get_semaphore_fd(&request))?);
            let description = sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
                type_: sys::CUexternalSemaphoreHandleType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD,
                handle: sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC_st__bindgen_ty_1 { fd: fd.as_raw_fd() },
                flags: 0,
                reserved: [0; 16],
            };
            let import = |out: &mut _| sys::cuImportExternalSemaphore(out, &description);
            let import = Owned::new("cuImportExternalSemaphore", import, sys::cuDestroyExternalSemaphore)?;
            forget(fd);
            Ok(Self { import, semaphore })
        }
    }
}

impl Cuda {
    pub fn wait_for(&self, timeline: &SharedTimeline, value: u64) -> Result<()> {
        // SAFETY: zero is valid for every member, and both handles are alive.
        check("cuWaitExternalSemaphoresAsync", unsafe {
            let mut wait: sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS = zeroed();
            wait.params.fence.value = value;
            sys::cuWaitExternalSemaphoresAsync(&timeline.import.handle, &wait, 1, self.stream())
        })
    }

    pub fn signal(&self, timeline: &SharedTimeline, value: u64) -> Result<()> {
        // SAFETY: zero is valid for every member, and both handles are alive.
        check("cuSignalExternalSemaphoresAsync", unsafe {
            let mut signal: sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS = zeroed();
            signal.params.fence.value = value;
            sys::cuSignalExternalSemaphoresAsync(&timeline.import.handle, &signal, 1, self.stream())
        })
    }
}
