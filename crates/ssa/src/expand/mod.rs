//! Floating-point modes and formats, and the rare integer instructions, written out in primitive operations.
//!
//! What is long, and the rare edges of what is not, first becomes an [`Op::Evaluate`]. A CPU leaves that to its
//! runtime. A GPU has none, so there it becomes a branch to the integer code of `soft`.
//!
//! For a GPU, no expansion uses double precision unless its instruction does, and none needs subnormals of single
//! precision unless the device keeps them.

mod approximate;
mod contract;
mod convert;
mod directed;
mod division;
mod float;
mod gpu;
mod half;
mod integer;
mod soft;
mod video;

use std::cell::RefCell;
use std::ops::Deref;

use cuvee_ptx::Type;
use cuvee_ptx::ir::{AtomicOp, FloatMode, FloatOp};
pub use gpu::{Accuracy, Gpu, Subnormals};
use smallvec::smallvec;

use self::float::Flushes;
use crate::{Arithmetic, Builder, Float, Function, Native, Op, Value, Values, Width, passes, rewrite};

/// Replaces each [`Op::Arithmetic`]. It runs once constants are known, since many expansions depend on them.
pub fn for_cpu(function: &mut Function) {
    expand(function, None);
}

/// Like [`for_cpu`], but it leaves no [`Op::Evaluate`]. It adds branches, though no loops.
pub fn for_gpu(function: &mut Function, gpu: Gpu) {
    let by_fma = expand(function, Some(gpu)).by_fma;
    passes::remove_dead_code(function);
    contract::contract(function, gpu);
    contract::write_as_fma(function, &by_fma);
    let flushes = RefCell::default();
    rewrite(function, |builder, inst| {
        let (Op::Evaluate(arithmetic), 1..) = (inst.op, builder.function().room) else { return None };
        let b = Expander { builder, gpu: Some(gpu), flushes: &flushes };
        let (is_rare, usual, operands) = (inst.arguments[0], inst.arguments[1], &inst.arguments[2..]);
        Some(b.branch(is_rare, || smallvec![b.soft(arithmetic, operands)], || smallvec![usual]))
    });
    if !gpu.fuses {
        rewrite(function, |builder, inst| {
            let (Op::Float(Float::Fma, _), 1..) = (inst.op, builder.function().room) else { return None };
            let b = Expander { builder, gpu: Some(gpu), flushes: &flushes };
            let ty = if b.width(inst.results[0]) == Width::B32 { Type::F32 } else { Type::F64 };
            let fused = Arithmetic::Float(FloatOp::Fma, ty, FloatMode::default());
            Some(smallvec![b.soft(fused, &inst.arguments)])
        });
    }
}

fn expand(function: &mut Function, gpu: Option<Gpu>) -> Flushes {
    let flushes = RefCell::default();
    rewrite(function, |builder, inst| {
        let (Op::Arithmetic(arithmetic), 1..) = (inst.op, builder.function().room) else { return None };
        let expander = Expander { builder, gpu, flushes: &flushes };
        Some(smallvec![expander.expand(arithmetic, &inst.arguments)])
    });
    flushes.into_inner()
}

/// A builder that knows what it builds for.
struct Expander<'a, 'f> {
    builder: &'a Builder<'f>,
    /// `None` for a CPU, whose primitive operations are all exact.
    gpu: Option<Gpu>,
    flushes: &'a RefCell<Flushes>,
}

impl<'f> Deref for Expander<'_, 'f> {
    type Target = Builder<'f>;

    fn deref(&self) -> &Builder<'f> {
        self.builder
    }
}

impl Expander<'_, '_> {
    fn expand(&self, arithmetic: Arithmetic, values: &[Value]) -> Value {
        match arithmetic {
            Arithmetic::Float(op, ty, mode) if ty.lane().bits() == 16 => self.halves_arithmetic(op, ty, mode, values),
            Arithmetic::Float(op, ty, mode) => self.arithmetic(op, ty, mode, values),
            Arithmetic::Compare { comparison, unordered, ty, ftz } => {
                let operands = [0, 1].map(|index| self.operand(values[index], ty, ftz));
                match ty.bits() {
                    16 => self.compare_halves(comparison, unordered, ty, operands),
                    _ => self.value(Op::FloatCompare { comparison, unordered }, &operands, Width::Pred),
                }
            }
            Arithmetic::Convert { to, from, mode, integral } => self.convert_lanes(values, to, from, mode, integral),
            Arithmetic::HalfAtomic(op, ty) => {
                let op = match op {
                    AtomicOp::Min => FloatOp::Min,
                    AtomicOp::Max => FloatOp::Max,
                    _ => FloatOp::Add,
                };
                let operands = [0, 1].map(|index| self.field(values[index], 0, ty.bits(), false));
                self.halves_arithmetic(op, ty, FloatMode::default(), &operands)
            }
            Arithmetic::Integer(op, ty) => self.rare_integer(op, ty.is_signed(), values),
            Arithmetic::ConvertPack { bits, signed } => self.convert_pack(bits.into(), signed, values),
            Arithmetic::Video(video) => self.video(video, [values[0], values[1], values[2]]),
            Arithmetic::MemoryBarrier(op) => self.memory_barrier(op, values[0], values[1]),
            Arithmetic::PendingCount => self.pending_count(values[0]),
        }
    }

    /// False for a CPU.
    fn gpu_has(&self, ability: impl FnOnce(Gpu) -> bool) -> bool {
        self.gpu.is_some_and(ability)
    }

    fn subnormals(&self) -> Subnormals {
        self.gpu.map_or(Subnormals::Kept, |gpu| gpu.subnormals)
    }

    fn native(&self, op: Native, arguments: &[Value]) -> Value {
        self.value(Op::Native(op), arguments, Width::B32)
    }

    fn truth(&self, holds: bool) -> Value {
        self.constant(Width::Pred, holds.into())
    }

    fn evaluate(&self, arithmetic: Arithmetic, operands: &[Value], width: Width) -> Value {
        self.evaluate_if(self.truth(true), arithmetic, operands, self.constant(width, 0))
    }

    fn evaluate_if(&self, condition: Value, arithmetic: Arithmetic, operands: &[Value], usual: Value) -> Value {
        let arguments: Values = [condition, usual].iter().chain(operands).copied().collect();
        self.value(Op::Evaluate(arithmetic), &arguments, self.width(usual))
    }
}

impl Builder<'_> {
    /// Applies `each` to both lanes of a packed type, or once to any other.
    pub(crate) fn by_lanes(&self, from: Type, to: Type, values: &[Value], each: impl Fn(&[Value]) -> Value) -> Value {
        if !from.is_packed() {
            return each(values);
        }
        let bits = from.lane().bits();
        let lane =
            |shift| each(&values.iter().map(|&it| self.field(it, shift, bits, from.is_signed())).collect::<Values>());
        self.pack(&[lane(0), lane(bits)], to.lane().bits())
    }
}
