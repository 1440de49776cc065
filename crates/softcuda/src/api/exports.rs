//! The names that NVIDIA's library exports and that have no function of their own here. `generated` lists them.
//!
//! After adding a function, run `scripts/regenerate crates/softcuda/src`, which takes it off those lists.

use super::{Out, Status, call_any_time, offer};
use crate::error::Error;
use crate::log;

/// Exports each function under a further name. A jump leaves the arguments where they are, whatever the signature.
macro_rules! aliases {
    ($($name:ident = $target:ident)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $name() {
            cfg_select! {
                target_arch = "aarch64" => { std::arch::naked_asm!(concat!("b ", stringify!($target))) }
                _ => { std::arch::naked_asm!(concat!("jmp ", stringify!($target))) }
            }
        }
    )*};
}

/// Exports functions that only say that they are missing. In the C calling convention the caller removes the
/// arguments, so one definition serves every signature.
macro_rules! missing {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> super::Status {
            super::exports::refuse(stringify!($name))
        }
    )*};
}

pub(super) use {aliases, missing};

pub(super) fn refuse(name: &str) -> Status {
    call_any_time(|| Err(log::unsupported(name)))
}

/// NVIDIA's own libraries get the driver's undocumented functions from here.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<usize>, id: Option<&[u8; 16]>) -> Status {
    /// NVRTC asks for this one whenever it finds a driver, and compiles as well without it.
    const NVRTC_TABLE: [u8; 16] = 0xda91_51d3_3ae6_cc41_a5c0_4f26_d533_e328_u128.to_be_bytes();
    call_any_time(|| {
        offer(table, 0);
        if id != Some(&NVRTC_TABLE) {
            log::warn_once(
                "the CUDA runtime (cudart, `<<<...>>>` and the libraries built on them) cannot run on softcuda: it needs \
                 cuGetExportTable, a private interface of NVIDIA's driver. Only the driver API is supported",
            );
        }
        Err(Error::NotSupported)
    })
}
