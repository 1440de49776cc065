//! Functions as text, for people. Nothing reads it back.

use std::fmt;

use cuvee_ptx::ir::Access;

use crate::analysis::{Dominators, Loops};
use crate::{Edge, End, Function, Op, Precision, Program, Value};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}", self.functions[&self.kernel])?;
        let mut others = self.functions.iter().filter(|(id, _)| **id != self.kernel);
        others.try_for_each(|(id, function)| write!(f, "function {id}, {function}"))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, with a frame of {} bytes", self.name, self.frame_bytes)?;
        let tree = Dominators::new(self);
        let loops = Loops::new(self, &tree);
        for block in loops.as_ref().map_or_else(|| tree.order.clone(), |loops| loops.structured_order(&tree)) {
            let kind = if loops.as_ref().is_some_and(|loops| loops.is_header(block)) { " loop" } else { "" };
            writeln!(f, "{block}({}):{kind}", self.declarations(&self.blocks[block].parameters))?;
            for inst in self.insts_of(block) {
                let equals = if inst.results.is_empty() { "" } else { " = " };
                let text =
                    format!("{}{equals}{} {}", self.declarations(&inst.results), inst.op, self.list(&inst.arguments));
                writeln!(f, "    {text:<59} ; line {}", inst.line)?;
            }
            let end = &self.blocks[block].end;
            let word = match end {
                End::Jump(_) => "jump",
                End::Branch(..) => "branch",
                End::Switch(..) => "switch",
                End::Return(_) => "return",
                End::Exit => "exit",
            };
            let edges = end.edges().iter().map(|Edge { to, arguments }| format!("{to}({})", self.list(arguments)));
            let parts: Vec<_> = end.operands().iter().map(|&value| self.list(&[value])).chain(edges).collect();
            writeln!(f, "    {}", format!("{word} {}", parts.join(", ")).trim_end())?;
        }
        Ok(())
    }
}

impl Function {
    fn list(&self, values: &[Value]) -> String {
        let name = |&value: &Value| match self.as_constant(value) {
            Some(bits @ ..4096) => bits.to_string(),
            Some(bits) => format!("{bits:#x}"),
            None => value.to_string(),
        };
        values.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    fn declarations(&self, values: &[Value]) -> String {
        let declare = |&value: &Value| format!("{value}: {}", name_of(self.width(value)));
        values.iter().map(declare).collect::<Vec<_>>().join(", ")
    }
}

/// A variant's name in snake case, with what it holds.
fn name_of(variant: impl fmt::Debug) -> String {
    let text = format!("{variant:?}").replace(" { signed: true }", ".s").replace(" { signed: false }", ".u");
    let mut name = String::new();
    for character in text.chars() {
        if character.is_uppercase() && name.ends_with(char::is_alphanumeric) {
            name.push('_');
        }
        name.push(character.to_ascii_lowercase());
    }
    name
}

fn describe(access: Access) -> String {
    let ordering = if access.is_strong() {
        format!(".{}.{}", name_of(access.ordering), name_of(access.scope))
    } else {
        String::new()
    };
    format!("{}{ordering}[{:+}]", name_of(access.space), access.offset)
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::Unary(op) => name_of(op),
            Self::Binary(op) => name_of(op),
            Self::Special(special) => name_of(special),
            Self::Compare { comparison, signed } => {
                format!("{}.{}", name_of(comparison), if signed { 's' } else { 'u' })
            }
            Self::FloatCompare { comparison, unordered } => {
                format!("float_{}{}", name_of(comparison), if unordered { "_or_nan" } else { "" })
            }
            Self::Float(op, Precision::Exact) => format!("float_{}", name_of(op)),
            Self::Float(op, precision) => format!("float_{}.{}", name_of(op), name_of(precision)),
            Self::Load(access, ty) => format!("load{ty}.{}", describe(access)),
            Self::Store(access, ty) => format!("store{ty}.{}", describe(access)),
            Self::Atomic(op, access, ty) => format!("atomic_{}{ty}.{}", name_of(op), describe(access)),
            other => name_of(other),
        })
    }
}
