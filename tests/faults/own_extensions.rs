//! Drivers that have the extensions themselves. A program that works on one without Cuvee sees the same with it.

use std::ffi::CStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ash::nvx::image_view_handle;
use ash::{ext, khr};
use cuvee_client::{Adapter, Api, Device, DeviceOptions, InstanceOptions, Place, vk};
use parking_lot::Mutex;

use crate::fake::{self, COPIES, Launch, Machine, STACKED, at, in_band_launches, journal, vulkan};
use crate::resources::{Image, image_info};
use crate::rig::{self, Cells, Chained, Cuvee, ONE_THREAD, Rig, calls_among};

crate::tests! {
    nvk_keeps_its_own_extensions = every_route_passes_through: Machine::NVK,
    nvk_keeps_them_beside_a_libcuda_that_has_no_device = every_route_passes_through:
        Machine { missing: &[], cuda_devices: &[], ..Machine::NVK },
    another_vendors_driver_keeps_its_own_extensions = every_route_passes_through:
        Machine { vendor: Some(0x1002), driver: vk::DriverId::MESA_RADV, ..Machine::GEFORCE },
    a_geforce_without_cuda_keeps_its_own_extensions = every_route_passes_through:
        Machine { missing: &["cu"], ..Machine::GEFORCE },
    a_geforce_that_cuda_does_not_list_keeps_its_own_extensions = every_route_passes_through:
        Machine { cuda_devices: &[[7; 16]], ..Machine::GEFORCE },
    nvx_calls_go_down_by_nvx_with_their_chain: Machine::GEFORCE,
    nv_calls_go_down_by_nv: Machine::GEFORCE,
    a_struct_that_is_newer_than_cuvee_reaches_the_drivers_module: Machine::GEFORCE,
    each_of_two_enabled_extensions_goes_down_by_itself: Machine::GEFORCE,
    dxvk_and_vkd3d_get_a_geforce_untouched = engines_get_the_drivers_device: Machine::GEFORCE,
    dxvk_and_vkd3d_get_a_driver_with_only_nvx_untouched = engines_get_the_drivers_device:
        Machine { own_handles: true, ..Machine::GPU_NVX },
    dxvk_and_vkd3d_get_nvk_untouched = engines_get_the_drivers_device: Machine::NVK,
    dxvk_and_vkd3d_are_served_on_an_explicit_route: Machine::GEFORCE,
    dxvk_and_vkd3d_are_served_on_a_gpu_without_nvx = engines_are_served: Machine::GPU_NV,
    dxvk_and_vkd3d_are_served_on_a_cpu_driver = engines_are_served: Machine::SOFT,
    dxvk_under_wow64_keeps_placed_maps_on_a_geforce = wow64_dxvk_keeps_placed_maps: Machine::GEFORCE,
    dxvk_under_wow64_keeps_placed_maps_on_a_gpu_without_nvx = wow64_dxvk_keeps_placed_maps: Machine::GPU,
    any_wow64_program_keeps_placed_maps_on_a_geforce: Machine::GEFORCE,
    a_kernel_with_local_memory_goes_in_band_for_a_sparse_address: Machine::GEFORCE.newest(),
    a_module_with_no_plain_kernel_goes_in_band_for_a_sparse_address: Machine::GEFORCE.newest(),
    a_kernel_with_local_memory_goes_in_band_for_memory_that_cuda_cannot_map: Machine::GEFORCE,
}

const ENGINES: [Option<&CStr>; 2] = [Some(c"DXVK"), Some(c"vkd3d")];
/// `VK_STRUCTURE_TYPE_CU_MODULE_TEXTURING_MODE_CREATE_INFO_NVX`.
const TEXTURING_MODE: i32 = 1_000_029_004;

/// The name of a call, and the structs that were chained to its second argument.
type ChainedCall = (String, Vec<(i32, u32)>);

/// What a program sees of the driver, and what the driver sees of its kernels.
#[derive(Debug, PartialEq)]
struct Seen {
    revisions: Vec<Option<u32>>,
    /// The NV extension's feature and compute capability, if the program uses it.
    nv: Option<(vk::Bool32, Option<(u32, u32)>)>,
    handles: [u64; 4],
    calls: Vec<ChainedCall>,
}

fn adapter(cuvee: Cuvee, engine: Option<&'static CStr>) -> Result<Adapter> {
    rig::adapter_for(cuvee, InstanceOptions { engine, ..Default::default() })
}

