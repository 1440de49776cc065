//! The table of command-buffer commands, and the layer's hooks for them.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use heck::ToSnakeCase;

use crate::{
    layout,
    policy::{self, Kind, Selector},
    registry::{Command, Declaration, Registry, Struct, Type},
    shapes::Shapes,
};

/// How many exact selectors the layer's state key holds.
const EXACT_SELECTORS: usize = 3;

pub fn table(registry: &Registry) -> Result<String> {
    let (mut ids, mut fields, mut loads, mut names) = (String::new(), String::new(), String::new(), String::new());
    for command in &registry.commands {
        let (id, field) = (id(&command.name), field(command));
        let types: Vec<_> = command.parameters.iter().map(|p| rust_type(registry, p)).collect::<Result<_>>()?;
        // An extension's name is there only if the extension is enabled, so it is the safer one to call.
        let all_names: Vec<_> = command.aliases.iter().chain([&command.name]).collect();
        let literals: Vec<_> = all_names.iter().map(|name| format!("c{name:?}")).collect();
        let patterns: Vec<_> = all_names.iter().map(|name| format!("b{name:?}")).collect();
        writeln!(ids, "{id},")?;
        let signature = format!("fn(vk::CommandBuffer, {}){}", types.join(", "), returns(command));
        writeln!(fields, "pub {field}: Option<unsafe extern \"system\" {signature}>,")?;
        writeln!(loads, "{field}: transmute(first(&[{}])),", literals.join(", "))?;
        writeln!(names, "{} => Self::{id},", patterns.join(" | "))?;
    }
    Ok(format!(
        r#"//! Every `vkCmd*` command, with its parameters reduced to how they are passed.
        #![allow(clippy::type_complexity, clippy::missing_transmute_annotations)]

        use std::{{ffi::{{CStr, c_void}}, mem::transmute}};

        use ash::vk;

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Command {{ {ids} }}

        impl Command {{
            pub const COUNT: usize = {count};

            /// The command with this name or alias.
            pub fn named(name: &[u8]) -> Option<Self> {{ Some(match name {{ {names} _ => return None }}) }}
        }}

        pub struct Commands {{ {fields} }}

        impl Commands {{
            /// # Safety
            /// `find` must return nothing, or the function with the name that it is given.
            pub unsafe fn load(find: impl Fn(&CStr) -> vk::PFN_vkVoidFunction) -> Self {{
                let first = |names: &[&CStr]| names.iter().find_map(|name| find(name));
                // SAFETY: each field has the signature that vk.xml gives the command.
                unsafe {{ Self {{ {loads} }} }}
            }}
        }}
        "#,
        count = registry.commands.len(),
    ))
}

pub fn hooks(registry: &Registry, shapes: &mut Shapes) -> Result<String> {
    let (mut arms, mut functions) = (String::new(), String::new());
    for command in registry.commands.iter().filter(|command| policy::kind(command) != Kind::Written) {
        writeln!(arms, "Command::{} => {} as *const (),", id(&command.name), field(command))?;
        functions += &hook(registry, shapes, command).with_context(|| command.name.clone())?;
    }
    Ok(format!(
        r#"//! The hooks of command-buffer commands. Each hands its arguments to the function in `hook` for its kind.
        #![allow(clippy::too_many_arguments)]

        use std::ffi::c_void;

        use ash::vk;
        use cuvee_ffi::{{Shape, commands::Command, shapes}};

        use super::hook;
        use crate::record::{{Key, PassFlags, Scope}};

        /// `None` for the commands that have written hooks.
        pub fn find(command: Command) -> Option<*const ()> {{ Some(match command {{ {arms} _ => return None }}) }}

        {functions}"#
    ))
}

fn hook(registry: &Registry, shapes: &mut Shapes, command: &Command) -> Result<String> {
    let (mut parameters, mut arguments) = (String::new(), String::new());
    for parameter in &command.parameters {
        write!(parameters, ", {}: {}", variable(&parameter.name), rust_type(registry, parameter)?)?;
        write!(arguments, ", {}", variable(&parameter.name))?;
        ensure!(parameter.type_name != "VkCommandBuffer", "a second command buffer may be cut too; write the hook");
    }
    let field = field(command);
    let call = format!("|next, piece| next.{field}.map(|call| call(piece{arguments}))");
    let result = if command.returns_result { ".unwrap_or(vk::Result::ERROR_UNKNOWN)" } else { ";" };
    let body = match policy::kind(command) {
        Kind::Action => format!("hook::action(buffer, {call}){result}"),
        Kind::Uncuttable => {
            format!("hook::forbid_cuts(buffer, {:?}); hook::action(buffer, {call}){result}", command.name)
        }
        Kind::BeginPass => format!("hook::begin_pass(buffer, PassFlags::default(), {call});"),
        Kind::EndPass => format!("hook::end_pass(buffer, {call});"),
        Kind::Close(scope) => format!("hook::close(buffer, Scope::{scope}, {call});"),
        Kind::Open(scope) => {
            let (name, keep) = (policy::scope_name(command), keep(shapes, command, &call)?);
            format!("hook::open(buffer, Scope::{scope}, {name}, {call}, {keep});")
        }
        Kind::State => {
            let forget = |name: &&str| format!("hook::forget(buffer, Command::{});", id(name));
            let forgets: String = policy::invalidates(command).iter().map(forget).collect();
            format!(
                "{forgets} hook::state(buffer, [{}], {call}, {});",
                key(registry, command)?,
                keep(shapes, command, &call)?
            )
        }
        Kind::Written => unreachable!("these are filtered out"),
    };
    Ok(format!(
        "unsafe extern \"system\" fn {field}(buffer: vk::CommandBuffer{parameters}){} {{
            // SAFETY: the arguments meet the valid-usage rules of `{}`.
            unsafe {{ {body} }}
        }}\n\n",
        returns(command),
        command.name,
    ))
}

