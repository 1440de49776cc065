//! Finds the CUDA device for a Vulkan device. An error says why there is none, and what to do about it.

use std::sync::Arc;

use super::api::{Device, Library};
use crate::{
    driver::VulkanDriver,
    error::{Context, Error, Result},
    profile::Pairing,
    settings::{Route, Settings},
    vendor,
};

/// What `auto` does on a CPU Vulkan device when NVIDIA's driver starts, but it is not clear which GPU to use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    /// There is no route, so that the user is made to choose.
    None,
    /// softcuda serves the device, for a program that may have seen the extensions listed, and could not go on without.
    Soft,
}

/// It starts a CUDA driver, unless the Vulkan driver rules that out.
pub fn pair(driver: &VulkanDriver, settings: &Settings, fallback: Fallback) -> Result<(Device, Pairing)> {
    if !driver.is_cpu() {
        return Ok((pair_gpu(driver, settings)?, Pairing::SameGpu));
    }
    let device = pair_cpu(settings, fallback)?;
    let pairing = if device.library.is_soft() { Pairing::Soft } else { Pairing::GpuBesideCpu };
    Ok((device, pairing))
}

/// Whether a CPU Vulkan device is sure to get a route under `auto`, which this learns without starting NVIDIA's driver.
pub fn has_softcuda() -> bool {
    Library::soft().is_ok()
}

fn pair_gpu(driver: &VulkanDriver, settings: &Settings) -> Result<Device> {
    if driver.properties.vendor_id != vendor::NVIDIA {
        return Err(Error::refused("it is no NVIDIA GPU; unset CUVEE_ROUTE to run kernels as shaders"));
    }
    if settings.route == Route::Soft {
        return Err(Error::refused("CUVEE_ROUTE is soft, which serves only CPU Vulkan drivers such as lavapipe"));
    }
    if !driver.is_nvidias || !driver.can_choose_addresses || !driver.lists(ash::khr::external_memory_fd::NAME) {
        return Err(Error::refused("its Vulkan driver cannot share memory with CUDA; use NVIDIA's own driver"));
    }
    let devices = named_or_nvidia(settings)?.devices()?;
    devices.into_iter().find(|device| device.uuid == driver.uuid).ok_or_else(|| {
        Error::refused("no CUDA device has this GPU's UUID; check that CUDA_VISIBLE_DEVICES does not hide it")
    })
}

/// A CPU device has no UUID to match.
fn pair_cpu(settings: &Settings, fallback: Fallback) -> Result<Device> {
    let soft = |ordinal| {
        pick(&Library::soft().context("softcuda did not start; it belongs beside the layer's library")?, ordinal)
    };
    let library = match (settings.route, &settings.cuda_library) {
        (Route::Soft, None) => return soft(settings.cuda_device),
        (Route::Auto, None) => match Library::nvidia() {
            Ok(library) => library,
            Err(error) => {
                tracing::debug!("NVIDIA's CUDA driver did not start: {error}");
                return soft(settings.cuda_device);
            }
        },
        _ => named_or_nvidia(settings)?,
    };
    if settings.route == Route::Soft && !library.is_soft() {
        return soft(settings.cuda_device);
    }
    let is_auto = settings.route == Route::Auto;
    match pick(&library, settings.cuda_device) {
        Ok(device) if device.keeps_host_addresses => Ok(device),
        // A CPU driver's device address is a host pointer, and kernels must find the memory there.
        Ok(Device { name, .. }) => {
            let reason = format!("CUDA on {name} does not reach host memory at its own address, as under WSL2");
            tracing::info!("{reason}");
            if is_auto { soft(None) } else { Err(Error::refused(format!("{reason}; set CUVEE_ROUTE=soft"))) }
        }
        Err(error) if is_auto && fallback == Fallback::Soft && settings.cuda_library.is_none() => {
            tracing::warn!("kernels run on softcuda, since {error}");
            soft(None)
        }
        Err(error) => Err(error),
    }
}

fn pick(library: &Arc<Library>, ordinal: Option<u32>) -> Result<Device> {
    let mut devices = library.devices()?;
    match (ordinal, devices.len()) {
        (_, 0) => Err(Error::refused("the CUDA driver has no device; set CUVEE_ROUTE=soft to run kernels on the CPU")),
        (None, 1) => Ok(devices.remove(0)),
        (Some(ordinal), count) if (ordinal as usize) < count => Ok(devices.remove(ordinal as usize)),
        (None, count) => Err(Error::refused(format!(
            "there are {count} CUDA devices; set CUVEE_CUDA_DEVICE to a number from 0 to {}",
            count - 1
        ))),
        (Some(ordinal), count) => {
            Err(Error::refused(format!("CUVEE_CUDA_DEVICE is {ordinal}, but must be a number from 0 to {}", count - 1)))
        }
    }
}

fn named_or_nvidia(settings: &Settings) -> Result<Arc<Library>> {
    match &settings.cuda_library {
        Some(path) => Library::open(path).context("the library in CUVEE_CUDA_LIBRARY did not start"),
        None => Library::nvidia().context("CUDA did not start; install NVIDIA's libcuda or set CUVEE_CUDA_LIBRARY"),
    }
}
