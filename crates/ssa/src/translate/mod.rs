//! From PTX's instructions to blocks of primitive operations, with a [`Variable`] for each register.
//!
//! No value is used outside the block that makes it, so the graph can still be rearranged freely.

mod compare;
mod control;
mod frame;
mod instruction;
mod integer;
mod matrix;
mod memory;
mod warp;

use cranelift_entity::SecondaryMap;
use cuvee_ptx::ir::{self as ptx, Comparison, Operand, Register, Special};
use cuvee_ptx::{KernelInfo, Type};

use crate::{Block, Builder, Function, Op, SharedLayout, Symbol, Value, Values, Variable, Width};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub module: &'a ptx::Module,
    pub kernel: &'a KernelInfo,
    pub shared: &'a SharedLayout,
    /// See [`Function::folds`].
    pub folds: bool,
}

/// Returns `None` if it takes more than `room` operations.
pub fn function(context: Context<'_>, source: &ptx::Function, room: usize) -> Option<Function> {
    let mut function = Function::new(source.name.clone(), source.line, context.folds);
    (function.frame_align, function.room) = (source.frame_align, room);
    let mut variables = |ty: &Type| {
        let low = function.variables.push(Width::of(*ty));
        [low, if *ty == Type::B128 { function.variables.push(Width::B64) } else { low }]
    };
    let registers = source.registers.iter().map(&mut variables).collect();
    let builder = Builder::new(&mut function, Function::ENTRY);
    let mut translator = Translator {
        b: &builder,
        context,
        source,
        registers,
        frame: frame::Frame::new(source),
        known: SecondaryMap::new(),
        guard: None,
    };
    translator.body().then_some(function)
}

struct Translator<'t, 'f> {
    b: &'t Builder<'f>,
    context: Context<'t>,
    source: &'t ptx::Function,
    /// The low and the high half of each register. They differ only for `.b128`.
    registers: Vec<[Variable; 2]>,
    frame: frame::Frame,
    /// What each variable was last seen to hold, and in which block.
    known: SecondaryMap<Variable, Option<(Block, Value)>>,
    /// While set, a write keeps the register's old value unless this holds.
    guard: Option<Value>,
}

impl Translator<'_, '_> {
    fn get(&mut self, variable: Variable) -> Value {
        let block = self.b.block.get();
        if let Some((_, value)) = self.known[variable].filter(|(seen, _)| *seen == block) {
            return value;
        }

        let value = self.b.get(variable);
        self.known[variable] = Some((block, value));
        value
    }

    fn set(&mut self, variable: Variable, mut value: Value) {
        if let Some(guard) = self.guard {
            value = self.b.select(guard, value, self.get(variable));
        }
        self.b.set(variable, value);
        self.known[variable] = Some((self.b.block.get(), value));
    }

    /// An operand in the width of `ty`. Bits beyond a narrow type may be anything.
    fn read_bits(&mut self, operand: Operand, ty: Type) -> Value {
        let b = self.b;
        let value = match operand {
            Operand::Immediate(bits) => return b.constant(Width::of(ty), bits),
            Operand::Register(register) => self.get(self.registers[register][0]),
            Operand::Not(register) => b.not(self.get(self.registers[register][0])),
            Operand::Special(special) => self.special(special),
            Operand::Variable(id, offset) => match self.context.shared.offsets.get(&id) {
                Some(start) => b.constant(Width::B64, start.wrapping_add_signed(offset)),
                None => b.add(b.value(Op::Address(Symbol::Variable(id)), &[], Width::B64), offset as u64),
            },
            Operand::Frame(offset) => self.frame_address(offset),
            Operand::Function(id) => b.value(Op::Address(Symbol::Function(id)), &[], Width::B64),
        };
        b.resize(value, Width::of(ty), false)
    }

    /// An operand, with a narrow type extended to 32 bits by its sign.
    fn read(&mut self, operand: Operand, ty: Type) -> Value {
        let value = self.read_bits(operand, ty);
        if matches!(ty.bits(), 8 | 16) { self.b.field(value, 0, ty.bits(), ty.is_signed()) } else { value }
    }

    fn read_all(&mut self, operands: &[Operand], ty: Type) -> Values {
        operands.iter().map(|&operand| self.read(operand, ty)).collect()
    }

    /// The operands of an instruction that takes `.b128` too, which makes two values of each.
    fn read_wide(&mut self, operands: &[Operand], ty: Type) -> Values {
        let mut values = Values::new();
        for &operand in operands {
            values.push(self.read_bits(operand, ty));
            match operand {
                _ if ty != Type::B128 => {}
                Operand::Register(register) => values.push(self.get(self.registers[register][1])),
                _ => values.push(self.b.constant(Width::B64, 0)),
            }
        }
        values
    }

    /// Writes a register that is no wider than the value's type.
    fn write(&mut self, result: Option<Register>, value: Value) {
        if let Some(register) = result {
            let value = self.b.resize(value, Width::of(self.source.registers[register]), false);
            self.set(self.registers[register][0], value);
        }
    }

    /// Writes values of type `ty` to registers that may be wider. A `.b128` is two values.
    fn write_all(&mut self, results: &[Option<Register>], values: &[Value], ty: Type) {
        let b = self.b;
        for (&result, halves) in results.iter().zip(values.chunks(if ty == Type::B128 { 2 } else { 1 })) {
            let Some(register) = result else { continue };
            let (declared, signed, mut value) = (self.source.registers[register], ty.is_signed(), halves[0]);
            if ty.bits() < declared.bits().min(32) {
                value = b.field(value, 0, ty.bits(), signed);
            }
            let low = b.resize(value, Width::of(declared), signed);
            self.set(self.registers[register][0], low);
            if declared == Type::B128 {
                let filler = || if signed { b.shr(low, 63, true) } else { b.constant(Width::B64, 0) };
                self.set(self.registers[register][1], halves.get(1).copied().unwrap_or_else(filler));
            }
        }
    }

    fn special(&mut self, special: Special) -> Value {
        let b = self.b;
        let read = |special, width| b.value(Op::Special(special), &[], width);
        match special {
            Special::BlockSize(axis) if let Some(block) = self.context.kernel.bounds.required_block => {
                b.word(block[usize::from(axis)].into())
            }
            Special::WarpCount => b.word(64),
            Special::ReservedShared(offset) => b.word(offset.into()),
            Special::TotalSharedBytes => b.sub(read(special, Width::B32), self.context.shared.reserved_bytes),
            Special::GridId => read(special, Width::B64),
            Special::Clock(shift) => b.shr(read(Special::Clock(0), Width::B64), u64::from(shift), false),
            Special::LaneMask(comparison) => {
                let from_lane = |pattern: u32| b.shl(b.word(pattern.into()), b.special(Special::LaneId));
                match comparison {
                    Comparison::Ge => from_lane(u32::MAX),
                    Comparison::Gt => from_lane(u32::MAX << 1),
                    Comparison::Lt => b.not(from_lane(u32::MAX)),
                    Comparison::Le => b.not(from_lane(u32::MAX << 1)),
                    _ => from_lane(1),
                }
            }
            _ => read(special, Width::B32),
        }
    }
}
