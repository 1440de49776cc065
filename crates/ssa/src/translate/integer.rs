//! Integer arithmetic, logic and bit fields. A 16-bit operand comes extended to 32 bits, and its result is cut later.

use cuvee_ptx::Type;
use cuvee_ptx::ir::Comparison::{Eq, Ge, Lt};
use cuvee_ptx::ir::{CarryOp, Instruction, IntegerOp, Operand, Product};

use super::Translator;
use crate::{Arithmetic, Binary, Builder, Op, Unary, Value, Values, Width};

/// The type of argument `index`, where it is not the instruction's own.
fn argument_type(op: IntegerOp, ty: Type, index: usize) -> Type {
    match (op, index) {
        (IntegerOp::Mad(Product::Wide), 2) if ty.bits() == 32 => Type::B64,
        (IntegerOp::Mad(Product::Wide), 2) => Type::B32,
        (IntegerOp::Shl | IntegerOp::Shr | IntegerOp::Bfe, 1..) | (IntegerOp::Bfi, 2..) => Type::U32,
        _ => ty,
    }
}

impl Translator<'_, '_> {
    pub fn integer(&mut self, op: IntegerOp, ty: Type, instruction: &Instruction) {
        use IntegerOp::{Add, And, Mad, Mul, Neg, Not, Or, Shl, Sub, Xor};
        // The low bits of these results depend on no higher bit of an operand.
        let ignores_upper =
            matches!(op, Add | Sub | Neg | And | Or | Xor | Not | Shl | Mul(Product::Low) | Mad(Product::Low));
        let read = |(index, &operand): (usize, &Operand)| match argument_type(op, ty, index) {
            ty if ignores_upper => self.read_bits(operand, ty),
            ty => self.read(operand, ty),
        };
        let values: Values = instruction.arguments.iter().enumerate().map(read).collect();
        let value = self.b.by_lanes(ty, ty, &values, |lanes| self.b.integer(op, ty.lane(), lanes));
        self.write(instruction.results[0], value);
    }

    pub fn carry(&mut self, op: CarryOp, ty: Type, instruction: &Instruction) {
        let (b, values) = (self.b, self.read_all(&instruction.arguments, ty));
        let (x, y) = match op {
            CarryOp::Add => (values[0], values[1]),
            CarryOp::Sub => (values[0], b.not(values[1])),
            CarryOp::Mad(product) => (b.product(product, ty, values[0], values[1]), values[2]),
        };
        let partial = b.add(x, y);
        let sum = b.add(partial, values[values.len() - 1]);
        self.write(instruction.results[0], sum);
        self.write(instruction.results[1], b.or(b.compare(partial, Lt, x), b.compare(sum, Lt, partial)));
    }
}

