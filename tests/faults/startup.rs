//! Finding a CUDA driver and its device. Where that fails, Vulkan must go on working.

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::CUresult;
use cuvee_client::{Adapter, Api, DeviceOptions, Route, vk};

use crate::fake::journal::{self, Fault};
use crate::fake::{self, COPIES, Machine, UUID};
use crate::rig::{self, Cells, Rig, expect_error};

const OTHER: [u8; 16] = [7; 16];

crate::tests! {
    the_checker_offers_no_gpu: Machine::GPU,
    the_checker_takes_softcuda_over_a_working_libcuda: Machine::CONTAINER,
    a_missing_library_leaves_a_working_vulkan: Machine::GPU.without_shaders(),
    a_library_that_is_no_cuda_driver_leaves_a_working_vulkan:
        Machine { missing: &["cu"], ..Machine::GPU }.without_shaders(),
    a_driver_that_is_too_old_is_never_started: Machine { cuda_version: 11_080, ..Machine::GPU }.without_shaders(),
    a_driver_that_fails_to_start_is_tried_again_by_the_next_instance: Machine::GPU.without_shaders(),
    the_drivers_own_extension_outlives_a_failing_libcuda: Machine::GPU_NVX.without_shaders(),
    softcuda_stands_in_for_a_failing_libcuda_behind_a_cpu_driver: Machine::CONTAINER,
    a_driver_without_parameter_info_or_graphs_still_launches:
        Machine { missing: &["cuFuncGetParamInfo", "cuGraph", "cuGetErrorName"], cuda_version: 12_000, ..Machine::GPU },
    a_gpu_is_paired_by_its_uuid: Machine { cuda_devices: &[OTHER, UUID, OTHER], ..Machine::GPU },
    a_gpu_with_no_matching_uuid_never_takes_device_0:
        Machine { cuda_devices: &[OTHER], ..Machine::GPU }.without_shaders(),
    another_vendors_gpu_does_not_start_cuda: Machine::RADEON.without_shaders(),
    listing_a_cpu_drivers_extensions_does_not_start_cuda = looking_does_not_start_cuda: Machine::CONTAINER,
    listing_a_geforces_extensions_does_not_start_cuda = looking_does_not_start_cuda: Machine::GEFORCE,
    a_libcuda_that_moves_host_memory_gives_way_to_softcuda: Machine::WSL2,
    a_libcuda_that_moves_host_memory_is_no_route: Machine::WSL2,
    a_cpu_driver_must_be_told_which_of_several_devices: Machine { cuda_devices: &[OTHER, UUID], ..Machine::CONTAINER },
}

fn fail_to_start() {
    journal::arm(Some(Fault { name: "cuInit", after: 0, code: CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32 }));
}

/// The extension is not offered, the layer says why, asking for it anyway fails, and a device without it works.
fn expect_no_route(adapter: &Adapter, reason: &str) -> Result<()> {
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route.is_none() && status.detail.contains(reason), "{status:?} does not say `{reason}`");
    let features: vk::PhysicalDeviceCudaKernelLaunchFeaturesNV<'_> = adapter.features();
    ensure!(features.cuda_kernel_launch_features == vk::FALSE, "the feature is offered");
    // SAFETY: a plain query.
    let listed = unsafe { adapter.instance.enumerate_device_extension_properties(adapter.handle) }?;
    ensure!(listed.iter().all(|it| it.extension_name_as_c_str() != Ok(Api::Nv.extension())), "the extension is listed");

    let (queues, names) = (adapter.queue_infos(false)?, [Api::Nv.extension().as_ptr()]);
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    // SAFETY: the create info is valid, apart from the extension, for which there is an error code.
    expect_error(unsafe { adapter.open_raw(&info, None) }, vk::Result::ERROR_EXTENSION_NOT_PRESENT, &[reason])?;

    let device = adapter.open(&DeviceOptions::default())?;
    let cells = Cells::new(&device)?;
    device.run(|commands| cells.transfer(commands, 0))?;
    ensure!(journal::count("cuCtxCreate_v2") == 0, "a CUDA context was made");
    cells.expect(1)
}

/// The CUDA device on which launches run.
fn device_in_use() -> Result<u32> {
    Rig::open()?.prove()?;
    let creation = journal::take().into_iter().find(|call| call.name == "cuCtxCreate_v2");
    Ok(creation.context("no context was made")?.words[2] as u32)
}

fn a_missing_library_leaves_a_working_vulkan() -> Result<()> {
    fake::set("CUVEE_CUDA_LIBRARY", "/nonexistent/libcuda.so.1");
    expect_no_route(&rig::adapter()?, "/nonexistent/libcuda.so.1")
}

fn a_library_that_is_no_cuda_driver_leaves_a_working_vulkan() -> Result<()> {
    expect_no_route(&rig::adapter()?, "is no CUDA driver")
}

fn a_driver_that_is_too_old_is_never_started() -> Result<()> {
    expect_no_route(&rig::adapter()?, "CUDA 11.8")?;
    ensure!(journal::count("cuInit") == 0);
    Ok(())
}

fn a_driver_that_fails_to_start_is_tried_again_by_the_next_instance() -> Result<()> {
    journal::arm(Some(Fault { name: "cuDriverGetVersion", after: 0, code: 31_337 }));
    expect_no_route(&rig::adapter()?, "cuDriverGetVersion failed with CUDA error 31337")?;
    fail_to_start();
    expect_no_route(&rig::adapter()?, "cuInit failed with CUDA_ERROR_OUT_OF_MEMORY")?;
    Rig::open()?.prove()?;
    Rig::open()?.prove()?;
    ensure!(journal::count("cuInit") == 2, "CUDA was started again after it had started");
    Ok(())
}

