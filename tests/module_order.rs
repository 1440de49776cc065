//! Modules use each other in one direction only.
//!
//! In every folder of the crates, no module comes back to itself through its neighbours. The layer and the larger crates
//! also state an order, as groups of `mod` lines, and each module uses only those of later groups.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cuvee_ptx::graph::Components;
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

/// The crates whose `lib.rs` states an order, each with one use that it is known to have.
const ORDERED: [(&str, (&str, &str)); 5] = [
    ("jit", ("workers", "fault")),
    ("ptx", ("lower", "syntax")),
    ("softcuda", ("api", "context")),
    ("spirv", ("kernel", "write")),
    ("ssa", ("passes", "ir")),
];
/// The others that have modules and no circle.
const UNORDERED: [&str; 8] = ["bench", "binary", "check", "cli", "client", "demo", "difftest", "workloads"];

type ModulePath = Vec<String>;
/// Uses of one module by a neighbour, as the two names.
type Uses = BTreeSet<(String, String)>;

/// What one file names.
#[derive(Default)]
struct Module {
    here: ModulePath,
    /// Each path, from the crate's root or from another crate's.
    paths: BTreeSet<ModulePath>,
    /// Its `use` items as they are written, by the name that each gives. A glob's name is `*` and a number.
    imports: BTreeMap<String, ModulePath>,
    defined: BTreeSet<String>,
    reads_tests: bool,
}

impl Module {
    fn add(&mut self, path: ModulePath) {
        let ups = path.iter().take_while(|part| *part == "super").count();
        let (base, rest) = match &*path[0] {
            "self" => (&self.here[..], &path[1..]),
            "super" => (&self.here[..self.here.len() - ups], &path[ups..]),
            _ => (&[][..], &path[..]),
        };
        self.paths.insert([base, rest].concat());
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_tree(prefix, item)),
            UseTree::Name(name) => (name.ident.to_string(), with(&name.ident)),
            UseTree::Rename(rename) => (rename.rename.to_string(), with(&rename.ident)),
            UseTree::Glob(_) => (format!("*{}", self.imports.len()), prefix.into()),
        };
        self.imports.insert(name, path.clone());
        self.add(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if self.reads_tests || item.ident != "tests" {
            self.here.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.here.pop();
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

struct Crate {
    name: &'static str,
    source: PathBuf,
    modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    fn layer() -> Result<Self> {
        Self::read("layer", "src".into(), true)
    }

    /// Without its unit tests, which may run the whole crate to test one part.
    fn named(name: &'static str) -> Result<Self> {
        Self::read(name, format!("crates/{name}/src"), false)
    }

    fn read(name: &'static str, folder: String, reads_tests: bool) -> Result<Self> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let (mut modules, mut folders) = (BTreeMap::new(), vec![(source.clone(), vec!["crate".to_owned()])]);
        while let Some((folder, path)) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let file = entry?.path();
                let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                let is_wanted = reads_tests || stem != "tests";
                let is_root = ["mod", "lib", "main"].contains(&&*stem);
                let here = if is_root { path.clone() } else { [&path[..], &[stem]].concat() };
                if is_wanted && file.is_dir() {
                    folders.push((file, here));
                } else if is_wanted && file.extension().is_some_and(|it| it == "rs") {
                    let mut module = Module { here: here.clone(), reads_tests, ..Module::default() };
                    module.visit_file(&syn::parse_file(&fs::read_to_string(&file)?)?);
                    modules.insert(here, module);
                }
            }
        }
        Ok(Self { name, source, modules })
    }

    /// The child of `parent` that a path leads into: directly, or through a name that `parent` takes from the child.
    fn child(&self, parent: &[String], path: &[String]) -> Option<String> {
        let inside = |name: &String| [parent, std::slice::from_ref(name)].concat();
        let is_child = |name: &&String| self.modules.contains_key(&inside(name));
        let child_in = |import: &ModulePath| {
            let relative = import.strip_prefix(parent).or(import.strip_prefix(&["self".to_owned()]));
            relative.unwrap_or(import).first().filter(is_child).cloned()
        };
        let (name, imports) = (path.strip_prefix(parent)?.first()?, &self.modules[parent].imports);
        let defines = |child: &String| {
            self.modules.iter().any(|(path, module)| path.starts_with(&inside(child)) && module.defined.contains(name))
        };
        let globs = imports.iter().filter(|(name, _)| name.starts_with('*'));
        let imported =
            || imports.get(name).and_then(child_in).or_else(|| globs.filter_map(|it| child_in(it.1)).find(defines));
        Some(name).filter(is_child).cloned().or_else(imported)
    }

    /// Each use of one child of `parent` by another.
    fn uses_among(&self, parent: &[impl ToString]) -> Uses {
        let (parent, mut uses) = (Vec::from_iter(parent.iter().map(ToString::to_string)), Uses::new());
        for (here, module) in self.modules.iter().filter(|(here, _)| here.starts_with(&parent)) {
            let Some(user) = here.get(parent.len()) else { continue };
            let used = module.paths.iter().filter_map(|path| self.child(&parent, path));
            uses.extend(used.filter(|used| used != user).map(|used| (user.clone(), used)));
        }
        uses
    }

    /// The number of each module's group. Blank lines separate the groups of `mod` lines.
    fn groups(&self, root_file: &str) -> Result<BTreeMap<String, usize>> {
        let text = fs::read_to_string(self.source.join(root_file))?;
        let name =
            |line: &str| Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_owned());
        let named = |(number, group)| str::lines(group).filter_map(name).map(move |name| (name, number));
        Ok(text.split("\n\n").enumerate().flat_map(named).collect())
    }

    fn expect_order(&self, parent: &[&str], root_file: &str, known_use: (&str, &str)) -> Result<()> {
        let (groups, uses, name) = (self.groups(root_file)?, self.uses_among(parent), self.name);
        assert!(uses.contains(&(known_use.0.into(), known_use.1.into())), "{name}'s sources were not understood");
        let is_wrong =
            |(user, used): &&(String, String)| groups.get(user).zip(groups.get(used)).is_some_and(|(a, b)| a >= b);
        let wrong: Vec<_> = uses.iter().filter(is_wrong).collect();
        assert!(wrong.is_empty(), "these modules use one that is in no later group of {name}'s {root_file}: {wrong:?}");
        Ok(())
    }
}

