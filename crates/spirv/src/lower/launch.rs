//! What a thread learns of its launch: the special registers that do not depend on the block's shape, and the arguments.

use cuvee_ptx::Space;
use cuvee_ptx::ir::{Access, Special};
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Function, Op, Values, Width, rewrite};

use super::Context;
use crate::{Capabilities, Field, Interface, Refusal, Target};

pub fn lower_specials(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    let target = context.target;
    let clock = reachable_insts(function).find(|inst| matches!(inst.op, Op::Special(Special::Clock(_))));
    if let Some(inst) =
        clock.filter(|_| !target.capabilities.intersects(Capabilities::SUBGROUP_CLOCK | Capabilities::DEVICE_CLOCK))
    {
        return Err(Refusal::DeviceLacks {
            line: inst.line,
            what: "reading the clock".into(),
            feature: "shaderSubgroupClock",
        });
    }
    rewrite(function, |b, inst| {
        let value = match inst.op {
            // PTX allows a sleep of no time.
            Op::Sleep => return Some(Values::new()),
            Op::Special(Special::DynamicSharedBytes) => Field::DynamicSharedBytes.read(b),
            Op::Special(Special::TotalSharedBytes) => {
                b.add(Field::DynamicSharedBytes.read(b), context.shared.dynamic_offset)
            }
            // A shader cannot tell where it runs, so the device is one multiprocessor.
            Op::Special(Special::ProcessorId | Special::GridWorkspace { .. }) => b.word(0),
            Op::Special(Special::ProcessorCount) => b.word(1),
            Op::Special(Special::GridId) => b.resize(Field::LaunchNumber.read(b), Width::B64, false),
            _ => return None,
        };
        Some(Values::from_slice(&[value]))
    });
    Ok(())
}

/// Lets a launch be several dispatches, on a device whose grids are narrower than CUDA's.
pub fn offset_blocks(function: &mut Function, target: &Target) {
    if target.groups_in_x >= i32::MAX as u32 {
        return;
    }
    rewrite(function, |b, inst| {
        let value = match inst.op {
            Op::Special(Special::BlockId(0)) => b.add(b.value(inst.op, &[], Width::B32), Field::FirstBlock.read(b)),
            Op::Special(Special::GridSize(axis)) => {
                [Field::GridWidth, Field::GridHeight, Field::GridDepth][usize::from(axis)].read(b)
            }
            _ => return None,
        };
        Some(Values::from_slice(&[value]))
    });
}

/// Lays out the push constants: as many of the arguments as fit, and then the fields. Other arguments are loaded.
pub fn place_arguments(function: &mut Function, target: &Target) -> Interface {
    let (mut needed, mut fields) = (0, Vec::new());
    for inst in reachable_insts(function) {
        match inst.op {
            Op::Argument(offset, ty) => needed = needed.max(offset + ty.bytes()),
            Op::Input(number) if !fields.contains(&Field::of_input(number)) => fields.push(Field::of_input(number)),
            _ => {}
        }
    }
    let bytes_of = |field: &Field| field.width().bits() / 8;
    let room = |fields: &[Field]| (target.push_bytes - fields.iter().map(bytes_of).sum::<u32>()) / 8 * 8;
    if needed > room(&fields) && !fields.contains(&Field::Arguments) {
        fields.push(Field::Arguments);
    }
    let inline_bytes = needed.next_multiple_of(8).min(room(&fields));
    rewrite(function, |b, inst| match inst.op {
        Op::Argument(offset, ty) if offset >= inline_bytes => {
            let access = Access { offset: offset.into(), read_only: true, ..Access::plain(Space::Global) };
            Some(b.emit(Op::Load(access, ty), &[Field::Arguments.read(b)], &[Width::of(ty)]))
        }
        _ => None,
    });
    // Addresses come first, which keeps them aligned.
    fields.sort_unstable_by_key(|field| (std::cmp::Reverse(bytes_of(field)), *field));
    let mut push_bytes = inline_bytes;
    let place = |field: Field| {
        push_bytes += bytes_of(&field);
        (field, push_bytes - bytes_of(&field))
    };
    let fields = fields.into_iter().map(place).collect();
    Interface { inline_bytes, fields, push_bytes, ..Interface::default() }
}
