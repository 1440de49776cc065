//! `pNext` chains: they belong to the caller, and may hold anything.

use std::ptr::null_mut;

use super::devices::open_bare;
use super::prelude::*;
use crate::support::chain::{Pages, Unknown, link};

pub const CASES: &[Case] = &[
    case!(device_chain_may_be_read_only, Plain, "A chain with the 1.2 and 1.3 features is not written to or repeated."),
    case!(
        separate_feature_structs_are_respected,
        Plain,
        "Features that were promoted to 1.2 may come in their own structs."
    ),
    case!(allocation_chain_may_be_read_only, Plain, "The chains of an allocation and a buffer are not written to."),
    case!(submit_chain_may_be_read_only, Plain, "A submission and its chain are not written to."),
    case!(queries_keep_links_and_unknown_structs, Plain, "A query fills known structs, and changes nothing else.")
        .unvalidated(),
    case!(long_chains_fit_a_small_stack, Plain, "Hundreds of unknown structs are stepped over, without recursion.")
        .beyond()
        .unvalidated(),
];

fn device_chain_may_be_read_only(cx: &Context) -> Result<()> {
    let adapter = cx.adapter()?;
    require(adapter.api_version() >= vk::API_VERSION_1_3, "the device lacks Vulkan 1.3")?;
    let mut pages = Pages::new(1 << 16)?;
    let mut p_next = pages.place(vk::PhysicalDeviceVulkan13Features::default());
    if cx.api == Api::Nv {
        let launch = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV { p_next, ..Default::default() };
        p_next = pages.place(launch.cuda_kernel_launch_features(true));
    }
    // Timeline semaphores and capture-replay are off here, so a layer that needs them must make its own copy.
    p_next =
        pages.place(vk::PhysicalDeviceVulkan12Features { p_next, ..Default::default() }.buffer_device_address(true));
    p_next = pages.place(vk::PhysicalDeviceVulkan11Features { p_next, ..Default::default() });
    p_next = pages.place(vk::PhysicalDeviceFeatures2 { p_next, ..Default::default() });
    pages.seal()?;
    // SAFETY: the chain is in `pages`, which is alive.
    Rig::new(unsafe { open_bare(&adapter, cx.api, &[], p_next) }?)?.expect_working()
}

fn separate_feature_structs_are_respected(cx: &Context) -> Result<()> {
    let mut pages = Pages::new(1 << 16)?;
    let mut p_next = pages.place(vk::PhysicalDeviceTimelineSemaphoreFeatures::default());
    // Beside this struct, it would be invalid to add `VkPhysicalDeviceVulkan12Features`.
    p_next =
        pages.place(vk::PhysicalDeviceHostQueryResetFeatures { p_next, ..Default::default() }.host_query_reset(true));
    let addresses = vk::PhysicalDeviceBufferDeviceAddressFeatures { p_next, ..Default::default() };
    p_next = pages.place(addresses.buffer_device_address(true));
    pages.seal()?;
    // SAFETY: the chain is in `pages`, which is alive.
    Rig::new(unsafe { open_bare(&cx.adapter()?, cx.api, &[], p_next) }?)?.expect_working()
}

fn allocation_chain_may_be_read_only(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let driver = rig.adapter().query::<vk::PhysicalDeviceDriverProperties<'_>>().driver_id;
    for_each(cx, ["no export", "empty export"], |&form| {
        match expect_read_only_allocation(&rig, form == "empty export") {
            Err(error)
                if form == "empty export"
                    && driver == vk::DriverId::GOOGLE_SWIFTSHADER
                    && cuvee_client::result_of(&error) == Some(vk::Result::ERROR_INVALID_EXTERNAL_HANDLE) =>
            {
                cx.take_messages();
                Err(refused(format_args!("{error:#}")))
            }
            result => result,
        }
    })
}

fn expect_read_only_allocation(rig: &Rig, has_export: bool) -> Result<()> {
    let size = 4096;
    let mut pages = Pages::new(1 << 16)?;
    // These three are present but empty, so a layer that wants their kind must merge with them.
    let buffer_chain = pages.place(vk::ExternalMemoryBufferCreateInfo::default());
    let mut p_next = pages.place(vk::MemoryDedicatedAllocateInfo::default());
    if has_export {
        p_next = pages.place(vk::ExportMemoryAllocateInfo { p_next, ..Default::default() });
    }
    let flags = vk::MemoryAllocateFlagsInfo { p_next, ..Default::default() };
    p_next = pages.place(flags.flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS));
    pages.seal()?;
    let buffer = rig.unbound_buffer(&vk::BufferCreateInfo { p_next: buffer_chain, ..Buffer::info(size) })?;
    let needs = rig.buffer_needs(*buffer);
    let info = vk::MemoryAllocateInfo { p_next, ..Default::default() }
        .allocation_size(needs.size)
        .memory_type_index(rig.memory_type(needs.memory_type_bits, Place::Device)?);
    rig.expect_shared(&rig.memory_from(&info)?.bind(buffer, 0, size)?)
}

