//! Command-buffer commands that are newer than the layer's vk.xml.
//!
//! Such a command goes to the current piece with its arguments untouched. What it does is not known, so the command
//! buffer cannot be cut after it.

use std::ffi::{CStr, CString};

use ash::vk;
use parking_lot::RwLock;

use super::hook::with_recording;

/// The name behind each trampoline.
static NAMES: RwLock<Vec<CString>> = RwLock::new(Vec::new());

pub fn hook(name: &CStr) -> Option<*const ()> {
    let mut names = NAMES.write();
    let slot = names.iter().position(|known| **known == *name).unwrap_or(names.len());
    let Some(&trampoline) = TRAMPOLINES.as_flattened().get(slot) else {
        tracing::warn!("{name:?} is newer than this Cuvee, and is not available beside the launch extensions");
        return None;
    };
    if slot == names.len() {
        names.push(name.to_owned());
    }
    Some(trampoline as *const ())
}

/// Two words, which come back in two registers.
#[repr(C)]
struct Destination {
    piece: vk::CommandBuffer,
    command: unsafe extern "system" fn(),
}

unsafe extern "system" fn redirect(buffer: vk::CommandBuffer, slot: usize) -> Destination {
    unsafe extern "system" fn ignore() {}
    // SAFETY: every command-buffer command has a live buffer as its first argument.
    let destination = unsafe {
        with_recording(buffer, |recording| {
            let name = NAMES.read()[slot].clone();
            recording.note_newer_command(&name.to_string_lossy());
            let piece = recording.current_piece().handle();
            Some(Destination { piece, command: recording.next().find(&name)? })
        })
    };
    destination.flatten().unwrap_or(Destination { piece: buffer, command: ignore })
}

/// Saves the argument registers, replaces the first argument, and jumps on. Arguments on the stack stay in place.
#[cfg(target_arch = "x86_64")]
// SAFETY: it keeps the stack aligned for the call, and restores all that the System V ABI passes arguments in.
#[unsafe(naked)]
unsafe extern "system" fn trampoline<const ROW: usize, const COLUMN: usize>() {
    std::arch::naked_asm!(
        "push rsi", "push rdx", "push rcx", "push r8", "push r9",
        "sub rsp, 128",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movaps [rsp + 16 * \\n], xmm\\n", ".endr",
        "mov esi, {slot}",
        "call {redirect}",
        "mov rdi, rax",
        "mov r11, rdx",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movaps xmm\\n, [rsp + 16 * \\n]", ".endr",
        "add rsp, 128",
        "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi",
        "jmp r11",
        slot = const ROW * 8 + COLUMN,
        redirect = sym redirect,
    )
}

type Row = [unsafe extern "system" fn(); 8];

#[cfg(target_arch = "x86_64")]
const fn row<const R: usize>() -> Row {
    use trampoline as t;
    [t::<R, 0>, t::<R, 1>, t::<R, 2>, t::<R, 3>, t::<R, 4>, t::<R, 5>, t::<R, 6>, t::<R, 7>]
}

#[cfg(target_arch = "x86_64")]
static TRAMPOLINES: [Row; 8] =
    [row::<0>(), row::<1>(), row::<2>(), row::<3>(), row::<4>(), row::<5>(), row::<6>(), row::<7>()];
#[cfg(not(target_arch = "x86_64"))]
static TRAMPOLINES: [Row; 0] = [];
