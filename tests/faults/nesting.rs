//! A layer below, such as an overlay or a frame generator, that makes a device of its own inside one of our calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result};
use cuvee_client::{Adapter, Api, DeviceOptions, InstanceOptions, vk};
use parking_lot::Mutex;

use crate::fake::{Machine, journal, vulkan};
use crate::rig::{self, Cuvee, Rig};

crate::tests! {
    a_helper_device_can_be_made_while_a_device_is_made_on_a_cpu_driver = while_making: Machine::SOFT,
    a_helper_device_can_be_made_while_a_device_is_made_on_a_geforce = while_making: Machine::GEFORCE,
    a_helper_device_can_be_made_while_a_device_is_destroyed_on_a_cpu_driver = while_destroying: Machine::SOFT,
    a_helper_device_can_be_made_while_a_device_is_destroyed_on_a_geforce = while_destroying: Machine::GEFORCE,
    a_helper_device_can_be_made_while_the_driver_makes_a_module: Machine::GEFORCE,
}

fn make_helper(adapter: &Adapter, api: Option<Api>) -> Result<vk::Device> {
    let (queues, names) = (adapter.queue_infos(false)?, Vec::from_iter(api.map(|api| api.extension().as_ptr())));
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    // SAFETY: the physical device is live, and the create info is valid for it.
    Ok(unsafe { vulkan::create_helper_device(adapter.handle, &info) }?)
}

/// Runs `program`. Inside its first call of `command`, the fake makes a helper device with the extension `api`.
fn with_helper(
    cuvee: Cuvee,
    command: &'static str,
    api: Option<Api>,
    program: impl FnOnce(&Adapter) -> Result<()>,
) -> Result<()> {
    let (adapter, made) = (rig::adapter_for(cuvee, InstanceOptions::default())?, Arc::new(Mutex::new(None)));
    let (helpers_adapter, helper, has_begun) = (adapter.clone(), made.clone(), AtomicBool::new(false));
    let _observation = journal::observe(move |name, _| {
        if name == command && !has_begun.swap(true, SeqCst) {
            *helper.lock() = Some(make_helper(&helpers_adapter, api));
        }
    });
    program(&adapter)?;
    let helper = made.lock().take().with_context(|| format!("{command} never went down"))??;
    // SAFETY: the helper is a live device of this instance, with no children.
    unsafe { ash::Device::load(adapter.instance.fp_v1_0(), helper).destroy_device(None) };
    Ok(())
}

/// The program and the helper, each with a launch extension and without.
fn with_each_helper(command: &'static str) -> Result<()> {
    let plain = |adapter: &Adapter| adapter.open(&DeviceOptions::default()).map(drop);
    with_helper(Cuvee::Without, command, None, plain)?;
    eprintln!("it works without Cuvee");
    for api in [None, Some(Api::Nvx)] {
        with_helper(Cuvee::With, command, api, plain)?;
        with_helper(Cuvee::With, command, api, |adapter| Rig::on(adapter, Api::Nvx)?.prove())?;
    }
    Ok(())
}

fn while_making() -> Result<()> {
    with_each_helper("vkCreateDevice")
}

fn while_destroying() -> Result<()> {
    with_each_helper("vkDestroyDevice")
}

fn a_helper_device_can_be_made_while_the_driver_makes_a_module() -> Result<()> {
    with_helper(Cuvee::With, "vkCreateCudaModuleNV", None, |adapter| Rig::on(adapter, Api::Nv)?.prove())
}
