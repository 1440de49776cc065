//! The commands that copy or fill buffers, for a device whose launches are checked. Any other has the generated hooks.

use std::ffi::c_void;

use ash::vk::{self, Handle};
use cuvee_ffi::commands::Command;

use super::{hook::with_recording, lookup::Hook};
use crate::{
    chain::array,
    record::{BufferPart, Call},
};

pub fn hook(name: &str) -> Option<Hook> {
    Some(match Command::named(name.as_bytes())? {
        Command::FillBuffer => fill_buffer as Hook,
        Command::UpdateBuffer => update_buffer as Hook,
        Command::CopyBuffer => copy_buffer as Hook,
        Command::CopyBuffer2 => copy_buffer2 as Hook,
        Command::CopyBufferToImage => copy_buffer_to_image as Hook,
        Command::CopyBufferToImage2 => copy_buffer_to_image2 as Hook,
        Command::CopyImageToBuffer => copy_image_to_buffer as Hook,
        Command::CopyImageToBuffer2 => copy_image_to_buffer2 as Hook,
        _ => return None,
    })
}

/// # Safety
/// No other thread may use the command buffer, and `call` must be valid for it.
unsafe fn transfer(
    commands: vk::CommandBuffer,
    name: &'static str,
    [reads, writes]: [&[BufferPart]; 2],
    call: impl Call,
) {
    // SAFETY: the caller vouches for both.
    unsafe {
        with_recording(commands, |recording| {
            recording.action(call);
            recording.note_transfer(name, reads, writes);
        });
    }
}

/// How many bytes a region of an image takes depends on its format. Its first is sure to be among them.
fn first_bytes(buffer: vk::Buffer, offsets: impl Iterator<Item = u64>) -> Vec<BufferPart> {
    offsets.map(|offset| (buffer, offset, 1)).collect()
}

unsafe extern "system" fn fill_buffer(commands: vk::CommandBuffer, to: vk::Buffer, offset: u64, size: u64, word: u32) {
    // SAFETY: this is the program's own command.
    unsafe {
        transfer(commands, "vkCmdFillBuffer", [&[], &[(to, offset, size)]], |next, piece| {
            next.fill_buffer.map(|call| call(piece, to.as_raw(), offset, size, word))
        });
    }
}

unsafe extern "system" fn update_buffer(
    commands: vk::CommandBuffer,
    to: vk::Buffer,
    offset: u64,
    size: u64,
    data: *const c_void,
) {
    // SAFETY: this is the program's own command.
    unsafe {
        transfer(commands, "vkCmdUpdateBuffer", [&[], &[(to, offset, size)]], |next, piece| {
            next.update_buffer.map(|call| call(piece, to.as_raw(), offset, size, data))
        });
    }
}

unsafe extern "system" fn copy_buffer(
    commands: vk::CommandBuffer,
    from: vk::Buffer,
    to: vk::Buffer,
    count: u32,
    regions: *const vk::BufferCopy,
) {
    // SAFETY: VUID-vkCmdCopyBuffer-pRegions-parameter, and this is the program's own command.
    unsafe {
        let parts = |it: &vk::BufferCopy| ((from, it.src_offset, it.size), (to, it.dst_offset, it.size));
        let (reads, writes): (Vec<_>, Vec<_>) = array(regions, count).iter().map(parts).unzip();
        transfer(commands, "vkCmdCopyBuffer", [&reads, &writes], |next, piece| {
            next.copy_buffer.map(|call| call(piece, from.as_raw(), to.as_raw(), count, regions.cast()))
        });
    }
}

unsafe extern "system" fn copy_buffer2(commands: vk::CommandBuffer, info: *const vk::CopyBufferInfo2) {
    // SAFETY: VUID-vkCmdCopyBuffer2-pCopyBufferInfo-parameter, and this is the program's own command.
    unsafe {
        let vk::CopyBufferInfo2 { src_buffer: from, dst_buffer: to, region_count, p_regions, .. } = *info;
        let parts = |it: &vk::BufferCopy2| ((from, it.src_offset, it.size), (to, it.dst_offset, it.size));
        let (reads, writes): (Vec<_>, Vec<_>) = array(p_regions, region_count).iter().map(parts).unzip();
        transfer(commands, "vkCmdCopyBuffer2", [&reads, &writes], |next, piece| {
            next.copy_buffer2.map(|call| call(piece, info.cast()))
        });
    }
}

unsafe extern "system" fn copy_buffer_to_image(
    commands: vk::CommandBuffer,
    from: vk::Buffer,
    image: u64,
    layout: u32,
    count: u32,
    regions: *const vk::BufferImageCopy,
) {
    // SAFETY: VUID-vkCmdCopyBufferToImage-pRegions-parameter, and this is the program's own command.
    unsafe {
        let reads = first_bytes(from, array(regions, count).iter().map(|region| region.buffer_offset));
        transfer(commands, "vkCmdCopyBufferToImage", [&reads, &[]], |next, piece| {
            next.copy_buffer_to_image.map(|call| call(piece, from.as_raw(), image, layout, count, regions.cast()))
        });
    }
}

unsafe extern "system" fn copy_buffer_to_image2(commands: vk::CommandBuffer, info: *const vk::CopyBufferToImageInfo2) {
    // SAFETY: VUID-vkCmdCopyBufferToImage2-pCopyBufferToImageInfo-parameter, and this is the program's own command.
    unsafe {
        let vk::CopyBufferToImageInfo2 { src_buffer, region_count, p_regions, .. } = *info;
        let reads = first_bytes(src_buffer, array(p_regions, region_count).iter().map(|region| region.buffer_offset));
        transfer(commands, "vkCmdCopyBufferToImage2", [&reads, &[]], |next, piece| {
            next.copy_buffer_to_image2.map(|call| call(piece, info.cast()))
        });
    }
}

unsafe extern "system" fn copy_image_to_buffer(
    commands: vk::CommandBuffer,
    image: u64,
    layout: u32,
    to: vk::Buffer,
    count: u32,
    regions: *const vk::BufferImageCopy,
) {
    // SAFETY: VUID-vkCmdCopyImageToBuffer-pRegions-parameter, and this is the program's own command.
    unsafe {
        let writes = first_bytes(to, array(regions, count).iter().map(|region| region.buffer_offset));
        transfer(commands, "vkCmdCopyImageToBuffer", [&[], &writes], |next, piece| {
            next.copy_image_to_buffer.map(|call| call(piece, image, layout, to.as_raw(), count, regions.cast()))
        });
    }
}

unsafe extern "system" fn copy_image_to_buffer2(commands: vk::CommandBuffer, info: *const vk::CopyImageToBufferInfo2) {
    // SAFETY: VUID-vkCmdCopyImageToBuffer2-pCopyImageToBufferInfo-parameter, and this is the program's own command.
    unsafe {
        let vk::CopyImageToBufferInfo2 { dst_buffer, region_count, p_regions, .. } = *info;
        let writes = first_bytes(dst_buffer, array(p_regions, region_count).iter().map(|region| region.buffer_offset));
        transfer(commands, "vkCmdCopyImageToBuffer2", [&[], &writes], |next, piece| {
            next.copy_image_to_buffer2.map(|call| call(piece, info.cast()))
        });
    }
}
