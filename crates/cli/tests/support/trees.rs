//! Folders to install in, and a way to compare them. Nothing loads their libraries, so any bytes will do.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Sandbox;

pub fn sandbox() -> Sandbox {
    Sandbox::new(|path| fs::write(path, "first").unwrap())
}

/// Every file and folder below `root`, with each file's checksum.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, u32> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(tree(&path));
        }
        found.insert(path.clone(), fs::read(path).map_or(0, |contents| crc32fast::hash(&contents)));
    }
    found
}

pub fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub const OUR_OVERRIDE: &str = "\"vulkan-1\"=\"native,builtin\"\n";

/// A prefix at `place` whose registry has `keys` between two others. Its 32-bit DLL is a link, as Proton's are.
pub fn wine_prefix(sandbox: &Sandbox, place: &str, keys: &str) -> PathBuf {
    let prefix = sandbox.path(place);
    let registry =
        format!("WINE REGISTRY Version 2\n\n#arch=win64\n\n[A] 1\n\"vulkan-1\"=\"a\"\n{keys}\n[Z] 1\n@=\"\"\n");
    write(&prefix.join("user.reg"), &registry);
    write(&prefix.join("drive_c/windows/system32/vulkan-1.dll"), "Wine's");
    write(&sandbox.path("home/builtin.dll"), "Proton's");
    fs::create_dir(prefix.join("drive_c/windows/syswow64")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("home/builtin.dll"), prefix.join("drive_c/windows/syswow64/vulkan-1.dll"))
        .unwrap();
    prefix
}
