//! The primitive operations on integers and predicates, with the cases that SPIR-V leaves undefined filled in.

use cuvee_ptx::ir::Comparison;
use cuvee_ssa::{self as ssa, Binary, InstData, Native, Unary, Value, Width};
use rspirv::spirv::{Capability, GlslStd450Op, Op, PackedVectorFormat, Word};

use super::{Scalar, Ty, Writer, ids};
use crate::Capabilities;

impl Writer<'_> {
    pub fn arithmetic(&mut self, inst: &InstData) {
        let (arguments, width) = (&inst.arguments[..], self.width(inst.results[0]));
        let bits = Scalar::bits(width);
        let (id, scalar) = match inst.op {
            ssa::Op::Unary(op) => self.unary(op, arguments[0], width),
            ssa::Op::Binary(op) => (self.binary(op, arguments[0], arguments[1]), bits),
            ssa::Op::Compare { comparison, signed } => {
                let operands = [self.bits(arguments[0]), self.bits(arguments[1])];
                (self.op(integer_comparison(comparison, signed), Scalar::Bool, &operands), bits)
            }
            ssa::Op::Select => {
                let float = Scalar::float(width);
                let has_float = arguments[1..].iter().any(|&it| self.values[it].is_some_and(|(_, ty)| ty == float));
                let scalar = if has_float { float } else { bits };
                let operands =
                    [self.bits(arguments[0]), self.read(arguments[1], scalar), self.read(arguments[2], scalar)];
                (self.op(Op::Select, scalar, &operands), scalar)
            }
            ssa::Op::Float(op, precision) => self.float_operation(op, precision, arguments),
            ssa::Op::FloatCompare { comparison, unordered } => {
                (self.compare_floats(comparison, unordered, arguments), bits)
            }
            ssa::Op::Native(Native::Dot { a_signed, b_signed }) => (self.dot([a_signed, b_signed], arguments), bits),
            ssa::Op::Native(op) => self.native_float(op, arguments),
            op => unreachable!("{op:?} is lowered before it is written"),
        };
        self.define(inst.results[0], id, scalar);
    }

    /// An operation whose second operand is a constant of the first's type.
    fn with_number(&mut self, op: Op, result: Scalar, (id, scalar): (Word, Scalar), number: u64) -> Word {
        let number = self.constant(scalar, number);
        self.op(op, result, &[id, number])
    }

    /// `number` if the condition holds, and otherwise `id`.
    pub fn replace_if(&mut self, condition: Word, number: u64, id: Word, scalar: Scalar) -> Word {
        let number = self.constant(scalar, number);
        self.op(Op::Select, scalar, &[condition, number, id])
    }

    fn split(&mut self, value: Value) -> [Word; 2] {
        let whole = self.bits(value);
        let pair = self.op(Op::Bitcast, Ty::Vector(Scalar::U32, 2), &[whole]);
        [0, 1].map(|index| self.extract(Scalar::U32, pair, index))
    }

    fn unary(&mut self, op: Unary, value: Value, to: Width) -> (Word, Scalar) {
        let (bits, float) = (Scalar::bits(to), Scalar::float(to));
        let (op, operand, result) = match op {
            Unary::Extend { signed: true } => (Op::SConvert, self.bits(value), bits),
            Unary::Extend { signed: false } | Unary::Low => (Op::UConvert, self.bits(value), bits),
            Unary::High => return (self.split(value)[1], bits),
            Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits => return (self.on_bits(op, value), bits),
            Unary::Promote => (Op::FConvert, self.read(value, Scalar::F32), float),
            Unary::Demote => (Op::FConvert, self.read(value, Scalar::F64), float),
            Unary::FloatToInteger { signed } => return (self.float_to_integer(value, signed, to), bits),
            Unary::IntegerToFloat { signed } => {
                (if signed { Op::ConvertSToF } else { Op::ConvertUToF }, self.bits(value), float)
            }
        };
        (self.op(op, result, &[operand]), result)
    }

    /// Vulkan has these for 32 bits only.
    fn on_bits(&mut self, op: Unary, value: Value) -> Word {
        let on_word = |this: &mut Self, word| match op {
            Unary::CountOnes => this.op(Op::BitCount, Scalar::U32, &[word]),
            Unary::ReverseBits => this.op(Op::BitReverse, Scalar::U32, &[word]),
            // The highest bit of 0 is said to be -1.
            _ => {
                let operands = [this.word(31), this.glsl(GlslStd450Op::FindUMsb, Scalar::U32, &[word])];
                this.op(Op::ISub, Scalar::U32, &operands)
            }
        };
        if self.width(value) == Width::B32 {
            let word = self.bits(value);
            return on_word(self, word);
        }
        let [mut low, high] = self.split(value).map(|word| on_word(self, word));
        if op == Unary::ReverseBits {
            return self.join(high, low);
        }
        if op == Unary::LeadingZeros {
            let ends_early = self.with_number(Op::INotEqual, Scalar::Bool, (high, Scalar::U32), 32);
            low = self.replace_if(ends_early, 0, low, Scalar::U32);
        }
        let count = self.op(Op::IAdd, Scalar::U32, &[low, high]);
        self.op(Op::UConvert, Scalar::U64, &[count])
    }

    fn binary(&mut self, op: Binary, first: Value, second: Value) -> Word {
        let (width, constant) = (self.width(first), self.function.as_constant(second));
        let (scalar, a, mut b) = (Scalar::bits(width), self.bits(first), self.bits(second));
        if matches!(op, Binary::Shl | Binary::Shr { .. }) && constant.is_none_or(|it| it >= width.bits().into()) {
            b = self.with_number(Op::BitwiseAnd, Scalar::U32, (b, Scalar::U32), u64::from(width.bits() - 1));
        }
        // lavapipe makes a cast of two words out of a mask that takes or leaves a whole half, so it gets two other masks.
        if let (Binary::And | Binary::Or, Width::B64, Some(mask)) = (op, width, constant)
            && !self.target.has(Capabilities::WIDE_CASTS)
        {
            const STRIPES: u64 = 0x5a5a_5a5a_5a5a_5a5a;
            let (kept, set) = if op == Binary::And { (mask, 0) } else { (!mask, mask) };
            let parts =
                [STRIPES, STRIPES ^ kept].map(|mask| self.with_number(Op::BitwiseAnd, scalar, (a, scalar), mask));
            let kept = self.op(Op::BitwiseXor, scalar, &parts);
            return self.with_number(Op::IAdd, scalar, (kept, scalar), set);
        }
        let op = match (op, width) {
            (Binary::Xor, Width::Pred) if constant == Some(1) => return self.op(Op::LogicalNot, scalar, &[a]),
            // lavapipe makes such a cast to flip the top bit too, which a sum does as well.
            (Binary::Xor, Width::B64) if constant == Some(1 << 63) && !self.target.has(Capabilities::WIDE_CASTS) => {
                Op::IAdd
            }
            (Binary::And, Width::Pred) => Op::LogicalAnd,
            (Binary::Or, Width::Pred) => Op::LogicalOr,
            (Binary::Xor, Width::Pred) => Op::LogicalNotEqual,
            (Binary::And, _) => Op::BitwiseAnd,
            (Binary::Or, _) => Op::BitwiseOr,
            (Binary::Xor, _) => Op::BitwiseXor,
            (Binary::Add, _) => Op::IAdd,
            (Binary::Sub, _) => Op::ISub,
            (Binary::Mul, _) => Op::IMul,
            (Binary::Shl, _) => Op::ShiftLeftLogical,
            (Binary::Shr { signed: true }, _) => Op::ShiftRightArithmetic,
            (Binary::Shr { signed: false }, _) => Op::ShiftRightLogical,
            (Binary::Min { signed: true }, _) => return self.glsl(GlslStd450Op::SMin, scalar, &[a, b]),
            (Binary::Min { signed: false }, _) => return self.glsl(GlslStd450Op::UMin, scalar, &[a, b]),
            (Binary::Max { signed: true }, _) => return self.glsl(GlslStd450Op::SMax, scalar, &[a, b]),
            (Binary::Max { signed: false }, _) => return self.glsl(GlslStd450Op::UMax, scalar, &[a, b]),
            (Binary::Join, _) => return self.join(a, b),
            (Binary::MulHigh { signed }, _) => {
                let member = self.ty(scalar);
                let pair = Ty::Id(self.declare(Op::TypeStruct, None, ids(&[member; 2])));
                let product = self.op(if signed { Op::SMulExtended } else { Op::UMulExtended }, pair, &[a, b]);
                return self.extract(scalar, product, 1);
            }
            (Binary::Div { signed } | Binary::Rem { signed }, _) => {
                let is_safe = constant.is_some_and(|divisor| divisor != 0 && divisor != width.ones());
                return self.divide(op == Binary::Rem { signed }, signed, width, [a, b], is_safe);
            }
        };
        self.op(op, scalar, &[a, b])
    }

    /// A divisor of 0, or a signed one of -1, may be undefined. So the device gets 1 instead.
    fn divide(&mut self, wants_remainder: bool, signed: bool, width: Width, [a, b]: [Word; 2], is_safe: bool) -> Word {
        let (scalar, divide) = (Scalar::bits(width), if signed { Op::SDiv } else { Op::UDiv });
        let mut quotient = match (is_safe, signed) {
            (true, _) => self.op(divide, scalar, &[a, b]),
            (false, false) => {
                let one = self.constant(scalar, 1);
                let divisor = self.glsl(GlslStd450Op::UMax, scalar, &[b, one]);
                self.op(divide, scalar, &[a, divisor])
            }
            (false, true) => {
                let raised = self.with_number(Op::IAdd, scalar, (b, scalar), 1);
                let is_undefined = self.with_number(Op::ULessThan, Scalar::Bool, (raised, scalar), 2);
                let (divisor, negated) =
                    (self.replace_if(is_undefined, 1, b, scalar), self.op(Op::SNegate, scalar, &[a]));
                let quotient = self.op(divide, scalar, &[a, divisor]);
                self.op(Op::Select, scalar, &[is_undefined, negated, quotient])
            }
        };
        // Vulkan leaves the remainder of a negative number undefined.
        if wants_remainder {
            let taken = self.op(Op::IMul, scalar, &[quotient, b]);
            quotient = self.op(Op::ISub, scalar, &[a, taken]);
        }
        if is_safe {
            return quotient;
        }
        let by_zero = self.with_number(Op::IEqual, Scalar::Bool, (b, scalar), 0);
        self.replace_if(by_zero, width.ones(), quotient, scalar)
    }

    fn dot(&mut self, signed: [bool; 2], arguments: &[Value]) -> Word {
        self.require_extension("SPV_KHR_integer_dot_product");
        self.require(Capability::DotProduct);
        self.require(Capability::DotProductInput4x8BitPacked);
        let [a, b, sum] = [0, 1, 2].map(|index| self.bits(arguments[index]));
        let (op, factors) = match signed {
            [true, true] => (Op::SDot, [a, b]),
            [false, false] => (Op::UDot, [a, b]),
            [true, false] => (Op::SUDot, [a, b]),
            [false, true] => (Op::SUDot, [b, a]),
        };
        let mut operands = ids(&factors);
        operands.push(PackedVectorFormat::PackedVectorFormat4x8Bit.into());
        let product = self.expression(op, Scalar::U32, operands);
        self.op(Op::IAdd, Scalar::U32, &[product, sum])
    }
}

fn integer_comparison(comparison: Comparison, signed: bool) -> Op {
    let ops = match comparison {
        Comparison::Eq => [Op::IEqual; 2],
        Comparison::Ne => [Op::INotEqual; 2],
        Comparison::Lt => [Op::ULessThan, Op::SLessThan],
        Comparison::Le => [Op::ULessThanEqual, Op::SLessThanEqual],
        Comparison::Gt => [Op::UGreaterThan, Op::SGreaterThan],
        Comparison::Ge => [Op::UGreaterThanEqual, Op::SGreaterThanEqual],
        Comparison::Always | Comparison::Never => unreachable!("only floats are tested for NaN"),
    };
    ops[usize::from(signed)]
}