impl Builder<'_> {
    pub(super) fn integer(&self, op: IntegerOp, ty: Type, values: &[Value]) -> Value {
        let [a, b, c, d] = std::array::from_fn(|index| values[index.min(values.len() - 1)]);
        let (signed, width) = (ty.is_signed(), self.width(a));
        match op {
            IntegerOp::Add => self.add(a, b),
            IntegerOp::Sub => self.sub(a, b),
            IntegerOp::Mul(product) => self.product(product, ty, a, b),
            IntegerOp::Mad(product) => self.add(self.product(product, ty, a, b), c),
            IntegerOp::Div => self.binary(Binary::Div { signed }, a, b),
            IntegerOp::Rem => self.binary(Binary::Rem { signed }, a, b),
            IntegerOp::Abs => self.smax(a, self.neg(a)),
            IntegerOp::Neg => self.neg(a),
            IntegerOp::Min { relu } | IntegerOp::Max { relu } => {
                let extreme = self.extreme(matches!(op, IntegerOp::Max { .. }), signed, a, b);
                if relu { self.extreme(true, signed, extreme, 0) } else { extreme }
            }
            IntegerOp::Sad => {
                self.add(self.sub(self.extreme(true, signed, a, b), self.extreme(false, signed, a, b)), c)
            }
            IntegerOp::And => self.and(a, b),
            IntegerOp::Or => self.or(a, b),
            IntegerOp::Xor => self.xor(a, b),
            IntegerOp::Not => self.not(a),
            IntegerOp::Cnot => self.resize(self.compare(a, Eq, 0), width, false),
            IntegerOp::Lop3(table) => self.truth_table(table, &[a, b, c]),
            IntegerOp::Shl => self.shift_left(a, b),
            IntegerOp::Shr => self.shift_right(a, b, signed),
            IntegerOp::Funnel { left, clamp } => {
                let amount = if clamp { self.umin(c, 32) } else { self.and(c, 31) };
                let rest = self.sub(self.word(32), amount);
                let (up, down) = if left { (amount, rest) } else { (rest, amount) };
                self.or(self.shift_left(b, up), self.shift_right(a, down, false))
            }
            IntegerOp::Popc => self.unary(Unary::CountOnes, a, width),
            IntegerOp::Clz => self.unary(Unary::LeadingZeros, a, width),
            IntegerOp::Brev => self.unary(Unary::ReverseBits, a, width),
            IntegerOp::Bfind { shift_amount } => self.find_top_bit(a, signed, shift_amount),
            IntegerOp::Bfe => self.extract_field(a, self.and(b, 0xff), self.and(c, 0xff), signed),
            IntegerOp::Bfi => {
                let position = self.and(c, 0xff);
                let mask = self.shift_left(self.low_mask(width, self.and(d, 0xff)), position);
                self.blend(mask, self.shl(a, position), b)
            }
            IntegerOp::Prmt(_)
            | IntegerOp::Dp4a { .. }
            | IntegerOp::Dp2a { .. }
            | IntegerOp::AddSaturating
            | IntegerOp::SubSaturating
            | IntegerOp::MadSaturating
            | IntegerOp::Mul24 { .. }
            | IntegerOp::Fns
            | IntegerOp::Bmsk { .. }
            | IntegerOp::Szext { .. } => self.value(Op::Arithmetic(Arithmetic::Integer(op, ty)), values, width),
        }
    }

    /// `cvt` between integer types. With `saturate`, the value is first limited to the range of `to`.
    pub(crate) fn convert_integer(&self, mut value: Value, to: Type, from: Type, saturate: bool) -> Value {
        let range = |ty: Type| {
            let count = 1i128 << ty.bits();
            if ty.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
        };
        let ((least, most), (low, high)) = (range(from), range(to));
        for (is_needed, bound, largest) in [(low > least, low, true), (high < most, high, false)] {
            if saturate && is_needed {
                value = self.extreme(largest, from.is_signed(), value, bound as u64);
            }
        }
        self.resize(value, Width::of(to), from.is_signed())
    }

    fn product(&self, product: Product, ty: Type, a: Value, b: Value) -> Value {
        let signed = ty.is_signed();
        match (product, ty.bits()) {
            (Product::Low, _) | (Product::Wide, 16) => self.mul(a, b),
            (Product::High, 16) => self.shr(self.mul(a, b), 16, false),
            (Product::High, _) => self.binary(Binary::MulHigh { signed }, a, b),
            (Product::Wide, _) => self.mul(self.resize(a, Width::B64, signed), self.resize(b, Width::B64, signed)),
        }
    }

    /// Expands a truth table on its first input, which is the table's highest index bit.
    fn truth_table(&self, table: u8, inputs: &[Value]) -> Value {
        let Some((&input, rest)) = inputs.split_first() else {
            return self.word(if table & 1 == 0 { 0 } else { u64::MAX });
        };
        let half = 1 << rest.len();
        let all = (1 << half) - 1;
        let (clear, set) = (table & all, table >> half & all);
        // The input flips the result exactly where the two halves differ.
        self.xor(self.truth_table(clear, rest), self.and(input, self.truth_table(set ^ clear, rest)))
    }

    // PTX's shifts do not wrap their amount, as the primitive ones do.

    pub(crate) fn shift_left(&self, value: Value, amount: Value) -> Value {
        self.zero_if_too_far(self.shl(value, amount), amount)
    }

    fn shift_right(&self, value: Value, amount: Value, signed: bool) -> Value {
        if signed {
            return self.shr(value, self.umin(amount, u64::from(self.width(value).bits() - 1)), true);
        }
        self.zero_if_too_far(self.shr(value, amount, false), amount)
    }

    fn zero_if_too_far(&self, shifted: Value, amount: Value) -> Value {
        self.select(self.compare(amount, Ge, u64::from(self.width(shifted).bits())), 0, shifted)
    }

    pub(crate) fn low_mask(&self, width: Width, length: Value) -> Value {
        self.not(self.shift_left(self.constant(width, u64::MAX), length))
    }

    fn find_top_bit(&self, value: Value, signed: bool, shift_amount: bool) -> Value {
        let width = self.width(value);
        let top = u64::from(width.bits() - 1);
        let value = if signed { self.xor(value, self.shr(value, top, true)) } else { value };
        let zeros = self.unary(Unary::LeadingZeros, value, width);
        self.select(self.compare(value, Eq, 0), u64::MAX, if shift_amount { zeros } else { self.xor(zeros, top) })
    }

    fn extract_field(&self, value: Value, position: Value, length: Value, signed: bool) -> Value {
        let mask = self.low_mask(self.width(value), length);
        let field = self.and(self.shift_right(value, position, signed), mask);
        if !signed {
            return field;
        }
        let sign = self.xor(mask, self.shr(mask, 1, false));
        self.sub(self.xor(field, sign), sign)
    }
}
