//! Leaves three state spaces: global, shared and local.
//!
//! Constants and arguments lie in global memory. A generic address is a device address, unless its upper half is the tag
//! of shared or local memory.

use cuvee_ptx::Space;
use cuvee_ptx::ir::{Access, Comparison};
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Builder, Function, InstData, Op, Symbol, Value, Values, Width, function_address, rewrite};

use super::Context;
use crate::{Field, Refusal};

/// No device has addresses with these upper halves.
const WINDOWS: [(Space, u64); 2] = [(Space::Shared, 0x7f00_0001), (Space::Local, 0x7f00_0002)];

fn tag(space: Space) -> Option<u64> {
    WINDOWS.iter().find(|window| window.0 == space).map(|window| window.1)
}

/// Where the addresses of a space start in global memory, if not at 0.
fn base(b: &Builder<'_>, space: Space) -> Option<Value> {
    match space {
        Space::Const => Some(Field::Variables.read(b)),
        Space::Param => Some(Field::Arguments.read(b)),
        _ => None,
    }
}

fn to_generic(b: &Builder<'_>, space: Space, address: Value) -> Value {
    match (tag(space), base(b, space)) {
        (Some(tag), _) => b.join(address, tag),
        (_, Some(base)) => b.add(base, b.resize(address, Width::B64, true)),
        _ => address,
    }
}

fn from_generic(b: &Builder<'_>, space: Space, address: Value) -> Value {
    b.resize(base(b, space).map_or(address, |base| b.sub(address, base)), Width::of_address(space), false)
}

pub fn lower_addresses(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    // An address can lie in a window only if the kernel makes one that does.
    let is_made = |space: &Space| reachable_insts(function).any(|inst| inst.op == Op::ToGeneric(*space));
    let windows: Vec<_> = WINDOWS.into_iter().map(|window| window.0).filter(is_made).collect();
    let variables = &context.module.variables;
    let is_space = |b: &Builder<'_>, space, address| match (tag(space), space) {
        (Some(tag), _) => b.compare(b.halves(address)[1], Comparison::Eq, tag),
        (_, Space::Const) if variables.constant_bytes == 0 => b.constant(Width::Pred, 0),
        (_, Space::Const) => {
            b.compare(b.sub(address, Field::Variables.read(b)), Comparison::Lt, variables.constant_bytes)
        }
        _ => {
            b.compare(b.sub(address, Field::Arguments.read(b)), Comparison::Lt, u64::from(context.info.parameter_bytes))
        }
    };
    rewrite(function, |b, inst| {
        let value = match inst.op {
            Op::Address(Symbol::Function(id)) => b.constant(Width::B64, function_address(id)),
            Op::Address(Symbol::Variable(id)) => match variables.place(id) {
                Some((Space::Global, offset)) => b.add(Field::Variables.read(b), offset),
                _ => b.constant(Width::B64, variables.address_in_space(id, 0)),
            },
            Op::ToGeneric(space) => to_generic(b, space, inst.arguments[0]),
            Op::FromGeneric(space) => from_generic(b, space, inst.arguments[0]),
            Op::IsSpace(Space::Global) => {
                let [shared, local, constant] =
                    [Space::Shared, Space::Local, Space::Const].map(|other| is_space(b, other, inst.arguments[0]));
                b.not(b.or(b.or(shared, local), constant))
            }
            Op::IsSpace(space) => is_space(b, space, inst.arguments[0]),
            mut op => {
                let (space, address) = (op.access_mut()?.space, inst.arguments[0]);
                return match space {
                    Space::Generic => Some(by_window(b, inst, &windows)),
                    Space::Const | Space::Param => {
                        let read_only = |access| Access { space: Space::Global, read_only: true, ..access };
                        Some(redirected(b, inst, to_generic(b, space, address), read_only))
                    }
                    _ => None,
                };
            }
        };
        Some(Values::from_slice(&[value]))
    });
    Ok(())
}

fn by_window(b: &Builder<'_>, inst: &InstData, windows: &[Space]) -> Values {
    let address = inst.arguments[0];
    let inside = |space| redirected(b, inst, from_generic(b, space, address), |access| Access { space, ..access });
    let Some((&space, rest)) = windows.split_first() else { return inside(Space::Global) };
    let is_inside = b.compare(b.halves(address)[1], Comparison::Eq, tag(space).unwrap_or(0));
    b.branch(is_inside, || inside(space), || by_window(b, inst, rest))
}

/// The same access at another address.
pub fn redirected(b: &Builder<'_>, inst: &InstData, address: Value, change: impl FnOnce(Access) -> Access) -> Values {
    let (mut op, mut arguments) = (inst.op, inst.arguments.clone());
    if let Some(access) = op.access_mut() {
        *access = change(*access);
    }
    arguments[0] = address;
    b.emit_like(inst, op, &arguments)
}
