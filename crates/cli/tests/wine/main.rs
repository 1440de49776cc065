//! Windows programs under Wine, and 32-bit Linux programs, with the real layer on lavapipe, with softcuda and with shaders.
//!
//! `scripts/fetch-debian` provides what they run on. A test whose part is missing is skipped.

#[allow(dead_code, reason = "only its X server is used")]
#[path = "../../../../tests/harness/mod.rs"]
mod harness;
mod i386;
#[path = "../support/mod.rs"]
mod support;
mod windows;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};
use support::{LIBRARIES, Sandbox, TOOL, fails, succeeds};
use windows::{Bits, Route, Wine};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const BUFFERS: [&str; 4] = ["params", "extras", "struct", "maps"];
/// The program's exit status when no device offers the extension.
const NOT_OFFERED: i32 = 3;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for route in [Route::Soft, Route::Shader] {
        let mut add = |version, name: &str, test: fn(&Wine, Bits), bits| {
            let name = name.replace("_N_", &format!("_{}_", bits as u32));
            // `scripts/full/wine` runs them all.
            let is_quick = route == Route::Soft || name == "a_64_bit_program_launches";
            trials.push(with_wine(version, route, &name, move |wine| test(wine, bits)).with_ignored_flag(!is_quick));
        };
        for bits in [Bits::X64, Bits::X32] {
            add(10, "a_N_bit_program_launches", launches, bits);
            add(10, "a_N_bit_program_uses_images", uses_images, bits);
            add(10, "the_N_bit_dll_translates", the_dll_translates, bits);
        }
        add(10, "a_direct3d_program_launches_through_dxvk", a_direct3d_program_launches_through_dxvk, Bits::X64);
        add(8, "the_dll_adds_the_hidden_extension", the_dll_adds_the_hidden_extension, Bits::X64);
        add(8, "a_program_uses_images_through_the_dll", a_program_uses_images_through_the_dll, Bits::X64);
    }
    let on_softcuda = |name, test: fn(&Wine)| with_wine(10, Route::Soft, name, test);
    trials.extend([
        on_softcuda("the_setting_overrides_the_detected_width", the_setting_overrides_the_detected_width),
        on_softcuda("a_launch_option_is_all_it_takes", a_launch_option_is_all_it_takes),
        on_softcuda("a_prefix_in_use_is_left_alone", a_prefix_in_use_is_left_alone),
    ]);
    for tool in ["i386-12", "i386-13"] {
        trials.push(trial(tool, "a_32_bit_linux_program_runs_undisturbed", i386::a_program_runs_undisturbed));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A test that gets the built tool and libraries, and the folder of something from `scripts/fetch-debian`.
fn trial(tool: &'static str, name: &str, test: impl FnOnce(Sandbox, PathBuf) + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", tool.replace('-', "_")), move || {
        let built = |library: &Path| Path::new(TOOL).with_file_name(library.file_name().unwrap());
        let folder = Path::new(ROOT).join(".tools").join(tool);
        if !LIBRARIES.iter().all(|library| built(library.as_ref()).exists()) {
            return Ok(Completion::ignored_with("run `cargo build --workspace` first"));
        }
        if !folder.join("packages").exists() {
            return Ok(Completion::ignored_with(format!("it needs `scripts/fetch-debian {tool}`")));
        }
        test(Sandbox::new(|path| _ = fs::copy(built(path), path).unwrap()), folder.canonicalize()?);
        Ok(Completion::Completed)
    })
}

fn with_wine(version: u32, route: Route, name: &str, test: impl FnOnce(&Wine) + Send + 'static) -> Trial {
    let (tool, name) = (if version == 8 { "wine-8" } else { "wine-10" }, format!("{}::{name}", route.name()));
    if route.driver().is_some_and(|manifest| !manifest.exists()) {
        let skip = || Ok(Completion::ignored_with("it needs lavapipe 26, from `scripts/setup --tests`"));
        return Trial::ignorable_test(format!("{}::{name}", tool.replace('-', "_")), skip);
    }
    trial(tool, &name, move |sandbox, folder| test(&Wine::new(sandbox, folder, route)))
}

/// The names of the checks that a program says it has passed.
fn passed(printed: &str) -> Vec<&str> {
    printed.lines().filter_map(|line| line.strip_prefix("ok ")).collect()
}

