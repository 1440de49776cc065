//! The library's names: finding them, their other spellings, and what is said of those that it lacks.

use std::ffi::{CStr, c_char};

use crate::*;

#[test]
fn functions_are_found_by_plain_name_and_toolkit_version() {
    let driver = Rig::soft(KERNELS).driver;
    let find = |name: &CStr, toolkit: i32| {
        let (mut function, mut status) = (1_usize, 9_u32);
        unsafe { cu!(driver, cuGetProcAddress_v2(name.as_ptr(), &raw mut function, toolkit, 0_u64, &raw mut status)) }
            .unwrap();
        (function, status)
    };
    let cases = [
        (c"cuMemAlloc", 12_000, "cuMemAlloc_v2"),
        (c"cuCtxCreate", 3020, "cuCtxCreate_v2"),
        (c"cuCtxCreate", 13_000, "cuCtxCreate_v4"),
        (c"cuCtxSynchronize", 12_000, "cuCtxSynchronize"),
        (c"cuMemAdvise", 12_010, "cuMemAdvise"),
        (c"cuMemAdvise", 12_020, "cuMemAdvise_v2"),
        (c"cuGraphAddKernelNode", 11_080, "cuGraphAddKernelNode"),
        (c"cuStreamGetCaptureInfo", 13_000, "cuStreamGetCaptureInfo_v3"),
        (c"cuLaunchKernel", 4000, "cuLaunchKernel"),
    ];
    for (name, toolkit, symbol) in cases {
        assert_eq!(find(name, toolkit), (unsafe { driver.symbol::<usize>(symbol) }, 0), "{symbol}");
    }
    assert_eq!([c"cuNothing", c"cuserid", c"malloc"].map(|name| find(name, 13_000)), [(0, 1); 3]);
}

#[test]
fn older_and_per_thread_names_do_the_same_work() -> Outcome {
    let rig = Rig::any(KERNELS);
    let (out, words, mut seen, mut event) = (rig.upload(&[0_u32])?, 4_u64, 0_u32, 0_usize);
    let (kernel, params) = (rig.kernel("last_shared_word"), [&raw const words, &raw const out]);
    let (one, none) = (1_u32, 0_usize);
    unsafe {
        // The later arguments of this call are on the stack.
        cu!(
            rig.driver,
            cuLaunchKernel_ptsz(kernel, one, one, one, 64_u32, one, one, 16_u32, none, params.as_ptr(), none)
        )?;
        cu!(rig.driver, cuMemcpyDtoH_v2_ptds(&raw mut seen, out, 4_usize))?;
        cu!(rig.driver, cuEventCreate(&raw mut event, 0_u32))?;
        cu!(rig.driver, cuEventDestroy(event))?;
    }
    assert_eq!(seen, 4);
    Ok(())
}

#[test]
fn a_missing_call_is_named_once() -> Outcome {
    if let Some(log) = log_when_alone(&[("CUVEE_LOG", "")]) {
        let named = ["cuIpcGetMemHandle", "cuMemAlloc", "cuEventCreate for other processes"];
        assert_eq!(log, named.map(|what| format!("softcuda: warning: {what} is not supported\n")).concat());
        return Ok(());
    }
    let (rig, missing) = (Rig::soft(KERNELS), Err(Code(801)));
    let (mut out, mut name) = ([0_u8; 64], std::ptr::null::<c_char>());
    unsafe {
        for _ in 0..2 {
            assert_eq!(cu!(rig.driver, cuIpcGetMemHandle(&raw mut out, 0_u64)), missing);
        }
        // This is CUDA 2's, with 32-bit addresses.
        assert_eq!(cu!(rig.driver, cuMemAlloc(&raw mut out, 4_u32)), missing);
        assert_eq!(cu!(rig.driver, cuEventCreate(&raw mut out, 6_u32)), missing);
        cu!(rig.driver, cuGetErrorName(801_u32, &raw mut name))?;
        assert_eq!(CStr::from_ptr(name), c"CUDA_ERROR_NOT_SUPPORTED");

        rig.driver.symbol::<unsafe extern "C" fn(Handle)>("cuveeSoftcudaSetQuiet")(rig.handle);
        assert_eq!(cu!(rig.driver, cuGLInit()), missing);
    }
    Ok(())
}

#[test]
fn the_runtime_is_told_that_it_cannot_run() -> Outcome {
    if let Some(log) = log_when_alone(&[("CUVEE_LOG", "")]) {
        assert!(log.contains("the CUDA runtime (cudart") && log.lines().count() == 1, "{log}");
        return Ok(());
    }
    let (driver, mut table) = (Driver::open(&library())?, 1_usize);
    assert_eq!(unsafe { cu!(driver, cuGetExportTable(&raw mut table, [7_u8; 16].as_ptr())) }, Err(Code(801)));
    assert_eq!(table, 0);
    Ok(())
}
