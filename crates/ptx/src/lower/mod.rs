//! Turns the syntax tree into the IR: resolves names, lays out frames, and decodes instructions.

mod body;
mod decode;
mod function;
mod scope;

use rustc_hash::FxHashMap;

use crate::budget::Budget;
use crate::error::Result;
use crate::graph::Components;
use crate::limits::{MAX_ARCHITECTURE, MAX_CONSTANT_BYTES, MAX_MAJOR_VERSION};
use crate::syntax::{self, Layout, References};
use crate::{Error, ErrorKind, Position, Space, ir};

/// Lowers a module, or returns the first thing in it that is not PTX.
///
/// Valid PTX that the IR has no form for is no error here. It is the [`refusal`](ir::Kernel::refusal) of each kernel
/// that can reach it.
pub fn lower(module: &syntax::Module<'_>) -> std::result::Result<ir::Module, Error> {
    check_header(module)?;
    let references = References::new(module);
    let mut lowering = Lowering {
        architecture: module.architecture(),
        globals: FxHashMap::default(),
        variables: Vec::new(),
        constants: Layout::default(),
        address_taken: Vec::new(),
        budget: Budget::default(),
    };
    // For each function and then each variable of the text, as `References` numbers them.
    let mut unsupported = vec![Vec::new(); references.edges.len()];
    let globals = lowering.declare_globals(module)?;
    // An initialiser may name a variable that comes later, so all are declared first.
    for (global, errors) in globals.into_iter().zip(&mut unsupported[module.functions.len()..]) {
        set_aside(lowering.initialize(global), errors)?;
    }
    let (mut functions, mut ids) = (Vec::new(), Vec::new());
    for (function, errors) in module.functions.iter().zip(&mut unsupported) {
        ids.push(functions.len());
        if function.body.is_some() {
            functions.push(function::lower(&mut lowering, function, errors)?);
        }
    }

    let refusals = first_reached(&references.edges, &unsupported);
    let kernel =
        |(node, info): (usize, _)| ir::Kernel { info, function: ids[node], refusal: refusals[node].cloned(), node };
    let kernels = references.kernels().into_iter().map(kernel).collect();
    let Lowering { variables, mut address_taken, architecture, .. } = lowering;
    address_taken.sort_unstable();
    address_taken.dedup();
    Ok(ir::Module {
        version: module.version,
        architecture,
        variables,
        functions,
        kernels,
        address_taken,
        sources: module.sources.clone().into(),
        references: references.edges,
        unsupported,
    })
}

/// Keeps an error about something unsupported for later, and passes on any other.
fn set_aside(outcome: Result<()>, unsupported: &mut Vec<Error>) -> Result<()> {
    match outcome {
        Err(error) if error.kind == ErrorKind::Unsupported => unsupported.push(error),
        _ => return outcome,
    }
    Ok(())
}

/// For each node, the earliest error in the text among those of the nodes that it reaches.
fn first_reached<'e>(edges: &[Vec<usize>], errors: &'e [Vec<Error>]) -> Vec<Option<&'e Error>> {
    let mut first = vec![None; edges.len()];
    for group in Components::new(0..edges.len(), edges).groups().rev() {
        let own = group.iter().filter_map(|&member| errors[member].first());
        let below = group.iter().flat_map(|&member| &edges[member]).filter_map(|&to| first[to]);
        let earliest = own.chain(below).min_by_key(|error| error.position);
        group.iter().for_each(|&member| first[member] = earliest);
    }
    first
}

fn check_header(module: &syntax::Module<'_>) -> Result<()> {
    let ((major, minor), position) = (module.version, module.position);
    if !(1..=MAX_MAJOR_VERSION).contains(&major) {
        return Err(position.unsupported(format_args!("PTX version {major}.{minor}")));
    }
    if !(10..=MAX_ARCHITECTURE).contains(&module.architecture()) {
        return Err(position.unsupported(format_args!("the target `{:.80}`", module.target)));
    }
    let is_harmless = |option: &&&str| matches!(**option, "debug" | "texmode_unified" | "texmode_independent");
    if let Some(option) = module.target_options.iter().find(|option| !is_harmless(option)) {
        return Err(position.unsupported(format_args!("the target option `{option:.80}`")));
    }
    // Without the directive, NVIDIA's assembler takes the host's size.
    match module.address_size {
        None | Some(64) => Ok(()),
        Some(bits) => Err(position.unsupported(format_args!("`.address_size {bits}`"))),
    }
}

/// What a name means outside any function.
#[derive(Clone, Copy)]
enum Global<'m> {
    Variable(ir::VariableId, &'m syntax::Variable<'m>),
    /// A function with no body has no id.
    Function(Option<ir::FunctionId>, &'m syntax::Function<'m>),
    /// A variable that the IR cannot hold. Only its use is an error.
    Foreign(&'m syntax::Variable<'m>),
}

