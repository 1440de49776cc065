//! The comparisons of the `shader_threads` tests on a real device, which is the only way to run 32 or 64 lanes.
//!
//!     CUVEE_LOOP_LIMIT=1000000 cuvee run --route shader -- target/debug/examples/shader_threads

mod compare;

use anyhow::{Context, Result, ensure};
use cuvee_client::{Api, DeviceOptions, Instance, InstanceOptions, Route};

fn main() -> Result<()> {
    let adapter = Instance::new(&InstanceOptions::default())?.adapter(None)?;
    let route = adapter.layer_status()?.context("the layer is not loaded")?.route;
    ensure!(route == Some(Route::Shader), "these kernels may run only as shaders, but the route is {route:?}");
    let device = adapter.open(&DeviceOptions::new(Api::Nv))?;
    for case in compare::waits().chain(compare::random_programs(0, 6)) {
        case.compare(&device)?;
        println!("agrees: {}", case.name);
    }
    Ok(())
}
