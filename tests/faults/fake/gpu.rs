//! Makes lavapipe pose as a GPU: its identity, its extensions, capture addresses and exports.
//!
//! Exported memory is a file, mapped once at its device address and once more for the host. The two addresses differ,
//! as on a real GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as MemoryHandle, Handle, TaggedStructure};
use ash::{ext, khr};
use cuvee_client::Api;
use parking_lot::Mutex;

use super::journal::{self, require};
use super::vulkan::{HIDES_COMPUTE, driver, structs};
use super::{UUID, Words, arrays, at, call, cuda, give, machine, own_path};

#[derive(Default)]
struct State {
    /// What each device has enabled.
    extensions: BTreeMap<usize, Vec<CString>>,
    /// Whether the newest device may choose addresses.
    captures_addresses: bool,
    memories: BTreeMap<usize, Exported>,
    exportable: BTreeSet<usize>,
    /// Each buffer and its device, by address.
    buffers: BTreeMap<u64, (usize, usize)>,
}

struct Exported {
    file: File,
    address: usize,
    size: usize,
    host: usize,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// Whether the GPU has this command, which lavapipe may lack. As with any driver, its extension must be enabled.
pub(super) fn adds(device: usize, command: &str) -> bool {
    let extension = match command {
        "vkGetMemoryFdKHR" => khr::external_memory_fd::NAME,
        "vkGetSemaphoreFdKHR" => khr::external_semaphore_fd::NAME,
        "vkGetFenceFdKHR" => khr::external_fence_fd::NAME,
        _ => own_path::extension_of(command).unwrap_or_default(),
    };
    STATE.lock().extensions.get(&device).is_some_and(|enabled| enabled.iter().any(|name| **name == *extension))
}

/// The buffer that has this device address, its device, and the offset in it.
pub(super) fn buffer_at(address: u64) -> (usize, usize, u64) {
    let state = STATE.lock();
    let (start, &(buffer, device)) = state.buffers.range(..=address).next_back().expect("the address is in a buffer");
    (buffer, device, address - start)
}

pub(super) fn is_memory_at(file: &File, address: usize, size: usize) -> bool {
    let is_it = |it: &Exported| (cuda::inode(&it.file), it.address, it.size) == (cuda::inode(file), address, size);
    STATE.lock().memories.values().any(is_it)
}

/// The allocation that a file was exported from.
pub(super) fn memory_in(file: &File) -> Option<usize> {
    STATE.lock().memories.iter().find(|(_, it)| cuda::inode(&it.file) == cuda::inode(file)).map(|(&memory, _)| memory)
}

/// A device and one of its timeline semaphores, as CUDA has them.
pub(super) struct Timeline(pub [usize; 2]);

impl Timeline {
    pub fn is_live(&self) -> bool {
        journal::is_live("Semaphore", self.0[1])
    }

    pub fn value(&self) -> u64 {
        let ([device, semaphore], mut value) = (self.0, 0);
        // SAFETY: CUDA's side of a semaphore is destroyed first.
        unsafe { call(driver(device, c"vkGetSemaphoreCounterValue"), &[device, semaphore, &raw mut value as usize]) };
        value
    }

