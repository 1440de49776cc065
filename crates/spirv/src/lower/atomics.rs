//! Leaves only atomics that the device has. The others become a loop round a compare-and-swap, which never waits: when
//! one thread's attempt fails, another's has succeeded.

use cuvee_ptx::ir::{Access, AtomicOp, Comparison, MemoryBarrierOp, Ordering, Scope};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{Arithmetic, Builder, Float, Function, InstData, Op, Value, Values, Width, rewrite};

use crate::{Capabilities, Refusal, Target};

pub fn lower_atomics(function: &mut Function, target: &Target) -> Result<(), Refusal> {
    reachable_insts(function).try_for_each(|inst| check(inst, target))?;
    rewrite(function, |b, inst| match inst.op {
        Op::Atomic(op, access, ty) => {
            let lanes = inst.arguments[1..].chunks((inst.arguments.len() - 1) / inst.results.len());
            let lane = |(index, operands): (i64, _)| {
                let access = Access { offset: access.offset + index * i64::from(ty.bytes()), ..access };
                atomic(b, (op, access, ty), inst.arguments[0], operands, target)
            };
            Some((0..).zip(lanes).map(lane).collect())
        }
        Op::MemoryBarrier(op, access) => Some(Values::from_slice(&[memory_barrier(b, op, access, inst)])),
        _ => None,
    });
    Ok(())
}

/// Whether it is an atomic on 64 bits of shared memory. If the device has none, that memory has to be in a buffer.
pub fn is_wide_and_shared(inst: &InstData) -> bool {
    matches!(inst.op, Op::Atomic(_, Access { space: Space::Shared, .. }, ty) if ty.bytes() == 8)
}

fn check(inst: &InstData, target: &Target) -> Result<(), Refusal> {
    let (space, bytes) = match inst.op {
        Op::Atomic(_, access, ty) => (access.space, ty.bytes()),
        Op::MemoryBarrier(_, access) => (access.space, 8),
        _ => return Ok(()),
    };
    let in_shared =
        space == Space::Shared && target.has(Capabilities::SHARED_INT64_ATOMICS | Capabilities::EXPLICIT_SHARED_LAYOUT);
    let (line, what) = (inst.line, format!("a {}-bit atomic", 8 * bytes));
    match bytes {
        16 => Err(Refusal::Untranslatable { line, what }),
        8 if space != Space::Local && !in_shared && !target.has(Capabilities::BUFFER_INT64_ATOMICS) => {
            Err(Refusal::DeviceLacks { line, what, feature: "shaderBufferInt64Atomics" })
        }
        _ => Ok(()),
    }
}

fn is_native((op, access, ty): (AtomicOp, Access, Type), target: &Target) -> bool {
    match (ty, access.space) {
        (_, Space::Local) => false,
        // Without an explicit layout, shared memory is only words.
        (Type::F32, Space::Shared) => {
            target.has(Capabilities::SHARED_FLOAT32_ATOMIC_ADD | Capabilities::EXPLICIT_SHARED_LAYOUT)
        }
        (Type::F32, _) => target.has(Capabilities::BUFFER_FLOAT32_ATOMIC_ADD),
        (Type::F64, Space::Global) => target.has(Capabilities::BUFFER_FLOAT64_ATOMIC_ADD | Capabilities::FLOAT64),
        _ => !ty.is_float() && ty.bytes() >= 4 && !matches!(op, AtomicOp::Inc | AtomicOp::Dec),
    }
}

