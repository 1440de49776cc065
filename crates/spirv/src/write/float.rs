//! The primitive operations on floats, and the execution modes that make them IEEE's.

use cuvee_ptx::ir::{Comparison, FloatOp, Rounding};
use cuvee_ssa::expand::Subnormals;
use cuvee_ssa::{Float, Native, Precision, Value, Width};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op, Op, Word};

use super::{Scalar, Ty, Writer};
use crate::Capabilities;

const HALVES: Ty = Ty::Vector(Scalar::F16, 2);

impl Writer<'_> {
    /// Some devices need the same mode for several widths, so each width gets its modes whether it is used or not.
    pub fn finish_arithmetic(&mut self) {
        let (target, subnormals) = (self.target, self.target.subnormals());
        let widths = [
            (16, Capabilities::FLOAT16, Capabilities::KEEP_SUBNORMALS_16),
            (32, Capabilities::FLOAT32_CONTROLS, Capabilities::KEEP_SUBNORMALS_32),
            (64, Capabilities::FLOAT64_CONTROLS, Capabilities::KEEP_SUBNORMALS_64),
        ];
        for (bits, controls, keeps) in widths {
            let flushes =
                bits == 32 && subnormals == Subnormals::Flushed && target.has(Capabilities::FLUSH_SUBNORMALS_32);
            // Asked to round to nearest, NVIDIA's driver makes each reciprocal exact, which takes three times as long.
            let rounds = target.has(controls) && !(bits == 32 && target.has(Capabilities::NVIDIA_COMPILER));
            let modes = [
                (target.has(controls), Capability::SignedZeroInfNanPreserve, ExecutionMode::SignedZeroInfNanPreserve),
                (rounds, Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE),
                (target.has(keeps), Capability::DenormPreserve, ExecutionMode::DenormPreserve),
                (flushes, Capability::DenormFlushToZero, ExecutionMode::DenormFlushToZero),
            ];
            for (_, capability, mode) in modes.into_iter().filter(|&(is_wanted, ..)| is_wanted) {
                self.require(capability);
                self.b.execution_mode(self.main, mode, [bits]);
            }
        }
    }

    pub fn float_operation(&mut self, op: Float, precision: Precision, arguments: &[Value]) -> (Word, Scalar) {
        let width = self.width(arguments[0]);
        let (float, bits, sign) = (Scalar::float(width), Scalar::bits(width), 1 << (width.bits() - 1));
        if op == Float::CopySign {
            let parts = [(arguments[0], sign - 1), (arguments[1], sign)].map(|(value, mask)| {
                let operands = [self.bits(value), self.constant(bits, mask)];
                self.op(Op::BitwiseAnd, bits, &operands)
            });
            return (self.op(Op::BitwiseOr, bits, &parts), bits);
        }
        let operands: Vec<_> = arguments.iter().map(|&value| self.read(value, float)).collect();
        let id = self.on_floats(op, float.into(), &operands);
        let sees_zeros = matches!(op, Float::Min | Float::Max) && precision != Precision::Approximate;
        if !sees_zeros || self.target.has(Capabilities::ORDERS_ZEROS) {
            return (id, float);
        }
        // Equal numbers differ at most in the sign of a zero.
        let (are_equal, both) =
            (self.op(Op::FOrdEqual, Scalar::Bool, &operands), [0, 1].map(|it| self.bits(arguments[it])));
        let merged = self.op(if op == Float::Min { Op::BitwiseOr } else { Op::BitwiseAnd }, bits, &both);
        let chosen = self.cast(id, float, bits);
        (self.op(Op::Select, bits, &[are_equal, merged, chosen]), bits)
    }

    /// A quotient and a root are only as close as Vulkan promises. An expansion asks for them only where that is
    /// enough, or where the driver is known to do better.
    fn on_floats(&mut self, op: Float, ty: Ty, operands: &[Word]) -> Word {
        let id = match op {
            Float::Add => self.op(Op::FAdd, ty, operands),
            Float::Sub => self.op(Op::FSub, ty, operands),
            Float::Mul => self.op(Op::FMul, ty, operands),
            Float::Div => return self.op(Op::FDiv, ty, operands),
            Float::Fma if self.target.has(Capabilities::FMA) => {
                self.require_extension("SPV_KHR_fma");
                self.require(Capability::FMAKHR);
                self.op(Op::FmaKHR, ty, operands)
            }
            Float::Fma => self.glsl(GlslStd450Op::Fma, ty, operands),
            Float::Sqrt => return self.glsl(GlslStd450Op::Sqrt, ty, operands),
            Float::Neg => self.op(Op::FNegate, ty, operands),
            Float::Abs => return self.glsl(GlslStd450Op::FAbs, ty, operands),
            Float::Min => return self.glsl(GlslStd450Op::NMin, ty, operands),
            Float::Max => return self.glsl(GlslStd450Op::NMax, ty, operands),
            Float::Round(Rounding::NearestEven) => return self.glsl(GlslStd450Op::RoundEven, ty, operands),
            Float::Round(Rounding::Zero) => return self.glsl(GlslStd450Op::Trunc, ty, operands),
            Float::Round(Rounding::Down) => return self.glsl(GlslStd450Op::Floor, ty, operands),
            Float::Round(Rounding::Up) => return self.glsl(GlslStd450Op::Ceil, ty, operands),
            Float::Round(Rounding::NearestAway) | Float::CopySign => unreachable!("SPIR-V has no {op:?}"),
        };
        self.precise(id)
    }

    /// Without this, a driver may reorder sums as well as fuse them.
    fn precise(&mut self, id: Word) -> Word {
        self.b.decorate(id, Decoration::NoContraction, []);
        id
    }

    pub fn compare_floats(&mut self, comparison: Comparison, unordered: bool, arguments: &[Value]) -> Word {
        let float = Scalar::float(self.width(arguments[0]));
        let operands = [0, 1].map(|index| self.read(arguments[index], float));
        let ops = match comparison {
            Comparison::Eq => [Op::FOrdEqual, Op::FUnordEqual],
            Comparison::Ne => [Op::FOrdNotEqual, Op::FUnordNotEqual],
            Comparison::Lt => [Op::FOrdLessThan, Op::FUnordLessThan],
            Comparison::Le => [Op::FOrdLessThanEqual, Op::FUnordLessThanEqual],
            Comparison::Gt => [Op::FOrdGreaterThan, Op::FUnordGreaterThan],
            Comparison::Ge => [Op::FOrdGreaterThanEqual, Op::FUnordGreaterThanEqual],
            _ if (comparison == Comparison::Always) == unordered => {
                return self.constant(Scalar::Bool, unordered.into());
            }
            Comparison::Always | Comparison::Never => {
                let mut has_nan = self.op(Op::IsNan, Scalar::Bool, &operands[..1]);
                if arguments[0] != arguments[1] {
                    let other = self.op(Op::IsNan, Scalar::Bool, &operands[1..]);
                    has_nan = self.op(Op::LogicalOr, Scalar::Bool, &[has_nan, other]);
                }
                return if unordered { has_nan } else { self.op(Op::LogicalNot, Scalar::Bool, &[has_nan]) };
            }
        };
        self.op(ops[usize::from(unordered)], Scalar::Bool, &operands)
    }

    fn float_constant(&mut self, scalar: Scalar, value: f64) -> Word {
        self.constant(scalar, if scalar == Scalar::F64 { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    /// SPIR-V defines no result for a number that does not fit, or for a NaN.
    pub fn float_to_integer(&mut self, value: Value, signed: bool, to: Width) -> Word {
        let (float, bits) = (Scalar::float(self.width(value)), Scalar::bits(to));
        let limit = 2f64.powi((to.bits() - u32::from(signed)) as i32);
        let [least, limit] = [if signed { -limit } else { 0.0 }, limit].map(|it| self.float_constant(float, it));
        let number = self.read(value, float);
        let raised = self.glsl(GlslStd450Op::NMax, float, &[number, least]);
        let whole = self.op(if signed { Op::ConvertFToS } else { Op::ConvertFToU }, bits, &[raised]);
        let is_too_large = self.op(Op::FOrdGreaterThanEqual, Scalar::Bool, &[number, limit]);
        let result = self.replace_if(is_too_large, to.ones() >> u32::from(signed), whole, bits);
        if !signed {
            return result;
        }
        let is_nan = self.op(Op::IsNan, Scalar::Bool, &[number]);
        self.replace_if(is_nan, 0, result, bits)
    }

    pub fn native_float(&mut self, op: Native, arguments: &[Value]) -> (Word, Scalar) {
        let single = |this: &mut Self, index: usize| this.read(arguments[index], Scalar::F32);
        let id = match op {
            Native::Estimate(FloatOp::Rcp) => {
                let operands = [self.float_constant(Scalar::F32, 1.0), single(self, 0)];
                let id = self.op(Op::FDiv, Scalar::F32, &operands);
                self.precise(id)
            }
            Native::Estimate(function) => {
                let function = match function {
                    FloatOp::Rsqrt => GlslStd450Op::InverseSqrt,
                    FloatOp::Sqrt => GlslStd450Op::Sqrt,
                    FloatOp::Ex2 => GlslStd450Op::Exp2,
                    FloatOp::Lg2 => GlslStd450Op::Log2,
                    FloatOp::Sin => GlslStd450Op::Sin,
                    FloatOp::Cos => GlslStd450Op::Cos,
                    _ => unreachable!("no device estimates {function:?}"),
                };
                let operand = single(self, 0);
                self.glsl(function, Scalar::F32, &[operand])
            }
            Native::Saturate => {
                let [zero, one] = [0.0, 1.0].map(|bound| self.float_constant(Scalar::F32, bound));
                let operand = single(self, 0);
                self.glsl(GlslStd450Op::NClamp, Scalar::F32, &[operand, zero, one])
            }
            Native::WidenHalf { high } => {
                let pair = self.read_halves(arguments[0]);
                let half = self.extract(Scalar::F16, pair, high.into());
                self.op(Op::FConvert, Scalar::F32, &[half])
            }
            Native::NarrowHalves => {
                self.require(Capability::Float16);
                let count = arguments.len() as u32;
                let singles: Vec<_> = (0..arguments.len()).map(|index| single(self, index)).collect();
                let wide = match singles[..] {
                    [only] => only,
                    _ => self.op(Op::CompositeConstruct, Ty::Vector(Scalar::F32, count), &singles),
                };
                let narrow = self.op(Op::FConvert, Ty::of(Scalar::F16, count), &[wide]);
                let narrow = self.precise(narrow);
                return (self.word_of_halves(narrow, count == 2), Scalar::U32);
            }
            Native::Half { op, packed, .. } => {
                let read = |&value: &Value| {
                    let pair = self.read_halves(value);
                    if packed { pair } else { self.extract(Scalar::F16, pair, 0) }
                };
                let operands: Vec<_> = arguments.iter().map(read).collect();
                let result = self.on_floats(op, if packed { HALVES } else { Scalar::F16.into() }, &operands);
                return (self.word_of_halves(result, packed), Scalar::U32);
            }
            Native::Dot { .. } => unreachable!("it works on integers"),
        };
        (id, Scalar::F32)
    }

    fn read_halves(&mut self, value: Value) -> Word {
        self.require(Capability::Float16);
        let word = self.bits(value);
        self.op(Op::Bitcast, HALVES, &[word])
    }

    fn word_of_halves(&mut self, mut halves: Word, is_pair: bool) -> Word {
        if !is_pair {
            let zero = self.constant(Scalar::F16, 0);
            halves = self.op(Op::CompositeConstruct, HALVES, &[halves, zero]);
        }
        self.op(Op::Bitcast, Scalar::U32, &[halves])
    }
}
