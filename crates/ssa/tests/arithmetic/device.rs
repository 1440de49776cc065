//! Runs a function as a GPU with the given abilities may: it flushes where it can, and its estimates are off.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{FloatMode, FloatOp, Rounding};
use cuvee_ssa::evaluate::{Format, evaluate, primitive};
use cuvee_ssa::expand::{Gpu, Subnormals};
use cuvee_ssa::{Arithmetic, End, Float, Function, InstData, Native, Op, Unary, Width};

pub struct Device {
    pub gpu: Gpu,
    /// In units in the last place.
    pub estimate_error: i32,
}

impl Device {
    /// The entry's parameters are the operands, and the result is what the function outputs.
    pub fn run(&self, function: &Function, operands: &[u64]) -> u64 {
        let mut values: Vec<_> = function.values().map(|value| function.as_constant(value).unwrap_or(0)).collect();
        let (mut block, mut arguments) = (Function::ENTRY, operands.to_vec());
        loop {
            let parameters = function.blocks[block].parameters.iter();
            parameters.zip(&arguments).for_each(|(parameter, &bits)| values[parameter.as_u32() as usize] = bits);
            for inst in function.insts_of(block) {
                let read =
                    |index| inst.arguments.get(index).map_or(0, |it: &cuvee_ssa::Value| values[it.as_u32() as usize]);
                let operands = [read(0), read(1), read(2)];
                let Some(result) = inst.results.first() else { return operands[0] };
                values[result.as_u32() as usize] = self.step(function, inst, operands);
            }
            let edge = match &function.blocks[block].end {
                End::Jump(edge) => edge,
                End::Branch(condition, edges) => &edges[usize::from(values[condition.as_u32() as usize] == 0)],
                end => panic!("an expansion ends with {end:?}"),
            };
            (block, arguments) = (edge.to, edge.arguments.iter().map(|it| values[it.as_u32() as usize]).collect());
        }
    }

    fn flushes_in(&self, op: Op) -> bool {
        match self.gpu.subnormals {
            Subnormals::Kept => false,
            Subnormals::FlushedByFma => matches!(op, Op::Float(Float::Fma, _)),
            Subnormals::Flushed | Subnormals::Unknown => true,
        }
    }

    fn step(&self, function: &Function, inst: &InstData, bits: [u64; 3]) -> u64 {
        let (from, to) = (function.width(inst.arguments[0]), function.width(inst.results[0]));
        let float = |width| if width == Width::B32 { Type::F32 } else { Type::F64 };
        let is_lost = |bits: u64| from == Width::B32 && self.flushes_in(inst.op) && bits & 0x7f80_0000 == 0;
        let flushed = bits.map(|bits| if is_lost(bits) { bits & 0x8000_0000 } else { bits });
        let mode = FloatMode { ftz: to == Width::B32 && self.flushes_in(inst.op), ..FloatMode::default() };
        let convert = |to, from, bits| evaluate(&Arithmetic::Convert { to, from, mode, integral: false }, [bits, 0, 0]);
        let exact = |op| evaluate(&Arithmetic::Float(op, float(to), mode), flushed);
        match inst.op {
            Op::Select => bits[if bits[0] == 1 { 1 } else { 2 }],
            Op::Float(Float::Add, _) => exact(FloatOp::Add),
            Op::Float(Float::Sub, _) => exact(FloatOp::Sub),
            Op::Float(Float::Mul, _) => exact(FloatOp::Mul),
            Op::Float(Float::Fma, _) if self.gpu.fuses => exact(FloatOp::Fma),
            Op::FloatCompare { .. } => primitive(inst.op, flushed, from, to).unwrap(),
            Op::Unary(Unary::Promote) => f64::from(f32::from_bits(flushed[0] as u32)).to_bits(),
            Op::Unary(Unary::Demote) => convert(Type::F32, Type::F64, bits[0]),
            Op::Unary(Unary::IntegerToFloat { signed }) => {
                let types = if from == Width::B32 { [Type::U32, Type::S32] } else { [Type::U64, Type::S64] };
                convert(float(to), types[usize::from(signed)], bits[0])
            }
            Op::Native(Native::Estimate(op)) => self.estimate(op, f32::from_bits(bits[0] as u32)).to_bits().into(),
            op => primitive(op, bits, from, to).unwrap_or_else(|| panic!("this device has no {op:?}")),
        }
    }

    /// Like the hardware's, these know no subnormals.
    fn estimate(&self, op: FloatOp, operand: f32) -> f32 {
        let flush = |value: f32| if value.is_subnormal() { 0f32.copysign(value) } else { value };
        let operand = f64::from(flush(operand));
        let ideal = if op == FloatOp::Rcp { operand.recip() } else { operand.sqrt().recip() };
        let nearest = f32::from_bits(Format::of(Type::F32).encode(ideal, Rounding::NearestEven, false) as u32);
        let off = f32::from_bits(nearest.to_bits().wrapping_add_signed(self.estimate_error));
        flush(if nearest.is_normal() { off } else { nearest })
    }
}
