//! The library that the loader and Cuvee open. Each of its functions hands its name and arguments to this program.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::{Machine, Words, cuda, vulkan};

const NEGOTIATE: &str = "vkNegotiateLoaderLayerInterfaceVersion";

const PRELUDE: &str = "
typedef unsigned long W;
W (*dispatch)(const char *, const W *);
#define FORWARD(name) W name(W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k) { \\
    return dispatch(#name, (W[]){a, b, c, d, e, f, g, h, i, j, k}); }
";

/// Builds the library and loads it for good. Its soname makes it what `dlopen` finds for `libcuda.so.1`.
pub fn load(path: &Path, machine: Machine) -> Result<()> {
    let mut names = functions_that_the_layer_names()?;
    names.retain(|name| !machine.missing.iter().any(|missing| name.starts_with(missing)));
    names.retain(|name| machine.is_soft || !name.starts_with("cuveeSoftcuda"));
    names.insert(NEGOTIATE.into());
    let source = path.with_extension("c");
    fs::write(&source, names.iter().fold(PRELUDE.to_owned(), |text, name| text + &format!("FORWARD({name})\n")))?;
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1", "-o"]).args([path, &source]);
    ensure!(compile.status().context("starting cc")?.success(), "{compile:?} failed");
    // SAFETY: the library is the one above, whose variable has the type of `dispatch`.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path)?));
        library.get::<*mut *const ()>("dispatch")?.write(dispatch as *const ());
    }
    Ok(())
}

/// Every word of the layer's code that looks like a driver function, so that new ones need no entry here.
fn functions_that_the_layer_names() -> Result<BTreeSet<String>> {
    let is_function = |word: &&str| {
        word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase) || rest.starts_with("veeSoft"))
    };
    let (mut names, mut paths) = (BTreeSet::new(), vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            continue;
        }
        let text = fs::read_to_string(path)?;
        names.extend(text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(is_function).map(str::to_owned));
    }
    Ok(names)
}

unsafe extern "C" fn dispatch(name: *const c_char, words: &Words) -> usize {
    // SAFETY: the name is a literal in a library that stays loaded, and the words are that function's arguments.
    unsafe {
        match CStr::from_ptr(name).to_str().unwrap_or_default() {
            NEGOTIATE => vulkan::negotiate(super::at(words[0])),
            name => cuda::enter(name, *words),
        }
    }
}