/// The uses that lie on a circle.
fn circles(uses: &Uses) -> Vec<&(String, String)> {
    let names = Vec::from_iter(uses.iter().flat_map(|(user, used)| [user, used]).collect::<BTreeSet<_>>());
    let (number, mut edges) = (|name| names.partition_point(|other| *other < name), vec![Vec::new(); names.len()]);
    uses.iter().for_each(|(user, used)| edges[number(user)].push(number(used)));
    let components = Components::new(0..names.len(), &edges);
    uses.iter().filter(|(user, used)| components.of[number(user)] == components.of[number(used)]).collect()
}

#[test]
fn each_module_uses_only_those_of_later_groups() -> Result<()> {
    Crate::layer()?.expect_order(&["crate"], "lib.rs", ("record", "route"))
}

#[test]
fn each_module_of_the_larger_crates_uses_only_those_of_later_groups() -> Result<()> {
    ORDERED.into_iter().try_for_each(|(name, known)| Crate::named(name)?.expect_order(&["crate"], "lib.rs", known))
}

#[test]
fn no_folder_of_a_crate_has_a_circle() -> Result<()> {
    for name in ORDERED.map(|(name, _)| name).into_iter().chain(UNORDERED) {
        let it = Crate::named(name)?;
        assert!(!it.uses_among(&["crate"]).is_empty(), "{name}'s sources were not understood");
        for parent in it.modules.keys() {
            let (uses, parent) = (it.uses_among(parent), parent.join("::"));
            assert!(circles(&uses).is_empty(), "these uses form a circle in {name}'s {parent}: {:?}", circles(&uses));
        }
    }
    Ok(())
}

#[test]
fn each_part_of_the_cuda_side_uses_only_those_of_later_groups() -> Result<()> {
    Crate::layer()?.expect_order(&["crate", "side", "cuda"], "side/cuda/mod.rs", ("run", "api"))
}

#[test]
fn no_side_uses_another() -> Result<()> {
    let layer = Crate::layer()?;
    assert!(layer.groups("side/mod.rs")?.len() >= 2);
    assert_eq!(layer.uses_among(&["crate", "side"]), Uses::new());
    Ok(())
}

#[test]
fn only_the_cuda_side_knows_cudas_api() -> Result<()> {
    let mut users = Crate::layer()?.modules;
    users.retain(|_, module| module.paths.iter().any(|path| path[0] == "cudarc"));
    let others: Vec<_> = users.keys().map(|module| module.join("::")).collect();
    let (inside, outside): (Vec<_>, Vec<_>) = others.iter().partition(|name| name.starts_with("crate::side::cuda"));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:?} use cudarc");
    Ok(())
}
