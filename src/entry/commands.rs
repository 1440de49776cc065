//! The commands that name another command buffer, that suspend and resume passes, or that bind shader objects.

use std::ffi::c_void;

use ash::vk::{self, Handle};
use cuvee_ffi::commands::{Command, Commands};

use super::{
    COMMAND_BUFFERS,
    hook::{self, with_recording},
};
use crate::{
    chain::array,
    record::{Key, PassFlags},
};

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

/// The compute stage is bound by a command of its own, which can be repeated after a dispatch without touching the rest.
pub unsafe extern "system" fn bind_shaders(
    buffer: vk::CommandBuffer,
    count: u32,
    stages: *const u32,
    shaders: *const u64,
) {
    let bind = |stages: &[u32], shaders: &[u64]| {
        let (count, mask) = (stages.len() as u32, stages.iter().fold(0, |mask, stage| mask | stage));
        let (key, has_shaders) = (Key::new(Command::BindShadersEXT, [count, mask, 0]), !shaders.is_empty());
        let call = move |stages: *const u32, shaders: *const u64| {
            let shaders = if has_shaders { shaders } else { std::ptr::null() };
            move |next: &Commands, piece| {
                // SAFETY: the arrays are the program's, or copies that last as long as this closure is kept.
                next.bind_shaders_ext.map(|call| unsafe { call(piece, count, stages.cast(), shaders.cast()) })
            }
        };
        // SAFETY: the program synchronises its use of the buffer.
        unsafe {
            hook::state(buffer, [key.with(has_shaders)], call(stages.as_ptr(), shaders.as_ptr()), |copier| {
                call(copier.slice(stages), copier.slice(shaders))
            });
        }
    };
    // SAFETY: VUID-vkCmdBindShadersEXT-pStages-parameter and -pShaders-parameter, by which the second may be null.
    let (stages, shaders) = unsafe { (array(stages, count), array(shaders, count)) };
    match stages.iter().position(|&stage| stage == vk::ShaderStageFlags::COMPUTE.as_raw()) {
        Some(at) => {
            for part in [0..at, at..at + 1, at + 1..stages.len()].into_iter().filter(|part| !part.is_empty()) {
                bind(&stages[part.clone()], shaders.get(part).unwrap_or_default());
            }
        }
        None => bind(stages, shaders),
    }
}
