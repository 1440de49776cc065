//! Resolves operands, and checks them against the types that the instruction uses.

use super::Decoder;
use crate::error::Result;
use crate::ir::{Comparison, IntegerOp, Op, Operand, RESERVED_SHARED_BYTES, Register, Special};
use crate::lower::Global;
use crate::lower::scope::Symbol;
use crate::syntax::Operand as Written;
use crate::{Features, Space, Type};

fn lane_index(member: &str) -> Option<u32> {
    Some(match member {
        "x" | "r" => 0,
        "y" | "g" => 1,
        "z" | "b" => 2,
        "w" | "a" => 3,
        _ => return None,
    })
}

fn special(name: &str, member: Option<&str>) -> Option<Operand> {
    let axis = || member.and_then(lane_index).map(|axis| axis as u8);
    Some(Operand::Special(match name {
        "%tid" | "%ntid" | "%ctaid" | "%nctaid" if axis() == Some(3) => return Some(Operand::Immediate(0)),
        "%tid" => Special::ThreadId(axis()?),
        "%ntid" => Special::BlockSize(axis()?),
        "%ctaid" => Special::BlockId(axis()?),
        "%nctaid" => Special::GridSize(axis()?),
        _ if member.is_some() => return None,
        "%laneid" => Special::LaneId,
        "%warpid" => Special::WarpId,
        "%nwarpid" => Special::WarpCount,
        "%smid" => Special::ProcessorId,
        "%nsmid" => Special::ProcessorCount,
        "%gridid" => Special::GridId,
        "%lanemask_eq" => Special::LaneMask(Comparison::Eq),
        "%lanemask_lt" => Special::LaneMask(Comparison::Lt),
        "%lanemask_le" => Special::LaneMask(Comparison::Le),
        "%lanemask_gt" => Special::LaneMask(Comparison::Gt),
        "%lanemask_ge" => Special::LaneMask(Comparison::Ge),
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock(0),
        "%clock_hi" | "%globaltimer_hi" => Special::Clock(32),
        "%dynamic_smem_size" => Special::DynamicSharedBytes,
        "%total_smem_size" | "%aggr_smem_size" => Special::TotalSharedBytes,
        "%reserved_smem_offset_begin" | "%reserved_smem_offset_0" => Special::ReservedShared(0),
        "%reserved_smem_offset_1" => Special::ReservedShared(RESERVED_SHARED_BYTES / 4),
        "%reserved_smem_offset_end" => Special::ReservedShared(RESERVED_SHARED_BYTES),
        "%reserved_smem_offset_cap" => return Some(Operand::Immediate(RESERVED_SHARED_BYTES.into())),
        "%envreg1" => Special::GridWorkspace { high: true },
        "%envreg2" => Special::GridWorkspace { high: false },
        // The manual gives 0 outside a graph that was launched from the device.
        "%current_graph_exec" => return Some(Operand::Immediate(0)),
        _ => return None,
    }))
}

/// Whether `name` is one of PTX's special registers that has no meaning in the IR.
fn is_unsupported_special(name: &str) -> bool {
    let numbered = |prefix| name.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_numeric));
    numbered("%pm") || numbered("%envreg") || crate::syntax::register_features(name) == Features::CLUSTERS
}