fn the_drivers_own_extension_outlives_a_failing_libcuda() -> Result<()> {
    fail_to_start();
    let adapter = rig::adapter()?;
    expect_no_route(&adapter, "cuInit")?;
    let device = adapter.open(&DeviceOptions::new(Api::Nvx))?;
    let (cells, copy) = (Cells::new(&device)?, device.module(COPIES.cubin)?.function("copy")?);
    device.run(|commands| commands.launch_packed(&copy, rig::ONE_THREAD, cells.arguments(0).packed()))?;
    cells.expect(1)
}

fn softcuda_stands_in_for_a_failing_libcuda_behind_a_cpu_driver() -> Result<()> {
    fail_to_start();
    let adapter = rig::adapter()?;
    ensure!(adapter.layer_status()?.and_then(|status| status.route) == Some(Route::Soft));
    Rig::on(&adapter, Api::Nv)?.prove()
}

fn a_driver_without_parameter_info_or_graphs_still_launches() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.record_chain(20)?;
    (0..3).try_for_each(|_| rig.execute(&commands, 20))
}

fn a_gpu_is_paired_by_its_uuid() -> Result<()> {
    // This setting is for CPU drivers alone.
    fake::set("CUVEE_CUDA_DEVICE", "2");
    ensure!(device_in_use()? == 1);
    Ok(())
}

fn a_gpu_with_no_matching_uuid_never_takes_device_0() -> Result<()> {
    expect_no_route(&rig::adapter()?, "UUID")
}

fn another_vendors_gpu_does_not_start_cuda() -> Result<()> {
    expect_no_route(&rig::adapter()?, "cannot run as shaders: its Vulkan driver lacks shaderInt64")?;
    fake::set("CUVEE_ROUTE", "cuda");
    expect_no_route(&rig::adapter()?, "no NVIDIA GPU")?;
    ensure!(rig::calls_among(&["cu"]).is_empty());
    Ok(())
}

fn a_cpu_driver_must_be_told_which_of_several_devices() -> Result<()> {
    expect_no_route(&rig::adapter()?, "there are 2 CUDA devices; set CUVEE_CUDA_DEVICE")?;
    fake::set("CUVEE_CUDA_DEVICE", "2");
    expect_no_route(&rig::adapter()?, "from 0 to 1")?;
    fake::set("CUVEE_CUDA_DEVICE", "1");
    ensure!(device_in_use()? == 1);
    Ok(())
}

/// Every Wine process does this much, and `cuInit` takes a tenth of a second and wakes the GPU.
fn looking_does_not_start_cuda() -> Result<()> {
    let adapter = rig::adapter()?;
    ensure!(adapter.offers_api(Api::Nv) && adapter.offers_api(Api::Nvx));
    ensure!(journal::count("cuInit") == 0, "listing extensions started CUDA");
    let features: vk::PhysicalDeviceCudaKernelLaunchFeaturesNV<'_> = adapter.features();
    ensure!(features.cuda_kernel_launch_features == vk::TRUE);
    let _: vk::PhysicalDeviceSubgroupProperties<'_> = adapter.query();
    drop(adapter.open(&DeviceOptions::default())?);
    ensure!(journal::count("cuInit") == 0, "queries, or a device that launches nothing, started CUDA");

    let rig = Rig::on(&adapter, Api::Nv)?;
    let kernel = rig.module.function("copy_by_local")?;
    rig.device.run(|commands| rig.cells.chain(commands, &kernel, 0..1))?;
    ensure!(journal::count("cuLaunchKernel") == 1, "the launch did not go to NVIDIA's library");
    rig.cells.expect(1)
}

fn a_libcuda_that_moves_host_memory_gives_way_to_softcuda() -> Result<()> {
    let adapter = rig::adapter()?;
    let device = adapter.open(&DeviceOptions::new(Api::Nvx))?;
    let copy = device.module(COPIES.ptx.as_bytes())?.function("copy")?;
    let cells = Cells::new(&device)?;
    device.run(|commands| cells.chain(commands, &copy, 0..2))?;
    ensure!(adapter.layer_status()?.and_then(|status| status.route) == Some(Route::Soft));
    ensure!(journal::count("cuCtxCreate_v2") == 0, "a context was made on the GPU, only to learn this");
    cells.expect(2)
}

fn a_libcuda_that_moves_host_memory_is_no_route() -> Result<()> {
    fake::set("CUVEE_ROUTE", "cuda");
    expect_no_route(&rig::adapter()?, "address")
}

fn the_checker_offers_no_gpu() -> Result<()> {
    fake::set("CUVEE_CHECK", "1");
    let error = rig::adapter().err().context("a GPU is listed")?;
    ensure!(cuvee_client::result_of(&error) == Some(vk::Result::ERROR_INITIALIZATION_FAILED), "{error:#}");
    ensure!(rig::MESSAGES.take().iter().any(|message| message.text.contains("needs a CPU Vulkan device")));
    Ok(())
}

fn the_checker_takes_softcuda_over_a_working_libcuda() -> Result<()> {
    fake::set("CUVEE_CHECK", "1");
    fake::set("CUVEE_ROUTE", "cuda");
    let status = rig::adapter()?.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route == Some(Route::Soft), "{status:?}");
    Ok(())
}