/// The state that all functions of a module share.
struct Lowering<'m> {
    architecture: u32,
    globals: FxHashMap<&'m str, Global<'m>>,
    variables: Vec<ir::Variable>,
    constants: Layout,
    address_taken: Vec<ir::FunctionId>,
    /// Counts the IR anew, since a `ret` or a `brx.idx` repeats what the text declares only once.
    budget: Budget,
}

impl<'m> Lowering<'m> {
    /// Returns what each of the module's variables became.
    fn declare_globals(&mut self, module: &'m syntax::Module<'m>) -> Result<Vec<Global<'m>>> {
        let mut ids = 0..;
        for function in &module.functions {
            let id = function.body.as_ref().and_then(|_| ids.next());
            self.define(function.name, Global::Function(id, function), function.position)?;
        }
        for (alias, name) in &module.aliases {
            if let Some(&function @ Global::Function(_, definition)) = self.globals.get(name) {
                self.define(alias, function, definition.position)?;
            }
        }
        let declare = |variable: &'m syntax::Variable<'m>| {
            let global = self.add_variable(variable)?;
            self.define(variable.name, global, variable.position).map(|()| global)
        };
        module.variables.iter().map(declare).collect()
    }

    /// A definition replaces a declaration of the same name.
    fn define(&mut self, name: &'m str, global: Global<'m>, position: Position) -> Result<()> {
        let is_definition = |global: &Global<'_>| match global {
            Global::Variable(_, variable) | Global::Foreign(variable) => !variable.external,
            Global::Function(id, _) => id.is_some(),
        };
        if !self.globals.get(name).is_some_and(is_definition) {
            self.globals.insert(name, global);
        } else if is_definition(&global) {
            return Err(position.invalid(format!("`{name}` is defined twice")));
        }
        Ok(())
    }

    fn add_variable(&mut self, variable: &'m syntax::Variable<'m>) -> Result<Global<'m>> {
        let &syntax::Variable { position, name, space, size, align, external, .. } = variable;
        let in_memory = matches!(space, Space::Global | Space::Const | Space::Shared);
        if !in_memory || variable.ty.is_opaque() || (external && space != Space::Shared) {
            return Ok(Global::Foreign(variable));
        }
        if space == Space::Const {
            self.constants.place(size, align);
            if self.constants.size > MAX_CONSTANT_BYTES {
                return Err(position.invalid(format!("`{name}` ends beyond {MAX_CONSTANT_BYTES} bytes of `.const`")));
            }
        }
        let (name, bytes, addresses) = (name.to_owned(), Default::default(), Vec::new());
        self.variables.push(ir::Variable { position, name, space, size, align, dynamic: external, bytes, addresses });
        Ok(Global::Variable(self.variables.len() - 1, variable))
    }

    fn initialize(&mut self, global: Global<'m>) -> Result<()> {
        let Global::Variable(id, variable) = global else { return Ok(()) };
        let Some(initializer) = &variable.initializer else { return Ok(()) };
        let invalid = |what| variable.position.invalid(format!("the initialiser of `{}` has {what}", variable.name));
        if variable.space == Space::Shared {
            return Err(variable.position.invalid("a `.shared` variable cannot have an initialiser"));
        }
        self.variables[id].bytes = initializer.bytes.try_clone().ok_or_else(|| variable.position.out_of_memory())?;
        for &syntax::AddressElement { offset, size, shift, name, addend, generic } in &initializer.addresses {
            let value = match self.globals.get(name) {
                Some(Global::Variable(_, target)) if target.space == Space::Shared => {
                    return Err(invalid("a `.shared` address".to_owned()));
                }
                Some(&global) => self.address(global, addend, variable.position)?,
                None => return Err(invalid(format!("the undeclared name `{name}`"))),
            };
            self.variables[id].addresses.push(ir::AddressElement { offset, size, shift, value, generic });
        }
        Ok(())
    }

    /// The address that a name stands for, plus `offset` bytes.
    fn address(&mut self, global: Global<'m>, offset: i64, position: Position) -> Result<ir::Operand> {
        match global {
            Global::Variable(id, _) => Ok(ir::Operand::Variable(id, offset)),
            Global::Function(Some(id), function) if offset == 0 => {
                self.address_taken.extend((!function.is_kernel).then_some(id));
                Ok(ir::Operand::Function(id))
            }
            Global::Function(Some(_), function) => {
                Err(position.invalid(format!("the function `{}` takes no offset", function.name)))
            }
            Global::Function(None, function) => {
                Err(position.unsupported(format_args!("the external function `{}`", function.name)))
            }
            Global::Foreign(variable) => {
                let kind = match variable.space {
                    _ if variable.ty.is_opaque() => format!("`{}`", variable.ty),
                    Space::Global | Space::Const => "external".to_owned(),
                    _ => "module-scope".to_owned(),
                };
                Err(position.unsupported(format_args!("the {kind} variable `{}`", variable.name)))
            }
        }
    }
}
