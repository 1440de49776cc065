//! Cuvee in someone else's process: with no usable CUDA, with a wrong setting, and beside the program's own CUDA.

use std::io::stderr;
use std::os::fd::AsFd;

use cuvee_client::{DeviceOptions, result_of};

use super::devices::open_bare;
use super::prelude::*;
use crate::support::cuda::Cuda;

pub const CASES: &[Case] = &[
    case!(missing_cuda_leaves_vulkan_working, Layer, "With no libcuda there is no extension, a reason, and Vulkan.")
        .environment(&[("CUVEE_ROUTE", "cuda"), ("CUVEE_CUDA_LIBRARY", "/nonexistent/libcuda.so.1")])
        .invalid(),
    case!(
        incomplete_cuda_leaves_vulkan_working,
        Layer,
        "The same holds for a library that lacks functions, as an old one does."
    )
    .environment(&[("CUVEE_ROUTE", "cuda"), ("CUVEE_CUDA_LIBRARY", "libm.so.6")])
    .invalid(),
    case!(failing_cuda_leaves_vulkan_working, Layer, "The same holds when CUDA cannot start.")
        .environment(&[("CUVEE_ROUTE", "cuda"), ("CUDA_VISIBLE_DEVICES", "")])
        .invalid(),
    case!(
        unmatched_device_is_not_replaced,
        Soft,
        "When the CUDA device that is asked for is absent, no other is taken."
    )
    .environment(&[("CUVEE_ROUTE", "soft"), ("CUVEE_CUDA_DEVICE", "77")])
    .invalid(),
    case!(wrong_setting_is_named, Layer, "A wrong value is named, with the right ones.")
        .environment(&[("CUVEE_SUBGROUP", "wavefront"), ("CUVEE_LOG", "warn")]),
    case!(shaders_need_no_cuda, Cuda, "On the shader route, kernels run with neither libcuda nor softcuda loaded."),
    case!(no_context_is_left_current, Cuda, "A thread with no CUDA context has none after any call."),
    case!(
        programs_own_context_is_left_alone,
        Cuda,
        "The program's current and primary contexts are the same after every call."
    ),
];

/// Checks that the device has no route, for a reason that names `fact`, and works without the extension.
fn expect_no_route(cx: &Context, fact: &str) -> Result<()> {
    let adapter = cx.adapter()?;
    let status = adapter.layer_status()?.context("the layer does not report itself")?;
    expect_eq("the route", status.route, None)?;
    ensure!(mentions(&status.detail, fact), "the reason, {:?}, does not name `{fact}`", status.detail);
    // A GPU's driver may have the extension itself.
    ensure!(!adapter.is_cpu() || !adapter.offers_api(cx.api), "the extension is offered");
    if !adapter.offers_api(cx.api) {
        // SAFETY: there is no chain, and a missing extension is an error that Vulkan defines.
        let attempt = unsafe { open_bare(&adapter, cx.api, &[], std::ptr::null()) };
        let result = attempt.err().as_ref().and_then(result_of);
        expect_eq("the result of asking for it anyway", result, Some(vk::Result::ERROR_EXTENSION_NOT_PRESENT))?;
    }
    let device = adapter.open(&DeviceOptions::default())?;
    let (shader, cells) =
        (device.compute_pipeline(gpu::STEP_SHADER, &[])?, device.buffer_from(&[0u32; 64], Place::Host)?);
    device.run(|commands| {
        commands.bind(&shader);
        commands.push(&shader, 0, &StepConstants::new(&cells, 1));
        commands.dispatch(1);
    })?;
    cx.take_messages();
    expect_steps(&cells, [1])
}

fn missing_cuda_leaves_vulkan_working(cx: &Context) -> Result<()> {
    expect_no_route(cx, "/nonexistent/libcuda.so.1")
}

fn incomplete_cuda_leaves_vulkan_working(cx: &Context) -> Result<()> {
    expect_no_route(cx, "libm.so.6")
}

fn failing_cuda_leaves_vulkan_working(cx: &Context) -> Result<()> {
    // With no libcuda at all this would only repeat the first case.
    require(
        !matches!(cx.target, Target::Soft | Target::Shader) && std::env::var_os("CUVEE_CUDA_LIBRARY").is_none(),
        "it needs NVIDIA's libcuda",
    )?;
    expect_no_route(cx, "cuInit|no_device|no device")
}

fn unmatched_device_is_not_replaced(cx: &Context) -> Result<()> {
    expect_no_route(cx, "77")
}

fn wrong_setting_is_named(cx: &Context) -> Result<()> {
    let printed = process::capture(stderr().as_fd(), || cx.rig()?.expect_working())?;
    let is_named =
        |line: &str| ["CUVEE_SUBGROUP", "wavefront", "driver", "warp"].iter().all(|fact| mentions(line, fact));
    ensure!(printed.lines().any(is_named), "the layer printed {printed:?}");
    cx.take_messages();
    Ok(())
}

fn shaders_need_no_cuda(cx: &Context) -> Result<()> {
    require(cx.target == Target::Shader, "it is about the shader route")?;
    let rig = cx.rig()?;
    rig.expect_working()?;
    let loaded = process::loaded_library("libcuda.")?.or(process::loaded_library("softcuda")?);
    expect_eq("the CUDA library", loaded, None)
}

/// Checks that `cuda` looks the same after each kind of call in a device's life.
fn expect_undisturbed(cx: &Context, cuda: &Cuda) -> Result<()> {
    let state = || anyhow::Ok((cuda.current_context()?, cuda.primary_state()?));
    let before = state()?;
    let check = |step: &str| expect_eq(&format!("CUDA's state after {step}"), state()?, before);
    let device = cx.device()?;
    check("creating a device")?;
    let module = device.module(gpu::STEP)?;
    check("creating a module")?;
    let kernel = module.function("step")?;
    check("creating a function")?;
    let cells = device.buffer_from(&[0u32; 64], Place::Host)?;
    check("allocating")?;
    let commands = device.record(|commands| {
        for key in 0..200 {
            commands.launch(&kernel, step_shape(&cells), &step_args(&cells, key));
            commands.barrier();
        }
    })?;
    check("recording")?;
    for _ in 0..2 {
        device.queue().execute(&commands)?;
        check("submitting")?;
    }
    expect_steps(&cells, (0..200).chain(0..200))?;
    drop((commands, cells, kernel, module));
    check("freeing")?;
    drop(device);
    check("destroying the device")
}

fn no_context_is_left_current(cx: &Context) -> Result<()> {
    cx.adapter()?;
    let cuda = Cuda::open(cx.target)?;
    ensure!(cuda.current_context()?.is_null() && cuda.primary_state()?.1 == 0, "listing the devices made a context");
    expect_undisturbed(cx, &cuda)
}

fn programs_own_context_is_left_alone(cx: &Context) -> Result<()> {
    cx.adapter()?;
    let cuda = Cuda::open(cx.target)?;
    cuda.enter_primary()?;
    expect_undisturbed(cx, &cuda)?;
    cuda.synchronize().context("using the program's own context afterwards")
}
