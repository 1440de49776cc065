//! Which functions and variables each kernel can reach, and what follows from that.
//!
//! Thousands of kernels may share thousands of functions, so nothing here walks the whole graph once for each kernel.

use rustc_hash::{FxHashMap, FxHashSet};

use super::escapes::lets_address_out;
use super::{Function, Layout, Module, Operand, Statement, Variable};
use crate::graph::{Components, reverse_postorder};
use crate::{Features, KernelInfo, Parameter, Space, is_never_written};

/// Each kernel lists the external symbols that it reaches, which could take the square of the text. These bound one
/// list, and all of them together.
const MAX_LISTED_NAMES: usize = 64;
const MAX_LISTED_BYTES: usize = 64 << 20;

impl Function<'_> {
    /// Lays out a kernel's parameters. The parser has checked that they fit.
    pub fn parameter_layout(&self) -> Vec<Parameter> {
        let mut layout = Layout::default();
        let place = |parameter: &Variable<'_>| Parameter {
            name: parameter.name.to_owned(),
            ty: parameter.ty,
            offset: layout.place(parameter.size, parameter.align) as u32,
            size: parameter.size as u32,
            align: parameter.align as u32,
        };
        self.signature.parameters.iter().map(place).collect()
    }
}

impl Module<'_> {
    /// Every kernel that the module defines, in the order of the text.
    pub fn kernels(&self) -> Vec<KernelInfo> {
        References::new(self).kernels().into_iter().map(|(_, info)| info).collect()
    }
}

/// What one function or module-level variable holds itself.
#[derive(Default)]
struct Node<'m, 'a> {
    features: Features,
    local_bytes: u64,
    shared: Vec<&'m Variable<'a>>,
    external: Vec<&'a str>,
}

/// The nodes are the functions, then the variables, then one that stands for every target of an indirect call.
pub(crate) struct References<'m, 'a> {
    module: &'m Module<'a>,
    names: FxHashMap<&'a str, usize>,
    nodes: Vec<Node<'m, 'a>>,
    pub edges: Vec<Vec<usize>>,
    /// The address of a writable variable may be in memory, from where it can get to any kernel.
    has_loose_address: bool,
}

/// What a group of nodes that reach each other has, with all that it reaches.
#[derive(Clone, Copy, Default)]
struct Totals {
    features: Features,
    local_bytes: u64,
    /// The group from which a walk over [`Listed::next`] finds every shared variable and external symbol.
    listed: Option<usize>,
}

/// A group that has shared variables or external symbols, or that leads to several such.
struct Listed<'g> {
    members: &'g [usize],
    next: Vec<usize>,
}

impl<'m, 'a> References<'m, 'a> {
    pub fn new(module: &'m Module<'a>) -> Self {
        let functions = module.functions.len();
        let mut names = FxHashMap::default();
        for (index, function) in module.functions.iter().enumerate() {
            if function.body.is_some() || !names.contains_key(function.name) {
                names.insert(function.name, index);
            }
        }
        for (alias, name) in &module.aliases {
            if let Some(&index) = names.get(name) {
                names.insert(alias, index);
            }
        }
        for (index, variable) in module.variables.iter().enumerate() {
            if !variable.external || !names.contains_key(variable.name) {
                names.insert(variable.name, functions + index);
            }
        }
        let count = functions + module.variables.len() + 1;
        let nodes = std::iter::repeat_with(Node::default).take(count).collect();
        let mut this = Self { module, names, nodes, edges: vec![Vec::new(); count], has_loose_address: false };
        (functions..).zip(&module.variables).for_each(|(index, variable)| this.declare(index, variable));
        module.functions.iter().enumerate().for_each(|(index, function)| this.function(index, function));
        for edges in &mut this.edges {
            edges.sort_unstable();
            edges.dedup();
        }
        this
    }

    fn indirect(&self) -> usize {
        self.nodes.len() - 1
    }

    /// Taking a function's address runs nothing, so it makes an edge from the indirect node alone.
    fn mention(&mut self, from: usize, name: &str) {
        if let Some(&to) = self.names.get(name) {
            let from = if to < self.module.functions.len() { self.indirect() } else { from };
            self.edges[from].push(to);
        }
    }

    fn declare(&mut self, at: usize, variable: &'m Variable<'a>) {
        let node = &mut self.nodes[at];
        match variable.space {
            Space::Shared if variable.external => node.features |= Features::DYNAMIC_SHARED,
            _ if variable.external => node.external.push(variable.name),
            Space::Shared => node.shared.push(variable),
            Space::Local => node.local_bytes = node.local_bytes.saturating_add(variable.size),
            _ if is_writable(variable) => node.features |= Features::WRITABLE_VARIABLES,
            _ => {}
        }
        for element in variable.initializer.iter().flat_map(|it| &it.addresses) {
            self.has_loose_address |= self.is_writable(element.name);
            self.mention(at, element.name);
        }
    }

    fn is_writable(&self, name: &str) -> bool {
        let index = self.names.get(name).and_then(|node| node.checked_sub(self.module.functions.len()));
        index.is_some_and(|index| is_writable(&self.module.variables[index]))
    }

