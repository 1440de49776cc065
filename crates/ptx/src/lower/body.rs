//! A function while it is lowered: its registers, its frame and the instructions so far.

use rustc_hash::FxHashMap;

use super::Lowering;
use super::scope::{Found, Scopes, Symbol};
use crate::error::Result;
use crate::ir::{self, Access, Op, Operand, Register};
use crate::limits::MAX_FRAME_BYTES;
use crate::syntax::{self, Layout, Variable};
use crate::{Position, Space, Type};

/// The room that a parameter or a result takes in its function's frame, as size and alignment. Each has whole words
/// to itself. An unsized array is passed as its address.
pub fn formal_room(formal: &Variable<'_>) -> (u64, u64) {
    if formal.is_unsized() { (4, 4) } else { (formal.size.next_multiple_of(4), formal.align.max(4)) }
}

pub struct Body<'b, 'm> {
    pub module: &'b mut Lowering<'m>,
    pub function: ir::Function,
    pub scopes: Scopes<'m>,
    /// The registers of each family that are in use. The family is known by its position.
    members: FxHashMap<(Position, u32), Register>,
    pub frame: Layout,
    carry: Option<Register>,
    /// Results that are declared `.reg`, with the frame offsets that a return writes them to.
    pub result_registers: Vec<(Register, u32)>,
    /// Counts the `.local` variables and the escapes so far, either of which may outlive its scope.
    pub lasting: usize,
    /// These three describe what `emit` adds.
    pub line: u32,
    pub guard: Option<ir::Guard>,
    pub converged: bool,
}

const FRAME_ACCESS: Access = Access::plain(Space::Local);

impl<'b, 'm> Body<'b, 'm> {
    pub fn new(module: &'b mut Lowering<'m>, source: &syntax::Function<'m>) -> Self {
        let function = ir::Function {
            name: source.name.to_owned(),
            line: source.position.line,
            is_kernel: source.is_kernel,
            registers: Vec::new(),
            frame_bytes: 0,
            frame_align: 16,
            results_end: 0,
            parameters_end: 0,
            escaped: Vec::new(),
            body: Vec::new(),
            labels: Vec::new(),
        };
        Self {
            module,
            function,
            scopes: Scopes::default(),
            members: FxHashMap::default(),
            frame: Layout::default(),
            carry: None,
            result_registers: Vec::new(),
            line: source.position.line,
            guard: None,
            converged: false,
            lasting: 0,
        }
    }

    /// Makes room in the frame, and returns its offset.
    pub fn place(&mut self, size: u64, align: u64, position: Position) -> Result<u32> {
        let offset = self.frame.place(size, align);
        if self.frame.size > MAX_FRAME_BYTES {
            return Err(position.invalid(format!("the function needs more than {MAX_FRAME_BYTES} bytes of `.local`")));
        }
        self.function.frame_bytes = self.function.frame_bytes.max(self.frame.size as u32);
        self.function.frame_align = self.function.frame_align.max(align as u32);
        Ok(offset as u32)
    }

    /// Notes that the address of the variable at `offset` in the frame is used as a value.
    pub fn escape(&mut self, offset: u32, variable: &Variable<'_>) {
        self.function.escaped.push(offset..offset + variable.size as u32);
        self.lasting += 1;
    }

    /// Adds consecutive registers, and returns the first.
    pub fn registers(&mut self, ty: Type, count: u32) -> Register {
        let first = self.function.registers.len();
        self.function.registers.resize(first + count as usize, ty);
        first
    }

    /// The predicate that stands for `CC.CF`.
    pub fn carry(&mut self) -> Register {
        let carry = self.carry.unwrap_or_else(|| self.registers(Type::Pred, 1));
        *self.carry.insert(carry)
    }

    pub fn find(&mut self, name: &str) -> Option<Symbol<'m>> {
        match self.scopes.find(name) {
            Some(Found::Symbol(symbol)) => Some(symbol),
            Some(Found::Member(family, index)) => {
                let key = (family.position, index);
                let first = self.members.get(&key).copied().unwrap_or_else(|| self.registers(family.ty, family.lanes));
                self.members.insert(key, first);
                Some(Symbol::Register(first, family.lanes))
            }
            None => self.module.globals.get(name).copied().map(Symbol::Global),
        }
    }

    pub fn emit(&mut self, op: Op, results: Vec<Option<Register>>, arguments: Vec<Operand>) {
        let Self { line, guard, converged, .. } = *self;
        self.function.body.push(ir::Instruction { line, guard, converged, op, results, arguments });
    }

    pub fn load_frame(&mut self, register: Register, offset: u32, ty: Type) {
        self.emit(Op::Load(FRAME_ACCESS, ty), vec![Some(register)], vec![Operand::Frame(offset.into())]);
    }

    pub fn store_frame(&mut self, value: Operand, offset: u32, ty: Type) {
        self.emit(Op::Store(FRAME_ACCESS, ty), Vec::new(), vec![Operand::Frame(offset.into()), value]);
    }

    pub fn emit_return(&mut self) {
        for (register, offset) in self.result_registers.clone() {
            self.store_frame(Operand::Register(register), offset, self.function.registers[register]);
        }
        self.emit(if self.function.is_kernel { Op::Exit } else { Op::Return }, Vec::new(), Vec::new());
    }
}
