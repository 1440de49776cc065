//! What the hooks of command-buffer commands do, by the command's kind.
//!
//! Every function here needs `buffer` to be a live command buffer that no other thread is using, and its closures to
//! make calls that are valid for it.

use std::{
    ffi::{CStr, c_void},
    panic::{AssertUnwindSafe, catch_unwind},
};

use ash::vk::{self, Handle};
use cuvee_ffi::commands::{Command, Commands};

use super::{COMMAND_BUFFERS, Failure, device_of};
use crate::{
    chain::{Copier, links},
    error::Error,
    record::{Call, CommandBuffer, Key, PassFlags, Recording, Scope},
};

/// `None` for a buffer of a device that the layer does not serve.
#[inline]
pub unsafe fn with_buffer<T: Failure>(
    handle: vk::CommandBuffer,
    body: impl FnOnce(&mut CommandBuffer) -> T,
) -> Option<T> {
    // SAFETY: the program lets only one thread at a time use a command buffer.
    let buffer = unsafe { COMMAND_BUFFERS.get_mut(handle.as_raw()) }?;
    Some(catch_unwind(AssertUnwindSafe(|| body(buffer))).unwrap_or_else(|_| {
        buffer.recording.fail(Error::new(vk::Result::ERROR_UNKNOWN, "an internal error while recording a command"));
        T::FAILED
    }))
}

#[inline]
pub unsafe fn with_recording<T: Failure>(
    buffer: vk::CommandBuffer,
    body: impl FnOnce(&mut Recording) -> T,
) -> Option<T> {
    // SAFETY: see the module's requirements.
    unsafe { with_buffer(buffer, |buffer| body(&mut buffer.recording)) }
}

/// For a device that the layer does not serve. A command comes here only if it was taken from the instance, as the
/// loader takes those of labels.
#[cold]
pub unsafe fn pass_on<T>(
    buffer: vk::CommandBuffer,
    call: impl FnOnce(&Commands, vk::CommandBuffer) -> Option<T>,
) -> Option<T> {
    // SAFETY: see the module's requirements.
    let next = unsafe { device_of(buffer) }?;
    call(&next.commands, buffer)
}

#[inline]
pub unsafe fn action<T>(
    buffer: vk::CommandBuffer,
    call: impl Fn(&Commands, vk::CommandBuffer) -> Option<T> + Copy,
) -> Option<T> {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.action(call)).unwrap_or_else(|| pass_on(buffer, call)) }
}

#[inline]
pub unsafe fn state<F: Call + 'static>(
    buffer: vk::CommandBuffer,
    keys: impl IntoIterator<Item = Key, IntoIter: Clone>,
    call: impl Call,
    keep: impl Fn(&Copier) -> F,
) {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.state(keys.into_iter(), call, keep)) };
}

pub unsafe fn forget(buffer: vk::CommandBuffer, command: Command) {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.forget_state(command)) };
}

pub unsafe fn forbid_cuts(buffer: vk::CommandBuffer, command: &str) {
    let cause = || format!("{command}, whose measurement cannot be paused");
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.forbid_cuts(cause())) };
}

pub unsafe fn begin_pass(buffer: vk::CommandBuffer, flags: PassFlags, call: impl Call) {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.begin_pass(flags, call)) };
}

pub unsafe fn end_pass(buffer: vk::CommandBuffer, call: impl Call) {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.end_pass(call)) };
}

pub unsafe fn open<F: Call + 'static>(
    buffer: vk::CommandBuffer,
    scope: Scope,
    name: Option<&CStr>,
    call: impl Call,
    keep: impl FnOnce(&Copier) -> F,
) {
    // SAFETY: see the module's requirements.
    unsafe {
        with_recording(buffer, |recording| recording.open(scope, name, call, keep)).or_else(|| pass_on(buffer, call))
    };
}

/// # Safety
/// `info` must point at a valid `VkDebugUtilsLabelEXT`, or at a `VkDebugMarkerMarkerInfoEXT`, which is laid out alike.
pub unsafe fn label_name<'a>(info: *const c_void) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for the struct, whose name is a C string.
    unsafe { (*info.cast::<vk::DebugUtilsLabelEXT>()).label_name_as_c_str() }
}

pub unsafe fn close(buffer: vk::CommandBuffer, scope: Scope, call: impl Call) {
    // SAFETY: see the module's requirements.
    unsafe { with_recording(buffer, |recording| recording.close(scope, call)).or_else(|| pass_on(buffer, call)) };
}

/// # Safety
/// `base` must point at a struct with a `T` at this offset.
#[inline]
pub unsafe fn member<T>(base: *const c_void, offset: usize) -> T {
    // SAFETY: the caller vouches for the member.
    unsafe { base.byte_add(offset).cast::<T>().read() }
}

/// The bank of push constants that a `VkPushConstantBankInfoNV` in the struct's chain picks, or else the first.
///
/// # Safety
/// `info` must point at a valid struct that has a chain.
pub unsafe fn push_bank(info: *const c_void) -> u32 {
    const BANK_INFO: vk::StructureType = vk::StructureType::from_raw(1_000_580_000);
    // SAFETY: the caller vouches for the chain. The bank is that struct's first member after its header.
    unsafe { links(info).find(|link| link.0 == BANK_INFO).map_or(0, |link| member(link.1.as_ptr(), 16)) }
}

/// A bit for each vertex binding whose stride is set.
///
/// # Safety
/// `infos` must point at `count` of `VkBindVertexBuffer3InfoKHR`.
pub unsafe fn strides_set(infos: *const c_void, first: u32, count: u32) -> u32 {
    const SIZE: usize = 56;
    const SET_STRIDE: usize = 16;
    // SAFETY: the caller vouches for the array, whose elements have this size, and `setStride` at this offset.
    let sets_stride = |index: &u32| unsafe { member::<u32>(infos, *index as usize * SIZE + SET_STRIDE) } != 0;
    (0..count).filter(sets_stride).fold(0, |bits, index| bits | 1u32.rotate_left(first + index))
}
