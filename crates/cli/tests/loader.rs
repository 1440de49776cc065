//! The tool with the real layer, through the Vulkan loader, on lavapipe and softcuda.

#[path = "support/picture.rs"]
mod picture;
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use picture::expect_documented_picture;
use serde_json::Value;
use support::{LIBRARIES, Sandbox, TOOL, fails, succeeds};

/// With `--native` the demo is any Vulkan program: it leaves its environment alone.
const PROGRAM: [&str; 6] = ["demo", "--native", "--device=llvmpipe", "--width=32", "--samples=1", "--output=small.png"];

macro_rules! named {
    ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(&Sandbox))),*] };
}

fn main() -> ExitCode {
    let tests = named![
        the_demo_draws_the_documented_picture,
        info_shows_the_route_or_why_there_is_none,
        the_vendor_setting_works_in_the_layer_and_in_the_shim,
        one_variable_is_enough_after_installing,
        the_implicit_layer_is_off_until_it_is_enabled,
        the_implicit_layer_is_harmless_beside_the_explicit_one,
        the_layer_works_through_a_link_as_in_steams_container,
        the_shim_serves_a_program_that_turns_layers_off,
        the_shim_is_harmless_beside_the_layer,
        the_shim_wraps_neither_itself_nor_a_driver_that_the_loader_has,
        a_driver_api_program_gets_softcuda_as_libcuda,
        the_layer_works_beside_softcuda_as_libcuda,
        a_settings_file_counts_and_the_environment_wins,
        a_trace_has_modules_cuts_hops_and_kernels,
        the_benchmark_reports_each_column_that_exists,
        output_that_cannot_be_written_is_an_error,
        conform_reports_a_refusal_as_a_skip_and_never_as_a_pass,
    ];
    // `cargo test` does not build shared libraries.
    let missing = LIBRARIES.iter().find(|name| !built(name.as_ref()).exists());
    if let Some(name) = missing {
        eprintln!("skipped: there is no {name}; run `cargo build --workspace` first");
    }
    let trials = tests.map(|(name, test)| {
        let run = move || {
            test(&Sandbox::new(|path| _ = fs::copy(built(path), path).unwrap()));
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(missing.is_some())
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

fn built(library: &Path) -> PathBuf {
    Path::new(TOOL).with_file_name(library.file_name().unwrap())
}

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command)).unwrap()
}

/// What `cuvee info --json` says of lavapipe.
fn lavapipe(command: &mut Command) -> Value {
    let is_lavapipe = |device: &&Value| device["name"].as_str().unwrap().starts_with("llvmpipe");
    json(command)["devices"].as_array().unwrap().iter().find(is_lavapipe).unwrap().clone()
}

fn the_demo_draws_the_documented_picture(sandbox: &Sandbox) {
    succeeds(&mut sandbox.cuvee(&["demo", "--route=soft", "--device=llvmpipe", "--width=320"]));
    expect_documented_picture(sandbox);
}

fn info_shows_the_route_or_why_there_is_none(sandbox: &Sandbox) {
    let served = lavapipe(&mut sandbox.cuvee(&["info", "--json", "--route=soft"]));
    assert_eq!(served["route"], "soft");
    assert!(served["compute_capability"].is_string());
    assert!(served["extensions"].as_array().unwrap().contains(&"VK_NV_cuda_kernel_launch".into()));
    assert!(served["subgroup"]["size"].as_u64().unwrap().is_power_of_two());

    let unserved = lavapipe(sandbox.cuvee(&["info", "--json", "--route=cuda"]).env("CUVEE_CUDA_LIBRARY", "/absent.so"));
    assert!(unserved["route"].is_null() && unserved["compute_capability"].is_null());
    assert!(unserved["detail"].as_str().unwrap().contains("/absent.so"), "{unserved}");
}

fn the_vendor_setting_works_in_the_layer_and_in_the_shim(sandbox: &Sandbox) {
    let (mesa, nvidia) = (0x1_0005, 0x10de);
    assert_eq!(lavapipe(&mut sandbox.cuvee(&["info", "--json"]))["vendor_id"], mesa);

    fs::write(sandbox.path("vk_layer_settings.txt"), "cuvee_cuda.vendor = NVIDIA\n").unwrap();
    // Below a second copy of the library, the shim is the one that serves the device.
    for start in [&[][..], &["run", "--icd", "--", TOOL]] {
        let device = lavapipe(sandbox.cuvee(start).args(["info", "--json", "--route=soft"]));
        assert!(device["vendor_id"] == nvidia && device["route"] == "soft", "{device}");
        assert!(device["detail"].as_str().unwrap().ends_with("CUVEE_VENDOR hides vendor 0x10005"), "{device}");
    }
    succeeds(sandbox.cuvee(&["run", "--icd", "--", TOOL]).args(PROGRAM).env("VK_LOADER_LAYERS_DISABLE", "~all~"));
}

fn one_variable_is_enough_after_installing(sandbox: &Sandbox) {
    succeeds(&mut sandbox.cuvee(&["install"]));
    fs::remove_dir_all(sandbox.path("build")).unwrap();
    let program = || sandbox.command("home/.local/bin/cuvee", &PROGRAM);
    assert!(fails(&mut program(), 1).contains("cannot launch kernels"));
    for variable in ["VK_INSTANCE_LAYERS", "VK_LOADER_LAYERS_ENABLE"] {
        succeeds(program().env(variable, "VK_LAYER_CUVEE_cuda"));
    }
}

fn the_implicit_layer_is_off_until_it_is_enabled(sandbox: &Sandbox) {
    succeeds(&mut sandbox.cuvee(&["install"]));
    for variables in [&[("CUVEE_ENABLE", "0")][..], &[("CUVEE_ENABLE", "1"), ("CUVEE_DISABLE", "1")]] {
        assert!(fails(sandbox.cuvee(&PROGRAM).envs(variables.iter().copied()), 1).contains("cannot launch kernels"));
    }
    succeeds(sandbox.cuvee(&PROGRAM).env("CUVEE_ENABLE", "1"));
}

/// First both manifests name one file, and then the explicit one names the build's.
fn the_implicit_layer_is_harmless_beside_the_explicit_one(sandbox: &Sandbox) {
    succeeds(&mut sandbox.cuvee(&["install"]));
    succeeds(sandbox.cuvee(&PROGRAM).envs([("CUVEE_ENABLE", "1"), ("VK_INSTANCE_LAYERS", "VK_LAYER_CUVEE_cuda")]));
    succeeds(sandbox.cuvee(&["run", "--", TOOL]).args(PROGRAM).env("CUVEE_ENABLE", "1"));
    succeeds(sandbox.cuvee(&["run", "--icd", "--", TOOL]).args(PROGRAM).env("CUVEE_ENABLE", "1"));
}

/// The container rewrites each manifest to name a link to the library, in a folder of its own.
fn the_layer_works_through_a_link_as_in_steams_container(sandbox: &Sandbox) {
    succeeds(&mut sandbox.cuvee(&["install"]));
    let path = sandbox.path("home/.local/share/vulkan/implicit_layer.d/VkLayer_cuvee_implicit.json");
    let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!([&manifest["file_format_version"], &manifest["layer"]["library_arch"]], ["1.2.1", "64"]);
    let (library, link) = (&mut manifest["layer"]["library_path"], sandbox.path(LIBRARIES[0]));
    std::os::unix::fs::symlink(library.as_str().unwrap(), &link).unwrap();
    *library = link.to_str().into();
    fs::write(path, manifest.to_string()).unwrap();
    succeeds(sandbox.cuvee(&PROGRAM).envs([("CUVEE_ENABLE", "1"), ("CUVEE_ROUTE", "soft")]));
}

fn the_shim_serves_a_program_that_turns_layers_off(sandbox: &Sandbox) {
    let mut run = sandbox.cuvee(&["run", "--icd", "--", TOOL]);
    succeeds(run.args(PROGRAM).env("VK_LOADER_LAYERS_DISABLE", "~all~"));
}

fn the_shim_is_harmless_beside_the_layer(sandbox: &Sandbox) {
    let tool = sandbox.path("build/cuvee");
    // The first shares the shim's copy of the library, and the second has its own.
    for layer in [tool.to_str().unwrap(), TOOL] {
        succeeds(sandbox.cuvee(&["run", "--icd", "--", layer, "run", "--", TOOL]).args(PROGRAM));
        let info = json(&mut sandbox.cuvee(&["run", "--icd", "--", layer, "info", "--json"]));
        assert!(matches!(&info["devices"].as_array().unwrap()[..], [device] if device["route"].is_string()), "{info}");
    }
}

fn the_shim_wraps_neither_itself_nor_a_driver_that_the_loader_has(sandbox: &Sandbox) {
    // Under another name, the library cannot be told from a driver.
    fs::hard_link(sandbox.path("build/libVkLayer_cuvee.so"), sandbox.path("build/other.so")).unwrap();
    for (name, library) in [("shim.json", "libVkLayer_cuvee.so"), ("other.json", "other.so")] {
        let driver = serde_json::json!({ "library_path": format!("./build/{library}"), "api_version": "1.3.0" });
        let manifest = serde_json::json!({ "file_format_version": "1.0.1", "ICD": driver });
        fs::write(sandbox.path(name), manifest.to_string()).unwrap();
    }
    for real in ["shim.json", "other.json"] {
        let mut program = sandbox.cuvee(&PROGRAM);
        let said = fails(program.env("VK_DRIVER_FILES", "./shim.json").env("CUVEE_ICD", sandbox.path(real)), 1);
        assert!(said.contains("found no Vulkan driver other than Cuvee in CUVEE_ICD"), "{said}");
    }
    let devices = |command: &mut Command| json(command)["devices"].as_array().unwrap().len();
    let info = || sandbox.cuvee(&["info", "--json"]);
    assert_eq!(devices(info().env("VK_ADD_DRIVER_FILES", "./shim.json")), devices(&mut info()));
}

fn a_driver_api_program_gets_softcuda_as_libcuda(sandbox: &Sandbox) {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../softcuda/tests/driver");
    // Linked like this, the program asks the dynamic linker for the bare name, as one built with NVIDIA's stub does.
    fs::hard_link(sandbox.path("build/libcuvee_softcuda.so"), sandbox.path("libcuda.so.1")).unwrap();
    let mut compile = Command::new("cc");
    succeeds(compile.current_dir(sandbox.path("")).arg(sources.join("plain.c")).args(["-L.", "-l:libcuda.so.1"]));
    fs::remove_file(sandbox.path("libcuda.so.1")).unwrap();
    let printed = succeeds(sandbox.cuvee(&["run", "--libcuda", "./a.out"]).arg(sources.join("print.ptx")).arg("print"));
    assert_eq!(printed, "before\nkernel 42 5.25\nkernel 42 5.25\nafter\n");
}

fn the_layer_works_beside_softcuda_as_libcuda(sandbox: &Sandbox) {
    let picture = |options: &[&str]| {
        succeeds(sandbox.cuvee(&["run"]).args(options).args(["--", TOOL]).args(PROGRAM));
        fs::read(sandbox.path("small.png")).unwrap()
    };
    assert!(picture(&["--libcuda"]) == picture(&["--route=soft"]));
}

fn a_settings_file_counts_and_the_environment_wins(sandbox: &Sandbox) {
    let size = |command: &mut Command| {
        let is_lavapipe = |device: &&Value| device["name"].as_str().unwrap().starts_with("llvmpipe");
        json(command)["devices"].as_array().unwrap().iter().find(is_lavapipe).unwrap()["subgroup"]["size"].clone()
    };
    let info = || sandbox.cuvee(&["info", "--json", "--route=soft"]);
    let drivers = size(&mut info());
    assert_ne!(drivers, 32);
    fs::write(sandbox.path("vk_layer_settings.txt"), "\u{feff} CUVEE_cuda.Subgroup =Warp \r\n").unwrap();
    assert_eq!(size(&mut info()), 32);
    assert_eq!(size(info().env("CUVEE_SUBGROUP", "driver")), drivers);
    fs::write(sandbox.path("home/vk_layer_settings.txt"), "cuvee_cuda.subgroup = driver").unwrap();
    assert_eq!(size(info().env("VK_LAYER_SETTINGS_PATH", sandbox.path("home"))), drivers);
}

fn a_trace_has_modules_cuts_hops_and_kernels(sandbox: &Sandbox) {
    succeeds(sandbox.cuvee(&["run", "--route=soft", "--", TOOL]).args(PROGRAM).env("CUVEE_TRACE", "trace.json"));
    let events: Vec<Value> = serde_json::from_slice(&fs::read(sandbox.path("trace.json")).unwrap()).unwrap();
    let of = |category: &'static str| events.iter().filter(move |event| event["cat"] == category);
    let time = |event: &Value, field: &str| event[field].as_f64().unwrap();
    assert!(of("module").count() > 0 && of("cut").count() > 0);
    assert_eq!(of("hop").count(), of("cut").count());
    assert!(of("kernel").any(|kernel| kernel["name"] == "trace" && time(kernel, "dur") > 0.0));
    for middle in of("kernel").map(|kernel| time(kernel, "ts") + time(kernel, "dur") / 2.0) {
        assert!(of("hop").any(|hop| (0.0..=time(hop, "dur")).contains(&(middle - time(hop, "ts")))));
    }
}

fn the_benchmark_reports_each_column_that_exists(sandbox: &Sandbox) {
    let report =
        json(&mut sandbox.cuvee(&["bench", "--json", "--device=llvmpipe", "--filter=hop,sample-red,start-unused"]));
    let [hop, sample, start] = &report["rows"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(hop["cells"]["soft"]["median"].as_f64().unwrap() > 0.0);
    assert!(hop["cells"]["native"].is_null(), "lavapipe launches no kernels of its own");
    assert!(hop["targets"][0]["holds"].is_null());
    assert!(sample["cells"]["soft"]["median"].as_f64().unwrap() > 0.0);
    assert!(start["cells"]["native"]["median"].as_f64().unwrap() > 0.0);
    assert!(fails(&mut sandbox.cuvee(&["bench", "--filter=nonsense"]), 1).contains("chain-resubmitted"));
}

fn conform_reports_a_refusal_as_a_skip_and_never_as_a_pass(sandbox: &Sandbox) {
    let mut conform = sandbox.cuvee(&["conform", "--json", "--check-refusals", "--route=soft", "--device=llvmpipe"]);
    let report = json(conform.args(["--filter=unshareable_views,bad_modules::empty,garbage", "--skip=garbage"]));
    assert_eq!(["passed", "failed", "skipped", "refused"].map(|count| &report[count]), [1, 0, 1, 1]);
    let views = &report["cases"][0];
    assert!(views["result"] == "skip" && views["refused"] == true, "{views}");
    let refused = views["forms"].as_array().unwrap().iter().filter(|form| form["refused"] == true);
    let names: Vec<_> = refused.map(|form| &form["name"]).collect();
    assert_eq!(names, ["multisampled", "compares", "compressed", "R5G6B5", "stencil"]);
}

fn output_that_cannot_be_written_is_an_error(sandbox: &Sandbox) {
    for arguments in [&["info"][..], &["info", "--json"], &["demo"], &["bench", "--filter=start-unused"]] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let said = fails(sandbox.cuvee(arguments).stdout(full), 1);
        assert!(said.contains("cannot write to standard output"), "{said}");
    }
}
