//! Host memory that CUDA has registered. It must let go of the pages before they are given back.

use std::collections::BTreeMap;
use std::ops::Range;

use ash::vk;
use parking_lot::Mutex;

use super::journal::require;
use super::vulkan::structs;
use super::{Words, at, machine};

const PAGE: usize = 4096;

struct Pages {
    /// The end of each registered range, by its start.
    registered: BTreeMap<usize, usize>,
    /// The program's own pages behind each allocation that imports some.
    imported: BTreeMap<usize, Range<usize>>,
    /// The host's address of each allocation that has been mapped.
    mapped: BTreeMap<usize, usize>,
}

static PAGES: Mutex<Pages> =
    Mutex::new(Pages { registered: BTreeMap::new(), imported: BTreeMap::new(), mapped: BTreeMap::new() });

/// # Safety
/// The words must be the arguments of the call `name`, of either fake, which has succeeded.
pub(super) unsafe fn note_success(name: &str, [a, b, _, d, _, f, ..]: Words) {
    let mut pages = PAGES.lock();
    // SAFETY: each arm reads the words as that call's arguments are declared.
    unsafe {
        match name {
            "cuMemHostRegister_v2" => drop(pages.registered.insert(a, a + b)),
            "vkMapMemory" => drop(pages.mapped.insert(b, *at(f))),
            "vkAllocateMemory" => {
                let (info, tag) =
                    (at::<vk::MemoryAllocateInfo>(b), vk::StructureType::IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
                for import in structs::<vk::ImportMemoryHostPointerInfoEXT>(info.p_next, tag) {
                    let start = import.p_host_pointer as usize;
                    pages.imported.insert(*at(d), start..start + info.allocation_size as usize);
                }
            }
            _ => {}
        }
    }
}

pub(super) fn note_release(name: &str, [a, b, ..]: Words) {
    let Pages { registered, imported, mapped } = &mut *PAGES.lock();
    if name == "cuMemHostUnregister" {
        registered.remove(&a);
    } else if name == "vkFreeMemory" {
        let is_registered = |at: &usize| registered.range(..=at).next_back().is_some_and(|(_, end)| at < end);
        let is_held = match (mapped.remove(&b), imported.remove(&b)) {
            // softcuda pins nothing, so the program's pages may go while it still lists them.
            (_, Some(_)) if machine().is_soft => false,
            (_, Some(range)) => {
                range.step_by(PAGE).any(|page| is_registered(&page) && imported.values().all(|it| !it.contains(&page)))
            }
            (address, None) => address.is_some_and(|address| is_registered(&address)),
        };
        require(!is_held, "memory was freed while CUDA had its pages");
    }
}
