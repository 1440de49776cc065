//! Makes the Vulkan layer below Cuvee act as a capture tool does.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use anyhow::Result;
use ash::vk::{self, Handle, ToolPurposeFlags as Purpose};
use parking_lot::Mutex;

use super::gpu::find;
use super::{Words, at, machine, stub};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    /// Like GFXReconstruct, it maps a guarded copy of the memory. The host's first access fills the copy, which from then
    /// on is written back, and guarded again, only by a submission, a flush or an unmap.
    Copying,
    /// Like RenderDoc on lavapipe, it hides the feature for buffer addresses.
    Hiding,
    /// It lists what the driver has, and then refuses to make a device.
    Refusing,
}

struct Shadow {
    memory: usize,
    copy: usize,
    size: usize,
    is_open: bool,
}

/// The size of each allocation, and the copies of those that are mapped.
static SIZES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static SHADOWS: Mutex<BTreeMap<usize, Shadow>> = Mutex::new(BTreeMap::new());

/// Loads a library of this name, as the loader does for a layer above Cuvee.
pub fn load_library(name: &str) -> Result<()> {
    stub::load(&tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.path().join(name), machine())
}

impl Shadow {
    fn protect(&mut self, is_open: bool) {
        self.is_open = is_open;
        let access = if is_open { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
        // SAFETY: the copy is a mapping of this size, and `open` lets in whoever meets its guard.
        unsafe { libc::mprotect(self.copy as _, self.size, access) };
    }

    fn write_back(&mut self) {
        if self.is_open {
            // SAFETY: both have this size, and the copy is open.
            unsafe { (self.memory as *mut u8).copy_from(self.copy as _, self.size) };
            self.protect(false);
        }
    }
}

/// The handler of SIGSEGV. No thread touches a guarded copy while it holds the lock.
unsafe extern "C" fn open(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid struct, which for this signal has an address.
    let address = unsafe { (*info).si_addr() } as usize;
    match SHADOWS.lock().values_mut().find(|it| (it.copy..it.copy + it.size).contains(&address)) {
        Some(shadow) if shadow.is_open => {}
        Some(shadow) => {
            shadow.protect(true);
            // SAFETY: both have this size, and the copy is open.
            unsafe { (shadow.copy as *mut u8).copy_from(shadow.memory as _, shadow.size) };
        }
        // SAFETY: the access is made again, and then ends the process.
        None => drop(unsafe { libc::signal(signal, libc::SIG_DFL) }),
    }
}

/// Does the tool's part before a call goes down. Gives a result if the call ends here.
///
/// # Safety
/// The words must be valid arguments for the command `name`.
pub(super) unsafe fn before(name: &str, [_, b, c, ..]: Words) -> Option<usize> {
    match (machine().tool?, name) {
        (tool, "vkGetPhysicalDeviceToolPropertiesEXT") => {
            let (name, hides) = match tool {
                Tool::Copying => (c"GFXReconstruct", Purpose::empty()),
                Tool::Hiding | Tool::Refusing => (c"Fake", Purpose::MODIFYING_FEATURES),
            };
            let entry = vk::PhysicalDeviceToolProperties::default().purposes(Purpose::TRACING | hides);
            // SAFETY: these are the count, and null or room for as many tools, which Cuvee takes from the count.
            unsafe {
                *at::<u32>(b) = 1;
                if c != 0 {
                    *at(c) = entry.name(name).and_then(|entry| entry.version(c"0.9.18")).expect("the names are short");
                }
            }
            return Some(0);
        }
        (Tool::Refusing, "vkCreateDevice") => return Some(vk::Result::ERROR_FEATURE_NOT_PRESENT.as_raw() as usize),
        (_, "vkQueueSubmit" | "vkQueueSubmit2") => SHADOWS.lock().values_mut().for_each(Shadow::write_back),
        (_, "vkFlushMappedMemoryRanges") => {
            // SAFETY: the array has this many ranges.
            for range in unsafe { std::slice::from_raw_parts(c as *const vk::MappedMemoryRange, b as u32 as usize) } {
                SHADOWS.lock().get_mut(&(range.memory.as_raw() as usize)).into_iter().for_each(Shadow::write_back);
            }
        }
        (_, "vkUnmapMemory" | "vkFreeMemory") => {
            let mut shadow = SHADOWS.lock().remove(&b)?;
            shadow.write_back();
            // SAFETY: the copy is a mapping of this size, whose pointer the call makes invalid.
            unsafe { libc::munmap(shadow.copy as _, shadow.size) };
        }
        _ => {}
    }
    None
}

/// # Safety
/// The words must be those of a call of `name` that has just returned, with success if it `has_succeeded`.
pub(super) unsafe fn after(name: &str, [_, b, c, d, _, f, ..]: Words, has_succeeded: bool) {
    // SAFETY: each arm reads the words as that command's arguments are declared.
    unsafe {
        match (machine().tool, name) {
            (Some(Tool::Hiding), "vkGetPhysicalDeviceFeatures2") => {
                let all = find::<vk::PhysicalDeviceVulkan12Features>(at::<vk::PhysicalDeviceFeatures2>(b).p_next);
                all.into_iter().for_each(|features| features.buffer_device_address = vk::FALSE);
            }
            (Some(Tool::Copying), "vkAllocateMemory") if has_succeeded => {
                SIZES.lock().insert(*at(d), at::<vk::MemoryAllocateInfo>(b).allocation_size as usize);
            }
            (Some(Tool::Copying), "vkMapMemory") if has_succeeded => {
                let (size, kind) = (SIZES.lock()[&b] - c, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                let copy = libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, kind, -1, 0) as usize;
                SHADOWS.lock().insert(b, Shadow { memory: mem::replace(at(f), copy), copy, size, is_open: false });
                let handler = open as *const () as usize;
                let action = libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_SIGINFO, ..mem::zeroed() };
                libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
            }
            _ => {}
        }
    }
}
