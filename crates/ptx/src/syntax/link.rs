//! Joins modules into the text of one, as a linker joins objects.
//!
//! A definition replaces the declarations of its name wherever they stand, so joining is mostly copying. What is left
//! is to keep each module's private names apart, to keep one of several weak definitions, and to number the source files.

use std::fmt::Write;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lexer::{Token, Tokens};
use super::{Module, Statement, parse};
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Linkage {
    Private,
    Weak,
    Visible,
}

/// A function, or one statement's variables, with its body or its storage.
struct Definition<'a> {
    span: Range<usize>,
    linkage: Linkage,
    names: Vec<&'a str>,
}

struct Input<'a> {
    name: &'a str,
    text: &'a str,
    module: Module<'a>,
    definitions: Vec<Definition<'a>>,
}

/// Takes each module's name and text. An error names the module. One module is only checked, so it keeps its lines.
pub fn link(modules: &[(&str, &str)]) -> std::result::Result<String, String> {
    if let [(name, text)] = modules {
        return parse(text).map(|_| text.to_string()).map_err(|error| format!("{name}: {error}"));
    }
    let read = |&(name, text)| Input::read(name, text).map_err(|error| format!("{name}: {error}"));
    let inputs = modules.iter().map(read).collect::<std::result::Result<Vec<_>, _>>()?;
    let owners = choose_owners(&inputs)?;
    let mut uses = FxHashMap::<_, usize>::default();
    inputs.iter().flat_map(Input::names).for_each(|name| *uses.entry(name).or_default() += 1);

    let (mut text, mut files) = (header(&inputs)?, FxHashMap::default());
    for (index, input) in inputs.iter().enumerate() {
        let is_private = |definition: &&Definition| definition.linkage == Linkage::Private;
        let private = input.definitions.iter().filter(is_private).flat_map(|definition| &definition.names);
        let clashing = private.copied().filter(|name| uses[name] > 1).collect();
        let is_replaced = |definition: &&Definition| {
            definition.linkage == Linkage::Weak && definition.names.iter().all(|name| owners[name].0 != index)
        };
        let replaced = input.definitions.iter().filter(is_replaced).map(|definition| definition.span.clone());
        let file_number = |number| {
            let next = files.len() + 1;
            *files.entry((index, number)).or_insert(next)
        };
        let copied = input.copy_to(&mut text, (&clashing, index), replaced, file_number);
        copied.map_err(|error| format!("{}: {error}", input.name))?;
    }
    Ok(text)
}

/// For each name that modules share, the index of the one whose definition counts.
fn choose_owners<'a>(inputs: &[Input<'a>]) -> std::result::Result<FxHashMap<&'a str, (usize, Linkage)>, String> {
    let mut owners = FxHashMap::<_, (usize, Linkage)>::default();
    for (index, input) in inputs.iter().enumerate() {
        for definition in input.definitions.iter().filter(|definition| definition.linkage != Linkage::Private) {
            for &name in &definition.names {
                let (owner, linkage) = owners.entry(name).or_insert((index, definition.linkage));
                if definition.linkage > *linkage {
                    (*owner, *linkage) = (index, definition.linkage);
                } else if definition.linkage == Linkage::Visible && *owner != index {
                    return Err(format!("`{name}` is defined in both {} and {}", inputs[*owner].name, input.name));
                }
            }
        }
    }
    Ok(owners)
}

/// The newest version and target among the modules.
fn header(inputs: &[Input<'_>]) -> std::result::Result<String, String> {
    if let Some(input) = inputs.iter().find(|input| input.module.address_size.is_some_and(|bits| bits != 64)) {
        return Err(format!("{}: only modules with 64-bit addresses can be linked", input.name));
    }
    let modules = || inputs.iter().map(|input| &input.module);
    let newest = modules().max_by_key(|module| module.architecture()).ok_or("there is nothing to link")?;
    let (major, minor) = modules().map(|module| module.version).max().unwrap_or(newest.version);
    let mut words = vec![newest.target];
    words.extend(modules().flat_map(|module| &module.target_options).collect::<std::collections::BTreeSet<_>>());
    Ok(format!(".version {major}.{minor}\n.target {}\n.address_size 64\n", words.join(", ")))
}

impl<'a> Input<'a> {
    fn read(name: &'a str, text: &'a str) -> Result<Self> {
        let mut tokens = Tokens::new(text)?;
        let (mut module, mut definitions) = (tokens.header()?, Vec::new());
        while tokens.token != Token::End {
            let (start, functions, variables) = (tokens.start(), module.functions.len(), module.variables.len());
            let linkage = match tokens.token {
                Token::Dotted("visible") => Linkage::Visible,
                Token::Dotted("weak" | "common") => Linkage::Weak,
                _ => Linkage::Private,
            };
            tokens.item(&mut module)?;
            let functions = module.functions[functions..].iter().filter(|function| function.body.is_some());
            let variables = module.variables[variables..].iter().filter(|variable| !variable.external);
            let names = functions.map(|function| function.name).chain(variables.map(|variable| variable.name));
            definitions.push(Definition { span: start..tokens.last_end, linkage, names: names.collect() });
        }
        definitions.retain(|definition| !definition.names.is_empty());
        Ok(Self { name, text, module, definitions })
    }

    /// All that it defines or declares, each once.
    fn names(&self) -> FxHashSet<&'a str> {
        let Module { functions, variables, .. } = &self.module;
        functions.iter().map(|function| function.name).chain(variables.iter().map(|variable| variable.name)).collect()
    }

    /// The places in the text where one of these names is an opcode, as `add` may be beside a function of that name.
    fn opcodes_among(&self, names: &FxHashSet<&str>) -> FxHashSet<*const u8> {
        let statements = self.module.functions.iter().flat_map(|function| function.body.iter().flatten());
        let place = |statement: &Statement<'_>| match statement {
            Statement::Instruction(it) if names.contains(it.opcode) => Some(it.opcode.as_ptr()),
            _ => None,
        };
        statements.filter_map(place).collect()
    }

    /// Copies all after the header, but for the spans in `left_out`. Each name in `clashing` gets the suffix.
    fn copy_to(
        &self,
        out: &mut String,
        (clashing, suffix): (&FxHashSet<&str>, usize),
        left_out: impl Iterator<Item = Range<usize>>,
        mut file_number: impl FnMut(&'a str) -> usize,
    ) -> Result<()> {
        let (mut tokens, mut left_out) = (Tokens::new(self.text)?, left_out.peekable());
        let (mut copied, mut previous) = (self.module.header_end, Token::End);
        let opcodes = self.opcodes_among(clashing);
        let is_renamed = |name: &str| clashing.contains(name) && !opcodes.contains(&name.as_ptr());
        while tokens.token != Token::End {
            let (start, token) = (tokens.start(), tokens.advance()?);
            let follows_file = matches!(previous, Token::Dotted("file" | "loc") | Token::Name("inlined_at"));
            previous = token;
            if start < copied {
                continue;
            }
            out.push_str(&self.text[copied..start]);
            copied = tokens.last_end;
            match (left_out.next_if(|span| span.start == start), token) {
                (Some(span), _) => copied = span.end,
                // Writing to a string cannot fail.
                (_, Token::Name(name)) if is_renamed(name) => _ = write!(out, "{name}$linked{suffix}"),
                (_, Token::Number(number)) if follows_file => _ = write!(out, "{}", file_number(number)),
                _ => out.push_str(&self.text[start..copied]),
            }
        }
        out.push('\n');
        Ok(())
    }
}