fn submit_chain_may_be_read_only(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, done) = (rig.cells()?, rig.timeline()?);
    let commands = rig.record(|commands| rig.sandwich(commands, &cells, 1))?;
    let (buffers, signals, values, masks) = ([commands.handle()], [*done], [5], [1]);
    let mut pages = Pages::new(1 << 16)?;
    // This struct has one entry for each command buffer and semaphore, so it cannot be forwarded with other lists.
    let group = vk::DeviceGroupSubmitInfo::default().command_buffer_device_masks(&masks);
    let mut p_next = pages.place(group.signal_semaphore_device_indices(&[0]));
    p_next =
        pages.place(vk::TimelineSemaphoreSubmitInfo { p_next, ..Default::default() }.signal_semaphore_values(&values));
    p_next = pages.place(vk::ProtectedSubmitInfo { p_next, ..Default::default() });
    let info = vk::SubmitInfo { p_next, ..Default::default() }.command_buffers(&buffers).signal_semaphores(&signals);
    let info = pages.place(info).cast();
    pages.seal()?;
    // SAFETY: `info` is one valid submission, and the queue is locked.
    let submit = |queue| unsafe { (rig.fp_v1_0().queue_submit)(queue, 1, info, vk::Fence::null()) }.result();
    rig.queue().call("vkQueueSubmit", submit)?;
    done.wait(5, PATIENCE)?;
    expect_steps(&cells, 1..=3)
}

/// Queries features and properties through chains that have `count` unknown structs between the known ones.
fn query_past_unknown_structs(cx: &Context, count: i32) -> Result<()> {
    let adapter = cx.adapter()?;
    let (is_nv, mut last) = (cx.api == Api::Nv, Unknown::new(-1, null_mut()));

    let mut launch = vk::PhysicalDeviceCudaKernelLaunchPropertiesNV { p_next: link(&mut last), ..Default::default() };
    let tail = if is_nv { link(&mut launch) } else { link(&mut last) };
    let mut subgroup = vk::PhysicalDeviceSubgroupProperties { p_next: tail, ..Default::default() };
    let mut unknown = Unknown::chain(count, link(&mut subgroup));
    let (before, p_next) = (unknown.clone(), unknown.as_mut_ptr().cast());
    let mut properties = vk::PhysicalDeviceProperties2 { p_next, ..Default::default() };
    // SAFETY: every link leads to a live local.
    unsafe { adapter.instance.get_physical_device_properties2(adapter.handle, &mut properties) };
    expect_same("the unknown structs", &unknown, &before)?;
    expect_eq("the links", [properties.p_next, subgroup.p_next, launch.p_next], [p_next, tail, link(&mut last)])?;
    ensure!(subgroup.subgroup_size > 0, "the subgroup properties were not filled");
    ensure!(!is_nv || launch.compute_capability_major > 0, "the launch properties were not filled");

    let mut launch = vk::PhysicalDeviceCudaKernelLaunchFeaturesNV { p_next: link(&mut last), ..Default::default() };
    let tail = if is_nv { link(&mut launch) } else { link(&mut last) };
    let mut v12 = vk::PhysicalDeviceVulkan12Features { p_next: tail, ..Default::default() };
    let mut unknown = Unknown::chain(count, link(&mut v12));
    let (before, p_next) = (unknown.clone(), unknown.as_mut_ptr().cast());
    let mut features = vk::PhysicalDeviceFeatures2 { p_next, ..Default::default() };
    // SAFETY: every link leads to a live local.
    unsafe { adapter.instance.get_physical_device_features2(adapter.handle, &mut features) };
    expect_same("the unknown structs", &unknown, &before)?;
    expect_eq("the links", [features.p_next, v12.p_next, launch.p_next], [p_next, tail, link(&mut last)])?;
    expect_eq("the features", [v12.timeline_semaphore, launch.cuda_kernel_launch_features], [vk::TRUE, is_nv.into()])?;
    expect_eq("the last struct", last, Unknown::new(-1, null_mut()))
}

fn queries_keep_links_and_unknown_structs(cx: &Context) -> Result<()> {
    query_past_unknown_structs(cx, 2)
}

fn long_chains_fit_a_small_stack(cx: &Context) -> Result<()> {
    let adapter = cx.adapter()?;
    on_small_stack(512 << 10, || {
        query_past_unknown_structs(cx, 900)?;
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true);
        let mut unknown = Unknown::chain(900, link(&mut v12));
        let before = unknown.clone();
        // SAFETY: every link leads to a live local.
        let device = unsafe { open_bare(&adapter, cx.api, &[], unknown.as_mut_ptr().cast()) }?;
        expect_same("the unknown structs", &unknown, &before)?;
        expect_eq("timelineSemaphore, in the caller's struct", v12.timeline_semaphore, vk::FALSE)?;
        Rig::new(device)?.expect_working()
    })
}
