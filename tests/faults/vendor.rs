//! `CUVEE_VENDOR=nvidia`: what the program is told, and that the layer and the driver go on by the truth.

use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cuvee_client::{Adapter, Api, Device, DeviceOptions, InstanceOptions, Route, vk};
use parking_lot::Mutex;

use crate::fake::{self, Machine, journal};
use crate::rig::{self, Cuvee, MESSAGES, Rig, calls_among};

crate::tests! {
    every_query_reports_nvidia_only_when_asked: Machine::SOFT,
    a_wrong_value_is_named_and_changes_nothing: Machine::SOFT,
    a_device_with_no_route_keeps_its_vendor: Machine::RADEON.without_shaders(),
    another_vendors_gpu_is_still_not_taken_for_nvidias: Machine::RADEON.validated(),
    asking_for_the_vendor_does_not_start_cuda: Machine::CONTAINER,
    a_pipeline_cache_names_the_vendor_that_each_side_knows: Machine::SOFT,
}

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const MESA: u32 = vk::VendorId::MESA.as_raw() as u32;

/// The answers of the Vulkan 1.0 query, of the 1.1 one, and of the extension's on a Vulkan 1.0 instance.
fn vendors() -> Result<[u32; 3]> {
    let (mut core, mut khr) = (vk::PhysicalDeviceProperties2::default(), vk::PhysicalDeviceProperties2::default());
    let adapter = rig::adapter()?;
    // SAFETY: a plain query of a live handle.
    unsafe { adapter.instance.get_physical_device_properties2(adapter.handle, &mut core) };
    let first = adapter.properties.vendor_id;
    drop(adapter);

    let extensions = vec![ash::khr::get_physical_device_properties2::NAME];
    let options = InstanceOptions { api_version: vk::API_VERSION_1_0, extensions, ..Default::default() };
    let Adapter { instance, handle, .. } = rig::adapter_for(Cuvee::With, options)?;
    let extension = ash::khr::get_physical_device_properties2::Instance::new(instance.entry(), &instance);
    // SAFETY: the instance has enabled the extension.
    unsafe { extension.get_physical_device_properties2(handle, &mut khr) };
    Ok([first, core.properties.vendor_id, khr.properties.vendor_id])
}

fn every_query_reports_nvidia_only_when_asked() -> Result<()> {
    ensure!(vendors()? == [MESA; 3]);
    let options = InstanceOptions { settings: vec![(c"vendor", c"nvidia")], ..Default::default() };
    ensure!(rig::adapter_for(Cuvee::With, options)?.properties.vendor_id == NVIDIA);
    fake::set("CUVEE_VENDOR", "nvidia");
    ensure!(vendors()? == [NVIDIA; 3]);
    Rig::open()?.prove()
}

fn a_wrong_value_is_named_and_changes_nothing() -> Result<()> {
    fake::set("CUVEE_VENDOR", "10de");
    ensure!(vendors()? == [MESA; 3]);
    let complaint = "CUVEE_VENDOR is `10de`, but must be one of driver, nvidia; using driver";
    ensure!(MESSAGES.take().iter().any(|message| message.text == complaint));
    Ok(())
}

fn a_device_with_no_route_keeps_its_vendor() -> Result<()> {
    fake::set("CUVEE_VENDOR", "nvidia");
    ensure!(vendors()? == [AMD; 3]);
    Ok(())
}

fn another_vendors_gpu_is_still_not_taken_for_nvidias() -> Result<()> {
    fake::set("CUVEE_VENDOR", "nvidia");
    let adapter = rig::adapter()?;
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    let maker: vk::PhysicalDeviceDriverProperties<'_> = adapter.query();
    ensure!((adapter.properties.vendor_id, maker.driver_id) == (NVIDIA, vk::DriverId::MESA_RADV));
    ensure!(status.route == Some(Route::Shader) && status.detail.ends_with("hides vendor 0x1002"), "{status:?}");
    Rig::on(&adapter, Api::Nv)?.prove()?;
    drop(adapter);

    fake::set("CUVEE_ROUTE", "cuda");
    let status = rig::adapter()?.layer_status()?.context("the layer is not loaded")?;
    ensure!(status.route.is_none() && status.detail.contains("no NVIDIA GPU"), "{status:?}");
    ensure!(calls_among(&["cu"]).is_empty(), "CUDA was called");
    Ok(())
}

fn asking_for_the_vendor_does_not_start_cuda() -> Result<()> {
    fake::set("CUVEE_VENDOR", "nvidia");
    ensure!(vendors()? == [NVIDIA; 3] && journal::count("cuInit") == 0);
    Ok(())
}

/// What a new cache with this initial data gives back.
fn through_a_cache(device: &Device, data: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the data is empty or came from such a cache, and nothing else uses the new one.
    unsafe {
        let cache = device.create_pipeline_cache(&vk::PipelineCacheCreateInfo::default().initial_data(data), None)?;
        let saved = device.get_pipeline_cache_data(cache);
        device.destroy_pipeline_cache(cache, None);
        Ok(saved?)
    }
}

fn a_pipeline_cache_names_the_vendor_that_each_side_knows() -> Result<()> {
    let without = rig::adapter_for(Cuvee::Without, InstanceOptions::default())?.open(&DeviceOptions::default())?;
    let drivers = through_a_cache(&without, &[])?;
    drop(without);
    ensure!(drivers[8..12] == MESA.to_le_bytes());
    let expected = [&drivers[..8], &NVIDIA.to_le_bytes(), &drivers[12..]].concat();

    fake::set("CUVEE_VENDOR", "nvidia");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sent_down = seen.clone();
    let _observation = journal::observe(move |name, [_, info, ..]| {
        if name == "vkCreatePipelineCache" {
            // SAFETY: this is the command's create info.
            let info = unsafe { *(info as *const vk::PipelineCacheCreateInfo) };
            if info.initial_data_size > 0 {
                // SAFETY: its data has this size.
                let data = unsafe { slice::from_raw_parts(info.p_initial_data.cast::<u8>(), info.initial_data_size) };
                sent_down.lock().push(data.to_vec());
            }
        }
    });
    for options in [DeviceOptions::default(), DeviceOptions::new(Api::Nv)] {
        let device = rig::adapter()?.open(&options)?;
        // The last was saved before the setting was on.
        for stored in [&[][..], &expected, &drivers] {
            ensure!(through_a_cache(&device, stored)? == expected, "the header does not match the properties");
        }
        ensure!(std::mem::take(&mut *seen.lock()) == [&drivers[..]; 2], "the driver did not get its own header back");
    }
    Ok(())
}
