//! The shader route on lavapipe 26, with validation below the layer and with no CUDA library, not even softcuda.

#[path = "support/picture.rs"]
mod picture;
#[allow(dead_code, reason = "these tests expect no failure")]
mod support;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Completion, Trial};
use picture::expect_documented_picture;
use serde_json::Value;
use support::{LIBRARIES, Sandbox, TOOL, succeeds};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn main() -> ExitCode {
    let layer = Path::new(TOOL).with_file_name(LIBRARIES[0]);
    // `cargo test` does not build shared libraries, and a test never downloads a driver.
    let obstacle = match (layer.exists(), Path::new(ROOT).join(".tools/vulkan/packages").exists()) {
        (false, _) => Some("there is no layer; run `cargo build --workspace` first"),
        (_, false) => Some("it needs lavapipe 26 from scripts/setup --tests"),
        _ => None,
    };
    let trial = |name: &str, test: fn(&Sandbox)| {
        let layer = layer.clone();
        Trial::ignorable_test(name, move || {
            if let Some(obstacle) = obstacle {
                return Ok(Completion::ignored_with(obstacle));
            }
            test(&Sandbox::new(|path| _ = path.ends_with(LIBRARIES[0]).then(|| fs::copy(&layer, path).unwrap())));
            Ok(Completion::Completed)
        })
    };
    // scripts/full/conform-matrix has the other two pairs of extension and width.
    let trials = vec![
        trial("nv_conforms_on_subgroups_of_8", |sandbox| conforms(sandbox, "nv", 8)),
        trial("nvx_conforms_on_subgroups_of_16", |sandbox| conforms(sandbox, "nvx", 16)),
        trial("the_demo_renders_on_subgroups_of_8", |sandbox| renders(sandbox, 8)),
        trial("the_demo_renders_on_subgroups_of_16", |sandbox| renders(sandbox, 16)),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The tool, on a lavapipe whose subgroups are seen to have this width.
fn cuvee(sandbox: &Sandbox, width: u32, arguments: &[&str]) -> Command {
    let command = |arguments: &[&str]| {
        let mut command = sandbox.command(&format!("{ROOT}/scripts/with-vulkan"), &["--loader", "1.4"]);
        command
            .args(["--driver", "lavapipe-26"])
            .arg(sandbox.path("build/cuvee"))
            .args(arguments)
            .arg("--route=shader");
        command.env("LP_NATIVE_VECTOR_WIDTH", (32 * width).to_string());
        command.envs(["DISPLAY", "XAUTHORITY"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command
    };
    let info: Value = serde_json::from_str(&succeeds(&mut command(&["info", "--json"]))).unwrap();
    let device = &info["devices"][0];
    assert!(device["route"] == "shader" && device["subgroup"]["size"] == width, "{info}");
    assert_eq!(device["compute_capability"], "8.9");
    command(arguments)
}

fn conforms(sandbox: &Sandbox, api: &str, width: u32) {
    let options = ["conform", "--api", api, "--validation=below", "--check-refusals", "--batch=30", "--timeout=120"];
    succeeds(cuvee(sandbox, width, &options).arg("--quiet"));
}

fn renders(sandbox: &Sandbox, width: u32) {
    succeeds(&mut cuvee(sandbox, width, &["demo", "--width=320"]));
    expect_documented_picture(sandbox);
}