    pub fn raise_to(&self, value: u64) {
        let [device, semaphore] = self.0;
        let info = vk::SemaphoreSignalInfo::default().semaphore(Handle::from_raw(semaphore as u64)).value(value);
        if self.value() < value {
            // SAFETY: as above, and the value is higher than the semaphore's.
            unsafe { call(driver(device, c"vkSignalSemaphore"), &[device, &raw const info as usize]) };
        }
    }
}

/// # Safety
/// The words must be valid arguments for the command `name`, and `below` lavapipe's function if it has one.
pub(super) unsafe fn perform(name: &str, below: usize, words @ [a, b, c, d, _, f, ..]: Words) -> usize {
    // SAFETY: each arm reads the words as Vulkan declares that command's arguments.
    unsafe {
        match name {
            "vkEnumerateDeviceExtensionProperties" => return list_extensions(below, words),
            "vkCreateDevice" => return create_device(below, words),
            "vkAllocateMemory" => return allocate(below, words),
            "vkCreateSemaphore" => return create_semaphore(below, words),
            "vkGetSemaphoreFd" => {
                let semaphore = at::<vk::SemaphoreGetFdInfoKHR>(b).semaphore.as_raw() as usize;
                require(STATE.lock().exportable.contains(&semaphore), "exported a semaphore that is not exportable");
                let mut file = new_file();
                file.write_all([a, semaphore].map(usize::to_ne_bytes).as_flattened()).expect("the file takes 16 bytes");
                return give(c, file.into_raw_fd());
            }
            "vkGetMemoryFd" => {
                let memory = at::<vk::MemoryGetFdInfoKHR>(b).memory.as_raw() as usize;
                if let Some(exported) = STATE.lock().memories.get(&memory) {
                    return give(c, libc::dup(exported.file.as_raw_fd()));
                }
            }
            // NVIDIA's driver can export a sparse resource's memory just as it can any other's.
            "vkGetPhysicalDeviceExternalBufferProperties" => {
                let info = vk::PhysicalDeviceExternalBufferInfo { flags: Default::default(), ..*at(b) };
                return call(below, &[a, &raw const info as usize, c]);
            }
            "vkDestroyImage" => arrays::forget(b),
            // lavapipe may lack sync files. Vulkan lets -1 stand for one that is signalled.
            "vkCreateFence" => {
                let info = vk::FenceCreateInfo { p_next: ptr::null(), ..*at(b) };
                return call(below, &[a, &raw const info as usize, c, d]);
            }
            "vkGetFenceFd" => return give(c, -1i32),
            _ if own_path::extension_of(name).is_some() => return own_path::perform(name, words),
            _ => {}
        }
        let result = call(below, &words);
        let mut state = STATE.lock();
        match name {
            "vkGetPhysicalDeviceProperties" => pose(at(b), ptr::null()),
            "vkGetPhysicalDeviceProperties2" => {
                let all = at::<vk::PhysicalDeviceProperties2>(b);
                pose(&mut all.properties, all.p_next);
            }
            "vkGetPhysicalDeviceQueueFamilyProperties" if c != 0 && HIDES_COMPUTE.load(SeqCst) => {
                at::<vk::QueueFamilyProperties>(c).queue_flags &= !vk::QueueFlags::COMPUTE;
            }
            "vkGetPhysicalDeviceFeatures2" => {
                at::<vk::PhysicalDeviceFeatures2>(b).features.shader_int64 &= vk::Bool32::from(!machine().lacks_int64);
                let head = at::<vk::PhysicalDeviceFeatures2>(b).p_next;
                capture_features(head).for_each(|feature| *feature = vk::TRUE);
                let placed = find::<vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT>(head);
                placed.into_iter().for_each(|placed| placed.memory_map_placed = vk::TRUE);
                if let Some(launch) = find::<vk::PhysicalDeviceCudaKernelLaunchFeaturesNV>(head) {
                    launch.cuda_kernel_launch_features = machine().own_paths.contains(&Api::Nv).into();
                }
            }
            "vkGetPhysicalDeviceExternalSemaphoreProperties" => {
                let opaque = vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD;
                if at::<vk::PhysicalDeviceExternalSemaphoreInfo>(b).handle_type == opaque {
                    let answer = at::<vk::ExternalSemaphoreProperties>(c);
                    answer.external_semaphore_features = vk::ExternalSemaphoreFeatureFlags::EXPORTABLE;
                    answer.compatible_handle_types = opaque;
                }
            }
            "vkCreateBuffer" if result as i32 == 0 => {
                let external = find::<vk::ExternalMemoryBufferCreateInfo>(at::<vk::BufferCreateInfo>(b).p_next);
                if external.is_some_and(|external| external.handle_types.contains(MemoryHandle::OPAQUE_FD)) {
                    state.exportable.insert(*at(d));
                }
            }
            "vkBindBufferMemory" if state.memories.contains_key(&c) => {
                require(state.exportable.contains(&b), "a buffer that is not external was bound to exported memory");
            }
            "vkGetBufferDeviceAddress" => {
                state.buffers.insert(result as u64, (at::<vk::BufferDeviceAddressInfo>(b).buffer.as_raw() as usize, a));
            }
            "vkDestroyBuffer" | "vkDestroySemaphore" => {
                state.exportable.remove(&b);
                state.buffers.retain(|_, buffer| buffer.0 != b);
            }
            "vkGetImageMemoryRequirements" => arrays::share_equally(b, at(c)),
            "vkMapMemory" => state.memories.get(&b).into_iter().for_each(|memory| *at(f) = memory.host + c),
            // The pages stay at their device address, where CUDA may still have them.
            "vkFreeMemory" => drop(state.memories.remove(&b).map(|memory| libc::munmap(memory.host as _, memory.size))),
            _ if result as i32 == 0 => arrays::note(name, words),
            _ => {}
        }
        result
    }
}

pub(super) unsafe fn find<'a, T: TaggedStructure + 'a>(head: *const c_void) -> Option<&'a mut T> {
    // SAFETY: the callers pass a valid chain.
    unsafe { structs(head, T::STRUCTURE_TYPE) }.next()
}

