//! What the tool does to files and to a program's environment. Nothing loads the libraries, so any bytes will do.

mod support;
#[path = "support/trees.rs"]
mod trees;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use support::{Sandbox, fails, succeeds};
use trees::{OUR_OVERRIDE, sandbox, tree, wine_prefix, write};

const LAYER: &str = "libVkLayer_cuvee.so";
const MANIFEST: &str = "vulkan/explicit_layer.d/VkLayer_cuvee.json";

/// The file that a manifest names, found as the loader finds it.
fn library_of(manifest: &Path, section: &str) -> PathBuf {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(manifest).unwrap()).unwrap();
    manifest.with_file_name(json[section]["library_path"].as_str().unwrap()).canonicalize().unwrap()
}

/// The environment that `cuvee run` gives a program.
fn environment(sandbox: &Sandbox, options: &[&str], given: &[(&str, &str)]) -> BTreeMap<String, String> {
    let listing = succeeds(sandbox.cuvee(&["run"]).args(options).args(["--", "env"]).envs(given.iter().copied()));
    listing.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn run_ends_as_the_program_does() {
    let sandbox = sandbox();
    fails(&mut sandbox.cuvee(&["run", "--", "sh", "-c", "exit 42"]), 42);
    let killed = sandbox.cuvee(&["run", "sh", "-c", "kill -TERM $$"]).status().unwrap();
    assert_eq!(killed.signal(), Some(libc::SIGTERM));
    assert!(fails(&mut sandbox.cuvee(&["run", "no-such-program"]), 127).contains("`no-such-program`"));
    fails(&mut sandbox.cuvee(&["run", "./home"]), 126);
}

#[test]
fn run_leaves_the_programs_own_options_alone() {
    assert_eq!(
        succeeds(&mut sandbox().cuvee(&["run", "printf", "%s,", "--route", "a b", "--icd"])),
        "--route,a b,--icd,"
    );
}

#[test]
fn run_puts_softcuda_before_the_users_libraries_as_libcuda() {
    let sandbox = sandbox();
    assert!(!environment(&sandbox, &[], &[]).contains_key("LD_LIBRARY_PATH"));
    let folder = environment(&sandbox, &["--libcuda"], &[]).remove("LD_LIBRARY_PATH").unwrap();
    let softcuda = sandbox.path("build/libcuvee_softcuda.so").canonicalize().unwrap();
    // A second run mends the folder.
    fs::remove_file(Path::new(&folder).join("libcuda.so")).unwrap();
    write(&Path::new(&folder).join("libcuda.so"), "something else");
    let seen = environment(&sandbox, &["--libcuda"], &[("LD_LIBRARY_PATH", "/a::/b")]);
    assert_eq!(seen["LD_LIBRARY_PATH"], format!("{folder}:/a::/b"));
    for name in ["libcuda.so.1", "libcuda.so"] {
        assert_eq!(Path::new(&folder).join(name).canonicalize().unwrap(), softcuda);
    }

    let run = || sandbox.cuvee(&["run", "--libcuda", "true"]);
    assert!(fails(run().env("XDG_CACHE_HOME", sandbox.path("a;b")), 1).contains("a semicolon"));
    fs::remove_file(softcuda).unwrap();
    assert!(fails(&mut run(), 1).contains("libcuvee_softcuda.so is missing"));
}

#[test]
fn run_keeps_the_users_layers_and_layer_paths() {
    let sandbox = sandbox();
    for variable in ["VK_ADD_LAYER_PATH", "VK_LAYER_PATH"] {
        let seen = environment(&sandbox, &["--route", "soft"], &[("VK_INSTANCE_LAYERS", "mine"), (variable, "/a:/b")]);
        assert_eq!(seen["VK_INSTANCE_LAYERS"], "mine:VK_LAYER_CUVEE_cuda");
        assert_eq!(seen["CUVEE_ROUTE"], "soft");
        let manifest = Path::new(seen[variable].strip_suffix(":/a:/b").unwrap()).join("VkLayer_cuvee.json");
        assert_eq!(library_of(&manifest, "layer"), sandbox.path("build").join(LAYER).canonicalize().unwrap());
    }
}

#[test]
fn run_keeps_the_users_layer_order_and_route() {
    let given = [("VK_INSTANCE_LAYERS", "VK_LAYER_CUVEE_cuda:mine"), ("CUVEE_ROUTE", "cuda")];
    let seen = environment(&sandbox(), &[], &given);
    given.iter().for_each(|&(name, value)| assert_eq!(seen[name], value));
}

#[test]
fn the_shim_wraps_the_users_driver_and_never_itself() {
    let sandbox = sandbox();
    let seen = environment(&sandbox, &["--icd"], &[("VK_DRIVER_FILES", "/real.json")]);
    assert_eq!(seen["CUVEE_ICD"], "/real.json");
    assert!(library_of(seen["VK_DRIVER_FILES"].as_ref(), "ICD").ends_with(LAYER));
    assert!(!seen.contains_key("VK_INSTANCE_LAYERS"));
    let nested = environment(&sandbox, &["--icd"], &[("VK_DRIVER_FILES", &seen["VK_DRIVER_FILES"])]);
    assert!(!nested.contains_key("CUVEE_ICD"));
}

#[test]
fn run_works_without_a_writable_home() {
    let sandbox = sandbox();
    let temporary = sandbox.path("home");
    let seen = environment(&sandbox, &[], &[("HOME", "/dev/null"), ("TMPDIR", temporary.to_str().unwrap())]);
    assert!(Path::new(&seen["VK_ADD_LAYER_PATH"]).starts_with(temporary));
}

#[test]
fn a_wrong_route_or_a_missing_library_is_named() {
    let sandbox = sandbox();
    assert!(fails(&mut sandbox.cuvee(&["run", "--route", "gpu", "true"]), 2).contains("auto, cuda, soft, inband"));
    fs::remove_file(sandbox.path("build/libcuvee_softcuda.so")).unwrap();
    assert!(fails(&mut sandbox.cuvee(&["install"]), 1).contains("libcuvee_softcuda.so"));
    assert!(tree(&sandbox.path("home")).is_empty());
    fs::remove_file(sandbox.path("build").join(LAYER)).unwrap();
    assert!(fails(&mut sandbox.cuvee(&["run", "true"]), 1).contains("cargo build --release --workspace"));
}

#[test]
fn installing_again_changes_nothing() {
    let sandbox = sandbox();
    succeeds(&mut sandbox.cuvee(&["install"]));
    let once = tree(&sandbox.path("home"));
    for file in ["bin/cuvee", "share/man/man1/cuvee-run.1", "share/bash-completion/completions/cuvee"] {
        assert!(once.contains_key(&sandbox.path("home/.local").join(file)), "{file}");
    }
    succeeds(&mut sandbox.cuvee(&["install"]));
    succeeds(&mut sandbox.command("home/.local/bin/cuvee", &["install"]));
    assert_eq!(tree(&sandbox.path("home")), once);
}

#[test]
fn an_upgrade_leaves_a_running_program_its_library() {
    let sandbox = sandbox();
    let installed = sandbox.path("prefix/lib/cuvee").join(LAYER);
    succeeds(&mut sandbox.cuvee(&["install", "--prefix", "prefix"]));
    let in_use = File::open(&installed).unwrap();
    write(&sandbox.path("build").join(LAYER), "second");
    succeeds(&mut sandbox.cuvee(&["install", "--prefix", "prefix"]));
    assert_eq!(io::read_to_string(in_use).unwrap(), "first");
    assert_eq!(fs::read_to_string(installed).unwrap(), "second");
}

#[test]
fn uninstalling_removes_only_our_files() {
    let sandbox = sandbox();
    let home = sandbox.path("home");
    fs::create_dir_all(home.join(".local/bin")).unwrap();
    write(&home.join(".local/share/vulkan/explicit_layer.d/other.json"), "theirs");
    let before = tree(&home);
    succeeds(&mut sandbox.cuvee(&["install"]));
    succeeds(&mut sandbox.command("home/.local/bin/cuvee", &["uninstall"]));
    assert_eq!(tree(&home), before);
    assert!(succeeds(&mut sandbox.cuvee(&["uninstall"])).contains("nothing"));

    succeeds(&mut sandbox.cuvee(&["install"]));
    write(&home.join(".local/lib/cuvee/notes"), "added later");
    succeeds(&mut sandbox.cuvee(&["uninstall"]));
    assert_eq!(fs::read_to_string(home.join(".local/lib/cuvee/notes")).unwrap(), "added later");
}

#[test]
fn the_manifest_follows_xdg_data_home() {
    let sandbox = sandbox();
    succeeds(&mut sandbox.cuvee(&["install"]));
    let advice = succeeds(sandbox.cuvee(&["install"]).env("XDG_DATA_HOME", sandbox.path("home/data")));
    assert!(!advice.contains("VK_ADD_LAYER_PATH"));
    assert!(library_of(&sandbox.path("home/data").join(MANIFEST), "layer").ends_with("lib/cuvee/libVkLayer_cuvee.so"));
    assert!(!sandbox.path("home/.local/share").join(MANIFEST).exists());
    succeeds(&mut sandbox.cuvee(&["uninstall"]));
    assert!(tree(&sandbox.path("home")).is_empty());
}

#[test]
fn the_advice_for_an_unusual_prefix_works_in_a_shell() {
    let sandbox = sandbox();
    let advice = succeeds(&mut sandbox.cuvee(&["install", "--prefix", "prefix"]));
    let export = advice.lines().find(|line| line.contains("export")).unwrap();
    let script = format!("{export}; test -f \"$VK_ADD_LAYER_PATH/VkLayer_cuvee.json\"");
    succeeds(&mut sandbox.command("/bin/sh", &["-c", &script]));
}

#[test]
fn a_relocatable_installation_can_be_moved() {
    let sandbox = sandbox();
    succeeds(&mut sandbox.cuvee(&["install", "--prefix", "staged", "--relocatable"]));
    fs::rename(sandbox.path("staged"), sandbox.path("moved")).unwrap();
    let layer = sandbox.path("moved/lib/cuvee").join(LAYER).canonicalize().unwrap();
    assert_eq!(library_of(&sandbox.path("moved/share").join(MANIFEST), "layer"), layer);
    assert_eq!(library_of(&sandbox.path("moved/share/cuvee/cuvee_icd.json"), "ICD"), layer);
}

/// The machine that a PE file is for.
fn machine_of(dll: &Path) -> u16 {
    let bytes = fs::read(dll).unwrap();
    let header = usize::from(bytes[0x3c]);
    u16::from_le_bytes([bytes[header + 4], bytes[header + 5]])
}

#[test]
fn wine_uninstall_undoes_exactly_what_install_did() {
    let heading = "\n[Software\\\\Wine\\\\DllOverrides] 1\n#time=1\n";
    let with = |values| format!("{heading}{values}");
    for keys in
        [String::new(), with(""), with("\"d3d11\"=\"native\"\n"), with("\"Vulkan-1\"=\"builtin\"\n\"x\"=\"\"\n")]
    {
        let sandbox = sandbox();
        let prefix = wine_prefix(&sandbox, "home/.wine", &keys);
        let before = tree(&sandbox.path("home"));
        succeeds(&mut sandbox.cuvee(&["wine", "install"]));
        let once = tree(&sandbox.path("home"));
        succeeds(&mut sandbox.cuvee(&["wine", "install"]));
        assert_eq!(tree(&sandbox.path("home")), once);

        let dlls = ["system32", "syswow64"].map(|folder| prefix.join(format!("drive_c/windows/{folder}/vulkan-1.dll")));
        assert_eq!(dlls.each_ref().map(|dll| machine_of(dll)), [0x8664, 0x14c]);
        let registry = fs::read_to_string(prefix.join("user.reg")).unwrap();
        let key = registry.split("\n[").find(|key| key.starts_with(r"Software\\Wine\\DllOverrides]")).unwrap();
        assert!(key.contains(OUR_OVERRIDE) && !key.contains("\"builtin\""), "{registry}");

        succeeds(&mut sandbox.cuvee(&["wine", "uninstall"]));
        assert_eq!(tree(&sandbox.path("home")), before, "{keys}");
        assert!(dlls[1].is_symlink());
        assert!(succeeds(&mut sandbox.cuvee(&["wine", "uninstall"])).contains("nothing"));
    }
}

#[test]
fn wine_uninstall_keeps_what_the_user_has_chosen_since() {
    let sandbox = sandbox();
    let prefix = wine_prefix(&sandbox, "compatdata/7/pfx", "");
    succeeds(&mut sandbox.cuvee(&["wine", "install", "--prefix", "compatdata/7"]));
    let (dll, registry) = (prefix.join("drive_c/windows/system32/vulkan-1.dll"), prefix.join("user.reg"));
    let chosen = fs::read_to_string(&registry).unwrap().replace(OUR_OVERRIDE, "\"vulkan-1\"=\"native\"\n");
    write(&registry, &chosen);
    write(&dll, "Khronos's");
    succeeds(sandbox.cuvee(&["wine", "uninstall"]).env("WINEPREFIX", &prefix));
    assert_eq!([dll, registry].map(|path| fs::read_to_string(path).unwrap()), ["Khronos's", &chosen]);
    assert!(tree(&prefix).keys().all(|path| !path.file_name().unwrap().to_str().unwrap().contains("cuvee")));
}

#[test]
fn wine_install_refuses_what_it_cannot_serve() {
    let sandbox = sandbox();
    assert!(fails(&mut sandbox.cuvee(&["wine", "install"]), 1).contains(".wine is no Wine prefix"));
    let prefix = wine_prefix(&sandbox, "home/.wine", "");
    write(&prefix.join("user.reg"), "WINE REGISTRY Version 2\n\n#arch=win32\n");
    let before = tree(&prefix);
    assert!(fails(&mut sandbox.cuvee(&["wine", "install"]), 1).contains("32-bit prefix"));
    assert_eq!(tree(&prefix), before);
}

#[test]
fn a_folder_that_the_loader_cannot_search_is_refused() {
    let sandbox = sandbox();
    assert!(
        fails(&mut sandbox.cuvee(&["install", "--prefix", "home/x:y"]), 1).contains("x:y/share, which has a colon")
    );
    assert!(fails(sandbox.cuvee(&["install"]).env("XDG_DATA_HOME", sandbox.path("home/x:y")), 1).contains("colon"));
    assert!(tree(&sandbox.path("home")).is_empty());
}

#[test]
fn output_that_cannot_be_written_is_an_error_and_no_panic() {
    let sandbox = sandbox();
    wine_prefix(&sandbox, "home/.wine", "");
    let full = || File::options().write(true).open("/dev/full").unwrap();
    for arguments in
        [&["install"][..], &["uninstall"], &["wine", "install"], &["wine", "uninstall"], &["conform", "--list"]]
    {
        let said = fails(sandbox.cuvee(arguments).stdout(full()), 1);
        assert!(said.contains("cannot write to standard output"), "{said}");
        fails(sandbox.cuvee(arguments).stdout(full()).stderr(full()), 1);
    }
}
