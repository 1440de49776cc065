//! Installing where things go wrong: two runs at once, an interruption, a damaged file, and another user's prefix.

mod support;
#[path = "support/trees.rs"]
mod trees;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use libtest_mimic::{Arguments, Completion, Trial};
use support::{Sandbox, fails, succeeds};
use trees::{OUR_OVERRIDE, sandbox, tree, wine_prefix, write};

macro_rules! trial {
    ($test:ident) => {
        trial!($test, true, "")
    };
    ($test:ident, $can_run:expr, $reason:literal) => {
        Trial::ignorable_test(stringify!($test), move || {
            if !$can_run {
                return Ok(Completion::ignored_with($reason));
            }
            $test(&sandbox());
            Ok(Completion::Completed)
        })
    };
}

fn main() -> ExitCode {
    // SAFETY: geteuid has no preconditions.
    let is_root = || unsafe { libc::geteuid() } == 0;
    let can_trace = || Command::new("strace").arg("true").output().is_ok_and(|output| output.status.success());
    let trials = vec![
        trial!(simultaneous_wine_installs_keep_the_original_dlls),
        trial!(simultaneous_installs_leave_a_whole_receipt),
        trial!(the_next_run_clears_what_an_interrupted_one_left),
        trial!(a_file_is_synced_before_its_rename_and_its_folder_after, can_trace(), "it needs strace"),
        trial!(a_damaged_receipt_has_a_remedy),
        trial!(a_damaged_wine_receipt_has_a_remedy),
        trial!(a_damaged_registry_is_refused_by_name),
        trial!(root_leaves_a_users_prefix_to_that_user, is_root(), "it needs root"),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// An override of another DLL, so that the registry has the key with or without Cuvee.
const OTHER_OVERRIDE: &str = "\n[Software\\\\Wine\\\\DllOverrides] 1\n\"d3d11\"=\"native\"\n";

fn run_at_once(sandbox: &Sandbox, arguments: &[&str]) {
    let runs: Vec<_> = (0..4).map(|_| sandbox.cuvee(arguments).stdout(Stdio::null()).spawn().unwrap()).collect();
    runs.into_iter().for_each(|mut run| assert!(run.wait().unwrap().success()));
}

fn simultaneous_wine_installs_keep_the_original_dlls(sandbox: &Sandbox) {
    let prefix = wine_prefix(sandbox, "home/.wine", "");
    // The longer it takes to see whose DLL this is, the likelier it is that another run replaces it meanwhile.
    write(&prefix.join("drive_c/windows/system32/vulkan-1.dll"), &"Wine's".repeat(200_000));
    let before = tree(&prefix);
    for _ in 0..5 {
        run_at_once(sandbox, &["wine", "install"]);
        run_at_once(sandbox, &["wine", "uninstall"]);
        assert_eq!(tree(&prefix), before);
    }
}

fn simultaneous_installs_leave_a_whole_receipt(sandbox: &Sandbox) {
    fs::create_dir(sandbox.path("home/.local")).unwrap();
    run_at_once(sandbox, &["install"]);
    run_at_once(sandbox, &["uninstall"]);
    assert!(tree(&sandbox.path("home/.local")).is_empty());
}

/// The tool is killed in the middle of the first file that is larger than `blocks`, of 512 bytes each.
fn interrupt(sandbox: &Sandbox, command: &str, blocks: u32) {
    let script = format!("ulimit -c 0; ulimit -f {blocks}; exec build/cuvee {command}");
    assert_eq!(sandbox.command("/bin/sh", &["-c", &script]).status().unwrap().signal(), Some(libc::SIGXFSZ));
}

fn files_in(root: &Path) -> Vec<PathBuf> {
    tree(root).into_keys().filter(|path| !path.is_dir()).collect()
}

fn the_next_run_clears_what_an_interrupted_one_left(sandbox: &Sandbox) {
    wine_prefix(sandbox, "home/.wine", "");
    let files = || files_in(&sandbox.path("home"));
    for (install, uninstall) in [("install", "uninstall"), ("wine install", "wine uninstall")] {
        let run = |command: &str| succeeds(&mut sandbox.cuvee(&command.split(' ').collect::<Vec<_>>()));
        let before = files();
        run(install);
        let installed = files();
        // The first limit stops the receipt, and the second the tool or a DLL.
        for (blocks, next, expected) in
            [(0, uninstall, &before), (0, install, &installed), (8, uninstall, &before), (8, install, &installed)]
        {
            run(uninstall);
            interrupt(sandbox, install, blocks);
            run(next);
            assert_eq!(&files(), expected, "`{next}` after {blocks} blocks");
        }
    }
}

fn a_file_is_synced_before_its_rename_and_its_folder_after(sandbox: &Sandbox) {
    wine_prefix(sandbox, "home/.wine", "");
    let script = "strace -y -o calls -e trace=fsync,fdatasync,/^rename build/cuvee wine install";
    succeeds(&mut sandbox.command("/bin/sh", &["-c", script]));
    let calls = fs::read_to_string(sandbox.path("calls")).unwrap();
    let calls: Vec<_> = calls.lines().collect();
    let renamed = calls.iter().position(|call| call.starts_with("rename") && call.contains("/user.reg\"")).unwrap();
    let is_sync_of = |index: usize, path| calls[index].starts_with("fsync(") && calls[index].contains(path);
    assert!(is_sync_of(renamed - 1, "/.wine/") && is_sync_of(renamed + 1, "/.wine>"), "{calls:#?}");
}

const DAMAGED: [&str; 3] = ["", "\0\0\0\0", "{\"files\": ["];

fn a_damaged_receipt_has_a_remedy(sandbox: &Sandbox) {
    let receipt = sandbox.path("home/.local/lib/cuvee/receipt.json");
    succeeds(&mut sandbox.cuvee(&["install"]));
    for text in DAMAGED {
        write(&receipt, text);
        for command in ["install", "uninstall"] {
            let said = fails(&mut sandbox.cuvee(&[command]), 1);
            assert!(
                said.contains("receipt.json is damaged") && said.contains("delete it and run `cuvee install`"),
                "{said}"
            );
        }
    }
    fs::remove_file(receipt).unwrap();
    succeeds(&mut sandbox.cuvee(&["install"]));
    succeeds(&mut sandbox.cuvee(&["uninstall"]));
    assert_eq!(files_in(&sandbox.path("home")), [] as [PathBuf; 0]);
}

fn a_damaged_wine_receipt_has_a_remedy(sandbox: &Sandbox) {
    let prefix = wine_prefix(sandbox, "home/.wine", OTHER_OVERRIDE);
    let (receipt, before) = (prefix.join("cuvee.json"), tree(&prefix));
    for (text, command) in DAMAGED.into_iter().flat_map(|text| [(text, "install"), (text, "uninstall")]) {
        succeeds(&mut sandbox.cuvee(&["wine", "install"]));
        write(&receipt, text);
        let said = fails(&mut sandbox.cuvee(&["wine", command]), 1);
        assert!(said.contains("cuvee.json is damaged") && said.contains("delete it and try again"), "{said}");
        fs::remove_file(&receipt).unwrap();
        succeeds(&mut sandbox.cuvee(&["wine", command]));
        succeeds(&mut sandbox.cuvee(&["wine", "uninstall"]));
        assert_eq!(tree(&prefix), before, "{command}");
    }
}

fn a_damaged_registry_is_refused_by_name(sandbox: &Sandbox) {
    let prefix = wine_prefix(sandbox, "home/.wine", "");
    for text in ["", "\0\0\0\0", "[A] 1\n", "WINE REGISTRY Version 2\n\n[A] 1\n\0\0\0\0"] {
        write(&prefix.join("user.reg"), text);
        let before = tree(&prefix);
        assert!(fails(&mut sandbox.cuvee(&["wine", "install"]), 1).contains("user.reg is damaged"));
        assert_eq!(tree(&prefix), before);
    }
}

fn root_leaves_a_users_prefix_to_that_user(sandbox: &Sandbox) {
    const OWNER: (u32, u32) = (1234, 4321);
    let prefix = wine_prefix(sandbox, "home/.wine", "");
    let registry = prefix.join("user.reg");
    tree(&prefix).keys().for_each(|path| lchown(path, Some(OWNER.0), Some(OWNER.1)).unwrap());
    fs::set_permissions(&registry, Permissions::from_mode(0o640)).unwrap();
    for command in ["install", "uninstall"] {
        succeeds(&mut sandbox.cuvee(&["wine", command]));
        assert_eq!(fs::read_to_string(&registry).unwrap().contains(OUR_OVERRIDE), command == "install");
        assert_eq!(registry.metadata().unwrap().mode() & 0o7777, 0o640);
        for path in tree(&prefix).keys() {
            let found = path.symlink_metadata().unwrap();
            assert_eq!((found.uid(), found.gid()), OWNER, "{} after {command}", path.display());
        }
    }
}