fn new_file() -> File {
    // SAFETY: the name is a C string, and the new descriptor is ours.
    unsafe { File::from_raw_fd(libc::memfd_create(c"export".as_ptr(), libc::MFD_CLOEXEC)) }
}

unsafe fn pose(properties: &mut vk::PhysicalDeviceProperties, head: *const c_void) {
    properties.vendor_id = machine().vendor.unwrap_or_default();
    properties.device_type = vk::PhysicalDeviceType::DISCRETE_GPU;
    properties.limits.max_compute_shared_memory_size = 48 << 10;
    // SAFETY: the callers pass a valid output chain.
    unsafe {
        find::<vk::PhysicalDeviceIDProperties>(head).into_iter().for_each(|id| id.device_uuid = UUID);
        let maker = find::<vk::PhysicalDeviceDriverProperties>(head);
        maker.into_iter().for_each(|maker| maker.driver_id = machine().driver);
        find::<vk::PhysicalDeviceVulkan12Properties>(head).into_iter().for_each(|all| all.driver_id = machine().driver);
        if let Some(launch) = find::<vk::PhysicalDeviceCudaKernelLaunchPropertiesNV>(head)
            && machine().own_paths.contains(&Api::Nv)
        {
            (launch.compute_capability_major, launch.compute_capability_minor) = (9, 0);
        }
    }
}

unsafe fn capture_features<'a>(head: *const c_void) -> impl Iterator<Item = &'a mut vk::Bool32> {
    // SAFETY: the callers pass a valid chain.
    let (core, own) = unsafe {
        (find::<vk::PhysicalDeviceVulkan12Features>(head), find::<vk::PhysicalDeviceBufferDeviceAddressFeatures>(head))
    };
    let core = core.map(|features| &mut features.buffer_device_address_capture_replay);
    core.into_iter().chain(own.map(|features| &mut features.buffer_device_address_capture_replay))
}

unsafe fn list_extensions(below: usize, [device, layer, count, out, ..]: Words) -> usize {
    let (mut list, mut length) = (vec![vk::ExtensionProperties::default(); 1000], 1000u32);
    // SAFETY: the list has room for its length, and the caller's for its count.
    unsafe {
        call(below, &[device, layer, &raw mut length as usize, list.as_mut_ptr() as usize]);
        list.truncate(length as usize);
        let exports = [khr::external_memory_fd::NAME, khr::external_semaphore_fd::NAME, khr::external_fence_fd::NAME];
        let placing = [khr::map_memory2::NAME, ext::map_memory_placed::NAME];
        let unserved = [ash::nv::ray_tracing::NAME];
        let addresses = (machine().driver == vk::DriverId::MESA_RADV).then_some(ext::buffer_device_address::NAME);
        for (name, revision) in exports
            .into_iter()
            .chain(placing)
            .chain(unserved)
            .chain(addresses)
            .map(|name| (name, 1))
            .chain(own_path::offered())
        {
            list.retain(|listed| listed.extension_name_as_c_str() != Ok(name));
            list.extend(vk::ExtensionProperties::default().spec_version(revision).extension_name(name));
        }
        if out != 0 {
            list.truncate(*at::<u32>(count) as usize);
            (out as *mut vk::ExtensionProperties).copy_from(list.as_ptr(), list.len());
        }
        give(count, list.len() as u32)
    }
}