/// Runs `program`, and gives its calls on the driver's modules and functions.
fn kernel_calls(program: impl FnOnce() -> Result<()>) -> Result<Vec<ChainedCall>> {
    let calls = Arc::<Mutex<Vec<_>>>::default();
    let seen = calls.clone();
    let _observation = journal::observe(move |name, words| {
        if name.starts_with("vkCreateCu") || name.starts_with("vkCmdCu") {
            // SAFETY: the second argument of each of these commands is its info struct.
            seen.lock().push((name.to_owned(), unsafe { Chained::behind(words[1]) }));
        } else if name.starts_with("vkDestroyCu") {
            seen.lock().push((name.to_owned(), Vec::new()));
        }
    });
    program()?;
    Ok(calls.lock().clone())
}

/// Loads a cubin, launches its plain kernel as DXVK does or as the NV specification says, and checks the result.
fn launch_once(device: &Device, chained: Option<&Chained>) -> Result<()> {
    // SAFETY: the chain is empty, or one live struct.
    let module = unsafe { device.module_with(COPIES.cubin, chained.map_or(std::ptr::null(), Chained::as_chain)) }?;
    let (copy, cells) = (module.function("copy")?, Cells::new(device)?);
    device.run(|commands| match device.api() {
        Some(Api::Nv) => commands.launch(&copy, ONE_THREAD, &cells.arguments(0)),
        _ => commands.launch_packed(&copy, ONE_THREAD, cells.arguments(0).packed()),
    })?;
    let (launches, kernel) = (in_band_launches(), "copy".into());
    ensure!(
        launches == [Launch { kernel, shape: ONE_THREAD, arguments: cells.step(0) }],
        "the driver got {launches:?}"
    );
    cells.expect(1)
}

/// The answers of the four commands of `VK_NVX_image_view_handle`.
fn image_handles(device: &Device) -> Result<[u64; 4]> {
    type Handle64 = unsafe extern "system" fn(vk::Device, &vk::ImageViewHandleInfoNVX) -> u64;
    type CombinedIndex = unsafe extern "system" fn(vk::Device, u64, u64) -> u64;
    let image = Image::new(device, &image_info(), |needs| {
        device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)
    })?;
    let (view, handles) = (image.view()?, image_view_handle::Device::new(&device.adapter().instance, device));
    let info = vk::ImageViewHandleInfoNVX::default().image_view(*view);
    let (info, mut address) = (info.descriptor_type(vk::DescriptorType::STORAGE_IMAGE), Default::default());
    // SAFETY: the view is live and is for storage, and the two types are those of vk.xml.
    unsafe {
        (handles.fp().get_image_view_address_nvx)(device.handle(), *view, &mut address).result()?;
        Ok([
            (handles.fp().get_image_view_handle_nvx)(device.handle(), &info).into(),
            rig::command::<Handle64>(device, c"vkGetImageViewHandle64NVX")?(device.handle(), &info),
            rig::command::<CombinedIndex>(device, c"vkGetDeviceCombinedImageSamplerIndexNVX")?(device.handle(), 5, 6),
            address.device_address,
        ])
    }
}

/// A game with an upscaler: it takes image handles, and launches a cubin.
fn play(cuvee: Cuvee, engine: Option<&'static CStr>, api: Api) -> Result<Seen> {
    let adapter = adapter(cuvee, engine)?;
    let feature = || adapter.features::<vk::PhysicalDeviceCudaKernelLaunchFeaturesNV>().cuda_kernel_launch_features;
    let revisions = [api.extension(), image_view_handle::NAME].map(|name| adapter.revision(name)).into();
    let nv = (api == Api::Nv).then(|| (feature(), adapter.compute_capability()));
    let device = adapter.open(&DeviceOptions::new(api).extension(image_view_handle::NAME))?;
    let wide_texturing = (api == Api::Nvx).then(|| Chained::new(TEXTURING_MODE, vk::TRUE));
    let calls = kernel_calls(|| launch_once(&device, wide_texturing.as_ref()))?;
    Ok(Seen { revisions, nv, handles: image_handles(&device)?, calls })
}

/// Runs a program without Cuvee and with it, and checks that it gives the same both times.
fn expect_same<T: PartialEq + std::fmt::Debug>(program: impl Fn(Cuvee) -> Result<T>) -> Result<()> {
    let without = program(Cuvee::Without).map_err(|error| error.context("without Cuvee"))?;
    let with = program(Cuvee::With)?;
    ensure!(with == without, "with Cuvee: {with:?}\nwithout it: {without:?}");
    Ok(())
}