/// A closure that copies what the arguments point at, and returns `call` over the copies.
fn keep(shapes: &mut Shapes, command: &Command, call: &str) -> Result<String> {
    let mut copies = String::new();
    for parameter in command.parameters.iter().filter(|parameter| is_pointer(parameter)) {
        let count = match (parameter.length.as_deref(), parameter.bounds.first()) {
            (Some("(samples + 31) / 32"), _) => "samples.div_ceil(32)".to_owned(),
            (Some(length), _) if command.parameters.iter().any(|other| other.name == length) => variable(length),
            (Some(length), _) => bail!("the length `{length}` is not understood"),
            (None, Some(bound)) => bound.clone(),
            (None, None) => "1".to_owned(),
        };
        let (name, shape) = (variable(&parameter.name), shapes.expression(&parameter.type_name, "shapes::")?);
        write!(copies, "let {name} = copier.array({name}, {count}, &{shape});")?;
    }
    Ok(if copies.is_empty() { format!("|_| move {call}") } else { format!("|copier| {{ {copies} move {call} }}") })
}

/// An expression for which state a call sets.
fn key(registry: &Registry, command: &Command) -> Result<String> {
    let mut selectors = Selectors::default();
    let mut modifiers = String::new();
    for parameter in &command.parameters {
        let name = variable(&parameter.name);
        if !is_pointer(parameter) {
            selectors.add(command, parameter, name);
        } else if parameter.optional {
            write!(modifiers, ".with(!{name}.is_null())")?;
        } else if let (Some(found), None) = (registry.find_struct(&parameter.type_name), &parameter.length) {
            selectors.add_members(registry, command, found, &name, 0)?;
        }
    }
    let Selectors { mut exact, mask, first, mut counts } = selectors;
    if let Some(first) = first {
        ensure!(counts.len() == 1, "a range needs one count, not {counts:?}");
        write!(modifiers, ".slots({first}, {})", counts.remove(0))?;
    }
    if let Some(mask) = mask {
        write!(modifiers, ".masked({mask})")?;
    }
    exact.extend(counts.into_iter().chain(policy::extra_selector(command).map(str::to_owned)));
    ensure!(exact.len() <= EXACT_SELECTORS, "too many selectors: {exact:?}");
    exact.resize(EXACT_SELECTORS, "0".to_owned());
    Ok(format!("Key::new(Command::{}, [{}]){modifiers}", id(&command.name), exact.join(", ")))
}

#[derive(Default)]
struct Selectors {
    exact: Vec<String>,
    mask: Option<String>,
    first: Option<String>,
    counts: Vec<String>,
}

impl Selectors {
    fn add(&mut self, command: &Command, declaration: &Declaration, expression: String) {
        match policy::selector(command, &declaration.name) {
            Some(Selector::Exact) => self.exact.push(expression),
            Some(Selector::Mask) => self.mask = Some(expression),
            Some(Selector::First) => self.first = Some(expression),
            Some(Selector::Count) => self.counts.push(expression),
            None => {}
        }
    }

    fn add_members(
        &mut self,
        registry: &Registry,
        command: &Command,
        found: &Struct,
        pointer: &str,
        base: usize,
    ) -> Result<()> {
        let (_, offsets) = layout::of_struct(registry, found).context("a struct has no layout")?;
        for (member, offset) in found.members.iter().zip(offsets).filter(|(member, _)| !is_pointer(member)) {
            match registry.find_struct(&member.type_name) {
                Some(inner) => self.add_members(registry, command, inner, pointer, base + offset)?,
                None => self.add(command, member, format!("hook::member({pointer}, {})", base + offset)),
            }
        }
        Ok(())
    }
}

fn is_pointer(declaration: &Declaration) -> bool {
    declaration.pointer_depth > 0 || !declaration.bounds.is_empty()
}

fn rust_type(registry: &Registry, parameter: &Declaration) -> Result<&'static str> {
    match registry.resolve(&parameter.type_name) {
        _ if is_pointer(parameter) => Ok("*const c_void"),
        Some(Type::Scalar(rust)) => Ok(rust),
        _ => bail!("`{}` is passed by value as {}", parameter.name, parameter.type_name),
    }
}

fn returns(command: &Command) -> &'static str {
    if command.returns_result { " -> vk::Result" } else { "" }
}

fn id(name: &str) -> &str {
    &name["vkCmd".len()..]
}

fn field(command: &Command) -> String {
    id(&command.name).to_snake_case()
}

fn variable(name: &str) -> String {
    match name.to_snake_case() {
        name if ["buffer", "type"].contains(&name.as_str()) => name + "_argument",
        name => name,
    }
}