    fn function(&mut self, index: usize, function: &'m Function<'a>) {
        self.nodes[index].features.set(Features::CLUSTERS, function.cluster_directive.is_some());
        if function.body.is_none() {
            self.nodes[index].external.push(function.name);
        }
        let (mut mentioned, mut writable) = (FxHashSet::default(), Vec::new());
        for statement in function.body.iter().flatten() {
            match statement {
                Statement::Variable(variable) if variable.space != Space::Reg => {
                    writable.extend(is_writable(variable).then_some(variable.name));
                    // Such a variable's initialiser could hold the address of another that only this function knows.
                    let has_addresses = variable.initializer.as_ref().is_some_and(|it| !it.addresses.is_empty());
                    self.has_loose_address |= has_addresses && !writable.is_empty();
                    self.declare(index, variable);
                }
                Statement::Instruction(call) if call.opcode == "call" => {
                    let callee = match call.operands.iter().find(|operand| !matches!(operand, Operand::List(_))) {
                        Some(Operand::Name(name)) => self.names.get(name).copied(),
                        _ => None,
                    };
                    let callee = callee.filter(|&to| to < self.module.functions.len());
                    let kind = if callee.is_some() { Features::empty() } else { Features::INDIRECT_CALLS };
                    self.nodes[index].features |= Features::CALLS | kind;
                    let indirect = self.indirect();
                    self.edges[index].push(callee.unwrap_or(indirect));
                    for operand in &call.operands {
                        if let Operand::List(_) = operand {
                            operand.names(&mut |name| _ = mentioned.insert(name));
                        }
                    }
                }
                Statement::Instruction(instruction) => {
                    self.nodes[index].features |= instruction.features();
                    instruction
                        .operands
                        .iter()
                        .for_each(|operand| operand.names(&mut |name| _ = mentioned.insert(name)));
                }
                _ => {}
            }
        }
        // The assembler drops a shared variable that nothing names.
        self.nodes[index].shared.retain(|variable| mentioned.contains(variable.name));
        writable.extend(mentioned.iter().filter(|name| self.is_writable(name)));
        self.has_loose_address =
            self.has_loose_address || (!writable.is_empty() && lets_address_out(function, writable));
        mentioned.into_iter().for_each(|name| self.mention(index, name));
    }

    /// Each kernel that the module defines, with its index among the functions.
    pub fn kernels(&self) -> Vec<(usize, KernelInfo)> {
        let components = Components::new(0..self.nodes.len(), &self.edges);
        let (mut totals, mut listed) = (vec![Totals::default(); self.nodes.len()], Vec::new());
        for members in components.groups().rev() {
            // The group's own members have no totals yet, so their edges add nothing.
            let below = || members.iter().flat_map(|&member| &self.edges[member]).map(|&to| totals[to]);
            let own = || members.iter().map(|&member| &self.nodes[member]);
            let mut features: Features = own().map(|node| node.features).collect();
            if features.contains(Features::CALLS) && components.cyclic[members[0]] {
                features |= Features::UNBOUNDED_STACK;
            }
            features.extend(below().map(|totals| totals.features));
            let deepest = below().map(|totals| totals.local_bytes).max().unwrap_or(0);
            let local_bytes = own().fold(deepest, |bytes, node| bytes.saturating_add(node.local_bytes));
            let mut next: Vec<_> = below().filter_map(|totals| totals.listed).collect();
            next.sort_unstable();
            next.dedup();
            let mut entry = next.first().copied();
            if next.len() > 1 || own().any(|node| !node.shared.is_empty() || !node.external.is_empty()) {
                entry = Some(listed.len());
                listed.push(Listed { members, next });
            }
            members.iter().for_each(|&member| totals[member] = Totals { features, local_bytes, listed: entry });
        }

        let (mut lists, mut room) = (FxHashMap::default(), MAX_LISTED_BYTES);
        let describe = |(index, kernel): (usize, &Function<'a>)| {
            let Totals { mut features, local_bytes, listed: entry } = totals[index];
            features.extend(self.has_loose_address.then_some(Features::WRITABLE_VARIABLES));
            let (shared_bytes, external) = lists.entry(entry).or_insert_with(|| self.list(&listed, entry));
            let (shared_bytes, external_symbols) = (*shared_bytes, copy_names(external, &mut room));
            let parameters = kernel.parameter_layout();
            let parameter_bytes = parameters.last().map_or(0, |last| last.offset + last.size);
            let (name, bounds) = (kernel.name.to_owned(), kernel.bounds);
            let info = KernelInfo {
                name,
                parameters,
                parameter_bytes,
                shared_bytes,
                local_bytes,
                bounds,
                features,
                external_symbols,
            };
            (index, info)
        };
        let functions = self.module.functions.iter().enumerate();
        functions.filter(|(_, function)| function.is_kernel && function.body.is_some()).map(describe).collect()
    }

    /// The bytes of shared memory, and the external symbols, from `entry` on.
    fn list(&self, listed: &[Listed<'_>], entry: Option<usize>) -> (u64, Vec<&'a str>) {
        let groups = reverse_postorder(entry, |group| listed[group].next.clone());
        let nodes = || groups.iter().flat_map(|&group| listed[group].members).map(|&member| &self.nodes[member]);
        let mut shared: Vec<_> = nodes().flat_map(|node| &node.shared).collect();
        shared.sort_by_key(|variable| variable.position);
        let mut layout = Layout::default();
        shared.into_iter().for_each(|variable| _ = layout.place(variable.size, variable.align));
        let mut external: Vec<_> = nodes().flat_map(|node| &node.external).copied().collect();
        external.sort_unstable();
        (layout.size, external[..external.len().min(MAX_LISTED_NAMES)].to_vec())
    }
}

fn is_writable(variable: &Variable<'_>) -> bool {
    variable.space == Space::Global && !is_never_written(variable.name, variable.size)
}

/// Once there is no `room` left, the start of the first name has to stand for all.
fn copy_names(names: &[&str], room: &mut usize) -> Vec<String> {
    *room = room.saturating_sub(names.iter().map(|name| size_of::<String>() + name.len()).sum());
    match room {
        0 => names.iter().take(1).map(|name| format!("{name:.80}")).collect(),
        _ => names.iter().map(|&name| name.to_owned()).collect(),
    }
}
