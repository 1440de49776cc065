//! `cuvee info`: what the layer makes of each Vulkan device.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cuvee_client::ash::nvx;
use cuvee_client::{Adapter, Api, Instance, InstanceOptions, LayerStatus, result_of, vk};
use serde::Serialize;

use crate::environment::{Environment, RouteArg};
use crate::libraries::Libraries;
use crate::output::{print, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    route: RouteArg,
}

#[derive(Serialize)]
struct Info {
    version: &'static str,
    layer: PathBuf,
    devices: Vec<DeviceInfo>,
}

#[derive(Serialize)]
struct DeviceInfo {
    index: usize,
    name: String,
    /// As programs see it, so `CUVEE_VENDOR` changes it.
    vendor_id: u32,
    driver: Option<String>,
    vulkan: String,
    route: Option<String>,
    /// More about the route, or why there is none and what to do about it.
    detail: String,
    compute_capability: Option<String>,
    extensions: Vec<String>,
    subgroup: Option<Subgroup>,
}

#[derive(Serialize)]
struct Subgroup {
    size: u32,
    min_size: u32,
    max_size: u32,
    stages: Vec<String>,
    operations: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let libraries = Libraries::find()?;
    let environment = Environment::layer_enabled(&libraries)?.with_route(args.route);
    // SAFETY: nothing has started a thread yet.
    unsafe { environment.apply_to_this_process() };

    let adapters = match Instance::new(&InstanceOptions::default()) {
        // This is how the loader says that it found no driver.
        Err(error) if result_of(&error) == Some(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => Vec::new(),
        instance => instance?.adapters()?,
    };
    let devices = adapters.iter().enumerate().map(DeviceInfo::new).collect::<Result<_>>()?;
    let info = Info { version: crate::VERSION, layer: libraries.layer()?, devices };
    if args.json {
        print_line(serde_json::to_string_pretty(&info)?)?;
    } else {
        print(info)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl DeviceInfo {
    fn new((index, adapter): (usize, &Adapter)) -> Result<Self> {
        let status = adapter.layer_status()?;
        let version = adapter.properties.api_version;
        let ours = [Api::Nv.extension(), Api::Nvx.extension(), nvx::image_view_handle::NAME];
        let offered = ours.into_iter().filter(|name| adapter.offers(name));
        let extensions: Vec<_> = offered.map(|name| name.to_string_lossy().into_owned()).collect();
        Ok(Self {
            index,
            name: adapter.name(),
            vendor_id: adapter.properties.vendor_id,
            driver: adapter.driver(),
            vulkan: format!("{}.{}", vk::api_version_major(version), vk::api_version_minor(version)),
            route: status.as_ref().and_then(|status| status.route).map(|route| route.to_string()),
            detail: detail(adapter, status)?,
            compute_capability: adapter.compute_capability().map(|(major, minor)| format!("{major}.{minor}")),
            extensions,
            subgroup: (version >= vk::API_VERSION_1_1).then(|| Subgroup::new(adapter)),
        })
    }
}

const NOT_LOADED: &str = "the loader did not load the layer; run again with VK_LOADER_DEBUG=layer to see why";

/// The layer's own words, unless a layer above it has changed what programs see.
fn detail(adapter: &Adapter, status: Option<LayerStatus>) -> Result<String> {
    let Some(LayerStatus { route, detail }) = status else {
        let tools = adapter.tools()?;
        let hiding = tools.iter().find(|tool| tool.purposes.contains(vk::ToolPurposeFlags::MODIFYING_FEATURES));
        let name = hiding.map(|tool| tool.name_as_c_str().unwrap_or_default().to_string_lossy());
        return Ok(
            name.map_or(NOT_LOADED.into(), |name| format!("{name} may be hiding the layer; run again without it"))
        );
    };
    let hidden = [Api::Nv, Api::Nvx].into_iter().filter(|&api| route.is_some() && !adapter.offers_api(api));
    Ok(hidden
        .fold(detail, |text, api| format!("{text}; a layer above Cuvee hides {}", api.extension().to_string_lossy())))
}

impl Subgroup {
    fn new(adapter: &Adapter) -> Self {
        let basic: vk::PhysicalDeviceSubgroupProperties<'_> = adapter.query();
        let control: vk::PhysicalDeviceSubgroupSizeControlProperties<'_> = adapter.query();
        let or_fixed = |size| if size == 0 { basic.subgroup_size } else { size };
        Self {
            size: basic.subgroup_size,
            min_size: or_fixed(control.min_subgroup_size),
            max_size: or_fixed(control.max_subgroup_size),
            stages: flag_names(basic.supported_stages),
            operations: flag_names(basic.supported_operations),
        }
    }
}

fn flag_names(flags: impl fmt::Debug) -> Vec<String> {
    format!("{flags:?}").split_terminator(" | ").map(|name| name.to_lowercase().replace('_', "-")).collect()
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Cuvee {}, with {}", self.version, self.layer.display())?;
        if self.devices.is_empty() {
            writeln!(f, "\nVulkan has no device. Install a driver, such as Mesa's lavapipe (mesa-vulkan-drivers).")?;
        }
        self.devices.iter().try_for_each(|device| write!(f, "\n{device}"))
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Device {}: {}", self.index, self.name)?;
        let mut row = |name: &str, value: &str| match value {
            "" => Ok(()),
            _ => writeln!(f, "  {name:20}{value}"),
        };
        row("Vendor ID", &format!("{:#x}", self.vendor_id))?;
        row("Driver", self.driver.as_deref().unwrap_or_default())?;
        row("Vulkan", &self.vulkan)?;
        row("Route", self.route.as_deref().unwrap_or("none"))?;
        row("", &self.detail)?;
        row("Compute capability", self.compute_capability.as_deref().unwrap_or_default())?;
        row("Extensions", &self.extensions.join(", "))?;
        let Some(Subgroup { size, min_size, max_size, stages, operations }) = &self.subgroup else { return Ok(()) };
        let range = if min_size == max_size { String::new() } else { format!(" (from {min_size} to {max_size})") };
        row("Subgroup size", &format!("{size}{range}"))?;
        row("Subgroup stages", &stages.join(", "))?;
        row("Subgroup operations", &operations.join(", "))
    }
}
