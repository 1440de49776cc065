//! Cuvee raises the instance's version and enables extensions for itself. A program that tests a command for null, to
//! learn what it may use, must get the same answer as without it.

use std::ffi::{CStr, CString};

use anyhow::{Result, ensure};
use cuvee_client::{Adapter, Api, Device, InstanceOptions, vk};

use crate::fake::Machine;
use crate::rig::{self, Cuvee};

crate::tests! {
    newer_commands_stay_null_on_a_device_that_launches_nothing = on_a_plain_device: Machine::SOFT,
    newer_commands_stay_null_on_a_device_that_launches = on_a_served_device: Machine::SOFT,
    newer_commands_stay_null_on_the_newest_loader_and_driver: Machine::SOFT.newest(),
    commands_that_cuvee_enables_for_itself_stay_null: Machine::GEFORCE,
}

const VERSIONS: [u32; 4] = [vk::API_VERSION_1_0, vk::API_VERSION_1_1, vk::API_VERSION_1_2, vk::API_VERSION_1_3];

/// The commands of Vulkan 1.1 to 1.3, under their own names and with each suffix of an extension.
fn newer_commands() -> Vec<CString> {
    let mut names = Vec::new();
    let mut note = |name: &CStr| {
        names.extend(["", "KHR", "EXT"].map(|suffix| CString::new([name.to_bytes(), suffix.as_bytes()].concat())));
        std::ptr::null()
    };
    ash::InstanceFnV1_1::load(&mut note);
    ash::DeviceFnV1_1::load(&mut note);
    ash::DeviceFnV1_2::load(&mut note);
    ash::DeviceFnV1_3::load(&mut note);
    names.into_iter().flatten().collect()
}

/// A device as Vulkan 1.0 makes one.
fn open(adapter: &Adapter, api: Option<Api>) -> Result<Device> {
    let (queues, names) = (adapter.queue_infos(false)?, Vec::from_iter(api.map(|api| api.extension().as_ptr())));
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    // SAFETY: the create info is valid, and enables the extension of `api`.
    unsafe { adapter.open_raw(&info, api) }
}

/// Those of `names` that are not null, from the instance and from the device.
fn found(cuvee: Cuvee, api_version: u32, api: Option<Api>, names: &[CString]) -> Result<Vec<String>> {
    let adapter = rig::adapter_for(cuvee, InstanceOptions { api_version, ..Default::default() })?;
    let (instance, device) = (&adapter.instance, open(&adapter, api)?);
    let mut found = Vec::new();
    for name in names {
        // SAFETY: the instance and the device are live.
        unsafe {
            found.extend(
                instance.entry().get_instance_proc_addr(instance.handle(), name.as_ptr()).map(|_| ("instance", name)),
            );
            found.extend(instance.get_device_proc_addr(device.handle(), name.as_ptr()).map(|_| ("device", name)));
        }
    }
    Ok(found.into_iter().map(|(source, name)| format!("the {source}'s {}", name.to_string_lossy())).collect())
}

/// Compares a device that enables `api` with Cuvee, and one that enables `own` without it.
fn expect_same(api: Option<Api>, own: Option<Api>, names: &[CString]) -> Result<()> {
    for version in VERSIONS {
        let (without, with) = (found(Cuvee::Without, version, own, names)?, found(Cuvee::With, version, api, names)?);
        let gained: Vec<_> = with.iter().filter(|name| !without.contains(name)).collect();
        let lost: Vec<_> = without.iter().filter(|name| !with.contains(name)).collect();
        let minor = vk::api_version_minor(version);
        ensure!(with == without, "a Vulkan 1.{minor} program loses {lost:?}, and gains {}: {gained:?}", gained.len());
    }
    Ok(())
}

fn on_a_plain_device() -> Result<()> {
    expect_same(None, None, &newer_commands())
}

fn on_a_served_device() -> Result<()> {
    expect_same(Some(Api::Nvx), None, &newer_commands())
}

fn newer_commands_stay_null_on_the_newest_loader_and_driver() -> Result<()> {
    on_a_plain_device().and_then(|()| on_a_served_device())
}

fn commands_that_cuvee_enables_for_itself_stay_null() -> Result<()> {
    let names = [c"vkGetMemoryFdKHR", c"vkGetMemoryFdPropertiesKHR", c"vkGetSemaphoreFdKHR", c"vkImportSemaphoreFdKHR"];
    expect_same(Some(Api::Nvx), Some(Api::Nvx), &names.map(CStr::to_owned))
}