/// Checks the output of `launch.exe nv buffers`, and gives whether the calls went by way of NVX.
fn went_through_the_dll(wine: &Wine, printed: &str) -> bool {
    assert_eq!(passed(printed), [&BUFFERS[..], &["queries"]].concat());
    let info = succeeds(&mut wine.cuvee_info());
    let info: serde_json::Value = serde_json::from_str(&info).unwrap();
    let capability =
        info["devices"].as_array().unwrap().iter().find_map(|device| device["compute_capability"].as_str());
    assert!(printed.contains(&format!("compute capability {}", capability.unwrap())), "{printed}");
    printed.contains("by way of NVX")
}

fn launches(wine: &Wine, bits: Bits) {
    let program = wine.build("launch", bits);
    assert_eq!(passed(&succeeds(&mut wine.with_cuvee(&program, &["nvx", "buffers"]))), BUFFERS);
    assert!(!went_through_the_dll(wine, &succeeds(&mut wine.with_cuvee(&program, &["nv", "buffers"]))));
}

fn uses_images(wine: &Wine, bits: Bits) {
    let program = wine.build("launch", bits);
    for api in ["nv", "nvx"] {
        assert_eq!(passed(&succeeds(&mut wine.with_cuvee(&program, &[api, "images"]))), ["images", "wide-handles"]);
    }
}

/// Wine 10.0 has the extension, so the DLL steps aside unless it is told not to.
fn the_dll_translates(wine: &Wine, bits: Bits) {
    let program = wine.build("launch", bits);
    succeeds(&mut wine.cuvee_wine("install"));
    let run = |setting| succeeds(wine.with_cuvee(&program, &["nv", "buffers"]).env("CUVEE_WINE_DLL", setting));
    assert!(went_through_the_dll(wine, &run("always")));
    assert!(!went_through_the_dll(wine, &run("auto")));
}

fn the_setting_overrides_the_detected_width(wine: &Wine) {
    for (bits, abi) in [(Bits::X64, "wow64"), (Bits::X32, "native")] {
        let mut command = wine.with_cuvee(&wine.build("launch", bits), &["nvx", "other-width"]);
        assert_eq!(passed(&succeeds(command.env("CUVEE_CLIENT_ABI", abi))), ["other-width"]);
    }
}

fn a_launch_option_is_all_it_takes(wine: &Wine) {
    let program = wine.build("launch", Bits::X64);
    succeeds(&mut wine.sandbox.cuvee(&["install"]));
    fails(&mut wine.alone(&program, &["nvx", "buffers"]), NOT_OFFERED);
    assert_eq!(passed(&succeeds(wine.alone(&program, &["nvx", "buffers"]).env("CUVEE_ENABLE", "1"))), BUFFERS);
}

fn a_prefix_in_use_is_left_alone(wine: &Wine) {
    assert!(wine.server("--persistent").success());
    assert!(fails(&mut wine.cuvee_wine("install"), 1).contains("Wine is running"));
    assert!(succeeds(&mut wine.cuvee_wine("uninstall")).contains("nothing"));
}

fn a_direct3d_program_launches_through_dxvk(wine: &Wine, bits: Bits) {
    let program = wine.build("dxvk", bits);
    wine.add_dxvk();
    assert_eq!(passed(&succeeds(&mut wine.with_cuvee(&program, &[]))), ["dxvk"]);
}

fn the_dll_adds_the_hidden_extension(wine: &Wine, bits: Bits) {
    let program = wine.build("launch", bits);
    let run = |api| wine.with_cuvee(&program, &[api, "buffers"]);
    fails(&mut run("nv"), NOT_OFFERED);
    wine.stop();
    succeeds(&mut wine.cuvee_wine("install"));
    assert!(went_through_the_dll(wine, &succeeds(&mut run("nv"))));
    assert_eq!(passed(&succeeds(&mut run("nvx"))), BUFFERS);
    fails(&mut wine.alone(&program, &["nv", "buffers"]), NOT_OFFERED);

    wine.stop();
    succeeds(&mut wine.cuvee_wine("uninstall"));
    fails(&mut run("nv"), NOT_OFFERED);
    assert_eq!(passed(&succeeds(&mut run("nvx"))), BUFFERS);
}

fn a_program_uses_images_through_the_dll(wine: &Wine, bits: Bits) {
    let program = wine.build("launch", bits);
    succeeds(&mut wine.cuvee_wine("install"));
    assert_eq!(passed(&succeeds(&mut wine.with_cuvee(&program, &["nv", "images"]))), ["images"]);
}
