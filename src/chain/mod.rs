//! `pNext` chains and the structs behind them: finding, editing a copy, and copying deeply.
//!
//! A program's chain is never written to, apart from the output members of a query. It may be in read-only pages.

mod deep;
mod edit;
mod probe;
mod valid;

use std::{ffi::c_void, iter, ptr::NonNull, slice};

use ash::vk::{self, TaggedStructure};
pub use deep::Copier;
pub use edit::{Chain, Flag};
pub use valid::{Output, Valid};

/// Each struct of a chain.
///
/// # Safety
/// `head` must be null or a valid chain, for as long as the iterator is used.
pub unsafe fn links(head: *const c_void) -> impl Iterator<Item = (vk::StructureType, NonNull<c_void>)> {
    let mut next = head.cast_mut();
    iter::from_fn(move || {
        let link = NonNull::new(next)?;
        // SAFETY: every struct of a valid chain starts with this header.
        let header = unsafe { link.cast::<vk::BaseOutStructure>().read() };
        next = header.p_next.cast();
        Some((header.s_type, link))
    })
}

/// # Safety
/// `head` must be null or a valid chain, for `'a`.
pub unsafe fn find<'a, T: TaggedStructure>(head: *const c_void) -> Option<&'a T> {
    // SAFETY: the chain is valid, and a struct's `sType` names its type.
    unsafe { links(head).find(|link| link.0 == T::STRUCTURE_TYPE).map(|link| link.1.cast().as_ref()) }
}

/// A Vulkan array, whose pointer may be anything when it is empty.
///
/// # Safety
/// Unless `count` is 0 or `first` is null, `first` must point at `count` elements, for `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller vouches for an array that is not empty.
    if count == 0 || first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count as usize) } }
}
