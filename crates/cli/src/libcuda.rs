//! `cuvee run --libcuda`: softcuda in the place of NVIDIA's driver library.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};

use crate::environment::Environment;
use crate::files;
use crate::libraries::Libraries;

/// Programs are linked with the first name, and some frameworks open the second.
const NAMES: [&str; 2] = ["libcuda.so.1", "libcuda.so"];

/// Has the dynamic linker look first in a folder where those names lead to softcuda.
pub fn add_to(environment: Environment, libraries: &Libraries) -> Result<Environment> {
    let softcuda = libraries.softcuda()?;
    // The linker would pass over a dangling link, and the program would get NVIDIA's library without a word.
    ensure!(softcuda.is_file(), "{} is missing; build it with `cargo build --release --workspace`", softcuda.display());
    let link_all =
        |folder: &std::path::Path| NAMES.iter().try_for_each(|name| files::link(&folder.join(name), &softcuda));
    let folder = files::cache_folder("libcuda", crc32fast::hash(softcuda.as_os_str().as_bytes()), link_all)?;
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte)),
        "the dynamic linker cannot be given {}, which has a colon, a semicolon or a dollar sign; \
         set XDG_CACHE_HOME to a folder without one",
        folder.display()
    );
    Ok(environment.with_first("LD_LIBRARY_PATH", folder.as_os_str()))
}
