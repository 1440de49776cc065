//! Tells the middle end's expansions what the device's arithmetic can do.

use cuvee_ptx::Type::{F32, F64};
use cuvee_ptx::ir::FloatOp;
use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::expand::{self, Accuracy, Gpu};
use cuvee_ssa::{Arithmetic, Function, InstData, Op, Unary, Width};

use super::Context;
use crate::{Capabilities, Refusal, Target};

pub fn expand_arithmetic(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    let target = context.target;
    let levels = [
        (Capabilities::NVIDIA_COMPILER, Accuracy::Nvidia),
        (Capabilities::ACCURATE_POWERS, Accuracy::Powers),
        (Capabilities::ACCURATE_ROOTS, Accuracy::Roots),
    ];
    let gpu = Gpu {
        subnormals: target.subnormals(),
        accuracy: levels.into_iter().find(|&(flag, _)| target.has(flag)).map_or(Accuracy::Vulkan, |(_, level)| level),
        fuses: target.has(Capabilities::FMA) || target.has(Capabilities::FUSES_GLSL_FMA),
        halves: target.has(Capabilities::FLOAT16),
        fuses_halves: target.has(Capabilities::FMA) || target.has(Capabilities::FUSES_GLSL_FMA_16),
        orders_zeros: target.has(Capabilities::ORDERS_ZEROS),
        dot_products: target.has(Capabilities::DOT_PRODUCTS),
    };
    expand::for_gpu(function, gpu);
    match reachable_insts(function).find(|inst| uses_doubles(function, inst)) {
        Some(inst) if !target.has(Capabilities::FLOAT64) => {
            Err(Refusal::DeviceLacks { line: inst.line, what: "double precision".to_owned(), feature: "shaderFloat64" })
        }
        _ => Ok(()),
    }
}

fn uses_doubles(function: &Function, inst: &InstData) -> bool {
    match inst.op {
        Op::Unary(Unary::Promote | Unary::Demote) => true,
        Op::Unary(Unary::IntegerToFloat { .. }) => function.width(inst.results[0]) == Width::B64,
        Op::Float(..) | Op::FloatCompare { .. } | Op::Unary(Unary::FloatToInteger { .. }) => {
            function.width(inst.arguments[0]) == Width::B64
        }
        _ => false,
    }
}

/// Whether an instruction flushes single-precision subnormals, or `None` if the shader's mode makes no difference to it.
fn flushes(function: &Function, inst: &InstData) -> Option<bool> {
    match inst.op {
        Op::Arithmetic(Arithmetic::Float(FloatOp::Copysign | FloatOp::Tanh, ..)) => None,
        Op::Arithmetic(Arithmetic::Float(_, F32, mode)) => Some(mode.ftz),
        Op::Arithmetic(Arithmetic::Compare { ty: F32, ftz, .. }) => Some(ftz),
        Op::Arithmetic(Arithmetic::Convert { to, from, mode, integral }) => {
            (matches!((from, to), (F32, F32 | F64) | (F64, F32)) || (from == F32 && integral)).then_some(mode.ftz)
        }
        Op::FloatCompare { .. } if function.width(inst.arguments[0]) == Width::B32 => Some(false),
        Op::Atomic(_, access, F32) if access.space != cuvee_ptx::Space::Global => Some(false),
        // What a matrix product has become.
        Op::Float(cuvee_ssa::Float::Add, cuvee_ssa::Precision::MayContract) | Op::CooperativeProduct(_) => Some(false),
        _ => None,
    }
}

impl Target {
    /// A shader has one mode for subnormals. If all of a kernel is `.ftz`, as with `--use_fast_math`, then letting the
    /// device flush saves doing so by hand after every instruction.
    pub(crate) fn for_kernel(&self, function: &Function) -> Self {
        let modes: Vec<_> = reachable_insts(function).filter_map(|inst| flushes(function, inst)).collect();
        let mut target = self.clone();
        if self.has(Capabilities::FLUSH_SUBNORMALS_32) && !modes.is_empty() && !modes.contains(&false) {
            target.capabilities.remove(Capabilities::KEEP_SUBNORMALS_32);
        }
        target
    }
}