fn every_route_passes_through() -> Result<()> {
    for route in ["auto", "cuda", "soft", "inband"] {
        fake::set("CUVEE_ROUTE", route);
        for engine in ENGINES.into_iter().chain([None]) {
            for &api in fake::machine().own_paths {
                let context =
                    |error: anyhow::Error| error.context(format!("{api} for {engine:?} on the {route} route"));
                expect_same(|cuvee| play(cuvee, engine, api)).map_err(context)?;
            }
        }
    }
    Ok(())
}

fn nvx_calls_go_down_by_nvx_with_their_chain() -> Result<()> {
    expect_same(|cuvee| play(cuvee, None, Api::Nvx))?;
    fake::set("CUVEE_ROUTE", "inband");
    expect_same(|cuvee| play(cuvee, None, Api::Nvx))
}

fn nv_calls_go_down_by_nv() -> Result<()> {
    expect_same(|cuvee| play(cuvee, None, Api::Nv))
}

fn a_struct_that_is_newer_than_cuvee_reaches_the_drivers_module() -> Result<()> {
    [Api::Nv, Api::Nvx].into_iter().try_for_each(|api| {
        expect_same(|cuvee| {
            let device = adapter(cuvee, None)?.open(&DeviceOptions::new(api))?;
            kernel_calls(|| launch_once(&device, Some(&Chained::new(Chained::UNKNOWN, 42))))
        })
    })
}

fn each_of_two_enabled_extensions_goes_down_by_itself() -> Result<()> {
    [[Api::Nv, Api::Nvx], [Api::Nvx, Api::Nv]].into_iter().try_for_each(|[used, other]| {
        expect_same(|cuvee| {
            let device = adapter(cuvee, None)?.open(&DeviceOptions::new(used).extension(other.extension()))?;
            kernel_calls(|| launch_once(&device, None))
        })
    })
}

/// The extensions, the chained structs and the Vulkan 1.2 features with which the driver is asked for a device.
fn device_request(cuvee: Cuvee, engine: Option<&'static CStr>) -> Result<(Device, String)> {
    let request = Arc::<Mutex<String>>::default();
    let seen = request.clone();
    let _observation = journal::observe(move |name, words| {
        if name == "vkCreateDevice" {
            // SAFETY: the second argument is a valid create info, with this many names.
            unsafe {
                let info = at::<vk::DeviceCreateInfo>(words[1]);
                let names =
                    std::slice::from_raw_parts(info.pp_enabled_extension_names, info.enabled_extension_count as _);
                let names: Vec<_> = names.iter().map(|&name| CStr::from_ptr(name)).collect();
                let features = vulkan::structs(info.p_next, vk::StructureType::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)
                    .map(|features| vk::PhysicalDeviceVulkan12Features { p_next: std::ptr::null_mut(), ..*features });
                *seen.lock() = format!("{names:?} {:?} {:?}", Chained::behind(words[1]), Vec::from_iter(features));
            }
        }
    });
    let device = adapter(cuvee, engine)?.open(&DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME))?;
    Ok((device, request.lock().clone()))
}

/// The commands, of those that a served device has hooks for, whose functions are not the driver's.
fn hooked_commands(device: &Device) -> Vec<&'static CStr> {
    let names = [
        c"vkCreateCuModuleNVX",
        c"vkCmdCuLaunchKernelNVX",
        c"vkGetImageViewHandleNVX",
        c"vkGetImageViewAddressNVX",
        c"vkAllocateMemory",
        c"vkCreateBuffer",
        c"vkCreateImage",
        c"vkCreatePipelineLayout",
        c"vkBeginCommandBuffer",
        c"vkCmdBindPipeline",
        c"vkCmdDraw",
        c"vkQueueSubmit2",
        c"vkWaitForFences",
    ];
    let is_hooked = |name: &&CStr| {
        // SAFETY: the device is live.
        let [given, below] = unsafe {
            let given = device.adapter().instance.get_device_proc_addr(device.handle(), name.as_ptr());
            [given, vulkan::get_device_proc_addr(device.handle(), name.as_ptr())].map(|it| it.map(|it| it as usize))
        };
        given != below
    };
    names.into_iter().filter(is_hooked).collect()
}

fn engines_get_the_drivers_device() -> Result<()> {
    for engine in ENGINES {
        expect_same(|cuvee| {
            let (device, request) = device_request(cuvee, engine)?;
            Ok((request, hooked_commands(&device)))
        })?;
        expect_same(|cuvee| play(cuvee, engine, Api::Nvx))?;
        expect_same(|cuvee| Ok(adapter(cuvee, engine)?.revision(Api::Nv.extension())))?;
        let status = adapter(Cuvee::With, engine)?.layer_status()?;
        ensure!(status.as_ref().is_some_and(|status| status.route.is_none()), "the layer says {status:?}");
    }
    let calls = calls_among(&["cu"]);
    ensure!(calls.is_empty(), "CUDA got {calls:?}");
    Ok(())
}

