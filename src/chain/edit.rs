//! A private copy of a program's chain, to change before it goes down.

use std::{ffi::c_void, marker::PhantomData, ptr};

use ash::vk::{self, TaggedStructure};
use cuvee_ffi::loader::{VkLayerDeviceCreateInfo, VkLayerInstanceCreateInfo};

use super::{links, probe};
use crate::error::{Error, Result};

/// More than any struct that is passed to a driver takes.
const LARGEST_STRUCT: usize = 2048;

/// The structs are copied, but not what they point at, so this lives no longer than the call that brought them.
#[derive(Default)]
pub struct Chain<'a> {
    links: Vec<Link>,
    originals: PhantomData<&'a ()>,
}

/// Where a `VkBool32` is, in a struct of features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub s_type: vk::StructureType,
    pub struct_size: usize,
    pub offset: usize,
}

struct Link {
    s_type: vk::StructureType,
    words: Box<[u64]>,
}

impl Chain<'_> {
    /// # Safety
    /// `head` must be null or a valid chain, for the result's lifetime.
    pub(super) unsafe fn copy(head: *const c_void) -> Result<Self> {
        let mut chain = Self::default();
        // SAFETY: the caller vouches for the chain.
        for (s_type, source) in unsafe { links(head) } {
            let size = match s_type {
                vk::StructureType::LOADER_DEVICE_CREATE_INFO => Some(size_of::<VkLayerDeviceCreateInfo>()),
                vk::StructureType::LOADER_INSTANCE_CREATE_INFO => Some(size_of::<VkLayerInstanceCreateInfo>()),
                _ => cuvee_ffi::chained_size(s_type),
            };
            let mut words = vec![0; size.unwrap_or(LARGEST_STRUCT).div_ceil(8)].into_boxed_slice();
            // SAFETY: the struct has at least this size, and so has `words`.
            unsafe {
                let known = size.unwrap_or(size_of::<vk::BaseInStructure>());
                ptr::copy_nonoverlapping(source.as_ptr().cast::<u8>(), words.as_mut_ptr().cast(), known);
            }
            if size.is_none() {
                // The driver may know a struct that we do not, so it is kept, with whatever lies after it.
                probe::read_what_is_mapped(source.as_ptr(), &mut words).map_err(|error| {
                    let message = format!("copying the unknown struct {} of a pNext chain: {error}", s_type.as_raw());
                    Error::new(vk::Result::ERROR_OUT_OF_HOST_MEMORY, message)
                })?;
            }
            chain.links.push(Link { s_type, words });
        }
        Ok(chain)
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn has(&self, s_type: vk::StructureType) -> bool {
        self.links.iter().any(|link| link.s_type == s_type)
    }

    pub fn get<T: TaggedStructure>(&mut self) -> Option<&mut T> {
        let link = self.links.iter_mut().find(|link| link.s_type == T::STRUCTURE_TYPE)?;
        // SAFETY: the words hold a struct with `T`'s tag, are large enough, and are aligned for any Vulkan struct.
        (size_of_val(&*link.words) >= size_of::<T>()).then(|| unsafe { &mut *link.words.as_mut_ptr().cast() })
    }

    /// The chain's `T`, which is added if it has none. A chain never gets a second one.
    pub fn get_or_add<T: TaggedStructure + Default + Copy>(&mut self) -> &mut T {
        if !self.has(T::STRUCTURE_TYPE) {
            let mut words = vec![0; size_of::<T>().div_ceil(8)].into_boxed_slice();
            // SAFETY: the words are large enough, and aligned for any Vulkan struct.
            unsafe { words.as_mut_ptr().cast::<T>().write(T::default()) };
            self.links.push(Link { s_type: T::STRUCTURE_TYPE, words });
        }
        self.get().expect("the struct was there, or has been added")
    }

    /// Its struct is added, with all of its members false, if the chain has none.
    pub fn flag(&mut self, Flag { s_type, struct_size, offset }: Flag) -> &mut vk::Bool32 {
        let index = self.links.iter().position(|link| link.s_type == s_type).unwrap_or_else(|| {
            let mut words = vec![0; struct_size.div_ceil(8)].into_boxed_slice();
            bytemuck::cast_slice_mut(&mut words)[0] = s_type.as_raw();
            self.links.push(Link { s_type, words });
            self.links.len() - 1
        });
        &mut bytemuck::cast_slice_mut(&mut self.links[index].words)[offset / size_of::<vk::Bool32>()]
    }

    pub fn remove<T: TaggedStructure + Copy>(&mut self) -> Option<T> {
        let removed = self.get().copied();
        self.retain(|s_type| s_type != T::STRUCTURE_TYPE);
        removed
    }

    pub fn retain(&mut self, keep: impl Fn(vk::StructureType) -> bool) {
        self.links.retain(|link| keep(link.s_type));
    }

    /// Links the structs, and gives the first. It is valid until the chain is next used.
    pub fn head(&mut self) -> *const c_void {
        self.links.iter_mut().rev().fold(ptr::null(), |next, link| {
            link.words[1] = next as u64;
            link.words.as_ptr().cast()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chain::find;

    #[repr(C)]
    struct Unknown {
        s_type: i32,
        p_next: *const c_void,
        payload: [u64; 20],
    }

    #[test]
    fn edits_reach_the_copy_and_not_the_original() {
        let mut launch = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV::default();
        let mut twelve = vk::PhysicalDeviceVulkan12Features::default().draw_indirect_count(true);
        twelve.p_next = (&raw mut launch).cast();
        // SAFETY: the chain is valid.
        let mut chain = unsafe { Chain::copy((&raw const twelve).cast()) }.unwrap();
        chain.get_or_add::<vk::PhysicalDeviceVulkan12Features>().timeline_semaphore = vk::TRUE;
        assert!(chain.remove::<vk::PhysicalDeviceCudaKernelLaunchFeaturesNV>().is_some());

        // SAFETY: `head` gives a valid chain.
        let copy = unsafe { find::<vk::PhysicalDeviceVulkan12Features>(chain.head()) }.unwrap();
        assert_eq!((copy.timeline_semaphore, copy.draw_indirect_count, copy.p_next), (1, 1, ptr::null_mut()));
        assert_eq!((twelve.timeline_semaphore, twelve.p_next), (0, (&raw mut launch).cast()));
    }

    #[test]
    fn hundreds_of_unknown_structs_keep_their_order_and_contents() {
        let mut structs: Vec<_> = (0..500)
            .map(|i| Unknown { s_type: 2_000_000_000 + i, p_next: ptr::null(), payload: [i as u64; 20] })
            .collect();
        let first = structs.as_mut_ptr();
        for i in 1..500 {
            // SAFETY: both elements exist.
            unsafe { (*first.add(i - 1)).p_next = first.add(i).cast() };
        }
        // SAFETY: the chain is valid, and each struct in the copy is an `Unknown`.
        let payloads: Vec<_> = unsafe {
            let mut chain = Chain::copy(first.cast()).unwrap();
            links(chain.head()).map(|(_, link)| link.cast::<Unknown>().as_ref().payload).collect()
        };
        assert_eq!(payloads, (0..500).map(|i| [i; 20]).collect::<Vec<_>>());
    }
}
