//! One function: its declarations, labels and frame.

use rustc_hash::FxHashMap;

use super::scope::{Found, Scopes, Symbol};
use super::{Lowering, decode, set_aside};
use crate::error::Result;
use crate::ir::{self, Access, Op, Operand, Register};
use crate::limits::MAX_FRAME_BYTES;
use crate::syntax::{self, Layout, Statement, Variable};
use crate::{Error, Position, Space, Type};

/// Lowers a function that has a body. What is valid but unsupported in it goes to `unsupported`.
pub fn lower<'m>(
    module: &mut Lowering<'m>,
    source: &'m syntax::Function<'m>,
    unsupported: &mut Vec<Error>,
) -> Result<ir::Function> {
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
    let mut body = Body {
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
    };
    set_aside(body.signature(source), unsupported)?;
    body.statements(source.body.as_deref().unwrap_or_default(), unsupported)?;
    (body.guard, body.converged) = (None, false);
    body.emit_return();
    Ok(body.function)
}

/// The room that a parameter or a result takes in its function's frame, as size and alignment. Each has whole words
/// to itself. An unsized array is passed as its address.
pub fn formal_room(formal: &Variable<'_>) -> (u64, u64) {
    if formal.is_unsized() { (4, 4) } else { (formal.size.next_multiple_of(4), formal.align.max(4)) }
}

/// A function while it is lowered.
pub struct Body<'b, 'm> {
    pub module: &'b mut Lowering<'m>,
    pub function: ir::Function,
    scopes: Scopes<'m>,
    /// The registers of each family that are in use. The family is known by its position.
    members: FxHashMap<(Position, u32), Register>,
    pub frame: Layout,
    carry: Option<Register>,
    /// Results that are declared `.reg`, with the frame offsets that a return writes them to.
    result_registers: Vec<(Register, u32)>,
    /// Counts the `.local` variables and the escapes so far, either of which may outlive its scope.
    lasting: usize,
    /// These three describe what `emit` adds.
    pub line: u32,
    pub guard: Option<ir::Guard>,
    pub converged: bool,
}

const FRAME_ACCESS: Access = Access::plain(Space::Local);