fn atomic(
    b: &Builder<'_>,
    form: (AtomicOp, Access, Type),
    address: Value,
    operands: &[Value],
    target: &Target,
) -> Value {
    let (op, access, ty) = form;
    if is_native(form, target) {
        return b.emit(Op::Atomic(op, access, ty), &[&[address], operands].concat(), &[Width::of(ty)])[0];
    } else if ty.bytes() >= 4 {
        return update(b, access, address, Width::of(ty), |old| updated(b, form, old, operands));
    }
    let address = b.add(address, access.offset as u64);
    let shift = b.shl(b.and(b.resize(address, Width::B32, false), 2), 3);
    let half = |word| b.and(b.shr(word, shift, false), 0xffff);
    let operands: Values = operands.iter().map(|&operand| b.and(operand, 0xffff)).collect();
    let replaced =
        |word| b.blend(b.shl(b.word(0xffff), shift), b.shl(updated(b, form, half(word), &operands), shift), word);
    half(update(b, Access { offset: 0, ..access }, b.and(address, !3), Width::B32, replaced))
}

/// Replaces a word with what `new` makes of it, and gives the old one.
fn update(b: &Builder<'_>, access: Access, address: Value, width: Width, new: impl FnOnce(Value) -> Value) -> Value {
    let ty = if width == Width::B64 { Type::B64 } else { Type::B32 };
    let first = b.emit(Op::Load(Access { ordering: Ordering::Relaxed, ..access }, ty), &[address], &[width]);
    if access.space == Space::Local {
        b.emit(Op::Store(access, ty), &[address, new(first[0])], &[]);
        return first[0];
    }
    let attempt = |old: &[Value]| {
        let found =
            b.emit(Op::Atomic(AtomicOp::CompareExchange, access, ty), &[address, old[0], new(old[0])], &[width]);
        (b.compare(found[0], Comparison::Ne, old[0]), found)
    };
    b.repeat(&first, attempt)[0]
}

/// The bits that an atomic leaves in memory.
fn updated(b: &Builder<'_>, (op, access, ty): (AtomicOp, Access, Type), old: Value, operands: &[Value]) -> Value {
    let operand = operands[0];
    match op {
        _ if ty.is_float() && ty.lane().bits() == 16 => {
            b.value(Op::Arithmetic(Arithmetic::HalfAtomic(op, ty)), &[old, operand], Width::B32)
        }
        // A GPU's adder for global memory has no single-precision subnormals.
        AtomicOp::Add if ty == Type::F32 && access.space == Space::Global => {
            let flush =
                |bits| b.select(b.compare(b.and(bits, 0x7f80_0000), Comparison::Eq, 0), b.and(bits, 1 << 31), bits);
            flush(b.float(Float::Add, &[flush(old), flush(operand)]))
        }
        AtomicOp::Add if ty.is_float() => b.float(Float::Add, &[old, operand]),
        AtomicOp::Add => b.add(old, operand),
        AtomicOp::Min | AtomicOp::Max => b.extreme(op == AtomicOp::Max, ty.is_signed(), old, operand),
        AtomicOp::And => b.and(old, operand),
        AtomicOp::Or => b.or(old, operand),
        AtomicOp::Xor => b.xor(old, operand),
        AtomicOp::Exchange => operand,
        AtomicOp::CompareExchange => b.select(b.compare(old, Comparison::Eq, operand), operands[1], old),
        AtomicOp::Inc => b.select(b.compare(old, Comparison::Ge, operand), 0, b.add(old, 1)),
        // Zero wraps to the top, so the minimum covers both ways of starting again.
        AtomicOp::Dec => b.umin(b.sub(old, 1), operand),
    }
}

fn memory_barrier(b: &Builder<'_>, op: MemoryBarrierOp, access: Access, inst: &InstData) -> Value {
    let (address, ordered) = (inst.arguments[0], |ordering| Access { ordering, scope: Scope::Block, ..access });
    let outcome = |old| b.value(Op::Arithmetic(Arithmetic::MemoryBarrier(op)), &[old, inst.arguments[1]], Width::B64);
    if matches!(op, MemoryBarrierOp::TestState | MemoryBarrierOp::TestParity) {
        return outcome(b.emit(Op::Load(ordered(Ordering::Acquire), Type::B64), &[address], &[Width::B64])[0]);
    }
    update(b, ordered(Ordering::Release), address, Width::B64, outcome)
}
