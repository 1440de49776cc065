//! Structs of the program's that an entry point has vouched for, so that the code behind it can be safe.

use std::{ffi::c_void, marker::PhantomData, ops::Deref, ptr};

use ash::vk::{self, TaggedStructure};

use super::{Chain, Copier};
use crate::error::Result;

/// A struct that meets the valid-usage rules of the call that brought it, with its chain and all that it points at.
pub struct Valid<'a, T>(&'a T);

impl<T> Clone for Valid<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Valid<'_, T> {}

impl<'a, T: TaggedStructure> Valid<'a, T> {
    /// # Safety
    /// `info` must point at such a struct, for `'a`.
    #[inline]
    pub unsafe fn new(info: *const T) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { &*info })
    }

    /// Its `pNext`.
    #[inline]
    pub fn head(self) -> *const c_void {
        // SAFETY: every tagged struct starts with this header.
        unsafe { (*ptr::from_ref(self.0).cast::<vk::BaseInStructure>()).p_next.cast() }
    }

    #[inline]
    pub fn find<U: TaggedStructure>(self) -> Option<&'a U> {
        // SAFETY: `new` requires a valid chain.
        unsafe { super::find(self.head()) }
    }

    /// The types of the structs in its chain.
    pub fn tags(self) -> impl Iterator<Item = vk::StructureType> {
        // SAFETY: `new` requires a valid chain.
        unsafe { super::links(self.head()) }.map(|(tag, _)| tag)
    }

    /// A copy of its chain, to change.
    pub fn chain(self) -> Result<Chain<'a>> {
        // SAFETY: `new` requires a chain that is valid for `'a`.
        unsafe { Chain::copy(self.head()) }
    }

    /// A deep copy of the structs of its chain that `wanted` picks.
    pub fn copy_chain_into(self, copier: &Copier, wanted: fn(vk::StructureType) -> bool) -> *const c_void {
        // SAFETY: `new` requires a valid chain.
        unsafe { copier.chain(self.head(), wanted) }
    }
}

impl<T> Deref for Valid<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0
    }
}

/// The chain of a query, whose structs are there to be filled in.
pub struct Output<'a>(*mut c_void, PhantomData<&'a mut ()>);

impl Output<'_> {
    /// # Safety
    /// `head` must be null or a valid, writable chain that nothing else uses while the result lives.
    pub unsafe fn new(head: *mut c_void) -> Self {
        Self(head, PhantomData)
    }

    pub fn find<T: TaggedStructure>(&mut self) -> Option<&mut T> {
        // SAFETY: `new` requires a valid chain of our own, and a struct's `sType` names its type.
        unsafe { super::links(self.0).find(|link| link.0 == T::STRUCTURE_TYPE).map(|link| link.1.cast().as_mut()) }
    }
}
