//! What the trace says of each launch, on each side.

use std::ffi::CStr;

use anyhow::{Context, Result, ensure};
use ash::{ext, vk};
use cuvee_client::{Commands, Shape};
use serde_json::{Value, json};

use crate::fake::{self, Machine};
use crate::rig::Rig;

crate::tests! {
    labels_and_shapes_show_on_softcuda: Machine::SOFT,
    labels_and_shapes_show_on_cuda: Machine::GPU,
    labels_and_shapes_show_in_band: Machine::GPU_NV,
    labels_and_shapes_show_as_shaders: Machine::RADEON.validated(),
}

fn labels_and_shapes_show_on_softcuda() -> Result<()> {
    expect_in_row("Kernels on CUDA")
}

fn labels_and_shapes_show_on_cuda() -> Result<()> {
    expect_in_row("Kernels on CUDA")
}

fn labels_and_shapes_show_in_band() -> Result<()> {
    expect_in_row("Kernels in band")
}

fn labels_and_shapes_show_as_shaders() -> Result<()> {
    expect_in_row("Kernels as shaders")
}

const AWKWARD: &str = "a \"pass\",\\\né]";

/// Each launch has a grid of its own, by which the trace's events are told apart.
fn launch_all() -> Result<()> {
    let rig = Rig::open()?;
    let utils = ext::debug_utils::Device::new(&rig.device.adapter().instance, &rig.device);
    let inside = |commands: &Commands, name: &CStr, record: &dyn Fn()| {
        let label = vk::DebugUtilsLabelEXT::default().label_name(name);
        // SAFETY: the buffer is being recorded, and the label is closed in it again.
        unsafe {
            utils.cmd_begin_debug_utils_label(commands.handle(), &label);
            record();
            utils.cmd_end_debug_utils_label(commands.handle());
        }
    };
    let launch = |commands: &Commands, blocks: u32| {
        commands.launch(&rig.copy, Shape::new([blocks, 2, 1], [1, 1, 3]).shared(16), &rig.cells.arguments(0));
        commands.barrier();
    };

    let (secondary, awkward) = (rig.device.queue().pool()?.secondary()?, std::ffi::CString::new(AWKWARD)?);
    secondary.record(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE, |commands| {
        inside(commands, c"inner", &|| launch(commands, 4))
    })?;
    let first = rig.device.record(|commands| {
        inside(commands, c"frame", &|| {
            launch(commands, 1);
            inside(commands, &awkward, &|| [2, 3].into_iter().for_each(|blocks| launch(commands, blocks)));
            commands.execute(&[&secondary]);
        });
        launch(commands, 5);
    })?;
    let second = rig.device.record(|commands| inside(commands, c"again", &|| commands.execute(&[&secondary])))?;
    [first, second].iter().try_for_each(|commands| rig.execute(commands, 1))
}

fn expect_in_row(title: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.json");
    fake::set("CUVEE_TRACE", &path);
    launch_all()?;
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(&path)?)?;
    let row = events.iter().find(|event| event["args"]["name"] == title).context("there is no row")?;
    let of = |category: &'static str| events.iter().filter(move |it| it["cat"] == category && it["tid"] == row["tid"]);
    let time = |event: &Value, field: &str| event[field].as_f64().unwrap_or(f64::NAN);

    let expected: [(u32, &[&str]); 6] = [
        (1, &["frame"]),
        (2, &["frame", AWKWARD]),
        (3, &["frame", AWKWARD]),
        (4, &["frame", "inner"]),
        (5, &[]),
        (4, &["again", "inner"]),
    ];
    ensure!(of("kernel").count() == expected.len(), "the row has {} kernels", of("kernel").count());
    for (blocks, labels) in expected {
        let details = json!({ "function": "copy", "grid": [blocks, 2, 1], "block": [1, 1, 3], "dynamic_shared_bytes": 16, "labels": labels });
        let kernel = of("kernel").find(|event| event["name"] == "copy" && event["args"] == details);
        let kernel = kernel.with_context(|| format!("no kernel has {details} in {events:?}"))?;
        let middle = time(kernel, "ts") + time(kernel, "dur") / 2.0;
        let around = of("label").filter(|label| (0.0..=time(label, "dur")).contains(&(middle - time(label, "ts"))));
        let around: Vec<_> = around.map(|label| &label["name"]).collect();
        ensure!(around == labels, "the spans around {details} are {around:?}");
    }
    Ok(())
}