/// The loader keeps from lavapipe the extensions that it lacks.
unsafe fn create_device(below: usize, [physical, info, allocator, out, ..]: Words) -> usize {
    // SAFETY: the create info is valid, and no test puts a chain that enables capture addresses in read-only memory.
    unsafe {
        let info = *at::<vk::DeviceCreateInfo>(info);
        let names = (0..info.enabled_extension_count as usize).map(|index| *info.pp_enabled_extension_names.add(index));
        let enabled: Vec<_> = names.clone().map(|name| CStr::from_ptr(name).to_owned()).collect();
        let mut captures: Vec<_> = capture_features(info.p_next).filter(|feature| **feature == vk::TRUE).collect();
        STATE.lock().captures_addresses = !captures.is_empty();
        for name in enabled.iter().filter(|name| own_path::lacks(name)) {
            require(false, format_args!("{name:?} was enabled on a driver that lacks it"));
        }
        let names: Vec<_> = names.chain([ext::external_memory_host::NAME.as_ptr()]).collect();
        // lavapipe lacks the feature, and a validation layer above reads the chain again afterwards.
        captures.iter_mut().for_each(|feature| **feature = vk::FALSE);
        let info = info.enabled_extension_names(&names);
        let result = call(below, &[physical, &raw const info as usize, allocator, out]);
        captures.into_iter().for_each(|feature| *feature = vk::TRUE);
        if result as i32 == 0 {
            STATE.lock().extensions.insert(*at(out), enabled);
        }
        result
    }
}

unsafe fn create_semaphore(below: usize, words @ [device, info, allocator, out, ..]: Words) -> usize {
    // SAFETY: the create info is valid, and so is one with only its type.
    unsafe {
        let head = at::<vk::SemaphoreCreateInfo>(info).p_next;
        let (Some(_), Some(kind)) = (find::<vk::ExportSemaphoreCreateInfo>(head), find(head)) else {
            return call(below, &words);
        };
        let mut kind = vk::SemaphoreTypeCreateInfo { p_next: ptr::null(), ..*kind };
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        let result = call(below, &[device, &raw const info as usize, allocator, out]);
        STATE.lock().exportable.insert(*at(out));
        result
    }
}

unsafe fn allocate(below: usize, words @ [device, info, allocator, out, ..]: Words) -> usize {
    // SAFETY: the allocate info is valid. The fixed mapping replaces only addresses that CUDA has reserved and left empty.
    unsafe {
        let info = *at::<vk::MemoryAllocateInfo>(info);
        if find::<vk::ExportMemoryAllocateInfo>(info.p_next).is_none() {
            return call(below, &words);
        }
        let capture = find::<vk::MemoryOpaqueCaptureAddressAllocateInfo>(info.p_next);
        let (capture, size) = (capture.map(|it| it.opaque_capture_address as usize), info.allocation_size as usize);
        let flags = find::<vk::MemoryAllocateFlagsInfo>(info.p_next).map(|flags| flags.flags).unwrap_or_default();
        let mut state = STATE.lock();
        if let Some(address) = capture {
            let is_allowed = flags.contains(vk::MemoryAllocateFlags::DEVICE_ADDRESS_CAPTURE_REPLAY);
            require(is_allowed && state.captures_addresses, "a capture address came without its flag or its feature");
            if state.memories.values().any(|it| it.address < address + size && address < it.address + it.size)
                || !require(cuda::is_vacant(address, size), "a capture address is not reserved in CUDA, or is mapped")
            {
                return vk::Result::ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS.as_raw() as usize;
            }
        }

        let file = new_file();
        file.set_len(size as u64).expect("the file can grow");
        let map = |address, flags| {
            libc::mmap(address, size, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags, file.as_raw_fd(), 0)
        };
        let host = map(ptr::null_mut(), 0) as usize;
        let address = capture.map_or(host, |address| map(address as _, libc::MAP_FIXED) as usize);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default()
            .handle_type(MemoryHandle::HOST_ALLOCATION_EXT)
            .host_pointer(address as _);
        let info = vk::MemoryAllocateInfo { p_next: ptr::null(), ..info }.push_next(&mut import);
        let result = call(below, &[device, &raw const info as usize, allocator, out]);
        state.memories.insert(*at(out), Exported { file, address, size, host });
        result
    }
}
