//! The commands that name another command buffer, or that suspend and resume passes.

use std::ffi::c_void;

use ash::vk::{self, Handle};

use super::{
    COMMAND_BUFFERS,
    hook::{self, with_recording},
};
use crate::{chain::array, record::PassFlags};

pub unsafe extern "system" fn execute_commands(
    buffer: vk::CommandBuffer,
    count: u32,
    secondaries: *const vk::CommandBuffer,
) {
    // SAFETY: VUID-vkCmdExecuteCommands-pCommandBuffers-parameter.
    let handles = unsafe { array(secondaries, count) }.iter().filter(|&&secondary| secondary != buffer);
    let secondaries = handles.map(|&handle| {
        // SAFETY: VUID-vkCmdExecuteCommands-pCommandBuffers-00089 makes it executable, so nothing changes it.
        (handle, unsafe { COMMAND_BUFFERS.get(handle.as_raw()) }.and_then(|secondary| secondary.finished()))
    });
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_recording(buffer, |recording| recording.execute(secondaries)) };
}

/// The driver reads the state of the second buffer, which only its current piece has.
pub unsafe extern "system" fn preprocess_generated_commands(
    buffer: vk::CommandBuffer,
    info: *const c_void,
    state_buffer: vk::CommandBuffer,
) {
    // SAFETY: the state buffer is recording (VUID-vkCmdPreprocessGeneratedCommandsEXT-stateCommandBuffer-11138), and
    // the program synchronises its use too.
    let piece = unsafe { with_recording(state_buffer, |recording| Some(recording.current_piece().handle())) };
    let state = piece.flatten().unwrap_or(state_buffer).as_raw();
    // SAFETY: this is the program's command, with the piece that stands for its state buffer.
    unsafe {
        hook::action(buffer, |next, piece| next.preprocess_generated_commands_ext.map(|call| call(piece, info, state)))
    };
}

pub unsafe extern "system" fn begin_rendering(buffer: vk::CommandBuffer, info: *const vk::RenderingInfo) {
    // SAFETY: VUID-vkCmdBeginRendering-pRenderingInfo-parameter.
    let flags = unsafe { (*info).flags };
    let flags = PassFlags {
        resumes: flags.contains(vk::RenderingFlags::RESUMING),
        suspends: flags.contains(vk::RenderingFlags::SUSPENDING),
    };
    // SAFETY: this is the program's own command.
    unsafe { hook::begin_pass(buffer, flags, |next, piece| next.begin_rendering.map(|call| call(piece, info.cast()))) };
}