/// A kernel with local memory runs on CUDA, which shows that the device is Cuvee's.
fn engines_are_served() -> Result<()> {
    for engine in ENGINES {
        let rig = Rig::on(&adapter(Cuvee::With, engine)?, Api::Nvx)?;
        let kernel = rig.module.function("copy_by_local")?;
        rig.device.run(|commands| rig.cells.chain(commands, &kernel, 0..1))?;
        assert_eq!(calls_among(&["cuLaunchKernel", "vkCmdCu"]), ["cuLaunchKernel"]);
        rig.cells.expect(1)?;
    }
    Ok(())
}

fn dxvk_and_vkd3d_are_served_on_an_explicit_route() -> Result<()> {
    fake::set("CUVEE_ROUTE", "cuda");
    engines_are_served()?;
    fake::set("CUVEE_ROUTE", "inband");
    for engine in ENGINES {
        let rig = Rig::on(&adapter(Cuvee::With, engine)?, Api::Nvx)?;
        let kernel = rig.module.function("copy_by_local")?;
        rig::expect_refusal(rig.device.run(|commands| rig.cells.chain(commands, &kernel, 0..1)), &["local memory"])?;
    }
    Ok(())
}

/// Wine drops shared resources where it cannot place maps.
fn expect_placed_maps(engine: Option<&'static CStr>) -> Result<()> {
    fake::set("CUVEE_CLIENT_ABI", "wow64");
    expect_same(|cuvee| {
        let adapter = adapter(cuvee, engine)?;
        let placed: vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT<'_> = adapter.features();
        let revisions = [khr::map_memory2::NAME, ext::map_memory_placed::NAME].map(|name| adapter.revision(name));
        Ok((placed.memory_map_placed, revisions))
    })
}

/// DXVK enables NVX only for 64-bit programs.
fn wow64_dxvk_keeps_placed_maps() -> Result<()> {
    expect_placed_maps(Some(c"DXVK"))?;
    fake::set("CUVEE_ROUTE", "cuda");
    expect_placed_maps(Some(c"DXVK"))
}

fn any_wow64_program_keeps_placed_maps_on_a_geforce() -> Result<()> {
    expect_placed_maps(None)
}

/// Checks that `copy_by_local`, from each form of a module, goes in band when it is to write to `address`.
fn expect_in_band(device: &Device, fixture: &fake::Fixture, address: u64) -> Result<()> {
    let cells = Cells::new(device)?;
    for form in [fixture.cubin, fixture.ptx.as_bytes()] {
        let kernel = device.module(form)?.function("copy_by_local")?;
        let arguments = [address, cells.0.address()];
        device.run(|commands| commands.launch(&kernel, ONE_THREAD, &cuvee_client::args![address, arguments[1]]))?;
        assert_eq!(in_band_launches(), [Launch { kernel: "copy_by_local".into(), shape: ONE_THREAD, arguments }]);
    }
    Ok(())
}

fn sparse_address_goes_in_band(fixture: &fake::Fixture) -> Result<()> {
    for api in [Api::Nv, Api::Nvx] {
        let features = vk::PhysicalDeviceFeatures::default().sparse_binding(true);
        let device = rig::adapter()?.open(&DeviceOptions { features, ..DeviceOptions::new(api) })?;
        let sparse = crate::resources::SparseBuffer::new(&device)?;
        expect_in_band(&device, fixture, sparse.address())?;
        ensure!(sparse.first_word()? == rig::WORD);
    }
    Ok(())
}

fn a_kernel_with_local_memory_goes_in_band_for_a_sparse_address() -> Result<()> {
    sparse_address_goes_in_band(&COPIES)
}

fn a_module_with_no_plain_kernel_goes_in_band_for_a_sparse_address() -> Result<()> {
    sparse_address_goes_in_band(&STACKED)
}

/// The program exports this memory itself, so Cuvee may not round it up to the size that CUDA maps.
fn a_kernel_with_local_memory_goes_in_band_for_memory_that_cuda_cannot_map() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nvx).extension(khr::external_memory_fd::NAME))?;
    let shared = crate::resources::shared_buffer(&device, false)?;
    expect_in_band(&device, &COPIES, shared.address())?;
    ensure!(shared.read::<u32>()?[0] == rig::WORD);
    Ok(())
}
