//! Builds the libraries into the tool where nothing else would deliver them.
//!
//! `cargo install` keeps only programs, and Cargo cannot yet make one package depend on another's shared library, so
//! a second Cargo builds them here. An ordinary build skips all this: it finds the libraries beside the tool.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Each library's package, and its file.
const LIBRARIES: [(&str, &str); 2] =
    [("cuvee-layer", "libVkLayer_cuvee.so"), ("cuvee-softcuda", "libcuvee_softcuda.so")];

fn main() -> Result<(), Box<dyn Error>> {
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=CUVEE_CARRY");
    // In a target folder that two checkouts share, Cargo takes what was built in one as fresh for the other, if that
    // one is its own. An absolute path is the one thing by which it tells them apart.
    println!("cargo::rerun-if-changed={}", package.join("build.rs").display());
    // Cargo leaves this marker in the checkouts that it makes itself, as for `cargo install --git`.
    let carry = env::var_os("CUVEE_CARRY").map_or(workspace.join(".cargo-ok").exists(), |value| value != "0");
    let files = if carry { build_libraries(&workspace, &out.join("libraries"))? } else { Vec::new() };

    let entry = |path: &PathBuf| format!("({:?}, include_bytes!({path:?})),", path.file_name().unwrap_or_default());
    fs::write(out.join("carried.rs"), format!("&[{}]", files.iter().map(entry).collect::<String>()))?;
    Ok(())
}

fn build_libraries(workspace: &Path, folder: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    for source in ["Cargo.toml", "Cargo.lock", "crates", "ffi", "src"] {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    clear_unless_built_from(workspace, folder)?;
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .current_dir(workspace)
        .args(["build", "--release", "--locked", "--target", &target])
        .args(LIBRARIES.iter().flat_map(|(package, _)| ["--package", package]))
        // The outer Cargo holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .status()?;
    if !status.success() {
        return Err(format!("building the layer and softcuda failed ({status})").into());
    }
    Ok(LIBRARIES.iter().map(|(_, file)| folder.join(&target).join("release").join(file)).collect())
}

/// The second Cargo would take another checkout's libraries as fresh too, such as those of an earlier revision.
fn clear_unless_built_from(workspace: &Path, folder: &Path) -> io::Result<()> {
    let (record, source) = (folder.join("source"), workspace.as_os_str().as_encoded_bytes());
    if folder.exists() && !fs::read(&record).is_ok_and(|earlier| earlier == source) {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    fs::write(record, source)
}
