//! `vkCmdCudaLaunchKernelNV` and `vkCmdCuLaunchKernelNVX`, whose structs are laid out alike.

mod abi;
mod arguments;

use ash::vk;

use self::abi::LaunchInfo;
use super::{
    KERNELS,
    hook::{pass_on, with_recording},
};
use crate::{error::Error, record::Recording};

pub unsafe extern "system" fn launch_kernel_nv(buffer: vk::CommandBuffer, info: *const LaunchInfo) {
    // SAFETY: these are the program's arguments for this command.
    unsafe {
        with_recording(buffer, |recording| launch(recording, info)).or_else(|| {
            pass_on(buffer, |next, buffer| next.cuda_launch_kernel_nv.map(|call| call(buffer, info.cast())))
        })
    };
}

pub unsafe extern "system" fn launch_kernel_nvx(buffer: vk::CommandBuffer, info: *const LaunchInfo) {
    // SAFETY: these are the program's arguments for this command.
    unsafe {
        with_recording(buffer, |recording| launch(recording, info))
            .or_else(|| pass_on(buffer, |next, buffer| next.cu_launch_kernel_nvx.map(|call| call(buffer, info.cast()))))
    };
}

/// # Safety
/// `info` must be null, or meet VUID-vkCmdCudaLaunchKernelNV-pLaunchInfo-parameter.
unsafe fn launch(recording: &mut Recording, info: *const LaunchInfo) {
    // SAFETY: the caller vouches for the pointer.
    let Some(info) = (unsafe { info.as_ref() }) else {
        return recording.fail(Error::refused("a launch's pLaunchInfo is null"));
    };
    // SAFETY: a function is not destroyed while a call uses it, and its handle never comes again.
    let Some(kernel) = (unsafe { KERNELS.get(info.function) }) else {
        return recording
            .fail(Error::refused(format!("a launch's function, {:#x}, is null or destroyed", info.function)));
    };
    let abi = recording.recorder.sides.profile.client_abi;
    // SAFETY: the caller vouches for the struct, and so for its lists.
    recording.launch(kernel, info.geometry(), |out| unsafe { arguments::read(&kernel.signature, info, abi, out) });
}
