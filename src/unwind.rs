//! Lets a thread end while it is inside this library, as it could inside a driver that is written in C.
//!
//! `pthread_exit` and `pthread_cancel` unwind the stack by force, and Wine ends a process's other threads that way, from a
//! signal handler. Rust would catch that at the guard against panics, and glibc then aborts the process. So `build.rs` has
//! the linker put this in front of Rust's personality routine, and a forced unwind passes all our frames untouched.

// The second argument has `_UA_FORCE_UNWIND` in bit 3, and 8 is `_URC_CONTINUE_UNWIND`.
#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".weak __real_rust_eh_personality",
    ".globl __wrap_rust_eh_personality",
    ".hidden __wrap_rust_eh_personality",
    "__wrap_rust_eh_personality:",
    "test esi, 8",
    "jz __real_rust_eh_personality@PLT",
    "mov eax, 8",
    "ret",
);
