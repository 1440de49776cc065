//! `cargo install --git` with the real build script, in a workspace of stand-ins that build in a moment.
//! `scripts/full/install` does the same with the real workspace.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const TOOL: &str = r#"
const CARRIED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));
fn main() {
    let has = |text: &[u8]| CARRIED.iter().any(|(_, file)| file.windows(text.len()).any(|part| part == text));
    print!("{} libraries, revision {:?}", CARRIED.len(), (1..3).find(|it| has(format!("revision {it}").as_bytes())));
}"#;

fn write_workspace(root: &Path, revision: u32) {
    let package = |name, rest| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2024'\n{rest}");
    let library = "[lib]\nname = 'VkLayer_cuvee'\ncrate-type = ['cdylib']\n[workspace]\nmembers = ['crates/*']";
    let files = [
        ("Cargo.toml", package("cuvee-layer", library)),
        ("src/lib.rs", format!("#[unsafe(no_mangle)] static REVISION: [u8; 10] = *b\"revision {revision}\";")),
        ("ffi/empty", String::new()),
        ("crates/softcuda/Cargo.toml", package("cuvee-softcuda", "[lib]\ncrate-type = ['cdylib']")),
        ("crates/softcuda/src/lib.rs", String::new()),
        ("crates/cli/Cargo.toml", package("cuvee", "")),
        ("crates/cli/build.rs", include_str!("../build.rs").into()),
        ("crates/cli/src/main.rs", TOOL.into()),
    ];
    for (name, text) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
}

#[test]
fn installing_from_git_carries_that_revisions_libraries_whatever_the_target_folder_holds() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(root.join("checkout")).env_remove("CUVEE_CARRY");
        shell
            .env("CARGO", env!("CARGO"))
            .env("CARGO_HOME", root.join("home"))
            .env("CARGO_TARGET_DIR", root.join("target"));
        // A hook that runs the tests has these point at its own repository.
        env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().starts_with("GIT_"))
            .for_each(|(name, _)| _ = shell.env_remove(name));
        let output = shell.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let install = r#"git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm test
        "$CARGO" install --locked --force --root .. --git "file://$PWD"; ../bin/cuvee"#;

    write_workspace(&root.join("checkout"), 1);
    assert_eq!(run(r#""$CARGO" run --release --package cuvee"#), "0 libraries, revision None");
    assert_eq!(run(install), "2 libraries, revision Some(1)");
    write_workspace(&root.join("checkout"), 2);
    assert_eq!(run(install), "2 libraries, revision Some(2)");
}
