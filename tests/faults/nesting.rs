//! A layer below, such as an overlay or a frame generator, that makes a device of its own inside one of our calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result};
use cuvee_client::{Adapter, Api, DeviceOptions};
use parking_lot::Mutex;

use crate::fake::{Machine, journal};
use crate::rig::{self, Rig};

crate::tests! {
    a_helper_device_can_be_made_while_a_device_is_made_on_a_cpu_driver = while_making: Machine::SOFT,
    a_helper_device_can_be_made_while_a_device_is_made_on_a_geforce = while_making: Machine::GEFORCE,
    a_helper_device_can_be_made_while_a_device_is_destroyed_on_a_cpu_driver = while_destroying: Machine::SOFT,
    a_helper_device_can_be_made_while_a_device_is_destroyed_on_a_geforce = while_destroying: Machine::GEFORCE,
    a_helper_device_can_be_made_while_the_driver_makes_a_module: Machine::GEFORCE,
}

/// Runs `program`. Inside its first call of `command`, a helper device is made and destroyed through the loader.
fn with_helper(command: &'static str, helper: Option<Api>, program: impl FnOnce(&Adapter) -> Result<()>) -> Result<()> {
    let (adapter, outcome) = (rig::adapter()?, Arc::new(Mutex::new(None)));
    let (helpers_adapter, helpers_outcome, has_begun) = (adapter.clone(), outcome.clone(), AtomicBool::new(false));
    let _observation = journal::observe(move |name, _| {
        if name == command && !has_begun.swap(true, SeqCst) {
            let made = helpers_adapter.open(&DeviceOptions { api: helper, ..Default::default() }).map(drop);
            *helpers_outcome.lock() = Some(made);
        }
    });
    program(&adapter)?;
    outcome.lock().take().with_context(|| format!("{command} never went down"))?
}

/// The program and the helper, each with a launch extension and without.
fn with_each_helper(command: &'static str) -> Result<()> {
    for helper in [None, Some(Api::Nvx)] {
        with_helper(command, helper, |adapter| adapter.open(&DeviceOptions::default()).map(drop))?;
        with_helper(command, helper, |adapter| Rig::on(adapter, Api::Nvx)?.prove())?;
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
    with_helper("vkCreateCudaModuleNV", None, |adapter| Rig::on(adapter, Api::Nv)?.prove())
}