impl<'m> Body<'_, 'm> {
    fn signature(&mut self, source: &'m syntax::Function<'m>) -> Result<()> {
        self.scopes.open();
        let syntax::Signature { results, parameters } = &source.signature;
        let mut arguments = Layout::default();
        for (index, variable) in results.iter().chain(parameters).enumerate() {
            if variable.is_unsized() && (source.is_kernel || index < results.len()) {
                return Err(variable.position.invalid("only a parameter of a `.func` can be an array with no size"));
            }
            let symbol = if source.is_kernel {
                Symbol::Argument(arguments.place(variable.size, variable.align) as u32, variable)
            } else {
                let (size, align) = formal_room(variable);
                let offset = self.place(size, align, variable.position)?;
                self.function.parameters_end = self.frame.size as u32;
                if index < results.len() {
                    self.function.results_end = self.frame.size as u32;
                }
                if variable.is_unsized() {
                    let address = self.registers(Type::U64, 1);
                    self.load_frame(address, offset, Type::U32);
                    Symbol::Unsized(address, variable)
                } else if variable.space == Space::Reg {
                    let first = self.registers(variable.ty, variable.lanes);
                    for lane in 0..variable.lanes {
                        let (register, offset) = (first + lane as usize, offset + lane * variable.ty.bytes());
                        if index < results.len() {
                            self.result_registers.push((register, offset));
                        } else {
                            self.load_frame(register, offset, variable.ty);
                        }
                    }
                    Symbol::Register(first, variable.lanes)
                } else {
                    Symbol::Frame(offset, variable)
                }
            };
            self.declare(variable.name, symbol, variable.position)?;
        }
        match source.cluster_directive {
            Some(name) => Err(source.position.unsupported(format_args!("the cluster directive `.{name}`"))),
            None => Ok(()),
        }
    }

    fn statements(&mut self, statements: &'m [Statement<'m>], unsupported: &mut Vec<Error>) -> Result<()> {
        // A label is visible in its whole scope, so the labels of each scope are gathered first.
        let (mut labelled, mut path) = (vec![Vec::new()], vec![0]);
        for statement in statements {
            match statement {
                Statement::Open => {
                    path.push(labelled.len());
                    labelled.push(Vec::new());
                }
                Statement::Close => _ = path.pop(),
                Statement::Variable(_) | Statement::Instruction(_) => {}
                _ => labelled[path.last().copied().unwrap_or(0)].push(statement),
            }
        }
        let mut labelled = labelled.into_iter();
        let mut frames = Vec::new();
        self.open_scope(labelled.next().unwrap_or_default())?;
        for statement in statements {
            let mut outcome = Ok(());
            match statement {
                Statement::Open => {
                    frames.push((self.frame, self.lasting));
                    self.open_scope(labelled.next().unwrap_or_default())?;
                }
                Statement::Close => {
                    self.scopes.close();
                    // A call's arguments end with their scope, but the address of a `.local` may outlive it.
                    if let Some((frame, _)) = frames.pop().filter(|(_, lasting)| *lasting == self.lasting) {
                        self.frame = frame;
                    }
                }
                Statement::Label(name, _) => {
                    if let Some(Symbol::Label(label)) = self.find(name) {
                        self.function.labels[label] = self.function.body.len();
                    }
                }
                Statement::Variable(variable) => outcome = self.variable(variable),
                Statement::Instruction(instruction) => {
                    let start = self.function.body.len();
                    outcome = decode::instruction(self, instruction);
                    let added = &self.function.body[start..];
                    let targets = added.iter().map(|it| if let Op::BranchTable(to) = &it.op { to.len() } else { 0 });
                    self.module.budget.spend(added.len().max(1), targets.sum(), instruction.position)?;
                }
                Statement::Prototype(..) | Statement::Targets(..) => {}
            }
            set_aside(outcome, unsupported)?;
        }
        Ok(())
    }

    fn open_scope(&mut self, labelled: Vec<&'m Statement<'m>>) -> Result<()> {
        self.scopes.open();
        for statement in labelled {
            match statement {
                Statement::Label(name, position) => {
                    self.function.labels.push(0);
                    self.declare(name, Symbol::Label(self.function.labels.len() - 1), *position)?;
                }
                Statement::Prototype(name, signature) => _ = self.scopes.declare(name, Symbol::Prototype(signature)),
                Statement::Targets(name, targets) => _ = self.scopes.declare(name, Symbol::Targets(targets)),
                _ => {}
            }
        }
        Ok(())
    }

    fn declare(&mut self, name: &'m str, symbol: Symbol<'m>, position: Position) -> Result<()> {
        if self.scopes.declare(name, symbol) { Ok(()) } else { Err(declared_twice(name, position)) }
    }

    fn variable(&mut self, variable: &'m Variable<'m>) -> Result<()> {
        let &Variable { position, name, space, .. } = variable;
        let symbol = match space {
            Space::Reg if !variable.dimensions.is_empty() => return Err(position.invalid("registers form no array")),
            Space::Reg if variable.count.is_some() => {
                return if self.scopes.declare_family(variable) { Ok(()) } else { Err(declared_twice(name, position)) };
            }
            Space::Reg => Symbol::Register(self.registers(variable.ty, variable.lanes), variable.lanes),
            _ if variable.count.is_some() => return Err(position.unsupported("a family of variables in memory")),
            Space::Local => {
                self.lasting += 1;
                Symbol::Frame(self.place(variable.size, variable.align, position)?, variable)
            }
            Space::Param => {
                Symbol::Frame(self.place(variable.size.next_multiple_of(4), variable.align.max(4), position)?, variable)
            }
            _ => {
                let global = self.module.add_variable(variable)?;
                self.declare(name, Symbol::Global(global), position)?;
                return self.module.initialize(global);
            }
        };
        self.declare(name, symbol, position)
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

fn declared_twice(name: &str, position: Position) -> Error {
    position.invalid(format!("`{name}` is declared twice in one scope"))
}