impl<'m> Decoder<'_, '_, 'm> {
    pub fn symbol(&mut self, name: &str) -> Result<Symbol<'m>> {
        self.body.find(name).ok_or_else(|| self.source.position.invalid(format!("`{name:.200}` is not declared")))
    }

    /// A scalar register, or one lane of a vector register.
    fn register(&mut self, name: &'m str, member: Option<&str>) -> Result<Register> {
        match (self.symbol(name)?, member) {
            (Symbol::Register(register, 1), None) => Ok(register),
            (Symbol::Register(first, lanes), Some(member)) => match lane_index(member) {
                Some(lane) if lane < lanes && lanes > 1 => Ok(first + lane as usize),
                _ => Err(self.invalid(format_args!("uses `{name}.{member}`, which does not exist"))),
            },
            _ => Err(self.invalid(format_args!("needs a scalar register in place of `{name}`"))),
        }
    }

    pub fn typed_register(&mut self, name: &'m str, member: Option<&str>, ty: Type) -> Result<Register> {
        let register = self.register(name, member)?;
        self.check_type(name, register, ty)?;
        Ok(register)
    }

    fn check_type(&self, name: &str, register: Register, ty: Type) -> Result<()> {
        let declared = self.body.function.registers[register];
        let may_be_wider =
            matches!(self.source.opcode, "ld" | "ldu" | "st" | "cvt" | "call" | "suld" | "sust") && ty != Type::Pred;
        if declared.bits() == ty.bits() || (may_be_wider && declared.bits() > ty.bits()) {
            return Ok(());
        }
        Err(self.invalid(format_args!("needs `{ty}`, but `{name}` is `{declared}`")))
    }

    pub fn predicate(&mut self, name: &'m str) -> Result<Register> {
        self.typed_register(name, None, Type::Pred)
    }

    pub fn result(&mut self, operand: &'m Written<'m>, ty: Type) -> Result<Option<Register>> {
        match *operand {
            Written::Name("_") => Ok(None),
            Written::Name(name) => self.typed_register(name, None, ty).map(Some),
            Written::Member(name, member) => self.typed_register(name, Some(member), ty).map(Some),
            Written::Vector(ref items) if items.len() == 1 => self.result(&items[0], ty),
            _ => Err(self.invalid("needs a register for its result")),
        }
    }

    /// `d` or `d|p`, as two results.
    pub fn result_pair(&mut self, operand: &'m Written<'m>, ty: Type) -> Result<Vec<Option<Register>>> {
        match operand {
            Written::Pair(pair) => Ok(vec![self.result(&pair[0], ty)?, self.result(&pair[1], Type::Pred)?]),
            _ => Ok(vec![self.result(operand, ty)?, None]),
        }
    }

    pub fn value(&mut self, operand: &'m Written<'m>, ty: Type) -> Result<Operand> {
        let (name, member) = match *operand {
            Written::Name(name) => (name, None),
            Written::Member(name, member) => (name, Some(member)),
            Written::Offset(name, addend) if matches!(self.body.find(name), Some(Symbol::Register(..))) => {
                return self.register_plus(name, addend, ty);
            }
            Written::Offset(..) | Written::Element(..) if ty.bits() >= 32 => return self.variable_address(operand),
            Written::Vector(ref items) if items.len() == 1 => return self.value(&items[0], ty),
            Written::Not(ref inner) if ty == Type::Pred => {
                let Written::Name(name) = **inner else { return Err(self.invalid("needs a predicate after `!`")) };
                return self.predicate(name).map(Operand::Not);
            }
            _ => {
                let bits = operand.literal(ty).map(Operand::Immediate);
                return bits.ok_or_else(|| self.invalid(format_args!("has an operand that is not `{ty}`")));
            }
        };
        match self.body.find(name) {
            Some(Symbol::Register(register, 1)) if member.is_none() => {
                self.check_type(name, register, ty).map(|()| Operand::Register(register))
            }
            Some(_) if member.is_none() && ty.bits() >= 32 => self.variable_address(operand),
            None if let Some(special) = special(name, member).filter(|_| ty != Type::Pred) => Ok(special),
            None if is_unsupported_special(name) => {
                Err(self.source.position.unsupported(format_args!("the special register `{name:.80}`")))
            }
            _ => self.typed_register(name, member, ty).map(Operand::Register),
        }
    }

    /// `r + 1`.
    fn register_plus(&mut self, name: &'m str, addend: i64, ty: Type) -> Result<Operand> {
        let register = self.typed_register(name, None, ty)?;
        match self.bits_of(register) {
            _ if ty.is_float() => Err(self.refuse("sum inside an operand of")),
            16 => Ok(self.sum(register, addend, Type::U16)),
            32 => Ok(self.sum(register, addend, Type::U32)),
            64 => Ok(self.sum(register, addend, Type::U64)),
            _ => Err(self.invalid(format_args!("cannot add to `{name}`"))),
        }
    }

    fn sum(&mut self, register: Register, addend: i64, ty: Type) -> Operand {
        let sum = self.body.registers(ty, 1);
        let addend = Operand::Immediate(addend as u64 & u64::MAX >> (64 - ty.bits()));
        self.body.emit(Op::Integer(IntegerOp::Add, ty), vec![Some(sum)], vec![Operand::Register(register), addend]);
        Operand::Register(sum)
    }

    pub fn note_escape(&mut self, address: &Written<'_>) {
        if let Written::Name(name) | Written::Offset(name, _) | Written::Element(name, _) = address
            && let Some(Symbol::Frame(offset, variable)) = self.body.find(name)
        {
            self.body.escape(offset, variable);
        }
    }

    /// A variable's address, as a value.
    fn variable_address(&mut self, operand: &'m Written<'m>) -> Result<Operand> {
        self.note_escape(operand);
        match self.address(operand)? {
            (Operand::Register(start), bytes, Some(_)) => Ok(self.sum(start, bytes, Type::U64)),
            (Operand::Register(_), ..) => Err(self.invalid("needs a scalar register")),
            (address, ..) => Ok(address),
        }
    }

    /// An address without its brackets: the base, the bytes still to add, and the space if a variable gives it.
    pub fn address(&mut self, operand: &'m Written<'m>) -> Result<(Operand, i64, Option<Space>)> {
        let (name, count, is_index) = match *operand {
            Written::Integer { bits, .. } => return Ok((Operand::Immediate(bits), 0, None)),
            Written::Name(name) => (name, 0, false),
            Written::Offset(name, bytes) => (name, bytes, false),
            Written::Element(name, ref index) => match **index {
                Written::Integer { bits, .. } => (name, bits as i64, true),
                _ => return Err(self.refuse("array index in a register in")),
            },
            _ => return Err(self.invalid("needs an address: a register or a variable, plus a constant")),
        };
        let bytes = |variable: &crate::syntax::Variable<'_>| {
            count.wrapping_mul(if is_index { (variable.ty.bytes() * variable.lanes).into() } else { 1 })
        };
        Ok(match self.symbol(name)? {
            Symbol::Register(register, 1) if !is_index && matches!(self.bits_of(register), 32 | 64) => {
                (Operand::Register(register), count, None)
            }
            Symbol::Frame(offset, variable) => {
                (Operand::Frame(bytes(variable).wrapping_add(offset.into())), 0, Some(Space::Local))
            }
            Symbol::Unsized(start, variable) => (Operand::Register(start), bytes(variable), Some(Space::Local)),
            Symbol::Argument(offset, variable) => {
                (Operand::Immediate(bytes(variable).wrapping_add(offset.into()) as u64), 0, Some(Space::Param))
            }
            Symbol::Global(Global::Variable(id, variable)) => {
                (Operand::Variable(id, bytes(variable)), 0, Some(variable.space))
            }
            Symbol::Global(global) => (self.body.module.address(global, count, self.source.position)?, 0, None),
            _ => return Err(self.invalid(format_args!("cannot take `{name}` as an address"))),
        })
    }

    pub fn bits_of(&self, register: Register) -> u32 {
        self.body.function.registers[register].bits()
    }

    /// `{a, b}`, a vector register or, with one lane, a scalar. `each` decodes an element.
    fn vector<T>(
        &mut self,
        operand: &'m Written<'m>,
        (ty, lanes): (Type, u32),
        each: fn(&mut Self, &'m Written<'m>, Type) -> Result<T>,
        from_register: fn(Register) -> T,
    ) -> Result<Vec<T>> {
        match operand {
            Written::Vector(items) if items.len() == lanes as usize => {
                return items.iter().map(|item| each(self, item, ty)).collect();
            }
            _ if lanes == 1 => return Ok(vec![each(self, operand, ty)?]),
            Written::Name(name) => {
                if let Symbol::Register(first, found) = self.symbol(name)?
                    && found == lanes
                {
                    self.check_type(name, first, ty)?;
                    return Ok((first..first + lanes as usize).map(from_register).collect());
                }
            }
            _ => {}
        }
        Err(self.invalid(format_args!("needs a vector of {lanes} elements")))
    }

    pub fn vector_results(&mut self, operand: &'m Written<'m>, ty: Type, lanes: u32) -> Result<Vec<Option<Register>>> {
        self.vector(operand, (ty, lanes), Self::result, Some)
    }

    pub fn vector_values(&mut self, operand: &'m Written<'m>, ty: Type, lanes: u32) -> Result<Vec<Operand>> {
        if let (Written::Name(name), 4) = (operand, lanes)
            && self.body.find(name).is_none()
            && let Some(axes) = ["x", "y", "z", "w"].into_iter().map(|axis| special(name, Some(axis))).collect()
        {
            return Ok(axes);
        }
        self.vector(operand, (ty, lanes), Self::value, Operand::Register)
    }

    /// How many elements the operand has.
    pub fn lanes_of(&mut self, operand: &'m Written<'m>) -> u32 {
        match operand {
            Written::Vector(items) => items.len() as u32,
            Written::Name(name) => match self.body.find(name) {
                Some(Symbol::Register(_, lanes)) => lanes,
                _ => 1,
            },
            _ => 1,
        }
    }

    /// The `.v2`, `.v4` or `.v8` modifier, or 1.
    pub fn lanes(&mut self) -> u32 {
        self.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    pub fn constant(&self, operand: &Written<'_>) -> Result<u64> {
        match operand {
            Written::Integer { bits, .. } => Ok(*bits),
            _ => Err(self.invalid("needs an integer constant")),
        }
    }
}
