//! Writes files that running programs may have open, and keeps the tool's cache.

use std::borrow::Cow;
use std::env;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

/// A file's bytes, which may be a part of this program.
pub type Contents = Cow<'static, [u8]>;

pub const READABLE: u32 = 0o644;
pub const EXECUTABLE: u32 = 0o755;

/// What a new file is called until it is whole. It has one name, so that a later run can clear what an interrupted one
/// has left. Only the holder of its folder's lock touches it.
const UNFINISHED: &str = ".cuvee-unfinished";

/// Waits until no other run of the tool holds the lock on this folder. Dropping the result releases it.
pub fn lock(folder: &Path) -> Result<File> {
    let lock = || File::open(folder).and_then(|file| file.lock().map(|()| file));
    lock().with_context(|| format!("cannot lock {}", folder.display()))
}

/// Gives `path` these contents by renaming a new file over it. So a program that has mapped the old file keeps it, and
/// after a power cut one of the two is there whole.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    replace_as(path, contents, mode, None)
}

/// Like `replace`, and gives the file the user and the group of `owner`.
pub fn replace_as(path: &Path, contents: &[u8], mode: u32, owner: Option<&Metadata>) -> Result<()> {
    let write = || -> Result<()> {
        if fs::read(path).is_ok_and(|old| old == contents) {
            return clear_unfinished(path);
        }
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let (locked_folder, new) = (lock(folder)?, folder.join(UNFINISHED));
        if_present(fs::remove_file(&new), &new)?;
        let written = write_new(&new, contents, mode, owner).and_then(|()| Ok(fs::rename(&new, path)?));
        written.inspect_err(|_| drop(fs::remove_file(&new)))?;
        // The file is in place and whole. Some file systems cannot sync a folder.
        let _ = locked_folder.sync_all();
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_new(path: &Path, contents: &[u8], mode: u32, owner: Option<&Metadata>) -> Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(contents)?;
    if let Some(owner) = owner
        && let Err(error) = fchown(&file, Some(owner.uid()), Some(owner.gid()))
    {
        // Users can own files of a group that they are not in, and so cannot give to a new one.
        ensure!(file.metadata()?.uid() == owner.uid(), "it cannot be given to user {}: {error}", owner.uid());
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file.sync_all()?)
}

/// Like `replace`, for a symbolic link.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    let write = || -> Result<()> {
        if fs::read_link(path).is_ok_and(|old| old == target) {
            return Ok(());
        }
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let (_lock, new) = (lock(folder)?, folder.join(UNFINISHED));
        if_present(fs::remove_file(&new), &new)?;
        Ok(symlink(target, &new).and_then(|()| fs::rename(&new, path))?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes what an interrupted `replace` has left beside `path`.
pub fn clear_unfinished(path: &Path) -> Result<()> {
    let unfinished = path.with_file_name(UNFINISHED);
    match path.parent() {
        Some(folder) if unfinished.symlink_metadata().is_ok() => {
            let _lock = lock(folder)?;
            if_present(fs::remove_file(&unfinished), &unfinished)
        }
        _ => Ok(()),
    }
}

/// Removes a file that `replace` has written, or has begun to.
pub fn remove(path: &Path) -> Result<()> {
    clear_unfinished(path)?;
    if_present(fs::remove_file(path), path)
}

/// The result of moving or removing a file that need not exist.
pub fn if_present(result: io::Result<()>, path: &Path) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot move or remove {}", path.display())),
    }
}

/// `None` if there is no such file. `remedy` says what to do about a damaged one.
pub fn read_json<T: DeserializeOwned>(path: &Path, remedy: &str) -> Result<Option<T>> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    serde_json::from_slice(&text)
        .map(Some)
        .map_err(|error| anyhow!("{} is damaged ({error}); {remedy}", path.display()))
}

/// An XDG base directory: the variable if it is an absolute path, or else `default` in the home folder.
pub fn base_directory(variable: &str, default: &str) -> Option<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(default)))
}

/// Puts `files` in a folder of the cache, and returns it. Other contents get another folder, so that several builds
/// of the tool can be in use at once.
pub fn cache(kind: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let mut checksum = crc32fast::Hasher::new();
    files.iter().for_each(|(_, contents)| checksum.update(contents));
    cache_folder(kind, checksum.finalize(), |folder| {
        files.iter().try_for_each(|(file, contents)| replace(&folder.join(file), contents, READABLE))
    })
}

/// Has `fill` make the folder of the cache that has this kind and checksum, and returns it.
pub fn cache_folder(kind: &str, checksum: u32, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let fill = |cache: PathBuf| {
        let folder = cache.join(format!("{kind}-{checksum:08x}"));
        fill(&folder).map(|()| folder)
    };
    // Containers often run as a user with no home folder to write to.
    base_directory("XDG_CACHE_HOME", ".cache")
        .context("there is no home folder")
        .and_then(|base| fill(base.join("cuvee")))
        .or_else(|first| private_temporary_folder().and_then(fill).with_context(|| format!("{first:#}")))
}

/// Code gets loaded from this folder, so nobody else may be able to write there.
fn private_temporary_folder() -> Result<PathBuf> {
    // SAFETY: geteuid has no preconditions.
    let user = unsafe { libc::geteuid() };
    let folder = env::temp_dir().join(format!("cuvee-{user}"));
    let made = DirBuilder::new().mode(0o700).create(&folder);
    let found = fs::symlink_metadata(&folder)
        .map_err(|error| made.err().unwrap_or(error))
        .with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{} is not a private folder of this user",
        folder.display()
    );
    Ok(folder)
}
