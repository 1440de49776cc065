//! `cuvee demo`: renders a picture with Vulkan shaders and CUDA kernels.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use cuvee_client::{Adapter, Api, DeviceOptions, Instance, InstanceOptions};
use cuvee_demo::Quality;

use crate::environment::{Environment, RouteArg};
use crate::libraries::Libraries;
use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The PNG file to write
    #[arg(short, long, value_name = "FILE", default_value = "cuvee-demo.png")]
    output: PathBuf,
    /// The picture's width in pixels; its height is half of that
    #[arg(long, default_value_t = Quality::DEFAULT.width, value_parser = clap::value_parser!(u32).range(2..=4000))]
    width: u32,
    /// Light paths for each pixel
    #[arg(long, default_value_t = Quality::DEFAULT.samples, value_parser = clap::value_parser!(u32).range(1..=1024))]
    samples: u32,
    /// The Vulkan device, by index or by part of its name
    #[arg(long)]
    device: Option<String>,
    #[command(flatten)]
    route: RouteArg,
    /// Do not add the layer: use what the driver and the environment provide
    #[arg(long, conflicts_with = "route")]
    native: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if !args.native {
        let environment = Environment::layer_enabled(&Libraries::find()?)?.with_route(args.route);
        // SAFETY: nothing has started a thread yet.
        unsafe { environment.apply_to_this_process() };
    }
    let adapter = Instance::new(&InstanceOptions::default())?.adapter(args.device.as_deref())?;
    let (api, route) = launch_path(&adapter)?;
    print_line(format_args!("Rendering on {}, with {} ({route})", adapter.name(), api.extension().to_string_lossy()))?;

    let quality = Quality { width: args.width, height: args.width / 2, samples: args.samples };
    let picture = cuvee_demo::render(&adapter.open(&DeviceOptions::new(api))?, quality)?;
    print_line(format_args!(
        "Traced {:.1} million rays through {} triangles in {:.2?}",
        picture.rays as f64 / 1e6,
        picture.triangles,
        picture.time
    ))?;
    print_line(format_args!("Checked {} rays against the CPU reference", picture.rays_checked))?;

    let mut png = Vec::new();
    picture.write_png(&mut png)?;
    fs::write(&args.output, png).with_context(|| format!("cannot write {}", args.output.display()))?;
    print_line(format_args!("Wrote {}", args.output.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// The extension to use, and what stands behind it.
fn launch_path(adapter: &Adapter) -> Result<(Api, String)> {
    let status = adapter.layer_status()?;
    let Some(api) = [Api::Nv, Api::Nvx].into_iter().find(|&api| adapter.offers_api(api)) else {
        let why = status.map_or("its driver has no such extension, and the layer is not loaded".into(), |it| it.detail);
        bail!("{} cannot launch kernels: {why}", adapter.name());
    };
    Ok((
        api,
        status.and_then(|status| status.route).map_or("the driver's own".into(), |route| format!("route {route}")),
    ))
}
