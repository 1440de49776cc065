//! The layer's modules use each other in one direction only: the one that `src/lib.rs` states.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

type ModulePath = Vec<String>;

/// Gathers the paths that a file names, each from the crate's root or from another crate's.
struct Uses {
    here: ModulePath,
    found: BTreeSet<ModulePath>,
}

impl Uses {
    fn add(&mut self, path: ModulePath) {
        let ups = path.iter().take_while(|part| *part == "super").count();
        let (base, rest) = match &*path[0] {
            "self" => (&self.here[..], &path[1..]),
            "super" => (&self.here[..self.here.len() - ups], &path[ups..]),
            _ => (&[][..], &path[..]),
        };
        self.found.insert([base, rest].concat());
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix.into()),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
        }
    }
}

impl Visit<'_> for Uses {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.here.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.here.pop();
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

/// Each module under a folder, with the paths that it names.
fn modules(folder: &Path, path: &[String]) -> Result<Vec<(ModulePath, BTreeSet<ModulePath>)>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.path();
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let here = if ["mod", "lib"].contains(&&*name) { path.into() } else { [path, &[name]].concat() };
        if file.is_dir() {
            all.extend(modules(&file, &here)?);
        } else {
            let mut uses = Uses { here, found: BTreeSet::new() };
            uses.visit_file(&syn::parse_file(&fs::read_to_string(&file)?)?);
            all.push((uses.here, uses.found));
        }
    }
    Ok(all)
}

/// The number of each module's group. Blank lines separate the groups of `mod` lines.
fn groups(root_file: &str) -> Result<BTreeMap<String, usize>> {
    let text = fs::read_to_string(source(root_file))?;
    let name = |line: &str| Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_owned());
    let numbered = text.split("\n\n").enumerate();
    Ok(numbered.flat_map(|(number, group)| group.lines().filter_map(name).map(move |name| (name, number))).collect())
}

/// Each use of one child of `parent` by another, as the two names.
fn uses_among(parent: &[&str], groups: &BTreeMap<String, usize>) -> Result<BTreeSet<(String, String)>> {
    let child = |path: &ModulePath| {
        let name = path.get(parent.len()).filter(|name| path[..parent.len()] == *parent && groups.contains_key(*name));
        name.cloned()
    };
    let mut uses = BTreeSet::new();
    for (module, paths) in modules(&source(""), &["crate".into()])? {
        let pairs = paths.iter().filter_map(|path| child(&module).zip(child(path)));
        uses.extend(pairs.filter(|(user, used)| user != used));
    }
    Ok(uses)
}

fn expect_order(parent: &[&str], root_file: &str, known_use: (&str, &str)) -> Result<()> {
    let groups = groups(root_file)?;
    let uses = uses_among(parent, &groups)?;
    assert!(uses.contains(&(known_use.0.into(), known_use.1.into())), "the sources were not understood");
    let wrong: Vec<_> = uses.iter().filter(|(user, used)| groups[user] >= groups[used]).collect();
    assert!(wrong.is_empty(), "these modules use one that is in no later group of src/{root_file}: {wrong:?}");
    Ok(())
}

#[test]
fn each_module_uses_only_those_of_later_groups() -> Result<()> {
    expect_order(&["crate"], "lib.rs", ("record", "route"))
}

#[test]
fn each_part_of_the_cuda_side_uses_only_those_of_later_groups() -> Result<()> {
    expect_order(&["crate", "side", "cuda"], "side/cuda/mod.rs", ("run", "api"))
}

#[test]
fn no_side_uses_another() -> Result<()> {
    let sides = groups("side/mod.rs")?;
    assert!(sides.len() >= 2);
    assert_eq!(uses_among(&["crate", "side"], &sides)?, BTreeSet::new());
    Ok(())
}

#[test]
fn only_the_cuda_side_knows_cudas_api() -> Result<()> {
    let mut users = modules(&source(""), &["crate".into()])?;
    users.retain(|(_, paths)| paths.iter().any(|path| path[0] == "cudarc"));
    let others: Vec<_> = users.iter().map(|(module, _)| module.join("::")).collect();
    let (inside, outside): (Vec<_>, Vec<_>) = others.iter().partition(|name| name.starts_with("crate::side::cuda"));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:?} use cudarc");
    Ok(())
}
